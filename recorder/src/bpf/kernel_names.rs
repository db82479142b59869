//! Asking the kernel for the name of one address. That takes microseconds, where reading
//! `/proc/kallsyms` takes 50 ms or more: longer than all the rest of a short recording.

use std::ffi::CStr;
use std::ops::Range;

use ringtap_unwinder::KernelLookup;

use super::assembler::Assembler;
use super::assembler::Register::*;
use crate::sys::bpf::{Cell, Program};

const PROGRAM_TYPE_SYSCALL: u32 = 31;
const SLEEPABLE: u32 = 1 << 4;
const HELPER_GET_CURRENT_TASK: i32 = 35;
const HELPER_PROBE_READ_KERNEL: i32 = 113;
const HELPER_SNPRINTF: i32 = 165;
const LONGEST_ANSWER: i32 = 640;
/// The start of a `task_struct` holds the addresses of several of the scheduler's functions.
const TASK_BYTES: i32 = 2048;
/// No kernel's image is larger.
const LARGEST_IMAGE: u64 = 512 << 20;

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

    /// The address of `_stext`, where `/proc/kallsyms` hides it. The kernel names no address of its
    /// own below that, and each one from there to the end of its code.
    pub fn text_start(&mut self) -> Option<u64> {
        let task = own_task().ok()?;
        let words = task.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let mut inside = words.filter(|&word| self.is_in_image(word)).min()?;
        let mut outside = inside.checked_sub(LARGEST_IMAGE)?;
        while inside - outside > 1 {
            match outside.midpoint(inside) {
                middle if self.is_in_image(middle) => inside = middle,
                middle => outside = middle,
            }
        }
        Some(inside)
    }

    /// Modules and BPF programs have a word in brackets after the name.
    fn is_in_image(&self, address: u64) -> bool {
        let is_kernels = address >= 1 << 63;
        is_kernels && self.ask(address).is_some_and(|it| it.contains("+0x") && !it.contains(" ["))
    }

    /// The answer reads `name+0xOFFSET/0xSIZE [module]`, or else it is the bare address.
    fn ask(&self, address: u64) -> Option<String> {
        let answer = self.program.run(address).and_then(|()| self.answer.get()).ok()?;
        Some(CStr::from_bytes_until_nul(&answer).ok()?.to_str().ok()?.to_owned())
    }
}

/// The first bytes of this thread's `task_struct`.
fn own_task() -> nix::Result<Vec<u8>> {
    let copy = Cell::zeroed(TASK_BYTES as usize)?;
    let code = Assembler::default()
        .call(HELPER_GET_CURRENT_TASK)
        .address_of(R1, &copy)
        .set(R2, TASK_BYTES)
        .set(R3, R0)
        .call(HELPER_PROBE_READ_KERNEL)
        .finish(0);
    Program::load(PROGRAM_TYPE_SYSCALL, SLEEPABLE, &code)?.run(0)?;
    copy.get()
}

impl KernelLookup for KernelNames {
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        let answer = self.ask(address)?;
        let (name, place) = answer.split(' ').next()?.rsplit_once("+0x")?;
        let (offset, size) = place.split_once("/0x")?;
        let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
        Some((start..start.saturating_add(u64::from_str_radix(size, 16).ok()?), name.to_owned()))
    }
}
