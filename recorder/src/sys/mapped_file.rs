//! Mapping the files that we read code and symbols from.

use std::fs::File;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};

use super::sigbus::Guard;

/// All mappings, for [`release_mapped_pages`].
static MAPPINGS: Mutex<Vec<Weak<Mapping>>> = Mutex::new(Vec::new());

struct Mapping {
    /// It comes first, because it must be dropped before the pages are unmapped.
    _guard: Guard,
    pages: Mmap,
}

struct SharedMapping(Arc<Mapping>);

impl AsRef<[u8]> for SharedMapping {
    fn as_ref(&self) -> &[u8] {
        &self.0.pages
    }
}

/// Maps a file that other processes may change.
///
/// If the file is written to, the bytes may change. So copy bytes before checking them, as for UTF-8:
/// a `&str` must never point into them, and nor may anything else that `unsafe` code relies on.
///
/// If the file shrinks, the lost part reads as zeros. For that, a SIGBUS handler is installed while
/// any such mapping exists. It passes every other SIGBUS on to the handler that was there before.
pub fn map_file(file: &File) -> Option<Bytes> {
    // SAFETY: this rests on the rule above, because nothing can stop another process from writing to
    // the file. The pages stay mapped and readable, and any value is a valid byte. So code that
    // keeps the rule can at worst read a mixture of old and new bytes, as from a damaged file.
    let pages = unsafe { MmapOptions::new().map_copy_read_only(file) }.ok()?;
    // SAFETY: this is a whole read-only mapping of ours, and `Mapping` drops the guard before it.
    let guard = unsafe { Guard::new(&pages) };
    let mapping = Arc::new(Mapping { _guard: guard, pages });

    let mut mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner);
    if mappings.len() == mappings.capacity() {
        mappings.retain(|it| it.strong_count() > 0);
    }
    mappings.push(Arc::downgrade(&mapping));
    Some(Bytes::from_owner(SharedMapping(mapping)))
}

/// Takes the pages of large mapped files out of our resident set. They stay in the page cache, and
/// come back when they are read.
pub fn release_mapped_pages() {
    const LARGE: usize = 1 << 20;
    let mappings = MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for mapping in mappings.iter().filter_map(Weak::upgrade).filter(|it| it.pages.len() >= LARGE) {
        // SAFETY: `MADV_DONTNEED` discards private changes, and a read-only mapping has none.
        let _ = unsafe { mapping.pages.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}
