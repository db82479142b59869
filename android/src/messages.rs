//! The status lines that a recording on the phone prints to its standard output, for the desktop.
//! Each constant is the first word of a line, and numbers may follow it.

/// Sampling has begun.
pub const READY: &str = "ready";
/// Followed by the seconds recorded, the samples kept and the samples lost so far.
pub const PROGRESS: &str = "progress";
/// Followed by the recorder's exit status. The output files are complete.
pub(crate) const ENDED: &str = "ended";
