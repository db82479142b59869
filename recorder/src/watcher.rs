//! Reading the outer part of deep stacks while their threads run.
//!
//! A sample holds only the top of a stack. If snapshots from before and after it agree on the frames
//! beyond, the unwinder stitches those to the sample.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use foldhash::HashMap;
use ringtap_unwinder::StackSnapshot;

use crate::{machine, processes, sys, threads};

/// The pause between snapshots is random, so that it cannot fall into step with the program.
const PAUSE_NS: std::ops::Range<u64> = 2_000_000..6_000_000;
/// The pause is also at least this many times as long as the snapshots took.
const MIN_PAUSE_FACTOR: u64 = 4;
/// How long a thread is watched after its last cut stack.
const WATCH_NS: u64 = 1_000_000_000;
const MAX_THREADS: usize = 16;
/// The deep copy misses a stack now and then, which is not worth a second of snapshots. So with a
/// deep copy, a thread is watched only after more than this many cut stacks in close succession.
const CUTS_IGNORED_WITH_DEEP_COPY: u32 = 15;
/// How many bytes are read below the place where a stack was cut, in case the next is cut deeper.
const MARGIN: u64 = 64 << 10;
const FIRST_READ_SIZE: usize = 128 << 10;
const MAX_STACK_SIZE: usize = 8 << 20;
/// How many bytes of snapshots may wait for the unwinder to collect them.
const MAX_UNCOLLECTED: usize = 32 << 20;

/// Reads stacks on a thread of its own, which exists only while there is a stack to watch.
pub struct Watcher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By tid.
    requests: HashMap<u32, Request>,
    snapshots: Vec<StackSnapshot>,
    /// The latest thread, and whether it is still reading.
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    /// How many cut stacks a thread may have before it is watched.
    ignored_cuts: u32,
}

#[derive(Clone, Copy)]
struct Request {
    /// The lowest stack pointer at which a recent stack was cut, and when that was.
    sp: u64,
    sp_time: u64,
    /// When the request expires.
    until: u64,
    cuts: u32,
}

impl State {
    /// Notes that a stack of the thread was cut at `sp`. Returns whether the thread is to be watched.
    fn count_cut(&mut self, tid: u32, sp: u64, now: u64) -> bool {
        self.requests.retain(|_, request| request.until > now);
        if !self.requests.contains_key(&tid) && self.requests.len() >= MAX_THREADS {
            return false;
        }
        let request =
            self.requests.entry(tid).or_insert(Request { sp, sp_time: now, until: now, cuts: 0 });
        let is_already_covered =
            sp.wrapping_sub(request.sp) < MAX_STACK_SIZE as u64 && now < request.sp_time + WATCH_NS;
        if !is_already_covered {
            request.sp = sp;
            request.sp_time = now;
        }
        request.until = now + WATCH_NS;
        request.cuts = request.cuts.saturating_add(1);
        request.cuts > self.ignored_cuts
    }

    /// The stacks to read now. If there are none, the thread must exit.
    fn active_requests(&mut self) -> Option<HashMap<u32, Request>> {
        let now = machine::now();
        let mut active = self.requests.clone();
        active.retain(|_, request| request.until > now && request.cuts > self.ignored_cuts);
        self.is_running = !active.is_empty();
        self.is_running.then_some(active)
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Watcher {
    pub fn new(has_deep_copy: bool) -> Self {
        let ignored_cuts = if has_deep_copy { CUTS_IGNORED_WITH_DEEP_COPY } else { 0 };
        Self(Arc::new(Mutex::new(State { ignored_cuts, ..State::default() })))
    }

    /// See [`Inspector::watch_stack`](ringtap_unwinder::Inspector::watch_stack).
    pub fn watch(&self, tid: u32, sp: u64) {
        let mut state = lock(&self.0);
        if state.count_cut(tid, sp, machine::now()) && !state.is_running {
            let shared = Arc::clone(&self.0);
            let builder = thread::Builder::new().name(threads::STACK_WATCHER.to_owned());
            state.thread = builder.spawn(move || read_stacks(&shared)).ok();
            state.is_running = state.thread.is_some();
        }
    }

    pub fn take_snapshots(&self) -> Vec<StackSnapshot> {
        std::mem::take(&mut lock(&self.0).snapshots)
    }
}

impl Drop for Watcher {
    /// Ends the thread, and waits for it.
    fn drop(&mut self) {
        let mut state = lock(&self.0);
        state.requests.clear();
        let Some(thread) = state.thread.take() else { return };
        drop(state);
        thread.thread().unpark();
        let _ = thread.join();
    }
}

/// The thread's loop.
fn read_stacks(state: &Mutex<State>) {
    sys::prefer_prompt_wakeups();
    let mut buffer = Vec::new();
    let mut previous = HashMap::default();
    loop {
        let Some(requests) = lock(state).active_requests() else { return };
        let start = machine::now();
        let mut latest = HashMap::default();
        for (tid, request) in requests {
            let time = machine::now();
            if let Some((address, size)) = read_stack(tid, request.sp, &mut buffer) {
                let stack = &buffer[..size];
                latest
                    .insert(tid, StackSnapshot::new(tid, time, address, stack, previous.get(&tid)));
            }
        }
        let mut state = lock(state);
        if state.snapshots.iter().map(StackSnapshot::size).sum::<usize>() < MAX_UNCOLLECTED {
            state.snapshots.extend(latest.values().cloned());
        }
        drop(state);
        previous = latest;
        let min_pause = MIN_PAUSE_FACTOR * (machine::now() - start);
        thread::park_timeout(Duration::from_nanos(fastrand::u64(PAUSE_NS).max(min_pause)));
    }
}

/// Reads from a little below `sp` to the end of the stack, and returns the address and the size of
/// what is now in `buffer`. One system call reads it all, so that the stack has little time to change.
fn read_stack(tid: u32, sp: u64, buffer: &mut Vec<u8>) -> Option<(u64, usize)> {
    // The margin may reach below the stack's mapping, so smaller ones are tried too.
    for margin in [MARGIN, MARGIN / 4, 0] {
        let address = sp.saturating_sub(margin) & !0xfff;
        buffer.resize(buffer.len().max(FIRST_READ_SIZE), 0);
        let mut size = processes::read_memory(tid, address, buffer);
        while size == buffer.len() && size < MAX_STACK_SIZE {
            buffer.resize(2 * size, 0);
            size = processes::read_memory(tid, address, buffer);
        }
        if address + size as u64 > sp {
            return Some((address, size));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_a_deep_copy_only_frequent_cuts_start_the_snapshots() {
        let first_watched = |has_deep_copy, gap| {
            let watcher = Watcher::new(has_deep_copy);
            (1..100).find(|n| lock(&watcher.0).count_cut(7, 0x1000, n * gap))
        };
        assert_eq!(first_watched(false, 2 * WATCH_NS), Some(1));
        assert_eq!(first_watched(true, WATCH_NS / 100), Some(16));
        assert_eq!(first_watched(true, 2 * WATCH_NS), None);
    }
}
