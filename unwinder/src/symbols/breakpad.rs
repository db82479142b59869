//! Breakpad's symbol files. The lines of a function are parsed when an address first needs them.
//!
//! Records that make no sense are passed over, as are kinds that we do not know.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;
use ringtap_proto::Line;

use super::resolved::{Interner, MAX_LINES, Resolved};
use crate::elf::hex;
use crate::text::copy_text;

/// For an ELF file, that is its build id read as a GUID. A Mach-O file's UUID stays as it is.
pub fn debug_ids(build_id: &[u8]) -> Vec<String> {
    let mut guid = build_id.to_vec();
    guid.resize(16, 0);
    [0..4, 4..6, 6..8].into_iter().for_each(|field| guid[field].reverse());
    let uuid = (build_id.len() == 16 && build_id != guid).then_some(build_id);
    [&guid[..]].into_iter().chain(uuid).map(|id| hex(id).to_uppercase() + "0").collect()
}

/// The debug id of the file that starts with these bytes.
pub fn module_id(start: &[u8]) -> Option<String> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let mut fields = Fields(text.strip_prefix(b"MODULE ")?);
    let id = fields.nth(2).filter(|it| it.len() <= 64)?;
    Some(copy_text(id).to_uppercase())
}

#[derive(Default)]
pub struct Breakpad {
    files: HashMap<u64, Bytes>,
    origins: HashMap<u64, Bytes>,
    /// These three are in the order of their addresses.
    functions: Vec<Function>,
    publics: Vec<(u64, Bytes)>,
    /// Where any function is known to start. A PUBLIC record has no size, and ends at the next.
    starts: Vec<u64>,
    names: Interner,
    paths: Interner,
}

struct Function {
    range: Range<u64>,
    name: Bytes,
    /// All that follows its FUNC record.
    rest: Bytes,
    rows: Option<Vec<Row>>,
}

/// A line record, or one range of an INLINE record.
struct Row {
    /// 0 for a line record, and from 1 for calls that were inlined, outermost first.
    level: u64,
    range: Range<u64>,
    file: u64,
    line: u64,
    origin: u64,
}

impl Breakpad {
    pub fn parse(text: &Bytes) -> Self {
        let (mut symbols, mut offset) = (Self::default(), 0);
        for record in text.split_inclusive(|&byte| byte == b'\n') {
            offset += record.len();
            // Without its line feed, it may have been cut anywhere.
            if record.ends_with(b"\n") {
                symbols.add(Fields(record), text, offset);
            }
        }
        symbols.functions.retain(|function| !function.range.is_empty());
        symbols.functions.sort_by_key(|function| function.range.start);
        // Without a size, it would run on past the end of the function that it is another name for.
        let functions = &symbols.functions;
        let is_alias = |start| functions.binary_search_by_key(&start, |it| it.range.start).is_ok();
        symbols.publics.retain(|public| !is_alias(public.0));
        symbols.publics.sort_by_key(|public| public.0);
        symbols.starts.sort_unstable();
        symbols
    }

    fn add(&mut self, mut fields: Fields<'_>, text: &Bytes, end: usize) -> Option<()> {
        match fields.next()? {
            b"FILE" => _ = self.files.insert(fields.number(10)?, fields.name(text)?),
            b"INLINE_ORIGIN" => _ = self.origins.insert(fields.number(10)?, fields.name(text)?),
            b"FUNC" => {
                fields.skip_word(b"m ");
                let (range, _parameters) = (fields.range()?, fields.number(16)?);
                self.starts.push(range.start);
                let (name, rest) = (fields.name(text)?, text.slice(end..));
                self.functions.push(Function { range, name, rest, rows: None });
            }
            b"PUBLIC" => {
                fields.skip_word(b"m ");
                let (start, _parameters) = (fields.number(16)?, fields.number(16)?);
                self.starts.push(start);
                self.publics.push((start, fields.name(text)?));
            }
            b"STACK" if fields.skip_word(b"CFI INIT ") => self.starts.push(fields.number(16)?),
            _ => {}
        }
        Some(())
    }

    pub fn has_lines(&self) -> bool {
        !self.files.is_empty()
    }

    /// From its first function to its last.
    pub fn code(&self) -> Range<u64> {
        let end = self.functions.last().map(|it| it.range.end);
        let end = end.max(self.starts.last().map(|start| start.saturating_add(1)));
        self.starts.first().copied().unwrap_or(0)..end.unwrap_or(0)
    }

    /// `address` is a distance from the image's base.
    pub fn find(&mut self, address: u64, wants_lines: bool) -> Resolved {
        let before = self.functions.partition_point(|it| it.range.start <= address);
        let function = self.functions[..before].last_mut().filter(|it| address < it.range.end);
        let Some(function) = function else { return self.public(address).unwrap_or_default() };
        let name = self.names.name(&function.name);
        let mut resolved =
            Resolved { function: Some((function.range.clone(), name.clone())), lines: Vec::new() };
        if !wants_lines {
            return resolved;
        }
        let rows = function.rows.get_or_insert_with(|| rows(&function.rest));
        let at_level = |level: u64| {
            let before = rows.partition_point(|it| (it.level, it.range.start) <= (level, address));
            rows[..before].last().filter(|it| it.level == level && address < it.range.end)
        };
        // An INLINE record has the callee's name, and the caller's line.
        let calls: Vec<_> = (1..MAX_LINES as u64).map_while(at_level).collect();
        let callees = calls.iter().map(|call| self.origins.get(&call.origin));
        let callees = callees.map(|it| self.names.name(it.map_or(&[], |it| it)));
        let places = calls.iter().copied().map(Some).chain([at_level(0)]);
        let lines = [name].into_iter().chain(callees).zip(places).map(|(function, row)| Line {
            function,
            file: self.paths.path(row.and_then(|it| self.files.get(&it.file)).map_or(&[], |it| it)),
            number: row.and_then(|it| it.line.try_into().ok()).unwrap_or(0),
        });
        resolved.lines = lines.collect();
        resolved.lines.reverse();
        resolved
    }

    fn public(&mut self, address: u64) -> Option<Resolved> {
        let before = self.publics.partition_point(|it| it.0 <= address);
        let (start, name) = self.publics[..before].last()?;
        let next = self.starts.get(self.starts.partition_point(|it| it <= start));
        let range = *start..next.copied().unwrap_or(address.saturating_add(1));
        let function = range.contains(&address).then(|| (range, self.names.name(name)));
        Some(Resolved { function, lines: Vec::new() })
    }
}

/// Those up to the next function, by level and address.
fn rows(text: &[u8]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut add = |mut fields: Fields<'_>| {
        if !fields.skip_word(b"INLINE ") {
            let (range, line, file) = (fields.range()?, fields.number(10)?, fields.number(10)?);
            rows.push(Row { level: 0, range, file, line, origin: 0 });
        } else if fields.clone().count().is_multiple_of(2) {
            let [depth, line, file, origin] = [(); 4].map(|()| fields.number(10));
            let (level, line, file, origin) = (depth?.checked_add(1)?, line?, file?, origin?);
            let ranges = std::iter::from_fn(|| fields.range());
            rows.extend(ranges.map(|range| Row { level, range, file, line, origin }));
        }
        Some(())
    };
    let records = text.split_inclusive(|&byte| byte == b'\n').map(Fields);
    let is_own = |it: &Fields<'_>| it.0.ends_with(b"\n") && it.clone().next() != Some(b"FUNC");
    records.take_while(is_own).for_each(|fields| _ = add(fields));
    rows.retain(|row| !row.range.is_empty());
    rows.sort_by_key(|row| (row.level, row.range.start));
    rows
}

/// What is left of a record.
#[derive(Clone)]
struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.0.trim_ascii_start();
        let end = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
        self.0 = &rest[end..];
        (end > 0).then(|| &rest[..end])
    }
}

impl Fields<'_> {
    fn skip_word(&mut self, word: &[u8]) -> bool {
        self.0.trim_ascii_start().strip_prefix(word).map(|rest| self.0 = rest).is_some()
    }

    fn number(&mut self, radix: u32) -> Option<u64> {
        // The file is mapped, so its bytes must not be borrowed as a `str`.
        self.next()?.iter().try_fold(0u64, |number, &byte| {
            number.checked_mul(radix.into())?.checked_add(char::from(byte).to_digit(radix)?.into())
        })
    }

    fn range(&mut self) -> Option<Range<u64>> {
        let start = self.number(16)?;
        Some(start..start.checked_add(self.number(16)?)?)
    }

    /// The last field, which may have spaces. `text` is the whole file.
    fn name(&self, text: &Bytes) -> Option<Bytes> {
        Some(text.slice_ref(self.0.trim_ascii())).filter(|name| !name.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "MODULE Linux x86_64 030201000504070608090A0B0C0D0E0F0 my app
FILE 0 /src/my app.cc
FILE 7 /src/größe.h
INLINE_ORIGIN 0 middle(int, char)
FUNC m 1000 40 0 outer(int, char) const
INLINE 0 12 0 0 1010 8 1020 10
INLINE_ORIGIN 1 _ZN4shop5innerEi
INLINE 1 5 7 1 1024 4
1000 10 11 0
1024 4 2 7
1010 8 4 7
FUNC 1100 10 0 bare
FUNC 1100 0 0 empty
PUBLIC m 1200 0 exported
PUBLIC 1000 0 shadowed
STACK CFI INIT 1280 10 .cfa: $rsp 8 +
";

    fn describe(symbols: &mut Breakpad, address: u64) -> String {
        let Resolved { function, lines } = symbols.find(address, true);
        let lines = lines.iter().map(|it| format!(" < {} {}:{}", it.function, it.file, it.number));
        function.map(|it| it.1.to_string()).into_iter().chain(lines).collect()
    }

    #[test]
    fn finds_functions_lines_and_inlined_calls_however_the_file_was_saved() {
        let outer = "outer(int, char) const";
        let call = format!("{outer} /src/my app.cc:12");
        let inner = "shop::inner(int) /src/größe.h:2 < middle(int, char) /src/größe.h:5";
        let cases = [
            (0xfff, String::new()),
            (0x1000, format!("{outer} < {outer} /src/my app.cc:11")),
            (0x1017, format!("{outer} < middle(int, char) /src/größe.h:4 < {call}")),
            (0x1025, format!("{outer} < {inner} < {call}")),
            (0x1040, String::new()),
            (0x1105, "bare < bare :0".to_owned()),
            (0x1110, String::new()),
            (0x127f, "exported".to_owned()),
            (0x1280, String::new()),
        ];
        let build_id: Vec<u8> = (0..20).collect();
        for text in [TEXT.to_owned(), format!("\u{feff}\r\n{}", TEXT.replace('\n', " \r\n\r\n"))] {
            assert_eq!(debug_ids(&build_id), [module_id(text.as_bytes()).unwrap()]);
            let mut symbols = Breakpad::parse(&text.into());
            for (address, expected) in &cases {
                assert_eq!(&describe(&mut symbols, *address), expected, "{address:#x}");
            }
        }
    }

    #[test]
    fn a_damaged_file_names_an_address_only_by_a_function_around_it() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut text = TEXT.as_bytes().to_vec();
            for _ in 0..4 {
                let pieces = ["ffffffffffffffff", "18446744073709551615", " ", "\n", "0", ""];
                let at = random.usize(..text.len());
                text.splice(at..=at, random.choice(pieces).unwrap().bytes());
            }
            text.truncate(random.usize(..2 * text.len()));
            let mut symbols = Breakpad::parse(&text.into());
            for address in [0, 0x1000, 0x1025, 0x1210, u64::MAX] {
                let function = symbols.find(address, true).function;
                assert!(function.is_none_or(|it| it.0.contains(&address)));
            }
        }
    }
}
