//! Adds ringtap's frames, with their libraries and categories, to a profile that is being written.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::OFF_CPU;
use super::track::{FrameRow, FunctionRow, SymbolRow, Table, Track};
use crate::{ArtPart, Frame, Image, ImageKind, Language, Mapping, Synthesizer};

/// The name and the colour of each [`Category`].
const CATEGORIES: [(&str, &str); 8] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("JIT", "purple"),
    ("Java", "green"),
    (OFF_CPU, "blue"),
    ("Python", "magenta"),
    ("JavaScript", "brown"),
];

enum Category {
    Other,
    User,
    Kernel,
    Jit,
    Java,
    OffCpu,
    Python,
    JavaScript,
}

/// The libraries and symbol names that the profile has so far.
#[derive(Default)]
pub struct FrameInterner {
    /// A path, and a build id.
    libraries: Table<(String, Vec<u8>)>,
    /// The function name at each address, or an empty string if it has none. The format allows one
    /// name for an address, but merged inputs may disagree.
    names: HashMap<(u32, u32), String>,
}

/// Where a frame is in a library. The addresses count from its base.
struct Location {
    library: u32,
    address: u32,
    function_start: u32,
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

fn category(frame: &Frame) -> Category {
    let Some(Mapping { image, .. }) = frame.mapping.as_deref() else { return Category::User };
    match image.language() {
        Some(Language::Java) => Category::Java,
        Some(Language::Python) => Category::Python,
        Some(Language::JavaScript) => Category::JavaScript,
        None if image.kind == ImageKind::Kernel => Category::Kernel,
        None if image.art_part().is_some_and(|it| it != ArtPart::Runtime) => Category::Java,
        None if Image::is_generated(&image.path) => Category::Jit,
        None => Category::User,
    }
}

/// The profile's `meta.categories`.
pub fn categories() -> Value {
    let entry = |(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]});
    CATEGORIES.map(entry).into_iter().collect()
}

/// Adds a frame that has a name, and is no code.
pub fn label(track: &mut Track, name: &str) -> u32 {
    let function = FunctionRow { name: track.string(name), ..FunctionRow::default() };
    let (function, category) = (track.functions.index(function), Category::Other as u32);
    track.frames.index(FrameRow { function, category, ..FrameRow::default() })
}

impl FrameInterner {
    /// The profile's `libs`.
    pub fn libraries(&self) -> Value {
        let libraries = self.libraries.rows().map(|(path, build_id)| {
            let name = path.rsplit('/').next();
            // Breakpad's id is the first 16 bytes as a GUID, and an age of 0.
            let mut guid = build_id.clone();
            guid.resize(16, 0);
            [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
            json!({
                "name": name,
                "path": path,
                "debugName": name,
                "debugPath": path,
                "breakpadId": hex::encode_upper(guid) + "0",
                "codeId": (!build_id.is_empty()).then(|| hex::encode(build_id)),
                "arch": null,
            })
        });
        libraries.collect()
    }

    /// Whether any frame so far is of a [`Language`].
    pub fn has_languages(&self) -> bool {
        self.libraries.rows().any(|(path, _)| Language::of_path(path).is_some())
    }

    /// `None` if `frame` has no library, or if another name is already recorded for its address.
    fn locate(&mut self, frame: &Frame) -> Option<Location> {
        let mapping = frame.mapping.as_ref()?;
        let image = &mapping.image;
        if image.kind == ImageKind::Generated || image.path == Synthesizer::NO_LIBRARY {
            return None;
        }
        let relative = |address: u64| u32::try_from(address.checked_sub(base(mapping))?).ok();
        let address = relative(mapping.image_address(frame.address))?;
        let library = self.libraries.index((image.path.clone(), image.build_id.clone()));
        let name = frame.function.as_ref().map_or("", |it| &it.name);
        let start = frame.function.as_ref().and_then(|it| relative(it.start));
        let function_start = start.filter(|&it| it <= address).unwrap_or(address);
        for place in [function_start, address] {
            if self.names.entry((library, place)).or_insert_with(|| name.to_owned()) != name {
                return None;
            }
        }
        Some(Location { library, address, function_start })
    }

    /// Adds `frame`, and returns its row followed by those of its inlined functions, outermost
    /// first.
    pub fn intern(&mut self, track: &mut Track, frame: &Frame, is_off_cpu: bool) -> Vec<u32> {
        let category = if is_off_cpu { Category::OffCpu } else { category(frame) } as u32;
        let mut names: Vec<_> = frame.names().rev().collect();
        let (mut row, mut resource) = (FrameRow { category, ..FrameRow::default() }, None);
        let language = frame.language();
        if let Some(path) = language.map(Language::path) {
            // Its address is made up, so it gets none.
            let library = self.libraries.index((path.to_owned(), Vec::new()));
            resource = Some(track.resource(library, path));
        } else if let Some(Location { library, address, function_start }) = self.locate(frame) {
            let name = frame.mapping.as_ref().map_or("", |it| it.image.file_name());
            (row.address, resource) = (Some(address), Some(track.resource(library, name)));
            if let Some(function) = &frame.function {
                let size = u32::try_from(function.size).ok();
                let size = size.filter(|&it| it > address - function_start);
                let name = track.string(&function.name);
                let symbol = SymbolRow { library, address: function_start, size, name };
                row.symbol = Some(track.symbols.index(symbol));
            } else {
                names[0] = format!("{address:#x}").into();
            }
        }
        let mut lines = frame.lines.iter().rev();
        let rows = names.iter().zip(0..).map(|(name, inline_depth)| {
            let line = lines.next().filter(|it| !it.file.is_empty());
            let (name, file) = (track.string(name), line.map(|it| track.string(&it.file)));
            let function = FunctionRow { name, resource, file, is_js: language.is_some() };
            let function = track.functions.index(function);
            let line = line.map(|it| it.number).filter(|&it| it > 0);
            track.frames.index(FrameRow { function, inline_depth, line, ..row })
        });
        rows.collect()
    }
}
