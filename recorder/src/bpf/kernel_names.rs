//! Asking the kernel for the name of one address. That takes microseconds, where reading
//! `/proc/kallsyms` takes 50 ms or more: longer than all the rest of a short recording.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;

use super::assembler::Register::*;
use super::assembler::{Assembler, Helper};
use crate::sys::bpf::{Global, Program};

const BPF_PROG_TYPE_SYSCALL: u32 = 31;
const BPF_F_SLEEPABLE: u32 = 1 << 4;
/// Enough for the longest symbol, with its offset, size and module.
const TEXT_SIZE: i32 = 640;
/// So much of a `task_struct` holds the addresses of several of the scheduler's functions.
const TASK_BYTES: i32 = 2048;
/// No kernel's image is larger.
const MAX_IMAGE_SIZE: u64 = 512 << 20;

pub struct KernelNames {
    program: Program,
    text: Global,
    /// The start and the name of each function that was found, by its end. Modules and BPF
    /// programs come and go, so theirs are left out.
    known: BTreeMap<u64, (u64, String)>,
}

impl KernelNames {
    /// Loads this program, which needs Linux 5.14:
    ///
    /// ```c
    /// int describe(u64 *context) {
    ///     u64 address = *context;
    ///     bpf_snprintf(text, TEXT_SIZE, "%pS", &address, sizeof address);
    ///     return 0;
    /// }
    /// ```
    pub fn load() -> nix::Result<Self> {
        const ADDRESS: i16 = -8;
        let format = Global::constant(b"%pS\0")?;
        let text = Global::zeroed(TEXT_SIZE as usize)?;
        let mut asm = Assembler::default();
        asm.load(R1, R1, 0).store(R10, ADDRESS, R1);
        asm.address_of(R1, &text).mov(R2, TEXT_SIZE).address_of(R3, &format);
        asm.mov(R4, R10).add(R4, ADDRESS as i32).mov(R5, 8).call(Helper::Snprintf);
        let program = Program::load(BPF_PROG_TYPE_SYSCALL, BPF_F_SLEEPABLE, &asm.finish(0))?;
        Ok(Self { program, text, known: BTreeMap::new() })
    }

    /// Finds the address of `_stext`, for when `/proc/kallsyms` hides it.
    ///
    /// The kernel names every address from there to the end of its code, and none of its own below.
    /// So a binary search finds it, starting from a function pointer in our own `task_struct`.
    pub fn text_start(&mut self) -> Option<u64> {
        let task = own_task_struct().ok()?;
        let words = task.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
        let mut inside = words.filter(|&word| self.is_in_image(word)).min()?;
        let mut outside = inside.checked_sub(MAX_IMAGE_SIZE)?;
        while inside - outside > 1 {
            let middle = outside.midpoint(inside);
            if self.is_in_image(middle) {
                inside = middle;
            } else {
                outside = middle;
            }
        }
        Some(inside)
    }

    /// Whether `address` is in the kernel itself. Modules are named too, but with a word in brackets.
    fn is_in_image(&self, address: u64) -> bool {
        let is_kernel_address = address >= 1 << 63;
        is_kernel_address
            && self.describe(address).is_some_and(|it| it.contains("+0x") && !it.contains(" ["))
    }

    /// Returns `name+0xOFFSET/0xSIZE [module]`, or the bare address if it has no symbol.
    fn describe(&self, address: u64) -> Option<String> {
        self.program.run(address).ok()?;
        let text = self.text.get().ok()?;
        Some(CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.to_owned())
    }

    /// The bounds and the name of the function around `address`.
    pub fn find(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        if let Some((&end, (start, name))) = self.known.range(address.checked_add(1)?..).next()
            && *start <= address
        {
            return Some((*start..end, name.clone()));
        }
        let text = self.describe(address)?;
        let (name, place) = text.split(' ').next()?.rsplit_once("+0x")?;
        let (offset, size) = place.split_once("/0x")?;
        let start = address.checked_sub(u64::from_str_radix(offset, 16).ok()?)?;
        let end = start.saturating_add(u64::from_str_radix(size, 16).ok()?);
        if !text.contains(" [") && !name.starts_with("bpf_") {
            self.known.insert(end, (start, name.to_owned()));
        }
        Some((start..end, name.to_owned()))
    }
}

/// Returns the start of this thread's `task_struct`, by running this program:
///
/// ```c
/// int read_task(void) {
///     bpf_probe_read_kernel(copy, TASK_BYTES, bpf_get_current_task());
///     return 0;
/// }
/// ```
fn own_task_struct() -> nix::Result<Vec<u8>> {
    let copy = Global::zeroed(TASK_BYTES as usize)?;
    let mut asm = Assembler::default();
    asm.call(Helper::GetCurrentTask);
    asm.address_of(R1, &copy).mov(R2, TASK_BYTES).mov(R3, R0).call(Helper::ProbeReadKernel);
    Program::load(BPF_PROG_TYPE_SYSCALL, BPF_F_SLEEPABLE, &asm.finish(0))?.run(0)?;
    copy.get()
}
