//! The operations that ARM code and Thumb code share. Some have the same bits in both.

use super::super::effect::{Effect, Flow, RegisterNumber};

pub const IP: RegisterNumber = 12;
pub const SP: RegisterNumber = 13;
pub const LR: RegisterNumber = 14;
pub const PC: RegisterNumber = 15;

pub type Operation = (Flow, Vec<Effect>);

pub const NOTHING: Operation = (Flow::Next, Vec::new());

pub fn field(word: u32, lowest: u32, bits: u32) -> u32 {
    word >> lowest & ((1 << bits) - 1)
}

pub fn has_bit(word: u32, bit: u32) -> bool {
    field(word, bit, 1) == 1
}

pub fn register(word: u32, lowest: u32) -> RegisterNumber {
    field(word, lowest, 4) as RegisterNumber
}

pub fn sign_extended(value: u32, bits: u32) -> i64 {
    i64::from((value << (32 - bits)) as i32 >> (32 - bits))
}

pub fn signed(is_added: bool, amount: u32) -> i64 {
    if is_added { i64::from(amount) } else { -i64::from(amount) }
}

pub fn go(flow: Flow) -> Operation {
    (flow, Vec::new())
}

/// Where `pc` is no jump's target, its number means that nothing is written.
pub fn clobber(registers: &[RegisterNumber]) -> Operation {
    (Flow::Next, registers.iter().filter(|&&it| it != PC).map(|&it| Effect::Clobber(it)).collect())
}

pub fn set(target: RegisterNumber, source: RegisterNumber, addend: i64) -> Operation {
    if target == PC || source == PC {
        return clobber(&[target]);
    }
    (Flow::Next, vec![Effect::Set(target, (source, addend as i32 as i64))])
}

/// How a load or a store finds its address.
#[derive(Clone, Copy)]
pub struct Address {
    base: RegisterNumber,
    /// That of the first register, if it is a constant.
    offset: Option<i64>,
    write_back: Option<Effect>,
}

impl Address {
    pub fn at(base: RegisterNumber, offset: Option<i64>) -> Self {
        Self::indexed(base, offset, true, false)
    }

    /// The `offset` is added before the access, or else after it. The base may keep the sum.
    pub fn indexed(
        base: RegisterNumber,
        offset: Option<i64>,
        is_added_before: bool,
        keeps_sum: bool,
    ) -> Self {
        let sum = offset.map_or(Effect::Clobber(base), |it| Effect::Set(base, (base, it)));
        let offset = if is_added_before { offset } else { Some(0) };
        Self { base, offset, write_back: keeps_sum.then_some(sum) }
    }

    /// For a part of a word, whose value is not followed.
    pub fn of_part(self) -> Self {
        Self { offset: None, ..self }
    }
}

/// Loads or stores `registers` at consecutive words. To pop `pc` is to pop `lr` and return.
pub fn transfer(is_load: bool, registers: &[RegisterNumber], address: Address) -> Operation {
    let Address { base, offset, write_back } = address;
    let flow = match is_load && registers.contains(&PC) {
        true if base == SP => Flow::Return,
        true => Flow::IndirectJump,
        false => Flow::Next,
    };
    let effects = registers.iter().zip(0..).filter_map(|(&register, index)| {
        let slot = offset.filter(|_| base != PC).map(|it| (base, it + 4 * index));
        let target = if register == PC { LR } else { register };
        match slot {
            Some(slot) if is_load => Some(Effect::Load(target, slot)),
            Some(slot) => Some(Effect::Store((register != PC).then_some(register), slot)),
            None => is_load.then_some(Effect::Clobber(target)),
        }
    });
    let mut effects: Vec<_> = effects.collect();
    // All are loaded at once, so a register that is also the base must come last.
    effects.sort_by_key(|it| matches!(*it, Effect::Load(target, _) if target == base));
    effects.extend(write_back);
    (flow, effects)
}

/// `ldm`, `stm`, `push` and `pop`, as both sets encode them in 32 bits.
pub fn multiple(word: u32) -> Operation {
    let registers: Vec<_> = (0..16).filter(|&it| has_bit(word, it.into())).collect();
    let (base, size, is_up) = (register(word, 16), 4 * registers.len() as u32, has_bit(word, 23));
    let first = match (is_up, has_bit(word, 24)) {
        (true, is_before) => 4 * i64::from(is_before),
        (false, is_before) => 4 * i64::from(!is_before) - i64::from(size),
    };
    let write_back = has_bit(word, 21).then_some(Effect::Set(base, (base, signed(is_up, size))));
    transfer(has_bit(word, 20), &registers, Address { base, offset: Some(first), write_back })
}

/// The instructions for floating point, `vpush` and `vpop` among them, and for other coprocessors.
pub fn coprocessor(word: u32) -> Operation {
    let (base, target) = (register(word, 16), register(word, 12));
    match word & 0x0ff0_0000 {
        0x0c50_0000 => clobber(&[base, target]), // mrrc
        ..0x0e00_0000 if has_bit(word, 21) => {
            set(base, base, signed(has_bit(word, 23), 4 * field(word, 0, 8)))
        }
        0x0e00_0000.. if has_bit(word, 20) && has_bit(word, 4) => clobber(&[target]), // mrc
        _ => NOTHING,
    }
}

/// `vld1` to `vst4`, which may move their base.
pub fn vector_transfer(word: u32) -> Operation {
    if register(word, 0) == PC { NOTHING } else { clobber(&[register(word, 16)]) }
}
