//! The rules of 32-bit ARM's code.
//!
//! Its tables are right at calls. Elsewhere `.ARM.exidx` is not, and nor are clang's DWARF tables,
//! which leave out epilogues. So an interrupted function is followed on to its next call, or to its
//! return, and only there is a table used.

use gimli::UnwindContext;
use ringtap_proto::Cut;

use super::{Lookup, Rule, RuleCache};
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{Fde, TableKind, UnwindRow, ValueRule, exidx_row};
use crate::module::Module;
use crate::runtime::Role;
use crate::unwind::instructions::{self, arm};

impl RuleCache {
    pub(super) fn classify_arm(
        &mut self,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Result<Rule, WouldBlock> {
        let Lookup { module, address, is_interrupted, .. } = lookup;
        let signal = instructions::signal_frame(self.isa, module, lookup.pc(), is_interrupted);
        if let Some(row) = signal {
            return Ok(self.add(row));
        }
        // Any of the tables may have the row for a later call.
        for kind in TableKind::ALL {
            module.fde(kind, address, mode)?;
        }
        match module.any_fde(address) {
            fde if is_interrupted => self.rule_of_interrupted(fde, lookup, mode),
            Some(fde) => Ok(self.rule_in(&fde, lookup)),
            None if self.starts_fiber(lookup) => Ok(Rule::FiberRoot),
            None => match row_at_call(module, address) {
                Some(row) => Ok(self.add(row)),
                None => self.rule_without_table(lookup, mode),
            },
        }
    }

    fn rule_of_interrupted(
        &mut self,
        fde: Option<Fde<'_>>,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Result<Rule, WouldBlock> {
        let Lookup { module, address, .. } = lookup;
        // A runtime's compiler describes each instruction, and so does whoever writes an expression.
        let is_exact = |fde: &Fde<'_>| {
            lookup.runtime.is_some_and(|it| it.role != Role::Library)
                || !matches!(fde.row(address, &mut UnwindContext::new()), Ok(Some(row)) if row.is_plain())
        };
        let is_thumb = match fde.as_ref().is_some_and(is_exact) {
            true => None,
            false => is_thumb(module, address, mode)?,
        };
        let lookup = is_thumb.map(|is_thumb| Lookup { is_thumb, ..lookup }).ok_or(lookup);
        if let Ok(lookup) = lookup {
            if arm::depends_on_flags(module, lookup.pc()) {
                return Ok(Rule::Stop(Cut::UnsupportedRule));
            }
            let row_at = |address| row_at_call(module, address);
            if let Some(row) = self.code(module).row_from_next_call(lookup.pc(), row_at) {
                let is_in_body = row_at(address).is_some_and(|it| {
                    (&it.cfa, &it.return_address) == (&row.cfa, &row.return_address)
                });
                return Ok(if is_in_body {
                    self.add(row)
                } else {
                    Rule::InferredRow(self.keep(row))
                });
            }
        }
        Ok(match (fde, lookup) {
            (Some(fde), Ok(lookup) | Err(lookup)) => self.rule_in(&fde, lookup),
            (None, Ok(lookup)) => self.rule_without_table(lookup, mode)?,
            (None, Err(_)) => Rule::Stop(Cut::NoFramePointer),
        })
    }

    fn rule_without_table(
        &mut self,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Result<Rule, WouldBlock> {
        if self.is_at_entry_point(lookup) {
            return Ok(Rule::Root);
        }
        let rule = self.fallback(lookup, mode)?;
        // A function that never makes a frame has no prologue for its entry to be wrong in.
        let entry = lookup.module.elf().and_then(|elf| exidx_row(elf, lookup.address));
        Ok(match (rule, entry) {
            (Rule::Unknown, Some(row)) if lookup.is_interrupted && is_frameless(&row) => {
                Rule::InferredRow(self.keep(row))
            }
            _ => rule,
        })
    }
}

fn is_frameless(row: &UnwindRow) -> bool {
    matches!(row.cfa, ValueRule::Register(gimli::Arm::SP, 0))
}

/// The row for a call at `address`. One that has not saved the return address cannot be right:
/// assemblers make such entries for functions that describe nothing.
fn row_at_call(module: &Module, address: u64) -> Option<UnwindRow> {
    let row = match module.any_fde(address) {
        Some(fde) => fde.row(address, &mut UnwindContext::new()).ok()??,
        None => exidx_row(module.elf()?, address)?,
    };
    matches!(row.return_address, ValueRule::Offset(_)).then_some(row)
}

/// Whether there is Thumb code at `address`, if that can be told. A sample lacks the status register.
fn is_thumb(module: &Module, address: u64, mode: BlockingMode) -> Result<Option<bool>, WouldBlock> {
    if !address.is_multiple_of(4) {
        return Ok(Some(true));
    }
    let by_symbol = module.is_thumb_function(address, mode)?;
    Ok(by_symbol.or_else(|| arm::looks_like_thumb(module, address)))
}
