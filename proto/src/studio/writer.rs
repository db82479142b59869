//! Writes Android Studio's profiles.

use std::io::{self, Write};

use foldhash::HashMap;

use super::report::{CallChain, IndexSet, Kind, Report, ThreadEvent};
use super::schema::{self, CallChainEntry};
use super::translate;
use crate::memory::{NAMED_ENTRY, hashed};
use crate::{Event, Frame, Header, Loss, OffCpu, Sample, Shared, Stack, Thread, Writer};

/// The stack cache is cleared at this size, because a reader may keep making new `Shared` ids.
const MAX_KNOWN_STACKS: usize = 500_000;

/// Writes a profile for Android Studio. It keeps the samples in memory until the end.
pub struct StudioWriter<W> {
    out: W,
    report: Report,
    paths: IndexSet<String>,
    /// The symbols of each entry of `paths`. Studio tells functions apart by id, so each name gets
    /// only one.
    symbols: Vec<IndexSet<String>>,
    /// The stack cache: an index into `report.chains` for each stack id.
    chains: HashMap<u64, usize>,
    /// The total number of entries in `report.chains`.
    chain_entries: usize,
    /// The latest snapshot of each thread, by tid.
    threads: HashMap<u32, Shared<Thread>>,
    /// Each thread's latest off-CPU interval, by tid.
    intervals: HashMap<u32, Interval>,
}

#[derive(Default)]
struct Interval {
    end: u64,
    /// Whether the interval continues in a later sample.
    is_open: bool,
    /// Whether its last piece is longer than 0, so that a final switch-on record is needed to end
    /// it.
    has_length: bool,
}

/// The address in the name of a frame without a symbol, such as `libc.so+0x2040`.
fn place(frame: &Frame) -> Option<u64> {
    let function = frame.function.as_ref().filter(|_| !frame.is_named())?;
    u64::from_str_radix(function.name.rsplit_once("+0x")?.1, 16).ok()
}

impl<W: Write> StudioWriter<W> {
    /// Creates a writer. Nothing is written to `out` until [`Writer::finish`].
    pub fn new(out: W, header: &Header) -> Self {
        let report = Report { meta_info: translate::meta_info(header), ..Report::default() };
        Self {
            out,
            report,
            paths: Default::default(),
            symbols: Default::default(),
            chains: Default::default(),
            chain_entries: 0,
            threads: Default::default(),
            intervals: Default::default(),
        }
    }

    /// Appends an entry for each function that was inlined in `frame`, and then one for the frame
    /// itself.
    fn add_entries(&mut self, frame: &Frame, entries: &mut Vec<CallChainEntry>) {
        let image = frame.mapping.as_ref().map(|it| &it.image);
        let path = image.map_or(translate::UNKNOWN_PATH, |it| &it.path);
        let file = self.paths.get_index_of(path).unwrap_or_else(|| {
            self.symbols.push(IndexSet::default());
            self.paths.insert_full(path.to_owned()).0
        });
        let address = frame.mapping.as_ref().map(|it| it.image_address(frame.address));
        let place = place(frame);
        let own = frame.function.as_ref().filter(|_| place.is_none()).map(|it| &*it.name);
        let names = frame.inlined().iter().map(|line| Some(&*line.function)).chain([own]);
        let symbols = &mut self.symbols[file];
        entries.extend(names.map(|name| CallChainEntry {
            vaddr_in_file: place.or(address).unwrap_or(frame.address),
            file_id: file as u32,
            symbol_id: name.map_or(schema::NO_SYMBOL, |name| {
                let known = symbols.get_index_of(name);
                known.unwrap_or_else(|| symbols.insert_full(name.to_owned()).0) as i32
            }),
            execution_type: image.map_or(schema::NATIVE_METHOD, |it| translate::execution_type(it)),
        }));
    }

    fn chain(&mut self, stack: &Shared<Stack>) -> usize {
        if let Some(&chain) = self.chains.get(&stack.id()) {
            return chain;
        } else if self.chains.len() >= MAX_KNOWN_STACKS {
            self.chains.clear();
        }
        let mut entries = Vec::new();
        stack.frames.iter().for_each(|frame| self.add_entries(frame, &mut entries));
        let next = self.report.chains.len();
        let chain = self.report.chain(&entries, translate::unwinding_result(stack.verdict));
        self.chain_entries += if chain == next { entries.len() } else { 0 };
        self.chains.insert(stack.id(), chain);
        chain
    }

    fn sample(&mut self, sample: &Sample) {
        let (tid, event, chain) =
            (sample.thread.tid, sample.event as u32, self.chain(&sample.stack));
        self.threads.insert(tid, sample.thread.clone());
        let mut add = |time, kind| self.report.thread_events.push(ThreadEvent { time, tid, kind });
        let Some(OffCpu { continues, .. }) = sample.off_cpu else {
            return add(sample.time, Kind::Sample { event, event_count: sample.period, chain });
        };
        // Rounded times can make intervals overlap. They are clamped, or the end of one would end
        // the next.
        let last = self.intervals.entry(tid).or_default();
        let (start, end) = (sample.time.max(last.end), sample.end().max(last.end));
        let goes_on = last.is_open && start == last.end;
        if last.is_open && !goes_on {
            add(last.end, Kind::Switch { on: true });
        }
        // As in simpleperf, the sample counts one switch, and the switch records give the length.
        add(start, Kind::Sample { event, event_count: 1, chain });
        if !goes_on {
            add(start, Kind::Switch { on: false });
        }
        if !continues {
            add(end, Kind::Switch { on: true });
        }
        *last = Interval { end, is_open: continues, has_length: end > start };
    }

    fn describe_threads(&mut self) {
        let record = |thread_id, process_id, name: &str| {
            (thread_id, schema::Thread { thread_id, process_id, thread_name: name.into() })
        };
        // Studio takes a process's name from its main thread, so that gets a record even without
        // samples.
        let processes = self.threads.values().map(|it| &it.process);
        let leaders = processes.map(|it| record(it.pid, it.pid, &it.name));
        let threads = self.threads.values().map(|it| record(it.tid, it.process.pid, &it.name));
        self.report.threads.extend(leaders.chain(threads));
    }
}

/// Encodes a symbol. A name of dots alone is put in brackets, because Studio splits names at dots
/// and fails if nothing is left.
fn symbol(name: String) -> Vec<u8> {
    let is_only_dots = !name.is_empty() && name.bytes().all(|it| it == b'.');
    if is_only_dots { format!("[{name}]") } else { name }.into_bytes()
}

impl<W: Write> Writer for StudioWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.sample(sample),
            Event::Loss { loss: Loss::RingFull(count) | Loss::Shed(count), .. } => {
                self.report.lost = self.report.lost.saturating_add(*count);
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        0
    }

    fn memory(&self) -> usize {
        // Sorting the events needs room for a copy of them.
        2 * size_of_val(&self.report.thread_events[..])
            + self.chain_entries * size_of::<u32>()
            + self.report.chains.len() * hashed::<CallChain>()
            + self.chains.len() * hashed::<[u64; 2]>()
            + (self.report.entries.len() + self.threads.len()) * NAMED_ENTRY
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut open: Vec<_> =
            self.intervals.drain().filter(|it| it.1.is_open && it.1.has_length).collect();
        open.sort_by_key(|it| it.0);
        let ends = open.into_iter().map(|(tid, it)| ThreadEvent {
            time: it.end,
            tid,
            kind: Kind::Switch { on: true },
        });
        self.report.thread_events.extend(ends);
        self.describe_threads();
        for (id, (path, symbols)) in (0..).zip(self.paths.drain(..).zip(self.symbols.drain(..))) {
            let symbol = symbols.into_iter().map(symbol).collect();
            self.report.files.insert(id, schema::File { id, path: path.into(), symbol });
        }
        std::mem::take(&mut self.report).write(&mut self.out)
    }
}
