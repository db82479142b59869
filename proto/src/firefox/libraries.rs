//! Turns the `libs` of a profile that is being read into mappings.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::json::Json;
use crate::{Frame, ImageKind, Line, Mapping, Shared, synthetic};

/// The format has only library-relative addresses, so each library is given a synthetic address
/// range of this many bytes.
const LIBRARY_SIZE: u64 = 1 << 33;
/// This lies above the ranges that a [`Synthesizer`](crate::Synthesizer) hands out.
const FIRST_LIBRARY_START: u64 = 1 << 46;
const KERNEL_START: u64 = 0xffff_0000_0000_0000;

/// The mappings of all libraries, by path and build id. Each library has one, which starts at its
/// first segment.
#[derive(Default)]
pub struct Libraries(HashMap<(String, Vec<u8>), Shared<Mapping>>);

impl Libraries {
    /// The mapping of the library with this path and build id, which is created if it is new.
    pub fn named(&mut self, path: &str, build_id: Vec<u8>) -> Shared<Mapping> {
        let start = FIRST_LIBRARY_START + self.0.len() as u64 * LIBRARY_SIZE;
        let known = self.0.entry((path.to_owned(), build_id)).or_insert_with_key(|key| {
            let image = synthetic::image_from_path(path, key.1.clone());
            let (start, end, offset) = match image.kind {
                ImageKind::Kernel => (KERNEL_START, u64::MAX, KERNEL_START),
                _ => (start, start + LIBRARY_SIZE, 0),
            };
            Shared::new(Mapping { start, end, file_offset: offset, image_start: offset, image })
        });
        known.clone()
    }

    /// Reads a `libs` array.
    pub fn list(&mut self, entries: &Json) -> LibraryList {
        let mut list = LibraryList::default();
        for entry in entries.list() {
            let names = ["path", "name", "debugName"].map(|key| entry.get(key).text());
            let path = names.into_iter().find(|it| !it.is_empty()).unwrap_or_default();
            let mapping = self.named(path, build_id(entry).unwrap_or_default());
            if let [Some(start), Some(end)] = ["start", "end"].map(|key| entry.get(key).unsigned())
            {
                let base = start.saturating_sub(entry.get("offset").unsigned().unwrap_or(0));
                list.loaded.insert(start, (end, base, mapping.clone()));
            }
            list.mappings.push(mapping);
        }
        list
    }
}

/// One `libs` array: that of a whole file, of a thread or, in the Gecko format, of a process.
#[derive(Default)]
pub struct LibraryList {
    pub mappings: Vec<Shared<Mapping>>,
    /// The libraries whose load addresses are known, by start address: the end address, the base
    /// that relative addresses count from, and the mapping.
    loaded: BTreeMap<u64, (u64, u64, Shared<Mapping>)>,
}

impl LibraryList {
    /// The library that was loaded at `address`, and the address within it.
    pub fn find(&self, address: u64) -> Option<(&Shared<Mapping>, u64)> {
        let (end, base, mapping) = self.loaded.range(..=address).next_back()?.1;
        (address < *end).then(|| (mapping, address - base))
    }
}

/// Makes the frame at a library-relative address. For the kernel, `relative` may be absolute
/// instead.
pub fn frame(
    mapping: &Shared<Mapping>,
    relative: u64,
    name: Option<String>,
    lines: Box<[Line]>,
) -> Shared<Frame> {
    let is_placed = relative < LIBRARY_SIZE && mapping.image.kind != ImageKind::Generated;
    synthetic::frame_at(
        if is_placed { mapping.start + relative } else { relative },
        mapping,
        name,
        lines,
    )
}

/// The library's build id. Without a `codeId`, its first 16 bytes are recovered from the Breakpad
/// id, which holds them as a GUID.
fn build_id(entry: &Json) -> Option<Vec<u8>> {
    // On Windows, the `codeId` is a timestamp and a size, not a build id.
    let is_windows = entry.get("debugName").text().ends_with(".pdb");
    let whole = hex::decode(entry.get("codeId").text()).ok();
    whole.filter(|it| !it.is_empty() && !is_windows).or_else(|| {
        let mut id = hex::decode(entry.get("breakpadId").text().get(..32)?).ok()?;
        [0..4, 4..6, 6..8].into_iter().for_each(|field| id[field].reverse());
        id.iter().any(|&byte| byte != 0).then_some(id)
    })
}
