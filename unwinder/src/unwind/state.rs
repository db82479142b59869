//! The registers and memory that a walk starts from.

use ringtap_proto::record::{UserState, Words};
use ringtap_proto::{Arch, Cut};

use crate::BlockedThread;

/// The user registers to sample, as `perf_event_attr.sample_regs_user`.
pub fn register_mask(arch: Arch) -> u64 {
    perf_numbers(arch).iter().flatten().fold(0, |mask, number| mask | 1 << number)
}

/// perf's numbers for pc, sp, fp and lr.
fn perf_numbers(arch: Arch) -> [Option<u32>; 4] {
    match arch {
        Arch::X86_64 => [Some(8), Some(7), Some(6), None],
        Arch::Arm64 => [Some(32), Some(31), Some(29), Some(30)],
    }
}

/// The registers that lead from one frame to the next.
#[derive(Clone, Copy)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// Only on arm64.
    pub lr: u64,
}

impl Registers {
    pub fn new(arch: Arch, user: &UserState<'_>) -> Self {
        let value = |number: Option<u32>| number.and_then(|it| user.register(it)).unwrap_or(0);
        let [pc, sp, fp, lr] = perf_numbers(arch).map(value);
        Self { pc, sp, fp, lr }
    }
}

/// The kernel's copy of the top of a stack.
pub struct StackCopy<'a> {
    start: u64,
    bytes: &'a [u8],
    is_full: bool,
}

impl<'a> StackCopy<'a> {
    pub fn new(sp: u64, user: &UserState<'a>) -> Self {
        Self { start: sp, bytes: user.stack, is_full: user.stack_is_full }
    }

    pub fn read(&self, address: u64) -> Result<u64, Cut> {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok();
        match offset.and_then(|offset| self.bytes.get(offset..)?.first_chunk()) {
            Some(word) => Ok(u64::from_le_bytes(*word)),
            None => Err(self.why_unreadable(address)),
        }
    }

    pub fn why_unreadable(&self, address: u64) -> Cut {
        /// Further than this above the stack pointer, an address is not on the stack at all.
        const LARGEST_STACK: u64 = 256 << 20;
        if self.is_full && address.wrapping_sub(self.start) < LARGEST_STACK {
            Cut::StackCopyExhausted
        } else {
            Cut::StackUnreadable
        }
    }
}

/// A [`UserState`] copied out of its ring, to be unwound later.
pub struct Snapshot {
    fixed: UserState<'static>,
    registers: Vec<[u8; 8]>,
    stack: Vec<u8>,
}

impl Snapshot {
    pub fn new(user: &UserState<'_>) -> Self {
        let fixed = UserState { registers: Words::default(), stack: &[], ..*user };
        Self { fixed, registers: user.registers.0.to_vec(), stack: user.stack.to_vec() }
    }

    /// Only two registers are known, so a rule that needs another cuts the stack.
    pub fn of_blocked(arch: Arch, thread: BlockedThread) -> Self {
        let register_mask =
            perf_numbers(arch)[..2].iter().flatten().fold(0, |mask, number| mask | 1 << number);
        let fixed = UserState {
            register_mask,
            stack_is_full: thread.stack_is_full,
            ..UserState::default()
        };
        // On both architectures, sp has the lower number.
        Self {
            fixed,
            registers: vec![thread.sp.to_le_bytes(), thread.pc.to_le_bytes()],
            stack: thread.stack,
        }
    }

    pub fn state(&self) -> UserState<'_> {
        UserState { registers: Words(&self.registers), stack: &self.stack, ..self.fixed }
    }
}
