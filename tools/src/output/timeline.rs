//! Giving formats with a timeline what a file of sums lacks: times, thread ids and single samples.

use std::io;

use foldhash::HashMap;
use ringtap_proto::{Event, Header, Process, Sample, Shared, Thread, Writer};

use super::Format;
use crate::terminal::{self, counted};

/// How many more samples than the input has entries may be written.
const MAX_ADDED_SAMPLES: u64 = 20_000_000;
/// The nanoseconds between samples that do not stand for time.
const USUAL_STEP: u64 = 1_000_000;
/// `perf script` text has no finer times.
const LEAST_STEP: u64 = 1000;
/// Linux gives out none so high.
const FIRST_INVENTED_ID: u32 = 1 << 22;

pub struct Timeline {
    writer: Box<dyn Writer>,
    format: Format,
    /// Whether the periods of each event are nanoseconds.
    is_time: Vec<bool>,
    /// The next sample's time, if the input has none.
    clock: Option<u64>,
    /// The stand-ins of threads without a tid, by id.
    threads: HashMap<u64, Shared<Thread>>,
    added: u64,
}

impl Timeline {
    /// `writer`, behind what its format needs.
    pub fn before(writer: Box<dyn Writer>, format: Format, header: &Header) -> Box<dyn Writer> {
        Box::new(Self {
            writer,
            format,
            is_time: header.events.iter().map(|it| it.period_unit() == "nanoseconds").collect(),
            // perf takes a time of 0 for none.
            clock: (header.is_untimed && format.has_times())
                .then(|| header.start.monotonic.max(USUAL_STEP)),
            threads: HashMap::default(),
            added: 0,
        })
    }

    /// Readers take tid 0 for the idle task, and tell threads apart by tid alone.
    fn identified(&mut self, thread: &Shared<Thread>) -> Shared<Thread> {
        if thread.tid != 0 {
            return thread.clone();
        }
        let tid = FIRST_INVENTED_ID.wrapping_add(self.threads.len() as u32);
        let stand_in = || {
            let names = [&thread.name, &thread.process.name, "[unknown]"];
            let name = names.into_iter().find(|it| !it.is_empty()).unwrap_or_default().to_owned();
            let mut process = thread.process.clone();
            if process.pid == 0 {
                let name = if process.name.is_empty() { &name } else { &process.name }.clone();
                process = Shared::new(Process { pid: tid, name, ..Process::clone(&process) });
            }
            Shared::new(Thread { tid, name, process })
        };
        self.threads.entry(thread.id()).or_insert_with(stand_in).clone()
    }

    fn write_timed(&mut self, mut sample: Sample) -> io::Result<()> {
        if let Some(clock) = &mut self.clock {
            let is_time = self.is_time.get(sample.event) == Some(&true);
            let step =
                if is_time { sample.period } else { sample.count.saturating_mul(USUAL_STEP) };
            sample.time = *clock;
            *clock = clock.saturating_add(step.max(LEAST_STEP));
        }
        self.writer.write(&Event::Sample(sample))
    }

    fn split(&mut self, sample: Sample) -> io::Result<()> {
        let count = if sample.off_cpu.is_some() { 1 } else { sample.count };
        self.added = self.added.saturating_add(count.saturating_sub(1));
        if self.added > MAX_ADDED_SAMPLES {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "{} holds samples one by one, and the input's sums come to more than the limit of {}; write a .pb.gz, .json, .folded or .svg",
                    self.format.title(),
                    counted(MAX_ADDED_SAMPLES, "sample", "samples")
                ),
            ));
        }
        (0..count).try_for_each(|index| {
            let period = sample.period / count + u64::from(index < sample.period % count);
            self.write_timed(Sample { count: 1, period, ..sample.clone() })
        })
    }
}

impl Writer for Timeline {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let mut sample = match event {
            // A thread's last departure from its CPU. Studio would draw the stack before it instead.
            Event::Sample(Sample { count: 0, .. }) if self.format != Format::Studio => {
                return Ok(());
            }
            _ if !self.format.has_times() => return self.writer.write(event),
            Event::Sample(sample) if sample.count != 1 || self.clock.is_some() => sample.clone(),
            _ => return self.writer.write(event),
        };
        if self.clock.is_some() {
            sample.thread = self.identified(&sample.thread);
        }
        if self.format == Format::Firefox { self.write_timed(sample) } else { self.split(sample) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    fn size(&self) -> u64 {
        self.writer.size()
    }

    fn finish(&mut self) -> io::Result<()> {
        if self.clock.is_some() {
            terminal::say(format_args!(
                "note: an input has no times, so those in {} are made up: evenly spaced, in no real order",
                self.format.title()
            ));
        }
        self.writer.finish()
    }
}
