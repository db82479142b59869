//! Dividing a ceiling on memory among the parts that grow.

use procfs::process::StatM;
use procfs::{Current, FromRead};

use crate::{Error, cgroup, sys};

const MB: usize = 1 << 20;
/// What is taken before anything is recorded.
const FIXED: usize = 4 * MB;
const SMALLEST: usize = 12 * MB;
/// The rings are locked in memory. They never take more than this, nor an eighth of what is at hand.
const MAX_RINGS: usize = 1024 * MB;
const MAX_MAPPED: usize = 32 * MB;

/// How many bytes each part of a recording may take.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// The rings of all CPUs.
    pub(crate) rings: usize,
    /// Samples on their way to the output thread.
    pub(crate) queue: usize,
    /// The stacks that are known by name.
    pub(crate) stacks: usize,
    /// The tables of all writers together.
    pub writers: usize,
    /// A flight recorder's window.
    pub window: usize,
    /// Everything. What is not given out above is for symbols and unwind rules.
    pub(crate) ceiling: Option<usize>,
}

impl Budget {
    /// Our control group's limit counts too. Half of it is left to the target and the page cache.
    pub(crate) fn new(asked: Option<u64>) -> Result<Self, Error> {
        if asked.is_some_and(|bytes| bytes < SMALLEST as u64) {
            return Err(Error::TooLittleMemory { megabytes: SMALLEST / MB });
        }
        let allowed = cgroup::memory_limit().map(|limit| (limit / 2).max(SMALLEST as u64));
        let ceiling =
            asked.into_iter().chain(allowed).min().and_then(|it| usize::try_from(it).ok());
        let share = |percent: usize, most: usize| {
            ceiling.map_or(most, |it| ((it - FIXED) / 100 * percent).min(most))
        };
        Ok(Self {
            rings: share(
                30,
                at_hand().map_or(MAX_RINGS, |bytes| (bytes / 8).clamp(FIXED, MAX_RINGS)),
            ),
            queue: share(5, 16 * MB),
            stacks: share(12, 24 * MB),
            writers: share(8, 16 * MB),
            window: share(20, if asked.is_some() { usize::MAX } else { 256 * MB }),
            ceiling,
        })
    }

    /// Returns whether we are below the ceiling. Pages of mapped files do not count: they are the page
    /// cache's, and the kernel takes them back at will. Even so, we let go of them when they are many.
    pub(crate) fn enforce(&self, ring_bytes: usize) -> bool {
        let Ok(pages) = StatM::from_file("/proc/self/statm") else { return true };
        let bytes = |pages: u64| (pages * procfs::page_size()) as usize;
        if bytes(pages.shared) > ring_bytes + MAX_MAPPED {
            sys::release_mapped_pages();
        }
        self.ceiling
            .is_none_or(|it| bytes(pages.resident.saturating_sub(pages.shared)) + ring_bytes <= it)
    }
}

fn at_hand() -> Option<usize> {
    procfs::Meminfo::current().ok()?.mem_available?.try_into().ok()
}
