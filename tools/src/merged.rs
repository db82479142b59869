//! The events of several inputs, in the order of their times and with their final names.

use anyhow::{Context, Result};
use ringtap_proto::{Clocks, Event, Header, Reader};
use ringtap_unwinder::{Naming, Polisher};

use crate::input::{Input, cannot_read};
use crate::selection::Selection;

pub struct Merged<'a> {
    /// The first input's, with the events of all.
    pub header: Header,
    /// Those that have no sampling events.
    pub unsampled: Vec<&'a Input>,
    sources: Vec<Source<'a>>,
}

struct Source<'a> {
    input: &'a Input,
    reader: Box<dyn Reader>,
    polisher: Polisher,
    /// Where each of its event types is in the merged header.
    places: Vec<usize>,
    next: Option<Event>,
}

impl Source<'_> {
    /// Gives the event that was next, and reads another.
    fn advance(&mut self) -> Result<Option<Event>> {
        let event = self.reader.read().with_context(|| cannot_read(&self.input.name))?;
        let mut event = event.map(|event| self.polisher.polish(&event).unwrap_or(event));
        match &mut event {
            Some(Event::Sample(sample)) => sample.event = self.places[sample.event],
            None if self.reader.is_truncated() => self.input.warn_of_truncation(),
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
        _selection: &Selection,
    ) -> Result<Self> {
        let (mut merged, mut unsampled, mut sources) = (None::<Header>, Vec::new(), Vec::new());
        for input in inputs {
            let reader = input.reader(naming, clocks)?;
            let own = reader.header();
            if own.events.is_empty() {
                unsampled.push(input);
                continue;
            }
            let header = merged.get_or_insert_with(|| Header { events: Vec::new(), ..own.clone() });
            let places = own.events.iter().map(|event| header.add_event(event)).collect();
            let mut source = Source {
                input,
                polisher: Polisher::of_file(naming, own),
                reader,
                places,
                next: None,
            };
            source.advance()?;
            sources.push(source);
        }
        Ok(Self { header: merged.unwrap_or_default(), unsampled, sources })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        let waiting = self.sources.iter_mut().filter(|it| it.next.is_some());
        waiting.min_by_key(|it| it.next.as_ref().map(Event::time)).map_or(Ok(None), Source::advance)
    }
}
