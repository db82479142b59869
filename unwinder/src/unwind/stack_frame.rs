//! A frame as a walk finds it, before it has a name.

use crate::address_space::Region;
use crate::registers::UnwindRegs;

/// An address, and what is mapped there.
#[derive(Clone, Copy)]
pub struct Location {
    pub address: u64,
    /// The id of the mapping, or 0 if there is none.
    pub mapping: u64,
    /// Whether the code is generated or interpreted, so that its name also depends on the time.
    pub is_generated: bool,
}

impl Location {
    #[inline(always)]
    pub fn new(address: u64, region: Option<&Region>) -> Self {
        Self {
            address,
            mapping: region.map_or(0, |it| it.mapping.id()),
            is_generated: region.is_none_or(|it| it.module.is_generated()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct StackFrame {
    pub location: Location,
    pub regs: UnwindRegs,
    /// How many words of the stack were read to get from this frame to its caller.
    pub words_read: usize,
}
