//! Safe wrappers around the kernel. All of ringtap's `unsafe` is here.

#![allow(unsafe_code)]

pub mod bpf;
mod bpf_ring;
mod fork;
mod memory;
mod perf_event;
mod ring;
mod scheduler;
mod vdso;

pub use bpf_ring::BpfRing;
pub use fork::{Forked, fork_held, is_ignored, reap, signal_when_parent_ends};
pub use memory::{map_file, prefetch, release_mapped_pages};
pub use perf_event::{Attributes, PerfEvent, Subject};
pub use ring::Ring;
pub use scheduler::prefer_prompt_wakeups;
pub use vdso::own_vdso;
