//! What the user asks to have recorded on a phone.

use std::path::PathBuf;
use std::time::Duration;

use crate::{App, Flag};

/// A configuration for `perfetto`.
pub struct SystemTrace {
    /// Its bytes.
    pub config: Vec<u8>,
    /// Whether they are text.
    pub is_text: bool,
}

/// What to record on a phone.
pub struct Request {
    /// Without one, [`Self::flags`] say what.
    pub app: Option<App>,
    /// Whether to restart the app, and with which activity if not the launcher's.
    pub launch: Option<Option<String>>,
    /// For the restarted app.
    pub environment: Vec<(String, String)>,
    /// It counts from when the app runs.
    pub duration: Duration,
    /// In the user's order.
    pub flags: Vec<Flag>,
    /// Which of the [`files`](crate::files) our own recorder is to write.
    pub files: Vec<&'static str>,
    /// To run alongside.
    pub system_trace: Option<SystemTrace>,
    /// ringtap for the phone, if the route needs it.
    pub binary: Option<PathBuf>,
}
