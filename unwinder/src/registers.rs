//! The registers of one frame. They go by their DWARF numbers.

use gimli::{AArch64, Register, X86_64};
use ringtap_proto::Arch;
use ringtap_proto::record::UserState;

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
    pub fn of(arch: Arch) -> &'static Self {
        match arch {
            Arch::X86_64 => &Self {
                sp: X86_64::RSP,
                fp: X86_64::RBP,
                lr: None,
                pc: X86_64::RA,
                callee_saved: 1 << 3 | 0xf << 12,
                perf_numbers: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23],
                perf_pc: 8,
            },
            Arch::Arm64 => &Self {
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
}

impl UnwindRegs {
    /// Those of a sample's innermost user frame.
    pub fn sampled(arch: Arch, user: &UserState<'_>) -> Self {
        let abi = Abi::of(arch);
        let value = |register: Register| {
            abi.perf_number(register).and_then(|it| user.register(it)).unwrap_or(0)
        };
        Self {
            pc: user.register(abi.perf_pc).unwrap_or(0),
            sp: value(abi.sp),
            fp: value(abi.fp),
            lr: abi.lr.map_or(0, value),
            is_interrupted: true,
            is_sp_exact: true,
        }
    }

    /// Those of a frame that has made a call, and will go on at the return address `pc`.
    #[inline]
    pub fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, lr: 0, is_interrupted: false, is_sp_exact: true }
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
    pub fn minimal(arch: Arch, regs: UnwindRegs) -> Self {
        Self { abi: Abi::of(arch), regs, others: None }
    }

    /// For a walk that tracks all registers, starting with those of a sample.
    pub fn complete(arch: Arch, user: &UserState<'_>) -> Self {
        let mut file = Self::minimal(arch, UnwindRegs::sampled(arch, user)).tracking_all();
        for (number, &perf_number) in (0..).zip(file.abi.perf_numbers) {
            file.set(Register(number), user.register(perf_number));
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
