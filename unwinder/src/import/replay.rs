//! The recorded machine, as far as its records have been read.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use ringtap_proto::perf_data::{Entry, Weight};
use ringtap_proto::record::{Body, Mmap, RawSample, Record};
use ringtap_proto::{Change, Event, EventType, Header, Image, Loss, Process, Shared, Thread};

use super::stacks::Tracer;
use super::{Images, NO_PID};
use crate::address_space::{AddressSpace, Region};
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::image::Code;
use crate::jit::Note;
use crate::off_cpu::Switch;
use crate::process_table::{announced_note, unknown_process};
use crate::tasks::{Filter, Log, ProcessState, Tasks};
use crate::unwind::{Snapshot, Trail};

const SWEEP_INTERVAL_NS: u64 = 1_000_000_000;

pub struct Replay {
    pub batch: Batch,
    pub time: u64,
    /// From the file's clock to the monotonic one.
    clock_offset: u64,
    off_cpu_event: Option<usize>,
    tasks: Tasks,
    swept_at: u64,
    everything: Filter,
    images: Images,
    tracer: Tracer,
    cgroups: HashMap<u64, String>,
    /// By tid.
    away: HashMap<u32, Departure>,
    /// By pid: the mappings of a process that is in the middle of an `exec`.
    replaced: HashMap<u32, AddressSpace>,
    /// By pid: see [`ListedImages::symbol_map`](super::ListedImages::symbol_map).
    symbol_maps: HashMap<u32, Option<Arc<Code>>>,
    /// As LOST records tell it, and as the events' own totals do.
    lost: (u64, u64),
}

/// How a thread left its CPU.
struct Departure {
    time: u64,
    cpu: u32,
    thread: Shared<Thread>,
    preempted: bool,
}

impl Departure {
    fn into_item(self) -> Item {
        let Self { time, cpu, thread, preempted } = self;
        Item::Switch { time, cpu, thread, direction: Switch::Out { preempted } }
    }
}

/// The process, which is added if it is not known.
fn process(tasks: &mut Tasks, pid: u32) -> &mut ProcessState {
    let name = if pid == 0 { "swapper".to_owned() } else { unknown_process(pid).name };
    tasks.add(Process { name, ..unknown_process(pid) })
}

/// The same, once it has the thread.
fn meet<'a>(
    tasks: &'a mut Tasks,
    (pid, tid): (u32, u32),
    log: &mut Log<'_>,
) -> &'a mut ProcessState {
    let state = process(tasks, pid);
    if !state.threads.contains_key(&tid) {
        state.set_thread(tid, state.process.name.clone(), Change::Described, log);
    }
    state
}

/// The process's other threads move when they are next sampled.
fn move_to_cgroup(
    state: &mut ProcessState,
    thread: &Thread,
    path: &str,
    log: &mut Log<'_>,
) -> Shared<Thread> {
    if state.process.cgroup != path {
        state.process =
            Shared::new(Process { cgroup: path.to_owned(), ..Process::clone(&state.process) });
    }
    let thread = Shared::new(Thread { process: state.process.clone(), ..thread.clone() });
    if let Some(living) = state.threads.get_mut(&thread.tid) {
        *living = thread.clone();
        let (time, thread) = (log.time, thread.clone());
        log.batch.push(Event::Thread { time, thread, change: Change::Described });
    }
    thread
}

/// The addresses between the two regions that `address` lies between.
fn gap(space: &AddressSpace, address: u64) -> Range<u64> {
    let regions = space.regions();
    let (before, after) = regions.split_at(regions.partition_point(|it| it.mapping.end <= address));
    let end = after.first().map_or(address.saturating_add(1), |it| it.mapping.start);
    before.last().map_or(address, |it| it.mapping.end)..end
}

impl Replay {
    pub fn new(header: &Header, clock_offset: u64, images: Images, tracer: Tracer) -> Self {
        let (batch, tasks, swept_at, cgroups, away, replaced, symbol_maps, lost) =
            Default::default();
        Self {
            batch,
            time: header.start.monotonic,
            clock_offset,
            off_cpu_event: header.events.iter().position(EventType::is_off_cpu),
            tasks,
            swept_at,
            everything: Box::new(|_| true),
            images,
            tracer,
            cgroups,
            away,
            replaced,
            symbol_maps,
            lost,
        }
    }

    pub fn apply(&mut self, entry: &Entry<'_>) {
        match entry {
            Entry::Sample(record @ Record { body: Body::Sample(sample), .. }, weights) => {
                let time = self.reach(record);
                weights.iter().for_each(|&weight| self.sample(record, sample, weight, time));
                self.tracer.unwinding = (false, None);
            }
            Entry::SideBand(record) => self.side_band(record),
            &Entry::Existing(Record { pid, tid, body: Body::Fork { parent_pid, .. }, .. })
                if pid == tid =>
            {
                self.tasks.add(Process { parent: parent_pid, ..unknown_process(pid) });
            }
            Entry::Unwinding(has_failed, state) => {
                self.tracer.unwinding = (*has_failed, state.map(|user| Snapshot::new(&user, &[])))
            }
            Entry::LostSamples(count) => self.lost.1 = self.lost.1.saturating_add(*count),
            _ => {}
        }
    }

    /// Call it after each run of entries.
    pub fn settle(&mut self, has_ended: bool) {
        let time = self.time;
        if time - self.swept_at >= SWEEP_INTERVAL_NS {
            self.tasks.sweep(&mut Log { time, batch: &mut self.batch, filter: &self.everything });
            self.swept_at = time;
        }
        if has_ended {
            let away = self.away.drain().map(|it| it.1);
            self.batch.items.extend(away.map(Departure::into_item));
        }
        // The kernel writes a LOST record only once there is room again.
        if has_ended && self.lost.1 > self.lost.0 {
            let loss = Loss::RingFull(self.lost.1 - self.lost.0);
            self.batch.push(Event::Loss { time, cpu: 0, loss });
        }
    }

    /// The record's own time. What ran before the recording began is described at time 0.
    fn reach(&mut self, record: &Record<'_>) -> u64 {
        if record.time == 0 {
            return self.time;
        }
        let time = record.time.wrapping_sub(self.clock_offset);
        self.time = self.time.max(time);
        time
    }

    fn side_band(&mut self, record: &Record<'_>) {
        let (&Record { pid, tid, cpu, .. }, time) = (record, self.reach(record));
        let log = &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match record.body {
            Body::Lost(count) => {
                self.lost.0 = self.lost.0.saturating_add(count);
                log.batch.push(Event::Loss { time: log.time, cpu, loss: Loss::RingFull(count) })
            }
            Body::Throttle => {
                log.batch.push(Event::Loss { time: log.time, cpu, loss: Loss::Throttled })
            }
            Body::Cgroup { id, path } => drop(self.cgroups.insert(id, text(path))),
            _ if pid == NO_PID => {}
            Body::Mmap(ref mmap) => self.map((pid, tid), mmap),
            Body::Comm { name, exec: true } => {
                self.replaced
                    .extend(self.tasks.processes.get(&pid).map(|it| (pid, it.space.clone())));
                self.tasks.exec(pid, text(name), log)
            }
            Body::Comm { name, .. } => {
                process(&mut self.tasks, pid).set_thread(tid, text(name), Change::Described, log)
            }
            Body::Fork { parent_pid, parent_tid } => {
                process(&mut self.tasks, parent_pid);
                self.tasks.fork((pid, tid), (parent_pid, parent_tid), log);
            }
            Body::Exit => {
                self.tasks.exit(pid, tid, log);
                self.away.remove(&tid);
                self.replaced.remove(&tid);
            }
            Body::SwitchOut { preempted } => {
                self.away.get_mut(&tid).into_iter().for_each(|it| it.preempted = preempted)
            }
            Body::SwitchIn => self.come_back((pid, tid), time),
            Body::Sample(_) | Body::Other => {}
        }
    }

    fn map(&mut self, (pid, tid): (u32, u32), mmap: &Mmap<'_>) {
        // Mappings that were there from the start may be told before their threads.
        let log = &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
        let state = meet(&mut self.tasks, (pid, tid), log);
        let Some(note) = announced_note(state, tid, mmap) else {
            if let Some(region) = self.images.region(mmap) {
                // After `perf inject --jit`, each function is a mapping, and there are thousands.
                self.batch.held_bytes += state.space.shared_size();
                state.space.insert(region);
            }
            return;
        };
        // simpleperf gives no inodes for the mappings that were there before it.
        let id = FixedState::default().hash_one((&mmap.path, mmap.inode));
        if !state.generated.followed.contains(&id)
            && let Some(file) = self.images.note(&String::from_utf8_lossy(&mmap.path))
        {
            state.generated.followed.push(id);
            if matches!(note, Note::Dump) {
                state.generated.dump.get_or_insert_default();
            }
            self.batch.items.push(Item::Note { pid, note, file });
        }
    }

    /// An interval lasts until the thread is seen to run. One that never ends has no known length.
    fn come_back(&mut self, (pid, tid): (u32, u32), now: u64) {
        if !self.away.is_empty()
            && let Some(departure) = self.away.remove(&tid)
            && let Some((thread, _)) = self.tasks.sampled(pid, tid)
        {
            let (cpu, direction) = (departure.cpu, Switch::In);
            self.batch.items.push(Departure { thread: thread.clone(), ..departure }.into_item());
            self.batch.items.push(Item::Switch { time: now, cpu, thread, direction });
        }
    }

    /// The thread of a sample that was taken in the control group with the id `cgroup`, or 0.
    fn sampled(
        &mut self,
        (pid, tid): (u32, u32),
        cgroup: u64,
    ) -> Option<(Shared<Thread>, AddressSpace)> {
        let log = &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
        let (mut thread, space) = self.tasks.sampled(pid, tid).or_else(|| {
            meet(&mut self.tasks, (pid, tid), log);
            self.tasks.sampled(pid, tid)
        })?;
        let path = self.cgroups.get(&cgroup).map(|path| if path == "/" { "" } else { path });
        if let Some(path) = path.filter(|path| *path != thread.process.cgroup)
            && let Some(state) = self.tasks.processes.get_mut(&pid)
        {
            thread = move_to_cgroup(state, &thread, path, log);
        }
        Some((thread, space))
    }

    fn sample(
        &mut self,
        &Record { pid, tid, cpu, .. }: &Record<'_>,
        raw: &RawSample<'_>,
        (event, period): Weight,
        time: u64,
    ) {
        self.come_back((pid, tid), time);
        self.map_named_code((pid, tid), raw);
        let Some((thread, space)) = self.sampled((pid, tid), raw.cgroup) else { return };
        let space = self.space_before_exec(pid, raw, &space).unwrap_or(space);
        if Some(event) == self.off_cpu_event {
            self.away
                .insert(tid, Departure { time, cpu, thread: thread.clone(), preempted: false });
        }
        let start = self.batch.addresses.len();
        let kernel_frames = self.tracer.kernel_frames(raw).count();
        let mut trail = Trail::new(&mut self.batch.addresses, self.tracer.kernel_frames(raw));
        let verdict = self.tracer.follow(raw, &space, &mut trail);
        let unwound = Unwound::new(&trail, verdict.into());
        // Only the namer reads a jitdump's unwind records.
        let progress = if unwound.has_generated_code
            && self.follow_generated_code(pid)
            && let Some(user) = raw.user.filter(|_| self.tracer.walker.is_some())
        {
            self.batch.addresses.truncate(start + kernel_frames);
            Progress::Deferred(Box::new(Snapshot::new(&user, &[])))
        } else {
            Progress::Unwound(unwound)
        };
        let addresses = start..self.batch.addresses.len();
        self.batch.push_sample(UnnamedSample {
            time,
            cpu,
            event,
            period,
            thread,
            space,
            addresses,
            kernel_frames,
            progress,
        });
    }

    /// The kernel tells of an `exec` while the thread's registers are still the old program's.
    fn space_before_exec(
        &mut self,
        pid: u32,
        raw: &RawSample<'_>,
        space: &AddressSpace,
    ) -> Option<AddressSpace> {
        let old = self.replaced.get(&pid)?;
        let caller = self.tracer.user_frames(raw).next()?;
        if raw.in_kernel && space.find(caller).is_none() && old.find(caller).is_some() {
            return Some(old.clone());
        }
        self.replaced.remove(&pid);
        None
    }

    /// Maps the generated code that a sample runs through, if a symbol map or a jitdump can name it.
    fn map_named_code(&mut self, (pid, tid): (u32, u32), raw: &RawSample<'_>) {
        let Images::Listed(images) = &mut self.images else { return };
        let symbol_map = self.symbol_maps.entry(pid).or_insert_with(|| images.symbol_map(pid));
        let has_dump = self.tasks.processes.get(&pid).is_some_and(|it| it.generated.dump.is_some());
        if symbol_map.is_none() && !has_dump {
            return;
        }
        let log = &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
        let space = &mut meet(&mut self.tasks, (pid, tid), log).space;
        for address in self.tracer.user_frames(raw) {
            let listed = symbol_map
                .as_ref()
                .and_then(|code| Some((code, code.symbols.listed.find(address)?.0)));
            let region = match (space.find(address), listed) {
                // No code runs in data, so that was unmapped, and its place has been used again.
                (Some(Region { mapping, code }), None)
                    if has_dump && code.is_data() && code.art_part.is_none() =>
                {
                    images.generated(mapping.start..mapping.end)
                }
                (Some(region), _) if !region.code.is_generated() => continue,
                (_, Some((code, range))) => code.region_at(range.clone(), range.start, range.start),
                (None, None) if has_dump => images.generated(gap(space, address)),
                (_, None) => continue,
            };
            self.batch.held_bytes += space.shared_size();
            space.insert(region);
        }
    }

    /// Seeks the process's perf map the first time, and tells whether it has a jitdump. That is
    /// done only for perf's recordings.
    fn follow_generated_code(&mut self, pid: u32) -> bool {
        let (Images::Found(images), Some(state)) =
            (&self.images, self.tasks.processes.get_mut(&pid))
        else {
            return false;
        };
        if !std::mem::replace(&mut state.generated.has_code, true) {
            let (note, map) = (Note::PerfMap, images.note(&Image::generated(pid).path));
            self.batch.items.extend(map.map(|file| Item::Note { pid, note, file }));
        }
        state.generated.dump.is_some()
    }
}
