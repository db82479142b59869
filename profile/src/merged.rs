//! The events of several inputs as one stream: in time order, symbolized and filtered.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result};
use ringtap_proto::{Clocks, Event, Header, Loss, Reader};
use ringtap_unwinder::{FrameRewriter, SymbolOptions};

use crate::input::{Input, SampleCounts, merged_name};
use crate::selection::{Filter, Selection};
use crate::text::cannot_read;

/// One pass over several inputs.
pub struct MergedReader {
    header: Header,
    inputs_without_samples: Vec<Input>,
    /// What messages call the inputs that have samples.
    name: String,
    sources: Vec<Source>,
    /// The time of each source's next event, and the source's index.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    filter: Option<Filter>,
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
            let mut source = Source {
                input: input.clone(),
                rewriter: FrameRewriter::of_file(symbol_options, own),
                event_indexes: own.events.iter().map(|event| header.add_event(event)).collect(),
                reader,
                next: None,
                counts: SampleCounts::default(),
            };
            source.advance()?;
            sources.push(source);
        }

        let sampled: Vec<_> = sources.iter().map(|it| it.input.clone()).collect();
        let name = merged_name(&sampled).to_string();
        let mut filter = None;
        if !selection.keeps_all() && !sources.is_empty() {
            let made = Filter::new(selection, &mut header, earliest_start(&sources));
            filter = Some(made.with_context(|| format!("cannot filter {name}"))?);
        }
        let queue = sources
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some(Reverse((it.next.as_ref()?.time(), index))))
            .collect();
        Ok(Self { header, inputs_without_samples, name, sources, queue, filter })
    }

    /// The header of the first input that has samples, with the selected event types of all inputs.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The inputs that have no sampling event, such as plain system traces. They are not read.
    pub fn inputs_without_samples(&self) -> &[Input] {
        &self.inputs_without_samples
    }

    /// The next event that passes the selection, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Event>> {
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let source = &mut self.sources[index];
            let Some(mut event) = source.advance()? else { continue };
            self.queue.extend(source.next.as_ref().map(|it| Reverse((it.time(), index))));
            if self.filter.as_mut().is_none_or(|it| it.keeps(&mut event)) {
                return Ok(Some(event));
            }
        }
        Ok(None)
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
