//! The part of the program that finds the two stacks of a thread that runs Go: the goroutine's, and
//! the system stack, on which C and parts of Go's runtime run.
//!
//! It reads the runtime's structures `g`, of which each stack has one, and `m`, which is the thread's.
//! A mistake here can only copy memory that the unwinder does not need.

use super::*;

// Offsets in `g`.
const G_STACK_START: i16 = 0;
const G_STACK_END: i16 = 8;
const G_M: i32 = 48;
const G_SAVED_SP: i16 = 56;
const G_SIZE: i16 = 64;
/// The offset of `curg` in `m`: since Go 1.25, and before. `g0`, the system stack's `g`, comes first.
const M_CURG: [i32; 2] = [184, 192];

/// While no C function has called Go, less than this of the system stack is in use.
const IDLE_SYSTEM_STACK: i32 = 192;
/// Linux maps nothing below this address.
const LOWEST_ADDRESS: i32 = 64 << 10;

// More variables on the program's stack.
const G: i16 = CONTEXT - 8;
const G0: i16 = G - 8;
/// A copy of the start of a `g`.
const FIELDS: i16 = G0 - G_SIZE;

/// Sets `goroutine` and `other`. If the thread is on the goroutine's stack, it also sets `next` and
/// `end`, and goes on at `pass_copied`.
pub fn find(asm: &mut Assembler, offsets: &Offsets) {
    asm.mov(R1, 0).store(R10, GOROUTINE_STACK_END, R1).store(R10, GOROUTINE_SAVED_SP, R1);
    // With constants here, the verifier would check the copying loop once more.
    asm.load(R1, REGS, offsets.sp).store(R10, OTHER_START, R1).store(R10, OTHER_END, R1);
    find_thread(asm, offsets);
    find_goroutine(asm);
    choose_stacks(asm, offsets);
    asm.label("after_goroutine");
}

/// `if (read(pointer + offset, &word)) goto on_error;` A read that faults is slow, and every program
/// pays for these, so what cannot be a pointer is not tried.
fn read_field(asm: &mut Assembler, pointer: Register, offset: i32, on_error: &'static str) {
    asm.mov(R3, pointer).jump_if(R3, Below, LOWEST_ADDRESS, on_error);
    asm.mov(R1, R3).and(R1, 7).jump_if(R1, NotEqual, 0, on_error);
    asm.mov(R1, R3).rsh(R1, 48).jump_if(R1, NotEqual, 0, on_error);
    read_word(asm.add(R3, offset), on_error);
}

/// Go's code keeps the current `g` in a register. While C runs, only a thread-local variable has it,
/// whose place is known if it is the program's only one.
///
/// ```c
///     for (g in { *(thread_pointer - 8), regs->r14 })  // *(thread_pointer + 16) and x28 on arm64
///         if (!read(&g->m, &m) && !read(&m->g0, &g0) && !read(&g0->m, &word) && word == m)
///             goto has_thread;
///     goto after_goroutine;
/// ```
fn find_thread(asm: &mut Assembler, offsets: &Offsets) {
    let (variable, register) = match ARCH {
        Arch::X86_64 => (-8, 8),
        Arch::Arm64 => (16, 8 * 28),
    };
    let try_g_in_next = |asm: &mut Assembler, on_error| {
        read_field(asm.store(R10, G, NEXT), NEXT, G_M, on_error);
        read_field(asm.load(END, R10, WORD), END, 0, on_error);
        read_field(asm.load(R3, R10, WORD).store(R10, G0, R3), R3, G_M, on_error);
        asm.load(R1, R10, WORD).jump_if(R1, Equal, END, "has_thread");
    };
    read_field(asm.load(R3, TASK, offsets.thread_pointer), R3, variable, "g_in_register");
    try_g_in_next(asm.load(NEXT, R10, WORD), "g_in_register");
    try_g_in_next(asm.label("g_in_register").load(NEXT, REGS, register), "after_goroutine");
    asm.jump("after_goroutine");
}

/// `m` is in `end`, and `curg` goes into `next`.
///
/// ```c
/// has_thread:
///     for (offset in M_CURG)
///         if (!read(m + offset, &curg) && !read(&curg->m, &word) && word == m) goto has_goroutine;
///     goto after_goroutine;
/// ```
fn find_goroutine(asm: &mut Assembler) {
    let attempts = [("has_thread", "older_m"), ("older_m", "after_goroutine")];
    for (offset, (label, on_error)) in M_CURG.into_iter().zip(attempts) {
        read_field(asm.label(label), END, offset, on_error);
        read_field(asm.load(NEXT, R10, WORD), NEXT, G_M, on_error);
        asm.load(R1, R10, WORD).jump_if(R1, Equal, END, "has_goroutine");
    }
    asm.jump("after_goroutine");
}

/// ```c
/// has_goroutine:
///     end = goroutine.stack_end = curg->stack.hi;
///     if (g == g0) {
///         goroutine.saved_sp = curg->sched.sp;
///         // arm64 saves the frame pointer below the stack pointer.
///         if (is_in(curg->stack, curg->sched.sp)) other = { curg->sched.sp - 8, end };
///     } else if (is_in(curg->stack, regs->sp)) {
///         // C has called Go. Go 1.20 only guesses where the stack of C's own thread ends.
///         if (g0->stack.hi - g0->sched.sp >= IDLE_SYSTEM_STACK)
///             other = { g0->sched.sp - 8, g0->stack.hi + PAGE };
///         next = regs->sp;
///         goto pass_copied;
///     } else if (end - curg->stack.lo <= OTHER_STACK_SIZE) {  // as in a call of the vDSO
///         other = curg->stack;
///     } else if (is_in(curg->stack, regs->fp)) {
///         other = { regs->fp, end };
///     }
/// ```
fn choose_stacks(asm: &mut Assembler, offsets: &Offsets) {
    let read_g_at_r3 = |asm: &mut Assembler, on_error| {
        asm.mov(R1, R10).add(R1, FIELDS as i32).mov(R2, G_SIZE as i32).call(Helper::ProbeReadUser);
        asm.jump_if(R0, NotEqual, 0, on_error);
    };
    let jump_unless_next_is_in_stack = |asm: &mut Assembler, label| {
        asm.load(R1, R10, FIELDS + G_STACK_START).jump_if(NEXT, Below, R1, label);
        asm.mov(R1, END).sub(R1, NEXT).jump_if(R1, Above, MAX_DEPTH, label);
    };
    read_g_at_r3(asm.label("has_goroutine").mov(R3, NEXT), "after_goroutine");
    asm.load(END, R10, FIELDS + G_STACK_END).store(R10, GOROUTINE_STACK_END, END);
    asm.load(R1, R10, G).load(R2, R10, G0).jump_if(R1, NotEqual, R2, "g_is_goroutine");
    asm.load(NEXT, R10, FIELDS + G_SAVED_SP).store(R10, GOROUTINE_SAVED_SP, NEXT);
    asm.add(NEXT, -8).jump("other_is_goroutine");

    asm.label("g_is_goroutine").load(NEXT, REGS, offsets.sp);
    jump_unless_next_is_in_stack(asm, "off_goroutine");
    read_g_at_r3(asm.load(R3, R10, G0), "pass_copied");
    asm.load(R1, R10, FIELDS + G_SAVED_SP).load(R2, R10, FIELDS + G_STACK_END);
    asm.mov(R3, R2).sub(R3, R1).jump_if(R3, Below, IDLE_SYSTEM_STACK, "pass_copied");
    asm.jump_if(R3, Above, MAX_DEPTH, "pass_copied");
    asm.add(R1, -8).and(R1, -PAGE).store(R10, OTHER_START, R1);
    asm.add(R2, PAGE).store(R10, OTHER_END, R2).jump("pass_copied");

    asm.label("off_goroutine").load(NEXT, R10, FIELDS + G_STACK_START);
    asm.mov(R1, END).sub(R1, NEXT).jump_if(R1, Below, OTHER_STACK_SIZE + 1, "other_is_goroutine");
    asm.load(NEXT, REGS, offsets.fp);
    jump_unless_next_is_in_stack(asm.label("other_is_goroutine"), "after_goroutine");
    asm.and(NEXT, -PAGE).store(R10, OTHER_START, NEXT).store(R10, OTHER_END, END);
}
