//! Samples and their frames, as the library shows them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ringtap_proto::{self as proto, Header, Line};

/// The call stack of one thread at one moment.
///
/// In formats that hold only sums, such as pprof and folded stacks, it stands for all samples with
/// that stack: see [`Self::count`].
#[derive(Clone)]
pub struct Sample {
    sample: proto::Sample,
    header: Arc<Header>,
}

impl Sample {
    pub(crate) fn new(sample: proto::Sample, header: Arc<Header>) -> Self {
        Self { sample, header }
    }

    /// The frames, from the innermost to the outermost. An inlined function has a frame of its own.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let stack = &self.sample.stack;
        stack.frames.iter().enumerate().flat_map(|(depth, frame)| {
            let is_kernel = depth < stack.kernel_frames;
            let inlined = frame.inlined().iter().map(move |line| Frame {
                frame,
                line: Some(line),
                is_inlined: true,
                is_kernel,
            });
            inlined.chain([Frame { frame, line: frame.lines.last(), is_inlined: false, is_kernel }])
        })
    }

    /// False if the outermost frames are known to be missing, because unwinding stopped early.
    /// Other profilers' files often do not record that, and then it is true.
    pub fn is_complete(&self) -> bool {
        !self.sample.stack.verdict.is_cut()
    }

    /// When it was taken, on the recorded machine's monotonic clock. `None` if the format has no times.
    pub fn time(&self) -> Option<Duration> {
        (!self.header.is_untimed).then(|| Duration::from_nanos(self.sample.time))
    }

    /// The name of the event that was sampled, such as `cpu-clock`. A profile may have several.
    pub fn event(&self) -> &str {
        &self.header.events[self.sample.event].name
    }

    /// How much of the event it stands for, in [`Self::unit`]. perf calls this the period.
    pub fn weight(&self) -> u64 {
        self.sample.period
    }

    /// What [`Self::weight`] counts: `nanoseconds` for a clock, or `cycles`, `bytes`, `count` and so on.
    pub fn unit(&self) -> &str {
        self.header.events[self.sample.event].period_unit()
    }

    /// How many samples it adds up. That is 1, unless the file holds sums.
    pub fn count(&self) -> u64 {
        self.sample.count
    }

    /// Whether the thread was asleep or preempted. It then stayed so for [`Self::weight`]
    /// nanoseconds from [`Self::time`].
    pub fn is_off_cpu(&self) -> bool {
        self.sample.off_cpu.is_some()
    }

    /// The thread's id, or 0 if the file does not say.
    pub fn tid(&self) -> u32 {
        self.sample.thread.tid
    }

    /// The thread's name, which may be empty.
    pub fn thread_name(&self) -> &str {
        &self.sample.thread.name
    }

    /// The process's id, or 0 if the file does not say.
    pub fn pid(&self) -> u32 {
        self.sample.thread.process.pid
    }

    /// The process's name, which may be empty.
    pub fn process_name(&self) -> &str {
        &self.sample.thread.process.name
    }
}

impl fmt::Debug for Sample {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Sample")
            .field("tid", &self.tid())
            .field("time", &self.time())
            .field("weight", &self.weight())
            .field("frames", &self.frames().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}

/// One function in a call stack. It displays as its name, or as `library+0xoffset` if it has none.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    frame: &'a proto::Frame,
    line: Option<&'a Line>,
    is_inlined: bool,
    is_kernel: bool,
}

impl<'a> Frame<'a> {
    /// The function's demangled name, if it is known.
    pub fn function(&self) -> Option<&'a str> {
        if self.is_inlined {
            return Some(&self.line?.function);
        }
        let function = self.frame.function.as_ref()?;
        self.frame.is_named().then_some(&function.name)
    }

    /// The path of the program or library that the code is in, or a name such as `[vdso]`.
    pub fn library(&self) -> Option<&'a str> {
        let path = &self.frame.mapping.as_ref()?.image.path;
        (path != proto::Synthesizer::NO_LIBRARY).then_some(path)
    }

    /// The source file, if the profile has it or [`source_lines`](crate::OpenOptions::source_lines)
    /// has found it.
    pub fn file(&self) -> Option<&'a str> {
        Some(&*self.line?.file).filter(|it| !it.is_empty())
    }

    /// The line in that file, from 1.
    pub fn line(&self) -> Option<u32> {
        Some(self.line?.number).filter(|&it| it > 0)
    }

    /// Whether the function was inlined into that of the next frame.
    pub fn is_inlined(&self) -> bool {
        self.is_inlined
    }

    /// Whether the code is the kernel's.
    pub fn is_kernel(&self) -> bool {
        self.is_kernel
    }
}

impl fmt::Display for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.function() {
            Some(name) => out.pad(name),
            None => out.pad(&self.frame.name()),
        }
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), out)
    }
}
