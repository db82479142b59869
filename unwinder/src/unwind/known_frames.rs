//! Reusing the outer frames of earlier stacks.
//!
//! A frame's callers follow from its registers, the mappings, and the words of the stack that are
//! read on the way. If all of those are as they were in an earlier sample, so are the callers.
//! Comparing the words costs much less than unwinding the frames again.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::memory::{StackMemory, StackWord};
use super::stack_frame::{StackFrame, with_words};
use crate::registers::UnwindRegs;

/// Past this many frames or words, which take about 3 MB together, all are forgotten.
const MAX_FRAMES: usize = 25_000;
const MAX_WORDS: usize = 50_000;

/// The index of a [`Node`].
pub type FrameId = u32;

struct Node {
    frame: StackFrame,
    /// That of its address space.
    version: u64,
    caller: Option<FrameId>,
    /// How many frames there are from this one to the root.
    depth: u32,
    /// The index of the first word that was read for it.
    first_word: u32,
}

/// The frames of complete stacks. Those of each thread make a tree.
#[derive(Default)]
pub struct KnownFrames {
    nodes: Vec<Node>,
    words: Vec<StackWord>,
    /// The latest frame for each [`key`].
    latest: HashMap<u64, FrameId>,
}

/// Threads have stacks of their own, so the stack pointer tells them apart.
#[inline(always)]
fn key(version: u64, sp: u64, address: u64) -> u64 {
    FixedState::default().hash_one((version, sp, address))
}

impl KnownFrames {
    /// No earlier [`FrameId`] may be used after this.
    pub fn make_room(&mut self) {
        if self.nodes.len() > MAX_FRAMES || self.words.len() > MAX_WORDS {
            self.nodes.clear();
            self.words.clear();
            self.latest.clear();
        }
    }

    /// Adds all `frames` but the leaf, which seldom comes again. They end at a root, or lead to `caller`.
    pub fn add(
        &mut self,
        version: u64,
        frames: &[StackFrame],
        words: &[StackWord],
        caller: Option<FrameId>,
    ) {
        let outer_depth = caller.map_or(0, |id| self.nodes[id as usize].depth);
        for (index, (frame, words)) in with_words(frames, words).enumerate().skip(1) {
            let (id, new_callers) =
                (self.nodes.len() as FrameId, (frames.len() - index - 1) as u32);
            self.nodes.push(Node {
                frame: *frame,
                version,
                caller: if new_callers > 0 { Some(id + 1) } else { caller },
                depth: outer_depth + new_callers + 1,
                first_word: self.words.len() as u32,
            });
            self.words.extend_from_slice(words);
            self.latest.insert(key(version, frame.sp, frame.address), id);
        }
    }

    /// The frames from `first` to the root, each with the words that were read for it.
    #[inline(always)]
    pub fn from(
        &self,
        first: Option<FrameId>,
    ) -> impl Iterator<Item = (&StackFrame, &[StackWord])> {
        let node = |id: Option<FrameId>| self.nodes.get(id? as usize);
        std::iter::successors(node(first), move |it| node(it.caller)).map(|it| {
            (&it.frame, &self.words[it.first_word as usize..][..it.frame.words_read as usize])
        })
    }

    /// For one walk, through `memory` in an address space of this `version`.
    pub fn matcher<'a>(&'a self, version: u64, memory: &'a StackMemory<'a>) -> Matcher<'a> {
        Matcher { known: self, version, memory, changed_sp: 0 }
    }
}

pub struct Matcher<'a> {
    known: &'a KnownFrames,
    version: u64,
    memory: &'a StackMemory<'a>,
    /// The stack pointer of the last known frame whose words have changed. No frame up to there is
    /// tried, so that no part of the stack is compared twice.
    changed_sp: u64,
}

impl Matcher<'_> {
    /// The known frame that has `regs`, if its callers are unchanged and it takes at most `room` frames.
    #[inline(always)]
    pub fn find(&mut self, regs: &UnwindRegs, room: usize) -> Option<FrameId> {
        if regs.sp <= self.changed_sp || !regs.is_plain_caller() {
            return None;
        }
        let id = *self.known.latest.get(&key(self.version, regs.sp, regs.address()))?;
        let node = &self.known.nodes[id as usize];
        let fits = node.version == self.version && node.depth as usize <= room;
        (fits && node.frame.has_regs(regs) && self.is_unchanged(id)).then_some(id)
    }

    #[inline(never)]
    fn is_unchanged(&mut self, first: FrameId) -> bool {
        let has_changed = |&(address, value): &StackWord| self.memory.read(address) != Ok(value);
        // Past a signal frame or a switch of stacks, the stack pointer may be lower again.
        let mut highest_sp = 0;
        for (frame, words) in self.known.from(Some(first)) {
            highest_sp = frame.sp.max(highest_sp);
            if words.iter().any(has_changed) {
                self.changed_sp = highest_sp;
                return false;
            }
        }
        true
    }
}
