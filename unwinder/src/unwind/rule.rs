//! Deciding, once for each code address, how to get from there to the caller.

mod arm;

use foldhash::HashMap;
use gimli::UnwindContext;
use ringtap_proto::Cut;

use super::go::{GoFrame, StackSwitch};
use super::instructions::{self, CfaBase, Code};
use crate::address_space::Region;
use crate::blocking::{BlockingMode, WouldBlock};
use crate::cfi::{Fde, OrdinaryRow, OrdinaryRule, TableKind, UnwindRow, ValueRule};
use crate::isa::Isa;
use crate::module::{Content, Module};
use crate::runtime::{Fallback, RuntimeModule};

/// Past this many addresses or rows, all are forgotten.
const MAX_RULES: usize = 200_000;
const MAX_ROWS: usize = 50_000;
const RECENT_BITS: u32 = 12;
/// Start-up code that has no unwind table, as the loader's often has not, ends within this many
/// bytes of the entry point.
const ENTRY_CODE_SIZE: u64 = 96;
/// An entry that covers more than this is a function's, and no signal trampoline's.
const LONGEST_TRAMPOLINE: u64 = 64;

#[derive(Clone, Copy)]
pub enum Rule {
    /// There is no caller.
    Root,
    /// The same, and no call has led to the address: it is where a fiber ends.
    FiberRoot,
    /// framehop finds the caller, in this table of the module.
    Ordinary(TableKind, OrdinaryRule),
    /// The evaluator finds the caller, by the row with this index. That is valid until the next lookup.
    Row(u32),
    /// The same, with a row that was worked out from the instructions.
    InferredRow(u32),
    /// The address is in generated code, which mostly keeps a frame pointer.
    FramePointer,
    /// The address is in a file, and nothing shows whether its function keeps a frame pointer.
    Unknown,
    /// The function has left its caller's stack.
    OtherStack(StackSwitch),
    /// The caller cannot be found.
    Stop(Cut),
}

impl Rule {
    /// Whether it finds the caller without an unwind table.
    #[inline(always)]
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::InferredRow(_) | Self::FramePointer | Self::Unknown)
    }
}

/// A frame whose rule is wanted.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub module: &'a Module,
    pub runtime: Option<RuntimeModule>,
    /// In the module's own terms.
    pub address: u64,
    pub is_interrupted: bool,
    /// Whether the frame is known to run Thumb code.
    pub is_thumb: bool,
    /// Whether the rule may be [`Rule::Ordinary`].
    pub allows_framehop: bool,
}

impl<'a> Lookup<'a> {
    /// For a frame that is executing the instruction at `address` in `region`.
    #[inline(always)]
    pub fn new(region: &'a Region, address: u64, is_interrupted: bool) -> Self {
        let (module, runtime) = (&*region.module, region.runtime);
        let address = region.mapping.image_address(address);
        Self { module, runtime, address, is_interrupted, is_thumb: false, allows_framehop: true }
    }

    #[inline(always)]
    fn key(&self) -> (u64, u64) {
        let flags = u64::from(self.is_thumb) << 2
            | u64::from(self.is_interrupted) << 1
            | u64::from(self.allows_framehop);
        (self.module.image.id() << 3 | flags, self.address)
    }

    /// The next instruction that the frame will execute, with the Thumb bit.
    fn pc(&self) -> u64 {
        self.address.wrapping_add((!self.is_interrupted).into()) | u64::from(self.is_thumb)
    }
}

#[derive(Clone, Copy)]
struct RecentRule {
    /// The two parts of its [`Lookup::key`]. The address of an ordinary rule has 32 bits.
    image: u64,
    address: u32,
    table: TableKind,
    rule: OrdinaryRule,
}

pub struct RuleCache {
    isa: Isa,
    rules: HashMap<(u64, u64), Rule>,
    /// The ordinary rules of the latest addresses. Each has one place, which is quicker than a map.
    recent: Box<[Option<RecentRule>; 1 << RECENT_BITS]>,
    rows: Vec<UnwindRow>,
    /// By image id. framehop is always asked about the first address at which a row was seen, so a
    /// module's few distinct rows stay in its caches, and it parses each only once.
    ordinary_rows: HashMap<(u64, TableKind, OrdinaryRow), OrdinaryRule>,
    context: UnwindContext<usize>,
}

impl RuleCache {
    pub fn new(isa: Isa) -> Self {
        let (rules, rows, ordinary_rows) = Default::default();
        let recent = Box::new([None; 1 << RECENT_BITS]);
        Self { isa, rules, recent, rows, ordinary_rows, context: UnwindContext::new() }
    }

    #[inline(always)]
    pub fn get(&mut self, lookup: Lookup<'_>, mode: BlockingMode) -> Result<Rule, WouldBlock> {
        match self.rules.get(&lookup.key()) {
            Some(&rule) => Ok(rule),
            None => self.classify_and_keep(lookup, mode),
        }
    }

    /// The rule of the frame, if it is [`Rule::Ordinary`].
    #[inline(always)]
    pub fn get_ordinary(
        &mut self,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Option<(TableKind, OrdinaryRule)> {
        let key = lookup.key();
        let place = (key.1.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize;
        if let Some(recent) =
            self.recent[place].as_ref().filter(|it| (it.image, it.address.into()) == key)
        {
            return Some((recent.table, recent.rule));
        }
        let Ok(Rule::Ordinary(table, rule)) = self.get(lookup, mode) else { return None };
        self.recent[place] = Some(RecentRule { image: key.0, address: key.1 as u32, table, rule });
        Some((table, rule))
    }

    pub fn row(&self, index: u32) -> &UnwindRow {
        &self.rows[index as usize]
    }

    #[inline(never)]
    fn classify_and_keep(
        &mut self,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Result<Rule, WouldBlock> {
        // Without any bytes, all addresses have the same rule. There may be millions of them.
        if matches!(lookup.module.content, Content::Generated(None) | Content::Foreign) {
            return self.fallback(lookup, mode);
        }
        if self.rules.len() >= MAX_RULES
            || self.rows.len().max(self.ordinary_rows.len()) >= MAX_ROWS
        {
            self.rules.clear();
            self.rows.clear();
            self.ordinary_rows.clear();
        }
        let rule = self.classify(lookup, mode)?;
        let is_ordinary = matches!(rule, Rule::Ordinary(..));
        // A sample may interrupt any instruction, so most of those never come again.
        if !(is_ordinary && lookup.is_interrupted) {
            self.rules.insert(lookup.key(), rule);
        }
        if lookup.allows_framehop && !is_ordinary {
            self.rules.insert(Lookup { allows_framehop: false, ..lookup }.key(), rule);
        }
        Ok(rule)
    }

    /// Tries the sources of a rule, starting with the most trusted and the cheapest.
    fn classify(&mut self, lookup: Lookup<'_>, mode: BlockingMode) -> Result<Rule, WouldBlock> {
        let Lookup { module, address, is_interrupted, .. } = lookup;
        let (isa, pc, code) = (self.isa, lookup.pc(), self.code(module));
        match module.elf() {
            Some(elf) if elf.isa != Some(isa) => return Ok(Rule::Stop(Cut::Process32Bit)),
            None if !module.is_generated() => return Ok(Rule::Stop(Cut::ImageUnreadable)),
            _ if isa == Isa::Arm => return self.classify_arm(lookup, mode),
            Some(_) => {}
            None => {
                let signal = instructions::signal_frame(isa, module, pc, is_interrupted);
                let rule =
                    signal.map(|row| self.add(row)).or_else(|| self.rule_from_return(lookup));
                return Ok(rule.unwrap_or(Rule::FramePointer));
            }
        }

        let fde = module.fde(TableKind::EhFrame, address, mode)?;
        // The address before a signal trampoline may belong to any function. But a look at the code
        // costs a page fault, so it is spared where the table leaves no doubt.
        let is_in_function = fde.as_ref().map(Fde::range).is_some_and(|range| {
            range.contains(&pc) && range.end - range.start > LONGEST_TRAMPOLINE
        });
        if !is_in_function && let Some(row) = instructions::signal_frame(isa, module, pc, false) {
            return Ok(self.add(row));
        }
        if let Some(fde) = fde {
            return Ok(self.rule_in(&fde, lookup));
        }
        match GoFrame::at(code, address, is_interrupted) {
            Some(GoFrame::Root) => return Ok(Rule::Root),
            Some(GoFrame::Row(row)) => return Ok(self.add(row)),
            Some(GoFrame::Switched(switch)) => return Ok(Rule::OtherStack(switch)),
            None => {}
        }
        if let Some(fde) = module.fde(TableKind::DebugFrame, address, mode)? {
            return Ok(self.rule_in(&fde, lookup));
        }
        let signal = instructions::signal_frame(isa, module, pc, is_interrupted);
        if signal.is_none() && self.is_at_entry_point(lookup) {
            return Ok(Rule::Root);
        }
        if let Some(row) = signal.or_else(|| code.row_in_plt(pc).filter(|_| is_interrupted)) {
            return Ok(self.add(row));
        }
        match module.fde(TableKind::SeparateDebugFrame, address, mode)? {
            Some(fde) => Ok(self.rule_in(&fde, lookup)),
            None => self.fallback(lookup, mode),
        }
    }

    fn rule_in(&mut self, fde: &Fde<'_>, lookup: Lookup<'_>) -> Rule {
        let Lookup { module, address, .. } = lookup;
        if self.isa == Isa::X86_64
            && lookup.is_interrupted
            && fde.is_empty()
            && let Some(row) = instructions::bionic_memmove(module, fde.range().start, address)
        {
            return self.add(row);
        }
        if let Some(row) = self.correction_of(fde, lookup) {
            return Rule::InferredRow(self.keep(row));
        }
        let ordinary = match self.isa.is_32_bit() {
            true => None,
            false => fde.ordinary_row(self.isa.arch(), address, &mut self.context),
        };
        // With frame pointers, OCaml's tables leave out the `pop rbp` before each `ret`.
        if self.isa == Isa::X86_64
            && lookup.is_interrupted
            && ordinary.is_some_and(OrdinaryRow::has_one_word)
            && module.bytes_at(address).starts_with(&[0xc3])
        {
            return self.add(UnwindRow::of_plain_frame(self.isa, 0));
        }
        // A call seldom ends its function, or comes before the function has a frame.
        let is_unlike_call =
            !fde.range().contains(&lookup.pc()) || ordinary.is_some_and(OrdinaryRow::is_frameless);
        if is_unlike_call && self.starts_fiber(lookup) {
            return Rule::FiberRoot;
        }
        if lookup.allows_framehop
            && let Ok(short_address) = u32::try_from(address)
            && let Some(row) = ordinary
        {
            let key = (module.image.id(), fde.table.kind, row);
            let rule = self.ordinary_rows.entry(key).or_insert_with(|| row.at(short_address));
            return Rule::Ordinary(fde.table.kind, *rule);
        }
        match fde.row(address, &mut self.context) {
            Ok(Some(row)) => {
                let runtime = lookup.runtime.map(|it| it.runtime);
                let bytecode_address = runtime.and_then(|it| it.bytecode_address(&row));
                self.add(UnwindRow { bytecode_address, ..row })
            }
            Ok(None) => Rule::Root,
            Err(_) => Rule::Stop(Cut::UnsupportedRule),
        }
    }

    /// glibc's string functions for 32-bit x86 push registers without a word in their tables. This
    /// is the row from a path to a return, if that makes no call and contradicts the table.
    fn correction_of(&mut self, fde: &Fde<'_>, lookup: Lookup<'_>) -> Option<UnwindRow> {
        if self.isa != Isa::X86 || !lookup.is_interrupted || lookup.runtime.is_some() {
            return None;
        }
        let frame_size = |row: &UnwindRow| match (&row.cfa, &row.return_address) {
            (&ValueRule::Register(gimli::X86::ESP, size), ValueRule::Offset(-4)) => Some(size),
            _ => None,
        };
        let claimed = frame_size(&fde.row(lookup.address, &mut self.context).ok()??)?;
        let row = self.code(lookup.module).row_from_next_call(lookup.pc(), |_| None)?;
        (frame_size(&row)? != claimed).then_some(row)
    }

    /// For an address that no table describes.
    fn fallback(&mut self, lookup: Lookup<'_>, mode: BlockingMode) -> Result<Rule, WouldBlock> {
        let is_elf = lookup.module.elf().is_some();
        let address = (is_elf && lookup.is_interrupted).then_some(lookup.address);
        let fallback = match lookup.runtime {
            Some(it) => it.runtime.fallback(it.role, lookup.module, address, mode)?,
            None => Fallback::Native,
        };
        Ok(match fallback {
            Fallback::Native if is_elf => self.rule_from_instructions(lookup, mode)?,
            Fallback::Native | Fallback::FramePointer => Rule::FramePointer,
            Fallback::Frameless => self.add(UnwindRow::of_plain_frame(self.isa, 0)),
            Fallback::Stop => Rule::Stop(Cut::NoFramePointer),
        })
    }

    fn rule_from_instructions(
        &mut self,
        lookup: Lookup<'_>,
        mode: BlockingMode,
    ) -> Result<Rule, WouldBlock> {
        let (code, pc) = (self.code(lookup.module), lookup.pc());
        if !lookup.is_interrupted && code.starts_thread(pc) {
            return Ok(Rule::Root);
        } else if self.starts_fiber(lookup) {
            return Ok(Rule::FiberRoot);
        }
        // A path to a return may pass a call that never returns, and end in another frame's epilogue.
        // That misleads only about the stack pointer.
        let from_return = code.row_from_return(pc, lookup.is_interrupted);
        let fp = code.frame_pointer(pc);
        let start_of_symbol = || {
            let range = lookup.module.symbol_range(lookup.address, mode)?;
            Ok(range.map(|it| it.start | u64::from(lookup.is_thumb)))
        };
        let from_start =
            |start| code.row_from_start(start, pc, lookup.is_interrupted, CfaBase::FramePointer);
        let row = match from_return {
            Some(row) if matches!(row.cfa, ValueRule::Register(base, _) if base == fp) => {
                // That path loses a register that it stores on its way, but the prologue has saved it.
                let has_lost_any = row.saved.iter().any(|it| it.1 == ValueRule::Undefined);
                let start = if has_lost_any { start_of_symbol()? } else { None };
                start.and_then(from_start).filter(|it| it.cfa == row.cfa).or(Some(row))
            }
            _ => match start_of_symbol()? {
                Some(start) => from_start(start)
                    .or(from_return)
                    .or_else(|| code.row_at_switch(start, CfaBase::FramePointer)),
                // Each function that makes a call there has a prologue that can be recognised.
                None if self.isa == Isa::Arm && !lookup.is_interrupted => {
                    code.row_from_prologue(pc, false).or(from_return)
                }
                None => from_return.or_else(|| code.row_from_prologue(pc, lookup.is_interrupted)),
            },
        };
        Ok(row.map_or(Rule::Unknown, |row| Rule::InferredRow(self.keep(row))))
    }

    fn rule_from_return(&mut self, lookup: Lookup<'_>) -> Option<Rule> {
        let code = self.code(lookup.module);
        let row = code.row_from_return(lookup.pc(), lookup.is_interrupted)?;
        Some(Rule::InferredRow(self.keep(row)))
    }

    fn code<'a>(&self, module: &'a Module) -> Code<'a> {
        Code { isa: self.isa, module }
    }

    /// The vdso of 32-bit x86 has an entry point too, but that is called for each system call.
    fn is_at_entry_point(&self, lookup: Lookup<'_>) -> bool {
        let (code, entry) = (self.code(lookup.module), lookup.module.elf().and_then(|it| it.entry));
        entry.is_some_and(|entry| lookup.address.wrapping_sub(entry) < ENTRY_CODE_SIZE)
            && !lookup.module.image.path.starts_with("[vdso")
            && code.row_from_return(lookup.pc(), lookup.is_interrupted).is_none()
    }

    fn starts_fiber(&self, lookup: Lookup<'_>) -> bool {
        let code = self.code(lookup.module);
        !lookup.is_interrupted && lookup.runtime.is_none() && code.starts_fiber(lookup.pc())
    }

    fn add(&mut self, row: UnwindRow) -> Rule {
        Rule::Row(self.keep(row))
    }

    fn keep(&mut self, row: UnwindRow) -> u32 {
        self.rows.push(row);
        self.rows.len() as u32 - 1
    }
}
