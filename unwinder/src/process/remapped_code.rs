//! Code that a process has copied from a file into other memory at the same address, as servers do to
//! get huge pages. It keeps the file's names and unwind tables.
//!
//! The kernel reports only new memory, which may as well hold a JIT's code where a library has been
//! unloaded. So the memory is compared with the file.

use std::ops::Range;

use ringtap_proto::record::Mmap;

use crate::address_space::Region;
use crate::elf::Elf;
use crate::range_map::{RangeMap, Ranged};
use crate::system::System;

/// The smallest of each kind.
const PAGE_SIZE: u64 = 4 << 10;
const HUGE_PAGE_SIZE: u64 = 2 << 20;
/// So many pages are compared, from the first to the last.
const COMPARED_PAGES: u64 = 16;
/// So many ranges of one process wait to be filled.
const MAX_UNFILLED: usize = 16;

/// Where the code of each of a process's ELF files belongs, whatever is mapped there now.
#[derive(Clone, Default)]
pub struct FileCode {
    segments: RangeMap<Region>,
    /// Writable memory in the place of some of that code, without a copy so far. The newest is last.
    unfilled: Vec<Range<u64>>,
}

/// The mappings of a running process that may tell where replaced code belongs: those of files on
/// either side of each piece of executable memory. The more reliable come last.
pub fn neighbours_of_memory<'a>(mappings: &'a [Mmap<'a>]) -> impl Iterator<Item = &'a Mmap<'a>> {
    // Huge pages have a deleted file behind them.
    let is_memory = |mmap: &Mmap<'_>| mmap.inode == 0 || mmap.plain_path() != &*mmap.path;
    let is_code = |mmap: &Mmap<'_>| !mmap.is_data && *mmap.path != *b"[vdso]";
    let memory = mappings.iter().enumerate().filter(move |it| is_memory(it.1) && is_code(it.1));
    // The next on either side may be a gap between segments.
    let indexes =
        memory.flat_map(|(index, _)| [2, -2, 1, -1].map(|it| index.checked_add_signed(it)));
    indexes.filter_map(|index| mappings.get(index?)).filter(|mmap| mmap.inode != 0)
}

impl FileCode {
    /// Learns from `region`, which shows code or data of a file.
    pub fn add(&mut self, region: &Region, is_data: bool) {
        let Some(elf) = region.module.elf() else { return };
        let mapping = &region.mapping;
        let image_start = match is_data {
            true => {
                elf.address_of_data(mapping.file_offset, mapping.end.saturating_sub(mapping.start))
            }
            false => Some(mapping.image_start),
        };
        let Some(bias) = image_start.map(|it| mapping.start.wrapping_sub(it)) else { return };
        for (addresses, file_offset) in elf.code_segments() {
            let Range { start, end } = pages(&addresses);
            let file_offset = file_offset.wrapping_sub(addresses.start - start);
            let place = start.wrapping_add(bias)..end.wrapping_add(bias);
            let segment = match place == region.range() {
                true => region.clone(),
                false => Region::at(&region.module, place, file_offset, start),
            };
            self.segments.insert(Region { is_reused: region.is_reused, ..segment });
        }
    }

    /// The parts of files that the new memory of `mmap` has copies of. `tid` is a thread of the process.
    pub fn copies(&mut self, mmap: &Mmap<'_>, tid: u32, system: &mut impl System) -> Vec<Region> {
        let range = mmap.start..mmap.end;
        if self.segments.overlapping(range.clone()).next().is_none() {
            return Vec::new();
        }
        self.unfilled.retain(|it| *it != range);
        let copies = self.copies_in(range.clone(), tid, system);
        if copies.is_empty() && mmap.is_writable {
            if self.unfilled.len() >= MAX_UNFILLED {
                self.unfilled.remove(0);
            }
            self.unfilled.push(range);
        }
        copies
    }

    /// Whether [`Self::late_copies`] may yet find any.
    pub fn awaits_copies(&self) -> bool {
        !self.unfilled.is_empty()
    }

    /// The copies that have been made since. No record tells of one in memory that stays writable.
    pub fn late_copies(&mut self, tid: u32, system: &mut impl System) -> Vec<Region> {
        let mut all = Vec::new();
        for range in std::mem::take(&mut self.unfilled) {
            let copies = self.copies_in(range.clone(), tid, system);
            self.unfilled.extend(copies.is_empty().then_some(range));
            all.extend(copies);
        }
        all
    }

    fn copies_in(&self, range: Range<u64>, tid: u32, system: &mut impl System) -> Vec<Region> {
        let parts = self.segments.overlapping(range.clone()).filter_map(|segment| {
            let whole = segment.range();
            let part = segment.part(whole.start.max(range.start)..whole.end.min(range.end));
            let elf = segment.module.elf()?;
            let is_copy = has_same_bytes(&part, elf, tid, system)
                .unwrap_or_else(|| is_placed_as_a_copy(&range, &whole, elf));
            is_copy.then_some(part)
        });
        parts.collect()
    }
}

fn pages(range: &Range<u64>) -> Range<u64> {
    range.start & !(PAGE_SIZE - 1)..range.end.saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1)
}

/// `None` if the memory cannot be read, as in a finished recording.
fn has_same_bytes(part: &Region, elf: &Elf, tid: u32, system: &mut impl System) -> Option<bool> {
    let mapping = &part.mapping;
    let shown = mapping.image_start..mapping.image_address(mapping.end);
    // Whatever shares the first or the last page with the code need not have been copied.
    let mut segments =
        elf.code_segments().map(|(it, _)| it.start.max(shown.start)..it.end.min(shown.end));
    let Some(code) = segments.find(|it| !it.is_empty()) else { return Some(false) };
    let size = (code.end - code.start).min(PAGE_SIZE);
    let last = code.end - size;
    let stride = (last - code.start).div_ceil(COMPARED_PAGES - 1).max(PAGE_SIZE);
    for address in (code.start..last).step_by(usize::try_from(stride).ok()?).chain([last]) {
        let start = mapping.start + (address - shown.start);
        let memory =
            system.read_memory(tid, &Mmap { start, end: start + size, ..Mmap::default() })?;
        if !elf.bytes_at(address)?.starts_with(&memory) {
            return Some(false);
        }
    }
    Some(true)
}

/// A program is never unloaded, so memory in the place of its code was put there on purpose. It is
/// taken for a copy if it is made of huge pages, or replaces exactly the whole `segment`.
fn is_placed_as_a_copy(memory: &Range<u64>, segment: &Range<u64>, elf: &Elf) -> bool {
    let is_huge = (memory.start | memory.end).is_multiple_of(HUGE_PAGE_SIZE);
    elf.entry.is_some() && (is_huge || memory == segment)
}
