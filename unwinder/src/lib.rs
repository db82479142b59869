//! From ordered perf records to named stacks.
//!
//! The work has two halves, so that each can have a thread. A [`Tracker`] follows processes and
//! unwinds their samples in place, and never does anything slow. A [`Namer`] takes the resulting
//! [`Batch`]es, reads symbols, and yields events. Files and processes come through [`System`].

#![forbid(unsafe_code)]

mod address_space;
mod batch;
mod image;
mod names;
mod off_cpu;
mod process_table;
mod system;
mod tasks;
mod tracker;
mod unwind;

pub use batch::Batch;
pub use names::{Kallsyms, Kernel, KernelLookup, Namer};
pub use system::{BlockedThread, Details, FoundFile, ProcessSnapshot, System};
pub use tasks::Filter;
pub use tracker::Tracker;
pub use unwind::register_mask;
