//! Where names come from, and which frames are shown.

use std::sync::Arc;

use super::java::Proguard;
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
