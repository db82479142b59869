//! A frame as a walk finds it, before it has a name.

use crate::address_space::{AddressSpace, Region};
use crate::registers::UnwindRegs;

/// An address, and what is mapped there.
#[derive(Clone, Copy)]
pub struct Location {
    pub address: u64,
    /// The id of the mapping, or 0 if there is none.
    pub mapping: u64,
    /// Whether the code may be generated or interpreted, so that its name also depends on the time.
    pub is_generated: bool,
}

impl Location {
    #[inline(always)]
    pub fn new(address: u64, region: Option<&Region>) -> Self {
        Self {
            address,
            mapping: region.map_or(0, |it| it.mapping.id()),
            is_generated: region
                .is_none_or(|it| it.module.is_generated() || it.module.is_foreign()),
        }
    }

    /// No record tells that a library was unmapped, so bytecode may lie where `space` still has one.
    /// Its address then gets a tag in the top byte, and so is found in no mapping.
    pub fn of_bytecode(address: u64, space: &AddressSpace) -> Self {
        let is_in_library = space.find(address).is_some_and(|it| it.module.elf().is_some());
        Self::new(address | u64::from(is_in_library) << 56, None)
    }
}

/// There is one for every frame of every sample, so it is kept small.
#[derive(Clone, Copy)]
pub struct StackFrame {
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    mapping: u64,
    /// How many words of the stack were read to get from this frame to its caller.
    pub words_read: u32,
    is_generated: bool,
    /// Whether `address` is an instruction that was about to run, and not within a call.
    pub is_interrupted: bool,
    /// Whether it has made a call, so that `address`, `sp` and `fp` are all of its unwind registers.
    is_plain_caller: bool,
}

impl StackFrame {
    #[inline(always)]
    pub fn new(regs: &UnwindRegs, location: Location, words_read: usize) -> Self {
        let Location { address, mapping, is_generated } = location;
        let is_plain_caller = regs.is_plain_caller() && address == regs.address();
        let words_read = words_read as u32;
        Self {
            address,
            sp: regs.sp,
            fp: regs.fp,
            mapping,
            words_read,
            is_generated,
            is_interrupted: regs.is_interrupted,
            is_plain_caller,
        }
    }

    #[inline(always)]
    pub fn location(&self) -> Location {
        Location { address: self.address, mapping: self.mapping, is_generated: self.is_generated }
    }

    /// Its registers, but for the link register.
    pub fn regs(&self) -> UnwindRegs {
        let pc = self.address.wrapping_add((!self.is_interrupted).into());
        UnwindRegs {
            is_interrupted: self.is_interrupted,
            ..UnwindRegs::caller(pc, self.sp, self.fp)
        }
    }

    /// Whether unwinding from `regs` starts as it did from this frame.
    #[inline(always)]
    pub fn has_regs(&self, regs: &UnwindRegs) -> bool {
        (self.sp, self.address, self.fp) == (regs.sp, regs.address(), regs.fp)
            && self.is_plain_caller
            && regs.is_plain_caller()
    }
}
