//! Stepping through code that no table covers.

use ringtap_proto::{Arch, Cut};

use super::evaluator::{self, StepError};
use super::instructions::calls_frameless;
use super::memory::StackReader;
use crate::address_space::Region;
use crate::cfi::{Framehop, UnwindRow};
use crate::registers::{RegisterFile, UnwindRegs, untagged};

/// The caller, by the frame record that the frame pointer points at. That must lie at `lowest` or above.
pub fn caller(
    arch: Arch,
    framehop: &mut Framehop,
    regs: &UnwindRegs,
    lowest: u64,
    stack: &mut StackReader<'_>,
) -> Result<UnwindRegs, Cut> {
    let record = untagged(regs.fp);
    if record < lowest || !record.is_multiple_of(8) {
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

/// Small functions set up no frame, even where others do. The frame pointer is then their caller's.
pub fn caller_of_frameless(
    arch: Arch,
    regs: &UnwindRegs,
    region: &Region,
    stack: &mut StackReader<'_>,
) -> Option<UnwindRegs> {
    let UnwindRegs { sp, fp, lr, .. } = *regs;
    let caller = match arch {
        _ if !regs.is_interrupted => return None,
        Arch::X86_64 => UnwindRegs::caller(stack.read(sp).ok()?, sp.checked_add(8)?, fp),
        Arch::Arm64 => UnwindRegs { is_sp_exact: false, ..UnwindRegs::caller(lr, sp, fp) },
    };
    let [return_address, pc] = [caller.pc, regs.pc].map(|it| region.mapping.image_address(it));
    let is_caller = region.mapping.contains(caller.pc)
        && calls_frameless(arch, &region.module, return_address, pc);
    is_caller.then_some(caller)
}
