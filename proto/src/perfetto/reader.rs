use std::collections::VecDeque;
use std::io::{BufRead, Seek};

use foldhash::HashMap;

use super::definitions::{Code, Definitions};
use super::packets::PacketReader;
use super::schema::{self, PerfSample, TracePacket};
use super::vocabulary::{self, text};
use crate::{
    Arch, Change, Clock, Clocks, Cut, Event, EventType, Header, OffCpu, Process, ReadError, Reader,
    Sample, Shared, Stack, Thread, Verdict,
};

/// Reads the CPU samples of a Perfetto trace, and passes over all else in it.
pub struct PerfettoReader<R> {
    packets: PacketReader<R>,
    header: Header,
    boottime_offset: u64,
    /// Only those that hold samples.
    sequences: HashMap<u32, Sequence>,
    code: Code,
    processes: HashMap<u32, Shared<Process>>,
    threads: HashMap<u32, Shared<Thread>>,
    /// How each thread's latest slice off the CPU stands, by tid.
    off_cpu: HashMap<u32, OffCpu>,
    ready: VecDeque<Event>,
}

#[derive(Default)]
struct Sequence {
    event: usize,
    definitions: Definitions,
    /// The latest running total, by CPU.
    totals: HashMap<u32, u64>,
}

fn event_type(packet: &TracePacket) -> Option<EventType> {
    let defaults = packet.trace_packet_defaults.as_ref()?.perf_sample_defaults.as_ref()?;
    defaults.timebase.as_ref().map(vocabulary::event_type)
}

fn clocks(packet: &TracePacket) -> Option<Clocks> {
    let snapshot = packet.clock_snapshot.as_ref()?;
    let read = |clock: Clock| {
        Some(
            snapshot.clocks.iter().find(|it| it.clock_id == vocabulary::clock_id(clock))?.timestamp,
        )
    };
    read(Clock::Monotonic).and(read(Clock::Boottime))?;
    Some(Clocks::from_fn(|clock| read(clock).unwrap_or(0)))
}

impl<R: BufRead + Seek> PerfettoReader<R> {
    /// Reads the whole trace once, because sampling sessions and names may come anywhere in it.
    /// If there is none, the header has no events.
    pub fn open(mut input: R) -> Result<Self, ReadError> {
        let (mut header, mut sequences, mut start) = (Header::default(), HashMap::default(), None);
        let (mut packets, mut code) = (PacketReader::new(&mut input), Code::default());
        while let Some(packet) = packets.next()? {
            start = start.or_else(|| clocks(&packet));
            if let Some(event) = event_type(&packet) {
                let index = header.add_event(&event);
                sequences.insert(
                    packet.trusted_packet_sequence_id,
                    Sequence { event: index, ..Sequence::default() },
                );
            }
            packet.module_symbols.into_iter().for_each(|module| code.add_names(*module));
            if let Some(system) = packet.system_info
                && let Some(names) = system.utsname
            {
                header.arch = Arch::from_name(&names.machine).unwrap_or_default();
                (header.kernel_release, header.cpus) = (names.release, system.num_cpus);
            }
        }
        header.start = start.unwrap_or_default();
        input.rewind()?;
        let (processes, threads, off_cpu, ready) = Default::default();
        let (packets, boottime_offset) =
            (PacketReader::new(input), header.start.offset(Clock::Boottime));
        Ok(Self {
            packets,
            header,
            boottime_offset,
            sequences,
            code,
            processes,
            threads,
            off_cpu,
            ready,
        })
    }

    fn take(&mut self, packet: TracePacket) {
        if let Some(clocks) = clocks(&packet) {
            self.boottime_offset = clocks.offset(Clock::Boottime);
            self.ready.extend(
                (clocks.monotonic > self.header.start.monotonic).then_some(Event::Clocks(clocks)),
            );
        }
        let time = packet.timestamp.unwrap_or(0).wrapping_sub(self.boottime_offset);
        if let Some(tree) = &packet.process_tree {
            self.describe(tree, time);
        }
        if let Some(event) = packet.track_event.filter(|event| vocabulary::is_ours(event)) {
            self.track_event(&event, time);
        }
        let Some(sequence) = self.sequences.get_mut(&packet.trusted_packet_sequence_id) else {
            return;
        };
        if packet.sequence_flags & schema::SEQ_INCREMENTAL_STATE_CLEARED != 0 {
            sequence.definitions = Definitions::default();
        }
        if let Some(data) = packet.interned_data {
            sequence.definitions.add(*data, &mut self.code);
        }
        if let Some(sample) = packet.perf_sample.filter(|sample| sample.callstack_iid != 0) {
            let sample = self.sample(packet.trusted_packet_sequence_id, &sample, time);
            self.ready.push_back(Event::Sample(sample));
        }
    }

    fn describe(&mut self, tree: &schema::ProcessTree, time: u64) {
        let processes =
            tree.processes.iter().map(|entry| (entry.pid, Shared::new(vocabulary::process(entry))));
        self.processes.extend(processes);
        for entry in &tree.threads {
            let thread = self.thread(entry.tgid, entry.tid, Some(text(&entry.name)));
            self.ready.push_back(Event::Thread { time, thread, change: Change::Described });
        }
    }

    fn thread(&mut self, pid: u32, tid: u32, name: Option<String>) -> Shared<Thread> {
        if let Some(thread) =
            self.threads.get(&tid).filter(|it| name.is_none() && it.process.pid == pid)
        {
            return thread.clone();
        }
        let process = self
            .processes
            .entry(pid)
            .or_insert_with(|| Shared::new(Process { pid, ..Process::default() }));
        let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| process.name.clone());
        let thread = Shared::new(Thread { tid, name, process: process.clone() });
        self.threads.insert(tid, thread.clone());
        thread
    }

    fn track_event(&mut self, event: &schema::TrackEvent, time: u64) {
        let Some(ids) = &event.legacy_event else {
            return self.ready.extend(vocabulary::loss(event).map(|(cpu, loss)| Event::Loss {
                time,
                cpu,
                loss,
            }));
        };
        let preempted = OffCpu { preempted: true, continues: true };
        let state = self.off_cpu.entry(ids.tid_override).or_insert(preempted);
        state.continues = event.r#type == schema::TYPE_SLICE_BEGIN;
        if state.continues {
            state.preempted = event.name == vocabulary::off_cpu_name(preempted).as_bytes();
        }
    }

    fn sample(&mut self, sequence: u32, sample: &PerfSample, end: u64) -> Sample {
        let thread = self.thread(sample.pid, sample.tid, None);
        let sequence = self.sequences.entry(sequence).or_default();
        let stack = sequence
            .definitions
            .stack(sample.callstack_iid, vocabulary::verdict(sample.unwind_error));
        let stack = stack.unwrap_or_else(|| {
            Shared::new(Stack {
                verdict: Verdict::Cut(Cut::StackUnreadable),
                ..Stack::not_sampled()
            })
        });
        let total = sample.timebase_count.unwrap_or(0);
        let period = total.saturating_sub(sequence.totals.insert(sample.cpu, total).unwrap_or(0));
        let is_off_cpu = self.header.events[sequence.event].is_off_cpu();
        let off_cpu = self.off_cpu.get(&sample.tid).copied().filter(|_| is_off_cpu);
        let time = end.saturating_sub(off_cpu.map_or(0, |_| period));
        Sample { time, cpu: sample.cpu, event: sequence.event, period, thread, stack, off_cpu }
    }
}

impl<R: BufRead + Seek> Reader for PerfettoReader<R> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while self.ready.is_empty()
            && let Some(packet) = self.packets.next()?
        {
            self.take(packet);
        }
        Ok(self.ready.pop_front())
    }

    fn is_truncated(&self) -> bool {
        self.packets.is_truncated()
    }
}
