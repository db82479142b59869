//! The program that runs at each sample, and copies the pages of the stack that the kernel will not.

use std::os::fd::AsFd;

use ringtap_proto::Arch;

use super::assembler::Assembler;
use super::assembler::Condition::*;
use super::assembler::Register::{self, *};
use super::btf::Btf;
use super::hollows::{Hollows, SLOT_SIZE, SLOTS};
use crate::machine::ARCH;
use crate::sys::BpfRing;

/// Each record is four words, and then so many bytes of stack. The words are the time, the CPU,
/// the sum of [`signature_registers`], and the address.
pub const PAGE: i32 = 4096;
pub const RECORD_HEADER: i32 = 32;
/// A deeper stack is left alone: more likely, the thread is on one that we do not know.
const DEEPEST: i32 = 1 << 20;
/// A record cannot be larger than 64 KB, so the kernel may copy less than was asked for.
const SURELY_COPIED: u32 = 60 << 10;
/// How many frame pointers are followed in search of another stack, and how much of it is copied.
const MAX_LINKS: i32 = 32;
const OTHER_STACK: i32 = 8 * PAGE;
const LARGEST_FRAME: i32 = 64 << 10;

mod helper {
    pub const TIME: i32 = 5;
    pub const CPU: i32 = 8;
    pub const READ_USER: i32 = 112;
    pub const RESERVE: i32 = 131;
    pub const SUBMIT: i32 = 132;
    pub const DISCARD: i32 = 133;
    pub const UNREAD_BYTES: i32 = 134;
    pub const CURRENT_TASK: i32 = 158;
    pub const USER_REGISTERS: i32 = 175;
}

const NO_WAKEUP: i32 = 1;
const WAKEUP: i32 = 2;

/// The next page, and the end of what is to be copied.
const NEXT: Register = R6;
const END: Register = R7;
const COUNT: Register = R8;
/// The user's `pt_regs`, and later the record that is being filled.
const REGISTERS: Register = R9;
const RECORD: Register = R9;
/// On the program's own stack: the first three words of each record, one more, and the pages to skip.
const STAMP: [i16; 3] = [-8, -16, -24];
const WORD: i16 = -32;
const HOLLOW: [i16; 2] = [-40, -48];

/// The registers that tell samples apart, by perf's number and by their offset in `pt_regs`.
/// On x86-64, a sample in the kernel may lack the other ones.
pub fn signature_registers() -> impl Iterator<Item = (u32, i16)> {
    const X86_64: [(u32, i16); 12] = [
        (0, 80),
        (2, 88),
        (3, 96),
        (4, 104),
        (5, 112),
        (6, 32),
        (7, 152),
        (8, 128),
        (16, 72),
        (17, 64),
        (18, 56),
        (19, 48),
    ];
    let arm64 = (0..=32).map(|number| (number, 8 * number as i16)).filter(|_| ARCH == Arch::Arm64);
    X86_64.into_iter().filter(|_| ARCH == Arch::X86_64).chain(arm64)
}

/// Offsets in the kernel's structures.
struct Fields {
    sp: i16,
    fp: i16,
    memory: i16,
    thread_pointer: i16,
    main_stack: i16,
}

impl Fields {
    fn of_kernel() -> Option<Self> {
        let (sp, fp, thread_pointer) = match ARCH {
            Arch::X86_64 => (152, 32, &["thread", "fsbase"][..]),
            Arch::Arm64 => (248, 232, &["thread", "uw", "tp_value"][..]),
        };
        let btf = Btf::of_kernel()?;
        let (task, memory) =
            (btf.large_structure("task_struct")?, btf.large_structure("mm_struct")?);
        Some(Self {
            sp,
            fp,
            memory: btf.offset(task, &["mm"])?,
            thread_pointer: btf.offset(task, thread_pointer)?,
            main_stack: btf.offset(memory, &["start_stack"])?,
        })
    }
}

/// `None` if the kernel does not describe its types.
pub fn assemble(ring: &BpfRing, hollows: &Hollows, stack_copy: u32) -> Option<Vec<u64>> {
    let (fields, mut program) = (Fields::of_kernel()?, Assembler::default());
    find_stack(&mut program, &fields);
    skip_copied_pages(&mut program, stack_copy);
    find_other_stack(&mut program, &fields);
    find_hollow(&mut program, hollows, &fields);
    copy_pages(&mut program, ring);
    Some(program.label("done").finish(1)) // so that the sample is written as usual
}

/// Reads the word at the address in R3 into [`WORD`], or else leaves for `otherwise`.
fn read_word(program: &mut Assembler, otherwise: &'static str) {
    program.set(R1, R10).add(R1, WORD as i32).set(R2, 8).call(helper::READ_USER);
    program.jump_if(R0, NotEqual, 0, otherwise);
}

/// C libraries put a thread's own data right above its stack. The first thread's is elsewhere.
fn find_stack(program: &mut Assembler, fields: &Fields) {
    const TASK: Register = COUNT;
    program.call(helper::CURRENT_TASK).set(TASK, R0);
    // The sample's own registers are the kernel's during a system call.
    program
        .set(R1, TASK)
        .call(helper::USER_REGISTERS)
        .set(REGISTERS, R0)
        .load(NEXT, REGISTERS, fields.sp);
    program.load(END, TASK, fields.thread_pointer);
    program.set(R1, END).subtract(R1, NEXT).jump_if(R1, Above, DEEPEST, "first thread");
    if ARCH == Arch::X86_64 {
        // That data starts with its own address. Go's does not, and lies amid its stacks.
        read_word(program.set(R3, END), "first thread");
        program.load(R1, R10, WORD).jump_if(R1, Equal, END, "skip");
    } else {
        program.jump("skip");
    }
    program.label("first thread").load(R1, TASK, fields.memory).jump_if(R1, Equal, 0, "done");
    program.load(END, R1, fields.main_stack);
    program.set(R1, END).subtract(R1, NEXT).jump_if(R1, Above, DEEPEST, "other stack");
}

/// The kernel's copy also ends at the first page that was never touched.
fn skip_copied_pages(program: &mut Assembler, stack_copy: u32) {
    program.label("skip").and(NEXT, -PAGE).set(COUNT, stack_copy.min(SURELY_COPIED) as i32 / PAGE);
    program
        .label("probe")
        .jump_if(NEXT, AtLeast, END, "other stack")
        .jump_if(COUNT, Equal, 0, "copy");
    read_word(program.set(R3, NEXT), "copy");
    program.add(NEXT, PAGE).add(COUNT, -1).jump("probe");
}

/// Go runs part of its runtime on a second stack, from which frame pointers lead back to the first.
fn find_other_stack(program: &mut Assembler, fields: &Fields) {
    let jump_unless_near =
        |program: &mut Assembler, upper: Register, lower: Register, label: &'static str| {
            program.set(R2, upper).subtract(R2, lower).jump_if(R2, Above, LARGEST_FRAME, label);
        };
    program.label("other stack").load(END, REGISTERS, fields.sp).load(NEXT, REGISTERS, fields.fp);
    jump_unless_near(program, NEXT, END, "done");
    program.set(COUNT, MAX_LINKS).label("link").jump_if(COUNT, Equal, 0, "done").add(COUNT, -1);
    read_word(program.set(R3, NEXT), "done");
    program.set(END, NEXT).load(NEXT, R10, WORD);
    jump_unless_near(program, NEXT, END, "leap");
    program.jump("link");
    // It is taken for a stack if the chain goes on there.
    program.label("leap").jump_if(NEXT, Below, PAGE, "done");
    read_word(program.set(R3, NEXT), "done");
    jump_unless_near(program.load(R1, R10, WORD), R1, NEXT, "done");
    program.and(NEXT, -PAGE).set(END, NEXT).add(END, OTHER_STACK);
}

/// A hint counts only while its two words are in place, in a frame that is still on the stack.
fn find_hollow(program: &mut Assembler, hollows: &Hollows, fields: &Fields) {
    const SLOT: Register = COUNT;
    program
        .label("copy")
        .set(R1, END)
        .add(R1, -1)
        .and(R1, (SLOTS - 1) * PAGE)
        .shift_right(R1, (PAGE / SLOT_SIZE).ilog2() as i32);
    program.address_of(SLOT, &hollows.cell).add(SLOT, R1);
    program.load(R1, SLOT, 0).store(R10, HOLLOW[0], R1).load(R1, SLOT, 8).store(R10, HOLLOW[1], R1);
    program.jump_if(R1, AtLeast, END, "no hollow"); // it is another stack's
    program.load(R3, SLOT, 16).load(R1, REGISTERS, fields.sp).jump_if(R3, Below, R1, "no hollow");
    for guard in [16, 32] {
        read_word(program.load(R3, SLOT, guard), "no hollow");
        program.load(R1, R10, WORD).load(R2, SLOT, guard + 8).jump_if(
            R1,
            NotEqual,
            R2,
            "no hollow",
        );
    }
    program.jump("stamp");
    // An unknown number, unlike a constant, lets the verifier treat both ways as one.
    program.label("no hollow").load(R1, R10, HOLLOW[0]).store(R10, HOLLOW[1], R1);
}

/// The reader is woken only when the ring is a quarter full. Otherwise the samples will do that.
fn copy_pages(program: &mut Assembler, ring: &BpfRing) {
    program
        .label("stamp")
        .call(helper::TIME)
        .store(R10, STAMP[0], R0)
        .call(helper::CPU)
        .store(R10, STAMP[1], R0);
    program.set(R0, 0);
    for (_, offset) in signature_registers() {
        program.load(R1, REGISTERS, offset).add(R0, R1);
    }
    program.store(R10, STAMP[2], R0).set(COUNT, DEEPEST / PAGE + 1);

    program.label("page").load(R1, R10, HOLLOW[0]).load(R2, R10, HOLLOW[1]);
    program.jump_if(NEXT, Below, R1, "reserve").jump_if(NEXT, AtLeast, R2, "reserve").set(NEXT, R2);
    program
        .label("reserve")
        .map(R1, ring.as_fd())
        .set(R2, RECORD_HEADER + PAGE)
        .set(R3, 0)
        .call(helper::RESERVE);
    program.jump_if(R0, Equal, 0, "wake").set(RECORD, R0);
    for (slot, offset) in STAMP.into_iter().zip([0, 8, 16]) {
        program.load(R1, R10, slot).store(RECORD, offset, R1);
    }
    program.store(RECORD, 24, NEXT);
    program
        .set(R1, RECORD)
        .add(R1, RECORD_HEADER)
        .set(R2, PAGE)
        .set(R3, NEXT)
        .call(helper::READ_USER);
    program
        .set(R1, RECORD)
        .set(R2, NO_WAKEUP)
        .jump_if(R0, Equal, 0, "submit")
        .call(helper::DISCARD)
        .jump("next");
    program.label("submit").call(helper::SUBMIT);
    program
        .label("next")
        .add(NEXT, PAGE)
        .add(COUNT, -1)
        .jump_if(COUNT, Equal, 0, "wake")
        .jump_if(NEXT, Below, END, "page");

    program.label("wake").map(R1, ring.as_fd()).set(R2, 0).call(helper::UNREAD_BYTES);
    program.jump_if(R0, Below, ring.size as i32 / 4, "done");
    program
        .map(R1, ring.as_fd())
        .set(R2, 8)
        .set(R3, 0)
        .call(helper::RESERVE)
        .jump_if(R0, Equal, 0, "done");
    program.set(R1, R0).set(R2, WAKEUP).call(helper::DISCARD);
}
