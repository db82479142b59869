//! The options of the tracker, the unwinders and the post-processor.

use std::sync::Arc;

use crate::elf::SymbolPaths;
use crate::system::Inspector;

/// What takes the steps that need only the stack pointer, the frame pointer and the return address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stepper {
    /// The framehop library.
    #[default]
    Framehop,
    /// ringtap's own code. It finds the same frames, and costs less where few stacks are alike.
    Builtin,
}

/// What the stages of one pipeline must agree on.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct UnwindOptions {
    /// Where to seek debug files, besides the usual places.
    pub symbol_paths: Arc<SymbolPaths>,
    /// With one, language runtimes are asked about their code.
    pub inspector: Option<Arc<dyn Inspector>>,
    /// Whether a stack that is deeper than its copy may be stitched to the inspector's snapshots.
    pub stitch_stacks: bool,
    /// Whether to keep a few [`Failure`](crate::Failure)s.
    pub keep_failed: bool,
    /// What takes the ordinary steps.
    pub stepper: Stepper,
    /// Whether the inspector does nothing but take snapshots.
    pub(crate) only_watches: bool,
}

impl UnwindOptions {
    /// What reads the memory of language runtimes.
    pub(crate) fn runtime_inspector(&self) -> Option<Arc<dyn Inspector>> {
        self.inspector.clone().filter(|_| !self.only_watches)
    }

    /// What takes the snapshots, if stacks are to be stitched.
    pub(crate) fn stack_watcher(&self) -> Option<Arc<dyn Inspector>> {
        self.inspector.clone().filter(|_| self.stitch_stacks)
    }
}
