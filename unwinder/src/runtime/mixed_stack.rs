//! A stack while its runtime puts its own functions among the native frames.

use ringtap_proto::{Shared, Verdict};

use super::cpython::FrameChain;
use super::source_frames::{SourceFrames, SourceFunction};
use crate::address_space::AddressSpace;
use crate::jit::JitCode;
use crate::unwind::{Callchain, Location, StackFrame, StackMemory};

/// What the walk has found.
pub struct NativeStack<'a> {
    /// Leaf first.
    pub frames: &'a [StackFrame],
    /// The link register of the first, or 0.
    pub lr: u64,
    pub memory: StackMemory<'a>,
    pub space: &'a AddressSpace,
    /// What the process has told profilers about its code.
    pub jit: &'a JitCode,
    /// Python's frames, if the recorder has read them.
    pub frame_chain: Option<&'a FrameChain>,
}

/// It starts empty, and grows from the leaf outwards.
pub struct MixedStack<'a, 'chain> {
    pub chain: &'a mut Callchain<'chain>,
    pub source_frames: &'a mut SourceFrames,
    /// That of the walk, unless the runtime finds that frames are missing.
    pub verdict: Verdict,
}

impl MixedStack<'_, '_> {
    pub fn push_native(&mut self, frame: &StackFrame) {
        self.chain.push(frame.location());
    }

    /// `line` is 0 if it is not known.
    pub fn push_source(&mut self, function: &Shared<SourceFunction>, line: u32) {
        let address = self.source_frames.address(function, line);
        self.chain.push(Location { address, mapping: 0, is_generated: false });
    }
}
