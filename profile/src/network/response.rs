//! What a request can result in. Builds without the HTTP client have these types too.

use std::io::Read;
use std::time::Duration;

/// A successful response.
pub struct Download {
    /// Reading fails with `UnexpectedEof` if the server hangs up early.
    pub body: Box<dyn Read + Send>,
    /// The Content-Length, if the server sent one.
    pub size: Option<u64>,
}

/// The response to an upload, of any status.
pub struct Answer {
    pub status: http::StatusCode,
    /// How long the server has asked its clients to wait.
    pub retry_after: Option<Duration>,
    /// Whether `body` is plain text or JSON, and so can be shown.
    pub is_text: bool,
    /// The start of the body.
    pub body: Vec<u8>,
}

/// The server works, but this one file cannot be had from it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// The server has answered that it cannot serve a request now, with a status such as 429 or 503.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Busy {
    pub text: String,
    /// How long it has asked its clients to wait.
    pub retry_after: Option<Duration>,
}

/// The `seconds` parameter of `url`. A server such as Go's records for that long before it answers.
pub fn recording_seconds(url: &str) -> Option<u32> {
    url.split(['?', '&']).skip(1).find_map(|it| it.strip_prefix("seconds="))?.parse().ok()
}
