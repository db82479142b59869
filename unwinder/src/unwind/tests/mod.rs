//! Stacks whose frames are known because they are laid out here, word by word.

mod random;

use std::sync::Arc;

use ringtap_proto::record::Mmap;
use ringtap_proto::{Arch, Cut, Verdict};

use super::previous_stack::PreviousStack;
use super::rule::{Lookup, Rule, RuleCache};
use super::{Callchain, MAX_DEPTH, StackMemory, UserCopy, WalkContext, Walker};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::BlockingMode;
use crate::module::{Content, Module};
use crate::options::Stepper;
use crate::test_bytes::elf::{self, FILE_SIZE};
use crate::test_bytes::words;

const CODE: u64 = 0x10_0000;
const STACK: u64 = 0x7000_0000;

// x86-64's functions, by their call frame instructions.
const X86_ROOT: &[u8] = &[0x07, 16];
/// `sub rsp, 16`
const X86_PLAIN: &[u8] = &[0x0e, 24];
/// `push rbp; mov rbp, rsp`
const X86_FRAME_POINTER: &[u8] = &[0x0c, 6, 16, 0x86, 2];
/// `push rbx`
const X86_SAVES_RBX: &[u8] = &[0x0e, 16, 0x83, 2];
/// It has realigned its stack, and its CFA is 16 above rbx.
const X86_FROM_RBX: &[u8] = &[0x0c, 3, 16];
/// `sub rsp, 0x4000 - 8`
const X86_HUGE: &[u8] = &[0x0e, 0x80, 0x80, 0x01];
const X86: [&[u8]; 6] =
    [X86_ROOT, X86_PLAIN, X86_FRAME_POINTER, X86_SAVES_RBX, X86_FROM_RBX, X86_HUGE];

const ARM_ROOT: &[u8] = &[0x07, 30];
const ARM_LEAF: &[u8] = &[];
/// `stp x29, x30, [sp, #-16]!`
const ARM_PLAIN: &[u8] = &[0x0e, 16, 0x9d, 2, 0x9e, 1];
/// The same after `paciasp`.
const ARM_SIGNS: &[u8] = &[0x2d, 0x0e, 16, 0x9d, 2, 0x9e, 1];
const ARM: [&[u8]; 4] = [ARM_ROOT, ARM_LEAF, ARM_PLAIN, ARM_SIGNS];

fn space_of(file: Vec<u8>) -> AddressSpace {
    let module = Arc::new(Module::new("a".to_owned(), Content::of_file(Some(file.into()))));
    let mut space = AddressSpace::default();
    space.insert(Region::new(
        &module,
        &Mmap { start: CODE, end: CODE + FILE_SIZE, ..Mmap::default() },
    ));
    space
}

/// A thread that runs one program, and is sampled again and again.
struct Thread {
    functions: &'static [&'static [u8]],
    space: AddressSpace,
    walker: Walker,
    previous: PreviousStack,
}

impl Thread {
    fn new(arch: Arch) -> Self {
        let functions: &[_] = if arch == Arch::X86_64 { &X86 } else { &ARM };
        let space = space_of(elf::with_functions(arch, functions));
        Self {
            functions,
            space,
            walker: Walker::new(arch, Stepper::Framehop),
            previous: PreviousStack::default(),
        }
    }

    /// An address in the middle of a function.
    fn at(&self, function: &[u8]) -> u64 {
        let index = self.functions.iter().position(|it| *it == function).unwrap();
        CODE + elf::function(index as u64) + 0x40
    }

    /// `registers` have perf's numbers. Gives the pc of each frame.
    fn sample(&mut self, registers: &[(u32, u64)], stack: &[u64]) -> (Vec<u64>, Verdict) {
        let copy = UserCopy::from_parts(registers, words(stack), true);
        let (user, pages) = (copy.state(), &copy.pages[..]);
        let memory = StackMemory::new(self.walker.arch(), &user, &pages);
        let (space, mode) = (&self.space, BlockingMode::Blocking);
        let context = WalkContext { space, memory, generated: None, mode };
        let mut addresses = Vec::new();
        let chain = &mut Callchain::new(&mut addresses, [].into_iter());
        let result = self.walker.walk(&context, &user, &mut self.previous, chain).unwrap();
        addresses[1..].iter_mut().for_each(|address| *address += 1);
        (addresses, result.verdict)
    }

    fn is_for_framehop(&self, function: &[u8]) -> bool {
        let (module, address) =
            (&*self.space.find(CODE).unwrap().module, self.at(function) - CODE - 1);
        let lookup = Lookup {
            module,
            runtime: None,
            address,
            is_interrupted: false,
            is_thumb: false,
            allows_framehop: true,
        };
        let rule = RuleCache::new(self.walker.arch().into()).get(lookup, BlockingMode::NonBlocking);
        matches!(rule, Ok(Rule::Ordinary(..)))
    }
}

fn x86_registers(fp: u64, sp: u64, pc: u64) -> [(u32, u64); 3] {
    [(6, fp), (7, sp), (8, pc)]
}

fn arm_registers(fp: u64, lr: u64, pc: u64) -> [(u32, u64); 4] {
    [(29, fp), (30, lr), (31, STACK), (32, pc)]
}

#[test]
fn framehop_gets_the_ordinary_rows_and_no_others() {
    let (x86, arm) = (Thread::new(Arch::X86_64), Thread::new(Arch::Arm64));
    assert_eq!(X86.map(|it| x86.is_for_framehop(it)), [false, true, true, true, false, true]);
    assert_eq!(ARM.map(|it| arm.is_for_framehop(it)), [false, true, true, false]);
}

#[test]
fn ordinary_frames_lead_to_the_root_and_a_short_copy_is_told() {
    let mut thread = Thread::new(Arch::X86_64);
    let pcs = [X86_PLAIN, X86_FRAME_POINTER, X86_PLAIN, X86_ROOT].map(|it| thread.at(it));
    let stack = [0, 0, pcs[1], 0xbad, 0, pcs[2], 0, 0, pcs[3]];
    let registers = x86_registers(STACK + 32, STACK, pcs[0]);
    assert_eq!(thread.sample(&registers, &stack), (pcs.to_vec(), Verdict::Whole));
    let cut = (pcs[..3].to_vec(), Verdict::Cut(Cut::StackCopyExhausted));
    assert_eq!(thread.sample(&registers, &stack[..8]), cut);
}

#[test]
fn a_register_that_framehop_drops_is_restored_where_a_caller_needs_it() {
    let mut thread = Thread::new(Arch::X86_64);
    let pcs = [X86_SAVES_RBX, X86_FROM_RBX, X86_ROOT].map(|it| thread.at(it));
    // A frame pointer would lead to the wrong caller, and so would the leaf's own rbx.
    let stack = [STACK + 32, pcs[1], 0, thread.at(X86_PLAIN), 0, pcs[2]];
    let registers = [&[(1, STACK + 16)][..], &x86_registers(STACK + 16, STACK, pcs[0])].concat();
    assert_eq!(thread.sample(&registers, &stack), (pcs.to_vec(), Verdict::Whole));
}

#[test]
fn a_table_that_leaves_out_the_last_pop_is_not_followed_at_the_return() {
    let mut file = elf::with_functions(Arch::X86_64, &X86);
    file[elf::function(3) as usize + 0x40] = 0xc3;
    let mut thread = Thread { space: space_of(file), ..Thread::new(Arch::X86_64) };
    let pcs = [X86_SAVES_RBX, X86_ROOT].map(|it| thread.at(it));
    let found = thread.sample(&x86_registers(0, STACK, pcs[0]), &[pcs[1], STACK]);
    assert_eq!(found, (pcs.to_vec(), Verdict::Whole));
}

#[test]
fn signed_return_addresses_come_from_the_stack_and_lose_their_signatures() {
    let mut thread = Thread::new(Arch::Arm64);
    let pcs = [ARM_LEAF, ARM_SIGNS, ARM_PLAIN, ARM_SIGNS, ARM_ROOT].map(|it| thread.at(it));
    let stack = [STACK + 16, pcs[2] | 0x2a << 48, STACK + 32, pcs[3], 0, pcs[4] | 0x55 << 48];
    let registers = arm_registers(STACK, pcs[1], pcs[0]);
    assert_eq!(thread.sample(&registers, &stack), (pcs.to_vec(), Verdict::Whole));
}

/// As the kernel's vDSO does, it sets up a frame only on its slow path, and has no table.
#[test]
fn arm64_code_without_a_table_keeps_its_caller_with_or_without_a_frame() {
    const START: usize = 0xe00;
    let instructions: [u32; 11] = [
        0xb940_0022, // retry: ldr w2, [x1]
        0x3600_0042, // tbz w2, #0, ready
        0x17ff_fffe, // b retry
        0xb400_0060, // ready: cbz x0, slow
        0xd280_0000, // mov x0, #0
        0xd65f_03c0, // ret
        0xa9bf_7bfd, // slow: stp x29, x30, [sp, #-16]!
        0xaa01_03e0, // mov x0, x1
        0x9100_03fd, // mov x29, sp
        0xa8c1_7bfd, // ldp x29, x30, [sp], #16
        0xd65f_03c0, // ret
    ];
    let mut file = elf::with_functions(Arch::Arm64, &ARM);
    file[START..][..44].copy_from_slice(instructions.map(u32::to_le_bytes).as_flattened());
    let mut thread = Thread { space: space_of(file), ..Thread::new(Arch::Arm64) };
    let [caller, root] = [ARM_PLAIN, ARM_ROOT].map(|it| thread.at(it));
    for index in 0..11 {
        let pc = CODE + START as u64 + 4 * index;
        let (fp, stack) = match index {
            7 | 8 => (STACK + 16, &[STACK + 16, caller, 0, root][..]),
            9 => (STACK, &[STACK + 16, caller, 0, root][..]),
            _ => (STACK, &[0, root][..]),
        };
        let expected = (vec![pc, caller, root], Verdict::Whole);
        assert_eq!(thread.sample(&arm_registers(fp, caller, pc), stack), expected, "{index}");
    }
}

#[test]
fn generated_code_that_keeps_no_frame_pointer_does_not_skip_its_caller() {
    const GENERATED: u64 = 0x20_0000;
    // The root calls the function with a frame pointer directly, just before its usual address.
    let mut file = elf::with_functions(Arch::X86_64, &X86);
    let after_call = elf::function(0) + 0x40;
    let call = [&[0xe8][..], &((elf::function(2) - after_call) as u32).to_le_bytes()].concat();
    file[after_call as usize - 5..][..5].copy_from_slice(&call);
    let mut thread = Thread { space: space_of(file), ..Thread::new(Arch::X86_64) };
    let module = Arc::new(Module::new("//anon".to_owned(), Content::Generated(None)));
    thread.space.insert(Region::at(&module, GENERATED..GENERATED + 0x100, 0, GENERATED));
    let [caller, root] = [X86_FRAME_POINTER, X86_ROOT].map(|it| thread.at(it));
    let stack = [STACK + 16, caller, 0, root];
    let with_frame = thread.sample(&x86_registers(STACK, STACK, GENERATED), &stack);
    assert_eq!(with_frame, (vec![GENERATED, caller, root], Verdict::Whole));
    let without = thread.sample(&x86_registers(STACK + 16, STACK, GENERATED), &stack);
    assert_eq!(without, (vec![GENERATED], Verdict::Cut(Cut::NoFramePointer)));
}

#[test]
fn outer_frames_are_reused_only_while_the_stack_and_the_mappings_are_the_same() {
    let mut thread = Thread::new(Arch::X86_64);
    let [plain, root] = [X86_PLAIN, X86_ROOT].map(|it| thread.at(it));
    let mut stack = [0, 0, plain + 1, 0, 0, plain + 2, 0, 0, plain + 3, 0, 0, root];
    let sample = |thread: &mut Thread, stack: &[u64]| {
        thread.previous.not_shallow_for = 2;
        let pcs = thread.sample(&x86_registers(0, STACK, plain + 9), stack).0;
        (pcs, thread.walker.frames_unwound())
    };
    let pcs = vec![plain + 9, plain + 1, plain + 2, plain + 3, root];
    assert_eq!(sample(&mut thread, &stack), (pcs.clone(), 5));
    stack[3] = 77; // a local variable
    assert_eq!(sample(&mut thread, &stack), (pcs, 1));
    stack[5] = plain + 4; // the same inner frames have been called from another place
    let pcs = vec![plain + 9, plain + 1, plain + 4, plain + 3, root];
    assert_eq!(sample(&mut thread, &stack), (pcs.clone(), 3));
    thread.space = Thread::new(Arch::X86_64).space;
    assert_eq!(sample(&mut thread, &stack), (pcs, 5));
}

#[test]
fn reused_frames_count_towards_the_limit_on_depth() {
    let mut thread = Thread::new(Arch::X86_64);
    let [plain, root] = [X86_PLAIN, X86_ROOT].map(|it| thread.at(it));
    let stack = [[0, 0, plain].repeat(MAX_DEPTH), vec![0, 0, root]].concat();
    for (skipped, verdict) in [(2, Verdict::Whole), (1, Verdict::Cut(Cut::TooDeep))] {
        let registers = x86_registers(0, STACK + 24 * skipped as u64, plain);
        let (pcs, found) = thread.sample(&registers, &stack[3 * skipped..]);
        assert_eq!((pcs.len(), found), (MAX_DEPTH, verdict));
    }
}

#[test]
fn the_inside_of_a_huge_frame_is_skipped_between_two_return_addresses() {
    let mut thread = Thread::new(Arch::X86_64);
    let pcs = [X86_PLAIN, X86_HUGE, X86_ROOT].map(|it| thread.at(it));
    let mut stack = vec![0; 3 + 0x800];
    (stack[2], stack[0x802]) = (pcs[1], pcs[2]);
    let registers = x86_registers(0, STACK, pcs[0]);
    assert_eq!(thread.sample(&registers, &stack).1, Verdict::Whole);
    let skipped = |copied: usize| {
        let copy = UserCopy::from_parts(&registers, vec![0; copied], true);
        let (user, pages) = (copy.state(), &copy.pages[..]);
        let range =
            thread.previous.widest_skipped_range(&StackMemory::new(Arch::X86_64, &user, &pages));
        range.map(|it| (it.inner, it.outer))
    };
    assert_eq!(skipped(0x1000), Some(((STACK + 16, pcs[1]), (STACK + 0x4010, pcs[2]))));
    assert_eq!(skipped(0x5000), None);
}
