use super::*;
use crate::fuzzing;

/// The CFA's register and offset, and the offset from the CFA of each saved register.
type Frame = (u16, i64, Vec<(u16, i64)>);

fn frame(row: UnwindRow) -> Frame {
    let ValueRule::Register(base, size) = row.cfa else { panic!("the CFA is not from a register") };
    let rules = row.saved.into_iter().chain([(Arm::LR, row.return_address)]);
    let slots = rules.filter_map(|it| match it.1 {
        ValueRule::Offset(offset) => Some((it.0.0, offset)),
        _ => None,
    });
    (base.0, size, slots.collect())
}

/// What a prologue does to the stack, and the unwind instructions that undo it, in the EHABI's terms.
fn random_prologue(random: &mut fastrand::Rng) -> (Frame, Vec<u8>) {
    let (mut size, mut slots, mut instructions) = (0, Vec::new(), Vec::<Vec<u8>>::new());
    let mut push = |size: &mut i64, mask: u16| {
        for number in (0..15).rev().filter(|number| mask >> number & 1 == 1) {
            *size += 4;
            slots.push((number, -*size));
        }
    };
    if random.bool() {
        let mask = random.u8(1..16);
        push(&mut size, mask.into());
        instructions.push(vec![0xb1, mask]);
    }
    if random.bool() {
        let (last, has_lr) = (random.u8(..8), random.u8(..2));
        push(&mut size, ((1 << (last + 5)) - 16) | u16::from(has_lr) << 14);
        instructions.push(vec![0xa0 | has_lr << 3 | last]);
    } else {
        let mask = random.u16(..) & 0x5ff0 | 0x10;
        push(&mut size, mask);
        instructions.push((0x8000 | mask >> 4).to_be_bytes().to_vec());
    }
    for _ in 0..random.u8(..4) {
        let count = random.u8(..8);
        let (bytes, instruction) = match random.u8(..5) {
            0 => (8 * (i64::from(count) + 1), vec![0xd0 | count]), // vpush {d8-dN}
            1 => (8 * (i64::from(count) + 1), vec![0xc9, 0x80 | count]),
            2 => (8 * (i64::from(count) + 1) + 4, vec![0xb8 | count]), // fstmdbx
            3 => (0x204 + 4 * (128 * i64::from(count) + 5), vec![0xb2, 0x85, count]),
            _ => (4 * (8 * i64::from(count) + 1), vec![8 * count]),
        };
        size += bytes;
        instructions.push(instruction);
    }
    let mut base = Arm::SP.0;
    if random.bool() {
        let words = random.u8(1..3);
        (base, size) = (random.choice([7, 11]).unwrap(), size - 4 * i64::from(words)); // add fp, sp, #N
        instructions.push(vec![0x90 | base as u8, 0x40 | (words - 1)]);
    }
    slots.sort_unstable();
    ((base, size, slots), instructions.into_iter().rev().flatten().collect())
}

/// An entry of `.ARM.extab` that starts with `header`, in which `None` stands for the count of words.
fn entry(header: &[Option<u8>], instructions: &[u8]) -> Vec<u8> {
    let size = (header.len() + instructions.len()).next_multiple_of(4);
    let count = (size - header.len().next_multiple_of(4)) / 4;
    let mut bytes: Vec<_> = header.iter().map(|it| it.unwrap_or(count as u8)).collect();
    bytes.extend(instructions);
    bytes.resize(size, 0xb0);
    bytes.chunks(4).flat_map(|word| word.iter().rev().copied()).collect()
}

#[test]
fn each_function_gets_the_frame_that_its_prologue_made() {
    const FUNCTIONS: u32 = 200;
    const CODE: u32 = 0x10_0000;
    let mut random = fastrand::Rng::with_seed(15);
    let (mut index, mut extab, mut frames) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..FUNCTIONS {
        let (expected, instructions) = random_prologue(&mut random);
        let (place, cannot_unwind) = (fuzzing::ARM_CONTENT + 8 * number, random.u8(..8) == 0);
        let in_extab = fuzzing::ARM_CONTENT + 8 * FUNCTIONS + extab.len() as u32 - (place + 4);
        let second = if cannot_unwind {
            CANT_UNWIND
        } else if instructions.len() <= 3 {
            u32::from_le_bytes(entry(&[Some(0x80)], &instructions).try_into().unwrap())
        } else {
            let with_personality = [Some(0x7f), Some(1), Some(2), Some(3), None];
            let header = if random.bool() { &[Some(0x81), None][..] } else { &with_personality };
            extab.extend(entry(header, &instructions));
            in_extab
        };
        index.extend([CODE + 16 * number - place, second].map(u32::to_le_bytes).as_flattened());
        frames.push((!cannot_unwind).then_some(expected));
    }
    let file = fuzzing::arm_file(&[&index[..], &extab].concat(), index.len());
    let elf = Elf::parse(file.into()).unwrap();
    assert!(exidx_row(&elf, u64::from(CODE) - 1).is_none());
    for (start, expected) in (u64::from(CODE)..).step_by(16).zip(frames) {
        for address in [start, start + 15] {
            assert_eq!(exidx_row(&elf, address).map(frame), expected, "{address:x}");
        }
    }
}

#[test]
fn instructions_that_refuse_or_are_reserved_or_cut_short_give_no_row() {
    let refused: [&[u8]; 8] = [
        &[0x80, 0],
        &[0x84],
        &[0x82, 0],
        &[0x88, 0],
        &[0x9d],
        &[0xb1, 0x10],
        &[0xb2, 0x80],
        &[0xff],
    ];
    assert!(refused.iter().all(|it| row_of(it).is_none()));
    assert!(instructions_in(&[0xb0, 0xb0, 1, 0x81]).is_none());
}

#[test]
fn random_tables_and_code_are_unwound_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(32);
    for _ in 0..60 {
        let mut bytes: Vec<_> = (0..random.usize(..600)).map(|_| random.u8(..)).collect();
        // Most entries are for code nearby, and have their instructions there or in themselves.
        for word in bytes.as_chunks_mut().0.iter_mut().take(16) {
            let compact = 0x8000_0000 | random.u32(..1 << 24);
            let near =
                random.choice([random.clone().u32(..600), compact, u32::from_le_bytes(*word)]);
            *word = near.unwrap().to_le_bytes();
        }
        fuzzing::exidx(&bytes);
    }
}
