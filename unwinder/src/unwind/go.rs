//! The frames of Go's functions.
//!
//! A goroutine has a stack of its own. Go switches to the thread's system stack to call C, the vDSO
//! and parts of its runtime, and back to the goroutine's when C calls Go. The few functions that
//! switch leave their frames on the stack that they came from.

use gimli::AArch64;
use ringtap_proto::{Arch, Cut};

use super::evaluator::{self, StepError};
use super::instructions::{CfaBase, Code};
use super::memory::StackReader;
use crate::cfi::{UnwindRow, ValueRule};
use crate::elf::GoFunction;
use crate::registers::{Abi, RegisterFile, UnwindRegs};

/// The address of the words that describe the thread's goroutine, in the page that no process maps.
pub const GOROUTINE: u64 = 0x800;
const GOROUTINE_STACK_END: u64 = GOROUTINE;
const GOROUTINE_SAVED_SP: u64 = GOROUTINE + 8;

/// How to get from one address in Go's code to the caller.
pub enum GoFrame {
    Root,
    Row(UnwindRow),
    Switched(StackSwitch),
}

/// A function that is no longer on the stack that has its frame.
#[derive(Clone, Copy)]
pub struct StackSwitch {
    frame_size: u16,
    /// Whether the frame pointer leads back to the frame.
    has_frame_pointer: bool,
    is_callback: bool,
    saved_sp: SavedSp,
}

/// Where a function has saved the stack pointer that it had before the switch.
#[derive(Clone, Copy)]
enum SavedSp {
    Unknown,
    InGoroutine,
    /// At these offsets from the new stack pointer are the goroutine, and the old stack pointer's
    /// distance from the end of its stack. If the goroutine is 0, it is the old stack pointer itself.
    OnStack {
        goroutine: u8,
        depth: u8,
    },
}

impl GoFrame {
    /// `address` is in the instruction that the frame is executing.
    pub fn at(code: Code<'_>, address: u64, is_interrupted: bool) -> Option<Self> {
        let table = code.module.go_table().filter(|_| !code.isa.is_32_bit())?;
        let function = table.function(address)?;
        let pc = address.wrapping_add((!is_interrupted).into());
        let name = function.name()?;
        // The latter two start the scheduler's work afresh on the system stack, and never return.
        if function.is_top_frame() || matches!(name, b"runtime.mcall" | b"runtime.morestack") {
            return Some(Self::Root);
        }
        let size = function.frame_size(address)?;
        Some(match name {
            _ if function.writes_sp() => {
                Self::of_switch(code, &function, size, pc, is_interrupted)?
            }
            // C calls it, and it lays out its frame as C would.
            b"crosscall2" => Self::Row(code.row_from_start(
                function.range.start,
                pc,
                true,
                CfaBase::StackPointer,
            )?),
            b"runtime.asyncPreempt" | b"runtime.sigpanic" => {
                Self::Row(injected_row(code.isa.arch(), size.into()))
            }
            _ => Self::Row(row(code.isa.arch(), size.into())),
        })
    }

    /// The table does not say where in the function the switch is, but the instructions do.
    fn of_switch(
        code: Code<'_>,
        function: &GoFunction<'_>,
        size: u32,
        pc: u64,
        is_interrupted: bool,
    ) -> Option<Self> {
        let abi = Abi::of(code.isa);
        let is_based_on = |row: &UnwindRow, register| matches!(row.cfa, ValueRule::Register(base, _) if base == register);
        let from_start = code.row_from_start(function.range.start, pc, true, CfaBase::StackPointer);
        let mut has_frame_pointer = from_start.as_ref().is_some_and(|it| is_based_on(it, abi.fp));
        let unswitched = from_start.filter(|it| is_based_on(it, abi.sp));
        let switched_back = || is_interrupted.then(|| code.row_from_return(pc, true)).flatten();
        if let Some(row) = unswitched.or_else(switched_back) {
            return Some(Self::Row(row));
        }
        let saved_sp = match (function.name()?, code.isa.arch()) {
            (b"runtime.asmcgocall", _) if !is_interrupted => {
                // If C calls Go, the goroutine's stack may move, and the frame pointer does not follow.
                has_frame_pointer &= !code.module.go_table()?.has_callbacks();
                saved_by_asmcgocall(code, function)
            }
            (b"runtime.asmcgocall", Arch::Arm64) | (b"runtime.systemstack", _) => {
                SavedSp::InGoroutine
            }
            _ => SavedSp::Unknown,
        };
        let frame_size = size.try_into().ok()?;
        let is_callback = function.name()? == b"runtime.cgocallback";
        Some(Self::Switched(StackSwitch { frame_size, has_frame_pointer, is_callback, saved_sp }))
    }
}

/// On x86-64, the room that it makes on the system stack tells the older layout from the newer.
fn saved_by_asmcgocall(code: Code<'_>, function: &GoFunction<'_>) -> SavedSp {
    const LONGEST: u64 = 1024;
    let size = (function.range.end - function.range.start).min(LONGEST) as usize;
    let bytes = code.module.bytes_at(function.range.start).get(..size).unwrap_or_default();
    // sub rsp, N; and rsp, -16
    let makes_room =
        |n| bytes.windows(8).any(|it| it == [0x48, 0x83, 0xec, n, 0x48, 0x83, 0xe4, 0xf0]);
    match code.isa.arch() {
        Arch::Arm64 => SavedSp::OnStack { goroutine: 0, depth: 8 },
        Arch::X86_64 if makes_room(16) => SavedSp::OnStack { goroutine: 8, depth: 0 },
        Arch::X86_64 if makes_room(64) => SavedSp::OnStack { goroutine: 48, depth: 40 },
        Arch::X86_64 => SavedSp::Unknown,
    }
}

/// For a function with a frame of `size` bytes.
fn row(arch: Arch, size: i64) -> UnwindRow {
    let mut row = UnwindRow::of_plain_frame(arch, size);
    if size > 0 {
        let fp_offset = match arch {
            Arch::X86_64 => -16,
            Arch::Arm64 => {
                row.return_address = ValueRule::Offset(-size);
                -size - 8
            }
        };
        row.saved.push((Abi::of(arch).fp, ValueRule::Offset(fp_offset)));
    }
    row
}

/// For a function whose call a signal handler has made up, so that its caller was interrupted. On
/// arm64, the handler has first pushed the link register, in 16 bytes.
fn injected_row(arch: Arch, size: i64) -> UnwindRow {
    let mut row = match arch {
        Arch::X86_64 => row(arch, size),
        Arch::Arm64 if size > 0 => row(arch, size + 16),
        Arch::Arm64 => UnwindRow::of_plain_frame(arch, 16),
    };
    row.saved.extend((arch == Arch::Arm64).then_some((AArch64::X30, ValueRule::Offset(-16))));
    UnwindRow { is_signal: true, ..row }
}

impl StackSwitch {
    /// Whether the frame pointer leads back to Go's frames, and not to C's.
    pub fn leads_to_goroutine(self) -> bool {
        self.has_frame_pointer && !self.is_callback
    }

    pub fn caller(
        self,
        arch: Arch,
        regs: &UnwindRegs,
        stack: &mut StackReader<'_>,
    ) -> Result<UnwindRegs, StepError> {
        let size = u64::from(self.frame_size);
        let sp = match arch {
            _ if !self.has_frame_pointer => {
                self.saved_sp(regs, stack).ok_or(Cut::StackUnreadable)?
            }
            Arch::X86_64 => regs.fp.wrapping_add(8).wrapping_sub(size),
            Arch::Arm64 => regs.fp.wrapping_add(8),
        };
        let frame = RegisterFile::minimal(arch, UnwindRegs { sp, is_sp_exact: true, ..*regs });
        let caller = evaluator::step(&row(arch, size as i64), &frame, stack)?.caller.regs;
        // On arm64, a callee saves the frame pointer below its stack pointer. If that was not copied,
        // we have the callee's frame pointer, which leads here again.
        if caller.pc == regs.pc {
            return Err(Cut::StackUnreadable.into());
        }
        Ok(caller)
    }

    fn saved_sp(self, regs: &UnwindRegs, stack: &mut StackReader<'_>) -> Option<u64> {
        let mut read = |address: u64| stack.read(address).ok();
        match self.saved_sp {
            SavedSp::InGoroutine => read(GOROUTINE_SAVED_SP).filter(|&sp| sp != 0),
            SavedSp::OnStack { goroutine, depth } if regs.is_sp_exact => {
                let depth = read(regs.sp.wrapping_add(depth.into()))?;
                match read(regs.sp.wrapping_add(goroutine.into()))? {
                    0 => Some(depth),
                    _ => read(GOROUTINE_STACK_END)?.checked_sub(depth),
                }
            }
            _ => None,
        }
    }
}
