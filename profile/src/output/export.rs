//! Small ELF files with the symbols of a profile, for tools that look names up by themselves.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use ringtap_proto::Event;
use ringtap_proto::perf_data::SymbolFiles;

use crate::text::{counted, quoted};
use crate::{Diagnostics, UsageError};

/// Collects the sampled functions, and writes them into a directory for `--export-symbols`.
pub struct SymbolExport {
    directory: PathBuf,
    symbols: SymbolFiles,
}

impl SymbolExport {
    /// `directory` must be new or empty, because the files get the names of real libraries.
    pub fn new(directory: &Path) -> Result<Self, UsageError> {
        let try_making = || fs::create_dir_all(directory).and_then(|()| fs::remove_dir(directory));
        let first_entry = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => try_making().map(|()| None),
            listing => listing.map(|mut entries| entries.next()),
        };
        match first_entry {
            Ok(Some(_)) => Err(UsageError::new(format!(
                "{directory:?} is not empty; give --export-symbols a new directory"
            ))),
            Err(error) => Err(UsageError::new(format!(
                "cannot use {directory:?} for --export-symbols: {error}; choose another path"
            ))),
            _ => Ok(Self { directory: directory.to_owned(), symbols: SymbolFiles::default() }),
        }
    }

    /// Adds the functions in `event`.
    pub fn add(&mut self, event: &Event) {
        self.symbols.add(event);
    }

    /// Writes the files.
    pub fn write(&self, diagnostics: &Diagnostics) -> io::Result<()> {
        let (files, directory) = (self.symbols.files(), quoted(&self.directory));
        let explain = |error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot write to {directory}: {error}; choose another path"),
            )
        };
        fs::create_dir_all(&self.directory).map_err(explain)?;
        for (paths, content) in &files {
            for path in paths {
                let parts = Path::new(path)
                    .components()
                    .filter(|part| matches!(part, Component::Normal(_)));
                let path = self.directory.join(parts.collect::<PathBuf>());
                let made = path
                    .parent()
                    .map_or(Ok(()), fs::create_dir_all)
                    .and_then(|()| File::create_new(&path));
                match made.and_then(|mut file| file.write_all(content)) {
                    // A profile may have two files at one path, or a path that cannot exist here.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::AlreadyExists
                                | ErrorKind::NotADirectory
                                | ErrorKind::InvalidFilename
                                | ErrorKind::InvalidInput
                        ) => {}
                    other => other.map_err(explain)?,
                }
            }
        }
        let kernel = self.directory.join("kallsyms");
        let kernel = if kernel.exists() {
            format!(" --kallsyms {}", quoted(&kernel))
        } else {
            String::new()
        };
        diagnostics.info(format_args!(
            "wrote {} to {directory}; next: give perf --symfs {directory}{kernel}, or pprof PPROF_BINARY_PATH={directory}",
            counted(files.len() as u64, "symbol file", "symbol files")
        ));
        Ok(())
    }
}
