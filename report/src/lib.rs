//! Reports on profiles: top functions, call trees, callers and comparisons, as text or JSON.
//!
//! A [`ReportReader`] adds the samples of a profile up into a [`Report`]. That is written as a
//! table, or its call tree is drawn by `ringtap_proto::summary`.

#![forbid(unsafe_code)]

mod annotation;
mod comparison;
mod gate;
mod json;
mod moved_lines;
mod options;
mod read;
mod report;
mod rows;
mod table;
mod text;
mod waiting;
mod waits;
mod window;

pub use annotation::Annotation;
pub use gate::Gate;
pub use options::{By, Order, ReportOptions, View};
pub use read::ReportReader;
pub use report::Report;
pub use table::Table;
pub use waits::Waits;
pub use window::Window;
