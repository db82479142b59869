//! V8's strings, which are trees of pieces.

use super::heap::{Heap, Object, Pointer};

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

/// UTF-16 code units, as V8 stores them.
#[derive(Clone, Copy)]
pub enum Units<'a> {
    OneByte(&'a [u8]),
    TwoByte(&'a [[u8; 2]]),
}

impl Units<'_> {
    pub fn len(self) -> usize {
        match self {
            Self::OneByte(units) => units.len(),
            Self::TwoByte(units) => units.len(),
        }
    }
}

impl Heap {
    /// The start of the string that `word` points to. It is empty if `word` is any other value.
    pub fn text_or_empty(&mut self, word: u64) -> Option<String> {
        let mut text = Vec::new();
        if let Some(pointer) = Pointer::new(word)
            && let string = self.object(pointer)?
            && string.instance_type < FIRST_OTHER_TYPE
        {
            self.visit_units(&string, MAX_TEXT, |units| match units {
                Units::OneByte(units) => text.extend(units.iter().map(|&it| u16::from(it))),
                Units::TwoByte(units) => {
                    text.extend(units.iter().map(|&it| u16::from_le_bytes(it)))
                }
            })?;
        }
        Some(String::from_utf16_lossy(&text))
    }

    /// Shows `visit` the first code units of a string, `limit` at most.
    pub fn visit_units(
        &mut self,
        string: &Object,
        limit: u32,
        mut visit: impl FnMut(Units<'_>),
    ) -> Option<()> {
        for Piece { address, length, is_one_byte } in self.pieces(string, limit)? {
            let width = if is_one_byte { 1 } else { 2 };
            for start in (0..length).step_by(CHUNK_LENGTH as usize) {
                let size = CHUNK_LENGTH.min(length - start) * width;
                let address = address.checked_add(u64::from(start) * u64::from(width))?;
                let bytes = self.bytes_near(string, address, size as usize)?;
                visit(match is_one_byte {
                    true => Units::OneByte(&bytes),
                    false => Units::TwoByte(bytes.as_chunks().0),
                });
            }
        }
        Some(())
    }

    fn pieces(&mut self, root: &Object, mut limit: u32) -> Option<Vec<Piece>> {
        // Each string that is still to come, with how many units to skip and to take at most.
        let (mut pending, mut pieces) = (vec![(root.pointer, 0, u32::MAX)], Vec::new());
        for _ in 0..MAX_OBJECTS {
            let Some((string, skipped, taken)) = pending.pop().filter(|_| limit > 0) else {
                return Some(pieces);
            };
            let string = if string == root.pointer { root.clone() } else { self.object(string)? };
            if string.instance_type >= FIRST_OTHER_TYPE {
                return None;
            }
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
