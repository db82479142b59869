//! Taking ordinary steps with framehop.
//!
//! framehop tracks only the stack pointer, the frame pointer and the return address. Where it cannot
//! follow a row, it takes a frame-pointer step and does not say so. So it is asked only about
//! addresses whose rows are [ordinary](super::OrdinaryRow).

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder};
use ringtap_proto::Arch;

use super::ordinary_row::OrdinaryRule;
use crate::registers::{UnwindRegs, untagged};

/// One of framehop's caches has 509 places and thrashes, so each address has one of this many.
const CACHES: usize = 16;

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
        rule: OrdinaryRule,
        regs: &UnwindRegs,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<UnwindRegs> {
        let caller = self.caches.unwind_frame(table, rule.address, regs, read_stack)?;
        // framehop reads the table again whenever its cache has lost the rule. If the file has been
        // overwritten by then, it guesses.
        (caller.sp == rule.row.cfa(regs)).then_some(caller)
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
