//! The cache of downloaded symbol files. Its file names come from build ids, never from a profile.

use std::cmp::Reverse;
use std::env::var_os;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use ringtap_unwinder::{SymbolFile, Wanted};

use super::reading::shared_files;
use crate::Diagnostics;

/// Past this many bytes, the files that were used longest ago are removed.
const MAX_SIZE: u64 = 16 << 30;
/// Only files with this prefix are ever removed, since the user may choose any directory.
const PREFIX: &str = "build-id-";

#[derive(Clone)]
pub struct Cache {
    directory: Option<PathBuf>,
    diagnostics: Diagnostics,
}

impl Cache {
    pub fn new(directory: Option<PathBuf>, diagnostics: Diagnostics) -> Self {
        let variable = |name| var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
        let usual = variable("XDG_CACHE_HOME")
            .or_else(|| variable("LOCALAPPDATA"))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Self {
            directory: directory.or(usual.map(|it| it.join("ringtap").join("symbols"))),
            diagnostics,
        }
    }

    /// A file that has been damaged meanwhile counts as missing.
    pub fn get(&self, wanted: &Wanted<'_>, extension: &str) -> Option<SymbolFile> {
        let path = self.directory.as_ref()?.join(file_name(wanted, extension));
        let data = shared_files(self.diagnostics.clone())(&path).pop()?;
        let file = SymbolFile::parse(data, wanted.build_id, &path.to_string_lossy()).ok()?;
        let touch = |it: File| it.set_modified(SystemTime::now());
        let _ = File::options().write(true).open(path).and_then(touch); // it may be read-only
        Some(file)
    }

    pub fn put(&self, wanted: &Wanted<'_>, extension: &str, data: &[u8]) {
        if let Err(error) = self.write(&file_name(wanted, extension), data)
            && self.diagnostics.is_first("unwritable symbol cache")
        {
            let place = self.directory.as_ref().map_or("a cache".as_ref(), PathBuf::as_path);
            self.diagnostics.warn(format_args!(
                "cannot keep downloads in {}: {error}; name another directory with --symbol-cache",
                place.display()
            ));
        }
    }

    /// Makes room, and adds the file atomically, since other processes share the cache.
    fn write(&self, name: &str, data: &[u8]) -> io::Result<()> {
        let directory = self.directory.as_ref().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(directory)?;
        let entries = fs::read_dir(directory)?.flatten();
        let entries = entries.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX));
        let mut files: Vec<_> =
            entries.filter_map(|it| Some((it.metadata().ok()?, it.path()))).collect();
        files.sort_by_key(|file| Reverse(file.0.modified().ok()));
        let mut size = data.len() as u64;
        for (metadata, path) in files {
            size = size.saturating_add(metadata.len());
            if size > MAX_SIZE {
                let _ = fs::remove_file(path); // another process may have been quicker
            }
        }
        let mut file = tempfile::NamedTempFile::with_prefix_in(PREFIX, directory)?;
        file.write_all(data)?;
        file.as_file().sync_data()?;
        Ok(file.persist(directory.join(name)).map(drop)?)
    }
}

fn file_name(wanted: &Wanted<'_>, extension: &str) -> String {
    format!("{PREFIX}{}.{extension}", wanted.hex())
}
