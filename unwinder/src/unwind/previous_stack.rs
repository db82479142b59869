//! Reusing the outer frames of a thread's previous stack.
//!
//! A frame's callers follow from its registers, the mappings, and the words of the stack that are
//! read on the way. If all of those are as they were in the previous sample, so are the callers.
//! Comparing the words costs much less than unwinding the frames again.

use foldhash::HashMap;

use super::memory::{StackMemory, StackWord};
use super::stack_frame::{Location, StackFrame};
use crate::registers::UnwindRegs;

/// Past about this many bytes, the stacks of all threads are forgotten.
const MAX_SIZE: usize = 2 << 20;

/// Up to this many frames, keeping a stack for reuse costs about as much as it can save.
pub(super) const SHALLOW_DEPTH: usize = 48;

/// The inside of a huge frame: stack that a walk passes over without reading it. While the words
/// at its two ends stay as they are, so does the frame, in all likelihood.
#[derive(Clone, Copy, Debug)]
pub struct SkippedRange {
    /// The address and the value of a word that was read before it.
    pub inner: (u64, u64),
    /// And of one that was read after it.
    pub outer: (u64, u64),
}

/// The latest complete stack of each thread.
#[derive(Default)]
pub struct PreviousStacks {
    by_tid: HashMap<u32, PreviousStack>,
    size: usize,
}

impl PreviousStacks {
    /// Lets `update` read and replace the stack of the thread `tid`.
    #[inline(always)]
    pub fn with<T>(&mut self, tid: u32, update: impl FnOnce(&mut PreviousStack) -> T) -> T {
        if self.size + self.by_tid.len() * size_of::<PreviousStack>() > MAX_SIZE {
            *self = Self::default();
        }
        let stack = self.by_tid.entry(tid).or_default();
        let size_before = stack.size();
        let result = update(stack);
        self.size += stack.size() - size_before;
        result
    }
}

#[derive(Default)]
pub struct PreviousStack {
    /// The version of its address space, if its frames may be reused.
    version: Option<u64>,
    /// Root first, so that the outer ones stay in place.
    frames: Vec<StackFrame>,
    /// Those that were read for the frames, in the same order.
    words: Vec<StackWord>,
    /// How many of the thread's next stacks are not expected to be shallow.
    pub(super) not_shallow_for: u32,
    /// Whether a shallow stack has come since, which is not kept.
    pub is_outdated: bool,
}

impl PreviousStack {
    /// Whether the thread's next stack is likely to have only a few ordinary frames.
    pub(super) fn expects_shallow(&mut self) -> bool {
        self.not_shallow_for = self.not_shallow_for.saturating_sub(1);
        self.not_shallow_for == 0 && (1..=SHALLOW_DEPTH).contains(&self.frames.len())
    }

    /// It never shrinks.
    fn size(&self) -> usize {
        self.frames.capacity() * size_of::<StackFrame>()
            + self.words.capacity() * size_of::<StackWord>()
    }

    /// The frames that a walk in an address space of this `version` may reuse.
    pub(super) fn candidates(&self, version: u64) -> Candidates<'_> {
        match self.version == Some(version) {
            true => Candidates { frames: &self.frames, words: &self.words },
            false => Candidates { frames: &[], words: &[] },
        }
    }

    /// Keeps the outermost `kept` frames, and adds new inner ones, which are given leaf first.
    pub(super) fn replace_inner(
        &mut self,
        kept: usize,
        frames: &[StackFrame],
        words: &[StackWord],
        version: Option<u64>,
    ) {
        let dropped_words: usize =
            self.frames.drain(kept..).map(|frame| frame.words_read as usize).sum();
        self.words.truncate(self.words.len() - dropped_words);
        self.frames.extend(frames.iter().rev());
        self.words.extend(words.iter().rev());
        (self.version, self.is_outdated) = (version, false);
    }

    /// Leaf first.
    pub(super) fn locations(&self) -> impl Iterator<Item = Location> {
        self.frames.iter().rev().map(|frame| frame.location())
    }

    /// The address of the outermost word that was read.
    pub fn outermost_address(&self) -> Option<u64> {
        Some(self.words.first()?.0)
    }

    /// The widest range between the return addresses of two frames, of those that end beyond the
    /// kernel's copy in `memory`.
    pub fn widest_skipped_range(&self, memory: &StackMemory<'_>) -> Option<SkippedRange> {
        let mut words = &self.words[..];
        // A frame's return address lies above all else that it has saved.
        let mut return_addresses = self.frames.iter().filter_map(|frame| {
            words.split_off(..frame.words_read as usize)?.iter().copied().max_by_key(|word| word.0)
        });
        let mut outer = return_addresses.next()?;
        let ranges = return_addresses
            .map(|inner| SkippedRange { inner, outer: std::mem::replace(&mut outer, inner) })
            .take_while(|range| !memory.is_in_kernels_copy(range.outer.0));
        ranges.max_by_key(|range| range.outer.0.saturating_sub(range.inner.0))
    }
}

/// The outer frames of a previous stack that a walk has not yet passed or ruled out.
pub(super) struct Candidates<'a> {
    frames: &'a [StackFrame],
    words: &'a [StackWord],
}

impl Candidates<'_> {
    pub fn len(&self) -> usize {
        self.frames.len()
    }

    /// Whether the remaining frames are the one with `regs` and its callers, and at most `room`.
    #[inline(always)]
    pub fn are_callers_of(
        &mut self,
        regs: &UnwindRegs,
        room: usize,
        memory: &StackMemory<'_>,
    ) -> bool {
        while self.frames.last().is_some_and(|frame| frame.sp < regs.sp) {
            self.drop_innermost();
        }
        self.frames.len() <= room
            && self.frames.last().is_some_and(|frame| frame.has_regs(regs))
            && self.are_unchanged(memory)
    }

    /// If not, all frames that depend on a changed word are dropped, so that this fails only once.
    fn are_unchanged(&mut self, memory: &StackMemory<'_>) -> bool {
        let has_changed = |&(address, value): &StackWord| memory.read(address) != Ok(value);
        let Some(outermost_change) = self.words.iter().position(has_changed) else { return true };
        while self.words.len() > outermost_change {
            self.drop_innermost();
        }
        false
    }

    #[inline(always)]
    fn drop_innermost(&mut self) {
        if let Some(frame) = self.frames.split_off_last() {
            self.words = &self.words[..self.words.len() - frame.words_read as usize];
        }
    }
}
