//! The options that say where debug files are.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use ringtap_unwinder::SymbolPaths;
use walkdir::WalkDir;

use crate::Usage;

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
}

impl SymbolOptions {
    pub fn paths(&self) -> Result<SymbolPaths> {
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

fn existing(option: &str, path: &Path) -> Result<PathBuf, Usage> {
    let found = path.metadata().and_then(|_| std::path::absolute(path));
    found.map_err(|error| {
        Usage(format!("cannot use {path:?} for {option}: {error}; check its spelling"))
    })
}
