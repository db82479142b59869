//! Asking the kernel for the name of one address. That takes microseconds, where reading
//! `/proc/kallsyms` takes 50 ms or more: longer than all the rest of a short recording.

use std::ops::Range;

use ringtap_unwinder::KernelLookup;

use super::assembler::Assembler;
use super::assembler::Register::*;
use crate::sys::bpf::{Cell, Program};

const PROGRAM_TYPE_SYSCALL: u32 = 31;
const SLEEPABLE: u32 = 1 << 4;
const HELPER_SNPRINTF: i32 = 165;
const LONGEST_ANSWER: i32 = 640;

pub struct KernelNames {
    program: Program,
    answer: Cell,
}

impl KernelNames {
    /// It needs Linux 5.14.
    pub fn load() -> nix::Result<Self> {
        let (format, answer) = (Cell::constant(b"%pS\0")?, Cell::zeroed(LONGEST_ANSWER as usize)?);
        let code = Assembler::default()
            .load(R1, R1, 0)
            .store(R10, -8, R1)
            .address_of(R1, &answer)
            .set(R2, LONGEST_ANSWER)
            .address_of(R3, &format)
            .set(R4, R10)
            .add(R4, -8)
            .set(R5, 8)
            .call(HELPER_SNPRINTF)
            .finish(0);
        Ok(Self { program: Program::load(PROGRAM_TYPE_SYSCALL, SLEEPABLE, &code)?, answer })
    }
}

impl KernelLookup for KernelNames {
    /// The answer reads `name+0xOFFSET/0xSIZE [module]`.
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        let answer = self.program.run(address).and_then(|()| self.answer.get()).ok()?;
        let answer =
            str::from_utf8(answer.split(|&byte| byte == 0 || byte == b' ').next()?).ok()?;
        let (name, place) = answer.rsplit_once("+0x")?;
        let (offset, size) = place.split_once("/0x")?;
        let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
        Some((start..start.saturating_add(u64::from_str_radix(size, 16).ok()?), name.to_owned()))
    }
}
