//! Folded stacks: a line of `thread;root;...;leaf WEIGHT` for each stack.

mod reader;
mod writer;

pub use reader::{open, recognizes};
pub use writer::{FoldedWriter, Weight};

use crate::Header;

/// The unit of periods that hold a file's fractional counts.
pub(crate) const MILLIONTHS: &str = "millionths";

/// Whether the profile comes from folded stacks with fractional counts. Its periods then hold those
/// exactly, and its samples' counts are rounded so that their total is kept. Some may be 0.
pub fn has_fractions(header: &Header) -> bool {
    header.events.first().is_some_and(|it| it.unit.as_deref() == Some(MILLIONTHS))
}
