//! Working out the row of an unwind table from the instructions themselves.
//!
//! The instructions are followed without being run. Each value is known, if at all, in terms of the
//! registers at the first instruction. A path to a return shows where the return address is now, and
//! so does a path from the function's start.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashSet;
use gimli::Register;
use ringtap_proto::Arch;

use super::effect::{Effect, Flow, Instruction, Operand, RegisterNumber};
use super::{arm64, x86_64};
use crate::cfi::{UnwindRow, ValueRule};
use crate::module::Module;
use crate::registers::Abi;

/// How many instructions are followed on all paths together: to a return, from a function's start, and
/// through a function that only passes a call on.
const MAX_TO_RETURN: usize = 1000;
const MAX_FROM_START: usize = 10_000;
const MAX_TO_TAIL_CALL: usize = 32;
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
}

impl State {
    fn at(address: u64) -> Self {
        let registers = std::array::from_fn(|number| Value::Initial((number as u8, 0)));
        Self { address, registers, stores: Vec::new(), highest_call: None }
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

/// The code of one module.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub arch: Arch,
    pub module: &'a Module,
}

impl Code<'_> {
    fn abi(self) -> &'static Abi {
        Abi::of(self.arch)
    }

    /// How many bytes a call pushes.
    fn pushed_by_call(self) -> i64 {
        if self.abi().lr.is_some() { 0 } else { 8 }
    }

    fn decode(self, address: u64) -> Option<Instruction> {
        match self.arch {
            Arch::X86_64 => x86_64::decode(self.module.bytes_at(address), address),
            Arch::Arm64 => arm64::decode(self.module, address),
        }
    }

    /// Shows `visit` the state before each instruction that `start` leads to, until it has a result.
    /// Paths with fewer calls come first, because a call that never returns leads into other code.
    fn explore<T>(
        self,
        start: State,
        limit: usize,
        mut visit: impl FnMut(&State, Flow) -> Option<T>,
    ) -> Option<T> {
        let (mut paths, mut visited) = (VecDeque::from([start]), HashSet::default());
        while let Some(mut state) = paths.pop_front() {
            while visited.len() < limit && visited.insert(state.address) {
                let trap = Instruction { length: 0, flow: Flow::Trap, effects: Vec::new() };
                let Instruction { length, flow, effects } =
                    self.decode(state.address).unwrap_or(trap);
                if let Some(result) = visit(&state, flow) {
                    return Some(result);
                }
                effects.into_iter().for_each(|effect| state.apply(effect));
                state.address = state.address.wrapping_add(length);
                match flow {
                    Flow::Next => {}
                    Flow::Jump(target) => state.address = target,
                    Flow::Branch(address) => paths.push_front(State { address, ..state.clone() }),
                    Flow::Call => {
                        paths.push_back(self.after_call(state));
                        break;
                    }
                    Flow::IndirectJump | Flow::Return | Flow::Trap => break,
                }
            }
        }
        None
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
        state
    }

    /// Whether the code at `start` is in `function`, or soon jumps there.
    pub fn leads_into(self, start: u64, function: Range<u64>) -> bool {
        let is_inside = |state: &State, _| function.contains(&state.address).then_some(());
        self.explore(State::at(start), MAX_TO_TAIL_CALL, is_inside).is_some()
    }

    /// The row at `pc`, from a path that leads on to a return.
    pub fn row_from_return(self, pc: u64, is_interrupted: bool) -> Option<UnwindRow> {
        let start = if is_interrupted { State::at(pc) } else { self.after_call(State::at(pc)) };
        self.explore(start, MAX_TO_RETURN, |state, flow| {
            (flow == Flow::Return).then(|| self.row_before_return(state))?
        })
    }

    fn row_before_return(self, state: &State) -> Option<UnwindRow> {
        let (abi, sp) = (self.abi(), state.get(self.abi().sp));
        let Value::Initial((base, offset)) = sp else { return None };
        // A function has a frame while it calls another. If this one seems to have had none, the call
        // did not return, and the path has run through the next function.
        let has_frame_at_calls = base != number(abi.sp) || state.highest_call < Some(offset);
        if !has_frame_at_calls || ![abi.sp, abi.fp].map(number).contains(&base) || offset < 0 {
            return None;
        }
        let cfa = offset.checked_add(self.pushed_by_call())?;
        let rule = |register: Register, value: Value| match value {
            // The path may itself have saved it there, by the other pointer into the frame.
            _ if state.slots_of(register).any(|slot| slot.0 != base) => ValueRule::Undefined,
            Value::InMemory((from, slot)) if from == base => {
                ValueRule::Offset(slot.wrapping_sub(cfa))
            }
            Value::Initial((own, 0)) if own == number(register) => ValueRule::Register(register, 0),
            _ => ValueRule::Undefined,
        };
        let return_address = match abi.lr {
            Some(lr) => rule(lr, state.get(lr)),
            None => (state.load(sp) == Value::InMemory((base, offset)))
                .then_some(ValueRule::Offset(-8))?,
        };
        let saved =
            abi.callee_saved().map(|register| (register, rule(register, state.get(register))));
        inferred_row((base, cfa), return_address, saved)
    }

    /// The row at `pc`, from a path that leads there from the `start` of its function. If `start` is
    /// only a guess, the path must be direct. Otherwise `pc` may be in a case of a `switch`.
    pub fn row_from_start(self, start: u64, pc: u64, is_guess: bool) -> Option<UnwindRow> {
        let (sp, mut at_switch) = (self.abi().sp, None);
        let at_pc = self.explore(State::at(start), MAX_FROM_START, |state, flow| {
            let has_frame = state.get(sp) != Value::Initial((number(sp), 0));
            if flow == Flow::IndirectJump && has_frame && !is_guess && at_switch.is_none() {
                at_switch = Some(state.clone());
            }
            (state.address == pc).then(|| state.clone())
        });
        self.row_after_start(&at_pc.or(at_switch)?)
    }

    fn row_after_start(self, state: &State) -> Option<UnwindRow> {
        let (abi, pushed) = (self.abi(), self.pushed_by_call());
        let cfa_from = |register: Register| match state.get(register) {
            Value::Initial((base, offset)) if base == number(abi.sp) => {
                Some((number(register), pushed.checked_sub(offset)?))
            }
            _ => None,
        };
        let rule = |register: Register| {
            let slot = state.slots_of(register).find(|slot| slot.0 == number(abi.sp));
            match slot {
                _ if state.get(register) == Value::Initial((number(register), 0)) => {
                    ValueRule::Register(register, 0)
                }
                Some((_, offset)) => ValueRule::Offset(offset.wrapping_sub(pushed)),
                None => ValueRule::Undefined,
            }
        };
        let return_address = abi.lr.map_or(ValueRule::Offset(-8), rule);
        let saved = abi.callee_saved().map(|register| (register, rule(register)));
        inferred_row(cfa_from(abi.sp).or_else(|| cfa_from(abi.fp))?, return_address, saved)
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
        saved: saved.filter(|saved| !matches!(saved.1, ValueRule::Register(..))).collect(),
        is_signal: false,
        bytecode_address: None,
    })
}
