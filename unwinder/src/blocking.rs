//! Whether a thread may do slow work. The threads that drain the rings may not, or samples are lost.

/// Whether a lookup may take the time to find a debug file, or to index a large table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockingMode {
    Blocking,
    NonBlocking,
}

/// A [`BlockingMode::NonBlocking`] lookup needs something that is not ready.
#[derive(Debug)]
pub struct WouldBlock;
