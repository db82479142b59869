//! Deciding, once for each code address, how to get from there to the caller.

use foldhash::HashMap;
use gimli::{RegisterRule, UnwindContext};
use ringtap_proto::{Arch, Cut};

use super::fast;
use super::table::TableKind;
use super::walker::{Patience, WouldWait};
use crate::image::{Code, Content};

/// Past this many addresses, all are forgotten.
const MAX_RULES: usize = 200_000;
/// Start-up code that has no unwind table, as the loader's often has not, ends within this many
/// bytes of the entry point.
const ENTRY_CODE_SIZE: u64 = 96;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// There is no caller.
    Root,
    /// framehop can follow this table's rule.
    Fast(TableKind),
    /// No table covers the address.
    FramePointer,
    /// The caller cannot be found.
    Stop(Cut),
}

pub struct Rules {
    arch: Arch,
    /// By image id and image address.
    known: HashMap<(u64, u64), Rule>,
    context: UnwindContext<usize>,
}

impl Rules {
    pub fn new(arch: Arch) -> Self {
        Self { arch, known: HashMap::default(), context: UnwindContext::new() }
    }

    pub fn get(
        &mut self,
        code: &Code,
        address: u64,
        patience: Patience,
    ) -> Result<Rule, WouldWait> {
        match self.known.get(&(code.image.id(), address)) {
            Some(&rule) => Ok(rule),
            None => self.learn(code, address, patience),
        }
    }

    #[cold]
    fn learn(&mut self, code: &Code, address: u64, patience: Patience) -> Result<Rule, WouldWait> {
        let rule = self.classify(code, address, patience)?;
        if self.known.len() >= MAX_RULES {
            self.known.clear();
        }
        self.known.insert((code.image.id(), address), rule);
        Ok(rule)
    }

    fn classify(
        &mut self,
        code: &Code,
        address: u64,
        patience: Patience,
    ) -> Result<Rule, WouldWait> {
        if matches!(code.content, Content::Generated) {
            return Ok(Rule::FramePointer);
        }
        let Some(elf) = code.elf() else { return Ok(Rule::Stop(Cut::ImageUnreadable)) };
        if elf.arch != Some(self.arch) {
            return Ok(Rule::Stop(Cut::Process32Bit));
        }
        let Some((table, fde)) = code.tables.find(elf, address, patience)? else {
            let at_entry = elf.entry.is_some_and(|it| address.wrapping_sub(it) < ENTRY_CODE_SIZE);
            return Ok(if at_entry { Rule::Root } else { Rule::FramePointer });
        };
        let Ok(row) = table.row(&fde, address, &mut self.context) else {
            return Ok(Rule::Stop(Cut::UnsupportedRule));
        };
        if row.register(fde.cie().return_address_register()) == Some(RegisterRule::Undefined) {
            return Ok(Rule::Root);
        }
        let is_fast = table.fast.is_some()
            && address < u32::MAX.into()
            && !fde.is_signal_trampoline()
            && fast::can_follow(self.arch, row);
        Ok(if is_fast { Rule::Fast(table.kind) } else { Rule::Stop(Cut::UnsupportedRule) })
    }
}
