//! One walk up a stack, a frame at a time.

mod inference;

use ringtap_proto::Cut;

use super::callchain::Callchain;
use super::evaluator::{self, Step, StepError};
use super::memory::{StackMemory, StackReader, StackWord};
use super::rule::{Lookup, Rule, RuleCache};
use super::stack_frame::{Location, StackFrame};
use crate::address_space::{AddressSpace, Region};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{Framehop, UnwindRow};
use crate::generated_code::GeneratedCode;
use crate::isa::Isa;
use crate::options::Stepper;
use crate::registers::{RegisterFile, UnwindRegs};
use crate::runtime::{Role, RuntimeModule};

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

impl WalkContext<'_> {
    /// See [`RuntimeProcess::bytecode_position`](crate::runtime::RuntimeProcess::bytecode_position).
    pub fn bytecode_position(&self, regs: &UnwindRegs) -> Option<u64> {
        self.generated?.runtime.as_ref()?.bytecode_position(regs, &self.memory)
    }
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
    pub isa: Isa,
    pub rules: RuleCache,
    pub stepper: Stepper,
    framehop: Framehop,
    /// Those that the latest walk has unwound, leaf first, and the words that it read for them.
    pub frames: Vec<StackFrame>,
    pub words: Vec<StackWord>,
}

impl WalkState {
    pub fn new(isa: Isa, stepper: Stepper) -> Self {
        let (rules, framehop) = (RuleCache::new(isa), Framehop::new(isa.arch()));
        Self { isa, rules, stepper, framehop, frames: Vec::new(), words: Vec::new() }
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
    /// arm64 signs return addresses in the bits that no address of the process has, and 32-bit ARM
    /// has the Thumb bit.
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
        let pc_mask = match state.isa {
            Isa::Arm64 => context.space.address_mask(),
            isa => !isa.thumb_bit(),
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
        while !self.run_ordinary(&mut is_known) {
            if self.state.frames.len() >= MAX_DEPTH {
                return Err(Cut::TooDeep.into());
            }
            self.step()?;
        }
        Ok(())
    }

    /// Unwinds frames for as long as they are ordinary, and tells whether it has come to a known one.
    /// Nearly all frames pass through this loop.
    #[inline(always)]
    fn run_ordinary(&mut self, is_known: &mut impl FnMut(&UnwindRegs, usize) -> bool) -> bool {
        let (mut regs, mut callee) = (self.current.regs, None);
        let is_possible = |region: &&Region| {
            regs.is_sp_exact
                && !self.current.tracks_all()
                && (!self.is_inferred || self.may_follow_call(region))
        };
        let Some(mut region) = self.region.filter(is_possible) else {
            return is_known(&regs, self.state.frames.len());
        };
        let has_come_to_known = loop {
            if is_known(&regs, self.state.frames.len()) {
                break true;
            }
            let words_before = self.state.words.len();
            let Some((caller, next_region)) = self.ordinary_caller(&regs, region) else {
                self.state.words.truncate(words_before);
                break false;
            };
            let location = Location::new(regs.address(), Some(region));
            self.push(&regs, location, words_before);
            (callee, regs, region) = (Some(regs), caller, next_region);
        };
        if let Some(callee) = callee {
            self.callee = Some(self.current.caller_with_unknown(callee));
            (self.current.regs, self.region, self.is_inferred) = (regs, Some(region), false);
        }
        has_come_to_known
    }

    /// Unwinds a stack of at most `limit` ordinary frames within the kernel's copy, and tells whether
    /// it was such a one. It keeps nothing for reuse.
    pub fn run_shallow(self, limit: usize, chain: &mut Callchain<'_>) -> bool {
        let (mut regs, context) = (self.current.regs, self.context);
        let Some(mut region) = self.region else { return false };
        let mut read = |address| context.memory.read_kernels_copy(address).ok_or(());
        let mut location = Location::new(regs.address(), Some(region));
        for _ in 0..limit {
            chain.push(location);
            let WalkState { rules, stepper, framehop, .. } = &mut *self.state;
            let Some(caller) =
                ordinary_step(rules, framehop, *stepper, (&regs, region), context.mode, &mut read)
            else {
                let lookup = Lookup::new(region, regs.address(), regs.is_interrupted);
                return matches!(rules.get(lookup, context.mode), Ok(Rule::Root));
            };
            regs = UnwindRegs::caller(caller.pc & self.pc_mask, caller.sp, caller.fp);
            location.address = regs.address();
            if !region.mapping.contains(location.address) {
                let Some(next) = self.code_at(location.address, region) else { return false };
                (region, location) = (next, Location::new(location.address, Some(next)));
            }
        }
        false
    }

    #[inline(always)]
    fn ordinary_caller(
        &mut self,
        regs: &UnwindRegs,
        region: &'a Region,
    ) -> Option<(UnwindRegs, &'a Region)> {
        if self.state.frames.len() >= MAX_DEPTH {
            return None;
        }
        let WalkState { rules, stepper, framehop, words, .. } = &mut *self.state;
        let mut stack = StackReader { memory: &self.context.memory, words };
        let mut read = |address| stack.read(address).map_err(drop);
        let mut caller =
            ordinary_step(rules, framehop, *stepper, (regs, region), self.context.mode, &mut read)?;
        caller.pc &= self.pc_mask;
        Some((caller, self.code_at(caller.address(), region)?))
    }

    /// Adds the current frame to the state's and moves to its caller, by any rule but an ordinary one.
    pub fn step(&mut self) -> Result<(), Stop> {
        let regs = self.current.regs;
        let Some(region) = self.region else {
            self.push(&regs, Location::new(regs.address(), None), self.state.words.len());
            return Err(Cut::UnmappedAddress.into());
        };
        let rule = self.rule(region)?;
        let is_signal = matches!(rule, Rule::Row(index) if self.state.rules.row(index).is_signal);
        let lacks_call = self.is_inferred && !is_signal && !self.may_follow_call(region);
        let is_resumed = |it: RuntimeModule| rule.is_inferred() && it.runtime.resumes_at(regs.pc);
        if lacks_call && !region.runtime.is_some_and(is_resumed) {
            return Err(Cut::NoFramePointer.into());
        }
        // A trampoline is returned to without having called.
        let is_trampoline = is_signal || lacks_call || matches!(rule, Rule::FiberRoot);
        let address = if is_trampoline { regs.pc } else { regs.address() };
        let words_before = self.state.words.len();
        let found = self.find_caller(rule, region);
        self.push(&regs, Location::new(address, Some(region)), words_before);
        let (step, next_region) = found?;
        // An interpreted method lies between its interpreter and that one's caller.
        if let Some(pc) = step.bytecode_address {
            let regs = UnwindRegs { pc, sp: regs.sp.wrapping_add(1), ..regs };
            let location = Location::of_bytecode(pc, self.context.space);
            self.push(&regs, location, self.state.words.len());
        }
        self.callee = Some(std::mem::replace(&mut self.current, step.caller));
        self.region = Some(next_region);
        self.is_inferred = rule.is_inferred();
        Ok(())
    }

    /// The caller of the current frame, and the region of its code.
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

    /// Adds a frame, for which the words after the first `words_before` have been read.
    #[inline(always)]
    fn push(&mut self, regs: &UnwindRegs, location: Location, words_before: usize) {
        let words_read = self.state.words.len() - words_before;
        self.state.frames.push(StackFrame::new(regs, location, words_read));
    }

    /// The region with the code at `address`, which is most often the `callee`'s.
    #[inline(always)]
    fn code_at(&self, address: u64, callee: &'a Region) -> Option<&'a Region> {
        match callee.mapping.contains(address) {
            true => Some(callee),
            false => self.context.space.find(address).filter(|it| !it.module.is_data()),
        }
    }

    fn rule(&mut self, region: &Region) -> Result<Rule, WouldBlock> {
        let (regs, mode) = (&self.current.regs, self.context.mode);
        let mut lookup = Lookup {
            allows_framehop: false,
            is_thumb: regs.is_thumb,
            ..Lookup::new(region, regs.address(), regs.is_interrupted)
        };
        if region.role() == Some(Role::JitCache) && region.module.is_generated() {
            let (runtime, address) = (self.context.generated.map(|it| &it.runtime), regs.address());
            match runtime.and_then(|runtime| runtime.as_ref()?.jit_module(address)) {
                Some(module) => lookup = Lookup { module, address, ..lookup },
                None if mode == BlockingMode::NonBlocking => return Err(WouldBlock),
                None => {}
            }
        }
        self.state.rules.get(lookup, mode)
    }

    /// Finds the caller of the current frame.
    fn apply(&mut self, rule: Rule, region: &Region) -> Result<Step, Stop> {
        let mut step = self.apply_unchecked(rule, region)?;
        if !matches!(rule, Rule::OtherStack(_)) && !has_risen(&self.current.regs, &step.caller.regs)
        {
            return Err(Cut::NoProgress.into());
        }
        step.caller.regs = step.caller.regs.with_plain_pc(self.state.isa, self.pc_mask);
        Ok(step)
    }

    fn apply_unchecked(&mut self, rule: Rule, region: &Region) -> Result<Step, Stop> {
        let (address, generated) = (self.current.regs.address(), self.context.generated);
        let jit_row = || generated.and_then(|it| it.jit.row(address));
        let caller = match rule {
            Rule::Root | Rule::FiberRoot => return Err(Stop::Root),
            Rule::Stop(reason) => return Err(reason.into()),
            Rule::Ordinary(..) => return Err(Cut::UnsupportedRule.into()),
            Rule::Row(index) | Rule::InferredRow(index) => return self.evaluate_row(index, region),
            Rule::OtherStack(switch) => {
                let WalkState { isa, words, .. } = &mut *self.state;
                let stack = &mut StackReader { memory: &self.context.memory, words };
                switch.caller(isa.arch(), &self.current.regs, stack)?
            }
            Rule::FramePointer => match self.ask_runtime() {
                Some(caller) => caller?,
                None => match jit_row() {
                    Some(row) => return self.evaluate(&row),
                    None => self.caller_of_generated_code()?,
                },
            },
            Rule::Unknown => self.caller_of_unknown_code(region)?,
        };
        Ok(self.current.caller_with_unknown(caller).into())
    }

    /// The caller of a frame in generated code, if the language runtime knows that code.
    fn ask_runtime(&mut self) -> Option<Result<UnwindRegs, StepError>> {
        let runtime = self.context.generated?.runtime.as_ref()?;
        let stack = &mut StackReader { memory: &self.context.memory, words: &mut self.state.words };
        runtime.caller(&self.current, stack, self.context.space)
    }

    fn evaluate(&mut self, row: &UnwindRow) -> Result<Step, Stop> {
        let stack = &mut StackReader { memory: &self.context.memory, words: &mut self.state.words };
        Ok(evaluator::step(row, &self.current, stack)?)
    }

    fn evaluate_row(&mut self, index: u32, region: &Region) -> Result<Step, Stop> {
        if let Some(row) = self.row_without_frame_pointer(self.state.rules.row(index), region) {
            return self.evaluate(&row);
        }
        let stack = &mut StackReader { memory: &self.context.memory, words: &mut self.state.words };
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

/// The caller of the frame with `regs` in `region`, or `None` if anything is unusual. framehop does
/// not say why it gives up, and [`Walk::step`] does.
#[inline(always)]
fn ordinary_step(
    rules: &mut RuleCache,
    framehop: &mut Framehop,
    stepper: Stepper,
    (regs, region): (&UnwindRegs, &Region),
    mode: BlockingMode,
    read: &mut impl FnMut(u64) -> Result<u64, ()>,
) -> Option<UnwindRegs> {
    let lookup = Lookup::new(region, regs.address(), regs.is_interrupted);
    let (table, rule) = rules.get_ordinary(lookup, mode)?;
    let caller = match stepper {
        Stepper::Framehop => {
            let table = region.module.unwind_table(table)?.framehop.as_ref()?;
            framehop.step(table, rule, regs, read)
        }
        Stepper::Builtin => rule.row.step(regs, read),
    };
    caller.filter(|it| has_risen(regs, it))
}

/// Only an interrupted function can have no frame, and only a signal leads down the stack.
#[inline(always)]
fn has_risen(callee: &UnwindRegs, caller: &UnwindRegs) -> bool {
    let is_frameless = callee.is_interrupted && caller.sp == callee.sp && caller.pc != callee.pc;
    caller.sp > callee.sp || is_frameless || caller.is_interrupted
}
