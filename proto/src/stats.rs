use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::{Change, Cut, Event, Loss, OffCpu, Thread, Verdict};

/// Totals over a stream of events.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// Samples kept.
    pub samples: u64,
    /// Those whose stack reaches its root.
    pub whole: u64,
    /// See [`Verdict::Joined`].
    pub joined: u64,
    /// The others, by reason.
    pub cut: BTreeMap<Cut, u64>,
    /// See [`Loss::RingFull`].
    pub ring_full: u64,
    /// See [`Loss::Shed`].
    pub shed: u64,
    /// See [`Loss::SideBand`].
    pub side_band_lost: u64,
    /// See [`Loss::Missed`].
    pub missed: u64,
    /// See [`Loss::Unparsed`].
    pub unparsed: u64,
    /// See [`Loss::Throttled`].
    pub throttled: u64,
    /// Nanoseconds that threads waited for something.
    pub sleeping_ns: u64,
    /// Nanoseconds that they waited for a CPU after being preempted.
    pub preempted_ns: u64,
    /// Processes seen, with or without samples.
    pub processes: u64,
    /// The pids of the processes that are counted and have not ended.
    living: HashSet<u32>,
}

impl Stats {
    /// Counts one event.
    pub fn add(&mut self, event: &Event) {
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        match event {
            Event::Sample(sample) => {
                add(&mut self.samples, sample.count);
                match sample.off_cpu {
                    Some(OffCpu { preempted: true, .. }) => {
                        add(&mut self.preempted_ns, sample.period)
                    }
                    Some(_) => add(&mut self.sleeping_ns, sample.period),
                    None => {}
                }
                match sample.stack.verdict {
                    Verdict::Whole => add(&mut self.whole, sample.count),
                    Verdict::Joined => add(&mut self.joined, sample.count),
                    Verdict::Cut(reason) => add(self.cut.entry(reason).or_default(), sample.count),
                }
            }
            Event::Thread { thread, change, .. } => self.add_change(thread, *change),
            Event::Loss { loss, .. } => match *loss {
                Loss::RingFull(count) => add(&mut self.ring_full, count),
                Loss::Shed(count) => add(&mut self.shed, count),
                Loss::SideBand(count) => add(&mut self.side_band_lost, count),
                Loss::Missed(count) => add(&mut self.missed, count),
                Loss::Unparsed(count) => add(&mut self.unparsed, count),
                Loss::Throttled => self.throttled += 1,
            },
            Event::Names { .. } | Event::Marker { .. } | Event::Clocks(_) => {}
        }
    }

    /// Samples that were taken and not kept.
    pub fn lost(&self) -> u64 {
        self.ring_full.saturating_add(self.shed)
    }

    fn add_change(&mut self, thread: &Thread, change: Change) {
        if change != Change::Exited {
            self.processes += u64::from(self.living.insert(thread.process.pid));
        } else if thread.is_leader() {
            self.living.remove(&thread.process.pid);
        }
    }
}
