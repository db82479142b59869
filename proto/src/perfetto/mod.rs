//! Perfetto's native trace: interned `PerfSample` packets, timed on `CLOCK_BOOTTIME`.
//!
//! `docs/formats.md` lists the rules that Perfetto sets.

mod copy;
mod incremental_state;
mod interning;
mod module_symbols;
mod packets;
mod reader;
mod schema;
mod skipped;
mod stack_samples;
mod translate;
mod writer;

pub use copy::{copy_all_but_samples, copy_trace};
pub use packets::is_trace;
pub use reader::PerfettoReader;
pub use skipped::Skipped;
pub use writer::PerfettoWriter;
