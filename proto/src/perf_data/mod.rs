//! perf.data, in the one dialect that perf, simpleperf, samply and Perfetto all read.
//!
//! The file is: header, event ids, attributes, records, feature table, features.
//! Until it is finished it ends with the records, and a journal beside it holds the features.
//! `docs/formats.md` lists the rules that each reader sets.
//!
//! The files of perf and simpleperf are read too, as a [`ForeignFile`].

mod dsos;
mod events;
mod features;
mod file_feature;
mod file_header;
mod foreign;
mod lines;
mod mappings;
mod reader;
mod record_encoder;
mod record_reader;
mod reserved;
mod resolver;
mod rounds;
mod sections;
mod simpleperf;
mod symbol_files;
mod writer;
mod zstd;

pub use events::Weight;
pub use foreign::{Entry, ForeignFile};
pub use reader::PerfDataReader;
pub use sections::Dialect;
pub use simpleperf::Listing;
pub use symbol_files::SymbolFiles;
pub use writer::PerfDataWriter;
