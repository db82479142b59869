//! A selection at work on one stream.

use std::ops::Range;

use anyhow::{Result, bail};
use foldhash::HashMap;
use regex_lite::Regex;
use ringtap_proto::summary::Group;
use ringtap_proto::{Event, EventType, Frame, Header, Sample, Shared, Stack, Thread};

use super::census::Census;
use super::{Selection, Task};

/// Past this many threads, stacks or frames, what was decided of them is forgotten.
const MAX_KNOWN: usize = 500_000;

/// The tests that a sample must pass, each with a bit in a set of those that it fails.
const PROCESS: u8 = 1;
const THREAD: u8 = 2;
const CONTAINER: u8 = 4;
const EVENT: u8 = 8;
const TIME: u8 = 16;
const FOCUS: u8 = 32;
const IGNORE: u8 = 64;

pub struct Filter {
    selection: Selection,
    /// Where each event type is in the narrowed header.
    places: Vec<Option<usize>>,
    /// What times are counted from. The first sample sets it, if the header could not.
    start: Option<u64>,
    /// By id: the tests that they fail.
    threads: HashMap<u64, u8>,
    stacks: HashMap<u64, u8>,
    /// By id: whether they match `--focus`, and `--ignore`.
    frames: HashMap<u64, [bool; 2]>,
    /// The tests that every sample has failed.
    always_failed: u8,
    /// Until a sample is kept.
    census: Option<Census>,
    /// How many samples were left out.
    pub dropped: u64,
}

impl Filter {
    /// Leaves only the selected events in `header`.
    pub fn new(selection: &Selection, header: &mut Header, start: Option<u64>) -> Result<Self> {
        if selection.time.is_some() && header.is_untimed {
            bail!("it holds sums without times; leave out --time");
        }
        let chosen = chosen_events(selection, &header.events)?;
        let places =
            (0..header.events.len()).map(|it| chosen.iter().position(|&at| at == it)).collect();
        header.events = chosen.iter().map(|&at| header.events[at].clone()).collect();
        Ok(Self {
            selection: selection.clone(),
            places,
            start,
            threads: HashMap::default(),
            stacks: HashMap::default(),
            frames: HashMap::default(),
            always_failed: u8::MAX,
            census: Some(Census::default()),
            dropped: 0,
        })
    }

    /// Whether `event` stays. An interval is trimmed to the range of time.
    pub fn keeps(&mut self, event: &mut Event) -> bool {
        if self.threads.len().max(self.stacks.len()).max(self.frames.len()) >= MAX_KNOWN {
            (self.threads, self.stacks, self.frames) = Default::default();
        }
        match event {
            Event::Sample(sample) => self.keeps_sample(sample),
            Event::Thread { thread, .. } => self.test_thread(thread) == 0,
            Event::Marker { thread, span, .. } => {
                let range = self.range(span.start);
                self.test_thread(thread) == 0 && span.start < range.end && span.end >= range.start
            }
            Event::Loss { .. } | Event::Names { .. } | Event::Clocks(_) => true,
        }
    }

    /// If there were samples and none was kept: why, and what could be asked for instead.
    pub fn complaint(&self) -> Option<String> {
        let census = self.census.as_ref().filter(|_| self.dropped > 0)?;
        let fails = |test: u8| self.always_failed & test != 0;
        let (option, instead) = if fails(PROCESS) {
            ("--process", format!("its processes are {}", census.groups(Group::Process)))
        } else if fails(THREAD) {
            ("--thread", format!("its threads are {}", census.groups(Group::Thread)))
        } else if fails(CONTAINER) {
            ("--container", format!("its control groups are {}", census.groups(Group::Container)))
        } else if fails(EVENT) {
            ("the chosen event", "only its other events have samples".to_owned())
        } else if fails(TIME) {
            let seconds = census.end.saturating_sub(self.start?) as f64 / 1e9;
            ("--time", format!("its last sample is {seconds:.3} s from its start"))
        } else if fails(FOCUS) {
            ("--focus", format!("its busiest functions are {}", census.functions()))
        } else if fails(IGNORE) {
            (
                "--ignore",
                "every stack has a function that matches, so narrow the pattern".to_owned(),
            )
        } else {
            ("all filters at once", "each matches some, so leave one out".to_owned())
        };
        Some(format!("passes {option}; {instead}"))
    }

    fn keeps_sample(&mut self, sample: &mut Sample) -> bool {
        self.start.get_or_insert(sample.time);
        let range = self.range(sample.time);
        let is_in_range =
            range.contains(&sample.time) || sample.time < range.start && range.start < sample.end();
        let place = self.places.get(sample.event).copied().flatten();
        let failed = self.test_thread(&sample.thread)
            | self.test_stack(&sample.stack)
            | test(TIME, is_in_range)
            | test(EVENT, place.is_some());
        let (0, Some(place)) = (failed, place) else {
            self.always_failed &= failed;
            self.dropped = self.dropped.saturating_add(sample.count);
            self.census.iter_mut().for_each(|it| it.add(sample));
            return false;
        };
        (self.census, sample.event) = (None, place);
        let end = sample.end();
        if let Some(off_cpu) = &mut sample.off_cpu {
            off_cpu.continues &= end < range.end;
            sample.time = sample.time.max(range.start);
            sample.period = end.min(range.end) - sample.time;
        }
        true
    }

    /// In the stream's own time. `now` stands in for a start that is not yet known.
    fn range(&self, now: u64) -> Range<u64> {
        let Some(range) = &self.selection.time else { return 0..u64::MAX };
        let start = self.start.unwrap_or(now);
        (if range.start == 0 { 0 } else { start.saturating_add(range.start) })
            ..start.saturating_add(range.end)
    }

    fn test_thread(&mut self, thread: &Shared<Thread>) -> u8 {
        let (Selection { processes, threads, containers, .. }, process) =
            (&self.selection, &thread.process);
        let any =
            |tasks: &[Task], id, name| tasks.is_empty() || tasks.iter().any(|it| it.is(id, name));
        *self.threads.entry(thread.id()).or_insert_with(|| {
            test(PROCESS, any(processes, process.pid, &process.name))
                | test(THREAD, any(threads, thread.tid, &thread.name))
                | test(
                    CONTAINER,
                    containers.is_empty()
                        || containers.iter().any(|it| process.cgroup.contains(it)),
                )
        })
    }

    fn test_stack(&mut self, stack: &Shared<Stack>) -> u8 {
        let Selection { focus, ignore, .. } = &self.selection;
        if focus.is_empty() && ignore.is_empty() {
            return 0;
        }
        let named =
            |name: &str| [focus, ignore].map(|all| all.iter().any(|it: &Regex| it.is_match(name)));
        let either = |a: [bool; 2], b: [bool; 2]| [a[0] || b[0], a[1] || b[1]];
        let matches = |frame: &Frame| frame.names().map(|it| named(&it)).fold([false; 2], either);
        *self.stacks.entry(stack.id()).or_insert_with(|| {
            let mark = if stack.verdict.is_cut() { named(Stack::TRUNCATED) } else { [false; 2] };
            let frames = stack
                .frames
                .iter()
                .map(|it| *self.frames.entry(it.id()).or_insert_with(|| matches(it)));
            let [is_focused, is_ignored] = frames.fold(mark, either);
            test(FOCUS, focus.is_empty() || is_focused) | test(IGNORE, !is_ignored)
        })
    }
}

/// The set that holds `bit` if the test has failed.
fn test(bit: u8, has_passed: bool) -> u8 {
    if has_passed { 0 } else { bit }
}

/// Indexes into `events`, in the order in which they were asked for.
fn chosen_events(selection: &Selection, events: &[EventType]) -> Result<Vec<usize>> {
    let names = || events.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
    let mut chosen = Vec::new();
    for name in &selection.events {
        let exact = events.iter().position(|it| it.name == *name);
        let Some(index) =
            exact.or_else(|| events.iter().position(|it| plain(&it.name) == plain(name)))
        else {
            bail!("it has no event {name}; give --event one of {}", names());
        };
        if !chosen.contains(&index) {
            chosen.push(index);
        }
    }
    if selection.events.is_empty() {
        chosen.extend(0..events.len());
    }
    chosen
        .retain(|&it| if events[it].is_off_cpu() { !selection.on_cpu } else { !selection.off_cpu });
    if chosen.is_empty() && selection.off_cpu && !events.iter().any(EventType::is_off_cpu) {
        bail!("it has no time off the CPU, only {}; record with --trace-offcpu", names());
    } else if chosen.is_empty() {
        bail!("--event, --on-cpu and --off-cpu leave none of its events, which are {}", names());
    }
    Ok(chosen)
}

/// An event's name, without what differs from one profiler or machine to the next.
fn plain(name: &str) -> &str {
    let is_modifier = |text: &str| text.chars().all(|it| "ukhpPHG".contains(it));
    match name.rsplit_once(':').filter(|it| is_modifier(it.1)).map_or(name, |it| it.0) {
        "cpu-cycles" => "cycles",
        name => name,
    }
}
