//! Writes perf.data files.

use std::io::{self, Seek, Write};

use foldhash::{HashMap, HashSet};

use super::dsos::DsoTable;
use super::features::Features;
use super::file_header;
use super::mappings::Mappings;
use super::record_encoder::RecordEncoder;
use crate::record::kind;
use crate::{Change, Event, Header, ImageKind, Sample, Shared, Thread, Writer};

const BUFFER_SIZE: usize = 128 << 10;
/// The cgroup table is cleared at this size. A cgroup that is seen again then gets a new id.
const MAX_CGROUPS: usize = 10_000;
const MAX_DESCRIBED_STACKS: usize = 28_000;

/// Writes a perf.data file. Records are streamed out, and only the sampled functions stay in memory
/// until the end.
pub struct PerfDataWriter<W> {
    out: W,
    journal: Option<W>,
    /// How many entries of `dsos` have their build ids in the journal.
    journaled_files: usize,
    header: Header,
    records: RecordEncoder,
    data_size: u64,
    dsos: DsoTable,
    processes: HashMap<u32, WrittenProcess>,
    kernel: Mappings,
    /// The stacks whose symbols and mappings have already been written, by pid and stack id. It is
    /// cleared whenever a mapping changes.
    described_stacks: HashSet<(u32, u64)>,
    cgroups: HashMap<String, u64>,
    last_cgroup: u64,
}

/// The threads and mappings that the records so far have given to one process. Readers disagree on
/// what a child inherits, so each process gets all of its own records.
#[derive(Default)]
struct WrittenProcess {
    threads: HashMap<u32, Shared<Thread>>,
    mappings: Mappings,
}

impl<W: Write + Seek> PerfDataWriter<W> {
    /// Starts a file at the beginning of `out`.
    ///
    /// If a `journal` is given, the feature sections are appended to it as they grow. With it, the
    /// file can be read with all its symbols even if it is never finished.
    pub fn new(mut out: W, mut journal: Option<W>, header: &Header) -> io::Result<Self> {
        if let Some(journal) = &mut journal {
            journal.write_all(&Features::of_header(header, true).journal_entries())?;
        }
        out.write_all(&file_header::encode(header, 0, &[]))?;
        Ok(Self {
            out,
            journal,
            journaled_files: 0,
            header: header.clone(),
            records: RecordEncoder {
                bytes: Vec::new(),
                clock_offset: header.start.offset(header.clock),
            },
            data_size: 0,
            dsos: DsoTable::default(),
            processes: HashMap::default(),
            kernel: Mappings::default(),
            described_stacks: HashSet::default(),
            cgroups: HashMap::default(),
            last_cgroup: 0,
        })
    }

    fn describe_thread(&mut self, thread: &Shared<Thread>, time: u64, exec: bool) {
        let process = self.processes.entry(thread.process.pid).or_default();
        if process.threads.is_empty() && !thread.is_leader() {
            // Readers take a process's name from its main thread, so that needs a COMM record too.
            let process = thread.process.clone();
            let leader = Thread { tid: process.pid, name: process.name.clone(), process };
            self.records.comm(&leader, time, false);
        }
        if process.threads.get(&thread.tid).is_none_or(|known| known.name != thread.name) {
            process.threads.insert(thread.tid, thread.clone());
            self.records.comm(thread, time, exec);
        }
    }

    fn change(&mut self, thread: &Shared<Thread>, time: u64, change: Change) {
        let pid = thread.process.pid;
        let was_described = match change {
            Change::Described => true,
            _ if thread.is_leader() => {
                self.described_stacks = HashSet::default();
                self.processes.remove(&pid).is_some()
            }
            _ => {
                self.processes.get_mut(&pid).and_then(|it| it.threads.remove(&thread.tid)).is_some()
            }
        };
        match change {
            Change::Exited if was_described => return self.records.task(kind::EXIT, thread, time),
            Change::Exited => return,
            Change::Started => self.records.task(kind::FORK, thread, time),
            Change::Described | Change::Executed => {}
        }
        self.describe_thread(thread, time, change == Change::Executed);
    }

    fn cgroup_id(&mut self, path: &str) -> u64 {
        if path.is_empty() {
            return 0;
        } else if let Some(&id) = self.cgroups.get(path) {
            return id;
        } else if self.cgroups.len() >= MAX_CGROUPS {
            self.cgroups.clear();
        }
        self.last_cgroup += 1;
        self.records.cgroup(self.last_cgroup, path);
        self.cgroups.insert(path.to_owned(), self.last_cgroup);
        self.last_cgroup
    }

    fn sample(&mut self, sample: &Sample) {
        let Sample { thread, stack, time, .. } = sample;
        self.describe_thread(thread, *time, false);
        let key = (thread.process.pid, stack.id());
        // An off-CPU interval may start earlier than the MMAP records that were written for its
        // stack.
        if sample.off_cpu.is_some() || !self.described_stacks.contains(&key) {
            if self.describe_stack(sample) || self.described_stacks.len() >= MAX_DESCRIBED_STACKS {
                self.described_stacks = HashSet::default();
            }
            self.described_stacks.insert(key);
        }
        let cgroup = self.cgroup_id(&thread.process.cgroup);
        self.records.sample(sample, cgroup);
    }

    /// Writes the mappings that the sample's stack needs, and collects its functions. Returns
    /// whether a mapping was written.
    fn describe_stack(&mut self, Sample { thread, stack, time, .. }: &Sample) -> bool {
        let mut has_mapped = false;
        let user = &mut self.processes.entry(thread.process.pid).or_default().mappings;
        let mut previous = 0;
        for frame in &stack.frames {
            let Some(mapping) = &frame.mapping else { continue };
            if std::mem::replace(&mut previous, mapping.id()) != mapping.id() {
                let is_new = match mapping.image.kind {
                    // Perfetto stops at a second mapping of the kernel.
                    ImageKind::Kernel => {
                        !self.kernel.has_equal(mapping) && self.kernel.insert(mapping, 0)
                    }
                    _ => user.insert(mapping, *time),
                };
                if is_new {
                    has_mapped = true;
                    let file = self.dsos.file(mapping, frame.function.as_deref());
                    self.records.mmap(thread, *time, mapping, &file.name);
                }
            }
            self.dsos.add(frame);
        }
        has_mapped
    }

    fn write_records(&mut self) -> io::Result<()> {
        self.out.write_all(&self.records.bytes)?;
        self.data_size += self.records.bytes.len() as u64;
        self.records.bytes.clear();
        Ok(())
    }

    fn write_journal(&mut self) -> io::Result<()> {
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let mut unjournaled = Features::default();
        self.dsos.files[self.journaled_files..]
            .iter()
            .for_each(|file| unjournaled.add_build_id(file));
        self.journaled_files = self.dsos.files.len();
        self.dsos
            .files
            .iter_mut()
            .filter_map(|file| file.take_unjournaled())
            .for_each(|it| unjournaled.add_file(&it));
        journal.write_all(&unjournaled.journal_entries())
    }
}

impl<W: Write + Seek> Writer for PerfDataWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.sample(sample),
            Event::Thread { time, thread, change } => self.change(thread, *time, *change),
            Event::Loss { time, cpu, loss } => self.records.loss(*time, *cpu, *loss),
            Event::Names { frames, .. } => frames.iter().for_each(|frame| self.dsos.add(frame)),
            Event::Marker { .. } => {}
            Event::Clocks(clocks) => self.records.clock_offset = clocks.offset(self.header.clock),
        }
        if self.records.bytes.len() < BUFFER_SIZE { Ok(()) } else { self.flush() }
    }

    /// Writes the journal before the records, so that no sample on disk lacks its symbols.
    fn flush(&mut self) -> io::Result<()> {
        self.write_journal()?;
        self.write_records()?;
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.data_size + self.records.bytes.len() as u64
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        let files = &self.dsos.files;
        let has_kernel = files.iter().any(|file| file.mapping.image.kind == ImageKind::Kernel);
        let mut features = Features::of_header(&self.header, has_kernel);
        files.iter().for_each(|file| features.add_build_id(file));
        files.iter().filter_map(|file| file.feature()).for_each(|it| features.add_file(&it));
        let offset = self.out.stream_position()?;
        self.out.write_all(&features.tail(offset))?;
        self.out.rewind()?;
        self.out.write_all(&file_header::encode(
            &self.header,
            self.data_size,
            &features.numbers(),
        ))?;
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::perf_data::PerfDataReader;
    use crate::{Cut, EventType, Image, Reader, Stack, Synthesizer, Verdict};

    /// A file with a sample of each stack, and the stacks that are read from it.
    fn round_trip(stacks: &[Shared<Stack>]) -> (Vec<u8>, Vec<Shared<Stack>>) {
        let events = vec![EventType::imported("cpu", "nanoseconds")];
        let (header, mut file) = (Header { events, ..Header::default() }, io::Cursor::new(vec![]));
        let mut writer = PerfDataWriter::new(&mut file, None, &header).unwrap();
        let thread = Synthesizer::default().thread(1, "a", 1, "a");
        for stack in stacks {
            let sample = Sample::new(1, 0, 0, 1, thread.clone(), stack.clone());
            writer.write(&Event::Sample(sample)).unwrap();
        }
        writer.finish().unwrap();
        let (mut reader, mut read) = (PerfDataReader::open(&mut file, &[]).unwrap(), Vec::new());
        while let Some(event) = reader.read().unwrap() {
            if let Event::Sample(sample) = event {
                read.push(sample.stack);
            }
        }
        (file.into_inner(), read)
    }

    #[test]
    fn a_stack_too_deep_for_a_record_is_marked_as_cut() {
        let mut synthesizer = Synthesizer::default();
        let frames = vec![synthesizer.frame("/a", "f"); 8001];
        let (_, read) = round_trip(&[synthesizer.stack(&frames[1..]), synthesizer.stack(&frames)]);
        let read: Vec<_> = read.iter().map(|it| (it.frames.len(), it.verdict)).collect();
        assert_eq!(read, [(8000, Verdict::Whole), (8000, Verdict::Cut(Cut::TooDeep))]);
    }

    #[test]
    fn merged_inputs_keep_their_names_and_share_the_kernel() {
        let stacks = [["read", "f"], ["write", "g"]].map(|[kernel, user]| {
            let mut synthesizer = Synthesizer::default();
            let frames = [
                synthesizer.frame(Image::KERNEL, kernel),
                synthesizer.frame(Synthesizer::NO_LIBRARY, user),
            ];
            synthesizer.stack(&frames)
        });
        let places = |stacks: &[Shared<Stack>]| -> Vec<_> {
            let frames = stacks.iter().flat_map(|it| &it.frames);
            frames
                .map(|it| format!("{} {}", it.name(), it.mapping.as_ref().unwrap().image.path))
                .collect()
        };
        let (file, read) = round_trip(&stacks);
        assert_eq!(places(&read), places(&stacks));
        assert_eq!(memchr::memmem::find_iter(&file, "_stext").count(), 1);
    }
}
