//! Keeping the versions of a file apart. `cp` over a program keeps its inode, and changes the bytes
//! under every mapping of it, ours included. Names are read later, by the output thread.

use std::fs::{File, Metadata};
use std::hash::BuildHasher;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use foldhash::fast::FixedState;

use crate::{machine, sys};

/// A file that has changed within this time is likely to change again, and is copied if it is small.
const RECENT: Duration = Duration::from_secs(600);
const SMALL_FILE: u64 = 4 << 20;

/// A number that changes when the file is written to. `cp -p` sets the old mtime, but not the ctime.
pub fn version(metadata: &Metadata) -> u64 {
    let times = [metadata.mtime(), metadata.mtime_nsec(), metadata.ctime(), metadata.ctime_nsec()];
    FixedState::default().hash_one((times, metadata.len()))
}

/// Whether the file was changed so lately that another write could leave its times as they are.
/// They advance by the kernel's ticks, and on some file systems by seconds.
pub fn may_change_unseen(metadata: &Metadata) -> bool {
    let resolution = Duration::from_millis(if metadata.ctime_nsec() == 0 { 2000 } else { 10 });
    age(metadata.ctime(), metadata.ctime_nsec()).is_some_and(|age| age < resolution)
}

/// Whether the file may have been written to after the monotonic `time` at which it was mapped.
///
/// A new ctime alone may be from `cp -p`, or just from `chmod` or `mv`. It is taken for a write only
/// if the file still has a name and the process has gone, which otherwise would not have survived it.
pub fn was_rewritten_after(metadata: &Metadata, time: u64, has_exited: impl Fn() -> bool) -> bool {
    let age_of_mapping = Duration::from_nanos(machine::now().saturating_sub(time));
    let is_later = |age: Option<Duration>| age.is_some_and(|age| age < age_of_mapping);
    is_later(age(metadata.mtime(), metadata.mtime_nsec()))
        || is_later(age(metadata.ctime(), metadata.ctime_nsec()))
            && metadata.nlink() > 0
            && has_exited()
}

/// How long ago a file's timestamp was. `None` if it is in the future.
pub fn age(seconds: i64, nanoseconds: i64) -> Option<Duration> {
    let time = Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?);
    SystemTime::UNIX_EPOCH.elapsed().ok()?.checked_sub(time)
}

/// Reads files, and copies those that are likely to be overwritten, within a limit on memory.
#[derive(Clone)]
pub struct FileReader {
    unused_bytes: Arc<AtomicUsize>,
}

struct Copy {
    content: Vec<u8>,
    /// It keeps the inode's number from being reused.
    _mapping: Bytes,
    unused_bytes: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Copy {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        self.unused_bytes.fetch_add(self.content.len(), Ordering::Relaxed);
    }
}

impl FileReader {
    pub fn new(max_bytes: usize) -> Self {
        Self { unused_bytes: Arc::new(AtomicUsize::new(max_bytes)) }
    }

    /// The content that `file` had at the time of `metadata`. `has_changed` tells whether another
    /// version of it has been seen.
    pub fn read(&self, file: &File, metadata: &Metadata, has_changed: bool) -> Option<Bytes> {
        let (mapping, size) = (sys::map_file(file)?, metadata.len() as usize);
        let is_recent = age(metadata.ctime(), metadata.ctime_nsec()).is_some_and(|it| it < RECENT);
        let is_at_risk = has_changed || is_recent && metadata.len() <= SMALL_FILE;
        // Other files may be a JIT's memory, which must be seen as it changes.
        if !is_at_risk || !mapping.starts_with(b"\x7fELF") || !self.reserve(size) {
            return Some(mapping);
        }
        let unused_bytes = Arc::clone(&self.unused_bytes);
        let mut copy = Copy { content: vec![0; size], _mapping: mapping, unused_bytes };
        file.read_exact_at(&mut copy.content, 0).ok()?;
        let is_same_version = file.metadata().ok()?.modified().ok() == metadata.modified().ok();
        is_same_version.then(|| Bytes::from_owner(copy))
    }

    fn reserve(&self, bytes: usize) -> bool {
        let take = |unused: usize| unused.checked_sub(bytes);
        self.unused_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }
}
