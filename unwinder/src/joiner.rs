//! Completing deep stacks without privilege, from readings of the stack that were taken around the
//! sample. The callers may have changed in between, so a stack is joined only if the readings show
//! that they change much more slowly than they are read.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ringtap_proto::{Cut, Verdict};

use crate::address_space::AddressSpace;
use crate::jit::JitCode;
use crate::system::StackWatcher;
use crate::unwind::{Memory, Patience, Scene, Seam, StackPage, Walker};

/// How long before and after a sample the evidence is gathered.
pub const EVIDENCE_NS: u64 = 1_000_000_000;
/// How near the readings on both sides of a sample must be, and one on a single side.
const NEAR_NS: u64 = 25_000_000;
const VERY_NEAR_NS: u64 = 6_000_000;
/// How many readings must pass through the seam.
const FEWEST_READINGS: usize = 16;
/// For how many readings each set of callers must last, if they change at all.
const SHORTEST_RUN: usize = 8;
/// One frame in so many remembers its callers. All would take more memory than the reading itself.
const FRAME_STRIDE: usize = 16;
const PAGE_SIZE: usize = 4096;

/// The code that a stack runs through.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub space: &'a AddressSpace,
    pub jit: Option<&'a JitCode>,
}

/// The outer part of a thread's stack, read while the thread ran.
#[derive(Clone)]
pub struct StackReading {
    tid: u32,
    time: u64,
    pages: Vec<StackPage<Arc<[u8]>>>,
    /// Of what it does not share with the reading before.
    size: usize,
    /// By stack pointer: some of the frames that were seen, and their callers.
    frames: HashMap<u64, (u64, Callers)>,
}

/// A hash of a frame and all outside it, if those reach a root.
type Callers = Option<u64>;

impl StackReading {
    /// The `bytes` from the address `start` on. Pages that are as in `earlier` are shared with it.
    pub fn new(tid: u32, time: u64, start: u64, bytes: &[u8], earlier: Option<&Self>) -> Self {
        let (earlier, mut size) = (earlier.map_or(&[][..], |it| &it.pages), 0);
        let pages =
            (start..).step_by(PAGE_SIZE).zip(bytes.chunks(PAGE_SIZE)).map(|(address, bytes)| {
                let same = earlier
                    .binary_search_by_key(&address, |page| page.0)
                    .ok()
                    .map(|index| &earlier[index].1);
                let page = same.filter(|page| ***page == *bytes).cloned().unwrap_or_else(|| {
                    size += bytes.len();
                    bytes.into()
                });
                (address, page)
            });
        let pages: Vec<_> = pages.collect();
        Self { tid, time, size: size + size_of_val(&pages[..]), pages, frames: HashMap::default() }
    }

    /// About how much memory it adds to the reading before.
    pub fn size(&self) -> usize {
        self.size + 40 * self.frames.len()
    }

    /// Whether it shares with `other` every page that a walk from `seam` can read.
    fn is_same_outside(&self, seam: &Seam, other: &Self) -> bool {
        let lowest = seam.start().sp.saturating_sub(8 + PAGE_SIZE as u64);
        let [ours, theirs] = [self, other].map(|it| {
            let outside = it.pages.iter().skip_while(move |page| page.0 <= lowest);
            outside.map(|(address, bytes)| (*address, bytes.as_ptr()))
        });
        ours.eq(theirs)
    }

    /// Walks outwards from the seam, if this reading has the seam too.
    fn walk(
        &self,
        seam: &Seam,
        program: Program<'_>,
        walker: &mut Walker,
        mut visit: impl FnMut(u64, u64, u64) -> ControlFlow<Verdict>,
    ) -> bool {
        let (pages, Program { space, jit }) = (&self.pages[..], program);
        let scene =
            Scene { space, memory: Memory::of_pages(&pages), jit, patience: Patience::Wait };
        if seam.inner.is_none() && !seam.is_throwing_in(&scene.memory) {
            return false;
        }
        // The inner frame is at depth 1, and the outer at 2.
        let mut depth = usize::from(seam.inner.is_none());
        let verdict = walker.walk_from(&scene, seam, |at, address, region| {
            // An interpreter's frame is followed by that of its method, which has no region.
            depth += usize::from(depth != 1 || region.is_some());
            match depth {
                1 => ControlFlow::Continue(()),
                2 if (at.sp, at.pc) != (seam.outer.sp, seam.outer.pc) => {
                    ControlFlow::Break(Verdict::Cut(Cut::NoProgress))
                }
                _ => visit(at.sp, at.pc, address),
            }
        });
        matches!(verdict, Ok(Verdict::Whole))
    }

    fn callers(&mut self, seam: &Seam, program: Program<'_>, walker: &mut Walker) -> Callers {
        let known = |sp: u64, pc: u64| {
            self.frames.get(&sp).filter(|frame| frame.0 == pc).map(|frame| frame.1)
        };
        if let Some(callers) = known(seam.outer.sp, seam.outer.pc) {
            return callers;
        }
        let (mut new, mut outer) = (Vec::new(), Some(0));
        let is_whole = self.walk(seam, program, walker, |sp, pc, _| match known(sp, pc) {
            Some(callers) => {
                outer = callers;
                ControlFlow::Break(Verdict::Whole)
            }
            None => {
                new.push((sp, pc));
                ControlFlow::Continue(())
            }
        });
        let inwards = new.into_iter().enumerate().rev();
        inwards.fold(outer.filter(|_| is_whole), |outer, (depth, (sp, pc))| {
            let callers = outer.map(|outer| FixedState::with_seed(2).hash_one((pc, outer)));
            if depth.is_multiple_of(FRAME_STRIDE) {
                self.frames.insert(sp, (pc, callers));
            }
            callers
        })
    }
}

/// The reading that a sample's outer frames are to be taken from.
pub struct Witness<'a> {
    reading: &'a StackReading,
    /// Equal for equal outer frames.
    pub hash: u64,
}

impl Witness<'_> {
    /// The addresses of the frames outside the seam.
    pub fn outer_frames(
        &self,
        seam: &Seam,
        program: Program<'_>,
        walker: &mut Walker,
    ) -> Option<Vec<u64>> {
        let mut addresses = Vec::new();
        let is_whole = self.reading.walk(seam, program, walker, |_, _, address| {
            addresses.push(address);
            ControlFlow::Continue(())
        });
        (is_whole && !addresses.is_empty()).then(|| addresses.split_off(1))
    }
}

pub struct Joiner {
    pub watcher: Arc<dyn StackWatcher>,
    /// By tid, oldest first.
    readings: HashMap<u32, VecDeque<StackReading>>,
    /// By tid and seam: what each of those readings shows.
    histories: HashMap<(u32, u64, u64), Vec<(u64, Callers)>>,
    memory: usize,
}

impl Joiner {
    /// Will hold about `memory` bytes of readings at most.
    pub fn new(watcher: Arc<dyn StackWatcher>, memory: usize) -> Self {
        Self { watcher, readings: HashMap::default(), histories: HashMap::default(), memory }
    }

    /// Takes in the new readings, and drops those that no sample from `time` on needs.
    pub fn update(&mut self, time: u64) {
        self.histories.clear();
        for reading in self.watcher.readings() {
            self.readings.entry(reading.tid).or_default().push_back(reading);
        }
        let share = self.memory / self.readings.len().max(1);
        self.readings.retain(|_, readings| {
            let mut size: usize = readings.iter().map(StackReading::size).sum();
            while let Some(old) = readings
                .pop_front_if(|it| it.time.saturating_add(EVIDENCE_NS) < time || size > share)
            {
                size -= old.size();
            }
            !readings.is_empty()
        });
    }

    pub fn witness(
        &mut self,
        tid: u32,
        time: u64,
        seam: &Seam,
        program: Program<'_>,
        walker: &mut Walker,
    ) -> Option<Witness<'_>> {
        const MAX_HISTORIES: usize = 512;
        let readings = self.readings.get_mut(&tid)?;
        if self.histories.len() >= MAX_HISTORIES {
            self.histories.clear();
        }
        let history = self
            .histories
            .entry((tid, seam.outer.sp, seam.outer.pc))
            .or_insert_with(|| history(readings, seam, program, walker));
        let (time, callers) = history[convincing_reading(history, time)?];
        let reading = readings.get(readings.partition_point(|it| it.time < time))?;
        Some(Witness { reading, hash: callers? })
    }
}

/// What each reading shows of the callers of `seam`, and its time.
fn history(
    readings: &mut VecDeque<StackReading>,
    seam: &Seam,
    program: Program<'_>,
    walker: &mut Walker,
) -> Vec<(u64, Callers)> {
    let (mut history, mut earlier) = (Vec::new(), None::<(&StackReading, Callers)>);
    for reading in readings {
        let callers = match earlier {
            Some((earlier, callers)) if reading.is_same_outside(seam, earlier) => callers,
            _ => reading.callers(seam, program, walker),
        };
        // A frame that throws is always brief, so a reading that lacks it shows nothing.
        if callers.is_some() || seam.inner.is_some() {
            history.push((reading.time, callers));
        }
        earlier = Some((reading, callers));
    }
    history
}

/// The index of a reading whose callers are, on the evidence, those at `time`.
fn convincing_reading(history: &[(u64, Callers)], time: u64) -> Option<usize> {
    let after = history.partition_point(|reading| reading.0 < time);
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
        history.iter().enumerate().filter_map(|(index, reading)| Some((index, reading.1?)));
    let passing: Vec<_> = passing.collect();
    let runs: Vec<_> = passing.chunk_by(|a, b| a.1 == b.1).collect();
    let own_run = runs.iter().find(|run| run.iter().any(|reading| reading.0 == index))?;
    // The first and the last run may have been seen only in part.
    let whole_runs = runs.get(1..runs.len() - 1).unwrap_or_default();
    let is_steady = whole_runs.iter().chain([own_run]).all(|run| run.len() >= SHORTEST_RUN);
    (passing.len() >= FEWEST_READINGS && is_steady).then_some(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One reading each 4 ms: a letter for its callers, or `-` if it lacks the seam. The sample is at `|`.
    fn is_joined(story: &str) -> bool {
        let readings = story.bytes().filter(|&it| it != b'|').zip(1..);
        let history: Vec<_> =
            readings.map(|(it, n)| (n * 4_000_000, (it != b'-').then_some(it.into()))).collect();
        convincing_reading(&history, story.find('|').unwrap() as u64 * 4_000_000 + 2_000_000)
            .is_some()
    }

    #[test]
    fn joins_only_on_evidence() {
        for story in [
            "aaaaaaaa|aaaaaaaa",
            "|aaaaaaaaaaaaaaaa",
            "baaaa|aaaabbbbbbbbc",
            "a-a-a-aaaaaaa|aaaaaa",
        ] {
            assert!(is_joined(story), "{story}");
        }
        for story in [
            "aaaaaaa|aaaaaaaa",
            "aaaaaaaa|bbbbbbbb",
            "aaaaaaaa-|aaaaaaaa",
            "aaaaaaaabaaaa|aaaa",
            "bbbbbbbbbbbbbba|aa",
            "|",
        ] {
            assert!(!is_joined(story), "{story}");
        }
    }
}
