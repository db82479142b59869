//! What the instructions show about code that no table covers, and about the start of a stack.

mod analysis;
pub mod arm;
mod arm64;
mod effect;
mod x86_64;

use gimli::Register;

pub use self::analysis::{CfaBase, Code};
pub use self::x86_64::bionic_memmove;
use crate::cfi::{UnwindRow, ValueRule};
use crate::isa::Isa;
use crate::module::Module;
use crate::registers::Abi;

/// How far before an address the prologue of its function is sought.
const LONGEST_FUNCTION: u64 = 16 << 10;

/// If a signal trampoline starts at `pc` or, when it `may_be_inside`, a little before.
pub fn signal_frame(isa: Isa, module: &Module, pc: u64, may_be_inside: bool) -> Option<UnwindRow> {
    // A call of rt_sigreturn, and where the kernel's signal frame has each register and then pc.
    let (trampoline, inside, first_slot, order): (&[u8], _, _, Vec<u16>) = match isa {
        Isa::X86_64 => (
            b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
            [7, 9],
            40,
            (8..16).chain([5, 4, 6, 3, 1, 0, 2, 7]).collect(),
        ),
        Isa::Arm64 => (b"\x68\x11\x80\xd2\x01\0\0\xd4", [4, 8], 0x138, (0..32).collect()),
        Isa::Arm => return arm::signal_frame(module, pc, may_be_inside),
        Isa::X86 => return x86_64::signal_frame_32(module, pc, may_be_inside),
    };
    let starts = |back: u64| module.bytes_at(pc.wrapping_sub(back)).starts_with(trampoline);
    let slot = |index: usize| ValueRule::Offset(first_slot + 8 * index as i64);
    (starts(0) || may_be_inside && inside.into_iter().any(starts)).then(|| UnwindRow {
        cfa: ValueRule::Register(Abi::of(isa).sp, 0),
        return_address: slot(order.len()),
        saved: order
            .iter()
            .enumerate()
            .map(|(index, &number)| (Register(number), slot(index)))
            .collect(),
        is_signal: true,
        bytecode_address: None,
    })
}

impl Code<'_> {
    /// The row at `pc`, if that is in a PLT stub. Those jump on with words of their own on the stack.
    pub fn row_in_plt(self, pc: u64) -> Option<UnwindRow> {
        let pushed = match self.isa {
            Isa::X86_64 => x86_64::pushed_in_plt(self.module, pc),
            Isa::Arm64 => arm64::pushed_in_plt(self.module, pc),
            // `jmp [ebx + N]` or `jmp [N]`
            Isa::X86 => {
                matches!(self.module.bytes_at(pc), [0xff, 0xa3 | 0x25, _, _, _, _, 0x68, ..])
                    .then_some(0)
            }
            Isa::Arm => None,
        };
        Some(UnwindRow::of_plain_frame(self.isa, pushed?))
    }

    /// The row at `pc`, if the nearest prologue before it leads there: one that sets up a frame
    /// pointer or, on 32-bit ARM, pushes the return address.
    pub fn row_from_prologue(self, pc: u64, is_interrupted: bool) -> Option<UnwindRow> {
        let prologue_at = |address: u64| {
            let code = self.module.bytes_at(address);
            let is_start = match self.isa {
                Isa::X86_64 => code.starts_with(&x86_64::PROLOGUE),
                Isa::X86 => code.starts_with(&x86_64::PROLOGUE_32),
                Isa::Arm64 => address.is_multiple_of(4) && arm64::starts_prologue(code),
                Isa::Arm if (address ^ pc) & arm::THUMB_BIT != 0 => false,
                Isa::Arm => return arm::prologue_at(self.module, address),
            };
            is_start.then_some(address)
        };
        let start = (pc.saturating_sub(LONGEST_FUNCTION)..pc).rev().find_map(prologue_at)?;
        self.row_from_start(start, pc, is_interrupted, CfaBase::FramePointer)
    }

    /// Where the call before `return_address` leads, if it is a direct one.
    pub fn call_target(self, return_address: u64) -> Option<u64> {
        match self.isa {
            Isa::X86_64 | Isa::X86 => x86_64::call_target(self.module, return_address),
            Isa::Arm => arm::call_target(self.module, return_address),
            Isa::Arm64 => arm64::call_target(self.module, return_address),
        }
    }

    fn follows_indirect_call(self, address: u64) -> bool {
        match self.isa {
            Isa::X86_64 | Isa::X86 => x86_64::follows_indirect_call(self.module, address),
            Isa::Arm => arm::follows_indirect_call(self.module, address),
            Isa::Arm64 => arm64::follows_indirect_call(self.module, address),
        }
    }

    /// Whether a call can have made `address` a return address. It can if the code is not at hand.
    pub fn may_follow_call(self, address: u64) -> bool {
        self.module.bytes_at(address.wrapping_sub(1)).is_empty()
            || self.call_target(address).is_some()
            || self.follows_indirect_call(address)
    }

    /// Whether `return_address` is in the part of `clone` that calls a new thread's function.
    pub fn starts_thread(self, return_address: u64) -> bool {
        let is_indirect = self.follows_indirect_call(return_address);
        match self.isa {
            Isa::X86_64 => is_indirect && x86_64::exits_thread(self.module, return_address),
            Isa::Arm64 => is_indirect && arm64::exits_thread(self.module, return_address),
            // musl calls it through a `bx` nearby.
            Isa::Arm => arm::exits_thread(self.module, return_address),
            Isa::X86 => false,
        }
    }

    /// Whether `return_address` was put on a new stack, as `makecontext` does. No call has led there,
    /// and the code there has nowhere to return to.
    pub fn starts_fiber(self, return_address: u64) -> bool {
        !self.may_follow_call(return_address)
            && self.row_from_return(return_address, true).is_none()
    }
}
