//! From errors to exit statuses.

use anyhow::Result;
use ringtap_profile::UsageError;

/// Fails with a mistake on the command line that clap cannot see.
pub fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(UsageError::new(message).into())
}

pub fn exit_status(error: &anyhow::Error) -> u8 {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    if let Some(error) = error.downcast_ref::<ringtap_recorder::Error>() {
        return error.exit_status();
    }
    if error.is::<UsageError>() { 2 } else { 1 }
}
