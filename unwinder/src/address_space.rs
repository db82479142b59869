//! The executable mappings of one process.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringtap_proto::record::Mmap;
use ringtap_proto::{Arch, Mapping, Shared};

use crate::elf::Layout;
use crate::isa::Isa;
use crate::module::{Content, Module};
use crate::range_map::{RangeMap, Ranged};
use crate::runtime::{Role, Runtime, RuntimeModule};

/// A mapping, and the module in it.
#[derive(Clone)]
pub struct Region {
    pub mapping: Shared<Mapping>,
    pub module: Arc<Module>,
    /// If the module belongs to a language runtime.
    pub runtime: Option<RuntimeModule>,
    /// Whether other code has been at its addresses before.
    pub is_reused: bool,
}

impl Region {
    /// The instruction set of its code, under a kernel for `arch`.
    pub fn isa_on(&self, arch: Arch) -> Isa {
        let own = self.module.elf().and_then(|elf| elf.isa);
        own.filter(|isa| isa.arch() == arch).unwrap_or(arch.into())
    }

    /// `module` as `mmap` places it.
    pub fn new(module: &Arc<Module>, mmap: &Mmap<'_>) -> Self {
        let Mmap { start, end, file_offset, .. } = *mmap;
        let length = end.saturating_sub(start);
        let image_start = match &module.content {
            // An import may have found only the debug file.
            Content::Elf(elf) => {
                match elf.has_empty_code_segment().then(|| Layout::of(elf)).flatten() {
                    Some(layout) => layout.address_of_mapping(elf, file_offset, length),
                    None => elf.address_of_mapping(file_offset, length),
                }
            }
            Content::Generated(_) => start,
            _ => file_offset,
        };
        Self::at(module, start..end, file_offset, image_start)
    }

    /// `image_start` is what the module itself calls the first of the `addresses`.
    pub fn at(
        module: &Arc<Module>,
        addresses: Range<u64>,
        file_offset: u64,
        image_start: u64,
    ) -> Self {
        let Range { start, end } = addresses;
        let mapping = Mapping { start, end, file_offset, image_start, image: module.image.clone() };
        let runtime = module.runtime();
        Self {
            mapping: Shared::new(mapping),
            module: Arc::clone(module),
            runtime,
            is_reused: false,
        }
    }

    /// What the module is to its language runtime.
    pub fn role(&self) -> Option<Role> {
        self.runtime.map(|it| it.role)
    }

    /// The address in the process of a symbol that its module exports.
    pub fn exported_symbol(&self, name: &str) -> Option<u64> {
        let address = self.module.elf()?.exported_symbol(name)?;
        Some(address.wrapping_sub(self.mapping.image_start).wrapping_add(self.mapping.start))
    }

    /// Whether `other`, which starts inside this region, maps only what this maps already.
    fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.mapping, &other.mapping);
        Arc::ptr_eq(&self.module, &other.module)
            && ours.end >= theirs.end
            && ours.image_address(theirs.start) == theirs.image_start
    }
}

impl Ranged for Region {
    #[inline]
    fn range(&self) -> Range<u64> {
        self.mapping.start..self.mapping.end
    }

    fn part(&self, Range { start, end }: Range<u64>) -> Self {
        let skipped = start - self.mapping.start;
        let mapping = Mapping {
            start,
            end,
            file_offset: self.mapping.file_offset.wrapping_add(skipped),
            image_start: self.mapping.image_address(start),
            image: self.mapping.image.clone(),
        };
        Self { mapping: Shared::new(mapping), ..self.clone() }
    }
}

/// Regions that do not overlap. A clone shares all that neither side changes: a sample keeps the
/// mappings of its own time that way, and a forked child its parent's.
#[derive(Clone, Default)]
pub struct AddressSpace {
    regions: RangeMap<Region>,
    version: u64,
    /// The first whose library it has mapped.
    runtime: Option<&'static dyn Runtime>,
    has_generated_code: bool,
}

impl AddressSpace {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Region> {
        self.regions.find(address)
    }

    /// In the order of their addresses.
    pub fn regions(&self) -> impl Iterator<Item = &Region> {
        self.regions.overlapping(0..u64::MAX)
    }

    /// The addresses between the two regions that `address` lies between.
    pub fn gap(&self, address: u64) -> Range<u64> {
        let next = self.regions.first_from(address);
        let end = next.map_or(address.saturating_add(1), |it| it.mapping.start);
        self.regions.end_before(address).unwrap_or(address)..end
    }

    /// Whether any code but that of `new` has been at its addresses.
    pub fn is_reused_by(&self, new: &Region) -> bool {
        let mut replaced = self.regions.overlapping(new.range());
        replaced.any(|it| it.is_reused || !Arc::ptr_eq(&it.module, &new.module))
    }

    /// Two address spaces with the same version have the same regions.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Whether it has a language runtime whose frames need more than the unwind registers.
    pub fn needs_all_registers(&self) -> bool {
        self.runtime.is_some_and(Runtime::needs_all_registers)
    }

    /// Whether it has a language runtime that adds frames to all its stacks.
    pub fn runtime_adds_frames(&self) -> bool {
        self.runtime.is_some_and(|it| it.adds_frames() && !it.is_read_at_sample())
    }

    /// Whether it has a language runtime whose frames the recorder must read.
    pub fn runtime_is_read_at_sample(&self) -> bool {
        self.runtime.is_some_and(Runtime::is_read_at_sample)
    }

    /// The [`Runtime::max_delay`] of its language runtime.
    pub fn max_delay(&self) -> Option<u64> {
        self.runtime?.max_delay()
    }

    /// Whether it has ever had any.
    pub fn has_generated_code(&self) -> bool {
        self.has_generated_code
    }

    /// The bits that an address of code can have.
    pub fn address_mask(&self) -> u64 {
        u64::MAX >> self.regions.end().wrapping_sub(1).max(1).leading_zeros()
    }

    /// The kernel does not report `munmap`, so a new region replaces or splits what it overlaps.
    /// Returns how many bytes were copied because a clone shares them.
    pub fn insert(&mut self, new: Region) -> usize {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let Mapping { start, end, .. } = *new.mapping;
        if start >= end || self.find(start).is_some_and(|known| known.covers(&new)) {
            return 0;
        }
        self.version = VERSIONS.fetch_add(1, Ordering::Relaxed);
        self.has_generated_code |= new.module.is_generated();
        if let Some(RuntimeModule { runtime, role: Role::Library }) = new.runtime {
            self.runtime.get_or_insert(runtime);
        }
        self.regions.insert(new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut random = fastrand::Rng::with_seed(2);
        let images =
            ["a", "b", "c"].map(|path| Arc::new(Module::new(path.to_owned(), Content::Unreadable)));
        let (mut space, mut table) = (AddressSpace::default(), [None; 80]);
        for _ in 0..3000 {
            let (start, image, file_offset) =
                (random.u64(..64), random.usize(..3), random.u64(..4));
            let end = start + random.u64(..16);
            let mmap = Mmap { start, end, file_offset, inode: 1, ..Mmap::default() };
            let (earlier, earlier_table) = (space.clone(), table);
            space.insert(Region::new(&images[image], &mmap));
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
