//! Whatever the registers, the stack and the tables hold, a walk ends within its limit, and neither
//! the stepper nor the reuse of frames changes its result.

use ringtap_proto::{Arch, Cut, Verdict};

use super::{CODE, STACK, Thread, space_of};
use crate::blocking::BlockingMode;
use crate::options::Stepper;
use crate::registers::{RegisterFile, register_mask};
use crate::test_bytes::elf::{self, FILE_SIZE};
use crate::test_bytes::words;
use crate::unwind::walk::{Stop, Walk, WalkState};
use crate::unwind::{MAX_DEPTH, StackMemory, UserCopy, WalkContext, Walker};

const STACK_WORDS: u64 = 256;

/// Call frame instructions that make sense one by one, and seldom together.
fn instructions(arch: Arch, random: &mut fastrand::Rng) -> Vec<u8> {
    // Most functions are ordinary: they have a frame of 16 bytes, and some have none, or no caller.
    let start: &[u8] = match (arch, random.u8(..8)) {
        (Arch::X86_64, 0 | 3) => &[0x07, 16],
        (Arch::Arm64, 0 | 3) => &[0x07, 30],
        (_, 1) => &[],
        (Arch::X86_64, 2) => &[0x0c, 6, 16, 0x86, 2],
        (Arch::Arm64, 2) => &[0x0c, 29, 16, 0x9d, 2, 0x9e, 1],
        (Arch::X86_64, _) => &[0x0e, 16, 0x86, 2],
        (Arch::Arm64, _) => &[0x0e, 16, 0x9d, 2, 0x9e, 1],
    };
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
    start.iter().copied().chain((0..count).flat_map(instruction)).collect()
}

/// Random code, and a table of [`instructions`], with a few damaged bytes.
fn program(arch: Arch, random: &mut fastrand::Rng) -> Vec<u8> {
    let code = (0..FILE_SIZE).map(|_| random.u8(..)).collect();
    let entries: Vec<_> =
        (0..16).map(|index| (index * 0xf0, 0xf0, instructions(arch, random))).collect();
    let (mut file, tables_end) = elf::with_entries(arch, code, &entries);
    for _ in 0..random.choice([0, 0, 3, 30]).unwrap() {
        file[random.usize(..tables_end)] = random.u8(..);
    }
    file
}

fn value(random: &mut fastrand::Rng) -> u64 {
    match random.u8(..10) {
        0..5 => CODE + random.u64(..FILE_SIZE),
        5..8 => STACK + 8 * random.u64(..STACK_WORDS),
        8 => random.u64(..16).wrapping_sub(8),
        _ => random.u64(..),
    }
}

/// What the evaluator makes of a stack by itself: the pc of each frame, and the verdict.
fn evaluated(
    thread: &Thread,
    state: &mut WalkState,
    registers: &[(u32, u64)],
    stack: &[u64],
) -> (Vec<u64>, Verdict) {
    let copy = UserCopy::from_parts(registers, words(stack), true);
    let (arch, user, pages) = (state.isa.arch(), copy.state(), &copy.pages[..]);
    let memory = StackMemory::new(arch, &user, &pages);
    let context =
        WalkContext { space: &thread.space, memory, generated: None, mode: BlockingMode::Blocking };
    let verdict =
        match Walk::new(state, &context, RegisterFile::complete(arch, &user)).run(|_, _| false) {
            Err(Stop::Root) => Verdict::Whole,
            Err(Stop::Cut(reason)) => Verdict::Cut(reason),
            _ => Verdict::Cut(Cut::UnsupportedRule),
        };
    let pcs = state.frames.iter().zip(0..).map(|(it, depth)| it.address + u64::from(depth > 0));
    (pcs.collect(), verdict)
}

#[test]
fn random_registers_stacks_and_tables_give_what_the_evaluator_gives() {
    let mut random = fastrand::Rng::with_seed(4);
    for (arch, sp) in [(Arch::X86_64, 7), (Arch::Arm64, 31)] {
        let (mut thread, mut state) =
            (Thread::new(arch), WalkState::new(arch.into(), Stepper::Framehop));
        let mut builtin =
            Thread { walker: Walker::new(arch, Stepper::Builtin), ..Thread::new(arch) };
        let (mut verdicts, mut long_walks, mut reuses) = (Vec::<Verdict>::new(), 0, 0);
        for _ in 0..200 {
            thread.space = space_of(program(arch, &mut random));
            builtin.space = thread.space.clone();
            let mut stack: Vec<_> = (0..STACK_WORDS).map(|_| value(&mut random)).collect();
            for _ in 0..100 {
                let numbers = (0..64).filter(|number| register_mask(arch) >> number & 1 == 1);
                let is_sound = random.u8(..8) > 0;
                let registers: Vec<_> = numbers
                    .map(|it| (it, if it == sp && is_sound { STACK } else { value(&mut random) }))
                    .collect();
                stack[random.usize(..16)] = value(&mut random);
                let is_tried_as_shallow = random.u8(..4) == 0;
                thread.previous.not_shallow_for = if is_tried_as_shallow { 0 } else { 2 };
                let (pcs, verdict) = thread.sample(&registers, &stack);
                assert_eq!(
                    (pcs.clone(), verdict),
                    evaluated(&thread, &mut state, &registers, &stack)
                );
                assert_eq!((pcs.clone(), verdict), builtin.sample(&registers, &stack));
                assert!((1..=MAX_DEPTH).contains(&pcs.len()));
                assert!(pcs[1..].iter().all(|pc| thread.space.find(pc - 1).is_some()), "{pcs:x?}");
                long_walks += usize::from(pcs.len() > 3);
                reuses +=
                    usize::from(!is_tried_as_shallow && thread.walker.frames_unwound() < pcs.len());
                verdicts.extend(Some(verdict).filter(|it| !verdicts.contains(it)));
            }
        }
        assert!(long_walks > 20 && reuses > 20, "{arch:?}: {long_walks}, {reuses}");
        assert!(verdicts.len() >= 6, "{arch:?}: {verdicts:?}");
    }
}
