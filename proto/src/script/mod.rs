//! The text that `perf script` prints: for each sample, a heading and a line for each frame.

mod frames;
mod heading;
mod paragraphs;
mod reader;
mod writer;

pub use reader::{open, recognizes};
pub use writer::ScriptWriter;

/// Stands for the name of a thread, a function or a file.
const UNKNOWN: &str = "[unknown]";
/// Stands in place of the file, for a function that was inlined.
const INLINED: &str = "inlined";
