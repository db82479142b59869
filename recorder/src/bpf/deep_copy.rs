//! The part of each stack that lies beyond the kernel's copy, as it was at the moment of the sample.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};

use bytes::Buf;
use foldhash::HashMap;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ringtap_proto::record::UserState;
use ringtap_unwinder::Job;

use super::copy_program::{self, RECORD_HEADER, signature_registers};
use super::hollows::Hollows;
use super::usercopy;
use crate::sys::BpfRing;
use crate::sys::bpf::Program;

const PROGRAM_TYPE_PERF_EVENT: u32 = 7;
/// The program and the sample each read the clock. Which comes first depends on the kernel.
const PAIRING_NS: u64 = 2_000_000;

pub struct DeepCopy {
    ring: BpfRing,
    hollows: Hollows,
    /// The ring itself is readable whenever it is not empty. This is only after a wake-up.
    wakeups: Epoll,
    /// By CPU, oldest first.
    copies: HashMap<u32, VecDeque<StackCopy>>,
    /// The position in the ring up to which records have been sorted into `copies`.
    sorted: u64,
}

/// What one run of the program wrote.
struct StackCopy {
    time: u64,
    signature: u64,
    /// Each page's address, and its record's position in the ring.
    pages: Vec<(u64, u64)>,
}

/// What the deep copy achieved, and what it cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeepCopyStats {
    /// How many stacks are complete thanks to it.
    pub stacks: u64,
    /// How many bytes the sampled threads copied for it.
    pub bytes: u64,
}

/// Why there is no deep copy.
pub enum LoadError {
    /// It needs privilege, and Linux 5.15 with BTF.
    Unavailable,
    /// The program could freeze this kernel, for this reason.
    Unsafe(String),
}

impl DeepCopy {
    /// Also gives the program, for the sampling events.
    pub fn load(ring_size: usize, stack_copy: u32) -> Result<(Self, Program), LoadError> {
        let ring = BpfRing::create(ring_size, (RECORD_HEADER + copy_program::PAGE) as usize)
            .map_err(|_| LoadError::Unavailable)?;
        match usercopy::deadlock_risk() {
            Some(cause) => Err(LoadError::Unsafe(cause)),
            None => Self::with_ring(ring, stack_copy).ok_or(LoadError::Unavailable),
        }
    }

    fn with_ring(ring: BpfRing, stack_copy: u32) -> Option<(Self, Program)> {
        let hollows = Hollows::new().ok()?;
        let program = Program::load(
            PROGRAM_TYPE_PERF_EVENT,
            0,
            &copy_program::assemble(&ring, &hollows, stack_copy)?,
        )
        .ok()?;
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).ok()?;
        wakeups.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)).ok()?;
        Some((Self { ring, hollows, wakeups, copies: HashMap::default(), sorted: 0 }, program))
    }

    pub fn ring_size(&self) -> usize {
        self.ring.size
    }

    /// How many bytes the program has written so far.
    pub fn bytes_written(&self) -> u64 {
        self.sorted
    }

    pub fn clear_wakeup(&self) {
        let _ = self.wakeups.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO);
    }

    fn sort_new_records(&mut self) {
        while let Some((mut record, next)) = self.ring.record(self.sorted) {
            let position = std::mem::replace(&mut self.sorted, next);
            if record.len() < RECORD_HEADER as usize {
                continue;
            }
            let [time, cpu, signature, address] = std::array::from_fn(|_| record.get_u64_ne());
            let copies = self.copies.entry(cpu as u32).or_default();
            match copies.back_mut().filter(|last| (last.time, last.signature) == (time, signature))
            {
                Some(copy) => copy.pages.push((address, position)),
                None => copies.push_back(StackCopy {
                    time,
                    signature,
                    pages: vec![(address, position)],
                }),
            }
        }
    }

    /// Gives each job its pages. `origins` has the CPU and the time that the kernel gave each.
    pub fn attach_pages<'a>(
        &'a mut self,
        jobs: &mut [Job<'a>],
        origins: &[(u32, u64)],
    ) -> &'a mut Hollows {
        self.sort_new_records();
        let Self { ring, copies, hollows, .. } = self;
        let ring: &BpfRing = ring;
        for (job, &(cpu, time)) in jobs.iter_mut().zip(origins) {
            let Some((copies, user)) = copies.get_mut(&cpu).zip(job.raw.user.as_ref()) else {
                continue;
            };
            let Some(copy) = take_copy(copies, time, user) else { continue };
            job.pages.reserve(copy.pages.len());
            job.pages.extend(copy.pages.iter().filter_map(|&(address, position)| {
                Some((address, ring.record(position)?.0.get(RECORD_HEADER as usize..)?))
            }));
        }
        hollows
    }

    /// Drops the copies whose samples would have come by `time`, and frees the room of all that are done.
    pub fn expire(&mut self, time: u64) {
        self.sort_new_records();
        for copies in self.copies.values_mut() {
            while copies.pop_front_if(|copy| copy.time + PAIRING_NS < time).is_some() {}
        }
        let oldest =
            self.copies.values().filter_map(|copies| Some(copies.front()?.pages.first()?.1));
        self.ring.release(oldest.min().unwrap_or(self.sorted));
    }
}

/// The copy that belongs to the sample with this time and these registers. Older ones are dropped.
fn take_copy(
    copies: &mut VecDeque<StackCopy>,
    time: u64,
    user: &UserState<'_>,
) -> Option<StackCopy> {
    copies.front()?;
    let signature =
        signature_registers().filter_map(|it| user.register(it.0)).fold(0, u64::wrapping_add);
    let near = copies.iter().enumerate().take_while(|(_, copy)| copy.time <= time + PAIRING_NS);
    let alike =
        near.filter(|(_, copy)| copy.signature == signature && time <= copy.time + PAIRING_NS);
    let (index, _) = alike.min_by_key(|(_, copy)| copy.time.abs_diff(time))?;
    copies.drain(..=index).next_back()
}

impl AsFd for DeepCopy {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.0.as_fd()
    }
}
