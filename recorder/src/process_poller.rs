//! Finding the processes that become our user's. Nothing tells an app when zygote starts another.

use std::fs::File;
use std::mem::MaybeUninit;

use foldhash::{HashMap, HashSet};
use rustix::fs::{RawDir, SeekFrom, seek};

use crate::processes;

/// How often to look among the newest processes, and among all.
pub const POLL_INTERVAL_NS: u64 = 2_000_000;
const SEARCH_NS: u64 = 100_000_000;
/// A child of zygote has changed its user long before this.
const YOUTH_NS: u64 = 2_000_000_000;
/// A process's position in the listing of `/proc` is its pid plus this.
const LISTING_OFFSET: u64 = 258;

pub struct ProcessPoller {
    uid: u32,
    listing: Option<File>,
    /// Pids are given out in order, so the next ones follow this.
    newest: u32,
    seen: HashSet<u32>,
    /// Those that are asked for their user at every look, and until when.
    young: HashMap<u32, u64>,
    adopted: HashSet<u32>,
    next_search: u64,
}

impl ProcessPoller {
    pub fn new() -> Self {
        let (seen, young, adopted, next_search) = Default::default();
        let (uid, listing) = (nix::unistd::geteuid().as_raw(), File::open("/proc").ok());
        Self { uid, listing, newest: std::process::id(), seen, young, adopted, next_search }
    }

    /// The processes of our user that have not been [`Self::mark_attached`].
    pub fn poll(&mut self, now: u64) -> Vec<u32> {
        let (is_first, is_search) = (self.next_search == 0, now >= self.next_search);
        let listed =
            if is_search { processes::all() } else { self.after_newest().unwrap_or_default() };
        let new: Vec<_> = listed.iter().copied().filter(|&pid| self.seen.insert(pid)).collect();
        if !is_first {
            self.newest = new.iter().copied().max().unwrap_or(self.newest);
            self.young.extend(new.iter().map(|&pid| (pid, now + YOUTH_NS)));
        }
        self.young.retain(|_, until| *until > now);
        let mut candidates: Vec<_> = self.young.keys().copied().collect();
        if is_search {
            self.next_search = now + SEARCH_NS;
            self.seen = listed.iter().copied().collect();
            self.adopted.retain(|pid| self.seen.contains(pid));
            candidates = listed;
        }
        candidates.retain(|&pid| {
            pid != std::process::id()
                && !self.adopted.contains(&pid)
                && processes::owner(pid) == Some(self.uid)
        });
        candidates
    }

    pub fn mark_attached(&mut self, pid: u32) {
        self.adopted.insert(pid);
    }

    /// A few dozen entries, which takes a small part of the time that all would.
    fn after_newest(&self) -> Option<Vec<u32>> {
        let (listing, mut buffer) = (self.listing.as_ref()?, [MaybeUninit::uninit(); 2048]);
        seek(listing, SeekFrom::Start(u64::from(self.newest) + LISTING_OFFSET)).ok()?;
        let (mut entries, mut pids) = (RawDir::new(listing, &mut buffer), Vec::new());
        while let Some(Ok(entry)) = entries.next() {
            pids.extend(entry.file_name().to_str().ok().and_then(|name| name.parse::<u32>().ok()));
            if entries.is_buffer_empty() {
                break;
            }
        }
        Some(pids)
    }
}
