//! Thumb code, whose instructions have one halfword or two.

use super::super::effect::{Flow, Instruction, RegisterNumber};
use super::operations::*;
use super::{THUMB_BIT, bytes_at, may_be_literal};
use crate::module::Module;

/// A halfword from this one up is the first of two.
const FIRST_OF_TWO: u32 = 0xe800;
const NOP: u32 = 0xbf00;
/// How far a load of a literal can reach.
const LITERAL_REACH: u64 = 4096;

fn half_at(module: &Module, address: u64) -> Option<u32> {
    Some(u16::from_le_bytes(*bytes_at(module, address).first_chunk()?).into())
}

/// Two halfwords, the first in the upper bits.
fn word_at(module: &Module, address: u64) -> Option<u32> {
    Some(half_at(module, address)? << 16 | half_at(module, address.wrapping_add(2))?)
}

fn length_of(first_half: u32) -> u64 {
    if first_half < FIRST_OF_TWO { 2 } else { 4 }
}

/// Whether an instruction starts at `address`. One starts after any halfword that cannot be a first.
fn is_start(module: &Module, address: u64) -> bool {
    const MAX_HALFWORDS: u64 = 64;
    let before = (1..MAX_HALFWORDS).map_while(|it| half_at(module, address.wrapping_sub(2 * it)));
    before.take_while(|&half| half >= FIRST_OF_TWO).count().is_multiple_of(2)
}

/// The address that an instruction at `address` adds its offset to, to get to data or to ARM code.
fn aligned_pc(address: u64) -> u64 {
    address.wrapping_add(4) & !3
}

/// The instructions of an IT block are executed or skipped as a whole, so `it` is a branch past them.
pub fn decode(module: &Module, address: u64) -> Option<Instruction> {
    let half = half_at(module, address).filter(|_| !is_literal_after_call(module, address))?;
    let operation = match half {
        FIRST_OF_TWO.. => wide(module, address, word_at(module, address)?),
        _ => match it_block(module, address) {
            Some(block) => go(Flow::Branch(*block.last()?)),
            None => narrow(module, address, half),
        },
    };
    Some(Instruction::of_operation(length_of(half), operation))
}

/// If there is an `it` at `address`: the address of each instruction in its block, and then its end.
fn it_block(module: &Module, address: u64) -> Option<Vec<u64>> {
    let it = half_at(module, address).filter(|it| it >> 8 == 0xbf && it & 15 != 0)?;
    let next = |&at: &u64| Some(at.wrapping_add(length_of(half_at(module, at)?)));
    let addresses = std::iter::successors(Some(address.wrapping_add(2)), next);
    Some(addresses.take(5 - it.trailing_zeros() as usize).collect())
}

/// The earlier instructions of the IT block that `address` is in.
pub fn conditional_before(module: &Module, address: u64) -> Vec<u64> {
    let before = |place: u64| {
        let mut block = it_block(module, place).filter(|_| is_start(module, place))?;
        block.pop();
        block.truncate(block.iter().position(|&it| it == address)?);
        Some(block)
    };
    (1..8).find_map(|back| before(address.wrapping_sub(2 * back))).unwrap_or_default()
}

/// A pool of literals may follow a call that never returns, or the `nop` that aligns it.
fn is_literal_after_call(module: &Module, address: u64) -> bool {
    let literal = address & !THUMB_BIT;
    let loads_it = |place: u64| {
        let offset = match word_at(module, place)? {
            word if word >> 27 == 0b01001 => 4 * field(word, 16, 8), // ldr
            word if word >> 16 == 0xf8df => field(word, 0, 12),      // ldr.w
            word if word & 0xffbf_0e00 == 0xed9f_0a00 => 4 * field(word, 0, 8), // vldr
            _ => return None,
        };
        Some(aligned_pc(place).wrapping_add(offset.into()) == literal && is_start(module, place))
    };
    let is_padded = || half_at(module, address.wrapping_sub(2)) == Some(NOP);
    let follows_call = |back| call_target(module, address.wrapping_sub(back)).is_some();
    may_be_literal(module, literal)
        && (follows_call(4) || is_padded() && follows_call(6))
        && (2..=LITERAL_REACH)
            .step_by(2)
            .any(|back| loads_it(address.wrapping_sub(back)) == Some(true))
}

fn narrow(module: &Module, address: u64, half: u32) -> Operation {
    let [low, middle, upper] = [0, 3, 8].map(|lowest| field(half, lowest, 3) as RegisterNumber);
    let (any_target, any_source) = (low | (field(half, 7, 1) << 3) as u8, register(half, 3));
    let (byte, is_load) = (field(half, 0, 8), has_bit(half, 11));
    let target = |halfwords: i64| address.wrapping_add_signed(4 + 2 * halfwords);
    match half {
        0 | 0xbe00..0xbf00 | 0xde00..0xdf00 => go(Flow::Trap), // padding, bkpt, udf
        1..0x40 => set(low, middle, 0),
        0x1c00..0x2000 => set(low, middle, signed(!has_bit(half, 9), field(half, 6, 3))),
        0x3000..0x4000 => set(upper, upper, signed(!has_bit(half, 11), byte)),
        0x2800..0x3000 | 0x4200..0x4240 | 0x4280..0x4300 | 0x4500..0x4600 => NOTHING, // comparisons
        0x4400..0x4500 if any_target == PC => go(Flow::IndirectJump),
        0x4400..0x4500 => clobber(&[any_target]),
        0x4600..0x4700 if any_target != PC => set(any_target, any_source, 0),
        0x4778 => go(Flow::Jump(aligned_pc(address))), // bx pc
        0x4600..0x4780 => go(jump_through(module, address, any_source)),
        0x4780..0x4800 => go(Flow::Call),
        0x2000..0x2800 | 0x4800..0x5000 | 0xa000..0xa800 => clobber(&[upper]), // movs, ldr, adr
        0x6000..0x7000 => {
            transfer(is_load, &[low], Address::at(middle, Some((4 * field(half, 6, 5)).into())))
        }
        0x5000..0x5600 | 0x7000..0x7800 | 0x8000..0x8800 => NOTHING, // other stores
        0x9000..0xa000 => transfer(is_load, &[upper], Address::at(SP, Some((4 * byte).into()))),
        0xa800..0xb000 => set(upper, SP, (4 * byte).into()),
        0xb000..0xb100 => set(SP, SP, signed(!has_bit(half, 7), 4 * field(half, 0, 7))),
        _ if half & 0xf500 == 0xb100 => {
            go(Flow::Branch(target((field(half, 9, 1) << 5 | field(half, 3, 5)).into()))) // cbz
        }
        0xb400..0xb600 => multiple(0xe92d_0000 | field(half, 8, 1) << LR | byte), // push
        0xbc00..0xbe00 => multiple(0xe8bd_0000 | field(half, 8, 1) << PC | byte), // pop
        0xb600..0xb900 | 0xbf00..0xc000 => NOTHING,
        0xc000..0xd000 => {
            let moves_base = !(is_load && has_bit(byte, upper.into()));
            let flags = u32::from(moves_base) << 21 | u32::from(is_load) << 20;
            multiple(0xe880_0000 | flags | u32::from(upper) << 16 | byte)
        }
        0xd000..0xde00 => go(Flow::Branch(target(sign_extended(half, 8)))),
        0xdf00..0xe000 => clobber(&[0]), // svc
        0xe000.. => go(Flow::Jump(target(sign_extended(half, 11)))),
        _ => clobber(&[low]),
    }
}

/// A jump through a register is a tail call if the link register has just been popped, or if it ends
/// a linker's veneer.
fn jump_through(module: &Module, address: u64, target: RegisterNumber) -> Flow {
    let word = |back| word_at(module, address.wrapping_sub(back)).unwrap_or(0);
    let pops_lr = |word: u32| word & 0xffff_c000 == 0xe8bd_4000 || word == 0xf85d_eb04;
    // add ip, pc; or movt ip
    let ends_veneer =
        target == IP && (word(2) >> 16 == 0x44fc || word(4) & 0xfbf0_8f00 == 0xf2c0_0c00);
    match target == LR || [4, 6, 8].map(word).into_iter().any(pops_lr) || ends_veneer {
        true => Flow::Return,
        false => Flow::IndirectJump,
    }
}

fn wide(module: &Module, address: u64, word: u32) -> Operation {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let [base, first, second, last] = [16, 12, 8, 0].map(|lowest| register(word, lowest));
    let is_load = has_bit(word, 20);
    match word >> 24 {
        0xe8 | 0xe9 if !has_bit(word, 22) => multiple(word),
        // Any case of a `switch` will do. `tbb` and `tbh` are followed by an offset for each.
        0xe8 if is(0xffff_ffe0, 0xe8df_f000) => {
            let table = address.wrapping_add(4);
            let offset = half_at(module, table).map(|it| field(it, 0, 8 << field(word, 4, 1)));
            go(offset.map_or(Flow::Trap, |it| Flow::Jump(table.wrapping_add(2 * u64::from(it)))))
        }
        0xe8 if is(0xfff0_ffe0, 0xe8d0_f000) => go(Flow::IndirectJump),
        0xe8 if !has_bit(word, 21) && is_load => clobber(&[first, second]), // ldrex
        0xe8 if !has_bit(word, 21) => clobber(&[if has_bit(word, 23) { last } else { second }]), // strex
        0xe8 | 0xe9 => {
            let offset = Some(signed(has_bit(word, 23), 4 * field(word, 0, 8)));
            let address = Address::indexed(base, offset, has_bit(word, 24), has_bit(word, 21));
            transfer(is_load, &[first, second], address)
        }
        0xea if is(0xffef_70f0, 0xea4f_0000) => set(second, last, 0), // mov.w
        0xef | 0xff => NOTHING,                                       // vectors
        0xec..=0xee | 0xfc..=0xfe => coprocessor(word),
        0xf0..=0xf7 if has_bit(word, 15) => branch_or_control(address, word),
        0xf0..=0xf7 => with_constant(word),
        0xf9 if !is_load => vector_transfer(word),
        0xf8 | 0xf9 => load_or_store(word),
        0xfb if has_bit(word, 23) => clobber(&[first, second]), // umull
        _ => clobber(&[second]),
    }
}

fn with_constant(word: u32) -> Operation {
    let (target, source) = (register(word, 8), register(word, 16));
    let bits = field(word, 26, 1) << 11 | field(word, 12, 3) << 8 | field(word, 0, 8);
    let expanded = match bits >> 8 {
        pattern @ 0..4 => {
            (bits & 0xff) * [1, 0x0001_0001, 0x0100_0100, 0x0101_0101][pattern as usize]
        }
        _ => (0x80 | bits & 0x7f).rotate_right(bits >> 7),
    };
    match field(word, 20, 6) {
        0x10 | 0x11 => set(target, source, expanded.into()), // add.w
        0x1a | 0x1b => set(target, source, signed(false, expanded)), // sub.w
        0x20 => set(target, source, bits.into()),            // addw
        0x2a => set(target, source, signed(false, bits)),    // subw
        _ => clobber(&[target]),
    }
}

fn load_or_store(word: u32) -> Operation {
    let (base, target, is_whole) =
        (register(word, 16), register(word, 12), field(word, 21, 2) == 2);
    let address = if base == PC || has_bit(word, 23) {
        Address::at(base, Some(field(word, 0, 12).into()))
    } else if has_bit(word, 11) {
        let offset = Some(signed(has_bit(word, 9), field(word, 0, 8)));
        Address::indexed(base, offset, has_bit(word, 10), has_bit(word, 8))
    } else {
        Address::at(base, None)
    };
    match (is_whole, target) {
        (false, PC) => NOTHING, // pld
        (false, _) => transfer(has_bit(word, 20), &[target], address.of_part()),
        (true, _) => transfer(has_bit(word, 20), &[target], address),
    }
}

fn branch_or_control(address: u64, word: u32) -> Operation {
    match word & 0x5000 {
        0x4000.. => go(Flow::Call),
        0x1000 => go(Flow::Jump(address.wrapping_add_signed(4 + far_offset(word)))),
        _ if field(word, 23, 3) != 7 => {
            let upper = field(word, 26, 1) << 2 | field(word, 11, 1) << 1 | field(word, 13, 1);
            let halfwords = upper << 17 | field(word, 16, 6) << 11 | field(word, 0, 11);
            go(Flow::Branch(address.wrapping_add_signed(4 + 2 * sign_extended(halfwords, 20))))
        }
        _ if word >> 20 == 0xf7f => go(Flow::Trap), // udf.w
        _ if word >> 20 == 0xf3e => clobber(&[register(word, 8)]), // mrs
        _ => NOTHING,
    }
}

/// The offset in `b.w`, `bl` or `blx`.
fn far_offset(word: u32) -> i64 {
    let sign = field(word, 26, 1);
    let [first, second] = [13, 11].map(|bit| u32::from(field(word, bit, 1) == sign));
    let upper = sign << 2 | first << 1 | second;
    2 * sign_extended(upper << 21 | field(word, 16, 10) << 11 | field(word, 0, 11), 24)
}

/// Where the instruction at `address` leads, if it is a direct call.
pub fn call_target(module: &Module, address: u64) -> Option<u64> {
    let word = word_at(module, address).filter(|word| word & 0xf800_c000 == 0xf000_c000)?;
    let start = if has_bit(word, 12) { address.wrapping_add(4) } else { aligned_pc(address) };
    Some(start.wrapping_add_signed(far_offset(word)))
}

pub fn is_indirect_call(module: &Module, address: u64) -> bool {
    half_at(module, address).is_some_and(|half| half & 0xff87 == 0x4780)
}

pub fn pushes_lr(module: &Module, address: u64) -> bool {
    word_at(module, address).is_some_and(|word| {
        word >> 24 == 0xb5 || word & 0xffff_e000 == 0xe92d_4000 || word == 0xf84d_ed04
    })
}
