//! A thread's registers and stack, copied out of the rings to be unwound later.

use std::sync::Arc;

use ringtap_proto::record::{UserState, Words};

use crate::isa::Isa;
use crate::registers::Abi;
use crate::runtime::cpython::FrameChain;
use crate::stack_snapshot::StackPage;
use crate::system::BlockedThread;

/// An owned [`UserState`], with the pages of the stack beyond it.
#[derive(Default)]
pub struct UserCopy {
    /// The fields that borrow nothing.
    fixed: UserState<'static>,
    registers: Vec<[u8; 8]>,
    stack: Vec<u8>,
    pub pages: Vec<StackPage<Vec<u8>>>,
    /// The hash of the call chain that an earlier walk made of it.
    pub earlier_hash: Option<u64>,
    pub frame_chain: Option<Arc<FrameChain>>,
}

impl UserCopy {
    pub fn new(user: &UserState<'_>, pages: &[StackPage<&[u8]>]) -> Self {
        Self {
            fixed: UserState { registers: Words::default(), stack: &[], ..*user },
            registers: user.registers.0.to_vec(),
            stack: user.stack.to_vec(),
            pages: pages.iter().map(|&(address, bytes)| (address, bytes.to_vec())).collect(),
            ..Self::default()
        }
    }

    /// Adds Python's frames, and the stack that was read with them.
    pub fn with_frame_chain(mut self, frame_chain: Option<Arc<FrameChain>>) -> Self {
        if self.pages.is_empty() {
            self.pages.extend(frame_chain.as_ref().and_then(|it| it.stack.clone()));
        }
        Self { frame_chain, ..self }
    }

    /// `registers` are perf's numbers with their values, lowest number first.
    pub fn from_parts(registers: &[(u32, u64)], stack: Vec<u8>, stack_is_full: bool) -> Self {
        let bits = registers.iter().filter_map(|register| 1u64.checked_shl(register.0));
        let register_mask = bits.fold(0, |mask, bit| mask | bit);
        Self {
            fixed: UserState { register_mask, stack_is_full, ..UserState::default() },
            registers: registers.iter().map(|register| register.1.to_le_bytes()).collect(),
            stack,
            ..Self::default()
        }
    }

    /// Only two registers are known, so a rule that needs another cuts the stack.
    pub fn of_blocked(isa: Isa, thread: BlockedThread) -> Self {
        let abi = Abi::of(isa);
        let registers =
            [(abi.perf_number(abi.sp).unwrap_or(0), thread.sp), (abi.perf_pc, thread.pc)];
        let mut copy = Self::from_parts(&registers, thread.stack, thread.stack_is_full);
        copy.fixed.is_32_bit = isa.is_32_bit();
        copy
    }

    pub fn state(&self) -> UserState<'_> {
        UserState { registers: Words(&self.registers), stack: &self.stack, ..self.fixed }
    }

    pub fn size(&self) -> usize {
        let pages: usize = self.pages.iter().map(|page| page.1.len()).sum();
        self.stack.len() + pages + self.frame_chain.as_ref().map_or(0, |it| it.size())
    }
}
