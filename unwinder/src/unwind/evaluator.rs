//! Following any row of an unwind table, with DWARF expressions and all registers. It takes the
//! steps that framehop cannot.

use gimli::{Encoding, EvaluationResult, Expression, Format, LittleEndian, Register, Value};
use ringtap_proto::Cut;

use super::memory::StackReader;
use crate::cfi::{UnwindRow, ValueRule};
use crate::registers::{RegisterFile, UnwindRegs, untagged};

/// The most operations that one expression may run.
const MAX_OPERATIONS: u32 = 200;

/// What is found by unwinding one frame.
pub struct Step {
    pub caller: RegisterFile,
    /// If the frame is an interpreter's: the bytecode that it was executing.
    pub bytecode_address: Option<u64>,
}

impl From<RegisterFile> for Step {
    fn from(caller: RegisterFile) -> Self {
        Self { caller, bytecode_address: None }
    }
}

pub enum StepError {
    Cut(Cut),
    UnknownRegister,
}

impl From<Cut> for StepError {
    fn from(reason: Cut) -> Self {
        Self::Cut(reason)
    }
}

impl From<gimli::Error> for StepError {
    fn from(_: gimli::Error) -> Self {
        Self::Cut(Cut::UnsupportedRule)
    }
}

/// Unwinds the frame that has the registers `callee`, by its `row`.
pub fn step(
    row: &UnwindRow,
    callee: &RegisterFile,
    stack: &mut StackReader<'_>,
) -> Result<Step, StepError> {
    let mut frame = Evaluator { callee, stack, cfa: None };
    let cfa = untagged(frame.cfa(row)?);
    let bytecode = row.bytecode_address.as_ref().map(|code| frame.expression(code));
    frame.cfa = Some(cfa);
    let pc = frame.value(&row.return_address)?;
    let bytecode_address = bytecode.transpose()?.map(untagged).filter(|&address| address != 0);

    let regs = UnwindRegs::caller(pc, cfa, callee.regs.fp);
    let mut caller =
        callee.caller_with_callee_saved(UnwindRegs { is_interrupted: row.is_signal, ..regs });
    for (register, rule) in row.saved.iter().filter(|saved| callee.tracks(saved.0)) {
        let is_needed = [callee.abi.sp, callee.abi.fp].contains(register);
        let value = match (frame.value(rule), rule) {
            // An epilogue has popped it, and compilers do not say so.
            (Err(_), &ValueRule::Offset(offset))
                if cfa.wrapping_add_signed(offset) < callee.regs.sp =>
            {
                callee.get(*register)
            }
            (Err(error @ StepError::UnknownRegister), _) if is_needed => return Err(error),
            (value, _) => value.ok(),
        };
        caller.set(*register, value);
    }
    Ok(Step { caller, bytecode_address })
}

struct Evaluator<'a, 'stack> {
    callee: &'a RegisterFile,
    stack: &'a mut StackReader<'stack>,
    /// Once it is known.
    cfa: Option<u64>,
}

impl Evaluator<'_, '_> {
    fn cfa(&mut self, row: &UnwindRow) -> Result<u64, StepError> {
        let RegisterFile { abi, regs, .. } = self.callee;
        let is_from_sp = matches!(row.cfa, ValueRule::Register(base, _) if base == abi.sp);
        if regs.is_sp_exact || !is_from_sp {
            return self.value(&row.cfa);
        }
        // A frame pointer led here, so this frame's own points at where it saved its caller's.
        match row.rule_of(abi.fp) {
            Some(&ValueRule::Offset(offset)) => Ok(regs.fp.wrapping_sub(offset as u64)),
            _ => Err(Cut::NoFramePointer.into()),
        }
    }

    fn read(&mut self, address: u64) -> Result<u64, Cut> {
        self.stack.read_word(self.callee.abi.isa, address)
    }

    fn register(&self, register: Register) -> Result<u64, StepError> {
        self.callee.get(register).ok_or(StepError::UnknownRegister)
    }

    fn value(&mut self, rule: &ValueRule) -> Result<u64, StepError> {
        let cfa = self.cfa.unwrap_or(0);
        Ok(match rule {
            ValueRule::Undefined => return Err(Cut::UnsupportedRule.into()),
            ValueRule::Offset(offset) => self.read(cfa.wrapping_add_signed(*offset))?,
            ValueRule::ValOffset(offset) => cfa.wrapping_add_signed(*offset),
            ValueRule::Register(register, offset) => {
                self.register(*register)?.wrapping_add_signed(*offset)
            }
            ValueRule::Expression(code) => {
                let address = self.expression(code)?;
                self.read(address)?
            }
            ValueRule::ValExpression(code) => self.expression(code)?,
        })
    }

    fn expression(&mut self, code: &[u8]) -> Result<u64, StepError> {
        let address_size = self.callee.abi.isa.word_size();
        let encoding = Encoding { address_size, format: Format::Dwarf32, version: 4 };
        let mut evaluation =
            Expression(gimli::EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = self.cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate()?;
        loop {
            state = match state {
                EvaluationResult::Complete => {
                    let value = evaluation.value_result().ok_or(Cut::UnsupportedRule)?;
                    return Ok(value.to_u64(self.callee.abi.isa.word_mask())?);
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))?
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = self.read(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))?
                }
                _ => return Err(Cut::UnsupportedRule.into()),
            };
        }
    }
}
