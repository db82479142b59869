//! perf.data, in the one dialect that perf, simpleperf, samply and Perfetto all read.
//!
//! The file is: header, event ids, attributes, records, feature table, features.
//! `docs/formats.md` lists the rules that each reader sets.

mod features;
mod names;
mod preamble;
mod records;
mod writer;

pub use writer::PerfDataWriter;
