//! The part of each stack that lies beyond the kernel's copy, as it was at the moment of the sample.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};

use bytes::Buf;
use foldhash::HashMap;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use ringtap_proto::record::UserState;
use ringtap_unwinder::StackPage;

use super::copy_program::{self, RECORD_HEADER, signature_registers};
use crate::sys::BpfRing;
use crate::sys::bpf::Program;

const PROGRAM_TYPE_PERF_EVENT: u32 = 7;
/// The program and the sample each read the clock. Which comes first depends on the kernel.
const PAIRING_NS: u64 = 2_000_000;

pub struct DeepCopy {
    ring: BpfRing,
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

impl DeepCopy {
    /// Also gives the program, for the sampling events. It needs privilege, and Linux 5.15 with BTF.
    pub fn load(ring_size: usize, stack_copy: u32) -> Option<(Self, Program)> {
        let ring =
            BpfRing::create(ring_size, (RECORD_HEADER + copy_program::PAGE) as usize).ok()?;
        let program =
            Program::load(PROGRAM_TYPE_PERF_EVENT, 0, &copy_program::assemble(&ring, stack_copy)?)
                .ok()?;
        let wakeups = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).ok()?;
        wakeups.add(&ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0)).ok()?;
        Some((Self { ring, wakeups, copies: HashMap::default(), sorted: 0 }, program))
    }

    pub fn bytes(&self) -> usize {
        self.ring.size
    }

    pub fn take_wakeup(&self) {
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

    /// Lends `unwind` the pages that belong to the sample with this CPU, time and registers.
    pub fn with_pages(
        &mut self,
        (cpu, time): (u32, u64),
        user: &UserState<'_>,
        unwind: impl FnOnce(&[StackPage<&[u8]>]),
    ) {
        self.sort_new_records();
        let Some(copy) = self.take_copy(cpu, time, user) else { return unwind(&[]) };
        let pages = copy.pages.iter().filter_map(|&(address, position)| {
            Some((address, self.ring.record(position)?.0.get(RECORD_HEADER as usize..)?))
        });
        unwind(&pages.collect::<Vec<_>>());
        self.release();
    }

    fn take_copy(&mut self, cpu: u32, time: u64, user: &UserState<'_>) -> Option<StackCopy> {
        let copies = self.copies.get_mut(&cpu).filter(|copies| !copies.is_empty())?;
        let signature =
            signature_registers().filter_map(|it| user.register(it.0)).fold(0, u64::wrapping_add);
        let near = copies.iter().enumerate().take_while(|(_, copy)| copy.time <= time + PAIRING_NS);
        let alike =
            near.filter(|(_, copy)| copy.signature == signature && time <= copy.time + PAIRING_NS);
        let (index, _) = alike.min_by_key(|(_, copy)| copy.time.abs_diff(time))?;
        copies.drain(..=index).next_back()
    }

    /// Drops the copies whose samples would have come by `time`.
    pub fn expire(&mut self, time: u64) {
        self.sort_new_records();
        for copies in self.copies.values_mut() {
            while copies.pop_front_if(|copy| copy.time + PAIRING_NS < time).is_some() {}
        }
        self.release();
    }

    fn release(&mut self) {
        let oldest =
            self.copies.values().filter_map(|copies| Some(copies.front()?.pages.first()?.1));
        self.ring.release(oldest.min().unwrap_or(self.sorted));
    }
}

impl AsFd for DeepCopy {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeups.0.as_fd()
    }
}
