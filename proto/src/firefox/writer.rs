//! Writes the processed format, already symbolicated.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use fxprof_processed_profile::{
    CategoryHandle, CpuDelta, FrameHandle, MarkerLocations, MarkerTiming, ProcessHandle, Profile,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, Timestamp, WeightType,
};

use super::frame_interner::{self, FrameInterner};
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
    profile: Profile,
    interner: FrameInterner,
    /// Whether the samples' periods are nanoseconds.
    is_time: bool,
    /// Whether the samples' periods are bytes.
    is_bytes: bool,
    /// The monotonic time, in nanoseconds, that the profile's timestamps count from. It is set at
    /// first use.
    origin: Option<u64>,
    /// The profile's sampling interval in nanoseconds, from the header or else from the first
    /// sample.
    interval: Option<u64>,
    /// The processes, by pid and name. The name keeps the programs before and after an `exec`
    /// apart.
    processes: HashMap<(u32, String), ProcessHandle>,
    /// The threads, by process and tid. The name is part of the key only if the tid is 0.
    threads: HashMap<(ProcessHandle, u32, String), ThreadHandle>,
    /// A cache of `threads`, by the [`Shared::id`] of a [`Thread`].
    tracks: HashMap<u64, ThreadHandle>,
    last_track: Option<ThreadHandle>,
    /// The stacks and frames added so far, by thread, [`Shared::id`] and whether they are off-CPU.
    stacks: HashMap<(ThreadHandle, u64, bool), Option<StackHandle>>,
    frames: HashMap<(ThreadHandle, u64, bool), Vec<FrameHandle>>,
    /// For each thread, the nanoseconds that are left over after counting whole intervals.
    remainders: HashMap<ThreadHandle, u64>,
    /// The number of samples added, for estimating the file's size.
    rows: u64,
    /// The last row of each thread's stack table, and the number of rows in all of them.
    last_stacks: HashMap<ThreadHandle, Option<StackHandle>>,
    stack_rows: usize,
    markers: usize,
}

struct Marker(StringHandle);

impl StaticSchemaMarker for Marker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Marker";
    const LOCATIONS: MarkerLocations = MarkerLocations::MARKER_CHART
        .union(MarkerLocations::MARKER_TABLE)
        .union(MarkerLocations::TIMELINE_OVERVIEW);
    const CHART_LABEL: Option<&'static str> = Some("{marker.name}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

impl<W: Write> FirefoxWriter<W> {
    /// Creates a writer that gzips its output if `compresses` is set.
    pub fn new(out: W, header: &Header, compresses: bool) -> Self {
        let event = header.events.first();
        let counted = event.filter(|it| it.period_unit() != "nanoseconds");
        let product = match counted {
            None => PRODUCT.to_owned(),
            Some(event) if has_fractions(header) => format!("{PRODUCT}: {}", event.name),
            Some(event) => format!("{PRODUCT}: {} ({})", event.name, event.period_unit()),
        };
        let interval = SamplingInterval::from_nanos(USUAL_INTERVAL);
        let mut profile = Profile::new(&product, std::time::UNIX_EPOCH.into(), interval);
        profile.set_symbolicated(true);
        if !header.kernel_release.is_empty() {
            profile.set_os_name(&format!("Linux {}", header.kernel_release));
        }
        Self {
            out,
            compresses,
            header: header.clone(),
            interner: FrameInterner::new(&mut profile),
            profile,
            is_time: counted.is_none(),
            is_bytes: event.is_some_and(|it| it.period_unit() == "bytes"),
            origin: None,
            interval: match event {
                Some(event) if event.is_clock() => Some(event.usual_period()).filter(|&it| it > 1),
                _ => Some(USUAL_INTERVAL),
            },
            processes: HashMap::default(),
            threads: HashMap::default(),
            tracks: HashMap::default(),
            last_track: None,
            stacks: HashMap::default(),
            frames: HashMap::default(),
            remainders: HashMap::default(),
            rows: 0,
            last_stacks: HashMap::default(),
            stack_rows: 0,
            markers: 0,
        }
    }

    fn timestamp(&mut self, time: u64) -> Timestamp {
        let origin = self.origin.get_or_insert(self.header.start.monotonic.min(time));
        Timestamp::from_nanos_since_reference(time.saturating_sub(*origin))
    }

    fn track(&mut self, thread: &Shared<Thread>, time: u64) -> ThreadHandle {
        if let Some(&known) = self.tracks.get(&thread.id()) {
            return known;
        }
        let (start, Thread { tid, name, process }) = (self.timestamp(time), &**thread);
        let owner =
            *self.processes.entry((process.pid, process.name.clone())).or_insert_with(|| {
                let is_named_by_thread =
                    process.name.is_empty() && *tid == process.pid && *tid != 0;
                let name = if is_named_by_thread { name } else { &process.name };
                self.profile.add_process(name, process.pid, start)
            });
        let key = (owner, *tid, if *tid == 0 { name.clone() } else { String::new() });
        let track = *self.threads.entry(key).or_insert_with(|| {
            self.profile.add_thread(owner, *tid, start, thread.is_leader() && *tid != 0)
        });
        if !name.is_empty() {
            self.profile.set_thread_name(track, name);
        }
        if self.is_bytes {
            self.profile.set_thread_samples_weight_type(track, WeightType::Bytes);
        }
        self.last_track = Some(track);
        *self.tracks.entry(thread.id()).or_insert(track)
    }

    fn end(&mut self, thread: &Thread, time: u64) {
        let key = (thread.process.pid, thread.process.name.clone());
        let Some(&owner) = self.processes.get(&key) else { return };
        let end = self.timestamp(time);
        if let Some(track) = self.threads.remove(&(owner, thread.tid, String::new())) {
            self.profile.set_thread_end_time(track, end);
        }
        if thread.is_leader() {
            self.profile.set_process_end_time(owner, end);
            self.processes.remove(&key);
        }
    }

    fn stack(&mut self, track: ThreadHandle, sample: &Sample) -> Option<StackHandle> {
        let Self { profile, interner, stacks, frames, last_stacks, stack_rows, .. } = self;
        let (stack, is_off_cpu) = (&sample.stack, sample.off_cpu.is_some());
        *stacks.entry((track, stack.id(), is_off_cpu)).or_insert_with(|| {
            let mut prefix = stack.verdict.is_cut().then(|| {
                let root =
                    frame_interner::label(profile, track, Stack::TRUNCATED, CategoryHandle::OTHER);
                profile.intern_stack(track, None, root)
            });
            let last = last_stacks.entry(track).or_default();
            for (depth, frame) in stack.frames.iter().enumerate().rev() {
                // A sample has the category of its innermost frame.
                let is_off_cpu = is_off_cpu && depth == 0;
                let handles = frames
                    .entry((track, frame.id(), is_off_cpu))
                    .or_insert_with(|| interner.intern(profile, track, frame, is_off_cpu));
                for &handle in &*handles {
                    prefix = Some(profile.intern_stack(track, prefix, handle));
                    *stack_rows += usize::from(prefix > *last);
                    *last = prefix.max(*last);
                }
            }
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
            self.profile.add_sample(track, time, stack, CpuDelta::from_nanos(busy), weight);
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

    fn mark(&mut self, track: ThreadHandle, name: &str, start: u64, end: u64) {
        let timing = match (self.timestamp(start), self.timestamp(end)) {
            (start, end) if start < end => MarkerTiming::Interval(start, end),
            (start, _) => MarkerTiming::Instant(start),
        };
        let marker = Marker(self.profile.intern_string(name));
        self.profile.add_marker(track, timing, marker);
        self.markers += 1;
    }
}

fn serialize<W: Write>(profile: &Profile, out: W) -> io::Result<W> {
    let mut out = BufWriter::with_capacity(1 << 18, out);
    serde_json::to_writer(&mut out, profile)?;
    Ok(out.into_inner()?)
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
        // The sizes of fxprof's rows. Those of the stack table are in a hash table too.
        const SAMPLE: usize = 52;
        const STACK: usize = 24 + hashed::<[usize; 4]>();
        const THREAD: usize = 4096;
        self.rows as usize * SAMPLE
            + self.stack_rows * STACK
            + self.stacks.len() * hashed::<[u64; 6]>()
            + (2 * self.frames.len() + self.markers) * NAMED_ENTRY
            + self.last_stacks.len() * THREAD
    }

    fn finish(&mut self) -> io::Result<()> {
        let start = self.header.start;
        let earlier = start.monotonic - self.origin.unwrap_or(start.monotonic);
        let origin = Duration::from_nanos(start.realtime.saturating_sub(earlier));
        self.profile.set_reference_timestamp((std::time::UNIX_EPOCH + origin).into());
        let interval = self.interval.unwrap_or(USUAL_INTERVAL);
        self.profile.set_interval(SamplingInterval::from_nanos(interval));
        if self.compresses {
            serialize(&self.profile, GzEncoder::new(&mut self.out, Compression::new(2)))?
                .finish()?;
        } else {
            serialize(&self.profile, &mut self.out)?;
        }
        self.out.flush()
    }
}
