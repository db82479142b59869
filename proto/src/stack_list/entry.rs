//! One entry of a list, whichever tool printed it.

use crate::ReadError;
use crate::text::{self, Comma, Lines, MAX_DEPTH, MAX_LINE};

#[derive(Default)]
pub struct Entry {
    /// The name of what the value counts. Empty if the list does not say.
    pub event: String,
    /// The parts of its key that are not stacks, such as a process's name.
    pub keys: Vec<String>,
    /// The process's id, or 0.
    pub pid: u32,
    pub rows: Vec<Row>,
    pub value: u64,
    /// Whether the next row starts another stack.
    has_ended_stack: bool,
    size: usize,
}

/// The line of a frame.
pub struct Row {
    pub text: String,
    pub indent: usize,
    /// A key may have two stacks: the kernel's and the process's.
    pub starts_stack: bool,
}

/// What a parser finds next.
pub enum Next {
    Entry(Entry),
    End { is_truncated: bool },
}

impl Entry {
    /// Adds the current line as a frame.
    pub fn add_row(&mut self, lines: &Lines<'_>) -> Result<(), ReadError> {
        let (line, starts_stack) = (lines.text(), std::mem::take(&mut self.has_ended_stack));
        let text = line.trim_start().to_owned();
        self.rows.push(Row { indent: line.len() - text.len(), text, starts_stack });
        self.grow(lines)
    }

    /// Adds `key`, which is a part of the current line.
    pub fn add_key(&mut self, key: &str, lines: &Lines<'_>) -> Result<(), ReadError> {
        let key = key.trim_matches([',', ' ', '\t']);
        self.keys.extend((!key.is_empty()).then(|| key.to_owned()));
        self.end_stack();
        self.grow(lines)
    }

    pub fn end_stack(&mut self) {
        self.has_ended_stack = true;
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.keys.is_empty()
    }

    fn grow(&mut self, lines: &Lines<'_>) -> Result<(), ReadError> {
        self.size += lines.text().len();
        if self.rows.len() + self.keys.len() > MAX_DEPTH {
            return Err(lines.error(text::too_deep()));
        } else if self.size > MAX_LINE {
            return Err(
                lines.error(format!("a stack takes over {} MB; shorten it", MAX_LINE >> 20))
            );
        }
        Ok(())
    }
}

/// Whether `text` is a number of any kind, although [`count`] may refuse it.
pub fn is_number(text: &str) -> bool {
    let text = text.strip_prefix('-').unwrap_or(text);
    text::is_digits(text) || text::billionths(text, Comma::Thousands).is_some()
}

/// Parses the value of an entry, which is a part of the current line.
pub fn count(text: &str, lines: &Lines<'_>) -> Result<u64, ReadError> {
    text.parse().map_err(|_| lines.error(not_a_count(&format!("{text:.40}"))))
}

/// The message for a value that is `found` instead of a count.
pub fn not_a_count(found: &str) -> String {
    format!(
        "a stack's value is {found}, not a whole number from 0 to 2^64; add the stacks up with count() or sum()"
    )
}
