//! Downloads and uploads. Nothing here runs unless the user has named a server.

#[cfg_attr(not(feature = "network"), path = "absent.rs")]
mod client;
mod response;

pub use self::client::{Uploader, get};
pub use self::response::{Answer, Busy, Refusal, recording_seconds};
