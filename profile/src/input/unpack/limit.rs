//! Stopping a decompression bomb.

use std::cell::Cell;
use std::io::{self, Read};

use crate::input::file::MAX_SPOOLED;

/// Any input may expand to this many bytes.
const ALLOWANCE: u64 = 256 << 20;
/// Beyond that, it may expand by this factor. Deflate's own limit is about 1,030.
const MAX_RATIO: u64 = 500;

/// Limits how much one input may expand, in all its layers and members together.
pub struct DecompressionLimit {
    size: u64,
    packed: Cell<u64>,
    unpacked: Cell<u64>,
}

impl DecompressionLimit {
    pub fn new(size: u64) -> Self {
        Self { size, packed: Cell::new(0), unpacked: Cell::new(0) }
    }

    /// Wraps compressed data that is nested `layers` deep. Only bytes of the outermost layer, which
    /// is the input itself, raise the limit.
    pub fn count_input(&self, source: impl Read, layers: usize) -> impl Read {
        let meter = move |bytes| {
            if layers == 0 {
                // The members of an archive may overlap, so the same bytes can be read many times.
                self.packed.update(|it| self.size.min(it + bytes));
            }
            Ok(())
        };
        Metered { source, meter }
    }

    /// Wraps a decompressor. Reading fails once the limit is passed.
    pub fn count_output(&self, decompressor: impl Read) -> impl Read {
        Metered { source: decompressor, meter: |bytes| self.spend(bytes) }
    }

    fn spend(&self, bytes: u64) -> io::Result<()> {
        self.unpacked.update(|it| it + bytes);
        let excess = if self.unpacked.get() > MAX_SPOOLED {
            format!("{} GB", MAX_SPOOLED >> 30)
        } else if self.unpacked.get().saturating_sub(ALLOWANCE) / MAX_RATIO > self.packed.get() {
            format!("{MAX_RATIO} times its size")
        } else {
            return Ok(());
        };
        Err(io::Error::other(format!(
            "it expands to more than {excess}; if you trust it, unpack it first"
        )))
    }
}

struct Metered<R, M> {
    source: R,
    meter: M,
}

impl<R: Read, M: Fn(u64) -> io::Result<()>> Read for Metered<R, M> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        (self.meter)(count as u64).map(|()| count)
    }
}
