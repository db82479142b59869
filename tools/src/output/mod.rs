//! The files that a command writes.

mod destination;
mod export;
mod pictures;
mod staged;
pub mod statistics;

pub use self::destination::{Destination, Format, Presentation, Written};
pub use self::export::SymbolExport;
pub use self::staged::{StagedFile, is_being_written, journal_of};
