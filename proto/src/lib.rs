//! ringtap's event model, the layout of the kernel's perf records, and a reader and a writer for
//! each profile format.
//!
//! A profile is a [`Header`] followed by a stream of [`Event`]s. Each format has a module with a
//! [`Reader`], a [`Writer`] or both.
//!
//! Nothing here makes a system call: formats work on the streams that they are given.

#![forbid(unsafe_code)]

pub mod apple;
mod compat;
#[cfg(test)]
mod damage;
mod decode_limits;
mod event;
pub mod firefox;
pub mod folded;
mod header;
pub mod labels;
mod language;
mod memory;
pub mod perf_data;
pub mod perfetto;
pub mod pprof;
pub mod push;
mod reader;
pub mod record;
pub mod script;
mod shared;
mod side_record;
mod stack;
pub mod stack_list;
mod stats;
pub mod studio;
pub mod summary;
mod synthetic;
mod text;
mod wakeup;

#[allow(deprecated)]
pub use compat::Inventor;
pub use event::{Change, Event, Label, Loss, OffCpu, Process, Sample, Thread, Writer};
pub use header::{Arch, Clock, Clocks, EventType, Header, Rate};
pub use language::Language;
pub use reader::{ReadError, Reader, Source};
pub use shared::Shared;
pub use side_record::{SideRecord, Unsampled};
pub use stack::{ArtPart, Cut, Frame, Function, Image, ImageKind, Line, Mapping, Stack, Verdict};
pub use stats::Stats;
pub use synthetic::Synthesizer;
pub use wakeup::Wakeup;
