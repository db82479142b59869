//! Reads the CPU samples of a Perfetto trace, whether ringtap, traced_perf or another profiler
//! wrote it.

use std::collections::VecDeque;
use std::io::{BufRead, Seek};

use foldhash::{HashMap, HashSet};

use super::incremental_state::{IncrementalState, TraceImages};
use super::packets::PacketReader;
use super::schema::{self, PerfSample, StackSample, TracePacket};
use super::skipped::{Skipped, Skips};
use super::stack_samples::{self, Contexts};
use super::translate::{self, text};
use crate::wakeup::WakeupSlot;
use crate::{
    Change, Clock, Clocks, Cut, Event, EventType, Header, Loss, OffCpu, Process, ReadError, Reader,
    Sample, Shared, SideRecord, Stack, Synthesizer, Thread, Verdict,
};

/// Counters beyond this many are not read.
const MAX_EVENTS: usize = 4096;
/// The ids of the clocks that a sequence defines for itself, and that are not read.
const SEQUENCE_CLOCKS: std::ops::Range<u32> = 64..128;

/// Reads the CPU samples of a Perfetto trace, and skips everything else in it.
pub struct PerfettoReader<R> {
    packets: PacketReader<R>,
    decoder: Decoder,
    /// For the trace of the wakers, whose packets are inside the others.
    wakers: Decoder,
    wakeup: WakeupSlot,
}

/// Turns packets into events. It sees the trace twice: in `scan_packet`, then in `decode_packet`.
#[derive(Default)]
struct Decoder {
    header: Header,
    /// Whether a recording with labels has been seen.
    has_labels: bool,
    /// `CLOCK_BOOTTIME` minus `CLOCK_MONOTONIC`, in nanoseconds.
    boottime_offset: u64,
    /// The trace's clock snapshots, in time order.
    snapshots: Vec<Clocks>,
    /// The packet sequences that hold samples, by sequence id.
    sequences: HashMap<u32, Sequence>,
    trace: TraceImages,
    processes: HashMap<u32, Shared<Process>>,
    threads: HashMap<u32, Shared<Thread>>,
    /// The state of each thread's latest off-CPU slice, by tid.
    off_cpu: HashMap<u32, OffCpu>,
    /// For an imported trace: the [`Shared::id`]s of the threads that have had their
    /// `Event::Thread`.
    introduced: HashSet<u64>,
    skips: Skips,
    synthesizer: Synthesizer,
    /// The events that are decoded and not yet returned.
    ready: VecDeque<Event>,
}

#[derive(Default)]
struct Sequence {
    /// The index in the header of the event of its `PerfSample`s, if it has those.
    event: Option<usize>,
    /// Perfetto's id of the clock for packets that do not name one.
    clock_id: u32,
    state: IncrementalState,
    contexts: Contexts,
    /// The latest `timebase_count`, which is a running total, for each CPU.
    totals: HashMap<u32, u64>,
}

impl Sequence {
    /// Follows what both passes need.
    fn update(&mut self, packet: &TracePacket) {
        self.contexts.update(packet);
        if let Some(defaults) = &packet.trace_packet_defaults {
            self.clock_id = defaults.timestamp_clock_id;
        }
    }
}

fn event_type(packet: &TracePacket) -> Option<EventType> {
    let defaults = packet.trace_packet_defaults.as_ref()?.perf_sample_defaults.as_ref()?;
    defaults.timebase.as_ref().map(translate::event_type)
}

fn clocks(packet: &TracePacket) -> Option<Clocks> {
    let snapshot = packet.clock_snapshot.as_ref()?;
    let read = |clock: Clock| {
        Some(snapshot.clocks.iter().find(|it| it.clock_id == translate::clock_id(clock))?.timestamp)
    };
    read(Clock::Monotonic).and(read(Clock::Boottime))?;
    Some(Clocks::from_fn(|clock| read(clock).unwrap_or(0)))
}

/// Visits the packets of the trace of the wakers that `packet` holds.
fn for_each_inside(
    packet: &TracePacket,
    mut visit: impl FnMut(TracePacket),
) -> Result<(), ReadError> {
    if !packet.wakers.is_empty() {
        let mut packets = PacketReader::new(&packet.wakers[..]);
        while let Some(inner) = packets.next()? {
            visit(inner);
        }
    }
    Ok(())
}

impl<R: BufRead + Seek> PerfettoReader<R> {
    /// Reads the whole trace once, because sampling sessions and symbols can be anywhere in it. If
    /// the trace has no sampling session, the header has no events.
    pub fn open(mut input: R) -> Result<Self, ReadError> {
        let (mut first_pass, mut decoder) = (PacketReader::new(&mut input), Decoder::default());
        let mut wakers = Decoder::default();
        while let Some(packet) = first_pass.next()? {
            for_each_inside(&packet, |inner| wakers.scan_packet(inner))?;
            decoder.scan_packet(packet);
        }
        decoder.end_first_pass();
        wakers.end_first_pass();
        input.rewind()?;
        Ok(Self {
            packets: PacketReader::new(input),
            decoder,
            wakers,
            wakeup: WakeupSlot::default(),
        })
    }

    /// Sets which processes the trace was recorded for. A sample that traced_perf skipped then
    /// counts as a loss only if it belongs to one of them. By default, the processes that
    /// traced_perf could unwind are assumed.
    ///
    /// This does not filter the samples that have stacks.
    pub fn count_losses_of(&mut self, is_wanted: impl Fn(&Process) -> bool) {
        let Decoder { skips, processes, .. } = &mut self.decoder;
        skips.want(|pid| processes.get(&pid).is_some_and(|it| is_wanted(it)));
    }

    /// Sets the recorded app's package name in the header. traced_perf does not record it.
    pub fn set_package(&mut self, package: &str) {
        self.decoder.header.set_value(Header::PACKAGE_KEY, package.to_owned());
    }

    /// The skipped samples that count as losses, for each process. It can be called before reading.
    pub fn skipped(&self) -> Vec<Skipped> {
        let each = self.decoder.skips.losses().map(|(pid, samples)| {
            let unknown = || Shared::new(Process { pid, ..Process::default() });
            let process = self.decoder.processes.get(&pid).cloned().unwrap_or_else(unknown);
            Skipped { process, samples }
        });
        each.collect()
    }
}

impl Decoder {
    /// The first pass: collects from a packet what must be known before the first sample.
    fn scan_packet(&mut self, packet: TracePacket) {
        self.snapshots.extend(clocks(&packet));
        if let Some(event) = event_type(&packet) {
            let (id, event) = (packet.trusted_packet_sequence_id, self.header.add_event(&event));
            self.header.is_imported |= id < translate::OWN_SEQUENCES.start;
            self.sequences.entry(id).or_default().event = Some(event);
        }
        self.scan_stack_sample(&packet);
        if packet.trusted_packet_sequence_id < translate::OWN_SEQUENCES.start {
            packet.perf_sample.iter().for_each(|sample| self.skips.add(sample));
        }
        packet.module_symbols.into_iter().for_each(|module| self.trace.symbols.add(*module));
        packet
            .system_info
            .into_iter()
            .for_each(|it| translate::describe_system(*it, &mut self.header));
        if let Some(attributes) = &packet.trace_attributes {
            translate::add_metadata(attributes, &mut self.header);
            // A trace may hold several recordings, and the header only the labels that all have.
            if let Some(labelled) = translate::labels_of(attributes) {
                if std::mem::replace(&mut self.has_labels, true) {
                    self.header.keep_common_labels(&labelled);
                } else {
                    self.header.metadata.extend(labelled.metadata);
                }
            }
        }
        packet.process_tree.iter().for_each(|tree| self.describe(tree, 0));
        self.ready.clear();
    }

    fn scan_stack_sample(&mut self, packet: &TracePacket) {
        let id = packet.trusted_packet_sequence_id;
        if stack_samples::is_concerned(packet) {
            self.sequences.entry(id).or_default();
        }
        let Some(sequence) = self.sequences.get_mut(&id) else { return };
        sequence.update(packet);
        let Some(sample) = &packet.stack_sample else { return };
        self.header.is_imported = true;
        let clock_id = if packet.timestamp_clock_id == 0 {
            sequence.clock_id
        } else {
            packet.timestamp_clock_id
        };
        self.header.is_untimed |= SEQUENCE_CLOCKS.contains(&clock_id);
        for (event, _) in sequence.contexts.weights(sample) {
            if self.header.events.len() < MAX_EVENTS {
                self.header.add_event(&event);
            }
        }
    }

    fn end_first_pass(&mut self) {
        self.sequences.values_mut().for_each(|it| it.contexts = Contexts::default());
        self.header.start = self.snapshots.first().copied().unwrap_or_default();
        self.boottime_offset = self.header.start.offset(Clock::Boottime);
        self.snapshots.sort_by_key(|clocks| clocks.boottime);
        // ringtap's traces describe each thread before its samples, so the second pass starts
        // afresh. For a system trace, the last description of each thread is the best one, and is
        // kept.
        if !self.header.is_imported {
            (self.processes, self.threads) = Default::default();
        }
    }

    fn monotonic_time(&self, packet: &TracePacket) -> u64 {
        let usual =
            self.sequences.get(&packet.trusted_packet_sequence_id).map_or(0, |it| it.clock_id);
        let id = if packet.timestamp_clock_id == 0 { usual } else { packet.timestamp_clock_id };
        let mut time = packet.timestamp.unwrap_or(0);
        if let Some(clock) = Clock::ALL.into_iter().find(|&it| translate::clock_id(it) == id) {
            let later = self.snapshots.partition_point(|it| it.get(clock) <= time);
            let snapshot = self.snapshots.get(later.saturating_sub(1)).copied().unwrap_or_default();
            time = time.wrapping_sub(snapshot.get(clock)).wrapping_add(snapshot.boottime);
        }
        time.wrapping_sub(self.boottime_offset)
    }

    /// The second pass: adds a packet's events to `ready`.
    fn decode_packet(&mut self, packet: TracePacket) {
        if let Some(clocks) = clocks(&packet) {
            self.boottime_offset = clocks.offset(Clock::Boottime);
            self.ready.extend(
                (clocks.monotonic > self.header.start.monotonic).then_some(Event::Clocks(clocks)),
            );
        }
        if let Some(sequence) = self.sequences.get_mut(&packet.trusted_packet_sequence_id) {
            sequence.update(&packet);
        }
        let time = self.monotonic_time(&packet);
        if let Some(tree) = packet.process_tree.as_ref().filter(|_| !self.header.is_imported) {
            self.describe(tree, time);
        }
        if let Some(event) = packet.track_event.as_ref().filter(|it| translate::is_ours(it)) {
            self.track_event(event, time);
        }
        let Some(sequence) = self.sequences.get_mut(&packet.trusted_packet_sequence_id) else {
            return;
        };
        if packet.clears_state() {
            sequence.state = IncrementalState::default();
        }
        if let Some(data) = packet.interned_data {
            sequence.state.add(*data, &mut self.trace);
        }
        let id = packet.trusted_packet_sequence_id;
        if let Some(sample) = packet.stack_sample {
            return self.stack_sample(id, &sample, time);
        }
        let Some((index, sample)) = sequence.event.zip(packet.perf_sample) else { return };
        let loss = |loss: Loss| Event::Loss { time, cpu: sample.cpu, loss };
        let event = match sample {
            PerfSample { callstack_iid: 1.., .. } => {
                Event::Sample(self.sample(id, index, &sample, time))
            }
            _ if id >= translate::OWN_SEQUENCES.start => return, // a mark says it too
            PerfSample { kernel_records_lost: count @ 1.., .. } => loss(Loss::RingFull(count)),
            _ if self.skips.is_lost(&sample) => loss(Loss::Shed(1)),
            _ => return,
        };
        self.ready.push_back(event);
    }

    fn describe(&mut self, tree: &schema::ProcessTree, time: u64) {
        let processes =
            tree.processes.iter().map(|entry| (entry.pid, Shared::new(translate::process(entry))));
        self.processes.extend(processes);

        for entry in &tree.threads {
            let thread = self.thread(entry.tgid, entry.tid, Some(text(&entry.name)));
            self.ready.push_back(Event::Thread { time, thread, change: Change::Described });
        }
    }

    fn thread(&mut self, pid: u32, tid: u32, name: Option<String>) -> Shared<Thread> {
        let process = self
            .processes
            .entry(pid)
            .or_insert_with(|| Shared::new(Process { pid, ..Process::default() }));
        let known = self.threads.get(&tid).filter(|it| name.is_none() && it.process.pid == pid);
        if let Some(thread) =
            known.filter(|it| it.process.id() == process.id() || !self.header.is_imported)
        {
            return thread.clone();
        }
        let name = name
            .or(known.map(|it| it.name.clone()))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| process.name.clone());
        let thread = Shared::new(Thread { tid, name, process: process.clone() });
        self.threads.insert(tid, thread.clone());
        thread
    }

    fn track_event(&mut self, event: &schema::TrackEvent, time: u64) {
        let Some(ids) = &event.legacy_event else {
            return self.ready.extend(translate::loss(event).map(|(cpu, loss)| Event::Loss {
                time,
                cpu,
                loss,
            }));
        };
        if let Some(microseconds) = ids.duration_us {
            let thread = self.thread(ids.pid_override, ids.tid_override, None);
            let span = time..time.saturating_add(microseconds.saturating_mul(1000));
            let name = text(&event.name);
            return self.ready.push_back(Event::Marker { time: span.end, thread, name, span });
        }
        let preempted = OffCpu { preempted: true, continues: true };
        let state = self.off_cpu.entry(ids.tid_override).or_insert(preempted);
        state.continues = event.r#type == schema::TYPE_SLICE_BEGIN;
        if state.continues {
            state.preempted = event.name == translate::off_cpu_name(preempted).as_bytes();
        }
    }

    /// The thread of a sample at `time`. In an imported trace, its first sample describes it.
    fn sampled_thread(&mut self, pid: u32, tid: u32, time: u64) -> Shared<Thread> {
        let thread = self.thread(pid, tid, None);
        if self.header.is_imported && self.introduced.insert(thread.id()) {
            self.ready.push_back(Event::Thread {
                time,
                thread: thread.clone(),
                change: Change::Described,
            });
        }
        thread
    }

    fn stack_sample(&mut self, id: u32, sample: &StackSample, time: u64) {
        let Sequence { contexts, state, .. } = self.sequences.entry(id).or_default();
        let stack = stack_samples::stack(sample, state, &mut self.synthesizer);
        let (cpu, weights) = (contexts.cpu(sample), contexts.weights(sample));
        let (pid, tid) = match contexts.task(sample) {
            (0, tid) => (self.threads.get(&tid).map_or(tid, |it| it.process.pid), tid),
            (pid, 0) => (pid, pid),
            ids => ids,
        };
        let thread = self.sampled_thread(pid, tid, time);
        for (event, period) in weights {
            let Some(event) = self.header.events.iter().position(|it| it.adds_to(&event)) else {
                continue;
            };
            let sample = Sample::new(time, cpu, event, period, thread.clone(), stack.clone());
            self.ready.push_back(Event::Sample(sample));
        }
    }

    /// `index` is that of its event in the header.
    fn sample(&mut self, id: u32, index: usize, sample: &PerfSample, end: u64) -> Sample {
        let thread = self.sampled_thread(sample.pid, sample.tid, end);
        let sequence = self.sequences.entry(id).or_default();
        let stack =
            sequence.state.stack(sample.callstack_iid, translate::verdict(sample.unwind_error));
        let stack = stack.unwrap_or_else(|| {
            Shared::new(Stack {
                verdict: Verdict::Cut(Cut::StackUnreadable),
                ..Stack::not_sampled()
            })
        });
        let (total, event) = (sample.timebase_count.unwrap_or(0), &self.header.events[index]);
        // Only ringtap's totals give the period. traced_perf's also grow with the samples of
        // processes that it leaves out.
        let period = if id >= translate::OWN_SEQUENCES.start {
            total.saturating_sub(sequence.totals.insert(sample.cpu, total).unwrap_or(0))
        } else {
            event.usual_period()
        };
        let is_off_cpu = event.is_off_cpu();
        let off_cpu = self.off_cpu.get(&sample.tid).copied().filter(|_| is_off_cpu);
        let time = end.saturating_sub(off_cpu.map_or(0, |_| period));
        Sample { off_cpu, ..Sample::new(time, sample.cpu, index, period, thread, stack) }
    }
}

impl<R: BufRead + Seek> Reader for PerfettoReader<R> {
    fn header(&self) -> &Header {
        &self.decoder.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while self.decoder.ready.is_empty()
            && let Some(packet) = self.packets.next()?
        {
            for_each_inside(&packet, |inner| {
                self.wakers.decode_packet(inner);
                self.wakers.ready.drain(..).for_each(|event| self.wakeup.add(event));
            })?;
            self.decoder.decode_packet(packet);
        }
        Ok(self.decoder.ready.pop_front().inspect(|event| self.wakeup.follow(event)))
    }

    fn take_side_records(&mut self) -> Vec<SideRecord> {
        self.wakeup.take_side_records()
    }

    fn is_truncated(&self) -> bool {
        self.packets.is_truncated()
    }
}
