//! An ELF file's `.symtab`, and its dynamic symbols.

use std::cmp::Reverse;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SymbolIndex, SymbolKind};

use super::file::Elf;

/// How many symbols may lie inside another before the outer one is no longer found past them.
const MAX_NESTED: usize = 16;

/// Where each function lies. Names stay in the file until they are asked for.
#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
}

/// A large library has hundreds of thousands, and the time to sort them grows with their size.
#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u32,
    index_and_flags: u32,
}

const DYNAMIC: u32 = 1 << 31;
/// The file gives its size.
const SIZED: u32 = 1 << 30;
const THUMB: u32 = 1 << 29;
const MAX_INDEX: u32 = THUMB - 1;

impl Entry {
    /// `table` is [`DYNAMIC`] or 0.
    fn new(elf: &Elf, value: u64, size: u64, index: u32, table: u32) -> Option<Self> {
        let (start, size) = (value & !elf.thumb_bit(), size.try_into().ok()?);
        let flags = table | (SIZED * u32::from(size > 0)) | (THUMB * u32::from(start != value));
        (index <= MAX_INDEX).then_some(Self { start, size, index_and_flags: index | flags })
    }

    fn index(&self) -> u32 {
        self.index_and_flags & MAX_INDEX
    }

    fn is(&self, flag: u32) -> bool {
        self.index_and_flags & flag != 0
    }

    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size.into())
    }
}

impl SymbolTable {
    pub fn load(elf: &Elf) -> Self {
        let object = elf.object();
        // In a debug file these have no content, and only their flags show what they are.
        let code =
            object.iter().flat_map(|it| it.sections()).filter(|section| match section.flags() {
                SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(object::elf::SHF_EXECINSTR),
                _ => false,
            });
        let code: Vec<_> =
            code.map(|it| it.address()..it.address().saturating_add(it.size())).collect();
        let section_end =
            |address: u64| code.iter().find(|it| it.contains(&address)).map(|it| it.end);

        let symbols = object.iter().flat_map(|it| it.symbols()).filter(|symbol| {
            symbol.section_index().is_some()
                && match symbol.kind() {
                    SymbolKind::Text => true,
                    // Assembly's global labels. Local ones are inside functions, or mark data.
                    SymbolKind::Unknown | SymbolKind::Label => {
                        symbol.is_global() && section_end(symbol.address()).is_some()
                    }
                    _ => false,
                }
        });
        let entries = symbols.filter_map(|symbol| {
            Entry::new(elf, symbol.address(), symbol.size(), symbol.index().0.try_into().ok()?, 0)
        });
        let dynamic = (0..elf.dynamic_symbol_count())
            .map_while(|index| Some((index, elf.dynamic_symbol(index, false)?.code)))
            .filter_map(|(index, code)| {
                code.and_then(|it| Entry::new(elf, it.start, it.end - it.start, index, DYNAMIC))
            });
        let mut entries: Vec<_> = entries.collect();
        entries.extend(dynamic);
        entries.sort_unstable_by_key(|entry| entry.start);
        for aliases in entries.chunk_by_mut(|a, b| a.start == b.start) {
            aliases.sort_unstable_by_key(|entry| Reverse(entry.size));
        }

        // A symbol without a size, outside all others, runs up to the next. That holds only in
        // `.symtab`: between two dynamic symbols there may be any number of hidden functions.
        let mut covered = 0;
        for index in 0..entries.len() {
            let entry @ Entry { start, size, .. } = entries[index];
            if size == 0 && !entry.is(DYNAMIC) && start >= covered {
                let next = entries.get(entries.partition_point(|entry| entry.start <= start));
                let end = next
                    .map_or(u64::MAX, |next| next.start)
                    .min(section_end(start).unwrap_or(start));
                entries[index].size = u32::try_from(end - start).unwrap_or(0);
            }
            covered = covered.max(entries[index].range().end);
        }
        entries.retain(|entry| entry.size > 0);
        entries.shrink_to_fit();
        Self { entries }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(Entry::range)
    }

    /// The bounds of the innermost symbol around `address`, and whether its end is certain.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, bool)> {
        self.entry(address).map(|entry| (entry.range(), entry.is(SIZED)))
    }

    /// Whether that symbol had the Thumb bit, if it certainly covers `address`.
    pub fn is_thumb(&self, address: u64) -> Option<bool> {
        self.entry(address).filter(|entry| entry.is(SIZED)).map(|entry| entry.is(THUMB))
    }

    fn entry(&self, address: u64) -> Option<&Entry> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        before.iter().rev().take(MAX_NESTED).find(|it| it.range().contains(&address))
    }

    /// The plainest of the names of the symbol at `start`: `read` rather than `__libc_read`.
    pub fn name<'a>(&self, elf: &'a Elf, start: u64) -> Option<&'a [u8]> {
        let object = elf.object();
        let aliases = &self.entries[self.entries.partition_point(|entry| entry.start < start)..];
        let names = aliases.iter().take_while(|entry| entry.start == start).filter_map(|entry| {
            let (name, is_local) = if entry.is(DYNAMIC) {
                elf.dynamic_symbol(entry.index(), true).map(|it| (it.name, it.is_local))?
            } else {
                let symbol =
                    object.as_ref()?.symbol_by_index(SymbolIndex(entry.index() as usize)).ok()?;
                (symbol.name_bytes().ok()?, symbol.is_local())
            };
            let unversioned = name.split(|&byte| byte == b'@').next()?;
            Some((unversioned, is_local)).filter(|_| !unversioned.is_empty())
        });
        let underscores = |name: &[u8]| name.iter().take_while(|&&byte| byte == b'_').count();
        let best =
            names.min_by_key(|&(name, is_local)| (is_local, underscores(name), name.len(), name));
        Some(best?.0)
    }
}
