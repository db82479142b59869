//! A recording, from opening its events to finishing its output.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use ringtap_proto::record::MAX_STACK_COPY;
use ringtap_proto::{Header, Thread};
use ringtap_unwinder::{Filter, Kernel, Namer, Settings, Tracker};

use crate::bpf::DeepCopy;
use crate::command::Command;
use crate::counters::Counters;
use crate::drain::Drain;
use crate::inspector::LiveInspector;
use crate::machine::{self, ARCH};
use crate::processes::{self, LiveSystem};
use crate::rings::Rings;
use crate::running::Running;
use crate::signals::{Signals, StopSignal};
use crate::target::Scope;
use crate::tune::Tuning;
use crate::watcher::Watcher;
use crate::workers::Workers;
use crate::{Budget, Error, Mark, Notice, Options, Sink, output, sizing};

/// How long a command that has been signalled may take to end, before it is left to itself.
const GRACE: Duration = Duration::from_secs(3);

/// A recording whose events are open, and whose command has not started.
pub struct Session {
    header: Header,
    notices: Vec<Notice>,
    budget: Budget,
    options: Options,
    kernel: Kernel,
    scope: Scope,
    counters: Counters,
    rings: Rings,
    deep_copy: Option<DeepCopy>,
    command: Option<Command>,
    signals: Signals,
    /// Last, to be dropped after the events.
    tuning: Tuning,
}

/// Why a recording stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There was nothing left to record, or the command ended.
    Ended,
    /// Its time was up.
    Duration,
    /// A signal asked it to.
    Signal,
    /// The sink had enough, or failed.
    Sink,
    /// It reached its ceiling on memory.
    Memory,
}

/// How a recording went.
pub struct Outcome<S> {
    /// The sink, if it finished.
    pub sink: Result<S, Error>,
    /// Why it stopped.
    pub stop: Stop,
    /// How long it sampled.
    pub elapsed: Duration,
    /// Records that arrived out of order, and were given a slightly later time.
    pub stragglers: u64,
    /// What came of [`Options::deep_copy`], if the kernel allowed it.
    pub copied_deep: Option<CopiedDeep>,
    /// How many threads unwound.
    pub workers: usize,
    /// What came up after [`Session::notices`].
    pub notices: Vec<Notice>,
    /// The command, which may still be running.
    pub aftermath: Aftermath,
}

/// See [`Outcome::copied_deep`].
#[derive(Clone, Copy, Debug, Default)]
pub struct CopiedDeep {
    /// How many stacks are whole thanks to it.
    pub stacks: u64,
    /// How much the sampled threads had to copy for that.
    pub bytes: u64,
}

/// What is left to do about the command.
pub struct Aftermath {
    command: Option<Command>,
    signals: Signals,
    /// `None` if it has not been asked to end.
    patience: Option<Duration>,
    is_ended_by_us: bool,
}

impl Session {
    /// Opens everything that could be refused. From here on, this thread's signals are blocked.
    pub fn open(mut options: Options) -> Result<Self, Error> {
        let budget = Budget::new(options.max_memory)?;
        let cpus = machine::cpus("online")?;
        let present = machine::cpus("present")?;
        if let Some(&cpu) = options.cpus.iter().flatten().find(|cpu| !present.contains(cpu)) {
            return Err(Error::NoSuchCpu(cpu));
        }
        // The command is forked first, so that it inherits nothing of what follows.
        let held = (!options.command.is_empty())
            .then(|| Command::hold(&options.command, options.divert_stdout));
        let command = held.transpose()?;
        let signals =
            Signals::block(options.exit_with_parent).map_err(Error::system("block signals"))?;
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
        let scope = Scope::find(&options.target, command.as_ref().map(Command::pid))?;

        let mut notices = Vec::new();
        let fastest =
            options.events.iter().filter_map(sizing::samples_per_second).max().unwrap_or(0);
        let tuning = options
            .tune
            .then(|| Tuning::apply(fastest, &mut notices))
            .transpose()?
            .unwrap_or_default();
        notices.extend(options.events.iter_mut().filter_map(sizing::limit_rate));

        let deep_ring = sizing::deep_copy_ring(cpus.len(), &budget).filter(|_| options.deep_copy);
        // Java's stacks are deep, and joining cannot follow an interpreter.
        let usual = sizing::DEFAULT_STACK_COPY;
        let needs_all = machine::is_android()
            && deep_ring.and_then(|size| DeepCopy::load(size, usual)).is_none();
        let candidates = sizing::candidates(
            &options,
            cpus.len(),
            &budget,
            if needs_all { MAX_STACK_COPY } else { usual },
        )?;
        let rings = Rings::map(&cpus, options.cpus.as_deref(), &candidates, &mut notices)?;
        let stack_copy = rings.sizes.stack_copy;
        let deep_ring = deep_ring.filter(|_| stack_copy > 0);
        let (deep_copy, program) =
            deep_ring.and_then(|size| DeepCopy::load(size, stack_copy)).unzip();
        let mut counters = Counters::new(&options, stack_copy, program);
        scope.open(&mut counters, &rings)?;

        let events = counters.granted(&rings, &mut notices)?;
        let kernel = events.iter().any(|event| event.kernel).then(machine::kernel);
        notices.extend(matches!(kernel, Some(None)).then_some(Notice::KernelUnnamed));
        notices.extend((!processes::procfs_is_ours()).then_some(Notice::ForeignProcfs));
        notices.dedup();
        let (clock, metadata) = (options.clock, options.metadata.clone());
        let header = Header { events, clock, metadata, ..machine::header(&present) };
        let kernel = kernel.flatten().unwrap_or_default();
        Ok(Self {
            header,
            notices,
            budget,
            options,
            kernel,
            scope,
            counters,
            rings,
            deep_copy,
            command,
            signals,
            tuning,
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

    /// How much memory the sink may use.
    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// Starts the command, and records until there is a reason to [`Stop`].
    pub fn run<S: Sink>(self, sink: S) -> Result<Outcome<S>, Error> {
        let Self {
            mut tuning,
            header,
            budget,
            options,
            kernel,
            scope,
            counters,
            rings,
            deep_copy,
            mut command,
            mut signals,
            ..
        } = self;
        let workers =
            options.workers.unwrap_or_else(|| sizing::workers(&options, rings.cpus().count()));
        let joins = options.join && rings.sizes.stack_copy > 0;
        let settings = Settings {
            symbol_paths: options.symbol_paths,
            inspector: Some(Arc::new(LiveInspector)),
            watcher: joins.then(|| Arc::new(Watcher::default()) as _),
            keep_failed: options.keep_failed,
        };
        let workers = Workers::start(workers, &settings)?;
        let (outbox, output) = output::start(
            Namer::new(&header, kernel, &settings, budget.stacks),
            sink,
            budget.queue,
        )?;
        let filter = if options.inherit {
            options.filter
        } else {
            without_newcomers(options.filter, &scope)
        };
        let (tracker, must_join) = (
            Tracker::new(ARCH, LiveSystem::new(), filter, &settings),
            joins && deep_copy.is_none(),
        );
        let drain = Drain::new(tracker, workers, outbox, deep_copy, options.include_self);
        let mut running = Running::new(&header, budget, scope, counters, rings, drain);
        running.must_join = must_join;

        let recorded = running.record(
            command.as_mut(),
            &mut signals,
            options.delay,
            options.duration,
            options.awaited,
        );
        let (mut drain, mut notices) = running.end(matches!(recorded, Ok((Stop::Ended, _))));
        notices.extend(tuning.restore());
        let (stop, elapsed) = match recorded {
            Ok(recorded) => recorded,
            Err(error) => {
                drop(output.join(drain.outbox, drain.time, || false));
                return Err(error);
            }
        };
        let mut aftermath = Aftermath { command, signals, patience: None, is_ended_by_us: false };
        if stop != Stop::Sink {
            aftermath.end_command();
        }
        drain.outbox.marks.push(Mark::Finished);
        let sink = output.join(drain.outbox, drain.time, || {
            aftermath.signals.read();
            aftermath.signals.is_impatient()
        });
        // If the disk is full, that is no reason to end the command.
        if stop == Stop::Sink && sink.is_ok() {
            aftermath.end_command();
        }
        let copied_deep = drain.deep_copy.map(|it| CopiedDeep {
            stacks: drain.workers.completed_by_pages(),
            bytes: it.written(),
        });
        Ok(Outcome {
            sink,
            stop,
            elapsed,
            stragglers: drain.stragglers,
            copied_deep,
            workers: drain.workers.count(),
            notices,
            aftermath,
        })
    }
}

/// New threads are still watched for their mappings, but they are not to appear.
fn without_newcomers(filter: Filter, scope: &Scope) -> Filter {
    let existing: foldhash::HashSet<u32> = match scope {
        Scope::Command(pid) => [*pid].into_iter().collect(),
        Scope::Tasks(_) => scope.processes().into_iter().flat_map(processes::threads).collect(),
        Scope::Cgroup(..) | Scope::User | Scope::Machine => return filter,
    };
    Box::new(move |thread: &Thread| existing.contains(&thread.tid) && filter(thread))
}

impl Aftermath {
    /// Passes on the signal that stopped the recording, or else sends SIGTERM.
    fn end_command(&mut self) {
        self.patience = Some(GRACE);
        match (&mut self.command, self.signals.stop()) {
            (Some(command), Some(StopSignal { signal, from_terminal: false })) => {
                _ = command.signal(signal)
            }
            (Some(command), None) => self.is_ended_by_us = command.signal(Signal::SIGTERM),
            _ => {}
        }
    }

    /// Waits for the command, and gives the status that ringtap should exit with. `Err` is the pid
    /// of a command that is left running.
    pub fn exit_status(mut self) -> Result<u8, u32> {
        let Some(mut command) = self.command else { return Ok(0) };
        let start = std::time::Instant::now();
        loop {
            self.signals.read();
            let gives_up = self.signals.is_impatient()
                || self.patience.map_or(self.signals.stop().is_some(), |it| start.elapsed() > it);
            match command.status() {
                // Ending the command is what was asked for, and no failure of the command's.
                Some(status) if self.is_ended_by_us && status == 128 + Signal::SIGTERM as u8 => {
                    return Ok(0);
                }
                Some(status) => return Ok(status),
                None if gives_up => return Err(command.pid()),
                None => self.signals.wait(Duration::from_millis(100)),
            }
        }
    }
}
