//! The strings, functions, mappings and locations of a profile that is being written.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;

use super::schema;
use crate::memory::{NAMED_ENTRY, hashed};
use crate::{Frame, Function, ImageKind, Label, Mapping, Shared, Synthesizer};

/// The most bytes that a number takes in protobuf.
pub const MAX_VARINT: usize = 10;

/// Interns the entries of a profile's tables. Ids count from 1, in the order of first use.
#[derive(Default)]
pub struct Tables {
    /// The string table, without the empty string, whose index is always 0.
    strings: IndexSet<String, RandomState>,
    /// The string indexes of each function's name and source file.
    functions: IndexSet<(u64, u64), RandomState>,
    /// The mappings, each with a sort key that puts programs before libraries. pprof takes the
    /// first mapping in the file for the main program.
    mappings: Vec<((bool, u64), schema::Mapping)>,
    /// Indexes into `mappings`, by path, build id, start address and file offset.
    mapping_indexes: HashMap<[u64; 4], usize>,
    /// The `id` field of each is 0.
    locations: IndexSet<schema::Location, RandomState>,
    /// The string indexes of a function's name, and of an image's path and build id, by their
    /// [`Shared`] ids. Names are long, and many frames have the same.
    name_cache: HashMap<u64, u64>,
    image_cache: HashMap<u64, [u64; 2]>,
    /// The encoded size of the strings and the locations, but for their ids and keys.
    bytes: usize,
}

impl Tables {
    pub fn string(&mut self, text: &str) -> u64 {
        match self.strings.get_index_of(text) {
            _ if text.is_empty() => 0,
            Some(index) => index as u64 + 1,
            None => {
                self.bytes += text.len();
                self.strings.insert_full(text.to_owned()).0 as u64 + 1
            }
        }
    }

    /// Empties the caches, whose ids may never come again.
    pub fn clear_caches(&mut self) {
        (self.name_cache, self.image_cache) = Default::default();
    }

    pub fn label(&mut self, label: &Label) -> schema::Label {
        let (key, text, number, unit) = match label {
            Label::Text { key, value } => (key, value.as_str(), 0, ""),
            Label::Number { key, value, unit } => (key, "", *value, unit.as_str()),
        };
        let [key, text, unit] = [key, text, unit].map(|it| self.string(it));
        schema::Label { key, text, number, unit }
    }

    fn line(&mut self, name: u64, file: &str, number: u32) -> schema::Line {
        let function = (name, self.string(file));
        let function = self.functions.insert_full(function).0 as u64 + 1;
        schema::Line { function, number: number.into() }
    }

    fn name(&mut self, function: &Shared<Function>) -> u64 {
        self.name_cache.get(&function.id()).copied().unwrap_or_else(|| {
            let name = self.string(&function.name);
            *self.name_cache.entry(function.id()).or_insert(name)
        })
    }

    fn mapping(&mut self, mapping: &Shared<Mapping>) -> &mut schema::Mapping {
        let Mapping { start, end, file_offset, ref image, .. } = **mapping;
        let [path, build_id] = self.image_cache.get(&image.id()).copied().unwrap_or_else(|| {
            let strings = [self.string(&image.path), self.string(&hex::encode(&image.build_id))];
            *self.image_cache.entry(image.id()).or_insert(strings)
        });
        // Each JIT frame has a one-byte mapping of its own. One entry is widened to cover them all.
        let [start_key, offset_key] =
            if end.wrapping_sub(start) == 1 { [0, 0] } else { [start, file_offset] };
        let index = self.mapping_indexes.entry([path, build_id, start_key, offset_key]);
        let index = *index.or_insert_with(|| {
            let name = image.file_name();
            let is_library =
                image.kind != ImageKind::Elf || name.contains(".so") || name.starts_with('[');
            let id = self.mappings.len() as u64 + 1;
            let entry = schema::Mapping {
                id,
                start,
                end,
                file_offset,
                path,
                build_id,
                ..Default::default()
            };
            self.mappings.push(((is_library, mapping.id()), entry));
            self.mappings.len() - 1
        });
        let entry = &mut self.mappings[index].1;
        if start < entry.start {
            (entry.start, entry.file_offset) = (start, file_offset);
        }
        entry.end = entry.end.max(end);
        entry
    }

    fn intern(&mut self, location: schema::Location) -> u64 {
        let size = location.encoded_len();
        let (index, is_new) = self.locations.insert_full(location);
        self.bytes += if is_new { size } else { 0 };
        index as u64 + 1
    }

    /// A location that has a name and no address, such as a thread's root frame.
    pub fn named(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        let lines = vec![self.line(name, "", 0)];
        self.intern(schema::Location { lines, ..Default::default() })
    }

    pub fn location(&mut self, frame: &Frame) -> u64 {
        let mut location = schema::Location { address: frame.address, ..Default::default() };
        location.lines.reserve_exact(frame.lines.len().max(1));
        for line in frame.inlined() {
            let name = self.string(&line.function);
            location.lines.push(self.line(name, &line.file, line.number));
        }
        let own = frame.lines.last();
        let name = frame.function.as_ref().map(|it| self.name(it));
        if let Some(name) = name.or_else(|| own.map(|it| self.string(&it.function))) {
            let (file, number) = own.map_or(("", 0), |it| (&it.file, it.number));
            location.lines.push(self.line(name, file, number));
        }
        match &frame.mapping {
            Some(mapping) if mapping.image.path != Synthesizer::NO_LIBRARY => {
                // These flags stop pprof from symbolizing the mapping again, and replacing its
                // names. A PLT stub has a name even in a stripped file, so it does not count.
                let is_stub =
                    || frame.function.as_ref().is_some_and(|it| it.name.ends_with("@plt"));
                let entry = self.mapping(mapping);
                entry.has_functions = entry.has_functions || frame.is_named() && !is_stub();
                entry.has_filenames |= own.is_some();
                entry.has_line_numbers |= own.is_some();
                entry.has_inline_frames |= own.is_some();
                location.mapping = entry.id;
            }
            // The address is synthetic, so it is left out.
            Some(mapping) if mapping.end.wrapping_sub(mapping.start) > 1 => location.address = 0,
            _ => {}
        }
        self.intern(location)
    }

    /// An upper estimate of the bytes that the tables take.
    pub fn memory(&self) -> usize {
        (self.locations.len() + self.strings.len()) * NAMED_ENTRY
            + (self.name_cache.len() + self.image_cache.len()) * hashed::<[u64; 3]>()
    }

    /// An upper estimate of the bytes that the tables take in a file.
    pub fn encoded_size(&self) -> usize {
        let numbers = self.strings.len()
            + self.locations.len()
            + 2 * self.functions.len()
            + 6 * self.mappings.len();
        self.bytes + numbers * MAX_VARINT
    }

    /// Completes `profile`, and returns its string table.
    pub fn finish(mut self, profile: &mut schema::Profile) -> impl Iterator<Item = String> + use<> {
        self.mappings.sort_by_key(|it| it.0);
        profile.mappings = self.mappings.into_iter().map(|it| it.1).collect();
        let location = |(id, entry)| schema::Location { id, ..entry };
        profile.locations = (1..).zip(self.locations).map(location).collect();
        let function = |(id, (name, file))| schema::Function { id, name, system_name: name, file };
        profile.functions = (1..).zip(self.functions).map(function).collect();
        [String::new()].into_iter().chain(self.strings)
    }
}
