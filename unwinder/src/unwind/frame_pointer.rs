//! Following the chain of frame pointers.

use ringtap_proto::Cut;

use super::evaluator::{self, StepError};
use super::memory::StackReader;
use crate::cfi::{Framehop, UnwindRow};
use crate::isa::Isa;
use crate::registers::{RegisterFile, UnwindRegs, untagged};

/// The caller, by the frame record that the frame pointer points at.
pub fn caller(
    isa: Isa,
    framehop: &mut Framehop,
    regs: &UnwindRegs,
    stack: &mut StackReader<'_>,
) -> Result<UnwindRegs, Cut> {
    let record = untagged(regs.fp);
    if record < regs.sp || !record.is_multiple_of(isa.word_size().into()) {
        return Err(Cut::NoFramePointer);
    }
    let by_framehop = match isa {
        Isa::X86_64 | Isa::Arm64 => {
            framehop.step_by_frame_pointer(regs, &mut |at| stack.read(at).map_err(drop))
        }
        Isa::X86 | Isa::Arm => None,
    };
    let caller = match by_framehop {
        Some(caller) => caller,
        None => evaluate_frame_record(isa, regs, stack)?,
    };
    Ok(UnwindRegs { is_sp_exact: isa != Isa::Arm64, ..caller })
}

/// framehop stops at the last record of a chain, and at one on another stack.
fn evaluate_frame_record(
    isa: Isa,
    regs: &UnwindRegs,
    stack: &mut StackReader<'_>,
) -> Result<UnwindRegs, Cut> {
    let callee = RegisterFile::minimal(isa, *regs);
    match evaluator::step(&UnwindRow::of_frame_record(isa), &callee, stack) {
        Ok(step) => Ok(step.caller.regs),
        Err(StepError::Cut(reason @ Cut::StackCopyExhausted)) => Err(reason),
        Err(_) => Err(Cut::NoFramePointer),
    }
}
