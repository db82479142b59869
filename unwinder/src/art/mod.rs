//! Android's runtime: the methods that it interprets, and those that it compiles as it goes.

mod changes;
mod code_cache;
pub mod descriptor;
pub mod dex;
pub mod dex_files;

use std::sync::{Arc, Mutex};

use object::{Object, ObjectSymbol};
use ringtap_proto::{Frame, Image, Shared};

use self::changes::ChangeLog;
pub use self::changes::Poller;
use self::code_cache::{CodeCache, Method};
use self::descriptor::Descriptor;
use self::dex_files::DexFiles;
pub use self::dex_files::Library;
use crate::address_space::Region;
use crate::image::Code;
use crate::joiner::EVIDENCE_NS;
use crate::system::Inspector;

/// After this many failures to read the list, only a later sample is worth another try.
const MAX_TRIES: u32 = 4;

/// The runtime of one process, as it was at the time that it has been brought to.
pub struct Art {
    pid: u32,
    libart: Region,
    inspector: Arc<dyn Inspector>,
    poller: Poller,
    /// They are looked up when the process is first sampled.
    lists: Option<Option<Lists>>,
    time: u64,
    /// Up to when `code_cache` is known, and when the dex files were last listed.
    known_until: u64,
    dex_read_at: u64,
    /// How many readings of the code cache's list have failed in a row, and when the last did.
    failures: (u32, u64),
    image: Shared<Image>,
    code_cache: CodeCache,
    pub dex_files: DexFiles,
}

struct Lists {
    compiled: Arc<Mutex<ChangeLog>>,
    dex: Descriptor,
}

impl Art {
    pub fn new(
        pid: u32,
        libart: Region,
        inspector: Arc<dyn Inspector>,
        poller: Poller,
        library: Library,
    ) -> Self {
        Self {
            pid,
            libart,
            inspector,
            poller,
            lists: None,
            time: 0,
            known_until: 0,
            dex_read_at: 0,
            failures: (0, 0),
            image: Shared::new(Image::generated_by_art(pid)),
            code_cache: CodeCache::default(),
            dex_files: DexFiles::new(pid, library),
        }
    }

    /// It can also go back, as far as a sample waits to be joined. Samples come in batches, so one
    /// reading serves all of a batch.
    pub fn go_to(&mut self, time: u64) {
        self.time = time;
        let find = || find_lists(self.pid, &self.libart, &self.inspector);
        let Some(lists) = self.lists.get_or_insert_with(find) else { return };
        if time >= self.dex_read_at {
            self.dex_read_at = self.inspector.now();
            let entries = lists.dex.changed_entries(&*self.inspector);
            entries.iter().for_each(|entries| self.dex_files.update(entries));
        }
        let (failures, failed_at) = self.failures;
        if time > self.known_until && (failures < MAX_TRIES || time > failed_at) {
            let (changes, known_until) = self.poller.take_changes(&lists.compiled, time);
            changes.into_iter().for_each(|it| self.code_cache.apply(it, &self.image.path));
            self.code_cache.forget_freed_before(time.saturating_sub(2 * EVIDENCE_NS));
            self.known_until = known_until;
            self.failures = if time > known_until {
                (failures.saturating_add(1), self.inspector.now())
            } else {
                (0, 0)
            };
        }
    }

    fn method(&self, address: u64) -> Option<&Method> {
        self.code_cache.method(address, self.time).filter(|_| self.time <= self.known_until)
    }

    /// The file that describes the compiled method at `address`.
    pub fn code(&self, address: u64) -> Option<&Code> {
        Some(&self.method(address)?.code)
    }

    /// The frame at an address of the code cache or else of a dex file, with an id for its method.
    pub fn frame(&mut self, address: u64, is_compiled: bool) -> Option<(u64, Frame)> {
        let frame = if is_compiled {
            Frame::generated(
                address,
                self.image.clone(),
                self.method(address).map(|it| it.function.clone()),
            )
        } else {
            self.dex_files.frame(&*self.inspector, address)?
        };
        Some((frame.function.as_ref().map_or(self.image.id(), Shared::id), frame))
    }
}

fn find_lists(pid: u32, libart: &Region, inspector: &Arc<dyn Inspector>) -> Option<Lists> {
    let Region { mapping, code } = libart;
    let object = code.elf().filter(|elf| elf.arch.is_some())?.object()?;
    let find = |name: &str| {
        let symbol = object.dynamic_symbols().find(|it| it.name() == Ok(name))?;
        Some(Descriptor::new(
            pid,
            symbol.address().wrapping_sub(mapping.image_start).wrapping_add(mapping.start),
        ))
    };
    let compiled = ChangeLog::new(find("__jit_debug_descriptor")?, Arc::clone(inspector));
    Some(Lists { compiled: Arc::new(Mutex::new(compiled)), dex: find("__dex_debug_descriptor")? })
}
