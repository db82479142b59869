//! Runs the copying part of the program in an interpreter, whose clock and ring do what a test says.
//! A contended lock in an NMI cannot be had on demand from a real kernel.

use std::os::fd::AsFd;

use foldhash::HashMap;

use super::*;

// The interpreter's addresses.
const STACK: u64 = 0x1000;
const CPUS: u64 = 0x2000;
const RESERVED: u64 = 0x3000;
const USER_STACK: i32 = 0x100_0000;
const RING_SIZE: usize = 4 << 20;
const NS_PER_PAGE: u64 = 1000;

#[derive(Default)]
struct Machine {
    memory: HashMap<u64, u64>,
    clock: u64,
    /// For each reservation that succeeds, this many fail first.
    failures: u64,
    is_ring_full: bool,
    reservations: u64,
    /// The addresses of the pages that the last run submitted.
    pages: Vec<u64>,
}

impl Machine {
    fn new() -> Self {
        Self { clock: 1 << 40, ..Self::default() }
    }

    fn skipped_copies(&self) -> u64 {
        self.memory.get(&(CPUS + CPU_SKIPPED_COPIES as u64)).copied().unwrap_or(0)
    }

    fn call(&mut self, helper: u64) -> u64 {
        let is = |it: Helper| helper == it as u64;
        if is(Helper::KtimeGetNs) {
            return self.clock;
        } else if is(Helper::RingbufQuery) && self.is_ring_full {
            return RING_SIZE as u64 - 100;
        } else if is(Helper::RingbufReserve) {
            self.reservations += 1;
            let succeeds =
                !self.is_ring_full && self.reservations.is_multiple_of(self.failures + 1);
            return if succeeds { RESERVED } else { 0 };
        } else if is(Helper::ProbeReadUser) {
            self.clock += NS_PER_PAGE;
        } else if is(Helper::RingbufSubmit) {
            self.pages.push(self.memory[&(RESERVED + 24)]);
        }
        0
    }

    /// Takes a sample of a stack with `pages` to copy. Returns whether exactly those were copied.
    fn sample(&mut self, pages: i32) -> bool {
        let stdin = std::io::stdin();
        let fd = stdin.as_fd();
        let maps = Maps {
            ring: fd,
            ring_size: RING_SIZE,
            slots: fd,
            cpus: fd,
            cpu_count: 1,
            programs: fd,
        };
        let mut asm = Assembler::default();
        asm.mov(NEXT, USER_STACK).mov(END, USER_STACK + pages * PAGE);
        check_time(&mut asm, &maps);
        copy_pages(&mut asm, &maps);
        finish_copy(&mut asm, &maps);
        self.pages.clear();
        self.run(&asm.label("done").finish(1));
        self.pages.iter().copied().eq((0..pages).map(|it| (USER_STACK + it * PAGE) as u64))
    }

    fn run(&mut self, code: &[u64]) {
        let (mut registers, mut pc) = ([0; 11], 0);
        registers[R10 as usize] = STACK;
        loop {
            let word = code[pc];
            let (opcode, dst, src) =
                (word as u8, word as usize >> 8 & 15, word as usize >> 12 & 15);
            let (offset, immediate) = ((word >> 16) as i16, (word >> 32) as i32 as u64);
            let operand = if opcode & 0x08 == 0 { immediate } else { registers[src] };
            let address = |base: usize| registers[base].wrapping_add_signed(offset.into());
            let (left, mut jumps) = (registers[dst], false);
            match (opcode & 0x07, opcode >> 4) {
                (0, _) => (registers[dst], pc) = (CPUS, pc + 1),
                (1, _) => registers[dst] = self.memory.get(&address(src)).copied().unwrap_or(0),
                (3, _) => _ = self.memory.insert(address(dst), registers[src]),
                (7, 0x0) => registers[dst] = left.wrapping_add(operand),
                (7, 0x1) => registers[dst] = left.wrapping_sub(operand),
                (7, 0x2) => registers[dst] = left.wrapping_mul(operand),
                (7, 0x5) => registers[dst] = left & operand,
                (7, 0xb) => registers[dst] = operand,
                (5, 0x0) => jumps = true,
                (5, 0x1) => jumps = left == operand,
                (5, 0x3) => jumps = left >= operand,
                (5, 0x5) => jumps = left != operand,
                (5, 0xa) => jumps = left < operand,
                (5, 0x8) => registers[R0 as usize] = self.call(immediate),
                (5, 0x9) => return,
                _ => panic!("unknown opcode {opcode:#x}"),
            }
            pc = pc.wrapping_add_signed(1 + if jumps { offset.into() } else { 0 });
        }
    }
}

#[test]
fn a_reservation_that_loses_the_lock_is_made_again() {
    let mut machine = Machine { failures: 3, ..Machine::new() };
    assert!(machine.sample(64));
    assert_eq!(machine.skipped_copies(), 0);

    let mut machine = Machine { failures: 1_000_000, ..Machine::new() };
    assert!(!machine.sample(64));
    assert_eq!((machine.reservations, machine.skipped_copies()), (MAX_RESERVATIONS as u64, 1));
}

#[test]
fn a_full_ring_ends_the_copy_at_once() {
    let mut machine = Machine { is_ring_full: true, ..Machine::new() };
    assert!(!machine.sample(64));
    // The second reservation is for the wake-up.
    assert_eq!((machine.reservations, machine.skipped_copies()), (2, 1));
}

/// Samples the deepest stack for a second, each time that the thread has run for `gap` nanoseconds.
/// Returns the share of that second that the copies took, and how many were skipped.
fn sample_for_a_second(gap: u64) -> (f64, u64) {
    let (mut machine, mut copying) = (Machine::new(), 0);
    let end = machine.clock + 1_000_000_000;
    while machine.clock < end {
        let before = machine.clock;
        assert!(machine.sample(MAX_DEPTH / PAGE + 1) || machine.pages.is_empty());
        copying += machine.clock - before;
        machine.clock += gap;
    }
    (copying as f64 / 1e9, machine.skipped_copies())
}

#[test]
fn copies_take_at_most_half_of_a_cpu_and_none_is_skipped_below_that() {
    assert_eq!(sample_for_a_second(300_000).1, 0);
    let (share, skipped) = sample_for_a_second(50_000);
    assert!((0.5..0.56).contains(&share) && skipped > 5000, "{share}, {skipped}");
}
