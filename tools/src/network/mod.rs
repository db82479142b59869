//! Downloads. Nothing comes here unless the user has named a server.

#[cfg(feature = "network")]
mod client;

use std::io::Read;

#[cfg(feature = "network")]
pub use self::client::get;

pub struct Download {
    /// It fails with `UnexpectedEof` if the server hangs up early.
    pub body: Box<dyn Read + Send>,
    /// In bytes, if the server tells.
    pub size: Option<u64>,
}

#[cfg(not(feature = "network"))]
pub fn get(_url: &str) -> anyhow::Result<Option<Download>> {
    anyhow::bail!("this build of ringtap cannot use the network; use the desktop's")
}

/// For how many seconds `url` asks a server such as Go's to record before it answers.
pub fn seconds_asked(url: &str) -> Option<u32> {
    url.split(['?', '&']).skip(1).find_map(|it| it.strip_prefix("seconds="))?.parse().ok()
}
