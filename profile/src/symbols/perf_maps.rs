//! The perf maps in this machine's `/tmp`, for a profile that was recorded before they were written.

use std::fs::Metadata;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ringtap_proto::Header;
use ringtap_unwinder::ReadFiles;

/// Reads a map only if it may be that of a process in the profile with this `header`. Nothing in a
/// map identifies its process, and pids are used again.
pub fn local_perf_maps(header: &Header, read: &ReadFiles) -> ReadFiles {
    let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
    // Not every format names its machine.
    let may_be_ours = hostname.is_some_and(|it| ["", it.trim_end()].contains(&&*header.hostname));
    let start = SystemTime::UNIX_EPOCH.checked_add(Duration::from_nanos(header.start.realtime));
    let start = start.filter(|_| may_be_ours && header.start.realtime > 0);
    let read = Arc::clone(read);
    Arc::new(move |path: &Path| {
        let is_recent = |file: &Metadata| start.is_some() && file.modified().ok() >= start;
        let is_trusted = path.parent() == Some(Path::new("/tmp"))
            && path
                .symlink_metadata()
                .is_ok_and(|it| it.is_file() && is_recent(&it) && is_own(&it));
        if is_trusted { read(path) } else { Vec::new() }
    })
}

/// Anybody can create a file in `/tmp`, so it must be our own user's or root's.
#[cfg(unix)]
fn is_own(file: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    file.uid() == 0 || std::fs::metadata("/proc/self").is_ok_and(|it| it.uid() == file.uid())
}

#[cfg(not(unix))]
fn is_own(_: &Metadata) -> bool {
    false
}
