//! Folded stacks.

mod reader;
mod writer;

pub use reader::{open, recognizes};
pub use writer::{FoldedWriter, Weight};
