//! Source lines and inlined functions from DWARF. A unit is parsed when an address first needs it.

mod entries;
mod mapped_reader;
mod qualified_name;
mod sections;
mod split;

use std::sync::Arc;

use addr2line::{Context, Frame, LookupContinuation, LookupResult};
use foldhash::HashMap;
use ringtap_proto::Line;

use self::entries::Units;
use self::mapped_reader::MappedReader;
use self::qualified_name::{may_lack_scope, qualified_name};
use self::sections::Sections;
pub use self::split::SplitDwarf;
use super::resolved::{Interner, MAX_LINES};
use crate::elf::Elf;

struct State<'a> {
    context: Context<MappedReader<'a>>,
    units: Units<'a>,
}

self_cell::self_cell!(
    struct Parsed {
        owner: Sections,
        #[not_covariant]
        dependent: State,
    }
);

pub struct Dwarf {
    parsed: Parsed,
    names: Interner,
    paths: Interner,
    /// By [`entries::id`]. `None` if the entry's plain name is all that there is.
    qualified_names: HashMap<u64, Option<Arc<str>>>,
}

impl Dwarf {
    /// `supplement` holds what dwz has moved out of `elf`. `None` if the DWARF is damaged.
    pub fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let parsed = Parsed::try_new(Sections::default(), |sections| {
            let mut dwarf = sections.load(elf, |id| Some(id.name())).ok_or(())?;
            dwarf.sup =
                supplement.and_then(|it| sections.load(it, |id| Some(id.name()))).map(Arc::new);
            Ok::<_, ()>(State {
                context: Context::from_dwarf(dwarf).map_err(drop)?,
                units: Units::default(),
            })
        });
        let (names, paths, qualified_names) = Default::default();
        Some(Self { parsed: parsed.ok()?, names, paths, qualified_names })
    }

    /// Innermost first. The last function's name is empty if there is only a line table.
    pub fn lines(&mut self, address: u64, split: &mut SplitDwarf) -> Vec<Line> {
        let Self { parsed, names, paths, qualified_names } = self;
        let mut lines = Vec::new();
        parsed.with_dependent_mut(|sections, State { context, units }| {
            let mut lookup = context.find_frames(address);
            let mut frames = loop {
                lookup = match lookup {
                    LookupResult::Load { load, continuation } => {
                        continuation.resume(split.load(&load, sections).map(Arc::new))
                    }
                    LookupResult::Output(Ok(frames)) => break frames,
                    LookupResult::Output(Err(_)) => return,
                };
            };
            while let Ok(Some(Frame { dw_die_offset, function, location })) = frames.next() {
                let qualified = function.as_ref().filter(|it| may_lack_scope(it)).and_then(|it| {
                    let unit = context.find_dwarf_and_unit(address).skip_all_loads()?;
                    let offset = dw_die_offset?;
                    let make = || Some(qualified_name(units, unit, offset, it.language)?.into());
                    qualified_names
                        .entry(entries::id(&unit.header, offset))
                        .or_insert_with(make)
                        .clone()
                });
                let plain = || names.name(function.map_or(&[], |it| it.name.bytes()));
                let (file, number) = location.map_or((None, None), |it| (it.file, it.line));
                lines.push(Line {
                    function: qualified.unwrap_or_else(plain),
                    file: paths.path(file.unwrap_or_default().as_bytes()),
                    number: number.unwrap_or(0),
                });
            }
        });
        lines.split_off(lines.len().saturating_sub(MAX_LINES))
    }

    /// The row of the line table that covers `address`: where it starts, its file and its line.
    pub fn row(&self, address: u64) -> Option<(u64, String, u32)> {
        self.parsed.with_dependent(|_, State { context, .. }| {
            let mut rows = context.find_location_range(address, address.checked_add(1)?).ok()?;
            let (start, _, location) = rows.next()?;
            Some((start, location.file?.to_owned(), location.line?))
        })
    }
}
