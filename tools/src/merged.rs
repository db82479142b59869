//! The events of several inputs, in the order of their times and with their final names.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result, bail};
use ringtap_proto::{Clocks, Event, Header, Loss, Reader};
use ringtap_unwinder::{Naming, Polisher};

use crate::input::{Input, Tally, cannot_read};
use crate::selection::{Filter, Selection};
use crate::terminal;

pub struct Merged<'a> {
    /// The first input's, with the selected events of all.
    pub header: Header,
    /// Those that have no sampling events.
    pub unsampled: Vec<&'a Input>,
    sources: Vec<Source<'a>>,
    /// The time of each source's next event, and the source's index.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    filter: Option<Filter>,
    insists: bool,
}

struct Source<'a> {
    input: &'a Input,
    reader: Box<dyn Reader>,
    polisher: Polisher,
    /// Where each of its event types is in the merged header.
    places: Vec<usize>,
    next: Option<Event>,
    tally: Tally,
}

impl Source<'_> {
    /// Gives the event that was next, and reads another.
    fn advance(&mut self) -> Result<Option<Event>> {
        let event = self.reader.read().with_context(|| cannot_read(&self.input.name))?;
        let mut event = event.map(|event| self.polisher.polish(&event).unwrap_or(event));
        match &mut event {
            Some(Event::Sample(sample)) => {
                sample.event = self.places[sample.event];
                self.tally.kept = self.tally.kept.saturating_add(sample.count);
            }
            Some(Event::Loss { loss: Loss::RingFull(count) | Loss::Shed(count), .. }) => {
                self.tally.lost = self.tally.lost.saturating_add(*count);
            }
            None => {
                self.input.tally.get_or_init(|| self.tally);
                if self.reader.is_truncated() {
                    self.input.warn_of_truncation();
                }
            }
            _ => {}
        }
        Ok(std::mem::replace(&mut self.next, event))
    }
}

impl<'a> Merged<'a> {
    pub fn open(
        inputs: &'a [Input],
        naming: &Naming,
        clocks: Option<Clocks>,
        selection: &Selection,
    ) -> Result<Self> {
        let (mut merged, mut unsampled, mut sources) = (None::<Header>, Vec::new(), Vec::new());
        let (mut start, mut is_untimed) = (Some(u64::MAX), false);
        for input in inputs {
            let reader = input.reader(naming, clocks)?;
            let own = reader.header();
            if own.events.is_empty() {
                unsampled.push(input);
                continue;
            }
            // Only our own files say when their recording began.
            start = start
                .filter(|_| !own.is_imported && own.start.monotonic > 0)
                .map(|it| it.min(own.start.monotonic));
            is_untimed |= own.is_untimed;
            let header = merged.get_or_insert_with(|| Header { events: Vec::new(), ..own.clone() });
            let places = own.events.iter().map(|event| header.add_event(event)).collect();
            let mut source = Source {
                input,
                polisher: Polisher::of_file(naming, own),
                reader,
                places,
                next: None,
                tally: Tally::default(),
            };
            source.advance()?;
            sources.push(source);
        }
        let mut header = Header { is_untimed, ..merged.unwrap_or_default() };
        let filter = (!selection.keeps_all() && !sources.is_empty())
            .then(|| Filter::new(selection, &mut header, start));
        let filter =
            filter.transpose().with_context(|| format!("cannot filter {}", name(&sources)))?;
        let times = sources
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some(Reverse((it.next.as_ref()?.time(), index))));
        Ok(Self { header, unsampled, waiting: times.collect(), sources, filter, insists: false })
    }

    /// Makes it an error, and not only a warning, if the selection leaves no sample.
    pub fn insisting(self) -> Self {
        Self { insists: true, ..self }
    }

    /// How many samples the selection has left out so far.
    pub fn dropped(&self) -> u64 {
        self.filter.as_ref().map_or(0, |it| it.dropped)
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        while let Some(Reverse((_, index))) = self.waiting.pop() {
            let source = &mut self.sources[index];
            let Some(mut event) = source.advance()? else { continue };
            self.waiting.extend(source.next.as_ref().map(|it| Reverse((it.time(), index))));
            if self.filter.as_mut().is_none_or(|it| it.keeps(&mut event)) {
                return Ok(Some(event));
            }
        }
        if let Some(complaint) = self.filter.as_ref().and_then(Filter::complaint) {
            let message = format!("no sample of {} {complaint}", name(&self.sources));
            if self.insists {
                bail!(message);
            }
            terminal::warn(message);
        }
        Ok(None)
    }
}

fn name(sources: &[Source<'_>]) -> String {
    match sources {
        [only] => only.input.name.display().to_string(),
        _ => "the merged profile".to_owned(),
    }
}
