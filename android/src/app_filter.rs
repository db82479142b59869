//! Filters a system-wide recording down to one app, without losing its processes' first samples.

use std::collections::VecDeque;

use foldhash::HashMap;
use ringtap_proto::{Change, Event, Process, Sample, Shared, SideRecord, Thread};

use crate::App;

/// How long events are held back for a new process to get its uid and its name, in nanoseconds.
const MAX_HOLD_NS: u64 = 1_000_000_000;
/// The most events that are held back. Beyond this, the oldest are decided at once.
const MAX_WAITING: usize = 200_000;

/// Passes on one app's events, and those that belong to no thread, and drops all others.
///
/// A new process is a copy of zygote at first, and gets the app's uid and name a moment later. So
/// the stream is held back, for up to a second, at the first event of a process that may still
/// become the app's. If it does, its early events are relabelled with its final name.
pub struct AppFilter {
    app: App,
    waiting: VecDeque<(Event, Vec<SideRecord>)>,
    /// The latest description of each process, by pid.
    latest: HashMap<u32, Shared<Process>>,
}

fn thread_of(event: &mut Event) -> Option<&mut Shared<Thread>> {
    match event {
        Event::Sample(Sample { thread, .. })
        | Event::Thread { thread, .. }
        | Event::Marker { thread, .. } => Some(thread),
        Event::Loss { .. } | Event::Names { .. } | Event::Clocks(_) => None,
    }
}

impl AppFilter {
    /// Creates a filter that keeps the events of `app`.
    pub fn new(app: App) -> Self {
        Self { app, waiting: VecDeque::new(), latest: HashMap::default() }
    }

    /// Adds the next event of the stream. Call [`Self::pop`] afterwards.
    pub fn push(&mut self, event: Event) {
        self.push_with_side_records(event, Vec::new());
    }

    /// Like [`Self::push`], with side records that are kept or dropped with the event.
    pub fn push_with_side_records(&mut self, event: Event, side_records: Vec<SideRecord>) {
        if let Event::Thread { thread, .. } = &event {
            self.latest.insert(thread.process.pid, thread.process.clone());
        }
        self.waiting.push_back((event, side_records));
    }

    /// The time up to which all of the app's events have been popped, given that the input has
    /// reached `time`. Both are in monotonic nanoseconds.
    pub fn reached(&self, time: u64) -> u64 {
        self.waiting.front().map_or(time, |it| it.0.time())
    }

    /// Returns the next event to keep, given that the input has reached `time`, in monotonic
    /// nanoseconds. `None` means that the queue is empty, or that its first event must wait longer.
    pub fn pop(&mut self, time: u64) -> Option<Event> {
        Some(self.pop_with_side_records(time)?.0)
    }

    /// Like [`Self::pop`], with the event's side records.
    pub fn pop_with_side_records(&mut self, time: u64) -> Option<(Event, Vec<SideRecord>)> {
        loop {
            let (mut event, side_records) = self.waiting.pop_front()?;
            let is_due = time.saturating_sub(event.time()) >= MAX_HOLD_NS
                || self.waiting.len() > MAX_WAITING;
            let has_ended = matches!(event, Event::Thread { change: Change::Exited, .. });
            let Some(thread) = thread_of(&mut event) else { return Some((event, side_records)) };
            let latest = self.latest.get(&thread.process.pid).unwrap_or(&thread.process).clone();
            let is_settled =
                |process: &Process| self.app.owns(process) && self.app.matches_name(process);
            let is_undecided = !is_settled(&thread.process)
                && !is_settled(&latest)
                && self.app.may_come_to_own(&latest);
            if is_undecided && !is_due && !has_ended {
                self.waiting.push_front((event, side_records));
                return None;
            }
            if has_ended && thread.is_leader() {
                self.latest.remove(&thread.tid);
            }
            let was_owned = self.app.owns(&thread.process);
            if self.app.owns(&latest)
                && (!was_owned || is_settled(&latest) && !is_settled(&thread.process))
            {
                let name = if thread.is_leader() { &latest.name } else { &thread.name }.clone();
                *thread = Shared::new(Thread { tid: thread.tid, name, process: latest });
                return Some((event, side_records));
            } else if was_owned {
                return Some((event, side_records));
            }
        }
    }
}
