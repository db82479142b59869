//! From ordered perf records to named stacks.
//!
//! The work has three parts, so that each can have threads of its own. A [`Tracker`] follows
//! processes, and [`Unwinder`]s unwind their samples in place: neither does anything slow. A
//! [`Namer`] takes the resulting [`Batch`]es, reads symbols, and yields events. Files and processes
//! come through [`System`].
//!
//! An [`Importer`] does all three for another profiler's recording. A [`Polisher`] then changes
//! names as the user wishes, and has a [`Symbolizer`] add what they lack.

#![forbid(unsafe_code)]

mod address_space;
mod art;
mod batch;
mod failure;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod image;
mod import;
mod jit;
mod job;
mod joiner;
mod namer;
mod names;
mod off_cpu;
mod polish;
mod process_table;
mod symbolizer;
mod system;
mod tasks;
mod tracker;
mod unwind;

use std::sync::Arc;

pub use batch::Batch;
pub use failure::{Failure, replay};
pub use image::SymbolPaths;
pub use import::{Host, Identity, Importer};
pub use job::{Job, Unwinder};
pub use joiner::StackReading;
pub use namer::Namer;
pub use names::{Kallsyms, Kernel, KernelLookup};
pub use polish::{Naming, Polisher, Proguard};
pub use symbolizer::{Miss, SymbolFile, SymbolSource, Symbolizer, Wanted};
pub use system::{
    BlockedThread, Details, FoundFile, GrowingFile, Inspector, ProcessSnapshot, ReadFiles,
    StackWatcher, System,
};
pub use tasks::Filter;
pub use tracker::Tracker;
pub use unwind::{Hollow, StackPage, register_mask};

/// What a [`Tracker`] and its [`Namer`] must agree on.
#[derive(Clone, Default)]
pub struct Settings {
    /// Where to seek debug files, besides the usual places.
    pub symbol_paths: Arc<SymbolPaths>,
    /// If there is one, stacks that are deeper than their copies may be joined.
    pub watcher: Option<Arc<dyn StackWatcher>>,
    /// If there is one, Android's runtime is asked about its methods.
    pub inspector: Option<Arc<dyn Inspector>>,
    /// Whether to keep a few [`Failure`]s.
    pub keep_failed: bool,
}
