//! The tables that the dynamic segment points to. The loader needs them, so they are there even in
//! a file that has lost its section headers.

use object::LittleEndian as LE;
use object::elf::{self, FileHeader32, FileHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, Sym, VersionTable};

use super::file::Elf;
use super::symbols::{Symbols, table};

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
    /// Only a hash table tells how many there are. A debug file has none, whatever its program
    /// headers say.
    pub fn dynamic_symbols(&self) -> Symbols {
        let count = match self.dynamic.is_64_bit {
            _ if !self.has_code() => None,
            true => self.hashed_symbols::<FileHeader64<LE>>(),
            false => self.hashed_symbols::<FileHeader32<LE>>(),
        };
        let mut symbols = self.unbounded_dynamic_symbols().unwrap_or_default();
        symbols.truncate(count.unwrap_or(0) as usize);
        symbols
    }

    /// They run on to the end of their segment.
    fn unbounded_dynamic_symbols(&self) -> Option<Symbols> {
        let DynamicSegment { symbols, strings, is_64_bit, .. } = *self.dynamic;
        let (entries, strings) = (self.loaded_at(symbols?)?.data, self.loaded_at(strings?)?.data);
        Some(Symbols { entries, strings, is_64_bit })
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

    /// The name of the dynamic symbol that a relocation refers to.
    pub fn dynamic_symbol_name(&self, index: u32) -> Option<Vec<u8>> {
        let symbols = self.unbounded_dynamic_symbols()?;
        Some(symbols.name(symbols.get(index as usize)?)?.to_vec())
    }

    /// Those that fill the slots of the PLT, in a 64-bit file.
    pub fn plt_relocations(&self) -> Option<&[Rela64<LE>]> {
        let size = self.dynamic.plt_relocations_size.filter(|_| self.dynamic.is_64_bit)?;
        let size = usize::try_from(size).ok()?;
        Some(table(self.bytes_at(self.dynamic.plt_relocations?)?.get(..size)?))
    }
}
