//! The files that are written.

mod atomic_file;
mod destination;
mod export;
mod format;
mod omissions;
mod per_process;
mod pictures;
mod timeline;

pub use self::atomic_file::{AtomicFile, is_being_written, journal_path};
pub use self::destination::{Destination, WrittenFile};
pub use self::export::SymbolExport;
pub use self::format::OutputFormat;
pub(crate) use self::omissions::StreamContents;
pub(crate) use self::per_process::PerProcessWriter;
pub(crate) use self::timeline::TimelineAdapter;
