use std::sync::Arc;

use ringtap_proto::record::{Body, RawSample, Record};
use ringtap_proto::{Arch, Cut, Process, Verdict};

use crate::Settings;
use crate::address_space::AddressSpace;
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::failure::Quota;
use crate::off_cpu::Switch;
use crate::process_table::{ProcessTable, unknown_process};
use crate::system::{BlockedThread, StackWatcher, System};
use crate::tasks::{Filter, Log};
use crate::unwind::{
    Ending, Memory, Patience, Position, Scene, Snapshot, StackPage, Trail, Walker, WouldWait,
};

/// Follows processes through their records, which must come in time order, and unwinds samples.
pub struct Tracker<S> {
    arch: Arch,
    table: ProcessTable<S>,
    filter: Filter,
    walker: Walker,
    watcher: Option<Arc<dyn StackWatcher>>,
    quota: Quota,
    /// How many stacks were whole thanks to pages beyond the kernel's copy.
    pub completed_by_pages: u64,
}

impl<S: System> Tracker<S> {
    /// A tracker that knows no process yet. It follows all, and reports those that pass `filter`.
    pub fn new(arch: Arch, system: S, filter: Filter, settings: &Settings) -> Self {
        Self {
            arch,
            table: ProcessTable::new(system, Arc::clone(&settings.symbol_paths)),
            filter,
            walker: Walker::new(arch),
            watcher: settings.watcher.clone(),
            quota: Quota::new(settings),
            completed_by_pages: 0,
        }
    }

    /// Applies a record of a mapping, a name, a start or an exit.
    pub fn side_band(&mut self, record: &Record<'_>, batch: &mut Batch) {
        self.table.apply(record, &mut Log { time: record.time, batch, filter: &self.filter });
    }

    /// Unwinds a sample of the header's event number `event`, and adds it to `batch`.
    /// `pages` are more of its stack, in the order of their addresses.
    pub fn sample(
        &mut self,
        record: &Record<'_>,
        event: usize,
        period: u64,
        pages: &[StackPage<&[u8]>],
        batch: &mut Batch,
    ) {
        let Record { pid, tid, time, cpu, body: Body::Sample(ref sample), .. } = *record else {
            return;
        };
        let (table, log) = (&mut self.table, &mut Log { time, batch, filter: &self.filter });
        table.update_details(pid, log);
        let sampled = table.tasks.sampled(pid, tid).or_else(|| {
            table.meet_thread(pid, tid, log);
            table.tasks.sampled(pid, tid)
        });
        let Some((thread, space)) = sampled.filter(|it| (self.filter)(&it.0)) else { return };

        let start = batch.addresses.len();
        let mut trail = Trail::new(&mut batch.addresses, kernel_frames(sample));
        let kernel_frames = kernel_frames(sample).count();
        let progress = match self.unwind(pid, &space, sample, pages, &mut trail) {
            Ok(ending) => {
                if let (Some(watcher), Some(seam)) = (&self.watcher, &ending.seam) {
                    watcher.watch(tid, seam.inner.sp);
                }
                Progress::Unwound(Unwound::new(&trail, ending))
            }
            Err(WouldWait) => {
                trail.rewind();
                let snapshot = Snapshot::new(&sample.user.unwrap_or_default(), pages);
                batch.snapshot_bytes += snapshot.size();
                Progress::Deferred(Box::new(snapshot))
            }
        };
        let addresses = start..batch.addresses.len();
        let sample = UnnamedSample {
            time,
            cpu,
            event,
            period,
            thread,
            space,
            addresses,
            kernel_frames,
            progress,
        };
        batch.items.push(Item::Sample(sample));
    }

    /// Applies a record of a thread that comes onto a CPU or leaves it.
    pub fn switch(&mut self, record: &Record<'_>, batch: &mut Batch) {
        let direction = match record.body {
            Body::SwitchOut { preempted } => Switch::Out { preempted },
            _ => Switch::In,
        };
        if let Some(thread) =
            self.table.tasks.living(record.pid, record.tid).filter(|it| (self.filter)(it))
        {
            batch.items.push(Item::Switch {
                time: record.time,
                cpu: record.cpu,
                thread: thread.clone(),
                direction,
            });
        }
    }

    /// Starts the interval of a thread that was asleep already at `time`. `look` is asked for its
    /// stack if the thread is wanted, and `event` is the off-CPU event's number.
    pub fn already_asleep(
        &mut self,
        (pid, tid): (u32, u32),
        (time, event): (u64, usize),
        look: impl FnOnce() -> Option<BlockedThread>,
        batch: &mut Batch,
    ) {
        let Some((thread, space)) =
            self.table.tasks.sampled(pid, tid).filter(|it| (self.filter)(&it.0))
        else {
            return;
        };
        if let Some(blocked) = look() {
            batch.snapshot_bytes += blocked.stack.len();
            let progress = Progress::Deferred(Box::new(Snapshot::of_blocked(self.arch, blocked)));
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
                progress,
            };
            batch.items.push(Item::Sample(sample));
        }
        batch.items.push(Item::Switch {
            time,
            cpu: 0,
            thread,
            direction: Switch::Out { preempted: false },
        });
    }

    /// Adds a process that is about to run a program, so that nothing else need be known of it.
    pub fn expect(&mut self, pid: u32, parent: u32) {
        self.table.tasks.add(Process { parent, ..unknown_process(pid) });
    }

    /// Takes a running process's names and mappings from the system.
    pub fn attach(&mut self, pid: u32, time: u64, batch: &mut Batch) {
        self.table.read_process(pid, &mut Log { time, batch, filter: &self.filter });
    }

    /// The processes that are known to run.
    pub fn processes(&self) -> Vec<u32> {
        self.table.tasks.processes.keys().copied().collect()
    }

    /// Whether any of those passes `test`.
    pub fn has_process(&self, test: impl Fn(&Process) -> bool) -> bool {
        self.table.tasks.processes.values().any(|state| test(&state.process))
    }

    /// Reads the details of new processes, while they still run. Call it after each run of records.
    pub fn settle(&mut self, time: u64, batch: &mut Batch) {
        self.table.settle(&mut Log { time, batch, filter: &self.filter });
    }

    /// Lets go of what is no longer needed at `time`. Call it now and then.
    pub fn sweep(&mut self, time: u64, batch: &mut Batch) {
        self.table.sweep(&mut Log { time, batch, filter: &self.filter });
    }

    fn unwind(
        &mut self,
        pid: u32,
        space: &AddressSpace,
        sample: &RawSample<'_>,
        pages: &[StackPage<&[u8]>],
        trail: &mut Trail<'_>,
    ) -> Result<Ending, WouldWait> {
        let pc = sample
            .user
            .map(|user| Position::sampled(self.arch, &user).pc)
            .or(sample.user_chain.get(0));
        let Some(pc) = pc else {
            if sample.in_kernel {
                return Ok(Verdict::Whole.into()); // the thread has no user mode
            }
            trail.push(sample.ip, space.find(sample.ip));
            return Ok(Verdict::Cut(Cut::StackUnreadable).into());
        };
        let state = self.table.tasks.processes.get_mut(&pid);
        let has_dump = state.as_ref().is_some_and(|state| state.generated.has_dump);
        if let Some(state) = state.filter(|it| it.is_loading) {
            if sample.in_kernel && space.find(pc).is_none() {
                return Ok(Verdict::Whole.into()); // the old program is gone, and the new has not begun
            }
            state.is_loading = false;
        }
        let Some(user) = &sample.user else {
            return Ok(self.walker.check(space, sample.user_chain, trail).into());
        };
        let scene = Scene {
            space,
            memory: Memory::new(self.arch, user, &pages),
            jit: None,
            patience: Patience::None,
        };
        let ending = self.walker.walk(&scene, user, trail)?;
        // Only the namer reads a jitdump's unwind records, and keeps failures.
        if has_dump && trail.has_generated_code || self.quota.claim(ending.verdict).is_some() {
            return Err(WouldWait);
        }
        self.completed_by_pages +=
            u64::from(ending.verdict == Verdict::Whole && scene.memory.has_used_pages.get());
        Ok(ending)
    }
}

/// The interrupted instruction, and then a place inside each call that led to it.
fn kernel_frames<'a>(sample: &RawSample<'a>) -> impl Iterator<Item = u64> + 'a {
    let leaf = sample.in_kernel.then(|| sample.kernel_chain.get(0).unwrap_or(sample.ip));
    leaf.into_iter().chain(sample.kernel_chain.iter().skip(1).map(|pc| pc.wrapping_sub(1)))
}
