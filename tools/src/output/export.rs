//! `--export-symbols`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use ringtap_proto::perf_data::SymbolFiles;

use crate::Usage;
use crate::terminal::{self, counted, quoted};

pub struct SymbolExport {
    directory: PathBuf,
    pub symbols: SymbolFiles,
}

impl SymbolExport {
    /// The files have the names of real libraries, so they must not land among those.
    pub fn new(directory: &Path) -> Result<Self, Usage> {
        let try_making = || fs::create_dir_all(directory).and_then(|()| fs::remove_dir(directory));
        let first_entry = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => try_making().map(|()| None),
            listing => listing.map(|mut entries| entries.next()),
        };
        match first_entry {
            Ok(Some(_)) => Err(Usage(format!(
                "{directory:?} is not empty; give --export-symbols a new directory"
            ))),
            Err(error) => Err(Usage(format!(
                "cannot use {directory:?} for --export-symbols: {error}; choose another path"
            ))),
            _ => Ok(Self { directory: directory.to_owned(), symbols: SymbolFiles::default() }),
        }
    }

    pub fn write(&self) -> io::Result<()> {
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
        terminal::say(format_args!(
            "wrote {} to {directory}; next: give perf --symfs {directory}{kernel}, or pprof PPROF_BINARY_PATH={directory}",
            counted(files.len() as u64, "symbol file", "symbol files")
        ));
        Ok(())
    }
}
