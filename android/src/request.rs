//! What the user asks to have recorded on a phone.

use std::path::PathBuf;
use std::time::Duration;

use crate::{App, Flag};

/// The configuration of a system trace that `perfetto` records beside the profile.
pub struct SystemTrace {
    /// The `TraceConfig` message, encoded or as text.
    pub config: Vec<u8>,
    /// Whether `config` is in protobuf's text format.
    pub is_text: bool,
}

/// What to record on a phone.
pub struct Request {
    /// The app to record. If there is none, [`Self::flags`] name the target.
    pub app: Option<App>,
    /// `Some` restarts the app: with the named activity, or else with its launcher activity.
    pub launch: Option<Option<String>>,
    /// Environment variables for the restarted app, as names and values.
    pub environment: Vec<(String, String)>,
    /// How long to record. With an app, the time counts from when it is running.
    pub duration: Duration,
    /// The options for the recorder, in the order in which the user gave them.
    pub flags: Vec<Flag>,
    /// Which of the [`files`](crate::files) ringtap's own recorder should write.
    pub files: Vec<&'static str>,
    /// A system trace to record at the same time.
    pub system_trace: Option<SystemTrace>,
    /// The local path of ringtap's binary for the phone, if the route needs it.
    pub binary: Option<PathBuf>,
}
