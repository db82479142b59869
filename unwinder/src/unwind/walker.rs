use std::ops::ControlFlow;

use ringtap_proto::record::{UserState, Words};
use ringtap_proto::{Arch, ArtPart, Cut, Verdict};

use super::frame_pointer;
use super::memory::Memory;
use super::recipe::Stuck;
use super::registers::{Position, Registers};
use super::rule::{Question, Rule, Rules};
use super::seam::Seam;
use super::shortcut::Recent;
use super::trail::Trail;
use crate::address_space::{AddressSpace, Region};
use crate::jit::JitCode;

/// The most user frames in one stack.
pub const MAX_DEPTH: usize = 7000;

/// Whether a walk may wait while a large unwind table is found and indexed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    Wait,
}

/// A walk without patience needs a table that is not ready.
pub struct WouldWait;

/// All that a walk may look at.
pub struct Scene<'a> {
    pub space: &'a AddressSpace,
    pub memory: Memory<'a>,
    pub jit: Option<&'a JitCode>,
    pub patience: Patience,
}

/// How a walk ended.
pub struct Ending {
    pub verdict: Verdict,
    /// If it ran out of stack.
    pub seam: Option<Seam>,
}

impl From<Verdict> for Ending {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, seam: None }
    }
}

enum Halt {
    /// The stack has ended, in one way or another.
    End(Verdict),
    /// A register is needed that is not known.
    Lacking,
    WouldWait,
}

impl From<Cut> for Halt {
    fn from(reason: Cut) -> Self {
        Self::End(Verdict::Cut(reason))
    }
}

impl From<Stuck> for Halt {
    fn from(stuck: Stuck) -> Self {
        match stuck {
            Stuck::Cut(reason) => reason.into(),
            Stuck::Lacking => Self::Lacking,
        }
    }
}

impl From<WouldWait> for Halt {
    fn from(_: WouldWait) -> Self {
        Self::WouldWait
    }
}

/// Unwinds stacks, and remembers the rules that it has met.
pub struct Walker {
    pub arch: Arch,
    rules: Rules,
    recent: Recent,
}

impl Walker {
    pub fn new(arch: Arch) -> Self {
        Self { arch, rules: Rules::new(arch), recent: Recent::new() }
    }

    /// Unwinds from a sample's registers.
    ///
    /// The fast path drops all but a few registers. If another turns out to be needed, the walk is
    /// made again without that path. So is one that is to be joined, if ART's frames may follow.
    pub fn walk(
        &mut self,
        scene: &Scene<'_>,
        user: &UserState<'_>,
        trail: &mut Trail<'_>,
    ) -> Result<Ending, WouldWait> {
        let arch = self.arch;
        let start = Position::sampled(arch, user);
        if user.is_32_bit {
            trail.push(start.pc, scene.space.find(start.pc));
            return Ok(Verdict::Cut(Cut::Process32Bit).into());
        }
        let mut attempt = |registers: Registers, is_exact: bool| {
            trail.rewind();
            self.follow(scene, registers, is_exact, |_, address, region| {
                trail.push(address, region);
                ControlFlow::Continue(())
            })
        };

        let (halt, seam) = match attempt(Registers::only(arch, start), false) {
            (Halt::Lacking, _) => attempt(Registers::sampled(arch, user), true),
            (_, Some(_)) if scene.space.has_art() => attempt(Registers::sampled(arch, user), true),
            ended => ended,
        };
        Ok(Ending { verdict: verdict(halt)?, seam })
    }

    /// Shows `visit` each frame from the start of `seam` outwards, until the stack ends or `visit` has a verdict.
    pub fn walk_from(
        &mut self,
        scene: &Scene<'_>,
        seam: &Seam,
        visit: impl FnMut(&Position, u64, Option<&Region>) -> ControlFlow<Verdict>,
    ) -> Result<Verdict, WouldWait> {
        verdict(self.follow(scene, seam.registers(self.arch), true, visit).0)
    }

    fn follow(
        &mut self,
        scene: &Scene<'_>,
        mut registers: Registers,
        is_exact: bool,
        mut visit: impl FnMut(&Position, u64, Option<&Region>) -> ControlFlow<Verdict>,
    ) -> (Halt, Option<Seam>) {
        // arm64 signs return addresses in the bits that no address of the process has.
        let unsigned = if self.arch == Arch::Arm64 { scene.space.address_mask() } else { u64::MAX };
        let Some(mut region) = scene.space.find(registers.at.address()) else {
            let _ = visit(&registers.at, registers.at.address(), None);
            return (Cut::UnmappedAddress.into(), None);
        };
        let (mut inner, mut inner_registers, mut depth) = (None, None, 0);
        while depth < MAX_DEPTH {
            if !is_exact && registers.at.is_ordinary() {
                let room = MAX_DEPTH - 1 - depth;
                depth += self.sprint(
                    scene,
                    (&mut region, &mut registers, &mut inner),
                    (unsigned, room),
                    &mut visit,
                );
            }
            let (at, exact_registers) = (registers.at, is_exact.then(|| registers.clone()));
            let mut advance = || {
                let rule = self.rule(scene, region, &at, is_exact)?;
                if let Rule::Fast(shortcut) = rule
                    && at.is_ordinary()
                {
                    self.recent.put(
                        region.code.image.id(),
                        region.mapping.image_address(at.address()),
                        shortcut,
                    );
                }
                // A trampoline is returned to without having called.
                let address = if self.rules.is_signal(rule) { at.pc } else { at.address() };
                let mut visit = |at: &Position, address: u64, region: Option<&Region>| {
                    depth += 1;
                    visit(at, address, region).break_value().map_or(Ok(()), |it| Err(Halt::End(it)))
                };
                visit(&at, address, Some(region))?;
                let mut stepped = match step_fast(rule, &at, &scene.memory) {
                    Some(caller) => {
                        registers.jump_to(caller);
                        Ok(None)
                    }
                    None => self.step(scene, region, rule, &mut registers),
                };
                // ART's own frames need registers that a frame pointer does not restore. Code without
                // a table seldom touches them, and the step counts only if it stays within ART.
                let presumes = matches!(stepped, Err(Halt::Lacking))
                    && is_exact
                    && region.code.art_part.is_some();
                if presumes {
                    registers.at = at;
                    registers.presume_kept();
                    stepped = self.step(scene, region, rule, &mut registers);
                }
                let dex_pc = stepped?;
                registers.at.pc &= unsigned;
                let address = registers.at.address();
                let is_code =
                    |it: &&Region| !it.code.is_data() && (!presumes || it.code.art_part.is_some());
                let next = Some(region).filter(|it| it.mapping.contains(address));
                let next = next.or_else(|| scene.space.find(address).filter(is_code));
                let is_inferred = presumes || matches!(rule, Rule::FramePointer);
                let next = next.ok_or(if is_inferred {
                    Cut::NoFramePointer
                } else {
                    Cut::UnmappedAddress
                })?;
                // The method lies between its interpreter and that one's caller.
                dex_pc.map_or(Ok(()), |pc| {
                    visit(&Position { pc, sp: at.sp.wrapping_add(1), ..at }, pc, None)
                })?;
                Ok(next)
            };
            match advance() {
                Ok(next) => (region, inner, inner_registers) = (next, Some(at), exact_registers),
                Err(Halt::End(Verdict::Cut(reason))) => {
                    let registers = inner_registers.zip(exact_registers).map(Into::into);
                    let seam = |inner| Seam::new(reason, [inner, at], registers, scene.space);
                    return (reason.into(), inner.and_then(seam));
                }
                Err(halt) => return (halt, None),
            }
        }
        (Cut::TooDeep.into(), None)
    }

    /// Passes over at most `room` frames whose shortcuts are at hand, and returns how many. It leaves
    /// any frame that is unusual in any way to [`Self::follow`].
    #[inline(never)]
    fn sprint<'a>(
        &self,
        scene: &Scene<'a>,
        (region, registers, inner): (&mut &'a Region, &mut Registers, &mut Option<Position>),
        (unsigned, room): (u64, usize),
        visit: &mut impl FnMut(&Position, u64, Option<&Region>) -> ControlFlow<Verdict>,
    ) -> usize {
        let Position { pc, sp, fp, .. } = registers.at;
        let (mut at, mut here, mut last, mut count) =
            (Position::caller(pc, sp, fp), *region, (0, 0, 0), 0);
        while count < room
            && let Some(shortcut) =
                self.recent.get(here.code.image.id(), here.mapping.image_address(at.address()))
            && let Some(mut caller) = shortcut.step(&at, &scene.memory).filter(|it| it.sp > at.sp)
        {
            caller.pc &= unsigned;
            let next = if here.mapping.contains(caller.address()) {
                Some(here)
            } else {
                scene.space.find(caller.address()).filter(|it| !it.code.is_data())
            };
            let Some(next) = next else { break };
            let _ = visit(&at, at.address(), Some(here)); // only an exact walk can be stopped
            (last, at, here, count) = ((at.pc, at.sp, at.fp), caller, next, count + 1);
        }
        if count > 0 {
            (*region, *inner) = (here, Some(Position::caller(last.0, last.1, last.2)));
            registers.jump_to(at);
        }
        count
    }

    #[inline(always)]
    fn rule(
        &mut self,
        scene: &Scene<'_>,
        region: &Region,
        at: &Position,
        is_exact: bool,
    ) -> Result<Rule, WouldWait> {
        let (code, patience) = (&region.code, scene.patience);
        if code.art_part == Some(ArtPart::Jit) && code.is_generated() {
            match scene.jit.and_then(|jit| jit.art.as_ref()?.code(at.address())) {
                Some(method) => return self.rules.get(method, Question::absolute(at), patience),
                None if patience == Patience::None => return Err(WouldWait),
                None => {}
            }
        }
        self.rules.get(code, Question::new(region, at, is_exact), patience)
    }

    /// Moves `registers` to the caller of a frame in `region`, and gives that frame's dex instruction.
    fn step(
        &mut self,
        scene: &Scene<'_>,
        region: &Region,
        rule: Rule,
        registers: &mut Registers,
    ) -> Result<Option<u64>, Halt> {
        let (at, memory, mut dex_pc) = (registers.at, &scene.memory, None);
        match rule {
            Rule::Root => return Err(Halt::End(Verdict::Whole)),
            Rule::Stop(reason) => return Err(reason.into()),
            // The exact stepper knows what an unreadable slot means.
            Rule::Fast(_) => {
                let rule = self.rules.get(
                    &region.code,
                    Question::new(region, &at, true),
                    scene.patience,
                )?;
                return self.step(scene, region, rule, registers);
            }
            Rule::Exact(recipe) => dex_pc = self.rules.recipe(recipe).step(registers, memory)?,
            Rule::FramePointer => match scene.jit.and_then(|jit| jit.recipe(at.address())) {
                Some(recipe) => dex_pc = recipe.step(registers, memory)?,
                None => {
                    let frameless =
                        frame_pointer::caller_of_frameless(self.arch, &at, region, memory);
                    registers.jump_to(frameless.map_or_else(
                        || frame_pointer::caller(self.arch, &at, at.sp, memory),
                        Ok,
                    )?);
                }
            },
            Rule::OtherStack => {
                registers.jump_to(frame_pointer::caller(self.arch, &at, 0, memory)?);
                return Ok(None);
            }
        }
        if has_risen(&at, &registers.at) { Ok(dex_pc) } else { Err(Cut::NoProgress.into()) }
    }

    /// Takes the chain of frame pointers that the kernel walked, as far as it stays in code.
    pub fn check(
        &mut self,
        space: &AddressSpace,
        chain: Words<'_>,
        trail: &mut Trail<'_>,
    ) -> Verdict {
        let mut last = None;
        for (depth, pc) in chain.iter().enumerate() {
            let at = Position { is_interrupted: depth == 0, ..Position::caller(pc, 0, 0) };
            let region = space.find(at.address());
            if depth == 0 || region.is_some() {
                trail.push(at.address(), region);
            }
            let Some(region) = region else { break };
            last = Some((region, Question::new(region, &at, false)));
        }
        match last.map(|(region, question)| self.rules.get(&region.code, question, Patience::None))
        {
            Some(Ok(Rule::Root)) => Verdict::Whole,
            Some(_) => Verdict::Cut(Cut::NoFramePointer),
            None => Verdict::Cut(Cut::UnmappedAddress),
        }
    }
}

/// The caller, if a shortcut finds one further up the stack.
#[inline(always)]
fn step_fast(rule: Rule, at: &Position, memory: &Memory<'_>) -> Option<Position> {
    let Rule::Fast(shortcut) = rule else { return None };
    shortcut.step(at, memory).filter(|caller| has_risen(at, caller))
}

/// Only an interrupted function can have no frame, and only a signal leads down the stack.
fn has_risen(at: &Position, caller: &Position) -> bool {
    let is_frameless = at.is_interrupted && caller.sp == at.sp && caller.pc != at.pc;
    caller.sp > at.sp || is_frameless || caller.is_interrupted
}

fn verdict(halt: Halt) -> Result<Verdict, WouldWait> {
    match halt {
        Halt::End(verdict) => Ok(verdict),
        Halt::Lacking => Ok(Verdict::Cut(Cut::UnsupportedRule)),
        Halt::WouldWait => Err(WouldWait),
    }
}
