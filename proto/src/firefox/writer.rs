//! Writes the processed format, already symbolicated.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use serde_json::{Value, json};

use super::frame_interner::{self, FrameInterner};
use super::track::{MARKER_TYPE, MarkerRow, Process, SampleRow, Track, milliseconds};
use super::{PRODUCT, USUAL_INTERVAL};
use crate::folded::has_fractions;
use crate::memory::{NAMED_ENTRY, hashed};
use crate::{Change, Event, Header, Loss, Sample, Shared, Stack, Thread, Writer};

/// A weight has 31 bits, so a heavier sample is split into several, up to this many.
const MAX_PIECES: u64 = 4096;

/// Writes a Firefox Profiler profile of the recording's first event. Nothing is written until
/// [`Writer::finish`].
///
/// If the event is a clock, an off-CPU interval counts as the samples that would have been taken
/// during it. The samples of any other event weigh their periods.
pub struct FirefoxWriter<W> {
    out: W,
    compresses: bool,
    header: Header,
    interner: FrameInterner,
    /// Whether the samples' periods are nanoseconds.
    is_time: bool,
    /// The monotonic time, in nanoseconds, that the profile's timestamps count from. It is set at
    /// first use.
    origin: Option<u64>,
    /// The profile's sampling interval in nanoseconds, from the header or else from the first
    /// sample.
    interval: Option<u64>,
    processes: Vec<Process>,
    tracks: Vec<Track>,
    /// The running processes, by pid and name. The name keeps the programs before and after an
    /// `exec` apart.
    process_indexes: HashMap<(u32, String), usize>,
    /// The running threads, by process and tid. The name is part of the key only if the tid is 0.
    track_indexes: HashMap<(usize, u32, String), usize>,
    /// A cache of those, by the [`Shared::id`] of a [`Thread`].
    known_threads: HashMap<u64, usize>,
    pids: UsedIds,
    tids: UsedIds,
    last_track: Option<usize>,
    /// The stacks and frames added so far, by track, [`Shared::id`] and whether they are off-CPU.
    stacks: HashMap<(usize, u64, bool), Option<u32>>,
    frames: HashMap<(usize, u64, bool), Vec<u32>>,
    /// For each thread, the nanoseconds that are left over after counting whole intervals.
    remainders: HashMap<usize, u64>,
    /// The number of samples added, for estimating the file's size.
    rows: u64,
    /// The number of rows in all stack tables, frame tables and marker tables.
    stack_rows: usize,
    frame_rows: usize,
    markers: usize,
}

/// How often each pid, or each tid, has been used.
#[derive(Default)]
struct UsedIds(HashMap<u32, u32>);

impl UsedIds {
    /// The format tells the reuses of an id apart by a suffix, as in `123.1`.
    fn next(&mut self, id: u32) -> String {
        let uses = self.0.entry(id).or_default();
        *uses += 1;
        if *uses == 1 { id.to_string() } else { format!("{id}.{}", *uses - 1) }
    }
}

impl<W: Write> FirefoxWriter<W> {
    /// Creates a writer that gzips its output if `compresses` is set.
    pub fn new(out: W, header: &Header, compresses: bool) -> Self {
        let event = header.events.first();
        Self {
            out,
            compresses,
            header: header.clone(),
            interner: FrameInterner::default(),
            is_time: event.is_none_or(|it| it.period_unit() == "nanoseconds"),
            origin: None,
            interval: match event {
                Some(event) if event.is_clock() => Some(event.usual_period()).filter(|&it| it > 1),
                _ => Some(USUAL_INTERVAL),
            },
            processes: Vec::new(),
            tracks: Vec::new(),
            process_indexes: HashMap::default(),
            track_indexes: HashMap::default(),
            known_threads: HashMap::default(),
            pids: UsedIds::default(),
            tids: UsedIds::default(),
            last_track: None,
            stacks: HashMap::default(),
            frames: HashMap::default(),
            remainders: HashMap::default(),
            rows: 0,
            stack_rows: 0,
            frame_rows: 0,
            markers: 0,
        }
    }

    fn timestamp(&mut self, time: u64) -> u64 {
        time.saturating_sub(*self.origin.get_or_insert(self.header.start.monotonic.min(time)))
    }

    fn track(&mut self, thread: &Shared<Thread>, time: u64) -> usize {
        if let Some(&known) = self.known_threads.get(&thread.id()) {
            return known;
        }
        let (start, Thread { tid, name, process }) = (self.timestamp(time), &**thread);
        let key = (process.pid, process.name.clone());
        let owner = *self.process_indexes.entry(key).or_insert_with(|| {
            let is_named_by_thread = process.name.is_empty() && *tid == process.pid && *tid != 0;
            let name = if is_named_by_thread { name } else { &process.name }.clone();
            let pid = self.pids.next(process.pid);
            self.processes.push(Process { pid, name, start, end: None });
            self.processes.len() - 1
        });
        let key = (owner, *tid, if *tid == 0 { name.clone() } else { String::new() });
        let index = *self.track_indexes.entry(key).or_insert_with(|| {
            let (is_main, tid) = (thread.is_leader() && *tid != 0, self.tids.next(*tid));
            let name = format!("Thread <{tid}>");
            self.tracks.push(Track {
                process: owner,
                tid,
                name,
                is_main,
                start,
                ..Track::default()
            });
            self.tracks.len() - 1
        });
        if !name.is_empty() {
            self.tracks[index].name.clone_from(name);
        }
        self.last_track = Some(index);
        *self.known_threads.entry(thread.id()).or_insert(index)
    }

    fn end(&mut self, thread: &Thread, time: u64) {
        let key = (thread.process.pid, thread.process.name.clone());
        let Some(&owner) = self.process_indexes.get(&key) else { return };
        let end = Some(self.timestamp(time));
        if let Some(index) = self.track_indexes.remove(&(owner, thread.tid, String::new())) {
            self.tracks[index].end = end;
        }
        if thread.is_leader() {
            self.processes[owner].end = end;
            self.process_indexes.remove(&key);
        }
    }

    fn stack(&mut self, index: usize, sample: &Sample) -> Option<u32> {
        let Self { tracks, interner, stacks, frames, stack_rows, frame_rows, .. } = self;
        let (track, stack, is_off_cpu) =
            (&mut tracks[index], &sample.stack, sample.off_cpu.is_some());
        *stacks.entry((index, stack.id(), is_off_cpu)).or_insert_with(|| {
            let before = (track.stacks.rows().len(), track.frames.rows().len());
            let mut prefix = stack.verdict.is_cut().then(|| {
                let root = frame_interner::label(track, Stack::TRUNCATED);
                track.stacks.index((None, root))
            });
            for (depth, frame) in stack.frames.iter().enumerate().rev() {
                // A sample has the category of its innermost frame.
                let is_off_cpu = is_off_cpu && depth == 0;
                let rows = frames
                    .entry((index, frame.id(), is_off_cpu))
                    .or_insert_with(|| interner.intern(track, frame, is_off_cpu));
                for &row in &*rows {
                    prefix = Some(track.stacks.index((prefix, row)));
                }
            }
            *stack_rows += track.stacks.rows().len() - before.0;
            *frame_rows += track.frames.rows().len() - before.1;
            prefix
        })
    }

    /// Adds a sample with the given weight. `busy` is its `threadCPUDelta`, in nanoseconds.
    fn add(&mut self, sample: &Sample, time: u64, weight: u64, busy: u64) -> io::Result<()> {
        const HEAVIEST: u64 = i32::MAX as u64;
        if weight > MAX_PIECES * HEAVIEST {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!("the format cannot hold a weight of {weight}; write a .pb.gz"),
            ));
        }
        let track = self.track(&sample.thread, time);
        let (time, stack) = (self.timestamp(time), self.stack(track, sample));
        let pieces = weight.div_ceil(HEAVIEST);
        for piece in 0..pieces {
            let weight = (weight - piece * HEAVIEST).min(HEAVIEST) as i32;
            let busy = match piece {
                0 => busy.saturating_sub((pieces - 1) * USUAL_INTERVAL),
                _ => busy.min(USUAL_INTERVAL),
            };
            self.tracks[track].samples.push(SampleRow { time, stack, weight, busy });
            self.rows += 1;
        }
        Ok(())
    }

    /// The number of whole intervals in the sample's period. The remainder is carried over to the
    /// thread's next sample.
    fn intervals_in(&mut self, sample: &Sample, interval: u64) -> u64 {
        let track = self.track(&sample.thread, sample.time);
        let remainder = self.remainders.entry(track).or_default();
        let total = remainder.saturating_add(sample.period);
        *remainder = total % interval;
        total / interval
    }

    fn sample(&mut self, sample: &Sample) -> io::Result<()> {
        let Sample { time, count, period, .. } = *sample;
        if sample.off_cpu.is_some() && self.is_time {
            let interval = *self.interval.get_or_insert(USUAL_INTERVAL);
            let weight = self.intervals_in(sample, interval);
            // Write a sample at each end, so that the timeline shows the stack for the whole
            // interval.
            self.add(sample, time, weight.saturating_sub(1), 0)?;
            let last = sample.end().saturating_sub(interval).max(time);
            self.add(sample, last, weight.min(1), 0)
        } else if sample.event != 0 {
            Ok(())
        } else if self.is_time {
            // A profile has one interval, so samples taken at another rate are converted to it.
            let own = (period / count.max(1)).max(1);
            let interval = *self.interval.get_or_insert(own);
            let is_usual = own.abs_diff(interval) <= interval / 8;
            let weight = if is_usual { count } else { self.intervals_in(sample, interval) };
            self.add(sample, time, weight, period)
        } else {
            let weight = if has_fractions(&self.header) { count } else { period };
            self.add(sample, time, weight, count.saturating_mul(USUAL_INTERVAL))
        }
    }

    fn mark(&mut self, track: usize, name: &str, start: u64, end: u64) {
        let (start, end) = (self.timestamp(start), self.timestamp(end));
        let name = self.tracks[track].string(name);
        self.tracks[track].markers.push(MarkerRow {
            name,
            start,
            end: (start < end).then_some(end),
        });
        self.markers += 1;
    }

    fn meta(&self) -> Value {
        let (header, start) = (&self.header, self.header.start);
        let product = match header.events.first().filter(|_| !self.is_time) {
            None => PRODUCT.to_owned(),
            Some(event) if has_fractions(header) => format!("{PRODUCT}: {}", event.name),
            Some(event) => format!("{PRODUCT}: {} ({})", event.name, event.period_unit()),
        };
        let earlier = start.monotonic - self.origin.unwrap_or(start.monotonic);
        let mut meta = json!({
            "categories": frame_interner::categories(),
            "debug": false,
            "extensions": {"length": 0, "baseURL": [], "id": [], "name": []},
            "interval": milliseconds(self.interval.unwrap_or(USUAL_INTERVAL)),
            "preprocessedProfileVersion": 55,
            "processType": 0,
            "product": product,
            "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"},
            "startTime": milliseconds(start.realtime.saturating_sub(earlier)),
            "symbolicated": true,
            "pausedRanges": [],
            "version": 24,
            "usesOnlyOneStackType": !self.interner.has_languages(),
            "sourceCodeIsNotOnSearchfox": true,
            "markerSchema": [{
                "name": MARKER_TYPE,
                "display": ["marker-chart", "marker-table", "timeline-overview"],
                "chartLabel": "{marker.name}",
                "fields": [],
            }],
        });
        if !header.kernel_release.is_empty() {
            meta["oscpu"] = format!("Linux {}", header.kernel_release).into();
        }
        meta
    }
}

/// A profile that is ready to be written.
struct Profile<'a> {
    meta: Value,
    libraries: Value,
    weight_type: &'a str,
    processes: &'a [Process],
    tracks: &'a [Track],
}

impl Profile<'_> {
    fn write<W: Write>(&self, out: W) -> io::Result<W> {
        let mut tracks = Vec::from_iter(self.tracks);
        tracks.sort_by_key(|it| {
            let process = &self.processes[it.process];
            (process.start, &process.pid, !it.is_main, it.start, &it.name, &it.tid)
        });
        let mut out = BufWriter::with_capacity(1 << 18, out);
        write!(out, r#"{{"meta":{},"libs":{},"threads":["#, self.meta, self.libraries)?;
        for (index, track) in tracks.into_iter().enumerate() {
            out.write_all(if index > 0 { b"," } else { b"" })?;
            track.write(&mut out, &self.processes[track.process], self.weight_type)?;
        }
        out.write_all(br#"],"pages":[],"profilerOverhead":[],"counters":[]}"#)?;
        Ok(out.into_inner()?)
    }
}

impl<W: Write> Writer for FirefoxWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Sample(sample) => self.sample(sample)?,
            Event::Thread { time, thread, change: Change::Exited } => self.end(thread, *time),
            Event::Marker { thread, name, span, .. } => {
                let track = self.track(thread, span.start);
                self.mark(track, name, span.start, span.end);
            }
            Event::Loss { time, loss: Loss::RingFull(count) | Loss::Shed(count), .. } => {
                if let Some(track) = self.last_track {
                    self.mark(track, &format!("Lost samples: {count}"), *time, *time);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        /// About how many bytes of JSON one sample takes.
        const ROW_SIZE: u64 = 20;
        self.rows * ROW_SIZE
    }

    fn memory(&self) -> usize {
        // A list may be half empty. The rows of the stack table are in a hash table too.
        const SAMPLE: usize = 2 * size_of::<SampleRow>();
        const STACK: usize = 2 * size_of::<[u64; 3]>() + hashed::<usize>();
        const THREAD: usize = 4096;
        self.rows as usize * SAMPLE
            + self.stack_rows * STACK
            + self.stacks.len() * hashed::<[u64; 6]>()
            + (self.frames.len() + self.frame_rows + self.markers) * NAMED_ENTRY
            + self.tracks.len() * THREAD
    }

    fn finish(&mut self) -> io::Result<()> {
        // An off-CPU interval is added when it ends.
        self.tracks.iter_mut().for_each(|it| it.samples.sort_unstable_by_key(|it| it.time));
        let is_bytes = self.header.events.first().is_some_and(|it| it.period_unit() == "bytes");
        let profile = Profile {
            meta: self.meta(),
            libraries: self.interner.libraries(),
            weight_type: if is_bytes { "bytes" } else { "samples" },
            processes: &self.processes,
            tracks: &self.tracks,
        };
        if self.compresses {
            profile.write(GzEncoder::new(&mut self.out, Compression::new(2)))?.finish()?;
        } else {
            profile.write(&mut self.out)?;
        }
        self.out.flush()
    }
}
