//! Names, inlined functions and source lines for the frames of a finished profile, by build id.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use ringtap_proto::{Image, ImageKind, Mapping};

use super::library::{Library, Lines};
use super::machine_code::MachineCode;
use super::resolved::Resolved;
use super::source::SymbolSource;
use super::symbol_file::Miss;
use crate::elf::{DebugFileSearch, unpadded};

/// Holds the symbol files of one command, so that each is read once for all inputs and outputs.
pub struct Symbolizer {
    lines: Lines,
    state: Arc<Mutex<State>>,
}

struct State {
    sources: Vec<Box<dyn SymbolSource>>,
    /// By build id.
    libraries: HashMap<Vec<u8>, Library>,
}

impl Symbolizer {
    /// `sources` are asked in their order.
    pub fn new(sources: Vec<Box<dyn SymbolSource>>, wants_lines: bool) -> Self {
        let state = Arc::new(Mutex::new(State { sources, libraries: HashMap::default() }));
        Self { lines: if wants_lines { Lines::Anywhere } else { Lines::None }, state }
    }

    /// One that shares its files, and gives at least the lines that need no download.
    pub(super) fn with_local_lines(&self) -> Self {
        Self { lines: self.lines.max(Lines::Local), state: Arc::clone(&self.state) }
    }

    /// Whether it gives lines, and not only names.
    pub fn wants_lines(&self) -> bool {
        self.lines != Lines::None
    }

    pub(super) fn requires_lines(&self) -> bool {
        self.lines == Lines::Anywhere
    }

    /// Whether it may know more than the recorder of a profile did.
    pub(crate) fn has_sources(&self) -> bool {
        self.wants_lines() || !self.state().sources.is_empty()
    }

    /// Why some of the frames in `image` have not got what they lacked.
    pub fn misses(&self, image: &Image) -> Vec<Miss> {
        match self.state().libraries.get(unpadded(&image.build_id)) {
            Some(library) => library.misses(),
            None if image.build_id.is_empty() => vec![Miss::NoBuildId],
            None => vec![Miss::NoFile],
        }
    }

    /// A file that the DWARF of `image` refers to and that could not be had, and why. It is a `.dwo`
    /// file, or the supplementary file of dwz. Without it, inlined functions are missing.
    pub fn missing_dwarf(&self, image: &Image) -> Option<(String, Miss)> {
        self.state().libraries.get(unpadded(&image.build_id))?.missing_dwarf()
    }

    /// `address` is the process's. The result's are those of [`Mapping::image_address`].
    pub(crate) fn resolve(
        &self,
        search: &DebugFileSearch,
        mapping: &Mapping,
        address: u64,
        lacks_name: bool,
    ) -> Option<Resolved> {
        self.with_library(&mapping.image, |library, sources| {
            library.resolve(search, sources, mapping, address, lacks_name, self.lines)
        })
    }

    /// The function around `address`, which is the process's.
    pub(super) fn machine_code(
        &self,
        search: &DebugFileSearch,
        mapping: &Mapping,
        address: u64,
    ) -> Result<MachineCode, Miss> {
        let found = self.with_library(&mapping.image, |library, sources| {
            library.machine_code(search, sources, mapping, address)
        });
        found.unwrap_or(Err(Miss::NoBuildId))
    }

    /// The path or the server of each file that has been found for `image`.
    pub fn places(&self, image: &Image) -> Vec<String> {
        self.with_library(image, |library, _| library.places()).unwrap_or_default()
    }

    fn with_library<T>(
        &self,
        image: &Image,
        action: impl FnOnce(&mut Library, &mut [Box<dyn SymbolSource>]) -> T,
    ) -> Option<T> {
        // A kernel's addresses are moved at each boot, by an amount that profiles do not give.
        if image.build_id.is_empty() || !matches!(image.kind, ImageKind::Elf | ImageKind::Opaque) {
            return None;
        }
        let State { sources, libraries } = &mut *self.state();
        let build_id = unpadded(&image.build_id);
        let library = libraries.entry(build_id.to_vec()).or_insert_with(|| Library::new(build_id));
        Some(action(library, sources))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
