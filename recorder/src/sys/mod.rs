//! Safe wrappers around the kernel's interfaces. All of ringtap's `unsafe` code is here.
//!
//! Whatever an `unsafe` block relies on is private to its file, so that no safe code elsewhere can
//! break it. The one exception is the rule that [`map_file`] gives its callers.

#![allow(unsafe_code)]

mod allocator;
pub mod bpf;
mod bpf_ring;
mod fork;
mod mapped_file;
mod perf_event;
mod prefetch;
pub mod ptrace;
mod ring;
mod scheduler;
mod sigbus;
#[cfg(test)]
mod sigbus_tests;
mod vdso;

pub use allocator::{map_large_blocks_separately, release_free_memory};
pub use bpf_ring::BpfRing;
pub use fork::{Forked, fork_held, is_ignored, reap, signal_when_parent_ends};
pub use mapped_file::{map_file, release_mapped_pages};
pub use perf_event::{ANY_CPU, Attributes, PerfEvent, Subject};
pub use prefetch::prefetch;
pub use ring::Ring;
pub use scheduler::prefer_prompt_wakeups;
pub use vdso::own_vdso;
