//! Where a walk ran out of stack, so that another can go on from there in a snapshot of that stack.

use ringtap_proto::Cut;

use super::memory::StackMemory;
use crate::address_space::AddressSpace;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::Runtime;

/// No signal frame is as large as this, so what it interrupted is on another stack if it is further.
const LARGEST_SIGNAL_FRAME: u64 = 64 << 10;

/// The last frames of a stack that is cut.
#[derive(Clone)]
pub struct StitchPoint {
    /// The first frame that a snapshot must have: normally the callee of [`Self::last`], so that the
    /// step between the two can be checked.
    pub start: RegisterFile,
    /// The last frame of the stack.
    pub last: UnwindRegs,
    /// The runtime, if `last` is one of its frames that has faulted. The callee is then on a signal
    /// stack, of which there are no snapshots, so `start` is the last frame too.
    faulted_in: Option<&'static dyn Runtime>,
}

impl StitchPoint {
    /// `None` if more stack would not have helped.
    pub(super) fn new(
        reason: Cut,
        callee: RegisterFile,
        last: RegisterFile,
        space: &AddressSpace,
    ) -> Option<Self> {
        let regs = last.regs;
        let has_changed_stack =
            regs.is_interrupted && regs.sp.wrapping_sub(callee.regs.sp) > LARGEST_SIGNAL_FRAME;
        let region = has_changed_stack.then(|| space.find(regs.pc)).flatten();
        let faulted_in = region.and_then(|it| Some(it.runtime?.runtime));
        let start = match reason {
            Cut::StackCopyExhausted | Cut::StackUnreadable if faulted_in.is_some() => last,
            Cut::StackCopyExhausted => callee,
            _ => return None,
        };
        Some(Self { start, last: regs, faulted_in })
    }

    pub fn has_faulted(&self) -> bool {
        self.faulted_in.is_some()
    }

    /// A frame that has faulted is in `memory` only if it has gone on to throw an exception there.
    pub(super) fn may_be_in(&self, memory: &StackMemory<'_>) -> bool {
        self.faulted_in.is_none_or(|runtime| {
            let word_below = memory.read(self.last.sp.wrapping_sub(8));
            word_below.is_ok_and(|word| runtime.is_throwing(self.last.pc, word))
        })
    }
}
