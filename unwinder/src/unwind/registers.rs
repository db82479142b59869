//! What is known of the registers of one frame. They go by their DWARF numbers.

use gimli::{AArch64, Register, X86_64};
use ringtap_proto::Arch;
use ringtap_proto::record::UserState;

use super::memory::untagged;

/// The user registers to sample, as `perf_event_attr.sample_regs_user`: all general ones, and pc.
pub fn register_mask(arch: Arch) -> u64 {
    let abi = Abi::of(arch);
    abi.perf_numbers.iter().fold(1 << abi.perf_pc, |mask, number| mask | 1 << number)
}

/// The roles of an architecture's registers.
pub struct Abi {
    pub sp: Register,
    pub fp: Register,
    pub lr: Option<Register>,
    /// For expressions.
    pc: Register,
    /// A bit for each register that a call leaves as it was.
    callee_saved: u32,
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

    pub fn perf_number(&self, register: Register) -> Option<u32> {
        self.perf_numbers.get(usize::from(register.0)).copied()
    }
}

/// The registers that lead from an ordinary frame to the next. One that is not known is 0.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
    /// Whether `pc` is an instruction that was about to run, rather than a return address.
    pub is_interrupted: bool,
    /// If not, `sp` is a lower bound. On arm64, a frame pointer does not show where a frame ends.
    pub is_sp_exact: bool,
}

impl Position {
    pub fn sampled(arch: Arch, user: &UserState<'_>) -> Self {
        let abi = Abi::of(arch);
        let value = |register: Register| {
            abi.perf_number(register).and_then(|it| user.register(it)).unwrap_or(0)
        };
        let (sp, fp, lr) = (value(abi.sp), value(abi.fp), abi.lr.map_or(0, value));
        let pc = user.register(abi.perf_pc).unwrap_or(0);
        Self { pc, sp, fp, lr, is_interrupted: true, is_sp_exact: true }
    }

    /// A frame that has made a call.
    pub fn caller(pc: u64, sp: u64, fp: u64) -> Self {
        Self { pc, sp, fp, lr: 0, is_interrupted: false, is_sp_exact: true }
    }

    /// Whether it is a frame that has made a call, and whose extent is known.
    #[inline]
    pub fn is_ordinary(&self) -> bool {
        !self.is_interrupted && self.is_sp_exact
    }

    /// An address within the instruction that the frame is at.
    pub fn address(&self) -> u64 {
        self.pc.wrapping_sub((!self.is_interrupted).into())
    }
}

/// A [`Position`], and those of the other registers that are known.
#[derive(Clone)]
pub struct Registers {
    pub abi: &'static Abi,
    pub at: Position,
    others: [u64; 32],
    known: u32,
}

impl Registers {
    pub fn only(arch: Arch, at: Position) -> Self {
        Self { abi: Abi::of(arch), at, others: [0; 32], known: 0 }
    }

    pub fn sampled(arch: Arch, user: &UserState<'_>) -> Self {
        let mut registers = Self::only(arch, Position::sampled(arch, user));
        for (number, &perf_number) in (0..).zip(registers.abi.perf_numbers) {
            registers.set(Register(number), user.register(perf_number));
        }
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        match register {
            _ if register == self.abi.sp => self.at.is_sp_exact.then_some(self.at.sp),
            _ if register == self.abi.fp => Some(self.at.fp),
            _ if register == self.abi.pc => Some(self.at.pc),
            _ if Some(register) == self.abi.lr => Some(self.at.lr),
            Register(number) => self
                .others
                .get(usize::from(number))
                .copied()
                .filter(|_| self.known >> number & 1 == 1),
        }
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        match register {
            _ if register == self.abi.sp => self.at.sp = value.unwrap_or(self.at.sp),
            _ if register == self.abi.fp => self.at.fp = value.unwrap_or(0),
            _ if Some(register) == self.abi.lr => self.at.lr = value.unwrap_or(0),
            Register(number @ ..32) => {
                self.others[usize::from(number)] = value.unwrap_or(0);
                self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
            }
            _ => {}
        }
    }

    /// Moves to a frame of whose other registers nothing is known.
    pub fn jump_to(&mut self, at: Position) {
        (self.at, self.known) = (at, 0);
    }

    /// Takes it that the frames since the last [`Self::jump_to`] kept the registers that they had to.
    /// One that points into those frames has certainly been changed.
    pub fn presume_kept(&mut self) {
        const LARGEST_FRAMES: u64 = 1 << 20;
        let is_changed =
            |value: u64| (1..LARGEST_FRAMES).contains(&self.at.sp.wrapping_sub(untagged(value)));
        let plausible = (0..32)
            .filter(|&number| !is_changed(self.others[number]))
            .fold(0, |bits, it| bits | 1 << it);
        self.known |= self.abi.callee_saved & plausible;
    }

    /// Moves to the caller, as if the callee had saved no register.
    pub fn return_to(&mut self, at: Position) {
        (self.at, self.known) = (at, self.known & self.abi.callee_saved);
    }
}
