//! Source lines and inlined functions from DWARF. A unit is parsed when an address first needs it.

use bytes::Bytes;
use gimli::{DwarfSections, SectionId};
use object::{CompressionFormat, Object, ObjectSection};
use ringtap_proto::Line;

use super::mapped_reader::MappedReader;
use super::resolved::{Interner, MAX_LINES};
use crate::elf::Elf;

/// No section is decompressed to more than this.
const MAX_SECTION: u64 = 4 << 30;

struct Sections {
    own: DwarfSections<Bytes>,
    supplement: Option<DwarfSections<Bytes>>,
}

type Context<'a> = addr2line::Context<MappedReader<'a>>;

self_cell::self_cell!(
    struct Parsed {
        owner: Sections,
        #[not_covariant]
        dependent: Context,
    }
);

pub struct Dwarf {
    parsed: Parsed,
    names: Interner,
    paths: Interner,
}

impl Dwarf {
    /// `supplement` holds what dwz has moved out of `elf`. `None` if the DWARF is damaged.
    pub fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let sections = Sections { own: sections(elf)?, supplement: supplement.and_then(sections) };
        let parsed = Parsed::try_new(sections, |Sections { own, supplement }| {
            let view = |section| MappedReader::new(Bytes::as_ref(section));
            Context::from_dwarf(own.borrow_with_sup(supplement.as_ref(), view))
        });
        Some(Self { parsed: parsed.ok()?, names: Interner::default(), paths: Interner::default() })
    }

    /// Innermost first. The last function's name is empty if there is only a line table.
    pub fn lines(&mut self, address: u64) -> Vec<Line> {
        let Self { parsed, names, paths } = self;
        let mut lines = Vec::new();
        parsed.with_dependent(|_, context| {
            let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return };
            while let Ok(Some(frame)) = frames.next() {
                let (file, number) = frame.location.map_or((None, None), |it| (it.file, it.line));
                lines.push(Line {
                    function: names.name(frame.function.map_or(&[], |it| it.name.bytes())),
                    file: paths.path(file.unwrap_or_default().as_bytes()),
                    number: number.unwrap_or(0),
                });
            }
        });
        lines.split_off(lines.len().saturating_sub(MAX_LINES))
    }

    /// The row of the line table that covers `address`: where it starts, its file and its line.
    pub fn row(&self, address: u64) -> Option<(u64, String, u32)> {
        self.parsed.with_dependent(|_, context| {
            let mut rows = context.find_location_range(address, address.checked_add(1)?).ok()?;
            let (start, _, location) = rows.next()?;
            Some((start, location.file?.to_owned(), location.line?))
        })
    }
}

fn sections(elf: &Elf) -> Option<DwarfSections<Bytes>> {
    use SectionId::*;

    let object = elf.object()?;
    let load = |id: SectionId| {
        let is_needed = !matches!(
            id,
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
        );
        let Some(section) = object.section_by_name(id.name()).filter(|_| is_needed) else {
            return Some(Bytes::new());
        };
        let stored = section.compressed_data().ok()?;
        match stored.format {
            CompressionFormat::None => Some(elf.data.slice_ref(stored.data)),
            _ if stored.uncompressed_size > MAX_SECTION => None,
            _ => Some(stored.decompress().ok()?.into_owned().into()),
        }
    };
    DwarfSections::load(|id| load(id).ok_or(())).ok()
}
