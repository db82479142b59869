//! The options about names, which every command that delivers a profile has.

mod cache;
mod directories;
mod reading;
mod servers;

use std::fs::File;
use std::io::read_to_string;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use ringtap_unwinder::{Naming, Proguard, ReadFiles, SymbolPaths, SymbolSource, Symbolizer};
use walkdir::WalkDir;

use self::cache::Cache;
use self::directories::{Directories, debug_id};
use self::servers::{Protocol, Servers, is_url};
use crate::input::{cannot_read, decoded};
use crate::output::SymbolExport;
use crate::{Usage, terminal};

/// How many files all of `--symbol-paths` may hold.
const MAX_FILES: usize = 2_000_000;

#[derive(Args)]
#[command(next_help_heading = "Names (a file is used only if its build id or checksum matches)")]
pub struct SymbolOptions {
    /// Debug files and unstripped copies, or directories to search for them; repeatable
    #[arg(long, alias = "symbol-dir", value_name = "PATHS", value_delimiter = if cfg!(windows) { ';' } else { ':' })]
    symbol_paths: Vec<PathBuf>,
    /// A directory that has such files at the same paths as the recorded machine
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// Ask this debuginfod server for what is not on this machine; repeatable [default, except for record: $DEBUGINFOD_URLS]
    #[arg(long, value_name = "URL", value_parser = url)]
    debuginfod: Vec<String>,
    /// A server or a directory with Breakpad's NAME/ID/NAME.sym; repeatable
    #[arg(long, alias = "breakpad-symbol-dir", value_name = "URL|DIR")]
    breakpad_symbol_server: Vec<String>,
    /// Where downloads are kept [default: ~/.cache/ringtap/symbols]
    #[arg(long, value_name = "DIR")]
    symbol_cache: Option<PathBuf>,
    /// Add source lines and inlined functions, from debug information
    #[arg(long, alias = "inlines")]
    source_lines: bool,
    /// The mapping.txt of ProGuard or R8, to restore Java and Kotlin names; repeatable
    #[arg(long, alias = "proguard-mapping-file", value_name = "FILE")]
    proguard_mapping: Vec<PathBuf>,
    /// Keep the frames of Android's runtime between Java methods
    #[arg(long)]
    show_art_frames: bool,
    /// Also write small files with the sampled functions there, for perf and pprof
    #[arg(long, value_name = "DIR")]
    export_symbols: Option<PathBuf>,
}

impl SymbolOptions {
    pub fn naming(&self) -> Result<Naming> {
        self.naming_with(self.source_lines, &self.debuginfod_urls())
    }

    /// The same, and frames get their inlined functions and source lines too.
    pub fn naming_with_lines(&self) -> Result<Naming> {
        self.naming_with(true, &self.debuginfod_urls())
    }

    /// For `record`, which asks only the servers on its command line: the naming that is applied
    /// while it runs and, if that cannot do all, the one that is applied to its finished files.
    pub fn recording_namings(&self) -> Result<(Naming, Option<Naming>)> {
        let live = self.naming_with(self.source_lines, &self.debuginfod)?;
        let finishing = Naming { proguard: Arc::default(), ..live.clone() };
        Ok((live, self.slow_option().map(|_| finishing)))
    }

    /// One that was given, and would take too long while samples are coming in.
    pub fn slow_option(&self) -> Option<&'static str> {
        let options = [
            ("--source-lines", self.source_lines),
            ("--debuginfod", !self.debuginfod.is_empty()),
            ("--breakpad-symbol-server", !self.breakpad_symbol_server.is_empty()),
        ];
        options.into_iter().find(|it| it.1).map(|it| it.0)
    }

    fn debuginfod_urls(&self) -> Vec<String> {
        if !self.debuginfod.is_empty() || !cfg!(feature = "network") {
            return self.debuginfod.clone();
        }
        // elfutils takes words such as `ima:enforcing` there too.
        let words = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        let words = words.split_whitespace().filter(|it| !it.starts_with("ima:"));
        let warn =
            |error| terminal::warn(format_args!("part of DEBUGINFOD_URLS is not used: {error}"));
        words.filter_map(|word| url(word).map_err(warn).ok()).collect()
    }

    /// This machine's come first.
    fn sources(
        &self,
        debuginfod: &[String],
        read: &ReadFiles,
    ) -> Result<Vec<Box<dyn SymbolSource>>> {
        let (breakpad, stores): (Vec<_>, Vec<_>) =
            self.breakpad_symbol_server.iter().cloned().partition(|it| is_url(it));
        let mut roots = self.symbol_paths.clone();
        for store in stores {
            let store = store.strip_prefix("file://").unwrap_or(&store);
            roots.push(existing("--breakpad-symbol-server", store.as_ref())?);
        }
        let mut sources: Vec<Box<dyn SymbolSource>> = Vec::new();
        if !roots.is_empty() {
            sources.push(Box::new(Directories::new(roots, Arc::clone(read))));
        }
        let cache = Cache::new(self.symbol_cache.clone());
        for (protocol, urls) in
            [(Protocol::Debuginfod, debuginfod), (Protocol::Breakpad, &breakpad)]
        {
            if !urls.is_empty() {
                sources.push(Box::new(Servers::new(protocol, urls, cache.clone())));
            }
        }
        Ok(sources)
    }

    fn naming_with(&self, wants_lines: bool, debuginfod: &[String]) -> Result<Naming> {
        let mut proguard = Proguard::default();
        for path in &self.proguard_mapping {
            let text = File::open(path).map(decoded).and_then(read_to_string);
            if proguard.add(&text.with_context(|| cannot_read(path))?) == 0 {
                bail!(Usage(format!(
                    "{path:?} has no line like `org.example.Cart -> a.b:`; give --proguard-mapping the build's mapping.txt, as UTF-8"
                )));
            }
        }
        let read = reading::shared_files();
        let symbolizer = Symbolizer::new(self.sources(debuginfod, &read)?, wants_lines);
        Ok(Naming {
            paths: Arc::new(self.paths()?),
            read,
            symbolizer: Some(Arc::new(symbolizer)),
            proguard: Arc::new(proguard),
            show_art_frames: self.show_art_frames,
        })
    }

    pub fn export(&self) -> Result<Option<SymbolExport>, Usage> {
        self.export_symbols.as_deref().map(SymbolExport::new).transpose()
    }

    fn paths(&self) -> Result<SymbolPaths> {
        let (mut paths, mut count) = (SymbolPaths::default(), 0);
        for root in &self.symfs {
            paths.roots.push(existing("--symfs", root)?);
        }
        for place in &self.symbol_paths {
            let is_breakpads =
                [".sym", ".sym.gz"].iter().any(|it| place.to_string_lossy().ends_with(it));
            if is_breakpads && place.is_file() && debug_id(place).is_none() {
                terminal::warn(format_args!(
                    "{} does not start with Breakpad's MODULE line; give it as dump_syms wrote it, uncompressed",
                    place.display()
                ));
            }
            let entries = WalkDir::new(existing("--symbol-paths", place)?).into_iter().flatten();
            for file in entries.filter(|entry| !entry.file_type().is_dir()) {
                count += 1;
                if count > MAX_FILES {
                    bail!(Usage(format!(
                        "--symbol-paths holds more than {MAX_FILES} files; name a directory inside {place:?}"
                    )));
                }
                paths.add_file(file.into_path());
            }
        }
        Ok(paths)
    }
}

/// Leaves names as they are.
pub fn no_naming() -> Naming {
    Naming {
        paths: Arc::default(),
        read: reading::shared_files(),
        symbolizer: None,
        proguard: Arc::default(),
        show_art_frames: true,
    }
}

fn url(text: &str) -> Result<String, &'static str> {
    is_url(text)
        .then(|| text.to_owned())
        .ok_or("a server's address starts with http:// or https://")
}

fn existing(option: &str, path: &Path) -> Result<PathBuf, Usage> {
    let found = path.metadata().and_then(|_| std::path::absolute(path));
    found.map_err(|error| {
        Usage(format!("cannot use {path:?} for {option}: {error}; check its spelling"))
    })
}
