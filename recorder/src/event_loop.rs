//! The draining thread's loop, which decides when to wake and when to stop.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use ringtap_proto::{Clock, Clocks, EventType, Header};

use crate::attacher::Attacher;
use crate::bpf::DeepCopy;
use crate::budget::Budget;
use crate::command::Command;
use crate::control::Control;
use crate::error::Error;
use crate::event_set::EventSet;
use crate::options::Awaited;
use crate::outcome::Stop;
use crate::pipeline::{Drained, Pipeline};
use crate::process_poller::POLL_INTERVAL_NS;
use crate::scope::Scope;
use crate::sink::Mark;
use crate::warning::Warning;
use crate::{machine, sizing, sys};

/// The time between ticks. At each tick the rings are drained and the batch is sent, however empty.
const TICK_NS: u64 = 250_000_000;
/// Up to this many samples a second, waking with cold caches is most of our cost, so ticks come half
/// as often. That does not apply on Android, whose runtime is read at each tick.
const LOW_RATE: u64 = 200;
/// A container may get no uevents, so the list of online CPUs is also read once in this many ticks.
const TICKS_PER_CPU_CHECK: u64 = 4;
/// Free memory is given back once in this many ticks. glibc would keep all that a backlog ever took.
const TICKS_PER_RELEASE: u64 = 240;
/// Side-band records come in bursts. During one, we drain this often instead of waking for each.
const BURST_NS: u64 = 4_000_000;
/// The stack watcher reads a deep stack only after a sample has shown it cut. So if deep stacks
/// depend on the watcher, we drain this often while records are coming.
const JOINING_NS: u64 = 16_000_000;
/// After a sample of a runtime that must be read soon, we keep to its delay for this long.
const URGENT_FOR_NS: u64 = 1_000_000_000;
/// How far a clock that the files use may drift from the monotonic one before the writers are told.
const MAX_DRIFT_NS: u64 = 20_000;

/// The settings of an [`EventLoop`].
pub struct Schedule {
    /// See the fields of [`Options`](crate::Options) with the same names.
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub awaited: Option<Awaited>,
    /// The budget that the process's resident memory is held to, if the process is ours alone.
    pub enforced_budget: Option<Budget>,
    /// Whether deep stacks can be completed only by joining, because there is no deep copy.
    pub depends_on_joining: bool,
}

pub struct EventLoop {
    events: EventSet,
    pipeline: Pipeline,
    attacher: Attacher,
    schedule: Schedule,
    /// When sampling is due to begin and, once it has, the time from which the duration counts.
    start: u64,
    tick_ns: u64,
    next_tick: u64,
    ticks: u64,
    /// Until `urgent_until`, we drain once in `max_delay`.
    max_delay: u64,
    urgent_until: u64,
    /// The clock that the files are in, and the reading of all clocks that the writers last got.
    output_clock: Clock,
    reported_clocks: Clocks,
}

/// Which descriptors, other than the rings, were readable after a sleep.
struct Readable {
    control: bool,
    hotplug: bool,
}

impl EventLoop {
    pub fn new(
        events: EventSet,
        pipeline: Pipeline,
        attacher: Attacher,
        header: &Header,
        schedule: Schedule,
    ) -> Self {
        let has_low_rate =
            |event: &EventType| sizing::samples_per_second(event).is_some_and(|it| it <= LOW_RATE);
        let ticks_slowly = header.events.iter().all(has_low_rate) && !machine::is_android();
        Self {
            events,
            pipeline,
            attacher,
            schedule,
            start: 0,
            tick_ns: if ticks_slowly { 2 * TICK_NS } else { TICK_NS },
            next_tick: 0,
            ticks: 0,
            max_delay: 0,
            urgent_until: 0,
            output_clock: header.clock,
            reported_clocks: header.start,
        }
    }

    /// Lets the command run, and records. Returns why it stopped, and for how long it sampled.
    pub fn run(
        &mut self,
        mut command: Option<&mut Command>,
        control: &mut Control,
    ) -> Result<(Stop, Duration), Error> {
        sys::prefer_prompt_wakeups();
        self.attacher.read_running_processes(&mut self.events, &mut self.pipeline);
        if let Some(command) = &mut command {
            command.release()?;
        }
        self.start = machine::now().saturating_add(nanoseconds(self.schedule.delay));
        self.next_tick = machine::now() + TICK_NS;
        let mut has_command_ended = false;

        let stop = loop {
            let now = machine::now();
            self.start_when_due(now);
            if self.has_target_ended(has_command_ended) {
                break Stop::Ended;
            }
            if now >= self.deadline() {
                break Stop::Duration;
            }

            let records_before = self.pipeline.records();
            let has_side_band = self.pipeline.drain(&mut self.events);
            let is_rereading = self.attacher.reread_stale_processes(&mut self.pipeline);
            if let Some(max_delay) = self.pipeline.send_if_urgent() {
                (self.max_delay, self.urgent_until) = (max_delay, now + URGENT_FOR_NS);
            }
            let awaits_threads =
                self.attacher.is_sampling() && self.pipeline.trace_python_threads(&mut self.events);
            // A tick that is nearly due is not worth a wake-up of its own.
            if now + self.tick_ns / 4 >= self.next_tick || self.pipeline.has_unsent_marks() {
                self.tick(now);
                if self.exceeds_budget() {
                    break Stop::Memory;
                }
            }
            if self.pipeline.is_output_closed() {
                break Stop::Sink;
            }

            let is_in_burst = has_side_band || is_rereading;
            let had_records = self.pipeline.records() > records_before;
            let next_poll = self.poll_cpu_time(now);
            let wake_time =
                self.wake_time(now, is_in_burst || awaits_threads, had_records).min(next_poll);
            let readable = self.sleep(control, wake_time, is_in_burst)?;
            if readable.hotplug {
                self.attacher.hotplug().clear();
                self.attacher.attach_new_cpus(&mut self.events);
            }
            if readable.control {
                control.read();
                if control.take_snapshot_request() {
                    self.pipeline.mark(Mark::Snapshot);
                }
                has_command_ended = command.as_mut().is_some_and(|it| it.status().is_some());
                if control.stop_request().is_some() {
                    break Stop::Signal;
                }
            }
        };
        Ok((stop, Duration::from_nanos(machine::now().saturating_sub(self.start))))
    }

    /// Disables the events, empties their rings and closes them. `stop` is `None` after an error.
    pub fn finish(mut self, stop: Option<Stop>) -> (Drained, Vec<Warning>) {
        let disabled_at = machine::now();
        self.events.disable();
        let is_all_loss_counted = self.pipeline.drain_last(&mut self.events, disabled_at);
        let is_command = matches!(self.attacher.scope(), Scope::Command(_));
        let mut warnings = self.attacher.into_warnings();
        if !is_all_loss_counted {
            warnings.push(Warning::LossUnknown);
        }
        if stop == Some(Stop::Ended) && is_command && !self.events.have_all_threads_exited() {
            warnings.push(Warning::DescendantsRemain);
        }
        warnings.dedup();
        (self.pipeline.finish(&self.events), warnings)
    }

    /// Starts sampling once the delay is over, and attaches to new processes. The duration does not
    /// begin to count until the awaited process, if any, has appeared.
    fn start_when_due(&mut self, now: u64) {
        if !self.attacher.is_sampling() && now >= self.start {
            self.attacher.start_sampling(&mut self.events, &mut self.pipeline);
            self.pipeline.mark(Mark::Started);
            self.start = now;
        }
        self.attacher.attach_new_processes(now, &mut self.events, &mut self.pipeline);
        if self.schedule.awaited.is_some() && self.attacher.is_sampling() {
            self.schedule.awaited.take_if(|test| self.pipeline.has_process(&**test));
            self.start = now;
        }
    }

    /// Returns when to call it again. Time that is used during the delay does not count.
    fn poll_cpu_time(&mut self, now: u64) -> u64 {
        let next = self.attacher.is_sampling().then(|| self.pipeline.poll_cpu_time(now));
        next.flatten().unwrap_or(u64::MAX)
    }

    /// When the duration is over.
    pub fn deadline(&self) -> u64 {
        self.schedule.duration.map_or(u64::MAX, |it| self.start.saturating_add(nanoseconds(it)))
    }

    fn has_target_ended(&mut self, has_command_ended: bool) -> bool {
        match self.attacher.scope() {
            // With a duration, the command's descendants are recorded for as long as any is left.
            Scope::Command(_) if self.schedule.duration.is_some() => {
                has_command_ended && self.events.have_all_threads_exited()
            }
            Scope::Tasks(_) => has_command_ended || self.events.have_all_threads_exited(),
            _ => has_command_ended,
        }
    }

    fn tick(&mut self, now: u64) {
        if self.ticks.is_multiple_of(TICKS_PER_CPU_CHECK) || self.attacher.may_have_missed_cpus() {
            self.attacher.attach_new_cpus(&mut self.events);
        }
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_PER_RELEASE) && self.schedule.enforced_budget.is_some() {
            sys::release_free_memory();
        }
        self.next_tick = now + self.tick_ns;
        let clocks = self.drifted_clocks();
        self.pipeline.flush(clocks);
    }

    /// A new reading of the clocks, if they have drifted apart, as they do in a suspend.
    fn drifted_clocks(&mut self) -> Option<Clocks> {
        let latest = machine::clocks().at(self.pipeline.time());
        let drift = |clock: Clock| {
            let change = latest.offset(clock).wrapping_sub(self.reported_clocks.offset(clock));
            (change as i64).unsigned_abs()
        };
        if drift(Clock::Boottime).max(drift(self.output_clock)) <= MAX_DRIFT_NS {
            return None;
        }
        self.reported_clocks = latest;
        Some(latest)
    }

    fn exceeds_budget(&self) -> bool {
        let Some(budget) = &self.schedule.enforced_budget else { return false };
        let bpf_ring_bytes = self.pipeline.deep_copy().map_or(0, DeepCopy::ring_size);
        !budget.enforce(self.events.rings().bytes() + bpf_ring_bytes)
    }

    /// When to wake if no descriptor becomes readable before.
    fn wake_time(&self, now: u64, is_in_burst: bool, had_records: bool) -> u64 {
        let mut time = self.next_tick.min(self.deadline());
        if !self.attacher.is_sampling() {
            time = time.min(self.start);
        }
        if is_in_burst || (had_records && self.schedule.awaited.is_some()) {
            time = time.min(now + BURST_NS);
        }
        if had_records && self.schedule.depends_on_joining {
            time = time.min(now + JOINING_NS);
        }
        if now < self.urgent_until {
            time = time.min(now + self.max_delay);
        }
        if matches!(self.attacher.scope(), Scope::User) {
            time = time.min(now + POLL_INTERVAL_NS);
        }
        time
    }

    /// Sleeps until a descriptor is readable, or at most until `wake_time`.
    fn sleep(
        &self,
        control: &Control,
        wake_time: u64,
        ignore_side_band: bool,
    ) -> Result<Readable, Error> {
        let mut fds = Vec::new();
        let mut watch = |fd| {
            fds.push(PollFd::new(fd, PollFlags::POLLIN));
            fds.len() - 1
        };
        let deep_copy = self.pipeline.deep_copy();
        let control_index = watch(control.as_fd());
        let hotplug_indices: Vec<_> = self.attacher.hotplug().fds().map(&mut watch).collect();
        let deep_copy_index = deep_copy.map(|it| watch(it.as_fd()));
        for fd in self.events.rings().fds(ignore_side_band) {
            watch(fd);
        }

        let timeout = Duration::from_nanos(wake_time.saturating_sub(machine::now()));
        match ppoll(&mut fds, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            // RLIMIT_NOFILE has been lowered below the number of descriptors that we wait on.
            Err(Errno::EINVAL) => {
                std::thread::sleep(timeout.min(Duration::from_nanos(BURST_NS)));
                return Ok(Readable { control: true, hotplug: false });
            }
            Err(errno) => return Err(Error::system("wait for samples")(errno)),
        }
        let is_readable = |index: usize| fds[index].any() == Some(true);
        if let Some(deep_copy) = deep_copy
            && deep_copy_index.is_some_and(is_readable)
        {
            deep_copy.clear_wakeup();
        }
        Ok(Readable {
            control: is_readable(control_index),
            hotplug: hotplug_indices.into_iter().any(is_readable),
        })
    }
}

fn nanoseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
