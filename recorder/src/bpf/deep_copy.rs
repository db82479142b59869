//! The deep copy, which the manual calls the exact copy: the part of each stack that lies beyond the
//! kernel's copy, as it was at the moment of the sample.
//!
//! The [program](super::copy_program) writes those pages to a ring of its own. This module pairs them
//! with their samples, by CPU, time and registers. It does the same for [Python's frames](super::python).

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use bytes::Buf;
use foldhash::HashMap;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ringtap_proto::record::UserState;
use ringtap_unwinder::Job;
use ringtap_unwinder::cpython::Interpreter;

use super::copy_program::python::{CHAIN_RECORD, CODE_RECORD, LARGEST_RECORD, PROGRAMS};
use super::copy_program::{
    self, CPU_SKIPPED_COPIES, Cpu, Maps, Offsets, RECORD_GOROUTINE, RECORD_HEADER,
    signature_registers,
};
use super::obstacle::Obstacle;
use super::python::{ProgramKey, PythonPrograms};
use super::skipped_ranges::SkippedRanges;
use super::usercopy;
use crate::cpus;
use crate::sys::BpfRing;
use crate::sys::bpf::{Global, Program, ProgramArray};

pub(super) const BPF_PROG_TYPE_PERF_EVENT: u32 = 7;
/// How far the time of a copy may be from that of its sample. Each reads the clock for itself, and
/// which does so first depends on the kernel.
const MAX_TIME_DIFFERENCE_NS: u64 = 2_000_000;

pub struct DeepCopy {
    ring: BpfRing,
    skipped_ranges: SkippedRanges,
    /// The program's state for each CPU.
    cpus: Global,
    cpu_count: usize,
    offsets: Offsets,
    programs: ProgramArray,
    /// They are loaded when the first Python process appears.
    python: Option<PythonPrograms>,
    /// An edge-triggered poll of the ring, so that only the program's wake-ups count. The ring itself
    /// is readable whenever it is not empty.
    wakeups: Epoll,
    /// The copies that no sample has claimed yet: by CPU and content, oldest first.
    copies: HashMap<(u32, Content), VecDeque<StackCopy>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Content {
    Stack,
    /// Its only page is the record of the chain.
    PythonFrames,
}

/// What one run of the program wrote.
struct StackCopy {
    time: u64,
    signature: u64,
    pages: Vec<CopiedPage>,
}

struct CopiedPage {
    address: u64,
    ring_position: u64,
}

/// What the deep copy achieved, and what it cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeepCopyStats {
    /// How many stacks are complete thanks to it.
    pub stacks: u64,
    /// How many bytes the sampled threads copied for it.
    pub bytes: u64,
}

impl DeepCopy {
    /// Also returns the program, which is to be attached to each sampling event. The kernel itself
    /// copies `stack_copy` bytes of each stack.
    pub fn load(ring_size: usize, stack_copy: u32) -> Result<(Self, Program), Obstacle> {
        let is_safe = usercopy::deadlock_risk().is_none();
        is_safe
            .then(|| Self::try_load(ring_size, stack_copy))
            .flatten()
            .ok_or_else(Obstacle::of_machine)
    }

    fn try_load(ring_size: usize, stack_copy: u32) -> Option<(Self, Program)> {
        let ring = BpfRing::create(ring_size, LARGEST_RECORD as usize).ok()?;
        let cpu_count = (cpus::present().ok()?.into_iter().max()? as usize + 1).next_power_of_two();
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).ok()?;
        wakeups.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)).ok()?;
        let deep_copy = Self {
            ring,
            skipped_ranges: SkippedRanges::new().ok()?,
            cpus: Global::zeroed(cpu_count * size_of::<Cpu>()).ok()?,
            cpu_count,
            offsets: Offsets::of_kernel()?,
            programs: ProgramArray::new(PROGRAMS).ok()?,
            python: None,
            wakeups,
            copies: HashMap::default(),
        };
        let instructions =
            copy_program::assemble(&deep_copy.maps(), &deep_copy.offsets, stack_copy);
        Some((deep_copy, Program::load(BPF_PROG_TYPE_PERF_EVENT, 0, &instructions).ok()?))
    }

    fn maps(&self) -> Maps<'_> {
        Maps {
            ring: self.ring.as_fd(),
            ring_size: self.ring.size(),
            slots: self.skipped_ranges.table().as_fd(),
            cpus: self.cpus.as_fd(),
            cpu_count: self.cpu_count,
            programs: self.programs.as_fd(),
        }
    }

    /// From now on, the samples of all processes with this `key` get Python's frames.
    pub fn follow_python(&mut self, key: ProgramKey, interpreter: &Interpreter) -> nix::Result<()> {
        let mut python = match self.python.take() {
            Some(python) => python,
            None => PythonPrograms::load(&self.maps(), &self.offsets, &self.programs)?,
        };
        let result = python.follow(key, interpreter, &self.maps(), &self.programs);
        self.python = Some(python);
        result
    }

    pub fn forget_python(&self, key: ProgramKey) {
        self.python.iter().for_each(|python| python.forget(key));
    }

    pub fn ring_size(&self) -> usize {
        self.ring.size()
    }

    /// How many bytes the program has written so far.
    pub fn bytes_written(&self) -> u64 {
        self.ring.read_position()
    }

    /// How many copies the program has left out or broken off, for lack of time or of room.
    pub fn skipped_copies(&self) -> u64 {
        let states = self.cpus.get().unwrap_or_default();
        let states = states.chunks_exact(size_of::<Cpu>());
        states.map(|state| (&state[CPU_SKIPPED_COPIES as usize..]).get_u64_ne()).sum()
    }

    /// Makes the descriptor unreadable, until the program next asks for a wake-up.
    pub fn clear_wakeup(&self) {
        let _ = self.wakeups.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO);
    }

    /// Groups the ring's new records into `copies`. The pages themselves stay in the ring.
    fn read_new_records(&mut self) {
        while let Some((ring_position, record)) = self.ring.next() {
            if record.len() < RECORD_HEADER as usize {
                continue; // it was discarded
            }
            let mut header = record;
            let [time, cpu, signature, address] = std::array::from_fn(|_| header.get_u64_ne());
            let content = match address {
                CODE_RECORD => {
                    self.python.iter_mut().for_each(|python| python.add_code(record));
                    continue;
                }
                CHAIN_RECORD => Content::PythonFrames,
                _ => Content::Stack,
            };
            let page = CopiedPage { address, ring_position };
            let copies = self.copies.entry((cpu as u32, content)).or_default();
            match copies.back_mut() {
                Some(last) if last.time == time && last.signature == signature => {
                    last.pages.push(page);
                }
                _ => copies.push_back(StackCopy { time, signature, pages: vec![page] }),
            }
        }
    }

    /// Lends each job the pages that were copied for it, and gives it Python's frames.
    /// `origins` holds each job's CPU, and the time
    /// that the kernel gave its sample.
    ///
    /// The jobs keep `self` borrowed, so this also returns the ranges to update once they are unwound.
    pub fn attach_pages<'a>(
        &'a mut self,
        jobs: &mut [Job<'a>],
        origins: &[(u32, u64)],
    ) -> &'a mut SkippedRanges {
        self.read_new_records();
        let ring = &self.ring;
        for (job, &(cpu, time)) in jobs.iter_mut().zip(origins) {
            if let Some(copies) = self.copies.get_mut(&(cpu, Content::Stack))
                && let Some(user) = &job.raw.user
                && let Some(copy) = take_copy(copies, time, user)
            {
                job.pages.reserve(copy.pages.len() + 1);
                let first = copy.pages.first().and_then(|page| ring.get(page.ring_position));
                let goroutine =
                    first.and_then(|it| it.get(RECORD_GOROUTINE as usize..RECORD_HEADER as usize));
                let goroutine = goroutine.filter(|words| words.iter().any(|&byte| byte != 0));
                job.pages.extend(goroutine.map(|words| (Job::GOROUTINE_ADDRESS, words)));
                job.pages.extend(copy.pages.iter().filter_map(|page| {
                    let record = ring.get(page.ring_position)?;
                    Some((page.address, record.get(RECORD_HEADER as usize..)?))
                }));
                job.pages.sort_unstable_by_key(|page| page.0); // they may be of two stacks
            }
            if let Some(python) = self.python.as_ref().filter(|_| job.wants_frame_chain())
                && let Some(copies) = self.copies.get_mut(&(cpu, Content::PythonFrames))
                && let Some(user) = &job.raw.user
                && let Some(copy) = take_copy(copies, time, user)
                && let Some(record) = copy.pages.first().and_then(|it| ring.get(it.ring_position))
            {
                job.frame_chain = python.chain(job.thread().tid, record).map(Arc::new);
            }
        }
        &mut self.skipped_ranges
    }

    /// Drops the copies whose samples would have come by `time`, and frees the ring space that no
    /// remaining copy needs.
    pub fn expire(&mut self, time: u64) {
        self.read_new_records();
        for copies in self.copies.values_mut() {
            while copies.pop_front_if(|copy| copy.time + MAX_TIME_DIFFERENCE_NS < time).is_some() {}
        }
        let first_pages = self.copies.values().filter_map(|copies| copies.front()?.pages.first());
        let oldest_needed = first_pages.map(|page| page.ring_position).min();
        self.ring.release(oldest_needed.unwrap_or(self.ring.read_position()));
    }
}

/// Takes the copy that belongs to the sample with this time and these registers, and drops older ones.
fn take_copy(
    copies: &mut VecDeque<StackCopy>,
    time: u64,
    user: &UserState<'_>,
) -> Option<StackCopy> {
    if copies.is_empty() {
        return None;
    }
    let registers = signature_registers().filter_map(|(number, _)| user.register(number));
    let signature = registers.fold(0, u64::wrapping_add);
    let (index, _) = copies
        .iter()
        .enumerate()
        .take_while(|(_, copy)| copy.time <= time + MAX_TIME_DIFFERENCE_NS)
        .filter(|(_, copy)| copy.signature == signature)
        .filter(|(_, copy)| time <= copy.time + MAX_TIME_DIFFERENCE_NS)
        .min_by_key(|(_, copy)| copy.time.abs_diff(time))?;
    copies.drain(..=index).next_back()
}

impl AsFd for DeepCopy {
    /// It becomes readable when the program's ring is a quarter full.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.0.as_fd()
    }
}
