//! Keeping ringtap's own threads out of a recording of this process.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ringtap_proto::{Event, Thread};
use ringtap_recorder::is_session_thread;
use ringtap_unwinder::Filter;

/// The name of the thread that runs a recording's session.
pub const SESSION_THREAD: &str = "ringtap-record";

/// The ids of the threads of all recordings in this process, as far as one recording has seen them.
///
/// They are recognised by name. But a new thread has its creator's name until it first runs, so when
/// another recording starts, its thread's first events get past the filter. [`Self::wrote`] finds them.
#[derive(Clone, Default)]
pub struct OwnThreads(Arc<Mutex<HashSet<u32>>>);

impl OwnThreads {
    /// A filter that passes all other threads. It drops our samples before they are unwound, which
    /// would cause yet more samples.
    pub fn filter(&self) -> Filter {
        let (own_threads, own_pid) = (self.clone(), std::process::id());
        Box::new(move |thread: &Thread| {
            let is_ours = thread.process.pid == own_pid
                && (thread.name == SESSION_THREAD || is_session_thread(&thread.name));
            if is_ours {
                own_threads.tids().insert(thread.tid);
            } else {
                own_threads.tids().remove(&thread.tid); // its id may have been given out again
            }
            !is_ours
        })
    }

    /// Whether `event` is that of a thread that has since turned out to be ours.
    pub fn wrote(&self, event: &Event) -> bool {
        let thread = match event {
            Event::Sample(sample) => &sample.thread,
            Event::Thread { thread, .. } | Event::Marker { thread, .. } => thread,
            Event::Loss { .. } | Event::Names { .. } | Event::Clocks(_) => return false,
        };
        self.tids().contains(&thread.tid)
    }

    fn tids(&self) -> MutexGuard<'_, HashSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::{Change, Process, Shared};

    use super::*;

    #[test]
    fn a_thread_is_ours_from_before_it_has_its_name_until_its_id_is_reused() {
        let process = Shared::new(Process { pid: std::process::id(), ..Process::default() });
        let named = |name: &str| Thread { tid: 7, name: name.into(), process: process.clone() };
        let thread = Shared::new(named("host"));
        let started = Event::Thread { time: 0, thread, change: Change::Started };
        let own_threads = OwnThreads::default();
        let passes = own_threads.filter();

        assert!(passes(&named("host")) && !own_threads.wrote(&started));
        assert!(!passes(&named(SESSION_THREAD)) && own_threads.wrote(&started));
        assert!(passes(&named("ringtap-lookalike")) && !own_threads.wrote(&started));
    }
}
