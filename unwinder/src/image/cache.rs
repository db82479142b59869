use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::record::Mmap;

use super::debug_file::Search;
use super::{Code, Content, SymbolPaths};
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
}

impl Images {
    pub fn new(symbol_paths: Arc<SymbolPaths>) -> Self {
        Self { symbol_paths, entries: HashMap::default(), survivors: 0 }
    }

    /// The image behind `mmap`. If its file cannot be found now, an earlier reading stands.
    pub fn get(&mut self, mmap: &Mmap<'_>, found: Option<FoundFile>) -> Arc<Code> {
        let path = mmap.path.strip_suffix(b" (deleted)").unwrap_or(&mmap.path);
        let path = String::from_utf8_lossy(path).into_owned();
        let key = Key { device: mmap.device, inode: mmap.inode, path };
        let version = found.as_ref().map(|file| file.version);
        if let Some(entry) = self.entries.get(&key)
            && (version.is_none() || version == entry.version)
        {
            return Arc::clone(&entry.code);
        }
        let (data, read_others) = found.map(|file| ((file.read)(), file.read_others)).unzip();
        let content = match Content::of_file(data.flatten()) {
            Content::Elf(elf) => Content::Elf(elf),
            _ if is_the_kernels(mmap) => Content::Foreign,
            _ if is_memory(mmap) => Content::Generated(None),
            content => content,
        };
        let search = read_others.map(|read| Search { paths: Arc::clone(&self.symbol_paths), read });
        let code = Arc::new(Code { search, ..Code::new(key.path.clone(), content) });
        if self.entries.len() >= self.survivors + MAX_UNUSED {
            self.entries.retain(|_, entry| Arc::strong_count(&entry.code) > 1);
            self.survivors = self.entries.len();
        }
        self.entries.insert(key, Entry { version, code: Arc::clone(&code) });
        code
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
