//! Finding `moduledata`, in which the linker tells Go's runtime where its code and its tables are.
//!
//! A stripped file has no symbol for it, so the writable data is searched for its shape.

use std::cell::OnceCell;

use foldhash::HashMap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, Rela};

use crate::elf::Elf;

// Its fields, as indexes of words. A slice has three: its address, its length and its capacity.
pub const HEADER: usize = 0;
pub const NAMES: usize = 1;
pub const UNIT_FILES: usize = 4;
pub const PATHS: usize = 7;
pub const VALUES: usize = 10;
pub const RECORDS: usize = 13;
pub const INDEX: usize = 16;
const BUCKETS: usize = 19;
pub const TEXT: usize = 22;
pub const FUNCDATA_1_18: usize = 38;
const FUNCDATA_1_20: usize = 40;
const FUNCDATA_1_27: usize = 43;
const WORDS: usize = FUNCDATA_1_27 + 1;

/// No more of a file is searched. Go's linker puts large variables after small ones.
const MAX_SEARCHED_WORDS: usize = (64 << 20) / 8;

pub struct ModuleData<'a> {
    address: u64,
    words: &'a [[u8; 8]],
    relocations: &'a Relocations<'a>,
}

impl ModuleData<'_> {
    fn word(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.words[index])
    }

    pub fn length(&self, slice: usize) -> u64 {
        self.word(slice + 1)
    }

    /// In position-independent code, lld leaves a pointer 0, and gives its value only to the loader.
    pub fn pointer(&self, field: usize) -> Option<u64> {
        match self.word(field) {
            0 => self.relocations.target(self.address.wrapping_add(8 * field as u64)),
            address => Some(address),
        }
    }

    /// Go 1.27 has moved the field, and has kept the table's version. But since 1.26 the funcdata
    /// lies between the functions' records and the buckets.
    pub fn funcdata(&self) -> Option<u64> {
        let between = self.pointer(RECORDS)?..self.pointer(BUCKETS)?;
        let moved = self.pointer(FUNCDATA_1_27).filter(|it| between.contains(it));
        moved.or_else(|| self.pointer(FUNCDATA_1_20))
    }

    /// It starts with six slices that are full and not empty.
    fn has_shape(&self) -> bool {
        let is_full = |slice| self.length(slice) != 0 && self.length(slice) == self.word(slice + 2);
        [NAMES, UNIT_FILES, PATHS, VALUES, RECORDS, INDEX].into_iter().all(is_full)
    }
}

/// The first result that `parse` gives for a place that has the shape of `moduledata`.
pub fn find_map<T>(elf: &Elf, parse: impl Fn(&ModuleData<'_>) -> Option<T>) -> Option<T> {
    let bytes = &elf.data[..];
    let segments = FileHeader64::<LE>::parse(bytes).ok()?.program_headers(LE, bytes).ok()?;
    let of_type = |kind| segments.iter().filter(move |it| it.p_type(LE) == kind);
    let relocations = &Relocations { elf, segments, targets: OnceCell::new() };
    // The runtime writes to it, so it is not in the part that the loader makes read-only. That
    // part comes first, and is most of the data in a large C++ program.
    let read_only = of_type(elf::PT_GNU_RELRO)
        .next()
        .map_or(0..0, |it| it.p_vaddr(LE)..it.p_vaddr(LE).saturating_add(it.p_memsz(LE)));
    let writable = of_type(elf::PT_LOAD).filter(|it| it.p_flags(LE).contains(elf::PF_W));
    let places = writable.flat_map(|segment| {
        let start = segment.p_vaddr(LE);
        let first = if read_only.contains(&start) { read_only.end } else { start };
        let first = first.wrapping_add(7) & !7;
        let skipped = usize::try_from(first.wrapping_sub(start)).unwrap_or(usize::MAX);
        let data = segment.data(LE, bytes).ok().and_then(|it| it.get(skipped..));
        let windows = data.unwrap_or_default().as_chunks::<8>().0.windows(WORDS);
        windows.enumerate().map(move |(index, words)| ModuleData {
            address: first.wrapping_add(8 * index as u64),
            words,
            relocations,
        })
    });
    places.take(MAX_SEARCHED_WORDS).filter(ModuleData::has_shape).find_map(|it| parse(&it))
}

/// The addresses that the loader writes into a file's pointers. They are read when first needed.
struct Relocations<'a> {
    elf: &'a Elf,
    segments: &'a [ProgramHeader64<LE>],
    targets: OnceCell<HashMap<u64, u64>>,
}

impl Relocations<'_> {
    fn target(&self, pointer: u64) -> Option<u64> {
        self.targets.get_or_init(|| self.read().unwrap_or_default()).get(&pointer).copied()
    }

    fn read(&self) -> Option<HashMap<u64, u64>> {
        let bytes = &self.elf.data[..];
        let dynamic = self.segments.iter().find_map(|it| it.dynamic(LE, bytes).ok()?)?;
        let value = |tag| Some(dynamic.iter().find(|it| it.d_tag(LE) == tag)?.d_val(LE));
        let size = usize::try_from(value(elf::DT_RELASZ)?).ok()?;
        let table = self.elf.bytes_at(value(elf::DT_RELA)?)?.get(..size)?;
        let entries = object::pod::slice_from_all_bytes::<Rela64<LE>>(table).ok()?;
        let relative = entries.iter().filter(|it| {
            [elf::R_X86_64_RELATIVE, elf::R_AARCH64_RELATIVE].contains(&it.r_type(LE, false))
        });
        Some(relative.map(|it| (it.r_offset(LE), it.r_addend(LE) as u64)).collect())
    }
}
