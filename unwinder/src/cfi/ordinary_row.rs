//! The rows of an unwind table that need only the stack pointer, the frame pointer and the return
//! address. Nearly all rows are such.

use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindTableRow, X86_64};
use ringtap_proto::Arch;

use crate::registers::{Abi, UnwindRegs, untagged};

/// framehop keeps an offset as a 16-bit count of words.
const MAX_OFFSET: i64 = 8 * i16::MAX as i64;

/// A row that framehop follows exactly. Two addresses with equal rows are unwound alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OrdinaryRow {
    cfa: Cfa,
    /// The offsets from the CFA, in words, at which the return address and the frame pointer are saved.
    saved: [Option<i16>; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cfa {
    FromSp(u32),
    FromFp(u32),
}

impl OrdinaryRow {
    /// `None` unless framehop has a compact rule for `row`. It rounds offsets, and ignores the
    /// rules of other registers, so those are checked too.
    pub(super) fn of(
        arch: Arch,
        row: &UnwindTableRow<usize>,
        return_column: Register,
    ) -> Option<Self> {
        let abi = Abi::of(arch);
        // An interpreter uses a value expression to tell where it is in its bytecode.
        let is_special = |(register, rule): &(Register, RegisterRule<usize>)| {
            *register == abi.sp || matches!(rule, RegisterRule::ValExpression(_))
        };
        if row.registers().any(is_special) {
            return None;
        }
        let saved_at = |register: Register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) if is_word_offset(offset.checked_neg()?) => {
                Some(Some((offset / 8) as i16))
            }
            Some(_) => None,
        };
        let saved = [saved_at(return_column)?, saved_at(abi.fp)?];
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { offset, .. } if !is_word_offset(offset) => return None,
            CfaRule::RegisterAndOffset { register, offset } if register == abi.sp => {
                Cfa::FromSp(offset as u32)
            }
            CfaRule::RegisterAndOffset { register, offset } if register == abi.fp => {
                Cfa::FromFp(offset as u32)
            }
            _ => return None,
        };
        let is_ordinary = match (arch, return_column, cfa, saved) {
            (Arch::X86_64, X86_64::RA, Cfa::FromSp(8..), [Some(-1), _]) => true,
            (Arch::X86_64, X86_64::RA, Cfa::FromFp(16), [Some(-1), Some(-2)]) => true,
            (Arch::Arm64, AArch64::X30, Cfa::FromSp(size), [Some(_), _] | [None, None]) => {
                size.is_multiple_of(16)
            }
            (Arch::Arm64, AArch64::X30, Cfa::FromFp(_), [Some(_), Some(_)]) => true,
            _ => false,
        };
        is_ordinary.then_some(Self { cfa, saved })
    }

    /// Whether it is the row of a function that has not touched the stack.
    pub fn is_frameless(self) -> bool {
        matches!((self.cfa, self.saved), (Cfa::FromSp(0 | 8), [None | Some(-1), None]))
    }

    /// Whether it is the row of an x86-64 function that has pushed one word.
    pub fn has_one_word(self) -> bool {
        self.cfa == Cfa::FromSp(16)
    }

    /// The caller's stack pointer.
    #[inline(always)]
    pub(super) fn cfa(&self, regs: &UnwindRegs) -> u64 {
        match self.cfa {
            Cfa::FromSp(offset) => untagged(regs.sp) + u64::from(offset),
            Cfa::FromFp(offset) => untagged(regs.fp) + u64::from(offset),
        }
    }

    /// The built-in stepper: it finds the caller without framehop, unless a word cannot be read.
    #[inline(always)]
    pub fn step(
        &self,
        regs: &UnwindRegs,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<UnwindRegs> {
        let (cfa, [return_address, fp]) = (self.cfa(regs), self.saved);
        let mut restore = |slot: Option<i16>, unchanged: u64| match slot {
            Some(words) => read_stack(cfa.wrapping_add_signed(8 * i64::from(words))).ok(),
            None => Some(unchanged),
        };
        Some(UnwindRegs::caller(restore(return_address, regs.lr)?, cfa, restore(fp, regs.fp)?))
    }

    /// The rule that has framehop follow this row, which its table has at `address`.
    pub fn at(self, address: u32) -> OrdinaryRule {
        OrdinaryRule { address, row: self }
    }
}

fn is_word_offset(offset: i64) -> bool {
    (0..=MAX_OFFSET).contains(&offset) && offset % 8 == 0
}

/// An address at which a table has an [`OrdinaryRow`].
#[derive(Clone, Copy)]
pub struct OrdinaryRule {
    pub(super) address: u32,
    pub row: OrdinaryRow,
}
