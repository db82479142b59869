//! What the interning ids of one packet sequence stand for, as it is read.

use foldhash::HashMap;

use super::schema::{self, InternedData, InternedString};
use super::vocabulary::{KERNEL_PATH, UNKNOWN_PATH, text};
use crate::{Frame, Function, Image, ImageKind, Mapping, Shared, Stack, Verdict};

/// What all sequences of a trace share: its images, by path and build id, and the kernel.
#[derive(Default)]
pub struct Code {
    images: HashMap<(String, Vec<u8>), Shared<Image>>,
    kernel: HashMap<u64, Shared<Mapping>>,
    /// The names that came after their frames, by path and address.
    late_names: HashMap<String, HashMap<u64, Vec<u8>>>,
}

impl Code {
    pub fn add_names(&mut self, module: schema::ModuleSymbols) {
        let names = module.address_symbols.into_iter();
        let names = names.filter_map(|mut it| Some((it.address, it.lines.pop()?.function_name)));
        self.late_names.entry(module.path).or_default().extend(names);
    }
}

#[derive(Default)]
pub struct Definitions {
    function_names: HashMap<u64, Vec<u8>>,
    build_ids: HashMap<u64, Vec<u8>>,
    paths: HashMap<u64, Vec<u8>>,
    mappings: HashMap<u64, Shared<Mapping>>,
    frames: HashMap<u64, Shared<Frame>>,
    callstacks: HashMap<u64, Vec<u64>>,
    stacks: HashMap<(u64, Verdict), Shared<Stack>>,
}

impl Definitions {
    pub fn add(&mut self, data: InternedData, code: &mut Code) {
        let entries = |strings: Vec<InternedString>| strings.into_iter().map(|it| (it.iid, it.str));
        self.function_names.extend(entries(data.function_names));
        self.build_ids.extend(entries(data.build_ids));
        self.paths.extend(entries(data.mapping_paths));
        for entry in &data.mappings {
            if let Some(mapping) = self.mapping(entry, code) {
                self.mappings.insert(entry.iid, mapping);
            }
        }
        for entry in &data.frames {
            self.frames.insert(entry.iid, Shared::new(self.frame(entry, code)));
        }
        self.callstacks.extend(data.callstacks.into_iter().map(|it| (it.iid, it.frame_ids)));
    }

    fn mapping(&self, entry: &schema::Mapping, code: &mut Code) -> Option<Shared<Mapping>> {
        let parts = entry.path_string_ids.iter().take(256).filter_map(|iid| self.paths.get(iid));
        let path: String = parts.map(|part| format!("/{}", text(part))).collect();
        let (path, kind) = match path.as_str() {
            KERNEL_PATH => (Image::KERNEL, ImageKind::Kernel),
            path if path.strip_prefix('/') == Some(Image::MODULES) => {
                (Image::MODULES, ImageKind::Kernel)
            }
            path if Image::is_generated(path) => (path, ImageKind::Generated),
            "/anon" => ("//anon", ImageKind::Opaque),
            path => (
                path.strip_prefix('/').filter(|it| it.starts_with('[')).unwrap_or(path),
                ImageKind::Elf,
            ),
        };
        if path == UNKNOWN_PATH {
            return None;
        }
        let build_id = self.build_ids.get(&entry.build_id).cloned().unwrap_or_default();
        let image = code.images.entry((path.to_owned(), build_id.clone()));
        let image = image
            .or_insert_with(|| Shared::new(Image { path: path.to_owned(), build_id, kind }))
            .clone();
        let (start, end, file_offset, image_id) =
            (entry.start, entry.end, entry.exact_offset, image.id());
        let mapping = Shared::new(Mapping {
            start,
            end,
            file_offset,
            image_start: file_offset.wrapping_add(entry.load_bias),
            image,
        });
        Some(if kind == ImageKind::Kernel {
            code.kernel.entry(image_id).or_insert(mapping).clone()
        } else {
            mapping
        })
    }

    /// A trace has no bounds of functions, so each frame gets a function of one byte.
    fn frame(&self, entry: &schema::Frame, code: &Code) -> Frame {
        let mapping = self.mappings.get(&entry.mapping_id).cloned();
        let bias = mapping.as_ref().map_or(0, |it| it.start.wrapping_sub(it.image_start));
        let name = self.function_names.get(&entry.function_name_id).filter(|name| !name.is_empty());
        let name =
            name.or_else(|| code.late_names.get(&mapping.as_ref()?.image.path)?.get(&entry.rel_pc));
        let function = name
            .map(|name| Shared::new(Function { name: text(name), start: entry.rel_pc, size: 1 }));
        match mapping {
            Some(it) if it.image.kind == ImageKind::Generated => {
                Frame::generated(entry.rel_pc, it.image.clone(), function)
            }
            _ => Frame { address: entry.rel_pc.wrapping_add(bias), mapping, function },
        }
    }

    /// `None` if the stack or one of its frames was never defined.
    pub fn stack(&mut self, iid: u64, verdict: Verdict) -> Option<Shared<Stack>> {
        if let Some(stack) = self.stacks.get(&(iid, verdict)) {
            return Some(stack.clone());
        }
        let frames =
            self.callstacks.get(&iid)?.iter().rev().map(|iid| self.frames.get(iid).cloned());
        let frames = frames.collect::<Option<Box<[_]>>>().filter(|frames| !frames.is_empty())?;
        let kernel_frames = frames.iter().take_while(|frame| frame.address >> 63 == 1).count();
        let stack = Shared::new(Stack { frames, kernel_frames, verdict });
        self.stacks.insert((iid, verdict), stack.clone());
        Some(stack)
    }
}
