//! Finding symbol files: in the user's directories, in the download cache and on symbol servers.
//!
//! Reading symbols out of those files is the job of `ringtap-unwinder`.

mod advice;
mod cache;
mod directories;
mod missing;
mod perf_maps;
mod reading;
mod servers;

use std::fs::File;
use std::io::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ringtap_unwinder::{Proguard, ReadFiles, SymbolOptions, SymbolPaths, SymbolSource, Symbolizer};
use walkdir::WalkDir;

pub use self::advice::SymbolAdvice;
use self::cache::Cache;
use self::directories::{Directories, Index, debug_id};
pub use self::missing::MissingSymbols;
pub(crate) use self::perf_maps::local_perf_maps;
pub(crate) use self::reading::regular_size;
pub use self::servers::is_url;
use self::servers::{Protocol, Servers};
pub(crate) use self::servers::{escaped, without_user};
use crate::text::{cannot_read, decoded};
use crate::{Diagnostics, UsageError};

/// How many files all of [`SymbolSources::paths`] may hold.
const MAX_FILES: usize = 2_000_000;

/// Where to look for symbols, besides the binaries that a profile names and their installed debug
/// files. A file is used only if its build id or checksum matches. The default asks no server.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SymbolSources {
    /// Debug files and unstripped binaries, or directories to search for them.
    pub paths: Vec<PathBuf>,
    /// Directories that have such files at the same paths as the recorded machine.
    pub symfs: Vec<PathBuf>,
    /// The URLs of debuginfod servers.
    pub debuginfod: Vec<String>,
    /// The URLs or directories of Breakpad symbol stores.
    pub breakpad: Vec<String>,
    /// Where downloads are kept. The default is `ringtap/symbols` in the user's cache directory.
    pub cache: Option<PathBuf>,
    /// The `mapping.txt` files of ProGuard or R8.
    pub proguard_mappings: Vec<PathBuf>,
    /// Whether frames get source lines and inlined functions.
    pub source_lines: bool,
    /// Whether the frames of Android's runtime are kept between Java methods.
    pub show_art_frames: bool,
}

impl SymbolSources {
    /// Checks and lists the local sources. Servers are asked later, when a symbol is missing.
    pub fn load(&self, diagnostics: &Diagnostics) -> Result<SymbolOptions> {
        let proguard = self.load_proguard()?;
        let read = reading::shared_files(diagnostics.clone());
        let index = self.index(diagnostics)?;
        let sources = self.sources(index.clone(), &read, diagnostics);
        let symbolizer = Symbolizer::new(sources, self.source_lines);
        let mut paths = self.list_files(diagnostics)?;
        index.into_iter().for_each(|index| paths.set_index(index));
        Ok(SymbolOptions {
            paths: Arc::new(paths),
            read,
            symbolizer: Some(Arc::new(symbolizer)),
            proguard: Arc::new(proguard),
            show_art_frames: self.show_art_frames,
        })
    }

    fn load_proguard(&self) -> Result<Proguard> {
        let mut proguard = Proguard::default();
        for path in &self.proguard_mappings {
            let text = File::open(path).map(decoded).and_then(read_to_string);
            if proguard.add(&text.with_context(|| cannot_read(path))?) == 0 {
                bail!(UsageError::new(format!(
                    "{path:?} has no line like `org.example.Cart -> a.b:`; give --proguard-mapping the build's mapping.txt, as UTF-8"
                )));
            }
        }
        Ok(proguard)
    }

    /// That of all local directories, if there are any.
    fn index(&self, diagnostics: &Diagnostics) -> Result<Option<Arc<Index>>> {
        let mut roots = self
            .paths
            .iter()
            .map(|it| existing("--symbol-paths", it))
            .collect::<Result<Vec<_>, _>>()?;
        for store in self.breakpad.iter().filter(|it| !is_url(it)) {
            let store = store.strip_prefix("file://").unwrap_or(store);
            roots.push(existing("--breakpad-symbol-server", store.as_ref())?);
        }
        Ok((!roots.is_empty()).then(|| Arc::new(Index::new(roots, diagnostics.clone()))))
    }

    /// The sources in the order in which they are asked: local directories, and then servers.
    fn sources(
        &self,
        index: Option<Arc<Index>>,
        read: &ReadFiles,
        diagnostics: &Diagnostics,
    ) -> Vec<Box<dyn SymbolSource>> {
        let breakpad: Vec<_> = self.breakpad.iter().filter(|it| is_url(it)).cloned().collect();
        let mut sources: Vec<Box<dyn SymbolSource>> = Vec::new();
        if let Some(index) = index {
            sources.push(Box::new(Directories::new(index, Arc::clone(read))));
        }
        let cache = Cache::new(self.cache.clone(), diagnostics.clone());
        for (protocol, urls) in
            [(Protocol::Debuginfod, &self.debuginfod), (Protocol::Breakpad, &breakpad)]
        {
            if !urls.is_empty() {
                sources.push(Box::new(Servers::new(
                    protocol,
                    urls,
                    cache.clone(),
                    diagnostics.clone(),
                )));
            }
        }
        sources
    }

    fn list_files(&self, diagnostics: &Diagnostics) -> Result<SymbolPaths> {
        let (mut paths, mut count) = (SymbolPaths::default(), 0);
        for root in &self.symfs {
            paths.roots.push(existing("--symfs", root)?);
        }
        for place in &self.paths {
            let is_breakpad_file =
                [".sym", ".sym.gz"].iter().any(|it| place.to_string_lossy().ends_with(it));
            if is_breakpad_file && place.is_file() && debug_id(place).is_none() {
                diagnostics.warn(format_args!(
                    "{} does not start with Breakpad's MODULE line; give it as dump_syms wrote it, uncompressed",
                    place.display()
                ));
            }
            let entries = WalkDir::new(existing("--symbol-paths", place)?).into_iter().flatten();
            for file in entries.filter(|entry| !entry.file_type().is_dir()) {
                count += 1;
                if count > MAX_FILES {
                    bail!(UsageError::new(format!(
                        "--symbol-paths holds more than {MAX_FILES} files; name a directory inside {place:?}"
                    )));
                }
                paths.add_file(file.into_path());
            }
        }
        Ok(paths)
    }
}

/// Symbol options that leave the names in a profile as they are.
pub fn keep_names() -> SymbolOptions {
    SymbolOptions {
        paths: Arc::default(),
        read: reading::shared_files(Diagnostics::default()),
        symbolizer: None,
        proguard: Arc::default(),
        show_art_frames: true,
    }
}

pub(crate) fn existing(option: &str, path: &Path) -> Result<PathBuf, UsageError> {
    let found = path.metadata().and_then(|_| std::path::absolute(path));
    found.map_err(|error| {
        UsageError::new(format!("cannot use {path:?} for {option}: {error}; check its spelling"))
    })
}
