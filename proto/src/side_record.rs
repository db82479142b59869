//! Facts about a recording for which [`Event`](crate::Event) has no variant.

use crate::{Shared, Stack, Wakeup};

/// A fact that travels beside the events. More kinds will be added, so ignore those that you do not
/// know. Amounts add up over the records of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SideRecord {
    /// The target used this much CPU time, whether it was sampled or not.
    CpuTime {
        /// The time, or 0 if it cannot be measured.
        nanoseconds: u64,
    },
    /// Part of that time has no samples, neither kept nor lost.
    UnsampledTime {
        /// Why it has none.
        reason: Unsampled,
        /// The size of that part.
        nanoseconds: u64,
    },
    /// The kernel removed a process's events when it ran this program: [`Unsampled::Privileged`].
    PrivilegedProgram {
        /// The program's name (`comm`).
        name: String,
    },
    /// Some of what [`Loss`](crate::Loss) events count was lost because it could not be decoded.
    Undecodable {
        /// A part of [`Loss::Shed`](crate::Loss::Shed).
        samples: u64,
        /// A part of [`Loss::SideBand`](crate::Loss::SideBand).
        side_band: u64,
    },
    /// Some of [`Loss::SideBand`](crate::Loss::SideBand) was dropped in user space, because the
    /// output could not keep up.
    SideBandShed {
        /// The number of records.
        count: u64,
    },
    /// A process runs a language runtime, and its stacks lack that language's frames. Each cause is
    /// told once, for the first process that has it.
    RuntimeFramesMissing {
        /// The process.
        pid: u32,
        /// The runtime's name, such as `CPython`.
        runtime: String,
        /// Why, and what would help.
        cause: String,
    },
    /// What ended a sleep. It belongs to the next event, which is the last off-CPU sample of that
    /// sleep, and must be kept or dropped with it.
    Wakeup(Wakeup),
    /// What tells a process from others of its name. A reader has it in its header:
    /// [`Header::command_line_of`](crate::Header::command_line_of).
    CommandLine {
        /// The process.
        pid: u32,
        /// Its name.
        name: String,
        /// The start of its arguments, with spaces between them.
        text: String,
    },
}

impl SideRecord {
    /// The stack that it holds, if any, for whatever rewrites the stacks of samples.
    pub fn stack_mut(&mut self) -> Option<&mut Shared<Stack>> {
        match self {
            Self::Wakeup(wakeup) => Some(&mut wakeup.stack),
            _ => None,
        }
    }
}

impl SideRecord {
    /// What the user should be told of it at once, if anything.
    pub fn note(&self) -> Option<String> {
        let Self::RuntimeFramesMissing { pid, runtime, cause } = self else { return None };
        Some(format!("process {pid} has no {runtime} frames, because {cause}"))
    }
}

/// Why CPU time has no samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unsampled {
    /// Threads ended, or the recording did, before their sampling period was over.
    ShortThreads,
    /// Threads were starting or exiting, and so had no events.
    StartAndExit,
    /// Processes ran programs that are setuid, have capabilities, or may not be read.
    Privileged,
    /// The event leaves out the kernel, or user mode.
    ExcludedMode,
    /// The kernel throttled sampling.
    Throttled,
    /// The sampling timer fired late, as when a hypervisor has taken the CPU away.
    LateTimer,
}

impl Unsampled {
    /// Its key in `--stats`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ShortThreads => "short_threads",
            Self::StartAndExit => "start_and_exit",
            Self::Privileged => "privileged_programs",
            Self::ExcludedMode => "excluded_mode",
            Self::Throttled => "throttled",
            Self::LateTimer => "late_timer",
        }
    }
}
