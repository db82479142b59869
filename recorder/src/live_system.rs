//! The unwinder's view of the running machine's files and processes.

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_unwinder::{Details, FoundFile, GrowingFile, ProcessSnapshot, System};

use crate::files::{self, FileFinder};
use crate::perf_map::PerfMap;
use crate::processes;

pub struct LiveSystem {
    /// False if `/proc` shows another pid namespace, where the same pids mean other processes.
    has_procfs: bool,
    finder: FileFinder,
}

impl LiveSystem {
    /// Copies of files take at most `copy_budget` bytes.
    pub fn new(copy_budget: usize) -> Self {
        Self { has_procfs: processes::procfs_is_ours(), finder: FileFinder::new(copy_budget) }
    }

    /// Those of `pids` that may be looked up in `/proc`.
    fn in_procfs<'a>(&self, pids: &'a [u32]) -> &'a [u32] {
        if self.has_procfs { pids } else { &[] }
    }
}

impl System for LiveSystem {
    fn find_file(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
        self.finder.find(mmap, time, self.in_procfs(lineage))
    }

    fn follow_file(&mut self, mmap: &Mmap<'_>, lineage: &[u32]) -> Option<GrowingFile> {
        Some(Box::new(files::locate(mmap, self.in_procfs(lineage))?.open()?))
    }

    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile> {
        Some(Box::new(PerfMap::of(pid).filter(|_| self.has_procfs)?))
    }

    fn forked_from(&mut self, pid: u32) -> Option<u32> {
        processes::forked_from(pid).filter(|_| self.has_procfs)
    }

    fn read_memory(&mut self, tid: u32, mmap: &Mmap<'_>) -> Option<Bytes> {
        let mut code = vec![0; usize::try_from(mmap.end.checked_sub(mmap.start)?).ok()?];
        (processes::read_memory(tid, mmap.start, &mut code) == code.len()).then(|| code.into())
    }

    fn process(&mut self, pid: u32) -> Option<ProcessSnapshot> {
        processes::snapshot(pid).filter(|_| self.has_procfs)
    }

    fn thread_name(&mut self, pid: u32, tid: u32) -> Option<String> {
        processes::thread_name(pid, tid).filter(|_| self.has_procfs)
    }

    fn details(&mut self, pid: u32, name: &str) -> Option<Details> {
        processes::details(pid, name).filter(|_| self.has_procfs)
    }
}
