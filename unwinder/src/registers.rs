//! The registers of one frame. They go by their DWARF numbers.

use gimli::{AArch64, Arm, Register, X86, X86_64};
use ringtap_proto::Arch;
use ringtap_proto::record::UserState;

use crate::isa::Isa;

/// The user registers to sample, as `perf_event_attr.sample_regs_user`: all general ones, and pc.
pub fn register_mask(arch: Arch) -> u64 {
    let abi = Abi::of(arch);
    abi.perf_numbers.iter().fold(1 << abi.perf_pc, |mask, number| mask | 1 << number)
}

/// A data address without its top byte. arm64 ignores that byte, and programs keep tags in it.
#[inline]
pub fn untagged(address: u64) -> u64 {
    address & u64::MAX >> 8
}

/// The roles of an architecture's registers.
pub struct Abi {
    pub isa: Isa,
    pub sp: Register,
    pub fp: Register,
    /// The link register, if a call leaves its return address in one.
    pub lr: Option<Register>,
    /// The number by which DWARF expressions read the program counter.
    pc: Register,
    /// A bit for each callee-saved register, other than `sp` and `fp`.
    callee_saved: u32,
    /// perf's number for each DWARF register.
    perf_numbers: &'static [u32],
    pub perf_pc: u32,
}

impl Abi {
    #[inline]
    pub fn of(isa: impl Into<Isa>) -> &'static Self {
        match isa.into() {
            Isa::X86_64 => &Self {
                isa: Isa::X86_64,
                sp: X86_64::RSP,
                fp: X86_64::RBP,
                lr: None,
                pc: X86_64::RA,
                callee_saved: 1 << 3 | 0xf << 12,
                perf_numbers: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23],
                perf_pc: 8,
            },
            Isa::Arm64 => &Self {
                isa: Isa::Arm64,
                sp: AArch64::SP,
                fp: AArch64::X29,
                lr: Some(AArch64::X30),
                pc: AArch64::PC,
                callee_saved: 0x3ff << 19,
                perf_numbers: &[
                    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                    22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
                ],
                perf_pc: 32,
            },
            Isa::X86 => &Self {
                isa: Isa::X86,
                sp: X86::ESP,
                fp: X86::EBP,
                lr: None,
                pc: X86::RA,
                callee_saved: 1 << 3 | 3 << 6,
                perf_numbers: &[0, 2, 3, 1, 7, 6, 4, 5],
                perf_pc: 8,
            },
            // Thumb code has its frame pointer in r7.
            Isa::Arm => &Self {
                isa: Isa::Arm,
                sp: Arm::SP,
                fp: Arm::R11,
                lr: Some(Arm::LR),
                pc: Arm::PC,
                callee_saved: 0x7f << 4,
                perf_numbers: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14],
                perf_pc: 32,
            },
        }
    }

    /// The registers that a function must restore, other than the stack pointer.
    pub fn callee_saved(&self) -> impl Iterator<Item = Register> {
        let registers = (0..32).map(Register);
        registers.filter(|&it| it == self.fp || self.callee_saved >> it.0 & 1 == 1)
    }

    pub fn perf_number(&self, register: Register) -> Option<u32> {
        self.perf_numbers.get(usize::from(register.0)).copied()
    }

    #[inline]
    fn sampled(&self, register: Register, user: &UserState<'_>) -> Option<u64> {
        Some(user.register(self.perf_number(register)?)? & self.isa.word_mask())
    }

    /// A 32-bit ARM kernel has the program counter under its own number, and arm64's under arm64's.
    #[inline]
    fn sampled_pc(&self, user: &UserState<'_>) -> Option<u64> {
        let on_arm = || user.register(Arm::PC.0.into()).filter(|_| self.isa == Isa::Arm);
        user.register(self.perf_pc).or_else(on_arm)
    }
}

/// The few registers that lead from an ordinary frame to its caller. One that is not known is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwindRegs {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    /// Whether `pc` is an instruction that was about to run, rather than a return address.
    pub is_interrupted: bool,
    /// If not, `sp` is only a lower bound. That is so after a frame-pointer step on arm64, where
    /// the frame record may lie anywhere in its frame.
    pub is_sp_exact: bool,
    /// Whether `pc` is a return address that had the Thumb bit.
    pub is_thumb: bool,
}

impl UnwindRegs {
    /// Those of a sample's innermost user frame.
    pub fn sampled(arch: Arch, user: &UserState<'_>) -> Self {
        let abi = Abi::of(Isa::of_sample(arch, user));
        let value = |register: Register| abi.sampled(register, user).unwrap_or(0);
        Self {
            pc: abi.sampled_pc(user).unwrap_or(0),
            sp: value(abi.sp),
            fp: value(abi.fp),
            lr: abi.lr.map_or(0, value),
            is_interrupted: true,
            is_sp_exact: true,
            is_thumb: false,
        }
    }

    /// Those of a frame that has made a call, and will go on at the return address `pc`.
    #[inline]
    pub fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, lr: 0, is_interrupted: false, is_sp_exact: true, is_thumb: false }
    }

    /// The same, without the bits of `pc` that are outside `pc_mask`: a signature, or the Thumb bit.
    pub fn with_plain_pc(self, isa: Isa, pc_mask: u64) -> Self {
        Self { pc: self.pc & pc_mask, is_thumb: self.pc & isa.thumb_bit() != 0, ..self }
    }

    /// `pc`, with the Thumb bit if it had that.
    pub fn return_address(&self) -> u64 {
        self.pc | u64::from(self.is_thumb)
    }

    /// Whether they are like those of [`Self::caller`].
    #[inline]
    pub fn is_plain_caller(&self) -> bool {
        !self.is_interrupted && self.is_sp_exact && self.lr == 0
    }

    /// An address within the instruction that the frame is executing. For a caller, that is its call.
    #[inline]
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub((!self.is_interrupted).into())
    }
}

/// A frame's [`UnwindRegs`] and, in a walk that tracks all registers, the others.
#[derive(Clone)]
pub struct RegisterFile {
    pub abi: &'static Abi,
    pub regs: UnwindRegs,
    others: Option<Box<OtherRegisters>>,
}

#[derive(Clone, Default)]
struct OtherRegisters {
    values: [u64; 32],
    /// A bit for each value that is certain. Another is the last that the register was known to have.
    known: u32,
}

impl RegisterFile {
    /// For a walk that tracks only the [`UnwindRegs`].
    pub fn minimal(isa: impl Into<Isa>, regs: UnwindRegs) -> Self {
        Self { abi: Abi::of(isa), regs, others: None }
    }

    /// For a walk that tracks all registers, starting with those of a sample.
    pub fn complete(arch: Arch, user: &UserState<'_>) -> Self {
        let (isa, regs) = (Isa::of_sample(arch, user), UnwindRegs::sampled(arch, user));
        let mut file = Self::minimal(isa, regs).tracking_all();
        for register in (0..file.abi.perf_numbers.len() as u16).map(Register) {
            file.set(register, file.abi.sampled(register, user));
        }
        file
    }

    /// The same, for a walk that tracks each other register from the first frame that has saved it.
    pub fn tracking_all(self) -> Self {
        Self { others: Some(self.others.unwrap_or_default()), ..self }
    }

    #[inline]
    pub fn tracks_all(&self) -> bool {
        self.others.is_some()
    }

    pub fn tracks(&self, register: Register) -> bool {
        let abi = self.abi;
        self.tracks_all() || register == abi.sp || register == abi.fp || Some(register) == abi.lr
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        match register {
            _ if register == self.abi.sp => self.regs.is_sp_exact.then_some(self.regs.sp),
            _ if register == self.abi.fp => Some(self.regs.fp),
            _ if register == self.abi.pc => Some(self.regs.pc),
            _ if Some(register) == self.abi.lr => Some(self.regs.lr),
            Register(number) => {
                let others = self.others.as_ref()?;
                let value = *others.values.get(usize::from(number))?;
                (others.known >> number & 1 == 1).then_some(value)
            }
        }
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        match (register, &mut self.others) {
            _ if register == self.abi.sp => self.regs.sp = value.unwrap_or(self.regs.sp),
            _ if register == self.abi.fp => self.regs.fp = value.unwrap_or(0),
            _ if Some(register) == self.abi.lr => self.regs.lr = value.unwrap_or(0),
            (Register(number @ ..32), Some(others)) => {
                others.values[usize::from(number)] = value.unwrap_or(0);
                others.known = others.known & !(1 << number) | u32::from(value.is_some()) << number;
            }
            _ => {}
        }
    }

    /// The caller's registers, if this frame has not touched any callee-saved one.
    pub fn caller_with_callee_saved(&self, regs: UnwindRegs) -> Self {
        self.caller(regs, self.abi.callee_saved)
    }

    /// The caller's registers, if nothing is known of what this frame did to the others.
    #[inline]
    pub fn caller_with_unknown(&self, regs: UnwindRegs) -> Self {
        self.caller(regs, 0)
    }

    #[inline]
    fn caller(&self, regs: UnwindRegs, still_known: u32) -> Self {
        let mut others = self.others.clone();
        if let Some(others) = &mut others {
            others.known &= still_known;
        }
        Self { abi: self.abi, regs, others }
    }

    /// Assumes that each callee-saved register still has the last value that it was known to have.
    /// A value that points into the frames that have been unwound is certainly a callee's, and
    /// stays unknown.
    pub fn assume_callee_saved_unchanged(&mut self) {
        const LARGEST_FRAMES: u64 = 1 << 20;
        let Some(others) = &mut self.others else { return };
        for (number, &value) in others.values.iter().enumerate() {
            let distance_below_sp = self.regs.sp.wrapping_sub(untagged(value));
            if !(1..LARGEST_FRAMES).contains(&distance_below_sp) {
                others.known |= self.abi.callee_saved & 1 << number;
            }
        }
    }
}
