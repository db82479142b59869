//! perf.data. ringtap writes a dialect that perf, simpleperf, samply and Perfetto can all read.
//!
//! A file has these parts, in order: header, event ids, attributes, data section, feature table and
//! feature sections. An unfinished file ends after its data section, and a journal file beside it
//! holds the features. `docs/formats.md` lists the rules that each reader sets.
//!
//! [`PerfDataReader`] reads ringtap's own files, and [`ForeignFile`] those of perf and simpleperf.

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
mod record_stream;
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
