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

/// The product in our own files. If they count something other than time, its name follows.
const PRODUCT: &str = "ringtap";
/// The category of the innermost frame of a thread that is off its CPU.
const OFF_CPU: &str = "Off-CPU";
