//! Source lines and inlined functions, which a trace holds in `ModuleSymbols` packets.
//!
//! Perfetto applies such a packet to the frames that it has already read with the same path, build
//! id and address. It then shows the packet's function names instead of theirs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::schema::{self, AddressSymbols, ModuleSymbols};
use super::translate::{KERNEL_PATH, UNKNOWN_PATH, text};
use crate::{Frame, Image, Line, Shared};

/// The prefix of a synthetic build id, for images that have none. Without a build id, one profile's
/// lines would also be applied to any other profile in the trace that has the same path.
const SYNTHETIC_PREFIX: &[u8] = b"ringtap\0";
/// Keeps a packet well under the size of a chunk, for names of any usual length.
const LINES_PER_PACKET: usize = 200;

/// The frames that have been written to the trace, and whose source lines have not.
#[derive(Default)]
pub struct PendingSymbols {
    /// The frames, by image id and address in the image. `None` where two frames disagree.
    images: BTreeMap<u64, BTreeMap<u64, Option<Shared<Frame>>>>,
    /// A random number that makes the synthetic build ids differ between profiles.
    salt: Option<u64>,
}

fn image(frame: &Frame) -> Option<&Shared<Image>> {
    Some(&frame.mapping.as_ref()?.image)
}

impl PendingSymbols {
    /// Queues the frame's lines, if it has any. `address` is its `rel_pc`. Returns a synthetic
    /// build id if its mapping needs one.
    #[inline]
    pub fn add(&mut self, frame: &Shared<Frame>, address: u64) -> Option<Vec<u8>> {
        if frame.lines.is_empty() {
            return None;
        }
        let frames = self.images.entry(image(frame).map_or(0, Shared::id)).or_default();
        let known = frames.entry(address).or_insert_with(|| Some(frame.clone()));
        known.take_if(|it| it.lines != frame.lines || it.name() != frame.name());
        self.synthetic_build_id(frame)
    }

    fn synthetic_build_id(&mut self, frame: &Frame) -> Option<Vec<u8>> {
        let salt = self.salt.get_or_insert_with(|| fastrand::u64(..));
        let id = salt.wrapping_add(image(frame).map_or(0, Shared::id));
        let is_needed = image(frame).is_none_or(|it| it.build_id.is_empty());
        is_needed.then(|| [SYNTHETIC_PREFIX, &id.to_le_bytes()].concat())
    }

    /// Takes the queued lines as packets. Their timestamp must not be before any sample written so
    /// far.
    pub fn take(&mut self) -> Vec<ModuleSymbols> {
        let mut modules = Vec::new();
        for frames in std::mem::take(&mut self.images).into_values() {
            let mut room = 0;
            for (address, frame) in frames.into_iter().filter_map(|it| Some((it.0, it.1?))) {
                if room == 0 {
                    modules.push(self.module(&frame));
                    room = LINES_PER_PACKET;
                }
                room = room.saturating_sub(frame.lines.len());
                let lines = frame.names().zip(&frame.lines).map(|(name, line)| schema::Line {
                    function_name: name.into_owned().into(),
                    source_file_name: line.file.as_bytes().to_vec(),
                    line_number: line.number,
                });
                if let Some(module) = modules.last_mut() {
                    module.address_symbols.push(AddressSymbols { address, lines: lines.collect() });
                }
            }
        }
        modules
    }

    fn module(&mut self, frame: &Frame) -> ModuleSymbols {
        let (path, build_id) = match image(frame) {
            Some(image) if image.path == Image::KERNEL => (KERNEL_PATH, &image.build_id[..]),
            Some(image) => (&*image.path, &image.build_id[..]),
            None => (UNKNOWN_PATH, &[][..]),
        };
        ModuleSymbols {
            path: joined(path.split('/')),
            build_id: self.synthetic_build_id(frame).unwrap_or_else(|| build_id.to_vec()),
            address_symbols: Vec::new(),
        }
    }
}

/// Joins path components as Perfetto joins a mapping's `path_string_ids`.
fn joined<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    parts.filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect()
}

pub fn is_synthetic(build_id: &[u8]) -> bool {
    build_id.starts_with(SYNTHETIC_PREFIX)
}

/// The `ModuleSymbols` of a trace that is being read. They come after the frames that they
/// describe, so the first pass collects them.
#[derive(Default)]
pub struct ModuleSymbolTable {
    /// The indices of the modules, by path and build id.
    modules: HashMap<(String, Vec<u8>), usize>,
    /// The source lines, by module index and address.
    lines: HashMap<(usize, u64), Box<[Line]>>,
    texts: HashMap<Vec<u8>, Arc<str>>,
}

impl ModuleSymbolTable {
    pub fn add(&mut self, module: ModuleSymbols) {
        let (key, next) = ((joined(module.path.split('/')), module.build_id), self.modules.len());
        let index = *self.modules.entry(key).or_insert(next);
        for AddressSymbols { address, lines } in module.address_symbols {
            // llvm-symbolizer prints `??` for a name that it does not know.
            let lines =
                lines.into_iter().filter(|it| !matches!(&it.function_name[..], b"" | b"??"));
            let lines: Box<[_]> = lines
                .map(|it| self.line(it.function_name, it.source_file_name, it.line_number))
                .collect();
            if !lines.is_empty() {
                self.lines.insert((index, address), lines);
            }
        }
    }

    pub fn line(&mut self, function: Vec<u8>, file: Vec<u8>, number: u32) -> Line {
        let file = if file == b"??" { Vec::new() } else { file };
        let [function, file] = [function, file]
            .map(|it| Arc::clone(self.texts.entry(it).or_insert_with_key(|it| text(it).into())));
        Line { function, file, number }
    }

    pub fn module(&self, path: &str, build_id: &[u8]) -> Option<usize> {
        self.modules.get(&(joined(path.split('/')), build_id.to_vec())).copied()
    }

    pub fn get(&self, module: usize, address: u64) -> Option<&[Line]> {
        self.lines.get(&(module, address)).map(|lines| &**lines)
    }
}
