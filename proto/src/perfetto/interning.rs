//! Interns stacks, frames, mappings and strings for one packet sequence, as a trace is written.

use foldhash::{HashMap, HashSet};

use super::module_symbols::PendingSymbols;
use super::schema::{self, InternedData, InternedString};
use super::translate::{KERNEL_PATH, UNKNOWN_PATH};
use crate::{Frame, Image, ImageKind, Mapping, Shared, Stack};

/// The interning ids given out since the sequence's incremental state was last cleared. They start
/// at 1.
#[derive(Default)]
pub struct Interner {
    stacks: HashMap<u64, u64>,
    /// The total depth of `stacks`.
    stack_frames: usize,
    frames: HashMap<u64, u64>,
    mappings: HashMap<u64, u64>,
    function_names: Strings,
    build_ids: Strings,
    paths: Strings,
    /// The JIT frames that were written without a name, by image id and address.
    unnamed: HashSet<(u64, u64)>,
    pub lines: PendingSymbols,
    /// The interned data that is not yet in the trace.
    new: InternedData,
}

#[derive(Default)]
struct Strings(HashMap<Box<[u8]>, u64>);

impl Strings {
    fn intern(&mut self, text: &[u8], new: &mut Vec<InternedString>) -> u64 {
        if let Some(&iid) = self.0.get(text) {
            return iid;
        }
        let iid = self.0.len() as u64 + 1;
        self.0.insert(text.into(), iid);
        new.push(InternedString { iid, str: text.to_vec() });
        iid
    }
}

fn next_iid(table: &mut HashMap<u64, u64>, key: u64) -> u64 {
    let iid = table.len() as u64 + 1;
    table.insert(key, iid);
    iid
}

fn generated_image(mapping: &Shared<Mapping>) -> Option<u64> {
    (mapping.image.kind == ImageKind::Generated).then(|| mapping.image.id())
}

impl Interner {
    /// About how many bytes the interned data takes. That includes the frames of each stack, which
    /// a reader must hold although we need not.
    pub fn memory(&self) -> usize {
        const ENTRY: usize = 48;
        (self.stacks.len() + self.frames.len()) * ENTRY + self.stack_frames * size_of::<u64>()
    }

    /// Forgets all ids. The set of unnamed JIT frames is kept, up to a limit, since their names may
    /// still come.
    pub fn clear(&mut self) {
        const MAX_UNNAMED: usize = 500_000;
        let unnamed = std::mem::take(&mut self.unnamed);
        *self = Self::default();
        if unnamed.len() < MAX_UNNAMED {
            self.unnamed = unnamed;
        }
    }

    /// Whether `frame` was written without a name. It is then removed from that set.
    pub fn take_unnamed(&mut self, frame: &Frame) -> bool {
        let image = frame.mapping.as_ref().and_then(generated_image);
        image.is_some_and(|image| self.unnamed.remove(&(image, frame.address)))
    }

    /// Interns a stack. Returns its id and, if it is new, the interned data to write with the
    /// sample.
    pub fn stack(&mut self, stack: &Shared<Stack>) -> (u64, Option<Box<InternedData>>) {
        if let Some(&iid) = self.stacks.get(&stack.id()) {
            return (iid, None);
        }
        let iid = next_iid(&mut self.stacks, stack.id());
        self.stack_frames += stack.frames.len();
        let frame_ids = stack.frames.iter().rev().map(|frame| self.frame(frame)).collect();
        self.new.callstacks.push(schema::Callstack { iid, frame_ids });
        (iid, Some(Box::new(std::mem::take(&mut self.new))))
    }

    fn frame(&mut self, frame: &Shared<Frame>) -> u64 {
        if let Some(&iid) = self.frames.get(&frame.id()) {
            return iid;
        }
        let iid = next_iid(&mut self.frames, frame.id());
        let mapping = frame.mapping.as_ref();
        let rel_pc = mapping.map_or(frame.address, |mapping| mapping.image_address(frame.address));
        let synthetic_build_id = self.lines.add(frame, rel_pc);
        let mapping_id = self.mapping(mapping, synthetic_build_id);
        if let (Some(image), None) = (mapping.and_then(generated_image), &frame.function) {
            self.unnamed.insert((image, frame.address));
        }
        let function_name_id = frame.function.as_ref().map_or(0, |function| {
            self.function_names.intern(function.name.as_bytes(), &mut self.new.function_names)
        });
        self.new.frames.push(schema::Frame {
            iid,
            function_name_id,
            mapping_id,
            rel_pc,
            ..Default::default()
        });
        iid
    }

    fn mapping(
        &mut self,
        mapping: Option<&Shared<Mapping>>,
        synthetic_build_id: Option<Vec<u8>>,
    ) -> u64 {
        let generated = mapping.and_then(generated_image);
        let key = generated.or(mapping.map(Shared::id)).unwrap_or(0);
        let key = if synthetic_build_id.is_some() { !key } else { key };
        if let Some(&iid) = self.mappings.get(&key) {
            return iid;
        }
        let iid = next_iid(&mut self.mappings, key);
        let mut entry = schema::Mapping { iid, ..schema::Mapping::default() };
        let mut path = UNKNOWN_PATH;
        if let Some(id) = synthetic_build_id {
            entry.build_id = self.build_ids.intern(&id, &mut self.new.build_ids);
        }
        if let Some(mapping) = mapping {
            let image = &mapping.image;
            path = if image.path == Image::KERNEL { KERNEL_PATH } else { &image.path };
            if !image.build_id.is_empty() {
                entry.build_id = self.build_ids.intern(&image.build_id, &mut self.new.build_ids);
            }
            if generated.is_some() {
                entry.end = i64::MAX as u64; // one mapping serves all of its frames
            } else {
                (entry.start, entry.end) = (mapping.start, mapping.end);
                entry.exact_offset = mapping.file_offset;
                entry.load_bias = mapping.image_start.wrapping_sub(mapping.file_offset);
            }
        }
        for part in path.split('/').filter(|part| !part.is_empty()) {
            let part = self.paths.intern(part.as_bytes(), &mut self.new.mapping_paths);
            entry.path_string_ids.push(part);
        }
        self.new.mappings.push(entry);
        iid
    }
}
