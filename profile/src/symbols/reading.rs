//! Reading symbol files, which may be very large.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use ringtap_unwinder::ReadFiles;

use crate::{Activity, Diagnostics, ProgressCallback};

/// The largest file that symbols are read from.
const MAX_FILE_SIZE: u64 = 8 << 30;
/// From this size on, a file is cached in memory, and reading it reports progress.
const LARGE: u64 = 16 << 20;
/// How many bytes of large files stay cached while nothing uses them. The oldest go first.
const MAX_UNUSED: usize = 512 << 20;

/// Returns a function that reads files. The unwinder, the symbolizer and each output ask for the same
/// large files, and share one copy of each.
pub fn shared_files(diagnostics: Diagnostics) -> ReadFiles {
    let cache = Mutex::new(Vec::<(PathBuf, Bytes)>::new());
    let read = move |path: &Path| {
        let size = regular_size(path)?;
        let read =
            |progress| read_all(File::open(path).ok()?, size, progress).ok().map(Bytes::from);
        if size < LARGE {
            return read(Box::new(|_| {}));
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, data)) = cache.iter().find(|it| it.0 == path) {
            return Some(data.clone());
        }
        let mut unused = 0;
        cache.retain(|(_, data)| {
            unused += if data.is_unique() { data.len() } else { 0 };
            !data.is_unique() || unused <= MAX_UNUSED
        });
        let object = &path.file_name()?.to_string_lossy();
        let data = read(
            diagnostics
                .progress(Activity::LoadingSymbols { action: "reading", object }, Some(size)),
        )?;
        cache.insert(0, (path, data.clone()));
        Some(data)
    };
    Arc::new(move |path: &Path| read(path).into_iter().collect())
}

/// The size of `path`, if it is a regular file worth reading. A pipe or a device might never end.
pub fn regular_size(path: &Path) -> Option<u64> {
    let metadata = path.metadata().ok().filter(|it| it.is_file())?;
    Some(metadata.len()).filter(|size| (1..MAX_FILE_SIZE).contains(size))
}

fn read_all(file: File, size: u64, mut progress: ProgressCallback) -> io::Result<Vec<u8>> {
    let (mut file, mut data) = (file.take(0), Vec::new());
    data.try_reserve_exact(usize::try_from(size).map_err(io::Error::other)?)?;
    loop {
        file.set_limit(LARGE.min(size - data.len() as u64));
        match file.read_to_end(&mut data)? {
            0 => return Ok(data),
            count => progress(count as u64),
        }
    }
}
