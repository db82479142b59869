//! Taking ordinary steps with framehop.
//!
//! framehop tracks only the stack pointer, the frame pointer and the return address. Where it cannot
//! follow a row, it takes a frame-pointer step and does not say so. So it is asked only about
//! addresses whose rows are [ordinary](OrdinaryRow).

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder};
use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindTableRow, X86_64};
use ringtap_proto::Arch;

use crate::registers::{Abi, UnwindRegs, untagged};

/// framehop keeps an offset as a 16-bit count of words.
const MAX_OFFSET: i64 = 8 * i16::MAX as i64;

/// One of framehop's caches has 509 places and thrashes, so each address has one of this many.
const CACHES: usize = 16;

/// A row that framehop follows exactly. Two addresses with equal rows are unwound alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OrdinaryRow {
    cfa: Cfa,
    /// The offsets from the CFA at which the return address and the frame pointer are saved.
    saved: [Option<i32>; 2],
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
                Some(Some(offset as i32))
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
            (Arch::X86_64, X86_64::RA, Cfa::FromSp(8..), [Some(-8), _]) => true,
            (Arch::X86_64, X86_64::RA, Cfa::FromFp(16), [Some(-8), Some(-16)]) => true,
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
        matches!((self.cfa, self.saved), (Cfa::FromSp(0 | 8), [None | Some(-8), None]))
    }

    /// The rule that has framehop follow this row, which its table has at `address`.
    pub fn at(self, address: u32) -> FramehopRule {
        FramehopRule { address, cfa: self.cfa }
    }
}

fn is_word_offset(offset: i64) -> bool {
    (0..=MAX_OFFSET).contains(&offset) && offset % 8 == 0
}

/// An address at which a table has an [`OrdinaryRow`].
#[derive(Clone, Copy)]
pub struct FramehopRule {
    address: u32,
    cfa: Cfa,
}

/// One unwind table, as framehop reads it. All processes and all threads share it.
pub struct FramehopTable {
    /// framehop's caches go by address. Each table has 4 GB of its own, so that they can be shared.
    base: u64,
    unwinder: ArchUnwinder,
}

enum ArchUnwinder {
    X86_64(UnwinderX86_64<Bytes>),
    Arm64(UnwinderAarch64<Bytes>),
}

impl FramehopTable {
    pub(super) fn new(arch: Arch, sections: ExplicitModuleSectionInfo<Bytes>) -> Self {
        static TABLES: AtomicU64 = AtomicU64::new(1);
        let base = TABLES.fetch_add(1, Ordering::Relaxed) << 32;
        let addresses = base..base + u64::from(u32::MAX);
        let module = framehop::Module::new(String::new(), addresses, base, sections);
        let mut table = Self { base, ..Self::empty(arch) };
        match &mut table.unwinder {
            ArchUnwinder::X86_64(unwinder) => unwinder.add_module(module),
            ArchUnwinder::Arm64(unwinder) => unwinder.add_module(module),
        }
        table
    }

    /// Without a module, framehop follows the frame pointer.
    fn empty(arch: Arch) -> Self {
        let unwinder = match arch {
            Arch::X86_64 => ArchUnwinder::X86_64(UnwinderX86_64::new()),
            Arch::Arm64 => ArchUnwinder::Arm64(UnwinderAarch64::new()),
        };
        Self { base: 0, unwinder }
    }
}

/// One thread's means to take steps with framehop.
pub struct Framehop {
    caches: Caches,
    frame_pointers: FramehopTable,
}

/// Each cache is made when it is first needed.
struct Caches {
    /// Making these anew for each step would cost a tenth of it.
    x86_64_regs: UnwindRegsX86_64,
    arm64_regs: UnwindRegsAarch64,
    x86_64: [Option<CacheX86_64>; CACHES],
    arm64: [Option<CacheAarch64>; CACHES],
}

impl Framehop {
    pub fn new(arch: Arch) -> Self {
        let caches = Caches {
            x86_64_regs: UnwindRegsX86_64::new(0, 0, 0),
            arm64_regs: UnwindRegsAarch64::new(0, 0, 0),
            x86_64: Default::default(),
            arm64: Default::default(),
        };
        Self { caches, frame_pointers: FramehopTable::empty(arch) }
    }

    /// The caller of a frame whose row in `table` is that of `rule`.
    ///
    /// `None` if framehop gives up. That proves nothing: it also does so for a frame pointer of 0,
    /// and for one that leads to another stack.
    #[inline(always)]
    pub fn step(
        &mut self,
        table: &FramehopTable,
        rule: FramehopRule,
        regs: &UnwindRegs,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<UnwindRegs> {
        let caller = self.caches.unwind_frame(table, rule.address, regs, read_stack)?;
        // framehop reads the table again whenever its cache has lost the rule. If the file has been
        // overwritten by then, it guesses.
        let cfa = match rule.cfa {
            Cfa::FromSp(offset) => untagged(regs.sp) + u64::from(offset),
            Cfa::FromFp(offset) => untagged(regs.fp) + u64::from(offset),
        };
        (caller.sp == cfa).then_some(caller)
    }

    /// The caller by the frame record that `regs.fp` points at. `None` means as much as in [`Self::step`].
    pub fn step_by_frame_pointer(
        &mut self,
        regs: &UnwindRegs,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<UnwindRegs> {
        self.caches.unwind_frame(&self.frame_pointers, 0, regs, read_stack)
    }
}

impl Caches {
    #[inline(always)]
    fn unwind_frame(
        &mut self,
        table: &FramehopTable,
        address: u32,
        regs: &UnwindRegs,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<UnwindRegs> {
        let index = (address as usize >> 4) % CACHES;
        let address = table.base + u64::from(address);
        let address = match regs.is_interrupted {
            true => FrameAddress::from_instruction_pointer(address),
            false => FrameAddress::from_return_address(address + 1)?,
        };
        let (sp, fp) = (untagged(regs.sp), untagged(regs.fp));
        match &table.unwinder {
            ArchUnwinder::X86_64(unwinder) => {
                let cache = self.x86_64[index].get_or_insert_with(CacheX86_64::new);
                let own = &mut self.x86_64_regs;
                own.set_ip(regs.pc);
                own.set_sp(sp);
                own.set_bp(fp);
                let pc = unwinder.unwind_frame(address, own, cache, read_stack).ok()??;
                Some(UnwindRegs::caller(pc, own.sp(), own.bp()))
            }
            ArchUnwinder::Arm64(unwinder) => {
                let cache = self.arm64[index].get_or_insert_with(CacheAarch64::new);
                let own = &mut self.arm64_regs;
                own.set_lr(regs.lr);
                own.set_sp(sp);
                own.set_fp(fp);
                let pc = unwinder.unwind_frame(address, own, cache, read_stack).ok()??;
                Some(UnwindRegs::caller(pc, own.sp(), own.fp()))
            }
        }
    }
}
