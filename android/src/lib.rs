//! Android: its apps, and the ways in which they may be recorded.
//!
//! All that is asked of a phone is a line for its shell, sent over a [`Link`]. So the same code serves
//! a desktop, and ringtap on the phone itself.

#![forbid(unsafe_code)]

mod access;
mod app;
mod app_filter;
mod choice;
mod compat;
mod environment;
mod error;
mod events;
mod job;
mod launch;
mod link;
pub mod messages;
mod paths;
mod phone;
mod recording;
mod request;
mod route;
mod script;
mod settings;
mod simpleperf;
mod traced_perf;

pub use app::App;
pub use app_filter::AppFilter;
pub use choice::{Availability, Choice};
#[allow(deprecated)]
pub use compat::Gate;
pub use error::Error;
pub use job::{Job, files};
pub use link::Link;
pub use phone::Phone;
pub use recording::Progress;
pub use request::{Request, SystemTrace};
pub use route::{Flag, Route};
pub use settings::Tuned;
