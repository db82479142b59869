//! An `.eh_frame` or `.debug_frame` section, and finding the entry for an address in it.

use std::ops::Range;

use bytes::Bytes;
use framehop::ExplicitModuleSectionInfo;
use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, RegisterRule, UnwindContext, UnwindSection,
    UnwindTableRow, Vendor,
};
use ringtap_proto::Arch;

use super::framehop::FramehopTable;
use super::ordinary_row::OrdinaryRow;
use super::row::UnwindRow;
use crate::elf::{Elf, Section};
use crate::search::partition_point;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// A section of this size is indexed, by us and by framehop, in about 0.4 ms.
const QUICKLY_INDEXED: u64 = 64 << 10;

/// How every linker starts `.eh_frame_hdr`. After two more words comes a table of 32-bit offsets from it.
const USUAL_HEADER: [u8; 4] = [
    1,
    gimli::DW_EH_PE_pcrel.0 | gimli::DW_EH_PE_sdata4.0,
    gimli::DW_EH_PE_udata4.0,
    gimli::DW_EH_PE_datarel.0 | gimli::DW_EH_PE_sdata4.0,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "they are the names of the sections")]
pub enum TableKind {
    EhFrame,
    DebugFrame,
    /// The `.debug_frame` of a debug file.
    SeparateDebugFrame,
}

impl TableKind {
    pub const ALL: [Self; 3] = [Self::EhFrame, Self::DebugFrame, Self::SeparateDebugFrame];

    fn section_name(self) -> &'static str {
        match self {
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame | Self::SeparateDebugFrame => ".debug_frame",
        }
    }
}

pub struct Table {
    pub kind: TableKind,
    section: Section,
    address_size: u8,
    bases: BaseAddresses,
    index: Index,
    /// Absent if framehop might not find the entries that we find.
    pub framehop: Option<FramehopTable>,
}

enum Index {
    /// `.eh_frame_hdr`, which the linker has sorted.
    Header(Section),
    Built(BuiltIndex),
}

#[derive(Default)]
struct BuiltIndex {
    /// Each entry's first address and its offset in the section, sorted.
    entries: Vec<(u64, usize)>,
    /// Whether every entry of the section could be parsed.
    is_complete: bool,
}

/// Evaluates `$body` with `$view` as gimli's view of the section, whose type depends on its kind.
macro_rules! with_section {
    ($table:expr, $vendor:expr, |$view:ident| $body:expr) => {
        if $table.kind == TableKind::EhFrame {
            let mut $view = EhFrame::new(&$table.section.data, LittleEndian);
            $view.set_vendor($vendor);
            $view.set_address_size($table.address_size);
            $body
        } else {
            let mut $view = DebugFrame::new(&$table.section.data, LittleEndian);
            $view.set_vendor($vendor);
            $view.set_address_size($table.address_size);
            $body
        }
    };
}

impl Table {
    /// Whether [`Self::load`] would have to index a large section.
    pub fn is_slow_to_load(elf: &Elf, kind: TableKind) -> bool {
        find_through_header(elf, kind).is_none()
            && elf.section_size(kind.section_name()).is_some_and(|size| size > QUICKLY_INDEXED)
    }

    pub fn load(elf: &Elf, kind: TableKind) -> Option<Self> {
        let mut table = match find_through_header(elf, kind) {
            Some((header, section)) => Self::new(kind, section, elf.address_size, Some(header)),
            None => Self::new(kind, elf.section(kind.section_name())?, elf.address_size, None),
        };
        table.framehop = elf.arch.and_then(|arch| table.for_framehop(arch));
        Some(table)
    }

    fn new(kind: TableKind, section: Section, address_size: u8, header: Option<Section>) -> Self {
        let bases = BaseAddresses::default()
            .set_eh_frame(section.address)
            .set_eh_frame_hdr(header.as_ref().map_or(0, |header| header.address));
        let index = header.map_or(Index::Built(BuiltIndex::default()), Index::Header);
        let mut table = Self { kind, section, address_size, bases, index, framehop: None };
        if let Index::Built(index) = &mut table.index {
            *index =
                with_section!(table, Vendor::AArch64, |view| BuiltIndex::new(&view, &table.bases));
        }
        table
    }

    fn for_framehop(&self, arch: Arch) -> Option<FramehopTable> {
        // framehop uses only the start of each section's addresses.
        let start_of = |section: &Section| Some(section.address..section.address);
        let mut sections = ExplicitModuleSectionInfo::<Bytes>::default();
        match &self.index {
            Index::Header(header) => {
                sections.eh_frame_hdr = Some(header.data.clone());
                sections.eh_frame_hdr_svma = start_of(header);
            }
            Index::Built(index) if index.agrees_with_framehop() => {}
            Index::Built(_) => return None,
        }
        if self.kind == TableKind::EhFrame {
            sections.eh_frame = Some(self.section.data.clone());
            sections.eh_frame_svma = start_of(&self.section);
        } else {
            sections.debug_frame = Some(self.section.data.clone());
        }
        Some(FramehopTable::new(arch, sections))
    }

    /// The entry that covers `address`.
    pub fn fde(&self, address: u64) -> Option<Fde<'_>> {
        let offset = match &self.index {
            Index::Header(header) => {
                let entry = look_up_in_header(header, address, &self.bases, self.address_size)?;
                usize::try_from(entry.checked_sub(self.section.address)?).ok()?
            }
            Index::Built(BuiltIndex { entries, .. }) => {
                entries[entries.partition_point(|entry| entry.0 <= address).checked_sub(1)?].1
            }
        };
        let entry = with_section!(self, Vendor::AArch64, |view| {
            view.fde_from_offset(&self.bases, offset.into(), UnwindSection::cie_from_offset)
        });
        Some(Fde { table: self, entry: entry.ok().filter(|entry| entry.contains(address))? })
    }
}

/// `.eh_frame_hdr` and `.eh_frame`, found without the section headers.
fn find_through_header(elf: &Elf, kind: TableKind) -> Option<(Section, Section)> {
    let header = elf.eh_frame_hdr.clone().filter(|_| kind == TableKind::EhFrame)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed =
        EhFrameHdr::new(&header.data, LittleEndian).parse(&bases, elf.address_size).ok()?;
    parsed.table()?;
    let section = elf.loaded_at(parsed.eh_frame_ptr().direct().ok()?)?;
    Some((header, section))
}

/// The address of the last entry whose function starts at `address` or before it.
fn look_up_in_header(
    header: &Section,
    address: u64,
    bases: &BaseAddresses,
    address_size: u8,
) -> Option<u64> {
    // gimli decodes each pointer that it compares, which is as slow as all the rest of a new address.
    if address_size == 8
        && let Some(rest) = header.data.strip_prefix(&USUAL_HEADER)
    {
        let (&[_, count], table) = rest.as_chunks::<4>().0.split_first_chunk()?;
        let table = table.as_chunks::<2>().0.get(..u32::from_le_bytes(count) as usize)?;
        let decode = |word| header.address.wrapping_add_signed(i32::from_le_bytes(word).into());
        let index =
            partition_point(table, |&[start, _]| decode(start) <= address).checked_sub(1)?;
        return Some(decode(table[index][1]));
    }
    let parsed = EhFrameHdr::new(&header.data, LittleEndian).parse(bases, address_size).ok()?;
    parsed.table()?.lookup(address, bases).ok()?.direct().ok()
}

impl BuiltIndex {
    fn new<'a>(section: &impl UnwindSection<Slice<'a>>, bases: &BaseAddresses) -> Self {
        let mut index = Self { entries: Vec::new(), is_complete: true };
        let mut entries = section.entries(bases);
        while let Some(entry) = entries.next().transpose() {
            let fde = match entry {
                Ok(CieOrFde::Cie(_)) => continue,
                Ok(CieOrFde::Fde(partial)) => partial.parse(UnwindSection::cie_from_offset),
                Err(error) => Err(error), // gimli gives no more entries after this
            };
            match fde {
                // The entry of a function that the linker dropped has the address 0.
                Ok(fde) if fde.initial_address() == 0 => {}
                Ok(fde) => index.entries.push((fde.initial_address(), fde.offset())),
                Err(_) => index.is_complete = false,
            }
        }
        index.entries.sort_unstable();
        index
    }

    /// framehop builds an index of its own. It gives up on a section with any damaged entry, or with
    /// an address of more than 32 bits. Of two entries for one address, it may take either.
    fn agrees_with_framehop(&self) -> bool {
        self.is_complete
            && self.entries.last().is_some_and(|last| u32::try_from(last.0).is_ok())
            && self.entries.is_sorted_by(|a, b| a.0 < b.0)
    }
}

/// A frame description entry: what a table says about one function.
pub struct Fde<'a> {
    pub table: &'a Table,
    entry: FrameDescriptionEntry<Slice<'a>>,
}

impl Fde<'_> {
    /// The addresses of the function.
    pub fn range(&self) -> Range<u64> {
        self.entry.initial_address()..self.entry.end_address()
    }

    /// Whether it has no instructions, and so claims that the function never changes its frame.
    pub fn is_empty(&self) -> bool {
        let bases = &self.table.bases;
        with_section!(self.table, Vendor::AArch64, |view| {
            let mut instructions = self.entry.instructions(&view, bases);
            std::iter::from_fn(|| instructions.next().ok()?)
                .all(|it| it == CallFrameInstruction::Nop)
        })
    }

    /// The row at `address`, if framehop can read it and follow it.
    ///
    /// framehop does not know arm64's `DW_CFA_AARCH64_negate_ra_state`, so the table is read as it
    /// reads it. That fails for a function that signs its return address (`pac-ret`).
    pub fn ordinary_row(
        &self,
        arch: Arch,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> Option<OrdinaryRow> {
        if self.table.framehop.is_none() || self.entry.is_signal_trampoline() {
            return None;
        }
        let row = self.evaluate(address, Vendor::Default, context).ok()?;
        OrdinaryRow::of(arch, row, self.entry.cie().return_address_register())
    }

    /// The row at `address`, or `None` if the function has no caller.
    pub fn row(
        &self,
        address: u64,
        context: &mut UnwindContext<usize>,
    ) -> gimli::Result<Option<UnwindRow>> {
        let row = self.evaluate(address, Vendor::AArch64, context)?;
        let return_column = self.entry.cie().return_address_register();
        if row.register(return_column) == Some(RegisterRule::Undefined) {
            return Ok(None);
        }
        let is_signal = self.entry.is_signal_trampoline();
        Ok(Some(UnwindRow::copy_of(row, return_column, is_signal, &self.table.section.data)))
    }

    fn evaluate<'c>(
        &self,
        address: u64,
        vendor: Vendor,
        context: &'c mut UnwindContext<usize>,
    ) -> gimli::Result<&'c UnwindTableRow<usize>> {
        let bases = &self.table.bases;
        with_section!(self.table, vendor, |view| {
            self.entry.unwind_info_for_address(&view, bases, context, address)
        })
    }
}

/// The row at `offset` in the one function that a jitdump's `eh_frame` describes. The entry's own
/// address is not used: it assumes the layout of the files that `perf inject` makes.
pub fn row_of_sole_function(eh_frame: &Bytes, offset: u64) -> Option<UnwindRow> {
    let section = Section { address: 1 << 32, data: eh_frame.clone() };
    let table = Table::new(TableKind::EhFrame, section, 8, None);
    let Index::Built(index) = &table.index else { return None };
    let address = index.entries.first()?.0.checked_add(offset)?;
    table.fde(address)?.row(address, &mut UnwindContext::new()).ok()?
}
