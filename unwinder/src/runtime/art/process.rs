//! ART in one process, through the two lists that it keeps for debuggers.

use std::sync::{Arc, Mutex};

use object::{Object, ObjectSymbol};
use ringtap_proto::{Frame, Image, Line, Mapping, Shared};

use super::changes::{self, ChangeLog};
use super::code_cache::{CodeCache, Method};
use super::descriptor::Descriptor;
use super::dex_files::DexFiles;
use crate::module::Module;
use crate::runtime::interface::RuntimeProcess;
use crate::symbols::java;
use crate::system::Inspector;

/// After this many failures to read the list of compiled code, only a sample that is later than the
/// last failure is worth another try.
const MAX_TRIES: u32 = 4;
/// How long a freed method is remembered: as far as [`RuntimeProcess::seek`] may go back.
const FREED_CODE_KEPT_NS: u64 = 2_000_000_000;

pub struct ArtProcess {
    pid: u32,
    libart: (Shared<Mapping>, Arc<Module>),
    inspector: Arc<dyn Inspector>,
    /// They are looked up when the process is first sampled, and may not be found.
    lists: Option<Option<Lists>>,
    /// The time of the last seek.
    time: u64,
    code_cache: CodeCache,
    /// The time up to which `code_cache` has every change.
    known_until: u64,
    /// How many readings of the list of compiled code have failed in a row.
    failures: u32,
    last_failed_at: u64,
    /// The image of all frames in the code cache.
    jit_image: Shared<Image>,
    dex_files: DexFiles,
    dex_files_read_at: u64,
}

struct Lists {
    compiled: Arc<Mutex<ChangeLog>>,
    dex: Descriptor,
}

impl ArtProcess {
    pub fn new(
        pid: u32,
        mapping: Shared<Mapping>,
        libart: Arc<Module>,
        inspector: Arc<dyn Inspector>,
    ) -> Self {
        Self {
            pid,
            libart: (mapping, libart),
            inspector,
            lists: None,
            time: 0,
            code_cache: CodeCache::default(),
            known_until: 0,
            failures: 0,
            last_failed_at: 0,
            jit_image: Shared::new(Image::generated_by_art(pid)),
            dex_files: DexFiles::new(pid),
            dex_files_read_at: 0,
        }
    }

    fn find_lists(&self) -> Option<Lists> {
        let (mapping, module) = &self.libart;
        let (isa, object) = (module.elf()?.isa?, module.elf()?.object()?);
        let find = |name: &[u8]| {
            let symbol = object.dynamic_symbols().find(|it| it.name_bytes() == Ok(name))?;
            let offset = symbol.address().wrapping_sub(mapping.image_start);
            Some(Descriptor::new(self.pid, isa, mapping.start.wrapping_add(offset)))
        };
        let compiled = ChangeLog::new(find(b"__jit_debug_descriptor")?, self.inspector.clone());
        let dex = find(b"__dex_debug_descriptor")?;
        Some(Lists { compiled: Arc::new(Mutex::new(compiled)), dex })
    }

    fn method(&self, address: u64) -> Option<&Method> {
        self.code_cache.method(address, self.time).filter(|_| self.time <= self.known_until)
    }
}

impl RuntimeProcess for ArtProcess {
    /// Samples come in batches, so one reading of the lists serves all samples of a batch.
    fn seek(&mut self, time: u64) {
        self.time = time;
        if self.lists.is_none() {
            self.lists = Some(self.find_lists());
        }
        let Some(Some(lists)) = &mut self.lists else { return };
        if time >= self.dex_files_read_at {
            self.dex_files_read_at = self.inspector.now();
            if let Some(entries) = lists.dex.changed_entries(&*self.inspector) {
                self.dex_files.update(&entries);
            }
        }
        let is_worth_trying = self.failures < MAX_TRIES || time > self.last_failed_at;
        if time > self.known_until && is_worth_trying {
            let (changes, known_until) = changes::take(&lists.compiled, time);
            for change in changes {
                self.code_cache.apply(change, &self.jit_image.path);
            }
            self.code_cache.forget_freed_before(time.saturating_sub(FREED_CODE_KEPT_NS));
            self.known_until = known_until;
            if time > known_until {
                self.failures = self.failures.saturating_add(1);
                self.last_failed_at = self.inspector.now();
            } else {
                self.failures = 0;
            }
        }
    }

    fn jit_module(&self, address: u64) -> Option<&Module> {
        Some(&self.method(address)?.module)
    }

    fn jit_frame(&self, address: u64) -> Frame {
        let function = self.method(address).map(|it| it.function.clone());
        Frame::generated(address, self.jit_image.clone(), function)
    }

    fn bytecode_frame(&mut self, address: u64, callees: &[Shared<Frame>]) -> Option<Frame> {
        let frame = self.dex_files.frame(&*self.inspector, address)?;
        Some(Frame { address: java::interpreted_address(&frame, callees), ..frame })
    }

    fn bytecode_line(&self, frame: &Frame) -> Option<Line> {
        self.dex_files.line(frame)
    }
}
