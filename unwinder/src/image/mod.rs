//! Files of code. Each is parsed once for all processes, and only as far as samples need it.

pub mod apk;
mod cache;
mod debug_file;
mod elf;
mod go;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_proto::{ArtPart, Image, ImageKind, Mapping, Shared};

pub use self::cache::Images;
pub use self::debug_file::{Search, SymbolPaths, file_name, hex, is_build, unpadded};
pub use self::elf::{Elf, Section};
pub use self::go::{GoFrame, GoTable};
use crate::address_space::Region;
use crate::names::Symbols;
use crate::unwind::Tables;

/// An image, with what has been read of it.
pub struct Code {
    pub image: Shared<Image>,
    pub content: Content,
    pub art_part: Option<ArtPart>,
    pub tables: Tables,
    pub symbols: Symbols,
    search: Option<Search>,
    debug_file: OnceLock<Option<Elf>>,
    go: OnceLock<Option<GoTable>>,
}

pub enum Content {
    Elf(Elf),
    /// Code that a program made while running, with a copy if the program cannot change it.
    Generated(Option<Section>),
    /// A file of another format, or code that the kernel supplies.
    Foreign,
    /// A file that is gone or damaged.
    Unreadable,
    /// No code at all. Another program's stacks may still point there.
    Data,
}

impl Content {
    /// That of a file, given its bytes if they could be had.
    pub fn of_file(data: Option<Bytes>) -> Self {
        match data {
            Some(data) if !data.starts_with(b"\x7fELF") => Self::Foreign,
            data => data.and_then(Elf::parse).map_or(Self::Unreadable, Self::Elf),
        }
    }
}

impl Code {
    pub fn new(path: String, content: Content) -> Self {
        let (kind, build_id) = match &content {
            Content::Elf(elf) => (ImageKind::Elf, elf.build_id.clone()),
            _ => (ImageKind::Opaque, Vec::new()),
        };
        Self::of_image(Shared::new(Image { path, build_id, kind }), content, None)
    }

    pub fn of_image(image: Shared<Image>, content: Content, search: Option<Search>) -> Self {
        let (tables, symbols, debug_file, go) = Default::default();
        Self { art_part: image.art_part(), image, content, tables, symbols, search, debug_file, go }
    }

    pub fn is_data(&self) -> bool {
        matches!(self.content, Content::Data)
    }

    pub fn is_generated(&self) -> bool {
        matches!(self.content, Content::Generated(_))
    }

    /// The ELF file, unless it has been overwritten since it was mapped.
    pub fn elf(&self) -> Option<&Elf> {
        match &self.content {
            Content::Elf(elf) if elf.is_intact() => Some(elf),
            _ => None,
        }
    }

    /// The file with what was stripped from this one. The first call searches for it.
    pub fn debug_file(&self) -> Option<&Elf> {
        let find = || debug_file::find(self.elf()?, &self.image.path, self.search.as_ref());
        self.debug_file.get_or_init(find).as_ref()
    }

    pub fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::find(self.elf()?)).as_ref()
    }

    /// The code from the image's `address` on, as far as we have it.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let bytes = match &self.content {
            Content::Elf(elf) => elf.bytes_at(address),
            Content::Generated(Some(copy)) => usize::try_from(address.wrapping_sub(copy.address))
                .ok()
                .and_then(|it| copy.data.get(it..)),
            _ => None,
        };
        bytes.unwrap_or_default()
    }

    /// This image as `mmap` places it.
    pub fn region(self: &Arc<Self>, mmap: &Mmap<'_>) -> Region {
        let Mmap { start, end, file_offset, .. } = *mmap;
        let image_start = match &self.content {
            Content::Elf(elf) => elf.address_of_mapping(file_offset, end.saturating_sub(start)),
            Content::Generated(_) => start,
            _ if mmap.inode == 0 => start,
            _ => file_offset,
        };
        self.region_at(start..end, file_offset, image_start)
    }

    pub fn region_at(
        self: &Arc<Self>,
        Range { start, end }: Range<u64>,
        file_offset: u64,
        image_start: u64,
    ) -> Region {
        let mapping = Mapping { start, end, file_offset, image_start, image: self.image.clone() };
        Region { mapping: Shared::new(mapping), code: Arc::clone(self) }
    }
}
