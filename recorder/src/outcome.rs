//! The result of a recording.

use std::time::Duration;

use crate::bpf::DeepCopyStats;
use crate::child::ChildHandle;
use crate::error::Error;
use crate::warning::Warning;

/// Why a recording stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The command exited, or no recorded thread was left.
    Ended,
    /// Its duration was over.
    Duration,
    /// A signal, or a [`StopHandle`](crate::StopHandle), asked it to stop.
    Signal,
    /// The sink wanted no more events, or failed.
    Sink,
    /// The recorder reached its limit on memory.
    Memory,
}

/// Values of [`Options::ring_pages`](crate::Options) that would lose fewer records. There is none
/// if the limits on memory, or on locked memory, would refuse it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LargerRings {
    /// The smallest that holds more samples.
    pub for_samples: Option<usize>,
    /// The smallest that holds more records of mappings and threads.
    pub for_side_band: Option<usize>,
}

/// The result of [`Session::record`](crate::Session::record).
#[non_exhaustive]
pub struct Recorded<S> {
    /// The sink, or the reason why it could not finish.
    pub sink: Result<S, Error>,
    /// Why the recording stopped.
    pub stop: Stop,
    /// How long it sampled.
    pub elapsed: Duration,
    /// How many records arrived out of order, and were given a slightly later time.
    pub out_of_order: u64,
    /// What [`Options::deep_copy`](crate::Options) achieved, if the kernel allowed it.
    pub deep_copy: Option<DeepCopyStats>,
    /// How many of its copies were left out, because they would have taken more than half of a CPU,
    /// or found their ring full.
    pub skipped_copies: u64,
    /// If it was wanted, and some event had to do without it: what it needs, such as `root`.
    pub deep_copy_needs: Option<String>,
    /// How many bytes of the stack the kernel copied with each sample.
    pub stack_copy: u32,
    /// What would help if records did not fit into the rings.
    pub larger_rings: LargerRings,
    /// How many threads unwound stacks.
    pub workers: usize,
    /// The warnings that arose while recording, after those of
    /// [`Session::warnings`](crate::Session::warnings).
    pub warnings: Vec<Warning>,
    /// The command, which may still be running.
    pub child: ChildHandle,
}
