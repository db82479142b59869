//! The layout of an ELF file. Parsing needs only its program headers, as the loader does.

use std::ops::Range;

use bytes::Bytes;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{CompressionFormat, LittleEndian as LE, Object, ObjectSection};
use ringtap_proto::Arch;

use super::build_id;
use super::dynamic::DynamicSegment;
use crate::isa::Isa;

/// No section is decompressed to more than this.
pub const MAX_DECOMPRESSED: u64 = 512 << 20;
/// The headers, and nearly always the build id, lie within this many bytes of the start.
const PREFIX_SIZE: usize = 1024;

pub struct Elf {
    pub data: Bytes,
    /// Absent for 32-bit code.
    pub arch: Option<Arch>,
    /// Absent for code that cannot be unwound.
    pub isa: Option<Isa>,
    pub address_size: u8,
    pub build_id: Vec<u8>,
    /// Where a process starts, if this is a program or the loader.
    pub entry: Option<u64>,
    pub eh_frame_hdr: Option<Section>,
    pub arm_exidx: Option<Section>,
    pub(super) dynamic: Box<DynamicSegment>,
    segments: Vec<Segment>,
    prefix: Vec<u8>,
}

/// Bytes, and the address that the image gives them.
#[derive(Clone)]
pub struct Section {
    pub address: u64,
    pub data: Bytes,
}

struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    executable: bool,
}

impl Elf {
    pub fn parse(data: Bytes) -> Option<Self> {
        Self::parse_as::<FileHeader64<LE>>(&data)
            .or_else(|| Self::parse_as::<FileHeader32<LE>>(&data))
    }

    fn parse_as<Header: FileHeader<Endian = LE>>(data: &Bytes) -> Option<Self> {
        let bytes = &data[..];
        let header = Header::parse(bytes).ok()?;
        let isa = match (header.e_machine(LE), header.is_class_64()) {
            (elf::EM_X86_64, true) => Some(Isa::X86_64),
            (elf::EM_AARCH64, true) => Some(Isa::Arm64),
            (elf::EM_386, false) => Some(Isa::X86),
            (elf::EM_ARM, false) => Some(Isa::Arm),
            _ => None,
        };
        let mut image = Self {
            data: data.clone(),
            arch: isa.filter(|it| !it.is_32_bit()).map(Isa::arch),
            isa,
            address_size: if header.is_class_64() { 8 } else { 4 },
            build_id: build_id::find(header, bytes).unwrap_or_default().to_vec(),
            entry: None,
            eh_frame_hdr: None,
            arm_exidx: None,
            dynamic: Box::default(),
            segments: Vec::new(),
            prefix: bytes[..bytes.len().min(PREFIX_SIZE)].to_vec(),
        };
        let mut has_interpreter = false;
        for segment in header.program_headers(LE, bytes).ok()? {
            let address = segment.p_vaddr(LE).into();
            let section =
                || Some(Section { address, data: data.slice_ref(segment.data(LE, bytes).ok()?) });
            match segment.p_type(LE) {
                elf::PT_LOAD => {
                    let (offset, size) = segment.file_range(LE);
                    let executable = segment.p_flags(LE).contains(elf::PF_X);
                    image.segments.push(Segment { address, offset, size, executable });
                }
                elf::PT_GNU_EH_FRAME => image.eh_frame_hdr = section(),
                elf::PT_ARM_EXIDX if isa == Some(Isa::Arm) => image.arm_exidx = section(),
                elf::PT_INTERP => has_interpreter = true,
                elf::PT_DYNAMIC => {
                    let entries = segment.dynamic(LE, bytes).ok().flatten().unwrap_or_default();
                    *image.dynamic = DynamicSegment::parse::<Header>(entries);
                }
                _ => {}
            }
        }
        // Older linkers give libraries an entry point too: whatever happens to start `.text`.
        let entry = header.e_entry(LE).into() & !image.thumb_bit();
        let is_program = has_interpreter || !image.dynamic.has_dependencies;
        image.entry = (entry != 0 && is_program).then_some(entry);
        Some(image)
    }

    /// See [`Isa::thumb_bit`].
    pub fn thumb_bit(&self) -> u64 {
        self.isa.map_or(0, Isa::thumb_bit)
    }

    /// Whether the file still starts as it did. `cp` over a library changes it under its mappings.
    pub fn is_intact(&self) -> bool {
        self.data.starts_with(&self.prefix)
    }

    /// The image's address for the start of an executable mapping of the file.
    ///
    /// lld packs segments so that one page belongs to several, each with a bias of its own.
    pub fn address_of_mapping(&self, offset: u64, length: u64) -> u64 {
        let overlap = |segment: &Segment| {
            let end =
                segment.offset.saturating_add(segment.size).min(offset.saturating_add(length));
            end.saturating_sub(segment.offset.max(offset))
        };
        let candidates = self.segments.iter().filter(|segment| overlap(segment) > 0);
        let best = candidates.max_by_key(|segment| (segment.executable, overlap(segment)));
        best.map_or(offset, |it| offset.wrapping_add(it.address).wrapping_sub(it.offset))
    }

    /// The image's address for the start of a mapping of the file that is not executable.
    pub fn address_of_data(&self, offset: u64, length: u64) -> Option<u64> {
        let shown = offset..offset.saturating_add(length);
        let segment =
            self.segments.iter().find(|it| !it.executable && shown.contains(&it.offset))?;
        Some(offset.wrapping_add(segment.address).wrapping_sub(segment.offset))
    }

    /// The addresses of each executable segment, and its offset in the file.
    pub fn code_segments(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        /// Linkers make one, and post-link optimizers add a few.
        const MOST: usize = 16;
        let code = self.segments.iter().filter(|it| it.executable).take(MOST);
        code.map(|it| (it.address..it.address.saturating_add(it.size), it.offset))
    }

    /// Whether it is more than a debug file.
    pub fn has_code(&self) -> bool {
        match self.section(".text") {
            Some(text) => !text.data.is_empty(),
            None => self.code_segments().any(|(code, _)| self.bytes_at(code.start).is_some()),
        }
    }

    /// Whether it is a debug file whose segment of code has lost its place in the file.
    pub fn has_empty_code_segment(&self) -> bool {
        let code = self.segments.iter().find(|segment| segment.executable);
        code.is_some_and(|segment| self.bytes_at(segment.address).is_none())
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let segment = self.segments.iter().find(|it| address.wrapping_sub(it.address) < it.size)?;
        let start = segment.offset.checked_add(address.checked_sub(segment.address)?)?;
        let end = segment.offset.saturating_add(segment.size).min(self.data.len() as u64);
        self.data.get(usize::try_from(start).ok()?..usize::try_from(end).ok()?)
    }

    /// The same, to keep.
    pub fn loaded_at(&self, address: u64) -> Option<Section> {
        Some(Section { address, data: self.data.slice_ref(self.bytes_at(address)?) })
    }

    /// The view of the file that its section headers give, if they are sound.
    pub fn object(&self) -> Option<object::File<'_>> {
        object::File::parse(&self.data[..]).ok()
    }

    /// The size that [`Self::section`] would have.
    pub fn section_size(&self, name: &str) -> Option<u64> {
        Some(self.object()?.section_by_name(name)?.compressed_data().ok()?.uncompressed_size)
    }

    /// A section, decompressed.
    pub fn section(&self, name: &str) -> Option<Section> {
        let object = self.object()?;
        let section = object.section_by_name(name)?;
        let stored = section.compressed_data().ok()?;
        let data = match stored.format {
            CompressionFormat::None => self.data.slice_ref(stored.data),
            _ if stored.uncompressed_size > MAX_DECOMPRESSED => return None,
            _ => stored.decompress().ok()?.into_owned().into(),
        };
        Some(Section { address: section.address(), data })
    }
}
