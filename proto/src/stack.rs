//! Call stacks, and the code that they run through.

use std::borrow::Cow;
use std::sync::Arc;

use crate::Shared;

/// A call stack.
#[derive(Debug)]
pub struct Stack {
    /// Leaf first, so the kernel's frames come before the program's. Never empty.
    pub frames: Box<[Shared<Frame>]>,
    /// How many of the frames are the kernel's.
    pub kernel_frames: usize,
    /// Whether the last frame is the root.
    pub verdict: Verdict,
}

impl Stack {
    /// Stands in for the missing outer frames of a cut stack, where a format holds only names.
    pub const TRUNCATED: &str = "[truncated]";

    /// Stands for the stack of a blocked thread that could not be had. It has a frame, because
    /// readers drop a sample without one, or give its time to the thread's previous stack.
    pub fn not_sampled() -> Self {
        /// Nothing is ever mapped this low.
        const ADDRESS: u64 = 0x100;
        let name = "[no stack]".to_owned();
        let image =
            Shared::new(Image { path: name.clone(), build_id: Vec::new(), kind: ImageKind::Elf });
        let mapping = Mapping { start: 0, end: 2 * ADDRESS, file_offset: 0, image_start: 0, image };
        let function = Function { name, start: ADDRESS, size: 1 };
        let frame = Frame::new(ADDRESS, Some(Shared::new(mapping)), Some(Shared::new(function)));
        Self {
            frames: [Shared::new(frame)].into(),
            kernel_frames: 0,
            verdict: Verdict::Cut(Cut::NotSampled),
        }
    }
}

/// A place in the code.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Its address in the process. A caller's lies inside its call instruction, not after it.
    pub address: u64,
    /// What is mapped there.
    pub mapping: Option<Shared<Mapping>>,
    /// The function that covers it.
    pub function: Option<Shared<Function>>,
    /// Its place in the source, if that is known: innermost first, so that all but the last are in
    /// functions that were inlined.
    pub lines: Box<[Line]>,
}

/// A place in the source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The function that it is written in, demangled.
    pub function: Arc<str>,
    /// Empty if it is not known.
    pub file: Arc<str>,
    /// From 1, or 0 if it is not known.
    pub number: u32,
}

impl Frame {
    /// A frame without lines.
    pub fn new(
        address: u64,
        mapping: Option<Shared<Mapping>>,
        function: Option<Shared<Function>>,
    ) -> Self {
        Self { address, mapping, function, lines: Box::default() }
    }

    /// A frame in an [`ImageKind::Generated`] image. Its mapping holds its address alone, because
    /// the code around it comes and goes.
    pub fn generated(
        address: u64,
        image: Shared<Image>,
        function: Option<Shared<Function>>,
    ) -> Self {
        let (start, end) = (address, address.saturating_add(1));
        let mapping = Mapping { start, end, file_offset: start, image_start: start, image };
        Self::new(address, Some(Shared::new(mapping)), function)
    }

    /// The lines in functions that were inlined here, innermost first.
    pub fn inlined(&self) -> &[Line] {
        self.lines.split_last().map_or(&[], |split| split.1)
    }

    /// The names of the functions that were inlined here, innermost first, and then its own.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.inlined().iter().map(|line| Cow::from(&*line.function)).chain([self.name()])
    }

    /// Whether its function has a name of its own, rather than one from [`Image::place`].
    pub fn is_named(&self) -> bool {
        let file = self.mapping.as_ref().map_or("", |it| it.image.file_name());
        let is_place = |name: &str| name.strip_prefix(file).is_some_and(|it| it.starts_with("+0x"));
        self.function.as_ref().is_some_and(|it| !is_place(&it.name))
    }

    /// Its function's name, or else its place.
    pub fn name(&self) -> Cow<'_, str> {
        match (&self.function, &self.mapping) {
            (Some(function), _) => function.name.as_str().into(),
            (None, Some(mapping)) => {
                mapping.image.place(mapping.image_address(self.address)).into()
            }
            (None, None) => format!("{:#x}", self.address).into(),
        }
    }
}

/// A named range of an image.
#[derive(Debug)]
pub struct Function {
    /// Demangled.
    pub name: String,
    /// Its first address, in the image's own terms.
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// A part of an image, in a process's memory.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file that appears at `start`.
    pub file_offset: u64,
    /// What the image itself calls `start`.
    pub image_start: u64,
    /// What is mapped.
    pub image: Shared<Image>,
}

impl Mapping {
    /// Whether `address` is in the mapping.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// What the image's symbols and unwind tables call `address`.
    #[inline]
    pub fn image_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.image_start)
    }
}

/// A file of code. Two different files may have the same path.
#[derive(Debug)]
pub struct Image {
    /// Its path, or a name such as `[vdso]`.
    pub path: String,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    /// What it is.
    pub kind: ImageKind,
}

impl Image {
    /// The path of the kernel's image.
    pub const KERNEL: &str = "[kernel.kallsyms]";

    /// The path that stands for all of the kernel's modules that lie below it.
    pub const MODULES: &str = "[kernel.modules]";

    /// The code that a process has generated, under the path at which perf seeks its names.
    pub fn generated(pid: u32) -> Self {
        Self {
            path: format!("/tmp/perf-{pid}.map"),
            build_id: Vec::new(),
            kind: ImageKind::Generated,
        }
    }

    /// The same for the methods that Android's runtime has compiled.
    pub fn generated_by_art(pid: u32) -> Self {
        Self { path: format!("{ART_JIT_PREFIX}{pid}"), ..Self::generated(pid) }
    }

    /// Whether `path` is that of an [`ImageKind::Generated`] image.
    pub(crate) fn is_generated(path: &str) -> bool {
        path.starts_with("/tmp/perf-") && path.ends_with(".map") || path.starts_with(ART_JIT_PREFIX)
    }

    /// Whether a frame at `path` can only be in a dex file.
    pub(crate) fn holds_dex(path: &str) -> bool {
        [".dex", ".vdex", ".jar", ".apk"].iter().any(|it| path.ends_with(it))
            || path.contains("dalvik-DEX")
            || path.contains(".dex extracted in memory")
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// What it is to Android's runtime, by the names that ART and simpleperf give.
    pub fn art_part(&self) -> Option<ArtPart> {
        let name = self.file_name().trim_end_matches(" (deleted)");
        let caches = [
            "[JIT ",
            "jit-cache",
            "jit-code-cache",
            "jit-zygote-cache",
            "_jit_app_cache",
            "_jit_zygote_cache",
        ];
        match name {
            _ if self.kind == ImageKind::Dex => Some(ArtPart::Dex),
            "libart.so" | "libartd.so" | "libart.so.0" => Some(ArtPart::Runtime),
            // In the dalvik-cache, compiled code has the name of its dex file.
            _ if name.ends_with(".dex") && (name.contains('@') || !self.build_id.is_empty()) => {
                Some(ArtPart::Oat)
            }
            _ if name.ends_with(".oat") || name.ends_with(".odex") => Some(ArtPart::Oat),
            _ if !self.build_id.is_empty() => None,
            _ if Self::holds_dex(&self.path) => Some(ArtPart::Dex),
            _ if caches.iter().any(|it| name.contains(it))
                || name.starts_with("TemporaryFile-") =>
            {
                Some(ArtPart::Jit)
            }
            _ => None,
        }
    }

    /// What to call an `address` of the image that has no name.
    pub fn place(&self, address: u64) -> String {
        format!("{}+{address:#x}", self.file_name())
    }
}

const ART_JIT_PREFIX: &str = "/art/jit-cache-";

/// The code that Android's runtime consists of, and runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArtPart {
    /// The runtime itself, with its interpreters.
    Runtime,
    /// Methods that are interpreted.
    Dex,
    /// Methods that were compiled while the process ran.
    Jit,
    /// Methods that were compiled ahead of time.
    Oat,
}

/// The kinds of [`Image`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    /// A program or library.
    Elf,
    /// The kernel. Its addresses are those that it runs at.
    Kernel,
    /// Code that a process made while it ran. One address may hold several functions in turn.
    Generated,
    /// Android's bytecode. Its addresses are offsets in the file.
    Dex,
    /// Memory with no readable ELF file behind it.
    Opaque,
}

/// How the unwinding of a stack ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It reached a real root.
    Whole,
    /// It reached a root through outer frames that were read a moment before and after.
    Joined,
    /// Its outer frames are missing.
    Cut(Cut),
}

/// Why a stack lacks its outer frames. Files store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cut {
    /// The stack is deeper than the kernel's copy of it.
    StackCopyExhausted = 1,
    /// The kernel could not copy the part of the stack that was needed.
    StackUnreadable = 2,
    /// The unwind table has a rule that cannot be followed.
    UnsupportedRule = 3,
    /// A frame pointer was needed, and the code keeps none.
    NoFramePointer = 4,
    /// An address lies in no executable mapping.
    UnmappedAddress = 5,
    /// The file is gone or damaged.
    ImageUnreadable = 6,
    /// The stack has more frames than the limit.
    TooDeep = 7,
    /// A step did not move up the stack.
    NoProgress = 8,
    /// The process is a 32-bit one.
    Process32Bit = 9,
    /// The thread was off its CPU, and no stack was taken when it left.
    NotSampled = 10,
    /// The file that it was read from marks it as cut, and does not say why.
    Unexplained = 11,
}

impl Verdict {
    /// Whether outer frames are missing.
    pub fn is_cut(self) -> bool {
        matches!(self, Self::Cut(_))
    }

    /// Every verdict.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        use Cut::*;
        let reasons = [
            StackCopyExhausted,
            StackUnreadable,
            UnsupportedRule,
            NoFramePointer,
            UnmappedAddress,
            ImageUnreadable,
            TooDeep,
            NoProgress,
            Process32Bit,
            NotSampled,
            Unexplained,
        ];
        [Self::Whole, Self::Joined].into_iter().chain(reasons.map(Self::Cut))
    }
}

impl Cut {
    /// Its name in statistics.
    pub fn name(self) -> &'static str {
        match self {
            Self::StackCopyExhausted => "stack_copy_exhausted",
            Self::StackUnreadable => "stack_unreadable",
            Self::UnsupportedRule => "unsupported_rule",
            Self::NoFramePointer => "no_frame_pointer",
            Self::UnmappedAddress => "unmapped_address",
            Self::ImageUnreadable => "image_unreadable",
            Self::TooDeep => "too_deep",
            Self::NoProgress => "no_progress",
            Self::Process32Bit => "process_32_bit",
            Self::NotSampled => "not_sampled",
            Self::Unexplained => "unexplained",
        }
    }
}
