use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::Mmap;

use crate::StackReading;

/// A file that may still be written to. After its end has been reached, it can give more.
pub type GrowingFile = Box<dyn Read + Send>;

/// Gives the regular files at a path: in the process's root, and in ours.
pub type ReadFiles = Arc<dyn Fn(&Path) -> Vec<Bytes> + Send + Sync>;

/// Looks into running processes, for what Android's runtime tells debuggers.
pub trait Inspector: Send + Sync {
    /// The present, on the clock of the records.
    fn now(&self) -> u64;
    /// All `size` bytes at `address`, or nothing.
    fn read(&self, pid: u32, address: u64, size: usize) -> Option<Vec<u8>>;
    /// The mapping of any kind around `address`, and the whole of its file if that can be had.
    fn mapping_at(&self, pid: u32, address: u64) -> Option<(Mmap<'static>, Option<Bytes>)>;
}

/// Reads the stacks of running threads, every few milliseconds.
pub trait StackWatcher: Send + Sync {
    /// Asks for readings of a thread's stack from `sp` outwards, for the next second or so.
    fn watch(&self, tid: u32, sp: u64);

    /// Those that have been made since the last call, oldest first.
    fn readings(&self) -> Vec<StackReading>;
}

/// The machine that the records come from.
pub trait System {
    /// The very file behind `mmap`, which was made at `time`. `lineage` is the process that made
    /// it and then its ancestors, in whose roots it can be sought once the process has gone.
    fn find_file(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile>;

    /// The same for a file that the process is writing.
    fn follow_file(&mut self, mmap: &Mmap<'_>, lineage: &[u32]) -> Option<GrowingFile>;

    /// The process's perf map, which it need not have created yet.
    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile>;

    /// The present content of `mmap`, in the thread's memory.
    fn read_memory(&mut self, tid: u32, mmap: &Mmap<'_>) -> Option<Bytes>;

    /// The process as it is now, if it still runs.
    fn process(&mut self, pid: u32) -> Option<ProcessSnapshot>;

    /// The thread's name, if it still runs.
    fn thread_name(&mut self, pid: u32, tid: u32) -> Option<String>;

    /// What no record tells about a process that records call `name`, if it still runs.
    fn details(&mut self, pid: u32, name: &str) -> Option<Details>;
}

/// See [`System::details`].
#[derive(Debug)]
pub struct Details {
    /// Its name in full, if the kernel has shortened it.
    pub full_name: Option<String>,
    /// Its user.
    pub uid: u32,
    /// Its control group, or empty for the root.
    pub cgroup: String,
}

/// What can be seen from outside of a thread that waits in the kernel.
#[derive(Debug)]
pub struct BlockedThread {
    /// Where it entered the kernel.
    pub pc: u64,
    /// Its stack pointer.
    pub sp: u64,
    /// Memory from there upwards.
    pub stack: Vec<u8>,
    /// Whether there is more above that.
    pub stack_is_full: bool,
}

/// A file that has been found, and not yet read.
pub struct FoundFile {
    /// Changes when the file is written to.
    pub version: u128,
    /// Gives the whole file. It is called only if this version is new.
    pub read: Box<dyn FnOnce() -> Option<Bytes>>,
    /// For its debug files.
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
