//! What becomes of each record that leaves a ring.

use foldhash::{HashMap, HashSet};
use ringtap_proto::record::{Body, Layout, Record};
use ringtap_proto::{Event, Loss, Rate};
use ringtap_unwinder::{Job, Tracker};

use crate::bpf::DeepCopy;
use crate::counters::Counters;
use crate::output::Outbox;
use crate::processes::LiveSystem;
use crate::rings::{Lane, Rings};
use crate::workers::Workers;

pub struct Drain {
    pub tracker: Tracker<LiveSystem>,
    pub workers: Workers,
    pub outbox: Outbox,
    pub deep_copy: Option<DeepCopy>,
    /// How far the stream of events has come.
    pub time: u64,
    /// How many records have been taken.
    pub records: u64,
    pub side_band_records: u64,
    /// Records that became visible only after the stream had passed them.
    pub stragglers: u64,
    /// Whether the tracker has missed records.
    pub is_stale: bool,
    /// While it is `Some`: the threads that have been seen to switch.
    pub switched: Option<HashSet<u32>>,
    /// Our own pid, unless we are to be recorded.
    own_pid: Option<u32>,
    /// How many lost records have been reported, by ring.
    lost: HashMap<(u32, Lane), u64>,
    originals: Originals,
    /// Room for a round's jobs, and for the CPU and the kernel's time of each. Empty between rounds.
    jobs: Vec<Job<'static>>,
    origins: Vec<(u32, u64)>,
}

/// A thread that has inherited an event, and was then attached to, writes each record twice.
/// For each thread, CPU and sampler, this is the id of the event that was heard from first.
#[derive(Default)]
struct Originals(HashMap<u32, HashMap<(u32, Option<usize>), u64>>);

impl Originals {
    fn wrote(&mut self, record: &Record<'_>, running_tid: u32, sampler: Option<usize>) -> bool {
        let ids = self.0.entry(running_tid).or_default();
        let is_original = *ids.entry((record.cpu, sampler)).or_insert(record.id) == record.id;
        match record.body {
            Body::Lost(_) => true, // it is about the whole ring
            Body::Exit => self.0.remove(&running_tid).is_some(), // applying it twice does no harm
            _ => is_original,
        }
    }
}

/// The same allocation, for jobs that borrow something else: `collect` works in place.
fn emptied<'a>(jobs: Vec<Job<'_>>) -> Vec<Job<'a>> {
    jobs.into_iter().map_while(|_| None).collect()
}

impl Drain {
    pub fn new(
        tracker: Tracker<LiveSystem>,
        workers: Workers,
        outbox: Outbox,
        deep_copy: Option<DeepCopy>,
        include_self: bool,
    ) -> Self {
        let (time, records, stragglers, is_stale, switched, lost, originals) = Default::default();
        let own_pid = (!include_self).then(std::process::id);
        Self {
            tracker,
            workers,
            outbox,
            deep_copy,
            time,
            records,
            side_band_records: 0,
            stragglers,
            is_stale,
            switched,
            own_pid,
            lost,
            originals,
            jobs: Vec::new(),
            origins: Vec::new(),
        }
    }

    /// Idle has pid 0, as has all outside our pid namespace. A thread that has been reaped has -1.
    fn is_wanted(&self, pid: u32, tid: u32) -> bool {
        !matches!(tid, 0 | u32::MAX) && pid != u32::MAX && Some(pid) != self.own_pid
    }

    /// Takes all records up to `horizon`, in rounds. In each, they are first applied in order, so
    /// that every sample has the mappings of its time. Then the workers share the samples.
    pub fn take_all(&mut self, rings: &mut Rings, counters: &Counters, horizon: u64) {
        rings.note_heads();
        let (size, mut is_done) = (self.workers.round_size(), false);
        while !is_done {
            self.outbox.make_room(self.time);
            let (first, mut jobs) = (self.records, emptied(std::mem::take(&mut self.jobs)));
            for (cpu, lane, bytes) in rings.records(horizon).take(size) {
                if let Some(job) = self.take(counters, cpu, lane, bytes) {
                    jobs.push(job);
                    self.origins.push((cpu, Layout::time(bytes).unwrap_or(0)));
                }
            }
            let mut hollows = self.deep_copy.as_mut().map(|it| it.lend(&mut jobs, &self.origins));
            let review = |job: &Job<'_>| hollows.iter_mut().for_each(|it| it.learn(job));
            self.workers.run(&mut jobs, review, &mut self.outbox.batch);
            self.jobs = emptied(jobs);
            self.origins.clear();
            self.is_stale |= rings.release();
            is_done = self.records - first < size as u64;
            self.deep_copy
                .iter_mut()
                .for_each(|it| it.expire(if is_done { horizon } else { self.time }));
        }
    }

    fn take<'a>(
        &mut self,
        counters: &Counters,
        cpu: u32,
        lane: Lane,
        bytes: &'a [u8],
    ) -> Option<Job<'a>> {
        self.records += 1;
        self.side_band_records += u64::from(lane == Lane::SideBand);
        let index = Layout::id(bytes).and_then(|id| counters.sampler_of(id));
        let sampler = &counters.samplers[index.unwrap_or(0)];
        let Ok(mut record) = sampler.layout().decode(bytes) else {
            self.add_loss(cpu, lane, 1);
            return None;
        };
        if counters.may_overlap
            && !self.originals.wrote(&record, Layout::running_tid(bytes).unwrap_or(0), index)
        {
            return None;
        }
        // Moving a straggler forwards, by microseconds, keeps the files sorted.
        self.stragglers += u64::from(record.time < self.time);
        self.time = self.time.max(record.time);
        record.time = self.time;
        let Record { pid, tid, time, .. } = record;
        match (&record.body, index) {
            (Body::Lost(count), _) => self.add_loss(cpu, lane, *count),
            (Body::Throttle, _) => self
                .outbox
                .add(|batch| batch.push(Event::Loss { time, cpu, loss: Loss::Throttled })),
            _ if !self.is_wanted(pid, tid) => {}
            (Body::Sample(sample), Some(index)) => {
                let (Rate::Period(fixed) | Rate::Frequency(fixed)) = sampler.event.rate;
                if self.outbox.admit() {
                    return self.tracker.sample(
                        &record,
                        index,
                        sample.period.unwrap_or(fixed),
                        &mut self.outbox.batch,
                    );
                }
            }
            (Body::SwitchIn | Body::SwitchOut { .. }, _) => {
                self.switched.iter_mut().for_each(|threads| _ = threads.insert(tid));
                self.outbox.add(|batch| self.tracker.switch(&record, batch));
            }
            _ => self.outbox.add(|batch| self.tracker.side_band(&record, batch)),
        }
        None
    }

    /// The kernel reports loss with a ring's next record, so the last is known only from a total.
    /// That total also has samples that never reached the ring.
    pub fn settle_loss(&mut self, cpu: u32, lane: Lane, total: u64, was_full: bool) {
        match total.saturating_sub(self.lost.get(&(cpu, lane)).copied().unwrap_or(0)) {
            0 => {}
            count if was_full || lane == Lane::SideBand => self.add_loss(cpu, lane, count),
            count => self.outbox.batch.push(Event::Loss {
                time: self.time,
                cpu,
                loss: Loss::Missed(count),
            }),
        }
    }

    fn add_loss(&mut self, cpu: u32, lane: Lane, count: u64) {
        *self.lost.entry((cpu, lane)).or_default() += count;
        self.is_stale |= lane == Lane::SideBand;
        let loss =
            if lane == Lane::Samples { Loss::RingFull(count) } else { Loss::SideBand(count) };
        self.outbox.batch.push(Event::Loss { time: self.time, cpu, loss });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rounds_room_is_kept() {
        assert_eq!(super::emptied(Vec::with_capacity(64)).capacity(), 64);
    }
}
