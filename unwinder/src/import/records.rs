//! Feeding the records of a file to a [`Tracker`] and an [`Unwinder`], as a recorder feeds those of
//! its rings. What is done here is only what a file needs and a ring does not.

use foldhash::HashMap;
use ringtap_proto::perf_data::{Entry, Weight};
use ringtap_proto::record::{Body, RawSample, Record};
use ringtap_proto::{Event, EventType, Header, Loss, Shared, Thread};

use super::files::{ListedBuildIds, RecordedSystem};
use crate::batch::{Batch, ContextSwitch, Item, Switch};
use crate::process::Tracker;
use crate::unwind::{Producer, UserCopy};
use crate::unwinder::Unwinder;

/// The pid of the kernel's mappings.
pub const NO_PID: u32 = u32::MAX;

const SWEEP_INTERVAL_NS: u64 = 1_000_000_000;

pub struct RecordFeed {
    pub batch: Batch,
    /// The latest time of any record so far.
    pub time: u64,
    /// From the file's clock to the monotonic one.
    clock_offset: u64,
    tracker: Tracker<RecordedSystem>,
    swept_at: u64,
    /// perf's off-CPU totals come last, and need the mappings of threads that ended long before.
    keeps_exited_threads: bool,
    unwinder: Unwinder,
    /// For a file of perf's.
    build_ids: Option<ListedBuildIds>,
    /// What an [`Entry::Unwinding`] has said about the next sample.
    has_unwinding_failed: bool,
    kept_stack: Option<UserCopy>,
    off_cpu_event: Option<usize>,
    /// By tid: the threads that are off their CPUs.
    departures: HashMap<u32, Departure>,
    /// How many samples LOST records count, and how many the events' own totals do.
    lost_in_records: u64,
    lost_in_totals: u64,
}

/// How a thread left its CPU. A file need not have switch records, so its sample stands for one.
struct Departure {
    time: u64,
    cpu: u32,
    thread: Shared<Thread>,
    preempted: bool,
}

impl Departure {
    fn into_item(self) -> Item {
        let Self { time, cpu, thread, preempted } = self;
        Item::Switch(ContextSwitch { time, cpu, thread, direction: Switch::Out { preempted } })
    }
}

impl RecordFeed {
    pub fn new(
        header: &Header,
        clock_offset: u64,
        tracker: Tracker<RecordedSystem>,
        unwinder: Unwinder,
        build_ids: Option<ListedBuildIds>,
    ) -> Self {
        Self {
            batch: Batch::default(),
            time: header.start.monotonic,
            clock_offset,
            tracker,
            swept_at: 0,
            keeps_exited_threads: header.events.iter().any(EventType::is_off_cpu_total),
            unwinder,
            build_ids,
            has_unwinding_failed: false,
            kept_stack: None,
            off_cpu_event: header.events.iter().position(EventType::is_off_cpu),
            departures: HashMap::default(),
            lost_in_records: 0,
            lost_in_totals: 0,
        }
    }

    pub fn apply(&mut self, entry: Entry<'_>) {
        match entry {
            Entry::Sample(record @ Record { body: Body::Sample(raw), .. }, weights) => {
                self.samples(record, raw, weights);
            }
            Entry::SideBand(record) => self.side_band(record),
            Entry::Existing(Record { pid, tid, body: Body::Fork { parent_pid, .. }, .. })
                if pid == tid =>
            {
                self.tracker.expect(pid, parent_pid);
            }
            Entry::Unwinding(has_failed, state) => {
                self.has_unwinding_failed = has_failed;
                self.kept_stack = state.map(|user| UserCopy::new(&user, &[]));
            }
            Entry::LostSamples(count) => {
                self.lost_in_totals = self.lost_in_totals.saturating_add(count)
            }
            _ => {}
        }
    }

    /// Call it before the batch is taken.
    pub fn end_chunk(&mut self, is_last: bool) {
        let time = self.time;
        self.tracker.settle(time, &mut self.batch);
        if time - self.swept_at >= SWEEP_INTERVAL_NS && !self.keeps_exited_threads {
            self.tracker.sweep(time, &mut self.batch);
            self.swept_at = time;
        }
        if is_last {
            self.batch.items.extend(self.departures.drain().map(|it| it.1.into_item()));
        }
        // The kernel writes a LOST record only once there is room again.
        if is_last && self.lost_in_totals > self.lost_in_records {
            self.report_loss(0, Loss::RingFull(self.lost_in_totals - self.lost_in_records));
        }
    }

    /// Moves on to `record`, and gives its monotonic time. What ran before the recording began is
    /// described at time 0, and a sample without a time of its own has that too.
    fn advance_to(&mut self, record: &Record<'_>) -> u64 {
        if record.time == 0 {
            return self.time;
        }
        let time = record.time.wrapping_sub(self.clock_offset);
        self.time = self.time.max(time);
        time
    }

    fn report_loss(&mut self, cpu: u32, loss: Loss) {
        self.batch.push(Event::Loss { time: self.time, cpu, loss });
    }

    fn side_band(&mut self, mut record: Record<'_>) {
        let time = self.advance_to(&record);
        let Record { pid, tid, cpu, .. } = record;
        match &mut record.body {
            &mut Body::Lost(count) => {
                self.lost_in_records = self.lost_in_records.saturating_add(count);
                self.report_loss(cpu, Loss::RingFull(count));
            }
            Body::Throttle => self.report_loss(cpu, Loss::Throttled),
            Body::Cgroup { .. } => {}
            _ if pid == NO_PID => return,
            Body::Mmap(mmap) => self.build_ids.iter_mut().for_each(|ids| ids.complete(mmap)),
            Body::Exit => drop(self.departures.remove(&tid)),
            Body::SwitchOut { preempted } => {
                self.departures.entry(tid).and_modify(|it| it.preempted = *preempted);
            }
            Body::SwitchIn => self.end_absence((pid, tid), time),
            _ => {}
        }
        record.time = self.time;
        self.tracker.side_band(&record, &mut self.batch);
    }

    /// An interval lasts until the thread is seen to run. One that never ends has no known length.
    fn end_absence(&mut self, (pid, tid): (u32, u32), now: u64) {
        if !self.departures.is_empty()
            && let Some(departure) = self.departures.remove(&tid)
            && let Some(thread) = self.tracker.thread(pid, tid)
        {
            let (cpu, direction) = (departure.cpu, Switch::In);
            self.batch.items.push(Departure { thread: thread.clone(), ..departure }.into_item());
            self.batch.items.push(Item::Switch(ContextSwitch {
                time: now,
                cpu,
                thread,
                direction,
            }));
        }
    }

    /// One record makes a sample for each event of its group.
    fn samples(&mut self, record: Record<'_>, raw: RawSample<'_>, weights: &[Weight]) {
        let time = self.advance_to(&record);
        let Record { pid, tid, cpu, .. } = record;
        let has_failed = std::mem::take(&mut self.has_unwinding_failed);
        let kept_stack = self.kept_stack.take();
        let raw = RawSample { user: raw.user.or(kept_stack.as_ref().map(UserCopy::state)), ..raw };
        let mut record = record;
        (record.time, record.body) = (time, Body::Sample(raw));
        let listed_frames = Producer::Simpleperf.user_frames(&raw);
        self.tracker.map_generated_code(pid, listed_frames, &mut self.batch);
        for &(event, period) in weights {
            self.end_absence((pid, tid), time);
            let Some(mut job) = self.tracker.sample(&record, event, period, &mut self.batch) else {
                continue;
            };
            if Some(event) == self.off_cpu_event {
                let thread = job.sample.thread.clone();
                self.departures.insert(tid, Departure { time, cpu, thread, preempted: false });
            }
            job.has_failed_before = has_failed;
            self.unwinder.unwind(&mut job);
            self.unwinder.deliver([job].into_iter(), &mut self.batch);
        }
    }
}
