use ringtap_proto::record::{Body, RawSample, Record};
use ringtap_proto::{Arch, Cut, Process, Verdict};

use crate::address_space::AddressSpace;
use crate::batch::{Batch, Item, Progress, UnnamedSample};
use crate::off_cpu::Switch;
use crate::process_table::{ProcessTable, unknown_process};
use crate::system::{BlockedThread, System};
use crate::tasks::{Filter, Log};
use crate::unwind::{Patience, Snapshot, Trail, Walker, WouldWait};

/// Follows processes through their records, which must come in time order, and unwinds samples.
pub struct Tracker<S> {
    arch: Arch,
    table: ProcessTable<S>,
    filter: Filter,
    walker: Walker,
}

impl<S: System> Tracker<S> {
    /// A tracker that knows no process yet. It follows all, and reports those that pass `filter`.
    pub fn new(arch: Arch, system: S, filter: Filter) -> Self {
        Self { arch, table: ProcessTable::new(system), filter, walker: Walker::new(arch) }
    }

    /// Applies a record of a mapping, a name, a start or an exit.
    pub fn side_band(&mut self, record: &Record<'_>, batch: &mut Batch) {
        self.table.apply(record, &mut Log { time: record.time, batch, filter: &self.filter });
    }

    /// Unwinds a sample of the header's event number `event`, and adds it to `batch`.
    pub fn sample(&mut self, record: &Record<'_>, event: usize, period: u64, batch: &mut Batch) {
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
        let progress = match self.unwind(pid, &space, sample, &mut trail) {
            Ok(verdict) => Progress::Unwound { hash: trail.hash(), verdict },
            Err(WouldWait) => {
                let user = sample.user.unwrap_or_default();
                batch.addresses.truncate(start + kernel_frames);
                batch.snapshot_bytes += user.stack.len();
                Progress::Deferred(Box::new(Snapshot::new(&user)))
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
        trail: &mut Trail<'_>,
    ) -> Result<Verdict, WouldWait> {
        let pc = sample.user.map(|user| self.walker.pc(&user)).or(sample.user_chain.get(0));
        let Some(pc) = pc else {
            if sample.in_kernel {
                return Ok(Verdict::Whole); // the thread has no user mode
            }
            trail.push(sample.ip, space.find(sample.ip));
            return Ok(Verdict::Cut(Cut::StackUnreadable));
        };
        if let Some(state) = self.table.tasks.processes.get_mut(&pid).filter(|it| it.is_loading) {
            if sample.in_kernel && space.find(pc).is_none() {
                return Ok(Verdict::Whole); // the old program is gone, and the new has not begun
            }
            state.is_loading = false;
        }
        match &sample.user {
            Some(user) => self.walker.walk(space, user, Patience::None, trail),
            None => Ok(self.walker.check(space, sample.user_chain, trail)),
        }
    }
}

/// The interrupted instruction, and then a place inside each call that led to it.
fn kernel_frames<'a>(sample: &RawSample<'a>) -> impl Iterator<Item = u64> + 'a {
    let leaf = sample.in_kernel.then(|| sample.kernel_chain.get(0).unwrap_or(sample.ip));
    leaf.into_iter().chain(sample.kernel_chain.iter().skip(1).map(|pc| pc.wrapping_sub(1)))
}
