//! Finding the file that a process has mapped.
//!
//! Its path is not enough: the process may be in another mount namespace, and the file may since have
//! been deleted or replaced. So each candidate is checked against the mapping's device and inode.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use foldhash::HashMap;
use nix::sys::statfs::fstatfs;
use ringtap_proto::record::Mmap;
use ringtap_unwinder::{FoundFile, ReadFiles};

use crate::file_versions::{self, FileReader};
use crate::{machine, overlay, processes, sys};

/// Each cached file takes a descriptor, so the cache is emptied when it has this many.
const MAX_CACHED: usize = 48;

/// How often a file could not be opened because we, or the machine, had no descriptor left.
static FAILED_OPENS: AtomicU64 = AtomicU64::new(0);

/// Tells whether descriptors have run out since it was made. A process may record many times.
pub struct DescriptorShortage {
    earlier_failures: u64,
}

impl DescriptorShortage {
    pub fn from_now() -> Self {
        Self { earlier_failures: FAILED_OPENS.load(Ordering::Relaxed) }
    }

    pub fn has_occurred(&self) -> bool {
        FAILED_OPENS.load(Ordering::Relaxed) > self.earlier_failures
    }
}

fn open(path: &Path, flags: i32) -> Option<File> {
    let count_failure = |error: &std::io::Error| {
        if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) {
            FAILED_OPENS.fetch_add(1, Ordering::Relaxed);
        }
    };
    OpenOptions::new().read(true).custom_flags(flags).open(path).inspect_err(count_failure).ok()
}

/// Finds mapped files, and caches the latest, since most programs map the same few.
pub struct FileFinder {
    cache: HashMap<Identity, Arc<RegularFile>>,
    reader: FileReader,
    shortage: DescriptorShortage,
    /// The vdso of 32-bit processes, once one of them could be read.
    vdso_32: Option<Bytes>,
}

/// The device, the inode and the path.
type Identity = ((u32, u32), u64, Vec<u8>);

impl FileFinder {
    pub fn new(copy_budget: usize) -> Self {
        let reader = FileReader::new(copy_budget);
        Self {
            cache: HashMap::default(),
            reader,
            shortage: DescriptorShortage::from_now(),
            vdso_32: None,
        }
    }

    /// All 64-bit processes have our own vdso. 32-bit ones share another, which is read from one of them.
    fn vdso(&mut self, mmap: &Mmap<'_>, lineage: &[u32]) -> Option<Bytes> {
        const LARGEST: u64 = 1 << 20;
        if mmap.start > u32::MAX.into() {
            return sys::own_vdso();
        }
        if self.vdso_32.is_none() {
            let mut bytes = vec![0; mmap.end.saturating_sub(mmap.start).min(LARGEST) as usize];
            let size = processes::read_memory(*lineage.first()?, mmap.start, &mut bytes);
            // The process may have started another program since.
            let is_vdso = size == bytes.len() && bytes.starts_with(b"\x7fELF\x01");
            self.vdso_32 = is_vdso.then(|| bytes.into());
        }
        self.vdso_32.clone()
    }

    /// See [`ringtap_unwinder::System::find_file`].
    pub fn find(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
        if *mmap.path == *b"[vdso]" {
            let vdso = self.vdso(mmap, lineage)?;
            let read = Box::new(|| Some(vdso));
            return Some(FoundFile { version: 0, read, read_others: reader(None) });
        }
        if mmap.inode == 0 {
            return None;
        }
        if self.cache.len() >= MAX_CACHED || self.shortage.has_occurred() {
            self.cache.clear();
        }
        let (file, metadata) = match self.cache.entry((mmap.device, mmap.inode, mmap.path.to_vec()))
        {
            // It may have been written to since it was found.
            Entry::Occupied(entry) => (Arc::clone(entry.get()), entry.get().fd.metadata().ok()?),
            Entry::Vacant(place) => {
                let file = place.insert(Arc::new(locate(mmap, lineage)?));
                (Arc::clone(file), file.metadata.clone())
            }
        };
        let pid = lineage.first().copied();
        let read_others = reader(pid);
        let is_memory = mmap.path.starts_with(b"/memfd:");
        let version = file_versions::version(&metadata);
        // No other mapping has a version with these upper bits, so no reading of the file is shared.
        let unique_version = || u128::from(machine::now()) << 64 | u128::from(version);
        if !is_memory && file.has_other_content(&metadata, mmap, time, pid) {
            let read = Box::new(|| None);
            return Some(FoundFile { version: unique_version(), read, read_others });
        }
        let has_changed = file_versions::version(&file.metadata) != version;
        let is_unsettled = !is_memory && file_versions::may_change_unseen(&metadata);
        let version = if is_unsettled { unique_version() } else { version.into() };
        let reader = self.reader.clone();
        let read = move || match file.open()? {
            file if is_memory => sys::map_file(&file),
            file => reader.read(&file, &metadata, has_changed),
        };
        Some(FoundFile { version, read: Box::new(read), read_others })
    }
}

/// Finds the file of `mmap`. `lineage` holds the pid of its process, and then those of its ancestors.
pub fn locate(mmap: &Mmap<'_>, lineage: &[u32]) -> Option<RegularFile> {
    candidates(mmap, lineage)
        .filter_map(|path| RegularFile::find(path, 0))
        .find(|file| file.is_mapped_by(mmap))
}

/// Makes a reader of related files, such as debug files. It tries each path both in the root of
/// `pid` and in ours.
fn reader(pid: Option<u32>) -> ReadFiles {
    Arc::new(move |path: &Path| {
        let in_root =
            pid.zip(path.strip_prefix("/").ok()).map(|(pid, path)| root_of(pid).join(path));
        let mut files: Vec<_> = in_root
            .into_iter()
            .chain([path.to_owned()])
            .filter_map(|path| RegularFile::find(path, 0))
            .collect();
        files.dedup_by_key(|file| (file.metadata.dev(), file.metadata.ino()));
        files.iter().filter_map(|file| sys::map_file(&file.open()?)).collect()
    })
}

/// The process's root directory, in its own mount namespace.
pub fn root_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

/// Opens `path` with `O_PATH`. Unlike a real open, that cannot block, and has no effect on a device
/// or a pipe that has taken a file's place.
pub fn open_path(path: impl AsRef<Path>, flags: i32) -> Option<File> {
    open(path.as_ref(), libc::O_PATH | flags)
}

/// A path that leads to what `fd` refers to, even if that has been moved or deleted.
pub fn fd_path(fd: &File) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// An `O_PATH` descriptor that is known to refer to a regular file, which is safe to open.
pub struct RegularFile {
    fd: File,
    pub metadata: Metadata,
}

impl RegularFile {
    pub fn find(path: impl AsRef<Path>, flags: i32) -> Option<Self> {
        let fd = open_path(path, flags)?;
        let metadata = fd.metadata().ok().filter(Metadata::is_file)?;
        Some(Self { fd, metadata })
    }

    /// Opens the file for reading. It fails rather than wait for another process's lease.
    pub fn open(&self) -> Option<File> {
        open(&fd_path(&self.fd), libc::O_NONBLOCK)
    }

    fn file_system(&self) -> Option<u32> {
        Some(fstatfs(&self.fd).ok()?.filesystem_type().0 as u32)
    }

    fn is_mapped_by(&self, mmap: &Mmap<'_>) -> bool {
        const BTRFS: u32 = 0x9123_683e;
        const BCACHEFS: u32 = 0xca45_1a4e;
        let inode = self.metadata.ino();
        if (self.metadata.dev(), inode) == (libc::makedev(mmap.device.0, mmap.device.1), mmap.inode)
        {
            return true;
        }
        // On these, `stat` gives a device of its own to each subvolume or layer.
        match self.file_system() {
            Some(BTRFS | BCACHEFS) => inode == mmap.inode,
            Some(overlay::MAGIC) => {
                let backing_inode = || overlay::backing_inode(&self.open()?);
                [inode, overlay::without_layer(inode)].contains(&mmap.inode)
                    || backing_inode() == Some((mmap.device, mmap.inode))
            }
            _ => false,
        }
    }

    /// Whether the file, whose present state is `metadata`, no longer holds what `pid` mapped at
    /// `time`. That is `u64::MAX` for a mapping that procfs has just listed.
    fn has_other_content(
        &self,
        metadata: &Metadata,
        mmap: &Mmap<'_>,
        time: u64,
        pid: Option<u32>,
    ) -> bool {
        if time != u64::MAX {
            let has_exited = || pid.is_some_and(|pid| !processes::is_running(pid));
            return file_versions::was_rewritten_after(metadata, time, has_exited);
        }
        let Some(pid) = pid.filter(|_| self.file_system() == Some(overlay::MAGIC)) else {
            return false;
        };
        file_versions::age(metadata.ctime(), metadata.ctime_nsec()) < processes::age(pid)
            && self.open().is_some_and(|file| overlay::differs_from_memory(&file, mmap, pid))
    }
}

/// Paths that may lead to the file, the cheapest first.
fn candidates(mmap: &Mmap<'_>, lineage: &[u32]) -> impl Iterator<Item = PathBuf> {
    let path = Path::new(OsStr::from_bytes(&mmap.path));
    let relative = path.strip_prefix("/").unwrap_or(path);
    let in_root = move |pid: &u32| root_of(*pid).join(relative);
    let (own, ancestors) = lineage.split_at(lineage.len().min(1));
    let deleted = own.iter().flat_map(|pid| {
        let open_files =
            std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        // These still lead to a file that has been deleted. `map_files` needs privilege.
        let mapped = format!("/proc/{pid}/map_files/{:x}-{:x}", mmap.start, mmap.end);
        [mapped.into(), format!("/proc/{pid}/exe").into()]
            .into_iter()
            .chain(open_files.take(1024).map(|it| it.path()))
    });
    let in_overlays = lineage.iter().take(2).map(u32::to_string).chain(["self".to_owned()]);
    let in_overlays = in_overlays.flat_map(move |process| overlay::mounted_paths(&process, path));
    own.iter()
        .map(in_root)
        .chain([path.to_owned()])
        .chain(deleted)
        .chain(ancestors.iter().map(in_root))
        .chain(in_overlays)
}
