//! The settings of a recording.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringtap_proto::record::CallGraph;
use ringtap_proto::{Clock, EventType, Process};
use ringtap_unwinder::{Filter, SymbolPaths};

use crate::events;

/// What to record, and how. [`Options::new`] gives the defaults.
pub struct Options {
    /// What to record.
    pub target: Target,
    /// A program to run, and its arguments. The recording ends with it.
    pub command: Vec<OsString>,
    /// Whether the command's standard output goes to standard error, because the profile needs it.
    pub divert_stdout: bool,
    /// Whether the threads and processes that the target starts are recorded too.
    pub inherit: bool,
    /// Which of the target's threads to keep.
    pub filter: Filter,
    /// Whether a recording of the machine or of a control group may hold the recorder itself.
    pub include_self: bool,
    /// The CPUs to sample on, if not all.
    pub cpus: Option<Vec<u32>>,
    /// The events that trigger samples. To record time off the CPU too, give one clock event and then
    /// [`EventType::off_cpu`].
    pub events: Vec<EventType>,
    /// How to unwind.
    pub call_graph: CallGraph,
    /// Whether a BPF program may copy the part of a deep stack that the kernel's copy lacks.
    pub deep_copy: bool,
    /// Whether a stack that is still cut may be completed from snapshots of the thread's stack, taken
    /// before and after the sample.
    pub join: bool,
    /// Whether to give the sink a few cut stacks, with their memory.
    pub keep_failed: bool,
    /// Where debug files are, besides the usual places.
    pub symbol_paths: Arc<SymbolPaths>,
    /// The number of pages in each CPU's sample ring, which is a power of two. By default it follows
    /// from the rate and the limits on memory.
    pub ring_pages: Option<usize>,
    /// How many threads unwind. By default, the number of CPUs and the rate decide.
    pub workers: Option<usize>,
    /// A ceiling on the recorder's memory, in bytes.
    pub max_memory: Option<u64>,
    /// How long to wait before sampling.
    pub delay: Duration,
    /// How long to sample at most.
    pub duration: Option<Duration>,
    /// If given, the duration begins to count only once a recorded process passes this test.
    pub awaited: Option<Awaited>,
    /// Whether to loosen the kernel's settings while recording.
    pub tune: bool,
    /// Whether to stop when our parent ends.
    pub exit_with_parent: bool,
    /// The clock that the written files give their times in.
    pub clock: Clock,
    /// Keys and values to store in the header.
    pub metadata: Vec<(String, String)>,
}

/// See [`Options::awaited`].
pub type Awaited = Box<dyn Fn(&Process) -> bool>;

/// What to sample.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The program that [`Options::command`] starts.
    Command,
    /// Whole processes, and single threads, that are already running.
    Tasks {
        /// The ids of the processes.
        pids: Vec<u32>,
        /// The ids of the threads.
        tids: Vec<u32>,
    },
    /// A control group with those below it, by its path in the file system or in its hierarchy.
    Cgroup(PathBuf),
    /// The control group of a process, with those below it.
    CgroupOf(u32),
    /// All other processes of our own user, whoever starts them and whenever.
    User,
    /// The whole machine, except for idle time.
    Machine,
}

impl Options {
    /// The options that `ringtap record` has by default: `cpu-clock` at 1 kHz, in user mode and in
    /// the kernel, with stacks unwound from DWARF at any depth.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            command: Vec::new(),
            divert_stdout: false,
            inherit: true,
            filter: Box::new(|_| true),
            include_self: false,
            cpus: None,
            events: vec![events::cpu_clock()],
            call_graph: CallGraph::Dwarf(None),
            deep_copy: true,
            join: true,
            keep_failed: false,
            symbol_paths: Arc::default(),
            ring_pages: None,
            workers: None,
            max_memory: None,
            delay: Duration::ZERO,
            duration: None,
            awaited: None,
            tune: false,
            exit_with_parent: false,
            clock: Clock::Monotonic,
            metadata: Vec::new(),
        }
    }
}
