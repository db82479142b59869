//! Reads a list in two passes: first for its events, then for its samples.

use super::entry::{self, Entry, Next};
use super::{bpftrace, frames, indented};
use crate::text::Lines;
use crate::{Event, EventType, Header, ReadError, Reader, Sample, Source, Synthesizer};

const MAX_EVENTS: usize = 256;

/// Whether `start`, the first bytes of a file, looks like a list of stacks.
pub fn recognizes(start: &[u8]) -> bool {
    if bpftrace::has_stacks(Lines::new(start)) {
        return true;
    }
    let (mut lines, mut parser) = (Lines::new(start), indented::Parser::default());
    loop {
        match parser.next(&mut lines) {
            Ok(Next::Entry(entry)) if entry.rows.is_empty() => {}
            Ok(Next::Entry(Entry { rows, .. })) => {
                let mut rows = rows.iter().map(|it| it.text.as_str());
                return !rows.clone().any(is_folded) && (parser.is_certain || rows.all(is_symbol));
            }
            Ok(Next::End { .. }) => return false,
            Err(_) => return parser.is_certain,
        }
    }
}

fn is_folded(row: &str) -> bool {
    row.rsplit_once([' ', '\t']).is_some_and(|it| entry::is_number(it.1))
}

/// Whether `row` is a name or an address that neither prose nor `perf script` would have alone.
fn is_symbol(row: &str) -> bool {
    let is_part = |it: char| it.is_ascii_alphanumeric() || "_.$+[]".contains(it);
    row.chars().all(is_part) && !row.chars().all(|it| it.is_ascii_hexdigit())
}

/// Reads the whole file once, to check it and to find its events, and returns a reader.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let is_bpftrace = bpftrace::has_stacks(Lines::new(source()?));
    let entries = || -> Result<_, ReadError> {
        let indented = (!is_bpftrace).then(indented::Parser::default);
        Ok(Entries { lines: Lines::new(source()?), indented, is_truncated: false })
    };
    let (mut first_pass, mut names) = (entries()?, Vec::new());
    while let Some(entry) = first_pass.next()? {
        if entry.value > 0 && !entry.rows.is_empty() && !names.contains(&entry.event) {
            names.push(entry.event);
        }
        if names.len() > MAX_EVENTS {
            let cause = format!("there are more than {MAX_EVENTS} maps of stacks; print fewer");
            return Err(first_pass.lines.error(cause));
        }
    }
    if names.is_empty() {
        let cause = "it has no stack with a count, as bpftrace, bcc and DTrace print them when they end; save their whole output";
        return Err(ReadError::Invalid(cause.to_owned()));
    }
    let event = |name: &String| {
        EventType::imported(if name.is_empty() { "samples" } else { name }, "count")
    };
    let events = names.iter().map(event).collect();
    Ok(Box::new(StackListReader {
        header: Header {
            events,
            cpus: 1,
            is_imported: true,
            is_untimed: true,
            ..Header::default()
        },
        entries: entries()?,
        names,
        synthesizer: Synthesizer::default(),
    }))
}

struct Entries {
    lines: Lines<'static>,
    /// `None` for bpftrace's output.
    indented: Option<indented::Parser>,
    is_truncated: bool,
}

impl Entries {
    fn next(&mut self) -> Result<Option<Entry>, ReadError> {
        let next = match &mut self.indented {
            Some(parser) => parser.next(&mut self.lines)?,
            None => bpftrace::next(&mut self.lines)?,
        };
        match next {
            Next::Entry(entry) => return Ok(Some(entry)),
            Next::End { is_truncated } => self.is_truncated |= is_truncated,
        }
        Ok(None)
    }
}

struct StackListReader {
    header: Header,
    entries: Entries,
    /// The [`Entry::event`] of each event in the header. A map without any stack is not among them.
    names: Vec<String>,
    synthesizer: Synthesizer,
}

impl Reader for StackListReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while let Some(Entry { event, keys, pid, rows, value, .. }) = self.entries.next()? {
            let index = self.names.iter().position(|it| *it == event);
            let Some(index) = index.filter(|_| value > 0) else { continue };
            let (name, frames) = (keys.join(", "), frames::of(&rows, &mut self.synthesizer));
            let thread = self.synthesizer.thread(pid, &name, pid, &name);
            // bcc's offcputime adds up microseconds.
            let scale = if self.header.events[index].is_off_cpu_total() { 1000 } else { 1 };
            let (period, stack) = (value.saturating_mul(scale), self.synthesizer.stack(&frames));
            let sample = Sample::new(0, 0, index, period, thread, stack);
            return Ok(Some(Event::Sample(Sample { count: value, ..sample })));
        }
        Ok(None)
    }

    fn is_truncated(&self) -> bool {
        self.entries.is_truncated
    }
}

#[test]
fn a_damaged_list_is_read_or_refused() {
    for text in [
        "Attaching 1 probe...\n@n[1]: 2\n@[é, \n  f+1\n  0x20\n, \n\t401136 g+2 (/a)\n, 7]: 3\n@[, , a]: 1\n",
        "Sampling at 49 Hertz\n    f\n    --\n    #1 0x10 é+0x1 (a+0x2)\n    -     a (7)\n        3\n\n",
        "  0  64 :tick-1s\n\n  é\n      unix`f+0x1\n\n      a`0x20\n        3\n\n        4\n\n",
    ] {
        crate::damage::assert_survives_damage(text, recognizes, open);
    }
}
