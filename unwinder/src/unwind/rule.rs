//! Deciding, once for each code address, how to get from there to the caller.

use foldhash::HashMap;
use gimli::{RegisterRule, UnwindContext};
use ringtap_proto::{Arch, ArtPart, Cut};

use super::instructions;
use super::recipe::Recipe;
use super::registers::Position;
use super::shortcut::Shortcut;
use super::table::{Entry, TableKind};
use super::walker::{Patience, WouldWait};
use crate::address_space::Region;
use crate::image::{Code, Content, GoFrame};
use crate::names::functions;

/// Past this many addresses or recipes, all are forgotten.
const MAX_RULES: usize = 200_000;
const MAX_RECIPES: usize = 50_000;
/// Start-up code that has no unwind table, as the loader's often has not, ends within this many
/// bytes of the entry point.
const ENTRY_CODE_SIZE: u64 = 96;

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// There is no caller.
    Root,
    /// Three registers lead to the caller.
    Fast(Shortcut),
    /// The recipe with this number leads to the caller. It stands until the next question.
    Exact(u32),
    /// Nothing is known of the address.
    FramePointer,
    /// The function has left its caller's stack, and only the frame pointer leads back.
    OtherStack,
    /// The caller cannot be found.
    Stop(Cut),
}

/// Asks for the rule of one frame.
#[derive(Clone, Copy)]
pub struct Question {
    /// In the image's own terms.
    address: u64,
    is_interrupted: bool,
    /// Whether [`Rule::Fast`] will not do.
    is_exact: bool,
}

impl Question {
    pub fn new(region: &Region, at: &Position, is_exact: bool) -> Self {
        let address = region.mapping.image_address(at.address());
        Self { address, is_interrupted: at.is_interrupted, is_exact: is_exact || !at.is_sp_exact }
    }

    /// For a table that has the addresses that the code runs at.
    pub fn absolute(at: &Position) -> Self {
        Self { address: at.address(), is_interrupted: at.is_interrupted, is_exact: true }
    }

    fn key(&self, code: &Code) -> (u64, u64) {
        (
            code.image.id() << 2 | u64::from(self.is_interrupted) << 1 | u64::from(self.is_exact),
            self.address,
        )
    }
}

pub struct Rules {
    arch: Arch,
    known: HashMap<(u64, u64), Rule>,
    recipes: Vec<Recipe>,
    context: UnwindContext<usize>,
}

impl Rules {
    pub fn new(arch: Arch) -> Self {
        Self { arch, known: HashMap::default(), recipes: Vec::new(), context: UnwindContext::new() }
    }

    #[inline(always)]
    pub fn get(
        &mut self,
        code: &Code,
        question: Question,
        patience: Patience,
    ) -> Result<Rule, WouldWait> {
        match self.known.get(&question.key(code)) {
            Some(&rule) => Ok(rule),
            None if matches!(code.content, Content::Generated(None) | Content::Foreign) => {
                Ok(last_resort(code))
            }
            None => self.learn(code, question, patience),
        }
    }

    pub fn recipe(&self, number: u32) -> &Recipe {
        &self.recipes[number as usize]
    }

    pub fn is_signal(&self, rule: Rule) -> bool {
        matches!(rule, Rule::Exact(number) if self.recipe(number).is_signal)
    }

    #[cold]
    fn learn(
        &mut self,
        code: &Code,
        question: Question,
        patience: Patience,
    ) -> Result<Rule, WouldWait> {
        if self.known.len() >= MAX_RULES || self.recipes.len() >= MAX_RECIPES {
            self.known.clear();
            self.recipes.clear();
        }
        let rule = self.classify(code, question, patience)?;
        self.known.insert(question.key(code), rule);
        Ok(rule)
    }

    fn keep(&mut self, recipe: Recipe, question: Question) -> Rule {
        if let Some(shortcut) = Shortcut::of(self.arch, &recipe).filter(|_| !question.is_exact) {
            return Rule::Fast(shortcut);
        }
        self.recipes.push(recipe);
        Rule::Exact(self.recipes.len() as u32 - 1)
    }

    /// The sources, from the most trusted and the cheapest.
    fn classify(
        &mut self,
        code: &Code,
        question: Question,
        patience: Patience,
    ) -> Result<Rule, WouldWait> {
        let (arch, Question { address, is_interrupted, .. }) = (self.arch, question);
        let pc = address.wrapping_add((!is_interrupted).into());
        let from_instructions = || {
            instructions::signal_frame(arch, code, pc, is_interrupted)
                .or_else(|| instructions::frame_edge(arch, code, pc, is_interrupted))
        };
        let elf = match code.elf() {
            Some(elf) if elf.arch == Some(arch) => elf,
            Some(_) => return Ok(Rule::Stop(Cut::Process32Bit)),
            None if code.is_generated() => {
                return Ok(
                    from_instructions().map_or(Rule::FramePointer, |it| self.keep(it, question))
                );
            }
            None => return Ok(Rule::Stop(Cut::ImageUnreadable)),
        };
        let entry = code.tables.find(code, TableKind::Eh, address, patience)?;
        // The address before a trampoline may belong to any function. But a look at the code
        // costs a page fault, so it is spared where the table leaves no doubt.
        if !entry.as_ref().is_some_and(|it| it.is_long_and_has(pc))
            && let Some(recipe) = instructions::signal_frame(arch, code, pc, false)
        {
            return Ok(self.keep(recipe, question));
        }
        if let Some(entry) = entry {
            let is_suspect = arch == Arch::X86_64 && is_interrupted && entry.has_no_rules();
            let mended = is_suspect.then(|| instructions::bionic_memmove(code, entry.start(), pc));
            return Ok(match mended.flatten() {
                Some(recipe) => self.keep(recipe, question),
                None => self.read(&entry, question),
            });
        }
        match code.go().and_then(|table| table.frame(address)) {
            Some(GoFrame::Root) => return Ok(Rule::Root),
            Some(GoFrame::SwitchesStack) => {
                let edge = is_interrupted.then(from_instructions).flatten();
                return Ok(edge.map_or(Rule::OtherStack, |it| self.keep(it, question)));
            }
            Some(GoFrame::Size(size)) => {
                return Ok(self.keep(Recipe::of_go_frame(arch, size), question));
            }
            None => {}
        }
        if let Some(entry) = code.tables.find(code, TableKind::Debug, address, patience)? {
            return Ok(self.read(&entry, question));
        }
        if elf.entry.is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_CODE_SIZE) {
            return Ok(Rule::Root);
        }
        if let Some(recipe) = from_instructions() {
            return Ok(self.keep(recipe, question));
        }
        if let Some(entry) = code.tables.find(code, TableKind::Separate, address, patience)? {
            return Ok(self.read(&entry, question));
        }
        if is_interrupted && is_thunk(code, address, patience)? {
            return Ok(self.keep(Recipe::of_plain_frame(arch, 0), question));
        }
        Ok(last_resort(code))
    }

    fn read(&mut self, entry: &Entry<'_>, question: Question) -> Rule {
        let is_root = |rule: Option<RegisterRule<usize>>| rule == Some(RegisterRule::Undefined);
        match entry.row(question.address, &mut self.context) {
            Ok(row) if is_root(row.register(entry.return_column())) => Rule::Root,
            Ok(row) => {
                let recipe = entry.recipe(row);
                self.keep(recipe, question)
            }
            Err(_) => Rule::Stop(Cut::UnsupportedRule),
        }
    }
}

/// dex2oat's thunks, and the trampolines of a boot image, have names but no unwind entries. They
/// only jump on, so the return address is where the call left it.
fn is_thunk(code: &Code, address: u64, patience: Patience) -> Result<bool, WouldWait> {
    let is_thunks = |name: String| {
        let is_method = name.contains('.');
        !is_method && ["Thunk", "Trampoline", "Bridge"].iter().any(|kind| name.contains(kind))
    };
    match (code.art_part, patience) {
        (Some(ArtPart::Oat), Patience::None) => Err(WouldWait),
        (Some(ArtPart::Oat), Patience::Wait) => {
            let name = functions::find(code, address).and_then(|(_, name)| name());
            Ok(name.is_some_and(is_thunks))
        }
        _ => Ok(false),
    }
}

/// ART's compiler keeps anything in the frame pointer's register.
fn last_resort(code: &Code) -> Rule {
    match code.art_part {
        Some(ArtPart::Jit | ArtPart::Oat) => Rule::Stop(Cut::NoFramePointer),
        _ => Rule::FramePointer,
    }
}
