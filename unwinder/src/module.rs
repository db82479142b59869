//! A module: a program, a library, or other memory with code in it.
//!
//! All processes that map one file share its module. Each of its tables is parsed when a sample
//! first needs it.

use std::any::Any;
use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;
use ringtap_proto::{Image, ImageKind, Shared};

use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{Fde, Table, TableKind};
use crate::elf::{DebugFileSearch, Elf, GoTable, Plt, Section, SymbolTable, find_debug_file};
use crate::function_list::FunctionList;
use crate::runtime::{self, RuntimeModule};

pub struct Module {
    /// How profiles describe it.
    pub image: Shared<Image>,
    pub content: Content,
    /// The functions that another profiler's recording lists for it.
    pub listed_functions: FunctionList,
    /// Where to seek its debug file.
    pub search: Option<DebugFileSearch>,
    parsed: Parsed,
}

pub enum Content {
    Elf(Elf),
    /// Code that a program made while running, with a copy if the program cannot change it.
    Generated(Option<Section>),
    /// A file of another format, or code that the kernel supplies.
    Foreign,
    /// A file that is gone or damaged.
    Unreadable,
    /// No code at all. simpleperf's stacks may still point there, into bytecode.
    Data,
}

#[derive(Default)]
struct Parsed {
    /// By [`TableKind`].
    unwind_tables: [OnceLock<Option<Table>>; 3],
    debug_file: OnceLock<Option<Elf>>,
    go: OnceLock<Option<GoTable>>,
    symbols: OnceLock<SymbolTable>,
    debug_symbols: OnceLock<SymbolTable>,
    plt: OnceLock<Plt>,
    runtime: OnceLock<Option<RuntimeModule>>,
    by_runtime: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Content {
    /// That of a file, given its bytes if they could be read.
    pub fn of_file(data: Option<Bytes>) -> Self {
        match data {
            Some(data) if !data.starts_with(b"\x7fELF") => Self::Foreign,
            data => data.and_then(Elf::parse).map_or(Self::Unreadable, Self::Elf),
        }
    }
}

impl Module {
    pub fn new(path: String, content: Content) -> Self {
        Self::with_build_id(path, &[], content)
    }

    /// `build_id` is the one that was recorded. It is used if there is no ELF file to tell.
    pub fn with_build_id(path: String, build_id: &[u8], content: Content) -> Self {
        let (kind, build_id) = match &content {
            Content::Elf(elf) => (ImageKind::Elf, elf.build_id.clone()),
            _ => (ImageKind::Opaque, build_id.to_vec()),
        };
        Self::of_image(Shared::new(Image { path, build_id, kind }), content)
    }

    pub fn of_image(image: Shared<Image>, content: Content) -> Self {
        let (listed_functions, parsed) = Default::default();
        Self { image, content, listed_functions, search: None, parsed }
    }

    pub fn is_data(&self) -> bool {
        matches!(self.content, Content::Data)
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.content, Content::Generated(_))
    }

    pub fn is_foreign(&self) -> bool {
        matches!(self.content, Content::Foreign)
    }

    /// The ELF file, unless it has been overwritten since it was mapped.
    pub fn elf(&self) -> Option<&Elf> {
        match &self.content {
            Content::Elf(elf) if elf.is_intact() => Some(elf),
            _ => None,
        }
    }

    /// The file with what was stripped from this one. The first call searches for it.
    pub fn debug_file(&self) -> Option<&Elf> {
        let find = || find_debug_file(self.elf()?, &self.image.path, self.search.as_ref());
        self.parsed.debug_file.get_or_init(find).as_ref()
    }

    /// The code from the module's `address` on, as far as we have it.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let bytes = match &self.content {
            Content::Elf(elf) => elf.bytes_at(address),
            Content::Generated(Some(copy)) => usize::try_from(address.wrapping_sub(copy.address))
                .ok()
                .and_then(|offset| copy.data.get(offset..)),
            _ => None,
        };
        bytes.unwrap_or_default()
    }

    /// The entry that covers `address` in one of its unwind tables.
    pub fn fde(
        &self,
        kind: TableKind,
        address: u64,
        mode: BlockingMode,
    ) -> Result<Option<Fde<'_>>, WouldBlock> {
        let table = &self.parsed.unwind_tables[kind as usize];
        let is_separate = kind == TableKind::SeparateDebugFrame;
        if mode == BlockingMode::NonBlocking
            && table.get().is_none()
            && (is_separate || self.elf().is_some_and(|elf| Table::is_slow_to_load(elf, kind)))
        {
            return Err(WouldBlock);
        }
        let load = || Table::load(if is_separate { self.debug_file() } else { self.elf() }?, kind);
        Ok(table.get_or_init(load).as_ref().and_then(|table| table.fde(address)))
    }

    /// An unwind table that [`Self::fde`] has loaded.
    #[inline]
    pub fn unwind_table(&self, kind: TableKind) -> Option<&Table> {
        self.parsed.unwind_tables[kind as usize].get()?.as_ref()
    }

    /// The entry that covers `address` in the first of its unwind tables that has one.
    pub fn any_fde(&self, address: u64) -> Option<Fde<'_>> {
        let fde = |kind| self.fde(kind, address, BlockingMode::Blocking).ok()?;
        TableKind::ALL.into_iter().find_map(fde)
    }

    /// The bounds of the function that contains `address`, as the unwind tables give them.
    pub fn fde_range(&self, address: u64) -> Option<Range<u64>> {
        Some(self.any_fde(address)?.range())
    }

    pub fn go_table(&self) -> Option<&GoTable> {
        self.parsed.go.get_or_init(|| GoTable::find(self.elf()?)).as_ref()
    }

    /// Its own symbols.
    pub fn symbols(&self) -> Option<&SymbolTable> {
        let elf = self.elf()?;
        Some(self.parsed.symbols.get_or_init(|| SymbolTable::load(elf)))
    }

    /// The bounds of the function around `address`, if its symbol has a size. The part of a function
    /// that a compiler has set aside as cold has a symbol too, but is not where the function starts.
    pub fn symbol_range(
        &self,
        address: u64,
        mode: BlockingMode,
    ) -> Result<Option<Range<u64>>, WouldBlock> {
        if mode == BlockingMode::NonBlocking && self.parsed.symbols.get().is_none() {
            return Err(WouldBlock);
        }
        Ok(self.symbols().and_then(|table| {
            let (range, is_sized) = table.find(address)?;
            let is_cold = table.name(range.start)?.windows(5).any(|part| part == b".cold");
            (is_sized && !is_cold).then_some(range)
        }))
    }

    /// Whether the function around `address` is Thumb code, if it has a symbol with a size.
    pub fn is_thumb_function(
        &self,
        address: u64,
        mode: BlockingMode,
    ) -> Result<Option<bool>, WouldBlock> {
        let Parsed { symbols, debug_file, debug_symbols, .. } = &self.parsed;
        let is_loaded = symbols.get().is_some()
            && debug_file.get().is_some_and(|it| it.is_none() || debug_symbols.get().is_some());
        if mode == BlockingMode::NonBlocking && !is_loaded && self.elf().is_some() {
            return Err(WouldBlock);
        }
        let mut tables = [self.symbols(), self.debug_symbols()].into_iter().flatten();
        Ok(tables.find_map(|table| table.is_thumb(address)))
    }

    /// The symbols of its debug file.
    pub fn debug_symbols(&self) -> Option<&SymbolTable> {
        let elf = self.debug_file()?;
        Some(self.parsed.debug_symbols.get_or_init(|| SymbolTable::load(elf)))
    }

    pub fn plt(&self) -> Option<&Plt> {
        let elf = self.elf()?;
        Some(self.parsed.plt.get_or_init(|| Plt::load(elf)))
    }

    /// The language runtime that it belongs to.
    pub fn runtime(&self) -> Option<RuntimeModule> {
        *self.parsed.runtime.get_or_init(|| runtime::recognize(self))
    }

    /// What its language runtime makes of it. `parse` is called once, and there is room for one type.
    pub fn parsed_by_runtime<T: Any + Send + Sync>(&self, parse: impl FnOnce() -> T) -> Option<&T> {
        self.parsed.by_runtime.get_or_init(|| Box::new(parse())).downcast_ref()
    }
}
