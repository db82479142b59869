use std::io::{self, Write};

use foldhash::HashMap;

use super::interning::Interner;
use super::packets::Packets;
use super::schema::{self, PerfSample, TracePacket};
use crate::record::{software, source};
use crate::{
    Change, Clocks, Cut, Event, EventType, Header, Loss, Rate, Sample, Shared, Thread, Verdict,
    Writer,
};

/// Past this many stacks and frames, a sequence starts its interning afresh.
const MAX_INTERNED: usize = 400_000;

/// Writes a Perfetto trace. After each flush, the output is a complete one.
pub struct PerfettoWriter<W> {
    packets: Packets<W>,
    /// One for each event, since Perfetto takes a sequence as a profiling session.
    sequences: Vec<Sequence>,
    /// The sequence of all packets that belong to no event.
    common_sequence: u32,
    boottime_offset: u64,
    /// The id of each thread's last description, by tid.
    threads: HashMap<u32, u64>,
}

struct Sequence {
    id: u32,
    timebase: schema::Timebase,
    interner: Interner,
    /// The sum of the periods so far, by CPU.
    totals: HashMap<u32, u64>,
}

impl Sequence {
    /// Forgets what was interned, and gives the packet that tells the reader to do the same.
    fn restart(&mut self, timestamp: u64) -> TracePacket {
        self.interner = Interner::default();
        let defaults = schema::PerfSampleDefaults { timebase: Some(self.timebase.clone()) };
        let defaults = schema::TracePacketDefaults { perf_sample_defaults: Some(defaults) };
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
    /// Starts a trace.
    pub fn new(out: W, header: &Header) -> io::Result<Self> {
        // Large and random, so that traces can be joined to each other and to a system trace.
        let common_sequence = fastrand::u32(1 << 24..1 << 28);
        let sequences = header.events.iter().zip(common_sequence + 1..).map(|(event, id)| {
            let (interner, totals) = Default::default();
            Sequence { id, timebase: timebase(event), interner, totals }
        });
        let mut writer = Self {
            packets: Packets::new(out),
            sequences: sequences.collect(),
            common_sequence,
            boottime_offset: 0,
            threads: HashMap::default(),
        };
        writer.set_clocks(&header.start)?;
        writer.packets.push(&TracePacket {
            system_info: Some(Box::new(system_info(header))),
            ..packet(common_sequence, header.start.boottime)
        })?;
        for sequence in &mut writer.sequences {
            writer.packets.push(&sequence.restart(header.start.boottime))?;
        }
        Ok(writer)
    }

    fn timestamp(&self, monotonic: u64) -> u64 {
        monotonic.wrapping_add(self.boottime_offset)
    }

    fn set_clocks(&mut self, now: &Clocks) -> io::Result<()> {
        self.boottime_offset = now.boottime_offset();
        let clocks = [
            (schema::CLOCK_BOOTTIME, now.boottime),
            (schema::CLOCK_MONOTONIC, now.monotonic),
            (schema::CLOCK_REALTIME, now.realtime),
        ];
        let clocks = clocks.map(|(clock_id, timestamp)| schema::Clock { clock_id, timestamp });
        self.packets.push(&TracePacket {
            clock_snapshot: Some(schema::ClockSnapshot { clocks: clocks.into() }),
            ..packet(self.common_sequence, now.boottime)
        })
    }

    fn describe(&mut self, thread: &Shared<Thread>, time: u64) -> io::Result<()> {
        if self.threads.insert(thread.tid, thread.id()) == Some(thread.id()) {
            return Ok(());
        }
        let process = &thread.process;
        let mut cmdline = vec![process.name.clone()];
        if process.name.contains(' ') {
            cmdline.push(String::new()); // Perfetto cuts a lone argument at its first space
        }
        let tree = schema::ProcessTree {
            processes: vec![schema::Process { pid: process.pid, ppid: process.parent, cmdline }],
            threads: vec![schema::Thread {
                tid: thread.tid,
                name: thread.name.clone(),
                tgid: process.pid,
            }],
        };
        let packet = packet(self.common_sequence, self.timestamp(time));
        self.packets.push(&TracePacket { process_tree: Some(tree), ..packet })
    }

    fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        self.describe(&sample.thread, sample.time)?;
        let timestamp = self.timestamp(sample.time);
        let sequence = self.sequences.get_mut(sample.event).ok_or(io::ErrorKind::InvalidInput)?;
        if sequence.interner.size() >= MAX_INTERNED {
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
            unwind_error: unwind_error(sample.stack.verdict),
            kernel_records_lost: 0,
        };
        self.packets.push(&TracePacket {
            sequence_flags: schema::SEQ_NEEDS_INCREMENTAL_STATE,
            interned_data,
            perf_sample: Some(perf_sample),
            ..packet(sequence.id, timestamp)
        })
    }

    fn loss(&mut self, time: u64, cpu: u32, loss: Loss) -> io::Result<()> {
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
        match event {
            Event::Sample(sample) => self.sample(sample),
            Event::Thread { thread, change: Change::Exited, .. } => {
                self.threads.remove(&thread.tid);
                Ok(())
            }
            Event::Thread { time, thread, .. } => self.describe(thread, *time),
            Event::Loss { time, cpu, loss } => self.loss(*time, *cpu, *loss),
            Event::Clocks(clocks) => self.set_clocks(clocks),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.packets.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

fn timebase(event: &EventType) -> schema::Timebase {
    let mut timebase = schema::Timebase { name: event.name.clone(), ..Default::default() };
    match event.rate {
        Rate::Frequency(frequency) => timebase.frequency = frequency,
        Rate::Period(period) => timebase.period = period,
    }
    match (event.source, event.config) {
        (source::SOFTWARE, software::CPU_CLOCK) => timebase.counter = 1,
        (source::SOFTWARE, software::TASK_CLOCK) => timebase.counter = 3,
        (r#type, config) => timebase.raw_event = Some(schema::RawEvent { r#type, config }),
    }
    timebase
}

fn system_info(header: &Header) -> schema::SystemInfo {
    let utsname = schema::Utsname {
        sysname: "Linux".to_owned(),
        release: header.kernel_release.clone(),
        machine: header.arch.name().to_owned(),
    };
    schema::SystemInfo { utsname: Some(utsname), num_cpus: header.cpus }
}

/// The nearest of Perfetto's `StackUnwindError`s. No two reasons share one.
fn unwind_error(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Whole => 0,
        Verdict::Cut(Cut::StackCopyExhausted) => 2, // MEMORY_INVALID
        Verdict::Cut(Cut::NoFramePointer) => 3,     // UNWIND_INFO
        Verdict::Cut(Cut::UnsupportedRule) => 4,    // UNSUPPORTED
        Verdict::Cut(Cut::UnmappedAddress) => 5,    // INVALID_MAP
        Verdict::Cut(Cut::TooDeep) => 6,            // MAX_FRAMES_EXCEEDED
        Verdict::Cut(Cut::NoProgress) => 7,         // REPEATED_FRAME
        Verdict::Cut(Cut::ImageUnreadable) => 8,    // INVALID_ELF
        Verdict::Cut(Cut::StackUnreadable) => 9,    // SYSTEM_CALL
        Verdict::Cut(Cut::Process32Bit) => 12,      // BAD_ARCH
    }
}
