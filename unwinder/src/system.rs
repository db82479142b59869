//! What the unwinder asks of the machine that the records come from.
//!
//! A [`System`] is asked about files and processes, in step with the records. The running kernel is
//! one, and so is a perf.data file. An [`Inspector`] reads the memory of running processes, from any
//! thread, so only a live recording has one.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::Mmap;

use crate::stack_snapshot::StackSnapshot;

/// A file that may still be written to. A read that follows the end of the file may give more.
pub type GrowingFile = Box<dyn Read + Send>;

/// Gives the regular files that have a path. There can be two: one in the process's root, and one
/// in ours.
pub type ReadFiles = Arc<dyn Fn(&Path) -> Vec<Bytes> + Send + Sync>;

/// The files and the processes that records refer to. By default, none can be found.
///
/// Where a method takes a `lineage`, that is the pid of the process that made the mapping, and then
/// those of its ancestors. Once the process has gone, the file can be sought in their roots.
#[allow(unused_variables)]
pub trait System {
    /// The very file behind `mmap`, which was made at `time`.
    fn find_file(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
        None
    }

    /// The file behind `mmap`, which is a jitdump or a marker file that the process is writing.
    fn follow_file(&mut self, mmap: &Mmap<'_>, lineage: &[u32]) -> Option<GrowingFile> {
        None
    }

    /// The process's perf map, which it need not have created yet.
    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile> {
        None
    }

    /// The running process's parent, if both still run the program that they had at the fork.
    fn forked_from(&mut self, pid: u32) -> Option<u32> {
        None
    }

    /// The present content of `mmap`, in the thread's memory.
    fn read_memory(&mut self, tid: u32, mmap: &Mmap<'_>) -> Option<Bytes> {
        None
    }

    /// The process as it is now, if it still runs.
    fn process(&mut self, pid: u32) -> Option<ProcessSnapshot> {
        None
    }

    /// The thread's name, if it still runs.
    fn thread_name(&mut self, pid: u32, tid: u32) -> Option<String> {
        None
    }

    /// What no record tells about a process, if it still runs. `name` is its `comm`.
    fn details(&mut self, pid: u32, name: &str) -> Option<Details> {
        None
    }

    /// Whether the records are being made now. If not, they come from a finished recording: its
    /// files grow no more, and a process that cannot be found may still have records to come.
    fn is_live(&self) -> bool {
        true
    }
}

/// Reads the memory of running processes: for a language runtime's tables, and for deep stacks.
pub trait Inspector: Send + Sync {
    /// The present, on the clock of the records.
    fn now(&self) -> u64;

    /// All `size` bytes at `address`, or nothing.
    fn read(&self, pid: u32, address: u64, size: usize) -> Option<Vec<u8>>;

    /// If the process runs and may not be read: why, and what would help.
    fn why_unreadable(&self, _pid: u32) -> Option<String> {
        None
    }

    /// The mapping that contains `address`, executable or not, and all of its file if that can be read.
    fn mapping_at(&self, pid: u32, address: u64) -> Option<(Mmap<'static>, Option<Bytes>)>;

    /// Asks for snapshots of a thread's stack from `sp` outwards, every few milliseconds for the
    /// next second or so.
    fn watch_stack(&self, _tid: u32, _sp: u64) {}

    /// The snapshots that have been taken since the last call, oldest first.
    fn take_stack_snapshots(&self) -> Vec<StackSnapshot> {
        Vec::new()
    }
}

/// What procfs tells about a process, and records do not.
#[derive(Debug)]
pub struct Details {
    /// Its name in full, if the kernel has shortened it.
    pub full_name: Option<String>,
    /// The id of its user.
    pub uid: u32,
    /// The path of its cgroup, or empty for the root.
    pub cgroup: String,
}

/// What can be seen from outside of a thread that is blocked in the kernel.
#[derive(Debug)]
pub struct BlockedThread {
    /// The address at which it entered the kernel.
    pub pc: u64,
    /// Its stack pointer.
    pub sp: u64,
    /// Memory from the stack pointer upwards.
    pub stack: Vec<u8>,
    /// Whether the stack goes on past that copy.
    pub stack_is_full: bool,
}

/// A file that has been found, and not yet read.
pub struct FoundFile {
    /// A number that changes when the file is written to.
    pub version: u128,
    /// Gives the whole file. It is called only if this version has not been read before.
    pub read: Box<dyn FnOnce() -> Option<Bytes>>,
    /// Reads the places where its debug files may be.
    pub read_others: ReadFiles,
}

/// A process at one moment.
#[derive(Debug, Default)]
pub struct ProcessSnapshot {
    /// Its parent's pid.
    pub parent: u32,
    /// Its name.
    pub name: String,
    /// The id and name of each living thread.
    pub threads: Vec<(u32, String)>,
    /// Its mappings.
    pub mappings: Vec<Mmap<'static>>,
}
