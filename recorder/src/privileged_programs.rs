//! Following the processes whose events the kernel has removed, to count their CPU time.
//!
//! That happens in an `exec` that leaves the process not dumpable: the program is setuid or setgid,
//! has capabilities, or may not be read. The records then show an `exec`, and an exit before the
//! program has been mapped. The process runs on, and its children inherit no events.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use ringtap_proto::record::{Body, Record};

use crate::{descendants, machine, processes};

/// What a process uses after the last reading is missed. So it is read after each eighth of its
/// life so far, within these bounds.
const POLL_INTERVAL_NS: RangeInclusive<u64> = 10_000_000..=250_000_000;
/// Among very many processes a reading is slow. The pause after it is at least this many times as long.
const PAUSE_FACTOR: u64 = 20;
const MAX_NAMES: usize = 16;

pub struct PrivilegedPrograms {
    /// The processes that are sampled, if their children are not.
    only_pids: Option<Vec<u32>>,
    /// The processes that have called `exec` and have mapped nothing since, with their new names.
    loading: HashMap<u32, String>,
    names: BTreeSet<String>,
    running: Vec<Followed>,
    latest_exec: u64,
    /// When the last reading was made, and how long it took.
    last_poll: (u64, u64),
    nanoseconds: u64,
}

struct Followed {
    pid: u32,
    /// Tells it from a later process with the same pid.
    start_time: u64,
    /// The highest reading so far of its CPU time with that of its descendants.
    used: Option<u64>,
}

impl PrivilegedPrograms {
    pub fn new(only_pids: Option<Vec<u32>>) -> Self {
        let (loading, names, running) = Default::default();
        Self {
            only_pids,
            loading,
            names,
            running,
            latest_exec: 0,
            last_poll: (0, 0),
            nanoseconds: 0,
        }
    }

    pub fn observe(&mut self, record: &Record<'_>) {
        let pid = record.pid;
        match record.body {
            Body::Comm { name, exec: true }
                if self.only_pids.as_ref().is_none_or(|it| it.contains(&pid)) =>
            {
                self.loading.insert(pid, String::from_utf8_lossy(name).into_owned());
            }
            Body::Mmap(_) => drop(self.loading.remove(&pid)),
            // The mappings may have been among the lost records.
            Body::Lost(_) => self.loading.clear(),
            Body::Exit if pid == record.tid => {
                if let Some(name) = self.loading.remove(&pid) {
                    self.follow(pid, name, record.time);
                }
            }
            _ => {}
        }
    }

    fn follow(&mut self, pid: u32, name: String, time: u64) {
        if self.names.len() < MAX_NAMES {
            self.names.insert(name);
        }
        if let Some(usage) = processes::usage(pid).filter(|_| processes::procfs_is_ours()) {
            self.running.push(Followed { pid, start_time: usage.start_time, used: None });
            self.latest_exec = time;
        }
    }

    /// Reads the processes' time, if that is due. Returns when it is due next.
    pub fn poll(&mut self, now: u64) -> Option<u64> {
        if self.next_poll()? <= now {
            let start = machine::now();
            self.read();
            self.last_poll = (start, machine::now() - start);
        }
        self.next_poll()
    }

    fn next_poll(&self) -> Option<u64> {
        let ((time, duration), (shortest, longest)) =
            (self.last_poll, POLL_INTERVAL_NS.into_inner());
        let interval = (time.saturating_sub(self.latest_exec) / 8).clamp(shortest, longest);
        (!self.running.is_empty()).then(|| time + interval.max(duration * PAUSE_FACTOR))
    }

    fn read(&mut self) {
        let tree = descendants::ProcessTree::read();
        self.running.retain_mut(|process| {
            let own =
                processes::usage(process.pid).filter(|it| it.start_time == process.start_time);
            let Some(own) = own else { return false };
            // Parents are read first, so a child that is reaped meanwhile is not counted twice.
            let others = tree.descendants(&[process.pid]).into_iter().filter_map(processes::usage);
            let used = own.cpu_ns + others.map(|it| it.cpu_ns).sum::<u64>();
            let earlier = process.used.unwrap_or(used);
            self.nanoseconds += used.saturating_sub(earlier);
            process.used = Some(used.max(earlier));
            true
        });
    }

    /// The names of the programs, and the CPU time that they were seen to use.
    pub fn finish(mut self) -> (BTreeSet<String>, u64) {
        if !self.running.is_empty() {
            self.read();
        }
        (self.names, self.nanoseconds)
    }
}
