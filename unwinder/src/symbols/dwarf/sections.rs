//! The sections of DWARF, decompressed.

use bytes::Bytes;
use gimli::{Dwarf, SectionId};
use object::{CompressionFormat, Object, ObjectSection, Section};
use typed_arena::Arena;

use super::mapped_reader::MappedReader;
use crate::elf::Elf;

/// No section is decompressed to more than this.
const MAX_SECTION: u64 = 4 << 30;

/// Owns what the readers borrow. Split DWARF adds to it while they exist.
#[derive(Default)]
pub struct Sections(Arena<Bytes>);

impl Sections {
    pub fn keep(&self, section: Bytes) -> MappedReader<'_> {
        MappedReader::new(self.0.alloc(section))
    }

    /// `name` says what each section is called in this kind of file.
    pub fn load(
        &self,
        elf: &Elf,
        name: fn(SectionId) -> Option<&'static str>,
    ) -> Option<Dwarf<MappedReader<'_>>> {
        use SectionId::*;

        let unused = [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes];
        let load = |id| read(elf, name(id).filter(|_| !unused.contains(&id)));
        Dwarf::load(|id| load(id).map(|it| self.keep(it)).ok_or(())).ok()
    }
}

/// It is empty if it is absent, and `None` if it is damaged.
pub fn read(elf: &Elf, name: Option<&str>) -> Option<Bytes> {
    let object = elf.object()?;
    match name.and_then(|name| object.section_by_name(name)) {
        Some(section) => content(elf, &section),
        None => Some(Bytes::new()),
    }
}

pub fn content(elf: &Elf, section: &Section<'_, '_>) -> Option<Bytes> {
    let stored = section.compressed_data().ok()?;
    match stored.format {
        CompressionFormat::None => Some(elf.data.slice_ref(stored.data)),
        _ if stored.uncompressed_size > MAX_SECTION => None,
        _ => Some(stored.decompress().ok()?.into_owned().into()),
    }
}
