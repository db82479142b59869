//! The names of the threads that a recording starts.

pub const OUTPUT: &str = "ringtap-output";
pub const UNWIND: &str = "ringtap-unwind";
pub const STACK_WATCHER: &str = "ringtap-stacks";
