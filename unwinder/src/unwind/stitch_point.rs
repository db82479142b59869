//! Where a walk ran out of stack, so that another can go on from there in a snapshot of that stack.

use ringtap_proto::Cut;

use super::instructions::Code;
use super::walk::WalkContext;
use crate::address_space::AddressSpace;
use crate::blocking::BlockingMode;
use crate::elf::PltTarget;
use crate::isa::Isa;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::Runtime;
use crate::text::copy_text;

/// No signal frame is as large as this, so what it interrupted is on another stack if it is further.
const LARGEST_SIGNAL_FRAME: u64 = 64 << 10;

/// The last frames of a stack that is cut.
#[derive(Clone)]
pub struct StitchPoint {
    /// The frame from which a snapshot is unwound.
    pub start: RegisterFile,
    /// The last frame of the stack.
    pub last: UnwindRegs,
    /// Where that is in its bytecode, if its registers do not tell its function.
    pub bytecode_position: Option<u64>,
    proof: Proof,
}

/// How a snapshot shows that it has the last frame, and not another function's in its place.
#[derive(Clone, Copy)]
enum Proof {
    /// The start is the last frame's callee, and unwinding that leads to the last frame.
    Callee,
    /// The start is the last frame, which is the leaf or was interrupted by a handler on a signal
    /// stack. Its caller calls that very function.
    Caller,
    /// The same, but it has faulted in this runtime, and has gone on to throw an exception.
    Throwing(&'static dyn Runtime),
}

impl StitchPoint {
    /// `None` if more stack would not have helped.
    pub(super) fn new(
        reason: Cut,
        callee: Option<RegisterFile>,
        last: RegisterFile,
        context: &WalkContext<'_>,
    ) -> Option<Self> {
        let regs = last.regs;
        let is_on_same_stack = |callee: &RegisterFile| {
            !regs.is_interrupted || regs.sp.wrapping_sub(callee.regs.sp) <= LARGEST_SIGNAL_FRAME
        };
        let has_left_signal_stack = callee.as_ref().is_some_and(|it| !is_on_same_stack(it));
        match reason {
            Cut::StackCopyExhausted => {}
            Cut::StackUnreadable if has_left_signal_stack || context.memory.is_short() => {}
            _ => return None,
        }
        let runtime = context.space.find(regs.address()).and_then(|region| region.runtime);
        let (start, proof) = match (callee.filter(is_on_same_stack), runtime) {
            (Some(callee), _) => (callee, Proof::Callee),
            (None, Some(it)) if has_left_signal_stack => (last, Proof::Throwing(it.runtime)),
            (None, _) => (last, Proof::Caller),
        };
        Some(Self { start, last: regs, bytecode_position: context.bytecode_position(&regs), proof })
    }

    pub(super) fn starts_at_callee(&self) -> bool {
        matches!(self.proof, Proof::Callee)
    }

    pub fn is_throwing(&self) -> bool {
        matches!(self.proof, Proof::Throwing(_))
    }

    /// Whether the snapshot in `context` has the last frame, given the `caller` that it has for the start.
    pub(super) fn is_confirmed_by(&self, caller: &UnwindRegs, context: &WalkContext<'_>) -> bool {
        let (UnwindRegs { sp, pc, .. }, isa) = (self.last, self.start.abi.isa);
        match self.proof {
            Proof::Callee => {
                (caller.sp, caller.pc) == (sp, pc)
                    && context.bytecode_position(caller) == self.bytecode_position
            }
            Proof::Caller => calls(isa, context.space, caller.return_address(), pc) == Some(true),
            Proof::Throwing(runtime) => context
                .memory
                .read(sp.wrapping_sub(8))
                .is_ok_and(|word| runtime.is_throwing(pc, word >> (64 - 8 * isa.word_size()))),
        }
    }
}

/// Whether the call before `return_address` leads to the function around `pc`, if that can be told.
fn calls(isa: Isa, space: &AddressSpace, return_address: u64, pc: u64) -> Option<bool> {
    let (caller, callee) = (space.find(return_address)?, space.find(pc)?);
    let return_address = caller.mapping.image_address(return_address);
    let target = Code { isa, module: &caller.module }.call_target(return_address)?;
    let start = match caller.module.plt()?.find(target) {
        Some((_, PltTarget::Symbol(index))) => {
            let name = copy_text(&caller.module.elf()?.dynamic_symbol_name(index)?);
            callee.module.elf()?.exported_symbol(&name)?
        }
        _ => Some(target).filter(|_| caller.mapping.id() == callee.mapping.id())?,
    };
    let (module, pc) = (&*callee.module, callee.mapping.image_address(pc));
    let by_symbol = || module.symbol_range(pc, BlockingMode::Blocking).ok()?;
    let function = module.fde_range(pc).or_else(by_symbol)?;
    Some(Code { isa, module }.leads_into(start, function))
}
