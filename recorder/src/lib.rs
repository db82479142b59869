//! Sampling a live Linux kernel. On other systems this crate is empty.
//!
//! [`Session::open`] opens the events, and [`Session::run`] drains their rings on the calling
//! thread while a second thread names the stacks and feeds a [`Sink`].

#![cfg(any(target_os = "linux", target_os = "android"))]

mod attributes;
mod command;
mod counters;
mod drain;
mod error;
mod files;
mod machine;
mod notice;
mod options;
mod output;
mod processes;
mod rings;
mod session;
mod signals;
mod sizing;
mod sys;

pub use command::Command;
pub use error::Error;
pub use notice::Notice;
pub use options::{CallGraph, MAX_STACK_COPY, Options, find_event};
pub use output::Sink;
pub use session::{Outcome, Session, Stop};
