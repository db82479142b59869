//! Where a walk ran out of stack, so that another can go on from there in a reading of that stack.

use ringtap_proto::{Arch, Cut};

use super::memory::Memory;
use super::registers::{Position, Registers};
use crate::address_space::AddressSpace;

/// No signal frame is as large as this, so what it interrupted is on another stack if it is further.
const LARGEST_SIGNAL_FRAME: u64 = 64 << 10;
const LONGEST_INSTRUCTION: u64 = 15;

/// The last frames of a stack that is cut.
#[derive(Clone)]
pub struct Seam {
    /// Absent if it is on a signal stack, of which there are no readings.
    pub inner: Option<Position>,
    pub outer: Position,
    /// Those of [`Self::start`], after an exact walk. ART's interpreters need more than a position.
    registers: Option<Box<Registers>>,
}

impl Seam {
    /// `registers` are those of `inner` and `outer`.
    pub(super) fn new(
        reason: Cut,
        [inner, outer]: [Position; 2],
        registers: Option<[Registers; 2]>,
        space: &AddressSpace,
    ) -> Option<Self> {
        let has_faulted = outer.is_interrupted
            && outer.sp.wrapping_sub(inner.sp) > LARGEST_SIGNAL_FRAME
            && space.find(outer.pc).is_some_and(|it| it.code.art_part.is_some());
        let (inner, registers) = match reason {
            Cut::StackCopyExhausted | Cut::StackUnreadable if has_faulted => {
                (None, registers.map(|[_, outer]| outer))
            }
            Cut::StackCopyExhausted => (Some(inner), registers.map(|[inner, _]| inner)),
            _ => return None,
        };
        Some(Self { inner, outer, registers: registers.map(Box::new) })
    }

    /// The first frame that a reading must have.
    pub fn start(&self) -> Position {
        self.inner.unwrap_or(self.outer)
    }

    pub(super) fn registers(&self, arch: Arch) -> Registers {
        self.registers.as_deref().cloned().unwrap_or_else(|| Registers::only(arch, self.start()))
    }

    /// ART's handler of SIGSEGV makes it look as if the instruction that faulted had called the
    /// function that throws. So the frame is in `memory` if it has that return address below it.
    pub fn is_throwing_in(&self, memory: &Memory<'_>) -> bool {
        let return_address = memory.read(self.outer.sp.wrapping_sub(8));
        return_address
            .is_ok_and(|it| (1..=LONGEST_INSTRUCTION).contains(&it.wrapping_sub(self.outer.pc)))
    }
}
