//! Downloads. Nothing comes here unless the user has named a server.

#[cfg(feature = "network")]
mod client;

use std::fmt;
use std::io::Read;

#[cfg(feature = "network")]
pub use self::client::get;

pub struct Download {
    /// It fails with `UnexpectedEof` if the server hangs up early.
    pub body: Box<dyn Read + Send>,
    /// In bytes, if the server tells.
    pub size: Option<u64>,
}

/// The server has answered, but this one file is not to be had from it.
#[derive(Debug)]
pub struct Refusal(pub String);

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

#[cfg(not(feature = "network"))]
pub fn get(_url: &str) -> anyhow::Result<Option<Download>> {
    anyhow::bail!("this build of ringtap cannot use the network; use the desktop's")
}

/// For how many seconds `url` asks a server such as Go's to record before it answers.
pub fn seconds_asked(url: &str) -> Option<u32> {
    url.split(['?', '&']).skip(1).find_map(|it| it.strip_prefix("seconds="))?.parse().ok()
}
