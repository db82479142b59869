//! Stepping through code that no table covers.

use ringtap_proto::{Arch, Cut};

use super::instructions::calls_frameless;
use super::memory::{Memory, untagged};
use super::registers::Position;
use crate::address_space::Region;

/// Both architectures keep the caller's frame pointer and then the return address at `fp`.
/// The frame must lie at `lowest` or above.
pub fn caller(
    arch: Arch,
    at: &Position,
    lowest: u64,
    memory: &Memory<'_>,
) -> Result<Position, Cut> {
    let frame = untagged(at.fp);
    if frame < lowest || !frame.is_multiple_of(8) {
        return Err(Cut::NoFramePointer);
    }
    let read = |address: u64| match memory.read(address) {
        Err(Cut::StackUnreadable) => Err(Cut::NoFramePointer),
        other => other,
    };
    let caller = Position::caller(read(frame + 8)?, frame + 16, read(frame)?);
    Ok(Position { is_sp_exact: arch == Arch::X86_64, ..caller })
}

/// Small functions set up no frame, even where others do. The frame pointer is then their caller's.
pub fn caller_of_frameless(
    arch: Arch,
    at: &Position,
    region: &Region,
    memory: &Memory<'_>,
) -> Option<Position> {
    let caller = match arch {
        _ if !at.is_interrupted => return None,
        Arch::X86_64 => Position::caller(memory.read(at.sp).ok()?, at.sp.checked_add(8)?, at.fp),
        Arch::Arm64 => Position { is_sp_exact: false, ..Position::caller(at.lr, at.sp, at.fp) },
    };
    let [return_address, pc] = [caller.pc, at.pc].map(|it| region.mapping.image_address(it));
    (region.mapping.contains(caller.pc) && calls_frameless(arch, &region.code, return_address, pc))
        .then_some(caller)
}
