//! What is done to named stacks before they are written, wherever they come from.

mod glue;
mod proguard;

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{ArtPart, Event, Frame, Function, Header, Image, Mapping, Shared, Stack};

pub use self::proguard::Proguard;
use crate::image::Search;
use crate::names::demangle;
use crate::symbolizer::Answer;
use crate::{ReadFiles, SymbolPaths, Symbolizer};

/// Past this many stacks or frames, all are forgotten.
const MAX_KNOWN: usize = 100_000;

/// What the user has said about names.
#[derive(Clone)]
pub struct Naming {
    /// Where debug files and unstripped copies are.
    pub paths: Arc<SymbolPaths>,
    /// For those, and for the files that a recording names.
    pub read: ReadFiles,
    /// Gives the frames of files the names and lines that they lack.
    pub symbolizer: Option<Arc<Symbolizer>>,
    /// For Java and Kotlin methods.
    pub proguard: Arc<Proguard>,
    /// Whether the frames of Android's runtime stay.
    pub show_art_frames: bool,
}

impl Naming {
    /// Whether frames get source lines and inlined functions.
    pub fn wants_lines(&self) -> bool {
        self.symbolizer.as_ref().is_some_and(|it| it.wants_lines())
    }

    pub(crate) fn search(&self) -> Search {
        Search { paths: Arc::clone(&self.paths), read: Arc::clone(&self.read) }
    }

    /// Whether there is anything to take names from.
    pub fn has_sources(&self) -> bool {
        !self.paths.is_empty()
            || !self.proguard.is_empty()
            || self.symbolizer.as_ref().is_some_and(|it| it.has_sources())
    }
}

/// Applies a [`Naming`] to a stream.
pub struct Polisher {
    proguard: Arc<Proguard>,
    symbolizer: Option<(Arc<Symbolizer>, Search)>,
    shows_art_frames: bool,
    hides_glue: bool,
    demangles: bool,
    /// By id. Those that need no change are `None`.
    stacks: HashMap<u64, Option<Shared<Stack>>>,
    frames: HashMap<u64, Option<Shared<Frame>>>,
    /// Those that were found, by their image's id and their start.
    functions: HashMap<(u64, u64), Shared<Function>>,
}

impl Polisher {
    /// For a recording that is being made, which has sought its symbols already.
    pub fn live(naming: &Naming) -> Self {
        let (symbolizer, hides_glue, demangles, stacks, frames, functions) = Default::default();
        let (proguard, shows_art_frames) = (Arc::clone(&naming.proguard), naming.show_art_frames);
        Self {
            proguard,
            symbolizer,
            shows_art_frames,
            hides_glue,
            demangles,
            stacks,
            frames,
            functions,
        }
    }

    /// From now on, a live recording's stacks may run through ART.
    pub fn expect_art(&mut self) {
        self.hides_glue = !self.shows_art_frames;
    }

    fn renames(&self) -> bool {
        self.demangles || self.symbolizer.is_some() || !self.proguard.is_empty()
    }

    /// For a file. Our own has had its glue hidden, and a second time would take native methods too.
    pub fn of_file(naming: &Naming, header: &Header) -> Self {
        // Our recorder has looked in the usual places already.
        let may_find = header.is_imported || naming.has_sources();
        Self {
            symbolizer: naming
                .symbolizer
                .clone()
                .filter(|_| may_find)
                .map(|it| (it, naming.search())),
            hides_glue: header.is_imported && !naming.show_art_frames,
            demangles: header.is_imported,
            ..Self::live(naming)
        }
    }

    /// The event as it should be written, if that is different.
    pub fn polish(&mut self, event: &Event) -> Option<Event> {
        let Event::Sample(sample) = event else { return None };
        if !self.hides_glue && !self.renames() {
            return None;
        }
        if self.stacks.len().max(self.frames.len()) >= MAX_KNOWN {
            (self.stacks, self.frames, self.functions) = Default::default();
        }
        let stack = self.stacks.get(&sample.stack.id()).cloned().unwrap_or_else(|| {
            let stack = self.stack(&sample.stack);
            self.stacks.insert(sample.stack.id(), stack.clone());
            stack
        });
        Some(Event::Sample(ringtap_proto::Sample { stack: stack?, ..sample.clone() }))
    }

    fn stack(&mut self, stack: &Stack) -> Option<Shared<Stack>> {
        let mut frames = stack.frames.to_vec();
        if self.hides_glue {
            glue::hide(&mut frames);
        }
        if self.renames() {
            frames
                .iter_mut()
                .for_each(|frame| *frame = self.frame(frame).unwrap_or_else(|| frame.clone()));
        }
        let is_same = frames.iter().map(Shared::id).eq(stack.frames.iter().map(Shared::id));
        (!is_same).then(|| Shared::new(Stack { frames: frames.into(), ..*stack }))
    }

    fn frame(&mut self, frame: &Shared<Frame>) -> Option<Shared<Frame>> {
        if let Some(known) = self.frames.get(&frame.id()) {
            return known.clone();
        }
        let polished = self.polished(frame).map(Shared::new);
        self.frames.insert(frame.id(), polished.clone());
        polished
    }

    fn polished(&mut self, frame: &Frame) -> Option<Frame> {
        let mapping = frame.mapping.as_ref()?;
        let named = frame.function.as_ref().filter(|_| frame.is_named());
        let Answer { function: found, mut lines } =
            self.resolve(frame, mapping).unwrap_or_default();
        let changed = match (named, found) {
            (Some(function), _) => self.renamed(function, &mapping.image).map(Shared::new),
            (None, Some((range, name))) => {
                let (start, size) = (range.start, range.end.wrapping_sub(range.start));
                let new = || Shared::new(Function { name: name.to_string(), start, size });
                Some(self.functions.entry((mapping.image.id(), start)).or_insert_with(new).clone())
            }
            (None, None) => None,
        };
        if !frame.lines.is_empty() || lines.iter().all(|line| line.file.is_empty()) {
            changed.as_ref()?;
            lines = frame.lines.to_vec();
        }
        let function = changed.or_else(|| frame.function.clone());
        let mut frame = Frame::new(frame.address, frame.mapping.clone(), function);
        // Debug information spells some names differently, and a function has one in all outputs.
        if let Some(own) = lines.last_mut().filter(|it| *it.function != *frame.name()) {
            own.function = frame.name().into();
        }
        lines.retain(|line| !line.function.is_empty());
        frame.lines = lines.into();
        Some(frame)
    }

    fn resolve(&self, frame: &Frame, mapping: &Mapping) -> Option<Answer> {
        let (symbolizer, search) = self.symbolizer.as_ref()?;
        let lacks_name = !frame.is_named();
        let lacks_lines = symbolizer.wants_lines() && frame.lines.is_empty();
        (lacks_name || lacks_lines)
            .then(|| symbolizer.resolve(search, mapping, frame.address, lacks_name))?
    }

    fn renamed(&self, function: &Function, image: &Image) -> Option<Function> {
        let name = match image.art_part() {
            Some(ArtPart::Dex | ArtPart::Jit | ArtPart::Oat) => {
                let method = glue::method(&function.name);
                self.proguard.original(method).unwrap_or_else(|| method.to_owned())
            }
            _ => demangle(Some(&function.name).filter(|_| self.demangles)?.as_bytes()),
        };
        (name != function.name).then_some(Function { name, ..*function })
    }
}
