//! The text that `perf script` prints. Each sample is a paragraph: a heading line with its thread,
//! time and event, and then a line for each frame.

mod frames;
mod heading;
mod paragraphs;
mod reader;
mod writer;

pub use reader::{open, recognizes, starts_with_sample};
pub use writer::ScriptWriter;

/// What perf prints for an unknown thread, function or file.
const UNKNOWN: &str = "[unknown]";
/// What perf prints instead of the file for an inlined function.
const INLINED: &str = "inlined";
