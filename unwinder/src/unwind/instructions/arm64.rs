//! What arm64 instructions show about a frame.
//!
//! A function may run for long with its return address only in the link register: a leaf does, and
//! so does one whose frame is set up only on its slow path. The kernel's vDSO is such code, and has
//! no unwind table. So the instructions are followed until they show where the return address is.

use gimli::Register;
use ringtap_proto::Arch;

use crate::cfi::{UnwindRow, ValueRule};
use crate::module::Module;

/// How many instructions are followed, on all paths together.
const LOOKAHEAD: usize = 400;
/// A function sets its frame pointer within this many instructions of pushing its frame record.
const LONGEST_PROLOGUE: u64 = 8;
/// `stp x16, x30, [sp, #-16]!`, which starts the head of a PLT.
const PLT_PUSH: u32 = 0xa9bf_7bf0;

const FP: u32 = 29;
const LR: u32 = 30;
const SP: u32 = 31;

/// What an instruction means to the search for the return address.
#[derive(PartialEq)]
enum Instruction {
    /// `ret`, or a push of the link register, which it has not done before.
    UsesLinkRegister,
    /// `br x17`, which ends a PLT stub.
    LeavesPlt,
    /// `add x29, sp, #N`, of which `mov` is a case.
    SetsFramePointer,
    /// It loads or overwrites the link register or the frame pointer, so the function has saved them.
    NeedsFrame,
    /// Nothing can be told from what follows.
    EndsPath,
    Branch {
        distance: i64,
        is_conditional: bool,
    },
    /// It adds to the stack pointer, and may load registers from the stack: a bit for each.
    Other {
        sp_change: i64,
        loaded: u32,
    },
}

/// The `bits` of `word` from `lowest` up, as a signed number.
fn signed_field(word: u32, lowest: u32, bits: u32) -> i64 {
    i64::from((word << (32 - lowest - bits)) as i32 >> (32 - bits))
}

/// How many bytes `stp x29, x30, [sp, #-N]!` pushes, if `word` is that.
fn pushed_frame_record(word: u32) -> Option<i64> {
    (word & 0xffe0_7fff == 0xa9a0_7bfd).then(|| -8 * signed_field(word, 15, 7))
}

fn decode(word: u32) -> Instruction {
    use Instruction::*;
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let branch = |lowest, bits, is_conditional| Branch {
        distance: 4 * signed_field(word, lowest, bits),
        is_conditional,
    };
    let (target, base) = (word & 31, word >> 5 & 31);
    let immediate = i64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
    match word {
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff | PLT_PUSH => UsesLinkRegister, // ret, retaa, retab
        0xd61f_0220 => LeavesPlt,
        _ if pushed_frame_record(word).is_some() => UsesLinkRegister,
        _ if is(0xffc0_03ff, 0x9100_03fd) => SetsFramePointer,
        _ if is(0xfc00_0000, 0x1400_0000) => branch(0, 26, false), // b
        _ if is(0xff00_0000, 0x5400_0000) => branch(5, 19, true),  // b.cond
        _ if is(0x7e00_0000, 0x3400_0000) => branch(5, 19, true),  // cbz, cbnz
        _ if is(0x7e00_0000, 0x3600_0000) => branch(5, 14, true),  // tbz, tbnz
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_0000, 0xd63f_0000) => NeedsFrame, // bl, blr
        _ if is(0xfe00_0000, 0xd600_0000) || is(0xffe0_0000, 0xd420_0000) => EndsPath, // br, brk
        _ if is(0xffff_0000, 0) => EndsPath,                       // udf
        _ if is(0xff80_03ff, 0x9100_03ff) => Other { sp_change: immediate, loaded: 0 }, // add sp, sp
        _ if is(0xff80_03ff, 0xd100_03ff) => Other { sp_change: -immediate, loaded: 0 }, // sub sp, sp
        _ if is(0x0a00_0000, 0x0800_0000) => decode_load_or_store(word, target, base),
        // Any other `add`, `sub` or `and` that writes the stack pointer.
        _ if target == SP && (is(0x3f80_0000, 0x1100_0000) || is(0x3fe0_0000, 0x0b20_0000)) => {
            EndsPath
        }
        _ if target == SP && is(0x7f80_0000, 0x1200_0000) => EndsPath,
        _ if is(0x0e00_0000, 0x0e00_0000) => Other { sp_change: 0, loaded: 0 }, // floating point
        _ if target == FP || target == LR => NeedsFrame,
        _ => Other { sp_change: 0, loaded: 0 },
    }
}

fn decode_load_or_store(word: u32, target: u32, base: u32) -> Instruction {
    let (is_pair, is_vector) = (word & 0x3800_0000 == 0x2800_0000, word >> 26 & 1 == 1);
    let is_load = word >> 22 & 1 == 1;
    let second = if is_pair { 1 << (word >> 10 & 31) } else { 0 };
    let registers = if is_vector { 0 } else { 1 << target | second };
    if registers & (1 << FP | 1 << LR) != 0 {
        return if is_load { Instruction::NeedsFrame } else { Instruction::EndsPath };
    }
    let size_bits = word >> 30;
    let sp_change = match base {
        SP if is_pair && word >> 23 & 1 == 1 => {
            signed_field(word, 15, 7) << (2 + if is_vector { size_bits } else { size_bits / 2 })
        }
        SP if word & 0x3b20_0400 == 0x3800_0400 => signed_field(word, 12, 9),
        _ => 0,
    };
    Instruction::Other { sp_change, loaded: if is_load && base == SP { registers } else { 0 } }
}

fn word_at(module: &Module, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*module.bytes_at(address).first_chunk()?))
}

/// The words before `address`, nearest first.
fn words_before(module: &Module, address: u64, count: u64) -> impl Iterator<Item = u32> {
    (1..=count).map_while(move |back| word_at(module, address.wrapping_sub(4 * back)))
}

/// One way that the code may go from the sampled instruction.
#[derive(Clone, Copy)]
struct Path {
    address: u64,
    /// How many bytes it has taken off the stack.
    popped: i64,
    /// A bit for each register that it has loaded from the stack.
    loaded: u32,
}

impl Path {
    /// The row for the sampled instruction, if the frame has `size` bytes at the end of this path.
    fn row(&self, size: i64) -> Option<UnwindRow> {
        let size = Some(self.popped + size).filter(|&size| size >= 0)?;
        let restored = (19..FP as u16).filter(|number| self.loaded >> number & 1 == 1);
        let saved = restored.map(|number| (Register(number), ValueRule::Undefined)).collect();
        Some(UnwindRow { saved, ..UnwindRow::of_plain_frame(Arch::Arm64, size) })
    }
}

/// The row at `pc`, if the return address is still in the link register there.
pub fn frame_edge(module: &Module, pc: u64) -> Option<UnwindRow> {
    let mut paths = vec![Path { address: pc, popped: 0, loaded: 0 }];
    let mut visited = Vec::new();
    while let Some(path) = paths.pop().filter(|_| visited.len() < LOOKAHEAD) {
        let Path { address, popped, loaded } = path;
        let Some(word) = word_at(module, address).filter(|_| !visited.contains(&address)) else {
            continue;
        };
        visited.push(address);
        let next = Path { address: address.wrapping_add(4), ..path };
        match decode(word) {
            Instruction::UsesLinkRegister => return path.row(0),
            // A `switch` may jump through x17 too. A PLT stub has an `add x16, x16, #N` just before.
            Instruction::LeavesPlt
                if !words_before(module, address, 2).any(|it| it & 0xffc0_03ff == 0x9100_0210) => {}
            // The head of a PLT is its push, three instructions that find the target, and the jump.
            Instruction::LeavesPlt => {
                let is_head = words_before(module, address, 4).last() == Some(PLT_PUSH);
                return path.row(if is_head { 16 } else { 0 });
            }
            Instruction::SetsFramePointer => {
                let is_other =
                    |word| matches!(decode(word), Instruction::Other { sp_change: 0, .. });
                let mut prologue = words_before(module, address, LONGEST_PROLOGUE);
                return path.row(pushed_frame_record(prologue.find(|&word| !is_other(word))?)?);
            }
            Instruction::NeedsFrame => return None,
            Instruction::EndsPath => {}
            Instruction::Branch { distance, is_conditional } => {
                paths.push(Path { address: address.wrapping_add_signed(distance), ..path });
                paths.extend(is_conditional.then_some(next));
            }
            Instruction::Other { sp_change, loaded: more } => {
                paths.push(Path { popped: popped + sp_change, loaded: loaded | more, ..next });
            }
        }
    }
    None
}

/// Where the `bl` before `return_address` leads, as a distance from that address.
pub fn call_target(module: &Module, return_address: u64) -> Option<i64> {
    let word = word_at(module, return_address.wrapping_sub(4)).filter(|word| word >> 26 == 0x25)?;
    Some(4 * signed_field(word, 0, 26) - 4)
}

pub fn sets_frame_pointer(code: &[u8]) -> bool {
    let mut words = code.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    words.any(|word| decode(word) == Instruction::SetsFramePointer)
}
