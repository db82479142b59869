//! The files that are written.

mod atomic_file;
mod destination;
mod downsampling;
mod export;
mod format;
mod omissions;
mod partial;
mod per_process;
mod pictures;
mod skew;
mod stream;
mod timeline;

pub use self::atomic_file::AtomicFile;
pub use self::destination::{Destination, WrittenFile};
pub(crate) use self::downsampling::{Downsampler, MemoryLimit};
pub use self::export::SymbolExport;
pub use self::format::OutputFormat;
pub(crate) use self::omissions::StreamContents;
pub use self::partial::{is_being_written, journal_path, noted_format, remove_partial};
pub(crate) use self::per_process::PerProcessWriter;
pub(crate) use self::timeline::TimelineAdapter;
