//! The interface through which a recording's events leave this crate.

use std::io;
use std::ops::ControlFlow;

use ringtap_proto::{Event, SideRecord};
use ringtap_unwinder::Failure;

/// Receives a recording's events, in time order. All methods are called on the output thread.
///
/// Times are in nanoseconds on `CLOCK_MONOTONIC`. An error ends the recording.
pub trait Sink: Send + 'static {
    /// Takes the next event.
    fn event(&mut self, event: &Event) -> io::Result<()>;

    /// Takes a fact for which there is no event. It may come before the events that it is about.
    /// The CPU time comes just before [`Mark::Finished`], unless the sink has ended the recording.
    fn side_record(&mut self, record: &SideRecord) {
        let _ = record;
    }

    /// Takes one of the few cut stacks that [`Options::keep_failed`](crate::Options) asks for.
    fn failure(&mut self, failure: &Failure);

    /// Reports that all events up to `time` have been delivered. It is called at least twice a
    /// second. Returning `Break` ends the recording.
    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>>;

    /// Reports that `mark` happened at `time`. All events up to then have been delivered.
    fn mark(&mut self, time: u64, mark: Mark) -> io::Result<()>;

    /// Reports that a recorded process has loaded the language runtime called `name`, so the stacks
    /// that follow may hold its frames. The same runtime may be reported many times.
    fn runtime_loaded(&mut self, name: &str) {
        let _ = name;
    }

    /// Reports that the stacks that follow may hold frames of Android's runtime. Only the
    /// deprecated `Session::run` calls it.
    #[deprecated = "implement `runtime_loaded`"]
    fn expect_art(&mut self) {}
}

/// A point in a recording at which the sink has to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Sampling has begun.
    Started,
    /// The user has asked for a snapshot, by sending SIGUSR1.
    Snapshot,
    /// The recording has ended, and the sink must complete its files.
    Finished,
}
