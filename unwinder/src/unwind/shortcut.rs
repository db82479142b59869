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
        let cfa = untagged(if self.is_from_fp { at.fp } else { at.sp }) + u64::from(self.cfa);
        let slot = |offset: i32| memory.read(cfa.wrapping_add_signed(offset.into())).ok();
        // In this order, the outer guard of a `Hollow` is a return address.
        let pc = if self.return_slot == 0 { at.lr } else { slot(self.return_slot)? };
        let fp = if self.fp_slot == 0 { at.fp } else { slot(self.fp_slot)? };
        Some(Position::caller(pc, cfa, fp))
    }
}

const RECENT_BITS: u32 = 12;

/// The shortcuts of the latest calls. Each call has one place, so a look costs one line of cache.
pub struct Recent(Box<[Place; 1 << RECENT_BITS]>);

#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
struct Place {
    /// An image's id, which is never 0, and an address in its own terms.
    call: (u64, u64),
    shortcut: Shortcut,
}

impl Recent {
    pub fn new() -> Self {
        let shortcut = Shortcut { is_from_fp: false, cfa: 0, return_slot: 0, fp_slot: 0 };
        let places = vec![Place { call: (0, 0), shortcut }; 1 << RECENT_BITS];
        Self(places.try_into().expect("it has that length"))
    }

    #[inline(always)]
    fn index(address: u64) -> usize {
        (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
    }

    #[inline(always)]
    pub fn get(&self, image: u64, address: u64) -> Option<Shortcut> {
        let place = &self.0[Self::index(address)];
        (place.call == (image, address)).then_some(place.shortcut)
    }

    pub fn put(&mut self, image: u64, address: u64, shortcut: Shortcut) {
        self.0[Self::index(address)] = Place { call: (image, address), shortcut };
    }
}
