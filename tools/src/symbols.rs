//! The options about names, which every command that delivers a profile has.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Args;
use ringtap_unwinder::{Naming, Proguard, SymbolPaths};
use walkdir::WalkDir;

use crate::Usage;
use crate::input::cannot_read;
use crate::output::SymbolExport;

/// How many files all of `--symbol-paths` may hold.
const MAX_FILES: usize = 2_000_000;
/// The largest file that names are read from.
const MAX_FILE_SIZE: u64 = 8 << 30;

#[derive(Args)]
#[command(next_help_heading = "Names (a file is used only if its build id or checksum matches)")]
pub struct SymbolOptions {
    /// Debug files and unstripped copies, or directories to search for them; repeatable
    #[arg(long, alias = "symbol-dir", value_name = "PATHS", value_delimiter = if cfg!(windows) { ';' } else { ':' })]
    symbol_paths: Vec<PathBuf>,
    /// A directory that has such files at the same paths as the recorded machine
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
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
        let mut proguard = Proguard::default();
        for path in &self.proguard_mapping {
            let text = fs::read(path).with_context(|| cannot_read(path))?;
            if proguard.add(&String::from_utf8_lossy(&text)) == 0 {
                bail!(Usage(format!(
                    "{path:?} has no line like `org.example.Cart -> a.b:`; give --proguard-mapping the build's mapping.txt, as UTF-8"
                )));
            }
        }
        Ok(Naming {
            paths: Arc::new(self.paths()?),
            proguard: Arc::new(proguard),
            show_art_frames: self.show_art_frames,
            ..no_naming()
        })
    }

    /// The same, and frames get their inlined functions and source lines too.
    pub fn naming_with_lines(&self) -> Result<Naming> {
        self.naming()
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
    let read = |path: &Path| {
        let is_regular =
            path.metadata().is_ok_and(|it| it.is_file() && (1..MAX_FILE_SIZE).contains(&it.len()));
        is_regular.then(|| fs::read(path).ok()).flatten().into_iter().map(Into::into).collect()
    };
    Naming {
        paths: Arc::default(),
        read: Arc::new(read),
        proguard: Arc::default(),
        show_art_frames: true,
    }
}

fn existing(option: &str, path: &Path) -> Result<PathBuf, Usage> {
    let found = path.metadata().and_then(|_| std::path::absolute(path));
    found.map_err(|error| {
        Usage(format!("cannot use {path:?} for {option}: {error}; check its spelling"))
    })
}
