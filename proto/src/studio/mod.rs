//! Android Studio's profiles, as `simpleperf report-sample --protobuf --show-callchain` writes them.
//!
//! `docs/formats.md` lists the rules that Studio sets.

mod frames;
mod reader;
mod report;
mod schema;
#[cfg(test)]
mod tests;
mod translate;
mod writer;

pub use reader::open;
pub use report::recognizes;
pub use writer::StudioWriter;
