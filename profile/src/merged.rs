//! The events of several inputs as one stream: in time order, symbolized and filtered.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use anyhow::{Context, Result};
use ringtap_proto::{Clocks, Event, Header, Loss, Reader, Sample};
use ringtap_unwinder::{FrameRewriter, SymbolOptions};

use crate::hybrid;
use crate::input::{Input, SampleCounts, merged_name};
use crate::selection::{Filter, FrameHider, Selection};
use crate::symbols::local_perf_maps;
use crate::text::cannot_read;

/// How many events are kept while a sample of the first event type is looked for. If that takes
/// more, the inputs are read again.
const MAX_READ_AHEAD: usize = 4096;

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
    read_ahead: VecDeque<Event>,
    /// The index of the event type that has been moved to the front of the header.
    promoted: usize,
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
    next: Option<Event>,
    counts: SampleCounts,
}

impl Source {
    /// Returns the event that was next, and reads the one after it.
    fn advance(&mut self) -> Result<Option<Event>> {
        let event = self.reader.read().with_context(|| cannot_read(&self.input.name))?;
        let mut event = event.map(|event| self.rewriter.rewrite(&event).unwrap_or(event));
        match &mut event {
            Some(Event::Sample(sample)) => {
                sample.event = self.event_indexes[sample.event];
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
        Ok(std::mem::replace(&mut self.next, event))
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
        let start = earliest_start(&merged.sources);
        if merged.header.events.len() > 1 && selection.events.is_empty() {
            let first_sampled = merged.first_sampled_event()?;
            if merged.read_ahead.len() > MAX_READ_AHEAD {
                drop(merged);
                merged = open()?;
            }
            merged.promote(first_sampled.unwrap_or(0));
        }
        if !selection.keeps_all() && !merged.sources.is_empty() {
            let made = Filter::new(selection, &mut merged.header, start);
            merged.filter = Some(made.with_context(|| format!("cannot filter {}", merged.name))?);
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
            header.is_untimed |= own.is_untimed;
            let events = hybrid::with_common_names(&own.events, chosen_events);
            let mut source = Source {
                input: input.clone(),
                rewriter: FrameRewriter::of_file(symbol_options, own)
                    .with_perf_maps(local_perf_maps(own, &symbol_options.read)),
                event_indexes: events.iter().map(|event| header.add_event(event)).collect(),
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
            .filter_map(|(index, it)| Some(Reverse((it.next.as_ref()?.time(), index))))
            .collect();
        let (read_ahead, promoted, filter) = Default::default();
        Ok(Self {
            header,
            inputs_without_samples,
            name,
            sources,
            queue,
            read_ahead,
            promoted,
            filter,
            hider: None,
        })
    }

    /// The index of the first event type that has samples. Time off the CPU counts for a clock,
    /// since it is shown with it.
    fn first_sampled_event(&mut self) -> Result<Option<usize>> {
        let (is_clock, mut first) = (self.header.events[0].is_clock(), None);
        while first != Some(0)
            && let Some(event) = self.merge_next()?
        {
            if let Event::Sample(sample) = &event {
                let index = if is_clock && sample.off_cpu.is_some() { 0 } else { sample.event };
                first = Some(index.min(first.unwrap_or(index)));
            }
            if self.read_ahead.len() <= MAX_READ_AHEAD {
                self.read_ahead.push_back(event);
            }
        }
        Ok(first)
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
    fn merge_next(&mut self) -> Result<Option<Event>> {
        let Some(Reverse((_, index))) = self.queue.pop() else { return Ok(None) };
        let source = &mut self.sources[index];
        let event = source.advance()?;
        self.queue.extend(source.next.as_ref().map(|it| Reverse((it.time(), index))));
        Ok(event)
    }

    /// The header of the first input that has samples, with the selected event types of all inputs.
    /// Unless the selection names them, the first type that has samples comes first.
    pub fn header(&self) -> &Header {
        &self.header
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
                event => event,
            };
            let Some(mut event) = next else {
                if let Some((hider, source)) = self.hider.as_ref().zip(self.sources.first()) {
                    hider.notes(&self.name).iter().for_each(|it| source.input.note(it));
                }
                return Ok(None);
            };
            if let Event::Sample(Sample { event: index, .. }) = &mut event
                && *index <= self.promoted
            {
                *index = if *index == self.promoted { 0 } else { *index + 1 };
            }
            if self.filter.as_mut().is_none_or(|it| it.keeps(&mut event)) {
                if let (Some(hider), Event::Sample(sample)) = (&mut self.hider, &mut event) {
                    hider.apply(sample);
                }
                return Ok(Some(event));
            }
        }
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
