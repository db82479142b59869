//! The libraries of a file that is being read.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::json::Json;
use crate::{Frame, ImageKind, Line, Mapping, Shared, synthetic};

/// The format has only addresses within libraries, so each library gets a place of this size.
const LIBRARY_SIZE: u64 = 1 << 33;
/// Above the places that an [`Synthesizer`](crate::Synthesizer) gives.
const FIRST_LIBRARY_START: u64 = 1 << 46;
const KERNEL_START: u64 = 0xffff_0000_0000_0000;

/// Gives each library one mapping, which begins where the library's first segment does.
#[derive(Default)]
pub struct Libraries(HashMap<(String, Vec<u8>), Shared<Mapping>>);

impl Libraries {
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

    /// Takes the entries of `libs`.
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

/// One file's, or in the Gecko format one process's.
#[derive(Default)]
pub struct LibraryList {
    pub mappings: Vec<Shared<Mapping>>,
    /// By their start in the process: their end, and where their relative addresses count from.
    loaded: BTreeMap<u64, (u64, u64, Shared<Mapping>)>,
}

impl LibraryList {
    /// The library that was loaded at `address`, and the address within it.
    pub fn find(&self, address: u64) -> Option<(&Shared<Mapping>, u64)> {
        let (end, base, mapping) = self.loaded.range(..=address).next_back()?.1;
        (address < *end).then(|| (mapping, address - base))
    }
}

/// The frame at an address within a library. The kernel's may be the one that it ran at.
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

/// Without a code id, the first 16 bytes are known from the Breakpad id, which is a GUID.
fn build_id(entry: &Json) -> Option<Vec<u8>> {
    // On Windows, a code id is a time and a size.
    let is_windows = entry.get("debugName").text().ends_with(".pdb");
    let whole = hex::decode(entry.get("codeId").text()).ok();
    whole.filter(|it| !it.is_empty() && !is_windows).or_else(|| {
        let mut id = hex::decode(entry.get("breakpadId").text().get(..32)?).ok()?;
        [0..4, 4..6, 6..8].into_iter().for_each(|field| id[field].reverse());
        id.iter().any(|&byte| byte != 0).then_some(id)
    })
}
