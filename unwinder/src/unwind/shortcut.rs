//! The fast path: a step that carries only the stack pointer, the frame pointer and the return
//! address. Nearly every frame needs no more.

use ringtap_proto::Arch;

use super::memory::{Memory, untagged};
use super::recipe::{Recipe, Source};
use super::registers::{Abi, Position};

/// What a [`Recipe`] says of those three. Slots count from the canonical frame address.
#[derive(Clone, Copy, Debug)]
pub struct Shortcut {
    /// Whether `cfa` counts from the frame pointer, rather than from the stack pointer.
    is_from_fp: bool,
    cfa: u32,
    /// 0 if it is in the link register.
    return_slot: i32,
    /// 0 if the frame pointer keeps its value.
    fp_slot: i32,
}

impl Shortcut {
    pub fn of(arch: Arch, recipe: &Recipe) -> Option<Self> {
        let abi = Abi::of(arch);
        let saved = |register| recipe.saved.iter().find(|it| it.0 == register).map(|it| &it.1);
        let &Source::Register(base, cfa) = &recipe.cfa else { return None };
        if recipe.is_signal
            || recipe.dex_pc.is_some()
            || saved(abi.sp).is_some()
            || ![abi.sp, abi.fp].contains(&base)
        {
            return None;
        }
        let slot = |source: &Source, own| match *source {
            Source::At(slot) if slot != 0 => i32::try_from(slot).ok(),
            Source::Register(register, 0) if Some(register) == own => Some(0),
            _ => None,
        };
        Some(Self {
            is_from_fp: base == abi.fp,
            cfa: cfa.try_into().ok()?,
            return_slot: slot(&recipe.return_address, abi.lr)?,
            fp_slot: saved(abi.fp).map_or(Some(0), |it| slot(it, Some(abi.fp)))?,
        })
    }

    /// The caller, unless a slot cannot be read.
    #[inline(always)]
    pub fn step(self, at: &Position, memory: &Memory<'_>) -> Option<Position> {
        let base = if self.is_from_fp { untagged(at.fp) } else { untagged(at.sp) };
        let cfa = base.wrapping_add(self.cfa.into());
        let value = |slot: i32, kept: u64| match slot {
            0 => Some(kept),
            _ => memory.read(cfa.wrapping_add_signed(slot.into())).ok(),
        };
        // In this order, the guard of a `Hollow` is a return address.
        let fp = value(self.fp_slot, at.fp)?;
        Some(Position::caller(value(self.return_slot, at.lr)?, cfa, fp))
    }
}
