//! An image's call frame information, and finding the entry for an address in it.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::Bytes;

use gimli::{
    BaseAddresses, CallFrameInstruction, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, LittleEndian, Register, UnwindContext, UnwindSection, UnwindTableRow,
    Vendor,
};

use super::recipe::Recipe;
use super::walker::{Patience, WouldWait};
use crate::image::{Code, Elf, Section};

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Slice<'a>>;

/// A section of this size is indexed in about 0.2 ms.
const QUICKLY_INDEXED: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    Eh,
    Debug,
    /// The `.debug_frame` of a debug file.
    Separate,
}

impl TableKind {
    fn section_name(self) -> &'static str {
        match self {
            Self::Eh => ".eh_frame",
            Self::Debug | Self::Separate => ".debug_frame",
        }
    }
}

/// The tables that an image may have. Each is loaded when first needed.
#[derive(Default)]
pub struct Tables([OnceLock<Option<Table>>; 3]);

impl Tables {
    /// The entry that covers `address` in one of the tables of `code`.
    pub fn find(
        &self,
        code: &Code,
        kind: TableKind,
        address: u64,
        patience: Patience,
    ) -> Result<Option<Entry<'_>>, WouldWait> {
        let (cell, is_separate) = (&self.0[kind as usize], kind == TableKind::Separate);
        let is_slow = || is_separate || code.elf().is_some_and(|elf| Table::is_slow(elf, kind));
        if patience == Patience::None && cell.get().is_none() && is_slow() {
            return Err(WouldWait);
        }
        let table = cell.get_or_init(|| {
            Table::load(if is_separate { code.debug_file() } else { code.elf() }?, kind)
        });
        Ok(table.as_ref().and_then(|table| table.entry(address)))
    }

    /// The bounds of the function around `address`.
    pub fn function(&self, code: &Code, address: u64) -> Option<Range<u64>> {
        let kinds = [TableKind::Eh, TableKind::Debug, TableKind::Separate];
        let entry = kinds
            .into_iter()
            .find_map(|kind| self.find(code, kind, address, Patience::Wait).ok()?)?;
        Some(entry.fde.initial_address()..entry.fde.end_address())
    }
}

pub struct Table {
    kind: TableKind,
    section: Section,
    bases: BaseAddresses,
    index: Index,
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
        if $kind == TableKind::Eh {
            let mut $section = EhFrame::new($data, LittleEndian);
            $section.set_vendor(Vendor::AArch64);
            $body
        } else {
            let mut $section = DebugFrame::new($data, LittleEndian);
            $section.set_vendor(Vendor::AArch64);
            $body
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
        let header = elf.eh_frame_hdr.clone().filter(|_| kind == TableKind::Eh)?;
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
        let index = match header {
            Some(header) => Index::Header(header),
            None => {
                Index::Built(with_section!(kind, &section.data, |view| build_index(&view, &bases)))
            }
        };
        Some(Self { kind, section, bases, index })
    }

    fn entry(&self, address: u64) -> Option<Entry<'_>> {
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
        Some(Entry { table: self, fde: fde.ok().filter(|fde| fde.contains(address))? })
    }
}

/// What a table says about one function.
pub struct Entry<'a> {
    table: &'a Table,
    fde: Fde<'a>,
}

type Row<'c> = gimli::Result<&'c UnwindTableRow<usize>>;

impl Entry<'_> {
    pub fn return_column(&self) -> Register {
        self.fde.cie().return_address_register()
    }

    pub fn is_signal(&self) -> bool {
        self.fde.is_signal_trampoline()
    }

    pub fn start(&self) -> u64 {
        self.fde.initial_address()
    }

    /// Whether it claims that the whole function is as at its first instruction.
    pub fn has_no_rules(&self) -> bool {
        with_section!(self.table.kind, &self.table.section.data, |view| {
            let mut instructions = self.fde.instructions(&view, &self.table.bases);
            std::iter::from_fn(|| instructions.next().ok()?)
                .all(|it| it == CallFrameInstruction::Nop)
        })
    }

    /// Whether `address` is in a function too long to be a trampoline.
    pub fn is_long_and_has(&self, address: u64) -> bool {
        self.fde.len() > 64 && self.fde.contains(address)
    }

    /// The rules in force at `address`.
    pub fn row<'c>(&self, address: u64, context: &'c mut UnwindContext<usize>) -> Row<'c> {
        with_section!(self.table.kind, &self.table.section.data, |view| {
            self.fde.unwind_info_for_address(&view, &self.table.bases, context, address)
        })
    }

    pub fn recipe(&self, row: &UnwindTableRow<usize>) -> Recipe {
        Recipe::of_row(row, self.return_column(), self.is_signal(), &self.table.section.data)
    }
}

/// The recipe at `offset` in the one function that a JIT's `eh_frame` describes. The entry's own
/// address is not used: it assumes the layout of the files that `perf inject` makes.
pub fn recipe_for_sole_function(eh_frame: &Bytes, offset: u64) -> Option<Recipe> {
    let (kind, section) = (TableKind::Eh, Section { address: 1 << 32, data: eh_frame.clone() });
    let bases = BaseAddresses::default().set_eh_frame(section.address);
    let entries = build_index(&EhFrame::new(eh_frame, LittleEndian), &bases);
    let address = entries.first()?.0.checked_add(offset)?;
    let table = Table { kind, section, bases, index: Index::Built(entries) };
    let entry = table.entry(address)?;
    Some(entry.recipe(entry.row(address, &mut UnwindContext::new()).ok()?))
}

/// See [`Index::Built`].
fn build_index<'a>(
    section: &impl UnwindSection<Slice<'a>>,
    bases: &BaseAddresses,
) -> Vec<(u64, usize)> {
    let (mut index, mut entries) = (Vec::new(), section.entries(bases));
    while let Ok(Some(entry)) = entries.next() {
        // The entry of a function that the linker dropped has the address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(UnwindSection::cie_from_offset)
            && fde.initial_address() != 0
        {
            index.push((fde.initial_address(), fde.offset()));
        }
    }
    index.sort_unstable();
    index
}
