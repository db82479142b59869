//! The stream that flows from every source to every writer.
//!
//! A sample carries all that is needed to understand it, so any part of a stream is a valid
//! stream: writers describe a thread, mapping or function when a sample first needs it.

use std::io;
use std::ops::Range;

use crate::{Clocks, Frame, Shared, Stack};

/// Takes a stream of events into a file.
pub trait Writer {
    /// Adds an event, which may wait in a buffer.
    fn write(&mut self, event: &Event) -> io::Result<()>;
    /// Passes on all that is buffered.
    fn flush(&mut self) -> io::Result<()>;
    /// About how many bytes the file has so far.
    fn size(&self) -> u64;
    /// Completes the file. Nothing may be written afterwards.
    fn finish(&mut self) -> io::Result<()>;
}

/// Something that happened during a recording. Times are monotonic nanoseconds.
#[derive(Clone, Debug)]
pub enum Event {
    /// A thread's stack was sampled.
    Sample(Sample),
    /// A thread came, changed or went.
    Thread {
        /// When.
        time: u64,
        /// The thread as it is after the change.
        thread: Shared<Thread>,
        /// What happened to it.
        change: Change,
    },
    /// Data is missing.
    Loss {
        /// When it was noticed.
        time: u64,
        /// The CPU that it came from.
        cpu: u32,
        /// What is missing.
        loss: Loss,
    },
    /// Frames of generated code, which earlier samples had without names, now have them.
    Names {
        /// When they were learnt.
        time: u64,
        /// The frames, all of one image, with their functions.
        frames: Vec<Frame>,
    },
    /// A program has given a name to a span of one thread's time.
    Marker {
        /// When that was learnt.
        time: u64,
        /// The thread.
        thread: Shared<Thread>,
        /// The name.
        name: String,
        /// The span.
        span: Range<u64>,
    },
    /// The clocks have moved apart, as they do when the machine is suspended.
    Clocks(Clocks),
}

impl Event {
    /// The time by which it has its place in the stream. For an interval, that is its end.
    pub fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.end(),
            Self::Thread { time, .. }
            | Self::Loss { time, .. }
            | Self::Names { time, .. }
            | Self::Marker { time, .. } => *time,
            Self::Clocks(clocks) => clocks.monotonic,
        }
    }
}

/// One observation of one thread.
#[derive(Clone, Debug)]
pub struct Sample {
    /// When it was taken.
    pub time: u64,
    /// Where.
    pub cpu: u32,
    /// Its index in [`Header::events`](crate::Header::events).
    pub event: usize,
    /// How much of the event it stands for: nanoseconds for a clock, otherwise occurrences.
    pub period: u64,
    /// The thread, as it was at that time.
    pub thread: Shared<Thread>,
    /// Its stack.
    pub stack: Shared<Stack>,
    /// If the thread was not running: the sample is then an interval of `period` from `time`.
    pub off_cpu: Option<OffCpu>,
    /// How many observations it adds up, which share `period`. It is 1 unless a file had summed them.
    pub count: u64,
    /// What the profiled program had attached to it.
    pub labels: Option<Shared<Vec<Label>>>,
}

/// A key and a value, as pprof has them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Label {
    Text { key: String, value: String },
    Number { key: String, value: i64, unit: String },
}

impl Sample {
    /// One observation of a running thread.
    pub fn new(
        time: u64,
        cpu: u32,
        event: usize,
        period: u64,
        thread: Shared<Thread>,
        stack: Shared<Stack>,
    ) -> Self {
        Self { time, cpu, event, period, thread, stack, off_cpu: None, count: 1, labels: None }
    }

    /// The end of its interval, or else its time.
    pub fn end(&self) -> u64 {
        self.time.saturating_add(self.off_cpu.map_or(0, |_| self.period))
    }
}

/// How a thread was off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffCpu {
    /// Whether it could have run on, rather than waiting for something.
    pub preempted: bool,
    /// Whether it stayed off. A long interval comes in pieces, so that none is held back for long.
    pub continues: bool,
}

/// A thread, between two changes.
#[derive(Clone, Debug)]
pub struct Thread {
    /// Its id.
    pub tid: u32,
    /// Its name.
    pub name: String,
    /// The process that it belongs to.
    pub process: Shared<Process>,
}

impl Thread {
    /// Whether it is its process's main thread.
    pub fn is_leader(&self) -> bool {
        self.tid == self.process.pid
    }
}

/// A process, between two changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its parent's id, or 0 if that is not known.
    pub parent: u32,
    /// Its name.
    pub name: String,
    /// Its user, if known.
    pub uid: Option<u32>,
    /// Its control group's path. Empty for the root group, and if it is not known.
    pub cgroup: String,
}

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was created. A leader's start is the start of its process.
    Started,
    /// It was there already, or it has a new name.
    Described,
    /// It began to run another program, as the only thread of its process.
    Executed,
    /// It ended. A leader is the last of its process to do so.
    Exited,
}

/// Data that a recording lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// This many samples found the kernel's ring full.
    RingFull(u64),
    /// This many samples were dropped because the output could not keep up.
    Shed(u64),
    /// This many records of mappings, names, starts and exits found the kernel's ring full.
    SideBand(u64),
    /// The kernel did not take this many samples, though the ring had room. Recent kernels count
    /// so each period that passes while their timer is late.
    Missed(u64),
    /// This many entries of perf maps, jitdumps and marker files were damaged or half written.
    Unparsed(u64),
    /// The kernel paused sampling until its next tick, because it took too much time.
    Throttled,
}
