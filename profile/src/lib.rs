//! Opens, merges, filters, symbolizes and writes profiles of any format.
//!
//! ```text
//! Input --+
//! Input --+-> MergedReader (symbols, Selection) -> Conversion -> an AtomicFile for each output
//! Input --+
//! ```
//!
//! The file formats themselves are in `ringtap-proto`. This crate adds what needs the operating
//! system: files, archives, URLs, symbol servers and backends. It prints nothing: warnings and progress go
//! to the caller's [`Diagnostics`].
//!
//! It is the engine of the `ringtap` command. Programs that only want to read or save a profile
//! will find the `ringtap` crate simpler.

#![forbid(unsafe_code)]

mod conversion;
mod diagnostics;
mod error;
mod hybrid;
pub mod input;
pub mod listing;
mod merged;
mod network;
pub mod output;
pub mod own_code;
pub mod page;
pub mod push;
mod runtime_frames;
pub mod selection;
pub mod symbols;
pub mod text;

pub use conversion::{Conversion, EventVisitor, PprofOptions, StackRewrite};
pub use diagnostics::{Activity, Diagnostics, Level, Listener, ProgressCallback};
pub use error::UsageError;
pub use merged::MergedReader;
pub use runtime_frames::RuntimeFolder;
