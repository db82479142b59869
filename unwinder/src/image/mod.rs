//! Files of code. Each is parsed once for all processes, and only as far as samples need it.

mod cache;
mod elf;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Image, ImageKind, Mapping, Shared};

pub use self::cache::Images;
pub use self::elf::{Elf, Section};
use crate::address_space::Region;
use crate::names::SymbolTable;
use crate::unwind::Tables;

/// An image, with what has been read of it.
pub struct Code {
    pub image: Shared<Image>,
    pub content: Content,
    pub tables: Tables,
    pub symbols: OnceLock<SymbolTable>,
}

pub enum Content {
    Elf(Elf),
    /// Code that a program made while running.
    Generated,
    /// A file that is gone or damaged.
    Unreadable,
}

impl Code {
    /// A file, given its bytes if they could be had.
    pub fn new(path: String, data: Option<Bytes>) -> Self {
        let content = match data {
            Some(data) if !data.starts_with(b"\x7fELF") => Content::Generated,
            data => data.and_then(Elf::parse).map_or(Content::Unreadable, Content::Elf),
        };
        Self::with_content(path, content)
    }

    pub fn with_content(path: String, content: Content) -> Self {
        let (kind, build_id) = match &content {
            Content::Elf(elf) => (ImageKind::Elf, elf.build_id.clone()),
            _ => (ImageKind::Opaque, Vec::new()),
        };
        let image = Shared::new(Image { path, build_id, kind });
        Self { image, content, tables: Tables::default(), symbols: OnceLock::new() }
    }

    /// The ELF file, unless it has been overwritten since it was mapped.
    pub fn elf(&self) -> Option<&Elf> {
        match &self.content {
            Content::Elf(elf) if elf.is_intact() => Some(elf),
            _ => None,
        }
    }

    /// This image as `mmap` places it.
    pub fn region(self: &Arc<Self>, mmap: &Mmap<'_>) -> Region {
        let Mmap { start, end, file_offset, .. } = *mmap;
        let image_start = match &self.content {
            Content::Elf(elf) => elf.address_of_mapping(file_offset, end.saturating_sub(start)),
            _ if mmap.inode == 0 => start,
            _ => file_offset,
        };
        let mapping = Mapping { start, end, file_offset, image_start, image: self.image.clone() };
        Region { mapping: Shared::new(mapping), code: Arc::clone(self) }
    }
}
