//! The draining thread's work on each record: from its ring, through the process table and the
//! unwinder, into the output queue.

use std::mem::take;

use foldhash::{HashMap, HashSet};
use ringtap_proto::record::{Body, Layout, Record};
use ringtap_proto::{Clocks, Event, Loss, Process};
use ringtap_unwinder::{Job, Tracker};

use crate::bpf::{DeepCopy, DeepCopyStats};
use crate::cpu_time::CpuTime;
use crate::duplicates::DuplicateFilter;
use crate::event_set::{EventSet, Samplers};
use crate::live_system::LiveSystem;
use crate::python::{PythonProcesses, SampleOrigin};
use crate::queue::Producer;
use crate::rings::{RingId, RingKind};
use crate::sink::Mark;
use crate::workers::Workers;
use crate::{machine, processes};

/// The kernel timestamps a record before it writes it. So a record younger than this stays in its
/// ring, in case an older one is still being written on another CPU.
const REORDER_WINDOW_NS: u64 = 200_000;

pub struct Pipeline {
    tracker: Tracker<LiveSystem>,
    workers: Workers,
    queue: Producer,
    deep_copy: Option<DeepCopy>,
    python: PythonProcesses,
    duplicates: DuplicateFilter,
    cpu_time: CpuTime,
    /// Our own pid, unless we are to be recorded.
    excluded_pid: Option<u32>,
    /// The time up to which records have been processed. It never goes back.
    time: u64,
    records: u64,
    side_band_records: u64,
    /// How many records turned up only after `time` had passed them.
    out_of_order: u64,
    /// How many lost records have been reported so far.
    reported_loss: HashMap<RingId, u64>,
    /// Whether side-band records may have been lost, so that the process table is out of date.
    has_missed_side_band: bool,
    /// The threads that have had a context switch since [`Self::begin_sleeper_scan`].
    switched_threads: Option<HashSet<u32>>,
    /// The allocations for one round's jobs, and for each job's CPU and unadjusted time.
    jobs: Vec<Job<'static>>,
    job_origins: Vec<(u32, u64)>,
}

/// What is left of a [`Pipeline`] at the end of a recording.
pub struct Drained {
    /// It holds the last batch, which is not yet sent.
    pub queue: Producer,
    /// When the recording ended.
    pub time: u64,
    pub out_of_order: u64,
    pub deep_copy: Option<DeepCopyStats>,
    pub skipped_copies: u64,
    pub workers: usize,
    /// Whether a process that still runs has generated code.
    pub has_generated_code: bool,
}

impl Pipeline {
    pub fn new(
        tracker: Tracker<LiveSystem>,
        workers: Workers,
        queue: Producer,
        deep_copy: Option<DeepCopy>,
        python: PythonProcesses,
        cpu_time: CpuTime,
        include_self: bool,
    ) -> Self {
        Self {
            tracker,
            workers,
            queue,
            deep_copy,
            python,
            duplicates: DuplicateFilter::default(),
            cpu_time,
            excluded_pid: (!include_self).then(std::process::id),
            time: 0,
            records: 0,
            side_band_records: 0,
            out_of_order: 0,
            reported_loss: HashMap::default(),
            has_missed_side_band: false,
            switched_threads: None,
            jobs: Vec::new(),
            job_origins: Vec::new(),
        }
    }

    /// Processes the records that are in the rings. Returns whether any of them was side-band.
    pub fn drain(&mut self, events: &mut EventSet) -> bool {
        let horizon = machine::now().saturating_sub(REORDER_WINDOW_NS);
        let side_band_before = self.side_band_records;
        self.python.follow_started(self.deep_copy.as_mut());
        self.drain_until(events, horizon);
        self.time = self.time.max(horizon);
        self.queue.add_side_band(|batch| self.tracker.settle(self.time, batch));
        self.side_band_records > side_band_before || events.rings().has_unread_side_band()
    }

    /// Works in rounds. A round first applies its records in time order, so that each sample gets
    /// the mappings of its own time. It then unwinds the samples in place, and frees their ring space.
    fn drain_until(&mut self, events: &mut EventSet, horizon: u64) {
        let (rings, samplers) = events.rings_and_samplers();
        rings.load_heads();
        let round_size = self.workers.round_size();
        loop {
            self.queue.send_if_full(self.time);
            let records_before = self.records;
            let mut jobs = reuse_allocation(take(&mut self.jobs));
            for (ring, bytes) in rings.records(horizon).take(round_size) {
                if let Some(job) = self.process(samplers, ring, bytes) {
                    jobs.push(job);
                    self.job_origins.push((ring.cpu, Layout::time(bytes).unwrap_or(0)));
                }
            }
            self.unwind(jobs);
            self.has_missed_side_band |= rings.release();

            let is_last_round = self.records - records_before < round_size as u64;
            if let Some(deep_copy) = &mut self.deep_copy {
                deep_copy.expire(if is_last_round { horizon } else { self.time });
            }
            if is_last_round {
                return self.queue.add_side_records(self.python.take_notes());
            }
        }
    }

    /// Applies one record. For a sample, returns the job of unwinding it.
    fn process<'a>(
        &mut self,
        samplers: &Samplers,
        ring: RingId,
        bytes: &'a [u8],
    ) -> Option<Job<'a>> {
        self.records += 1;
        self.side_band_records += u64::from(ring.kind == RingKind::SideBand);
        let sampler = Layout::id(bytes).and_then(|id| samplers.index_of(id));
        let Ok(mut record) = samplers.layout(sampler).decode(bytes) else {
            self.queue.count_undecodable(ring.kind);
            self.has_missed_side_band |= ring.kind == RingKind::SideBand;
            return None;
        };
        let waking_tracepoint = samplers.waking_tracepoint(sampler);
        let (kernel_time, origin) = (record.time, self.origin(&record, samplers, sampler));
        if origin != SampleOrigin::Stopping {
            self.cpu_time.observe(&record, sampler);
            // A waker also writes to the event of the thread that it wakes, so the filter cannot judge it.
            let running_tid = || Layout::running_tid(bytes).unwrap_or(0);
            if origin == SampleOrigin::Superseded
                || samplers.may_be_duplicated()
                    && waking_tracepoint.is_none()
                    && !self.duplicates.keeps(&record, running_tid(), sampler)
            {
                return None;
            }
        }
        // A record that is out of order is moved forwards, by microseconds, to keep the files sorted.
        self.out_of_order += u64::from(record.time < self.time);
        self.time = self.time.max(record.time);
        record.time = self.time;

        match (&record.body, sampler) {
            (Body::Lost(count), _) => self.report_loss(ring, *count),
            (Body::Throttle, _) => {
                let event = Event::Loss { time: self.time, cpu: ring.cpu, loss: Loss::Throttled };
                self.queue.add_side_band(|batch| batch.push(event));
            }
            (Body::Sample(_), _) if waking_tracepoint.is_some() => {
                let waking = waking_tracepoint?.decode(record.raw_data())?;
                if record.tid != u32::MAX && self.queue.admit_sample() {
                    return self.tracker.waking(&record, waking, self.queue.batch());
                }
            }
            _ if !self.is_recorded(record.pid, record.tid) => {}
            (Body::Sample(sample), Some(index)) => {
                if self.queue.admit_sample() {
                    let period = sample.period.unwrap_or_else(|| samplers.fixed_period(index));
                    let mut job =
                        self.tracker.sample(&record, index, period, self.queue.batch())?;
                    if job.wants_frame_chain() {
                        self.update_python(record.pid);
                        self.python.sampled(&mut job, index, kernel_time, origin);
                    }
                    return Some(job);
                }
            }
            (Body::SwitchIn | Body::SwitchOut { .. }, _) => {
                if let Some(threads) = &mut self.switched_threads {
                    threads.insert(record.tid);
                }
                self.queue.add_side_band(|batch| self.tracker.switch(&record, batch));
            }
            (body, _) => {
                self.queue.add_side_band(|batch| self.tracker.side_band(&record, batch));
                self.update_python(record.pid);
                if let (Body::Fork { .. }, Some(stops)) = (body, self.python.stops()) {
                    stops.thread_started(record.pid);
                }
            }
        }
        None
    }

    fn origin(
        &mut self,
        record: &Record<'_>,
        samplers: &Samplers,
        sampler: Option<usize>,
    ) -> SampleOrigin {
        match (self.python.stops(), &record.body, sampler) {
            (Some(_), Body::Sample(_), Some(index)) if samplers.is_for_waits(index) => {
                SampleOrigin::OffCpu
            }
            (Some(stops), Body::Sample(_), Some(_)) => {
                stops.origin(record.tid, record.id, record.time)
            }
            _ => SampleOrigin::Usual,
        }
    }

    fn update_python(&mut self, pid: u32) {
        self.python.update(pid, &self.tracker, self.deep_copy.as_mut());
    }

    /// With `--stop-at-sample`, traces the threads that have appeared. Returns whether others are
    /// waiting for their first samples, so that the rings should be drained soon.
    pub fn trace_python_threads(&mut self, events: &mut EventSet) -> bool {
        let Some(stops) = self.python.stops() else { return false };
        stops.update(self.time, |pid| self.tracker.recorded_threads(pid), events)
    }

    /// The idle task, and any task outside our pid namespace, has the id 0. A reaped thread has -1.
    fn is_recorded(&self, pid: u32, tid: u32) -> bool {
        !matches!(tid, 0 | u32::MAX) && pid != u32::MAX && Some(pid) != self.excluded_pid
    }

    /// Unwinds one round's samples, and puts them into the batch.
    fn unwind(&mut self, jobs: Vec<Job<'_>>) {
        let mut jobs = jobs; // shortens the lifetime, so that jobs can borrow from the BPF ring
        let mut skipped_ranges =
            self.deep_copy.as_mut().map(|it| it.attach_pages(&mut jobs, &self.job_origins));
        let on_unwound = |job: &Job<'_>| {
            if let Some(ranges) = &mut skipped_ranges {
                ranges.update(job);
            }
        };
        self.workers.run(&mut jobs, on_unwound, self.queue.batch());
        self.jobs = reuse_allocation(jobs);
        self.job_origins.clear();
    }

    fn report_loss(&mut self, ring: RingId, count: u64) {
        *self.reported_loss.entry(ring).or_default() += count;
        self.has_missed_side_band |= ring.kind == RingKind::SideBand;
        let loss = match ring.kind {
            RingKind::Samples => Loss::RingFull(count),
            RingKind::SideBand => Loss::SideBand(count),
        };
        self.queue.batch().push(Event::Loss { time: self.time, cpu: ring.cpu, loss });
    }

    /// Empties the rings of `events`, and reports the last lost records. Returns false if some may
    /// have been lost that this kernel cannot count. The recording ends when the events were
    /// `disabled_at`, since a thread that was asleep may have woken unseen at any time after that.
    ///
    /// `PERF_RECORD_LOST` is written only before a ring's next record, so the last loss shows only in
    /// the events' totals. Those also count samples that were dropped before they reached a ring.
    pub fn drain_last(&mut self, events: &mut EventSet, disabled_at: u64) -> bool {
        self.python.stops().inspect(|stops| stops.release_all());
        self.drain_until(events, u64::MAX);
        self.time = self.time.max(disabled_at);
        let mut is_all_counted = true;
        for ring in events.rings().ids() {
            let was_full = events.rings().was_full(ring);
            let Some(total) = events.totals_of_ring(ring).lost else {
                is_all_counted &= !was_full;
                continue;
            };
            match total.saturating_sub(self.reported_loss.get(&ring).copied().unwrap_or(0)) {
                0 => {}
                count if was_full || ring.kind == RingKind::SideBand => {
                    self.report_loss(ring, count);
                }
                count => {
                    let loss = Loss::Missed(count);
                    self.queue.batch().push(Event::Loss { time: self.time, cpu: ring.cpu, loss });
                }
            }
        }
        is_all_counted
    }

    /// Call it after [`Self::drain_last`].
    pub fn finish(mut self, events: &EventSet) -> Drained {
        let of_samples = self.reported_loss.iter().filter(|it| it.0.kind == RingKind::Samples);
        let lost_samples = of_samples.map(|(_, count)| count).sum();
        self.queue.add_side_records(self.cpu_time.finish(events, lost_samples));
        let stacks = self.workers.completed_by_deep_copy();
        Drained {
            queue: self.queue,
            time: self.time,
            out_of_order: self.out_of_order,
            skipped_copies: self.deep_copy.as_ref().map_or(0, DeepCopy::skipped_copies),
            deep_copy: self.deep_copy.map(|it| DeepCopyStats { stacks, bytes: it.bytes_written() }),
            workers: self.workers.count(),
            has_generated_code: self.tracker.has_generated_code(),
        }
    }

    /// See [`CpuTime::poll`].
    pub fn poll_cpu_time(&mut self, now: u64) -> Option<u64> {
        self.cpu_time.poll(now)
    }

    /// The time up to which records have been processed.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// How many records have been processed.
    pub fn records(&self) -> u64 {
        self.records
    }

    pub fn deep_copy(&self) -> Option<&DeepCopy> {
        self.deep_copy.as_ref()
    }
}

/// What the process table learns from procfs, rather than from records.
impl Pipeline {
    /// Adds a child of ours that has not yet called `exec`. Its records will tell all the rest.
    pub fn expect_command(&mut self, pid: u32) {
        self.tracker.expect(pid, std::process::id());
    }

    /// Reads the names and mappings of a process that is already running.
    pub fn read_process(&mut self, pid: u32) {
        self.queue.add_side_band(|batch| self.tracker.attach(pid, self.time, batch));
        self.update_python(pid);
    }

    /// The pids in the process table.
    pub fn processes(&self) -> Vec<u32> {
        self.tracker.processes()
    }

    /// Whether a process in the table passes `test`.
    pub fn has_process(&self, test: impl Fn(&Process) -> bool) -> bool {
        self.tracker.has_process(test)
    }

    /// Whether side-band records may have been lost since the last call.
    pub fn take_missed_side_band(&mut self) -> bool {
        take(&mut self.has_missed_side_band)
    }

    /// Starts to note context switches, for [`Self::add_if_asleep`].
    pub fn begin_sleeper_scan(&mut self) {
        self.switched_threads = Some(HashSet::default());
    }

    pub fn end_sleeper_scan(&mut self) {
        self.switched_threads = None;
    }

    /// Starts an off-CPU interval for a thread that was already asleep when sampling began.
    pub fn add_if_asleep(&mut self, pid: u32, tid: u32, off_cpu_event: usize) {
        let has_switched = self.switched_threads.as_ref().is_some_and(|it| it.contains(&tid));
        if has_switched || !processes::is_asleep(pid, tid) || !self.queue.admit_sample() {
            return;
        }
        self.tracker.already_asleep_with_frames(
            (pid, tid),
            (self.time, off_cpu_event),
            || {
                let thread = processes::blocked_thread(pid, tid)?;
                let frames = self.python.frames_asleep(pid, tid, &thread);
                Some((thread, frames))
            },
            self.queue.batch(),
        );
    }
}

/// The output queue.
impl Pipeline {
    /// Queues a mark, which the next [`Self::flush`] sends.
    pub fn mark(&mut self, mark: Mark) {
        self.queue.mark(mark);
    }

    pub fn has_unsent_marks(&self) -> bool {
        self.queue.has_marks()
    }

    /// Prunes the process table, and sends the batch even if it is not full. `clocks` is a new
    /// reading of the clocks, if the writers need one.
    pub fn flush(&mut self, clocks: Option<Clocks>) {
        self.queue.add_side_band(|batch| self.tracker.sweep(self.time, batch));
        if let Some(clocks) = clocks {
            self.queue.batch().push(Event::Clocks(clocks));
        }
        self.queue.try_send(self.time);
    }

    /// Sends the batch early if a language runtime needs its new samples soon, and returns how soon.
    pub fn send_if_urgent(&mut self) -> Option<u64> {
        let max_delay = self.tracker.take_max_delay()?;
        self.queue.send_if_idle(self.time);
        Some(max_delay)
    }

    /// Whether the output thread has stopped.
    pub fn is_output_closed(&self) -> bool {
        self.queue.is_closed()
    }
}

/// Empties `jobs`, and returns its allocation for jobs of another lifetime. `collect` works in place.
fn reuse_allocation<'a>(jobs: Vec<Job<'_>>) -> Vec<Job<'a>> {
    jobs.into_iter().map_while(|_| None).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_allocation_for_jobs_is_reused() {
        assert_eq!(super::reuse_allocation(Vec::with_capacity(64)).capacity(), 64);
    }
}
