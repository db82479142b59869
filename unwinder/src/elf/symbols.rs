//! The entries of `.symtab` and of `.dynsym`, read where they lie in the file.

use std::ffi::CStr;

use bytes::Bytes;
use object::elf::{self, FileHeader32, FileHeader64, Sym32, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Pod, pod};

use super::file::Elf;

/// An array of symbols, and the strings with their names.
#[derive(Default)]
pub struct Symbols {
    pub(super) entries: Bytes,
    pub(super) strings: Bytes,
    pub(super) is_64_bit: bool,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub value: u64,
    pub size: u64,
    pub kind: SymbolKind,
    pub is_local: bool,
    /// Where its name is among the strings. Those take many pages, so they are read only on demand.
    name: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SymbolKind {
    Function,
    /// A label in assembly, of code or of data.
    Label,
    /// Data, or whatever is not in this file.
    Other,
}

impl Symbol {
    #[inline]
    fn of(entry: &impl Sym<Endian = LE>) -> Self {
        let kind = match entry.st_type() {
            _ if entry.is_undefined(LE) || entry.is_absolute(LE) => SymbolKind::Other,
            elf::STT_FUNC | elf::STT_GNU_IFUNC => SymbolKind::Function,
            elf::STT_NOTYPE => SymbolKind::Label,
            _ => SymbolKind::Other,
        };
        let (value, size) = (entry.st_value(LE).into(), entry.st_size(LE).into());
        Self { value, size, kind, is_local: entry.is_local(), name: entry.st_name(LE) }
    }
}

impl Symbols {
    fn entry_size(&self) -> usize {
        if self.is_64_bit { size_of::<Sym64<LE>>() } else { size_of::<Sym32<LE>>() }
    }

    pub fn count(&self) -> usize {
        self.entries.len() / self.entry_size()
    }

    pub(super) fn truncate(&mut self, count: usize) {
        self.entries.truncate(count.saturating_mul(self.entry_size()));
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<Symbol> {
        match self.is_64_bit {
            true => table::<Sym64<LE>>(&self.entries).get(index).map(Symbol::of),
            false => table::<Sym32<LE>>(&self.entries).get(index).map(Symbol::of),
        }
    }

    /// Calls `visit` with each symbol, in order.
    pub fn for_each(&self, visit: impl FnMut(Symbol)) {
        match self.is_64_bit {
            true => table::<Sym64<LE>>(&self.entries).iter().map(Symbol::of).for_each(visit),
            false => table::<Sym32<LE>>(&self.entries).iter().map(Symbol::of).for_each(visit),
        }
    }

    pub fn name(&self, symbol: Symbol) -> Option<&[u8]> {
        Some(CStr::from_bytes_until_nul(self.strings.get(symbol.name as usize..)?).ok()?.to_bytes())
    }
}

impl Elf {
    /// It is empty if the file is stripped.
    pub fn symtab(&self) -> Symbols {
        match self.address_size {
            8 => self.symtab_as::<FileHeader64<LE>>(),
            _ => self.symtab_as::<FileHeader32<LE>>(),
        }
        .unwrap_or_default()
    }

    fn symtab_as<Header: FileHeader<Endian = LE>>(&self) -> Option<Symbols> {
        let data = &self.data[..];
        let sections = Header::parse(data).ok()?.sections(LE, data).ok()?;
        let symtab = sections.iter().find(|it| it.sh_type(LE) == elf::SHT_SYMTAB)?;
        let strtab = sections.section(symtab.link(LE)).ok();
        let strtab = strtab.filter(|it| it.sh_type(LE) == elf::SHT_STRTAB)?;
        let [entries, strings] =
            [symtab, strtab].map(|it| Some(self.data.slice_ref(it.data(LE, data).ok()?)));
        let is_64_bit = Header::is_type_64_sized();
        Some(Symbols { entries: entries?, strings: strings?, is_64_bit })
    }
}

/// As many entries as `bytes` hold.
pub(super) fn table<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |it| it.0)
}
