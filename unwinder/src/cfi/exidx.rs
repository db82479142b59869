//! `.ARM.exidx` and `.ARM.extab`, the unwind tables of 32-bit ARM's exception handling ABI (EHABI).
//!
//! An entry has one row for a whole function, or for a run of functions with the same frame. That row
//! is right at a call, and wrong in a prologue, in an epilogue, and on a path that makes no frame.

use std::ops::Range;

use gimli::{Arm, Register};

use super::row::{UnwindRow, ValueRule};
use crate::elf::{Elf, Section};

/// The second word of an entry for code that has no unwind instructions.
const CANT_UNWIND: u32 = 1;
/// Set in a word that holds unwind instructions, and clear in one that holds an offset.
const IS_COMPACT: u32 = 1 << 31;

/// The row for the calls of the function around `address`.
pub fn exidx_row(elf: &Elf, address: u64) -> Option<UnwindRow> {
    row_of(&instructions(elf, address.try_into().ok()?)?)
}

/// The addresses of the function around `address`, or of its run of functions.
pub fn exidx_range(elf: &Elf, address: u64) -> Option<Range<u64>> {
    let index = elf.arm_exidx.as_ref()?;
    let entry = entry_at(index, address.try_into().ok()?)?;
    Some(start_of(index, entry)?.into()..start_of(index, entry + 1)?.into())
}

/// Where the 31-bit offset in the `word` at `place` leads.
fn prel31(place: u32, word: u32) -> u32 {
    place.wrapping_add_signed((word << 1) as i32 >> 1)
}

/// The place and the value of each word of the index, by its number.
fn index_word(index: &Section, number: usize) -> Option<(u32, u32)> {
    let place = (index.address as u32).wrapping_add(4 * number as u32);
    Some((place, u32::from_le_bytes(*index.data.as_chunks().0.get(number)?)))
}

fn start_of(index: &Section, entry: usize) -> Option<u32> {
    index_word(index, 2 * entry).map(|(place, word)| prel31(place, word))
}

/// The last entry that starts at or before `address`.
fn entry_at(index: &Section, address: u32) -> Option<usize> {
    let (mut low, mut high) = (0, index.data.len() / 8);
    while low < high {
        let middle = low.midpoint(high);
        if start_of(index, middle)? <= address { low = middle + 1 } else { high = middle }
    }
    low.checked_sub(1)
}

fn instructions(elf: &Elf, address: u32) -> Option<Vec<u8>> {
    let index = elf.arm_exidx.as_ref()?;
    match index_word(index, 2 * entry_at(index, address)? + 1)? {
        (_, CANT_UNWIND) => None,
        (_, word) if word & IS_COMPACT != 0 => instructions_in(&word.to_le_bytes()),
        (place, word) => instructions_in(elf.bytes_at(prel31(place, word).into())?),
    }
}

/// The unwind instructions of the entry at the start of `bytes`. Each word holds its bytes
/// from the highest down.
fn instructions_in(bytes: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = bytes.as_chunks::<4>().0.iter().flat_map(|word| word.iter().rev().copied());
    let count = match bytes.next()? {
        0x80 => 3,
        0x81 | 0x82 => 2 + 4 * usize::from(bytes.next()?),
        // The offset of a personality routine. Those of gcc and clang are followed by a count of words.
        ..0x80 => 3 + 4 * usize::from(bytes.nth(3)?),
        _ => return None,
    };
    Some(bytes.take(count).collect::<Vec<_>>()).filter(|it| it.len() == count)
}

/// Follows the instructions with the virtual stack pointer as a register plus an offset. `None` if
/// they refuse to unwind, are reserved, or pop `sp` or `pc`, as only a signal trampoline's do.
fn row_of(instructions: &[u8]) -> Option<UnwindRow> {
    let (mut base, mut offset, mut slots) = (Arm::SP, 0i64, [None; 16]);
    let mut bytes = instructions.iter().map(|&byte| u32::from(byte));
    while let Some(opcode) = bytes.next() {
        let (mut popped, low_bits) = (0, i64::from(opcode & 7));
        let mut doubles = || Some(8 * i64::from(bytes.next()? & 15) + 8);
        match opcode {
            0x00..0x40 => offset += 4 * i64::from(opcode) + 4,
            0x40..0x80 => offset -= 4 * i64::from(opcode - 0x40) + 4,
            0x80..0x90 => {
                popped = Some((opcode & 15) << 12 | bytes.next()? << 4).filter(|&it| it != 0)?;
            }
            0x90..=0x9c | 0x9e if slots == [None; 16] => {
                (base, offset) = (Register(opcode as u16 & 15), 0);
            }
            0xa0..0xb0 => popped = ((2 << low_bits) - 1) << 4 | (opcode & 8) << 11,
            0xb0 => break,
            0xb1 => popped = bytes.next().filter(|it| (1..16).contains(it))?,
            0xb2 => offset += 0x204 + 4 * uleb128(&mut bytes)?,
            // The registers of coprocessors only take room.
            0xb3 => offset += doubles()? + 4,
            0xb8..0xc0 => offset += 8 * low_bits + 12,
            0xc0..0xc6 | 0xd0..0xd8 => offset += 8 * low_bits + 8,
            0xc6 | 0xc8 | 0xc9 => offset += doubles()?,
            0xc7 => offset += 4 * i64::from(bytes.next()?.count_ones()),
            _ => return None,
        }
        for number in (0..16).filter(|number| popped >> number & 1 == 1) {
            slots[number] = Some(offset);
            offset += 4;
        }
    }
    let rule = |number: u16| Some(ValueRule::Offset(slots[usize::from(number)]? - offset));
    (rule(Arm::SP.0).is_none() && rule(Arm::PC.0).is_none()).then(|| UnwindRow {
        cfa: ValueRule::Register(base, offset),
        return_address: rule(Arm::LR.0).unwrap_or(ValueRule::Register(Arm::LR, 0)),
        saved: (0..Arm::SP.0).filter_map(|it| Some((Register(it), rule(it)?))).collect(),
        is_signal: false,
        bytecode_address: None,
    })
}

fn uleb128(bytes: &mut impl Iterator<Item = u32>) -> Option<i64> {
    let mut value = 0;
    for (shift, byte) in (0..32).step_by(7).zip(bytes) {
        value |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
#[path = "exidx_tests.rs"]
mod tests;
