//! Reads the output of `perf script` in two passes: first for the events and the names of the
//! threads, then for the samples.

use foldhash::{HashMap, HashSet};

use super::heading::Heading;
use super::paragraphs::{Paragraph, Paragraphs};
use super::{UNKNOWN, frames};
use crate::record::is_dummy_time;
use crate::text::{Lines, is_digits};
use crate::{
    Clocks, Event, EventType, Header, OffCpu, ReadError, Reader, Sample, Shared, Source, Stack,
    Synthesizer, Thread,
};

const MAX_EVENTS: usize = 4096;
const MAX_CPUS: u32 = 1 << 16;
/// The stack cache is cleared when its keys take this many bytes.
const MAX_REMEMBERED: usize = 32 << 20;
/// The names that perf's child process has until it executes the recorded command.
const LAUNCHERS: [&str; 2] = ["perf", "perf-exec"];
const UNNAMED_EVENT: &str = "samples";

/// Whether `start`, the first bytes of a file, looks like the output of `perf script`.
pub fn recognizes(start: &[u8]) -> bool {
    let mut paragraphs = Paragraphs::new(Lines::new(start));
    let is_sample = |it: Paragraph| {
        let heading = Heading::parse(&it.heading);
        // Other tools print a count on a line of its own, where it looks like an address.
        let has_frames = it.chain.lines().any(|it| heading.time.is_some() || !is_digits(it));
        has_frames || heading.tid.is_some() && heading.event.is_some()
    };
    let first = std::iter::from_fn(|| paragraphs.next().ok()?).take(10).any(is_sample);
    // Also accept a text that is damaged early on, so that the reader can report the line.
    first || paragraphs.is_within_sample() || start.starts_with(b"# ========")
}

/// Whether the very first lines of `start` are a complete heading and a frame. No other format
/// starts like that, although a name in such a file may look like another format's heading.
pub fn starts_with_sample(start: &[u8]) -> bool {
    let mut lines = Lines::new(start);
    let mut next_is =
        |test: fn(&str) -> bool| lines.advance().unwrap_or(false) && test(lines.text());
    next_is(|line| {
        let Heading { tid, time, event, .. } = Heading::parse(line);
        tid.is_some() && time.is_some() && event.is_some()
    }) && next_is(|line| {
        line.starts_with('\t') && line.split_whitespace().next().is_some_and(frames::is_address)
    })
}

/// Reads the whole file once, to check it and to find its events, and returns a reader.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let (mut paragraphs, mut first_pass) =
        (Paragraphs::new(Lines::new(source()?)), FirstPass::default());
    while let Some(paragraph) = paragraphs.next()? {
        first_pass.add(&paragraph)?;
    }
    if first_pass.events.is_empty() {
        let cause =
            "it has no samples as perf script prints them; check that the recording has some";
        return Err(ReadError::Invalid(cause.to_owned()));
    }
    let mut seen: Vec<_> = first_pass.events.iter().collect();
    seen.sort_by_key(|(name, seen)| (seen.is_off_cpu(name), seen.order));
    let header = Header {
        events: seen.iter().map(|(name, seen)| seen.event_type(name)).collect(),
        cpus: first_pass.last_cpu + 1,
        start: Clocks::from_fn(|_| first_pass.start.unwrap_or(0)),
        is_imported: true,
        is_untimed: first_pass.start.is_none(),
        ..paragraphs.header
    };
    Ok(Box::new(ScriptReader {
        events: seen.iter().zip(0..).map(|(seen, index)| (seen.0.clone(), index)).collect(),
        has_off_cpu: header.traces_off_cpu(),
        header,
        paragraphs: Paragraphs::new(Lines::new(source()?)),
        first_pass,
        synthesizer: Synthesizer::default(),
        threads: HashMap::default(),
        stacks: HashMap::default(),
        remembered: 0,
        roots: HashSet::default(),
        lacks_root: false,
    }))
}

/// What the first pass has learnt about one event.
#[derive(Default)]
struct EventSummary {
    order: usize,
    greatest_period: Option<u64>,
    has_details: bool,
}

impl EventSummary {
    /// Whether the event's samples are off-CPU intervals. ringtap and simpleperf print the
    /// nanoseconds off the CPU as the period of `sched:sched_switch`, whereas perf prints a small
    /// count.
    fn is_off_cpu(&self, name: &str) -> bool {
        name == EventType::OFF_CPU && !self.has_details && self.greatest_period > Some(1000)
    }

    fn event_type(&self, name: &str) -> EventType {
        let has_part = |parts: [&str; 2]| name.split([':', '/']).any(|it| parts.contains(&it));
        let unit = match self.greatest_period {
            _ if self.is_off_cpu(name) => return EventType::off_cpu(),
            Some(_) if has_part(["cpu-clock", "task-clock"]) || name == "cpu" => "nanoseconds",
            Some(_) if has_part(["cycles", "cpu-cycles"]) => "cycles",
            _ => "count",
        };
        EventType::imported(name, unit)
    }
}

#[derive(Default)]
struct FirstPass {
    events: HashMap<String, EventSummary>,
    /// The process names, by pid: the main thread's last name, or else the first name of any
    /// thread.
    processes: HashMap<u32, String>,
    /// For each tid that had one of the names in [`LAUNCHERS`], the name that it had next.
    launched: HashMap<u32, Option<String>>,
    /// Whether any heading has no tid. If so, a doubtful number at the end of a name is not a tid
    /// either.
    lacks_tids: bool,
    last_cpu: u32,
    /// The earliest and the latest time of a sample.
    start: Option<u64>,
    end: Option<u64>,
}

impl FirstPass {
    fn add(&mut self, paragraph: &Paragraph) -> Result<(), ReadError> {
        let heading = Heading::parse(&paragraph.heading);
        let (name, order) = (heading.event.unwrap_or(UNNAMED_EVENT), self.events.len());
        let seen = match self.events.get_mut(name) {
            Some(seen) => seen,
            None => self
                .events
                .entry(name.to_owned())
                .or_insert(EventSummary { order, ..EventSummary::default() }),
        };
        seen.greatest_period = seen.greatest_period.max(heading.period);
        seen.has_details |= heading.has_details;
        self.last_cpu = self.last_cpu.max(heading.cpu.unwrap_or(0));
        if self.events.len() > MAX_EVENTS || self.last_cpu >= MAX_CPUS {
            let cause = format!(
                "there are more than {MAX_EVENTS} events or {MAX_CPUS} CPUs; remove some samples"
            );
            return Err(ReadError::Line { line: paragraph.line, cause });
        }
        let time = heading.time.filter(|&it| !is_dummy_time(it));
        (self.start, self.end) = (self.start.into_iter().chain(time).min(), self.end.max(time));
        self.lacks_tids |= heading.tid.is_none();

        let Some(tid @ 1..) = heading.tid else { return Ok(()) };
        let pid = heading.pid.unwrap_or(tid);
        let process = self.processes.entry(pid).or_default();
        if process.is_empty() || pid == tid {
            heading.name.clone_into(process);
        }
        if LAUNCHERS.contains(&heading.name) {
            self.launched.entry(tid).or_default();
        } else if let Some(successor @ None) = self.launched.get_mut(&tid) {
            *successor = Some(heading.name.to_owned());
        }
        Ok(())
    }
}

struct ScriptReader {
    header: Header,
    paragraphs: Paragraphs<'static>,
    first_pass: FirstPass,
    /// The index in the header for each event name.
    events: HashMap<String, usize>,
    has_off_cpu: bool,
    synthesizer: Synthesizer,
    /// The latest snapshot of each thread, by pid and tid.
    threads: HashMap<(u32, u32), Shared<Thread>>,
    /// The stack cache, by the text of the call chain.
    stacks: HashMap<String, Shared<Stack>>,
    remembered: usize,
    /// The ids of all root frames so far.
    roots: HashSet<u64>,
    /// Whether the last call chain looks cut short: no blank line follows it, and no other chain
    /// has the same root.
    lacks_root: bool,
}

impl ScriptReader {
    fn thread(&mut self, heading: &Heading<'_>) -> Shared<Thread> {
        let first_pass = &self.first_pass;
        let (name, tid) = match heading.longer_name {
            Some(name) if first_pass.lacks_tids => (name, 0),
            _ => (heading.name, heading.tid.unwrap_or(0)),
        };
        let successor = first_pass.launched.get(&tid).filter(|_| LAUNCHERS.contains(&name));
        let name = successor.and_then(Option::as_deref).unwrap_or(name);
        let pid = heading.pid.unwrap_or(tid);
        let process = first_pass.processes.get(&pid).map_or(name, String::as_str);
        let [name, process] = [name, process].map(|it| if it == UNKNOWN { "" } else { it });
        if let Some(known) = self.threads.get(&(pid, tid)).filter(|it| it.name == name) {
            return known.clone();
        }
        let thread = self.synthesizer.thread(pid, process, tid, name);
        self.threads.insert((pid, tid), thread.clone());
        thread
    }

    fn stack(&mut self, chain: &str, is_open: bool) -> Shared<Stack> {
        self.lacks_root = false;
        if let Some(known) = self.stacks.get(chain) {
            return known.clone();
        } else if self.remembered > MAX_REMEMBERED {
            (self.stacks, self.remembered) = Default::default();
        }
        let frames = frames::parse(chain, &mut self.synthesizer);
        let is_new_root = frames.last().is_some_and(|root| self.roots.insert(root.id()));
        self.lacks_root = is_open && is_new_root && self.roots.len() > 1;
        let stack = self.synthesizer.stack(&frames);
        self.remembered += 64 + chain.len();
        self.stacks.insert(chain.to_owned(), stack.clone());
        stack
    }
}

impl Reader for ScriptReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        let Some(paragraph) = self.paragraphs.next()? else { return Ok(None) };
        let heading = Heading::parse(&paragraph.heading);
        let event = self.events.get(heading.event.unwrap_or(UNNAMED_EVENT)).copied().unwrap_or(0);
        let time = match heading.time {
            Some(time) if is_dummy_time(time) => self.first_pass.end,
            time => time.or(self.first_pass.start),
        };
        let sample = Sample::new(
            time.unwrap_or(0),
            heading.cpu.unwrap_or(0),
            event,
            heading.period.unwrap_or(1),
            self.thread(&heading),
            self.stack(&paragraph.chain, paragraph.is_open),
        );
        // The off-CPU event, if there is one, is sorted last in the header.
        let is_off_cpu = event + 1 == self.events.len() && self.has_off_cpu;
        let off_cpu = is_off_cpu.then_some(OffCpu { preempted: false, continues: false });
        Ok(Some(Event::Sample(Sample { off_cpu, ..sample })))
    }

    fn is_truncated(&self) -> bool {
        self.paragraphs.is_truncated || self.lacks_root
    }
}

#[test]
fn damaged_text_is_read_or_refused() {
    let text = "\
# hostname : é
perf 7/7 [001] 1.000001: PERF_RECORD_COMM: perf:7/7
worker 12     7/8 [001] U 1.000002:     250000 cpu-clock:u:
\tffffffff81000000 [unknown] ([kernel.kallsyms])
\t            115e inner+0xe
  a.c:1 (inlined)
\t            115e outer(int)+0xe (/bin/a (deleted))
  a.c:2

       worker 12     8 1.000003:          1 page-faults:      55ed60ab215b a.so[+12] (a.so)
";
    crate::damage::assert_survives_damage(text, recognizes, open);
}
