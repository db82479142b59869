//! Unwinding whole stacks.
//!
//! A walk first tracks only the registers that framehop does. If a rule turns out to need another,
//! the walk is made again with all of them, and then the evaluator takes each step. A walk through
//! 32-bit code, which framehop does not know, tracks all of them from the start.

use ringtap_proto::record::UserState;
use ringtap_proto::{Arch, Cut, Verdict};

use super::callchain::Callchain;
use super::memory::StackMemory;
use super::previous_stack::{PreviousStack, SHALLOW_DEPTH};
use super::rule::{Lookup, Rule};
use super::stack_frame::{Location, StackFrame};
use super::stitch_point::StitchPoint;
use super::walk::{MAX_DEPTH, Stop, Walk, WalkContext, WalkState};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::UnwindRow;
use crate::generated_code::GeneratedCode;
use crate::isa::Isa;
use crate::options::Stepper;
use crate::registers::{Abi, RegisterFile, UnwindRegs};

/// After a stack has not been as shallow as expected, so many of its thread's are not expected to be.
const WALKS_AFTER_MISS: u32 = 32;

/// How a walk ended.
pub struct WalkResult {
    pub verdict: Verdict,
    /// If it ran out of stack.
    pub stitch_point: Option<Box<StitchPoint>>,
    /// The last frame, if it was cut.
    pub cut_at: Option<UnwindRegs>,
}

impl From<Verdict> for WalkResult {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, stitch_point: None, cut_at: None }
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

/// Unwinds stacks, and remembers the rules that it has met.
pub struct Walker {
    state: WalkState,
    /// 32-bit and 64-bit code each have a state. This is the one that is not in use.
    other_state: Option<Box<WalkState>>,
}

/// How one attempt at a stack ended.
struct Attempt {
    /// How many outer frames of the previous stack complete this one, or why the walk stopped.
    end: Result<usize, Stop>,
    cut_at: Option<UnwindRegs>,
    stitch_point: Option<Box<StitchPoint>>,
}

impl Walker {
    pub fn new(arch: Arch, stepper: Stepper) -> Self {
        Self { state: WalkState::new(arch.into(), stepper), other_state: None }
    }

    pub fn arch(&self) -> Arch {
        self.state.isa.arch()
    }

    #[inline(always)]
    fn select(&mut self, isa: Isa) {
        if self.state.isa != isa {
            self.swap_states(isa);
        }
    }

    #[cold]
    fn swap_states(&mut self, isa: Isa) {
        let new = || Box::new(WalkState::new(isa, self.state.stepper));
        let other = self.other_state.get_or_insert_with(new);
        std::mem::swap(&mut self.state, other);
    }

    /// Gets ready for a sample, and gives the registers that its first attempt starts with.
    #[inline(always)]
    fn start(&mut self, user: &UserState<'_>) -> RegisterFile {
        let arch = self.arch();
        self.select(Isa::of_sample(arch, user));
        match user.is_32_bit {
            true => RegisterFile::complete(arch, user),
            false => RegisterFile::minimal(arch, UnwindRegs::sampled(arch, user)),
        }
    }

    /// Unwinds from a sample's registers into `chain`. The outer frames come from `previous` where
    /// they are unchanged, and if the stack is complete, it becomes the new `previous`.
    pub fn walk(
        &mut self,
        context: &WalkContext<'_>,
        user: &UserState<'_>,
        previous: &mut PreviousStack,
        chain: &mut Callchain<'_>,
    ) -> Result<WalkResult, WouldBlock> {
        let (start, space) = (self.start(user), context.space);
        if !start.tracks_all() && previous.expects_shallow() {
            if Walk::new(&mut self.state, context, start.clone()).run_shallow(SHALLOW_DEPTH, chain)
            {
                previous.is_outdated = true;
                return Ok(Verdict::Whole.into());
            }
            chain.clear_user_frames();
            previous.not_shallow_for = WALKS_AFTER_MISS;
        }
        let (attempt, needs_all_registers) = self.last_attempt(context, user, start, previous);
        let WalkState { frames, words, .. } = &self.state;
        let verdict = attempt.end.map_or_else(verdict_of, |_| Ok(Verdict::Whole))?;
        if verdict == Verdict::Whole {
            // These frames depend on more than the mappings, the unwind registers and the stack.
            let is_reusable = !needs_all_registers && context.generated.is_none();
            let version = is_reusable.then_some(space.version());
            previous.replace_inner(attempt.end.unwrap_or(0), frames, words, version);
            previous.locations().for_each(|location| chain.push(location));
        } else {
            frames.iter().for_each(|frame| chain.push(frame.location()));
        }
        Ok(WalkResult { verdict, stitch_point: attempt.stitch_point, cut_at: attempt.cut_at })
    }

    /// As [`Self::walk`], for a thread that may wait for any table, and has no previous stack.
    /// The frames are leaf first.
    pub fn walk_blocking(
        &mut self,
        space: &AddressSpace,
        generated: Option<&GeneratedCode>,
        user: &UserState<'_>,
        memory: StackMemory<'_>,
    ) -> (&[StackFrame], WalkResult) {
        let context = WalkContext { space, memory, generated, mode: BlockingMode::Blocking };
        let start = self.start(user);
        let (Attempt { end, cut_at, stitch_point }, _) =
            self.last_attempt(&context, user, start, &PreviousStack::default());
        let verdict = end.map_or_else(verdict_of, |_| Ok(Verdict::Whole));
        let verdict = verdict.unwrap_or(Verdict::Cut(Cut::ImageUnreadable));
        (&self.state.frames, WalkResult { verdict, stitch_point, cut_at })
    }

    /// The attempt from `start` or, if that needs them, a second with all registers; and which it is.
    #[inline(always)]
    fn last_attempt(
        &mut self,
        context: &WalkContext<'_>,
        user: &UserState<'_>,
        start: RegisterFile,
        previous: &PreviousStack,
    ) -> (Attempt, bool) {
        if start.tracks_all() {
            return (self.attempt(context, start, &PreviousStack::default()), true);
        }
        let attempt = self.attempt(context, start, previous);
        let needs_all_registers = matches!(attempt.end, Err(Stop::UnknownRegister))
            || attempt.stitch_point.is_some() && context.space.needs_all_registers();
        if !needs_all_registers {
            return (attempt, false);
        }
        let registers = RegisterFile::complete(self.arch(), user);
        (self.attempt(context, registers, &PreviousStack::default()), true)
    }

    fn attempt(
        &mut self,
        context: &WalkContext<'_>,
        start: RegisterFile,
        previous: &PreviousStack,
    ) -> Attempt {
        let mut candidates = previous.candidates(context.space.version());
        let mut walk = Walk::new(&mut self.state, context, start);
        let end = walk.run(|regs, depth| {
            candidates.are_callers_of(regs, MAX_DEPTH.saturating_sub(depth), &context.memory)
        });
        let cut_at = matches!(end, Err(Stop::Cut(_))).then_some(walk.current.regs);
        let stitch_point = match end {
            Err(Stop::Cut(reason)) => {
                StitchPoint::new(reason, walk.callee, walk.current, context).map(Box::new)
            }
            _ => None,
        };
        Attempt { end: end.map(|()| candidates.len()), cut_at, stitch_point }
    }

    /// Unwinds a snapshot from `point` outwards, to the end of the stack or to a frame that `is_known`.
    pub fn walk_from(
        &mut self,
        context: &WalkContext<'_>,
        point: &StitchPoint,
        is_known: impl Fn(&UnwindRegs) -> bool,
    ) -> OuterFrames<'_> {
        self.select(point.start.abi.isa);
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

    /// Goes on from the `last` frame of a stack that is cut, if its callers are on a goroutine's
    /// stack. They come from `return_addresses`, which the kernel has found by frame pointers. Those
    /// are right from that frame's own record on, if they pass it, because Go's functions keep theirs.
    pub fn follow_goroutine(
        &mut self,
        context: &WalkContext<'_>,
        user: &UserState<'_>,
        last: UnwindRegs,
        mut return_addresses: impl Iterator<Item = u64>,
        chain: &mut Callchain<'_>,
    ) -> Option<Verdict> {
        let WalkState { isa, rules, .. } = &mut self.state;
        let region = context.space.find(last.address())?;
        let lookup = Lookup::new(region, last.address(), last.is_interrupted);
        let Ok(Rule::OtherStack(switch)) = rules.get(lookup, context.mode) else { return None };
        let mut fp =
            switch.leads_to_goroutine().then(|| UnwindRegs::sampled(isa.arch(), user).fp)?;
        while fp != last.fp {
            fp = return_addresses.next().and(context.memory.read(fp).ok())?;
        }
        for address in return_addresses.take_while(|&it| region.mapping.contains(it)) {
            chain.push(Location::new(address, Some(region)));
            let has_record =
                |row: &UnwindRow| !row.is_signal && row.rule_of(Abi::of(*isa).fp).is_some();
            match rules.get(Lookup::new(region, address, false), context.mode) {
                Ok(Rule::Root) => return Some(Verdict::Whole),
                Ok(Rule::Row(index)) if has_record(rules.row(index)) => {}
                _ => break,
            }
        }
        Some(Verdict::Cut(Cut::StackUnreadable))
    }

    /// How many frames the latest walk has unwound, and not reused.
    #[cfg(test)]
    pub fn frames_unwound(&self) -> usize {
        self.state.frames.len()
    }

    /// Whether a call chain is complete if its outermost frame is at `address`.
    pub fn is_root(&mut self, region: &Region, address: u64, is_interrupted: bool) -> bool {
        self.select(region.isa_on(self.arch()));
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
