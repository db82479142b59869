//! The Firefox Profiler's JSON: the Gecko format, which Firefox and simpleperf write, and the
//! processed format, which the profiler itself, samply and ringtap write.

mod frame_interner;
mod json;
mod libraries;
mod reader;
mod tables;
mod track;
mod writer;

pub use reader::{open, recognizes};
pub use writer::FirefoxWriter;

/// The `meta.product` of ringtap's files. If the samples do not measure time, `: EVENT (UNIT)`
/// follows, and the weights are periods. Without the unit, they are numbers of samples.
const PRODUCT: &str = "ringtap";
/// The time between samples if it is not known, in nanoseconds. A sample of an event that is no
/// clock claims that much CPU time, because the timeline draws nothing for a thread that used none.
const USUAL_INTERVAL: u64 = 1_000_000;
/// The category given to the innermost frame of an off-CPU sample.
const OFF_CPU: &str = "Off-CPU";
