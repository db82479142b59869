//! Sums over stacks, and pictures of them.
//!
//! A [`Summarizer`] adds samples up into a [`CallTree`], which every report and picture is drawn
//! from. Stacks may be of any depth, so nothing here calls itself.

mod call_graph;
mod display;
mod flame_graph;
mod measure;
mod place;
mod summarizer;
mod tree;

pub use call_graph::write_call_graph;
pub use display::{grouped, percent, printable, shortened};
pub use flame_graph::write_flame_graph;
pub use measure::{Measure, Sum};
pub use place::{Kind, Place};
pub use summarizer::{Grain, Group, Shape, Summarizer};
pub use tree::{CallTree, Node, Tally};
