//! Files that are where a recording says, and were not taken for its mappings.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashSet;
use ringtap_proto::{Event, ImageKind};

use super::host::Host;
use crate::symbols::SymbolOptions;

/// The host hears of such a file only once a frame lacks its name because of that. Most mapped files
/// are in no stack, and a symbol file may have the names.
pub struct RejectedFiles {
    host: Arc<dyn Host>,
    symbols: SymbolOptions,
    paths: Mutex<HashSet<String>>,
}

impl RejectedFiles {
    pub fn new(host: Arc<dyn Host>, symbols: SymbolOptions) -> Self {
        Self { host, symbols, paths: Mutex::default() }
    }

    pub fn add(&self, path: &str) {
        self.paths().insert(path.to_owned());
    }

    /// Tells the host about those that cost `events` a name.
    pub fn report<'a>(&self, events: impl IntoIterator<Item = &'a Event>) {
        let mut paths = self.paths();
        for event in events {
            let Event::Sample(sample) = event else { continue };
            if paths.is_empty() {
                return;
            }
            for frame in &sample.stack.frames {
                let Some(mapping) = &frame.mapping else { continue };
                let image = &mapping.image;
                if image.kind != ImageKind::Opaque || frame.is_named() || !paths.remove(&image.path)
                {
                    continue;
                }
                let symbolizer = self.symbols.symbolizer.as_ref();
                let resolved = symbolizer.and_then(|it| {
                    it.resolve(&self.symbols.search(), mapping, frame.address, true)
                });
                if image.build_id.is_empty() {
                    self.host.note_unverified(Path::new(&image.path));
                } else if resolved.is_none_or(|it| it.function.is_none()) {
                    self.host.note_change(Path::new(&image.path));
                }
            }
        }
    }

    fn paths(&self) -> MutexGuard<'_, HashSet<String>> {
        self.paths.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
