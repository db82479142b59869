//! Reads the perf.data files that ringtap writes.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Take};

use foldhash::HashMap;

use super::features::Features;
use super::file_header::{self, LAYOUT};
use super::mappings::Mappings;
use super::record_encoder::unwrapped;
use super::reserved;
use super::resolver::FrameResolver;
use super::sections::Sections;
use crate::record::{Body, RECORD_HEADER_SIZE, RawSample, Record, record_size};
use crate::wakeup::WakeupSlot;
use crate::{
    Change, Event, Frame, Header, ImageKind, Loss, Process, ReadError, Reader, Sample, Shared,
    SideRecord, Stack, Thread, Verdict,
};

/// The frame and stack caches are cleared when they hold about this many frames.
const MAX_KNOWN_FRAMES: usize = 2_000_000;

/// Reads a perf.data file of [`Dialect::Ringtap`](super::Dialect::Ringtap), even an unfinished one.
pub struct PerfDataReader<R> {
    records: Take<R>,
    offset: u64,
    /// In an unfinished file, the records run to the end, and the last one may be garbage.
    is_unfinished: bool,
    is_truncated: bool,
    header: Header,
    resolver: FrameResolver,
    samples: Decoder,
    /// For the profile of the wakers, whose records are wrapped.
    wakers: Decoder,
    wakeup: WakeupSlot,
}

/// Turns a sequence of records into events.
#[derive(Default)]
struct Decoder {
    processes: HashMap<u32, ProcessState>,
    kernel: Mappings,
    cgroups: HashMap<u64, String>,
    /// The frame cache, by mapping id and address.
    frames: HashMap<(u64, u64), Shared<Frame>>,
    /// The stack cache, by the ids of the frames and the verdict.
    stacks: HashMap<(Vec<u64>, Verdict), Shared<Stack>>,
    known_frames: usize,
}

#[derive(Default)]
struct ProcessState {
    process: Process,
    threads: HashMap<u32, Shared<Thread>>,
    /// The tid of the last FORK record. Its start is reported at the following COMM, which has its
    /// name.
    starting: Option<u32>,
    mappings: Mappings,
}

impl ProcessState {
    fn thread(&mut self, tid: u32, name: Option<String>) -> Shared<Thread> {
        let known = self.threads.get(&tid);
        if let Some(thread) = known.filter(|it| name.is_none() && *it.process == self.process) {
            return thread.clone();
        }
        let name = name.unwrap_or_else(|| known.map_or(&self.process.name, |it| &it.name).clone());
        let thread = Shared::new(Thread { tid, name, process: Shared::new(self.process.clone()) });
        self.threads.insert(tid, thread.clone());
        thread
    }
}

impl<R: BufRead + Seek> PerfDataReader<R> {
    /// Reads the file's header and feature sections.
    ///
    /// If the file is unfinished, the features come from `journal`, the content of its journal
    /// file. That may be empty, or cut at any byte.
    pub fn open(mut input: R, journal: &[u8]) -> Result<Self, ReadError> {
        let mut sections = Sections::read(&mut input)?;
        let is_unfinished = sections.data_section.size.is_none();
        if is_unfinished {
            sections.features = Features::from_journal(journal);
        }
        let (header, Sections { data_section, features, is_truncated, .. }) =
            (sections.header(), sections);
        input.seek(SeekFrom::Start(data_section.offset))?;
        Ok(Self {
            records: input.take(data_section.size.unwrap_or(u64::MAX)),
            offset: data_section.offset,
            is_unfinished,
            is_truncated,
            header,
            resolver: FrameResolver::new(&features),
            samples: Decoder::default(),
            wakers: Decoder::default(),
            wakeup: WakeupSlot::default(),
        })
    }

    fn next_record(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; RECORD_HEADER_SIZE];
        self.records.read_exact(&mut header)?;
        let mut record = header.to_vec();
        record.resize(record_size(&header).max(RECORD_HEADER_SIZE), 0);
        self.records.read_exact(&mut record[RECORD_HEADER_SIZE..])?;
        Ok(record)
    }

    /// Applies a record, and returns its event if it makes one. `Err` means that the record is
    /// invalid.
    fn event(&mut self, bytes: &[u8]) -> Result<Option<Event>, ()> {
        let (header, resolver) = (&self.header, &mut self.resolver);
        let Some(inner) = unwrapped(bytes) else {
            let event = self.samples.event(bytes, header, resolver)?;
            return Ok(event.inspect(|event| self.wakeup.follow(event)));
        };
        if let Some(event) = self.wakers.event(inner, header, resolver)? {
            self.wakeup.add(event);
        }
        Ok(None)
    }
}

impl Decoder {
    fn event(
        &mut self,
        bytes: &[u8],
        header: &Header,
        resolver: &mut FrameResolver,
    ) -> Result<Option<Event>, ()> {
        let record = &LAYOUT.decode(bytes).map_err(drop)?;
        let Record { pid, tid, cpu, .. } = *record;
        let time = record.time.wrapping_sub(header.start.offset(header.clock));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let loss = |loss: Loss| Ok(Some(Event::Loss { time, cpu, loss }));
        match record.body {
            Body::Sample(ref sample) => {
                return self
                    .sample(record, sample, time, header, resolver)
                    .map(|it| Some(Event::Sample(it)))
                    .ok_or(());
            }
            Body::Lost(count) if record.reserved == reserved::SHED => {
                return loss(Loss::Shed(count));
            }
            Body::Lost(count) if record.reserved == reserved::SIDE_BAND => {
                return loss(Loss::SideBand(count));
            }
            Body::Lost(count) => return loss(Loss::RingFull(count)),
            Body::Throttle => return loss(Loss::Throttled),
            Body::Comm { name, exec } => {
                let state = self.process(pid);
                if tid == pid {
                    state.process.name = text(name);
                }
                if exec {
                    state.mappings = Mappings::default();
                }
                let started = state.starting.take_if(|it| *it == tid).map(|_| Change::Started);
                let change =
                    started.unwrap_or(if exec { Change::Executed } else { Change::Described });
                return Ok(Some(Event::Thread {
                    time,
                    thread: state.thread(tid, Some(text(name))),
                    change,
                }));
            }
            Body::Exit => {
                let thread = self.process(pid).thread(tid, None);
                self.process(pid).threads.remove(&tid);
                if tid == pid {
                    self.processes.remove(&pid);
                }
                return Ok(Some(Event::Thread { time, thread, change: Change::Exited }));
            }
            Body::Fork { parent_pid, .. } => {
                if tid == pid {
                    self.processes.remove(&pid);
                    self.process(pid).process.parent = parent_pid;
                }
                self.process(pid).starting = Some(tid);
            }
            Body::Mmap(ref mmap) => {
                let mapping = resolver.mapping(mmap);
                let in_kernel = mapping.image.kind == ImageKind::Kernel;
                (if in_kernel { &mut self.kernel } else { &mut self.process(pid).mappings })
                    .insert(&mapping, 0);
            }
            Body::Cgroup { id, path } => drop(self.cgroups.insert(id, text(path))),
            Body::SwitchIn | Body::SwitchOut { .. } | Body::Other => {}
        }
        Ok(None)
    }

    fn process(&mut self, pid: u32) -> &mut ProcessState {
        let state = self.processes.entry(pid).or_default();
        state.process.pid = pid;
        state
    }

    fn sample(
        &mut self,
        record: &Record<'_>,
        sample: &RawSample<'_>,
        time: u64,
        header: &Header,
        resolver: &FrameResolver,
    ) -> Option<Sample> {
        let event = (0..header.events.len()).find(|&it| file_header::event_id(it) == record.id)?;
        let cgroup = self.cgroups.get(&sample.cgroup).cloned().unwrap_or_default();
        let state = self.process(record.pid);
        state.process.cgroup = cgroup;
        let thread = state.thread(record.tid, None);
        let stack =
            self.stack(record.pid, sample, reserved::verdict(record.reserved)?, resolver)?;
        let (period, off_cpu) = (sample.period?, reserved::off_cpu(record.reserved));
        Some(Sample { off_cpu, ..Sample::new(time, record.cpu, event, period, thread, stack) })
    }

    fn stack(
        &mut self,
        pid: u32,
        sample: &RawSample<'_>,
        verdict: Verdict,
        resolver: &FrameResolver,
    ) -> Option<Shared<Stack>> {
        if self.known_frames > MAX_KNOWN_FRAMES {
            (self.frames, self.stacks, self.known_frames) = Default::default();
        }
        let user = &self.processes.get(&pid)?.mappings;
        let places = sample.kernel_chain.iter().map(|address| (self.kernel.find(address), address));
        let places =
            places.chain(sample.user_chain.iter().map(|address| (user.find(address), address)));
        let frames = places.map(|(mapping, address)| {
            let frame =
                self.frames.entry((mapping.map_or(0, Shared::id), address)).or_insert_with(|| {
                    self.known_frames += 10;
                    Shared::new(resolver.frame(mapping, address))
                });
            frame.clone()
        });
        let frames = Some(frames.collect::<Box<[_]>>()).filter(|frames| !frames.is_empty())?;
        let stack = self
            .stacks
            .entry((frames.iter().map(Shared::id).collect(), verdict))
            .or_insert_with(|| {
                self.known_frames += frames.len() + 10;
                Shared::new(Stack { frames, kernel_frames: sample.kernel_chain.0.len(), verdict })
            });
        Some(stack.clone())
    }
}

impl<R: BufRead + Seek> Reader for PerfDataReader<R> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while !self.records.fill_buf()?.is_empty() {
            let bytes = match self.next_record() {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Vec::new(),
                bytes => bytes?,
            };
            match self.event(&bytes) {
                Ok(event) => {
                    self.offset += bytes.len() as u64;
                    if event.is_some() {
                        return Ok(event);
                    }
                }
                Err(()) if self.is_unfinished || bytes.is_empty() => {
                    self.is_truncated = true;
                    self.records.set_limit(0);
                }
                Err(()) => {
                    return Err(ReadError::Damaged {
                        offset: self.offset,
                        cause: "a record cannot be decoded",
                    });
                }
            }
        }
        Ok(None)
    }

    fn take_side_records(&mut self) -> Vec<SideRecord> {
        self.wakeup.take_side_records()
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}
