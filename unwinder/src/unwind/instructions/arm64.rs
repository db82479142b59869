//! arm64's instructions.

use super::effect::{Effect, Flow, Instruction, RegisterNumber};
use crate::module::Module;

const FP: RegisterNumber = 29;
const LR: RegisterNumber = 30;
/// Some instructions take this number for the stack pointer, and the others for zero.
const SP: RegisterNumber = 31;

/// `stp x16, x30, [sp, #-16]!`, which starts the head of a PLT, and `br x17`, which ends each stub.
const PLT_PUSH: u32 = 0xa9bf_7bf0;
const PLT_JUMP: u32 = 0xd61f_0220;

/// An instruction's 32 bits.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn field(self, lowest: u32, bits: u32) -> u32 {
        self.0 >> lowest & ((1 << bits) - 1)
    }

    fn signed_field(self, lowest: u32, bits: u32) -> i64 {
        i64::from((self.0 << (32 - lowest - bits)) as i32 >> (32 - bits))
    }

    fn has_bit(self, bit: u32) -> bool {
        self.field(bit, 1) == 1
    }

    fn register(self, lowest: u32) -> RegisterNumber {
        self.field(lowest, 5) as RegisterNumber
    }

    fn is_direct_call(self) -> bool {
        self.is(0xfc00_0000, 0x9400_0000)
    }

    /// `blr`, with or without pointer authentication.
    fn is_indirect_call(self) -> bool {
        self.is(0xfeff_0000, 0xd63f_0000)
    }
}

fn word_at(module: &Module, address: u64) -> Option<Word> {
    Some(Word(u32::from_le_bytes(*module.bytes_at(address).first_chunk()?)))
}

pub fn decode(module: &Module, address: u64) -> Option<Instruction> {
    let word = word_at(module, address)?;
    // A `switch` may jump through x17 too. A PLT stub has an `add x16, x16, #N` just before.
    let is_in_plt = || {
        let mut before =
            [4, 8].into_iter().filter_map(|back| word_at(module, address.wrapping_sub(back)));
        before.any(|word| word.is(0xffc0_03ff, 0x9100_0210))
    };
    let target = |lowest, bits| address.wrapping_add_signed(4 * word.signed_field(lowest, bits));
    let flow = match word.0 {
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Flow::Return, // ret, retaa, retab
        PLT_JUMP if is_in_plt() => Flow::Return,
        _ if word.is_direct_call() || word.is_indirect_call() => Flow::Call,
        _ if word.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)), // b
        _ if word.is(0xff00_0000, 0x5400_0000) => Flow::Branch(target(5, 19)), // b.cond
        _ if word.is(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19)), // cbz, cbnz
        _ if word.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)), // tbz, tbnz
        _ if word.is(0xfe00_0000, 0xd600_0000) => Flow::IndirectJump,
        _ if word.is(0xffe0_0000, 0xd420_0000) || word.is(0xffff_0000, 0) => Flow::Trap, // brk, udf
        _ => Flow::Next,
    };
    let effects = if flow == Flow::Next { effects(word) } else { Vec::new() };
    Some(Instruction { length: 4, flow, effects, otherwise: None })
}

fn effects(word: Word) -> Vec<Effect> {
    let (target, source) = (word.register(0), word.register(5));
    let constant = i64::from(word.field(10, 12)) << (12 * word.field(22, 1));
    // `add`, `sub` and the logical instructions, in the forms that can write the stack pointer.
    let can_write_sp = word.is(0x3f00_0000, 0x1100_0000)
        || word.is(0x3fe0_0000, 0x0b20_0000)
        || word.is(0x1f80_0000, 0x1200_0000) && word.field(29, 2) != 3
        || word.is(0xffa0_f800, 0x0420_5000); // addvl, addpl
    // Of those for floating point and vectors, only conversions and moves write a general register.
    let writes_vector = word.is(0x0e00_0000, 0x0e00_0000) && !word.is(0x5f20_fc00, 0x1e20_0000);
    match word.0 {
        _ if word.is(0xff80_0000, 0x9100_0000) => vec![Effect::Set(target, (source, constant))],
        _ if word.is(0xff80_0000, 0xd100_0000) => vec![Effect::Set(target, (source, -constant))],
        _ if word.is(0x0a00_0000, 0x0800_0000) => load_or_store(word),
        _ if target == SP && !can_write_sp || writes_vector => Vec::new(),
        _ if word.is(0xffe0_ffe0, 0xaa00_03e0) && word.register(16) != SP => {
            vec![Effect::Set(target, (word.register(16), 0))] // mov
        }
        _ => vec![Effect::Clobber(target)],
    }
}

/// Whole registers are followed if they move to or from a base register plus a constant.
fn load_or_store(word: Word) -> Vec<Effect> {
    let (base, size, is_vector) = (word.register(5), word.field(30, 2), word.has_bit(26));
    let is_pair = word.is(0x3800_0000, 0x2800_0000);
    // The offset, and whether the base moves by it: before the access, or after it.
    let (offset, is_written_back, is_post_indexed) = if is_pair {
        let scale = 2 + if is_vector { size } else { size / 2 };
        (Some(word.signed_field(15, 7) << scale), word.has_bit(23), word.field(23, 2) == 1)
    } else if word.is(0x3b00_0000, 0x3900_0000) {
        (Some(i64::from(word.field(10, 12)) << size), false, false)
    } else if word.is(0x3b20_0000, 0x3800_0000) {
        (Some(word.signed_field(12, 9)), word.has_bit(10), word.field(10, 2) == 1)
    } else {
        (None, false, false)
    };
    let is_whole = if is_pair { size == 2 } else { size == 3 && !word.has_bit(23) };
    let is_load = word.has_bit(22) || !is_pair && (word.has_bit(23) || offset.is_none());
    let registers = [Some(word.register(0)), is_pair.then(|| word.register(10))];
    let mut effects = Vec::new();
    for (register, position) in registers.into_iter().flatten().zip([0, 8]) {
        let slot = offset.map(|it| (base, if is_post_indexed { 0 } else { it } + position));
        effects.extend(match slot.filter(|_| is_whole) {
            _ if is_vector || register == SP => None,
            Some(slot) if is_load => Some(Effect::Load(register, slot)),
            Some(slot) => Some(Effect::Store(Some(register), slot)),
            None => is_load.then_some(Effect::Clobber(register)),
        });
    }
    // A pair is loaded at once, so a register that is also the base must come last.
    if word.register(0) == base {
        effects.reverse();
    }
    effects.extend(offset.filter(|_| is_written_back).map(|it| Effect::Set(base, (base, it))));
    effects
}

/// Whether `code` starts with `stp x29, x30, [sp, #-N]!`.
pub fn starts_prologue(code: &[u8]) -> bool {
    let pattern = 0xa9a0_0000 | u32::from(LR) << 10 | u32::from(SP) << 5 | u32::from(FP);
    code.first_chunk()
        .is_some_and(|bytes| Word(u32::from_le_bytes(*bytes)).is(0xffe0_7fff, pattern))
}

/// Where the call before `return_address` leads, if it is a direct one.
pub fn call_target(module: &Module, return_address: u64) -> Option<u64> {
    let address = return_address.wrapping_sub(4);
    let word = word_at(module, address).filter(|word| word.is_direct_call())?;
    Some(address.wrapping_add_signed(4 * word.signed_field(0, 26)))
}

pub fn follows_indirect_call(module: &Module, return_address: u64) -> bool {
    word_at(module, return_address.wrapping_sub(4)).is_some_and(Word::is_indirect_call)
}

/// Whether the code at `pc` makes the system call `exit` at once.
pub fn exits_thread(module: &Module, pc: u64) -> bool {
    let word = |index: u64| word_at(module, pc.wrapping_add(4 * index)).map(|word| word.0);
    // `mov x8, #93` and `svc #0`
    (0..3).any(|index| [word(index), word(index + 1)] == [Some(0xd280_0ba8), Some(0xd400_0001)])
}

/// If `pc` is in the head of a PLT, on the way to the dynamic linker: how many bytes have been pushed.
/// The head is its push, three instructions that find the target, and the jump.
pub fn pushed_in_plt(module: &Module, pc: u64) -> Option<i64> {
    let is = |address: u64, word: u32| word_at(module, address).is_some_and(|it| it.0 == word);
    let is_head = |start: u64| is(start, PLT_PUSH) && is(start.wrapping_add(16), PLT_JUMP);
    let position = (0..5).find(|back| is_head(pc.wrapping_sub(4 * back)))?;
    Some(if position == 0 { 0 } else { 16 })
}
