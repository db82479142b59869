//! The events of several inputs as one stream: in time order, symbolized and filtered.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anyhow::{Context, Result, bail};
use ringtap_proto::{
    Clock, Clocks, Event, Header, Label, Loss, Reader, Sample, Shared, SideRecord,
};
use ringtap_unwinder::{FrameRewriter, SymbolOptions};

use crate::hybrid;
use crate::input::{Input, SampleCounts, merged_name};
use crate::selection::{ClockRange, Filter, FrameHider, Selection, TimeRange};
use crate::symbols::local_perf_maps;
use crate::text::cannot_read;

/// How many events are kept while looking ahead. If that takes more, the inputs are read again.
const MAX_READ_AHEAD: usize = 4096;

/// An event, and the side records that come before it.
type Entry = (Event, Vec<SideRecord>);

/// One pass over several inputs.
pub struct MergedReader {
    header: Header,
    inputs_without_samples: Vec<Input>,
    /// What messages call the inputs that have samples.
    name: String,
    sources: Vec<Source>,
    /// The time of each source's next event, and the source's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    /// Events that have been taken from the sources already.
    read_ahead: VecDeque<Entry>,
    /// Those of the event that was returned last.
    side_records: Vec<SideRecord>,
    /// The index of the event type that has been moved to the front of the header.
    promoted: usize,
    /// See [`Self::start`].
    start: Option<u64>,
    filter: Option<Filter>,
    hider: Option<FrameHider>,
}

/// An input that is being read.
struct Source {
    input: Input,
    reader: Box<dyn Reader>,
    rewriter: FrameRewriter,
    /// For each of its event types, the index in the merged header.
    event_indexes: Vec<usize>,
    /// Those of its header, which its samples take with them.
    labels: Option<Shared<Vec<Label>>>,
    next: Option<Entry>,
    counts: SampleCounts,
}

impl Source {
    /// Returns the event that was next, and reads the one after it.
    fn advance(&mut self) -> Result<Option<Entry>> {
        let event = self.reader.read().with_context(|| cannot_read(&self.input.name))?;
        let mut event = event.map(|event| self.rewriter.rewrite(&event).unwrap_or(event));
        match &mut event {
            Some(Event::Sample(sample)) => {
                sample.event = self.event_indexes[sample.event];
                if sample.labels.is_none() {
                    sample.labels = self.labels.clone();
                }
                self.counts.kept = self.counts.kept.saturating_add(sample.count);
            }
            Some(Event::Loss { loss: Loss::RingFull(count) | Loss::Shed(count), .. }) => {
                self.counts.lost = self.counts.lost.saturating_add(*count);
            }
            None => {
                self.input.set_counts(self.counts);
                if self.reader.is_truncated() {
                    self.input.warn_of_truncation();
                }
            }
            _ => {}
        }
        let mut side_records = self.reader.take_side_records();
        self.rewriter.rewrite_side_records(&mut side_records);
        Ok(std::mem::replace(&mut self.next, event.map(|event| (event, side_records))))
    }
}

impl MergedReader {
    /// Starts a pass. Inputs that have only one clock take the others from `clocks`.
    pub fn open(
        inputs: &[Input],
        symbol_options: &SymbolOptions,
        clocks: Option<Clocks>,
        selection: &Selection,
    ) -> Result<Self> {
        let open = || Self::open_sources(inputs, symbol_options, clocks, &selection.events);
        let mut merged = open()?;
        let context = format!("cannot filter {}", merged.name);
        let has_first_event = merged.header.events.len() <= 1 || !selection.events.is_empty();
        let first_sampled = if has_first_event { None } else { merged.first_sampled_event()? };
        merged.reopen_if_overrun(open)?;
        let time = selection.time.as_ref().filter(|_| !merged.sources.is_empty());
        let time = time.map(|it| merged.resolve(it)).transpose().context(context.clone())?;
        merged.reopen_if_overrun(open)?;
        if let Some(index) = first_sampled {
            merged.promote(index);
        }
        if !selection.keeps_all() && !merged.sources.is_empty() {
            let made = Filter::new(selection, &mut merged.header, merged.start, time);
            merged.filter = Some(made.context(context)?);
        }
        merged.hider = FrameHider::new(selection, symbol_options);
        Ok(merged)
    }

    fn open_sources(
        inputs: &[Input],
        symbol_options: &SymbolOptions,
        clocks: Option<Clocks>,
        chosen_events: &[String],
    ) -> Result<Self> {
        let mut header = Header::default();
        let mut inputs_without_samples = Vec::new();
        let mut sources = Vec::new();
        for input in inputs {
            let reader = input.reader(symbol_options, clocks)?;
            let own = reader.header();
            if own.events.is_empty() {
                inputs_without_samples.push(input.clone());
                continue;
            }
            if sources.is_empty() {
                header = Header { events: Vec::new(), ..own.clone() };
            }
            header.keep_common_labels(own);
            header.is_untimed |= own.is_untimed;
            let events = hybrid::with_common_names(&own.events, chosen_events);
            let mut source = Source {
                input: input.clone(),
                rewriter: FrameRewriter::of_file(symbol_options, own)
                    .with_perf_maps(local_perf_maps(own, &symbol_options.read)),
                event_indexes: events.iter().map(|event| header.add_event(event)).collect(),
                labels: Some(own.labels()).filter(|it| !it.is_empty()).map(Shared::new),
                reader,
                next: None,
                counts: SampleCounts::default(),
            };
            source.advance()?;
            sources.push(source);
        }

        let sampled: Vec<_> = sources.iter().map(|it| it.input.clone()).collect();
        let name = merged_name(&sampled).to_string();
        let queue = sources
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some(Reverse((it.next.as_ref()?.0.time(), index))))
            .collect();
        let (read_ahead, side_records, promoted, filter) = Default::default();
        Ok(Self {
            header,
            inputs_without_samples,
            name,
            start: earliest_start(&sources),
            sources,
            queue,
            read_ahead,
            side_records,
            promoted,
            filter,
            hider: None,
        })
    }

    /// The index of the first event type that has samples. Time off the CPU counts for a clock,
    /// since it is shown with it.
    fn first_sampled_event(&mut self) -> Result<Option<usize>> {
        let (is_clock, mut first) = (self.header.events[0].is_clock(), None);
        self.look_ahead(|sample| {
            let index = if is_clock && sample.off_cpu.is_some() { 0 } else { sample.event };
            first = Some(index.min(first.unwrap_or(index)));
            first == Some(0)
        })?;
        Ok(first)
    }

    /// Decides on which clock `time` is.
    fn resolve(&mut self, time: &TimeRange) -> Result<ClockRange> {
        if self.header.is_untimed {
            bail!("it holds sums without times; leave out --time");
        }
        let mut time = time.resolve(&self.header.start)?;
        if time.clock.is_none() {
            let mut recorded = self.start.map(|start| start..start);
            self.look_ahead(|sample| {
                let recorded = recorded.get_or_insert(sample.time..sample.time);
                recorded.end = recorded.end.max(sample.end());
                time.is_monotonic(recorded, false).is_some()
            })?;
            let is_monotonic = recorded.and_then(|it| time.is_monotonic(&it, true));
            time.clock = (is_monotonic == Some(true)).then_some(Clock::Monotonic);
        }
        Ok(time)
    }

    /// Shows the samples from the first on to `is_enough`, until that returns true.
    fn look_ahead(&mut self, mut is_enough: impl FnMut(&Sample) -> bool) -> Result<()> {
        let mut ends = |(event, _): &Entry| matches!(event, Event::Sample(it) if is_enough(it));
        let mut is_done = self.read_ahead.iter().any(&mut ends);
        while !is_done && let Some(entry) = self.merge_next()? {
            is_done = ends(&entry);
            if self.read_ahead.len() <= MAX_READ_AHEAD {
                self.read_ahead.push_back(entry);
            }
        }
        Ok(())
    }

    /// Starts again, if [`Self::look_ahead`] has gone past the events that it could keep.
    fn reopen_if_overrun(&mut self, open: impl FnOnce() -> Result<Self>) -> Result<()> {
        if self.read_ahead.len() > MAX_READ_AHEAD {
            self.sources.clear();
            *self = open()?;
        }
        Ok(())
    }

    /// Moves an event type to the front, where reports and outputs of one event take theirs.
    fn promote(&mut self, index: usize) {
        if let [empty, .., sampled] = &self.header.events[..=index]
            && let Some(source) = self.sources.first()
        {
            let (name, empty, sampled) = (&self.name, &empty.name, &sampled.name);
            source
                .input
                .note(&format!("{name} has no samples of {empty}, so {sampled} comes first"));
        }
        self.header.events[..=index].rotate_right(1);
        self.promoted = index;
    }

    /// The earliest event that any source has left.
    fn merge_next(&mut self) -> Result<Option<Entry>> {
        let Some(Reverse((_, index))) = self.queue.pop() else { return Ok(None) };
        let source = &mut self.sources[index];
        let entry = source.advance()?;
        self.queue.extend(source.next.as_ref().map(|it| Reverse((it.0.time(), index))));
        Ok(entry)
    }

    /// The header of the first input that has samples, with the selected event types of all inputs.
    /// Unless the selection names them, the first type that has samples comes first.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The monotonic time from which `--time` counts: the start of the earliest recording, or else
    /// the first sample, once that has been read.
    pub fn start(&self) -> Option<u64> {
        self.start
    }

    /// The inputs that have no sampling event, such as plain system traces. They are not read.
    pub fn inputs_without_samples(&self) -> &[Input] {
        &self.inputs_without_samples
    }

    /// The next event that passes the selection, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Event>> {
        loop {
            let next = match self.read_ahead.pop_front() {
                None => self.merge_next()?,
                entry => entry,
            };
            let Some((mut event, mut side_records)) = next else {
                if let Some((hider, source)) = self.hider.as_ref().zip(self.sources.first()) {
                    hider.notes(&self.name).iter().for_each(|it| source.input.note(it));
                }
                return Ok(None);
            };
            if let Event::Sample(Sample { event: index, time, .. }) = &mut event {
                self.start.get_or_insert(*time);
                if *index <= self.promoted {
                    *index = if *index == self.promoted { 0 } else { *index + 1 };
                }
            }
            if self.filter.as_mut().is_none_or(|it| it.keeps(&mut event)) {
                if let (Some(hider), Event::Sample(sample)) = (&mut self.hider, &mut event) {
                    hider.apply(sample);
                    side_records
                        .iter_mut()
                        .filter_map(SideRecord::stack_mut)
                        .for_each(|it| hider.apply_to_stack(it));
                }
                self.side_records = side_records;
                return Ok(Some(event));
            }
        }
    }

    /// The side records that came just before the event that [`Self::read`] returned last.
    pub fn take_side_records(&mut self) -> Vec<SideRecord> {
        std::mem::take(&mut self.side_records)
    }

    /// How many samples the selection has left out so far.
    pub fn filtered_samples(&self) -> u64 {
        self.filter.as_ref().map_or(0, |it| it.dropped)
    }

    /// If the selection has left out every sample, a message that says why. Call it at the end.
    pub fn why_nothing_matched(&self) -> Option<String> {
        let reason = self.filter.as_ref()?.why_nothing_matched()?;
        Some(format!("no sample of {} {reason}", self.name))
    }
}

/// When the first of the recordings began, if all of them say. Only ringtap's own files do.
fn earliest_start(sources: &[Source]) -> Option<u64> {
    let mut earliest = u64::MAX;
    for header in sources.iter().map(|it| it.reader.header()) {
        if header.is_imported || header.start.monotonic == 0 {
            return None;
        }
        earliest = earliest.min(header.start.monotonic);
    }
    Some(earliest)
}
