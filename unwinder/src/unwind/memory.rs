//! The stack memory that a walk can read.

use std::cell::Cell;

use ringtap_proto::record::{UserState, Words};
use ringtap_proto::{Arch, Cut};

use super::registers::{Abi, Position};
use crate::BlockedThread;

/// An address, and a copy of the memory from there on.
pub type StackPage<B> = (u64, B);

/// arm64 ignores the top byte of a data address, and programs keep tags there.
pub fn untagged(address: u64) -> u64 {
    address & u64::MAX >> 8
}

/// [`StackPage`]s in the order of their addresses.
pub trait Pages {
    fn word(&self, address: u64) -> Option<u64>;
}

impl<B: AsRef<[u8]>> Pages for &[StackPage<B>] {
    fn word(&self, address: u64) -> Option<u64> {
        let (start, bytes) =
            &self[self.partition_point(|page| page.0 <= address).checked_sub(1)?];
        word_in(*start, bytes.as_ref(), address)
    }
}

#[inline]
fn word_in(start: u64, bytes: &[u8], address: u64) -> Option<u64> {
    let offset = usize::try_from(address.wrapping_sub(start)).ok()?;
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The inside of a huge frame: stack that a walk passes over without reading it. While the words
/// at its two ends stay as they are, so does the frame, in all likelihood.
#[derive(Clone, Copy, Debug)]
pub struct Hollow {
    /// The address and the value of the last word that was read before it.
    pub inner: (u64, u64),
    /// And of the first that was read after it.
    pub outer: (u64, u64),
}

/// The kernel's copy of the top of a stack, and any pages beyond it.
pub struct Memory<'a> {
    start: u64,
    bytes: &'a [u8],
    is_full: bool,
    pages: &'a dyn Pages,
    last_read: Cell<u64>,
    /// Once pages have been read: the widest leap from one address to the next that ended in them.
    widest_leap: Cell<Option<(u64, u64)>>,
}

impl<'a> Memory<'a> {
    pub fn new(arch: Arch, user: &UserState<'a>, pages: &'a dyn Pages) -> Self {
        let start = untagged(Position::sampled(arch, user).sp);
        Self { start, bytes: user.stack, is_full: user.stack_is_full, ..Self::of_pages(pages) }
    }

    pub fn of_pages(pages: &'a dyn Pages) -> Self {
        Self {
            start: 0,
            bytes: &[],
            is_full: false,
            pages,
            last_read: Cell::new(u64::MAX),
            widest_leap: Cell::new(None),
        }
    }

    /// How far up the stack the latest word was.
    pub fn reach(&self) -> usize {
        self.last_read.get().wrapping_sub(self.start) as usize
    }

    pub fn has_used_pages(&self) -> bool {
        self.widest_leap.get().is_some()
    }

    /// The widest so far that ends beyond the kernel's copy.
    pub fn hollow(&self) -> Option<Hollow> {
        let (start, end) = self.widest_leap.get()?;
        let word =
            |at| Some((at, word_in(self.start, self.bytes, at).or_else(|| self.pages.word(at))?));
        Some(Hollow { inner: word(start)?, outer: word(end)? })
    }

    #[inline(always)]
    pub fn read(&self, address: u64) -> Result<u64, Cut> {
        let previous = self.last_read.replace(address);
        word_in(self.start, self.bytes, address)
            .map_or_else(|| self.read_beyond(untagged(address), previous), Ok)
    }

    #[cold]
    fn read_beyond(&self, address: u64, previous: u64) -> Result<u64, Cut> {
        /// Further than this above the stack pointer, an address is not on the stack at all.
        const LARGEST_STACK: u64 = 256 << 20;
        let note_leap = |_: &u64| {
            let leaps = self.widest_leap.get().into_iter().chain([(previous, address)]);
            self.widest_leap.set(leaps.max_by_key(|(from, to)| to.saturating_sub(*from)));
        };
        let in_pages = || self.pages.word(address).inspect(note_leap);
        let is_deeper = self.is_full && address.wrapping_sub(self.start) < LARGEST_STACK;
        let reason = if is_deeper { Cut::StackCopyExhausted } else { Cut::StackUnreadable };
        word_in(self.start, self.bytes, address).or_else(in_pages).ok_or(reason)
    }
}

/// A thread's registers and stack, copied out of the rings to be unwound later.
#[derive(Default)]
pub struct Snapshot {
    fixed: UserState<'static>,
    registers: Vec<[u8; 8]>,
    stack: Vec<u8>,
    pub pages: Vec<StackPage<Vec<u8>>>,
    /// The hash of what an earlier walk made of it.
    pub first_try: Option<u64>,
}

impl Snapshot {
    pub fn new(user: &UserState<'_>, pages: &[StackPage<&[u8]>]) -> Self {
        Self {
            fixed: UserState { registers: Words::default(), stack: &[], ..*user },
            registers: user.registers.0.to_vec(),
            stack: user.stack.to_vec(),
            pages: pages.iter().map(|&(address, bytes)| (address, bytes.to_vec())).collect(),
            first_try: None,
        }
    }

    /// `registers` are perf's numbers with their values, lowest number first.
    pub fn from_parts(registers: &[(u32, u64)], stack: Vec<u8>, stack_is_full: bool) -> Self {
        let bits = registers.iter().filter_map(|register| 1u64.checked_shl(register.0));
        let register_mask = bits.fold(0, |mask, bit| mask | bit);
        Self {
            fixed: UserState { register_mask, stack_is_full, ..UserState::default() },
            registers: registers.iter().map(|register| register.1.to_le_bytes()).collect(),
            stack,
            pages: Vec::new(),
            first_try: None,
        }
    }

    /// Only two registers are known, so a rule that needs another cuts the stack.
    pub fn of_blocked(arch: Arch, thread: BlockedThread) -> Self {
        let abi = Abi::of(arch);
        let registers =
            [(abi.perf_number(abi.sp).unwrap_or(0), thread.sp), (abi.perf_pc, thread.pc)];
        Self::from_parts(&registers, thread.stack, thread.stack_is_full)
    }

    pub fn state(&self) -> UserState<'_> {
        UserState { registers: Words(&self.registers), stack: &self.stack, ..self.fixed }
    }

    pub fn size(&self) -> usize {
        self.stack.len() + self.pages.iter().map(|page| page.1.len()).sum::<usize>()
    }
}
