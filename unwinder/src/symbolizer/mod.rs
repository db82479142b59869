//! Names, inlined functions and source lines for the frames of a finished profile, by build id.

pub(crate) mod breakpad;
mod dwarf;
mod file;
mod layout;
mod library;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use ringtap_proto::{Image, ImageKind, Line, Mapping};

pub(crate) use self::dwarf::Dwarf;
pub use self::file::SymbolFile;
pub(crate) use self::layout::Layout;
use self::library::Library;
use crate::image::{Search, unpadded};

/// No address has more lines than this. The innermost are left out.
const MAX_LINES: usize = 1000;

/// A place with symbol files, which is asked when an image's usual places have too little.
pub trait SymbolSource: Send {
    /// A file that [`SymbolFile::parse`] has found to be the one that is wanted.
    fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss>;
}

/// What a [`SymbolSource`] is asked for.
pub struct Wanted<'a> {
    /// Never empty.
    pub build_id: &'a [u8],
    /// The image's file name, which is any text that a profile holds. DWARF that several images
    /// share has none.
    pub name: Option<&'a str>,
    /// Whether a copy without debug information would help.
    pub takes_stripped: bool,
}

impl Wanted<'_> {
    /// The build id in lower-case hexadecimal.
    pub fn hex(&self) -> String {
        crate::image::hex(self.build_id)
    }

    /// What Breakpad may call the build, in upper-case hexadecimal.
    pub fn debug_ids(&self) -> Vec<String> {
        breakpad::debug_ids(self.build_id)
    }
}

/// Why an image lacks names or lines. The text is a path or a server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Miss {
    NoBuildId,
    NoFile,
    OtherBuild(String),
    Damaged(String),
    OtherFormat(String),
    NotOnServer(String),
    Refused(String),
    Unreachable(String),
    NoDebugInfo(String),
    NotCovered(String),
}

impl fmt::Display for Miss {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoBuildId => write!(out, "no build id"),
            Self::NoFile => write!(out, "no file found"),
            Self::OtherBuild(place) => write!(out, "a file with another build id at {place}"),
            Self::Damaged(place) => write!(out, "a damaged file at {place}"),
            Self::OtherFormat(place) => {
                write!(out, "a format that is not read (Mach-O or PE) in {place}")
            }
            Self::NotOnServer(server) => write!(out, "not on the server {server}"),
            Self::Refused(server) => write!(out, "refused by the server {server}"),
            Self::Unreachable(server) => write!(out, "server unreachable: {server}"),
            Self::NoDebugInfo(place) => write!(out, "no debug information in {place}"),
            Self::NotCovered(place) => write!(out, "outside every function in {place}"),
        }
    }
}

/// What is known of one address.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    /// The function's bounds, in the terms of the address that was asked about, and its name.
    pub function: Option<(Range<u64>, Arc<str>)>,
    /// As in [`Frame::lines`](ringtap_proto::Frame::lines).
    pub lines: Vec<Line>,
}

/// Holds the symbol files of one command, so that each is read once for all inputs and outputs.
pub struct Symbolizer {
    wants_lines: bool,
    state: Mutex<State>,
}

struct State {
    sources: Vec<Box<dyn SymbolSource>>,
    /// By build id.
    libraries: HashMap<Vec<u8>, Library>,
}

impl Symbolizer {
    /// `sources` are asked in their order.
    pub fn new(sources: Vec<Box<dyn SymbolSource>>, wants_lines: bool) -> Self {
        Self { wants_lines, state: Mutex::new(State { sources, libraries: HashMap::default() }) }
    }

    /// Whether it gives lines, and not only names.
    pub fn wants_lines(&self) -> bool {
        self.wants_lines
    }

    /// Whether it may know more than the recorder of a profile did.
    pub(crate) fn has_sources(&self) -> bool {
        self.wants_lines || !self.state().sources.is_empty()
    }

    /// Why some of the frames in `image` have not got what they lacked.
    pub fn misses(&self, image: &Image) -> Vec<Miss> {
        match self.state().libraries.get(unpadded(&image.build_id)) {
            Some(library) => library.misses(),
            None if image.build_id.is_empty() => vec![Miss::NoBuildId],
            None => vec![Miss::NoFile],
        }
    }

    /// `address` is the process's. The answer's are those of [`Mapping::image_address`].
    pub(crate) fn resolve(
        &self,
        search: &Search,
        mapping: &Mapping,
        address: u64,
        lacks_name: bool,
    ) -> Option<Answer> {
        let image = &mapping.image;
        // A kernel's addresses are moved at each boot, by an amount that profiles do not give.
        if image.build_id.is_empty() || !matches!(image.kind, ImageKind::Elf | ImageKind::Opaque) {
            return None;
        }
        let State { sources, libraries } = &mut *self.state();
        let build_id = unpadded(&image.build_id);
        let library = libraries
            .entry(build_id.to_vec())
            .or_insert_with(|| Library::new(build_id, self.wants_lines));
        Some(library.resolve(search, sources, mapping, address, lacks_name))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Makes each name and path once, however many lines have it.
#[derive(Default)]
struct Texts(HashMap<Box<[u8]>, Arc<str>>);

impl Texts {
    fn name(&mut self, symbol: &[u8]) -> Arc<str> {
        self.get(symbol, crate::names::demangle)
    }

    fn path(&mut self, path: &[u8]) -> Arc<str> {
        self.get(path, |path| String::from_utf8_lossy(path).into_owned())
    }

    fn get(&mut self, bytes: &[u8], make: fn(&[u8]) -> String) -> Arc<str> {
        self.0.get(bytes).cloned().unwrap_or_else(|| {
            Arc::clone(self.0.entry(bytes.into()).or_insert_with(|| make(bytes).into()))
        })
    }
}
