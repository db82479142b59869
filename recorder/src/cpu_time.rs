//! Comparing the CPU time that the target has used with the time that its samples stand for.
//!
//! A clock event counts all the time for which its threads run, and not only whole periods. What
//! happens while a thread has no events is known from procfs, and from the command's `rusage`.

use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use ringtap_proto::record::{Body, Record};
use ringtap_proto::{EventType, Rate, SideRecord, Unsampled};

use crate::event_set::{EventSet, Totals};
use crate::options::Options;
use crate::privileged_programs::PrivilegedPrograms;
use crate::scope::Scope;

/// Learns from the records what is needed to explain unsampled time.
pub struct CpuTime {
    /// The header's first clock event, unless it also counts idle time.
    clock: Option<Clock>,
    /// Whether new threads inherit the sampling events, each with a period of its own.
    inherits: bool,
    /// The CPU time of our reaped children at the start, if all of the command is to be sampled.
    children_at_start: Option<u64>,
    samples: u64,
    forks: u64,
    was_throttled: bool,
    /// Only for per-thread events.
    privileged: Option<PrivilegedPrograms>,
}

struct Clock {
    index: usize,
    period: u64,
    excludes_a_mode: bool,
}

impl CpuTime {
    pub fn new(options: &Options, scope: &Scope, granted: &[EventType]) -> Self {
        let is_per_thread = scope.cpu_wide_subject().is_none();
        let clock = granted.iter().enumerate().find(|(_, event)| event.is_clock());
        let clock = clock.filter(|_| !matches!(scope, Scope::Machine)).map(|(index, event)| {
            let period = match event.rate {
                Rate::Frequency(frequency) => 1_000_000_000 / frequency.max(1),
                Rate::Period(period) => period,
            };
            Clock { index, period, excludes_a_mode: !(event.user && event.kernel) }
        });
        let samples_whole_command = matches!(scope, Scope::Command(_))
            && options.inherit
            && options.delay.is_zero()
            && options.cpus.is_none();
        let only_pids = (!options.inherit).then(|| match scope {
            Scope::Command(pid) => vec![*pid],
            _ => scope.processes(),
        });
        Self {
            clock,
            inherits: is_per_thread && options.inherit,
            children_at_start: samples_whole_command.then(reaped_children_time),
            samples: 0,
            forks: 0,
            was_throttled: false,
            privileged: is_per_thread.then(|| PrivilegedPrograms::new(only_pids)),
        }
    }

    /// Takes each record as the kernel wrote it, whether it will be kept or not.
    #[inline]
    pub fn observe(&mut self, record: &Record<'_>, sampler: Option<usize>) {
        let is_of_clock = self.clock.as_ref().is_some_and(|it| Some(it.index) == sampler);
        match record.body {
            Body::Sample(_) => self.samples += u64::from(is_of_clock),
            Body::Throttle => self.was_throttled |= is_of_clock,
            Body::Fork { .. } => self.forks += u64::from(self.inherits),
            _ => self.privileged.iter_mut().for_each(|it| it.observe(record)),
        }
    }

    /// Reads the time of privileged programs, if that is due. Returns when it is due next.
    pub fn poll(&mut self, now: u64) -> Option<u64> {
        self.privileged.as_mut()?.poll(now)
    }

    /// `events` must be disabled and drained. `reported_loss` is that of all sample rings.
    pub fn finish(self, events: &EventSet, reported_loss: u64) -> Vec<SideRecord> {
        let (names, mut privileged_ns) =
            self.privileged.map(PrivilegedPrograms::finish).unwrap_or_default();
        let (mut total, mut unsampled) = (0, Vec::new());
        if let Some(clock) = &self.clock {
            let Totals { count, lost, events: open } = events.totals_of_sampler(clock.index);
            let periods = self.samples.saturating_add(lost.unwrap_or(reported_loss));
            let cpus = events.rings().cpus().count().max(1) as u64;
            let threads = open.div_ceil(cpus) + self.forks;
            let rest = count.saturating_sub(periods.saturating_mul(clock.period));
            unsampled.extend(clock.explain(rest, threads, cpus, self.was_throttled));

            let reaped = self.children_at_start.map(|it| reaped_children_time().saturating_sub(it));
            let without_events = reaped.unwrap_or(0).saturating_sub(count);
            if names.is_empty() {
                unsampled.push((Unsampled::StartAndExit, without_events));
                total += without_events;
            } else {
                privileged_ns = privileged_ns.max(without_events);
            }
            total += count;
        }
        unsampled.push((Unsampled::Privileged, privileged_ns));

        let unsampled = unsampled.into_iter().filter(|(_, nanoseconds)| *nanoseconds > 0);
        unsampled
            .map(|(reason, nanoseconds)| SideRecord::UnsampledTime { reason, nanoseconds })
            .chain(names.into_iter().map(|name| SideRecord::PrivilegedProgram { name }))
            .chain([SideRecord::CpuTime { nanoseconds: total + privileged_ns }])
            .collect()
    }
}

impl Clock {
    /// Divides the time that was counted but not sampled among its reasons.
    ///
    /// Each thread leaves less than a period unfinished on each CPU. Most use few CPUs, so if
    /// another reason is known to apply, they are blamed for only one period each.
    fn explain(
        &self,
        nanoseconds: u64,
        threads: u64,
        cpus: u64,
        was_throttled: bool,
    ) -> [(Unsampled, u64); 2] {
        let (other, periods) = if was_throttled {
            (Unsampled::Throttled, threads)
        } else if self.excludes_a_mode {
            (Unsampled::ExcludedMode, threads)
        } else {
            (Unsampled::LateTimer, threads.saturating_mul(cpus))
        };
        let unfinished = nanoseconds.min(periods.saturating_mul(self.period));
        [(Unsampled::ShortThreads, unfinished), (other, nanoseconds - unfinished)]
    }
}

/// The CPU time of the children that we have waited for, with all that those had waited for.
fn reaped_children_time() -> u64 {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or(0, |usage| {
        let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
        Duration::from_micros(microseconds as u64).as_nanos() as u64
    })
}
