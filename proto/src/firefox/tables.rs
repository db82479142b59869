//! Builds stacks from the stack, frame and function tables of a profile. Each thread has its own
//! tables, until version 60 of the processed format shares them across the file.

use std::sync::Arc;

use foldhash::HashMap;

use super::json::{Column, Json};
use super::libraries::{self, Libraries, LibraryList};
use crate::decode_limits::DecodeBudget;
use crate::{Frame, Line, ReadError, Shared, Stack, Synthesizer};

/// The state that is shared while all the tables of one file are read.
#[derive(Default)]
pub struct ReadContext {
    pub synthesizer: Synthesizer,
    pub libraries: Libraries,
    pub budget: DecodeBudget,
}

/// The columns that stacks are built from. A column that the file lacks is empty.
pub struct Tables<'a> {
    strings: &'a Json,
    prefix: Column<'a>,
    prefix_offset: Column<'a>,
    frame: Column<'a>,
    category: Column<'a>,
    /// Only the Gecko format has this column. Of the columns below, it has only `line`.
    location: Column<'a>,
    line: Column<'a>,
    address: Column<'a>,
    inline_depth: Column<'a>,
    library: Column<'a>,
    function: Column<'a>,
    function_name: Column<'a>,
    function_file: Column<'a>,
    function_source: Column<'a>,
    function_resource: Column<'a>,
    resource_library: Column<'a>,
    source_file: Column<'a>,
    /// The stacks built so far, by their row in the stack table.
    stacks: HashMap<usize, Shared<Stack>>,
    /// The frames built so far, by their rows in the frame table (innermost first) and by whether
    /// the address is a return address.
    frames: HashMap<(Vec<usize>, bool), Shared<Frame>>,
}

fn damaged(cause: String) -> ReadError {
    ReadError::Invalid(format!("{cause}; try another copy of it"))
}

fn hex_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

impl<'a> Tables<'a> {
    /// `owner` is the object that holds the tables: a thread, or `shared` itself.
    pub fn new(owner: &'a Json, shared: &'a Json) -> Self {
        let [stacks, frames, functions] =
            ["stackTable", "frameTable", "funcTable"].map(|it| owner.get(it));
        Self {
            strings: owner
                .get("stringArray")
                .or(owner.get("stringTable"))
                .or(shared.get("stringArray")),
            prefix: stacks.column("prefix"),
            prefix_offset: stacks.column("prefixOffset"),
            frame: stacks.column("frame"),
            category: frames.column("category"),
            location: frames.column("location"),
            line: frames.column("line"),
            address: frames.column("address"),
            inline_depth: frames.column("inlineDepth"),
            library: frames.column("lib"),
            function: frames.column("func"),
            function_name: functions.column("name"),
            function_file: functions.column("fileName"),
            function_source: functions.column("source"),
            function_resource: functions.column("resource"),
            resource_library: owner.get("resourceTable").column("lib"),
            source_file: shared.get("sources").column("filename"),
            stacks: HashMap::default(),
            frames: HashMap::default(),
        }
    }

    /// The string in `cell`, which holds either the text or an index into the string table.
    pub fn string(&self, cell: &'a Json) -> &'a str {
        self.strings.at(cell.index()).or(cell).text()
    }

    /// The category of a stack's innermost frame.
    pub fn category(&self, stack: usize) -> Option<usize> {
        self.category.at(self.frame.at(stack).index()).index()
    }

    /// Follows a stack's prefixes, and returns its rows in the frame table, leaf first.
    fn walk(&self, stack: usize) -> Result<Vec<usize>, ReadError> {
        let (mut rows, mut next) = (Vec::new(), Some(stack));
        while let Some(stack) = next {
            let row = self.frame.at(stack).index();
            rows.push(row.ok_or_else(|| damaged(format!("it lacks stack {stack}")))?);
            next = match self.prefix_offset.at(stack).index() {
                Some(offset) => stack.checked_sub(offset).filter(|_| offset > 0),
                None => self.prefix.at(stack).index(),
            };
            if next.is_some_and(|prefix| prefix >= stack) {
                return Err(damaged(format!("stack {stack} comes before its prefix")));
            }
        }
        Ok(rows)
    }

    pub fn stack(
        &mut self,
        index: usize,
        list: &LibraryList,
        context: &mut ReadContext,
    ) -> Result<Shared<Stack>, ReadError> {
        if let Some(known) = self.stacks.get(&index) {
            return Ok(known.clone());
        }
        let (rows, is_gecko) = (self.walk(index)?, self.location.len() > 0);
        context.budget.spend(2 * size_of_val(&rows[..]))?;
        let depth = self.inline_depth;
        let (mut frames, mut key) = (Vec::new(), (Vec::new(), false));
        for group in rows.split_inclusive(|&row| depth.at(row).index().unwrap_or(0) == 0) {
            group.clone_into(&mut key.0);
            key.1 = is_gecko && !frames.is_empty();
            if let Some(known) = self.frames.get(&key) {
                frames.push(known.clone());
                continue;
            }
            let frame = if is_gecko {
                self.gecko_frame(group[0], key.1, list, context)?
            } else {
                self.processed_frame(group, list, context)?
            };
            frames.push(self.frames.entry(key.clone()).or_insert(frame).clone());
        }
        Ok(self.stacks.entry(index).or_insert(context.synthesizer.stack(&frames)).clone())
    }

    fn name(
        &self,
        cell: &'a Json,
        row: usize,
        budget: &mut DecodeBudget,
    ) -> Result<&'a str, ReadError> {
        let Json::Text(name) = self.strings.at(cell.index()) else {
            return Err(damaged(format!("it lacks frame {row}, or its name")));
        };
        budget.spend(name.len()).map(|()| &**name)
    }

    fn line_number(&self, row: usize) -> Option<u32> {
        self.line.at(row).unsigned()?.try_into().ok()
    }

    /// Builds a frame of the processed format. `group` has the rows of the inlined functions, and
    /// then the row of the function that they were inlined into.
    fn processed_frame(
        &self,
        group: &[usize],
        list: &LibraryList,
        context: &mut ReadContext,
    ) -> Result<Shared<Frame>, ReadError> {
        let (mut lines, mut library, mut address) = (Vec::new(), None, None);
        for &row in group {
            let function = self.function.at(row).index();
            let name = self.name(self.function_name.at(function), row, &mut context.budget)?;
            let source = self.source_file.at(self.function_source.at(function).index());
            let file = self.string(self.function_file.at(function).or(source));
            context.budget.spend(file.len() + size_of::<Line>())?;
            let number = self.line_number(row).unwrap_or(0);
            lines.push(Line { function: name.into(), file: file.into(), number });
            let resource = self.function_resource.at(function).index();
            let index = self.library.at(row).or(self.resource_library.at(resource)).index();
            (library, address) =
                (index.and_then(|it| list.mappings.get(it)), self.address.at(row).unsigned());
        }
        let name = lines.last().map_or_else(Arc::default, |it| Arc::clone(&it.function));
        if matches!(&lines[..], [only] if only.file.is_empty()) {
            lines.clear();
        }
        Ok(match (library, address) {
            (Some(mapping), Some(address)) => {
                let name = hex_address(&name).is_none().then(|| name.to_string());
                libraries::frame(mapping, address, name, lines.into())
            }
            _ => {
                let path = library.map_or(Synthesizer::NO_LIBRARY, |it| &it.image.path);
                context.synthesizer.frame_with_lines(path, &name, &lines)
            }
        })
    }

    /// Builds a frame of the Gecko format from its location string. That is `0x1234`,
    /// `name (in library) + 12`, simpleperf's `file[+1234] (in library)`, `name (url:line:column)`
    /// or a plain label.
    fn gecko_frame(
        &self,
        row: usize,
        is_return_address: bool,
        list: &LibraryList,
        context: &mut ReadContext,
    ) -> Result<Shared<Frame>, ReadError> {
        let location = self.name(self.location.at(row), row, &mut context.budget)?;
        if let Some(address) = hex_address(location) {
            let address = address.saturating_sub(is_return_address.into());
            return Ok(match list.find(address) {
                Some((mapping, relative)) => libraries::frame(mapping, relative, None, [].into()),
                None => Shared::new(Frame::new(address, None, None)),
            });
        }
        let in_library = |(name, rest): (&'a str, &'a str)| Some((name, rest.rsplit_once(')')?.0));
        if let Some((name, path)) = location.rsplit_once(" (in ").and_then(in_library) {
            let offset = name.strip_suffix(']').and_then(|it| it.rsplit_once("[+"));
            return Ok(match offset.and_then(|it| u64::from_str_radix(it.1, 16).ok()) {
                Some(offset) => {
                    let mapping = context.libraries.named(path, Vec::new());
                    libraries::frame(&mapping, offset, None, [].into())
                }
                None => context.synthesizer.frame(path, name),
            });
        }
        let (name, lines) = parse_script_location(location).map_or(
            (location, Vec::new()),
            |(name, file, first)| {
                let number = self.line_number(row).unwrap_or(first);
                (name, vec![Line { function: name.into(), file: file.into(), number }])
            },
        );
        Ok(context.synthesizer.frame_with_lines(Synthesizer::NO_LIBRARY, name, &lines))
    }
}

/// Parses the name, URL and line from `name (url:line:column)[source]`. The column and the source
/// may be missing.
fn parse_script_location(location: &str) -> Option<(&str, &str, u32)> {
    fn numbered(text: &str) -> Option<(&str, u32)> {
        text.rsplit_once(':').and_then(|(rest, number)| Some((rest, number.parse().ok()?)))
    }
    let (name, place) = location.rsplit_once(')')?.0.rsplit_once(" (")?;
    let last = numbered(place)?;
    let (file, line) = numbered(last.0).unwrap_or(last);
    Some((name, file, line))
}
