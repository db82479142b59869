//! What the recorder and the sender share. Its lock is never held while the network is waited for.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ringtap_proto::push::Request;

use super::spool::{Dropped, Spool};
use crate::Diagnostics;
use crate::text::counted;

/// After the recording, the sender is given up when it has got nothing through for this long,
const QUIET_LIMIT: Duration = Duration::from_secs(5);
/// or after this long in all. systemd waits for 90 s.
const TOTAL_LIMIT: Duration = Duration::from_secs(30);

pub struct Outbox {
    state: Mutex<State>,
    changed: Condvar,
    diagnostics: Diagnostics,
}

struct State {
    spool: Spool,
    sent: u64,
    phase: Phase,
    /// When the recording ended, or a request was last done with.
    last_progress: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Recording,
    Delivering,
    Closed,
}

/// What became of the samples, those of earlier runs included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PushStats {
    /// The server has accepted this many.
    pub sent: u64,
    /// This many wait for the next run.
    pub spooled: u64,
    /// Where they wait.
    pub spool: PathBuf,
    /// These will never arrive. Each is reported by one run only.
    pub dropped: Dropped,
}

impl Outbox {
    pub fn new(spool: Spool, diagnostics: Diagnostics) -> Self {
        if let count @ 1.. = spool.dropped.total() {
            diagnostics.warn(format_args!(
                "an earlier run with this spool was killed; {} of it were not pushed",
                counted(count, "sample", "samples")
            ));
        }
        let state =
            State { spool, sent: 0, phase: Phase::Recording, last_progress: Instant::now() };
        Self { state: Mutex::new(state), changed: Condvar::new(), diagnostics }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for at most `timeout`, while `condition` holds.
    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, condition);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Spools `requests`. The recorder holds `in_memory` samples besides.
    pub fn add(&self, requests: Vec<Request>, in_memory: u64) {
        let spool = &mut self.lock().spool;
        let (dropped_before, name) = (spool.dropped.spool_full, spool.directory.clone());
        spool.in_memory = in_memory + requests.iter().map(|it| it.samples).sum::<u64>();
        let mut result = spool.save_counts();
        for request in &requests {
            let added = spool.add(&request.body, request.samples);
            spool.in_memory -= request.samples;
            result = result.and(added).and(spool.save_counts());
            self.changed.notify_all();
        }
        let name = name.display();
        if spool.dropped.spool_full > dropped_before && self.diagnostics.is_first("spool full") {
            self.diagnostics.warn(format_args!(
                "the spool {name} is full, so its oldest profiles are dropped; --spool-size keeps more"
            ));
        }
        if let Err(error) = result
            && self.diagnostics.is_first("spool failed")
        {
            self.diagnostics.warn(format_args!(
                "cannot write to the spool {name}: {error}; profiles are dropped until that is mended"
            ));
        }
    }

    /// Waits for a request, and returns its path. `None` means that the sender is to stop.
    pub fn next(&self) -> Option<PathBuf> {
        let is_idle = |it: &mut State| it.phase != Phase::Closed && it.spool.is_empty();
        let waited = self.changed.wait_while(self.lock(), is_idle);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if state.phase == Phase::Closed { None } else { state.spool.take() }
    }

    /// Deletes the request that [`Self::next`] gave. It counts as dropped if `reason` picks a count,
    /// and as sent otherwise.
    pub fn remove(&self, reason: Option<fn(&mut Dropped) -> &mut u64>) {
        let state = &mut *self.lock();
        // Once it has been reported as spooled, it must stay.
        if state.phase != Phase::Closed {
            let samples = state.spool.remove_taken();
            let count = reason.map_or(&mut state.sent, |it| it(&mut state.spool.dropped));
            *count = count.saturating_add(samples);
            let _ = state.spool.save_counts(); // `add` warns of that
            state.last_progress = Instant::now();
            self.changed.notify_all();
        }
    }

    /// Returns the request to the spool, and waits for `back_off`. Once the recording has ended, it
    /// waits only for `at_least`, since little time is left.
    pub fn retry_later(&self, back_off: Duration, at_least: Duration) {
        self.lock().spool.put_back();
        drop(self.wait_while(at_least, |it| it.phase != Phase::Closed));
        drop(self.wait_while(back_off.saturating_sub(at_least), |it| it.phase == Phase::Recording));
    }

    fn enter(&self, phase: Phase) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        (state.phase, state.last_progress) = (phase, Instant::now());
        self.changed.notify_all();
        state
    }
}

/// The sending of what is left when a recording has ended.
pub struct Delivery {
    outbox: Arc<Outbox>,
    start: Instant,
}

impl Delivery {
    pub(super) fn new(outbox: Arc<Outbox>) -> Self {
        drop(outbox.enter(Phase::Delivering));
        Self { outbox, start: Instant::now() }
    }

    /// Waits for at most `timeout`. Returns whether all is sent, or more waiting is of no use.
    pub fn wait(&self, timeout: Duration) -> bool {
        let state = self.outbox.wait_while(timeout, |it| !it.spool.is_empty());
        state.spool.is_empty()
            || state.last_progress.elapsed() > QUIET_LIMIT
            || self.start.elapsed() > TOTAL_LIMIT
    }

    /// Stops sending. A request whose answer has not come stays in the spool.
    pub fn close(self) -> PushStats {
        let State { spool, sent, .. } = &mut *self.outbox.enter(Phase::Closed);
        let dropped = std::mem::take(&mut spool.dropped);
        let _ = spool.save_counts(); // at worst, the next run reports them again
        PushStats { sent: *sent, spooled: spool.samples(), spool: spool.directory.clone(), dropped }
    }
}
