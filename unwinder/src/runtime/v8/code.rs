//! The code that a frame runs: a compiled function's instructions, or bytecode.

use std::ops::Range;

use ringtap_proto::Arch;

use super::heap::{Heap, Object, PAGE_SIZE, Pointer};

/// The heap is made of chunks with this alignment. Only the largest functions have a longer one.
const CHUNK_SIZE: u64 = 256 << 10;
/// Instructions start at a multiple of this.
pub const CODE_ALIGNMENT: u64 = 32;
const INSTRUCTION_STREAM_CODE: usize = 8;
/// Where a `Code` may point back to its `InstructionStream`.
const CODE_INSTRUCTION_STREAM: [usize; 2] = [24, 32];
const KIND_MASK: u32 = 15;
const REGEXP_KIND: u32 = 3;
/// Where deoptimization data has its function: in the first of these, or else wrapped in the second.
/// The word before is the optimization id.
const DEOPTIMIZATION_DATA_SHARED: [usize; 2] = [64, 72];
/// The only field of a wrapper, and the first of a `SharedFunctionInfo` and of `InterpreterData`.
const FIRST_FIELD: usize = 8;

/// An optimized function has built its frame within this many bytes.
const PROLOGUE_SIZE: u64 = 128;
/// After it has left its frame, it returns within this many.
const EPILOGUE_SIZE: u64 = 48;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Baseline code, or else the bytecode itself.
    Unoptimized {
        bytecode: Pointer,
    },
    Optimized {
        shared: Pointer,
        /// V8 numbers its compilations.
        optimization_id: u64,
    },
    RegExp,
    /// WebAssembly, a stub, or nothing any more.
    Other,
}

#[derive(Clone)]
pub struct Code {
    pub range: Range<u64>,
    pub kind: Kind,
}

impl Code {
    pub fn of_bytecode(bytecode: Pointer) -> Self {
        let start = bytecode.address();
        Self { range: start..start + 1, kind: Kind::Unoptimized { bytecode } }
    }

    /// The code at `address` now. It is tried first whether that starts at `likely_start`.
    pub fn at(heap: &mut Heap, address: u64, likely_start: Option<u64>) -> Option<Self> {
        let likely = likely_start.and_then(|it| Self::starting_at(heap, it));
        likely.filter(|it| it.range.contains(&address)).or_else(|| Self::search(heap, address))
    }

    /// Searches backwards for the nearest header.
    fn search(heap: &mut Heap, address: u64) -> Option<Self> {
        let other = |start| Self { range: start..address.saturating_add(1), kind: Kind::Other };
        let header_size = heap.layout.first_instruction as u64;
        let holder = heap.layout.types.instruction_stream.unwrap_or(heap.layout.types.code);
        let chunk = address - address % CHUNK_SIZE;
        let mut header = (address - address % CODE_ALIGNMENT).checked_sub(header_size)?;
        while header >= chunk {
            let page = header - header % PAGE_SIZE;
            let bytes = heap.memory.bytes(page, (header - page) as usize + 8)?;
            for word in bytes.as_rchunks().1.iter().rev().step_by(CODE_ALIGNMENT as usize / 8) {
                let map = Pointer::new(u64::from_le_bytes(*word));
                if map.and_then(|it| heap.instance_type(it)) == Some(holder)
                    && let Some(code) = Self::starting_at(heap, header + header_size)
                {
                    return Some(if address < code.range.end {
                        code
                    } else {
                        other(code.range.end)
                    });
                }
                header = header.checked_sub(CODE_ALIGNMENT)?;
            }
        }
        Some(other(chunk))
    }

    fn starting_at(heap: &mut Heap, start: u64) -> Option<Self> {
        let layout = heap.layout;
        let mut code = Pointer::new(start.checked_sub(layout.first_instruction as u64)? | 1)?;
        let mut stream = None;
        if let Some(instance_type) = layout.types.instruction_stream {
            stream = Some(code);
            code = heap.object_of_type(code, instance_type)?.field(INSTRUCTION_STREAM_CODE)?;
        }
        let code = heap.object_of_type(code, layout.types.code)?;
        if stream.is_some() && !CODE_INSTRUCTION_STREAM.map(|it| code.field(it)).contains(&stream) {
            return None;
        }
        let data = code.field(layout.code_data);
        let kind = match code.u32(layout.code_flags)? & KIND_MASK {
            REGEXP_KIND => Kind::RegExp,
            kind if kind < layout.baseline_kind => Kind::Other,
            kind if kind == layout.baseline_kind => {
                Kind::Unoptimized { bytecode: unwrapped_bytecode(heap, data?)? }
            }
            _ => optimized_kind(heap, data?)?,
        };
        Some(Self { range: start..start + u64::from(code.u32(layout.code_size)?), kind })
    }

    /// Whether `address` may be in the prologue.
    pub fn is_near_start(&self, address: u64) -> bool {
        address.wrapping_sub(self.range.start) < PROLOGUE_SIZE
    }

    /// If optimized code has no frame when it is about to run the instruction at `pc`: how many bytes
    /// it has pushed.
    pub fn pushed_without_frame(&self, heap: &Heap, pc: u64) -> Option<u64> {
        let Range { start, end } = self.range;
        let is_early = self.is_near_start(pc);
        let first = if is_early { start } else { pc.checked_sub(EPILOGUE_SIZE)? };
        let last = end.min(pc.max(start + PROLOGUE_SIZE) + 4);
        let bytes = heap.memory.bytes(first, last.checked_sub(first)? as usize)?;
        pushed_without_frame(heap.layout.arch, &bytes, (pc - first) as usize, is_early)
    }
}

/// `pc` is an offset in `code`, which begins with the function if it `has_start`.
fn pushed_without_frame(arch: Arch, code: &[u8], pc: usize, has_start: bool) -> Option<u64> {
    let (before, after) = code.split_at_checked(pc)?;
    let prologue =
        |bytes: &[u8]| code.windows(bytes.len()).position(|it| it == bytes).filter(|_| has_start);
    match arch {
        Arch::X86_64 => {
            // `push rbp; mov rbp, rsp`, and `mov rsp, rbp; pop rbp`.
            const ENTER: &[u8] = b"\x55\x48\x89\xe5";
            const LEAVE: &[u8] = b"\x48\x8b\xe5\x5d";
            // Then come `cmp`, `jg` and `ret`. If there are extra arguments, the return address is
            // popped after those, and pushed again for the last `ret`.
            let is_after_leave = |size| before[..pc.saturating_sub(size)].ends_with(LEAVE);
            let has_left = [0, 4, 6, 9].into_iter().any(is_after_leave)
                || before.ends_with(b"\x41\x52") && after.starts_with(b"\xc3");
            match prologue(ENTER) {
                Some(push) if pc <= push + 1 => Some(if pc > push { 8 } else { 0 }),
                _ => has_left.then_some(0),
            }
        }
        Arch::Arm64 => {
            // `mov x29, sp`, and `ldp x29, x30, [sp], #16`.
            const ENTER: [u8; 4] = 0x9100_03fd_u32.to_le_bytes();
            const LEAVE: [u8; 4] = 0xa8c1_7bfd_u32.to_le_bytes();
            const RETURN: [u8; 4] = 0xd65f_03c0_u32.to_le_bytes();
            let mut earlier = before.as_rchunks().1.iter().rev().take(EPILOGUE_SIZE as usize / 4);
            let has_left = earlier.find(|&&it| it == LEAVE || it == RETURN) == Some(&LEAVE);
            (has_left || prologue(&ENTER).is_some_and(|it| pc <= it)).then_some(0)
        }
    }
}

fn optimized_kind(heap: &mut Heap, deoptimization_data: Pointer) -> Option<Kind> {
    let is_wrapped = heap.layout.types.shared_wrapper.is_some();
    let offset = DEOPTIMIZATION_DATA_SHARED[usize::from(is_wrapped)];
    let words = heap.memory.array::<16>(deoptimization_data.address() + offset as u64 - 8)?;
    let [optimization_id, shared] = [0, 1].map(|at| u64::from_le_bytes(words.as_chunks().0[at]));
    let mut shared = Pointer::new(shared)?;
    if is_wrapped {
        shared = heap.field(shared, FIRST_FIELD)?;
    }
    Some(Kind::Optimized { shared, optimization_id })
}

/// With `--interpreted-frames-native-stack`, bytecode is wrapped in `InterpreterData`.
fn unwrapped_bytecode(heap: &mut Heap, data: Pointer) -> Option<Pointer> {
    let (data, types) = (heap.object(data)?, heap.layout.types);
    match data.instance_type {
        it if it == types.interpreter_data => data.field(FIRST_FIELD),
        it => (it == types.bytecode_array).then_some(data.pointer),
    }
}

/// Whether `bytecode` is that of the function `shared`, which may hold it through its baseline code.
pub fn has_bytecode(heap: &mut Heap, shared: &Object, bytecode: Pointer) -> bool {
    let Some(mut data) = shared.field(FIRST_FIELD) else { return false };
    if data != bytecode
        && let Some(code) = heap.object_of_type(data, heap.layout.types.code)
    {
        data = code.field(heap.layout.code_data).unwrap_or(data);
    }
    data == bytecode || unwrapped_bytecode(heap, data) == Some(bytecode)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each instruction, and what has been pushed if there is no frame before it runs.
    fn check(arch: Arch, instructions: &[(&[u8], Option<u64>)]) {
        let code: Vec<u8> = instructions.iter().flat_map(|it| it.0).copied().collect();
        let mut pc = 0;
        for (instruction, expected) in instructions {
            assert_eq!(pushed_without_frame(arch, &code, pc, true), *expected, "at {pc}");
            pc += instruction.len();
        }
    }

    #[test]
    fn prologues_and_epilogues_have_no_frame_on_x86_64() {
        let instructions: [(&[u8], _); _] = [
            (b"\x48\x8b\x59\xf8", Some(0)), // mov rbx, [rcx - 8]
            (b"\x55", Some(0)),             // push rbp
            (b"\x48\x89\xe5", Some(8)),     // mov rbp, rsp
            (b"\x56", None),                // push rsi
            (b"\x48\x8b\xe5", None),        // mov rsp, rbp
            (b"\x5d", None),                // pop rbp
            (b"\x48\x83\xf9\x02", Some(0)), // cmp rcx, 2
            (b"\x7f\x03", Some(0)),         // jg
            (b"\xc2\x10\x00", Some(0)),     // ret 16
            (b"\x41\x5a", Some(0)),         // pop r10
            (b"\x48\x8d\x24\xcc", None),    // lea rsp, [rsp + 8 * rcx]
            (b"\x41\x52", None),            // push r10
            (b"\xc3", Some(0)),             // ret
            (b"\x52", None),                // push rdx, in deferred code
        ];
        check(Arch::X86_64, &instructions);
    }

    #[test]
    fn prologues_and_epilogues_have_no_frame_on_arm64() {
        let instructions = [
            (0xa9bf_7bfd_u32, Some(0)), // stp x29, x30, [sp, #-16]!
            (0x9100_03fd, Some(0)),     // mov x29, sp
            (0xa9be_03ff, None),        // stp xzr, x0, [sp, #-32]!
            (0x9100_03bf, None),        // mov sp, x29
            (0xa8c1_7bfd, None),        // ldp x29, x30, [sp], #16
            (0x9100_43ff, Some(0)),     // add sp, sp, #16
            (0xd65f_03c0, Some(0)),     // ret
            (0xd280_0020, None),        // mov x0, #1, in deferred code
        ];
        let instructions = instructions.map(|it| (it.0.to_le_bytes(), it.1));
        check(Arch::Arm64, &instructions.each_ref().map(|it| (&it.0[..], it.1)));
    }
}
