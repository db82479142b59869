//! Go's own table of functions, which stripping leaves in place. This is its layout since Go 1.18.

use std::ops::Range;

use bytes::Bytes;
use gimli::{EndianSlice, LittleEndian, Reader};

use super::file::Elf;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
const FLAG_WRITES_SP: u8 = 2;
/// These start the scheduler's work afresh on the system stack, and never return.
const SCHEDULER_ROOTS: [&[u8]; 2] = [b"runtime.mcall", b"runtime.morestack"];

pub struct GoTable {
    text_start: u64,
    instruction_size: u64,
    flags_offset: usize,
    count: usize,
    names: Bytes,
    values: Bytes,
    /// Each function's start and the place of its description, and then those descriptions.
    functions: Bytes,
}

/// What the table says of one address.
pub enum GoFrame {
    Root,
    SwitchesStack,
    /// How many bytes the function has on the stack there.
    Size(i64),
}

fn array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn number(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(array(bytes, offset)?) as usize)
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        let data = [".gopclntab", ".data.rel.ro.gopclntab"]
            .into_iter()
            .find_map(|it| elf.section(it))?
            .data;
        let flags_offset = match number(&data, 0)? as u32 {
            MAGIC_1_18 => 37,
            MAGIC_1_20 => 41,
            _ => return None,
        };
        let [instruction_size, 8] = array(&data, 6)? else { return None };
        let word = |index: usize| array(&data, 8 + 8 * index).map(u64::from_le_bytes);
        let part =
            |index: usize| Some(data.slice_ref(data.get(usize::try_from(word(index)?).ok()?..)?));
        Some(Self {
            // It is 0 where the loader fills it in, and since Go 1.26.
            text_start: word(2)
                .filter(|&start| start != 0)
                .or_else(|| Some(elf.section(".text")?.address))?,
            instruction_size: instruction_size.into(),
            flags_offset,
            count: usize::try_from(word(0)?).ok()?,
            names: part(3)?,
            values: part(6)?,
            functions: part(7)?,
        })
    }

    /// The bounds and the description of the function around `address`.
    fn lookup(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let entries = self.functions.as_chunks::<8>().0.get(..=self.count)?;
        let start =
            |entry: &[u8; 8]| self.text_start.saturating_add(number(entry, 0).unwrap_or(0) as u64);
        let next = entries.partition_point(|entry| start(entry) <= address);
        let (entry, end) = (entries.get(next.checked_sub(1)?)?, start(entries.get(next)?));
        Some((start(entry)..end, self.functions.get(number(entry, 4)?..)?))
    }

    fn name(&self, description: &[u8]) -> Option<&[u8]> {
        self.names.get(number(description, 4)?..)?.split(|&byte| byte == 0).next()
    }

    pub fn function(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        let (range, description) = self.lookup(address)?;
        Some((range, self.name(description)?))
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let (range, description) = self.lookup(address)?;
        let flags = *description.get(self.flags_offset)?;
        if flags & FLAG_TOP_FRAME != 0 || SCHEDULER_ROOTS.contains(&self.name(description)?) {
            return Some(GoFrame::Root);
        } else if flags & FLAG_WRITES_SP != 0 {
            return Some(GoFrame::SwitchesStack);
        }
        // Pairs of a change in the size, zigzag-coded, and the length of code that it holds for.
        let offset = number(description, 16).filter(|&offset| offset != 0)?;
        let mut changes = EndianSlice::new(self.values.get(offset..)?, LittleEndian);
        let (mut size, mut end) = (-1i32, range.start);
        while end <= address {
            let change =
                changes.read_uleb128_u32().ok().filter(|&it| it != 0 || end == range.start)?;
            size = size.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            let length = changes.read_uleb128_u32().ok().filter(|&it| it != 0)?;
            end = end.checked_add(u64::from(length) * self.instruction_size.max(1))?;
        }
        (size >= 0).then_some(GoFrame::Size(size.into()))
    }
}
