//! What the readers of pprof's and the Firefox Profiler's files share. Both formats are tables that
//! point into each other, so a file is read whole, and a small one can stand for very much.

use std::io::Read;

use crate::{ReadError, Source};

/// The most that a file may hold, once it is decompressed.
const MAX_FILE_SIZE: u64 = 1 << 30;
/// The most bytes that may be made of its tables.
const MAX_EXPANSION: usize = 2 << 30;

pub fn read_whole(source: Source<'_>) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    if source()?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(ReadError::Invalid(format!(
            "it holds more than {} GiB, the limit for its format; use a shorter recording",
            MAX_FILE_SIZE >> 30
        )));
    }
    Ok(bytes)
}

/// Counts what is made of a file's tables.
#[derive(Default)]
pub struct DecodeBudget(usize);

impl DecodeBudget {
    pub fn spend(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_EXPANSION {
            return Err(ReadError::Invalid(format!(
                "its stacks and names come to more than the limit of {} GiB; use a shorter recording",
                MAX_EXPANSION >> 30
            )));
        }
        Ok(())
    }

    pub fn copy(&mut self, text: &str) -> Result<String, ReadError> {
        self.spend(text.len()).map(|()| text.to_owned())
    }
}
