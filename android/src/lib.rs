//! Android: its apps, and the ways in which they may be recorded.
//!
//! All that is asked of a phone is a line for its shell, sent over a [`Link`]. So the same code serves
//! a desktop, and ringtap on the phone itself.

#![forbid(unsafe_code)]

mod access;
mod app;
mod choice;
mod compat;
mod environment;
mod error;
mod events;
mod gate;
mod job;
mod launch;
mod link;
mod phone;
mod recording;
mod route;
mod script;
mod settings;
mod simpleperf;
mod traced_perf;

pub use app::App;
pub use choice::{Availability, Choice};
pub use error::Error;
pub use gate::Gate;
pub use job::{Job, files};
pub use link::Link;
pub use phone::Phone;
pub use recording::{Progress, Request, SystemTrace, messages};
pub use route::{Flag, Route};
pub use settings::Tuned;
