//! pprof's `profile.proto` format.

pub(crate) mod labels;
mod reader;
mod sample_types;
pub(crate) mod schema;
mod tables;
mod writer;

pub use labels::describes_thread;
pub use reader::{open, recognizes};
pub use writer::{PprofWriter, Roots};

/// The profile comment that marks a file as written by ringtap.
const SIGNATURE: &str = "Written by ringtap";

/// Keys in [`Header::metadata`](crate::Header::metadata). They carry the fields that only pprof has
/// from a file that is read to one that is written.
mod key {
    /// A line of `TYPE/UNIT` for each sample type, in the file's order.
    pub const SAMPLE_TYPES: &str = "pprof_sample_types";
    pub const DEFAULT_TYPE: &str = "pprof_default_sample_type";
    pub const PERIOD_TYPE: &str = "pprof_period_type";
    pub const PERIOD_UNIT: &str = "pprof_period_unit";
    pub const PERIOD: &str = "pprof_period";
    pub const DURATION: &str = "pprof_duration_nanos";
    pub const COMMENTS: &str = "pprof_comments";
    pub const DROP_FRAMES: &str = "pprof_drop_frames";
    pub const KEEP_FRAMES: &str = "pprof_keep_frames";
    pub const DOC_URL: &str = "pprof_doc_url";
}
