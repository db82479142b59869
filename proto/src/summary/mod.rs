//! Aggregates samples into a call tree, and draws flame graphs and call graphs from it.
//!
//! A [`Summarizer`] adds samples to a [`CallTree`], from which every report and picture is made.
//! Stacks can be extremely deep, so nothing here uses recursion.

mod call_graph;
mod display;
mod file_names;
mod flame_graph;
mod measure;
mod place;
mod summarizer;
mod tree;

pub use call_graph::write_call_graph;
pub use display::{grouped, percent, printable, shortened};
pub use file_names::FileNames;
pub use flame_graph::write_flame_graph;
pub use measure::{Measure, Sum};
pub use place::{Kind, Place, comparable_name};
pub use summarizer::{Details, Grain, Group, Shape, Summarizer};
pub use tree::{CallTree, Node, Tally};
