//! Adapting aggregated profiles, such as pprof and folded stacks, to formats with a timeline.
//!
//! Those need a time and a thread id for each sample, and most need the samples one by one.

use std::io;

use foldhash::HashMap;
use ringtap_proto::summary::grouped;
use ringtap_proto::{Event, Header, Process, Sample, Shared, SideRecord, Thread, Writer};

use super::format::OutputFormat;
use crate::Diagnostics;

/// About how many samples may be added by splitting aggregated ones. Counts can be far higher, as
/// when folded stacks count nanoseconds.
const MAX_ADDED_SAMPLES: u128 = 1_000_000;
/// The nanoseconds between samples of an event that is not a clock.
const DEFAULT_STEP: u64 = 1_000_000;
/// `perf script` text has no finer times.
const MIN_STEP: u64 = 1000;
/// Synthetic thread ids start above any that Linux gives out.
const FIRST_SYNTHETIC_ID: u32 = 1 << 22;

pub struct TimelineAdapter {
    writer: Box<dyn Writer>,
    format: OutputFormat,
    /// Whether the periods of each event are nanoseconds.
    is_time: Vec<bool>,
    /// The next sample's time, if the input has none.
    clock: Option<u64>,
    /// The synthetic thread that replaces each thread without a tid, by its `Shared::id`.
    threads: HashMap<u64, Shared<Thread>>,
    /// How many of the input's samples each one that is split off stands for.
    scale: u64,
    diagnostics: Diagnostics,
}

impl TimelineAdapter {
    /// Wraps `writer`, which writes `format`. Splitting all sums in full would add `added` samples.
    pub fn wrap(
        writer: Box<dyn Writer>,
        format: OutputFormat,
        header: &Header,
        added: u128,
        diagnostics: Diagnostics,
    ) -> Box<dyn Writer> {
        // A page does without a timeline if there are no times.
        if format == OutputFormat::Html {
            return writer;
        }
        Box::new(Self {
            writer,
            format,
            is_time: header.events.iter().map(|it| it.period_unit() == "nanoseconds").collect(),
            // The clock starts above 0, which perf reads as "no time".
            clock: (header.is_untimed && format.has_times())
                .then(|| header.start.monotonic.max(DEFAULT_STEP)),
            threads: HashMap::default(),
            scale: u64::try_from(added.div_ceil(MAX_ADDED_SAMPLES)).unwrap_or(u64::MAX).max(1),
            diagnostics,
        })
    }

    /// Gives `thread` a tid if it has none. Viewers take tid 0 for the idle task, and tell threads
    /// apart by tid alone.
    fn with_tid(&mut self, thread: &Shared<Thread>) -> Shared<Thread> {
        if thread.tid != 0 {
            return thread.clone();
        }
        let tid = FIRST_SYNTHETIC_ID.wrapping_add(self.threads.len() as u32);
        let synthetic = || {
            let names = [&thread.name, &thread.process.name, "[unknown]"];
            let name = names.into_iter().find(|it| !it.is_empty()).unwrap_or_default().to_owned();
            let mut process = thread.process.clone();
            if process.pid == 0 {
                let name = if process.name.is_empty() { &name } else { &process.name }.clone();
                process = Shared::new(Process { pid: tid, name, ..Process::clone(&process) });
            }
            Shared::new(Thread { tid, name, process })
        };
        self.threads.entry(thread.id()).or_insert_with(synthetic).clone()
    }

    fn write_timed(&mut self, mut sample: Sample) -> io::Result<()> {
        if let Some(clock) = &mut self.clock {
            let is_time = self.is_time.get(sample.event) == Some(&true);
            let step =
                if is_time { sample.period } else { sample.count.saturating_mul(DEFAULT_STEP) };
            sample.time = *clock;
            *clock = clock.saturating_add(step.max(MIN_STEP));
        }
        self.writer.write(&Event::Sample(sample))
    }

    fn split(&mut self, sample: Sample) -> io::Result<()> {
        let rounded = sample.count.saturating_add(self.scale / 2) / self.scale;
        let count = if sample.off_cpu.is_some() { 1 } else { rounded.max(1).min(sample.count) };
        (0..count).try_for_each(|index| {
            let period = sample.period / count + u64::from(index < sample.period % count);
            self.write_timed(Sample { count: 1, period, ..sample.clone() })
        })
    }
}

impl Writer for TimelineAdapter {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let mut sample = match event {
            // This marks that a thread left its CPU for the last time. Only Studio needs it, and would
            // otherwise go on drawing the previous stack.
            Event::Sample(Sample { count: 0, .. }) if self.format != OutputFormat::Studio => {
                return Ok(());
            }
            _ if !self.format.has_times() => return self.writer.write(event),
            Event::Sample(sample) if sample.count != 1 || self.clock.is_some() => sample.clone(),
            _ => return self.writer.write(event),
        };
        if self.clock.is_some() {
            sample.thread = self.with_tid(&sample.thread);
        }
        if self.format.splits_sums() { self.split(sample) } else { self.write_timed(sample) }
    }

    fn write_side_record(&mut self, record: &SideRecord) -> io::Result<()> {
        match record {
            // Its time would not fit those that are made up.
            SideRecord::Wakeup(_) if self.clock.is_some() => Ok(()),
            _ => self.writer.write_side_record(record),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    fn size(&self) -> u64 {
        self.writer.size()
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.clock.is_some() {
            self.diagnostics.note(format_args!(
                "an input has no times, so those in {} are made up: evenly spaced, in no real order",
                self.format.title()
            ));
        }
        if self.scale > 1 && self.format.splits_sums() {
            self.diagnostics.note(format_args!(
                "{} holds samples one by one, so each stands for about {} of the input's, and has their total period; a .pb.gz, .json or .folded keeps the counts",
                self.format.title(),
                grouped(self.scale)
            ));
        }
        self.writer.finish()
    }
}
