//! Adds ringtap's frames, with their libraries and categories, to a profile that is being written.

use std::sync::Arc;

use foldhash::HashMap;
use fxprof_processed_profile::debugid::DebugId;
use fxprof_processed_profile::{
    self as fx, CategoryColor, CategoryHandle, FrameFlags, FrameHandle, FrameInfo, LibraryHandle,
    LibraryInfo, Profile, Symbol, SymbolTable, ThreadHandle,
};

use super::OFF_CPU;
use crate::{ArtPart, Frame, Image, ImageKind, Mapping, Synthesizer};

/// The categories, libraries and symbol names that the profile has so far.
pub struct FrameInterner {
    user: CategoryHandle,
    kernel: CategoryHandle,
    jit: CategoryHandle,
    java: CategoryHandle,
    off_cpu: CategoryHandle,
    /// The libraries, by the id of their image.
    libraries: HashMap<u64, LibraryHandle>,
    /// The function name at each address, or an empty string if it has none. The format allows one
    /// name for an address, but merged inputs may disagree.
    names: HashMap<(LibraryHandle, u32), String>,
}

/// The address of the image's first segment, from which relative addresses count.
fn base(mapping: &Mapping) -> u64 {
    match mapping.image.kind {
        ImageKind::Kernel => mapping.image_start,
        // A non-PIE executable runs at its link-time addresses, and linkers align their start.
        ImageKind::Elf if mapping.start == mapping.image_start => {
            mapping.image_start.saturating_sub(mapping.file_offset) & !0xf_ffff
        }
        _ => 0,
    }
}

fn library(image: &Image) -> LibraryInfo {
    let mut guid = image.build_id.clone();
    guid.resize(16, 0);
    LibraryInfo {
        name: image.file_name().to_owned(),
        debug_name: image.file_name().to_owned(),
        path: image.path.clone(),
        debug_path: image.path.clone(),
        debug_id: DebugId::from_guid_age(&guid, 0).unwrap_or_default(),
        code_id: (!image.build_id.is_empty()).then(|| hex::encode(&image.build_id)),
        arch: None,
        symbol_table: None,
    }
}

fn info(frame: fx::Frame, category: CategoryHandle) -> FrameInfo {
    FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() }
}

/// Adds a frame that has a name and no address.
pub fn label(
    profile: &mut Profile,
    thread: ThreadHandle,
    name: &str,
    category: CategoryHandle,
) -> FrameHandle {
    let label = fx::Frame::Label(profile.intern_string(name));
    profile.intern_frame(thread, info(label, category))
}

impl FrameInterner {
    pub fn new(profile: &mut Profile) -> Self {
        Self {
            user: profile.add_category("User", CategoryColor::Yellow),
            kernel: profile.add_category("Kernel", CategoryColor::Orange),
            jit: profile.add_category("JIT", CategoryColor::Purple),
            java: profile.add_category("Java", CategoryColor::Green),
            off_cpu: profile.add_category(OFF_CPU, CategoryColor::Blue),
            libraries: HashMap::default(),
            names: HashMap::default(),
        }
    }

    fn category(&self, frame: &Frame) -> CategoryHandle {
        let Some(Mapping { image, .. }) = frame.mapping.as_deref() else { return self.user };
        match (image.kind, image.art_part()) {
            (ImageKind::Kernel, _) => self.kernel,
            (_, Some(ArtPart::Dex | ArtPart::Jit | ArtPart::Oat)) => self.java,
            _ if Image::is_generated(&image.path) => self.jit,
            _ => self.user,
        }
    }

    /// Expresses `frame` as an address in a library. Returns `None` if it has no library, or if
    /// another name is already recorded for the address.
    fn address(&mut self, profile: &mut Profile, frame: &Frame) -> Option<fx::Frame> {
        let mapping = frame.mapping.as_ref()?;
        let image = &mapping.image;
        if image.kind == ImageKind::Generated || image.path == Synthesizer::NO_LIBRARY {
            return None;
        }
        let relative = |address: u64| u32::try_from(address.checked_sub(base(mapping))?).ok();
        let address = relative(mapping.image_address(frame.address))?;
        let library =
            *self.libraries.entry(image.id()).or_insert_with(|| profile.add_lib(library(image)));
        let name = frame.function.as_ref().map_or("", |it| &it.name);
        let start = frame.function.as_ref().and_then(|it| relative(it.start));
        let start = start.filter(|&it| it <= address).unwrap_or(address);
        for place in [start, address] {
            if self.names.entry((library, place)).or_insert_with(|| name.to_owned()) != name {
                return None;
            }
        }
        // fxprof looks the symbol up when the frame is added, so the table needs only this
        // function.
        let symbol = frame.function.as_ref().map(|function| {
            let size = u32::try_from(function.size).ok().filter(|&it| it > address - start);
            Symbol { address: start, size, name: name.to_owned() }
        });
        profile.set_lib_symbol_table(library, Arc::new(SymbolTable::new(Vec::from_iter(symbol))));
        Some(fx::Frame::RelativeAddressFromAdjustedReturnAddress(library, address))
    }

    /// Adds `frame`, and returns its handle followed by those of its inlined functions, outermost
    /// first.
    pub fn intern(
        &mut self,
        profile: &mut Profile,
        thread: ThreadHandle,
        frame: &Frame,
        is_off_cpu: bool,
    ) -> Vec<FrameHandle> {
        let category = if is_off_cpu { self.off_cpu } else { self.category(frame) };
        let own = match self.address(profile, frame) {
            Some(address) => profile.intern_frame(thread, info(address, category)),
            None => label(profile, thread, &frame.name(), category),
        };
        let inlined = frame.inlined().iter().rev();
        let inlined = inlined.map(|line| label(profile, thread, &line.function, category));
        [own].into_iter().chain(inlined).collect()
    }
}
