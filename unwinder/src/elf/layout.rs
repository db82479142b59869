//! From the addresses that a profile has to those that a symbol file has.
//!
//! A recorder that could read an image has given its mappings the file's own addresses. Others
//! give offsets in the file (pprof, and perf without the file), or distances from the image's base
//! (the Firefox Profiler). For both, `image_start` is the same as `file_offset`. Breakpad's
//! addresses are distances from the base too.

use std::ops::Range;

use object::{Object, ObjectSegment};
use ringtap_proto::Mapping;

use super::file::Elf;

const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

/// Where an ELF file's segments lie.
pub struct Layout {
    /// From the first to the last.
    span: Range<u64>,
    code: Vec<Range<u64>>,
    /// A debug file has lost the offsets of its segments, with their content.
    pub has_code: bool,
}

impl Layout {
    pub fn of(elf: &Elf) -> Option<Self> {
        let object = elf.object()?;
        let segments: Vec<_> = object
            .segments()
            .map(|it| (it.address()..it.address().saturating_add(it.size()), it.permissions()))
            .collect();
        let span = segments.first().zip(segments.last()).map(|it| it.0.0.start..it.1.0.end);
        let code = segments.into_iter().filter(|it| it.1.executable()).map(|it| it.0).collect();
        Some(Self { span: span.unwrap_or_default(), code, has_code: elf.has_code() })
    }

    pub fn base(&self) -> u64 {
        self.span.start
    }

    /// What to add to [`Mapping::image_address`] to get the address in `elf`.
    pub fn bias(&self, elf: &Elf, mapping: &Mapping) -> u64 {
        let (offset, length) = (mapping.file_offset, mapping.end.saturating_sub(mapping.start));
        if mapping.image_start != offset {
            return 0;
        }
        self.address_of_mapping(elf, offset, length).wrapping_sub(offset)
    }

    /// As [`Elf::address_of_mapping`], but also for a debug file, and for a mapping of all segments.
    pub fn address_of_mapping(&self, elf: &Elf, offset: u64, length: u64) -> u64 {
        let is_whole = offset == 0 && length >= self.span.end.saturating_sub(self.span.start);
        let start = match self.has_code {
            _ if is_whole => None,
            true => Some(elf.address_of_mapping(offset, length)),
            false => self.code.iter().find_map(|code| first_page(code, length)),
        };
        start.unwrap_or(self.base().wrapping_add(offset))
    }
}

/// The first page of `code`, if its pages are `length` bytes in all.
fn first_page(code: &Range<u64>, length: u64) -> Option<u64> {
    PAGE_SIZES.into_iter().find_map(|page| {
        let start = code.start - code.start % page;
        (code.end.checked_next_multiple_of(page)?.checked_sub(start)? == length).then_some(start)
    })
}

/// What to add to [`Mapping::image_address`] to get a distance from the base, if there is no ELF
/// file to tell. `code` is where Breakpad has functions. `None` if any answer would be a guess.
pub fn bias_without_elf(mapping: &Mapping, code: &Range<u64>) -> Option<u64> {
    let (offset, length) = (mapping.file_offset, mapping.end.saturating_sub(mapping.start));
    let bias = mapping.image_start.wrapping_sub(offset);
    if bias == 0 {
        // lld and mold put code further from the base than it is in the file.
        let is_moved = code.end > offset.saturating_add(length)
            && code.end.saturating_sub(code.start) <= length;
        return if is_moved {
            Some(first_page(code, length)?.wrapping_sub(offset))
        } else {
            Some(0)
        };
    }
    // The base is 0, unless the image runs at its own addresses. Those start at a multiple of 2 MB.
    let base = match bias % (2 << 20) {
        _ if mapping.image_start != mapping.start => 0,
        shift if PAGE_SIZES.contains(&shift) => bias - shift,
        _ => bias,
    };
    Some(base.wrapping_neg())
}
