//! Synthetic threads, frames and stacks, for file formats that lack addresses, mappings or symbol
//! bounds.

use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use crate::{
    Cut, Frame, Function, Image, ImageKind, Line, Mapping, Process, Shared, Stack, Thread, Verdict,
};

/// The size of the address range that each library is given, in bytes.
const LIBRARY_SIZE: u64 = 1 << 32;
/// The size of the address range that each function is given, in bytes.
const FUNCTION_SIZE: u64 = 256;
/// The distance between the frames of one function, in bytes. It leaves room for tools that move a
/// caller's address back by a few bytes.
const FRAME_SIZE: u64 = 8;
/// Other tools recognize kernel frames by their high addresses.
const KERNEL_START: u64 = 0xffff_ff00_0000_0000;
/// The stack cache is cleared when it holds this many frames.
const MAX_STACK_FRAMES: usize = 4 << 20;

/// Allocates the offset of a new synthetic kernel function. The counter is global because a
/// perf.data file has a single kernel, in which the functions of all merged inputs must not
/// overlap.
pub fn next_kernel_offset() -> u64 {
    static USED: AtomicU64 = AtomicU64::new(FUNCTION_SIZE);
    USED.fetch_add(FUNCTION_SIZE, Ordering::Relaxed) % LIBRARY_SIZE
}

/// Builds threads, frames and stacks from names alone, for formats such as folded stacks.
///
/// Equal names give the same [`Shared`] value. Each frame gets a synthetic address and mapping,
/// because perf.data and Perfetto traces need them.
#[derive(Default)]
pub struct Synthesizer {
    processes: HashMap<(u32, String), Shared<Process>>,
    threads: HashMap<(u64, u32, String), Shared<Thread>>,
    /// The libraries, by path.
    libraries: HashMap<String, Library>,
    /// The stack cache, by the ids of each stack's frames.
    stacks: HashMap<Vec<u64>, Shared<Stack>>,
    stack_frames: usize,
}

struct Library {
    mapping: Shared<Mapping>,
    /// How many bytes of its address range are allocated to functions.
    used: u64,
    /// Its frames, by function name.
    frames: HashMap<String, FunctionFrames>,
}

/// The frames of one function, which differ in their source lines.
#[derive(Default)]
struct FunctionFrames {
    by_lines: HashMap<Box<[Line]>, Shared<Frame>>,
    function: Option<Shared<Function>>,
}

impl Library {
    fn new(path: &str, index: usize) -> Self {
        let (kind, start, image_start) = match path {
            Image::KERNEL => (ImageKind::Kernel, KERNEL_START, KERNEL_START),
            _ => (ImageKind::Elf, (index as u64 + 1) * LIBRARY_SIZE, 0),
        };
        let image = Shared::new(Image { path: path.to_owned(), build_id: Vec::new(), kind });
        let end = start + LIBRARY_SIZE;
        let mapping = Mapping { start, end, file_offset: image_start, image_start, image };
        Self { mapping: Shared::new(mapping), used: 0, frames: HashMap::default() }
    }

    fn add(&mut self, name: &str, lines: &[Line]) -> Shared<Frame> {
        let FunctionFrames { by_lines, function } = self.frames.entry(name.to_owned()).or_default();
        let offset = by_lines.len() as u64 * FRAME_SIZE % FUNCTION_SIZE;
        // When a function's range is full, start another function with the same name.
        function.take_if(|_| offset == 0);
        let function = function.get_or_insert_with(|| {
            self.used += FUNCTION_SIZE;
            let is_kernel = self.mapping.image.kind == ImageKind::Kernel;
            let start = if is_kernel { KERNEL_START + next_kernel_offset() } else { self.used };
            Shared::new(Function { name: name.to_owned(), start, size: FUNCTION_SIZE })
        });
        let start = self.mapping.start + (function.start - self.mapping.image_start);
        let frame = Shared::new(Frame {
            address: start + offset + FRAME_SIZE / 2,
            mapping: Some(self.mapping.clone()),
            function: Some(function.clone()),
            lines: lines.into(),
        });
        by_lines.insert(lines.into(), frame.clone());
        frame
    }
}

impl Synthesizer {
    /// The library path for functions whose library is not known.
    pub const NO_LIBRARY: &str = "[unknown]";

    /// The thread `tid` named `name`, in the process `pid` named `process`. Pass 0 for an unknown
    /// id, and an empty string for an unknown name.
    pub fn thread(&mut self, pid: u32, process: &str, tid: u32, name: &str) -> Shared<Thread> {
        let process = self.processes.entry((pid, process.to_owned())).or_insert_with(|| {
            Shared::new(Process { pid, name: process.to_owned(), ..Process::default() })
        });
        let thread =
            || Shared::new(Thread { tid, name: name.to_owned(), process: process.clone() });
        self.threads.entry((process.id(), tid, name.to_owned())).or_insert_with(thread).clone()
    }

    /// The frame of the function `name` in the library at `path`. Pass [`Image::KERNEL`] for the
    /// kernel.
    pub fn frame(&mut self, path: &str, name: &str) -> Shared<Frame> {
        self.frame_with_lines(path, name, &[])
    }

    /// Like [`Self::frame`], for a frame with source lines. See [`Frame::lines`].
    pub(crate) fn frame_with_lines(
        &mut self,
        path: &str,
        name: &str,
        lines: &[Line],
    ) -> Shared<Frame> {
        let known =
            self.libraries.get(path).and_then(|it| it.frames.get(name)?.by_lines.get(lines));
        if let Some(known) = known {
            return known.clone();
        }
        let index = self.libraries.len();
        let library = self.libraries.entry(path.to_owned());
        library.or_insert_with(|| Library::new(path, index)).add(name, lines)
    }

    /// The stack with these `frames`, leaf first. A root frame named [`Stack::TRUNCATED`] is
    /// removed, and marks the stack as cut. No frames at all give [`Stack::not_sampled`].
    pub fn stack(&mut self, frames: &[Shared<Frame>]) -> Shared<Stack> {
        if self.stack_frames > MAX_STACK_FRAMES {
            (self.stacks, self.stack_frames) = Default::default();
        }
        let known =
            self.stacks.entry(frames.iter().map(Shared::id).collect()).or_insert_with(|| {
                self.stack_frames += frames.len();
                let (frames, verdict) = match frames {
                    [rest @ .., root] if !rest.is_empty() && root.name() == Stack::TRUNCATED => {
                        (rest, Verdict::Cut(Cut::Unexplained))
                    }
                    _ => (frames, Verdict::Whole),
                };
                let is_kernel = |it: &&Shared<Frame>| {
                    it.mapping.as_ref().is_some_and(|it| it.image.kind == ImageKind::Kernel)
                };
                let kernel_frames = frames.iter().take_while(is_kernel).count();
                Shared::new(if frames.is_empty() {
                    Stack::not_sampled()
                } else {
                    Stack { frames: frames.into(), kernel_frames, verdict }
                })
            });
        known.clone()
    }
}

impl Frame {
    /// Its [image address](Mapping::image_address), unless that is made up: for the frame of a
    /// [language](Self::language), or for one from a file that holds only names.
    pub fn code_address(&self) -> Option<u64> {
        let Some(mapping) = &self.mapping else { return Some(self.address) };
        let is_synthetic = mapping.end.wrapping_sub(mapping.start) == LIBRARY_SIZE;
        (!is_synthetic && self.language().is_none()).then(|| mapping.image_address(self.address))
    }
}

/// Makes an image whose kind is guessed from its path.
pub fn image_from_path(path: &str, build_id: Vec<u8>) -> Shared<Image> {
    let (path, kind) = match path {
        _ if path.starts_with(Image::KERNEL) => (Image::KERNEL, ImageKind::Kernel),
        Image::MODULES => (path, ImageKind::Kernel),
        _ if Image::is_generated(path) => (path, ImageKind::Generated),
        _ if Image::holds_dex(path) && build_id.is_empty() => (path, ImageKind::Dex),
        _ => (path, ImageKind::Elf),
    };
    Shared::new(Image { path: path.to_owned(), build_id, kind })
}

/// Makes the frame at `address`, for formats that do not give the bounds of functions. Its function
/// covers that one address.
pub fn frame_at(
    address: u64,
    mapping: &Shared<Mapping>,
    name: Option<String>,
    lines: Box<[Line]>,
) -> Shared<Frame> {
    let function = |start| name.map(|name| Shared::new(Function { name, start, size: 1 }));
    let frame = if mapping.contains(address) && mapping.image.kind != ImageKind::Generated {
        Frame::new(address, Some(mapping.clone()), function(mapping.image_address(address)))
    } else {
        Frame::generated(address, mapping.image.clone(), function(address))
    };
    Shared::new(Frame { lines, ..frame })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_has_an_address_of_its_own_inside_its_function() {
        let (mut synthesizer, mut addresses) =
            (Synthesizer::default(), foldhash::HashSet::default());
        for (path, number) in (0..100).flat_map(|it| [("lib.so", it), (Image::KERNEL, it)]) {
            let lines = [Line { function: "f".into(), file: "f.c".into(), number }];
            let frame = synthesizer.frame_with_lines(path, "f", &lines);
            assert_eq!(frame.id(), synthesizer.frame_with_lines(path, "f", &lines).id());
            let (mapping, function) = frame.mapping.as_ref().zip(frame.function.as_ref()).unwrap();
            assert!(mapping.contains(frame.address) && addresses.insert(frame.address));
            assert!(mapping.image_address(frame.address) - function.start < function.size);
        }
    }
}
