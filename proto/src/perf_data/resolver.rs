//! Resolves the addresses in one of ringtap's own files to frames, using the file's build ids and
//! symbols.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::dsos::without_alias;
use super::features::Features;
use super::file_feature::{KIND_DEX, KIND_KERNEL, KIND_MODULE};
use super::record_encoder::KERNEL_SYMBOL;
use crate::record::Mmap;
use crate::{Frame, Function, Image, ImageKind, Line, Mapping, Shared};

/// The images, functions and source lines that a file's feature sections describe.
pub struct FrameResolver {
    build_ids: HashMap<String, Vec<u8>>,
    /// By the name in MMAP records: the image, and the bias to add to a file offset to get its
    /// virtual address.
    images: HashMap<String, (Shared<Image>, u64)>,
    /// The functions, by image id and start address.
    functions: BTreeMap<(u64, u64), Shared<Function>>,
    /// The source lines, by image id and address.
    lines: HashMap<(u64, u64), Box<[Line]>>,
}

impl FrameResolver {
    pub fn new(features: &Features) -> Self {
        let mut resolver = Self {
            build_ids: features.build_ids().collect(),
            images: HashMap::default(),
            functions: BTreeMap::new(),
            lines: HashMap::default(),
        };
        for file in features.files() {
            let kind = match file.kind {
                KIND_KERNEL | KIND_MODULE => ImageKind::Kernel,
                KIND_DEX => ImageKind::Dex,
                _ => ImageKind::Elf,
            };
            resolver.build_ids.extend(file.go_build_id.map(|id| (file.path.clone(), id)));
            let offset = file.elf_file.map_or(0, |elf| elf.file_offset_of_min_vaddr);
            let bias = file.min_vaddr.wrapping_sub(offset);
            let image = resolver.image(&file.path, kind, bias).0.id();
            resolver
                .lines
                .extend(file.lines.into_iter().map(|it| ((image, it.vaddr), it.into_lines())));
            for symbol in file.symbols {
                let function =
                    Function { name: symbol.name, start: symbol.vaddr, size: symbol.len.into() };
                resolver.functions.insert((image, function.start), Shared::new(function));
            }
        }
        resolver
    }

    fn image(&mut self, name: &str, kind: ImageKind, bias: u64) -> &(Shared<Image>, u64) {
        self.images.entry(name.to_owned()).or_insert_with(|| {
            let build_id = self.build_ids.get(name).cloned().unwrap_or_default();
            let path = without_alias(name);
            let kind = if Image::is_generated(&path) { ImageKind::Generated } else { kind };
            (Shared::new(Image { path, build_id, kind }), bias)
        })
    }

    pub fn mapping(&mut self, mmap: &Mmap<'_>) -> Shared<Mapping> {
        let name = String::from_utf8_lossy(&mmap.path);
        let (image, bias) = match name.strip_suffix(KERNEL_SYMBOL) {
            Some(Image::KERNEL) => self.image(Image::KERNEL, ImageKind::Kernel, 0),
            _ if name == Image::MODULES => self.image(Image::MODULES, ImageKind::Kernel, 0),
            _ => self.image(&name, ImageKind::Opaque, 0),
        };
        let Mmap { start, end, file_offset, .. } = *mmap;
        let image_start = file_offset.wrapping_add(*bias);
        Shared::new(Mapping { start, end, file_offset, image_start, image: image.clone() })
    }

    pub fn frame(&self, mapping: Option<&Shared<Mapping>>, address: u64) -> Frame {
        let function = mapping.and_then(|mapping| self.function(mapping, address));
        let lines =
            mapping.and_then(|it| self.lines.get(&(it.image.id(), it.image_address(address))));
        let lines = lines.cloned().unwrap_or_default();
        Frame { lines, ..Frame::new(address, mapping.cloned(), function) }
    }

    fn function(&self, mapping: &Mapping, address: u64) -> Option<Shared<Function>> {
        let (image, address) = (mapping.image.id(), mapping.image_address(address));
        // Symbols can nest, so the one that covers the address may start before a few that do not.
        let nearest = self.functions.range((image, 0)..=(image, address)).rev().take(16);
        nearest.map(|entry| entry.1).find(|it| address - it.start < it.size).cloned()
    }
}
