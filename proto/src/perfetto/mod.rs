//! Perfetto's native trace: interned `PerfSample` packets, timed on `CLOCK_BOOTTIME`.
//!
//! `docs/formats.md` lists the rules that Perfetto sets.

mod interning;
mod packets;
mod schema;
mod writer;

pub use writer::PerfettoWriter;
