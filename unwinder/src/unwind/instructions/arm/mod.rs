//! 32-bit ARM's two instruction sets: A32, or ARM code, and T32, or Thumb code.
//!
//! As in a return address, bit 0 of each address of an instruction is set in Thumb code.

mod a32;
mod operations;
mod t32;

use gimli::Arm;

use self::operations::{LR, SP};
use super::effect::{Effect, Flow, Instruction};
use crate::cfi::{UnwindRow, ValueRule, exidx_range};
use crate::module::Module;

pub const THUMB_BIT: u64 = 1;
/// So many more words must look like one instruction set than like the other.
const LEAD: i32 = 4;

fn is_thumb(address: u64) -> bool {
    address & THUMB_BIT != 0
}

fn bytes_at(module: &Module, address: u64) -> &[u8] {
    module.bytes_at(address & !THUMB_BIT)
}

pub fn decode(module: &Module, address: u64) -> Option<Instruction> {
    if is_thumb(address) { t32::decode(module, address) } else { a32::decode(module, address) }
}

/// The register that compilers take for the frame pointer of the code at `address`.
pub fn frame_pointer(address: u64) -> gimli::Register {
    if is_thumb(address) { Arm::R7 } else { Arm::R11 }
}

/// Whether the words around `address` look like those of Thumb code, if they leave no doubt.
///
/// Most ARM instructions have the condition "always". Few test for a sign or an overflow, and those
/// conditions have the bits of Thumb's commonest instructions.
pub fn looks_like_thumb(module: &Module, address: u64) -> Option<bool> {
    // The PLT and a linker's veneers have ARM code, which a caller in Thumb code may enter through `bx pc`.
    match a32::word_at(module, address).map(|word| (word, word >> 12)) {
        Some((0xe7fd_4778 | 0x46c0_4778, _)) => return Some(true),
        Some((0xe59f_c000 | 0xe08c_f00f, _) | (_, 0xe28fc | 0xe28cc | 0xe5bcf)) => {
            return Some(false);
        }
        _ => {}
    }
    let by_votes = |may_vote: &dyn Fn(u64) -> bool| {
        let [after, before] = [4, -4].map(|step| votes_for_thumb(module, address, step, may_vote));
        (after * before >= 0 && after.abs().max(before.abs()) == LEAD).then_some(after + before > 0)
    };
    // The next function may be of the other kind. It has an entry of its own, or follows padding.
    let entry = module.elf().and_then(|elf| exidx_range(elf, address)).unwrap_or(0..u64::MAX);
    by_votes(&|place| entry.contains(&place) && a32::word_at(module, place) != Some(0))
        .or_else(|| by_votes(&|_| true))
}

/// By how many the words of Thumb code outnumber those of ARM code, from `address` on in one
/// direction. The count ends at a [`LEAD`] for either.
fn votes_for_thumb(
    module: &Module,
    address: u64,
    step: i64,
    may_vote: &dyn Fn(u64) -> bool,
) -> i32 {
    const MAX_WORDS: i64 = 128;
    let places = (0..MAX_WORDS).map(|index| address.wrapping_add_signed(step * index));
    let mut votes = 0;
    for place in places.take_while(|&it| may_vote(it)) {
        votes += match a32::word_at(module, place).map(|word| word >> 24) {
            Some(0x44..=0x4f | 0x60..=0x7f | 0xb5 | 0xbd | 0xbf | 0xf0 | 0xf7 | 0xf8) => 1,
            Some(0xe0..=0xe5) => -1,
            _ => 0,
        };
        if i32::abs(votes) == LEAD {
            break;
        }
    }
    votes
}

/// Whether the word at `address` looks like an offset or an address, as most literals are.
fn may_be_literal(module: &Module, address: u64) -> bool {
    a32::word_at(module, address).is_some_and(|word| matches!(word >> 24, 0 | 0xff))
}

/// Whether the frame at `pc` depends on the flags, which no sample has. It does after the start of
/// a run of conditional instructions that pop, as in `addeq sp, #8; popeq {r4, pc}`.
pub fn depends_on_flags(module: &Module, pc: u64) -> bool {
    let earlier = match is_thumb(pc) {
        true => t32::conditional_before(module, pc),
        false => a32::conditional_before(module, pc),
    };
    let mut effects =
        earlier.into_iter().filter_map(|it| decode(module, it)).flat_map(|it| it.effects);
    effects.any(|it| matches!(it, Effect::Set(SP, _) | Effect::Clobber(SP) | Effect::Load(LR, _)))
}

pub fn pushes_lr(module: &Module, address: u64) -> bool {
    if is_thumb(address) {
        t32::pushes_lr(module, address)
    } else {
        a32::pushes_lr(module, address)
    }
}

/// The start of the prologue that pushes the link register at `address`, if one does. Shortly before,
/// a function with variable arguments pushes those, or makes room for them.
pub fn prologue_at(module: &Module, address: u64) -> Option<u64> {
    let size = if is_thumb(address) { 2 } else { 4 };
    let makes_room = |&place: &u64| {
        let last = decode(module, place).and_then(|it| it.effects.last().copied());
        matches!(last, Some(Effect::Set(SP, (SP, -16..0)))) && !pushes_lr(module, place)
    };
    let mut before = (1..=4).map(|back| address.wrapping_sub(size * back));
    pushes_lr(module, address).then(|| before.find(makes_room).unwrap_or(address))
}

/// Where the call before `return_address` leads, if it is a direct one.
pub fn call_target(module: &Module, return_address: u64) -> Option<u64> {
    match is_thumb(return_address) {
        true => t32::call_target(module, return_address.wrapping_sub(4)),
        false => a32::call_target(module, return_address.wrapping_sub(4)),
    }
}

pub fn follows_indirect_call(module: &Module, return_address: u64) -> bool {
    match is_thumb(return_address) {
        true => t32::is_indirect_call(module, return_address.wrapping_sub(2)),
        false => a32::is_indirect_call(module, return_address.wrapping_sub(4)),
    }
}

/// If the code at `address` makes the system call with this `number`: how far into it the `svc`
/// starts, and where it ends.
fn system_call(module: &Module, address: u64, number: u8) -> Option<[u64; 2]> {
    match *bytes_at(module, address) {
        [n, 0x70, 0xa0, 0xe3, _, _, _, 0xef, ..] if n == number => Some([4, 8]), // mov r7; svc
        [0x4f, 0xf0, n, 0x07, 0, 0xdf, ..] if n == number => Some([4, 6]),       // mov.w r7; svc
        [n, 0x27, 0, 0xdf, ..] if n == number => Some([2, 4]),                   // movs r7; svc
        _ => None,
    }
}

/// Whether the code at `pc` makes the system call `exit` at once.
pub fn exits_thread(module: &Module, pc: u64) -> bool {
    system_call(module, pc, 1).is_some()
}

/// If a signal trampoline starts at `pc` or, when it `may_be_inside`, a little before.
pub fn signal_frame(module: &Module, pc: u64, may_be_inside: bool) -> Option<UnwindRow> {
    // sigreturn and rt_sigreturn, and where the kernel's signal frame has r0 for each.
    const CALLS: [(u8, i64); 2] = [(119, 32), (173, 160)];
    let distances = (0..=if may_be_inside { 8 } else { 0 }).step_by(2);
    let first_slot = distances.into_iter().find_map(|back| {
        let is_there = |number| {
            system_call(module, pc.wrapping_sub(back), number)
                .is_some_and(|places| back == 0 || places.contains(&back))
        };
        Some(CALLS.into_iter().find(|it| is_there(it.0))?.1)
    })?;
    let slot = |number: u16| ValueRule::Offset(first_slot + 4 * i64::from(number));
    Some(UnwindRow {
        cfa: ValueRule::Register(Arm::SP, 0),
        return_address: slot(Arm::PC.0),
        saved: (0..Arm::PC.0).map(|number| (gimli::Register(number), slot(number))).collect(),
        is_signal: true,
        bytecode_address: None,
    })
}

impl Instruction {
    fn of_operation(length: u64, (flow, effects): (Flow, Vec<Effect>)) -> Self {
        Self { length, flow, effects, otherwise: None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::Section;
    use crate::isa::Isa;
    use crate::module::Content;
    use crate::unwind::instructions::Code;

    #[test]
    fn gnu_lds_veneer_from_thumb_code_has_no_frame() {
        // bx pc; b .-2, and then in ARM code: ldr ip, [pc]; add pc, ip, pc; and the distance.
        let words = [0xe7fd_4778_u32, 0xe59f_c000, 0xe08c_f00f, 0xfff8_29e8].map(u32::to_le_bytes);
        let copy = Section { address: 0x1000, data: words.concat().into() };
        let module = &Module::new(String::new(), Content::Generated(Some(copy)));
        for pc in [0x1001, 0x1004, 0x1008] {
            assert_eq!(looks_like_thumb(module, pc & !THUMB_BIT), Some(is_thumb(pc)));
            let row = Code { isa: Isa::Arm, module }.row_from_next_call(pc, |_| None).unwrap();
            assert!(matches!(row.cfa, ValueRule::Register(Arm::SP, 0)));
            assert!(matches!(row.return_address, ValueRule::Register(Arm::LR, 0)));
        }
    }
}
