//! A row of an unwind table, in a form that outlives the table and that we can make ourselves.

use gimli::{CfaRule, Register, RegisterRule, UnwindExpression, UnwindTableRow};

use crate::isa::Isa;
use crate::registers::Abi;

/// How to get from one code address to the registers of its caller.
pub struct UnwindRow {
    /// The canonical frame address, which is the caller's stack pointer.
    pub cfa: ValueRule,
    pub return_address: ValueRule,
    /// The other registers that the frame has saved.
    pub saved: Vec<(Register, ValueRule)>,
    /// Whether this is a signal frame. Its "caller" was interrupted, and may be on another stack.
    pub is_signal: bool,
    /// In an interpreter: an expression for the address of the bytecode that it is executing.
    pub bytecode_address: Option<Box<[u8]>>,
}

/// Where a value comes from. The names are those of gimli's `RegisterRule`.
#[derive(PartialEq)]
pub enum ValueRule {
    Undefined,
    /// It is stored at this offset from the CFA.
    Offset(i64),
    /// It is the CFA plus this offset.
    ValOffset(i64),
    /// It is a register of the callee, plus a number.
    Register(Register, i64),
    /// It is stored at the address that this DWARF expression gives.
    Expression(Box<[u8]>),
    /// It is what this DWARF expression gives.
    ValExpression(Box<[u8]>),
}

impl UnwindRow {
    /// A copy of `row`, whose expressions lie in `section`.
    pub(super) fn copy_of(
        row: &UnwindTableRow<usize>,
        return_column: Register,
        is_signal: bool,
        section: &[u8],
    ) -> Self {
        let code = |expression: &UnwindExpression<usize>| {
            let rest = section.get(expression.offset..).unwrap_or_default();
            Box::from(rest.get(..expression.length).unwrap_or_default())
        };
        let value_rule = |register: Register, rule: &RegisterRule<usize>| match rule {
            RegisterRule::SameValue => ValueRule::Register(register, 0),
            RegisterRule::Offset(offset) => ValueRule::Offset(*offset),
            RegisterRule::ValOffset(offset) => ValueRule::ValOffset(*offset),
            RegisterRule::Register(other) => ValueRule::Register(*other, 0),
            RegisterRule::Expression(expression) => ValueRule::Expression(code(expression)),
            RegisterRule::ValExpression(expression) => ValueRule::ValExpression(code(expression)),
            _ => ValueRule::Undefined,
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                ValueRule::Register(*register, *offset)
            }
            CfaRule::Expression(expression) => ValueRule::ValExpression(code(expression)),
        };
        let return_rule = row.register(return_column).unwrap_or(RegisterRule::SameValue);
        let saved = row.registers().filter(|it| it.0 != return_column && it.0.0 < 32);
        Self {
            cfa,
            return_address: value_rule(return_column, &return_rule),
            saved: saved.map(|(register, rule)| (*register, value_rule(*register, rule))).collect(),
            is_signal,
            bytecode_address: None,
        }
    }

    /// For a function that has `size` bytes on the stack, has saved no register, and has left its
    /// return address where the call put it.
    pub fn of_plain_frame(isa: impl Into<Isa>, size: i64) -> Self {
        let abi = Abi::of(isa);
        let word = i64::from(abi.isa.word_size());
        let (pushed_by_call, return_address) = match abi.lr {
            Some(lr) => (0, ValueRule::Register(lr, 0)),
            None => (word, ValueRule::Offset(-word)),
        };
        Self {
            cfa: ValueRule::Register(abi.sp, size + pushed_by_call),
            return_address,
            saved: Vec::new(),
            is_signal: false,
            bytecode_address: None,
        }
    }

    /// For a function whose frame pointer points at a frame record. That is the caller's frame
    /// pointer and then the return address. 32-bit ARM's compilers agree on no such record.
    pub fn of_frame_record(isa: impl Into<Isa>) -> Self {
        let &Abi { isa, fp, .. } = Abi::of(isa);
        let word = i64::from(isa.word_size());
        Self {
            cfa: ValueRule::Register(fp, 2 * word),
            return_address: ValueRule::Offset(-word),
            saved: vec![(fp, ValueRule::Offset(-2 * word))],
            ..Self::of_plain_frame(isa, 0)
        }
    }

    /// Whether it has no expression, and is no signal frame.
    pub fn is_plain(&self) -> bool {
        let saved = self.saved.iter().map(|it| &it.1);
        let mut rules = saved.chain([&self.cfa, &self.return_address]);
        !self.is_signal
            && !rules.any(|it| matches!(it, ValueRule::Expression(_) | ValueRule::ValExpression(_)))
    }

    /// The rule for `register`, if the frame has saved it.
    pub fn rule_of(&self, register: Register) -> Option<&ValueRule> {
        self.saved.iter().find(|it| it.0 == register).map(|it| &it.1)
    }
}
