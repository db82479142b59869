//! Applying a [`Selection`] to a stream of events.

use std::ops::Range;

use anyhow::{Result, bail};
use foldhash::HashMap;
use regex_lite::Regex;
use ringtap_proto::labels::LabelsId;
use ringtap_proto::summary::Group;
use ringtap_proto::{
    Clocks, Event, EventType, Frame, Header, Label, Sample, Shared, Stack, Thread,
};

use super::criteria::{Selection, TaskPattern};
use super::rejected::RejectedSamples;
use super::time_range::{ClockRange, wall_clock};

/// The caches are cleared when one of them has this many entries.
const MAX_CACHED: usize = 500_000;

// A sample must pass all of these tests. A `u16` holds the set of those that it fails.
const PROCESS: u16 = 1;
const THREAD: u16 = 2;
const CONTAINER: u16 = 4;
const EVENT: u16 = 8;
const TIME: u16 = 16;
const FOCUS: u16 = 32;
const IGNORE: u16 = 64;
const STATE: u16 = 128;
const LABEL: u16 = 256;

pub struct Filter {
    selection: Selection,
    /// For each event type, its index in the filtered header, if it is selected.
    event_indexes: Vec<Option<usize>>,
    /// The time that `--time` counts from. If the header lacks it, it is that of the first sample.
    start: Option<u64>,
    time: Option<ClockRange>,
    /// The latest reading.
    clocks: Clocks,
    /// The tests that each thread, and each stack, fails. The keys are `Shared::id`s.
    threads: HashMap<u64, u16>,
    stacks: HashMap<u64, u16>,
    labels: HashMap<LabelsId, u16>,
    /// Whether each frame matches `--focus`, and whether it matches `--ignore`.
    frames: HashMap<u64, [bool; 2]>,
    /// The tests that every sample has failed.
    always_failed: u16,
    /// `None` once a sample has been kept.
    rejected: Option<RejectedSamples>,
    /// How many samples were left out.
    pub dropped: u64,
}

impl Filter {
    /// Removes the event types that are not selected from `header`. `time` is that of `selection`.
    pub fn new(
        selection: &Selection,
        header: &mut Header,
        start: Option<u64>,
        time: Option<ClockRange>,
    ) -> Result<Self> {
        let chosen = chosen_events(selection, &header.events)?;
        let event_indexes =
            (0..header.events.len()).map(|it| chosen.iter().position(|&at| at == it)).collect();
        header.events = chosen.iter().map(|&at| header.events[at].clone()).collect();
        Ok(Self {
            selection: selection.clone(),
            event_indexes,
            start,
            time,
            clocks: header.start,
            threads: HashMap::default(),
            stacks: HashMap::default(),
            labels: HashMap::default(),
            frames: HashMap::default(),
            always_failed: u16::MAX,
            rejected: Some(RejectedSamples::default()),
            dropped: 0,
        })
    }

    /// Whether `event` is kept. An off-CPU interval is trimmed to the selected range of time.
    pub fn keeps(&mut self, event: &mut Event) -> bool {
        let sizes = [self.threads.len(), self.stacks.len(), self.frames.len(), self.labels.len()];
        if sizes.iter().any(|&it| it >= MAX_CACHED) {
            (self.threads, self.stacks, self.frames, self.labels) = Default::default();
        }
        match event {
            Event::Sample(sample) => self.keeps_sample(sample),
            Event::Thread { thread, .. } => self.test_thread(thread) == 0,
            Event::Marker { thread, span, .. } => {
                let range = self.range(span.start);
                self.test_thread(thread) == 0 && span.start < range.end && span.end >= range.start
            }
            Event::Clocks(clocks) => {
                self.clocks = *clocks;
                true
            }
            Event::Loss { .. } | Event::Names { .. } => true,
        }
    }

    /// If every sample was rejected, says by which option, and what the profile has instead.
    pub fn why_nothing_matched(&self) -> Option<String> {
        let rejected = self.rejected.as_ref().filter(|_| self.dropped > 0)?;
        let fails = |test: u16| self.always_failed & test != 0;
        let (option, instead) = if fails(PROCESS) {
            ("--process", format!("its processes are {}", rejected.groups(Group::Process)))
        } else if fails(THREAD) {
            ("--thread", format!("its threads are {}", rejected.groups(Group::Thread)))
        } else if fails(CONTAINER) {
            ("--container", format!("its control groups are {}", rejected.groups(Group::Container)))
        } else if fails(LABEL) {
            ("--label", rejected.labels(&self.selection.labels))
        } else if fails(EVENT) {
            ("the chosen event", "only its other events have samples".to_owned())
        } else if fails(TIME) {
            let [start, length] =
                [self.start?, rejected.end.saturating_sub(self.start?)].map(|it| it as f64 / 1e9);
            let date = wall_clock(&self.clocks, self.start?)
                .map_or(String::new(), |it| format!(", or {it}"));
            (
                "--time",
                format!(
                    "its last sample is {length:.3} s from its start, which is at monotonic {start:.3}{date}"
                ),
            )
        } else if fails(STATE) && self.selection.preempted == Some(true) {
            ("--preempted", "none of its threads waited for a CPU".to_owned())
        } else if fails(STATE) {
            ("--sleeping", "none of its threads slept".to_owned())
        } else if fails(FOCUS) {
            ("--focus", format!("its busiest functions are {}", rejected.functions()))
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
        let index = self.event_indexes.get(sample.event).copied().flatten();
        let state = sample.off_cpu.map(|it| it.preempted);
        let failed = self.test_thread(&sample.thread)
            | test(STATE, self.selection.preempted.is_none_or(|it| Some(it) == state))
            | self.test_labels(sample)
            | self.test_stack(&sample.stack)
            | test(TIME, is_in_range)
            | test(EVENT, index.is_some());
        let (0, Some(index)) = (failed, index) else {
            self.always_failed &= failed;
            self.dropped = self.dropped.saturating_add(sample.count);
            self.rejected.iter_mut().for_each(|it| it.add(sample));
            return false;
        };
        self.rejected = None;
        sample.event = index;
        let end = sample.end();
        if let Some(off_cpu) = &mut sample.off_cpu {
            off_cpu.continues &= end < range.end;
            sample.time = sample.time.max(range.start);
            sample.period = end.min(range.end).saturating_sub(sample.time);
        }
        true
    }

    /// The selected range, on the stream's clock. `now` is used if the start is not known yet.
    fn range(&self, now: u64) -> Range<u64> {
        let start = self.start.unwrap_or(now);
        self.time.as_ref().map_or(0..u64::MAX, |it| it.to_monotonic(start, &self.clocks))
    }

    fn test_thread(&mut self, thread: &Shared<Thread>) -> u16 {
        let (Selection { processes, threads, containers, .. }, process) =
            (&self.selection, &thread.process);
        let any = |tasks: &[TaskPattern], id, name| {
            tasks.is_empty() || tasks.iter().any(|it| it.matches(id, name))
        };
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

    fn test_labels(&mut self, sample: &Sample) -> u16 {
        let wanted = &self.selection.labels;
        if wanted.is_empty() {
            return 0;
        }
        *self.labels.entry(sample.labels_id()).or_insert_with(|| {
            let labels = sample.all_labels();
            let is_wanted = |it: &Label| wanted.contains(&(it.key().to_owned(), it.value()));
            let has = |key: &str| labels.iter().any(|it| it.key() == key && is_wanted(it));
            test(LABEL, wanted.iter().all(|it| has(&it.0)))
        })
    }

    fn test_stack(&mut self, stack: &Shared<Stack>) -> u16 {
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

/// Returns `bit` if the test has failed, and otherwise the empty set.
fn test(bit: u16, has_passed: bool) -> u16 {
    if has_passed { 0 } else { bit }
}

/// Indexes into `events`, in the order in which they were asked for.
fn chosen_events(selection: &Selection, events: &[EventType]) -> Result<Vec<usize>> {
    let names = || events.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(", ");
    let mut chosen = Vec::new();
    for name in &selection.events {
        let exact = events.iter().position(|it| it.name == *name);
        let Some(index) = exact.or_else(|| {
            events.iter().position(|it| canonical_name(&it.name) == canonical_name(name))
        }) else {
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

/// An event's name without modifiers such as `:u`, and in one spelling for perf and simpleperf.
fn canonical_name(name: &str) -> &str {
    let is_modifier = |text: &str| text.chars().all(|it| "ukhpPHG".contains(it));
    match name.rsplit_once(':').filter(|it| is_modifier(it.1)).map_or(name, |it| it.0) {
        "cpu-cycles" => "cycles",
        name => name,
    }
}
