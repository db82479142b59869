//! A recording, from opening its events to finishing its output.

use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringtap_proto::record::MAX_STACK_COPY;
use ringtap_proto::{Header, Thread};
use ringtap_unwinder::{Filter, Kernel, Namer, Settings, Tracker};

use crate::bpf::{DeepCopy, Refusal};
use crate::collector::Collector;
use crate::command::Command;
use crate::counters::Counters;
use crate::drain::Drain;
use crate::inspector::LiveInspector;
use crate::machine::{self, ARCH};
use crate::processes::{self, LiveSystem};
use crate::rings::Rings;
use crate::running::Running;
use crate::signals::Signals;
use crate::target::Scope;
use crate::tune::Tuning;
use crate::watcher::Watcher;
use crate::workers::Workers;
use crate::{
    Aftermath, Budget, CopiedDeep, Error, Mark, Options, Recorded, Sink, Stop, Warning, kernel,
    output, sizing,
};

/// A recording whose events are open, and whose command has not started.
pub struct Session {
    header: Header,
    warnings: Vec<Warning>,
    pub(crate) notices: crate::compat::Notices,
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

impl Session {
    /// Opens everything that could be refused. From here on, this thread's signals are blocked.
    pub fn open(mut options: Options) -> Result<Self, Error> {
        let budget = Budget::new(options.max_memory)?;
        let cpus = machine::cpus("online")?;
        let present = machine::cpus("present")?;
        if let Some(&cpu) = options.cpus.iter().flatten().find(|cpu| !present.contains(cpu)) {
            return Err(Error::NoSuchCpu(cpu));
        }
        if options.cpus.as_ref().is_some_and(|chosen| !chosen.iter().any(|it| cpus.contains(it))) {
            return Err(Error::OfflineCpus);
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

        let mut warnings = Vec::new();
        let fastest =
            options.events.iter().filter_map(sizing::samples_per_second).max().unwrap_or(0);
        let tuning = options
            .tune
            .then(|| Tuning::apply(fastest, &mut warnings))
            .transpose()?
            .unwrap_or_default();
        warnings.extend(options.events.iter_mut().filter_map(sizing::limit_rate));

        let deep_ring = sizing::deep_copy_ring(cpus.len(), &budget).filter(|_| options.deep_copy);
        // Java's stacks are deep, and joining cannot follow an interpreter.
        let usual = sizing::DEFAULT_STACK_COPY;
        let needs_all = machine::is_android()
            && deep_ring.is_none_or(|size| DeepCopy::load(size, usual).is_err());
        let candidates = sizing::candidates(
            &options,
            cpus.len(),
            &budget,
            if needs_all { MAX_STACK_COPY } else { usual },
        )?;
        let rings = Rings::map(&cpus, options.cpus.as_deref(), &candidates, &mut warnings)?;
        let stack_copy = rings.sizes.stack_copy;
        let deep_ring = deep_ring.filter(|_| stack_copy > 0);
        let loaded = deep_ring.map(|size| DeepCopy::load(size, stack_copy));
        if let Some(Err(Refusal::Unsafe(cause))) = &loaded {
            warnings.push(Warning::DeepCopyUnsafe { cause: cause.clone() });
        }
        let (deep_copy, program) = loaded.and_then(Result::ok).unzip();
        let mut counters = Counters::new(&options, stack_copy, program);
        scope.open(&mut counters, &rings)?;

        let events = counters.granted(&rings, &mut warnings)?;
        let kernel = events.iter().any(|event| event.kernel).then(|| kernel::find(&mut warnings));
        warnings.extend(matches!(kernel, Some(None)).then_some(Warning::KernelUnnamed));
        warnings.extend((!processes::procfs_is_ours()).then_some(Warning::ForeignProcfs));
        warnings.dedup();
        let (clock, metadata) = (options.clock, options.metadata.clone());
        let header = Header { events, clock, metadata, ..machine::header(&present) };
        let kernel = kernel.flatten().unwrap_or_default();
        Ok(Self {
            header,
            warnings,
            notices: Default::default(),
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
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// How much memory the sink may use.
    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// Starts the command, and records until there is a reason to [`Stop`].
    pub fn record<S: Sink>(mut self, sink: S) -> Result<Recorded<S>, Error> {
        // The tuning stays in `self`, which is dropped after these.
        let Self { header, budget, options, scope, counters, rings, deep_copy, .. } = self;
        let workers =
            options.workers.unwrap_or_else(|| sizing::workers(&options, rings.cpus().count()));
        let joins = options.join && rings.sizes.stack_copy > 0;
        let settings = Settings {
            symbol_paths: options.symbol_paths,
            inspector: Some(Arc::new(LiveInspector)),
            watcher: joins.then(|| Arc::new(Watcher::new(deep_copy.is_some())) as _),
            keep_failed: options.keep_failed,
        };
        let workers = Workers::start(workers, &settings)?;
        let (outbox, output) = output::start(
            Namer::new(&header, self.kernel, &settings, budget.stacks),
            sink,
            budget.queue,
        )?;
        let filter = if options.inherit {
            options.filter
        } else {
            without_newcomers(options.filter, &scope)
        };
        let tracker = Tracker::new(ARCH, LiveSystem::new(), filter, &settings);
        let must_join = joins && deep_copy.is_none();
        let drain = Drain::new(tracker, workers, outbox, deep_copy, options.include_self);
        let mut collector = Collector::new(&header, scope, counters, rings, drain);

        let recorded = Running::new(&mut collector, &header, budget, must_join).record(
            self.command.as_mut(),
            &mut self.signals,
            options.delay,
            options.duration,
            options.awaited,
        );
        let (mut drain, mut warnings) = collector.end(matches!(recorded, Ok((Stop::Ended, _))));
        warnings.extend(self.tuning.restore());
        let (stop, elapsed) = match recorded {
            Ok(recorded) => recorded,
            Err(error) => {
                drop(output.join(drain.outbox, drain.time, || false));
                return Err(error);
            }
        };
        let mut aftermath = Aftermath::new(self.command, self.signals);
        if stop != Stop::Sink {
            aftermath.end_command();
        }
        drain.outbox.marks.push(Mark::Finished);
        let sink = output.join(drain.outbox, drain.time, || aftermath.is_impatient());
        // If the disk is full, that is no reason to end the command.
        if stop == Stop::Sink && sink.is_ok() {
            aftermath.end_command();
        }
        let copied_deep = drain.deep_copy.map(|it| CopiedDeep {
            stacks: drain.workers.completed_by_pages(),
            bytes: it.written(),
        });
        Ok(Recorded {
            sink,
            stop,
            elapsed,
            stragglers: drain.stragglers,
            copied_deep,
            workers: drain.workers.count(),
            warnings,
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
