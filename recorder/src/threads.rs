//! The names of the threads that a recording starts.

pub const OUTPUT: &str = "ringtap-output";
pub const UNWIND: &str = "ringtap-unwind";
pub const STACK_WATCHER: &str = "ringtap-stacks";
pub const TRACER: &str = "ringtap-tracer";
/// The unwinder starts this one, to poll a runtime's list of generated code.
const RUNTIME_POLLER: &str = "ringtap-art";

/// Whether `name` is that of a thread that [`Session::record`](crate::Session::record) starts. A
/// process that records itself can tell those from its own by this.
pub fn is_session_thread(name: &str) -> bool {
    matches!(name, OUTPUT | UNWIND | STACK_WATCHER | TRACER | RUNTIME_POLLER)
}
