//! The stack memory that a walk can read.

use ringtap_proto::record::UserState;
use ringtap_proto::{Arch, Cut};

use crate::isa::Isa;
use crate::registers::{UnwindRegs, untagged};
use crate::stack_snapshot::StackPage;

/// Further than this above the stack pointer, an address is not on the stack at all.
const LARGEST_STACK: u64 = 256 << 20;

/// An address, and the eight bytes there.
pub type StackWord = (u64, u64);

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

/// The kernel's copy of the top of a stack, and any pages beyond it.
#[derive(Clone, Copy)]
pub struct StackMemory<'a> {
    start: u64,
    bytes: &'a [u8],
    /// Whether the stack goes on past `bytes`.
    is_full: bool,
    pages: &'a dyn Pages,
}

impl<'a> StackMemory<'a> {
    pub fn new(arch: Arch, user: &UserState<'a>, pages: &'a dyn Pages) -> Self {
        let start = untagged(UnwindRegs::sampled(arch, user).sp);
        Self { start, bytes: user.stack, is_full: user.stack_is_full, pages }
    }

    pub fn of_pages(pages: &'a dyn Pages) -> Self {
        Self { start: 0, bytes: &[], is_full: false, pages }
    }

    /// How far `address` is above the sampled stack pointer.
    pub fn offset_of(&self, address: u64) -> usize {
        untagged(address).wrapping_sub(self.start) as usize
    }

    /// Whether the kernel's copy has stopped early: at the end of the stack, or at an untouched page.
    pub fn is_short(&self) -> bool {
        !self.is_full
    }

    pub fn is_in_kernels_copy(&self, address: u64) -> bool {
        self.read_kernels_copy(address).is_some()
    }

    #[inline(always)]
    pub fn read_kernels_copy(&self, address: u64) -> Option<u64> {
        word_in(self.start, self.bytes, untagged(address))
    }

    #[inline(always)]
    pub fn read(&self, address: u64) -> Result<u64, Cut> {
        let address = untagged(address);
        word_in(self.start, self.bytes, address).map_or_else(|| self.read_pages(address), Ok)
    }

    #[inline(never)]
    fn read_pages(&self, address: u64) -> Result<u64, Cut> {
        let is_deeper = self.is_full && address.wrapping_sub(self.start) < LARGEST_STACK;
        let reason = if is_deeper { Cut::StackCopyExhausted } else { Cut::StackUnreadable };
        self.pages.word(address).ok_or(reason)
    }
}

/// Reads a stack, and keeps each word that it has read.
pub struct StackReader<'a> {
    pub memory: &'a StackMemory<'a>,
    pub words: &'a mut Vec<StackWord>,
}

impl StackReader<'_> {
    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Result<u64, Cut> {
        let value = self.memory.read(address)?;
        self.words.push((address, value));
        Ok(value)
    }

    /// A word of `isa`'s size. A 32-bit one may be the last of the copy or of a page.
    #[inline]
    pub fn read_word(&mut self, isa: Isa, address: u64) -> Result<u64, Cut> {
        match self.read(address) {
            Err(reason) if isa.is_32_bit() => {
                self.read(address.wrapping_sub(4)).map(|both| both >> 32).or(Err(reason))
            }
            word => Ok(word? & isa.word_mask()),
        }
    }
}
