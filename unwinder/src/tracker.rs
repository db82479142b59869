use std::sync::Arc;

use ringtap_proto::record::{Body, Record, Words};
use ringtap_proto::{Arch, Process, Thread, Verdict};

use crate::Settings;
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::job::Job;
use crate::off_cpu::Switch;
use crate::process_table::{ProcessTable, unknown_process};
use crate::system::{BlockedThread, System};
use crate::tasks::{Filter, Log};
use crate::unwind::{Position, Snapshot};

/// Follows processes through their records, which must come in time order.
pub struct Tracker<S> {
    arch: Arch,
    table: ProcessTable<S>,
    filter: Filter,
}

impl<S: System> Tracker<S> {
    /// A tracker that knows no process yet. It follows all, and reports those that pass `filter`.
    pub fn new(arch: Arch, system: S, filter: Filter, settings: &Settings) -> Self {
        Self { arch, table: ProcessTable::new(system, Arc::clone(&settings.symbol_paths)), filter }
    }

    /// Applies a record of a mapping, a name, a start or an exit.
    pub fn side_band(&mut self, record: &Record<'_>, batch: &mut Batch) {
        self.table.apply(record, &mut Log { time: record.time, batch, filter: &self.filter });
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
        let Record { pid, tid, time, cpu, body: Body::Sample(mut raw), .. } = *record else {
            return None;
        };
        let (table, log) = (&mut self.table, &mut Log { time, batch, filter: &self.filter });
        table.update_details(pid, log);
        let sampled = table.tasks.sampled(pid, tid).or_else(|| {
            table.meet_thread(pid, tid, log);
            table.tasks.sampled(pid, tid)
        });
        let (thread, space) = sampled.filter(|it| (self.filter)(&it.0))?;
        let state = table.tasks.processes.get_mut(&pid);
        let dump = state.as_ref().and_then(|state| state.generated.dump.clone());
        if let Some(state) = state.filter(|it| it.is_loading) {
            let pc = raw
                .user
                .map(|user| Position::sampled(self.arch, &user).pc)
                .or(raw.user_chain.get(0));
            state.is_loading = raw.in_kernel && pc.is_none_or(|pc| space.find(pc).is_none());
            if state.is_loading {
                (raw.user, raw.user_chain) = (None, Words::default()); // they are the old program's
            }
        }
        let progress = Progress::Unwound(Unwound {
            hash: 0,
            has_generated_code: false,
            verdict: Verdict::Whole,
            seam: None,
        });
        let sample = UnnamedSample {
            time,
            cpu,
            event,
            period,
            thread,
            space,
            addresses: 0..0,
            kernel_frames: 0,
            progress,
        };
        batch.items.push(Item::Reserved);
        Some(Job {
            raw,
            pages: Vec::new(),
            hollow: None,
            sample,
            place: batch.items.len() - 1,
            dump,
        })
    }

    /// Applies a record of a thread that comes onto a CPU or leaves it.
    pub fn switch(&mut self, record: &Record<'_>, batch: &mut Batch) {
        let direction = match record.body {
            Body::SwitchOut { preempted } => Switch::Out { preempted },
            _ => Switch::In,
        };
        // A thread that has ceased to be wanted must still end its interval.
        let is_wanted = |thread: &Thread| matches!(direction, Switch::In) || (self.filter)(thread);
        if let Some(thread) =
            self.table.tasks.living(record.pid, record.tid).filter(|it| is_wanted(it))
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
            batch.push_sample(sample);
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
}
