//! x86-64's instructions, and those of 32-bit x86.

use gimli::X86_64;
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, InstructionInfoOptions, Mnemonic,
    OpAccess, OpKind, Register,
};
use ringtap_proto::Arch;

use super::effect::{Effect, Flow, Instruction, Operand, RegisterNumber};
use crate::cfi::{UnwindRow, ValueRule};
use crate::isa::Isa;
use crate::module::Module;
use crate::registers::Abi;

/// `push rbp; mov rbp, rsp`, and the same with `ebp` and `esp`.
pub const PROLOGUE: [u8; 4] = [0x55, 0x48, 0x89, 0xe5];
pub const PROLOGUE_32: [u8; 3] = [0x55, 0x89, 0xe5];

/// The DWARF number of a whole general register.
fn number(isa: Isa, register: Register) -> Option<RegisterNumber> {
    const IN_ENCODING_ORDER: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    match isa {
        Isa::X86 => register.is_gpr32().then(|| register.number() as u8),
        _ => register.is_gpr64().then(|| IN_ENCODING_ORDER[register.number()]),
    }
}

pub fn decode(isa: Isa, bytes: &[u8], address: u64) -> Option<Instruction> {
    let bits = 8 * u32::from(isa.word_size());
    let decoded = Decoder::try_with_ip(bits, bytes, address, DecoderOptions::NONE).ok()?.decode();
    let flow = match decoded.flow_control() {
        _ if matches!(decoded.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => Flow::Trap,
        // 32-bit code finds its own address with a call of the next instruction.
        FlowControl::Call
            if isa == Isa::X86 && decoded.near_branch_target() == decoded.next_ip() =>
        {
            Flow::Next
        }
        FlowControl::Call | FlowControl::IndirectCall if decoded.mnemonic() == Mnemonic::Call => {
            Flow::Call
        }
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::IndirectBranch if decoded.is_ip_rel_memory_operand() => Flow::Return,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        // glibc's lazy binding jumps to the function that it has found with `ret 12`.
        FlowControl::Return
            if isa == Isa::X86 && decoded.try_immediate(0).is_ok_and(|it| it == 12) =>
        {
            Flow::IndirectJump
        }
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Trap,
        _ => Flow::Next,
    };
    let effects = match flow {
        Flow::Next => followed_effects(isa, &decoded).unwrap_or_else(|| clobbered(isa, &decoded)),
        _ => Vec::new(),
    };
    Some(Instruction { length: decoded.len() as u64, flow, effects, otherwise: None })
}

/// Those of the instructions that move whole registers, or add constants to them.
fn followed_effects(isa: Isa, decoded: &iced_x86::Instruction) -> Option<Vec<Effect>> {
    use Effect::*;
    let [sp, fp] = [Abi::of(isa).sp, Abi::of(isa).fp].map(|it| it.0 as RegisterNumber);
    let word = i64::from(isa.word_size());
    let signed = |value: u64| if isa.is_32_bit() { i64::from(value as i32) } else { value as i64 };
    let [first, second] =
        [decoded.op0_register(), decoded.op1_register()].map(|it| number(isa, it));
    let memory = || -> Option<Operand> {
        let is_plain = decoded.memory_index() == Register::None && !decoded.has_segment_prefix();
        let base = number(isa, decoded.memory_base()).filter(|_| is_plain)?;
        Some((base, signed(decoded.memory_displacement64())))
    };
    let constant = || decoded.try_immediate(1).ok().map(signed);
    Some(match decoded.mnemonic() {
        Mnemonic::Push | Mnemonic::Call
            if i64::from(decoded.stack_pointer_increment()) == -word =>
        {
            vec![Store(first, (sp, -word)), Set(sp, (sp, -word))]
        }
        Mnemonic::Pop if first != Some(sp) => vec![Load(first?, (sp, 0)), Set(sp, (sp, word))],
        Mnemonic::Leave => vec![Set(sp, (fp, word)), Load(fp, (fp, 0))],
        // It loses the stack pointer, which Linux puts back. The result is in eax.
        Mnemonic::Sysenter => vec![Clobber(0)],
        Mnemonic::Add => vec![Set(first?, (first?, constant()?))],
        Mnemonic::Sub => vec![Set(first?, (first?, constant()?.wrapping_neg()))],
        Mnemonic::Lea => vec![Set(first?, memory()?)],
        Mnemonic::Mov => match (decoded.op0_kind(), decoded.op1_kind()) {
            (OpKind::Memory, _) => vec![Store(second, memory()?)],
            (_, OpKind::Memory) => vec![Load(first?, memory()?)],
            _ => vec![Set(first?, (second?, 0))],
        },
        _ => return None,
    })
}

fn clobbered(isa: Isa, decoded: &iced_x86::Instruction) -> Vec<Effect> {
    let mut factory = InstructionInfoFactory::new();
    let used =
        factory.info_options(decoded, InstructionInfoOptions::NO_MEMORY_USAGE).used_registers();
    let written =
        used.iter().filter(|it| !matches!(it.access(), OpAccess::Read | OpAccess::CondRead));
    let whole = if isa.is_32_bit() { Register::full_register32 } else { Register::full_register };
    written.filter_map(|it| number(isa, whole(it.register()))).map(Effect::Clobber).collect()
}

/// Where the call before `return_address` leads, if it is a direct one.
pub fn call_target(module: &Module, return_address: u64) -> Option<u64> {
    let [0xe8, a, b, c, d, ..] = *module.bytes_at(return_address.wrapping_sub(5)) else {
        return None;
    };
    Some(return_address.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
}

pub fn follows_indirect_call(module: &Module, return_address: u64) -> bool {
    // The opcode, then a ModRM byte, and then whatever that asks for.
    let ends_there = |length: u64| match *module.bytes_at(return_address.wrapping_sub(length)) {
        [0xff, modrm, ref rest @ ..] if modrm >> 3 & 7 == 2 => {
            let has_sib = modrm >> 6 != 3 && modrm & 7 == 4;
            let base = if has_sib { rest.first().map_or(0, |sib| sib & 7) } else { modrm & 7 };
            let displacement = match modrm >> 6 {
                0 if base == 5 => 4,
                1 => 1,
                2 => 4,
                _ => 0,
            };
            length == 2 + u64::from(has_sib) + displacement
        }
        _ => false,
    };
    (2..=7).any(ends_there)
}

/// Whether the code at `pc` makes the system call `exit` at once.
pub fn exits_thread(module: &Module, pc: u64) -> bool {
    let code = module.bytes_at(pc);
    let code = &code[..code.len().min(20)];
    // `mov al, 60` or `mov eax, 60`, and `syscall`
    [&b"\xb0\x3c\x0f\x05"[..], b"\x3c\0\0\0\x0f\x05"]
        .into_iter()
        .any(|exit| code.windows(exit.len()).any(|bytes| bytes == exit))
}

/// If `pc` is in a PLT, on the way to the dynamic linker: how many bytes have been pushed. An entry
/// pushes one word before it goes to the head of the PLT, and the head pushes another.
pub fn pushed_in_plt(module: &Module, pc: u64) -> Option<i64> {
    let follows =
        |back: u64, start: &[u8]| module.bytes_at(pc.wrapping_sub(back)).starts_with(start);
    match *module.bytes_at(pc) {
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] if follows(6, &[0xff, 0x35]) => Some(16),
        [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] | [0x68, _, _, _, _, 0xe9, ..] => Some(0),
        [0xff, 0x35, _, _, _, _, 0xff, 0x25, ..] => Some(8),
        [0xe9, ..] if follows(5, &[0x68]) && follows(11, &[0xff, 0x25]) => Some(8),
        // mold's head: `push r11`, and then as above.
        [0x41, 0x53, 0xff, 0x35, ..] | [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x53, 0xff, 0x35, ..] => {
            Some(0)
        }
        _ => None,
    }
}

/// x86-64 bionic's `memmove`, which is also its `memcpy`, pushes rbx until it returns, and its table
/// does not say so. This is the true rule at `pc`, if the function at `start` is that one.
pub fn bionic_memmove(module: &Module, start: u64, pc: u64) -> Option<UnwindRow> {
    const START: &[u8] = b"\x53\x48\x89\xf8"; // push rbx; mov rax, rdi
    let has_pushed = pc > start
        && module.bytes_at(start).starts_with(START)
        && !module.bytes_at(pc).starts_with(&[0xc3]); // ret
    has_pushed.then(|| UnwindRow {
        saved: vec![(X86_64::RBX, ValueRule::Offset(-16))],
        ..UnwindRow::of_plain_frame(Arch::X86_64, 8)
    })
}

/// If a signal trampoline of 32-bit x86 starts at `pc` or, when it `may_be_inside`, a little before.
pub fn signal_frame_32(module: &Module, pc: u64, may_be_inside: bool) -> Option<UnwindRow> {
    // Where the kernel's signal frame has edi. The others follow it, down to eax.
    let first_slot_from = |back: u64| match module.bytes_at(pc.wrapping_sub(back)) {
        [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80, ..] if back == 0 => Some(20), // pop eax
        [0xb8, 119, 0, 0, 0, 0xcd, 0x80, ..] => Some(16),                    // sigreturn
        [0xb8, 173, 0, 0, 0, 0xcd, 0x80, ..] => Some(176),                   // rt_sigreturn
        _ => None,
    };
    let distances: &[u64] = if may_be_inside { &[0, 5, 7] } else { &[0] };
    let first_slot = distances.iter().copied().find_map(first_slot_from)?;
    let slot = |index: u16| ValueRule::Offset(first_slot + 4 * i64::from(index));
    Some(UnwindRow {
        cfa: ValueRule::Register(gimli::X86::ESP, 0),
        return_address: slot(10),
        saved: (0..8).map(|index| (gimli::Register(7 - index), slot(index))).collect(),
        is_signal: true,
        bytecode_address: None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::Code;
    use super::*;
    use crate::elf::Section;
    use crate::module::Content;

    /// This is `__kernel_vsyscall` on Intel's processors.
    #[test]
    fn the_stack_pointer_outlasts_sysenter() {
        let data = b"\x51\x52\x55\x89\xe5\x0f\x34\xcd\x80\x5d\x5a\x59\xc3"[..].into();
        let code = Some(Section { address: 0x1000, data });
        let module = &Module::new(String::new(), Content::Generated(code));
        for (pc, size) in [(0x1000, 4), (0x1002, 12), (0x1003, 16), (0x1005, 16), (0x100c, 4)] {
            let cfa = Code { isa: Isa::X86, module }.row_from_return(pc, true).map(|it| it.cfa);
            let is_right =
                matches!(cfa, Some(ValueRule::Register(gimli::X86::ESP, it)) if it == size);
            assert!(is_right, "at {pc:x}");
        }
    }
}
