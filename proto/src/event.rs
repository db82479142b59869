//! The event model: the stream that flows from a recording or a file to every writer.
//!
//! A sample points to everything that is needed to understand it, so any part of a stream is a
//! valid stream. Writers describe a thread, mapping or function when a sample first needs it.

use std::io;
use std::ops::Range;

use crate::{Clocks, Frame, Shared, SideRecord, Stack};

/// Encodes a stream of events in one file format.
pub trait Writer {
    /// Adds an event. It may stay in a buffer until [`Self::flush`] or [`Self::finish`].
    fn write(&mut self, event: &Event) -> io::Result<()>;
    /// Adds a fact that comes before the next event. A format that has no room for it ignores it.
    fn write_side_record(&mut self, record: &SideRecord) -> io::Result<()> {
        let _ = record;
        Ok(())
    }
    /// Writes out what is buffered, if the format can be written incrementally.
    fn flush(&mut self) -> io::Result<()>;
    /// An estimate of the file's size so far, in bytes, or 0 if the format cannot tell.
    fn size(&self) -> u64;
    /// An upper estimate of the bytes of memory that it needs for the events so far, those for
    /// [`Self::finish`] included. It is 0 if the writer keeps within a limit by itself.
    fn memory(&self) -> usize {
        0
    }
    /// Completes the file. Nothing may be written afterwards.
    fn finish(&mut self) -> io::Result<()>;
}

/// Something that happened during a recording. All times are nanoseconds of `CLOCK_MONOTONIC`.
#[derive(Clone, Debug)]
pub enum Event {
    /// A thread's stack was sampled.
    Sample(Sample),
    /// A thread started, was renamed, called `exec` or exited.
    Thread {
        /// The time of the change, in nanoseconds.
        time: u64,
        /// The thread as it is after the change.
        thread: Shared<Thread>,
        /// What happened to it.
        change: Change,
    },
    /// Samples or other data were lost.
    Loss {
        /// The time at which the loss was noticed, in nanoseconds.
        time: u64,
        /// The number of the CPU whose data was lost.
        cpu: u32,
        /// What was lost, and how much.
        loss: Loss,
    },
    /// Function names have become known for JIT frames that earlier samples had without names.
    Names {
        /// The time at which the names became known, in nanoseconds.
        time: u64,
        /// The frames with their functions. All are in the same image.
        frames: Vec<Frame>,
    },
    /// The profiled program has labelled a span of one thread's time.
    Marker {
        /// The time at which the marker became known, in nanoseconds.
        time: u64,
        /// The thread that the span belongs to.
        thread: Shared<Thread>,
        /// The label that the program gave to the span.
        name: String,
        /// The start and the end of the span, in nanoseconds.
        span: Range<u64>,
    },
    /// A new reading of all clocks, because their offsets have changed, as they do after a suspend.
    Clocks(Clocks),
}

impl Event {
    /// The time by which the stream is ordered, in nanoseconds. For an off-CPU interval, it is the
    /// end.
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

/// One sample of one thread's stack.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The time of the sample, or the start of an off-CPU interval, in monotonic nanoseconds.
    pub time: u64,
    /// The number of the CPU that the thread ran on, or 0 if it is not known.
    pub cpu: u32,
    /// The index of the sampled event in [`Header::events`](crate::Header::events).
    pub event: usize,
    /// The sample's weight, in its event's [unit](crate::EventType::period_unit): nanoseconds for a
    /// clock, and usually occurrences otherwise.
    pub period: u64,
    /// The thread, as it was at that time.
    pub thread: Shared<Thread>,
    /// The thread's call stack.
    pub stack: Shared<Stack>,
    /// Set if the thread was not running. The sample is then an interval that starts at `time` and
    /// lasts `period` nanoseconds.
    pub off_cpu: Option<OffCpu>,
    /// How many original samples this one stands for. `period` is their total. It is 1 unless the
    /// sample comes from a file that holds sums, such as a pprof profile.
    pub count: u64,
    /// The sample's labels in a pprof profile, or else those of its recording. See also
    /// [`Self::all_labels`].
    pub labels: Option<Shared<Vec<Label>>>,
}

/// A pprof label: a key and a value that are attached to a sample.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// A label with a string value.
    Text {
        /// The label's name.
        key: String,
        /// The label's text.
        value: String,
    },
    /// A label with a numeric value.
    Number {
        /// The label's name.
        key: String,
        /// The label's number, in `unit`.
        value: i64,
        /// The unit of `value`, such as `bytes`. It may be empty.
        unit: String,
    },
}

impl Sample {
    /// A single sample of a running thread, without labels. See the fields for the arguments.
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

    /// The end of an off-CPU interval, or the time of any other sample, in monotonic nanoseconds.
    pub fn end(&self) -> u64 {
        self.time.saturating_add(self.off_cpu.map_or(0, |_| self.period))
    }
}

/// The state of a thread during an off-CPU interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffCpu {
    /// Whether the thread was runnable and waited for a CPU, rather than being blocked.
    pub preempted: bool,
    /// Whether the thread was still off the CPU at the end of this sample. A long interval is split
    /// into several samples, so that the stream is not held back until it ends.
    pub continues: bool,
}

impl OffCpu {
    /// Samples that are further apart than this belong to different intervals. Those of one interval
    /// meet exactly, unless they are in two files whose clocks differ a little.
    pub const MAX_GAP_NS: u64 = 1_000_000;
}

/// A snapshot of a thread. When the thread changes, later events point to a new snapshot.
#[derive(Clone, Debug)]
pub struct Thread {
    /// The thread id, or 0 if it is not known.
    pub tid: u32,
    /// The thread's name (`comm`). Empty if it is not known.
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

/// A snapshot of a process. When the process changes, later events point to a new snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    /// The process id, or 0 if it is not known.
    pub pid: u32,
    /// The parent's pid, or 0 if it is not known.
    pub parent: u32,
    /// The process's name. Empty if it is not known.
    pub name: String,
    /// The uid that the process runs as, if it is known.
    pub uid: Option<u32>,
    /// The path of its cgroup. Empty for the root cgroup, and if it is not known.
    pub cgroup: String,
}

/// What happened to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The thread was created. If it is the main thread, its process was created too.
    Started,
    /// The thread was already running when it was first seen, or it has a new name.
    Described,
    /// The thread called `exec`, and is now the only thread of its process.
    Executed,
    /// The thread exited. The main thread's exit is reported last, and ends the process.
    Exited,
}

/// A kind of data that a recording lost, with its amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The kernel dropped this many samples, because its ring buffer was full.
    RingFull(u64),
    /// This many samples were dropped in user space, because the output could not keep up. A
    /// [`SideRecord`](crate::SideRecord) may give another reason for some.
    Shed(u64),
    /// The kernel dropped this many side-band records (mappings, names, forks and exits), because
    /// its ring buffer was full. A [`SideRecord`](crate::SideRecord) may give another reason for some.
    SideBand(u64),
    /// The kernel did not take this many samples, although the ring buffer had room. Recent kernels
    /// count one for each period that passes while the sampling timer is late.
    Missed(u64),
    /// This many entries of perf maps, jitdumps and marker files were damaged or half written.
    Unparsed(u64),
    /// The kernel throttled sampling until its next tick, because it was taking too much CPU time.
    Throttled,
}
