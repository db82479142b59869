//! What a symbol file says about one address.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::Line;

use super::demangle::demangle;
use crate::text::copy_text;

/// No address has more lines than this. The innermost are left out.
pub const MAX_LINES: usize = 1000;

#[derive(Clone, Default)]
pub struct Resolved {
    /// The function's bounds, in the terms of the address that was asked about, and its name.
    pub function: Option<(Range<u64>, Arc<str>)>,
    /// As in [`Frame::lines`](ringtap_proto::Frame::lines).
    pub lines: Vec<Line>,
}

/// Makes each name and path once, however many lines have it.
#[derive(Default)]
pub struct Interner(HashMap<Box<[u8]>, Arc<str>>);

impl Interner {
    pub fn name(&mut self, symbol: &[u8]) -> Arc<str> {
        self.get(symbol, demangle)
    }

    pub fn path(&mut self, path: &[u8]) -> Arc<str> {
        self.get(path, copy_text)
    }

    fn get(&mut self, bytes: &[u8], make: fn(&[u8]) -> String) -> Arc<str> {
        self.0.get(bytes).cloned().unwrap_or_else(|| {
            Arc::clone(self.0.entry(bytes.into()).or_insert_with(|| make(bytes).into()))
        })
    }
}
