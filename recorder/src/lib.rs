//! Sampling a live Linux kernel. On other systems this crate is empty.
//!
//! [`Session::open`] opens the events, and [`Session::record`] drains their rings on the calling
//! thread while a second thread names the stacks and feeds a [`Sink`].

#![cfg(any(target_os = "linux", target_os = "android"))]

mod attributes;
mod bpf;
mod cgroup;
mod collector;
mod command;
mod compat;
mod counters;
mod doctor;
mod drain;
mod error;
mod events;
mod files;
mod hotplug;
mod inspector;
mod kernel;
mod machine;
mod memory;
mod newcomers;
mod options;
mod outcome;
mod output;
mod perf_map;
mod processes;
mod rings;
mod running;
mod session;
mod signals;
mod sizing;
mod sys;
mod target;
mod tune;
mod warning;
mod watcher;
mod workers;

#[allow(deprecated)]
pub use compat::{Notice, Outcome};
pub use doctor::{Finding, diagnose};
pub use error::Error;
pub use events::{available_events, find_event};
pub use machine::is_android;
pub use memory::Budget;
pub use options::{Awaited, Options, Target};
pub use outcome::{Aftermath, CopiedDeep, Recorded, Stop};
pub use output::{Mark, Sink};
pub use processes::{all as running_processes, processes_named};
pub use session::Session;
pub use sys::{map_file, own_vdso};
pub use warning::Warning;
