//! A recording, from opening its events to finishing its output.

use std::io;
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use ringtap_proto::record::MAX_STACK_COPY;
use ringtap_proto::{EventType, Header, Thread};
use ringtap_unwinder::{Filter, Kernel, PostProcessor, Stepper, Tracker, UnwindOptions};

use crate::attacher::Attacher;
use crate::bpf::{DeepCopy, Obstacle};
use crate::budget::{Budget, LockableMemory};
use crate::child::ChildHandle;
use crate::command::Command;
use crate::control::{Control, StopHandle};
use crate::cpu_time::CpuTime;
use crate::error::Error;
use crate::event_loop::{EventLoop, Schedule};
use crate::event_set::EventSet;
use crate::files::DescriptorShortage;
use crate::inspector::LiveInspector;
use crate::live_system::LiveSystem;
use crate::machine::{self, ARCH};
use crate::options::{Options, Target};
use crate::outcome::{LargerRings, Recorded, Stop};
use crate::output::OutputThread;
use crate::pipeline::Pipeline;
use crate::privilege::{Capability, Privilege};
use crate::python::{Method, PythonProcesses, Stops};
use crate::rings::Rings;
use crate::scope::Scope;
use crate::sink::{Mark, Sink};
use crate::sys::bpf::Program;
use crate::tune::{RateLimit, Tuning};
use crate::wakers::WakingTracepoint;
use crate::warning::Warning;
use crate::watcher::Watcher;
use crate::workers::Workers;
use crate::{cpus, go, kernel, processes, queue, sizing, sys};

/// A recording whose events are open but not yet enabled, and whose command has not started.
pub struct Session {
    header: Header,
    warnings: Vec<Warning>,
    budget: Budget,
    options: Options,
    kernel: Kernel,
    scope: Scope,
    events: EventSet,
    larger_rings: LargerRings,
    deep_copy: Option<DeepCopy>,
    /// Why some event does without the deep copy, although it is wanted.
    obstacle: Option<Obstacle>,
    stepper: Stepper,
    may_stop_threads: bool,
    host: Host,
    /// It comes last, because it must be dropped after the events.
    tuning: Tuning,
}

/// How a session relates to the process that it runs in.
struct Host {
    command: Option<Command>,
    control: Control,
    /// Whether the process has other work, so that its memory is not ours to judge, and it will
    /// not exit right after the recording.
    is_embedded: bool,
}

impl Session {
    /// Opens everything that the kernel could refuse, for a process that does nothing but record.
    ///
    /// The session takes over the process. It blocks SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGCHLD and
    /// SIGXFSZ in this thread, raises `RLIMIT_NOFILE`, and stops if the process uses too much memory.
    pub fn open(options: Options) -> Result<Self, Error> {
        let budget = check_options(&options)?;
        // The command is forked first, so that it inherits neither the signal mask nor the limit.
        let command = match &options.command[..] {
            [] => None,
            arguments => Some(Command::fork(arguments, options.divert_stdout)?),
        };
        let control = Control::by_signals(options.exit_with_parent)
            .map_err(Error::system("block signals"))?;
        if let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE) {
            let _ = setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit);
        }
        Self::open_in(Host { command, control, is_embedded: false }, options, budget)
    }

    /// Like [`Self::open`], but for a process that has other work. The session leaves the process's
    /// signals and limits alone, and `stop` ends it. Its threads have exited when
    /// [`Self::record`] returns.
    ///
    /// Call both on a thread of their own, because recording raises that thread's priority.
    /// [`Options::command`] and [`Options::exit_with_parent`] need signals, and are refused.
    pub fn open_embedded(options: Options, stop: StopHandle) -> Result<Self, Error> {
        if !options.command.is_empty() || options.exit_with_parent {
            let action = "follow a command or a parent from an embedded session";
            return Err(Error::system(action)(io::ErrorKind::Unsupported));
        }
        let budget = check_options(&options)?;
        let host = Host { command: None, control: Control::by_handle(stop), is_embedded: true };
        Self::open_in(host, options, budget)
    }

    fn open_in(host: Host, mut options: Options, mut budget: Budget) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let command_pid = host.command.as_ref().map(Command::pid);
        let mut scope = Scope::resolve(&options.target, command_pid, &mut warnings)?;
        let tuning = if options.tune {
            let rates = options.events.iter().filter_map(sizing::samples_per_second);
            Tuning::apply(rates.max().unwrap_or(0), &mut warnings)?
        } else {
            Tuning::default()
        };
        warnings.extend(options.events.iter_mut().filter_map(sizing::limit_rate));

        let (rings, larger_rings) = map_rings(&options, &budget, host.is_embedded, &mut warnings)?;
        let loaded = (options.deep_copy && rings.stack_copy() > 0)
            .then(|| load_deep_copy(&options, &budget, rings.cpus().count(), rings.stack_copy()));
        let obstacle = loaded.as_ref().and_then(|loaded| {
            let of_events = || options.events.iter().find_map(Obstacle::of_event);
            loaded.as_ref().err().cloned().or_else(of_events)
        });
        // Only a user who may use BPF at all is warned of the risk.
        if let Some(Obstacle::Unsafe(cause)) = &obstacle
            && Privilege::own().has(Capability::Bpf)
        {
            warnings.push(Warning::DeepCopyUnsafe { cause: cause.clone() });
        }
        let (deep_copy, program) = loaded.and_then(Result::ok).unzip();
        budget.mapped_rings = rings.bytes() + deep_copy.as_ref().map_or(0, DeepCopy::ring_size);
        // An embedded session's profile has no use for wakers.
        let wants_wakers = !host.is_embedded && options.events.iter().any(EventType::is_off_cpu);
        let wakers = wants_wakers.then(WakingTracepoint::find).and_then(Result::ok);
        let mut events =
            EventSet::new(&options, scope.cpu_wide_subject().is_none(), rings, program, wakers);
        let lacks_deep_copy = deep_copy.is_none() || obstacle.is_some();
        if lacks_deep_copy && go::is_target(&options.command, &scope) {
            events.include_user_chains();
        }
        scope.open_events(&mut events, &mut warnings)?;
        let granted = events.granted(&mut warnings)?;

        let samples_kernel = granted.iter().any(|event| event.kernel);
        let kernel = if samples_kernel { find_kernel(&mut warnings) } else { Kernel::default() };
        if !processes::procfs_is_ours() {
            warnings.push(Warning::ForeignProcfs);
        }
        warnings.dedup();
        let header = Header {
            events: granted,
            clock: options.clock,
            metadata: options.metadata.clone(),
            ..machine::header(&cpus::present()?)
        };
        Ok(Self {
            header,
            warnings,
            budget,
            options,
            kernel,
            scope,
            events,
            larger_rings,
            deep_copy,
            obstacle,
            stepper: Stepper::default(),
            may_stop_threads: false,
            host,
            tuning,
        })
    }

    /// The pids of the descendants of a [`Target::Tasks`](crate::Target::Tasks)'s processes that are
    /// running already, and will not be recorded.
    pub fn unrecorded_descendants(&self) -> Vec<u32> {
        self.scope.unchosen_descendants()
    }

    /// Adds those descendants to the target. Any that cannot be added are in [`Self::warnings`].
    pub fn attach_descendants(&mut self) {
        let failures = self.scope.attach_listed(Scope::unchosen_descendants, &mut self.events);
        self.warnings.extend(Warning::not_attached(&failures));
    }

    /// The header of the recording that will be made.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The ways in which the recording will differ from what the options asked for.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// How much memory the sink may use.
    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// Chooses what takes the ordinary steps of unwinding. By default, that is framehop.
    pub fn set_stepper(&mut self, stepper: Stepper) {
        self.stepper = stepper;
    }

    /// Allows it to stop each thread that runs Python at each of its samples, where BPF cannot read
    /// Python's frames. It then traces those threads, and takes over SIGURG in this process. Unless it
    /// runs the target itself, it ignores SIGTSTP and SIGTTOU too. An embedded session is refused.
    pub fn allow_stop_at_sample(&mut self) -> Result<(), Error> {
        if self.host.is_embedded {
            let action = "stop threads from an embedded session";
            return Err(Error::system(action)(io::ErrorKind::Unsupported));
        }
        self.may_stop_threads = true;
        Ok(())
    }

    fn python_method(&self) -> Result<Method, Error> {
        let has_stack = self.events.rings().stack_copy() > 0;
        let lacks_bpf = self.deep_copy.is_none() || self.obstacle.is_some();
        if self.may_stop_threads && lacks_bpf && has_stack {
            let target = &self.options.target;
            // Ctrl-Z suspends a command along with us, and the shell waits for both.
            sys::ptrace::prepare_for_tracing(*target == Target::Command)
                .map_err(Error::system("set its signals up"))?;
            let has_tids = matches!(target, Target::Tasks { tids, .. } if !tids.is_empty());
            let is_chosen = matches!(target, Target::Command | Target::Tasks { .. });
            return Ok(Method::Stops(Stops::new(!has_tids, is_chosen)));
        }
        let offer = "--stop-at-sample reads them by pausing the thread";
        let cause = |event| {
            let of_session = || self.obstacle.clone().filter(|_| self.deep_copy.is_none());
            Some(match Obstacle::of_event(event).or_else(of_session) {
                _ if !has_stack => {
                    "they need a copy of the stack; leave out --call-graph fp".to_owned()
                }
                _ if !self.options.deep_copy => format!("--no-deep-copy turns BPF off; {offer}"),
                obstacle => format!("reading them with BPF needs {}; {offer}", obstacle?.need()),
            })
        };
        Ok(Method::Bpf(self.options.events.iter().map(cause).collect()))
    }

    /// Starts the command, and records on this thread until there is a reason to [`Stop`].
    pub fn record<S: Sink>(mut self, sink: S) -> Result<Recorded<S>, Error> {
        let python = PythonProcesses::new(self.python_method()?);
        // The tuning stays in `self`, so that an early return drops it after the events.
        let Self { header, budget, options, kernel, scope, events, deep_copy, mut host, .. } = self;
        let descriptor_shortage = DescriptorShortage::from_now();
        let rate_limit = RateLimit::now(&header.events);
        let stack_copy = events.rings().stack_copy();
        let stitches_stacks = options.join && stack_copy > 0;
        let mut unwind = unwind_options(&options, stitches_stacks, deep_copy.is_some());
        unwind.stepper = self.stepper;

        let workers =
            Workers::start(sizing::workers(&options, events.rings().cpus().count()), &unwind)?;
        let (producer, consumer) = queue::queue(budget.queue);
        let post_processor = PostProcessor::new(&header, kernel, &unwind, budget.stacks);
        let output = OutputThread::spawn(consumer, post_processor, sink, budget.ceiling.is_some())?;

        let cpu_time = CpuTime::new(&options, &scope, &header.events);
        let schedule = Schedule {
            delay: options.delay,
            duration: options.duration,
            awaited: options.awaited,
            enforced_budget: (!host.is_embedded).then_some(budget),
            depends_on_joining: stitches_stacks && deep_copy.is_none(),
        };
        let filter = if options.inherit {
            options.filter
        } else {
            existing_threads_only(options.filter, &scope)
        };
        let system = LiveSystem::new(budget.file_copies);
        let tracker = Tracker::with_options(ARCH, system, filter, &unwind);
        let pipeline = Pipeline::new(
            tracker,
            workers,
            producer,
            deep_copy,
            python,
            cpu_time,
            options.include_self,
        );
        let attacher = Attacher::new(scope, &header, &events, options.include_self);
        let mut event_loop = EventLoop::new(events, pipeline, attacher, &header, schedule);

        let result = event_loop.run(host.command.as_mut(), &mut host.control);
        let stop = result.as_ref().ok().map(|(stop, _)| *stop);
        let deadline = event_loop.deadline();
        let (drained, mut warnings) = event_loop.finish(stop);
        if descriptor_shortage.has_occurred() {
            warnings.push(Warning::NoDescriptors);
        }
        warnings.extend(rate_limit.and_then(RateLimit::warn_if_lowered));
        warnings.extend(self.tuning.restore());

        let mut child = ChildHandle::new(host.command, host.control, deadline);
        let sink = finish_output(
            &output,
            drained.queue,
            drained.time,
            stop,
            drained.has_generated_code,
            &mut child,
        );
        if host.is_embedded {
            output.join();
        }
        let (stop, elapsed) = match result {
            Ok(ending) => ending,
            // Our exit could take the command with it, as it does if we are a container's init.
            Err(error) => {
                let _ = child.exit_status();
                return Err(error);
            }
        };
        Ok(Recorded {
            sink,
            stop,
            elapsed,
            out_of_order: drained.out_of_order,
            deep_copy: drained.deep_copy,
            skipped_copies: drained.skipped_copies,
            deep_copy_needs: self.obstacle.map(|it| it.need()),
            stack_copy,
            larger_rings: self.larger_rings,
            workers: drained.workers,
            warnings,
            child,
        })
    }
}

/// Makes the checks that need nothing opened, and divides the memory.
fn check_options(options: &Options) -> Result<Budget, Error> {
    let budget = Budget::new(options.max_memory)?;
    if let Some(chosen) = &options.cpus {
        cpus::check_choice(chosen)?;
    }
    Ok(budget)
}

/// Maps the best rings that the limits allow, and tells which larger ones could be asked for.
fn map_rings(
    options: &Options,
    budget: &Budget,
    is_embedded: bool,
    warnings: &mut Vec<Warning>,
) -> Result<(Rings, LargerRings), Error> {
    let online = cpus::online()?;
    // Java's stacks are deep, and joining cannot follow an interpreter. So on Android, without a
    // deep copy, the kernel copies as much of each stack as it can.
    let lacks_deep_copy = || {
        !options.deep_copy
            || load_deep_copy(options, budget, online.len(), sizing::DEFAULT_STACK_COPY).is_err()
    };
    let best_stack_copy = if machine::is_android() && lacks_deep_copy() {
        MAX_STACK_COPY
    } else {
        sizing::DEFAULT_STACK_COPY
    };
    let candidates = sizing::candidates(options, online.len(), budget, best_stack_copy)?;
    let lockable = LockableMemory::now(online.len());
    let limit = lockable.filter(|_| is_embedded).map(LockableMemory::for_embedded_session);
    let rings = Rings::map(&online, options.cpus.as_deref(), &candidates, limit, warnings)?;

    // A refusal tells more than the limits do: other recordings may hold a part of them.
    let sizes = rings.sizes();
    let was_refused = candidates.first().is_some_and(|best| best.sample_ring > sizes.sample_ring);
    let lockable = if was_refused { 0 } else { lockable.map_or(usize::MAX, LockableMemory::total) };
    let larger =
        sizing::larger_rings(sizes, options, online.len(), budget, best_stack_copy, lockable);
    Ok((rings, larger))
}

/// Loads the deep copy, if any of the events can have it.
fn load_deep_copy(
    options: &Options,
    budget: &Budget,
    cpus: usize,
    stack_copy: u32,
) -> Result<(DeepCopy, Program), Obstacle> {
    let of_all_events: Option<Vec<_>> = options.events.iter().map(Obstacle::of_event).collect();
    if let Some(obstacle) = of_all_events.and_then(|it| it.into_iter().next()) {
        return Err(obstacle);
    }
    DeepCopy::load(sizing::deep_copy_ring(cpus, budget).ok_or(Obstacle::LowCeiling)?, stack_copy)
}

fn find_kernel(warnings: &mut Vec<Warning>) -> Kernel {
    kernel::find(warnings).unwrap_or_else(|| {
        warnings.push(Warning::KernelUnnamed);
        Kernel::default()
    })
}

fn unwind_options(options: &Options, stitches_stacks: bool, has_deep_copy: bool) -> UnwindOptions {
    let mut unwind = UnwindOptions::default();
    unwind.symbol_paths = Arc::clone(&options.symbol_paths);
    unwind.inspector = Some(Arc::new(LiveInspector { watcher: Watcher::new(has_deep_copy) }));
    unwind.stitch_stacks = stitches_stacks;
    unwind.keep_failed = options.keep_failed;
    unwind
}

/// Narrows `filter` to the threads that exist now. Later ones still inherit the side-band event,
/// because they may map code that a sampled thread runs, but they must not appear in the recording.
fn existing_threads_only(filter: Filter, scope: &Scope) -> Filter {
    let existing: foldhash::HashSet<u32> = match scope {
        Scope::Command(pid) => [*pid].into_iter().collect(),
        Scope::Tasks(_) => scope.processes().into_iter().flat_map(processes::threads).collect(),
        Scope::Cgroup(..) | Scope::User | Scope::Machine => return filter,
    };
    Box::new(move |thread: &Thread| existing.contains(&thread.tid) && filter(thread))
}

/// Has the sink complete its files, and ends the command if that is due. If the recording failed,
/// `stop` is `None`, and the files are left unfinished.
fn finish_output<S: Sink>(
    output: &OutputThread<S>,
    mut queue: queue::Producer,
    time: u64,
    stop: Option<Stop>,
    has_generated_code: bool,
    child: &mut ChildHandle,
) -> Result<S, Error> {
    let Some(stop) = stop else { return output.finish(queue, time, || false) };
    child.poll();
    // A JVM writes its perf map as it exits.
    if has_generated_code {
        child.wait_if_ending();
    }
    queue.mark(Mark::Finished);
    let sink = output.finish(queue, time, || child.poll());
    // A sink that has had enough ends the command. One that failed, as on a full disk, does not.
    if stop == Stop::Sink && sink.is_ok() {
        child.terminate();
    }
    sink
}
