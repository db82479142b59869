//! The modules of mapped files, so that each is parsed once for all processes.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use ringtap_proto::record::Mmap;
use ringtap_proto::{Image, Shared};

use crate::address_space::Region;
use crate::elf::{DebugFileSearch, Elf, SymbolPaths, apk};
use crate::module::{Content, Module};
use crate::system::FoundFile;

/// How many modules that no process maps are kept, in case one does again.
const MAX_UNUSED: usize = 256;

/// The modules in use, and some that were.
pub struct ModuleCache {
    symbol_paths: Arc<SymbolPaths>,
    entries: HashMap<Key, Entry>,
    /// The paths of the entries, so that a file with a new one need not be compared with them all.
    paths: HashSet<String>,
    entries_after_sweep: usize,
}

/// Holding a file keeps its inode's number from being reused. The path only tells apart the
/// subvolumes of one btrfs, which share both the device and inode numbers.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    device: (u32, u32),
    inode: u64,
    path: String,
    /// If the record has that instead of the device and the inode.
    build_id: Vec<u8>,
    /// The vdso of 32-bit processes has the same name as that of 64-bit ones.
    is_32_bit_vdso: bool,
}

struct Entry {
    version: Option<u128>,
    /// Whether the file has had another version before.
    has_changed: bool,
    module: Arc<Module>,
    /// The file, if it may be an archive.
    archive: Bytes,
    /// The members that have been mapped, and where each is in the archive.
    members: Vec<(Range<u64>, Arc<Module>)>,
}

impl Entry {
    fn member_at(&mut self, offset: u64) -> Option<&(Range<u64>, Arc<Module>)> {
        if let Some(index) = self.members.iter().position(|it| it.0.contains(&offset)) {
            return self.members.get(index);
        }
        let member = apk::member_at(&self.archive, offset)?;
        let content = Content::of_file(member.content(&self.archive));
        let mut module = Module::new(member.path_in(&self.module.image.path), content);
        module.search.clone_from(&self.module.search);
        self.members.push((member.range, Arc::new(module)));
        self.members.last()
    }

    fn region(&mut self, mmap: &Mmap<'_>) -> Region {
        match self.member_at(mmap.file_offset) {
            Some((range, module)) => Region::new(
                module,
                &Mmap { file_offset: mmap.file_offset - range.start, ..mmap.clone() },
            ),
            None => Region::new(&self.module, mmap),
        }
    }

    fn is_used(&self) -> bool {
        self.members
            .iter()
            .map(|member| &member.1)
            .chain([&self.module])
            .any(|module| Arc::strong_count(module) > 1)
    }
}

impl ModuleCache {
    pub fn new(symbol_paths: Arc<SymbolPaths>) -> Self {
        Self {
            symbol_paths,
            entries: HashMap::default(),
            paths: HashSet::default(),
            entries_after_sweep: 0,
        }
    }

    /// What `mmap` shows. If its file cannot be found now, an earlier reading stands, unless the
    /// file is one that gets overwritten.
    pub fn region(&mut self, mmap: &Mmap<'_>, found: Option<FoundFile>) -> Region {
        let path = mmap.plain_path();
        let path = String::from_utf8_lossy(path).into_owned();
        let is_32_bit_vdso = path == "[vdso]" && mmap.start <= u32::MAX.into();
        let (device, inode, build_id) = (mmap.device, mmap.inode, mmap.build_id.clone());
        let key = Key { device, inode, path, build_id, is_32_bit_vdso };
        let version = found.as_ref().map(|file| file.version);
        if let Some(entry) = self.entries.get_mut(&key)
            && (version == entry.version || version.is_none() && !entry.has_changed)
        {
            return entry.region(mmap);
        }
        let (data, read_others) = found.map(|file| ((file.read)(), file.read_others)).unzip();
        let data = data.flatten();
        let content = match Content::of_file(data.clone()) {
            Content::Elf(elf) => Content::Elf(elf),
            _ if mmap.build_id.is_empty() && is_memory(&key.path) => Content::Generated(None),
            // The kernel's own, such as `[vsyscall]`.
            _ if key.path.starts_with('[') => Content::Foreign,
            content => content,
        };
        let search =
            read_others.map(|read| DebugFileSearch { paths: Arc::clone(&self.symbol_paths), read });
        let archive = data.filter(|_| matches!(content, Content::Foreign)).unwrap_or_default();
        let mut module = Module::with_build_id(key.path.clone(), &mmap.build_id, content);
        module.search = search;
        if self.paths.contains(&key.path) && self.is_build_id_ambiguous(&module) {
            let (path, kind) = (key.path.clone(), module.image.kind);
            module.image = Shared::new(Image { path, build_id: Vec::new(), kind });
        }
        let module = Arc::new(module);
        let has_changed =
            self.entries.get(&key).is_some_and(|it| it.has_changed || it.version.is_some());
        let entry = Entry { version, has_changed, module, archive, members: Vec::new() };
        // A sweep visits every entry, so the more there are, the rarer it must be.
        let room = MAX_UNUSED.max(self.entries_after_sweep / 8);
        if self.entries.len() >= self.entries_after_sweep + room {
            self.entries.retain(|_, entry| entry.is_used());
            self.paths = self.entries.keys().map(|key| key.path.clone()).collect();
            self.entries_after_sweep = self.entries.len();
        }
        self.paths.insert(key.path.clone());
        self.entries.entry(key).insert_entry(entry).into_mut().region(mmap)
    }

    /// Whether a file with other symbols has had the same path and build id. GNU ld leaves symbols
    /// out of the build id, but profiles keep one table of them for each path and build id.
    fn is_build_id_ambiguous(&self, module: &Module) -> bool {
        let Content::Elf(elf) = &module.content else { return false };
        let names = |elf: &Elf| elf.section(".strtab").map(|section| section.data);
        self.entries.values().any(|Entry { module: earlier, .. }| match &earlier.content {
            Content::Elf(other)
                if other.build_id == elf.build_id && earlier.image.path == module.image.path =>
            {
                earlier.image.build_id.is_empty()
                    || names(other).zip(names(elf)).is_some_and(|(its, own)| its != own)
            }
            _ => false,
        })
    }
}

/// Whether a mapping with this name has never had a file on a disk behind it.
fn is_memory(path: &str) -> bool {
    let prefixes =
        ["//anon", "[anon", "[heap", "[stack", "/memfd:", "/dev/", "/SYSV", "/anon_hugepage"];
    path.is_empty() || prefixes.iter().any(|prefix| path.starts_with(prefix))
}
