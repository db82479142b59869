//! Sampling a live Linux kernel. On other systems this crate is empty.
//!
//! [`Session::open`] opens the perf events. [`Session::record`] then drains their rings and unwinds
//! the samples on the calling thread (the *draining thread*), while a second one (the *output
//! thread*) symbolizes the stacks and feeds a [`Sink`].

// Where to start reading:
//
// - `session` sets a recording up, and `event_loop` runs it.
// - `event_set` holds the perf events and their `rings`, and `attacher` keeps them on the target.
// - `pipeline` takes each record from its ring to the `queue`, and `output` from there to the sink.
// - `sys` wraps the system calls, and holds all `unsafe` code.

#![cfg(any(target_os = "linux", target_os = "android"))]

mod attacher;
mod attributes;
mod bpf;
mod budget;
mod cgroup;
mod child;
mod command;
mod compat;
mod control;
mod cpu_time;
mod cpus;
mod descendants;
mod doctor;
mod duplicates;
mod error;
mod event_loop;
mod event_set;
mod events;
mod fallbacks;
mod file_versions;
mod files;
mod go;
mod hotplug;
mod inspector;
mod kernel;
mod live_system;
mod machine;
mod options;
mod outcome;
mod output;
mod overlay;
mod perf_map;
mod pipeline;
mod privilege;
mod privileged_programs;
mod process_poller;
mod processes;
mod python;
mod queue;
mod remedy;
mod rings;
mod scope;
mod session;
mod sink;
mod sizing;
mod sys;
mod threads;
mod tune;
mod wakers;
mod warning;
mod watcher;
mod workers;

pub use bpf::DeepCopyStats;
pub use budget::Budget;
pub use child::ChildHandle;
#[allow(deprecated)]
pub use compat::{Aftermath, CopiedDeep, Notice, Outcome};
pub use control::StopHandle;
pub use doctor::{Finding, diagnose};
pub use error::Error;
pub use events::{available_events, find_event};
pub use machine::is_android;
pub use options::{Awaited, Options, Target};
pub use outcome::{LargerRings, Recorded, Stop};
pub use processes::{all as running_processes, command_line, processes_named};
pub use session::Session;
pub use sink::{Mark, Sink};
pub use sys::{map_file, own_vdso};
pub use threads::is_session_thread;
pub use warning::Warning;
