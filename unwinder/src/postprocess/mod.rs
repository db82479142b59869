//! The last stage, which may be slow: from batches of addresses to events with names.
//!
//! [`PostProcessor`] only keeps the events in order. Each of the modules here does one part of the work.

mod deferred;
mod generated;
mod off_cpu;
mod stack_table;
mod stitcher;
mod wakeup;

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ringtap_proto::{Change, Event, Header, Sample, Shared, SideRecord, Stack, Verdict, Wakeup};

use self::deferred::{DeferredUnwinder, outer_addresses};
use self::generated::GeneratedCodeTable;
use self::off_cpu::OffCpuTimer;
use self::stack_table::{StackTable, UnnamedStack};
use self::stitcher::{CutStack, EVIDENCE_NS, Stitcher};
use crate::address_space::AddressSpace;
use crate::batch::{Batch, ContextSwitch, Item, UnnamedSample, Unwound, UserStack};
use crate::failure::Failure;
use crate::generated_code::GeneratedCode;
use crate::options::UnwindOptions;
use crate::symbols::Kernel;
use crate::unwind::{Callchain, MAX_DEPTH, StitchPoint};

/// Processes and their code come and go. This often, the names that are no longer in use are
/// forgotten, so memory follows what is running, and not the length of a recording.
const FORGETTING_PERIOD_NS: u64 = 30_000_000_000;

/// Turns [`Batch`]es into events with names.
pub struct PostProcessor {
    deferred: DeferredUnwinder,
    generated: GeneratedCodeTable,
    stacks: StackTable,
    stitcher: Option<Stitcher>,
    off_cpu: OffCpuTimer,
    /// A stack that may be stitched waits for later snapshots, and all that follows waits behind it.
    pending: VecDeque<Pending>,
    /// The size of all new stacks so far, and how many bytes may wait behind one sample.
    stack_bytes: usize,
    max_pending_bytes: usize,
    /// When unused names are next forgotten.
    forget_at: Option<u64>,
    /// A buffer for one deferred stack.
    deferred_addresses: Vec<u64>,
}

enum Pending {
    Event(Event),
    Switch(ContextSwitch),
    /// With the tid of the thread that is woken.
    Wakeup(u32, Wakeup),
    /// With what `stack_bytes` was then.
    Stitchable(Sample, Box<(StitchPoint, AddressSpace)>, usize),
    /// No later sample needs the generated code of the oldest program that has ended.
    EndOfProgram,
}

impl PostProcessor {
    /// It uses about `memory` bytes at most to remember stacks, as many for snapshots of stacks, and
    /// as many for the events that wait for snapshots.
    pub fn new(header: &Header, kernel: Kernel, options: &UnwindOptions, memory: usize) -> Self {
        Self {
            deferred: DeferredUnwinder::new(header.arch, options),
            generated: GeneratedCodeTable::new(options.runtime_inspector()),
            stacks: StackTable::new(kernel, memory),
            stitcher: options.stack_watcher().map(|watcher| Stitcher::new(watcher, memory)),
            off_cpu: OffCpuTimer::new(header),
            pending: VecDeque::new(),
            stack_bytes: 0,
            max_pending_bytes: memory,
            forget_at: None,
            deferred_addresses: Vec::new(),
        }
    }

    /// Takes the events of `batch`, which reaches up to `time`, and leaves it empty.
    pub fn take(&mut self, batch: &mut Batch, time: u64, has_ended: bool) {
        for item in &batch.items {
            if let Item::Sample(UnnamedSample { user: UserStack::Unwound(it), .. }) = item {
                self.stacks.prefetch(it.hash, it.verdict);
            }
        }
        for item in batch.items.drain(..) {
            match item {
                Item::Event(event) => self.take_event(event),
                Item::Sample(sample) => {
                    let addresses = &batch.addresses[sample.addresses.clone()];
                    self.take_sample(sample, addresses);
                }
                Item::Switch(switch) => self.pending.push_back(Pending::Switch(switch)),
                Item::JitFile { pid, kind, file, is_complete } => {
                    self.generated.get_or_add(pid).jit.follow(kind, file, is_complete);
                }
                Item::JitFork { time, pid, parent } => self.generated.inherit(pid, parent, time),
                Item::VerifiedStacks { pid, stacks } => {
                    self.generated.get_or_add(pid).jit.verified_stacks = stacks;
                }
                Item::Runtime { pid, library } => self.generated.attach_runtime(pid, library),
                Item::Reserved => {}
            }
        }
        batch.addresses.clear();
        batch.held_bytes = 0;
        self.pending.extend(self.generated.poll(time, has_ended).map(Pending::Event));
        if self.forget_at.take_if(|due| time >= *due).is_some() {
            self.generated.forget_unused(time.saturating_sub(FORGETTING_PERIOD_NS));
            self.stacks.forget_unused();
        }
        self.forget_at.get_or_insert(time.saturating_add(FORGETTING_PERIOD_NS));
    }

    /// Gives `emit` the events that are ready at `time`, in order, or all if that `is_urgent`.
    /// Returns the time up to which all have been given.
    pub fn emit<E>(
        &mut self,
        time: u64,
        is_urgent: bool,
        mut emit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.emit_with_side_records(time, is_urgent, |_, event| emit(event))
    }

    /// Like [`Self::emit`], but with the side record that belongs before each event, if it has one.
    pub fn emit_with_side_records<E>(
        &mut self,
        time: u64,
        is_urgent: bool,
        mut emit: impl FnMut(Option<SideRecord>, Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        if let Some(stitcher) = &mut self.stitcher {
            stitcher.update(self.pending.iter().find_map(Pending::stitchable_time).unwrap_or(time));
        }
        loop {
            if let Some(Pending::Stitchable(sample, _, stack_bytes)) = self.pending.front()
                && time.saturating_sub(sample.time) < EVIDENCE_NS
                && self.stack_bytes - stack_bytes + self.pending.len() * size_of::<Pending>()
                    <= self.max_pending_bytes
                && !is_urgent
            {
                return Ok(sample.time);
            }
            let Some(pending) = self.pending.pop_front() else { return Ok(time) };
            if let Some(event) = self.finish(pending) {
                emit(self.off_cpu.take_wakeup().map(SideRecord::Wakeup), event)?;
            }
        }
    }

    /// The intervals of threads that are still off their CPUs at `time`: of all if the recording
    /// `has_ended`, and otherwise of those that have been for long.
    pub fn overdue(&mut self, time: u64, has_ended: bool) -> Vec<Event> {
        self.off_cpu.overdue(time, has_ended)
    }

    /// The failures that have been kept since the last call.
    pub fn take_failures(&mut self) -> Vec<Failure> {
        std::mem::take(&mut self.deferred.failures)
    }

    /// The facts that it has found since the last call.
    pub fn take_side_records(&mut self) -> Vec<SideRecord> {
        std::mem::take(&mut self.deferred.side_records)
    }

    /// The names of the language runtimes that any process has loaded so far, such as `ART`.
    pub fn runtimes(&self) -> &[&'static str] {
        &self.generated.runtimes
    }

    fn take_event(&mut self, event: Event) {
        if let Event::Thread { time, thread, change } = &event
            && thread.is_leader()
            && *change != Change::Described
            && let Some(last_events) = self.generated.end_program(thread.tid, *time)
        {
            self.pending.extend(last_events.into_iter().map(Pending::Event));
            self.pending.push_back(Pending::EndOfProgram);
        }
        self.pending.push_back(Pending::Event(event));
    }

    fn take_sample(&mut self, sample: UnnamedSample, addresses: &[u64]) {
        let UnnamedSample {
            time,
            cpu,
            event,
            period,
            thread,
            space,
            kernel_frames,
            user,
            waking,
            ..
        } = sample;
        let (pid, all_addresses) = (thread.process.pid, &mut self.deferred_addresses);
        let (unwound, addresses) = match user {
            UserStack::Unwound(unwound) => (unwound, addresses),
            UserStack::Deferred(copy) => {
                all_addresses.clear();
                let chain = Callchain::new(all_addresses, addresses.iter().copied());
                let mut generated = self.generated.get(pid);
                generated.iter_mut().for_each(|code| code.advance(time));
                let source_frames = &mut self.stacks.source_frames;
                let unwound =
                    self.deferred.unwind(&thread, *copy, &space, generated, source_frames, chain);
                (unwound, &all_addresses[..])
            }
        };
        let Unwound { hash, has_generated_code, verdict, stitch_point } = unwound;
        let mut generated = self.generated.for_stack(pid, time, has_generated_code);
        if let Some(code) = &mut generated {
            self.pending.extend(code.jit.take_late_events(time).map(Pending::Event));
        }
        let key = stack_key(hash, generated.as_deref());
        let stack = self.stacks.get(key, verdict).unwrap_or_else(|| {
            self.stack_bytes += size_of::<Stack>() + size_of_val(addresses);
            let (inner, space) = (&[], &space);
            let stack = UnnamedStack { inner, addresses, kernel_frames, space, verdict, generated };
            self.stacks.name(key, stack)
        });
        let sample = Sample::new(time, cpu, event, period, thread, stack);
        if let Some(waking) = waking {
            return self.pending.push_back(Pending::Wakeup(waking.tid, wakeup::of(sample, waking)));
        }
        self.pending.push_back(match stitch_point.filter(|_| self.stitcher.is_some()) {
            Some(point) => Pending::Stitchable(sample, Box::new((*point, space)), self.stack_bytes),
            None => Pending::Event(Event::Sample(sample)),
        });
    }

    /// The event that comes of `pending`, now that it has waited long enough.
    fn finish(&mut self, pending: Pending) -> Option<Event> {
        match pending {
            Pending::Event(event) => self.off_cpu.pass(event),
            Pending::Switch(switch) => self.off_cpu.switch(switch),
            Pending::Wakeup(tid, wakeup) => {
                self.off_cpu.wake(tid, wakeup);
                None
            }
            Pending::Stitchable(sample, place, _) => {
                let stack = self.stitch(&sample, &place.0, &place.1).unwrap_or(sample.stack);
                self.off_cpu.pass(Event::Sample(Sample { stack, ..sample }))
            }
            Pending::EndOfProgram => {
                self.generated.forget_oldest_ended();
                None
            }
        }
    }

    /// The sample's stack with the outer frames from a snapshot, if those can be trusted.
    fn stitch(
        &mut self,
        sample: &Sample,
        point: &StitchPoint,
        space: &AddressSpace,
    ) -> Option<Shared<Stack>> {
        let (inner, verdict, walker) = (&sample.stack, Verdict::Joined, &mut self.deferred.walker);
        let mut generated = self.generated.oldest(sample.thread.process.pid);
        if let Some(runtime) = generated.as_mut().and_then(|code| code.runtime.as_mut()) {
            runtime.seek(sample.time);
        }
        let cut = CutStack { point, space, generated: generated.as_deref() };
        let (snapshot, callers) =
            self.stitcher.as_mut()?.choose(sample.thread.tid, sample.time, cut, walker)?;
        let key =
            stack_key(FixedState::with_seed(3).hash_one((inner.id(), callers)), cut.generated);
        if let Some(known) = self.stacks.get(key, verdict) {
            return Some(known);
        }
        let room = (MAX_DEPTH + inner.kernel_frames).saturating_sub(inner.frames.len());
        let frames = cut.outer_frames(snapshot, walker)?;
        let source_frames = &mut self.stacks.source_frames;
        let addresses =
            outer_addresses(frames, snapshot, space, generated.as_deref_mut(), source_frames);
        let addresses = &addresses.filter(|it| it.len() <= room)?;
        let (inner, kernel_frames) = (&inner.frames[..], inner.kernel_frames);
        let stack = UnnamedStack { inner, addresses, kernel_frames, space, verdict, generated };
        Some(self.stacks.name(key, stack))
    }
}

impl Pending {
    fn stitchable_time(&self) -> Option<u64> {
        if let Self::Stitchable(sample, ..) = self { Some(sample.time) } else { None }
    }
}

/// A key that settles a stack's names, given a `hash` of its addresses. Those settle them only
/// while its `generated` code stays the same.
fn stack_key(hash: u64, generated: Option<&GeneratedCode>) -> Option<u64> {
    match generated {
        Some(code) => Some(FixedState::with_seed(4).hash_one((hash, code.version()?))),
        None => Some(hash),
    }
}
