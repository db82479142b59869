//! Copies of a thread's stack beyond what the kernel puts into a sample.

use std::sync::Arc;

pub(crate) const PAGE_SIZE: usize = 4096;

/// An address, and a copy of the memory from there on.
pub type StackPage<B> = (u64, B);

/// The outer part of a thread's stack, read while the thread ran.
#[derive(Clone)]
pub struct StackSnapshot {
    pub(crate) tid: u32,
    pub(crate) time: u64,
    pub(crate) pages: Vec<StackPage<Arc<[u8]>>>,
    size: usize,
}

impl StackSnapshot {
    /// The `bytes` from the address `start` on. Pages that are as in `earlier` are shared with it.
    pub fn new(tid: u32, time: u64, start: u64, bytes: &[u8], earlier: Option<&Self>) -> Self {
        let (mut pages, mut size) = (Vec::with_capacity(bytes.len().div_ceil(PAGE_SIZE)), 0);
        for (address, bytes) in (start..).step_by(PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE)) {
            match earlier.and_then(|it| it.page_at(address)) {
                Some(page) if **page == *bytes => pages.push((address, Arc::clone(page))),
                _ => {
                    size += bytes.len();
                    pages.push((address, bytes.into()));
                }
            }
        }
        Self { tid, time, size: size + size_of_val(&pages[..]), pages }
    }

    /// About how many bytes it takes, beyond those that it shares with the snapshot before.
    pub fn size(&self) -> usize {
        self.size
    }

    fn page_at(&self, address: u64) -> Option<&Arc<[u8]>> {
        let index = self.pages.binary_search_by_key(&address, |page| page.0).ok()?;
        Some(&self.pages[index].1)
    }

    /// Whether it shares with `other` every page that holds `address` or a higher one.
    pub(crate) fn is_same_from(&self, address: u64, other: &Self) -> bool {
        let below = address.saturating_sub(PAGE_SIZE as u64);
        let [ours, theirs] = [self, other].map(|snapshot| {
            let pages = snapshot.pages.iter().skip_while(move |page| page.0 <= below);
            pages.map(|(address, bytes)| (*address, bytes.as_ptr()))
        });
        ours.eq(theirs)
    }
}
