//! Completing deep stacks without privilege, from snapshots of the stack that were taken around the
//! sample. The callers may have changed in between, so a stack is stitched only if the snapshots show
//! that they change much more slowly than snapshots are taken.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::address_space::AddressSpace;
use crate::blocking::BlockingMode;
use crate::generated_code::GeneratedCode;
use crate::registers::UnwindRegs;
use crate::stack_snapshot::StackSnapshot;
use crate::system::Inspector;
use crate::unwind::{OuterFrames, StackFrame, StackMemory, StitchPoint, WalkContext, Walker};

/// How long before and after a sample the snapshots count.
pub const EVIDENCE_NS: u64 = 1_000_000_000;
/// How near the snapshots on both sides of a sample must be, and one on a single side.
const NEAR_NS: u64 = 25_000_000;
const VERY_NEAR_NS: u64 = 6_000_000;
/// How many snapshots must have the stitch point.
const FEWEST_SNAPSHOTS: usize = 16;
/// For how many snapshots each set of callers must last, if they change at all.
const SHORTEST_RUN: usize = 8;
/// One frame in so many remembers its callers. All would take more memory than the snapshot itself.
const FRAME_STRIDE: usize = 16;
const MAX_HISTORIES: usize = 512;

/// A hash of a frame and all outside it, if those reach a root.
type Callers = Option<u64>;

/// A tid, and the sp, pc and bytecode position of a stitch point.
type HistoryKey = (u32, u64, u64, Option<u64>);

/// A stack that has run out of its copy, and the code that it runs through.
#[derive(Clone, Copy)]
pub struct CutStack<'a> {
    pub point: &'a StitchPoint,
    pub space: &'a AddressSpace,
    pub generated: Option<&'a GeneratedCode>,
}

impl CutStack<'_> {
    /// The frames that `snapshot` adds to it, if they reach a root.
    pub fn outer_frames<'w>(
        self,
        snapshot: &StackSnapshot,
        walker: &'w mut Walker,
    ) -> Option<&'w [StackFrame]> {
        let outer = self.walk(snapshot, walker, |_| false);
        outer.frames.get(1..).filter(|_| outer.has_reached_root)
    }

    fn bytecode_position(self, snapshot: &StackSnapshot, regs: &UnwindRegs) -> Option<u64> {
        let (runtime, pages) = (self.generated?.runtime.as_ref()?, &snapshot.pages[..]);
        runtime.bytecode_position(regs, &StackMemory::of_pages(&pages))
    }

    fn walk<'w>(
        self,
        snapshot: &StackSnapshot,
        walker: &'w mut Walker,
        is_known: impl Fn(&UnwindRegs) -> bool,
    ) -> OuterFrames<'w> {
        let (pages, Self { point, space, generated }) = (&snapshot.pages[..], self);
        let memory = StackMemory::of_pages(&pages);
        let context = WalkContext { space, memory, generated, mode: BlockingMode::Blocking };
        walker.walk_from(&context, point, is_known)
    }
}

/// A snapshot, and what walks through it have found.
struct Walked {
    snapshot: StackSnapshot,
    /// By stack pointer: the address of some of its frames, and their callers.
    frames: HashMap<u64, (u64, Callers)>,
}

impl Walked {
    fn size(&self) -> usize {
        self.snapshot.size() + 40 * self.frames.len()
    }

    /// Those that this snapshot has from the last frame of `cut` outwards.
    fn callers(&mut self, cut: CutStack<'_>, walker: &mut Walker) -> Callers {
        let known = |regs: &UnwindRegs| {
            self.frames.get(&regs.sp).filter(|frame| frame.0 == regs.address()).map(|frame| frame.1)
        };
        let StitchPoint { last, bytecode_position, .. } = cut.point;
        if let Some(callers) = known(last) {
            let is_same = cut.bytecode_position(&self.snapshot, last) == *bytecode_position;
            return callers.filter(|_| is_same);
        }
        let outer = cut.walk(&self.snapshot, walker, |regs| known(regs).is_some());
        let mut callers = match outer.known {
            Some(regs) => known(&regs).flatten(),
            None => outer.has_reached_root.then_some(0),
        };
        for (depth, frame) in outer.frames.iter().enumerate().rev() {
            let place = (frame.address, cut.bytecode_position(&self.snapshot, &frame.regs()));
            callers = callers.map(|it| FixedState::with_seed(2).hash_one((place, it)));
            if depth.is_multiple_of(FRAME_STRIDE) {
                self.frames.insert(frame.sp, (frame.address, callers));
            }
        }
        callers
    }
}

pub struct Stitcher {
    watcher: Arc<dyn Inspector>,
    /// By tid, oldest first.
    snapshots: HashMap<u32, VecDeque<Walked>>,
    /// The time of each snapshot, and what it shows.
    histories: HashMap<HistoryKey, Vec<(u64, Callers)>>,
    memory: usize,
}

impl Stitcher {
    /// It will hold about `memory` bytes of snapshots at most.
    pub fn new(watcher: Arc<dyn Inspector>, memory: usize) -> Self {
        Self { watcher, snapshots: HashMap::default(), histories: HashMap::default(), memory }
    }

    /// Takes in the new snapshots, and drops those that no sample from `time` on needs.
    pub fn update(&mut self, time: u64) {
        self.histories.clear();
        for snapshot in self.watcher.take_stack_snapshots() {
            let of_thread = self.snapshots.entry(snapshot.tid).or_default();
            of_thread.push_back(Walked { snapshot, frames: HashMap::default() });
        }
        let share = self.memory / self.snapshots.len().max(1);
        let is_old = |it: &Walked| it.snapshot.time.saturating_add(EVIDENCE_NS) < time;
        self.snapshots.retain(|_, snapshots| {
            let mut size: usize = snapshots.iter().map(Walked::size).sum();
            while let Some(dropped) = snapshots.pop_front_if(|it| is_old(it) || size > share) {
                size -= dropped.size();
            }
            !snapshots.is_empty()
        });
    }

    /// The snapshot to take the outer frames of a sample from, and a hash of those frames.
    pub fn choose(
        &mut self,
        tid: u32,
        time: u64,
        cut: CutStack<'_>,
        walker: &mut Walker,
    ) -> Option<(&StackSnapshot, u64)> {
        let snapshots = self.snapshots.get_mut(&tid)?;
        if self.histories.len() >= MAX_HISTORIES {
            self.histories.clear();
        }
        let key = (tid, cut.point.last.sp, cut.point.last.pc, cut.point.bytecode_position);
        let history = self.histories.entry(key).or_insert_with(|| history(snapshots, cut, walker));
        let (time, callers) = history[trusted_snapshot(history, time)?];
        let chosen = snapshots.get(snapshots.partition_point(|it| it.snapshot.time < time))?;
        Some((&chosen.snapshot, callers?))
    }
}

/// The time of each snapshot, and what it shows of the callers of `cut`.
fn history(
    snapshots: &mut VecDeque<Walked>,
    cut: CutStack<'_>,
    walker: &mut Walker,
) -> Vec<(u64, Callers)> {
    let lowest_read = cut.point.start.regs.sp.saturating_sub(8);
    let (mut history, mut earlier) = (Vec::new(), None::<(&StackSnapshot, Callers)>);
    for walked in snapshots {
        let callers = match earlier {
            Some((earlier, callers)) if walked.snapshot.is_same_from(lowest_read, earlier) => {
                callers
            }
            _ => walked.callers(cut, walker),
        };
        // A frame that throws is always brief, so a snapshot that lacks it shows nothing.
        if callers.is_some() || !cut.point.is_throwing() {
            history.push((walked.snapshot.time, callers));
        }
        earlier = Some((&walked.snapshot, callers));
    }
    history
}

/// The index of a snapshot whose callers are, on the evidence, those at `time`.
fn trusted_snapshot(history: &[(u64, Callers)], time: u64) -> Option<usize> {
    let after = history.partition_point(|snapshot| snapshot.0 < time);
    let within =
        |index: usize, gap: u64| history.get(index).is_some_and(|it| it.0.abs_diff(time) <= gap);
    let index = match [after.wrapping_sub(1), after]
        .map(|index| Some(index).filter(|&it| within(it, NEAR_NS)))
    {
        [Some(before), Some(after)] if history[before].1 == history[after].1 => after,
        [Some(only), None] | [None, Some(only)] if within(only, VERY_NEAR_NS) => only,
        _ => return None,
    };
    let passing =
        history.iter().enumerate().filter_map(|(index, snapshot)| Some((index, snapshot.1?)));
    let passing: Vec<_> = passing.collect();
    let runs: Vec<_> = passing.chunk_by(|a, b| a.1 == b.1).collect();
    let own_run = runs.iter().find(|run| run.iter().any(|snapshot| snapshot.0 == index))?;
    // The first and the last run may have been seen only in part.
    let whole_runs = runs.get(1..runs.len() - 1).unwrap_or_default();
    let is_steady = whole_runs.iter().chain([own_run]).all(|run| run.len() >= SHORTEST_RUN);
    (passing.len() >= FEWEST_SNAPSHOTS && is_steady).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One snapshot each 4 ms: a letter for its callers, or `-` if it lacks the stitch point. The sample is at `|`.
    fn is_stitched(story: &str) -> bool {
        let snapshots = story.bytes().filter(|&it| it != b'|').zip(1..);
        let history: Vec<_> =
            snapshots.map(|(it, n)| (n * 4_000_000, (it != b'-').then_some(it.into()))).collect();
        trusted_snapshot(&history, story.find('|').unwrap() as u64 * 4_000_000 + 2_000_000)
            .is_some()
    }

    #[test]
    fn stitches_only_on_evidence() {
        for story in [
            "aaaaaaaa|aaaaaaaa",
            "|aaaaaaaaaaaaaaaa",
            "baaaa|aaaabbbbbbbbc",
            "a-a-a-aaaaaaa|aaaaaa",
        ] {
            assert!(is_stitched(story), "{story}");
        }
        for story in [
            "aaaaaaa|aaaaaaaa",
            "aaaaaaaa|bbbbbbbb",
            "aaaaaaaa-|aaaaaaaa",
            "aaaaaaaabaaaa|aaaa",
            "bbbbbbbbbbbbbba|aa",
            "|",
        ] {
            assert!(!is_stitched(story), "{story}");
        }
    }
}
