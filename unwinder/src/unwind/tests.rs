//! Whatever the registers, the stack and the tables hold, a walk ends, and within its limit.

use std::sync::Arc;

use ringtap_proto::record::Mmap;
use ringtap_proto::{Arch, Verdict};

use super::{MAX_DEPTH, Snapshot, Trail, Walker, register_mask};
use crate::address_space::AddressSpace;
use crate::image::{Code, Content};

const CODE: u64 = 0x10_0000;
const CODE_SIZE: u64 = 0x1000;
const STACK: u64 = 0x7000_0000;
const STACK_WORDS: u64 = 256;
/// Where `.eh_frame_hdr` starts in the image.
const TABLES: usize = 0x200;
const FUNCTIONS: u32 = 16;

/// Call frame instructions that make sense one by one, and seldom together.
fn instructions(random: &mut fastrand::Rng) -> Vec<u8> {
    let count = random.usize(..8).saturating_sub(3);
    let instruction = |_| {
        let (register, other, number) = (random.u8(..34), random.u8(..34), random.u8(..12));
        match random.u8(..12) {
            0 => vec![0x40 | number],
            1 => vec![0x0c, register, 8 * number],
            2 | 3 => vec![0x0e, 8 * number],
            4 | 5 => vec![0x80 | register, number],
            6 => vec![0x09, register, other],
            7 => vec![0x0f, 3, 0x70 + register % 32, 8 * number, 0x06],
            8 => vec![0x10, register, 2, 0x70 + other % 32, number],
            9 => vec![0x16, register, 3, 0x2f, 0xfd, 0xff], // it jumps to itself
            10 => vec![0x12, register, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x7f],
            _ => vec![[0x0a, 0x0b, 0x2d][usize::from(number % 3)]],
        }
    };
    (0..count).flat_map(instruction).collect()
}

/// A small ELF file: random code, and a table of [`instructions`].
fn image(arch: Arch, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut file: Vec<_> = (0..CODE_SIZE).map(|_| random.u8(..)).collect();
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let (machine, rules) = match arch {
        Arch::X86_64 => (62, [16, 1, 0x03, 0x0c, 7, 8, 0x90, 1]),
        Arch::Arm64 => (183, [30, 1, 0x03, 0x0c, 31, 16, 0x9e, 1]),
    };
    let header =
        [0x0001_0102_464c_457f, 0, 3 | machine << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 2];
    let index_size = 12 + 8 * FUNCTIONS;
    let load = [1 | 5 << 32, 0, 0, 0, CODE_SIZE, CODE_SIZE, 0x1000];
    let tables = TABLES as u64;
    let index = [0x6474_e550, tables, tables, tables, index_size.into(), index_size.into(), 4];
    file[..176].copy_from_slice(&words(&[&header[..], &load, &index].concat()));

    let eh_frame_start = TABLES as u32 + index_size;
    let mut eh_frame = [&[18, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78][..], &rules].concat();
    let mut index = vec![0x0303_0301, eh_frame_start, FUNCTIONS];
    for start in (0..FUNCTIONS).map(|number| number * 0xf0) {
        let (offset, body) = (eh_frame.len() as u32, instructions(random));
        index.extend([start, eh_frame_start + offset]);
        eh_frame.extend(
            [13 + body.len() as u32, offset + 4, start, 0xf0]
                .into_iter()
                .flat_map(u32::to_le_bytes),
        );
        eh_frame.extend([0].into_iter().chain(body));
    }
    let tables: Vec<_> = index.into_iter().flat_map(u32::to_le_bytes).chain(eh_frame).collect();
    file[TABLES..][..tables.len()].copy_from_slice(&tables);
    for _ in 0..random.choice([0, 0, 3, 30]).unwrap() {
        file[random.usize(..TABLES + tables.len())] = random.u8(..);
    }
    file
}

fn value(random: &mut fastrand::Rng) -> u64 {
    match random.u8(..10) {
        0..5 => CODE + random.u64(..CODE_SIZE),
        5..8 => STACK + 8 * random.u64(..STACK_WORDS),
        8 => random.u64(..16).wrapping_sub(8),
        _ => random.u64(..),
    }
}

#[test]
fn random_registers_stacks_and_tables_end_every_walk() {
    let mut random = fastrand::Rng::with_seed(4);
    for (arch, sp) in [(Arch::X86_64, 7), (Arch::Arm64, 31)] {
        let (mut walker, mut verdicts, mut long_walks) =
            (Walker::new(arch), Vec::<Verdict>::new(), 0);
        for _ in 0..300 {
            let code = Arc::new(Code::new(
                "image".to_owned(),
                Content::of_file(Some(image(arch, &mut random).into())),
            ));
            let mut space = AddressSpace::default();
            space.insert(code.region(&Mmap {
                start: CODE,
                end: CODE + CODE_SIZE,
                inode: 1,
                ..Mmap::default()
            }));
            let stack: Vec<_> =
                (0..STACK_WORDS).flat_map(|_| value(&mut random).to_le_bytes()).collect();
            for _ in 0..100 {
                let numbers = (0..64).filter(|number| register_mask(arch) >> number & 1 == 1);
                let is_sound = random.u8(..8) > 0;
                let registers: Vec<_> = numbers
                    .map(|it| (it, if it == sp && is_sound { STACK } else { value(&mut random) }))
                    .collect();
                let snapshot = Snapshot::from_parts(&registers, stack.clone(), random.bool());
                let (user, mut addresses) = (snapshot.state(), Vec::new());
                let trail = &mut Trail::new(&mut addresses, [].into_iter());
                let ending = walker.walk_patiently(&space, None, &user, &[], trail);
                assert!((1..=MAX_DEPTH).contains(&addresses.len()));
                assert!(
                    addresses[1..].iter().all(|&address| space.find(address).is_some()),
                    "{addresses:x?}"
                );
                long_walks += usize::from(addresses.len() > 3);
                verdicts.extend(Some(ending.verdict).filter(|it| !verdicts.contains(it)));
            }
        }
        assert!(long_walks > 100 && verdicts.len() >= 6, "{arch:?}: {long_walks}, {verdicts:?}");
    }
}
