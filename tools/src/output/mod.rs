//! The files that a command writes.

mod contents;
mod destination;
mod export;
mod per_process;
mod pictures;
mod staged;
pub mod statistics;
mod timeline;

pub use self::contents::Contents;
pub use self::destination::{Destination, Format, OUTPUT_HELP, Presentation, Written};
pub use self::export::SymbolExport;
pub use self::per_process::PerProcess;
pub use self::staged::{StagedFile, is_being_written, journal_of};
pub use self::timeline::Timeline;
