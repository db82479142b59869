//! Resolves the interned data of one packet sequence, as a trace is read.

use foldhash::HashMap;

use super::module_symbols::{ModuleSymbolTable, is_synthetic};
use super::schema::{self, InternedData, InternedString};
use super::translate::{KERNEL_PATH, UNKNOWN_PATH, text};
use crate::synthetic::next_kernel_offset;
use crate::{Frame, Function, Image, ImageKind, Line, Mapping, Shared, Stack, Verdict};

/// The start of the synthetic addresses that kernel functions get when the trace has none.
const SYNTHETIC_KERNEL_START: u64 = 0xffff_8000_0000_0000;

/// The state that all sequences of a trace share.
#[derive(Default)]
pub struct TraceImages {
    /// The images, by path and build id.
    images: HashMap<(String, Vec<u8>), Shared<Image>>,
    /// The single mapping of each kernel image, by image id.
    kernel: HashMap<u64, Shared<Mapping>>,
    /// The synthetic address of each kernel function, by name. traced_perf hides the real ones.
    kernel_addresses: HashMap<Vec<u8>, u64>,
    pub symbols: ModuleSymbolTable,
}

/// A sequence's interned data, by interning id (`iid`). Perfetto calls it the incremental state.
#[derive(Default)]
pub struct IncrementalState {
    function_names: HashMap<u64, Vec<u8>>,
    build_ids: HashMap<u64, Vec<u8>>,
    paths: HashMap<u64, Vec<u8>>,
    source_paths: HashMap<u64, Vec<u8>>,
    mappings: HashMap<u64, Shared<Mapping>>,
    /// For each mapping that has `ModuleSymbols`, its module's index in the [`ModuleSymbolTable`].
    modules: HashMap<u64, usize>,
    frames: HashMap<u64, Shared<Frame>>,
    callstacks: HashMap<u64, Vec<u64>>,
    stacks: HashMap<(u64, Verdict), Shared<Stack>>,
}

impl IncrementalState {
    pub fn add(&mut self, data: InternedData, trace: &mut TraceImages) {
        let entries = |strings: Vec<InternedString>| strings.into_iter().map(|it| (it.iid, it.str));
        self.function_names.extend(entries(data.function_names));
        self.build_ids.extend(entries(data.build_ids));
        self.paths.extend(entries(data.mapping_paths));
        self.source_paths.extend(entries(data.source_paths));
        for entry in &data.mappings {
            let parts =
                entry.path_string_ids.iter().take(256).filter_map(|iid| self.paths.get(iid));
            let path: String = parts.map(|part| format!("/{}", text(part))).collect();
            let build_id = self.build_ids.get(&entry.build_id).cloned().unwrap_or_default();
            self.modules.extend(trace.symbols.module(&path, &build_id).map(|it| (entry.iid, it)));
            let build_id = if is_synthetic(&build_id) { Vec::new() } else { build_id };
            if let Some(mapping) = Self::mapping(entry, &path, build_id, trace) {
                self.mappings.insert(entry.iid, mapping);
            }
        }
        for entry in &data.frames {
            self.frames.insert(entry.iid, Shared::new(self.frame(entry, trace)));
        }
        self.callstacks.extend(data.callstacks.into_iter().map(|it| (it.iid, it.frame_ids)));
    }

    fn mapping(
        entry: &schema::Mapping,
        path: &str,
        build_id: Vec<u8>,
        trace: &mut TraceImages,
    ) -> Option<Shared<Mapping>> {
        let (path, kind) = match path {
            KERNEL_PATH => (Image::KERNEL, ImageKind::Kernel),
            path if path.strip_prefix('/') == Some(Image::MODULES) => {
                (Image::MODULES, ImageKind::Kernel)
            }
            path if Image::is_generated(path) => (path, ImageKind::Generated),
            path if path.strip_prefix('/').is_some_and(Image::is_generated) => {
                (&path[1..], ImageKind::Generated)
            }
            "" => return None,
            "/anon" => ("//anon", ImageKind::Opaque),
            path => (
                path.strip_prefix('/').filter(|it| it.starts_with('[')).unwrap_or(path),
                if Image::holds_dex(path) { ImageKind::Dex } else { ImageKind::Elf },
            ),
        };
        if path == UNKNOWN_PATH {
            return None;
        }
        let image = trace.images.entry((path.to_owned(), build_id.clone()));
        let image = image
            .or_insert_with(|| Shared::new(Image { path: path.to_owned(), build_id, kind }))
            .clone();
        // For a library inside an APK, `start_offset` is where the library starts in the APK.
        let (start, end, file_offset) = match entry.end {
            0 if kind == ImageKind::Kernel => {
                (SYNTHETIC_KERNEL_START, u64::MAX, SYNTHETIC_KERNEL_START)
            }
            end => (entry.start, end, entry.exact_offset.saturating_sub(entry.start_offset)),
        };
        let image_id = image.id();
        let mapping = Shared::new(Mapping {
            start,
            end,
            file_offset,
            image_start: file_offset.wrapping_add(entry.load_bias),
            image,
        });
        Some(if kind == ImageKind::Kernel {
            trace.kernel.entry(image_id).or_insert(mapping).clone()
        } else {
            mapping
        })
    }

    /// Builds a frame. A trace does not give the bounds of functions, so each frame gets a function
    /// that is one byte long.
    fn frame(&self, entry: &schema::Frame, trace: &mut TraceImages) -> Frame {
        let (mapping, mut start) = (self.mappings.get(&entry.mapping_id).cloned(), entry.rel_pc);
        let name = self.function_names.get(&entry.function_name_id).filter(|name| !name.is_empty());
        if start == 0 && mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Kernel) {
            let known = trace.kernel_addresses.entry(name.cloned().unwrap_or_default());
            start = *known.or_insert_with(|| SYNTHETIC_KERNEL_START + next_kernel_offset());
        }
        // By the time that symbols are written, another JIT function may be at the same address. So
        // they are used only if they agree with the frame's own name.
        let is_generated = mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Generated);
        let late = self.modules.get(&entry.mapping_id);
        let late =
            late.and_then(|&module| trace.symbols.get(module, entry.rel_pc)).filter(|late| {
                !is_generated
                    || name.is_none_or(|name| late.iter().any(|it| it.function.as_bytes() == name))
            });
        let own = late.and_then(<[Line]>::last).map(|line| line.function.to_string());
        let function = own.or(name.map(|name| text(name)));
        let function = function.map(|name| Shared::new(Function { name, start, size: 1 }));
        let lines = match (late, name, self.source_paths.get(&entry.source_path_iid)) {
            (Some([only]), ..) if only.file.is_empty() && only.number == 0 => Box::default(),
            (Some(late), ..) => late.into(),
            (None, Some(name), Some(file)) if !file.is_empty() => {
                [trace.symbols.line(name.clone(), file.clone(), entry.line_number)].into()
            }
            _ => Box::default(),
        };
        let address = mapping
            .as_ref()
            .map_or(start, |it| start.wrapping_add(it.start).wrapping_sub(it.image_start));
        let frame = match mapping {
            Some(it) if is_generated || !it.contains(address) => {
                Frame::generated(start, it.image.clone(), function)
            }
            _ => Frame::new(address, mapping, function),
        };
        Frame { lines, ..frame }
    }

    /// The stack with this interning id, or `None` if it or one of its frames was never interned.
    pub fn stack(&mut self, iid: u64, verdict: Verdict) -> Option<Shared<Stack>> {
        if let Some(stack) = self.stacks.get(&(iid, verdict)) {
            return Some(stack.clone());
        }
        let frames =
            self.callstacks.get(&iid)?.iter().rev().map(|iid| self.frames.get(iid).cloned());
        let mut frames = frames.collect::<Option<Vec<_>>>()?;
        // traced_perf adds a root frame that names the unwinding error. The verdict already says
        // that.
        frames.pop_if(|root| {
            verdict.is_cut() && root.mapping.is_none() && root.name().starts_with("ERROR ")
        });
        let frames = Some(frames.into_boxed_slice()).filter(|frames| !frames.is_empty())?;
        // On a 32-bit kernel, the top address bit does not mark kernel frames, so the mapping
        // counts too.
        let is_kernel = |frame: &&Shared<Frame>| {
            frame.address >> 63 == 1
                || frame.mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Kernel)
        };
        let kernel_frames = frames.iter().take_while(is_kernel).count();
        let stack = Shared::new(Stack { frames, kernel_frames, verdict });
        self.stacks.insert((iid, verdict), stack.clone());
        Some(stack)
    }
}
