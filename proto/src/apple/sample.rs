//! Reads the report of macOS's `sample`, and of Activity Monitor's Sample Process. Its call graph
//! has a tree for each thread, in which a row counts the samples of a node and its descendants.

use super::tree::{Indentation, Node, TreeReader};
use crate::text::{self, Comma, Lines};
use crate::{EventType, Frame, ReadError, Reader, Shared, Source, Synthesizer};

const INTRODUCTION: &str = "Analysis of sampling ";
const GRAPH: &str = "Call graph:";
const LATER_SECTIONS: [&str; 3] =
    ["Total number in stack", "Sort by top of stack", "Binary Images"];
const EXPECTED: &str = "a row of the call graph, with a count and a name";

/// Whether `start`, the first bytes of a file, looks like a report of `sample`.
pub fn recognizes(start: &[u8]) -> bool {
    text::any_early_line(start, |line| {
        let line = line.trim_start().replace('\u{a0}', " ");
        line == GRAPH || line.starts_with(INTRODUCTION)
    })
}

/// Parses a whole report, or several concatenated ones, and returns a reader of the samples.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let mut lines = Lines::new(source()?);
    let mut report = Report {
        process: (String::new(), 0),
        interval: 1_000_000,
        indentation: Indentation::new(2),
        synthesizer: Synthesizer::default(),
        nodes: Vec::new(),
    };
    let (mut is_in_graph, mut follows_blank) = (false, false);
    while lines.advance()? {
        // Mail and web pages turn indentation into non-breaking spaces.
        let indented = lines.text().replace('\u{a0}', " ");
        let line = indented.trim_start();
        if line.is_empty() || line.starts_with('#') {
            follows_blank |= !lines.stops_in_indentation();
            continue;
        } else if !is_in_graph || line.starts_with(INTRODUCTION) {
            is_in_graph = line == GRAPH;
            report.describe(line, &lines)?;
        } else if LATER_SECTIONS.iter().any(|it| line.starts_with(it)) {
            is_in_graph = false;
        } else if let Some(row) = split_row(&indented) {
            // Skip a last row that is cut within its name, which would appear as another function.
            if !lines.is_unfinished() || line.ends_with(']') || line.contains("  (in ") {
                report.add(row, &lines)?;
            }
        } else if !lines.is_unfinished() {
            return Err(lines.unexpected(EXPECTED));
        }
        follows_blank = false;
    }
    if report.nodes.is_empty() {
        let cause = format!("it has no rows below a line \"{GRAPH}\"; save the whole report");
        return Err(ReadError::Invalid(cause));
    }
    let event = EventType::imported("cpu", "nanoseconds");
    TreeReader::open(event, report.nodes, is_in_graph && !follows_blank)
}

/// Splits a row into its indentation, its count and its label.
fn split_row(line: &str) -> Option<(usize, u64, &str)> {
    let rest = line.trim_start_matches([' ', '\t', '+', '!', ':', '|']);
    let (count, label) = rest.split_once([' ', '\t'])?;
    Some((line.len() - rest.len(), count.parse().ok()?, label.trim_start()))
}

/// Parses an interval such as `10 milliseconds` into nanoseconds.
fn interval(text: &str) -> Option<u64> {
    let (number, unit) = text.split_once(' ').unwrap_or(("1", text));
    let size = match unit.trim_end_matches('s') {
        "second" => 1_000_000_000,
        "millisecond" => 1_000_000,
        "microsecond" => 1000,
        _ => return None,
    };
    text::rounded(text::billionths(number, Comma::Thousands)?.checked_mul(size)?)
}

struct Report {
    /// The sampled process's name and pid.
    process: (String, u32),
    /// The time between samples, in nanoseconds.
    interval: u64,
    indentation: Indentation,
    synthesizer: Synthesizer,
    nodes: Vec<Node>,
}

impl Report {
    /// Takes the process and the interval from a line outside the call graph, if it has them.
    fn describe(&mut self, line: &str, lines: &Lines<'_>) -> Result<(), ReadError> {
        self.indentation.restart();
        let mut process = None;
        if let Some((subject, every)) =
            line.strip_prefix(INTRODUCTION).and_then(|it| it.rsplit_once(" every "))
        {
            let error = || lines.error("its interval is not known; write it in milliseconds");
            self.interval = interval(every).filter(|&it| it > 0).ok_or_else(error)?;
            process = subject.strip_suffix(')').and_then(|it| it.rsplit_once(" (pid "));
        } else if let Some(subject) = line.strip_prefix("Process:") {
            process = subject.strip_suffix(']').and_then(|it| it.rsplit_once(" ["));
        }
        if let Some((name, pid)) = process {
            self.process = (name.trim().to_owned(), pid.parse().unwrap_or(0));
        }
        Ok(())
    }

    fn add(&mut self, row: (usize, u64, &str), lines: &Lines<'_>) -> Result<(), ReadError> {
        let (indent, count, label) = row;
        let too_large = || lines.error("its count is too large; correct it");
        let weight = count.checked_mul(self.interval).ok_or_else(too_large)?;
        let parent = self.indentation.add(indent, lines)?;
        let (thread, frame) = match parent.map(|it| &mut self.nodes[it]) {
            Some(caller) if caller.count < count => {
                return Err(lines.error("it has more samples than its caller has left; correct it"));
            }
            Some(caller) => {
                (caller.count, caller.weight) = (caller.count - count, caller.weight - weight);
                (caller.thread.clone(), Some(frame(&mut self.synthesizer, label)))
            }
            None => {
                let tid = label.strip_prefix("Thread_").and_then(|it| it.split([' ', ':']).next());
                let tid = tid.and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
                (self.synthesizer.thread(self.process.1, &self.process.0, tid as u32, label), None)
            }
        };
        self.nodes.push(Node { parent, thread, frame, count, weight });
        Ok(())
    }
}

/// Parses a frame. `label` is `NAME  (in LIBRARY) + OFFSET  [ADDRESS]  SOURCE:LINE`, or a part of
/// that. Code without a symbol is `???  (in LIBRARY)  load address START + OFFSET  [ADDRESS]`.
fn frame(synthesizer: &mut Synthesizer, label: &str) -> Shared<Frame> {
    let (label, addresses) = label.rsplit_once(" [0x").unwrap_or((label, ""));
    let (addresses, source) = addresses.split_once(']').unwrap_or_default();
    let source = source.trim_start().rsplit_once(':');
    let source = source.and_then(|(file, number)| Some((file, number.parse().ok()?)));
    let (name, place) = label.split_once(" (in ").unwrap_or((label, ""));
    let (library, offsets) = place.rsplit_once(')').unwrap_or((Synthesizer::NO_LIBRARY, ""));
    let first = |list: &str| list.split(',').next().unwrap_or_default().trim().to_owned();
    let name = match (name.trim_end(), offsets.split_once(" + 0x")) {
        ("???", Some((_, offsets))) => format!("{library}+0x{}", first(offsets)),
        ("???", None) if !addresses.is_empty() => format!("0x{}", first(addresses)),
        (name, _) => name.to_owned(),
    };
    super::frame(synthesizer, library, &name, source)
}

#[test]
fn a_damaged_report_is_read_or_refused() {
    let text = "\
Analysis of sampling é (pid 7) every 10 milliseconds
Process:         é [7]

Call graph:
    5 Thread_12: worker
    + 5 main  (in a) + 41  [0x10384b549]  a.c:12
    +   3 ???  (in a)  load address 0x1000 + 0x20  [0x1020]
    +   ! 3 ???  [0x20,0x24]
    +   1 a::b::h0123456789abcdef (.llvm.12)  (in a) + 1,2  [0x10,0x11]

Total number in stack (recursive counted multiple, when >=5):
";
    crate::damage::assert_survives_damage(text, recognizes, open);
}

#[test]
fn a_report_that_stops_in_a_rows_indentation_is_truncated() {
    for (end, is_truncated) in [("      ", true), ("\n", false), ("\n  ", false), ("```", false)] {
        let text = format!("Call graph:\n    5 Thread_12\n      5 main  (in a)\n{end}");
        let reader = open(&|| Ok(Box::new(std::io::Cursor::new(text.clone())))).unwrap();
        assert_eq!(reader.is_truncated(), is_truncated, "{end:?}");
    }
}
