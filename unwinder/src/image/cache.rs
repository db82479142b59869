use std::sync::Arc;

use foldhash::HashMap;
use ringtap_proto::record::Mmap;

use super::{Code, Content};
use crate::system::FoundFile;

/// How many images that no process maps are kept, in case one does again.
const MAX_UNUSED: usize = 256;

/// The images in use, and some that were.
#[derive(Default)]
pub struct Images {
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
        let code = Arc::new(match found {
            None if is_memory(mmap) => Code::with_content(key.path.clone(), Content::Generated),
            found => Code::new(key.path.clone(), found.and_then(|file| (file.read)())),
        });
        if self.entries.len() >= self.survivors + MAX_UNUSED {
            self.entries.retain(|_, entry| Arc::strong_count(&entry.code) > 1);
            self.survivors = self.entries.len();
        }
        self.entries.insert(key, Entry { version, code: Arc::clone(&code) });
        code
    }
}

/// Whether there was never a file on a disk behind the mapping.
fn is_memory(mmap: &Mmap<'_>) -> bool {
    let prefixes = ["/memfd:", "/dev/", "/SYSV", "/anon_hugepage"];
    mmap.inode == 0 || prefixes.iter().any(|prefix| mmap.path.starts_with(prefix.as_bytes()))
}
