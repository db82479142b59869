//! What x86-64 instructions show about a frame.

use gimli::X86_64;
use ringtap_proto::Arch;

use crate::cfi::{UnwindRow, ValueRule};
use crate::module::Module;

/// How many instructions are followed.
const LOOKAHEAD: usize = 8;

/// Where the call before `return_address` leads, as a distance from that address.
pub fn call_target(module: &Module, return_address: u64) -> Option<i64> {
    match *module.bytes_at(return_address.wrapping_sub(5)) {
        [0xe8, a, b, c, d, ..] => Some(i32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    }
}

/// Whether `code` has a `mov rbp, rsp`.
pub fn sets_frame_pointer(code: &[u8]) -> bool {
    code.windows(3).any(|bytes| bytes == [0x48, 0x89, 0xe5])
}

pub fn frame_edge(module: &Module, pc: u64, is_interrupted: bool) -> Option<UnwindRow> {
    let follows =
        |back: u64, start: &[u8]| module.bytes_at(pc.wrapping_sub(back)).starts_with(start);
    let (mut rest, mut popped, mut fp_slot) = (module.bytes_at(pc), 0, None);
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
    let saved = fp_slot.map(|slot| (X86_64::RBP, ValueRule::Offset(slot - size - 8)));
    Some(UnwindRow {
        saved: saved.into_iter().collect(),
        ..UnwindRow::of_plain_frame(Arch::X86_64, size)
    })
}

/// x86-64 bionic's `memmove`, which is also its `memcpy`, pushes rbx until it returns, and its table
/// does not say so. This is the true rule at `pc`, if the function at `start` is that one.
pub fn bionic_memmove(module: &Module, start: u64, pc: u64) -> Option<UnwindRow> {
    const PROLOGUE: &[u8] = b"\x53\x48\x89\xf8"; // push rbx; mov rax, rdi
    let has_pushed = pc > start
        && module.bytes_at(start).starts_with(PROLOGUE)
        && !module.bytes_at(pc).starts_with(&[0xc3]); // ret
    has_pushed.then(|| UnwindRow {
        saved: vec![(X86_64::RBX, ValueRule::Offset(-16))],
        ..UnwindRow::of_plain_frame(Arch::X86_64, 8)
    })
}
