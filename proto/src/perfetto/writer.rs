//! Writes Perfetto traces.

use std::io::{self, Write};

use foldhash::HashMap;

use super::interning::Interner;
use super::packets::PacketWriter;
use super::schema::{self, PerfSample, TracePacket};
use super::translate;
use crate::{
    Change, Clock, Clocks, Event, Frame, Header, Loss, OffCpu, Sample, Shared, SideRecord, Thread,
    Wakeup, Writer,
};

/// Nothing tells when a waker has exited, so all are described afresh once there are this many.
const MAX_WAKERS: usize = 10_000;

/// Writes a Perfetto trace. After each flush, the output is a complete trace.
pub struct PerfettoWriter<W> {
    packets: PacketWriter<W>,
    /// One packet sequence for each event, since Perfetto treats a sequence as one profiling
    /// session.
    sequences: Vec<Sequence>,
    /// The id of the sequence for packets that belong to no event.
    common_sequence: u32,
    /// The latest reading.
    clocks: Clocks,
    /// The [`Shared::id`] of the last description that was written for each thread, by tid.
    threads: HashMap<u32, u64>,
    /// By pid and tid: how far each off-CPU slice has come that has begun and not ended.
    off_cpu: HashMap<(u32, u32), u64>,
    has_loss_track: bool,
    /// The timestamp of the latest sample.
    latest: u64,
    /// A sequence clears its incremental state when that takes this many bytes.
    max_interned: usize,
    /// The trace of the wakers, from the first wakeup on. Its packets go inside those of this one.
    wakers: Option<Box<PerfettoWriter<Vec<u8>>>>,
}

struct Sequence {
    id: u32,
    timebase: schema::Timebase,
    interner: Interner,
    /// The sum of the periods so far, by CPU.
    totals: HashMap<u32, u64>,
}

impl Sequence {
    fn write_lines(
        &mut self,
        packets: &mut PacketWriter<impl Write>,
        timestamp: u64,
    ) -> io::Result<()> {
        self.interner.lines.take().into_iter().try_for_each(|module| {
            let module_symbols = Some(Box::new(module));
            packets.push(&TracePacket { module_symbols, ..packet(self.id, timestamp) })
        })
    }

    /// Clears the interner, and returns the packet that tells readers to clear their state too.
    fn restart(&mut self, timestamp: u64) -> TracePacket {
        self.interner.clear();
        let defaults = schema::PerfSampleDefaults { timebase: Some(self.timebase.clone()) };
        let defaults = schema::TracePacketDefaults {
            perf_sample_defaults: Some(defaults),
            ..Default::default()
        };
        TracePacket {
            sequence_flags: schema::SEQ_INCREMENTAL_STATE_CLEARED,
            trace_packet_defaults: Some(Box::new(defaults)),
            ..packet(self.id, timestamp)
        }
    }
}

fn packet(sequence: u32, timestamp: u64) -> TracePacket {
    TracePacket {
        timestamp: Some(timestamp),
        trusted_packet_sequence_id: sequence,
        ..TracePacket::default()
    }
}

impl<W: Write> PerfettoWriter<W> {
    /// Starts a trace. The writer uses at most about `memory` bytes for interning.
    pub fn new(out: W, header: &Header, memory: usize) -> io::Result<Self> {
        let common_sequence = fastrand::u32(translate::OWN_SEQUENCES);
        let sequences =
            header.events.iter().zip(common_sequence + 1..).map(|(event, id)| Sequence {
                id,
                timebase: translate::timebase(event),
                interner: Default::default(),
                totals: Default::default(),
            });
        let mut writer = Self {
            packets: PacketWriter::new(out),
            sequences: sequences.collect(),
            common_sequence,
            clocks: header.start,
            threads: HashMap::default(),
            off_cpu: HashMap::default(),
            has_loss_track: false,
            latest: 0,
            max_interned: memory / header.events.len().max(1),
            wakers: None,
        };
        writer.set_clocks(&header.start)?;
        writer.packets.push(&TracePacket {
            sequence_flags: schema::SEQ_INCREMENTAL_STATE_CLEARED,
            system_info: Some(Box::new(translate::system_info(header))),
            ..packet(common_sequence, header.start.boottime)
        })?;
        if let Some(attributes) = translate::attributes(header) {
            writer.packets.push(&TracePacket {
                trace_attributes: Some(Box::new(attributes)),
                ..packet(common_sequence, header.start.boottime)
            })?;
        }
        for sequence in &mut writer.sequences {
            writer.packets.push(&sequence.restart(header.start.boottime))?;
        }
        writer.packets.flush()?;
        Ok(writer)
    }

    fn timestamp(&self, monotonic: u64) -> u64 {
        monotonic.wrapping_add(self.clocks.offset(Clock::Boottime))
    }

    fn set_clocks(&mut self, now: &Clocks) -> io::Result<()> {
        self.clocks = *now;
        let clocks = Clock::ALL.map(|it| (translate::clock_id(it), now.get(it)));
        // Perfetto requires the snapshots of one set of clocks to be in time order. Adding a clock
        // that is unique to this trace makes the set unique, so an earlier trace can be appended.
        let clocks = clocks.into_iter().chain([(self.common_sequence, now.boottime)]);
        let clocks = clocks.map(|(clock_id, timestamp)| schema::Clock { clock_id, timestamp });
        self.packets.push(&TracePacket {
            clock_snapshot: Some(schema::ClockSnapshot { clocks: clocks.collect() }),
            ..packet(self.common_sequence, now.boottime)
        })
    }

    fn describe(&mut self, thread: &Shared<Thread>, time: u64) -> io::Result<()> {
        if self.threads.insert(thread.tid, thread.id()) == Some(thread.id()) {
            return Ok(());
        }
        let process = &thread.process;
        let tree = schema::ProcessTree {
            processes: vec![translate::process_entry(process)],
            threads: vec![schema::Thread {
                tid: thread.tid,
                name: thread.name.clone().into(),
                tgid: process.pid,
            }],
        };
        let packet = packet(self.common_sequence, self.timestamp(time));
        self.packets.push(&TracePacket { process_tree: Some(tree), ..packet })
    }

    fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        self.describe(&sample.thread, sample.time)?;
        if let Some(off_cpu) = sample.off_cpu {
            self.off_cpu_slice(sample, off_cpu)?;
        }
        // An off-CPU sample is stamped with its end. The running totals then stay in time order,
        // and grow by the interval's length.
        let timestamp = self.timestamp(sample.end());
        self.latest = self.latest.max(timestamp);
        let sequence = self.sequences.get_mut(sample.event).ok_or(io::ErrorKind::InvalidInput)?;
        if sequence.interner.memory() >= self.max_interned {
            sequence.write_lines(&mut self.packets, self.latest)?;
            self.packets.push(&sequence.restart(timestamp))?;
        }
        let (callstack_iid, interned_data) = sequence.interner.stack(&sample.stack);
        let total = sequence.totals.entry(sample.cpu).or_default();
        *total = total.wrapping_add(sample.period);
        let in_kernel = sample.stack.kernel_frames > 0;
        let perf_sample = PerfSample {
            cpu: sample.cpu,
            pid: sample.thread.process.pid,
            tid: sample.thread.tid,
            cpu_mode: if in_kernel { schema::MODE_KERNEL } else { schema::MODE_USER },
            callstack_iid,
            timebase_count: Some(*total),
            unwind_error: translate::unwind_error(sample.stack.verdict),
            ..PerfSample::default()
        };
        self.packets.push(&TracePacket {
            sequence_flags: schema::SEQ_NEEDS_INCREMENTAL_STATE,
            interned_data,
            perf_sample: Some(perf_sample),
            ..packet(sequence.id, timestamp)
        })
    }

    /// Writes the names of JIT frames that were written without one. Other frames are left out,
    /// because Perfetto reports an error for a symbol whose frame it does not have.
    fn name_frames(&mut self, time: u64, frames: &[Frame]) -> io::Result<()> {
        let mut take_unnamed = |frame: &&Frame| {
            self.sequences.iter_mut().fold(false, |any, it| it.interner.take_unnamed(frame) | any)
        };
        let frames: Vec<_> = frames.iter().filter(&mut take_unnamed).collect();
        for frames in frames.chunks(1000) {
            let symbols = frames.iter().map(|frame| schema::AddressSymbols {
                address: frame.address,
                lines: vec![schema::Line {
                    function_name: frame.name().into_owned().into(),
                    ..Default::default()
                }],
            });
            let path =
                frames[0].mapping.as_ref().map(|it| it.image.path.clone()).unwrap_or_default();
            let module = schema::ModuleSymbols {
                path,
                build_id: Vec::new(),
                address_symbols: symbols.collect(),
            };
            let packet = packet(self.common_sequence, self.timestamp(time));
            self.packets.push(&TracePacket { module_symbols: Some(Box::new(module)), ..packet })?;
        }
        Ok(())
    }

    fn wakeup(&mut self, wakeup: &Wakeup) -> io::Result<()> {
        if self.wakers.is_none() {
            let header = Header {
                events: vec![Wakeup::event_type()],
                start: self.clocks,
                ..Header::default()
            };
            self.wakers =
                Some(Box::new(PerfettoWriter::new(Vec::new(), &header, self.max_interned / 2)?));
        }
        self.with_wakers(|wakers| {
            if wakers.threads.len() >= MAX_WAKERS {
                wakers.threads.clear();
            }
            wakers.sample(&wakeup.to_sample())
        })
    }

    /// Lets `write` add to the trace of the wakers, if there is one.
    fn with_wakers(
        &mut self,
        write: impl FnOnce(&mut PerfettoWriter<Vec<u8>>) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some(writer) = &mut self.wakers else { return Ok(()) };
        write(writer)?;
        let wakers = writer.packets.take();
        if wakers.is_empty() {
            return Ok(());
        }
        let trusted_packet_sequence_id = self.common_sequence;
        self.packets.push(&TracePacket {
            wakers,
            trusted_packet_sequence_id,
            ..TracePacket::default()
        })
    }

    fn track_event(&mut self, time: u64, event: schema::TrackEvent) -> io::Result<()> {
        let packet = packet(self.common_sequence, self.timestamp(time));
        self.packets.push(&TracePacket { track_event: Some(Box::new(event)), ..packet })
    }

    fn off_cpu_slice(&mut self, sample: &Sample, off_cpu: OffCpu) -> io::Result<()> {
        let ids = (sample.thread.process.pid, sample.thread.tid);
        // A gap means that the thread's return was lost, and that this is another interval.
        let is_gap = |end: &u64| sample.time.saturating_sub(*end) > OffCpu::MAX_GAP_NS;
        if self.off_cpu.get(&ids).is_some_and(is_gap) {
            self.end_slice(ids)?;
        }
        if self.off_cpu.insert(ids, sample.end()).is_none() {
            let name = translate::off_cpu_name(off_cpu);
            self.track_event(sample.time, translate::slice(ids, Some(name)))?;
        }
        if off_cpu.continues { Ok(()) } else { self.end_slice(ids) }
    }

    /// Ends the thread's off-CPU slice, if it has one, where its last piece ends.
    fn end_slice(&mut self, ids: (u32, u32)) -> io::Result<()> {
        let Some(end) = self.off_cpu.remove(&ids) else { return Ok(()) };
        self.track_event(end, translate::slice(ids, None))
    }

    /// Writes a loss as an instant event on a track of its own. Lost samples are also written as
    /// `kernel_records_lost`, so that they show in Perfetto's statistics.
    fn loss(&mut self, time: u64, cpu: u32, loss: Loss) -> io::Result<()> {
        let uuid = u64::from(self.common_sequence) << 32;
        if !std::mem::replace(&mut self.has_loss_track, true) {
            let track = schema::TrackDescriptor { uuid, name: "ringtap: lost data".into() };
            let packet = packet(self.common_sequence, self.timestamp(time));
            self.packets
                .push(&TracePacket { track_descriptor: Some(Box::new(track)), ..packet })?;
        }
        self.track_event(time, translate::loss_mark(uuid, cpu, loss))?;
        let (Loss::RingFull(count @ 1..) | Loss::Shed(count @ 1..)) = loss else { return Ok(()) };
        let sequence = self.sequences.first().ok_or(io::ErrorKind::InvalidInput)?;
        self.packets.push(&TracePacket {
            sequence_flags: schema::SEQ_NEEDS_INCREMENTAL_STATE,
            perf_sample: Some(PerfSample { cpu, kernel_records_lost: count, ..Default::default() }),
            ..packet(sequence.id, self.timestamp(time))
        })
    }
}

impl<W: Write> Writer for PerfettoWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        if matches!(event, Event::Names { .. } | Event::Clocks(_)) {
            self.with_wakers(|wakers| wakers.write(event))?;
        }
        match event {
            Event::Sample(sample) => self.sample(sample),
            Event::Thread { thread, change: Change::Exited, .. } => {
                self.threads.remove(&thread.tid);
                self.end_slice((thread.process.pid, thread.tid))
            }
            Event::Thread { time, thread, .. } => self.describe(thread, *time),
            Event::Loss { time, cpu, loss } => self.loss(*time, *cpu, *loss),
            Event::Names { time, frames } => self.name_frames(*time, frames),
            Event::Marker { thread, name, span, .. } => {
                let (ids, length) =
                    ((thread.process.pid, thread.tid), span.end.saturating_sub(span.start));
                self.track_event(span.start, translate::marker(ids, name, length))
            }
            Event::Clocks(clocks) => self.set_clocks(clocks),
        }
    }

    fn write_side_record(&mut self, record: &SideRecord) -> io::Result<()> {
        match record {
            SideRecord::Wakeup(wakeup) => self.wakeup(wakeup),
            SideRecord::CommandLine { pid, name, text } => {
                let metadata = vec![(Header::command_line_key(*pid, name), text.clone())];
                let attributes = translate::attributes(&Header { metadata, ..Header::default() });
                self.packets.push(&TracePacket {
                    trace_attributes: attributes.map(Box::new),
                    ..packet(self.common_sequence, self.clocks.boottime)
                })
            }
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with_wakers(Writer::flush)?;
        for sequence in &mut self.sequences {
            sequence.write_lines(&mut self.packets, self.latest)?;
        }
        self.packets.flush()
    }

    fn size(&self) -> u64 {
        self.packets.size
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut unended: Vec<_> = self.off_cpu.keys().copied().collect();
        unended.sort_unstable();
        unended.into_iter().try_for_each(|ids| self.end_slice(ids))?;
        self.flush()
    }
}
