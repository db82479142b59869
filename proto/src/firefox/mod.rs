//! The Firefox Profiler's JSON: the Gecko format, which Firefox and simpleperf write, and the
//! processed format, which the profiler itself, samply and ringtap write.

mod frame_interner;
mod json;
mod libraries;
mod reader;
mod tables;
mod writer;

pub use reader::{open, recognizes};
pub use writer::FirefoxWriter;

/// The `meta.product` of ringtap's files. If the samples do not measure time, a colon and the
/// event's name follow it.
const PRODUCT: &str = "ringtap";
/// The category given to the innermost frame of an off-CPU sample.
const OFF_CPU: &str = "Off-CPU";
