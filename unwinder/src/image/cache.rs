use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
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
    /// The file, if it may be one.
    archive: Bytes,
    /// The members that have been mapped, and where each is in the archive.
    members: Vec<(Range<u64>, Arc<Code>)>,
}

impl Entry {
    fn member_at(&mut self, offset: u64) -> Option<&(Range<u64>, Arc<Code>)> {
        if let Some(index) = self.members.iter().position(|it| it.0.contains(&offset)) {
            return self.members.get(index);
        }
        let member = apk::member_at(&self.archive, offset)?;
        let code = Code::new(
            member.path_in(&self.code.image.path),
            Content::of_file(member.content(&self.archive)),
        );
        let code = Code { search: self.code.search.clone(), ..code };
        self.members.push((member.range, Arc::new(code)));
        self.members.last()
    }

    fn region(&mut self, mmap: &Mmap<'_>) -> Region {
        match self.member_at(mmap.file_offset) {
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
        if let Some(entry) = self.entries.get_mut(&key)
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
        let archive = data.filter(|_| matches!(content, Content::Foreign)).unwrap_or_default();
        let code = Arc::new(Code { search, ..Code::new(key.path.clone(), content) });
        let entry = Entry { version, code, archive, members: Vec::new() };
        if self.entries.len() >= self.survivors + MAX_UNUSED {
            self.entries.retain(|_, entry| entry.is_used());
            self.survivors = self.entries.len();
        }
        self.entries.entry(key).insert_entry(entry).into_mut().region(mmap)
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
