//! Following the chain of frame pointers.

use ringtap_proto::{Arch, Cut};

use super::evaluator::{self, StepError};
use super::memory::StackReader;
use crate::cfi::{Framehop, UnwindRow};
use crate::registers::{RegisterFile, UnwindRegs, untagged};

/// The caller, by the frame record that the frame pointer points at.
pub fn caller(
    arch: Arch,
    framehop: &mut Framehop,
    regs: &UnwindRegs,
    stack: &mut StackReader<'_>,
) -> Result<UnwindRegs, Cut> {
    let record = untagged(regs.fp);
    if record < regs.sp || !record.is_multiple_of(8) {
        return Err(Cut::NoFramePointer);
    }
    let caller = match framehop.step_by_frame_pointer(regs, &mut |at| stack.read(at).map_err(drop))
    {
        Some(caller) => caller,
        None => evaluate_frame_record(arch, regs, stack)?,
    };
    Ok(UnwindRegs { is_sp_exact: arch == Arch::X86_64, ..caller })
}

/// framehop stops at the last record of a chain, and at one on another stack.
fn evaluate_frame_record(
    arch: Arch,
    regs: &UnwindRegs,
    stack: &mut StackReader<'_>,
) -> Result<UnwindRegs, Cut> {
    let callee = RegisterFile::minimal(arch, *regs);
    match evaluator::step(&UnwindRow::of_frame_record(arch), &callee, stack) {
        Ok(step) => Ok(step.caller.regs),
        Err(StepError::Cut(reason @ Cut::StackCopyExhausted)) => Err(reason),
        Err(_) => Err(Cut::NoFramePointer),
    }
}
