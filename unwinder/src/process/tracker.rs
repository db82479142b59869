//! The first stage: records go in, and changes to threads and samples to be unwound come out.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_proto::record::{Body, RawSample, Record, Words};
use ringtap_proto::{Arch, Event, Process, Sample, Shared, Thread};

use super::listed_modules::ListedModules;
use super::module_cache::ModuleCache;
use super::table::{Modules, ProcessTable, unknown_process};
use super::tasks::{EventLog, Filter};
use crate::address_space::AddressSpace;
use crate::batch::{Batch, ContextSwitch, Item, Switch, UnnamedSample, UserStack, Waking};
use crate::options::UnwindOptions;
use crate::registers::UnwindRegs;
use crate::runtime::cpython::{FrameChain, Library};
use crate::system::{BlockedThread, System};
use crate::unwind::UserCopy;
use crate::unwinder::Job;

/// Follows processes through their records, which must come in time order.
pub struct Tracker<S> {
    arch: Arch,
    /// Whether the samples have the registers of `arch`. Those of a file may be another's.
    pub(crate) knows_arch: bool,
    table: ProcessTable<S>,
    filter: Filter,
    /// The wanted threads that sleep, and have not been woken yet.
    asleep: HashSet<u32>,
    /// By tid: the wakers since the last sweep that are not in the table, and 0 for an interrupt.
    other_wakers: HashMap<u32, Shared<Thread>>,
}

impl<S: System> Tracker<S> {
    /// A tracker that knows no process yet. It follows all, and reports those that pass `filter`.
    pub fn with_options(arch: Arch, system: S, filter: Filter, options: &UnwindOptions) -> Self {
        let modules = Modules::Files(ModuleCache::new(Arc::clone(&options.symbol_paths)));
        Self {
            arch,
            knows_arch: true,
            table: ProcessTable::new(system, modules),
            filter,
            asleep: HashSet::default(),
            other_wakers: HashMap::default(),
        }
    }

    /// Makes it take modules from a recording of simpleperf's, and not from the system's files.
    pub(crate) fn use_listed_modules(&mut self, modules: ListedModules) {
        self.table.modules = Modules::Listed(modules);
    }

    /// With listed modules: maps the generated code at the `addresses` of a sample that is to follow.
    pub(crate) fn map_generated_code(
        &mut self,
        pid: u32,
        addresses: impl Iterator<Item = u64>,
        batch: &mut Batch,
    ) {
        if let Modules::Listed(modules) = &mut self.table.modules
            && let Some(state) = self.table.tasks.processes.get_mut(&pid)
        {
            modules.map_generated_code(state, addresses, batch);
        }
    }

    /// A thread that is alive or has just exited.
    pub(crate) fn thread(&mut self, pid: u32, tid: u32) -> Option<Shared<Thread>> {
        Some(self.table.tasks.sampled(pid, tid)?.0)
    }

    /// Applies a record of a mapping, a name, a start, an exit or a control group.
    pub fn side_band(&mut self, record: &Record<'_>, batch: &mut Batch) {
        self.table.apply(record, &mut EventLog { time: record.time, batch, filter: &self.filter });
    }

    /// Keeps a place in `batch` for a sample of the header's event number `event`, if it is wanted.
    /// The batch must not be passed on until an [`Unwinder`](crate::Unwinder) has delivered the job.
    pub fn sample<'a>(
        &mut self,
        record: &Record<'a>,
        event: usize,
        period: u64,
        batch: &mut Batch,
    ) -> Option<Job<'a>> {
        let Record { pid, tid, time, cpu, body: Body::Sample(raw), .. } = *record else {
            return None;
        };
        let log = &mut EventLog { time, batch, filter: &self.filter };
        let sampled = self.table.sampled((pid, tid), raw.cgroup, log);
        let (thread, space) = sampled.filter(|it| (self.filter)(&it.0))?;
        if let Some(stack) = record.guest_stack() {
            batch.push(Event::Sample(Sample::new(time, cpu, event, period, thread, stack)));
            return None;
        }
        self.table.limit_delay(space.max_delay());
        Some(self.job(raw, UnnamedSample::new(record, event, period, (thread, space)), batch))
    }

    /// Like [`Self::sample`], for a sample of `sched:sched_waking`. It is wanted if it wakes a wanted
    /// thread, whoever the waker is. The kernel may report it twice, and only the first counts.
    pub fn waking<'a>(
        &mut self,
        record: &Record<'a>,
        waking: Waking,
        batch: &mut Batch,
    ) -> Option<Job<'a>> {
        let Record { pid, tid, body: Body::Sample(mut raw), .. } = *record else { return None };
        if !self.asleep.remove(&waking.tid) {
            return None;
        }
        // An interrupt has nothing to do with the thread that it happens to run on.
        let (pid, tid) = if waking.in_hardirq { (0, 0) } else { (pid, tid) };
        if tid == 0 {
            (raw.user, raw.user_chain) = (None, Words::default());
        }
        let waker = self.table.tasks.sampled(pid, tid).unwrap_or_else(|| {
            let thread = self.other_wakers.entry(tid);
            let thread =
                thread.or_insert_with(|| Shared::new(self.table.unrecorded_thread(pid, tid)));
            (thread.clone(), AddressSpace::default())
        });
        let sample =
            UnnamedSample { waking: Some(waking), ..UnnamedSample::new(record, 0, 1, waker) };
        Some(self.job(raw, sample, batch))
    }

    fn job<'a>(
        &mut self,
        mut raw: RawSample<'a>,
        sample: UnnamedSample,
        batch: &mut Batch,
    ) -> Job<'a> {
        let space = &sample.space;
        let state = self.table.tasks.processes.get_mut(&sample.thread.process.pid);
        let verified_stacks = state.as_ref().and_then(|state| state.jit.verified_stacks.clone());
        if let Some(state) = state.filter(|it| it.is_loading) {
            let pc = raw
                .user
                .map(|user| UnwindRegs::sampled(self.arch, &user).pc)
                .or(raw.user_chain.get(0));
            state.is_loading =
                self.knows_arch && raw.in_kernel && pc.is_none_or(|pc| space.find(pc).is_none());
            if state.is_loading {
                (raw.user, raw.user_chain) = (None, Words::default()); // they are the old program's
            }
        }
        Job::new(raw, sample, verified_stacks, batch)
    }

    /// Applies a record of a thread that comes onto a CPU or leaves it.
    pub fn switch(&mut self, record: &Record<'_>, batch: &mut Batch) {
        let direction = match record.body {
            Body::SwitchOut { preempted } => Switch::Out { preempted },
            _ => Switch::In,
        };
        self.asleep.remove(&record.tid);
        // A thread that has ceased to be wanted must still end its interval.
        let is_wanted = |thread: &Thread| matches!(direction, Switch::In) || (self.filter)(thread);
        if let Some(thread) =
            self.table.tasks.living(record.pid, record.tid).filter(|it| is_wanted(it))
        {
            if matches!(direction, Switch::Out { preempted: false }) {
                self.asleep.insert(record.tid);
            }
            batch.items.push(Item::Switch(ContextSwitch {
                time: record.time,
                cpu: record.cpu,
                thread: thread.clone(),
                direction,
            }));
        }
    }

    /// Starts the interval of a thread that was asleep already at `time`. `read_stack` is asked for its
    /// stack if the thread is wanted, and `event` is the off-CPU event's number.
    pub fn already_asleep(
        &mut self,
        (pid, tid): (u32, u32),
        (time, event): (u64, usize),
        read_stack: impl FnOnce() -> Option<BlockedThread>,
        batch: &mut Batch,
    ) {
        let read_stack = || Some((read_stack()?, None));
        self.already_asleep_with_frames((pid, tid), (time, event), read_stack, batch);
    }

    /// The same, for a thread that may have Python's frames too.
    #[doc(hidden)]
    pub fn already_asleep_with_frames(
        &mut self,
        (pid, tid): (u32, u32),
        (time, event): (u64, usize),
        read_stack: impl FnOnce() -> Option<(BlockedThread, Option<FrameChain>)>,
        batch: &mut Batch,
    ) {
        let Some((thread, space)) =
            self.table.tasks.sampled(pid, tid).filter(|it| (self.filter)(&it.0))
        else {
            return;
        };
        self.asleep.insert(tid);
        if let Some((blocked, frame_chain)) = read_stack() {
            let isa = space.find(blocked.pc).map_or(self.arch.into(), |it| it.isa_on(self.arch));
            let copy = UserCopy::of_blocked(isa, blocked);
            let user =
                UserStack::Deferred(Box::new(copy.with_frame_chain(frame_chain.map(Arc::new))));
            let (thread, addresses) = (thread.clone(), 0..0);
            let sample = UnnamedSample {
                time,
                cpu: 0,
                event,
                period: 1,
                thread,
                space,
                addresses,
                kernel_frames: 0,
                user,
                waking: None,
            };
            batch.push_sample(sample);
        }
        batch.items.push(Item::Switch(ContextSwitch {
            time,
            cpu: 0,
            thread,
            direction: Switch::Out { preempted: false },
        }));
    }

    /// Adds a process that is about to run a program, so that nothing else need be known of it.
    pub fn expect(&mut self, pid: u32, parent: u32) {
        self.table.tasks.add(Process { parent, ..unknown_process(pid) });
    }

    /// Takes a running process's names and mappings from the system.
    pub fn attach(&mut self, pid: u32, time: u64, batch: &mut Batch) {
        self.table.read_process(pid, &mut EventLog { time, batch, filter: &self.filter });
    }

    /// The processes that are known to run.
    pub fn processes(&self) -> Vec<u32> {
        self.table.tasks.processes.keys().copied().collect()
    }

    /// The living threads of a process that pass the filter.
    pub fn recorded_threads(&self, pid: u32) -> Vec<u32> {
        let threads = self.table.tasks.processes.get(&pid).into_iter().flat_map(|it| &it.threads);
        threads.filter(|(_, thread)| (self.filter)(thread)).map(|(tid, _)| *tid).collect()
    }

    /// The interpreter that a running process has loaded, if that is CPython.
    #[doc(hidden)]
    pub fn cpython(&self, pid: u32) -> Option<Library> {
        let library = self.table.tasks.processes.get(&pid)?.jit.runtime.as_ref()?;
        library.runtime?.runtime.is_read_at_sample().then(|| Library(library.clone()))
    }

    /// Whether any running process passes `test`.
    pub fn has_process(&self, test: impl Fn(&Process) -> bool) -> bool {
        self.table.tasks.processes.values().any(|state| test(&state.process))
    }

    /// Whether any running process has generated code, whose names it may write only when it exits.
    pub fn has_generated_code(&self) -> bool {
        self.table.tasks.processes.values().any(|state| state.jit.has_generated_code)
    }

    /// How many nanoseconds samples may take to reach the [`PostProcessor`](crate::PostProcessor), if
    /// a language runtime that needs them soon has been loaded or sampled since the last call.
    pub fn take_max_delay(&mut self) -> Option<u64> {
        self.table.max_delay.take()
    }

    /// Reads the details of new processes, while they still run. Call it after each run of records.
    pub fn settle(&mut self, time: u64, batch: &mut Batch) {
        self.table.settle(&mut EventLog { time, batch, filter: &self.filter });
    }

    /// Lets go of what is no longer needed at `time`. Call it now and then.
    pub fn sweep(&mut self, time: u64, batch: &mut Batch) {
        self.other_wakers.clear();
        self.table.sweep(&mut EventLog { time, batch, filter: &self.filter });
    }
}
