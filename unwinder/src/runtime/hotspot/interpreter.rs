//! The template interpreter, and how far it has got with a frame.
//!
//! Its frames have a frame record, and their other words lie at fixed distances below that.

use std::ops::Range;

use ringtap_proto::Arch;

use super::blob::MAX_BLOB_SIZE;
use super::target::Target;
use crate::registers::UnwindRegs;

/// How far below the frame pointer it keeps its caller's stack pointer, its own stack pointer
/// while it calls Java code or else 0, and its `Method`.
pub const SENDER_SP: u64 = 8;
pub const LAST_SP: u64 = 16;
pub const METHOD: u64 = 24;

/// The same for the address of its bytecode. That is brought up to date only before a call.
pub fn bytecode_slot(arch: Arch) -> u64 {
    match arch {
        Arch::X86_64 => 64,
        Arch::Arm64 => 72,
    }
}

/// There is one for each bytecode, and a few dozen others.
const MAX_CODELETS: usize = 1024;
/// Within so many bytes of code after the frame record, all of those words are stored.
const LONGEST_PROLOGUE: u64 = 128;

/// What the interpreter is doing at an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// It enters a method, and the frame pointer is still the caller's.
    Entering,
    /// It has made the frame record, and has the caller's stack pointer still in a register.
    Linking,
    /// It has stored that too, but not yet the method.
    Filling,
    /// It is about to call a method, or has just come back from one.
    Calling,
    /// It has frames that are to replace a compiled one, and are not filled in yet.
    Deoptimizing,
    /// Anything else. At the end of a method, the frame pointer is the caller's again.
    Running,
}

pub struct Interpreter {
    /// In order. All other addresses are [`Stage::Running`].
    stages: Vec<(Range<u64>, Stage)>,
}

impl Interpreter {
    pub fn read(target: &Target) -> Option<Self> {
        let layout = &target.layout.interpreter;
        let queue = target.memory.u64(layout.code)?;
        let mut start = target.read(layout.stub_buffer, queue)?;
        let size = target.read(layout.queue_end, queue).filter(|&it| it <= MAX_BLOB_SIZE)?;
        let code = target.bytes_at(start, size)?;
        let (mut rest, mut stages) = (&code[..], Vec::new());
        for _ in 0..MAX_CODELETS {
            let Some(size) = layout.codelet_size.of(rest) else { break };
            let (codelet, end) = (rest.split_off(..size as usize)?, start + size);
            let description = target.text(layout.description.of(codelet)?).unwrap_or_default();
            if description.starts_with("method entry") {
                // The entries of some intrinsics make no frame.
                let (linked, stored) = frame_record(target.arch, codelet).unwrap_or((size, size));
                let filled = size.min(stored + LONGEST_PROLOGUE);
                stages.extend([
                    (start..start + linked, Stage::Entering),
                    (start + linked..start + stored, Stage::Linking),
                    (start + stored..start + filled, Stage::Filling),
                ]);
            } else if description.contains("invoke") || description.contains("return entry") {
                stages.push((start..end, Stage::Calling));
            } else if description.starts_with("deoptimization") {
                stages.push((start..end, Stage::Deoptimizing));
            }
            start = end;
        }
        Some(Self { stages })
    }

    pub fn stage(&self, arch: Arch, regs: &UnwindRegs) -> Stage {
        let stage = self.stages.get(self.stages.partition_point(|it| it.0.end <= regs.pc));
        match stage.filter(|it| it.0.contains(&regs.pc)).map_or(Stage::Running, |it| it.1) {
            Stage::Deoptimizing if regs.is_interrupted => Stage::Running,
            Stage::Deoptimizing => Stage::Deoptimizing,
            _ if !regs.is_interrupted => Stage::Calling,
            Stage::Filling if regs.fp.wrapping_sub(regs.sp) >= bytecode_slot(arch) => {
                Stage::Running
            }
            stage => stage,
        }
    }
}

/// The offsets in a method's entry from which the frame pointer is set, and from which the caller's
/// stack pointer is stored.
fn frame_record(arch: Arch, code: &[u8]) -> Option<(u64, u64)> {
    let (linked, stored) = match arch {
        Arch::X86_64 => {
            // `push rbp; mov rbp, rsp; push r13`
            let start = code.windows(6).position(|it| it == b"\x55\x48\x8b\xec\x41\x55")?;
            (start + 4, start + 6)
        }
        Arch::Arm64 => {
            let mut words = code.as_chunks().0.iter().map(|it| u32::from_le_bytes(*it)).zip(1..);
            // `add x29, sp, #N`, and then `stp xzr, xN, [sp, #64]`
            let linked =
                words.find(|it| it.0 & 0xffc0_03ff == 0x9100_03fd && it.0 != 0x9100_03fd)?;
            let stored = words.find(|it| it.0 & 0xffff_83ff == 0xa904_03ff)?;
            (4 * linked.1, 4 * stored.1)
        }
    };
    Some((linked as u64, stored as u64))
}
