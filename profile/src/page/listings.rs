//! The instructions and the source text of the heaviest functions.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtap_proto::{Frame, Header, Shared};
use ringtap_unwinder::SymbolOptions;

use super::PageOptions;
use super::stack_tree::StackTree;
use super::tables::{Location, Map, Tables};
use crate::listing::{Disassembly, Instruction, SourceFiles};

/// This many symbols are listed for their self time, and as many for their total.
const MAX_SYMBOLS: usize = 250;
const MAX_INSTRUCTIONS: usize = 100_000;
const MAX_LINES: usize = 50_000;
const OMITTED_ASSEMBLY: &str =
    "the recording had no time or memory to spare; convert a .pftrace instead";

/// The machine code of one symbol.
pub struct Code {
    pub frame: Shared<Frame>,
    /// Several functions of a library may share a name.
    parts: Vec<Disassembly>,
    /// Why a part is missing, if one is.
    pub error: Option<String>,
}

impl Code {
    /// `frames` is not empty. Each that no earlier part has gets a part, until that fails.
    fn new(
        frames: &[&Shared<Frame>],
        mut disassemble: impl FnMut(&Frame) -> Result<Disassembly, String>,
    ) -> Self {
        let mut code = Self { frame: frames[0].clone(), parts: Vec::new(), error: None };
        for frame in frames {
            if code.index_of(frame).is_some() {
                continue;
            }
            match disassemble(frame) {
                Ok(part) => code.parts.push(part),
                Err(error) => code.error = Some(error),
            }
            if code.index_of(frame).is_none() {
                break;
            }
        }
        code
    }

    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.parts.iter().flat_map(|it| &it.instructions)
    }

    /// Among [`Self::instructions`].
    fn index_of(&self, frame: &Frame) -> Option<usize> {
        let mut before = 0;
        self.parts.iter().find_map(|part| {
            let found = part.index_of(frame).map(|it| before + it);
            before += part.instructions.len();
            found
        })
    }
}

/// What the page holds of one source file.
#[derive(Default)]
pub struct Excerpts {
    pub lines: BTreeMap<u32, String>,
    pub note: String,
}

#[derive(Default)]
pub struct Listings {
    /// By index in [`Tables::code`], heaviest first.
    pub code: Map<u32, Code>,
    /// By path, if source was asked for.
    pub sources: Option<HashMap<String, Excerpts>>,
}

impl Listings {
    pub fn new(
        tables: &Tables,
        header: &Header,
        symbols: &SymbolOptions,
        options: &PageOptions,
    ) -> Self {
        let mut room = MAX_INSTRUCTIONS;
        let mut disassemble = |frame: &Frame| match options.omits_assembly {
            true => Err(OMITTED_ASSEMBLY.to_owned()),
            false => disassemble(frame, symbols, room).inspect(|it| room -= it.instructions.len()),
        };
        let heaviest = heaviest_code(tables).into_iter();
        let code =
            heaviest.map(|(at, frames)| (at, Code::new(&frames, &mut disassemble))).collect();
        let sources =
            options.source_files.as_ref().map(|it| excerpts(tables, &code, it, header, symbols));
        Self { code, sources }
    }

    /// Turns addresses into the instructions of listings, and forgets the others. If the tree still
    /// has more than `max_paths`, the code that is not listed loses its lines too.
    pub fn apply(&self, tables: &mut Tables, max_paths: usize) {
        relocate(tables, |location, frame| match self.code.get_full(&location.code) {
            None => Location { code: 0, address: 0, ..location },
            Some((index, _, code)) => {
                let instruction = frame.and_then(|it| code.index_of(it));
                let address = instruction.unwrap_or(MAX_INSTRUCTIONS) as u64;
                Location { code: index as u32 + 1, address, ..location }
            }
        });
        let is_unlisted_line = |it: &Location| it.code == 0 && it.line != 0;
        if tables.stacks.len() > max_paths && tables.locations.keys().any(is_unlisted_line) {
            relocate(tables, |it, _| if it.code == 0 { Location { line: 0, ..it } } else { it });
            tables.dropped.lines = true;
        }
    }
}

fn relocate(tables: &mut Tables, change: impl Fn(Location, Option<&Frame>) -> Location) {
    let old = std::mem::take(&mut tables.locations);
    let changed = old.iter().map(|(&location, frame)| change(location, frame.as_deref()));
    let locations: Vec<_> = changed.map(|it| tables.locations.insert_full(it, None).0).collect();
    let (mut stacks, mut moved) = (StackTree::default(), vec![StackTree::ROOT]);
    for (_, parent, location) in tables.stacks.nodes() {
        moved.push(stacks.child(moved[parent], locations[location as usize] as u32));
    }
    tables.replace_stacks(stacks, &moved);
}

/// Indexes in [`Tables::code`], each with its frames.
fn heaviest_code(tables: &Tables) -> Map<u32, Vec<&Shared<Frame>>> {
    let shares = tables.shares();
    let totals = tables.stacks.totals(shares.clone());
    let mut weights = vec![[0.0; 2]; tables.code.len()];
    for (node, parent, location) in tables.stacks.nodes() {
        let code = tables.location(location).code;
        let is_call = code != tables.location(tables.stacks.location(parent as u32)).code;
        weights[code as usize][0] += shares[node];
        weights[code as usize][1] += if is_call { totals[node] } else { 0.0 };
    }
    let mut frames = Map::<u32, Vec<_>>::default();
    for (location, frame) in tables.locations.iter().filter(|it| it.0.code != 0) {
        frame.iter().for_each(|it| frames.entry(location.code).or_default().push(it));
    }
    let ranked = |by: usize| {
        let mut all: Vec<_> = frames.keys().copied().collect();
        all.sort_by(|&a, &b| weights[b as usize][by].total_cmp(&weights[a as usize][by]));
        all.into_iter().take(MAX_SYMBOLS).map(|code| (code, frames[&code].clone()))
    };
    ranked(0).chain(ranked(1)).collect()
}

fn disassemble(frame: &Frame, symbols: &SymbolOptions, room: usize) -> Result<Disassembly, String> {
    let no_room = || "the page has no room for it; `ringtap report --annotate NAME --asm` shows it";
    // Few instructions have more than eight bytes, so this spares the work on those that cannot fit.
    if frame.function.as_ref().is_some_and(|it| it.size / 8 > room as u64) {
        return Err(no_room().to_owned());
    }
    let disassembly = Disassembly::of(frame, symbols).map_err(|error| format!("{error:#}"))?;
    Some(disassembly).filter(|it| it.instructions.len() <= room).ok_or_else(|| no_room().to_owned())
}

/// The lines around those that were sampled in `code`, and those that its instructions come from.
fn excerpts(
    tables: &Tables,
    code: &Map<u32, Code>,
    source_files: &SourceFiles,
    header: &Header,
    symbols: &SymbolOptions,
) -> HashMap<String, Excerpts> {
    // By the rank of the code, the path, and the function if the lines were sampled.
    let mut wanted = BTreeMap::<(usize, &str, Option<u32>), Vec<u32>>::new();
    for it in tables.locations.keys().filter(|it| it.file != 0) {
        let Some(rank) = code.get_index_of(&it.code) else { continue };
        let path = &*tables.files[it.file as usize];
        wanted.entry((rank, path, Some(it.function))).or_default().push(it.line);
    }
    for (rank, code) in code.values().enumerate() {
        let lines = code.instructions().filter_map(|it| it.lines.first());
        for line in lines.filter(|it| !it.file.is_empty()) {
            wanted.entry((rank, &line.file, None)).or_default().push(line.number);
        }
    }

    let (mut sources, mut room) = (HashMap::<_, Excerpts>::default(), MAX_LINES);
    for ((rank, path, function), mut numbers) in wanted {
        let Excerpts { lines, note } = sources.entry(path.to_owned()).or_default();
        let image = code[rank].frame.mapping.as_ref().map(|it| &*it.image);
        let file = match source_files.find(path, image, header, symbols) {
            Ok(file) => file,
            Err(error) => {
                *note = format!("{error:#}");
                continue;
            }
        };
        if file.is_newer {
            *note = format!("{path} is newer than the program, so its lines may have moved");
        }
        if function.is_some() {
            numbers = file.excerpt(numbers).into_iter().flatten().collect();
        }
        for (number, text) in numbers.into_iter().filter_map(|it| Some((it, file.line(it)?))) {
            if room == 0 {
                *note = format!("the page has no room for more of {path}");
            } else if lines.insert(number, text.to_owned()).is_none() {
                room -= 1;
            }
        }
    }
    sources
}
