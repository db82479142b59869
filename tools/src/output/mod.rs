//! The files that a command writes.

mod destination;
mod staged;

pub use self::destination::{Destination, Format, Presentation, Written};
pub use self::staged::{StagedFile, is_being_written, journal_of};
