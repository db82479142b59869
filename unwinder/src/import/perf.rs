//! The images of perf's recordings, which hold no names.
//!
//! A file is taken for an image if it has the recorded build id. But perf lists those only for
//! files with a leaf in them, and for none in a pipe or with `-z`. Without one, it must be the very
//! file that was mapped: on the same machine, with the same inode, and not written to since.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::perf_data::Listing;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Header, Image, ImageKind, Shared};

use super::{Host, place};
use crate::address_space::Region;
use crate::image::{Code, Content, Elf, Search, is_build};
use crate::system::GrowingFile;

const VDSO: &str = "[vdso]";
/// A 32-bit process has another vdso, under the same name in its records.
const VDSO_32: &str = "[vdso32]";

pub struct FoundImages {
    listings: HashMap<String, Listing>,
    search: Search,
    host: Arc<dyn Host>,
    is_same_machine: bool,
    is_same_kernel: bool,
    /// By path, inode, and the build id in the record.
    codes: HashMap<(String, u64, Vec<u8>), Arc<Code>>,
    /// By path: the inode to which the listed build id was found to belong.
    listed_inodes: HashMap<String, u64>,
}

/// Whether there was never a file on a disk behind a mapping with this name.
fn is_memory(path: &str) -> bool {
    let prefixes =
        ["//anon", "/memfd:", "/dev/zero", "/SYSV", "/anon_hugepage", "[heap", "[stack", "[anon"];
    path.is_empty() || prefixes.iter().any(|prefix| path.starts_with(prefix))
}

impl FoundImages {
    pub fn new(
        header: &Header,
        listings: HashMap<String, Listing>,
        search: Search,
        host: Arc<dyn Host>,
    ) -> Self {
        let (identity, (codes, listed_inodes)) = (host.identity(), Default::default());
        let (is_same_machine, is_same_kernel) =
            (identity.may_have_made(header), identity.runs_kernel_of(header));
        Self { listings, search, host, is_same_machine, is_same_kernel, codes, listed_inodes }
    }

    pub fn region(&mut self, mmap: &Mmap<'_>) -> Region {
        let path = match String::from_utf8_lossy(&mmap.path) {
            path if path == VDSO && mmap.start <= u32::MAX.into() => VDSO_32.to_owned(),
            path => path.strip_suffix(" (deleted)").unwrap_or(&path).to_owned(),
        };
        let key = (path, mmap.inode, mmap.build_id.clone());
        let code = self.codes.get(&key).cloned().unwrap_or_else(|| {
            let code = Arc::new(self.code(&key.0, mmap));
            self.codes.insert(key, Arc::clone(&code));
            code
        });
        place(&code, mmap)
    }

    fn code(&mut self, path: &str, mmap: &Mmap<'_>) -> Code {
        let build_id = self.build_id(path, mmap);
        let content = match self.find(path, &build_id, mmap.inode) {
            Some(elf) => Content::Elf(elf),
            None if build_id.is_empty() && is_memory(path) => Content::Generated(None),
            None if path.starts_with('[') => Content::Foreign,
            None => Content::Unreadable,
        };
        let (kind, build_id) = match &content {
            Content::Elf(elf) => (ImageKind::Elf, elf.build_id.clone()),
            _ => (ImageKind::Opaque, build_id),
        };
        let image = Shared::new(Image { path: path.to_owned(), build_id, kind });
        Code::of_image(image, content, Some(self.search.clone()))
    }

    /// perf lists one for each path, which cannot be that of two different files there.
    fn build_id(&mut self, path: &str, mmap: &Mmap<'_>) -> Vec<u8> {
        let Some(listing) = self.listings.get(path).filter(|_| mmap.build_id.is_empty()) else {
            return mmap.build_id.clone();
        };
        let first = *self.listed_inodes.entry(path.to_owned()).or_insert(mmap.inode);
        if first == mmap.inode { listing.build_id.clone() } else { Vec::new() }
    }

    fn find(&self, name: &str, build_id: &[u8], inode: u64) -> Option<Elf> {
        let (host, path, is_vdso) = (&self.host, Path::new(name), name.starts_with("[vdso"));
        let is_file = name.starts_with('/') && !is_memory(name);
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
            host.note_change(path);
        }
        found
    }

    /// A perf map, jitdump or marker file. Nothing identifies those, so one from another machine
    /// must be under a root that the user has named.
    pub fn note(&self, path: &str) -> Option<GrowingFile> {
        let relative = path.trim_start_matches('/');
        let roots = self.search.paths.roots.iter().map(|root| root.as_path());
        let mut roots = roots.chain(self.is_same_machine.then_some(Path::new("/")));
        Some(Box::new(Cursor::new(roots.find_map(|root| self.host.read(&root.join(relative)))?)))
    }
}
