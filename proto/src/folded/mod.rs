//! Folded stacks: a line of `thread;root;...;leaf WEIGHT` for each stack.

mod reader;
mod writer;

pub use reader::{has_only_stacks, open, recognizes};
pub use writer::{FoldedWriter, Weight};

use crate::Header;

/// The period unit of a profile whose counts have fractions: a count of 1.5 is a period of
/// 1,500,000.
pub(crate) const MILLIONTHS: &str = "millionths";

/// Whether the profile was read from folded stacks with fractional counts.
///
/// If so, each sample's `period` holds its count in millionths. Its `count` is rounded in a way
/// that keeps the total, and may be 0.
pub fn has_fractions(header: &Header) -> bool {
    header.events.first().is_some_and(|it| it.unit.as_deref() == Some(MILLIONTHS))
}
