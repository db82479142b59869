//! The text of one source file.

use std::io::{self, Read};
use std::ops::RangeInclusive;

use crate::text::decoded;

/// The largest file that is read, in bytes.
const MAX_SIZE: u64 = 32 << 20;
/// Of a longer line, as in minified scripts, only this many characters are kept.
const MAX_LINE: usize = 500;
/// How many lines an excerpt has before and after those that it is about.
const CONTEXT: u32 = 5;
/// An excerpt leaves out a longer run of lines between two that it is about.
const MAX_GAP: u32 = 60;

/// A source file that was found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceFile {
    /// Its path on this machine, or the server that it came from.
    pub origin: String,
    /// Whether it has changed since the program was built, so that its lines may have moved.
    pub is_newer: bool,
    lines: Vec<String>,
}

impl SourceFile {
    pub(super) fn read(content: impl Read, origin: String) -> io::Result<Self> {
        let mut content = content.take(MAX_SIZE + 1);
        let text = io::read_to_string(decoded(&mut content))?;
        if content.limit() == 0 {
            return Err(io::Error::other(format!("it is over {} MB", MAX_SIZE >> 20)));
        }
        Ok(Self { origin, is_newer: false, lines: text.lines().map(tidied).collect() })
    }

    /// The text of a line, counted from 1. Tabs are expanded; other control characters are not.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get((number as usize).checked_sub(1)?).map(String::as_str)
    }

    /// The runs of lines to show for a function that has the lines `numbers`.
    pub fn excerpt(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<RangeInclusive<u32>> {
        let mut numbers: Vec<_> =
            numbers.into_iter().filter(|&it| self.line(it).is_some()).collect();
        numbers.sort_unstable();
        let runs = numbers.chunk_by(|a, b| b - a <= MAX_GAP).map(|run| {
            let (first, last) = (run[0], run[run.len() - 1]);
            first.saturating_sub(CONTEXT).max(1)..=(last + CONTEXT).min(self.lines.len() as u32)
        });
        runs.collect()
    }
}

fn tidied(line: &str) -> String {
    let mut kept = Vec::new();
    for it in line.trim_end().chars() {
        match it {
            _ if kept.len() >= MAX_LINE => return String::from_iter(kept) + "…",
            '\t' => kept.resize((kept.len() + 1).next_multiple_of(4), ' '),
            _ => kept.push(it),
        }
    }
    String::from_iter(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_has_context_within_the_file_and_no_long_gap() {
        let text = [b"a\tb\xff\r\n".as_slice(), &[b'\n'; 199]].concat();
        let file = SourceFile::read(&text[..], String::new()).unwrap();
        assert_eq!([0, 1, 201].map(|it| file.line(it)), [None, Some("a   b\u{fffd}"), None]);
        assert_eq!(file.excerpt([40, 0, 3, 198, u32::MAX]), [1..=45, 193..=200]);
    }
}
