//! Stopping a decompression bomb.

use std::cell::Cell;
use std::io::{self, Read};

use super::MAX_SPOOLED;

/// So many bytes may come out of any input.
const ALLOWANCE: u64 = 256 << 20;
/// And so many more for each byte that has been read of it. Deflate's own limit is about 1,030.
const MAX_RATIO: u64 = 500;

/// What may be decompressed of one input, in all its layers and members together.
pub struct Budget {
    size: u64,
    packed: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Budget {
    pub fn new(size: u64) -> Self {
        Self { size, packed: Cell::new(0), unpacked: Cell::new(0) }
    }

    /// Reading from `source` adds to the budget if it is inside no `layers`, and so is the input itself.
    pub fn packed(&self, source: impl Read, layers: usize) -> impl Read {
        let meter = move |bytes| {
            if layers == 0 {
                // The members of an archive may overlap.
                self.packed.update(|it| self.size.min(it + bytes));
            }
            Ok(())
        };
        Metered { source, meter }
    }

    /// Reading from `decompressor` uses it up.
    pub fn unpacked(&self, decompressor: impl Read) -> impl Read {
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
