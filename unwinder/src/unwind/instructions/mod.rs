//! What the instructions show about code that no table covers: signal trampolines, PLT stubs, and
//! the places in a function where a frame pointer would skip the caller.

mod arm64;
mod x86_64;

use gimli::Register;
use ringtap_proto::Arch;

pub use self::x86_64::bionic_memmove;
use crate::cfi::{UnwindRow, ValueRule};
use crate::module::Module;
use crate::registers::Abi;

/// Further than this from the place that is called, an address is likely to be in another function.
const LONGEST_LEAF: u64 = 1024;

/// If a signal trampoline starts at `pc` or, when it `may_be_inside`, a little before.
pub fn signal_frame(
    arch: Arch,
    module: &Module,
    pc: u64,
    may_be_inside: bool,
) -> Option<UnwindRow> {
    // A call of rt_sigreturn, and where the kernel's signal frame has each register and then pc.
    let (trampoline, inside, first_slot, order): (&[u8], _, _, Vec<u16>) = match arch {
        Arch::X86_64 => (
            b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
            [7, 9],
            40,
            (8..16).chain([5, 4, 6, 3, 1, 0, 2, 7]).collect(),
        ),
        Arch::Arm64 => (b"\x68\x11\x80\xd2\x01\0\0\xd4", [4, 8], 0x138, (0..32).collect()),
    };
    let starts = |back: u64| module.bytes_at(pc.wrapping_sub(back)).starts_with(trampoline);
    let slot = |index: usize| ValueRule::Offset(first_slot + 8 * index as i64);
    (starts(0) || may_be_inside && inside.into_iter().any(starts)).then(|| UnwindRow {
        cfa: ValueRule::Register(Abi::of(arch).sp, 0),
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

/// If the code at `pc` will return, jump on, or set up its frame, without using a frame of its own.
pub fn frame_edge(arch: Arch, module: &Module, pc: u64, is_interrupted: bool) -> Option<UnwindRow> {
    match arch {
        Arch::X86_64 => x86_64::frame_edge(module, pc, is_interrupted),
        Arch::Arm64 if is_interrupted => arm64::frame_edge(module, pc),
        Arch::Arm64 => None,
    }
}

/// Whether the instruction before `return_address` calls the function that `pc` is in, and that
/// has no frame pointer of its own by then.
pub fn calls_frameless(arch: Arch, module: &Module, return_address: u64, pc: u64) -> bool {
    let distance = match arch {
        Arch::X86_64 => x86_64::call_target(module, return_address),
        Arch::Arm64 => arm64::call_target(module, return_address),
    };
    let code_before_pc = distance.and_then(|distance| {
        let start = return_address.wrapping_add_signed(distance);
        let length = pc.checked_sub(start).filter(|&length| length < LONGEST_LEAF)?;
        module.bytes_at(start).get(..length as usize)
    });
    code_before_pc.is_some_and(|code| match arch {
        Arch::X86_64 => !x86_64::sets_frame_pointer(code),
        Arch::Arm64 => !arm64::sets_frame_pointer(code),
    })
}
