//! The stubs that lead to functions of other images. They have no symbols, but each jumps through
//! a slot that a relocation fills.

use std::ops::Range;

use foldhash::HashMap;
use object::{LittleEndian as LE, Object, RelocationTarget};

use super::file::{Elf, Section};
use crate::isa::Isa;

#[derive(Default)]
pub struct Plt {
    /// In the order of their addresses.
    stubs: Vec<(Range<u64>, PltTarget)>,
}

/// The function that a stub leads to.
#[derive(Clone, Copy)]
pub enum PltTarget {
    /// It has this index among the dynamic symbols.
    Symbol(u32),
    /// The function at this address chooses it, and has its name.
    Resolver(u64),
}

impl Plt {
    pub fn load(elf: &Elf) -> Self {
        let (code, targets) = by_sections(elf).or_else(|| by_segments(elf)).unwrap_or_default();
        let slots = code.iter().flat_map(|section| match elf.isa {
            Some(Isa::X86_64) => x86_64_stubs(section),
            Some(Isa::X86) => x86_stubs(section, elf.dynamic.global_offset_table),
            Some(Isa::Arm64) => arm64_stubs(section),
            Some(Isa::Arm) => arm_stubs(section),
            None => Vec::new(),
        });
        let slots: HashMap<u64, Range<u64>> = slots.collect();
        let stubs = targets.into_iter().filter_map(|it| Some((slots.get(&it.0)?.clone(), it.1)));
        let mut stubs: Vec<_> = stubs.collect();
        stubs.sort_unstable_by_key(|stub| stub.0.start);
        Self { stubs }
    }

    pub fn find(&self, address: u64) -> Option<(Range<u64>, PltTarget)> {
        let before = &self.stubs[..self.stubs.partition_point(|stub| stub.0.start <= address)];
        before.last().filter(|stub| stub.0.contains(&address)).cloned()
    }
}

/// The code that holds stubs, and the target of each slot.
type Tables = (Vec<Section>, Vec<(u64, PltTarget)>);

fn by_sections(elf: &Elf) -> Option<Tables> {
    let object = elf.object().filter(|it| it.sections().next().is_some())?;
    let code =
        [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(|it| elf.section(it));
    let targets = object.dynamic_relocations()?.filter_map(|(slot, relocation)| {
        let target = match relocation.target() {
            RelocationTarget::Symbol(index) => PltTarget::Symbol(index.0.try_into().ok()?),
            // A 32-bit file has the addend in the slot.
            _ if relocation.has_implicit_addend() => {
                let addend = u32::from_le_bytes(*elf.bytes_at(slot)?.first_chunk()?);
                PltTarget::Resolver(u64::from(addend) & !elf.thumb_bit())
            }
            _ => PltTarget::Resolver(relocation.addend() as u64),
        };
        Some((slot, target))
    });
    Some((code.collect(), targets.collect()))
}

/// Without section headers, all code is searched. Only stubs jump through the PLT's own slots.
fn by_segments(elf: &Elf) -> Option<Tables> {
    let targets = elf.plt_relocations()?.iter().map(|it| {
        let target = match it.r_sym(LE, false) {
            0 => PltTarget::Resolver(it.r_addend.get(LE) as u64),
            index => PltTarget::Symbol(index),
        };
        (it.r_offset.get(LE), target)
    });
    let starts = elf.code_segments().filter_map(|(code, _)| code.start.checked_next_multiple_of(8));
    Some((starts.filter_map(|it| elf.loaded_at(it)).collect(), targets.collect()))
}

/// Each stub's slot and bounds.
fn x86_64_stubs(section: &Section) -> Vec<(u64, Range<u64>)> {
    let stubs = (0..section.data.len()).step_by(8).filter_map(|offset| {
        let (jump, size) = match section.data[offset..] {
            [0xff, 0x25, _, _, _, _, 0x68, ..] => (0, 16), // it goes on to bind lazily
            [0xff, 0x25, ..] => (0, 8),
            [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, ..] => (4, 16),
            [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, ..] => (5, 16),
            [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0xbb, _, _, _, _, 0xff, 0x25, ..] => (10, 16),
            _ => return None,
        };
        let distance = i32::from_le_bytes(*section.data.get(offset + jump + 2..)?.first_chunk()?);
        let start = section.address.checked_add(offset as u64)?;
        Some((
            start.wrapping_add(jump as u64 + 6).wrapping_add_signed(distance.into()),
            start..start.checked_add(size)?,
        ))
    });
    stubs.collect()
}

/// A stub is `jmp [SLOT]`, or `jmp [ebx + OFFSET]` with the global offset table in `ebx`.
fn x86_stubs(section: &Section, global_offset_table: Option<u64>) -> Vec<(u64, Range<u64>)> {
    let stubs = (0..section.data.len()).step_by(8).filter_map(|offset| {
        let (jump, size) = match &section.data[offset..] {
            [0xf3, 0x0f, 0x1e, 0xfb, jump @ ..] => (jump, 16),
            jump @ [_, _, _, _, _, _, 0x68, ..] => (jump, 16), // it goes on to bind lazily
            jump => (jump, 8),
        };
        let base = match jump {
            [0xff, 0x25, ..] => 0,
            [0xff, 0xa3, ..] => global_offset_table? as u32,
            _ => return None,
        };
        let slot = base.wrapping_add(u32::from_le_bytes(*jump[2..].first_chunk()?));
        let start = section.address.checked_add(offset as u64)?;
        Some((slot.into(), start..start.checked_add(size)?))
    });
    stubs.collect()
}

/// A stub is `adrp x16, PAGE; ldr x17, [x16, OFFSET]` and two more instructions.
fn arm64_stubs(section: &Section) -> Vec<(u64, Range<u64>)> {
    let words: Vec<_> =
        section.data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let stubs = words.windows(2).zip(0..).filter_map(|(pair, index): (_, u64)| {
        let &[adrp, ldr] = pair else { return None };
        let start = section.address.checked_add(4 * index)?;
        let pages = i64::from(((adrp >> 5 << 2 | adrp >> 29 & 3) << 11) as i32 >> 11);
        let slot = (start & !0xfff)
            .wrapping_add_signed(pages << 12)
            .wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8);
        (adrp & 0x9f00_001f == 0x9000_0010 && ldr & 0xffc0_03ff == 0xf940_0211)
            .then_some((slot, start..start.checked_add(16)?))
    });
    stubs.collect()
}

/// A stub is `add ip, pc, #A; add ip, ip, #B; ldr pc, [ip, #C]!`.
fn arm_stubs(section: &Section) -> Vec<(u64, Range<u64>)> {
    let words: Vec<_> =
        section.data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let stubs = words.windows(3).zip(0..).filter_map(|(words, index): (_, u64)| {
        let &[first, second, load] = words else { return None };
        let start = section.address.checked_add(4 * index)?;
        let constant = |add: u32| u64::from((add & 0xff).rotate_right(add >> 7 & 30));
        let distance = 8 + constant(first) + constant(second) + u64::from(load & 0xfff);
        ([first, second, load].map(|it| it >> 12) == [0xe28fc, 0xe28cc, 0xe5bcf])
            .then_some((start.checked_add(distance)?, start..start.checked_add(12)?))
    });
    stubs.collect()
}
