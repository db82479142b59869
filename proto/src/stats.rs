//! Counts the samples and the losses in a stream of events.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;

use crate::{Change, Cut, Event, Loss, OffCpu, SideRecord, Thread, Unsampled, Verdict};

/// Totals over a stream of events.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// The number of samples that were kept.
    pub samples: u64,
    /// The number of samples whose stack is [`Verdict::Whole`].
    pub whole: u64,
    /// The number of samples whose stack is [`Verdict::Joined`].
    pub joined: u64,
    /// The number of samples whose stack is cut, for each reason.
    pub cut: BTreeMap<Cut, u64>,
    /// The number of samples lost to a full ring buffer: [`Loss::RingFull`].
    pub ring_full: u64,
    /// The number of samples dropped because the output was too slow: [`Loss::Shed`].
    pub shed: u64,
    /// The number of side-band records lost to a full ring buffer: [`Loss::SideBand`].
    pub side_band_lost: u64,
    /// The number of samples that the kernel did not take: [`Loss::Missed`].
    pub missed: u64,
    /// The number of damaged entries in perf maps, jitdumps and marker files: [`Loss::Unparsed`].
    pub unparsed: u64,
    /// The number of times that the kernel throttled sampling: [`Loss::Throttled`].
    pub throttled: u64,
    /// The total time that threads were blocked, in nanoseconds.
    pub sleeping_ns: u64,
    /// The total time that threads waited for a CPU after being preempted, in nanoseconds.
    pub preempted_ns: u64,
    /// The number of processes seen, with or without samples.
    pub processes: u64,
    /// The target's CPU time in nanoseconds, if it was told: [`SideRecord::CpuTime`].
    pub cpu_ns: Option<u64>,
    /// The nanoseconds of that time which have no samples, for each reason.
    pub unsampled_ns: BTreeMap<Unsampled, u64>,
    /// The names in [`SideRecord::PrivilegedProgram`].
    pub privileged_programs: BTreeSet<String>,
    /// The part of `shed` that could not be decoded.
    pub undecodable: u64,
    /// The part of `side_band_lost` that could not be decoded.
    pub side_band_undecodable: u64,
    /// The part of `side_band_lost` that was dropped because the output was too slow.
    pub side_band_shed: u64,
    /// The periods of the first event's samples, and then the time off the CPU.
    weights: [Weights; 2],
    /// The pids of the processes that are counted and have not ended.
    living: HashSet<u32>,
}

#[derive(Clone, Debug, Default)]
struct Weights {
    all: u64,
    cut: BTreeMap<Cut, u64>,
}

impl Stats {
    /// Counts one event.
    pub fn add(&mut self, event: &Event) {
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
                if sample.event == 0 || sample.off_cpu.is_some() {
                    let weights = &mut self.weights[usize::from(sample.off_cpu.is_some())];
                    add(&mut weights.all, sample.period);
                    if let Verdict::Cut(reason) = sample.stack.verdict {
                        add(weights.cut.entry(reason).or_default(), sample.period);
                    }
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

    /// Counts one side record.
    pub fn add_side_record(&mut self, record: &SideRecord) {
        match *record {
            SideRecord::CpuTime { nanoseconds } => add(self.cpu_ns.get_or_insert(0), nanoseconds),
            SideRecord::UnsampledTime { reason, nanoseconds } => {
                add(self.unsampled_ns.entry(reason).or_default(), nanoseconds);
            }
            SideRecord::PrivilegedProgram { ref name } => {
                self.privileged_programs.insert(name.clone());
            }
            SideRecord::Undecodable { samples, side_band } => {
                add(&mut self.undecodable, samples);
                add(&mut self.side_band_undecodable, side_band);
            }
            SideRecord::SideBandShed { count } => add(&mut self.side_band_shed, count),
            SideRecord::RuntimeFramesMissing { .. }
            | SideRecord::Wakeup(_)
            | SideRecord::CommandLine { .. } => {}
        }
    }

    /// The number of samples that were taken and then lost: `ring_full` plus `shed`.
    pub fn lost(&self) -> u64 {
        self.ring_full.saturating_add(self.shed)
    }

    /// The weight of the stacks that are cut for `reason`, and that of all stacks: in nanoseconds
    /// `off_cpu`, or else in periods of the first event.
    pub fn cut_weight(&self, reason: Cut, off_cpu: bool) -> (u64, u64) {
        let weights = &self.weights[usize::from(off_cpu)];
        (weights.cut.get(&reason).copied().unwrap_or(0), weights.all)
    }

    fn add_change(&mut self, thread: &Thread, change: Change) {
        if change != Change::Exited {
            self.processes += u64::from(self.living.insert(thread.process.pid));
        } else if thread.is_leader() {
            self.living.remove(&thread.process.pid);
        }
    }
}

fn add(total: &mut u64, count: u64) {
    *total = total.saturating_add(count);
}
