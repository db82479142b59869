//! The part of a deep stack that need not be copied.

use super::memory::{StackMemory, StackWord};

/// The inside of a huge frame: stack that a walk passes over without reading it. While the words
/// at its two ends stay as they are, so does the frame, in all likelihood.
#[derive(Clone, Copy, Debug)]
pub struct SkippedRange {
    /// The address and the value of a word that was read before it.
    pub inner: (u64, u64),
    /// And of one that was read after it.
    pub outer: (u64, u64),
}

impl SkippedRange {
    /// The widest between the return addresses of two frames, of those that end beyond the kernel's
    /// copy in `memory`. `frames` has the words that were read for each, leaf first.
    pub(super) fn widest<'a>(
        frames: impl Iterator<Item = &'a [StackWord]>,
        memory: &StackMemory<'_>,
    ) -> Option<Self> {
        // A frame's return address lies above all else that it has saved.
        let mut return_addresses = frames.filter_map(|words| words.iter().copied().max());
        let mut inner = return_addresses.next()?;
        return_addresses
            .map(|outer| Self { inner: std::mem::replace(&mut inner, outer), outer })
            .filter(|range| !memory.is_in_kernels_copy(range.outer.0))
            .max_by_key(|range| range.outer.0.saturating_sub(range.inner.0))
    }
}
