//! Following ART's list of compiled code. The list shows only the present: code is freed, its
//! addresses are reused, and small files are packed into large ones that get a new time. So the
//! list is read much more often than samples arrive here, and each change is kept for them.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::descriptor::{Descriptor, Entry};
use crate::system::Inspector;

const PAUSE: Duration = Duration::from_millis(20);
/// The pause grows to this many times as long as the readings took, up to five times its length.
const REST_FACTOR: u32 = 50;
/// For how long a process is polled after its last sample.
const POLL_NS: u64 = 2_000_000_000;
/// ART's code cache holds at most 64 MB, and describes it in far less. No more copies are held.
const MAX_COPIED: u64 = 64 << 20;

/// What happened to the list between two readings.
pub struct Change {
    /// When the earlier reading was made.
    pub previous: Range<u64>,
    /// When the list was as the later one found it.
    pub time: u64,
    /// With their files, oldest first.
    pub added: Vec<(Entry, Vec<u8>)>,
    pub removed: HashSet<Entry>,
    /// How many entries came and went in between.
    pub missed: usize,
}

/// The list of one process.
pub struct ChangeLog {
    inspector: Arc<dyn Inspector>,
    descriptor: Descriptor,
    entries: HashSet<Entry>,
    /// When the last reading that succeeded was made.
    read_at: Range<u64>,
    changes: Vec<Change>,
    /// The size of their files.
    copied: u64,
    polled_until: u64,
}

impl ChangeLog {
    pub fn new(descriptor: Descriptor, inspector: Arc<dyn Inspector>) -> Self {
        let (entries, read_at, changes, copied, polled_until) = Default::default();
        Self { inspector, descriptor, entries, read_at, changes, copied, polled_until }
    }

    fn read(&mut self) {
        let start = self.inspector.now();
        if self.descriptor.is_unchanged(&*self.inspector) || self.note_change().is_some() {
            self.read_at = start..self.inspector.now();
        }
    }

    /// Notes all of the change, or nothing.
    fn note_change(&mut self) -> Option<()> {
        let (inspector, mut descriptor) = (&*self.inspector, self.descriptor.clone());
        let entries = descriptor.changed_entries(inspector)?;
        let new: Vec<_> = entries.iter().filter(|it| !self.entries.contains(it)).collect();
        let (mut added, mut copied) = (Vec::new(), self.copied);
        for &entry in new.iter().filter(|it| it.size > 0) {
            if entry.size > MAX_COPIED - copied {
                continue;
            }
            copied += entry.size;
            match descriptor.file(inspector, entry) {
                Some(file) => added.push((*entry, file)),
                None if descriptor.is_unchanged(inspector) => {} // it can never be read
                None => return None,
            }
        }
        let current: HashSet<_> = entries.iter().copied().collect();
        let removed: HashSet<_> = self.entries.difference(&current).copied().collect();
        let actions = descriptor.actions_since(&self.descriptor);
        let missed = actions.saturating_sub(new.len() + removed.len()) / 2;
        let (previous, time) = (self.read_at.clone(), descriptor.seen_at);
        self.changes.push(Change { previous, time, added, removed, missed });
        (self.descriptor, self.entries, self.copied) = (descriptor, current, copied);
        Some(())
    }

    /// Returns whether it is to be polled again.
    fn poll(&mut self) -> bool {
        self.read();
        if self.inspector.now() > self.polled_until || self.copied > MAX_COPIED / 2 {
            self.polled_until = 0;
        }
        self.polled_until > 0
    }
}

/// The lists of all processes that are being sampled. One thread reads them, while there are any.
static POLLED: Mutex<Polled> = Mutex::new(Polled { logs: Vec::new(), has_thread: false });

struct Polled {
    logs: Vec<Weak<Mutex<ChangeLog>>>,
    has_thread: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The changes since the last call, and the time up to which they are all. That is at least `time`
/// if the list can be read. The log is polled from now on.
pub fn take(shared: &Arc<Mutex<ChangeLog>>, time: u64) -> (Vec<Change>, u64) {
    let mut log = lock(shared);
    if log.read_at.start < time {
        log.read();
    }
    let is_polled = log.polled_until > 0;
    (log.polled_until, log.copied) = (log.inspector.now() + POLL_NS, 0);
    let taken = (std::mem::take(&mut log.changes), log.read_at.start);
    drop(log);
    if !is_polled {
        start_polling(Arc::downgrade(shared));
    }
    taken
}

fn start_polling(log: Weak<Mutex<ChangeLog>>) {
    let mut polled = lock(&POLLED);
    polled.logs.push(log);
    if !polled.has_thread {
        let thread = std::thread::Builder::new().name("ringtap-art".to_owned());
        polled.has_thread = thread.spawn(poll_all).is_ok();
    }
}

/// The thread's loop.
fn poll_all() {
    loop {
        let (start, mut polled) = (Instant::now(), lock(&POLLED));
        polled.logs.retain(|log| log.upgrade().is_some_and(|log| lock(&log).poll()));
        polled.has_thread = !polled.logs.is_empty();
        if !polled.has_thread {
            return;
        }
        drop(polled);
        // A long round may only have been preempted, so it costs no more than a few rounds.
        std::thread::sleep((REST_FACTOR * start.elapsed()).clamp(PAUSE, 5 * PAUSE));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use bytes::Bytes;
    use ringtap_proto::record::Mmap;

    use super::*;
    use crate::fuzzing::Process;
    use crate::isa::Isa;

    /// A process whose list has one entry for a time. Each look at it or at the clock takes a tick.
    struct OneEntry {
        clock: AtomicU64,
        listed: Range<u64>,
    }

    impl Inspector for OneEntry {
        fn now(&self) -> u64 {
            self.clock.fetch_add(1, Ordering::Relaxed)
        }

        fn read(&self, pid: u32, address: u64, size: usize) -> Option<Vec<u8>> {
            let (now, mut memory) = (self.now(), vec![0; 0x100]);
            let actions = u8::from(now >= self.listed.start) + u8::from(now >= self.listed.end);
            memory[16] = if actions == 1 { 0x80 } else { 0 }; // the head
            memory[24..32].copy_from_slice(b"Android2");
            memory[44] = 2 * actions; // the sequence number
            memory[0x80 + 24] = 1; // the size of the entry's file
            Process(memory).read(pid, address, size)
        }

        fn mapping_at(&self, _: u32, _: u64) -> Option<(Mmap<'static>, Option<Bytes>)> {
            None
        }
    }

    #[test]
    fn a_change_has_a_time_at_which_the_list_was_as_it_says() {
        for listed in (0..20).flat_map(|start| (40..60).map(move |end| start..end)) {
            let process = Arc::new(OneEntry { clock: AtomicU64::new(0), listed: listed.clone() });
            let mut log = ChangeLog::new(Descriptor::new(1, Isa::Arm64, 0), process);
            (0..30).for_each(|_| log.read());
            let [.., addition, removal] = &log.changes[..] else { panic!("{listed:?}") };
            assert_eq!([addition.added.len(), removal.removed.len()], [1, 1], "{listed:?}");
            assert!(listed.contains(&addition.time), "{listed:?}: added at {}", addition.time);
            assert!(removal.time >= listed.end, "{listed:?}: removed at {}", removal.time);
        }
    }
}
