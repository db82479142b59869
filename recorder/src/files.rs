//! Finding the very file that a process mapped, which its path alone does not identify.

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::statfs::fstatfs;
use ringtap_proto::record::Mmap;
use ringtap_unwinder::FoundFile;

use crate::{machine, sys};

/// See [`ringtap_unwinder::System::find_file`].
pub fn find(mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
    if *mmap.path == *b"[vdso]" && mmap.start > u32::MAX.into() {
        return Some(FoundFile { version: 0, read: Box::new(sys::own_vdso) });
    }
    if mmap.inode == 0 {
        return None;
    }
    let (handle, metadata) = candidates(mmap, lineage).find_map(|path| {
        // O_PATH cannot block, and has no effect on a device that has taken the file's place.
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path).ok()?;
        let metadata = handle.metadata().ok()?;
        is_mapped_file(mmap, &handle, &metadata).then_some((handle, metadata))
    })?;
    if was_rewritten_after(&metadata, time) && !mmap.path.starts_with(b"/memfd:") {
        return None;
    }
    let modified = (metadata.mtime() as u128) << 30 | metadata.mtime_nsec() as u128;
    let read =
        move || sys::map_file(&File::open(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()?);
    Some(FoundFile { version: modified << 64 | u128::from(metadata.len()), read: Box::new(read) })
}

fn is_mapped_file(mmap: &Mmap<'_>, handle: &File, metadata: &Metadata) -> bool {
    // On these, `stat` gives a device of its own to each subvolume or layer.
    const BTRFS_OVERLAYFS_AND_BCACHEFS: [u32; 3] = [0x9123_683e, 0x794c_7630, 0xca45_1a4e];
    let has_virtual_devices = || {
        fstatfs(handle)
            .is_ok_and(|it| BTRFS_OVERLAYFS_AND_BCACHEFS.contains(&(it.filesystem_type().0 as u32)))
    };
    let device = libc::makedev(mmap.device.0, mmap.device.1);
    metadata.is_file()
        && metadata.ino() == mmap.inode
        && (metadata.dev() == device || has_virtual_devices())
}

/// Paths that may lead to the file, the cheapest first.
fn candidates(mmap: &Mmap<'_>, lineage: &[u32]) -> impl Iterator<Item = PathBuf> {
    let path = Path::new(OsStr::from_bytes(&mmap.path));
    let relative = path.strip_prefix("/").unwrap_or(path);
    let in_root = move |pid: &u32| PathBuf::from(format!("/proc/{pid}/root")).join(relative);
    let (own, ancestors) = lineage.split_at(lineage.len().min(1));
    let deleted = own.iter().flat_map(|pid| {
        let open_files =
            std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        // The first of these needs privilege.
        let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", mmap.start, mmap.end);
        [mapped.into(), format!("/proc/{pid}/exe").into()]
            .into_iter()
            .chain(open_files.take(1024).map(|it| it.path()))
    });
    own.iter()
        .map(in_root)
        .chain([path.to_owned()])
        .chain(deleted)
        .chain(ancestors.iter().map(in_root))
}

/// A file that is deleted and made again often gets the same inode.
fn was_rewritten_after(metadata: &Metadata, time: u64) -> bool {
    let age_of_mapping = Duration::from_nanos(machine::now().saturating_sub(time));
    let age = metadata
        .modified()
        .ok()
        .and_then(|modified| SystemTime::now().duration_since(modified).ok());
    age.is_some_and(|age| age < age_of_mapping)
}
