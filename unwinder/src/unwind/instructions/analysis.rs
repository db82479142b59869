//! Working out the row of an unwind table from the instructions themselves.
//!
//! The instructions are followed without being run. Each value is known, if at all, in terms of the
//! registers at the first instruction. A path to a return shows where the return address is now, and
//! so does a path from the function's start.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;
use gimli::Register;

use super::effect::{Effect, Flow, Instruction, Operand, RegisterNumber};
use super::{arm, arm64, x86_64};
use crate::cfi::{UnwindRow, ValueRule};
use crate::isa::Isa;
use crate::module::Module;
use crate::registers::Abi;

/// How many instructions are followed on all paths together: to a return, from a function's start, and
/// through a function that only passes a call on.
const MAX_TO_RETURN: usize = 1000;
const MAX_FROM_START: usize = 10_000;
const MAX_TO_TAIL_CALL: usize = 32;
/// How many more are followed after a result, in case that lies in a loop which moves the stack pointer.
const LOOP_SIZE: usize = 16;
/// How many such loops there may be.
const MAX_LOOPS: usize = 4;
/// No prologue or epilogue is as long as this, and nor is a path that a function takes without its frame.
const BODY_SIZE: u32 = 256;
/// How many are followed in a frame of one size, and how many if they leave the stack pointer alone.
/// No epilogue is longer than that after it has freed the frame.
const MAX_IN_FIXED_FRAME: usize = 48;
const LONGEST_EPILOGUE: usize = 7;
/// A branch over no more bytes than this skips a check that seldom fails.
const SHORT_BRANCH: u64 = 64;
/// A path that has stored to more places than this remembers only those that it has stored to first.
const MAX_STORES: usize = 48;

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Unknown,
    /// What a register was at first, plus a number.
    Initial(Operand),
    /// What was at first in memory at that address.
    InMemory(Operand),
}

/// What is known after one path through the code.
#[derive(Clone)]
struct State {
    address: u64,
    registers: [Value; 32],
    stores: Vec<(Operand, Value)>,
    /// The highest stack pointer at any call, as an offset from the initial one.
    highest_call: Option<i64>,
    calls: u32,
    instructions: u32,
}

impl State {
    fn at(address: u64) -> Self {
        let registers = std::array::from_fn(|number| Value::Initial((number as u8, 0)));
        Self {
            address,
            registers,
            stores: Vec::new(),
            highest_call: None,
            calls: 0,
            instructions: 0,
        }
    }

    fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register.0)]
    }

    fn evaluate(&self, (register, addend): Operand) -> Value {
        match self.registers[usize::from(register)] {
            Value::Initial((base, offset)) => Value::Initial((base, offset.wrapping_add(addend))),
            value if addend == 0 => value,
            _ => Value::Unknown,
        }
    }

    fn load(&self, address: Value) -> Value {
        let Value::Initial(address) = address else { return Value::Unknown };
        let stored = self.stores.iter().find(|store| store.0 == address);
        stored.map_or(Value::InMemory(address), |store| store.1)
    }

    fn apply(&mut self, effect: Effect) {
        let (register, value) = match effect {
            Effect::Set(register, operand) => (register, self.evaluate(operand)),
            Effect::Load(register, address) => (register, self.load(self.evaluate(address))),
            Effect::Clobber(register) => (register, Value::Unknown),
            Effect::Store(register, address) => {
                let value = register.map_or(Value::Unknown, |it| self.evaluate((it, 0)));
                return self.store(self.evaluate(address), value);
            }
        };
        self.registers[usize::from(register)] = value;
    }

    fn store(&mut self, address: Value, value: Value) {
        let Value::Initial(address) = address else { return };
        if let Some(store) = self.stores.iter_mut().find(|store| store.0 == address) {
            store.1 = value;
        } else if self.stores.len() < MAX_STORES {
            self.stores.push((address, value));
        }
    }

    /// Where it has stored the initial value of `register`.
    fn slots_of(&self, register: Register) -> impl Iterator<Item = Operand> {
        let initial = Value::Initial((number(register), 0));
        self.stores.iter().filter(move |store| store.1 == initial).map(|store| store.0)
    }
}

fn number(register: Register) -> RegisterNumber {
    register.0 as RegisterNumber
}

/// Which register a row goes by, where either would do.
#[derive(Clone, Copy, PartialEq)]
pub enum CfaBase {
    /// It is the surer one, because some callees, such as V8's, pop their arguments.
    FramePointer,
    StackPointer,
}

/// The code of one module. The address of an instruction in Thumb code has the Thumb bit.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub isa: Isa,
    pub module: &'a Module,
}

impl Code<'_> {
    fn abi(self) -> &'static Abi {
        Abi::of(self.isa)
    }

    /// The register in which the code at `address` has its frame pointer, if it has one.
    pub fn frame_pointer(self, address: u64) -> Register {
        if self.isa == Isa::Arm { arm::frame_pointer(address) } else { self.abi().fp }
    }

    /// How many bytes a call pushes.
    fn pushed_by_call(self) -> i64 {
        if self.abi().lr.is_some() { 0 } else { self.isa.word_size().into() }
    }

    fn decode(self, address: u64) -> Option<Instruction> {
        match self.isa {
            Isa::X86_64 | Isa::X86 => {
                x86_64::decode(self.isa, self.module.bytes_at(address), address)
            }
            Isa::Arm64 => arm64::decode(self.module, address),
            Isa::Arm => arm::decode(self.module, address),
        }
    }

    /// Shows `visit` the state before each instruction that `start` leads to, until it has a result.
    fn explore<T>(
        self,
        start: State,
        limit: usize,
        visit: impl Fn(&State, &Instruction) -> Option<T>,
    ) -> Option<T> {
        let mut loops = Vec::new();
        while loops.len() <= MAX_LOOPS {
            match self.explore_with(&loops, start.clone(), limit, &visit) {
                Ok(result) => return result,
                Err(address) => loops.push(address),
            }
        }
        None
    }

    /// A loop may push, or probe a large frame a page at a time. So the stack pointer is unknown at
    /// the addresses in `loops`, and the error is the address of another such loop.
    ///
    /// Paths with fewer calls come first, because a call that never returns leads into other code.
    fn explore_with<T>(
        self,
        loops: &[u64],
        start: State,
        mut limit: usize,
        visit: &impl Fn(&State, &Instruction) -> Option<T>,
    ) -> Result<Option<T>, u64> {
        let (sp, mut result) = (self.abi().sp, None);
        let (mut paths, mut visited) = (VecDeque::from([start]), HashMap::default());
        while let Some(mut state) = paths.pop_front() {
            while visited.len() < limit {
                let address = state.address;
                if loops.contains(&address) {
                    state.apply(Effect::Clobber(number(sp)));
                }
                if let Some(&(earlier_sp, calls)) = visited.get(&address) {
                    let has_moved = matches!((earlier_sp, state.get(sp)),
                        (Value::Initial(a), Value::Initial(b)) if a.0 == b.0 && a.1 != b.1);
                    if has_moved && calls == state.calls {
                        return Err(address);
                    }
                    break;
                }
                if self.has_run_into_next_function(&state) {
                    break;
                }
                visited.insert(address, (state.get(sp), state.calls));
                let trap = Instruction {
                    length: 0,
                    flow: Flow::Trap,
                    effects: Vec::new(),
                    otherwise: None,
                };
                let instruction = self.decode(address).unwrap_or(trap);
                if result.is_none()
                    && let Some(found) = visit(&state, &instruction)
                {
                    (result, limit) = (Some(found), visited.len() + LOOP_SIZE);
                }
                let Instruction { length, flow, effects, otherwise } = instruction;
                state.instructions += 1;
                if let Some(address) = otherwise {
                    paths.push_front(State { address, ..state.clone() });
                }
                effects.into_iter().for_each(|effect| state.apply(effect));
                state.address = address.wrapping_add(length);
                match flow {
                    Flow::Next => {}
                    Flow::Jump(target) => state.address = target,
                    // The lower address comes first, so that a loop is gone round before it is left.
                    Flow::Branch(target) => {
                        paths.push_front(State {
                            address: target.max(state.address),
                            ..state.clone()
                        });
                        state.address = target.min(state.address);
                    }
                    Flow::Call => {
                        paths.push_back(self.after_call(state));
                        break;
                    }
                    Flow::IndirectJump | Flow::Return | Flow::Trap => break,
                }
            }
        }
        Ok(result)
    }

    /// Whether a path has passed a call that never returns. It then meets the next function's
    /// prologue, which pushes a link register that holds no return address.
    fn has_run_into_next_function(self, state: &State) -> bool {
        self.isa == Isa::Arm
            && state.get(gimli::Arm::LR) == Value::Unknown
            && arm::pushes_lr(self.module, state.address)
    }

    fn after_call(self, mut state: State) -> State {
        let abi = self.abi();
        for register in (0..32).map(Register) {
            if register != abi.sp && !abi.callee_saved().any(|it| it == register) {
                state.apply(Effect::Clobber(number(register)));
            }
        }
        if let Value::Initial((base, offset)) = state.get(abi.sp)
            && base == number(abi.sp)
        {
            state.highest_call = state.highest_call.max(Some(offset));
        }
        State { calls: state.calls + 1, ..state }
    }

    /// Whether the code at `start` is in `function`, or soon jumps there.
    pub fn leads_into(self, start: u64, function: Range<u64>) -> bool {
        let is_inside =
            |state: &State, _: &Instruction| function.contains(&state.address).then_some(());
        self.explore(State::at(start), MAX_TO_TAIL_CALL, is_inside).is_some()
    }

    /// The row at `pc`, from a path that leads on to a return.
    pub fn row_from_return(self, pc: u64, is_interrupted: bool) -> Option<UnwindRow> {
        let start = if is_interrupted { State::at(pc) } else { self.after_call(State::at(pc)) };
        self.explore(start, MAX_TO_RETURN, |state, next| self.row_at_return(state, next))
    }

    /// The row at the interrupted `pc`, from a path without calls that leads on to a return, or to a
    /// place for which `row_in_body` has the row. Such a path cannot mislead.
    pub fn row_from_next_call(
        self,
        pc: u64,
        row_in_body: impl Fn(u64) -> Option<UnwindRow>,
    ) -> Option<UnwindRow> {
        let sp = self.abi().sp;
        let found = self.explore(State::at(pc), MAX_TO_RETURN, |state, next| {
            let has_stayed_in_body =
                state.instructions == BODY_SIZE && state.get(sp) == Value::Initial((number(sp), 0));
            match next.flow {
                _ if state.calls > 0 => Some(None), // all paths without calls have been tried
                Flow::Return => self.row_at_return(state, next).map(Some),
                flow if flow == Flow::Call || has_stayed_in_body => {
                    let row = row_in_body(state.address & !self.isa.thumb_bit())?;
                    self.row_before_return(&self.unwound(state, &row)?).map(Some)
                }
                _ => None,
            }
        });
        found.flatten()
    }

    /// The state that an epilogue would leave, if it did as `row` says.
    fn unwound(self, state: &State, row: &UnwindRow) -> Option<State> {
        let (abi, mut caller) = (self.abi(), state.clone());
        let ValueRule::Register(base @ Register(..32), size) = row.cfa else { return None };
        let from_cfa = |offset: i64| state.evaluate((number(base), size.wrapping_add(offset)));
        let saved = row.saved.iter().map(|it| (it.0, &it.1));
        for (register, rule) in saved.chain([(abi.lr?, &row.return_address)]) {
            caller.registers[usize::from(register.0)] = match *rule {
                ValueRule::Offset(offset) => state.load(from_cfa(offset)),
                ValueRule::Register(other @ Register(..32), 0) => state.get(other),
                _ => Value::Unknown,
            };
        }
        caller.registers[usize::from(abi.sp.0)] = from_cfa(0);
        Some(caller)
    }

    /// On 32-bit ARM, the instruction that returns may pop the frame too.
    fn row_at_return(self, state: &State, instruction: &Instruction) -> Option<UnwindRow> {
        let mut state = (instruction.flow == Flow::Return).then(|| state.clone())?;
        instruction.effects.iter().for_each(|&effect| state.apply(effect));
        self.row_before_return(&state)
    }

    /// The row at `pc`, past the prologue of a module that is one function. Its frame has `size` bytes,
    /// and ends in a frame record. It is that large wherever the function jumps or calls, but an
    /// epilogue may have freed it, and registers may have been pushed for a short while.
    pub fn row_in_fixed_frame(self, pc: u64, is_interrupted: bool, size: u64) -> Option<UnwindRow> {
        let (sp, mut state) = (self.abi().sp, State::at(pc));
        let is_return = |address| self.decode(address).is_some_and(|it| it.flow == Flow::Return);
        for count in 0..MAX_IN_FIXED_FRAME {
            let has_moved = state.get(sp) != Value::Initial((number(sp), 0));
            if is_interrupted && count >= LONGEST_EPILOGUE && !has_moved {
                break;
            }
            let Some(Instruction { length, flow, effects, .. }) = self.decode(state.address) else {
                break;
            };
            let next = state.address.wrapping_add(length);
            state.address = match flow {
                Flow::Return => return self.row_before_return(&state),
                Flow::Jump(target) if self.module.bytes_at(target).is_empty() => {
                    return self.row_before_return(&state);
                }
                Flow::Branch(target)
                    if target.wrapping_sub(next) <= SHORT_BRANCH && !is_return(next) =>
                {
                    target
                }
                Flow::Next | Flow::Branch(_) => next,
                Flow::Call | Flow::Jump(_) | Flow::IndirectJump | Flow::Trap => break,
            };
            effects.into_iter().for_each(|effect| state.apply(effect));
        }
        let (size, popped) = match state.get(sp) {
            Value::Initial((base, offset)) if base == number(sp) => (size as i64, offset.max(0)),
            _ => return None,
        };
        let cfa = ValueRule::Register(sp, size.checked_add(popped)?);
        Some(UnwindRow { cfa, ..UnwindRow::of_frame_record(self.isa) })
    }

    fn row_before_return(self, state: &State) -> Option<UnwindRow> {
        let (abi, sp) = (self.abi(), state.get(self.abi().sp));
        let Value::Initial((base, offset)) = sp else { return None };
        // A function has a frame while it calls another. If this one seems to have had none, the call
        // did not return, and the path has run through the next function.
        let has_frame_at_calls = base != number(abi.sp) || state.highest_call < Some(offset);
        // A walk through 32-bit ARM code tracks all registers from the start.
        let is_arm = self.isa == Isa::Arm;
        let is_tracked = is_arm || [abi.sp, abi.fp].map(number).contains(&base);
        if !has_frame_at_calls || !is_tracked || offset < 0 {
            return None;
        }
        let cfa = offset.checked_add(self.pushed_by_call())?;
        let rule = |register: Register, value: Value| match value {
            // The path may itself have saved it there, by the other pointer into the frame.
            _ if state.slots_of(register).any(|slot| slot.0 != base) => ValueRule::Undefined,
            Value::InMemory((from, slot)) if from == base => {
                ValueRule::Offset(slot.wrapping_sub(cfa))
            }
            Value::Initial((from, 0)) if from == number(register) || is_arm => {
                ValueRule::Register(Register(from.into()), 0)
            }
            _ => ValueRule::Undefined,
        };
        let return_address = match abi.lr {
            Some(lr) => rule(lr, state.get(lr)),
            None => (state.load(sp) == Value::InMemory((base, offset)))
                .then_some(ValueRule::Offset(-self.pushed_by_call()))?,
        };
        let saved =
            abi.callee_saved().map(|register| (register, rule(register, state.get(register))));
        inferred_row((base, cfa), return_address, saved)
    }

    /// The row at `pc`, from a path that leads there from the `start` of its function. A return
    /// address must be reached through its call: one that never returns has other code after it.
    pub fn row_from_start(
        self,
        start: u64,
        pc: u64,
        is_interrupted: bool,
        base: CfaBase,
    ) -> Option<UnwindRow> {
        let is_call_before_pc = |address: u64, it: &Instruction| {
            it.flow == Flow::Call && address.wrapping_add(it.length) == pc
        };
        let state =
            self.explore(State::at(start), MAX_FROM_START, |state, next| match is_interrupted {
                true => (state.address == pc).then(|| state.clone()),
                false => {
                    is_call_before_pc(state.address, next).then(|| self.after_call(state.clone()))
                }
            })?;
        self.row_after_start(&state, base)
    }

    /// The row at the first `switch` of the function at `start`. No path can be followed into its
    /// cases, but they nearly always have the same frame.
    pub fn row_at_switch(self, start: u64, base: CfaBase) -> Option<UnwindRow> {
        let sp = self.abi().sp;
        self.explore(State::at(start), MAX_FROM_START, |state, next| {
            let has_frame = state.get(sp) != Value::Initial((number(sp), 0));
            (next.flow == Flow::IndirectJump && has_frame)
                .then(|| self.row_after_start(state, base))
        })?
    }

    fn row_after_start(self, state: &State, base: CfaBase) -> Option<UnwindRow> {
        let (abi, pushed) = (self.abi(), self.pushed_by_call());
        let cfa_from = |register: Register| match state.get(register) {
            Value::Initial((from, offset)) if from == number(abi.sp) => {
                Some((number(register), pushed.checked_sub(offset)?))
            }
            _ => None,
        };
        let fp = self.frame_pointer(state.address);
        let has_record = state.slots_of(fp).any(|slot| Value::Initial(slot) == state.get(fp));
        let first = if base == CfaBase::FramePointer && has_record { fp } else { abi.sp };
        let cfa = cfa_from(first).or_else(|| cfa_from(fp))?;
        let rule = |register: Register| {
            // Another path may have changed the register, so its slot counts for as long as it has one.
            let is_popped =
                |offset| matches!(state.get(abi.sp), Value::Initial((_, sp)) if offset < sp);
            match state
                .slots_of(register)
                .find(|slot| slot.0 == number(abi.sp) && !is_popped(slot.1))
            {
                Some((_, offset)) => ValueRule::Offset(offset.wrapping_sub(pushed)),
                None if state.get(register) == Value::Initial((number(register), 0)) => {
                    ValueRule::Register(register, 0)
                }
                None => ValueRule::Undefined,
            }
        };
        let return_address = abi.lr.map_or(ValueRule::Offset(-pushed), rule);
        let saved = abi.callee_saved().map(|register| (register, rule(register)));
        inferred_row(cfa, return_address, saved)
    }
}

fn inferred_row(
    (base, offset): Operand,
    return_address: ValueRule,
    saved: impl Iterator<Item = (Register, ValueRule)>,
) -> Option<UnwindRow> {
    (!matches!(return_address, ValueRule::Undefined)).then(|| UnwindRow {
        cfa: ValueRule::Register(Register(base.into()), offset),
        return_address,
        saved: saved
            .filter(|it| !matches!(it.1, ValueRule::Register(from, _) if from == it.0))
            .collect(),
        is_signal: false,
        bytecode_address: None,
    })
}
