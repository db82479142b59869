//! Making events of simpleperf's records.

mod images;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{BufRead, Cursor, Seek};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::{Entry, SimpleperfFile};
use ringtap_proto::record::{Body, Mmap, RawSample, Record, UserState};
use ringtap_proto::{
    Change, Clock, Clocks, Cut, Event, EventType, Header, Loss, Rate, ReadError, Reader, Verdict,
};

use self::images::ListedImages;
use crate::address_space::AddressSpace;
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::image::Search;
use crate::off_cpu::Switch;
use crate::process_table::{announced_note, unknown_process};
use crate::tasks::{Filter, Log, Tasks};
use crate::unwind::{Memory, Patience, Scene, Snapshot, Trail, Walker};
use crate::{Namer, Naming, ReadFiles, Settings};

const NAMER_MEMORY: usize = 64 << 20;
const BATCH_LENGTH: usize = 256;
/// The pid of the kernel's mappings.
const NO_PID: u32 = u32::MAX;

/// Reads simpleperf's perf.data, and unwinds the raw stacks in it.
pub struct SimpleperfReader<R> {
    file: SimpleperfFile<R>,
    replay: Replay,
    namer: Namer,
    ready: VecDeque<Event>,
    has_ended: bool,
}

/// The recorded machine, as far as the records have been read.
struct Replay {
    events: Vec<EventType>,
    /// From the file's clock to the monotonic one.
    clock_offset: u64,
    time: u64,
    tasks: Tasks,
    everything: Filter,
    images: ListedImages,
    read: ReadFiles,
    walker: Walker,
    batch: Batch,
    /// See [`Entry::Unwinding`].
    unwinding: (bool, Option<Snapshot>),
    /// By tid: when and where a thread left its CPU, and whether it was preempted.
    away: HashMap<u32, (u64, u32, bool)>,
}

impl<R: BufRead + Seek> SimpleperfReader<R> {
    /// The file has one clock. `clocks`, from the same machine, relate it to the others.
    pub fn open(input: R, naming: &Naming, clocks: Option<Clocks>) -> Result<Self, ReadError> {
        let mut file = SimpleperfFile::open(input)?;
        let search = Search { paths: Arc::clone(&naming.paths), read: Arc::clone(&naming.read) };
        let mut images = ListedImages::new(std::mem::take(&mut file.listings), search);
        let (mut kernel_mappings, mut kallsyms, mut start, mut cpus) = (Vec::new(), None, None, 0);
        while let Some(entry) = file.read()? {
            match entry {
                Entry::Record(Record { pid: NO_PID, body: Body::Mmap(mmap), .. }, _) => {
                    kernel_mappings.push(Mmap { path: mmap.path.into_owned().into(), ..mmap });
                }
                Entry::Record(Record { time, cpu, body: Body::Sample(sample), .. }, _) => {
                    (start, cpus) = (start.or(Some(time)), cpus.max(cpu.saturating_add(1)));
                    images.needs_files |= sample.user.is_some();
                }
                Entry::Unwinding(_, state) => images.needs_files |= state.is_some(),
                Entry::KernelSymbols(text) => kallsyms = Some(text.to_vec()),
                Entry::Record(..) | Entry::Other => {}
            }
        }
        file.rewind()?;
        let header = &mut file.header;
        let clock_offset = clocks.map_or(0, |it| it.offset(header.clock));
        let (time, realtime) =
            (start.unwrap_or(0).wrapping_sub(clock_offset), header.start.realtime);
        header.start =
            clocks.map_or(Clocks { realtime, ..Clocks::from_fn(|_| time) }, |it| it.at(time));
        (header.clock, header.cpus) = (Clock::Monotonic, cpus);
        let namer = Namer::new(
            header,
            images.kernel(&kernel_mappings, kallsyms),
            &Settings::default(),
            NAMER_MEMORY,
        );
        let (tasks, batch, unwinding, away) = Default::default();
        let replay = Replay {
            events: header.events.clone(),
            clock_offset,
            time,
            tasks,
            everything: Box::new(|_| true),
            images,
            read: Arc::clone(&naming.read),
            walker: Walker::new(header.arch),
            batch,
            unwinding,
            away,
        };
        Ok(Self { file, replay, namer, ready: VecDeque::new(), has_ended: false })
    }
}

impl<R: BufRead + Seek> Reader for SimpleperfReader<R> {
    fn header(&self) -> &Header {
        &self.file.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        let replay = &mut self.replay;
        while self.ready.is_empty() && !self.has_ended {
            while replay.batch.length() < BATCH_LENGTH && !self.has_ended {
                match self.file.read()? {
                    Some(Entry::Record(record, event)) => replay.apply(&record, event),
                    Some(Entry::Unwinding(has_failed, state)) => {
                        replay.unwinding = (has_failed, state.map(|user| Snapshot::new(&user, &[])))
                    }
                    Some(Entry::KernelSymbols(_) | Entry::Other) => {}
                    None => self.has_ended = true,
                }
            }
            self.namer.take(&mut replay.batch, replay.time, self.has_ended);
            let Ok(_) = self.namer.emit::<Infallible>(replay.time, true, |event| {
                self.ready.push_back(event);
                Ok(())
            });
        }
        Ok(self.ready.pop_front())
    }

    fn is_truncated(&self) -> bool {
        self.file.is_truncated
    }
}

impl Replay {
    fn apply(&mut self, record: &Record<'_>, event: usize) {
        let Record { pid, tid, cpu, .. } = *record;
        // What ran before the recording began is described at time 0.
        let time = record.time.wrapping_sub(self.clock_offset);
        self.time = if record.time == 0 { self.time } else { self.time.max(time) };
        let log = &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
        match record.body {
            Body::Lost(count) => {
                log.batch.push(Event::Loss { time: log.time, cpu, loss: Loss::RingFull(count) })
            }
            Body::Throttle => {
                log.batch.push(Event::Loss { time: log.time, cpu, loss: Loss::Throttled })
            }
            _ if pid == NO_PID => {}
            Body::Sample(ref sample) => self.sample(record, sample, event, time),
            Body::Mmap(ref mmap) => self.map((pid, tid), mmap),
            Body::Comm { name, exec } => {
                let name = String::from_utf8_lossy(name).into_owned();
                if exec {
                    self.tasks.exec(pid, name, log);
                } else {
                    self.tasks.add(unknown_process(pid)).set_thread(
                        tid,
                        name,
                        Change::Described,
                        log,
                    );
                }
            }
            Body::Fork { parent_pid, parent_tid } => {
                self.tasks.add(unknown_process(parent_pid));
                self.tasks.fork((pid, tid), (parent_pid, parent_tid), log);
            }
            Body::Exit => {
                self.tasks.exit(pid, tid, log);
                self.away.remove(&tid);
            }
            Body::SwitchOut { preempted } => {
                self.away.get_mut(&tid).into_iter().for_each(|it| it.2 = preempted)
            }
            Body::SwitchIn => self.come_back((pid, tid), time),
            Body::Cgroup { .. } | Body::Other => {}
        }
    }

    fn map(&mut self, (pid, tid): (u32, u32), mmap: &Mmap<'_>) {
        let state = self.tasks.add(unknown_process(pid));
        // Mappings that were there from the start are told before their threads.
        let thread = state.process.name.clone();
        if !state.threads.contains_key(&tid) {
            let log =
                &mut Log { time: self.time, batch: &mut self.batch, filter: &self.everything };
            state.set_thread(tid, thread, Change::Described, log);
        }
        let Some(note) = announced_note(state, tid, mmap) else {
            return state.space.insert(self.images.region(mmap));
        };
        if !state.generated.followed.contains(&mmap.inode) {
            state.generated.followed.push(mmap.inode);
            let path = String::from_utf8_lossy(&mmap.path);
            let file =
                (self.read)(Path::new(&*path)).pop().map(|it| Box::new(Cursor::new(it)) as _);
            self.batch.items.extend(file.map(|file| Item::Note { pid, note, file }));
        }
    }

    /// An interval lasts until the thread is seen to run. One that never ends has no known length.
    fn come_back(&mut self, (pid, tid): (u32, u32), now: u64) {
        if let Some((left, cpu, preempted)) = self.away.remove(&tid)
            && let Some((thread, _)) = self.tasks.sampled(pid, tid)
        {
            let switches = [(left, Switch::Out { preempted }), (now, Switch::In)];
            self.batch.items.extend(switches.map(|(time, direction)| Item::Switch {
                time,
                cpu,
                thread: thread.clone(),
                direction,
            }));
        }
    }

    fn sample(
        &mut self,
        &Record { pid, tid, cpu, .. }: &Record<'_>,
        sample: &RawSample<'_>,
        event: usize,
        time: u64,
    ) {
        self.come_back((pid, tid), time);
        let (has_failed, kept) = std::mem::take(&mut self.unwinding);
        let Some((thread, space)) = self.tasks.sampled(pid, tid).or_else(|| {
            let log = &mut Log { time, batch: &mut self.batch, filter: &self.everything };
            let state = self.tasks.add(unknown_process(pid));
            state.set_thread(tid, state.process.name.clone(), Change::Described, log);
            self.tasks.sampled(pid, tid)
        }) else {
            return;
        };
        let (mut kernel, mut user): (Vec<_>, Vec<_>) =
            (sample.kernel_chain.addresses().collect(), sample.user_chain.addresses().collect());
        let innermost = if sample.in_kernel { &mut kernel } else { &mut user };
        if innermost.first() != Some(&sample.ip) {
            innermost.insert(0, sample.ip);
        }
        // A finished chain does not say whether it is whole, unless its failure was kept.
        let mut verdict =
            if has_failed { Verdict::Cut(Cut::UnsupportedRule) } else { Verdict::Whole };

        if let Some(state) = sample.user.or(kept.as_ref().map(Snapshot::state))
            && let Some(unwound) = self.unwind(&space, &state).filter(|it| it.0.len() >= user.len())
        {
            (user, verdict) = unwound;
        }
        let start = self.batch.addresses.len();
        let mut trail = Trail::new(&mut self.batch.addresses, kernel.iter().copied());
        user.into_iter().for_each(|address| trail.push(address, space.find(address)));
        let progress = Progress::Unwound(Unwound::new(&trail, verdict.into()));
        if self.events[event].is_off_cpu() {
            self.away.insert(tid, (time, cpu, false));
        }
        let (Rate::Period(fixed) | Rate::Frequency(fixed)) = self.events[event].rate;
        let (period, addresses, kernel_frames) =
            (sample.period.unwrap_or(fixed), start..self.batch.addresses.len(), kernel.len());
        self.batch.items.push(Item::Sample(UnnamedSample {
            time,
            cpu,
            event,
            period,
            thread,
            space,
            addresses,
            kernel_frames,
            progress,
        }));
    }

    fn unwind(
        &mut self,
        space: &AddressSpace,
        user: &UserState<'_>,
    ) -> Option<(Vec<u64>, Verdict)> {
        let (pages, mut addresses): (&[(u64, &[u8])], _) = (&[], Vec::new());
        let scene = Scene {
            space,
            memory: Memory::new(self.walker.arch, user, &pages),
            jit: None,
            patience: Patience::Wait,
        };
        let ending =
            self.walker.walk(&scene, user, &mut Trail::new(&mut addresses, [].into_iter())).ok()?;
        Some((addresses, ending.verdict))
    }
}
