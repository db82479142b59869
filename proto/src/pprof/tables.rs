//! The strings, functions, mappings and locations of a profile that is being written.

use foldhash::HashMap;
use prost::Message;

use super::schema;
use crate::memory::NAMED_ENTRY;
use crate::{Frame, ImageKind, Label, Mapping, Shared, Synthesizer};

/// The most bytes that a number takes in protobuf.
pub const MAX_VARINT: usize = 10;

/// Interns the entries of a profile's tables. Ids are given in the order of first use.
#[derive(Default)]
pub struct Tables {
    /// The string table, without the empty string, whose index is always 0.
    strings: HashMap<String, u64>,
    /// The function ids, by the string indexes of name and source file.
    functions: HashMap<(u64, u64), u64>,
    /// The mappings, each with a sort key that puts programs before libraries. pprof takes the
    /// first mapping in the file for the main program.
    mappings: Vec<((bool, u64), schema::Mapping)>,
    /// Indexes into `mappings`, by path, build id, start address and file offset.
    mapping_indexes: HashMap<[u64; 4], usize>,
    /// The location ids. The `id` field in each key is 0.
    locations: HashMap<schema::Location, u64>,
    /// The encoded size of the strings and the locations, but for their ids and keys.
    bytes: usize,
}

impl Tables {
    pub fn string(&mut self, text: &str) -> u64 {
        match self.strings.get(text) {
            _ if text.is_empty() => 0,
            Some(&index) => index,
            None => {
                let index = self.strings.len() as u64 + 1;
                self.bytes += text.len();
                self.strings.insert(text.to_owned(), index);
                index
            }
        }
    }

    pub fn label(&mut self, label: &Label) -> schema::Label {
        let (key, text, number, unit) = match label {
            Label::Text { key, value } => (key, value.as_str(), 0, ""),
            Label::Number { key, value, unit } => (key, "", *value, unit.as_str()),
        };
        let [key, text, unit] = [key, text, unit].map(|it| self.string(it));
        schema::Label { key, text, number, unit }
    }

    fn line(&mut self, function: &str, file: &str, number: u32) -> schema::Line {
        let (key, id) =
            ((self.string(function), self.string(file)), self.functions.len() as u64 + 1);
        schema::Line { function: *self.functions.entry(key).or_insert(id), number: number.into() }
    }

    fn mapping(&mut self, mapping: &Shared<Mapping>) -> &mut schema::Mapping {
        let Mapping { start, end, file_offset, ref image, .. } = **mapping;
        let (path, build_id) =
            (self.string(&image.path), self.string(&hex::encode(&image.build_id)));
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
        let id = self.locations.len() as u64 + 1;
        *self.locations.entry(location).or_insert_with_key(|new| {
            self.bytes += new.encoded_len();
            id
        })
    }

    /// A location that has a name and no address, such as a thread's root frame.
    pub fn named(&mut self, name: &str) -> u64 {
        let lines = vec![self.line(name, "", 0)];
        self.intern(schema::Location { lines, ..Default::default() })
    }

    pub fn location(&mut self, frame: &Frame) -> u64 {
        let mut location = schema::Location { address: frame.address, ..Default::default() };
        for line in frame.inlined() {
            location.lines.push(self.line(&line.function, &line.file, line.number));
        }
        let own = frame.lines.last();
        if let Some(name) =
            frame.function.as_ref().map(|it| &*it.name).or(own.map(|it| &*it.function))
        {
            let (file, number) = own.map_or(("", 0), |it| (&it.file, it.number));
            location.lines.push(self.line(name, file, number));
        }
        match &frame.mapping {
            Some(mapping) if mapping.image.path != Synthesizer::NO_LIBRARY => {
                // These flags stop pprof from symbolizing the mapping again, and replacing its
                // names. A PLT stub has a name even in a stripped file, so it does not count.
                let is_stub = frame.function.as_ref().is_some_and(|it| it.name.ends_with("@plt"));
                let entry = self.mapping(mapping);
                entry.has_functions |= frame.is_named() && !is_stub;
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
    pub fn finish(mut self, profile: &mut schema::Profile) -> Vec<String> {
        self.mappings.sort_by_key(|it| it.0);
        profile.mappings = self.mappings.into_iter().map(|it| it.1).collect();
        let location = |(entry, id)| schema::Location { id, ..entry };
        profile.locations = self.locations.into_iter().map(location).collect();
        profile.locations.sort_unstable_by_key(|it| it.id);
        let function = |((name, file), id)| schema::Function { id, name, system_name: name, file };
        profile.functions = self.functions.into_iter().map(function).collect();
        profile.functions.sort_unstable_by_key(|it| it.id);
        let mut strings = vec![String::new(); self.strings.len() + 1];
        self.strings.into_iter().for_each(|(text, index)| strings[index as usize] = text);
        strings
    }
}
