//! What becomes of each record that leaves a ring.

use foldhash::HashMap;
use ringtap_proto::record::{Body, Layout, Record, is_sample};
use ringtap_proto::{Event, Loss, Rate};
use ringtap_unwinder::Tracker;

use crate::counters::Counters;
use crate::output::Outbox;
use crate::processes::LiveSystem;
use crate::rings::Lane;

pub struct Drain {
    pub tracker: Tracker<LiveSystem>,
    pub outbox: Outbox,
    /// The time of the latest record.
    pub time: u64,
    /// Records that became visible only after a later one had been taken.
    pub stragglers: u64,
    /// Whether the tracker has missed records.
    pub is_stale: bool,
    /// How many lost records have been reported, by ring.
    lost: HashMap<(u32, Lane), u64>,
}

impl Drain {
    pub fn new(tracker: Tracker<LiveSystem>, outbox: Outbox, time: u64) -> Self {
        Self { tracker, outbox, time, stragglers: 0, is_stale: false, lost: HashMap::default() }
    }

    pub fn take(&mut self, counters: &Counters, cpu: u32, lane: Lane, bytes: &[u8]) {
        let index =
            Layout::id(bytes).filter(|_| is_sample(bytes)).and_then(|id| counters.sampler_of(id));
        let sampler = &counters.samplers[index.unwrap_or(0)];
        let Ok(mut record) = sampler.layout().decode(bytes) else {
            return self.add_loss(cpu, lane, 1);
        };
        // Moving a straggler forwards, by microseconds, keeps the files sorted.
        self.stragglers += u64::from(record.time < self.time);
        self.time = self.time.max(record.time);
        record.time = self.time;
        let Record { time, .. } = record;
        match (&record.body, index) {
            (Body::Sample(sample), Some(index)) => {
                let (Rate::Period(fixed) | Rate::Frequency(fixed)) = sampler.event.rate;
                if self.outbox.admit(time) {
                    self.tracker.sample(
                        &record,
                        index,
                        sample.period.unwrap_or(fixed),
                        &mut self.outbox.batch,
                    );
                }
            }
            (Body::Lost(count), _) => self.add_loss(cpu, lane, *count),
            (Body::Throttle, _) => {
                self.outbox.batch.push(Event::Loss { time, cpu, loss: Loss::Throttled })
            }
            _ => self.tracker.side_band(&record, &mut self.outbox.batch),
        }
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
