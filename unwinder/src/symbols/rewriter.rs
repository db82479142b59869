//! What is done to named stacks before they are written, wherever they come from.

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{Event, Frame, Function, Header, Sample, Shared, SideRecord, Stack};

use super::demangle::{demangle, without_unique_suffix};
use super::java::{self, Retracer};
use super::options::SymbolOptions;
use super::perf_maps::PerfMaps;
use super::resolved::Resolved;
use super::symbolizer::Symbolizer;
use crate::elf::DebugFileSearch;
use crate::system::ReadFiles;

/// Past this many stacks or frames, all are forgotten.
const MAX_KNOWN: usize = 100_000;

/// Applies [`SymbolOptions`] to a stream of events.
pub struct FrameRewriter {
    symbolizer: Option<(Arc<Symbolizer>, DebugFileSearch)>,
    perf_maps: PerfMaps,
    /// For native names that another program has written.
    respell: Option<fn(&str) -> String>,
    shows_art_frames: bool,
    /// Whether stacks may be as ART has them.
    expects_art: bool,
    retracer: Retracer,
    /// By id. Those that need no change are `None`.
    stacks: HashMap<u64, Option<Shared<Stack>>>,
    frames: HashMap<u64, Option<Shared<Frame>>>,
    /// Those that were found, by their image's id and their start.
    functions: HashMap<(u64, u64), Shared<Function>>,
}

impl FrameRewriter {
    /// For a recording that is being made, which has sought its symbols already.
    pub fn live(options: &SymbolOptions) -> Self {
        let (symbolizer, respell, expects_art, stacks, frames, functions) = Default::default();
        Self {
            symbolizer,
            perf_maps: PerfMaps::default(),
            respell,
            shows_art_frames: options.show_art_frames,
            expects_art,
            retracer: Retracer::new(Arc::clone(&options.proguard)),
            stacks,
            frames,
            functions,
        }
    }

    /// From now on, a live recording's stacks may run through the language runtime called `name`.
    pub fn runtime_loaded(&mut self, name: &str) {
        self.expects_art |= name == "ART";
    }

    /// For a file. Our own has the frames of ART that its user wanted.
    pub fn of_file(options: &SymbolOptions, header: &Header) -> Self {
        // Our recorder has looked in the usual places already.
        let may_find = header.is_imported || options.has_sources();
        Self {
            symbolizer: options
                .symbolizer
                .clone()
                .filter(|_| may_find)
                .map(|it| (it, options.search())),
            respell: match (header.is_imported, header.kernel_release.is_empty()) {
                (true, _) => Some(|name| demangle(name.as_bytes())),
                // Folded stacks and Studio's files do not say who wrote them, or on what kernel.
                (false, true) => Some(|name| without_unique_suffix(name).into()),
                (false, false) => None,
            },
            expects_art: header.is_imported,
            ..Self::live(options)
        }
    }

    /// Lets it name generated code from the perf maps that `read` gives for their recorded paths, and
    /// not only from those in the user's [`SymbolOptions::paths`].
    pub fn with_perf_maps(mut self, read: ReadFiles) -> Self {
        self.perf_maps.read_in_place = Some(read);
        self
    }

    fn names_frames(&self) -> bool {
        self.expects_art || self.respell.is_some() || self.symbolizer.is_some()
    }

    /// Rewrites the stacks in `records`, like those of samples.
    pub fn rewrite_side_records(&mut self, records: &mut [SideRecord]) {
        for stack in records.iter_mut().filter_map(SideRecord::stack_mut) {
            if let Some(rewritten) = self.cached_stack(stack) {
                *stack = rewritten;
            }
        }
    }

    fn cached_stack(&mut self, stack: &Shared<Stack>) -> Option<Shared<Stack>> {
        if !self.names_frames() && self.retracer.is_idle() {
            return None;
        }
        if self.stacks.len().max(self.frames.len()).max(self.retracer.size()) >= MAX_KNOWN {
            (self.stacks, self.frames, self.functions) = Default::default();
            self.retracer.forget();
        }
        self.stacks.get(&stack.id()).cloned().unwrap_or_else(|| {
            let rewritten = self.stack(stack);
            self.stacks.insert(stack.id(), rewritten.clone());
            rewritten
        })
    }

    /// The event as it should be written, if that is different.
    pub fn rewrite(&mut self, event: &Event) -> Option<Event> {
        match event {
            Event::Sample(sample) => {
                let stack = self.cached_stack(&sample.stack)?;
                Some(Event::Sample(Sample { stack, ..sample.clone() }))
            }
            Event::Names { time, frames } if !self.retracer.is_idle() => {
                let retraced = frames.iter().flat_map(|frame| {
                    let mut alone = vec![Shared::new(frame.clone())];
                    self.retracer.stack(&mut alone);
                    alone.pop().as_deref().cloned()
                });
                Some(Event::Names { time: *time, frames: retraced.collect() })
            }
            _ => None,
        }
    }

    /// ART's frames are recognised by their native names, so they are hidden after naming. They
    /// are hidden before retracing, which needs each method's caller next to it.
    fn stack(&mut self, stack: &Stack) -> Option<Shared<Stack>> {
        let mut frames = stack.frames.to_vec();
        if self.names_frames() {
            frames
                .iter_mut()
                .for_each(|frame| *frame = self.frame(frame).unwrap_or_else(|| frame.clone()));
        }
        if self.expects_art && !self.shows_art_frames {
            java::hide_art_frames(&mut frames);
        }
        if !self.retracer.is_idle() {
            self.retracer.stack(&mut frames);
        }
        let is_same = frames.iter().map(Shared::id).eq(stack.frames.iter().map(Shared::id));
        (!is_same).then(|| Shared::new(Stack { frames: frames.into(), ..*stack }))
    }

    fn frame(&mut self, frame: &Shared<Frame>) -> Option<Shared<Frame>> {
        if let Some(known) = self.frames.get(&frame.id()) {
            return known.clone();
        }
        let named = self.named(frame).map(Shared::new);
        self.frames.insert(frame.id(), named.clone());
        named
    }

    /// The frame with what it lacked, and with our spelling, if that is different.
    fn named(&mut self, frame: &Frame) -> Option<Frame> {
        if frame.language().is_some() {
            return None;
        }
        let Resolved { function: found, mut lines } = self.resolve(frame).unwrap_or_default();
        let spelled = |name: &str| match self.respell {
            _ if java::is_method(frame) => java::short_name(name),
            Some(respell) => respell(name),
            None => name.to_owned(),
        };
        if !frame.lines.is_empty() || lines.iter().all(|line| line.file.is_empty()) {
            lines = frame.lines.to_vec();
            lines.iter_mut().for_each(|it| it.function = spelled(&it.function).into());
        }
        let named = frame.function.as_ref().filter(|_| frame.is_named());
        let changed = match (named, found, &frame.mapping) {
            (Some(function), ..) => Some(spelled(&function.name))
                .filter(|name| *name != function.name)
                .map(|name| Shared::new(Function { name, ..**function })),
            (None, Some((range, name)), Some(mapping)) => {
                let (start, size) = (range.start, range.end.wrapping_sub(range.start));
                let new = || Shared::new(Function { name: spelled(&name), start, size });
                let known = self.functions.get(&(mapping.image.id(), start)).cloned();
                let function = known.unwrap_or_else(new);
                self.functions.insert((mapping.image.id(), start), function.clone());
                Some(function)
            }
            _ => None,
        };
        if changed.is_none() && lines == *frame.lines {
            return None;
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

    fn resolve(&mut self, frame: &Frame) -> Option<Resolved> {
        let ((symbolizer, search), mapping) =
            self.symbolizer.as_ref().zip(frame.mapping.as_ref())?;
        if mapping.image.is_perf_map() {
            return (!frame.is_named())
                .then(|| self.perf_maps.resolve(search, mapping, frame.address))?;
        }
        // A compiled method's line table is right only at some addresses: see `runtime::art::call_sites`.
        let takes_lines = !java::is_method(frame);
        let lacks_name = !frame.is_named();
        let lacks_lines = takes_lines && symbolizer.wants_lines() && frame.lines.is_empty();
        let resolved = (lacks_name || lacks_lines)
            .then(|| symbolizer.resolve(search, mapping, frame.address, lacks_name))??;
        Some(if takes_lines { resolved } else { Resolved { lines: Vec::new(), ..resolved } })
    }
}
