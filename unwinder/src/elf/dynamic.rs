//! The tables that the dynamic segment points to. The loader needs them, so they are there even in
//! a file that has lost its section headers.

use std::ops::Range;

use object::elf::{self, FileHeader32, FileHeader64, Rela64, Sym32, Sym64};
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, Sym, VersionTable};
use object::{LittleEndian as LE, Pod, pod};

use super::file::Elf;

/// What the segment says. The tables are given by their addresses.
#[derive(Default)]
pub struct DynamicSegment {
    pub has_dependencies: bool,
    pub global_offset_table: Option<u64>,
    is_64_bit: bool,
    symbols: Option<u64>,
    strings: Option<u64>,
    hash: Option<u64>,
    gnu_hash: Option<u64>,
    plt_relocations: Option<u64>,
    plt_relocations_size: Option<u64>,
}

pub struct DynamicSymbol<'a> {
    pub name: &'a [u8],
    pub is_local: bool,
    /// Absent unless it is code in this file.
    pub code: Option<Range<u64>>,
}

impl DynamicSegment {
    pub fn parse<Header: FileHeader<Endian = LE>>(entries: &[Header::Dyn]) -> Self {
        let value = |tag| {
            let mut entries = entries.iter().take_while(|it| it.d_tag(LE) != elf::DT_NULL);
            entries.find(|it| it.d_tag(LE) == tag).map(|it| it.d_val(LE).into())
        };
        Self {
            has_dependencies: value(elf::DT_NEEDED).is_some(),
            global_offset_table: value(elf::DT_PLTGOT),
            is_64_bit: Header::is_type_64_sized(),
            symbols: value(elf::DT_SYMTAB),
            strings: value(elf::DT_STRTAB),
            hash: value(elf::DT_HASH),
            gnu_hash: value(elf::DT_GNU_HASH),
            plt_relocations: value(elf::DT_JMPREL),
            plt_relocations_size: value(elf::DT_PLTRELSZ),
        }
    }
}

impl Elf {
    /// Only a hash table tells. A debug file has none, whatever its program headers say.
    pub fn dynamic_symbol_count(&self) -> u32 {
        match self.dynamic.is_64_bit {
            _ if !self.has_code() => None,
            true => self.hashed_symbols::<FileHeader64<LE>>(),
            false => self.hashed_symbols::<FileHeader32<LE>>(),
        }
        .unwrap_or(0)
    }

    fn hashed_symbols<Header: FileHeader<Endian = LE>>(&self) -> Option<u32> {
        let by_gnu_hash = || {
            let table = GnuHashTable::<Header>::parse(LE, self.bytes_at(self.dynamic.gnu_hash?)?);
            table.ok()?.symbol_table_length(LE)
        };
        let by_hash = || {
            let table = HashTable::<Header>::parse(LE, self.bytes_at(self.dynamic.hash?)?);
            Some(table.ok()?.symbol_table_length())
        };
        by_hash().or_else(by_gnu_hash)
    }

    /// The address of a symbol that a 64-bit file exports, found by its hash table as the loader would.
    pub fn exported_symbol(&self, name: &str) -> Option<u64> {
        self.exported_symbol_as::<FileHeader64<LE>>(name)
    }

    /// Whether it has such a symbol. This works for a 32-bit file too.
    pub fn exports(&self, name: &str) -> bool {
        let narrow = || self.exported_symbol_as::<FileHeader32<LE>>(name);
        self.exported_symbol(name).or_else(narrow).is_some()
    }

    fn exported_symbol_as<Header: FileHeader<Endian = LE>>(&self, name: &str) -> Option<u64> {
        let (data, name, versions) = (&self.data[..], name.as_bytes(), VersionTable::default());
        let sections = Header::parse(data).ok()?.sections(LE, data).ok()?;
        let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM).ok()?;
        let (_, symbol) = match sections.gnu_hash(LE, data).ok()? {
            Some((table, _)) => {
                table.find(LE, name, elf::gnu_hash(name), None, &symbols, &versions)
            }
            None => {
                let (table, _) = sections.hash(LE, data).ok()??;
                table.find(LE, name, elf::hash(name), None, &symbols, &versions)
            }
        }?;
        (!symbol.is_undefined(LE)).then(|| symbol.st_value(LE).into())
    }

    /// The name is read only if `with_name`, since the strings take many pages.
    pub fn dynamic_symbol(&self, index: u32, with_name: bool) -> Option<DynamicSymbol<'_>> {
        match self.dynamic.is_64_bit {
            true => self.symbol_as::<Sym64<LE>>(index, with_name),
            false => self.symbol_as::<Sym32<LE>>(index, with_name),
        }
    }

    fn symbol_as<S: Sym<Endian = LE>>(
        &self,
        index: u32,
        with_name: bool,
    ) -> Option<DynamicSymbol<'_>> {
        let symbol: &S = table(self.bytes_at(self.dynamic.symbols?)?).get(index as usize)?;
        let strings = self.bytes_at(self.dynamic.strings?)?.get(symbol.st_name(LE) as usize..)?;
        let name = if with_name { strings.split(|&byte| byte == 0).next()? } else { &[] };
        let (start, size): (u64, u64) = (symbol.st_value(LE).into(), symbol.st_size(LE).into());
        let is_code = match symbol.st_type() {
            _ if symbol.is_undefined(LE) || symbol.is_absolute(LE) => false,
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // A label in assembly.
            elf::STT_NOTYPE => self.code_segments().any(|(code, _)| code.contains(&start)),
            _ => false,
        };
        let code = is_code.then_some(start..start.saturating_add(size));
        Some(DynamicSymbol { name, is_local: symbol.is_local(), code })
    }

    /// Those that fill the slots of the PLT, in a 64-bit file.
    pub fn plt_relocations(&self) -> Option<&[Rela64<LE>]> {
        let size = self.dynamic.plt_relocations_size.filter(|_| self.dynamic.is_64_bit)?;
        let size = usize::try_from(size).ok()?;
        Some(table(self.bytes_at(self.dynamic.plt_relocations?)?.get(..size)?))
    }
}

/// As many entries as `bytes` hold.
fn table<T: Pod>(bytes: &[u8]) -> &[T] {
    pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |it| it.0)
}
