//! perf.data, in the one dialect that perf, simpleperf, samply and Perfetto all read.
//!
//! The file is: header, event ids, attributes, records, feature table, features.
//! Until it is finished it ends with the records, and a journal beside it holds the features.
//! `docs/formats.md` lists the rules that each reader sets.

mod catalog;
mod features;
mod mappings;
mod names;
mod note;
mod outline;
mod preamble;
mod reader;
mod records;
mod simpleperf;
mod symbol_files;
mod writer;

pub use outline::is_simpleperfs;
pub use preamble::MAGIC;
pub use reader::PerfDataReader;
pub use simpleperf::{Entry, Listing, SimpleperfFile};
pub use symbol_files::SymbolFiles;
pub use writer::PerfDataWriter;
