use ringtap_proto::record::{Body, Mmap, RawSample, Record};
use ringtap_proto::{Arch, Change, Cut, Process, Verdict};

use crate::address_space::AddressSpace;
use crate::batch::{Batch, Item, Progress, UnnamedSample};
use crate::image::Images;
use crate::system::System;
use crate::tasks::{Log, ProcessState, Tasks};
use crate::unwind::{Patience, Snapshot, Trail, Walker, WouldWait};

/// The name of a process that was gone before anything was learnt about it.
const UNKNOWN: &str = "[unknown]";

/// Follows processes through their records, which must come in time order, and unwinds samples.
pub struct Tracker<S> {
    system: S,
    tasks: Tasks,
    images: Images,
    walker: Walker,
}

impl<S: System> Tracker<S> {
    /// A tracker that knows no process yet.
    pub fn new(arch: Arch, system: S) -> Self {
        Self {
            system,
            tasks: Tasks::default(),
            images: Images::default(),
            walker: Walker::new(arch),
        }
    }

    /// Applies a record of a mapping, a name, a start or an exit.
    pub fn side_band(&mut self, record: &Record<'_>, batch: &mut Batch) {
        let Record { pid, tid, time, .. } = *record;
        let log = &mut Log { time, batch };
        match record.body {
            Body::Mmap(ref mmap) => {
                self.known_process(pid, log);
                self.map(pid, mmap, time);
            }
            Body::Comm { name, exec } => {
                let name = String::from_utf8_lossy(name).into_owned();
                if exec {
                    self.tasks.exec(pid, name, log);
                } else {
                    self.known_process(pid, log).set_thread(tid, name, Change::Described, log);
                }
            }
            Body::Fork { parent_pid, parent_tid } => {
                self.known_process(parent_pid, log);
                self.tasks.fork((pid, tid), (parent_pid, parent_tid), log);
            }
            Body::Exit => self.tasks.exit(pid, tid, log),
            _ => {}
        }
    }

    /// Unwinds a sample of the header's event number `event`, and adds it to `batch`.
    pub fn sample(&mut self, record: &Record<'_>, event: usize, period: u64, batch: &mut Batch) {
        let Record { pid, tid, time, cpu, body: Body::Sample(ref sample), .. } = *record else {
            return;
        };
        let sampled = self.tasks.sampled(pid, tid).or_else(|| {
            self.meet_thread(pid, tid, &mut Log { time, batch });
            self.tasks.sampled(pid, tid)
        });
        let Some((thread, space)) = sampled else { return };

        let start = batch.addresses.len();
        let kernel_frames = kernel_frames(sample).count();
        let mut trail = Trail::new(&mut batch.addresses, self::kernel_frames(sample));
        let progress = match (self.unwind(pid, &space, sample, &mut trail), &sample.user) {
            (Ok(verdict), _) => Progress::Unwound { hash: trail.hash(), verdict },
            (Err(WouldWait), user) => {
                let user = user.unwrap_or_default();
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

    /// Adds a process that is about to run a program, so that nothing else need be known of it.
    pub fn expect(&mut self, pid: u32, parent: u32) {
        self.tasks.add(Process { pid, parent, name: UNKNOWN.to_owned() });
    }

    /// Reads every known process again, because records about them were lost.
    pub fn refresh(&mut self, time: u64, batch: &mut Batch) {
        let log = &mut Log { time, batch };
        for pid in self.tasks.processes.keys().copied().collect::<Vec<_>>() {
            if !self.read_process(pid, log) {
                self.tasks.end_process(pid, log);
            }
        }
    }

    /// Lets go of what is no longer needed at `time`. Call it now and then.
    pub fn sweep(&mut self, time: u64, batch: &mut Batch) {
        self.tasks.sweep(&mut Log { time, batch });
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
        if let Some(state) = self.tasks.processes.get_mut(&pid).filter(|it| it.is_loading) {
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

    fn map(&mut self, pid: u32, mmap: &Mmap<'_>, time: u64) {
        let found = self.system.find_file(mmap, time, &self.tasks.lineage(pid));
        let region = self.images.get(mmap, found).region(mmap);
        if let Some(state) = self.tasks.processes.get_mut(&pid) {
            state.space.insert(region);
        }
    }

    fn known_process(&mut self, pid: u32, log: &mut Log<'_>) -> &mut ProcessState {
        let is_known = self.tasks.processes.contains_key(&pid) || self.read_process(pid, log);
        let name = if is_known { String::new() } else { UNKNOWN.to_owned() };
        self.tasks.add(Process { pid, parent: 0, name })
    }

    fn meet_thread(&mut self, pid: u32, tid: u32, log: &mut Log<'_>) {
        let name = self.system.thread_name(pid, tid);
        let state = self.known_process(pid, log);
        let name = name.unwrap_or_else(|| state.process.name.clone());
        state.set_thread(tid, name, Change::Described, log);
    }

    /// Takes a process's names and mappings from the system. Returns whether it still runs.
    fn read_process(&mut self, pid: u32, log: &mut Log<'_>) -> bool {
        let Some(snapshot) = self.system.process(pid) else { return false };
        let state = self.tasks.add(Process { pid, parent: snapshot.parent, name: snapshot.name });
        for (tid, name) in snapshot.threads {
            state.set_thread(tid, name, Change::Described, log);
        }
        for mmap in &snapshot.mappings {
            self.map(pid, mmap, u64::MAX);
        }
        true
    }
}

/// The interrupted instruction, and then a place inside each call that led to it.
fn kernel_frames<'a>(sample: &RawSample<'a>) -> impl Iterator<Item = u64> + 'a {
    let leaf = sample.in_kernel.then(|| sample.kernel_chain.get(0).unwrap_or(sample.ip));
    leaf.into_iter().chain(sample.kernel_chain.iter().skip(1).map(|pc| pc.wrapping_sub(1)))
}
