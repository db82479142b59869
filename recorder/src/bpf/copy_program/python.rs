//! The programs that read CPython's frames at a sample. None is loaded until a process needs it.
//!
//! [`find_process`] comes first. Each version then has a program that searches for the thread's state,
//! and one that walks its frames. Both take a few steps, and then make a tail call to themselves: the
//! verifier checks every step of a loop, and would take long over all of them. What they pass on is in
//! `chain`, a buffer for each CPU, which in the end becomes a record of the ring.
//!
//! A code object may be freed, and its process may exit, before its sample is drained. So the first
//! time that one is met, its name, file and lines go into the ring too.

use ringtap_unwinder::cpython::{CodeCopy, Layout, MAX_FRAMES, ThreadState};

use super::*;

/// How many layouts there may be in one recording, and the programs that they take.
pub const MAX_LAYOUTS: u32 = 16;
pub const PROGRAMS: u32 = 1 + 2 * MAX_LAYOUTS;
pub const FIRST_PROGRAM: u32 = 0;

/// How many thread states or frames a program takes before it calls itself.
const STEPS: i32 = 48;

/// The kinds of record. They stand in the place of a page's address.
pub const CHAIN_RECORD: u64 = 1;
pub const CODE_RECORD: u64 = 2;
/// In both, the number of the layout follows the four words that a page's record starts with.
pub const RECORD_LAYOUT: i16 = 32;

// The fields of `chain`. `next` is the frame after the last, and 0 if there is none.
pub const CHAIN_CFRAME: i16 = 40;
pub const CHAIN_NEXT: i16 = 48;
const CHAIN_SIZE: i16 = 56;
/// The address of the pointer to the next interpreter.
const CHAIN_LINK: i16 = 64;
const CHAIN_THREAD: i16 = 72;
const CHAIN_THREAD_POINTER: i16 = 80;
/// The innermost frame of the `_PyCFrame` before the current one, until the walk has come to it.
const CHAIN_OUTER: i16 = 88;
/// Each is `struct { u64 address, code, instruction; }`. `code` is 0 for an entry frame, an odd id
/// for a code object that a record describes, and the address of one that could not be read.
pub const CHAIN_FRAMES: i16 = 96;
pub const FRAME_SIZE: i32 = 24;
pub const LARGEST_RECORD: i32 = CHAIN_FRAMES as i32 + MAX_FRAMES as i32 * FRAME_SIZE;

// The fields of `code`, which is a buffer like `chain`. Four copies of objects end it.
pub const CODE_ID: i16 = 40;
pub const CODE_ADDRESS: i16 = 48;
pub const CODE_OBJECT: i16 = 56;
pub const CODE_NAME: i16 = CODE_OBJECT + 256;
pub const CODE_FILE: i16 = CODE_NAME + CodeCopy::MAX_NAME as i16;
pub const CODE_LINES: i16 = CODE_FILE + CodeCopy::MAX_FILE as i16;
pub const CODE_SIZE: i32 = CODE_LINES as i32 + CodeCopy::MAX_LINES as i32;

/// `u64 described[]` has the ids of code objects, each at the index that its top bits give.
const DESCRIBED_BITS: i32 = 16;
pub const DESCRIBED_SIZE: usize = 8 << DESCRIBED_BITS;
/// `struct { u64 pid_tgid, thread; } hints[]` has where each thread's state was last found.
const HINTS: i32 = 4096;
pub const HINTS_SIZE: usize = 16 * HINTS as usize;
/// Odd, and with its bits well mixed.
const HASH_FACTOR: i32 = 0x5bd1_e995;

// The variables in registers. `thread` and `entry` are of different programs.
const CHAIN: Register = R6;
const THREAD: Register = R7;
const ENTRY: Register = R7;
const VALUE: Register = R8;
const STEPS_LEFT: Register = R9;

// More variables on the stack.
const KEY: i16 = CONTEXT - 16;
const CODE: i16 = KEY - 8;
const SEED: i16 = CODE - 8;
/// A copy of a thread state or of a frame.
const OBJECT: i16 = SEED - 192;

/// The maps that only these programs use.
pub struct PythonMaps<'a> {
    /// From `{ mm->start_stack, mm->end_code }` to `{ u64 link, layout; }`.
    pub processes: BorrowedFd<'a>,
    pub chain: BorrowedFd<'a>,
    pub code: BorrowedFd<'a>,
    pub described: BorrowedFd<'a>,
    pub hints: BorrowedFd<'a>,
}

/// Where the programs for the layout with this number are: the search, and the walk.
pub fn program_indexes(layout: u32) -> [u32; 2] {
    [1 + 2 * layout, 2 + 2 * layout]
}

/// `R0 = bpf_map_lookup_elem(&map, &key); if (!R0) goto done;`
fn look_up(asm: &mut Assembler, map: BorrowedFd<'_>) {
    asm.map(R1, map).mov(R2, R10).add(R2, KEY as i32).call(Helper::MapLookupElem);
    asm.jump_if(R0, Equal, 0, "done");
}

/// Leaves this CPU's buffer in R0.
fn find_buffer(asm: &mut Assembler, buffer: BorrowedFd<'_>) {
    look_up(asm.mov(R1, 0).store(R10, KEY, R1), buffer);
}

/// `R0 = bpf_get_current_pid_tgid(); R1 = &hints[R0 % HINTS];`
fn find_hint(asm: &mut Assembler, python: &PythonMaps<'_>) {
    asm.call(Helper::GetCurrentPidTgid).mov(R2, R0).and(R2, HINTS - 1).mul(R2, 16);
    asm.address_of(R1, python.hints).add(R1, R2);
}

/// `R0 = bpf_probe_read_user(R1 + offset, R2, R3);`
fn read_into(asm: &mut Assembler, offset: i16) -> &mut Assembler {
    asm.add(R1, offset as i32).call(Helper::ProbeReadUser)
}

/// Ends a program that was called with `chain` filled in. Its time counts as that of a copy.
fn finish(asm: &mut Assembler, maps: &Maps<'_>) -> Vec<u64> {
    asm.label("charge_time").load(R1, CHAIN, 0).store(R10, TIME, R1);
    find_cpu_state(asm, maps);
    finish_copy(asm, maps);
    asm.label("done").finish(WRITE_SAMPLE)
}

/// A process is known by two addresses that `exec` has chosen. Unlike its pid, those are the same in
/// every namespace, and a forked child has them from its first instruction.
///
/// ```c
///     if (!task->mm) goto done;
///     process = bpf_map_lookup_elem(&processes, { task->mm->start_stack, task->mm->end_code });
///     if (!process) goto done;
///     check_time();
///     sign();
///     *chain = { time, cpu, signature, CHAIN_RECORD, process->layout, .link = process->link, ... };
///     chain->thread = hint->pid_tgid == bpf_get_current_pid_tgid() ? hint->thread : 0;
///     hint->pid_tgid = 0;
///     tail_call(search of process->layout);
/// ```
pub fn find_process(maps: &Maps<'_>, python: &PythonMaps<'_>, offsets: &Offsets) -> Vec<u64> {
    const PROCESS: Register = R7;
    let asm = &mut Assembler::default();
    find_task(asm);
    asm.load(R1, TASK, offsets.mm).jump_if(R1, Equal, 0, "done");
    asm.load(R2, R1, offsets.start_stack).store(R10, KEY, R2);
    asm.load(R2, R1, offsets.end_code).store(R10, KEY + 8, R2);
    look_up(asm, python.processes);
    check_time(asm.mov(PROCESS, R0), maps);
    sign(asm);

    find_buffer(asm, python.chain);
    start_record(asm.mov(CHAIN, R0), CHAIN);
    asm.mov(R1, CHAIN_RECORD as i32).store(CHAIN, RECORD_ADDRESS, R1);
    asm.mov(R1, CHAIN_FRAMES as i32).store(CHAIN, CHAIN_SIZE, R1);
    asm.load(R1, PROCESS, 0).store(CHAIN, CHAIN_LINK, R1);
    asm.load(R1, TASK, offsets.thread_pointer).store(CHAIN, CHAIN_THREAD_POINTER, R1);
    find_hint(asm, python);
    asm.load(R2, R1, 0).mov(R3, 0).store(R1, 0, R3).jump_if(R2, NotEqual, R0, "search");
    asm.load(R3, R1, 8).label("search").store(CHAIN, CHAIN_THREAD, R3);
    asm.load(R3, PROCESS, 8).store(CHAIN, RECORD_LAYOUT, R3).mul(R3, 2);
    tail_call(asm.add(R3, program_indexes(0)[0] as i32), maps);
    asm.label("done").finish(WRITE_SAMPLE)
}

/// The search starts at the hint, which is nearly always right, and then goes through the list of
/// each interpreter. A read that fails gives zeros, and so ends a list.
///
/// ```c
///     for (steps = STEPS; steps != 0; steps--) {
///         if (!chain->thread) {
///             if (read(chain->link, &interpreter) || !interpreter) goto charge_time;
///             chain->link = &interpreter->next;
///             read(&interpreter->threads.head, &chain->thread);
///         }
///         thread = chain->thread;
///         chain->thread = thread->next;
///         if (chain->thread_pointer - thread->thread_id > MAX_ID_DISTANCE) continue;
///         chain->cframe = thread->cframe;
///         if ((chain->next = thread->current_frame)) {  // or thread->cframe->current_frame
///             *hint = { bpf_get_current_pid_tgid(), thread };
///             chain->outer = thread->cframe->previous->current_frame;
///             tail_call(walk);
///             goto charge_time;
///         }
///     }
///     tail_call(search);
/// ```
pub fn search(maps: &Maps<'_>, python: &PythonMaps<'_>, layout: &Layout, number: u32) -> Vec<u64> {
    let [search, walk] = program_indexes(number).map(|it| it as i32);
    let field = |offset: u16| OBJECT + offset as i16;
    let asm = &mut Assembler::default();
    find_buffer(asm.store(R10, CONTEXT, R1), python.chain);
    asm.mov(CHAIN, R0).mov(STEPS_LEFT, STEPS);

    asm.label("step").load(THREAD, CHAIN, CHAIN_THREAD).jump_if(THREAD, NotEqual, 0, "has_thread");
    read_word(asm.load(R3, CHAIN, CHAIN_LINK), "charge_time");
    asm.load(R3, R10, WORD).jump_if(R3, Equal, 0, "charge_time");
    asm.mov(R1, R3).add(R1, layout.interpreter_next as i32).store(CHAIN, CHAIN_LINK, R1);
    read_word(asm.add(R3, layout.interpreter_threads as i32), "charge_time");
    asm.load(THREAD, R10, WORD);

    asm.label("has_thread").mov(R1, R10).mov(R2, layout.thread_size() as i32).mov(R3, THREAD);
    read_into(asm, OBJECT).load(R1, R10, field(layout.thread_next)).store(CHAIN, CHAIN_THREAD, R1);
    asm.load(R1, CHAIN, CHAIN_THREAD_POINTER).load(R2, R10, field(layout.thread_id)).sub(R1, R2);
    asm.jump_if(R1, Above, ThreadState::max_id_distance(ARCH) as i32, "continue");
    match layout.thread_cframe {
        Some(offset) => asm.load(R3, R10, field(offset)),
        None => asm.mov(R3, 0),
    };
    asm.store(CHAIN, CHAIN_CFRAME, R3);
    if let Some(offset) = layout.cframe_frame {
        read_word(asm.add(R3, offset as i32), "continue");
    }
    asm.load(R1, R10, layout.thread_frame.map_or(WORD, field)).jump_if(R1, NotEqual, 0, "found");
    asm.label("continue").add(STEPS_LEFT, -1).jump_if(STEPS_LEFT, NotEqual, 0, "step");
    tail_call(asm.mov(R3, search), maps);
    asm.jump("charge_time");

    find_hint(asm.label("found").store(CHAIN, CHAIN_NEXT, R1), python);
    asm.store(R1, 0, R0).store(R1, 8, THREAD);
    if let Some((previous, frame)) = layout.cframe_previous.zip(layout.cframe_frame) {
        read_word(asm.load(R3, CHAIN, CHAIN_CFRAME).add(R3, previous as i32), "has_outer");
        read_word(asm.load(R3, R10, WORD).add(R3, frame as i32), "has_outer");
        asm.label("has_outer").load(R1, R10, WORD).store(CHAIN, CHAIN_OUTER, R1);
    }
    tail_call(asm.mov(R3, walk), maps);
    finish(asm, maps)
}

/// A `_PyCFrame` is linked in just before it gets its frame. So if the frames end without having
/// come to those of the one before, the walk starts again from there.
///
/// ```c
///     if (chain->size > LARGEST_RECORD - STEPS * FRAME_SIZE) goto submit;
///     for (steps = STEPS; steps != 0; steps--) {
///         if (!chain->next || bpf_probe_read_user(&frame, sizeof frame, chain->next)) goto last;
///         if (chain->next == chain->outer) chain->outer = 0;
///         entry = (char *)chain + chain->size;
///         *entry = { chain->next, 0, frame.instruction };
///         chain->size += FRAME_SIZE;
///         chain->next = frame.previous;
///         if (frame.owner >= ENTRY_OWNER) continue;
///         identify_code();
///         describe_code();
///     }
///     tail_call(walk);
///     goto submit;
/// last:
///     if (chain->outer) {
///         *chain = { .next = chain->outer, .outer = 0, .size = CHAIN_FRAMES };
///         tail_call(walk);
///     }
/// submit:
///     if (bpf_ringbuf_output(&ring, chain, chain->size, BPF_RB_NO_WAKEUP)) state->skipped_copies++;
/// ```
pub fn walk(maps: &Maps<'_>, python: &PythonMaps<'_>, layout: &Layout, number: u32) -> Vec<u64> {
    let field = |offset: u16| OBJECT + offset as i16;
    let asm = &mut Assembler::default();
    find_buffer(asm.store(R10, CONTEXT, R1), python.chain);
    find_buffer(asm.mov(CHAIN, R0), python.code);
    asm.store(R10, CODE, R0).mov(R1, CODE_RECORD as i32).store(R0, RECORD_ADDRESS, R1);
    asm.mov(R1, number as i32).store(R0, RECORD_LAYOUT, R1);
    asm.call(Helper::GetCurrentPidTgid).rsh(R0, 32).store(R10, SEED, R0);
    asm.load(R1, CHAIN, CHAIN_SIZE);
    asm.jump_if(R1, Above, LARGEST_RECORD - STEPS * FRAME_SIZE, "submit");
    asm.mov(ENTRY, CHAIN).add(ENTRY, R1).mov(STEPS_LEFT, STEPS);

    asm.label("step").load(R3, CHAIN, CHAIN_NEXT).jump_if(R3, Equal, 0, "last");
    if layout.cframe_frame.is_some() {
        asm.load(R1, CHAIN, CHAIN_OUTER).sub(R1, R3).jump_if(R1, NotEqual, 0, "read_frame");
        asm.store(CHAIN, CHAIN_OUTER, R1).label("read_frame");
    }
    asm.store(ENTRY, 0, R3).mov(R1, R10).mov(R2, layout.frame_size() as i32);
    read_into(asm, OBJECT).jump_if(R0, NotEqual, 0, "last").store(ENTRY, 8, R0);
    asm.load(R1, R10, field(layout.frame_instruction)).store(ENTRY, 16, R1);
    asm.load(R1, CHAIN, CHAIN_SIZE).add(R1, FRAME_SIZE).store(CHAIN, CHAIN_SIZE, R1);
    asm.load(R1, R10, field(layout.frame_previous)).store(CHAIN, CHAIN_NEXT, R1);
    if let Some(owner) = layout.frame_owner {
        asm.load(R1, R10, field(owner & !7)).rsh(R1, 8 * (owner & 7) as i32).and(R1, 0xff);
        asm.jump_if(R1, AtLeast, Layout::ENTRY_OWNER as i32, "continue");
    }
    identify_code(asm.load(VALUE, R10, field(layout.frame_code)), python, layout);
    describe_code(asm, maps, python, layout);
    asm.label("continue").add(ENTRY, FRAME_SIZE);
    asm.add(STEPS_LEFT, -1).jump_if(STEPS_LEFT, NotEqual, 0, "step");
    asm.label("again");
    tail_call(asm.mov(R3, program_indexes(number)[1] as i32), maps);
    asm.jump("submit");

    asm.label("last");
    if layout.cframe_frame.is_some() {
        asm.load(R1, CHAIN, CHAIN_OUTER)
            .jump_if(R1, Equal, 0, "submit")
            .store(CHAIN, CHAIN_NEXT, R1);
        asm.mov(R1, 0).store(CHAIN, CHAIN_OUTER, R1);
        asm.mov(R1, CHAIN_FRAMES as i32).store(CHAIN, CHAIN_SIZE, R1).jump("again");
    }
    asm.label("submit").load(R3, CHAIN, CHAIN_SIZE).jump_if(R3, Above, LARGEST_RECORD, "done");
    output(asm.mov(R2, CHAIN), maps).jump_if(R0, Equal, 0, "charge_time");
    find_cpu_state(asm, maps);
    count_skipped_copy(asm);
    finish(asm, maps)
}

/// `R0 = bpf_ringbuf_output(&ring, R2, R3, BPF_RB_NO_WAKEUP);`
fn output<'a>(asm: &'a mut Assembler, maps: &Maps<'_>) -> &'a mut Assembler {
    asm.map(R1, maps.ring).mov(R4, BPF_RB_NO_WAKEUP).call(Helper::RingbufOutput)
}

/// `R1 = &described[R0 >> (64 - DESCRIBED_BITS)];`
fn find_described(asm: &mut Assembler, python: &PythonMaps<'_>) {
    asm.mov(R2, R0).rsh(R2, 64 - DESCRIBED_BITS).mul(R2, 8);
    asm.address_of(R1, python.described).add(R1, R2);
}

/// The frame's pointer to its code object is in `value`.
///
/// ```c
///     entry->code = code->address = value & ~7;
///     if (bpf_probe_read_user(&code->object, sizeof code->object, code->address)) continue;
///     code->id = 2 * hash(tgid, code->address, each word of its identity) + 1;
///     if (*described(code->id) == code->id) { entry->code = code->id; continue; }
/// ```
fn identify_code(asm: &mut Assembler, python: &PythonMaps<'_>, layout: &Layout) {
    let field = |offset: u16| CODE_OBJECT + offset as i16;
    asm.and(VALUE, !7).store(ENTRY, 8, VALUE).load(R1, R10, CODE).store(R1, CODE_ADDRESS, VALUE);
    read_into(asm.mov(R2, layout.code_size() as i32).mov(R3, VALUE), CODE_OBJECT);
    asm.jump_if(R0, NotEqual, 0, "continue");
    if layout.code_version.is_none() {
        asm.load(R3, R10, CODE).load(R3, R3, field(layout.code_name));
        read_word(asm.add(R3, Layout::STRING_HASH as i32), "continue");
        asm.load(R1, R10, WORD).add(VALUE, R1);
    }
    asm.load(R0, R10, SEED).mul(R0, HASH_FACTOR).add(R0, VALUE).load(R3, R10, CODE);
    for offset in layout.code_identity() {
        asm.mul(R0, HASH_FACTOR).load(R1, R3, field(offset)).add(R0, R1);
    }
    asm.mul(R0, HASH_FACTOR).mul(R0, HASH_FACTOR).mul(R0, 2).add(R0, 1).store(R3, CODE_ID, R0);
    find_described(asm, python);
    asm.load(R1, R1, 0).jump_if(R1, NotEqual, R0, "describe").store(ENTRY, 8, R0).jump("continue");
}

/// A page that is not resident cannot be read here. The frame then keeps its code object's address.
///
/// ```c
/// describe:
///     for (object in { name, file, lines })
///         if (read its header || read all of it, as far as there is room) continue with next frame;
///     entry->code = code->id;
///     if (!bpf_ringbuf_output(&ring, code, size, BPF_RB_NO_WAKEUP)) *described(code->id) = code->id;
/// ```
fn describe_code(asm: &mut Assembler, maps: &Maps<'_>, python: &PythonMaps<'_>, layout: &Layout) {
    // It reads R2 bytes of the object that `field` points to.
    let copy = |asm: &mut Assembler, field: u16, place: i16| {
        asm.load(R1, R10, CODE).load(R3, R1, CODE_OBJECT + field as i16);
        read_into(asm, place).jump_if(R0, NotEqual, 0, "continue");
    };
    let limit = |asm: &mut Assembler, most: u16, label| {
        asm.jump_if(R2, Below, most as i32, label).mov(R2, most as i32).label(label);
    };
    asm.label("describe");
    for (field, place, most, label) in [
        (layout.code_shown_name(), CODE_NAME, CodeCopy::MAX_NAME, "copy_name"),
        (layout.code_file, CODE_FILE, CodeCopy::MAX_FILE, "copy_file"),
    ] {
        copy(asm.mov(R2, layout.ascii_text as i32), field, place);
        // `size = length * width + (is_ascii ? ascii_text : other_text);`
        asm.load(R1, R10, CODE).load(R2, R1, place + Layout::LENGTH as i16);
        asm.load(R1, R1, place + Layout::STRING_STATE as i16);
        asm.mov(R3, R1).rsh(R3, 2).and(R3, 7).mul(R2, R3).add(R2, layout.other_text as i32);
        asm.rsh(R1, 6).and(R1, 1).mul(R1, (layout.other_text - layout.ascii_text) as i32);
        limit(asm.sub(R2, R1), most, label);
        copy(asm, field, place);
    }
    copy(asm.mov(R2, Layout::BYTES_DATA as i32), layout.code_lines, CODE_LINES);
    asm.load(R1, R10, CODE).load(R2, R1, CODE_LINES + Layout::LENGTH as i16);
    limit(asm.add(R2, Layout::BYTES_DATA as i32), CodeCopy::MAX_LINES, "copy_lines");
    copy(asm.mov(VALUE, R2), layout.code_lines, CODE_LINES);

    asm.mov(R3, VALUE).add(R3, CODE_LINES as i32);
    asm.load(R2, R10, CODE).load(VALUE, R2, CODE_ID).store(ENTRY, 8, VALUE);
    output(asm, maps).jump_if(R0, NotEqual, 0, "continue");
    find_described(asm.mov(R0, VALUE), python);
    asm.store(R1, 0, VALUE);
}
