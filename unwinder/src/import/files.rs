//! The files that a recording refers to, as far as they can be found on this machine.
//!
//! A file is taken for a mapping if it has the recorded build id. But perf lists those only for
//! files with a leaf in them, and for none in a pipe or with `-z`. Without one, it must be the very
//! file that was mapped: on the same machine, with the same inode, and not written to since.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::{Dialect, Listing};
use ringtap_proto::record::Mmap;
use ringtap_proto::{Header, Image};

use super::host::Host;
use super::rejected::RejectedFiles;
use crate::elf::{DebugFileSearch, Elf, is_build};
use crate::system::{FoundFile, GrowingFile, System};

const VDSO: &str = "[vdso]";
/// A 32-bit process has another vdso, under the same name in its records.
const VDSO_32: &str = "[vdso32]";

/// The [`System`] of a finished recording. None of its processes can be asked anything.
pub struct RecordedSystem(Arc<Finder>);

struct Finder {
    dialect: Dialect,
    search: DebugFileSearch,
    host: Arc<dyn Host>,
    rejected: Arc<RejectedFiles>,
    is_same_machine: bool,
    is_same_kernel: bool,
}

impl RecordedSystem {
    pub fn new(
        header: &Header,
        dialect: Dialect,
        search: DebugFileSearch,
        host: Arc<dyn Host>,
        rejected: Arc<RejectedFiles>,
    ) -> Self {
        let identity = host.identity();
        let is_same_machine = identity.may_have_made(header);
        let is_same_kernel = identity.runs_kernel_of(header);
        Self(Arc::new(Finder { dialect, search, host, rejected, is_same_machine, is_same_kernel }))
    }
}

impl System for RecordedSystem {
    fn find_file(&mut self, mmap: &Mmap<'_>, _: u64, _: &[u32]) -> Option<FoundFile> {
        let (finder, read_others) = (Arc::clone(&self.0), Arc::clone(&self.0.search.read));
        let path = String::from_utf8_lossy(mmap.plain_path()).into_owned();
        let (build_id, inode) = (mmap.build_id.clone(), mmap.inode);
        let read = Box::new(move || Some(finder.find(&path, &build_id, inode)?.data));
        Some(FoundFile { version: 0, read, read_others })
    }

    fn follow_file(&mut self, mmap: &Mmap<'_>, _: &[u32]) -> Option<GrowingFile> {
        self.0.jit_file(&String::from_utf8_lossy(mmap.plain_path()))
    }

    /// simpleperf stores the names from a process's map in its recording.
    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile> {
        (self.0.dialect == Dialect::Perf).then(|| self.0.jit_file(&Image::generated(pid).path))?
    }

    fn is_live(&self) -> bool {
        false
    }
}

impl Finder {
    fn find(&self, name: &str, build_id: &[u8], inode: u64) -> Option<Elf> {
        let (host, path, is_vdso) = (&self.host, Path::new(name), name.starts_with("[vdso"));
        let is_file = name.starts_with('/') && !name.starts_with("//");
        let present = match name {
            VDSO => host.vdso(),
            _ => is_file.then(|| host.read(path)).flatten(),
        };
        let present = present.and_then(Elf::parse);
        let has_other = is_file && self.is_same_machine && present.is_some();
        let found = if build_id.is_empty() {
            present.filter(|_| match name {
                VDSO => self.is_same_kernel,
                _ => self.is_same_machine && host.is_unchanged(path, inode),
            })
        } else {
            let fits = |elf: &Elf| is_build(&elf.build_id, build_id);
            let cached = || host.cached(build_id, if is_vdso { "vdso" } else { "elf" });
            let elsewhere = || self.search.copy_of(name, build_id);
            present
                .filter(fits)
                .or_else(|| cached().and_then(Elf::parse).filter(fits))
                .or_else(elsewhere)
        };
        if found.is_none() && has_other {
            self.rejected.add(name);
        }
        found
    }

    /// A perf map, jitdump or marker file. Nothing identifies those, so one from another machine
    /// must be under a root that the user has named.
    fn jit_file(&self, path: &str) -> Option<GrowingFile> {
        // For a phone's recording, the reader of files knows those that were pulled with it.
        if self.dialect == Dialect::Simpleperf {
            return Some(Box::new(Cursor::new((self.search.read)(Path::new(path)).pop()?)));
        }
        let relative = path.trim_start_matches('/');
        let roots = self.search.paths.roots.iter().map(|root| root.as_path());
        let mut roots = roots.chain(self.is_same_machine.then_some(Path::new("/")));
        Some(Box::new(Cursor::new(roots.find_map(|root| self.host.read(&root.join(relative)))?)))
    }
}

/// What perf says about the files of mappings elsewhere than in their records.
pub struct ListedBuildIds {
    listings: HashMap<String, Listing>,
    /// By path: the inode to which the listed build id was found to belong.
    inodes: HashMap<String, u64>,
}

impl ListedBuildIds {
    pub fn new(listings: HashMap<String, Listing>) -> Self {
        Self { listings, inodes: HashMap::default() }
    }

    /// Gives `mmap` all that identifies its file. perf lists one build id for each path, which cannot
    /// be that of two different files there.
    pub fn complete(&mut self, mmap: &mut Mmap<'_>) {
        if *mmap.path == *VDSO.as_bytes() && mmap.start <= u32::MAX.into() {
            mmap.path = VDSO_32.as_bytes().into();
        }
        let path = String::from_utf8_lossy(mmap.plain_path());
        if let Some(listing) = self.listings.get(&*path).filter(|_| mmap.build_id.is_empty())
            && *self.inodes.entry(path.into_owned()).or_insert(mmap.inode) == mmap.inode
        {
            mmap.build_id.clone_from(&listing.build_id);
        }
    }
}
