//! The steps of a walk that no unwind table gives, and the checks that they must pass.

use std::sync::Arc;

use ringtap_proto::Cut;

use super::{Stop, Walk, WalkState};
use crate::address_space::Region;
use crate::blocking::BlockingMode;
use crate::cfi::{UnwindRow, ValueRule};
use crate::isa::Isa;
use crate::registers::{RegisterFile, UnwindRegs, untagged};
use crate::unwind::frame_pointer;
use crate::unwind::instructions::{CfaBase, Code};
use crate::unwind::memory::StackReader;
use crate::unwind::rule::{Lookup, Rule};
use crate::unwind::stack_search::StackSearch;

impl Walk<'_> {
    fn search(&mut self) -> StackSearch<'_> {
        let stack = StackReader { memory: &self.context.memory, words: &mut self.state.words };
        StackSearch { isa: self.state.isa, space: self.context.space, stack }
    }

    /// A row to use in place of `row`, if that needs the frame pointer and only the stack pointer is
    /// known. That is so for a thread that was already blocked.
    pub(super) fn row_without_frame_pointer(
        &self,
        row: &UnwindRow,
        region: &Region,
    ) -> Option<UnwindRow> {
        let RegisterFile { abi, regs, .. } = &self.current;
        let needs_fp = matches!(row.cfa, ValueRule::Register(base, _) if base == abi.fp);
        if regs.fp != 0 || !needs_fp || self.context.mode == BlockingMode::NonBlocking {
            return None;
        }
        let [address, pc] =
            [regs.address(), regs.return_address()].map(|it| region.mapping.image_address(it));
        let code = Code { isa: self.state.isa, module: &region.module };
        let start = region.module.fde_range(address)?.start | u64::from(regs.is_thumb);
        code.row_from_start(start, pc, regs.is_interrupted, CfaBase::StackPointer)
            .or_else(|| code.row_at_switch(start, CfaBase::StackPointer))
    }

    pub(super) fn may_follow_call(&self, region: &Region) -> bool {
        let code = Code { isa: self.state.isa, module: &region.module };
        code.may_follow_call(region.mapping.image_address(self.current.regs.return_address()))
    }

    /// Some fibers and C libraries mark the root with a return address of 0.
    #[cold]
    pub(super) fn why_no_caller(&mut self, rule: Rule, caller: &UnwindRegs) -> Stop {
        if caller.is_interrupted {
            return Cut::UnmappedAddress.into(); // as after a call through a null pointer
        }
        // arm64's convention ends every chain of frame records so, and musl has no other mark.
        let ends_records = self.state.isa == Isa::Arm64 && caller.fp == 0;
        let has_row =
            matches!(rule, Rule::Row(_)) || matches!(rule, Rule::InferredRow(_)) && ends_records;
        // A link register of 0 is one that is not known.
        let UnwindRegs { sp, is_interrupted, .. } = self.current.regs;
        // 32-bit bionic has no other mark, and keeps pointers to functions above a thread's stack.
        let is_saved = self.state.isa == Isa::Arm
            && !is_interrupted
            && matches!(rule, Rule::Row(index) if matches!(self.state.rules.row(index).return_address, ValueRule::Offset(_)));
        if has_row
            && caller.sp > sp
            && caller.pc == 0
            && (is_saved || self.search().is_empty_above(sp))
        {
            return Stop::Root;
        }
        Stop::Cut(if rule.is_inferred() { Cut::NoFramePointer } else { Cut::UnmappedAddress })
    }

    fn caller_by_frame_pointer(&mut self) -> Result<UnwindRegs, Cut> {
        let WalkState { isa, framehop, words, .. } = &mut *self.state;
        let stack = &mut StackReader { memory: &self.context.memory, words };
        frame_pointer::caller(*isa, framehop, &self.current.regs, stack)
    }

    /// Its instructions are seldom at hand, so its frame pointer is followed unless the stack shows
    /// that it is a caller's. Where a runtime has stacks of its own, their roots have a frame pointer of 0.
    pub(super) fn caller_of_generated_code(&mut self) -> Result<UnwindRegs, Stop> {
        if self.state.isa == Isa::Arm {
            return Err(Cut::NoFramePointer.into());
        }
        let (UnwindRegs { sp, fp, .. }, pc_mask) = (self.current.regs, self.pc_mask);
        let caller = self.caller_by_frame_pointer();
        match caller {
            Ok(caller)
                if self
                    .search()
                    .has_skipped_caller(untagged(sp)..untagged(fp), caller.pc & pc_mask) =>
            {
                Err(Cut::NoFramePointer.into())
            }
            Err(_) if fp == 0 && self.is_inferred && self.search().is_empty_above(sp) => {
                Err(Stop::Root)
            }
            caller => Ok(caller?),
        }
    }

    /// There are two cases in which the caller can still be told. A JIT's built-in functions, such as
    /// V8's, keep the frame pointer as its generated code does. And the start-up code of a C library
    /// is called by a root.
    #[cold]
    pub(super) fn caller_of_unknown_code(&mut self, region: &Region) -> Result<UnwindRegs, Stop> {
        let (space, sp) = (self.context.space, self.current.regs.sp);
        if space.has_generated_code() {
            let is_the_jits =
                |it: &Region| it.module.is_generated() || Arc::ptr_eq(&it.module, &region.module);
            match self.caller_of_generated_code() {
                Ok(caller)
                    if space.find(caller.address() & self.pc_mask).is_some_and(is_the_jits) =>
                {
                    return Ok(caller);
                }
                Err(stop @ (Stop::Root | Stop::Cut(Cut::StackCopyExhausted))) => return Err(stop),
                _ => {}
            }
        }
        let (slot, pc) = self.search().return_address_near(sp).ok_or(Cut::NoFramePointer)?;
        let isa = self.state.isa;
        let caller = UnwindRegs::caller(pc, slot + u64::from(isa.word_size()), 0);
        let plain = caller.with_plain_pc(isa, self.pc_mask);
        let region = space.find(plain.address()).ok_or(Cut::NoFramePointer)?;
        let lookup =
            Lookup { is_thumb: plain.is_thumb, ..Lookup::new(region, plain.address(), false) };
        match self.state.rules.get(lookup, self.context.mode)? {
            Rule::Root => Ok(caller),
            _ => Err(Cut::NoFramePointer.into()),
        }
    }
}
