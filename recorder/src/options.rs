use std::ffi::OsString;
use std::time::Duration;

use ringtap_proto::record::{software, source};
use ringtap_proto::{EventType, Rate};

use crate::Error;

/// The most bytes of stack that the kernel copies for one sample.
pub const MAX_STACK_COPY: u32 = 65528;

/// What to record, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// The program to run, and its arguments.
    pub command: Vec<OsString>,
    /// Whether the command's standard output goes to standard error, because the profile needs it.
    pub divert_stdout: bool,
    /// What to sample on.
    pub events: Vec<EventType>,
    /// How to unwind.
    pub call_graph: CallGraph,
    /// The size of each CPU's sample ring, a power of two. By default, the limits decide.
    pub ring_pages: Option<usize>,
    /// When to stop at the latest.
    pub duration: Option<Duration>,
}

/// How stacks are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// By unwind tables, from a copy of this many bytes of the stack (a multiple of 8).
    Dwarf(Option<u32>),
    /// By the kernel, along frame pointers.
    FramePointers,
}

/// The event that `spelling` names, as in `cpu-clock:u`.
pub fn find_event(spelling: &str, rate: Option<Rate>) -> Result<EventType, Error> {
    let (name, modes) = spelling.split_once(':').unwrap_or((spelling, "uk"));
    let config = match (name, modes) {
        ("cpu-clock", "u" | "k" | "uk") => software::CPU_CLOCK,
        ("task-clock", "u" | "k" | "uk") => software::TASK_CLOCK,
        _ => return Err(Error::UnknownEvent(spelling.to_owned())),
    };
    Ok(EventType {
        name: spelling.to_owned(),
        source: source::SOFTWARE,
        config,
        rate: rate.unwrap_or(Rate::Frequency(1000)),
        user: modes.contains('u'),
        kernel: modes.contains('k'),
    })
}
