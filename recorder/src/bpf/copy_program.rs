//! The BPF program that runs at each sample, and copies the pages of the user stack that lie beyond
//! the kernel's own copy.
//!
//! Its parts follow each other in the order of this file, after one for [Go](goroutine). Each is given as pseudocode,
//! in which comparisons are unsigned, and `read(address, &word)` is `bpf_probe_read_user` of 8 bytes.
//! The parts share the variables `next` and `end`, which bound what is still to be copied, and `other`,
//! which bounds a second stack.
//!
//! It ends in a tail call to the programs for [Python](python), which is void until those are loaded.

mod goroutine;
pub mod python;

use std::os::fd::BorrowedFd;

use ringtap_proto::Arch;

use super::assembler::Condition::*;
use super::assembler::Register::{self, *};
use super::assembler::{Assembler, Helper};
use super::btf::Btf;
use crate::machine::ARCH;

/// How many bytes of stack a record holds, whatever the machine's page size.
pub const PAGE: i32 = 4096;
/// Before them come four words: the time, the CPU, the sum of the [`signature_registers`], and the
/// page's address. Then come the two of `Job::GOROUTINE_ADDRESS`, which are 0 without a goroutine.
pub const RECORD_HEADER: i32 = 48;
pub const RECORD_ADDRESS: i16 = 24;
pub const RECORD_GOROUTINE: i16 = 32;

/// The table of skipped ranges has this many slots. A stack uses the one that [`slot_index`] gives.
pub const SLOTS: i32 = 128;
/// `struct slot { u64 start, end; struct { u64 address, value; } guards[2]; u64 padding[2]; }`
pub type Slot = [u64; 8];
const SLOT_START: i16 = 0;
const SLOT_END: i16 = 8;
const SLOT_GUARDS: [i16; 2] = [16, 32];

/// `struct cpu { u64 resume_time, skipped_copies, padding[6]; }`, which fills a cache line.
pub type Cpu = [u64; 8];
const CPU_RESUME_TIME: i16 = 0;
pub const CPU_SKIPPED_COPIES: i16 = 8;

/// Each copy delays the next by this many times its own duration. So copies take at most half of a
/// CPU, however often samples come. At 1 kHz, that is enough for the deepest stacks.
const TIME_FACTOR: i32 = 2;
/// Time in which a CPU has not copied is saved up for a burst, to this many nanoseconds.
const MAX_CREDIT: i32 = 100_000_000;
/// A copy that seems to have taken longer was interrupted, as by a hypervisor.
const MAX_DURATION: i32 = 4_000_000;
/// One for each page of the deepest stack, and some to spare. Each costs the verifier time.
const MAX_RESERVATIONS: i32 = MAX_DEPTH / PAGE + 32;

/// If a stack seems deeper than this, the thread is more likely on a stack that we do not know.
const MAX_DEPTH: i32 = 1 << 20;
/// A perf record cannot be larger than 64 KB, so the kernel's copy is certain only up to this size.
const MAX_CERTAIN_COPY: u32 = 60 << 10;
/// How many frame pointers are followed in search of another stack, and how much of that is copied.
const MAX_LINKS: i32 = 32;
const OTHER_STACK_SIZE: i32 = 8 * PAGE;
/// A frame pointer that leads further than this leads to another stack.
const MAX_FRAME: i32 = 64 << 10;

/// A program's result that makes the kernel write the sample as usual.
const WRITE_SAMPLE: i32 = 1;
const BPF_RB_NO_WAKEUP: i32 = 1;
const BPF_RB_FORCE_WAKEUP: i32 = 2;
const BPF_RB_AVAIL_DATA: i32 = 0;

// The variables that live in callee-saved registers. `count` takes the place of `task`, and `record`
// that of `regs`.
const NEXT: Register = R6;
const END: Register = R7;
const TASK: Register = R8;
const COUNT: Register = R8;
const REGS: Register = R9;
const RECORD: Register = R9;

// The variables that live on the program's stack, as offsets from R10.
const TIME: i16 = -8;
const CPU: i16 = -16;
const SIGNATURE: i16 = -24;
const WORD: i16 = -32;
const SKIP_START: i16 = -40;
const SKIP_END: i16 = -48;
const STATE: i16 = -56;
const GOROUTINE_STACK_END: i16 = -64;
const GOROUTINE_SAVED_SP: i16 = -72;
const OTHER_START: i16 = -80;
const OTHER_END: i16 = -88;
const SP: i16 = -96;
/// The program's argument, which a tail call passes on.
const CONTEXT: i16 = -104;

/// The slot of the stack whose last page has this `address`. The divisor is prime, because Linux
/// aligns large stacks to 2 MB.
pub fn slot_index(address: u64) -> usize {
    (address / PAGE as u64 % (SLOTS - 1) as u64) as usize
}

/// The maps that the program uses.
pub struct Maps<'a> {
    pub ring: BorrowedFd<'a>,
    pub ring_size: usize,
    /// A global array of [`SLOTS`] of [`Slot`].
    pub slots: BorrowedFd<'a>,
    /// A global array of `cpu_count` of [`Cpu`]. That count is a power of two.
    pub cpus: BorrowedFd<'a>,
    pub cpu_count: usize,
    /// An array of [`python::PROGRAMS`] programs.
    pub programs: BorrowedFd<'a>,
}

/// The registers whose sum pairs a copy with its sample: each one's number in perf, and its offset in
/// `struct pt_regs`. On x86-64, a sample taken in the kernel may lack the other user registers.
pub fn signature_registers() -> impl Iterator<Item = (u32, i16)> {
    const X86_64: [(u32, i16); 12] = [
        (0, 80),  // ax
        (2, 88),  // cx
        (3, 96),  // dx
        (4, 104), // si
        (5, 112), // di
        (6, 32),  // bp
        (7, 152), // sp
        (8, 128), // ip
        (16, 72), // r8
        (17, 64), // r9
        (18, 56), // r10
        (19, 48), // r11
    ];
    // x0 to x29, and pc. For a 32-bit thread, perf gives other registers as x15, x30 and sp.
    let arm64 = (0..15)
        .chain(16..30)
        .chain([32])
        .map(|number| (number, 8 * number as i16))
        .filter(|_| ARCH == Arch::Arm64);
    X86_64.into_iter().filter(|_| ARCH == Arch::X86_64).chain(arm64)
}

/// The offsets of fields in the running kernel's structures.
pub struct Offsets {
    /// In `struct pt_regs`.
    sp: i16,
    fp: i16,
    /// In `struct task_struct`.
    mm: i16,
    thread_pointer: i16,
    /// In `struct mm_struct`.
    start_stack: i16,
    end_code: i16,
}

impl Offsets {
    /// `None` if the kernel has no BTF.
    pub fn of_kernel() -> Option<Self> {
        let (sp, fp, thread_pointer) = match ARCH {
            Arch::X86_64 => (152, 32, &["thread", "fsbase"][..]),
            Arch::Arm64 => (248, 232, &["thread", "uw", "tp_value"][..]),
        };
        let btf = Btf::of_kernel()?;
        let task_struct = btf.large_struct("task_struct")?;
        let mm_struct = btf.large_struct("mm_struct")?;
        Some(Self {
            sp,
            fp,
            mm: btf.offset(task_struct, &["mm"])?,
            thread_pointer: btf.offset(task_struct, thread_pointer)?,
            start_stack: btf.offset(mm_struct, &["start_stack"])?,
            end_code: btf.offset(mm_struct, &["end_code"])?,
        })
    }
}

/// Assembles the program. The kernel itself copies `stack_copy` bytes.
pub fn assemble(maps: &Maps<'_>, offsets: &Offsets, stack_copy: u32) -> Vec<u64> {
    let mut asm = Assembler::default();
    find_task(&mut asm);
    find_stack_pointer(&mut asm, offsets);
    goroutine::find(&mut asm, offsets);
    find_end_of_stack(&mut asm, offsets);
    pass_copied_pages(&mut asm, stack_copy);
    find_other_stack(&mut asm, offsets);
    find_skipped_range(&mut asm, maps.slots);
    check_time(&mut asm, maps);
    copy_pages(&mut asm, maps);
    finish_copy(&mut asm, maps);
    tail_call(asm.label("done").mov(R3, python::FIRST_PROGRAM as i32), maps);
    asm.finish(WRITE_SAMPLE)
}

/// The start of a program. It sets `context`, `task` and `regs`.
fn find_task(asm: &mut Assembler) {
    asm.store(R10, CONTEXT, R1).call(Helper::GetCurrentTaskBtf).mov(TASK, R0);
    // In a system call, the sample's own registers are the kernel's.
    asm.mov(R1, TASK).call(Helper::TaskPtRegs).mov(REGS, R0);
}

/// `bpf_tail_call(context, &programs, R3);` It returns if there is no such program, or after 32 others.
fn tail_call(asm: &mut Assembler, maps: &Maps<'_>) {
    asm.load(R1, R10, CONTEXT).map(R2, maps.programs).call(Helper::TailCall);
}

/// `sp = ARM64 && (regs->pstate & PSR_MODE32_BIT) ? regs->regs[13] : regs->sp;`
fn find_stack_pointer(asm: &mut Assembler, offsets: &Offsets) {
    const PSTATE: i16 = 264;
    const PSR_MODE32_BIT: i32 = 0x10;
    asm.load(R1, REGS, offsets.sp);
    if ARCH == Arch::Arm64 {
        asm.load(R2, REGS, PSTATE).and(R2, PSR_MODE32_BIT).jump_if(R2, Equal, 0, "has_sp");
        asm.load(R1, REGS, 8 * 13).label("has_sp");
    }
    asm.store(R10, SP, R1);
}

/// `if (read(R3, &word)) goto on_error;`
fn read_word(asm: &mut Assembler, on_error: &'static str) {
    asm.mov(R1, R10).add(R1, WORD as i32).mov(R2, 8).call(Helper::ProbeReadUser);
    asm.jump_if(R0, NotEqual, 0, on_error);
}

/// C libraries put a thread's control block, to which the thread pointer points, right above its
/// stack. The main thread's is elsewhere, but the kernel knows where that stack starts.
///
/// ```c
///     next = sp;
///     end = task->thread.fsbase;      // tp_value on arm64
///     if (end - next <= MAX_DEPTH) {
///         // On x86-64 the block starts with its own address. Go's does not, and lies amid stacks.
///         if (ARM64 || (!read(end, &word) && word == end)) goto pass_copied;
///     }
///     if (!task->mm) goto done;
///     end = task->mm->start_stack;
///     if (end - next > MAX_DEPTH) goto other_stack;
/// ```
fn find_end_of_stack(asm: &mut Assembler, offsets: &Offsets) {
    asm.load(NEXT, R10, SP);
    asm.load(END, TASK, offsets.thread_pointer);
    asm.mov(R1, END).sub(R1, NEXT).jump_if(R1, Above, MAX_DEPTH, "main_thread");
    if ARCH == Arch::X86_64 {
        read_word(asm.mov(R3, END), "main_thread");
        asm.load(R1, R10, WORD).jump_if(R1, Equal, END, "pass_copied");
    } else {
        asm.jump("pass_copied");
    }
    asm.label("main_thread");
    asm.load(R1, TASK, offsets.mm).jump_if(R1, Equal, 0, "done");
    asm.load(END, R1, offsets.start_stack);
    asm.mov(R1, END).sub(R1, NEXT).jump_if(R1, Above, MAX_DEPTH, "other_stack");
}

/// Passes over the pages that the kernel will copy. Its copy also ends at the first page that was
/// never touched.
///
/// ```c
/// pass_copied:
///     next &= -PAGE;
///     for (count = stack_copy / PAGE; next < end; next += PAGE, count--)
///         if (count == 0 || read(next, &word)) goto copy;
/// ```
fn pass_copied_pages(asm: &mut Assembler, stack_copy: u32) {
    asm.label("pass_copied");
    asm.and(NEXT, -PAGE);
    asm.mov(COUNT, stack_copy.min(MAX_CERTAIN_COPY) as i32 / PAGE);
    asm.label("probe");
    asm.jump_if(NEXT, AtLeast, END, "other_stack");
    asm.jump_if(COUNT, Equal, 0, "copy");
    read_word(asm.mov(R3, NEXT), "copy");
    asm.add(NEXT, PAGE).add(COUNT, -1).jump("probe");
}

/// `next = other.start; end = other.end; other.end = other.start; if (next < end) goto label;`
fn take_other_stack(asm: &mut Assembler, label: &'static str) {
    asm.load(NEXT, R10, OTHER_START).load(END, R10, OTHER_END).store(R10, OTHER_END, NEXT);
    asm.jump_if(NEXT, Below, END, label);
}

/// If no second stack is known, but frame pointers lead to one, that one is copied. They do from the
/// vDSO to the goroutine that has called it.
///
/// ```c
/// other_stack:
///     take_other_stack(copy);
///     end = sp;
///     next = regs->fp;
///     if (next - end > MAX_FRAME) goto done;
///     count = MAX_LINKS;
///     do {
///         if (count-- == 0 || read(next, &word)) goto done;
///         end = next;
///         next = word;
///     } while (next - end <= MAX_FRAME);
///     // It counts as a stack only if the chain of frame pointers goes on there.
///     if (next < PAGE || read(next, &word) || word - next > MAX_FRAME) goto done;
///     next &= -PAGE;
///     end = next + OTHER_STACK_SIZE;
/// ```
fn find_other_stack(asm: &mut Assembler, offsets: &Offsets) {
    let jump_if_far = |asm: &mut Assembler, upper: Register, lower: Register, label| {
        asm.mov(R2, upper).sub(R2, lower).jump_if(R2, Above, MAX_FRAME, label);
    };
    take_other_stack(asm.label("other_stack"), "copy");
    asm.load(END, R10, SP).load(NEXT, REGS, offsets.fp);
    jump_if_far(asm, NEXT, END, "done");
    asm.mov(COUNT, MAX_LINKS);
    asm.label("link");
    asm.jump_if(COUNT, Equal, 0, "done").add(COUNT, -1);
    read_word(asm.mov(R3, NEXT), "done");
    asm.mov(END, NEXT).load(NEXT, R10, WORD);
    jump_if_far(asm, NEXT, END, "far_link");
    asm.jump("link");
    asm.label("far_link");
    asm.jump_if(NEXT, Below, PAGE, "done");
    read_word(asm.mov(R3, NEXT), "done");
    jump_if_far(asm.load(R1, R10, WORD), R1, NEXT, "done");
    asm.and(NEXT, -PAGE).mov(END, NEXT).add(END, OTHER_STACK_SIZE);
}

/// Looks up the range of this stack that need not be copied. It counts only while its frame is still
/// on the stack, with both guard words unchanged.
///
/// ```c
/// copy:
///     slot = &slots[slot_index(end - 1)];
///     skip_start = slot->start;
///     skip_end = slot->end;
///     if (skip_end >= end  // the slot is another stack's
///         || slot->guards[0].address < sp
///         || read(slot->guards[0].address, &word) || word != slot->guards[0].value
///         || read(slot->guards[1].address, &word) || word != slot->guards[1].value)
///         skip_end = skip_start;
/// ```
fn find_skipped_range(asm: &mut Assembler, slots: BorrowedFd<'_>) {
    const SLOT: Register = COUNT;
    asm.label("copy");
    asm.mov(R1, END).add(R1, -1).rsh(R1, PAGE.ilog2() as i32).modulo(R1, SLOTS - 1);
    // The verifier knows no bound of a remainder.
    asm.and(R1, SLOTS - 1).mul(R1, size_of::<Slot>() as i32);
    asm.address_of(SLOT, slots).add(SLOT, R1);
    asm.load(R1, SLOT, SLOT_START).store(R10, SKIP_START, R1);
    asm.load(R1, SLOT, SLOT_END).store(R10, SKIP_END, R1);
    asm.jump_if(R1, AtLeast, END, "skip_nothing");
    asm.load(R3, SLOT, SLOT_GUARDS[0]).load(R1, R10, SP);
    asm.jump_if(R3, Below, R1, "skip_nothing");
    for guard in SLOT_GUARDS {
        read_word(asm.load(R3, SLOT, guard), "skip_nothing");
        asm.load(R1, R10, WORD).load(R2, SLOT, guard + 8);
        asm.jump_if(R1, NotEqual, R2, "skip_nothing");
    }
    asm.jump("check_time");
    // With a constant here, the verifier would check the loop that follows once for each branch.
    asm.label("skip_nothing");
    asm.load(R1, R10, SKIP_START).store(R10, SKIP_END, R1);
}

/// Skips the copy if earlier ones have used up this CPU's time. A part of a copy would be of no use.
///
/// ```c
///     time = bpf_ktime_get_ns();
///     cpu = bpf_get_smp_processor_id();
///     state = &cpus[cpu % CPU_COUNT];
///     if (time < state->resume_time) {
///         state->skipped_copies++;
///         goto done;
///     }
/// ```
fn check_time(asm: &mut Assembler, maps: &Maps<'_>) {
    asm.label("check_time");
    asm.call(Helper::KtimeGetNs).store(R10, TIME, R0);
    find_cpu_state(asm, maps);
    asm.load(R2, R10, TIME).load(R3, R1, CPU_RESUME_TIME).jump_if(R2, AtLeast, R3, "sign");
    count_skipped_copy(asm).jump("done");
}

/// Sets `cpu` and `state`, and leaves the latter in R1.
fn find_cpu_state(asm: &mut Assembler, maps: &Maps<'_>) {
    asm.call(Helper::GetSmpProcessorId).store(R10, CPU, R0);
    asm.and(R0, maps.cpu_count as i32 - 1).mul(R0, size_of::<Cpu>() as i32);
    asm.address_of(R1, maps.cpus).add(R1, R0).store(R10, STATE, R1);
}

/// `sign: signature = regs->ax + regs->cx + ...;`
fn sign(asm: &mut Assembler) {
    asm.label("sign").mov(R0, 0);
    for (_, offset) in signature_registers() {
        asm.load(R1, REGS, offset).add(R0, R1);
    }
    asm.store(R10, SIGNATURE, R0);
}

/// Fills in what pairs `record` with its sample.
fn start_record(asm: &mut Assembler, record: Register) {
    for (variable, field) in [(TIME, 0), (CPU, 8), (SIGNATURE, 16)] {
        asm.load(R1, R10, variable).store(record, field, R1);
    }
}

/// `state->skipped_copies++;`
fn count_skipped_copy(asm: &mut Assembler) -> &mut Assembler {
    asm.load(R1, R10, STATE).load(R2, R1, CPU_SKIPPED_COPIES);
    asm.add(R2, 1).store(R1, CPU_SKIPPED_COPIES, R2)
}

/// Writes a record for each page. All CPUs share the ring, and in an NMI the kernel only tries its
/// lock. So a reservation can fail although there is room, and is then made again.
///
/// ```c
///     sign();
///     count = MAX_RESERVATIONS;
///     do {
///         if (next >= skip_start && next < skip_end) next = skip_end;
///         record = bpf_ringbuf_reserve(&ring, RECORD_HEADER + PAGE, 0);
///         if (!record) {
///             if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) >= RING_SIZE - 2 * PAGE) break;
///             continue;
///         }
///         record->header = { time, cpu, signature, next, goroutine };
///         if (bpf_probe_read_user(record->page, PAGE, next))
///             bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
///         else
///             bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
///         next += PAGE;
///         if (next >= end && !take_other_stack()) goto finish;
///     } while (--count != 0);
///     state->skipped_copies++;
/// ```
fn copy_pages(asm: &mut Assembler, maps: &Maps<'_>) {
    sign(asm);
    asm.mov(COUNT, MAX_RESERVATIONS);

    asm.label("page");
    asm.load(R1, R10, SKIP_START).load(R2, R10, SKIP_END);
    asm.jump_if(NEXT, Below, R1, "reserve").jump_if(NEXT, AtLeast, R2, "reserve").mov(NEXT, R2);
    asm.label("reserve");
    asm.map(R1, maps.ring).mov(R2, RECORD_HEADER + PAGE).mov(R3, 0).call(Helper::RingbufReserve);
    asm.jump_if(R0, Equal, 0, "not_reserved").mov(RECORD, R0);
    start_record(asm, RECORD);
    asm.store(RECORD, RECORD_ADDRESS, NEXT);
    asm.load(R1, R10, GOROUTINE_STACK_END).store(RECORD, RECORD_GOROUTINE, R1);
    asm.load(R1, R10, GOROUTINE_SAVED_SP).store(RECORD, RECORD_GOROUTINE + 8, R1);
    asm.mov(R1, RECORD).add(R1, RECORD_HEADER).mov(R2, PAGE).mov(R3, NEXT);
    asm.call(Helper::ProbeReadUser);
    asm.mov(R1, RECORD).mov(R2, BPF_RB_NO_WAKEUP).jump_if(R0, Equal, 0, "submit");
    asm.call(Helper::RingbufDiscard).jump("next_page");
    asm.label("submit");
    asm.call(Helper::RingbufSubmit);
    asm.label("next_page");
    asm.add(NEXT, PAGE).jump_if(NEXT, Below, END, "continue");
    take_other_stack(asm, "continue");
    asm.jump("finish");
    asm.label("not_reserved");
    asm.map(R1, maps.ring).mov(R2, BPF_RB_AVAIL_DATA).call(Helper::RingbufQuery);
    asm.jump_if(R0, AtLeast, maps.ring_size as i32 - 2 * PAGE, "give_up");
    asm.label("continue");
    asm.add(COUNT, -1).jump_if(COUNT, NotEqual, 0, "page");
    count_skipped_copy(asm.label("give_up"));
}

/// Charges the copy's time to this CPU. The samples normally wake the reader, so the program does
/// that only when its ring is a quarter full.
///
/// ```c
/// finish:
///     delay = min(bpf_ktime_get_ns() - time, MAX_DURATION) * TIME_FACTOR;
///     state->resume_time = max(state->resume_time, time - MAX_CREDIT) + delay;
///
///     if (bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) >= RING_SIZE / 4
///         && (record = bpf_ringbuf_reserve(&ring, 8, 0)))
///         bpf_ringbuf_discard(record, BPF_RB_FORCE_WAKEUP);
/// ```
fn finish_copy(asm: &mut Assembler, maps: &Maps<'_>) {
    asm.label("finish");
    asm.call(Helper::KtimeGetNs).load(R2, R10, TIME).sub(R0, R2);
    asm.jump_if(R0, Below, MAX_DURATION, "delay").mov(R0, MAX_DURATION);
    asm.label("delay");
    asm.mul(R0, TIME_FACTOR).sub(R2, MAX_CREDIT);
    asm.load(R1, R10, STATE).load(R3, R1, CPU_RESUME_TIME);
    asm.jump_if(R3, AtLeast, R2, "charge").mov(R3, R2);
    asm.label("charge");
    asm.add(R3, R0).store(R1, CPU_RESUME_TIME, R3);

    asm.map(R1, maps.ring).mov(R2, BPF_RB_AVAIL_DATA).call(Helper::RingbufQuery);
    asm.jump_if(R0, Below, maps.ring_size as i32 / 4, "done");
    asm.map(R1, maps.ring).mov(R2, 8).mov(R3, 0).call(Helper::RingbufReserve);
    asm.jump_if(R0, Equal, 0, "done");
    asm.mov(R1, R0).mov(R2, BPF_RB_FORCE_WAKEUP).call(Helper::RingbufDiscard);
}

#[cfg(test)]
#[path = "copy_program_tests.rs"]
mod tests;
