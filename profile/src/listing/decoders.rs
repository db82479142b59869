//! From bytes to assembly, spelled as objdump does as far as the decoders allow.

use anyhow::Result;
use iced_x86::{Formatter, GasFormatter, OpKind};
use ringtap_proto::Arch;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::Instruction;

/// Bytes that are no instruction become `(bad)` on x86-64, and `.inst` on arm64.
pub fn decode(arch: Arch, start: u64, bytes: &[u8]) -> Result<Vec<Instruction>> {
    Ok(match arch {
        Arch::X86_64 => x86_64(start, bytes),
        Arch::Arm64 => {
            let words = bytes.as_chunks().0.iter().zip(0..);
            words.map(|(&word, index)| arm64(start.wrapping_add(4 * index), word)).collect()
        }
    })
}

fn x86_64(start: u64, bytes: &[u8]) -> Vec<Instruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_first_operand_char_index(7);
    options.set_uppercase_hex(false);
    options.set_small_hex_numbers_in_decimal(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    options.set_always_show_scale(true);
    let decoder = iced_x86::Decoder::with_ip(64, bytes, start, iced_x86::DecoderOptions::NONE);
    let instructions = decoder.into_iter().map(|it| {
        let mut text = String::new();
        formatter.format(&it, &mut text);
        let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64());
        Instruction { address: it.ip(), size: it.len() as u64, text, target, lines: [].into() }
    });
    instructions.collect()
}

fn arm64(address: u64, word: [u8; 4]) -> Instruction {
    let mut instruction = Instruction { address, size: 4, ..Instruction::default() };
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word)) else {
        instruction.text = format!(".inst  {:#010x}", u32::from_le_bytes(word));
        return instruction;
    };
    let mut text = decoded.to_string();
    for operand in decoded.operands {
        let Operand::PCOffset(offset) = operand else { continue };
        let base = if decoded.opcode == Opcode::ADRP { address & !0xfff } else { address };
        let target = base.wrapping_add_signed(offset);
        text = text.replace(&operand.to_string(), &format!("{target:#x}"));
        // The others, `adr` and `ldr` and their like, refer to data.
        instruction.target = text.starts_with(['b', 'c', 't']).then_some(target);
    }
    instruction.text = match text.split_once(' ') {
        Some((mnemonic, operands)) => format!("{mnemonic:6} {operands}"),
        None => text,
    };
    instruction
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(arch: Arch, bytes: &[u8]) -> Vec<(String, Option<u64>)> {
        decode(arch, 0x1234, bytes).unwrap().into_iter().map(|it| (it.text, it.target)).collect()
    }

    #[test]
    fn relative_operands_become_addresses() {
        assert_eq!(
            listed(Arch::X86_64, b"\x8b\x14\x96\xeb\xfb"),
            [("mov    (%rsi,%rdx,4),%edx".into(), None), ("jmp    0x1234".into(), Some(0x1234))]
        );
        let words = [0xb000_0000_u32, 0x17ff_ffff].map(u32::to_le_bytes);
        assert_eq!(
            listed(Arch::Arm64, words.as_flattened()),
            [("adrp   x0, 0x2000".into(), None), ("b      0x1234".into(), Some(0x1234))]
        );
    }

    #[test]
    fn any_bytes_are_listed_without_a_gap() {
        let mut bytes = vec![0; 1 << 19];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for arch in [Arch::X86_64, Arch::Arm64] {
            let instructions = decode(arch, u64::MAX - 7, &bytes).unwrap();
            assert_eq!(instructions.iter().map(|it| it.size).sum::<u64>(), bytes.len() as u64);
        }
    }
}
