//! What Go's table says of one function: its name, its frame, its lines and its inlined calls.

use std::ops::Range;

use gimli::{EndianSlice, LittleEndian, Reader};

use super::{GoTable, number};

// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const PCDATA_COUNT: usize = 28;
const UNIT: usize = 32;

const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
const PCDATA_INLINED_CALL: usize = 2;
const FUNCDATA_INLINED_CALLS: usize = 3;
/// A longer chain of inlined calls is taken for a loop.
const MAX_INLINED_CALLS: usize = 1000;

pub struct GoFunction<'a> {
    /// It runs up to the next function.
    pub range: Range<u64>,
    pub(super) table: &'a GoTable,
    pub(super) record: &'a [u8],
}

/// A place in the source. The texts lie in the mapped file.
#[derive(Debug, PartialEq)]
pub struct GoLine<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    pub number: u32,
}

fn string(strings: &[u8], offset: usize) -> Option<&[u8]> {
    strings.get(offset..)?.split(|&byte| byte == 0).next()
}

impl<'a> GoFunction<'a> {
    pub fn name(&self) -> Option<&'a [u8]> {
        string(&self.table.names, number(self.record, NAME)?)
    }

    fn has_flag(&self, flag: u8) -> bool {
        self.record.get(self.table.format.flags).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether Go's own tracebacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(FLAG_TOP_FRAME)
    }

    /// Whether it sets the stack pointer in a way that [`Self::frame_size`] does not follow.
    pub fn writes_sp(&self) -> bool {
        self.has_flag(FLAG_WRITES_SP)
    }

    /// How many bytes it has on the stack at `address`. C functions in the table have no size.
    pub fn frame_size(&self, address: u64) -> Option<u32> {
        self.value(FRAME_SIZES, address)?.try_into().ok()
    }

    /// The places that `address` stands for, innermost first. The last is in the function itself.
    pub fn lines(&self, mut address: u64) -> Option<Vec<GoLine<'a>>> {
        let GoTable { format, names, .. } = self.table;
        let mut lines = Vec::new();
        while let Some(index) = self.inlined_call_index(address) {
            let call = self.inlined_calls()?.chunks_exact(format.inlined_call_size).nth(index)?;
            let name = string(names, number(call, format.inlined_call_name)?)?;
            lines.push(self.line(name, address)?);
            // The compiler keeps an instruction that has the line of the call.
            let offset = number(call, format.inlined_call_name + 4)?;
            address = self.range.start.checked_add(offset as u64)?;
            if !self.range.contains(&address) || lines.len() >= MAX_INLINED_CALLS {
                return None;
            }
        }
        lines.push(self.line(self.name()?, address)?);
        Some(lines)
    }

    fn line(&self, function: &'a [u8], address: u64) -> Option<GoLine<'a>> {
        let file = usize::try_from(self.value(FILES, address)?).ok()?;
        let index = number(self.record, UNIT)?.checked_add(file)?;
        let path = number(&self.table.unit_files, index.checked_mul(4)?)?;
        let number = self.value(LINES, address)?.try_into().ok()?;
        Some(GoLine { function, file: string(&self.table.paths, path)?, number })
    }

    /// Where the record has the offset of the pcdata with this index. The funcdata follow the last.
    fn pcdata_field(&self, index: usize) -> Option<usize> {
        index.checked_mul(4)?.checked_add(self.table.format.flags + 3)
    }

    fn inlined_call_index(&self, address: u64) -> Option<usize> {
        number(self.record, PCDATA_COUNT).filter(|&count| PCDATA_INLINED_CALL < count)?;
        self.value(self.pcdata_field(PCDATA_INLINED_CALL)?, address)?.try_into().ok()
    }

    fn inlined_calls(&self) -> Option<&'a [u8]> {
        let count = self.record.get(self.table.format.flags + 2);
        count.filter(|&&count| FUNCDATA_INLINED_CALLS < count.into())?;
        let index = number(self.record, PCDATA_COUNT)?.checked_add(FUNCDATA_INLINED_CALLS)?;
        self.table.funcdata.get(number(self.record, self.pcdata_field(index)?)?..)
    }

    /// The value at `address` in the list that a `field` of the record points to. A list has pairs
    /// of a change in the value, zigzag-coded, and the length of code that it holds for.
    fn value(&self, field: usize, address: u64) -> Option<i32> {
        let offset = number(self.record, field).filter(|&offset| offset != 0)?;
        let mut changes = EndianSlice::new(self.table.values.get(offset..)?, LittleEndian);
        let (mut value, mut end) = (-1i32, self.range.start);
        while end <= address {
            let change =
                changes.read_uleb128_u32().ok().filter(|&it| it != 0 || end == self.range.start)?;
            value = value.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            let length = changes.read_uleb128_u32().ok().filter(|&it| it != 0)?;
            end = end.checked_add(u64::from(length) * self.table.instruction_size)?;
        }
        Some(value)
    }
}
