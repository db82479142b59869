//! The exact stepper. It follows any rule, and carries every register that it can.

use bytes::Bytes;
use gimli::{
    CfaRule, Encoding, EvaluationResult, Expression, Format, LittleEndian, Register, RegisterRule,
    UnwindExpression, UnwindTableRow, Value,
};
use ringtap_proto::{Arch, Cut};

use super::memory::{Memory, untagged};
use super::registers::{Abi, Position, Registers};

/// The most operations that one expression may run.
const MAX_OPERATIONS: u32 = 200;

/// ART starts an expression by pushing and dropping "DEX1", to say that it gives a dex instruction.
const DEX_MARK: &[u8] = b"\x0cDEX1\x13";

const DW_OP_BREGX: u8 = gimli::DW_OP_bregx.0;

/// How to get from one code address to its caller: a row of an unwind table, or the like of one.
pub struct Recipe {
    pub cfa: Source,
    pub return_address: Source,
    pub saved: Vec<(Register, Source)>,
    /// Whether the "caller" was interrupted, and may be on another stack.
    pub is_signal: bool,
    /// For one of ART's interpreters: an expression for the instruction that it is at.
    pub dex_pc: Option<Bytes>,
}

/// Where a value comes from. Offsets count from the canonical frame address.
#[derive(Clone)]
pub enum Source {
    Unknown,
    At(i64),
    Offset(i64),
    /// A register of the callee, plus a number.
    Register(Register, i64),
    AtExpression(Bytes),
    Expression(Bytes),
}

/// Why a step failed.
pub enum Stuck {
    Cut(Cut),
    /// It needs a register that is not known.
    Lacking,
}

impl From<Cut> for Stuck {
    fn from(reason: Cut) -> Self {
        Self::Cut(reason)
    }
}

impl From<gimli::Error> for Stuck {
    fn from(_: gimli::Error) -> Self {
        Self::Cut(Cut::UnsupportedRule)
    }
}

impl Recipe {
    /// The rules of `row`, whose expressions lie in `section`.
    pub fn of_row(
        row: &UnwindTableRow<usize>,
        return_column: Register,
        is_signal: bool,
        section: &Bytes,
    ) -> Self {
        let bytes = |it: &UnwindExpression<usize>| {
            let code = section.get(it.offset..).and_then(|rest| rest.get(..it.length));
            section.slice_ref(code.unwrap_or_default())
        };
        let source = |register: Register, rule: &RegisterRule<usize>| match rule {
            RegisterRule::SameValue => Source::Register(register, 0),
            RegisterRule::Offset(offset) => Source::At(*offset),
            RegisterRule::ValOffset(offset) => Source::Offset(*offset),
            RegisterRule::Register(other) => Source::Register(*other, 0),
            RegisterRule::Expression(expression) => Source::AtExpression(bytes(expression)),
            RegisterRule::ValExpression(expression) => Source::Expression(bytes(expression)),
            _ => Source::Unknown,
        };
        // An interpreter's epilogue gives the register with the dex instruction back to its caller,
        // and the expression stays in force.
        let is_callers = |code: &[u8]| match code[DEX_MARK.len()..] {
            [DW_OP_BREGX, number, ..] => row.register(Register(number.into())).is_none(),
            _ => false,
        };
        let dex_pc = row.registers().find_map(|(_, rule)| match rule {
            RegisterRule::ValExpression(it) => {
                Some(bytes(it)).filter(|it| it.starts_with(DEX_MARK) && !is_callers(it))
            }
            _ => None,
        });
        let saved =
            row.registers().filter(|(register, _)| *register != return_column && register.0 < 32);
        Self {
            cfa: match row.cfa() {
                CfaRule::RegisterAndOffset { register, offset } => {
                    Source::Register(*register, *offset)
                }
                CfaRule::Expression(expression) => Source::Expression(bytes(expression)),
            },
            return_address: source(
                return_column,
                &row.register(return_column).unwrap_or(RegisterRule::SameValue),
            ),
            saved: saved.map(|(register, rule)| (*register, source(*register, rule))).collect(),
            is_signal,
            dex_pc,
        }
    }

    /// For a function that has `size` bytes on the stack, and has left its return address where
    /// the call put it.
    pub fn of_plain_frame(arch: Arch, size: i64) -> Self {
        let abi = Abi::of(arch);
        let (pushed, return_address) =
            abi.lr.map_or((8, Source::At(-8)), |lr| (0, Source::Register(lr, 0)));
        Self {
            cfa: Source::Register(abi.sp, size + pushed),
            return_address,
            saved: Vec::new(),
            is_signal: false,
            dex_pc: None,
        }
    }

    /// For a function of Go's with a frame of `size` bytes.
    pub fn of_go_frame(arch: Arch, size: i64) -> Self {
        let mut recipe = Self::of_plain_frame(arch, size);
        if size > 0 && arch == Arch::Arm64 {
            recipe.return_address = Source::At(-size);
        }
        let fp_slot = if arch == Arch::Arm64 { -size - 8 } else { -16 };
        recipe.saved.extend((size > 0).then_some((Abi::of(arch).fp, Source::At(fp_slot))));
        recipe
    }

    /// Moves `registers` to the caller. Gives the dex instruction that the frame was interpreting.
    pub fn step(
        &self,
        registers: &mut Registers,
        memory: &Memory<'_>,
    ) -> Result<Option<u64>, Stuck> {
        let callee = Frame { registers: registers.clone(), memory };
        let cfa = untagged(self.cfa(&callee)?);
        let pc = callee.value(&self.return_address, Some(cfa))?;
        let dex_pc = self.dex_pc.as_ref().map(|code| callee.evaluate(code, None)).transpose()?;
        let caller = Position::caller(pc, cfa, callee.registers.at.fp);
        registers.return_to(Position { is_interrupted: self.is_signal, ..caller });
        for (register, source) in &self.saved {
            let value = match (callee.value(source, Some(cfa)), source) {
                // An epilogue has popped it, and compilers do not say so.
                (Err(_), &Source::At(offset))
                    if cfa.wrapping_add_signed(offset) < callee.registers.at.sp =>
                {
                    callee.registers.get(*register)
                }
                (Err(Stuck::Lacking), _)
                    if [registers.abi.sp, registers.abi.fp].contains(register) =>
                {
                    return Err(Stuck::Lacking);
                }
                (value, _) => value.ok(),
            };
            registers.set(*register, value);
        }
        Ok(dex_pc.map(untagged).filter(|&address| address != 0))
    }

    fn cfa(&self, callee: &Frame<'_>) -> Result<u64, Stuck> {
        let Registers { abi, at, .. } = callee.registers;
        if at.is_sp_exact || !matches!(self.cfa, Source::Register(base, _) if base == abi.sp) {
            return callee.value(&self.cfa, None);
        }
        // A frame pointer led here, so this frame's own points at where it saved its caller's.
        match self.saved.iter().find(|saved| saved.0 == abi.fp) {
            Some(&(_, Source::At(offset))) => Ok(at.fp.wrapping_sub(offset as u64)),
            _ => Err(Cut::NoFramePointer.into()),
        }
    }
}

struct Frame<'a> {
    registers: Registers,
    memory: &'a Memory<'a>,
}

impl Frame<'_> {
    fn register(&self, register: Register) -> Result<u64, Stuck> {
        self.registers.get(register).ok_or(Stuck::Lacking)
    }

    fn value(&self, source: &Source, cfa: Option<u64>) -> Result<u64, Stuck> {
        let from_cfa = |offset: i64| cfa.unwrap_or(0).wrapping_add_signed(offset);
        Ok(match source {
            Source::Unknown => return Err(Cut::UnsupportedRule.into()),
            Source::At(offset) => self.memory.read(from_cfa(*offset))?,
            Source::Offset(offset) => from_cfa(*offset),
            Source::Register(register, offset) => {
                self.register(*register)?.wrapping_add_signed(*offset)
            }
            Source::AtExpression(code) => self.memory.read(self.evaluate(code, cfa)?)?,
            Source::Expression(code) => self.evaluate(code, cfa)?,
        })
    }

    fn evaluate(&self, code: &[u8], cfa: Option<u64>) -> Result<u64, Stuck> {
        let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
        let mut evaluation =
            Expression(gimli::EndianSlice::new(code, LittleEndian)).evaluation(encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
        let mut need = evaluation.evaluate()?;
        loop {
            need = match need {
                EvaluationResult::Complete => {
                    return Ok(evaluation
                        .value_result()
                        .ok_or(Cut::UnsupportedRule)?
                        .to_u64(u64::MAX)?);
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))?
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = self.memory.read(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))?
                }
                _ => return Err(Cut::UnsupportedRule.into()),
            };
        }
    }
}
