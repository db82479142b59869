//! What one instruction does, as far as unwinding cares. It is the same for all architectures.

/// A register's DWARF number.
pub type RegisterNumber = u8;

/// The value of a register, plus a number.
pub type Operand = (RegisterNumber, i64);

pub struct Instruction {
    pub length: u64,
    pub flow: Flow,
    /// In the order in which they happen.
    pub effects: Vec<Effect>,
    /// If it has a condition: where execution goes on if that fails, without the effects.
    pub otherwise: Option<u64>,
}

/// Where execution goes on.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Next,
    /// It comes back to the next instruction, unless the function that it calls never returns.
    Call,
    Jump(u64),
    /// There, or at the next instruction.
    Branch(u64),
    /// At an address that is in a register or in a table: a `switch`, or a tail call.
    IndirectJump,
    /// At the return address, at once or after a tail call through the PLT.
    Return,
    /// Nowhere: it traps.
    Trap,
}

#[derive(Clone, Copy)]
pub enum Effect {
    Set(RegisterNumber, Operand),
    Load(RegisterNumber, Operand),
    /// It writes a register, or else something unknown, to the address.
    Store(Option<RegisterNumber>, Operand),
    /// It gives the register a value that is not followed.
    Clobber(RegisterNumber),
}
