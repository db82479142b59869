//! Downloads. Nothing here runs unless the user has named a server.

#[cfg(feature = "network")]
mod client;
mod download;

#[cfg(feature = "network")]
pub use self::client::get;
pub use self::download::{Busy, Refusal, recording_seconds};

#[cfg(not(feature = "network"))]
pub fn get(_url: &str) -> anyhow::Result<Option<download::Download>> {
    anyhow::bail!("this build of ringtap cannot use the network; use the desktop's")
}
