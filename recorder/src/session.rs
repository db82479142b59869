//! A recording, from opening its events to finishing its output.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use ringtap_proto::{Event, Header};
use ringtap_unwinder::{Kernel, Namer, Tracker};

use crate::counters::Counters;
use crate::drain::Drain;
use crate::machine::{self, ARCH};
use crate::processes::LiveSystem;
use crate::rings::{CpuRing, Lane, Rings};
use crate::signals::{Signals, StopSignal};
use crate::{Command, Error, Notice, Options, Sink, output, sizing, sys};

/// A record is timed before it is written. Younger ones than this wait, in case an older follows.
const MARGIN_NS: u64 = 200_000;
/// How often the rings are drained, however empty.
const TICK_NS: u64 = 250_000_000;
/// Side-band records come in bursts. After the first, the rest are collected this much later.
const BURST_NS: u64 = 2_000_000;

/// A recording whose events are open, and whose command has not started.
pub struct Session {
    header: Header,
    notices: Vec<Notice>,
    kernel: Option<Kernel>,
    duration: Option<Duration>,
    counters: Counters,
    rings: Rings,
    command: Command,
    signals: Signals,
}

/// Why a recording stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There was nothing left to record.
    TargetEnded,
    /// Its time was up. A command has been sent SIGTERM.
    Duration,
    /// It was asked to. A command has been sent the same signal.
    Signal,
    /// The sink failed.
    Output,
}

/// How a recording went.
pub struct Outcome<S> {
    /// The sink, if it finished.
    pub sink: Result<S, Error>,
    /// Why it stopped.
    pub stop: Stop,
    /// The command, which may still be running.
    pub command: Command,
    /// How long it ran.
    pub elapsed: Duration,
    /// Records that arrived out of order, and were given a slightly later time.
    pub stragglers: u64,
    /// What came up after [`Session::notices`].
    pub notices: Vec<Notice>,
}

impl Session {
    /// Opens everything that could be refused. From here on, this thread's signals are blocked.
    pub fn open(mut options: Options) -> Result<Self, Error> {
        let mut notices: Vec<_> =
            options.events.iter_mut().filter_map(sizing::limit_rate).collect();
        let cpus =
            machine::online_cpus().map_err(Error::system("read /sys/devices/system/cpu/online"))?;
        let candidates = sizing::candidates(&options, cpus.len())?;
        // The command is forked first, so that it inherits nothing of what follows.
        let command = Command::hold(&options.command, options.divert_stdout)?;
        let signals = Signals::block().map_err(Error::system("block signals"))?;
        let rings = Rings::map(&cpus, &candidates, &mut notices)?;
        let mut counters = Counters::new(options.events, rings.sizes.stack_copy);
        counters.open(command.pid() as i32, &rings, &mut notices)?;

        let events: Vec<_> = counters.samplers.iter().map(|it| it.event.clone()).collect();
        let samples_kernel = events.iter().any(|event| event.kernel);
        let kallsyms = samples_kernel.then(machine::kallsyms).flatten();
        notices.extend((samples_kernel && kallsyms.is_none()).then_some(Notice::KernelUnnamed));
        notices.dedup();
        let (header, kernel) = (machine::header(events, &cpus), Some(machine::kernel(kallsyms)));
        Ok(Self {
            header,
            notices,
            kernel,
            duration: options.duration,
            counters,
            rings,
            command,
            signals,
        })
    }

    /// Describes the recording that will be made.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Where that differs from what was asked.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// Starts the command, and records until there is a reason to [`Stop`].
    pub fn run<S: Sink>(mut self, sink: S) -> Result<Outcome<S>, Error> {
        let start = machine::now();
        self.command.release()?;
        let kernel = self.kernel.take().unwrap_or_else(|| Kernel::new(Vec::new(), None));
        let (outbox, output) = output::start(Namer::new(ARCH, kernel), sink)?;
        let mut drain = Drain::new(Tracker::new(ARCH, LiveSystem), outbox, 0);
        drain.tracker.expect(self.command.pid(), std::process::id());

        sys::prefer_prompt_wakeups();
        let stop = self.record(&mut drain, start)?;
        self.counters.disable();
        let end = machine::now();
        match self.signals.stop() {
            Some(StopSignal { signal, from_terminal: false }) => self.command.signal(signal),
            None if stop == Stop::Duration => self.command.signal(Signal::SIGTERM),
            _ => {}
        }
        let notices = self.drain_last(&mut drain).into_iter().collect();
        let sink = output.finish(drain.outbox, end, || {
            self.signals.read();
            self.signals.is_impatient()
        });
        let elapsed = Duration::from_nanos(end - start);
        Ok(Outcome {
            sink,
            stop,
            command: self.command,
            elapsed,
            stragglers: drain.stragglers,
            notices,
        })
    }

    fn record(&mut self, drain: &mut Drain, start: u64) -> Result<Stop, Error> {
        let nanoseconds =
            |duration: Duration| u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        let deadline = self.duration.map_or(u64::MAX, |it| start.saturating_add(nanoseconds(it)));
        let (mut next_tick, mut clocks) = (start + TICK_NS, self.header.start);
        loop {
            let now = machine::now();
            if now >= deadline {
                return Ok(Stop::Duration);
            }
            let horizon = now.saturating_sub(MARGIN_NS);
            let in_burst = self
                .rings
                .drain(horizon, |cpu, lane, bytes| drain.take(&self.counters, cpu, lane, bytes));
            if now >= next_tick {
                next_tick = now + TICK_NS;
                let batch = &mut drain.outbox.batch;
                if std::mem::take(&mut drain.is_stale) {
                    drain.tracker.refresh(drain.time, batch);
                }
                drain.tracker.sweep(drain.time, batch);
                let latest = machine::clocks();
                if latest.boottime_offset().abs_diff(clocks.boottime_offset()) > 1_000_000 {
                    clocks = latest;
                    batch.push(Event::Clocks(clocks));
                }
                drain.outbox.send(horizon);
            }
            if drain.outbox.has_failed {
                return Ok(Stop::Output);
            }
            let wake =
                next_tick.min(deadline).min(if in_burst { now + BURST_NS } else { u64::MAX });
            if self.wait(wake.saturating_sub(machine::now()), in_burst)? {
                self.signals.read();
                if self.signals.stop().is_some() {
                    return Ok(Stop::Signal);
                } else if self.command.status().is_some() {
                    return Ok(Stop::TargetEnded);
                }
            }
        }
    }

    /// Sleeps until a ring needs reading. Returns whether there is a signal.
    fn wait(&self, timeout_ns: u64, in_burst: bool) -> Result<bool, Error> {
        let rings = self.rings.all.iter().filter(|it| !(in_burst && it.lane == Lane::SideBand));
        let fds = [self.signals.as_fd()].into_iter().chain(rings.map(|it| it.ring.owner.as_fd()));
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut fds, Some(Duration::from_nanos(timeout_ns).into()), None) {
            Ok(_) | Err(Errno::EINTR) => Ok(fds[0].any() == Some(true)),
            Err(errno) => Err(Error::system("wait for samples")(errno)),
        }
    }

    /// Empties the rings of disabled events, and accounts for what did not fit into them.
    fn drain_last(&mut self, drain: &mut Drain) -> Option<Notice> {
        let largest_record = self.rings.sizes.stack_copy as usize + 2048;
        self.rings.drain(u64::MAX, |cpu, lane, bytes| drain.take(&self.counters, cpu, lane, bytes));
        let mut notice = None;
        for CpuRing { cpu, lane, ring } in &self.rings.all {
            let was_full = ring.least_room < largest_record;
            match self.counters.lost(*cpu, *lane) {
                Some(total) => drain.settle_loss(*cpu, *lane, total, was_full),
                None if was_full => notice = Some(Notice::LossUnknown),
                None => {}
            }
        }
        notice
    }
}
