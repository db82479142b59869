//! What is done to named stacks before they are written, wherever they come from.

mod glue;
mod proguard;

use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::{ArtPart, Event, Frame, Function, Header, Image, ImageKind, Shared, Stack};

pub use self::proguard::Proguard;
use crate::image::{Code, Content, Search};
use crate::names::{demangle, functions};
use crate::{ReadFiles, SymbolPaths};

/// Past this many stacks or frames, all are forgotten.
const MAX_KNOWN: usize = 100_000;

/// What the user has said about names.
#[derive(Clone)]
pub struct Naming {
    /// Where debug files and unstripped copies are.
    pub paths: Arc<SymbolPaths>,
    /// For those, and for the files that a recording names.
    pub read: ReadFiles,
    /// For Java and Kotlin methods.
    pub proguard: Arc<Proguard>,
    /// Whether the frames of Android's runtime stay.
    pub show_art_frames: bool,
}

impl Naming {
    /// Whether there is anything to take names from.
    pub fn has_sources(&self) -> bool {
        !self.paths.is_empty() || !self.proguard.is_empty()
    }
}

/// Applies a [`Naming`] to a stream.
pub struct Polisher {
    proguard: Arc<Proguard>,
    search: Option<Search>,
    shows_art_frames: bool,
    hides_glue: bool,
    demangles: bool,
    /// By id. Those that need no change are `None`.
    stacks: HashMap<u64, Option<Shared<Stack>>>,
    frames: HashMap<u64, Option<Shared<Frame>>>,
    copies: HashMap<u64, Option<Code>>,
}

impl Polisher {
    /// For a recording that is being made, which has sought its symbols already.
    pub fn live(naming: &Naming) -> Self {
        let (search, hides_glue, demangles, stacks, frames, copies) = Default::default();
        let (proguard, shows_art_frames) = (Arc::clone(&naming.proguard), naming.show_art_frames);
        Self { proguard, search, shows_art_frames, hides_glue, demangles, stacks, frames, copies }
    }

    /// From now on, a live recording's stacks may run through ART.
    pub fn expect_art(&mut self) {
        self.hides_glue = !self.shows_art_frames;
    }

    fn renames(&self) -> bool {
        self.demangles || self.search.is_some() || !self.proguard.is_empty()
    }

    /// For a file. Our own has had its glue hidden, and a second time would take native methods too.
    pub fn of_file(naming: &Naming, header: &Header) -> Self {
        let search = Search { paths: Arc::clone(&naming.paths), read: Arc::clone(&naming.read) };
        Self {
            search: (!naming.paths.is_empty()).then_some(search),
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
            (self.stacks, self.frames) = Default::default();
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
        let function = self.function(frame).map(Shared::new);
        let renamed =
            function.map(|it| Shared::new(Frame { function: Some(it), ..Frame::clone(frame) }));
        self.frames.insert(frame.id(), renamed.clone());
        renamed
    }

    fn function(&mut self, frame: &Frame) -> Option<Function> {
        let mapping = frame.mapping.as_ref()?;
        let image = &mapping.image;
        let is_named =
            |it: &&Shared<Function>| !it.name.starts_with(&format!("{}+0x", image.file_name()));
        let Some(function) = frame.function.as_ref().filter(is_named) else {
            let (range, name) =
                functions::find(self.copy_of(image)?, mapping.image_address(frame.address))?;
            return Some(Function {
                name: name()?,
                start: range.start,
                size: range.end - range.start,
            });
        };
        let name = match image.art_part() {
            Some(ArtPart::Dex | ArtPart::Jit | ArtPart::Oat) => {
                let method = glue::method(&function.name);
                self.proguard.original(method).unwrap_or_else(|| method.to_owned())
            }
            _ => demangle(Some(&function.name).filter(|_| self.demangles)?.as_bytes()),
        };
        (name != function.name).then(|| Function { name, ..**function })
    }

    fn copy_of(&mut self, image: &Shared<Image>) -> Option<&Code> {
        let search = self.search.as_ref().filter(|_| image.kind != ImageKind::Kernel)?;
        let find = || {
            let elf = search.copy_of(&image.path, &image.build_id)?;
            Some(Code::of_image(image.clone(), Content::Elf(elf), Some(search.clone())))
        };
        self.copies.entry(image.id()).or_insert_with(find).as_ref()
    }
}
