//! From bytes to assembly, spelled as objdump does as far as the decoders allow.

use anyhow::Result;
use iced_x86::{Formatter, GasFormatter, OpKind, Register};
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
    options.set_show_zero_displacements(true);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    let decoder = iced_x86::Decoder::with_ip(64, bytes, start, iced_x86::DecoderOptions::NONE);
    let instructions = decoder.into_iter().map(|it| {
        let mut text = String::new();
        formatter.options_mut().set_always_show_scale(it.memory_index() != Register::None);
        formatter.format(&it, &mut text);
        let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch64());
        Instruction { address: it.ip(), size: it.len() as u64, text, target, lines: [].into() }
    });
    instructions.collect()
}

fn arm64(address: u64, bytes: [u8; 4]) -> Instruction {
    let (word, mut target) = (u32::from_le_bytes(bytes), None);
    let text = match InstDecoder::default().decode(&mut U8Reader::new(&bytes)) {
        Ok(decoded) => {
            let mut text = corrected(word, decoded.opcode, decoded.to_string());
            for operand in decoded.operands {
                let Operand::PCOffset(offset) = operand else { continue };
                let base = if decoded.opcode == Opcode::ADRP { address & !0xfff } else { address };
                let absolute = base.wrapping_add_signed(offset);
                text = text.replace(&operand.to_string(), &format!("{absolute:#x}"));
                // The others, `adr` and `ldr` and their like, refer to data.
                target = text.starts_with(['b', 'c', 't']).then_some(absolute);
            }
            respelled(&text)
        }
        Err(_) => format!(".inst  {word:#010x}"),
    };
    Instruction { address, size: 4, text, target, lines: [].into() }
}

/// yaxpeax-arm 0.5 drops a bit of the register of `msr`, and the `uxtw` of a 64-bit `add` or `sub`.
/// It does not know `bti`, and calls a vector's `dup` a `mov`.
fn corrected(word: u32, opcode: Opcode, text: String) -> String {
    let register = |prefix, number| match number & 31 {
        31 => format!("{prefix}zr"),
        number => format!("{prefix}{number}"),
    };
    let before = |operand| text.rsplit_once(operand).map_or(&*text, |it| it.0);
    match word {
        _ if word & 0xfff0_0000 == 0xd510_0000 => {
            format!("{}, {}", before(", "), register('x', word))
        }
        _ if word & 0x9fe0_e000 == 0x8b20_4000 => {
            let extended = format!("{}, {}, uxtw", before(", w"), register('w', word >> 16));
            match word >> 10 & 7 {
                0 => extended,
                shift => format!("{extended} #{shift}"),
            }
        }
        _ if word & !0xc0 == 0xd503_241f => {
            ["bti", "bti c", "bti j", "bti jc"][(word >> 6 & 3) as usize].to_owned()
        }
        _ if opcode == Opcode::DUP => text.replacen("mov v", "dup v", 1),
        _ => text,
    }
}

/// objdump has other names for two conditions, and gives offsets and numbers of bits in decimal.
fn respelled(text: &str) -> String {
    const COUNT_BITS: [&str; 14] = [
        "asr", "bfi", "bfxil", "ext", "extr", "lsl", "lsr", "ror", "sbfiz", "sbfx", "tbnz", "tbz",
        "ubfiz", "ubfx",
    ];
    let text = text.replace("b.hs", "b.cs").replace("b.lo", "b.cc");
    let Some((mnemonic, operands)) = text.split_once(' ') else { return text };
    let mut is_decimal = COUNT_BITS.contains(&mnemonic);
    let operands = operands.split(", ").map(|operand| {
        is_decimal |= operand.starts_with('[');
        let number = operand.trim_end_matches([']', '!']);
        let decimal = number.split_once("0x").filter(|it| is_decimal && it.0.starts_with('#'));
        match (operand, decimal.map(|(sign, digits)| (sign, u64::from_str_radix(digits, 16)))) {
            ("hs", _) => "cs".to_owned(),
            ("lo", _) => "cc".to_owned(),
            (_, Some((sign, Ok(value)))) => format!("{sign}{value}{}", &operand[number.len()..]),
            _ => operand.to_owned(),
        }
    });
    format!("{mnemonic:6} {}", operands.collect::<Vec<_>>().join(", "))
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
    fn the_decoders_mistakes_are_corrected() {
        for (word, text) in [
            (0xd51b_d053_u32, "msr    tpidr_el0, x19"),
            (0xcb24_5284, "sub    x4, x20, w4, uxtw #4"),
            (0xeb22_42bf, "cmp    x21, w2, uxtw"),
            (0x4e08_0400, "dup    v0.2d, v0.d[0]"),
        ] {
            assert_eq!(listed(Arch::Arm64, &word.to_le_bytes())[0].0, text);
        }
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
