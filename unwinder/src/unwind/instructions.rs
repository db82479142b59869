//! What a few instructions show about code that no table covers: signal trampolines, PLT stubs,
//! and the starts and ends of functions, where a frame pointer would skip the caller.

use gimli::{Register, X86_64};
use ringtap_proto::Arch;

use super::recipe::{Recipe, Source};
use super::registers::Abi;
use crate::image::Code;

/// How many instructions are followed.
const LOOKAHEAD: usize = 8;
const X86_SET_FP: [u8; 3] = [0x48, 0x89, 0xe5];
/// `stp x16, x30, [sp, #-16]!`, which starts the head of a PLT.
const ARM_PLT_PUSH: u32 = 0xa9bf_7bf0;

/// If a signal trampoline starts at `pc` or, when it `may_be_inside`, a little before.
pub fn signal_frame(arch: Arch, code: &Code, pc: u64, may_be_inside: bool) -> Option<Recipe> {
    // A call of rt_sigreturn, and where the kernel's signal frame has each register and then pc.
    let (trampoline, inside, first_slot, order): (&[u8], _, _, Vec<u16>) = match arch {
        Arch::X86_64 => (
            b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
            [7, 9],
            40,
            (8..16).chain([5, 4, 6, 3, 1, 0, 2, 7]).collect(),
        ),
        Arch::Arm64 => (b"\x68\x11\x80\xd2\x01\0\0\xd4", [4, 8], 0x138, (0..32).collect()),
    };
    let starts = |back: u64| code.bytes_at(pc.wrapping_sub(back)).starts_with(trampoline);
    let slot = |index: usize| Source::At(first_slot + 8 * index as i64);
    (starts(0) || may_be_inside && inside.into_iter().any(starts)).then(|| Recipe {
        cfa: Source::Register(Abi::of(arch).sp, 0),
        return_address: slot(order.len()),
        saved: order
            .iter()
            .enumerate()
            .map(|(index, &number)| (Register(number), slot(index)))
            .collect(),
        is_signal: true,
        dex_pc: None,
    })
}

/// If the code at `pc` is about to return, to jump on, or to set up its frame.
pub fn frame_edge(arch: Arch, code: &Code, pc: u64, is_interrupted: bool) -> Option<Recipe> {
    match arch {
        Arch::X86_64 => x86_frame_edge(code, pc, is_interrupted),
        Arch::Arm64 => is_interrupted
            .then(|| arm_frame_size(code, pc))
            .flatten()
            .map(|it| Recipe::of_plain_frame(arch, it)),
    }
}

fn x86_frame_edge(code: &Code, pc: u64, is_interrupted: bool) -> Option<Recipe> {
    let follows = |back: u64, start: &[u8]| code.bytes_at(pc.wrapping_sub(back)).starts_with(start);
    let (mut rest, mut popped, mut fp_slot) = (code.bytes_at(pc), 0, None);
    let size = (0..LOOKAHEAD).find_map(|_| {
        let (length, pops) = match *rest {
            [0xc2 | 0xc3, ..] => return Some(Some(popped)), // ret
            [0x48, 0x83, 0xc4, bytes, ..] => (4, (bytes as i8).into()), // add rsp
            [0x5d, ..] => {
                fp_slot = Some(popped); // pop rbp
                (1, 8)
            }
            // After a call that does not return, the next function may begin.
            _ if !is_interrupted => return Some(None),
            [0x48, 0x83, 0xec, bytes, ..] => (4, -i64::from(bytes as i8)), // sub rsp
            [0x55, 0x48, 0x89, 0xe5, ..] => return Some(Some(popped)),     // push rbp; mov rbp, rsp
            [0x48, 0x89, 0xe5, ..] if follows(1, &[0x55]) => return Some(Some(8)),
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => (4, 0), // endbr64
            [0xff, 0xd0..=0xd7, ..] => (2, 0),      // call a register
            // The rest are PLTs. An entry pushes one word before it goes to the head, and that another.
            [0xff, 0x25, ..] if follows(6, &[0xff, 0x35]) => return Some(Some(16)),
            [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] | [0x68, _, _, _, _, 0xe9, ..] => {
                return Some(Some(popped));
            }
            [0xff, 0x35, _, _, _, _, 0xff, 0x25, ..] => return Some(Some(popped + 8)),
            [0xe9, ..] if follows(5, &[0x68]) && follows(11, &[0xff, 0x25]) => {
                return Some(Some(8));
            }
            [0x41, 0xbb, _, _, _, _, ..] => (6, 0), // mov r11d
            [0x41, 0x53, ..] => (2, -8),            // push r11
            _ => return Some(None),
        };
        (rest, popped) = (&rest[length..], popped + pops);
        None
    });
    let size = size.flatten().filter(|&size| size >= 0)?;
    let saved = fp_slot.map(|slot| (X86_64::RBP, Source::At(slot - size - 8)));
    Some(Recipe {
        saved: saved.into_iter().collect(),
        ..Recipe::of_plain_frame(Arch::X86_64, size)
    })
}

/// x86-64 bionic's `memmove`, which is also its `memcpy`, pushes rbx until it returns, and its table
/// does not say so. This is the true rule at `pc`, if the function at `start` is that one.
pub fn bionic_memmove(code: &Code, start: u64, pc: u64) -> Option<Recipe> {
    const PROLOGUE: &[u8] = b"\x53\x48\x89\xf8"; // push rbx; mov rax, rdi
    let has_pushed = pc > start
        && code.bytes_at(start).starts_with(PROLOGUE)
        && !code.bytes_at(pc).starts_with(&[0xc3]); // ret
    has_pushed.then(|| Recipe {
        saved: vec![(X86_64::RBX, Source::At(-16))],
        ..Recipe::of_plain_frame(Arch::X86_64, 8)
    })
}

fn arm_words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// `add x29, sp, #N`, of which `mov` is a case.
fn arm_sets_fp(word: u32) -> bool {
    word & 0xffc0_03ff == 0x9100_03fd
}

fn arm_frame_size(code: &Code, pc: u64) -> Option<i64> {
    // Hints (bti, pac, nop), and a PLT's `adrp x16`, `ldr x17, [x16]` and `add x16, x16`.
    let is_harmless = |word: &u32| {
        let patterns = [
            (0xffff_f01f, 0xd503_201f),
            (0x9f00_001f, 0x9000_0010),
            (0xffc0_03ff, 0xf940_0211),
            (0xffc0_03ff, 0x9100_0210),
        ];
        patterns.iter().any(|(mask, pattern)| word & mask == *pattern)
    };
    // `stp x29, x30, [sp, #-N]!`
    let pushed = |word: u32| {
        (word & 0xffe0_7fff == 0xa9a0_7bfd).then(|| 8 * (128 - i64::from(word >> 15 & 127)))
    };
    let mut earlier =
        (1..=4).filter_map(|back| arm_words(code.bytes_at(pc.wrapping_sub(4 * back))).next());
    match arm_words(code.bytes_at(pc)).take(LOOKAHEAD).find(|word| !is_harmless(word))? {
        0xd61f_0220 if earlier.find(|word| !is_harmless(word)) == Some(ARM_PLT_PUSH) => Some(16),
        0xd61f_0220 | 0xd65f_03c0 | ARM_PLT_PUSH => Some(0), // br x17, ret
        word if arm_sets_fp(word) => pushed(earlier.next()?),
        word => pushed(word).map(|_| 0),
    }
}

/// Whether the instruction before `return_address` calls the function that `pc` is in, and that
/// has no frame pointer of its own by then.
pub fn calls_frameless(arch: Arch, code: &Code, return_address: u64, pc: u64) -> bool {
    /// Further from the place that is called, `pc` is likely to be in another function.
    const LONGEST_LEAF: u64 = 1024;
    let target = match arch {
        Arch::X86_64 => match *code.bytes_at(return_address.wrapping_sub(5)) {
            [0xe8, a, b, c, d, ..] => Some(i64::from(i32::from_le_bytes([a, b, c, d]))),
            _ => None,
        },
        Arch::Arm64 => arm_words(code.bytes_at(return_address.wrapping_sub(4)))
            .next()
            .filter(|word| word >> 26 == 0x25)
            .map(|word| i64::from((word << 6) as i32 >> 4) - 4),
    };
    let body = target.map(|offset| return_address.wrapping_add_signed(offset)).and_then(|start| {
        code.bytes_at(start)
            .get(..pc.checked_sub(start).filter(|&length| length < LONGEST_LEAF)? as usize)
    });
    body.is_some_and(|body| match arch {
        Arch::X86_64 => !body.windows(3).any(|bytes| bytes == X86_SET_FP),
        Arch::Arm64 => !arm_words(body).any(arm_sets_fp),
    })
}
