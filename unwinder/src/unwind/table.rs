//! An image's call frame information, and finding the entry for an address in it.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, UnwindContext, UnwindSection, UnwindTableRow,
};
use ringtap_proto::Arch;

use super::fast::FastTable;
use super::walker::{Patience, WouldWait};
use crate::image::{Elf, Section};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;

/// A section of this size is indexed in about 0.2 ms.
const QUICKLY_INDEXED: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    EhFrame,
    DebugFrame,
}

impl TableKind {
    fn section_name(self) -> &'static str {
        match self {
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame => ".debug_frame",
        }
    }
}

/// The two tables that an image may have. Each is loaded when first needed.
#[derive(Default)]
pub struct Tables([OnceLock<Option<Table>>; 2]);

impl Tables {
    pub fn loaded(&self, kind: TableKind) -> Option<&Table> {
        self.0[kind as usize].get()?.as_ref()
    }

    /// The entry that covers `address`, and its table.
    pub fn find(
        &self,
        elf: &Elf,
        address: u64,
        patience: Patience,
    ) -> Result<Option<(&Table, Fde<'_>)>, WouldWait> {
        for kind in [TableKind::EhFrame, TableKind::DebugFrame] {
            let cell = &self.0[kind as usize];
            if patience == Patience::None && cell.get().is_none() && Table::is_slow(elf, kind) {
                return Err(WouldWait);
            }
            if let Some(table) = cell.get_or_init(|| Table::load(elf, kind))
                && let Some(fde) = table.fde(address)
            {
                return Ok(Some((table, fde)));
            }
        }
        Ok(None)
    }

    /// The bounds of the function around `address`.
    pub fn function(&self, elf: &Elf, address: u64) -> Option<Range<u64>> {
        let (_, fde) = self.find(elf, address, Patience::Wait).ok()??;
        Some(fde.initial_address()..fde.end_address())
    }
}

pub struct Table {
    pub kind: TableKind,
    section: Section,
    bases: BaseAddresses,
    index: Index,
    /// Absent if framehop would reject the table, which it does silently.
    pub fast: Option<FastTable>,
}

enum Index {
    /// `.eh_frame_hdr`, which the linker sorted.
    Header(Section),
    /// Each entry's first address and offset, sorted.
    Built(Vec<(u64, usize)>),
}

/// Evaluates `$body` with `$section` as gimli's view of the table, whose type depends on its kind.
macro_rules! with_section {
    ($kind:expr, $data:expr, |$section:ident| $body:expr) => {
        match $kind {
            TableKind::EhFrame => {
                let $section = EhFrame::new($data, LittleEndian);
                $body
            }
            TableKind::DebugFrame => {
                let $section = DebugFrame::new($data, LittleEndian);
                $body
            }
        }
    };
}

impl Table {
    fn is_slow(elf: &Elf, kind: TableKind) -> bool {
        Self::through_header(elf, kind).is_none()
            && elf.section_size(kind.section_name()).is_some_and(|size| size > QUICKLY_INDEXED)
    }

    /// `.eh_frame_hdr` and `.eh_frame`, found without the section headers.
    fn through_header(elf: &Elf, kind: TableKind) -> Option<(Section, Section)> {
        let header = elf.eh_frame_hdr.clone().filter(|_| kind == TableKind::EhFrame)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
        let parsed = EhFrameHdr::new(&header.data, LittleEndian).parse(&bases, 8).ok()?;
        parsed.table()?;
        let section = elf.loaded_at(parsed.eh_frame_ptr().direct().ok()?)?;
        Some((header, section))
    }

    fn load(elf: &Elf, kind: TableKind) -> Option<Self> {
        let (header, section) = match Self::through_header(elf, kind) {
            Some((header, section)) => (Some(header), section),
            None => (None, elf.section(kind.section_name())?),
        };
        let bases = BaseAddresses::default()
            .set_eh_frame(section.address)
            .set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.address));
        let (index, is_sound) = match header.clone() {
            Some(header) => (Index::Header(header), true),
            None => with_section!(kind, &section.data, |view| build_index(&view, &bases)),
        };
        let arch = elf.arch.filter(|_| is_sound);
        let fast = arch.map(|arch: Arch| FastTable::new(arch, kind, &section, header.as_ref()));
        Some(Self { kind, section, bases, index, fast })
    }

    fn fde(&self, address: u64) -> Option<Fde<'_>> {
        let offset = match &self.index {
            Index::Header(header) => {
                let parsed =
                    EhFrameHdr::new(&header.data, LittleEndian).parse(&self.bases, 8).ok()?;
                let entry = parsed.table()?.lookup(address, &self.bases).ok()?.direct().ok()?;
                usize::try_from(entry.checked_sub(self.section.address)?).ok()?
            }
            Index::Built(entries) => {
                entries[entries.partition_point(|entry| entry.0 <= address).checked_sub(1)?].1
            }
        };
        let fde = with_section!(self.kind, &self.section.data, |view| {
            view.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset)
        });
        fde.ok().filter(|fde| fde.contains(address))
    }

    /// The rules in force at `address`.
    pub fn row<'c>(
        &self,
        fde: &Fde<'_>,
        address: u64,
        context: &'c mut UnwindContext<usize>,
    ) -> gimli::Result<&'c UnwindTableRow<usize>> {
        with_section!(self.kind, &self.section.data, |view| {
            fde.unwind_info_for_address(&view, &self.bases, context, address)
        })
    }
}

/// Also tells whether every entry could be read and has an address that fits framehop's 32 bits.
fn build_index<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
) -> (Index, bool) {
    let (mut index, mut is_sound) = (Vec::new(), true);
    let mut entries = section.entries(bases);
    while let Some(entry) = entries.next().inspect_err(|_| is_sound = false).ok().flatten() {
        let CieOrFde::Fde(partial) = entry else { continue };
        match partial.parse(UnwindSection::cie_from_offset) {
            Ok(fde) if fde.initial_address() == 0 => {} // a function that the linker dropped
            Ok(fde) => {
                is_sound &= u32::try_from(fde.initial_address()).is_ok();
                index.push((fde.initial_address(), fde.offset()));
            }
            Err(_) => is_sound = false,
        }
    }
    index.sort_unstable();
    (Index::Built(index), is_sound)
}
