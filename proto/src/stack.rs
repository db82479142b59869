//! Call stacks, and the frames, functions, mappings and images that they consist of.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Language, Shared};

/// A call stack.
#[derive(Debug)]
pub struct Stack {
    /// The frames, leaf first, so that kernel frames come before user frames. Never empty.
    pub frames: Box<[Shared<Frame>]>,
    /// How many of the first frames are in the kernel.
    pub kernel_frames: usize,
    /// Whether unwinding reached the root, and if not, why.
    pub verdict: Verdict,
}

impl Stack {
    /// The name of the root frame that marks a cut stack, in formats that hold only names.
    pub const TRUNCATED: &str = "[truncated]";

    /// The placeholder for a sample whose stack is not available, such as that of a blocked thread.
    ///
    /// It has one frame, `[no stack]`, because other tools drop a sample without frames, or add its
    /// time to the thread's previous stack.
    pub fn not_sampled() -> Self {
        Self { verdict: Verdict::Cut(Cut::NotSampled), ..Self::placeholder(0, "[no stack]") }
    }

    /// A stack of one frame, which stands for code that cannot be seen. Each `slot` has addresses
    /// of its own, which are too low for any real mapping.
    pub(crate) fn placeholder(slot: u8, name: &str) -> Self {
        const SIZE: u64 = 0x200;
        let (start, name) = (u64::from(slot) * SIZE, name.to_owned());
        let image =
            Shared::new(Image { path: name.clone(), build_id: Vec::new(), kind: ImageKind::Elf });
        let mapping = Mapping { start, end: start + SIZE, file_offset: 0, image_start: 0, image };
        let function = Shared::new(Function { name, start: SIZE / 2, size: 1 });
        let frame = Frame::new(start + SIZE / 2, Some(Shared::new(mapping)), Some(function));
        Self { frames: [Shared::new(frame)].into(), kernel_frames: 0, verdict: Verdict::Whole }
    }
}

/// One frame of a stack: a code address, and what is known about it.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The virtual address in the process. For a caller, it lies inside the call instruction, and
    /// is not the return address.
    pub address: u64,
    /// The mapping that contains the address, if there is one.
    pub mapping: Option<Shared<Mapping>>,
    /// The function that contains the address, if its symbol is known.
    pub function: Option<Shared<Function>>,
    /// The source lines of the address, innermost first, or none if they are not known. All but the
    /// last are in inlined functions.
    pub lines: Box<[Line]>,
}

/// A line of source code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// The demangled name of the function that contains the line.
    pub function: Arc<str>,
    /// The path of the source file. Empty if it is not known.
    pub file: Arc<str>,
    /// The line number, counted from 1, or 0 if it is not known.
    pub number: u32,
}

impl Frame {
    /// The name of [`Self::hidden`].
    pub const HIDDEN: &str = "[hidden]";

    /// The placeholder in a stack of which the user has hidden every frame.
    pub fn hidden() -> Self {
        Self::clone(&Stack::placeholder(7, Self::HIDDEN).frames[0])
    }

    /// A frame without lines.
    pub fn new(
        address: u64,
        mapping: Option<Shared<Mapping>>,
        function: Option<Shared<Function>>,
    ) -> Self {
        Self { address, mapping, function, lines: Box::default() }
    }

    /// A frame in JIT code ([`ImageKind::Generated`]). Its mapping covers only its own address,
    /// because the code around it can be replaced at any time.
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

    /// The names of the functions that were inlined here, innermost first, and then [`Self::name`].
    pub fn names(&self) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
        self.inlined().iter().map(|line| Cow::from(&*line.function)).chain([self.name()])
    }

    /// Whether the frame has a real symbol, rather than none or a name from [`Image::place`].
    pub fn is_named(&self) -> bool {
        let file = self.mapping.as_ref().map_or("", |it| it.image.file_name());
        let is_place = |name: &str| name.strip_prefix(file).is_some_and(|it| it.starts_with("+0x"));
        self.function.as_ref().is_some_and(|it| !is_place(&it.name))
    }

    /// The name to display: the function's name, or else `FILE+0xADDRESS`, or else the bare
    /// address.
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

/// A function's symbol: a named range of addresses in an image.
#[derive(Debug)]
pub struct Function {
    /// The demangled name.
    pub name: String,
    /// The first address, as the image's symbol table gives it. See [`Mapping::image_address`].
    pub start: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// A part of an image that is mapped into a process.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file that is mapped at `start`, in bytes.
    pub file_offset: u64,
    /// The image's own virtual address for `start`, as its symbols and unwind tables use it.
    pub image_start: u64,
    /// The image that is mapped.
    pub image: Shared<Image>,
}

impl Mapping {
    /// Whether `address` is in the mapping.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Converts an `address` in the process to the image's own virtual address, as its symbols and
    /// unwind tables use it.
    #[inline]
    pub fn image_address(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.image_start)
    }
}

/// A program, a library, the kernel or another body of code: what perf calls a DSO. Two different
/// images may have the same path.
#[derive(Debug)]
pub struct Image {
    /// Its path, or a name such as `[vdso]`.
    pub path: String,
    /// The GNU build id or, in a Go program without one, the text of Go's build id. Empty if there
    /// is neither, or if it is not known.
    pub build_id: Vec<u8>,
    /// The kind of code that it holds.
    pub kind: ImageKind,
}

impl Image {
    /// The path of the kernel's image.
    pub const KERNEL: &str = "[kernel.kallsyms]";

    /// The path of the single image that stands for all kernel modules at addresses below the
    /// kernel.
    pub const MODULES: &str = "[kernel.modules]";

    /// A build id of more bytes than this is Go's.
    pub const LONGEST_GNU_BUILD_ID: usize = 64;

    /// Its build id, if that is Go's. perf and simpleperf do not know that kind.
    pub(crate) fn go_build_id(&self) -> Option<&[u8]> {
        Some(&self.build_id[..]).filter(|id| id.len() > Self::LONGEST_GNU_BUILD_ID)
    }

    /// The image for the JIT code of the process `pid`. Its path is that of the process's perf map,
    /// where perf looks for its symbols.
    pub fn generated(pid: u32) -> Self {
        Self {
            path: format!("/tmp/perf-{pid}.map"),
            build_id: Vec::new(),
            kind: ImageKind::Generated,
        }
    }

    /// The image for the methods that ART, Android's runtime, has JIT-compiled in the process
    /// `pid`.
    pub fn generated_by_art(pid: u32) -> Self {
        Self { path: format!("{ART_JIT_PREFIX}{pid}"), ..Self::generated(pid) }
    }

    pub(crate) fn is_generated_by_art(&self) -> bool {
        self.path.starts_with(ART_JIT_PREFIX)
    }

    /// Whether `path` is that of an [`ImageKind::Generated`] image.
    pub(crate) fn is_generated(path: &str) -> bool {
        path.starts_with("/tmp/perf-") && path.ends_with(".map")
            || path.starts_with(ART_JIT_PREFIX)
            || Language::of_path(path).is_some()
    }

    /// Whether it is that of [`Self::generated`], which a perf map can name.
    pub fn is_perf_map(&self) -> bool {
        self.kind == ImageKind::Generated && self.art_part().is_none() && self.language().is_none()
    }

    /// Whether code at `path` can only be dex bytecode.
    pub(crate) fn holds_dex(path: &str) -> bool {
        [".dex", ".vdex", ".jar", ".apk"].iter().any(|it| path.ends_with(it))
            || path.contains("dalvik-DEX")
            || path.contains(".dex extracted in memory")
    }

    /// The last part of its path.
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Which part of ART the image is, if any. It is recognized by the names that ART and
    /// simpleperf give to files.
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
            // In the dalvik-cache, compiled code has the same extension as its dex file.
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

    /// The name for an image `address` that has no symbol, such as `libc.so+0x2040`.
    pub fn place(&self, address: u64) -> String {
        format!("{}+{address:#x}", self.file_name())
    }
}

const ART_JIT_PREFIX: &str = "/art/jit-cache-";

/// The kinds of image that belong to ART, Android's runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArtPart {
    /// `libart.so`: the runtime itself, with its interpreters.
    Runtime,
    /// Dex bytecode, which is interpreted.
    Dex,
    /// Methods that were JIT-compiled.
    Jit,
    /// Methods that were compiled ahead of time, in an OAT file.
    Oat,
}

/// The kinds of [`Image`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    /// A program or library.
    Elf,
    /// The kernel or its modules. Its image addresses are its run-time addresses.
    Kernel,
    /// JIT code. One address may belong to different functions at different times.
    Generated,
    /// Android's bytecode. Its addresses are offsets in the file.
    Dex,
    /// Memory with no readable ELF file behind it.
    Opaque,
}

/// How the unwinding of a stack ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// Unwinding reached the thread's outermost frame.
    Whole,
    /// Unwinding reached the outermost frame with the help of outer frames that were read from the
    /// thread a moment before and after the sample.
    Joined,
    /// Unwinding stopped early, for this reason, so the outer frames are missing.
    Cut(Cut),
}

/// Why a stack lacks its outer frames. The discriminants are stored in files, and must not change.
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
    /// The image's file is missing or damaged, so its unwind table cannot be read.
    ImageUnreadable = 6,
    /// The stack has more frames than the limit.
    TooDeep = 7,
    /// An unwinding step did not move up the stack.
    NoProgress = 8,
    /// The code is not of its thread's architecture, or is 32-bit code for neither ARM nor x86.
    Process32Bit = 9,
    /// The thread was off its CPU, and no stack was taken when it left.
    NotSampled = 10,
    /// The stack was read from a file that marks it as cut without a reason.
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
    /// The reason's key in the JSON statistics, such as `too_deep`.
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
