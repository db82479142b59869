//! BPF's instructions, as far as our programs need them. All arithmetic is 64-bit.

use std::os::fd::{AsRawFd, BorrowedFd};

use crate::sys::bpf::Cell;

/// R0 holds a result, R1 to R5 arguments, and R10 the top of the stack. R6 to R9 survive calls.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    R10,
}

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Number(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Number(number)
    }
}

/// Comparisons are unsigned.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x15,
    Above = 0x25,
    AtLeast = 0x35,
    NotEqual = 0x55,
    Below = 0xa5,
}

#[derive(Default)]
pub struct Assembler {
    code: Vec<u64>,
    labels: Vec<(&'static str, usize)>,
    jumps: Vec<(&'static str, usize)>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, target: u8, source: u8, offset: i16, number: i32) -> &mut Self {
        let low = u32::from(opcode)
            | u32::from(target | source << 4) << 8
            | u32::from(offset as u16) << 16;
        self.code.push(u64::from(low) | u64::from(number as u32) << 32);
        self
    }

    fn binary(&mut self, opcode: u8, target: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(source) => self.emit(opcode | 8, target as u8, source as u8, 0, 0),
            Operand::Number(number) => self.emit(opcode, target as u8, 0, 0, number),
        }
    }

    pub fn set(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(0xb7, target, value.into())
    }

    pub fn add(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(0x07, target, value.into())
    }

    pub fn subtract(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(0x17, target, value.into())
    }

    pub fn and(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(0x57, target, value.into())
    }

    pub fn shift_right(&mut self, target: Register, bits: i32) -> &mut Self {
        self.binary(0x77, target, bits.into())
    }

    pub fn label(&mut self, name: &'static str) -> &mut Self {
        self.labels.push((name, self.code.len()));
        self
    }

    pub fn jump(&mut self, label: &'static str) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.emit(0x05, 0, 0, 0, 0)
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        label: &'static str,
    ) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.binary(condition as u8, left, right.into())
    }

    pub fn map(&mut self, target: Register, map: BorrowedFd<'_>) -> &mut Self {
        const MAP: u8 = 1;
        self.emit(0x18, target as u8, MAP, 0, map.as_raw_fd()).emit(0, 0, 0, 0, 0)
    }

    pub fn load(&mut self, target: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(0x79, target as u8, base as u8, offset, 0)
    }

    pub fn store(&mut self, base: Register, offset: i16, source: Register) -> &mut Self {
        self.emit(0x7b, base as u8, source as u8, offset, 0)
    }

    pub fn address_of(&mut self, target: Register, cell: &Cell) -> &mut Self {
        const MAP_VALUE: u8 = 2;
        self.emit(0x18, target as u8, MAP_VALUE, 0, cell.fd.as_raw_fd()).emit(0, 0, 0, 0, 0)
    }

    pub fn call(&mut self, helper: i32) -> &mut Self {
        self.emit(0x85, 0, 0, 0, helper)
    }

    /// Ends the program, with `result`.
    pub fn finish(&mut self, result: i32) -> Vec<u64> {
        self.set(Register::R0, result).emit(0x95, 0, 0, 0, 0);
        for &(name, from) in &self.jumps {
            // The kernel refuses the jump to itself that a missing label makes.
            let to = self.labels.iter().find(|label| label.0 == name).map_or(from, |label| label.1);
            self.code[from] |= u64::from(to.wrapping_sub(from + 1) as u16) << 16;
        }
        std::mem::take(&mut self.code)
    }
}
