//! The one kind of error that callers tell from the others.

/// The options cannot work as they were given. The `ringtap` command exits with status 2 for it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

impl UsageError {
    /// `message` names the mistake and its remedy.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}
