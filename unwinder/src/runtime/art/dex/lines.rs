//! The source line of an instruction, from its method's `debug_info_item`.

use gimli::{EndianSlice, LittleEndian, Reader};
use ringtap_proto::Line;

use super::{Dex, MethodCode, u32_at};
use crate::symbols::java::{DEX_PC, source_path};

const DBG_END_SEQUENCE: u8 = 0;
const DBG_ADVANCE_PC: u8 = 1;
const DBG_ADVANCE_LINE: u8 = 2;
const DBG_START_LOCAL: u8 = 3;
const DBG_START_LOCAL_EXTENDED: u8 = 4;
const DBG_END_LOCAL: u8 = 5;
const DBG_RESTART_LOCAL: u8 = 6;
const DBG_SET_PROLOGUE_END: u8 = 7;
const DBG_SET_EPILOGUE_BEGIN: u8 = 8;
const DBG_SET_FILE: u8 = 9;
const DBG_FIRST_SPECIAL: u8 = 10;
const DBG_LINE_BASE: i32 = -4;
const DBG_LINE_RANGE: u8 = 15;

const NO_INDEX: u32 = u32::MAX;
/// ART compiles no method of more than 16,384 units. A damaged item could run on through the file.
const MAX_ITEM_SIZE: usize = 1 << 20;
/// R8 leaves a string that starts so in each file that it writes.
const R8_MARKER: &str = "~~R8{";

/// A row of a method's table: the code from `pc` on is at `line` of the file with that string.
#[derive(Clone, Copy)]
struct Position {
    pc: u32,
    line: u32,
    file: u32,
}

/// `None` if the item is damaged. `file` is that of the class.
fn positions(mut item: EndianSlice<'_, LittleEndian>, file: u32) -> Option<Vec<Position>> {
    let mut at = Position { pc: 0, line: item.read_uleb128_u32().ok()?, file };
    let (mut positions, mut operands) = (Vec::new(), item.read_uleb128_u32().ok()?);
    loop {
        // Parameters and local variables are of no use here.
        (0..std::mem::take(&mut operands)).try_for_each(|_| item.skip_leb128().ok())?;
        match item.read_u8().ok()? {
            DBG_END_SEQUENCE => return Some(positions),
            DBG_ADVANCE_PC => at.pc = at.pc.checked_add(item.read_uleb128_u32().ok()?)?,
            DBG_ADVANCE_LINE => at.line = at.line.wrapping_add(item.read_sleb128().ok()? as u32),
            DBG_START_LOCAL => operands = 3,
            DBG_START_LOCAL_EXTENDED => operands = 4,
            DBG_END_LOCAL | DBG_RESTART_LOCAL => operands = 1,
            DBG_SET_PROLOGUE_END | DBG_SET_EPILOGUE_BEGIN => {}
            DBG_SET_FILE => at.file = item.read_uleb128_u32().ok()?.wrapping_sub(1),
            special => {
                let step = special - DBG_FIRST_SPECIAL;
                at.pc = at.pc.checked_add((step / DBG_LINE_RANGE).into())?;
                let lines = DBG_LINE_BASE + i32::from(step % DBG_LINE_RANGE);
                at.line = at.line.wrapping_add_signed(lines);
                positions.push(at);
            }
        }
    }
}

impl Dex {
    /// The line of the instruction at `offset`. The very start of a method stands for all of it,
    /// and so has a line only if all of it is on one.
    pub fn line(&self, offset: u64) -> Option<Line> {
        let code = self.code_at(offset).filter(|it| !self.is_shared(it))?;
        let is_exact = offset != u64::from(code.range.start);
        let (name, pc) = (self.name(code.method)?, (offset as u32 - code.range.start) / 2);
        let Some(item) = self.debug_info(code).filter(|&offset| offset != 0) else {
            // For Android 8 and later, R8 drops the table, and its mapping has offsets for lines.
            let line = Line { function: name.into(), file: DEX_PC.into(), number: pc };
            return (is_exact && self.is_from_r8()).then_some(line);
        };
        let item = self.data(item)?;
        let class_file = u32_at(&self.bytes, self.header.classes + 32 * code.class as usize + 16)?;
        let positions =
            positions(item.range_to(..item.len().min(MAX_ITEM_SIZE)), class_file as u32)?;
        // Of several rows for one instruction, ART takes the first.
        let position = positions.iter().find(|it| it.pc == pc);
        let position = position.or(positions.iter().rfind(|it| it.pc < pc))?;
        let is_only =
            positions.iter().all(|it| (it.line, it.file) == (position.line, position.file));
        if position.line == 0 || !(is_exact || is_only) {
            return None;
        }
        let file = match position.file {
            NO_INDEX => String::new(),
            // Without a directory, it cannot be taken for a path that a mapping has restored.
            index if self.is_from_r8() => self.string(index as usize)?,
            index => source_path(name.rsplit_once('.')?.0, &self.string(index as usize)?),
        };
        Some(Line { function: name.into(), file: file.into(), number: position.line })
    }

    /// Whether other methods have the same instructions, and their own lines.
    fn is_shared(&self, code: &MethodCode) -> bool {
        let first = self.code.partition_point(|it| it.range.start < code.range.start);
        let is_another_files = self.header.compact.is_some_and(|it| {
            !(it.owned_data.0..it.owned_data.1).contains(&(code.range.start as usize - it.data))
        });
        is_another_files || self.code[first].method != code.method
    }

    /// Where the method's item is, or 0.
    fn debug_info(&self, code: &MethodCode) -> Option<usize> {
        let Some(compact) = self.header.compact else {
            return u32_at(&self.bytes, code.range.start as usize - 8);
        };
        // Each 16 methods have a block: a bit for each that has an item, and their distances.
        let (blocks, method) = (compact.debug_info_blocks, code.method as usize);
        let index = self.data(blocks + compact.debug_info_index)?;
        let mut block = self.data(blocks + u32_at(&index, method / 16 * 4)?)?;
        let present = u16::from_be_bytes([block.read_u8().ok()?, block.read_u8().ok()?]);
        let up_to_method = present << (15 - method % 16);
        if up_to_method >> 15 == 0 {
            return Some(0);
        }
        (0..up_to_method.count_ones())
            .try_fold(compact.debug_info_base as u32, |offset, _| {
                Some(offset.wrapping_add(block.read_uleb128_u32().ok()?))
            })
            .map(|offset| offset as usize)
    }

    /// The strings are sorted.
    fn is_from_r8(&self) -> bool {
        let (mut low, mut high) = (0, self.header.string_count);
        while low < high {
            let middle = low.midpoint(high);
            match self.string(middle) {
                Some(text) if text.starts_with(R8_MARKER) => return true,
                Some(text) if *text < *R8_MARKER => low = middle + 1,
                _ => high = middle,
            }
        }
        false
    }
}
