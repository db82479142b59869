use std::collections::BTreeMap;
use std::io::{self, Seek, Write};

use foldhash::HashMap;

use super::names::Names;
use super::records::Records;
use super::{features, preamble};
use crate::record::kind;
use crate::{Change, Event, Header, ImageKind, Mapping, Sample, Shared, Thread, Writer};

const BUFFER_SIZE: usize = 128 << 10;

/// Writes a perf.data file. Only the names of sampled functions stay in memory until the end.
pub struct PerfDataWriter<W> {
    out: W,
    header: Header,
    records: Records,
    data_size: u64,
    names: Names,

    processes: HashMap<u32, Described>,
    kernel: Mappings,
}

/// What the records so far say about one process. Readers differ in what a child inherits, so
/// each process is described in full.
#[derive(Default)]
struct Described {
    /// The id of each thread's last description, by tid.
    threads: HashMap<u32, u64>,
    mappings: Mappings,
}

/// Mappings that do not overlap, by their first address.
#[derive(Default)]
struct Mappings(BTreeMap<u64, Shared<Mapping>>);

impl Mappings {
    /// Adds `mapping` in place of those that it overlaps. Returns whether it was not there.
    fn insert(&mut self, mapping: &Shared<Mapping>) -> bool {
        if self.0.get(&mapping.start).is_some_and(|known| known.id() == mapping.id()) {
            return false;
        }
        while let Some((&start, last)) = self.0.range(..mapping.end).next_back()
            && last.end > mapping.start
        {
            self.0.remove(&start);
        }
        self.0.insert(mapping.start, mapping.clone());
        true
    }
}

impl<W: Write + Seek> PerfDataWriter<W> {
    /// Starts a file at the beginning of `out`.
    pub fn new(mut out: W, header: &Header) -> io::Result<Self> {
        out.write_all(&preamble::encode(header, 0, &[]))?;
        Ok(Self {
            out,
            header: header.clone(),
            records: Records::default(),
            data_size: 0,
            names: Names::default(),

            processes: HashMap::default(),
            kernel: Mappings::default(),
        })
    }

    fn describe_thread(&mut self, thread: &Shared<Thread>, time: u64, exec: bool) {
        let process = self.processes.entry(thread.process.pid).or_default();
        if process.threads.is_empty() && !thread.is_leader() {
            // A process has no name but its leader's.
            let process = thread.process.clone();
            let leader = Thread { tid: process.pid, name: process.name.clone(), process };
            self.records.comm(&leader, time, false);
        }
        if process.threads.insert(thread.tid, thread.id()) != Some(thread.id()) {
            self.records.comm(thread, time, exec);
        }
    }

    fn change(&mut self, thread: &Shared<Thread>, time: u64, change: Change) {
        let pid = thread.process.pid;
        if change != Change::Described && thread.is_leader() {
            self.processes.remove(&pid);
        }
        if change == Change::Exited {
            if let Some(process) = self.processes.get_mut(&pid) {
                process.threads.remove(&thread.tid);
            }
            return self.records.task(kind::EXIT, thread, time);
        }
        if change == Change::Started {
            self.records.task(kind::FORK, thread, time);
        }
        self.describe_thread(thread, time, change == Change::Executed);
    }

    fn sample(&mut self, sample: &Sample) {
        let Sample { thread, stack, time, .. } = sample;
        self.describe_thread(thread, *time, false);
        let user = &mut self.processes.entry(thread.process.pid).or_default().mappings;
        let mut previous = 0;
        for mapping in stack.frames.iter().filter_map(|frame| frame.mapping.as_ref()) {
            if std::mem::replace(&mut previous, mapping.id()) == mapping.id() {
                continue;
            }
            let in_kernel = mapping.image.kind == ImageKind::Kernel;
            if (if in_kernel { &mut self.kernel } else { &mut *user }).insert(mapping) {
                self.records.mmap(thread, *time, mapping, &self.names.file(mapping).name);
            }
        }
        for frame in &stack.frames {
            if let (Some(mapping), Some(function)) = (&frame.mapping, &frame.function) {
                self.names.add_function(mapping, function);
            }
        }
        self.records.sample(sample);
    }
}

impl<W: Write + Seek> Writer for PerfDataWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.sample(sample),
            Event::Thread { time, thread, change } => self.change(thread, *time, *change),
            Event::Loss { time, cpu, loss } => self.records.loss(*time, *cpu, *loss),
            Event::Clocks(_) => {}
        }
        if self.records.0.len() < BUFFER_SIZE { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.records.0)?;
        self.data_size += self.records.0.len() as u64;
        self.records.0.clear();
        self.out.flush()
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        let (numbers, tail) =
            features::encode(&self.header, &self.names, self.out.stream_position()?);
        self.out.write_all(&tail)?;
        self.out.rewind()?;
        self.out.write_all(&preamble::encode(&self.header, self.data_size, &numbers))?;
        self.out.flush()
    }
}
