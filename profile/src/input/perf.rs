//! Which program wrote a perf.data file, and so how it is read.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use ringtap_proto::perf_data::{Dialect, PerfDataReader};
use ringtap_proto::{Clocks, Reader};
use ringtap_unwinder::{Host, Identity, Importer, SymbolOptions};

use super::file::FileCursor;
use crate::Diagnostics;
use crate::output::journal_path;
use crate::text::hex;

/// A perf.data file, and how the binaries that it names are to be read.
pub(super) struct PerfData<'a> {
    pub name: &'a Path,
    pub file: &'a Arc<File>,
    pub maps_binaries: bool,
    pub diagnostics: &'a Diagnostics,
}

impl PerfData<'_> {
    /// Which program wrote the file.
    pub fn dialect(&self) -> Option<Dialect> {
        let mut start = Vec::new();
        self.cursor().take(1 << 18).read_to_end(&mut start).ok()?;
        Dialect::of(&start)
    }

    fn cursor(&self) -> FileCursor {
        FileCursor::new(Arc::clone(self.file))
    }

    /// ringtap's own files hold finished stacks. Those of perf and simpleperf must be unwound.
    pub fn open(
        &self,
        symbol_options: &SymbolOptions,
        clocks: Option<Clocks>,
    ) -> Result<Box<dyn Reader>> {
        if self.dialect() == Some(Dialect::Ringtap) {
            let journal = fs::read(journal_path(self.name)).unwrap_or_default();
            let file = BufReader::with_capacity(1 << 18, self.cursor());
            return Ok(Box::new(PerfDataReader::open(file, &journal)?));
        }
        let named = self.name.metadata().ok().filter(|it| it.is_file());
        let recorded = named.and_then(|it| it.modified().ok()).unwrap_or_else(SystemTime::now);
        let host = Arc::new(ThisMachine {
            recorded,
            maps_binaries: self.maps_binaries,
            diagnostics: self.diagnostics.clone(),
        });
        let importer = Importer::open(self.cursor(), symbol_options, host, clocks)?;
        Ok(Box::new(importer.with_last_departures()))
    }
}

/// Gives the importer this machine's binaries, build id cache and kernel symbols.
struct ThisMachine {
    /// A time by which the recording had ended.
    recorded: SystemTime,
    maps_binaries: bool,
    diagnostics: Diagnostics,
}

impl ThisMachine {
    /// `difference` is said of a file that has not been written since: the recorded one may have been
    /// in a container.
    fn warn_of_file(&self, path: &Path, difference: &str, remedy: &str) {
        let modified = path.metadata().and_then(|it| it.modified());
        let is_newer = modified.is_ok_and(|it| it > self.recorded);
        let cause = if is_newer { "has changed since perf recorded it" } else { difference };
        if self.diagnostics.is_first("changed binary") {
            let path = path.display();
            self.diagnostics
                .warn(format_args!("{path} {cause}, so frames in it have no names; {remedy}"));
        }
    }
}

impl Host for ThisMachine {
    fn identity(&self) -> Identity {
        /// The header of an ELF note: its sizes (4 and 20 bytes), type (build id) and owner.
        const BUILD_ID: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
        let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
        let build_id = notes.windows(BUILD_ID.len() + 20).find_map(|it| it.strip_prefix(BUILD_ID));
        let [hostname, kernel_release] = ["hostname", "osrelease"].map(|name| {
            let line = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
            line.unwrap_or_default().trim_end().to_owned()
        });
        Identity { hostname, kernel_release, kernel_build_id: build_id.unwrap_or_default().into() }
    }

    fn read(&self, path: &Path) -> Option<Bytes> {
        path.metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        if self.maps_binaries {
            system::content(path)
        } else {
            fs::read(path).ok().map(Bytes::from)
        }
    }

    /// A file that is deleted and made again often gets the same inode, so its times count too.
    fn is_unchanged(&self, path: &Path, inode: u64) -> bool {
        path.metadata().is_ok_and(|file| {
            let mut times = [file.modified(), file.created()].into_iter().flatten();
            system::inode(&file) == Some(inode) && times.all(|it| it <= self.recorded)
        })
    }

    fn note_change(&self, path: &Path) {
        let remedy = "record again, or give the recorded build with --symbol-paths";
        self.warn_of_file(path, "is another build than the one that perf recorded", remedy);
    }

    fn note_unverified(&self, path: &Path) {
        let remedy = "the recording has no build id by which to find it, so record again, with `perf record --buildid-mmap`";
        self.warn_of_file(path, "is not the inode that perf recorded", remedy);
    }

    fn cached(&self, build_id: &[u8], name: &str) -> Option<Bytes> {
        let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".debug")))?;
        let hex = hex(build_id);
        let (directory, rest) = hex.split_at_checked(2)?;
        let entry = cache.join(".build-id").join(directory).join(rest);
        // Before perf 4.8, the entry was the file itself.
        self.read(&entry.join(name)).or_else(|| self.read(&entry))
    }

    fn vdso(&self) -> Option<Bytes> {
        system::own_vdso()
    }

    fn kallsyms(&self) -> Option<Box<dyn BufRead + Send>> {
        Some(Box::new(BufReader::new(File::open("/proc/kallsyms").ok()?)))
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
mod system {
    pub use ringtap_recorder::own_vdso;

    use super::{Bytes, File, Path, fs};

    pub fn content(path: &Path) -> Option<Bytes> {
        ringtap_recorder::map_file(&File::open(path).ok()?)
    }

    pub fn inode(file: &fs::Metadata) -> Option<u64> {
        Some(std::os::unix::fs::MetadataExt::ino(file))
    }
}

/// On other systems, no local file can be one that perf recorded.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod system {
    use super::{Bytes, Path, fs};

    pub fn own_vdso() -> Option<Bytes> {
        None
    }

    pub fn content(path: &Path) -> Option<Bytes> {
        fs::read(path).ok().map(Bytes::from)
    }

    pub fn inode(_: &fs::Metadata) -> Option<u64> {
        None
    }
}
