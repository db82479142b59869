use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtap_proto::{Change, Event, Header, Sample, Shared, Stack, Thread, Verdict};

use crate::Settings;
use crate::address_space::AddressSpace;
use crate::art::{Art, Library, Poller};
use crate::batch::{Batch, Item, Progress, UnnamedSample, Unwound};
use crate::failure::{Failure, Quota};
use crate::jit::JitCode;
use crate::joiner::{EVIDENCE_NS, Joiner, Program};
use crate::names::{Kernel, Stacks, Unnamed};
use crate::off_cpu::{OffCpuTimer, Switch};
use crate::system::Inspector;
use crate::unwind::{MAX_DEPTH, Seam, Snapshot, Trail, Walker};

/// Past this many, waiting events go on without more evidence.
const MAX_WAITING: usize = 100_000;

/// Turns [`Batch`]es into events with names.
pub struct Namer {
    stacks: Stacks,
    /// For all that the draining thread could not unwind.
    walker: Walker,
    /// By pid.
    jits: HashMap<u32, JitCode>,
    /// Those of programs that have ended, for as long as their samples wait. Oldest first.
    ended_jits: VecDeque<(u32, JitCode)>,
    inspector: Option<Arc<dyn Inspector>>,
    /// Whether any process has had Android's runtime.
    pub has_met_art: bool,
    /// Whether the events are from a file, so that no ring fills while it reads.
    pub(crate) is_replaying: bool,
    dex_library: Library,
    art_poller: Poller,
    joiner: Option<Joiner>,
    /// A stack that may be joined waits for its evidence, and all that follows waits behind it.
    waiting: VecDeque<Step>,
    off_cpu: OffCpuTimer,
    quota: Quota,
    failures: Vec<Failure>,
}

enum Step {
    Event(Event),
    Switch {
        time: u64,
        cpu: u32,
        thread: Shared<Thread>,
        direction: Switch,
    },
    Joinable(Sample, Box<(Seam, AddressSpace)>),
    /// No more samples need the oldest of the ended JITs.
    DropJit,
}

impl Namer {
    /// A namer that uses about `memory` bytes at most to remember stacks, and as many to join them.
    pub fn new(header: &Header, kernel: Kernel, settings: &Settings, memory: usize) -> Self {
        Self {
            stacks: Stacks::new(kernel, memory),
            walker: Walker::new(header.arch),
            jits: HashMap::default(),
            ended_jits: VecDeque::new(),
            inspector: settings.inspector.clone(),
            has_met_art: false,
            is_replaying: false,
            dex_library: Library::default(),
            art_poller: Poller::default(),
            joiner: settings.watcher.clone().map(|watcher| Joiner::new(watcher, memory)),
            waiting: VecDeque::new(),
            off_cpu: OffCpuTimer::new(header),
            quota: Quota::new(settings),
            failures: Vec::new(),
        }
    }

    /// Takes the events of `batch`, which reaches up to `time`, and leaves it empty.
    pub fn take(&mut self, batch: &mut Batch, time: u64, has_ended: bool) {
        for item in batch.items.drain(..) {
            match item {
                Item::Event(event) => {
                    if let Event::Thread { time, thread, change } = &event
                        && thread.is_leader()
                        && *change != Change::Described
                        && let Some(mut jit) = self.jits.remove(&thread.tid)
                    {
                        self.waiting.extend(jit.round(*time, true).into_iter().map(Step::Event));
                        self.ended_jits.push_back((thread.tid, jit));
                        self.waiting.push_back(Step::DropJit);
                    }
                    self.waiting.push_back(Step::Event(event));
                }
                Item::Switch { time, cpu, thread, direction } => {
                    self.waiting.push_back(Step::Switch { time, cpu, thread, direction })
                }
                Item::Note { pid, note, file } => {
                    let jit = jit_of(&mut self.jits, pid);
                    jit.is_replayed = self.is_replaying;
                    jit.follow(note, file);
                }
                Item::Art { pid, libart } => {
                    self.has_met_art = true;
                    let (poller, library) = (self.art_poller.clone(), self.dex_library.clone());
                    let new = |inspector| Art::new(pid, libart, inspector, poller, library);
                    jit_of(&mut self.jits, pid).art = self.inspector.clone().map(new);
                }
                Item::Sample(sample) => {
                    let addresses = &batch.addresses[sample.addresses.clone()];
                    self.take_sample(sample, addresses);
                }
                Item::Dump { pid, confirmed } => jit_of(&mut self.jits, pid).confirmed = confirmed,
                Item::Reserved => {}
            }
        }
        batch.addresses.clear();
        batch.held_bytes = 0;
        let events = self.jits.values_mut().flat_map(|jit| jit.round(time, has_ended));
        self.waiting.extend(events.map(Step::Event));
    }

    /// Gives `emit` the events that are ready at `time`, in order, or all if that `is_urgent`.
    /// Returns the time up to which all have been given.
    pub fn emit<E>(
        &mut self,
        time: u64,
        is_urgent: bool,
        mut emit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        if let Some(joiner) = &mut self.joiner {
            let oldest = self.waiting.iter().find_map(|step| {
                if let Step::Joinable(sample, _) = step { Some(sample.time) } else { None }
            });
            joiner.update(oldest.unwrap_or(time));
        }
        while let Some(step) = self.waiting.pop_front() {
            let event = match step {
                Step::Joinable(ref sample, _)
                    if !is_urgent
                        && time.saturating_sub(sample.time) < EVIDENCE_NS
                        && self.waiting.len() < MAX_WAITING =>
                {
                    let reached = sample.time;
                    self.waiting.push_front(step);
                    return Ok(reached);
                }
                Step::Joinable(sample, place) => {
                    let stack = self.join(&sample, &place.0, &place.1).unwrap_or(sample.stack);
                    self.off_cpu.pass(Event::Sample(Sample { stack, ..sample }))
                }
                Step::Event(event) => self.off_cpu.pass(event),
                Step::DropJit => {
                    self.ended_jits.pop_front();
                    None
                }
                Step::Switch { time, cpu, thread, direction } => {
                    self.off_cpu.switch(time, cpu, thread, direction)
                }
            };
            event.map_or(Ok(()), &mut emit)?;
        }
        Ok(time)
    }

    /// The intervals of threads that are still off their CPUs at `time`: of all if the recording
    /// `has_ended`, and otherwise of those that have been for long.
    pub fn overdue(&mut self, time: u64, has_ended: bool) -> Vec<Event> {
        self.off_cpu.overdue(time, has_ended)
    }

    /// The failures that have been kept since the last call.
    pub fn failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.failures)
    }

    fn take_sample(&mut self, sample: UnnamedSample, addresses: &[u64]) {
        let UnnamedSample {
            time, cpu, event, period, thread, space, kernel_frames, progress, ..
        } = sample;
        let (pid, mut completed) = (thread.process.pid, Vec::new());
        let (unwound, addresses) = match progress {
            Progress::Unwound(unwound) => (unwound, addresses),
            Progress::Deferred(snapshot) => {
                let trail = Trail::new(&mut completed, addresses.iter().copied());
                (self.unwind(*snapshot, &thread, time, &space, trail), &completed[..])
            }
        };
        let Unwound { hash, has_generated_code, verdict, seam } = unwound;
        let mut jit = has_generated_code.then(|| jit_of(&mut self.jits, pid));
        let hash = jit.as_mut().map_or(Some(hash), |jit| {
            jit.advance(time);
            self.waiting.extend(jit.news(time).map(Step::Event));
            Some(FixedState::with_seed(4).hash_one((hash, jit.version()?)))
        });
        let stack = hash.and_then(|hash| self.stacks.known(hash, verdict)).unwrap_or_else(|| {
            self.stacks.name(
                hash,
                Unnamed { inner: &[], addresses, kernel_frames, space: &space, verdict, jit },
            )
        });
        let sample = Sample::new(time, cpu, event, period, thread, stack);
        self.waiting.push_back(match seam.filter(|_| self.joiner.is_some()) {
            Some(seam) => Step::Joinable(sample, Box::new((*seam, space))),
            None => Step::Event(Event::Sample(sample)),
        });
    }

    fn unwind(
        &mut self,
        snapshot: Snapshot,
        thread: &Thread,
        time: u64,
        space: &AddressSpace,
        mut trail: Trail<'_>,
    ) -> Unwound {
        let (arch, user, pages) = (self.walker.arch, snapshot.state(), &snapshot.pages[..]);
        let jit = self.jits.get_mut(&thread.process.pid).map(|jit| {
            jit.advance(time);
            &*jit
        });
        let ending = self.walker.walk_patiently(space, jit, &user, pages, &mut trail);
        if let (Some(joiner), Some(seam)) = (&self.joiner, &ending.seam) {
            joiner.watcher.watch(thread.tid, seam.start().sp);
        }
        if ending.verdict == Verdict::Whole
            && snapshot.first_try == Some(trail.hash())
            && let Some(jit) = jit
        {
            jit.confirmed.add(trail.hash());
        }
        if let Some(reason) = self.quota.claim(ending.verdict) {
            self.failures.push(Failure::new(
                arch,
                reason,
                snapshot,
                space.clone(),
                trail.user_addresses(),
            ));
        }
        Unwound::new(&trail, ending)
    }

    fn join(
        &mut self,
        sample: &Sample,
        seam: &Seam,
        space: &AddressSpace,
    ) -> Option<Shared<Stack>> {
        let (cut, verdict) = (&sample.stack, Verdict::Joined);
        let pid = sample.thread.process.pid;
        let ended = self.ended_jits.iter_mut().find(|it| it.0 == pid).map(|it| &mut it.1);
        let mut jit = ended.or(self.jits.get_mut(&pid));
        if let Some(art) = jit.as_mut().and_then(|jit| jit.art.as_mut()) {
            art.go_to(sample.time);
        }
        let program = Program { space, jit: jit.as_deref() };
        let witness = self.joiner.as_mut()?.witness(
            sample.thread.tid,
            sample.time,
            seam,
            program,
            &mut self.walker,
        )?;
        // Addresses settle the names only while the generated code is the same.
        let version = jit.as_deref().map_or(Some((0, 0)), JitCode::version);
        let hash =
            version.map(|it| FixedState::with_seed(3).hash_one((cut.id(), witness.hash, it)));
        if let Some(known) = hash.and_then(|hash| self.stacks.known(hash, verdict)) {
            return Some(known);
        }
        let room = (MAX_DEPTH + cut.kernel_frames).saturating_sub(cut.frames.len());
        let addresses =
            &witness.outer_frames(seam, program, &mut self.walker).filter(|it| it.len() <= room)?;
        let (inner, kernel_frames) = (&cut.frames[..], cut.kernel_frames);
        Some(
            self.stacks
                .name(hash, Unnamed { inner, addresses, kernel_frames, space, verdict, jit }),
        )
    }
}

fn jit_of(jits: &mut HashMap<u32, JitCode>, pid: u32) -> &mut JitCode {
    jits.entry(pid).or_insert_with(|| JitCode::new(pid))
}
