//! The tables in which a JVM describes its own structures, for debuggers.

use foldhash::HashMap;

use crate::runtime::ProcessMemory;

/// A release has fewer than a thousand entries in each table.
const MAX_ENTRIES: u64 = 4096;
const MAX_TEXT: u64 = 128;
/// No structure that we read is as large as this.
const MAX_SIZE: u64 = 4096;
const PAGE_SIZE: u64 = 4096;
const MAX_PAGES: usize = 1024;

/// An integer or a pointer within a structure.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    /// From 1 to 8 bytes.
    size: usize,
}

impl Field {
    /// Its value, given the structure's `bytes`.
    pub fn of(self, bytes: &[u8]) -> Option<u64> {
        Some(little_endian(bytes.get(self.offset as usize..)?.get(..self.size)?))
    }

    pub fn signed_of(self, bytes: &[u8]) -> Option<i64> {
        let unused_bits = 64 - 8 * self.size;
        Some((self.of(bytes)? << unused_bits) as i64 >> unused_bits)
    }

    /// Its value in the structure at `address`.
    pub fn read(self, memory: &ProcessMemory, address: u64) -> Option<u64> {
        Some(little_endian(&memory.bytes(address.checked_add(self.offset)?, self.size)?))
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub struct VmStructs {
    /// By `Class::field`: the type and the offset of each field, and the address of each static one.
    fields: HashMap<String, (String, u64)>,
    statics: HashMap<String, u64>,
    /// By type.
    sizes: HashMap<String, u64>,
}

impl VmStructs {
    /// `symbol` gives the address of what the JVM's library exports.
    pub fn read(memory: &ProcessMemory, symbol: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let variable = |name: &str| memory.u64(symbol(&format!("gHotSpotVM{name}"))?);
        let entries = |kind: &str| {
            let start = variable(&format!("{kind}s"))?;
            let stride = variable(&format!("{kind}EntryArrayStride"))?;
            Some((0..MAX_ENTRIES).map(move |it| start.wrapping_add(it.wrapping_mul(stride))))
        };
        let column = |kind: &str, name: &str| variable(&format!("{kind}Entry{name}Offset"));
        let mut pages = Pages { memory, pages: HashMap::default() };
        let (mut fields, mut statics, mut sizes) =
            (HashMap::default(), HashMap::default(), HashMap::default());

        let [class, name, type_name, is_static, offset, address] =
            ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"]
                .map(|name| column("Struct", name));
        for entry in entries("Struct")? {
            let Some(class) = pages.text(entry, class?) else { break };
            let name = format!("{class}::{}", pages.text(entry, name?)?);
            if pages.word(entry, is_static?)? as u32 == 0 {
                let type_name = pages.text(entry, type_name?).unwrap_or_default();
                fields.insert(name, (type_name, pages.word(entry, offset?)?));
            } else {
                statics.insert(name, pages.word(entry, address?)?);
            }
        }
        let (name, size) = (column("Type", "TypeName")?, column("Type", "Size")?);
        for entry in entries("Type")? {
            let Some(name) = pages.text(entry, name) else { break };
            sizes.insert(name, pages.word(entry, size)?);
        }
        Some(Self { fields, statics, sizes })
    }

    /// The offset of a field of any type, such as `CodeHeap::_memory`.
    pub fn offset(&self, name: &str) -> Option<u64> {
        Some(self.fields.get(name)?.1).filter(|&it| it < MAX_SIZE)
    }

    /// Widths change between releases, so each is taken from the field's type.
    pub fn field(&self, name: &str) -> Option<Field> {
        let type_name = &self.fields.get(name)?.0;
        let size = match type_name.ends_with('*') {
            true => 8,
            false => self.size(type_name.trim_start_matches("volatile "))?,
        };
        (1..=8).contains(&size).then_some(Field { offset: self.offset(name)?, size: size as usize })
    }

    pub fn static_address(&self, name: &str) -> Option<u64> {
        self.statics.get(name).copied()
    }

    pub fn size(&self, type_name: &str) -> Option<u64> {
        self.sizes.get(type_name).copied().filter(|it| (1..MAX_SIZE).contains(it))
    }
}

/// The tables point to thousands of strings, on a few dozen pages.
struct Pages<'a> {
    memory: &'a ProcessMemory,
    pages: HashMap<u64, Vec<u8>>,
}

impl Pages<'_> {
    /// From `address` to the end of its page.
    fn bytes(&mut self, address: u64) -> Option<&[u8]> {
        let page = address - address % PAGE_SIZE;
        if self.pages.len() < MAX_PAGES && !self.pages.contains_key(&page) {
            self.pages.insert(page, self.memory.bytes(page, PAGE_SIZE as usize)?);
        }
        self.pages.get(&page)?.get((address - page) as usize..)
    }

    fn word(&mut self, entry: u64, column: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(entry.checked_add(column)?)?.first_chunk()?))
    }

    /// The C string that a word points to, unless that is null.
    fn text(&mut self, entry: u64, column: u64) -> Option<String> {
        let start = self.word(entry, column).filter(|&it| it != 0)?;
        let mut text = Vec::new();
        while (text.len() as u64) < MAX_TEXT {
            let rest = self.bytes(start.checked_add(text.len() as u64)?)?;
            let length = rest.iter().take(MAX_TEXT as usize).take_while(|&&it| it != 0).count();
            text.extend_from_slice(&rest[..length]);
            if length < rest.len() {
                break;
            }
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }
}
