//! What a request can result in. Builds without the HTTP client have these types too.

use std::io::Read;

/// A successful response.
pub struct Download {
    /// Reading fails with `UnexpectedEof` if the server hangs up early.
    pub body: Box<dyn Read + Send>,
    /// The Content-Length, if the server sent one.
    pub size: Option<u64>,
}

/// The server works, but this one file cannot be had from it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The `seconds` parameter of `url`. A server such as Go's records for that long before it answers.
pub fn recording_seconds(url: &str) -> Option<u32> {
    url.split(['?', '&']).skip(1).find_map(|it| it.strip_prefix("seconds="))?.parse().ok()
}
