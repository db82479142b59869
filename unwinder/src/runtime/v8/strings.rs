//! V8's strings, which are trees of pieces.

use super::heap::{Heap, Pointer};

/// The bits of a string's instance type.
const FIRST_OTHER_TYPE: u16 = 0x80;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const CONS: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// An external string without this bit has the address of its characters.
const UNCACHED: u16 = 0x10;

const LENGTH: usize = 12;
/// The characters, or else the first part, the parent or the actual string.
const CONTENT: usize = 16;
/// The second part, the offset in the parent, or the address of external characters.
const MORE_CONTENT: usize = 24;

/// How many objects one string may be made of.
const MAX_OBJECTS: usize = 256;
const MAX_TEXT: u32 = 1024;
const CHUNK_LENGTH: u32 = 64 << 10;

/// Characters that lie one after another.
struct Piece {
    address: u64,
    length: u32,
    is_one_byte: bool,
}

impl Heap {
    /// The start of the string that `word` points to. It is empty if `word` is any other value.
    pub fn text_or_empty(&mut self, word: u64) -> Option<String> {
        let mut units = Vec::new();
        if let Some(pointer) = Pointer::new(word)
            && self.object(pointer)?.instance_type < FIRST_OTHER_TYPE
        {
            self.visit_units(pointer, MAX_TEXT, |unit| units.push(unit))?;
        }
        Some(String::from_utf16_lossy(&units))
    }

    /// Shows `visit` the first UTF-16 code units of a string, `limit` at most.
    pub fn visit_units(
        &mut self,
        string: Pointer,
        limit: u32,
        mut visit: impl FnMut(u16),
    ) -> Option<()> {
        for Piece { address, length, is_one_byte } in self.pieces(string, limit)? {
            let width = if is_one_byte { 1 } else { 2 };
            for start in (0..length).step_by(CHUNK_LENGTH as usize) {
                let size = CHUNK_LENGTH.min(length - start) * width;
                let address = address.checked_add(u64::from(start) * u64::from(width))?;
                let bytes = self.memory.bytes(address, size as usize)?;
                if is_one_byte {
                    bytes.into_iter().for_each(|it| visit(it.into()));
                } else {
                    bytes.as_chunks().0.iter().for_each(|&it| visit(u16::from_le_bytes(it)));
                }
            }
        }
        Some(())
    }

    fn pieces(&mut self, string: Pointer, mut limit: u32) -> Option<Vec<Piece>> {
        // Each string that is still to come, with how many units to skip and to take at most.
        let (mut pending, mut pieces) = (vec![(string, 0, u32::MAX)], Vec::new());
        for _ in 0..MAX_OBJECTS {
            let Some((string, skipped, taken)) = pending.pop().filter(|_| limit > 0) else {
                return Some(pieces);
            };
            let string = self.object(string).filter(|it| it.instance_type < FIRST_OTHER_TYPE)?;
            let length = string.u32(LENGTH)?.checked_sub(skipped)?.min(taken).min(limit);
            let characters = match string.instance_type & REPRESENTATION {
                SEQUENTIAL => string.pointer.address() + CONTENT as u64,
                EXTERNAL if string.instance_type & UNCACHED == 0 => string.word(MORE_CONTENT)?,
                representation => {
                    let first = string.field(CONTENT)?;
                    match representation {
                        // The parent of a slice is flat, so nothing is ever skipped in these.
                        CONS => pending.extend(
                            [string.field(MORE_CONTENT)?, first].map(|part| (part, 0, u32::MAX)),
                        ),
                        SLICED => pending.push((first, string.smi(MORE_CONTENT)?, length)),
                        THIN => pending.push((first, skipped, length)),
                        _ => return None,
                    }
                    continue;
                }
            };
            let is_one_byte = string.instance_type & ONE_BYTE != 0;
            let address = characters.checked_add(u64::from(skipped) << u8::from(!is_one_byte))?;
            pieces.push(Piece { address, length, is_one_byte });
            limit -= length;
        }
        None
    }
}
