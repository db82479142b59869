//! Polling procfs for processes that become our user's.
//!
//! An app that records itself gets no event when zygote starts another of its processes. Such a
//! process begins as root's, and changes its user soon after.

use std::fs::File;
use std::mem::MaybeUninit;

use foldhash::{HashMap, HashSet};
use rustix::fs::{RawDir, SeekFrom, seek};

use crate::processes;

/// How often to look at the newest processes.
pub const POLL_INTERVAL_NS: u64 = 2_000_000;
/// How often to look at all processes.
const FULL_SCAN_INTERVAL_NS: u64 = 100_000_000;
/// For how long a new process is checked at every poll. A child of zygote changes its user far sooner.
const RECENT_NS: u64 = 2_000_000_000;
/// A process's offset in the directory `/proc` is its pid plus this (`TGID_OFFSET` in the kernel).
const TGID_OFFSET: u64 = 258;

pub struct ProcessPoller {
    uid: u32,
    proc_directory: Option<File>,
    /// Pids are given out in order, so the next processes come after this one.
    newest_pid: u32,
    seen: HashSet<u32>,
    /// The processes whose user is checked at every poll, and until when.
    recent: HashMap<u32, u64>,
    attached: HashSet<u32>,
    /// It is 0 before the first poll.
    next_full_scan: u64,
}

impl ProcessPoller {
    pub fn new() -> Self {
        Self {
            uid: nix::unistd::geteuid().as_raw(),
            proc_directory: File::open("/proc").ok(),
            newest_pid: std::process::id(),
            seen: HashSet::default(),
            recent: HashMap::default(),
            attached: HashSet::default(),
            next_full_scan: 0,
        }
    }

    /// Returns the other processes of our user that have not been [marked](Self::mark_attached).
    pub fn poll(&mut self, now: u64) -> Vec<u32> {
        let is_first_poll = self.next_full_scan == 0;
        let is_full_scan = now >= self.next_full_scan;
        let listed =
            if is_full_scan { processes::all() } else { self.list_newest().unwrap_or_default() };
        let new: Vec<_> = listed.iter().copied().filter(|&pid| self.seen.insert(pid)).collect();
        if !is_first_poll {
            self.newest_pid = new.iter().copied().max().unwrap_or(self.newest_pid);
            self.recent.extend(new.iter().map(|&pid| (pid, now + RECENT_NS)));
        }
        self.recent.retain(|_, until| *until > now);

        let mut candidates: Vec<_> = if is_full_scan {
            self.next_full_scan = now + FULL_SCAN_INTERVAL_NS;
            // Forget the processes that have exited, since their pids may be given out again.
            self.seen = listed.iter().copied().collect();
            self.attached.retain(|pid| self.seen.contains(pid));
            listed
        } else {
            self.recent.keys().copied().collect()
        };
        candidates.retain(|&pid| {
            pid != std::process::id()
                && !self.attached.contains(&pid)
                && processes::owner(pid) == Some(self.uid)
        });
        candidates
    }

    pub fn mark_attached(&mut self, pid: u32) {
        self.attached.insert(pid);
    }

    /// Lists a few dozen pids from `newest_pid` on, with one `getdents`. That is far cheaper than
    /// listing all.
    fn list_newest(&self) -> Option<Vec<u32>> {
        let directory = self.proc_directory.as_ref()?;
        seek(directory, SeekFrom::Start(u64::from(self.newest_pid) + TGID_OFFSET)).ok()?;
        let mut buffer = [MaybeUninit::uninit(); 2048];
        let mut entries = RawDir::new(directory, &mut buffer);
        let mut pids = Vec::new();
        while let Some(Ok(entry)) = entries.next() {
            pids.extend(entry.file_name().to_str().ok().and_then(|name| name.parse::<u32>().ok()));
            if entries.is_buffer_empty() {
                break;
            }
        }
        Some(pids)
    }
}
