//! Where names come from, and which frames are shown.

use std::sync::Arc;

use ringtap_proto::{Frame, Function, Mapping, Shared};

use super::java::Proguard;
use super::machine_code::MachineCode;
use super::symbol_file::Miss;
use super::symbolizer::Symbolizer;
use crate::elf::{DebugFileSearch, SymbolPaths};
use crate::system::ReadFiles;

/// What the user has said about names.
#[derive(Clone)]
pub struct SymbolOptions {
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

impl SymbolOptions {
    /// Whether frames get source lines and inlined functions.
    pub fn wants_lines(&self) -> bool {
        self.symbolizer.as_ref().is_some_and(|it| it.wants_lines())
    }

    /// Whether they were asked for, and are not only taken [where at hand](Self::with_local_lines).
    pub fn requires_lines(&self) -> bool {
        self.symbolizer.as_ref().is_some_and(|it| it.requires_lines())
    }

    /// The same options, but frames also get the source lines and inlined functions that need no
    /// download. Both share the files that they read.
    pub fn with_local_lines(&self) -> Self {
        Self { symbolizer: Some(Arc::new(self.symbolizer_with_lines())), ..self.clone() }
    }

    fn symbolizer_with_lines(&self) -> Symbolizer {
        match &self.symbolizer {
            Some(symbolizer) => symbolizer.with_local_lines(),
            None => Symbolizer::new(Vec::new(), false).with_local_lines(),
        }
    }

    /// What the symbol files say about any address of a process, whether it was sampled or not.
    pub fn frame_at(&self, mapping: &Shared<Mapping>, address: u64) -> Frame {
        let symbolizer = self.symbolizer.as_ref();
        let resolved = symbolizer.and_then(|it| it.resolve(&self.search(), mapping, address, true));
        let resolved = resolved.unwrap_or_default();
        let function = resolved.function.map(|(range, name)| {
            let (start, size) = (range.start, range.end.wrapping_sub(range.start));
            Shared::new(Function { name: name.to_string(), start, size })
        });
        Frame { address, mapping: Some(mapping.clone()), function, lines: resolved.lines.into() }
    }

    /// The code of the function around an address of a process.
    pub fn machine_code(&self, mapping: &Mapping, address: u64) -> Result<MachineCode, Miss> {
        self.symbolizer_with_lines().machine_code(&self.search(), mapping, address)
    }

    pub(crate) fn search(&self) -> DebugFileSearch {
        DebugFileSearch { paths: Arc::clone(&self.paths), read: Arc::clone(&self.read) }
    }

    /// Whether there is anything to take names from.
    pub fn has_sources(&self) -> bool {
        !self.paths.is_empty()
            || !self.proguard.is_empty()
            || self.symbolizer.as_ref().is_some_and(|it| it.has_sources())
    }
}
