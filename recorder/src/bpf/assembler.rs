//! An assembler for the BPF instructions that our programs need. All operations are on 64 bits.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

// The parts of an opcode, from <linux/bpf.h>.
const BPF_LD: u8 = 0x00;
const BPF_LDX: u8 = 0x01;
const BPF_STX: u8 = 0x03;
const BPF_JMP: u8 = 0x05;
const BPF_ALU64: u8 = 0x07;
const BPF_X: u8 = 0x08;
const BPF_DW: u8 = 0x18;
const BPF_IMM: u8 = 0x00;
const BPF_MEM: u8 = 0x60;
const BPF_ADD: u8 = 0x00;
const BPF_SUB: u8 = 0x10;
const BPF_MUL: u8 = 0x20;
const BPF_AND: u8 = 0x50;
const BPF_RSH: u8 = 0x70;
const BPF_MOD: u8 = 0x90;
const BPF_MOV: u8 = 0xb0;
const BPF_JA: u8 = 0x00;
const BPF_CALL: u8 = 0x80;
const BPF_EXIT: u8 = 0x90;

// As the source register of a 64-bit load, these say that its immediate is the descriptor of a map.
const BPF_PSEUDO_MAP_FD: u8 = 1;
const BPF_PSEUDO_MAP_VALUE: u8 = 2;

/// The kernel's helper functions: `RingbufQuery` is `bpf_ringbuf_query` in `bpf-helpers(7)`.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    KtimeGetNs = 5,
    GetSmpProcessorId = 8,
    TailCall = 12,
    GetCurrentPidTgid = 14,
    GetCurrentTask = 35,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    RingbufOutput = 130,
    RingbufReserve = 131,
    RingbufSubmit = 132,
    RingbufDiscard = 133,
    RingbufQuery = 134,
    GetCurrentTaskBtf = 158,
    Snprintf = 165,
    TaskPtRegs = 175,
}

/// R0 holds a result, R1 to R5 arguments, and R10 the frame pointer. R6 to R9 survive calls.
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
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Immediate(number)
    }
}

/// The unsigned comparisons.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,    // BPF_JEQ
    Above = 0x20,    // BPF_JGT
    AtLeast = 0x30,  // BPF_JGE
    NotEqual = 0x50, // BPF_JNE
    Below = 0xa0,    // BPF_JLT
}

#[derive(Default)]
pub struct Assembler {
    code: Vec<u64>,
    /// Each label, with the index of the instruction that it stands before.
    labels: Vec<(&'static str, usize)>,
    /// Each jump's label, with the index of the jump.
    jumps: Vec<(&'static str, usize)>,
}

impl Assembler {
    /// Appends a `struct bpf_insn`.
    fn emit(&mut self, opcode: u8, dst: u8, src: u8, offset: i16, immediate: i32) -> &mut Self {
        let low =
            u32::from(opcode) | u32::from(dst | src << 4) << 8 | u32::from(offset as u16) << 16;
        self.code.push(u64::from(low) | u64::from(immediate as u32) << 32);
        self
    }

    fn binary(&mut self, opcode: u8, dst: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(src) => self.emit(opcode | BPF_X, dst as u8, src as u8, 0, 0),
            Operand::Immediate(number) => self.emit(opcode, dst as u8, 0, 0, number),
        }
    }

    pub fn mov(&mut self, dst: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_MOV, dst, value.into())
    }

    pub fn add(&mut self, dst: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_ADD, dst, value.into())
    }

    pub fn sub(&mut self, dst: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_SUB, dst, value.into())
    }

    pub fn mul(&mut self, dst: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_MUL, dst, value.into())
    }

    pub fn modulo(&mut self, dst: Register, divisor: i32) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_MOD, dst, divisor.into())
    }

    pub fn and(&mut self, dst: Register, value: impl Into<Operand>) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_AND, dst, value.into())
    }

    /// `dst >>= bits`
    pub fn rsh(&mut self, dst: Register, bits: i32) -> &mut Self {
        self.binary(BPF_ALU64 | BPF_RSH, dst, bits.into())
    }

    pub fn label(&mut self, name: &'static str) -> &mut Self {
        self.labels.push((name, self.code.len()));
        self
    }

    pub fn jump(&mut self, label: &'static str) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.emit(BPF_JMP | BPF_JA, 0, 0, 0, 0)
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        label: &'static str,
    ) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.binary(BPF_JMP | condition as u8, left, right.into())
    }

    /// `dst = *(u64 *)(base + offset)`
    pub fn load(&mut self, dst: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(BPF_LDX | BPF_MEM | BPF_DW, dst as u8, base as u8, offset, 0)
    }

    /// `*(u64 *)(base + offset) = src`
    pub fn store(&mut self, base: Register, offset: i16, src: Register) -> &mut Self {
        self.emit(BPF_STX | BPF_MEM | BPF_DW, base as u8, src as u8, offset, 0)
    }

    /// `dst = &map`
    pub fn map(&mut self, dst: Register, map: BorrowedFd<'_>) -> &mut Self {
        self.load_pseudo(dst, BPF_PSEUDO_MAP_FD, map)
    }

    /// `dst = &global`, for a [`Global`](crate::sys::bpf::Global)
    pub fn address_of(&mut self, dst: Register, global: impl AsFd) -> &mut Self {
        self.load_pseudo(dst, BPF_PSEUDO_MAP_VALUE, global.as_fd())
    }

    /// A 64-bit immediate takes two instructions.
    fn load_pseudo(&mut self, dst: Register, kind: u8, map: BorrowedFd<'_>) -> &mut Self {
        self.emit(BPF_LD | BPF_IMM | BPF_DW, dst as u8, kind, 0, map.as_raw_fd())
            .emit(0, 0, 0, 0, 0)
    }

    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper as i32)
    }

    /// Ends the program with `return result;`, and resolves its jumps.
    pub fn finish(&mut self, result: i32) -> Vec<u64> {
        self.mov(Register::R0, result).emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
        for &(name, from) in &self.jumps {
            // A missing label makes a jump to itself, which the verifier refuses.
            let to = self.labels.iter().find(|label| label.0 == name).map_or(from, |label| label.1);
            self.code[from] |= u64::from(to.wrapping_sub(from + 1) as u16) << 16;
        }
        std::mem::take(&mut self.code)
    }
}
