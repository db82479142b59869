//! `perf script` text.

mod reader;
mod writer;

pub use reader::{open, recognizes};
pub use writer::ScriptWriter;
