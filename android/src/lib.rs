//! Recording on Android: finding an app, choosing a [`Route`] that may profile it, and running the
//! recording as a [`Job`] on the phone.
//!
//! Every operation on a phone is a shell command, sent over a [`Link`]. So the same code works on a
//! desktop, through adb, and on the phone itself.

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
