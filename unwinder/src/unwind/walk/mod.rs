//! One walk up a stack, a frame at a time.

mod inference;

use ringtap_proto::{Arch, Cut};

use super::evaluator::{self, Step, StepError};
use super::memory::{StackMemory, StackReader, StackWord};
use super::rule::{Lookup, Rule, RuleCache};
use super::stack_frame::{Location, StackFrame};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{Framehop, UnwindRow};
use crate::generated_code::GeneratedCode;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::Role;

/// The most user frames in one stack.
pub const MAX_DEPTH: usize = 7000;

/// All that a walk may look at.
#[derive(Clone, Copy)]
pub struct WalkContext<'a> {
    pub space: &'a AddressSpace,
    pub memory: StackMemory<'a>,
    pub generated: Option<&'a GeneratedCode>,
    pub mode: BlockingMode,
}

/// Why a walk cannot go on.
#[derive(Clone, Copy)]
pub enum Stop {
    Root,
    Cut(Cut),
    UnknownRegister,
    WouldBlock,
}

impl From<Cut> for Stop {
    fn from(reason: Cut) -> Self {
        Self::Cut(reason)
    }
}

impl From<StepError> for Stop {
    fn from(error: StepError) -> Self {
        match error {
            StepError::Cut(reason) => Self::Cut(reason),
            StepError::UnknownRegister => Self::UnknownRegister,
        }
    }
}

impl From<WouldBlock> for Stop {
    fn from(_: WouldBlock) -> Self {
        Self::WouldBlock
    }
}

/// What lasts from one walk to the next.
pub struct WalkState {
    pub arch: Arch,
    pub rules: RuleCache,
    framehop: Framehop,
    /// Those that the latest walk has unwound, leaf first, and the words that it read for them.
    pub frames: Vec<StackFrame>,
    pub words: Vec<StackWord>,
}

impl WalkState {
    pub fn new(arch: Arch) -> Self {
        let (rules, framehop) = (RuleCache::new(arch), Framehop::new(arch));
        Self { arch, rules, framehop, frames: Vec::new(), words: Vec::new() }
    }
}

pub struct Walk<'a> {
    state: &'a mut WalkState,
    context: &'a WalkContext<'a>,
    /// The frame that is to be unwound next, and the region of its code.
    pub current: RegisterFile,
    region: Option<&'a Region>,
    /// Whether it was found without an unwind table, and so must be checked.
    is_inferred: bool,
    /// The frame before it.
    pub callee: Option<RegisterFile>,
    /// arm64 signs return addresses in the bits that no address of the process has.
    pc_mask: u64,
}

impl<'a> Walk<'a> {
    pub fn new(
        state: &'a mut WalkState,
        context: &'a WalkContext<'a>,
        start: RegisterFile,
    ) -> Self {
        state.frames.clear();
        state.words.clear();
        let pc_mask = match state.arch {
            Arch::Arm64 => context.space.address_mask(),
            Arch::X86_64 => u64::MAX,
        };
        let region = context.space.find(start.regs.address());
        Self { state, context, current: start, region, is_inferred: false, callee: None, pc_mask }
    }

    /// Unwinds frames until there is a reason to stop, or `is_known` says that the rest of the stack
    /// is known from the current frame on. It is also told how many frames there are so far.
    #[inline(always)]
    pub fn run(
        &mut self,
        mut is_known: impl FnMut(&UnwindRegs, usize) -> bool,
    ) -> Result<(), Stop> {
        while !is_known(&self.current.regs, self.state.frames.len()) {
            if self.state.frames.len() >= MAX_DEPTH {
                return Err(Cut::TooDeep.into());
            }
            self.step()?;
        }
        Ok(())
    }

    /// Adds the current frame to the state's, and moves to its caller.
    pub fn step(&mut self) -> Result<(), Stop> {
        let regs = self.current.regs;
        let Some(region) = self.region else {
            self.push(regs, Location::new(regs.address(), None));
            return Err(Cut::UnmappedAddress.into());
        };
        let rule = self.rule(region, regs.is_sp_exact && !self.current.tracks_all())?;
        let is_trampoline = match rule {
            Rule::Row(index) => self.state.rules.row(index).is_signal,
            rule => matches!(rule, Rule::FiberRoot),
        };
        if self.is_inferred && !is_trampoline && !self.may_follow_call(region) {
            return Err(Cut::NoFramePointer.into());
        }
        // A trampoline is returned to without having called.
        let address = if is_trampoline { regs.pc } else { regs.address() };
        self.push(regs, Location::new(address, Some(region)));

        let words_before = self.state.words.len();
        let found = self.find_caller(rule, region);
        if let Some(frame) = self.state.frames.last_mut() {
            frame.words_read = self.state.words.len() - words_before;
        }
        let (step, next_region) = found?;
        // An interpreted method lies between its interpreter and that one's caller.
        if let Some(pc) = step.bytecode_address {
            let regs = UnwindRegs { pc, sp: regs.sp.wrapping_add(1), ..regs };
            self.push(regs, Location::new(pc, None));
        }
        self.callee = Some(std::mem::replace(&mut self.current, step.caller));
        self.region = Some(next_region);
        self.is_inferred = rule.is_inferred();
        Ok(())
    }

    /// The caller of the current frame, and the region of its code.
    #[inline(always)]
    fn find_caller(&mut self, rule: Rule, region: &'a Region) -> Result<(Step, &'a Region), Stop> {
        let step = match self.apply(rule, region) {
            Err(Stop::UnknownRegister) if self.current.tracks_all() && region.runtime.is_some() => {
                return self.apply_within_runtime(rule, region);
            }
            step => step?,
        };
        match self.code_at(step.caller.regs.address(), region) {
            Some(next_region) => Ok((step, next_region)),
            None => Err(self.why_no_caller(rule, &step.caller.regs)),
        }
    }

    pub fn forget_frames(&mut self) {
        self.state.frames.clear();
        self.state.words.clear();
    }

    #[inline(always)]
    fn push(&mut self, regs: UnwindRegs, location: Location) {
        self.state.frames.push(StackFrame { location, regs, words_read: 0 });
    }

    /// The region with the code at `address`, which is most often the `callee`'s.
    #[inline(always)]
    fn code_at(&self, address: u64, callee: &'a Region) -> Option<&'a Region> {
        match callee.mapping.contains(address) {
            true => Some(callee),
            false => self.context.space.find(address).filter(|it| !it.module.is_data()),
        }
    }

    #[inline(always)]
    fn rule(&mut self, region: &Region, allows_framehop: bool) -> Result<Rule, WouldBlock> {
        let (regs, mode) = (&self.current.regs, self.context.mode);
        let mut lookup =
            Lookup { allows_framehop, ..Lookup::new(region, regs.address(), regs.is_interrupted) };
        if region.role() == Some(Role::JitCache) && region.module.is_generated() {
            let (runtime, address) = (self.context.generated.map(|it| &it.runtime), regs.address());
            match runtime.and_then(|runtime| runtime.as_ref()?.jit_module(address)) {
                Some(module) => {
                    lookup = Lookup { module, address, allows_framehop: false, ..lookup }
                }
                None if mode == BlockingMode::NonBlocking => return Err(WouldBlock),
                None => {}
            }
        }
        self.state.rules.get(lookup, mode)
    }

    /// Finds the caller of the current frame.
    #[inline(always)]
    fn apply(&mut self, rule: Rule, region: &Region) -> Result<Step, Stop> {
        let mut step = match self.apply_with_framehop(rule, region) {
            Some(caller) => self.current.caller_with_unknown(caller).into(),
            None => self.apply_otherwise(rule, region)?,
        };
        if !matches!(rule, Rule::OtherStack) && !has_risen(&self.current.regs, &step.caller.regs) {
            return Err(Cut::NoProgress.into());
        }
        step.caller.regs.pc &= self.pc_mask;
        Ok(step)
    }

    #[inline(always)]
    fn apply_with_framehop(&mut self, rule: Rule, region: &Region) -> Option<UnwindRegs> {
        let Rule::Ordinary(kind, rule) = rule else { return None };
        let table = region.module.unwind_table(kind)?.framehop.as_ref()?;
        let mut stack = StackReader { memory: self.context.memory, words: &mut self.state.words };
        let mut read = |address| stack.read(address).map_err(drop);
        self.state.framehop.step(table, rule, &self.current.regs, &mut read)
    }

    fn apply_otherwise(&mut self, rule: Rule, region: &Region) -> Result<Step, Stop> {
        // framehop does not say why it has given up, and the evaluator does.
        let rule = if let Rule::Ordinary(..) = rule { self.rule(region, false)? } else { rule };
        let address = self.current.regs.address();
        let jit_row = || self.context.generated.and_then(|it| it.jit.row(address));
        let caller = match rule {
            Rule::Root | Rule::FiberRoot => return Err(Stop::Root),
            Rule::Stop(reason) => return Err(reason.into()),
            Rule::Ordinary(..) => return Err(Cut::UnsupportedRule.into()),
            Rule::Row(index) | Rule::InferredRow(index) => return self.evaluate_row(index, region),
            Rule::OtherStack => self.caller_by_frame_pointer(0)?,
            Rule::FramePointer => match jit_row() {
                Some(row) => return self.evaluate(&row),
                None => self.caller_of_generated_code()?,
            },
            Rule::Unknown => self.caller_of_unknown_code(region)?,
        };
        Ok(self.current.caller_with_unknown(caller).into())
    }

    fn evaluate(&mut self, row: &UnwindRow) -> Result<Step, Stop> {
        let stack = &mut StackReader { memory: self.context.memory, words: &mut self.state.words };
        Ok(evaluator::step(row, &self.current, stack)?)
    }

    fn evaluate_row(&mut self, index: u32, region: &Region) -> Result<Step, Stop> {
        if let Some(row) = self.row_without_frame_pointer(self.state.rules.row(index), region) {
            return self.evaluate(&row);
        }
        let stack = &mut StackReader { memory: self.context.memory, words: &mut self.state.words };
        Ok(evaluator::step(self.state.rules.row(index), &self.current, stack)?)
    }

    /// A runtime's frames need callee-saved registers, which a frame-pointer step does not restore.
    /// Code without a table seldom touches them, so they are assumed to be unchanged. The step then
    /// counts only if it leads to more of the runtime's code.
    #[cold]
    fn apply_within_runtime(
        &mut self,
        rule: Rule,
        region: &'a Region,
    ) -> Result<(Step, &'a Region), Stop> {
        let certain = self.current.clone();
        self.current.assume_callee_saved_unchanged();
        let step = self.apply(rule, region);
        self.current = certain;
        let step = step?;
        let next = self.code_at(step.caller.regs.address(), region);
        Ok((step, next.filter(|it| it.runtime.is_some()).ok_or(Cut::NoFramePointer)?))
    }
}

/// Only an interrupted function can have no frame, and only a signal leads down the stack.
#[inline(always)]
fn has_risen(callee: &UnwindRegs, caller: &UnwindRegs) -> bool {
    let is_frameless = callee.is_interrupted && caller.sp == callee.sp && caller.pc != callee.pc;
    caller.sp > callee.sp || is_frameless || caller.is_interrupted
}
