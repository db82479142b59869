//! The fast path: framehop.
//!
//! Where framehop cannot follow a rule it silently takes a frame-pointer step instead. So it is
//! asked only about addresses whose rules [`can_follow`] has approved.

use std::num::NonZero;
use std::sync::atomic::{AtomicU32, Ordering};

use bytes::Bytes;
use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindTableRow, X86_64};
use ringtap_proto::Arch;

use super::memory::Memory;
use super::registers::Position;
use super::table::TableKind;
use crate::image::Section;

/// One of framehop's caches holds 509 rules, and thrashes.
const CACHE_COUNT: usize = 16;

/// Whether framehop turns these rules into one of its cached ones, exactly.
pub fn can_follow(arch: Arch, row: &UnwindTableRow<usize>, return_column: Register) -> bool {
    let (usual_column, sp) = match arch {
        Arch::X86_64 => (X86_64::RA, X86_64::RSP),
        Arch::Arm64 => (AArch64::X30, AArch64::SP),
    };
    let is_interpreting = row.registers().any(|it| matches!(it.1, RegisterRule::ValExpression(_)));
    if return_column != usual_column || row.register(sp).is_some() || is_interpreting {
        return false;
    }
    let &CfaRule::RegisterAndOffset { register: base, offset } = row.cfa() else { return false };
    let fits = |unit: i64| offset % unit == 0 && u16::try_from(offset / unit).is_ok();
    // `Some(None)` is a register that keeps its value, and `None` a rule beyond framehop.
    let slot = |register: Register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(None),
        Some(RegisterRule::Offset(slot)) => {
            let from_base = offset.checked_add(slot)?;
            (slot % 8 == 0 && i16::try_from(from_base / 8).is_ok()).then_some(Some(slot))
        }
        Some(_) => None,
    };
    match arch {
        Arch::X86_64 => match (base, slot(X86_64::RA), slot(X86_64::RBP)) {
            (X86_64::RSP, Some(Some(-8)), Some(_)) => fits(8) && offset > 0,
            (X86_64::RBP, Some(Some(-8)), Some(Some(-16))) => offset == 16,
            _ => false,
        },
        Arch::Arm64 => match (base, slot(AArch64::X30), slot(AArch64::X29)) {
            (AArch64::SP, Some(Some(_)), Some(_)) | (AArch64::SP, Some(None), Some(None)) => {
                fits(16)
            }
            (AArch64::X29, Some(Some(_)), Some(Some(_))) => fits(8),
            _ => false,
        },
    }
}

/// One table, as the only module of an unwinder: adding a module to a shared unwinder would
/// empty the caches for all others.
pub struct FastTable {
    /// Where the module pretends to be loaded. It is unique, so that tables can share caches.
    base: u64,
    unwinder: ArchUnwinder,
}

enum ArchUnwinder {
    X86_64(UnwinderX86_64<Bytes>),
    Arm64(UnwinderAarch64<Bytes>),
}

impl FastTable {
    pub fn new(arch: Arch, kind: TableKind, section: &Section, header: Option<&Section>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let base = u64::from(NEXT.fetch_add(1, Ordering::Relaxed)) << 32;
        let range = |it: &Section| it.address..it.address.saturating_add(it.data.len() as u64);
        let data = |is_eh_frame: bool| {
            (is_eh_frame == (kind == TableKind::Eh)).then(|| section.data.clone())
        };
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(range(section)),
            eh_frame: data(true),
            eh_frame_hdr_svma: header.map(range),
            eh_frame_hdr: header.map(|header| header.data.clone()),
            debug_frame: data(false),
            ..Default::default()
        };
        let module = Module::new(String::new(), base..base | u64::from(u32::MAX), base, sections);
        let unwinder = match arch {
            Arch::X86_64 => ArchUnwinder::X86_64(holding(module)),
            Arch::Arm64 => ArchUnwinder::Arm64(holding(module)),
        };
        Self { base, unwinder }
    }
}

fn holding<U: Unwinder + Default>(module: U::Module) -> U {
    let mut unwinder = U::default();
    unwinder.add_module(module);
    unwinder
}

/// framehop's caches, each made when first used.
#[derive(Default)]
pub struct FastStepper {
    x86_64: [Option<CacheX86_64>; CACHE_COUNT],
    arm64: [Option<CacheAarch64>; CACHE_COUNT],
}

impl FastStepper {
    /// The caller of the frame at the image's `address`.
    #[inline(always)]
    pub fn step(
        &mut self,
        table: &FastTable,
        address: u32,
        at: &Position,
        memory: &Memory<'_>,
    ) -> Option<Position> {
        let lookup = table.base | u64::from(address);
        let frame = match NonZero::new(lookup.wrapping_add(1)) {
            Some(return_address) if !at.is_interrupted => {
                FrameAddress::ReturnAddress(return_address)
            }
            _ => FrameAddress::InstructionPointer(lookup),
        };
        let cache = (address.wrapping_mul(0x9e37_79b1) >> 24) as usize % CACHE_COUNT;
        let mut read = |address: u64| memory.read(address).map_err(drop);
        let Position { pc, sp, fp, lr, .. } = *at;
        match &table.unwinder {
            ArchUnwinder::X86_64(unwinder) => {
                let cache = self.x86_64[cache].get_or_insert_with(CacheX86_64::new);
                let mut state = UnwindRegsX86_64::new(pc, sp, fp);
                let pc = unwinder.unwind_frame(frame, &mut state, cache, &mut read).ok()??;
                Some(Position::caller(pc, state.sp(), state.bp()))
            }
            ArchUnwinder::Arm64(unwinder) => {
                let cache = self.arm64[cache].get_or_insert_with(CacheAarch64::new);
                let mut state = UnwindRegsAarch64::new(lr, sp, fp);
                let pc = unwinder.unwind_frame(frame, &mut state, cache, &mut read).ok()??;
                Some(Position::caller(pc, state.sp(), state.fp()))
            }
        }
    }
}
