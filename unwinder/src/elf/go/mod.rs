//! Go's own table of functions (pclntab), which stripping leaves in place. It is read as Go 1.18 and
//! later write it.

mod function;
mod module_data;
#[cfg(test)]
mod tests;

use std::sync::OnceLock;

use bytes::Bytes;

pub use self::function::GoFunction;
use self::module_data::ModuleData;
use super::file::Elf;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;

/// The fields whose places depend on the version of the table.
struct Format {
    /// Offsets in a function's record (`_func`). Its flags are followed by padding, the count of its
    /// funcdata, and then the offsets of its pcdata and of its funcdata.
    flags: usize,
    /// The size of an `inlinedCall`, and the offset of its name. Its parent's address comes next.
    inlined_call_size: usize,
    inlined_call_name: usize,
}

pub struct GoTable {
    format: Format,
    /// Where Go's code starts. With the C linker, that is not where `.text` does.
    text_start: u64,
    instruction_size: u64,
    /// `funcnametab`
    names: Bytes,
    /// `cutab`: for the files of each compilation unit, their offsets in `paths`.
    unit_files: Bytes,
    /// `filetab`
    paths: Bytes,
    /// `pctab`: values that vary with the address, such as lines and frame sizes.
    values: Bytes,
    /// `ftab`: each function's start and the offset of its record, and then the end of the last.
    index: Bytes,
    /// `pclntable`
    records: Bytes,
    /// `gofunc`, which holds the trees of inlined calls.
    funcdata: Bytes,
    has_callbacks: OnceLock<bool>,
}

fn array<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn number(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(array(bytes, offset)?) as usize)
}

/// Whether `file` is an ELF file with Go's runtime in it.
pub fn is_go_program(file: Bytes) -> bool {
    Elf::parse(file).is_some_and(|elf| GoTable::find(&elf).is_some())
}

impl GoTable {
    /// Finds it as Go's runtime does, through `moduledata`. Sections cannot tell: linkers rename
    /// and merge them.
    pub fn find(elf: &Elf) -> Option<Self> {
        module_data::find_map(elf, |module| Self::of_module(elf, module))
    }

    fn of_module(elf: &Elf, module: &ModuleData<'_>) -> Option<Self> {
        let header = elf.bytes_at(module.pointer(module_data::HEADER)?)?;
        let (format, funcdata) = match number(header, 0)? as u32 {
            MAGIC_1_18 => (
                Format { flags: 37, inlined_call_size: 20, inlined_call_name: 12 },
                module.pointer(module_data::FUNCDATA_1_18),
            ),
            MAGIC_1_20 => (
                Format { flags: 41, inlined_call_size: 16, inlined_call_name: 4 },
                module.funcdata(),
            ),
            _ => return None,
        };
        let [0, 0, instruction_size @ (1 | 4), 8] = array(header, 4)? else { return None };
        let function_count = u64::from_le_bytes(array(header, 8)?);
        if module.length(module_data::INDEX) != function_count.checked_add(1)? {
            return None;
        }
        let slice = |field, item_size: u64| {
            let size = usize::try_from(module.length(field).checked_mul(item_size)?).ok()?;
            Some(elf.data.slice_ref(elf.bytes_at(module.pointer(field)?)?.get(..size)?))
        };
        Some(Self {
            format,
            text_start: module.pointer(module_data::TEXT)?,
            instruction_size: instruction_size.into(),
            names: slice(module_data::NAMES, 1)?,
            unit_files: slice(module_data::UNIT_FILES, 4)?,
            paths: slice(module_data::PATHS, 1)?,
            values: slice(module_data::VALUES, 1)?,
            index: slice(module_data::INDEX, 8)?,
            records: slice(module_data::RECORDS, 1)?,
            funcdata: funcdata.and_then(|it| Some(elf.loaded_at(it)?.data)).unwrap_or_default(),
            has_callbacks: OnceLock::new(),
        })
    }

    /// Whether it has functions for C to call: those that cgo exports, or purego's.
    pub fn has_callbacks(&self) -> bool {
        let is_callback =
            |name: &[u8]| name.starts_with(b"_cgoexp_") || name.ends_with(b"callbackasm");
        *self.has_callbacks.get_or_init(|| self.names.split(|&byte| byte == 0).any(is_callback))
    }

    /// The function around `address`.
    pub fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let entries = self.index.as_chunks::<8>().0;
        let start =
            |entry: &[u8; 8]| self.text_start.saturating_add(number(entry, 0).unwrap_or(0) as u64);
        let next = entries.partition_point(|entry| start(entry) <= address);
        let (entry, end) = (entries.get(next.checked_sub(1)?)?, start(entries.get(next)?));
        let (range, record) = (start(entry)..end, self.records.get(number(entry, 4)?..)?);
        range.contains(&address).then_some(GoFunction { range, table: self, record })
    }
}
