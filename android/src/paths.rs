//! Where ringtap keeps its files on a phone.

/// ringtap's binary, which stays installed between recordings.
pub const BINARY: &str = "/data/local/tmp/ringtap";
/// The directory that holds one subdirectory for each [`Job`](crate::Job).
pub const JOBS: &str = "/data/local/tmp/ringtap-jobs";
