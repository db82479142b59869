//! The executable mappings of one process.

use std::sync::Arc;

use ringtap_proto::{ArtPart, Mapping, Shared};

use crate::image::Code;

/// A mapping, and the code in it.
#[derive(Clone)]
pub struct Region {
    pub mapping: Shared<Mapping>,
    pub code: Arc<Code>,
}

impl Region {
    fn part(&self, start: u64, end: u64) -> Self {
        let skipped = start - self.mapping.start;
        let mapping = Mapping {
            start,
            end,
            file_offset: self.mapping.file_offset.wrapping_add(skipped),
            image_start: self.mapping.image_address(start),
            image: self.mapping.image.clone(),
        };
        Self { mapping: Shared::new(mapping), code: Arc::clone(&self.code) }
    }

    /// Whether `other` shows nothing that this does not.
    fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.mapping, &other.mapping);
        Arc::ptr_eq(&self.code, &other.code)
            && ours.end >= theirs.end
            && ours.image_address(theirs.start) == theirs.image_start
    }
}

/// Sorted regions that do not overlap. A sample keeps the version of its own time, and a forked
/// child shares its parent's until either maps something.
#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: Arc<Vec<Region>>,
    has_art: bool,
}

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Region> {
        let index = self.regions.partition_point(|region| region.mapping.end <= address);
        self.regions.get(index).filter(|region| region.mapping.contains(address))
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    pub fn has_art(&self) -> bool {
        self.has_art
    }

    /// The bytes that a change would have to copy, because a sample or a child has this version.
    pub fn shared_size(&self) -> usize {
        if Arc::strong_count(&self.regions) > 1 { size_of_val(self.regions()) } else { 0 }
    }

    /// The bits that an address of code can have.
    pub fn address_mask(&self) -> u64 {
        self.regions
            .last()
            .map_or(u64::MAX, |last| u64::MAX >> (last.mapping.end - 1).max(1).leading_zeros())
    }

    /// The kernel reports no unmapping: a new region replaces or splits what it overlaps.
    pub fn insert(&mut self, new: Region) {
        let Mapping { start, end, .. } = *new.mapping;
        if start >= end || self.find(start).is_some_and(|known| known.covers(&new)) {
            return;
        }
        self.has_art |= new.code.art_part == Some(ArtPart::Runtime);
        let regions = Arc::make_mut(&mut self.regions);
        let first = regions.partition_point(|region| region.mapping.end <= start);
        let last = regions.partition_point(|region| region.mapping.start < end);
        let overlapped = &regions[first..last];
        let before = overlapped.first().filter(|region| region.mapping.start < start);
        let before = before.map(|region| region.part(region.mapping.start, start));
        let after = overlapped.last().filter(|region| region.mapping.end > end);
        let after = after.map(|region| region.part(end, region.mapping.end));
        regions.splice(first..last, [before, Some(new), after].into_iter().flatten());
    }
}

#[cfg(test)]
mod tests {
    use ringtap_proto::record::Mmap;

    use super::*;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut random = fastrand::Rng::with_seed(2);
        let images = ["a", "b", "c"]
            .map(|path| Arc::new(Code::new(path.to_owned(), crate::image::Content::Unreadable)));
        let (mut space, mut table) = (AddressSpace::default(), [None; 80]);
        for _ in 0..3000 {
            let (start, image, file_offset) =
                (random.u64(..64), random.usize(..3), random.u64(..4));
            let end = start + random.u64(..16);
            let mmap = Mmap { start, end, file_offset, inode: 1, ..Mmap::default() };
            let (earlier, earlier_table) = (space.clone(), table);
            space.insert(images[image].region(&mmap));
            for address in start..end {
                table[address as usize] =
                    Some((images[image].image.id(), file_offset + address - start));
            }
            for (space, table) in [(&space, &table), (&earlier, &earlier_table)] {
                for (address, expected) in (0..).zip(table) {
                    let found = space.find(address).map(|region| &region.mapping);
                    assert_eq!(found.map(|m| (m.image.id(), m.image_address(address))), *expected);
                }
            }
        }
    }
}
