//! Reading the outer part of deep stacks while their threads run, as evidence for joining.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use ringtap_unwinder::{StackReading, StackWatcher};

use crate::{machine, processes, sys};

/// The pause between readings is random, so that it cannot fall into step with the program.
const PAUSE_NS: std::ops::Range<u64> = 2_000_000..6_000_000;
/// It is also at least this many times as long as the readings took.
const REST_FACTOR: u64 = 4;
/// How long a thread is watched after its last cut stack.
const WATCH_NS: u64 = 1_000_000_000;
const MAX_THREADS: usize = 16;
/// The exact copy misses a stack now and then. So few are not worth a second of readings.
const STRAY_CUTS: u32 = 15;
/// How much is read below the deepest seam, in case the stack has grown since.
const MARGIN: u64 = 64 << 10;
const FIRST_READ: usize = 128 << 10;
const LONGEST_STACK: usize = 8 << 20;
/// How many bytes of readings may wait to be collected.
const MAX_UNCOLLECTED: usize = 32 << 20;

/// It has a thread only while there is something to watch.
#[derive(Clone)]
pub struct Watcher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By tid.
    requests: HashMap<u32, Request>,
    readings: Vec<StackReading>,
    is_running: bool,
    /// How many cut stacks a thread may have before it is watched.
    ignored_cuts: u32,
}

#[derive(Clone, Copy)]
struct Request {
    /// The deepest recent seam, and when it was seen.
    sp: u64,
    since: u64,
    until: u64,
    cuts: u32,
}

impl State {
    /// Returns whether the thread is to be watched.
    fn count_cut(&mut self, tid: u32, sp: u64, now: u64) -> bool {
        self.requests.retain(|_, request| request.until > now);
        let earlier = self.requests.get(&tid);
        if earlier.is_none() && self.requests.len() >= MAX_THREADS {
            return false;
        }
        let cuts = earlier.map_or(1, |it| it.cuts.saturating_add(1));
        let deeper = earlier.filter(|it| {
            sp.wrapping_sub(it.sp) < LONGEST_STACK as u64 && now < it.since + WATCH_NS
        });
        let (sp, since) = deeper.map_or((sp, now), |it| (it.sp, it.since));
        self.requests.insert(tid, Request { sp, since, until: now + WATCH_NS, cuts });
        cuts > self.ignored_cuts
    }
}

impl StackWatcher for Watcher {
    fn watch(&self, tid: u32, sp: u64) {
        let mut state = self.state();
        if state.count_cut(tid, sp, machine::now()) && !state.is_running {
            let (thread, watcher) =
                (std::thread::Builder::new().name("ringtap-stacks".to_owned()), self.clone());
            state.is_running = thread.spawn(move || watcher.run()).is_ok();
        }
    }

    fn readings(&self) -> Vec<StackReading> {
        std::mem::take(&mut self.state().readings)
    }
}

impl Watcher {
    pub fn new(has_exact_copy: bool) -> Self {
        let ignored_cuts = if has_exact_copy { STRAY_CUTS } else { 0 };
        Self(Arc::new(Mutex::new(State { ignored_cuts, ..State::default() })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The requests that still stand. If there are none, the thread must end.
    fn requests(&self) -> Option<HashMap<u32, Request>> {
        let (mut state, now) = (self.state(), machine::now());
        let mut standing = state.requests.clone();
        standing.retain(|_, request| request.until > now && request.cuts > state.ignored_cuts);
        state.is_running = !standing.is_empty();
        state.is_running.then_some(standing)
    }

    fn run(&self) {
        sys::prefer_prompt_wakeups();
        let (mut latest, mut buffer) = (HashMap::default(), Vec::new());
        while let Some(requests) = self.requests() {
            let start = machine::now();
            let readings = requests.into_iter().filter_map(|(tid, Request { sp, .. })| {
                let time = machine::now();
                let (address, size) = read_stack(tid, sp, &mut buffer)?;
                Some((
                    tid,
                    StackReading::new(tid, time, address, &buffer[..size], latest.get(&tid)),
                ))
            });
            latest = readings.collect();
            let mut state = self.state();
            if state.readings.iter().map(StackReading::size).sum::<usize>() < MAX_UNCOLLECTED {
                state.readings.extend(latest.values().cloned());
            }
            drop(state);
            let rest = REST_FACTOR * (machine::now() - start);
            std::thread::sleep(Duration::from_nanos(fastrand::u64(PAUSE_NS).max(rest)));
        }
    }
}

/// Reads from a little below `sp` to the end of the stack, and gives the address and the size.
/// It is done in one call, so that the stack has little time to change.
fn read_stack(tid: u32, sp: u64, buffer: &mut Vec<u8>) -> Option<(u64, usize)> {
    let margins = [MARGIN, MARGIN / 4, 0].into_iter();
    margins.map(|margin| sp.saturating_sub(margin) & !0xfff).find_map(|address| {
        buffer.resize(buffer.len().max(FIRST_READ), 0);
        let mut size = processes::read_memory(tid, address, buffer);
        while size == buffer.len() && size < LONGEST_STACK {
            buffer.resize(2 * size, 0);
            size = processes::read_memory(tid, address, buffer);
        }
        (address + size as u64 > sp).then_some((address, size))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beside_the_exact_copy_only_frequent_cuts_start_the_readings() {
        let first_watched = |has_exact_copy, gap| {
            let watcher = Watcher::new(has_exact_copy);
            (1..100).find(|n| watcher.state().count_cut(7, 0x1000, n * gap))
        };
        assert_eq!(first_watched(false, 2 * WATCH_NS), Some(1));
        assert_eq!(first_watched(true, WATCH_NS / 100), Some(16));
        assert_eq!(first_watched(true, 2 * WATCH_NS), None);
    }
}
