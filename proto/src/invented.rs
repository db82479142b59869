//! Threads, frames and stacks for files that hold only names.

use foldhash::HashMap;

use crate::{
    Cut, Frame, Function, Image, ImageKind, Mapping, Process, Shared, Stack, Thread, Verdict,
};

/// The addresses that each library gets.
const LIBRARY_SIZE: u64 = 1 << 32;
/// And each function. Some readers move a caller's address back by a few bytes.
const FUNCTION_SIZE: u64 = 16;
/// Once its stacks hold this many frames, they are forgotten.
const MAX_STACK_FRAMES: usize = 4 << 20;

/// Gives equal names the same identity. It invents an address for each function, because perf.data
/// and Perfetto traces need one.
#[derive(Default)]
pub struct Inventor {
    processes: HashMap<(u32, String), Shared<Process>>,
    threads: HashMap<(u64, u32, String), Shared<Thread>>,
    libraries: HashMap<String, Library>,
    /// By the ids of their frames.
    stacks: HashMap<Vec<u64>, Shared<Stack>>,
    stack_frames: usize,
}

struct Library {
    mapping: Shared<Mapping>,
    frames: HashMap<String, Shared<Frame>>,
}

impl Inventor {
    /// The path of the library of functions that a file places in none.
    pub const NO_LIBRARY: &str = "[unknown]";

    /// Ids that the file lacks are 0, and names empty.
    pub fn thread(&mut self, pid: u32, process: &str, tid: u32, name: &str) -> Shared<Thread> {
        let process = self.processes.entry((pid, process.to_owned())).or_insert_with(|| {
            Shared::new(Process { pid, name: process.to_owned(), ..Process::default() })
        });
        let thread =
            || Shared::new(Thread { tid, name: name.to_owned(), process: process.clone() });
        self.threads.entry((process.id(), tid, name.to_owned())).or_insert_with(thread).clone()
    }

    /// The frame of the function `name` in the library at `path`.
    pub fn frame(&mut self, path: &str, name: &str) -> Shared<Frame> {
        if let Some(known) = self.libraries.get(path).and_then(|it| it.frames.get(name)) {
            return known.clone();
        }
        let start = (self.libraries.len() as u64 + 1) * LIBRARY_SIZE;
        let Library { mapping, frames } =
            self.libraries.entry(path.to_owned()).or_insert_with(|| {
                let image = Shared::new(Image {
                    path: path.to_owned(),
                    build_id: Vec::new(),
                    kind: ImageKind::Elf,
                });
                let mapping = Mapping {
                    start,
                    end: start + LIBRARY_SIZE,
                    file_offset: 0,
                    image_start: 0,
                    image,
                };
                Library { mapping: Shared::new(mapping), frames: HashMap::default() }
            });
        let start = (frames.len() as u64 + 1) * FUNCTION_SIZE;
        let function = Shared::new(Function { name: name.to_owned(), start, size: FUNCTION_SIZE });
        let frame = Frame::new(
            mapping.start + start + FUNCTION_SIZE / 2,
            Some(mapping.clone()),
            Some(function),
        );
        frames.entry(name.to_owned()).or_insert(Shared::new(frame)).clone()
    }

    /// `frames` are leaf first. A root named [`Stack::TRUNCATED`] becomes the verdict.
    pub fn stack(&mut self, frames: &[Shared<Frame>]) -> Shared<Stack> {
        if self.stack_frames > MAX_STACK_FRAMES {
            (self.stacks, self.stack_frames) = Default::default();
        }
        let known =
            self.stacks.entry(frames.iter().map(Shared::id).collect()).or_insert_with(|| {
                self.stack_frames += frames.len();
                let (frames, verdict) = match frames {
                    [rest @ .., root] if root.name() == Stack::TRUNCATED => {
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
