use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::record::Mmap;

use super::debug_file::Search;
use super::{Code, Content, SymbolPaths, apk};
use crate::address_space::Region;
use crate::system::FoundFile;

/// How many images that no process maps are kept, in case one does again.
const MAX_UNUSED: usize = 256;

/// The images in use, and some that were.
pub struct Images {
    symbol_paths: Arc<SymbolPaths>,
    entries: HashMap<Key, Entry>,
    /// How many entries the last sweep left.
    survivors: usize,
}

/// Holding a file keeps its inode's number from being reused. The path only tells apart the
/// subvolumes of one btrfs, which share both the device and inode numbers.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    device: (u32, u32),
    inode: u64,
    path: String,
}

struct Entry {
    version: Option<u128>,
    code: Arc<Code>,
    /// The libraries in an APK, and where each is in it.
    members: Vec<(Range<u64>, Arc<Code>)>,
}

impl Entry {
    fn region(&self, mmap: &Mmap<'_>) -> Region {
        match self.members.iter().find(|member| member.0.contains(&mmap.file_offset)) {
            Some((range, code)) => {
                code.region(&Mmap { file_offset: mmap.file_offset - range.start, ..mmap.clone() })
            }
            None => self.code.region(mmap),
        }
    }

    fn is_used(&self) -> bool {
        self.members
            .iter()
            .map(|member| &member.1)
            .chain([&self.code])
            .any(|code| Arc::strong_count(code) > 1)
    }
}

impl Images {
    pub fn new(symbol_paths: Arc<SymbolPaths>) -> Self {
        Self { symbol_paths, entries: HashMap::default(), survivors: 0 }
    }

    /// What `mmap` shows. If its file cannot be found now, an earlier reading stands.
    pub fn get(&mut self, mmap: &Mmap<'_>, found: Option<FoundFile>) -> Region {
        let path = mmap.plain_path();
        let path = String::from_utf8_lossy(path).into_owned();
        let key = Key { device: mmap.device, inode: mmap.inode, path };
        let version = found.as_ref().map(|file| file.version);
        if let Some(entry) = self.entries.get(&key)
            && (version.is_none() || version == entry.version)
        {
            return entry.region(mmap);
        }
        let (data, read_others) = found.map(|file| ((file.read)(), file.read_others)).unzip();
        let data = data.flatten();
        let content = match Content::of_file(data.clone()) {
            Content::Elf(elf) => Content::Elf(elf),
            _ if is_the_kernels(mmap) => Content::Foreign,
            _ if is_memory(mmap) => Content::Generated(None),
            content => content,
        };
        let search = read_others.map(|read| Search { paths: Arc::clone(&self.symbol_paths), read });
        let new = |path: String, content: Content| {
            Arc::new(Code { search: search.clone(), ..Code::new(path, content) })
        };
        let data = data.unwrap_or_default();
        let libraries = apk::members(&data).into_iter().filter(|it| it.name.ends_with(".so"));
        let members = libraries.map(|it| {
            (it.range.clone(), new(it.path_in(&key.path), Content::of_file(it.content(&data))))
        });
        let entry =
            Entry { version, members: members.collect(), code: new(key.path.clone(), content) };
        if self.entries.len() >= self.survivors + MAX_UNUSED {
            self.entries.retain(|_, entry| entry.is_used());
            self.survivors = self.entries.len();
        }
        self.entries.entry(key).insert_entry(entry).get().region(mmap)
    }
}

fn is_the_kernels(mmap: &Mmap<'_>) -> bool {
    [&b"[vdso]"[..], b"[vsyscall]", b"[vectors]", b"[sigpage]", b"[uprobes]"].contains(&&*mmap.path)
}

/// Whether there was never a file on a disk behind the mapping.
fn is_memory(mmap: &Mmap<'_>) -> bool {
    let prefixes = ["/memfd:", "/dev/", "/SYSV", "/anon_hugepage"];
    mmap.inode == 0 || prefixes.iter().any(|prefix| mmap.path.starts_with(prefix.as_bytes()))
}
