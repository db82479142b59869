//! ARM code, whose instructions have 32 bits and a condition each.

use super::super::effect::{Flow, Instruction, RegisterNumber};
use super::operations::*;
use super::{THUMB_BIT, may_be_literal};
use crate::module::Module;

/// The condition "always". The one above it marks the instructions that have no condition.
const ALWAYS: u32 = 14;
/// How many instructions with one condition are taken as a run.
const LONGEST_RUN: u64 = 16;
/// How far a load of a literal can reach.
const LITERAL_REACH: u64 = 4096;

pub fn word_at(module: &Module, address: u64) -> Option<u32> {
    let bytes = module.bytes_at(address).first_chunk().filter(|_| address.is_multiple_of(4))?;
    Some(u32::from_le_bytes(*bytes))
}

fn matches_at(module: &Module, address: u64, mask: u32, pattern: u32) -> bool {
    word_at(module, address).is_some_and(|word| word & mask == pattern)
}

/// A run of instructions with the same condition is executed or skipped as a whole, so only its
/// first is conditional here.
pub fn decode(module: &Module, address: u64) -> Option<Instruction> {
    let word = word_at(module, address).filter(|_| !is_literal_after_call(module, address))?;
    let mut instruction = Instruction::of_operation(4, operation(module, address, word));
    if word >> 28 < ALWAYS && conditional_before(module, address).is_empty() {
        let last = run(module, address, 4).last().unwrap_or(address);
        instruction.otherwise = Some(last.wrapping_add(4));
    }
    Some(instruction)
}

/// The instructions next to the one at `address` that share its condition, `step` bytes apart.
fn run(module: &Module, address: u64, step: i64) -> impl Iterator<Item = u64> {
    let condition = move |address| Some(word_at(module, address)? >> 28).filter(|&it| it < ALWAYS);
    let own = condition(address);
    let others = (1..LONGEST_RUN as i64).map(move |it| address.wrapping_add_signed(step * it));
    others.take_while(move |&it| own.is_some() && condition(it) == own)
}

/// The earlier instructions of the run that `address` is in.
pub fn conditional_before(module: &Module, address: u64) -> Vec<u64> {
    run(module, address, -4).collect()
}

/// A pool of literals may follow a call that never returns.
fn is_literal_after_call(module: &Module, address: u64) -> bool {
    let loads_it = |offset: u64| {
        let place = address.wrapping_sub(8 + offset);
        matches_at(module, place, 0x0fff_0fff, 0x059f_0000 | offset as u32) // ldr
            || offset < 1024 && matches_at(module, place, 0x0fff_0eff, 0x0d9f_0a00 | (offset / 4) as u32) // vldr
    };
    may_be_literal(module, address)
        && call_target(module, address.wrapping_sub(4)).is_some()
        && (0..LITERAL_REACH).step_by(4).any(loads_it)
}

fn operation(module: &Module, address: u64, word: u32) -> Operation {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let [first, second, third] = [16, 12, 0].map(|lowest| register(word, lowest));
    match word >> 24 {
        _ if call_target(module, address).is_some() || is_indirect_call(module, address) => {
            go(Flow::Call)
        }
        0xf4 if !has_bit(word, 20) => vector_transfer(word),
        0xf1..=0xf7 | 0xfc..=0xfe => NOTHING,
        0xf0.. => go(Flow::Trap),
        _ if is(0x0ff0_00f0, 0x07f0_00f0) || is(0x0ff0_00f0, 0x0120_0070) => go(Flow::Trap), // udf, bkpt
        _ if is(0x0fff_fff0, 0x012f_ff10) || is(0x0fff_fff0, 0x01a0_f000) => {
            go(jump_through(module, address, third)) // bx, mov pc
        }
        // A stub of the PLT, and a linker's veneer.
        _ if is(0x0fdf_f000, 0x059c_f000)
            && matches_at(module, address.wrapping_sub(4), 0xfdff_f000, 0xe08c_c000)
            || matches!(word, 0xe51f_f004 | 0xe08f_f00c | 0xe08c_f00f) =>
        {
            go(Flow::Return)
        }
        // Any case of a `switch` will do. They follow `add pc, pc, rN`.
        _ if is(0x0fff_f010, 0x008f_f000) => go(Flow::Jump(address.wrapping_add(8))),
        _ if is(0x0f80_00f0, 0x0000_0090) && !is(0x0070_0000, 0x0040_0000) => clobber(&[first]), // mul
        _ if is(0x0f00_00f0, 0x0000_0090) => clobber(&[first, second]), // umull
        _ if is(0x0ff0_00f0, 0x01b0_0090) => clobber(&[second, second | 1]), // ldrexd
        _ if is(0x0f00_00f0, 0x0100_0090) => clobber(&[second]),        // ldrex, strex
        _ if is(0x0e00_0090, 0x0000_0090) => half_or_pair(word),
        _ if is(0x0ff0_0090, 0x0140_0080) || is(0x0ff0_0010, 0x0740_0010) => {
            clobber(&[first, second]) // smlalbb, smlald
        }
        _ if is(0x0f90_0090, 0x0100_0080) || is(0x0f80_0010, 0x0700_0010) => {
            clobber(&[first]) // smulbb, sdiv
        }
        _ if is(0x0ff0_0010, 0x0780_0010) => clobber(&[first]), // usad8
        _ if is(0x0d90_0000, 0x0100_0000) || is(0x0e00_0010, 0x0600_0010) => {
            clobber(&[second]) // clz, movw, nop, uxtb, ubfx
        }
        _ => match field(word, 25, 3) {
            0 | 1 => data_processing(word),
            2 | 3 => word_or_byte(word),
            4 => multiple(word),
            5 => go(Flow::Jump(branch_target(address, word))),
            _ if is(0x0f00_0000, 0x0f00_0000) => clobber(&[0]), // svc
            _ => coprocessor(word),
        },
    }
}

/// A jump through a register is a tail call if the link register has just been popped, or if it ends
/// a linker's veneer.
fn jump_through(module: &Module, address: u64, target: RegisterNumber) -> Flow {
    let follows =
        |back, mask, pattern| matches_at(module, address.wrapping_sub(back), mask, pattern);
    let pops_lr =
        |back| follows(back, 0x0fff_c000, 0x08bd_4000) || follows(back, 0x0fff_ffff, 0x049d_e004);
    let ends_veneer = target == IP
        && [(!0, 0xe08c_c00f), (!0, 0xe08f_c00c), (0xfff0_f000, 0xe340_c000)] // add ip, pc; movt ip
            .into_iter()
            .any(|(mask, pattern)| follows(4, mask, pattern));
    if target == LR || pops_lr(4) || pops_lr(8) || ends_veneer {
        Flow::Return
    } else {
        Flow::IndirectJump
    }
}

fn data_processing(word: u32) -> Operation {
    let (target, source) = (register(word, 12), register(word, 16));
    let constant = i64::from(field(word, 0, 8).rotate_right(2 * field(word, 8, 4)));
    match (field(word, 21, 4), has_bit(word, 25)) {
        (8..=11, _) => NOTHING, // comparisons
        _ if target == PC => go(Flow::IndirectJump),
        (2, true) => set(target, source, -constant),
        (4, true) => set(target, source, constant),
        (13, false) if field(word, 4, 8) == 0 => set(target, register(word, 0), 0),
        _ => clobber(&[target]),
    }
}

fn address_of(word: u32, offset: Option<u32>) -> Address {
    let (offset, is_before) = (offset.map(|it| signed(has_bit(word, 23), it)), has_bit(word, 24));
    Address::indexed(register(word, 16), offset, is_before, !is_before || has_bit(word, 21))
}

fn word_or_byte(word: u32) -> Operation {
    let address = address_of(word, (!has_bit(word, 25)).then(|| field(word, 0, 12)));
    let address = if has_bit(word, 22) { address.of_part() } else { address };
    transfer(has_bit(word, 20), &[register(word, 12)], address)
}

fn half_or_pair(word: u32) -> Operation {
    let constant = has_bit(word, 22).then(|| field(word, 8, 4) << 4 | field(word, 0, 4));
    let (address, first) = (address_of(word, constant), register(word, 12));
    match (has_bit(word, 20), field(word, 5, 2)) {
        (false, kind @ 2..) => transfer(kind == 2, &[first, first | 1], address),
        (is_load, _) => transfer(is_load, &[first], address.of_part()),
    }
}

fn branch_target(address: u64, word: u32) -> u64 {
    address.wrapping_add_signed(8 + 4 * sign_extended(word, 24))
}

/// Where the instruction at `address` leads, if it is a direct call.
pub fn call_target(module: &Module, address: u64) -> Option<u64> {
    let word = word_at(module, address)?;
    let target = branch_target(address, word);
    match word >> 24 {
        top @ (0xfa | 0xfb) => Some(target | u64::from(top & 1) << 1 | THUMB_BIT), // blx
        top => (top & 15 == 0xb).then_some(target),
    }
}

/// `blx`, or what older processors have for it: a jump after `mov lr, pc`.
pub fn is_indirect_call(module: &Module, address: u64) -> bool {
    matches_at(module, address, 0x0fff_fff0, 0x012f_ff30)
        || matches_at(module, address.wrapping_sub(4), 0x0fff_ffff, 0x01a0_e00f)
}

pub fn pushes_lr(module: &Module, address: u64) -> bool {
    matches_at(module, address, 0xffff_4000, 0xe92d_4000)
        || matches_at(module, address, !0, 0xe52d_e004)
}
