//! The lists of DTrace and of bcc's `profile`, `offcputime` and `stackcount`. An entry is indented:
//! its frames, perhaps a line for the process, and its value. The tools' messages are not indented.

use super::entry::{self, Entry, Next, Row};
use super::frames::without_quotes;
use crate::text::{Lines, is_digits};
use crate::{EventType, ReadError};

const EXPECTED: &str = "an indented frame or a count";
const HISTOGRAM: &str = "------------- Distribution -------------";
/// The width of a 32-bit key of DTrace's, such as a pid. Its values are wider.
const KEY_WIDTH: usize = 9;

#[derive(Default)]
pub struct Parser {
    /// What the latest title says that the values count.
    event: &'static str,
    /// Whether a line has had a form that only these tools print.
    pub is_certain: bool,
}

/// Whether it is DTrace's ``MODULE`FUNCTION``, and no message that quotes something.
fn has_module(line: &str) -> bool {
    line.split_once('`').is_some_and(|it| !it.0.is_empty() && !it.0.contains(": "))
}

/// Whether it is the line on which DTrace names the CPU and the probe that has fired.
fn is_probe(line: &str) -> bool {
    let mut words = line.split_whitespace();
    let mut next = || words.next().unwrap_or_default();
    is_digits(next()) && is_digits(next()) && next().contains(':')
}

/// Parses bcc's `-   NAME (PID)`, or the `NAME [PID]` of its `stackcount`.
fn process(line: &str) -> Option<(&str, u32)> {
    let (name, pid) = match line.strip_prefix('-').filter(|it| it.starts_with([' ', '\t'])) {
        Some(rest) => rest.strip_suffix(')')?.rsplit_once('(')?,
        None => line.strip_suffix(']')?.rsplit_once(" [")?,
    };
    Some((without_quotes(name.trim()), pid.parse().ok()?))
}

/// Splits the last line of an entry into the keys that DTrace may put there, and the value.
fn closing(line: &str) -> Option<(&str, &str)> {
    let (keys, value) = line.rsplit_once([' ', '\t']).unwrap_or(("", line));
    let is_apart = keys.is_empty() || keys.ends_with([' ', '\t']) && !has_module(keys);
    (is_apart && entry::is_number(value)).then_some((keys, value))
}

/// Moves the rows that are not frames to the keys. DTrace indents those less than its frames.
fn take_keys(entry: &mut Entry) {
    let is_frame = |row: &Row| has_module(&row.text) || row.text.starts_with("0x");
    let indent = entry.rows.iter().find(|it| is_frame(it)).map_or(0, |it| it.indent);
    let is_key = |row: &Row| row.indent < indent && !is_frame(row);
    for at in 1..entry.rows.len() {
        entry.rows[at].starts_stack |= is_key(&entry.rows[at - 1]);
    }
    let keys = entry.rows.extract_if(.., |row| is_key(row)).map(|row| row.text);
    entry.keys.splice(..0, keys);
}

impl Parser {
    pub fn next(&mut self, lines: &mut Lines<'_>) -> Result<Next, ReadError> {
        let mut entry = Entry::default();
        // A number before any frame is a key if a frame follows at once, and otherwise the value of
        // an empty stack.
        let mut lone_number = None::<u64>;
        while lines.advance()? {
            let line = lines.text();
            let text = line.trim_start();
            match lone_number.take() {
                Some(value) if text.is_empty() => return Ok(self.finish(entry, value)),
                Some(key) => entry.add_key(&key.to_string(), lines)?,
                None => {}
            }
            let is_indented = text.len() < line.len();
            let is_comment = line.starts_with('#') || line.starts_with("dtrace: ");
            if text.is_empty() || text == "--" {
                entry.end_stack();
            } else if is_comment || text == "[...]" || is_probe(text) {
                continue;
            } else if text.contains(HISTOGRAM) {
                self.is_certain = true;
                return Err(lines.error(entry::not_a_count("a histogram")));
            } else if let Some((name, pid)) = process(text) {
                self.is_certain |= text.starts_with('-');
                if !is_indented && text.starts_with('-') {
                    return Err(lines.error("the list has lost its indentation; copy it again"));
                }
                entry.pid = pid;
                entry.add_key(name, lines)?;
            } else if !is_indented && entry.is_empty() && !has_module(text) {
                self.read_title(text);
            } else if let Some((keys, value)) = closing(text) {
                let value = entry::count(value, lines)?;
                entry.add_key(keys, lines)?;
                match entry.is_empty() {
                    true if line.len() == KEY_WIDTH => entry.add_key(text, lines)?,
                    true => lone_number = Some(value),
                    false => return Ok(self.finish(entry, value)),
                }
            } else if is_indented || has_module(text) {
                entry.add_row(lines)?;
            } else if !lines.is_unfinished() {
                return Err(lines.unexpected(EXPECTED));
            }
        }
        Ok(match lone_number {
            Some(value) => self.finish(entry, value),
            None => Next::End { is_truncated: !entry.is_empty() },
        })
    }

    fn read_title(&mut self, line: &str) {
        self.is_certain |= (line.starts_with("Tracing ") || line.starts_with("Sampling at "))
            && (line.ends_with("Hit Ctrl-C to end.") || line.ends_with(" secs."));
        if line.starts_with("Tracing off-CPU time (us)") {
            self.event = EventType::OFF_CPU_TOTAL;
        } else if line.starts_with("Sampling at ") {
            self.event = "";
        }
    }

    fn finish(&mut self, mut entry: Entry, value: u64) -> Next {
        take_keys(&mut entry);
        self.is_certain |= entry.rows.iter().any(|it| has_module(&it.text));
        (entry.event, entry.value) = (self.event.to_owned(), value);
        Next::Entry(entry)
    }
}
