//! What is known of a recording before its first event.

use crate::record::{software, source};

/// Describes a whole recording.
#[derive(Clone, Debug, Default)]
pub struct Header {
    /// What was sampled. [`Sample::event`](crate::Sample::event) indexes this.
    pub events: Vec<EventType>,
    /// The recorded machine's architecture.
    pub arch: Arch,
    /// Its name.
    pub hostname: String,
    /// Its kernel, as `uname -r` prints it.
    pub kernel_release: String,
    /// One more than its highest CPU number.
    pub cpus: u32,
    /// The recorder's own command line.
    pub command_line: Vec<String>,
    /// When the recording began.
    pub start: Clocks,
}

/// An architecture whose stacks can be unwound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arch {
    /// x86-64.
    #[default]
    X86_64,
    /// 64-bit Arm.
    Arm64,
}

impl Arch {
    /// The name that `uname -m` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

/// One moment on three clocks, in nanoseconds. Events are timed on the monotonic one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clocks {
    /// `CLOCK_MONOTONIC`.
    pub monotonic: u64,
    /// `CLOCK_BOOTTIME`, which also runs while the machine is suspended.
    pub boottime: u64,
    /// `CLOCK_REALTIME`.
    pub realtime: u64,
}

impl Clocks {
    /// What to add (wrapping) to a monotonic time to get the boot time.
    pub fn boottime_offset(&self) -> u64 {
        self.boottime.wrapping_sub(self.monotonic)
    }
}

/// Something that triggers samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventType {
    /// Its name as shown, such as `cpu-clock:u`.
    pub name: String,
    /// `perf_event_attr.type`: one of [`source`], or a PMU's number.
    pub source: u32,
    /// `perf_event_attr.config`.
    pub config: u64,
    /// How often it is sampled.
    pub rate: Rate,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in the kernel.
    pub kernel: bool,
}

impl EventType {
    /// Whether the event counts nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.source == source::SOFTWARE
            && matches!(self.config, software::CPU_CLOCK | software::TASK_CLOCK)
    }
}

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    /// About this many times in each second that a thread runs.
    Frequency(u64),
    /// Once in this many occurrences.
    Period(u64),
}
