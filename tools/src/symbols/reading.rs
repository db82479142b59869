//! Reading symbol files, which may be very large.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ringtap_unwinder::ReadFiles;

/// The largest file that names are read from.
pub const MAX_FILE_SIZE: u64 = 8 << 30;
/// A file of this size is remembered, and shows its progress. A smaller one is read in a moment.
const LARGE: u64 = 16 << 20;
/// Beyond those in use, the newest large files are kept up to this many bytes.
const MAX_UNUSED: usize = 512 << 20;

/// Unwinding, naming and each output ask for the same files, and all get one copy.
pub fn shared_files() -> ReadFiles {
    let known = Mutex::new(Vec::<(PathBuf, Bytes)>::new());
    let read = move |path: &Path| {
        let size = regular_size(path)?;
        let read = |bar| read_all(File::open(path).ok()?, size, bar).ok().map(Bytes::from);
        if size < LARGE {
            return read(ProgressBar::hidden());
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, data)) = known.iter().find(|it| it.0 == path) {
            return Some(data.clone());
        }
        let mut unused = 0;
        known.retain(|(_, data)| {
            unused += if data.is_unique() { data.len() } else { 0 };
            !data.is_unique() || unused <= MAX_UNUSED
        });
        let data = read(progress("reading", &path.file_name()?.to_string_lossy(), Some(size)))?;
        known.insert(0, (path, data.clone()));
        Some(data)
    };
    Arc::new(move |path: &Path| read(path).into_iter().collect())
}

/// A pipe or a device is never opened, since it might not end.
pub fn regular_size(path: &Path) -> Option<u64> {
    let metadata = path.metadata().ok().filter(|it| it.is_file())?;
    Some(metadata.len()).filter(|size| (1..MAX_FILE_SIZE).contains(size))
}

fn read_all(file: File, size: u64, bar: ProgressBar) -> io::Result<Vec<u8>> {
    let (mut file, mut data) = (file.take(0), Vec::new());
    data.try_reserve_exact(usize::try_from(size).map_err(io::Error::other)?)?;
    loop {
        file.set_limit(LARGE.min(size - data.len() as u64));
        match file.read_to_end(&mut data)? {
            0 => return Ok(data),
            count => bar.inc(count as u64),
        }
    }
}

/// A bar on standard error, if that is a terminal. It goes when it is dropped.
pub fn progress(action: &str, name: &str, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "ringtap: {msg} {wide_bar} {decimal_bytes} of {decimal_total_bytes}",
        None => "ringtap: {msg} {decimal_bytes}",
    };
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    let name: String = name.escape_debug().take(40).collect();
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
    bar.with_message(format!("{action} {name}")).with_finish(ProgressFinish::AndClear)
}
