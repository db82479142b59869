//! Tidying the stacks from a phone without root.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use ringtap_proto::{Cut, Frame, Function, Image, ImageKind, Mapping, Shared, Stack, Verdict};

/// The cache of stacks is cleared when it has this many.
const MAX_CACHED: usize = 100_000;

/// The functions that start a thread, in bionic and in glibc. A frame or two may lie above them.
const ROOTS: [&str; 4] = ["__libc_init", "__start_thread", "__libc_start_main", "start_thread"];

/// Collapses the kernel frames of a stack into one, if none of them has a name. Android hides the
/// kernel's addresses, so they could never get one.
pub struct StackRewriter {
    /// Whether a stack that does not end in one of the [`ROOTS`] is marked as cut. simpleperf's file
    /// does not say which stacks it failed to unwind.
    checks_roots: bool,
    kernel: Shared<Frame>,
    /// The result for each stack, by its `Shared::id`.
    cache: RefCell<HashMap<u64, Shared<Stack>>>,
    has_rewritten: Cell<bool>,
}

impl StackRewriter {
    pub fn new(checks_roots: bool) -> Self {
        let (cache, has_rewritten) = Default::default();
        Self { checks_roots, kernel: Shared::new(kernel_frame()), cache, has_rewritten }
    }

    pub fn has_rewritten(&self) -> bool {
        self.has_rewritten.get()
    }

    pub fn rewrite(&self, stack: &Shared<Stack>) -> Shared<Stack> {
        let mut cache = self.cache.borrow_mut();
        if cache.len() >= MAX_CACHED {
            cache.clear();
        }
        let rewritten = || self.rewritten(stack).map_or_else(|| stack.clone(), Shared::new);
        cache.entry(stack.id()).or_insert_with(rewritten).clone()
    }

    /// `None` if it stays as it is.
    fn rewritten(&self, stack: &Stack) -> Option<Stack> {
        let (kernel, user) = stack.frames.split_at_checked(stack.kernel_frames)?;
        let is_unnamed = !kernel.is_empty() && !kernel.iter().any(|frame| frame.is_named());
        let has_root = user.iter().rev().take(3).any(|frame| ROOTS.contains(&&*frame.name()));
        let is_cut = self.checks_roots && stack.verdict == Verdict::Whole && !has_root;
        if !is_unnamed && !is_cut {
            return None;
        }
        self.has_rewritten.set(true);
        let kernel = if is_unnamed { std::slice::from_ref(&self.kernel) } else { kernel };
        Some(Stack {
            frames: [kernel, user].concat().into(),
            kernel_frames: kernel.len(),
            verdict: if is_cut { Verdict::Cut(Cut::Unexplained) } else { stack.verdict },
        })
    }
}

fn kernel_frame() -> Frame {
    const START: u64 = 0xffff_ffff_ffff_0000;
    let image =
        Image { path: Image::KERNEL.to_owned(), build_id: Vec::new(), kind: ImageKind::Kernel };
    let image = Shared::new(image);
    let mapping = Mapping {
        start: START,
        end: START + 0x1000,
        file_offset: START,
        image_start: START,
        image,
    };
    let function = Function { name: "[kernel]".to_owned(), start: START, size: 0x1000 };
    Frame::new(START + 0x100, Some(Shared::new(mapping)), Some(Shared::new(function)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An empty name stands for a frame without a symbol. The first two frames are the kernel's.
    fn rewritten(checks_roots: bool, names: &[&str]) -> (Vec<String>, usize, Verdict) {
        let frame = |name: &&str| {
            let function = Function { name: name.to_string(), start: 0, size: 2 };
            Shared::new(Frame::new(1, None, (!name.is_empty()).then(|| Shared::new(function))))
        };
        let frames = names.iter().map(frame).collect();
        let stack = Shared::new(Stack { frames, kernel_frames: 2, verdict: Verdict::Whole });
        let stack = StackRewriter::new(checks_roots).rewrite(&stack);
        (
            stack.frames.iter().map(|it| it.name().into()).collect(),
            stack.kernel_frames,
            stack.verdict,
        )
    }

    #[test]
    fn a_kernel_without_any_name_is_one_frame() {
        let (names, kernel_frames, _) = rewritten(false, &["", "", "read", "main"]);
        assert_eq!((names.join(" "), kernel_frames), ("[kernel] read main".to_owned(), 1));
        let (names, kernel_frames, _) = rewritten(false, &["", "vfs_read", "read"]);
        assert_eq!((names.join(" "), kernel_frames), ("0x1 vfs_read read".to_owned(), 2));
    }

    #[test]
    fn simpleperfs_stacks_are_whole_only_with_their_root() {
        assert_eq!(rewritten(true, &["a", "b", "main", "__libc_init"]).2, Verdict::Whole);
        assert_eq!(rewritten(true, &["a", "b", "read"]).2, Verdict::Cut(Cut::Unexplained));
        assert_eq!(rewritten(false, &["a", "b", "read"]).2, Verdict::Whole);
    }
}
