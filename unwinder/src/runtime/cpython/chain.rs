//! A thread's Python frames, as they were at one moment.

use ringtap_proto::Shared;

use super::layout::Layout;
use crate::runtime::SourceFunction;
use crate::stack_snapshot::StackPage;

/// The most frames in one chain. Python's own limit is 1,000 unless a program raises it.
pub const MAX_FRAMES: usize = 1344;

/// The frames that follow from a thread state.
pub struct FrameChain {
    /// That of the interpreter.
    pub layout: Layout,
    /// The address of the innermost `_PyCFrame`, or 0 if the version has none.
    pub cframe: u64,
    /// Innermost first.
    pub frames: Vec<ChainFrame>,
    /// Whether the last has no caller.
    pub is_complete: bool,
    /// The C stack, if that was read too.
    pub stack: Option<StackPage<Vec<u8>>>,
}

/// One `_PyInterpreterFrame` or, in 3.10, one `PyFrameObject`.
pub struct ChainFrame {
    /// Where it is.
    pub address: u64,
    /// What it does.
    pub kind: FrameKind,
}

/// See [`ChainFrame`].
pub enum FrameKind {
    /// It runs this function, at this line or 0.
    Running(Shared<SourceFunction>, u32),
    /// Python's own tracebacks leave it out: it is being set up, or is the interpreter's own.
    Incomplete,
    /// It lies on the C stack, where the interpreter loop was called.
    Entry,
    /// Its code object could not be read.
    Unreadable,
}

impl FrameChain {
    /// An address in the native frame of the innermost interpreter loop.
    pub fn address_on_stack(&self) -> Option<u64> {
        let entry = self.frames.iter().find(|it| matches!(it.kind, FrameKind::Entry));
        entry.map(|it| it.address).or(Some(self.cframe).filter(|&it| it != 0))
    }

    pub(crate) fn size(&self) -> usize {
        size_of_val(&self.frames[..]) + self.stack.as_ref().map_or(0, |it| it.1.len())
    }
}
