//! From ordered perf records to named stacks.
//!
//! The work has three stages, so that each can have threads of its own:
//!
//! 1. A [`Tracker`] follows processes and their mappings. It finds their files through a [`System`].
//! 2. [`Unwinder`]s unwind the samples in place, with framehop. Neither stage does anything slow.
//! 3. A [`PostProcessor`] takes the resulting [`Batch`]es, reads symbols, and yields events.
//!
//! An [`Importer`] runs the same three for a recording of perf or simpleperf. A [`FrameRewriter`]
//! then changes names as the user wishes, and has a [`Symbolizer`] add what they lack.

#![forbid(unsafe_code)]

mod address_space;
mod batch;
mod blocking;
mod cfi;
mod compat;
mod elf;
mod failure;
mod function_list;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod generated_code;
mod import;
mod isa;
mod jit;
mod module;
mod options;
mod postprocess;
mod process;
mod range_map;
mod registers;
mod runtime;
mod search;
mod stack_snapshot;
mod symbols;
mod system;
#[cfg(test)]
mod test_bytes;
mod text;
mod unwind;
mod unwinder;

pub use batch::{Batch, Waking};
#[expect(deprecated)]
pub use compat::{
    Hollow, KernelLookup, Namer, Naming, Polisher, Settings, StackReading, StackWatcher,
};
pub use elf::{BuildIdIndex, SymbolPaths, is_go_program};
pub use failure::{Failure, replay};
pub use import::{Host, Identity, Importer};
pub use options::{Stepper, UnwindOptions};
pub use postprocess::PostProcessor;
pub use process::{Filter, Tracker};
pub use registers::register_mask;
/// What the recorder needs to read Python's frames at a sample. It is no part of the interface.
#[doc(hidden)]
pub use runtime::cpython;
pub use stack_snapshot::{StackPage, StackSnapshot};
pub use symbols::{
    FrameRewriter, Kallsyms, Kernel, MachineCode, Miss, Proguard, SymbolFile, SymbolOptions,
    SymbolSource, Symbolizer, Wanted,
};
pub use system::{
    BlockedThread, Details, FoundFile, GrowingFile, Inspector, ProcessSnapshot, ReadFiles, System,
};
pub use unwind::SkippedRange;
pub use unwinder::{Job, Unwinder};
