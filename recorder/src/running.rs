//! The draining thread's loop: when it wakes, and when it stops.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use ringtap_proto::{Clock, Clocks, Event, EventType, Header};

use crate::bpf::DeepCopy;
use crate::collector::Collector;
use crate::command::Command;
use crate::drain::Drain;
use crate::newcomers::LOOK_NS;
use crate::rings::Lane;
use crate::signals::Signals;
use crate::target::Scope;
use crate::{Awaited, Budget, Error, Mark, Stop, machine, sizing, sys};

/// How often the rings are drained, however empty.
const TICK_NS: u64 = 250_000_000;
/// Up to this many samples a second, waking with cold caches is most of the cost, and ticks come half as
/// often. Not on Android, whose runtime is read at each tick.
const LOW_RATE: u64 = 200;
/// A container may get no news of CPUs, so the list is also read once in this many ticks.
const SLOW_TICKS: u64 = 4;
/// Side-band records come in bursts. For as long as they do, they are collected this often.
const BURST_NS: u64 = 4_000_000;
/// A deep stack is watched only once it has been seen cut. So where stacks must be joined, the
/// rings are drained this often while records come.
const JOINING_NS: u64 = 16_000_000;
/// How far a clock that is in use may drift from the monotonic one before the writers are told.
const DRIFT_NS: u64 = 20_000;

pub struct Running<'a> {
    collector: &'a mut Collector,
    budget: Budget,
    clock: Clock,
    clocks: Clocks,
    tick_ns: u64,
    ticks: u64,
    /// Whether deep stacks depend on joining.
    must_join: bool,
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl<'a> Running<'a> {
    pub fn new(
        collector: &'a mut Collector,
        header: &Header,
        budget: Budget,
        must_join: bool,
    ) -> Self {
        let is_rare =
            |event: &EventType| sizing::samples_per_second(event).is_some_and(|it| it <= LOW_RATE);
        let is_slow = header.events.iter().all(is_rare) && !machine::is_android();
        Self {
            collector,
            budget,
            clock: header.clock,
            clocks: header.start,
            tick_ns: if is_slow { 2 * TICK_NS } else { TICK_NS },
            ticks: 0,
            must_join,
        }
    }

    /// Returns why it stopped, and for how long it sampled.
    pub fn record(
        &mut self,
        mut command: Option<&mut Command>,
        signals: &mut Signals,
        delay: Duration,
        duration: Option<Duration>,
        mut awaited: Option<Awaited>,
    ) -> Result<(Stop, Duration), Error> {
        sys::prefer_prompt_wakeups();
        self.collector.meet_target();
        command.as_mut().map_or(Ok(()), |command| command.release())?;
        let mut start = machine::now().saturating_add(nanoseconds(delay));
        let (mut next_tick, mut has_command_ended) = (machine::now() + TICK_NS, false);
        // With a duration, a command's descendants are recorded for as long as any is left.
        let lingers = duration.is_some() && matches!(self.collector.scope, Scope::Command(_));
        let stop = loop {
            let now = machine::now();
            if !self.collector.is_sampling && now >= start {
                self.collector.start_sampling(delay.is_zero());
                start = now;
            }
            self.collector.adopt_newcomers(now);
            if awaited.is_some() && self.collector.is_sampling {
                awaited.take_if(|test| self.collector.drain.tracker.has_process(&**test));
                start = now;
            }
            let deadline = duration.map_or(u64::MAX, |it| start.saturating_add(nanoseconds(it)));
            let follows_tasks =
                matches!(self.collector.scope, Scope::Tasks(_)) || has_command_ended;
            if has_command_ended && !lingers
                || follows_tasks && self.collector.counters.have_hung_up()
            {
                break Stop::Ended;
            } else if now >= deadline {
                break Stop::Duration;
            }
            let records = self.collector.drain.records;
            let is_busy = self.collector.drain() | self.collector.reread_some();
            // A tick that is nearly due is not worth another wake-up.
            if now + self.tick_ns / 4 >= next_tick || !self.collector.drain.outbox.marks.is_empty()
            {
                next_tick = now + self.tick_ns;
                self.tick();
                let Collector { rings, drain, .. } = &self.collector;
                let ring_bytes =
                    rings.bytes() + drain.deep_copy.as_ref().map_or(0, DeepCopy::bytes);
                if !self.budget.enforce(ring_bytes) {
                    break Stop::Memory;
                }
            }
            if self.collector.drain.outbox.is_closed {
                break Stop::Sink;
            }
            let has_records = self.collector.drain.records > records;
            let wakes = [
                Some(next_tick),
                Some(deadline),
                is_busy.then_some(now + BURST_NS),
                (self.must_join && has_records).then_some(now + JOINING_NS),
                (!self.collector.is_sampling).then_some(start),
                matches!(self.collector.scope, Scope::User).then_some(now + LOOK_NS),
                (awaited.is_some() && has_records).then_some(now + BURST_NS),
            ];
            let [has_signal, has_news] =
                self.wait(signals, wakes.into_iter().flatten().min().unwrap_or(now), is_busy)?;
            if has_news {
                self.collector.follow_cpus();
            }
            if has_signal {
                signals.read();
                if signals.take_snapshot_request() {
                    self.collector.drain.outbox.marks.push(Mark::Snapshot);
                }
                has_command_ended =
                    command.as_mut().is_some_and(|command| command.status().is_some());
                if signals.stop().is_some() {
                    break Stop::Signal;
                }
            }
        };
        Ok((stop, Duration::from_nanos(machine::now().saturating_sub(start))))
    }

    fn tick(&mut self) {
        if self.collector.hotplug.is_none() || self.ticks.is_multiple_of(SLOW_TICKS) {
            self.collector.follow_cpus();
        }
        self.ticks += 1;
        let Drain { tracker, outbox, time, .. } = &mut self.collector.drain;
        outbox.add(|batch| tracker.sweep(*time, batch));
        let latest = machine::clocks().at(*time);
        let drift = |clock: Clock| {
            (latest.offset(clock).wrapping_sub(self.clocks.offset(clock)) as i64).unsigned_abs()
        };
        if drift(Clock::Boottime).max(drift(self.clock)) > DRIFT_NS {
            self.clocks = latest;
            outbox.batch.push(Event::Clocks(latest));
        }
        outbox.send(*time);
    }

    /// Sleeps until a ring needs reading, or at most until `time`. Returns whether there is a
    /// signal, and whether there is news of devices.
    fn wait(
        &self,
        signals: &Signals,
        time: u64,
        ignore_side_band: bool,
    ) -> Result<[bool; 2], Error> {
        let Collector { rings, drain, hotplug, .. } = &self.collector;
        let rings = rings.all.iter().filter(|it| !(ignore_side_band && it.lane == Lane::SideBand));
        let deep_copy = drain.deep_copy.as_ref();
        let others = [None, hotplug.as_ref().map(AsFd::as_fd), deep_copy.map(AsFd::as_fd)]
            .map(|fd| fd.unwrap_or(signals.as_fd()));
        let fds = others.into_iter().chain(rings.map(|it| it.ring.owner.as_fd()));
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let timeout = Duration::from_nanos(time.saturating_sub(machine::now()));
        match ppoll(&mut fds, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {
                let [has_signal, has_news, has_pages] =
                    [0, 1, 2].map(|index| fds[index].any() == Some(true));
                deep_copy.filter(|_| has_pages).into_iter().for_each(DeepCopy::take_wakeup);
                Ok([has_signal, has_news])
            }
            // Our limit on descriptors has been lowered below the number that we wait on.
            Err(Errno::EINVAL) => {
                std::thread::sleep(timeout.min(Duration::from_nanos(BURST_NS)));
                Ok([true, false])
            }
            Err(errno) => Err(Error::system("wait for samples")(errno)),
        }
    }
}
