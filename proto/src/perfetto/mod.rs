//! Perfetto's native trace: interned `PerfSample` packets, timed on `CLOCK_BOOTTIME`.
//!
//! `docs/formats.md` lists the rules that Perfetto sets.

mod definitions;
mod interning;
mod packets;
mod reader;
mod schema;
mod vocabulary;
mod writer;

pub use packets::{copy_trace, is_trace};
pub use reader::PerfettoReader;
pub use writer::PerfettoWriter;
