//! Finding the function around an address, among an ELF file's `.symtab` and its dynamic symbols.
//!
//! A large library has hundreds of thousands of functions, and a recording meets a few thousand. So
//! one pass only deals the symbols into buckets by address, and a bucket is sorted when it is needed.

use std::cmp::Reverse;
use std::iter::successors;
use std::ops::Range;
use std::sync::OnceLock;

use object::{Object, ObjectSection, SectionFlags};

use super::file::Elf;
use super::symbols::{Symbol, SymbolKind, Symbols};
use crate::search::partition_point;

/// How many functions may lie inside another before the outer one is no longer found past them.
const MAX_NESTED: usize = 16;
/// How many symbols before an address are looked at, with those that have no size.
const MAX_SEARCHED: usize = 4096;
/// There is a bucket for about this many symbols.
const BUCKET_SIZE: usize = 16;
/// The index that ends a bucket's list.
const NO_SYMBOL: u32 = u32::MAX;

/// A symbol's index counts through `.symtab`, and on through the dynamic symbols.
pub struct SymbolTable {
    symtab: Symbols,
    dynamic: Symbols,
    thumb_bit: u64,
    code_sections: Vec<Range<u64>>,
    /// Those that have symbols, in the order of their addresses.
    buckets: Vec<Bucket>,
    /// For each symbol, the index of the next in its bucket.
    next: Vec<u32>,
}

struct Bucket {
    /// Its symbols start here or later, and before the next bucket does.
    start: u64,
    first: u32,
    entries: OnceLock<Box<[Entry]>>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    /// 0 if the file gives none.
    size: u32,
    index: u32,
}

impl Entry {
    fn range(&self) -> Range<u64> {
        self.start..self.start.saturating_add(self.size.into())
    }
}

impl SymbolTable {
    pub fn load(elf: &Elf) -> Self {
        let code_segments: Vec<_> = elf.code_segments().map(|it| it.0).collect();
        let symbols = [elf.symtab(), elf.dynamic_symbols()];
        Self::new(symbols, code_sections(elf), &code_segments, elf.thumb_bit())
    }

    fn new(
        [symtab, dynamic]: [Symbols; 2],
        code_sections: Vec<Range<u64>>,
        code_segments: &[Range<u64>],
        thumb_bit: u64,
    ) -> Self {
        let code = || code_sections.iter().chain(code_segments);
        let lowest = code().map(|it| it.start).min().unwrap_or(0);
        let span = code().map(|it| it.end).max().unwrap_or(0).saturating_sub(lowest);
        let count = symtab.count() + dynamic.count();
        let shift = (span / (count / BUCKET_SIZE + 1) as u64).max(1).ilog2();
        let last = span >> shift;

        let mut firsts = vec![NO_SYMBOL; last as usize + 1];
        let mut next = Vec::with_capacity(count);
        for (symbols, code) in [(&symtab, &code_sections[..]), (&dynamic, code_segments)] {
            symbols.for_each(|Symbol { value, kind, is_local, .. }| {
                // Local labels are inside functions, or mark data.
                let is_code = kind == SymbolKind::Function
                    || kind == SymbolKind::Label
                        && !is_local
                        && code.iter().any(|it| it.contains(&value));
                let bucket = ((value & !thumb_bit).saturating_sub(lowest) >> shift).min(last);
                let index = u32::try_from(next.len()).unwrap_or(NO_SYMBOL);
                next.push(match is_code {
                    true => std::mem::replace(&mut firsts[bucket as usize], index),
                    false => NO_SYMBOL,
                });
            });
        }
        let buckets = (0..).zip(firsts).filter(|it| it.1 != NO_SYMBOL).map(|(number, first)| {
            let start = if number == 0 { 0 } else { lowest + (number << shift) };
            Bucket { start, first, entries: OnceLock::new() }
        });
        Self { symtab, dynamic, thumb_bit, code_sections, buckets: buckets.collect(), next }
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let entries = self.buckets.iter().map(|bucket| self.entries(bucket));
        let entries = entries.flat_map(|it| it.chunk_by(|a, b| a.range() == b.range()));
        entries.filter_map(|aliases| match aliases[0] {
            Entry { start, size: 0, .. } => self.range_without_size(start),
            entry => Some(entry.range()),
        })
    }

    /// The bounds of the innermost symbol around `address`, and whether its end is certain.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, bool)> {
        match self.sized_entry(address) {
            Some(entry) => Some((entry.range(), true)),
            None => Some((self.range_without_size(address)?, false)),
        }
    }

    /// Whether that symbol had the Thumb bit, if it certainly covers `address`.
    pub fn is_thumb(&self, address: u64) -> Option<bool> {
        Some(self.symbol(self.sized_entry(address)?.index)?.1.value & self.thumb_bit != 0)
    }

    /// The plainest of the names of the symbol at `start`: `read` rather than `__libc_read`.
    pub fn name<'a>(&'a self, start: u64) -> Option<&'a [u8]> {
        let entries = self.buckets_before(start).last().map(|it| self.entries(it))?;
        let first = entries.partition_point(|it| it.start < start);
        // The largest comes first.
        let is_sized = entries.get(first)?.size > 0;
        let aliases = || {
            entries[first..].iter().take_while(|it| it.start == start && (it.size > 0) == is_sized)
        };
        let name_of = |entry: &Entry| {
            let (symbols, symbol) = self.symbol(entry.index)?;
            let name = symbols.name(symbol)?;
            let unversioned = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
            Some((unversioned, symbol.is_local)).filter(|_| !unversioned.is_empty())
        };
        let underscores = |name: &[u8]| name.iter().take_while(|&&byte| byte == b'_').count();
        let rank =
            |&(name, is_local): &(&'a [u8], bool)| (is_local, underscores(name), name.len(), name);
        let best = |is_dynamic| {
            aliases()
                .filter(|it| self.is_dynamic(it) == is_dynamic)
                .filter_map(name_of)
                .min_by_key(rank)
        };
        match best(false) {
            // A linker repeats the dynamic symbols in `.symtab`, so their strings need not be paged in.
            Some((global, false)) => Some(global),
            local => Some(local.into_iter().chain(best(true)).min_by_key(rank)?.0),
        }
    }

    fn sized_entry(&self, address: u64) -> Option<&Entry> {
        let sized = self.entries_before(address).take(MAX_SEARCHED).filter(|it| it.size > 0);
        sized.take(MAX_NESTED).find(|it| it.range().contains(&address))
    }

    /// A symbol without a size, outside all others, runs up to the next. That holds only in
    /// `.symtab`: between two dynamic symbols there may be any number of hidden functions.
    fn range_without_size(&self, address: u64) -> Option<Range<u64>> {
        let start = self.entries_before(address).next()?.start;
        let mut aliases = self.entries_before(address).take_while(|it| it.start == start);
        let mut before = self.entries_before(start).take(MAX_SEARCHED);
        if aliases.all(|it| self.is_dynamic(it)) || before.any(|it| it.range().contains(&start)) {
            return None;
        }
        let section_end = self.code_sections.iter().find(|it| it.contains(&start))?.end;
        let own = self.buckets_before(start).len().checked_sub(1)?;
        let next = self.buckets[own..].iter().find_map(|bucket| {
            let entries = self.entries(bucket);
            entries.get(entries.partition_point(|it| it.start <= start))
        });
        let end = next.map_or(u64::MAX, |it| it.start).min(section_end);
        Some(start..end).filter(|it| it.contains(&address))
    }

    /// Those that start at `address` or before it, the nearest and then the smallest first.
    fn entries_before(&self, address: u64) -> impl Iterator<Item = &Entry> {
        self.buckets_before(address).iter().rev().flat_map(move |bucket| {
            let entries = self.entries(bucket);
            entries[..entries.partition_point(|it| it.start <= address)].iter().rev()
        })
    }

    /// Those that start at `address` or before it.
    fn buckets_before(&self, address: u64) -> &[Bucket] {
        &self.buckets[..partition_point(&self.buckets, |it| it.start <= address)]
    }

    fn entries<'a>(&self, bucket: &'a Bucket) -> &'a [Entry] {
        bucket.entries.get_or_init(|| {
            let indexes = successors(Some(bucket.first), |&it| self.next.get(it as usize).copied());
            let entries = indexes.filter_map(|index| {
                let (_, Symbol { value, size, .. }) = self.symbol(index)?;
                Some(Entry { start: value & !self.thumb_bit, size: size.try_into().ok()?, index })
            });
            let mut entries: Box<[_]> = entries.collect();
            entries.sort_unstable_by_key(|it| (it.start, Reverse(it.size)));
            entries
        })
    }

    fn is_dynamic(&self, entry: &Entry) -> bool {
        entry.index as usize >= self.symtab.count()
    }

    fn symbol(&self, index: u32) -> Option<(&Symbols, Symbol)> {
        let (symbols, index) = match (index as usize).checked_sub(self.symtab.count()) {
            Some(index) => (&self.dynamic, index),
            None => (&self.symtab, index as usize),
        };
        Some((symbols, symbols.get(index)?))
    }
}

/// In a debug file these have no content, and only their flags show what they are.
fn code_sections(elf: &Elf) -> Vec<Range<u64>> {
    let object = elf.object();
    let sections = object.iter().flat_map(|it| it.sections());
    let code = sections.filter(|section| match section.flags() {
        SectionFlags::Elf { sh_flags, .. } => sh_flags.contains(object::elf::SHF_EXECINSTR),
        _ => false,
    });
    code.map(|it| it.address()..it.address().saturating_add(it.size())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_bytes::words;

    const TEXT: Range<u64> = 0x1000..0x3000;

    /// Values of `st_info`, for functions.
    const LOCAL: u64 = 0x02;
    const GLOBAL: u64 = 0x12;

    /// Each has a name, an `st_info`, a start and a size.
    fn named(functions: impl Iterator<Item = (String, u64, u64, u64)>) -> Symbols {
        let (mut entries, mut strings) = (Vec::new(), String::new());
        for (name, info, start, size) in functions {
            entries.extend(words(&[strings.len() as u64 | info << 32 | 1 << 48, start, size]));
            strings += &format!("{name}\0");
        }
        Symbols { entries: entries.into(), strings: strings.into(), is_64_bit: true }
    }

    /// Global functions, each with its start and size. Its name is its start.
    fn symbols(functions: &[(u64, u64)]) -> Symbols {
        named(functions.iter().map(|&(start, size)| (start.to_string(), GLOBAL, start, size)))
    }

    #[test]
    fn the_plainest_alias_names_a_function_once() {
        let aliases = |aliases: &[(&str, u64)]| {
            named(aliases.iter().map(|&(name, info)| (name.to_owned(), info, 0x2000, 16)))
        };
        for own in [
            &[("r", LOCAL), ("__read", GLOBAL), ("read@@V1", GLOBAL), ("read64", GLOBAL)][..],
            &[("r", LOCAL)],
            &[("", GLOBAL)],
            &[],
        ] {
            let dynamic = aliases(&[("__read", GLOBAL), ("read", GLOBAL)]);
            let table = SymbolTable::new([aliases(own), dynamic], vec![TEXT], &[], 0);
            assert_eq!(table.name(0x2000), Some(&b"read"[..]), "{own:?}");
            assert!(table.ranges().eq(Some(0x2000..0x2010)));
        }
    }

    #[test]
    fn agrees_with_a_look_at_every_symbol() {
        let mut random = fastrand::Rng::with_seed(6);
        for round in 0..30 {
            // Some lie outside the code, and in some rounds all crowd into a few buckets.
            let starts = if round % 3 == 0 { 0x2000..0x2100 } else { 0xf00..0x3100 };
            let mut functions = |count| -> Vec<_> {
                let mut function = || (random.u64(starts.clone()), 10 * random.u64(..4));
                (0..count).map(|_| function()).collect()
            };
            let (own, dynamic) = (functions(2 * round), functions(round));
            let table = SymbolTable::new([symbols(&own), symbols(&dynamic)], vec![TEXT], &[], 0);
            let all = [&own[..], &dynamic].concat();
            let sized = |address| {
                let around =
                    all.iter().map(|it| it.0..it.0 + it.1).filter(|it| it.contains(&address));
                around.max_by_key(|it| (it.start, Reverse(it.end)))
            };
            let without_size = |address| {
                let start = all.iter().map(|it| it.0).filter(|&it| it <= address).max()?;
                let end =
                    all.iter().map(|it| it.0).filter(|&it| it > address).fold(TEXT.end, u64::min);
                let is_alone = own.contains(&(start, 0)) && sized(start).is_none();
                (is_alone && TEXT.contains(&start) && address < end).then_some(start..end)
            };
            for address in (0xe00..0x3200).step_by(3) {
                let expected = sized(address).map(|it| (it, true));
                let expected = expected.or_else(|| Some((without_size(address)?, false)));
                assert_eq!(table.find(address), expected, "at {address:#x} in {all:x?}");
                if let Some((Range { start, .. }, _)) = expected {
                    assert_eq!(table.name(start), Some(start.to_string().as_bytes()));
                }
            }
        }
    }
}
