//! Unwinding whole stacks.
//!
//! A walk first tracks only the registers that framehop does. If a rule turns out to need another,
//! the walk is made again with all of them, and then the evaluator takes each step.

use ringtap_proto::record::UserState;
use ringtap_proto::{Arch, Cut, Verdict};

use super::callchain::Callchain;
use super::known_frames::{FrameId, KnownFrames};
use super::memory::StackMemory;
use super::rule::{Lookup, Rule};
use super::skipped_range::SkippedRange;
use super::stack_frame::{Location, StackFrame, with_words};
use super::stitch_point::StitchPoint;
use super::walk::{MAX_DEPTH, Stop, Walk, WalkContext, WalkState};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::generated_code::GeneratedCode;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::stack_snapshot::StackPage;

/// How a walk ended.
pub struct WalkResult {
    pub verdict: Verdict,
    /// If it ran out of stack.
    pub stitch_point: Option<Box<StitchPoint>>,
    /// The stack pointer of the root, if the walk has reached one.
    pub root_sp: Option<u64>,
}

impl From<Verdict> for WalkResult {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, stitch_point: None, root_sp: None }
    }
}

/// What a snapshot shows from the last frame of a [`StitchPoint`] outwards.
pub struct OuterFrames<'a> {
    /// Leaf first. There are none if the snapshot does not have the stitch point.
    pub frames: &'a [StackFrame],
    /// The frame after those, if the walk stopped at one that is known.
    pub known: Option<UnwindRegs>,
    pub has_reached_root: bool,
}

/// Unwinds stacks, and remembers the rules and the frames that it has met.
pub struct Walker {
    state: WalkState,
    known: KnownFrames,
    /// The known frame that the latest walk has ended at.
    reused: Option<FrameId>,
}

/// How one attempt at a stack ended.
struct Attempt {
    /// Why the walk stopped, unless it has come to a known frame.
    end: Result<(), Stop>,
    stitch_point: Option<Box<StitchPoint>>,
}

impl Walker {
    pub fn new(arch: Arch) -> Self {
        Self { state: WalkState::new(arch), known: KnownFrames::default(), reused: None }
    }

    pub fn arch(&self) -> Arch {
        self.state.arch
    }

    /// Unwinds from a sample's registers into `chain`.
    pub fn walk(
        &mut self,
        context: &WalkContext<'_>,
        user: &UserState<'_>,
        chain: &mut Callchain<'_>,
    ) -> Result<WalkResult, WouldBlock> {
        let (arch, space) = (self.arch(), context.space);
        let regs = UnwindRegs::sampled(arch, user);
        if user.is_32_bit {
            chain.push(Location::new(regs.pc, space.find(regs.pc)));
            return Ok(Verdict::Cut(Cut::Process32Bit).into());
        }
        self.known.make_room();
        let mut attempt = self.attempt(context, RegisterFile::minimal(arch, regs));
        if matches!(attempt.end, Err(Stop::UnknownRegister))
            || attempt.stitch_point.is_some() && space.needs_all_registers()
        {
            attempt = self.attempt(context, RegisterFile::complete(arch, user));
        }
        let verdict = attempt.end.map_or_else(verdict_of, |()| Ok(Verdict::Whole))?;
        let mut last_sp = 0;
        let reused = self.known.from(self.reused).map(|it| it.0);
        self.state.frames.iter().chain(reused).for_each(|frame| {
            chain.push(frame.location());
            last_sp = frame.sp;
        });
        let root_sp = (verdict == Verdict::Whole).then_some(last_sp);
        Ok(WalkResult { verdict, stitch_point: attempt.stitch_point, root_sp })
    }

    /// The widest range beyond the kernel's copy that the latest walk has passed over.
    pub fn widest_skipped_range(&self, memory: &StackMemory<'_>) -> Option<SkippedRange> {
        let frames =
            with_words(&self.state.frames, &self.state.words).chain(self.known.from(self.reused));
        SkippedRange::widest(frames.map(|it| it.1), memory)
    }

    /// As [`Self::walk`], for a thread that may wait for any table.
    pub fn walk_blocking(
        &mut self,
        space: &AddressSpace,
        generated: Option<&GeneratedCode>,
        user: &UserState<'_>,
        pages: &[StackPage<Vec<u8>>],
        chain: &mut Callchain<'_>,
    ) -> WalkResult {
        let memory = StackMemory::new(self.arch(), user, &pages);
        let context = WalkContext { space, memory, generated, mode: BlockingMode::Blocking };
        let result = self.walk(&context, user, chain);
        result.unwrap_or(Verdict::Cut(Cut::ImageUnreadable).into())
    }

    fn attempt(&mut self, context: &WalkContext<'_>, start: RegisterFile) -> Attempt {
        let (arch, version, mut reused) = (self.arch(), context.space.version(), None);
        // Otherwise frames depend on more than the mappings, the unwind registers and the stack.
        let can_reuse = !start.tracks_all() && context.generated.is_none();
        let mut matcher = self.known.matcher(version, &context.memory);
        let mut walk = Walk::new(&mut self.state, context, start);
        let end = walk.run(|regs, depth| {
            reused =
                if can_reuse { matcher.find(regs, MAX_DEPTH.saturating_sub(depth)) } else { None };
            reused.is_some()
        });
        let stitch_point = match end {
            Err(Stop::Cut(reason)) => {
                StitchPoint::new(arch, reason, walk.callee, walk.current, context).map(Box::new)
            }
            _ => None,
        };
        if can_reuse && matches!(end, Ok(()) | Err(Stop::Root)) {
            self.known.add(version, &self.state.frames, &self.state.words, reused);
        }
        self.reused = reused;
        Attempt { end, stitch_point }
    }

    /// Unwinds a snapshot from `point` outwards, to the end of the stack or to a frame that `is_known`.
    pub fn walk_from(
        &mut self,
        context: &WalkContext<'_>,
        point: &StitchPoint,
        is_known: impl Fn(&UnwindRegs) -> bool,
    ) -> OuterFrames<'_> {
        let mut end = self.attempt_from(context, point, point.start.clone(), &is_known);
        if matches!(end, Err(Stop::UnknownRegister)) && !point.start.tracks_all() {
            end = self.attempt_from(context, point, point.start.clone().tracking_all(), &is_known);
        }
        let has_reached_root = matches!(end, Err(Stop::Root));
        OuterFrames { frames: &self.state.frames, known: end.ok(), has_reached_root }
    }

    fn attempt_from(
        &mut self,
        context: &WalkContext<'_>,
        point: &StitchPoint,
        start: RegisterFile,
        is_known: &impl Fn(&UnwindRegs) -> bool,
    ) -> Result<UnwindRegs, Stop> {
        let mut walk = Walk::new(&mut self.state, context, start.clone());
        let first_step = walk.step();
        let caller = walk.current.regs;
        if !point.starts_at_callee() {
            walk = Walk::new(&mut self.state, context, start);
        }
        walk.forget_frames();
        match first_step {
            Err(Stop::UnknownRegister) => Err(Stop::UnknownRegister),
            Ok(()) if point.is_confirmed_by(&caller, context) => {
                walk.run(|regs, _| is_known(regs)).map(|()| walk.current.regs)
            }
            _ => Err(Cut::NoProgress.into()),
        }
    }

    /// How many frames the latest walk has unwound, and not reused.
    #[cfg(test)]
    pub fn frames_unwound(&self) -> usize {
        self.state.frames.len()
    }

    /// Whether a call chain is complete if its outermost frame is at `address`.
    pub fn is_root(&mut self, region: &Region, address: u64, is_interrupted: bool) -> bool {
        let lookup = Lookup::new(region, address, is_interrupted);
        matches!(
            self.state.rules.get(lookup, BlockingMode::NonBlocking),
            Ok(Rule::Root | Rule::FiberRoot)
        )
    }
}

fn verdict_of(stop: Stop) -> Result<Verdict, WouldBlock> {
    match stop {
        Stop::Root => Ok(Verdict::Whole),
        Stop::Cut(reason) => Ok(Verdict::Cut(reason)),
        Stop::UnknownRegister => Ok(Verdict::Cut(Cut::UnsupportedRule)),
        Stop::WouldBlock => Err(WouldBlock),
    }
}
