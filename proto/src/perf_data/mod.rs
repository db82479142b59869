//! perf.data, in the one dialect that perf, simpleperf, samply and Perfetto all read.
//!
//! The file is: header, event ids, attributes, records, feature table, features.
//! Until it is finished it ends with the records, and a journal beside it holds the features.
//! `docs/formats.md` lists the rules that each reader sets.
//!
//! The files of perf and simpleperf are read too, as a [`ForeignFile`].

mod catalog;
mod events;
mod features;
mod foreign;
mod framing;
mod lines;
mod mappings;
mod names;
mod note;
mod outline;
mod preamble;
mod reader;
mod records;
mod rounds;
mod simpleperf;
mod symbol_files;
mod writer;
mod zstd;

pub use events::Weight;
pub use foreign::{Entry, ForeignFile};
pub use outline::Dialect;
pub use reader::PerfDataReader;
pub use simpleperf::Listing;
pub use symbol_files::SymbolFiles;
pub use writer::PerfDataWriter;
