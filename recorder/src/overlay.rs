//! Recognising a mapped file on overlayfs, where most containers keep theirs.
//!
//! `stat` tells the inode that a file had in the lower layer, even after it has been copied up.
//! With `xino`, it adds the layer's number. Until late 2025, perf's records tell the inode of the
//! *backing file*, in the layer that holds it now. From Linux 6.7 on they also give that file's path.

use std::fs::File;
use std::path::{Path, PathBuf};

use ringtap_proto::record::{Body, Mmap};

use crate::sys::{PerfEvent, Ring, Subject};
use crate::{attributes, machine, processes, sys};

pub const MAGIC: u32 = 0x794c_7630;

/// A host of many containers has as many overlays. A process in one of them sees few.
const MAX_MOUNTS: usize = 64;
/// How much of a mapping is compared with its file.
const MAX_COMPARED: u64 = 4 << 20;

/// An inode's number without the high bits in which `xino` puts its layer.
pub fn without_layer(inode: u64) -> u64 {
    inode & (u64::MAX >> 12)
}

/// The device and inode that perf's records give for `file`. No system call tells them, so this maps
/// the file, and reads the record of that.
pub fn backing_inode(file: &File) -> Option<((u32, u32), u64)> {
    let attributes = attributes::own_mappings();
    let event = PerfEvent::open(&attributes, Subject::Task(0), sys::ANY_CPU).ok()?;
    let mut ring = Ring::map(event, procfs::page_size() as usize).ok()?;
    ring.owner().enable().ok()?;
    let mapped = sys::map_file(file)?;
    ring.load_head();
    let layout = attributes::layout(&attributes);
    std::iter::from_fn(|| ring.next()).find_map(|record| match layout.decode(record).ok()?.body {
        Body::Mmap(it) if it.start == mapped.as_ptr() as u64 => Some((it.device, it.inode)),
        _ => None,
    })
}

/// Where a backing file's `path`, which starts at its layer, may be among the mounts of `process`.
pub fn mounted_paths(process: &str, path: &Path) -> Vec<PathBuf> {
    let overlays = machine::mounts(process).into_iter().filter(|it| it.fs_type == "overlay");
    let paths = overlays.filter_map(|mount| {
        let within = path.strip_prefix(&mount.root).ok()?;
        let mut mounted = PathBuf::from(format!("/proc/{process}/root"));
        mounted.extend(mount.mount_point.iter().skip(1).chain(within));
        Some(mounted)
    });
    paths.take(MAX_MOUNTS).collect()
}

/// Whether the process runs other code than `file` now holds. Writing to a file of the lower layer
/// copies it up, and those who have mapped it keep the old content under the same inode.
pub fn differs_from_memory(file: &File, mmap: &Mmap<'_>, pid: u32) -> bool {
    let mut memory = vec![0; mmap.end.saturating_sub(mmap.start).min(MAX_COMPARED) as usize];
    let size = processes::read_memory(pid, mmap.start, &mut memory);
    let content = sys::map_file(file).unwrap_or_default();
    let mapped = usize::try_from(mmap.file_offset).ok().and_then(|offset| content.get(offset..));
    mapped.is_none_or(|mapped| memory[..size].iter().zip(mapped).any(|(ours, its)| ours != its))
}
