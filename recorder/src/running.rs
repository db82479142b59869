//! The loop that drains the rings.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use ringtap_proto::{Clock, Clocks, Event, EventType, Header};

use crate::bpf::DeepCopy;
use crate::command::Command;
use crate::counters::{Counters, Role};
use crate::drain::Drain;
use crate::hotplug::Hotplug;
use crate::newcomers::{LOOK_NS, Newcomers};
use crate::rings::{CpuRing, Lane, Rings};
use crate::signals::Signals;
use crate::target::Scope;
use crate::{Awaited, Budget, Error, Mark, Notice, Stop, files, machine, processes, sizing, sys};

/// A record is timed before it is written. Younger ones than this wait, in case an older follows.
const MARGIN_NS: u64 = 200_000;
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

pub struct Running {
    budget: Budget,
    scope: Scope,
    counters: Counters,
    rings: Rings,
    drain: Drain,
    hotplug: Option<Hotplug>,
    online: Vec<u32>,
    off_cpu_event: Option<usize>,
    clock: Clock,
    clocks: Clocks,
    is_sampling: bool,
    tick_ns: u64,
    ticks: u64,
    /// Whether deep stacks depend on joining.
    pub must_join: bool,
    /// Processes that are still to be read again, after records were lost.
    stale: Vec<u32>,
    newcomers: Option<Newcomers>,
    notices: Vec<Notice>,
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Running {
    pub fn new(
        header: &Header,
        budget: Budget,
        scope: Scope,
        counters: Counters,
        rings: Rings,
        drain: Drain,
    ) -> Self {
        let is_rare =
            |event: &EventType| sizing::samples_per_second(event).is_some_and(|it| it <= LOW_RATE);
        Self {
            hotplug: Hotplug::listen(),
            online: rings.cpus().collect(),
            off_cpu_event: header.events.iter().position(EventType::is_off_cpu),
            clock: header.clock,
            clocks: header.start,
            is_sampling: false,
            tick_ns: if header.events.iter().all(is_rare) && !machine::is_android() {
                2 * TICK_NS
            } else {
                TICK_NS
            },
            ticks: 0,
            must_join: false,
            stale: Vec::new(),
            newcomers: matches!(scope, Scope::User).then(Newcomers::new),
            notices: Vec::new(),
            budget,
            scope,
            counters,
            rings,
            drain,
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
        self.meet_target();
        command.as_mut().map_or(Ok(()), |command| command.release())?;
        let mut start = machine::now().saturating_add(nanoseconds(delay));
        let (mut next_tick, mut has_command_ended) = (machine::now() + TICK_NS, false);
        // With a duration, a command's descendants are recorded for as long as any is left.
        let lingers = duration.is_some() && matches!(self.scope, Scope::Command(_));
        let stop = loop {
            let now = machine::now();
            if !self.is_sampling && now >= start {
                self.start_sampling(delay.is_zero());
                start = now;
            }
            self.adopt_newcomers(now);
            if awaited.is_some() && self.is_sampling {
                awaited.take_if(|test| self.drain.tracker.has_process(&**test));
                start = now;
            }
            let deadline = duration.map_or(u64::MAX, |it| start.saturating_add(nanoseconds(it)));
            let follows_tasks = matches!(self.scope, Scope::Tasks(_)) || has_command_ended;
            if has_command_ended && !lingers || follows_tasks && self.counters.have_hung_up() {
                break Stop::Ended;
            } else if now >= deadline {
                break Stop::Duration;
            }
            let records = self.drain.records;
            let is_busy = self.drain() | self.reread_some();
            // A tick that is nearly due is not worth another wake-up.
            if now + self.tick_ns / 4 >= next_tick || !self.drain.outbox.marks.is_empty() {
                next_tick = now + self.tick_ns;
                self.tick();
                if !self.budget.enforce(
                    self.rings.bytes() + self.drain.deep_copy.as_ref().map_or(0, DeepCopy::bytes),
                ) {
                    break Stop::Memory;
                }
            }
            if self.drain.outbox.is_closed {
                break Stop::Sink;
            }
            let wakes = [
                Some(next_tick),
                Some(deadline),
                is_busy.then_some(now + BURST_NS),
                (self.must_join && self.drain.records > records).then_some(now + JOINING_NS),
                (!self.is_sampling).then_some(start),
                self.newcomers.is_some().then_some(now + LOOK_NS),
                (awaited.is_some() && self.drain.records > records).then_some(now + BURST_NS),
            ];
            let [has_signal, has_news] =
                self.wait(signals, wakes.into_iter().flatten().min().unwrap_or(now), is_busy)?;
            if has_news {
                self.follow_cpus();
            }
            if has_signal {
                signals.read();
                self.drain
                    .outbox
                    .marks
                    .extend(signals.take_snapshot_request().then_some(Mark::Snapshot));
                has_command_ended =
                    command.as_mut().is_some_and(|command| command.status().is_some());
                if signals.stop().is_some() {
                    break Stop::Signal;
                }
            }
        };
        Ok((stop, Duration::from_nanos(machine::now().saturating_sub(start))))
    }

    /// Learns what runs already. The side-band is on by then, so no change goes unseen.
    fn meet_target(&mut self) {
        if let Scope::Command(pid) = self.scope {
            return self.drain.tracker.expect(pid, std::process::id());
        }
        self.enable(Lane::SideBand, 0);
        for pid in self.scope.processes() {
            self.drain();
            self.read_process(pid);
        }
    }

    fn read_process(&mut self, pid: u32) {
        let Drain { tracker, outbox, time, .. } = &mut self.drain;
        if pid != std::process::id() {
            outbox.add(|batch| tracker.attach(pid, *time, batch));
        }
    }

    fn start_sampling(&mut self, is_at_once: bool) {
        self.is_sampling = true;
        if !(is_at_once && matches!(self.scope, Scope::Command(_))) {
            self.sample_from(0, &self.drain.tracker.processes());
        }
        self.drain.outbox.marks.push(Mark::Started);
    }

    /// Starts the sampling events from the one at `first` on, which are those of `pids`.
    fn sample_from(&mut self, first: usize, pids: &[u32]) {
        self.drain.switched = Some(Default::default());
        self.enable(Lane::Samples, first);
        self.off_cpu_event.into_iter().for_each(|event| self.find_sleepers(event, pids));
        self.drain.switched = None;
    }

    /// A process cannot be attached to until zygote has made it dumpable, so a refusal is no failure.
    fn adopt_newcomers(&mut self, now: u64) {
        let Some(mut newcomers) = self.newcomers.take() else { return };
        for pid in newcomers.look(now) {
            self.counters.close_ended();
            self.drain();
            // A child of one that we have has inherited its events.
            if !self.drain.tracker.has_process(|process| process.pid == pid) {
                let first = self.counters.count();
                match self.scope.attach(pid, &mut self.counters, &self.rings) {
                    Err(Error::NotYours { .. } | Error::NoSuchTask(_))
                        if self.counters.count() == first =>
                    {
                        continue;
                    }
                    Err(error) => {
                        self.notices.push(Notice::NotAdopted { pid, cause: error.to_string() })
                    }
                    Ok(()) => {}
                }
                self.enable(Lane::SideBand, first);
                // Samples wait in the rings while the mappings are read.
                if self.is_sampling && self.off_cpu_event.is_none() {
                    self.counters.enable(Lane::Samples, first..usize::MAX);
                }
                self.read_process(pid);
                if self.is_sampling {
                    self.sample_from(first, &[pid]);
                }
            }
            newcomers.adopted(pid);
        }
        self.newcomers = Some(newcomers);
    }

    /// There may be hundreds of thousands of events, so the rings are drained meanwhile. It is done
    /// twice, because a thread that is created during the call can inherit a disabled event.
    fn enable(&mut self, lane: Lane, first: usize) {
        const AT_A_TIME: usize = 1024;
        let firsts = (first..self.counters.count()).step_by(AT_A_TIME);
        for first in firsts.clone().chain(firsts) {
            self.counters.enable(lane, first..first + AT_A_TIME);
            self.drain();
        }
    }

    /// A thread that sleeps through the whole recording would otherwise leave no record.
    fn find_sleepers(&mut self, event: usize, pids: &[u32]) {
        for &pid in pids {
            for tid in processes::threads(pid) {
                self.drain();
                let Drain { tracker, outbox, time, switched, .. } = &mut self.drain;
                let is_unseen = switched.as_ref().is_none_or(|threads| !threads.contains(&tid));
                if is_unseen
                    && pid != std::process::id()
                    && self.scope.samples(pid, tid)
                    && processes::is_asleep(pid, tid)
                    && outbox.admit()
                {
                    tracker.already_asleep(
                        (pid, tid),
                        (*time, event),
                        || processes::blocked_thread(pid, tid),
                        &mut outbox.batch,
                    );
                }
            }
        }
    }

    /// Returns whether side-band records are coming.
    fn drain(&mut self) -> bool {
        let (drain, horizon) = (&mut self.drain, machine::now().saturating_sub(MARGIN_NS));
        let earlier = drain.side_band_records;
        drain.take_all(&mut self.rings, &self.counters, horizon);
        drain.time = drain.time.max(horizon);

        drain.outbox.add(|batch| drain.tracker.settle(drain.time, batch));
        drain.side_band_records > earlier || self.rings.has_side_band()
    }

    /// Makes up for lost side-band records, a few processes at a time. Returns whether more are left.
    fn reread_some(&mut self) -> bool {
        if self.stale.is_empty() && std::mem::take(&mut self.drain.is_stale) {
            self.stale = self.drain.tracker.processes();
        }
        for pid in self.stale.split_off(self.stale.len().saturating_sub(2)) {
            self.read_process(pid);
        }
        !self.stale.is_empty()
    }

    fn tick(&mut self) {
        if self.hotplug.is_none() || self.ticks.is_multiple_of(SLOW_TICKS) {
            self.follow_cpus();
        }
        self.ticks += 1;
        let Drain { tracker, outbox, time, .. } = &mut self.drain;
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

    /// Begins to record on the CPUs that have come online.
    fn follow_cpus(&mut self) {
        let announced = self.hotplug.as_ref().map(Hotplug::arrivals).unwrap_or_default();
        let Ok(online) = machine::cpus("online") else { return };
        let earlier = std::mem::replace(&mut self.online, online.clone());
        for cpu in
            online.into_iter().filter(|cpu| announced.contains(cpu) || !earlier.contains(cpu))
        {
            self.drain.is_stale = true;
            if let Err(error) = self.add_cpu(cpu) {
                self.notices.push(Notice::CpuNotRecorded { cpu, cause: error.to_string() });
            }
        }
    }

    fn add_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        if self.rings.owner(cpu, Lane::SideBand).is_none() {
            self.rings.add_cpu(cpu)?;
            self.counters.connect(cpu, &self.rings).map_err(Error::system("connect its events"))?;
        }
        // Events that follow threads outlive a CPU's absence. Those that watch the CPU do not.
        if let Some(subject) = self.scope.cpu_wide() {
            self.counters.close(cpu);
            let first = self.counters.count();
            self.counters.open(subject, cpu, Role::Sampled, &self.rings)?;
            for lane in [Some(Lane::SideBand), self.is_sampling.then_some(Lane::Samples)]
                .into_iter()
                .flatten()
            {
                self.counters.enable(lane, first..usize::MAX);
            }
        }
        Ok(())
    }

    /// Sleeps until a ring needs reading, or at most until `time`. Returns whether there is a
    /// signal, and whether there is news of devices.
    fn wait(
        &self,
        signals: &Signals,
        time: u64,
        ignore_side_band: bool,
    ) -> Result<[bool; 2], Error> {
        let rings =
            self.rings.all.iter().filter(|it| !(ignore_side_band && it.lane == Lane::SideBand));
        let deep_copy = self.drain.deep_copy.as_ref();
        let others = [None, self.hotplug.as_ref().map(AsFd::as_fd), deep_copy.map(AsFd::as_fd)]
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

    /// Stops the events, empties the rings, and accounts for what did not fit into them.
    pub fn end(mut self, has_target_ended: bool) -> (Drain, Vec<Notice>) {
        self.counters.disable();
        let drain = &mut self.drain;
        drain.take_all(&mut self.rings, &self.counters, u64::MAX);
        drain.time = drain.time.max(machine::now());
        let largest_record = self.rings.sizes.stack_copy as usize + 2048;
        for CpuRing { cpu, lane, ring } in &self.rings.all {
            let was_full = ring.least_room < largest_record;
            match self.counters.lost(*cpu, *lane) {
                Some(total) => drain.settle_loss(*cpu, *lane, total, was_full),
                None if was_full => self.notices.push(Notice::LossUnknown),
                None => {}
            }
        }
        if has_target_ended
            && matches!(self.scope, Scope::Command(_))
            && !self.counters.have_hung_up()
        {
            self.notices.push(Notice::DescendantsRemain);
        }
        self.notices.extend(files::has_lacked_descriptors().then_some(Notice::NoDescriptors));
        self.notices.dedup();
        (self.drain, self.notices)
    }
}
