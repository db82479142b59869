//! Which program wrote a perf.data file, and so how it is read.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use ringtap_proto::perf_data::{Dialect, PerfDataReader};
use ringtap_proto::{Clocks, Reader};
use ringtap_unwinder::{Host, Identity, Importer, Naming};

use super::Input;
use crate::output::journal_of;
use crate::terminal;

pub fn recognizes(start: &[u8]) -> bool {
    Dialect::of(start).is_some()
}

fn dialect(input: &Input) -> Option<Dialect> {
    Dialect::of(input.rewound().ok()?.fill_buf().ok()?)
}

/// Whether it knows only one clock, and needs another file's to be placed beside it.
pub fn lacks_clocks(input: &Input) -> bool {
    dialect(input).is_some_and(|it| it != Dialect::Ringtap)
}

pub fn open(input: &Input, naming: &Naming, clocks: Option<Clocks>) -> Result<Box<dyn Reader>> {
    if dialect(input) == Some(Dialect::Ringtap) {
        let journal = fs::read(journal_of(&input.name)).unwrap_or_default();
        return Ok(Box::new(PerfDataReader::open(input.rewound()?, &journal)?));
    }
    let named = input.name.metadata().ok().filter(|it| it.is_file());
    let recorded = named.and_then(|it| it.modified().ok()).unwrap_or_else(SystemTime::now);
    let host = Arc::new(ThisMachine { recorded });
    let importer = Importer::open(input.rewound()?.into_inner(), naming, host, clocks)?;
    Ok(Box::new(importer.with_last_departures()))
}

struct ThisMachine {
    /// The recording had ended by then.
    recorded: SystemTime,
}

impl Host for ThisMachine {
    fn identity(&self) -> Identity {
        /// A note's sizes (4 and 20 bytes), type (build id) and owner.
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
        system::content(path)
    }

    /// A file that is deleted and made again often gets the same inode.
    fn is_unchanged(&self, path: &Path, inode: u64) -> bool {
        path.metadata().is_ok_and(|file| {
            let mut times = [file.modified(), file.created()].into_iter().flatten();
            system::inode(&file) == Some(inode) && times.all(|it| it <= self.recorded)
        })
    }

    fn note_change(&self, path: &Path) {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            terminal::warn(format_args!(
                "{} has changed since perf recorded it, so frames in it have no names; record again, or give the old file with --symbol-paths",
                path.display()
            ))
        });
    }

    fn cached(&self, build_id: &[u8], name: &str) -> Option<Bytes> {
        let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".debug")))?;
        let hex: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (directory, rest) = hex.split_at_checked(2)?;
        let entry = cache.join(".build-id").join(directory).join(rest);
        // Before version 4.8, the entry was the file itself.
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

/// perf cannot have recorded here.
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
