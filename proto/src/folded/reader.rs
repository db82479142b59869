//! Reads folded stacks. Nothing in the format marks a line's first name as a thread, so every name
//! is read as a frame.

use super::{MILLIONTHS, has_fractions};
use crate::text::{self, Comma, Lines, MAX_DEPTH, MAX_TITLE_LINES, ONE};
use crate::{
    Event, EventType, Header, ReadError, Reader, Sample, Shared, Source, Synthesizer, Thread,
};

const EXPECTED: &str = "a stack and its count, such as \"main;work 12\"";

/// Whether `start`, the first bytes of a file, looks like folded stacks.
pub fn recognizes(start: &[u8]) -> bool {
    let mut lines = Lines::new(start);
    let (mut stacks, mut others, mut has_callers) = (0, 0, false);
    while stacks + others < 4 * MAX_TITLE_LINES && lines.advance().unwrap_or(false) {
        match split(lines.text()) {
            _ if is_blank_or_comment(lines.text()) => {}
            Some(("", _)) => {}
            Some((stack, _)) => {
                stacks += 1;
                has_callers |= joins_names(stack);
            }
            None => others += usize::from(stacks == 0 || !lines.is_unfinished()),
        }
    }
    // Lines of prose can end in a number too, so a file with other lines must show real stacks.
    stacks > 0 && (others == 0 || has_callers && others <= 3 * stacks)
}

/// Whether every line of `start` is a stack, a space and a count, and nothing else. No other format
/// is like that, although a name in such a file may look like another format's heading.
pub fn has_only_stacks(start: &[u8]) -> bool {
    let (mut lines, mut has_stacks) = (Lines::new(start), false);
    while lines.advance().unwrap_or(false) {
        let line = lines.text();
        let is_plain = !line.starts_with(char::is_whitespace) && !line.contains(char::is_control);
        if is_plain && split(line).is_some() {
            has_stacks = true;
        } else {
            return has_stacks && lines.is_unfinished();
        }
    }
    has_stacks
}

/// Reads the whole file once, to check it and to learn its number format, and returns a reader.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let (comma, is_fractional) = first_pass(Stacks::new(source)?)?;
    let event = match is_fractional {
        true => EventType::imported("weight", MILLIONTHS),
        false => EventType::imported("samples", "count"),
    };
    let mut synthesizer = Synthesizer::default();
    Ok(Box::new(FoldedReader {
        // `is_imported` stays false, so that the names are kept exactly as they are written.
        header: Header { events: vec![event], cpus: 1, is_untimed: true, ..Header::default() },
        stacks: Stacks::new(source)?,
        comma,
        thread: synthesizer.thread(0, "", 0, ""),
        synthesizer,
        total: 0,
        counted: 0,
    }))
}

/// Splits a line into its stack and its count.
fn split(line: &str) -> Option<(&str, &str)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    // Spaces that align the counts are trimmed, unless they are the leaf's whole name.
    let stack = Some(stack.trim()).filter(|it| !it.ends_with(';')).unwrap_or(stack.trim_start());
    text::billionths(count, Comma::Decimal).map(|_| (stack, count))
}

/// Whether `text` has a semicolon between two frames. In prose, a space follows a semicolon.
fn joins_names(text: &str) -> bool {
    text.split(';').skip(1).any(|name| name.starts_with(|it| it != ' '))
}

pub(super) fn is_blank_or_comment(line: &str) -> bool {
    let line = line.trim_start();
    let comment = line.strip_prefix('#').or(line.strip_prefix("//"));
    line.is_empty() || comment.is_some_and(|it| it.starts_with(' ') || !joins_names(it))
}

/// Iterates over the lines that hold stacks, skipping any title, comments and blank lines.
struct Stacks {
    lines: Lines<'static>,
    /// How many lines at the top are a title.
    title: u64,
    is_truncated: bool,
}

impl Stacks {
    fn new(source: Source<'_>) -> Result<Self, ReadError> {
        let title = title_length(Lines::new(source()?))?;
        Ok(Self { lines: Lines::new(source()?), title, is_truncated: false })
    }

    /// The next stack and its count.
    fn next(&mut self) -> Result<Option<(&str, &str)>, ReadError> {
        while self.lines.advance()? {
            if self.lines.number() <= self.title || is_blank_or_comment(self.lines.text()) {
                continue;
            }
            let parts = split(self.lines.text());
            self.is_truncated = parts.is_none();
            return match parts {
                None if !self.lines.is_unfinished() => Err(self.lines.unexpected(EXPECTED)),
                _ => Ok(parts),
            };
        }
        Ok(None)
    }
}

/// The number of lines at the top of the file that are a title, and not stacks.
///
/// A title line that ends in a number looks like a stack of one frame. It counts as title if it has
/// several words, and a blank line or another title line comes between it and the first stack with
/// several frames.
fn title_length(mut lines: Lines<'_>) -> Result<u64, ReadError> {
    let (mut certain, mut likely, mut seen) = (0, 0, 0);
    while seen <= MAX_TITLE_LINES && lines.advance()? {
        let line = lines.text();
        match split(line) {
            _ if line.is_empty() => likely = lines.number(),
            _ if is_blank_or_comment(line) => {}
            _ if joins_names(line) => return Ok(likely),
            Some((name, _)) if !name.contains(' ') => break,
            Some(_) => seen += 1,
            None => (certain, likely, seen) = (lines.number(), lines.number(), seen + 1),
        }
    }
    Ok(if seen > MAX_TITLE_LINES { 0 } else { certain })
}

/// Checks every line. Returns what a comma means in the counts, and whether any count is
/// fractional.
fn first_pass(mut stacks: Stacks) -> Result<(Comma, bool), ReadError> {
    let (mut comma, mut ambiguous, mut is_fractional, mut total) = (None, None, false, 0u128);
    while let Some((stack, count)) = stacks.next()? {
        let is_too_deep = stack.len() >= MAX_DEPTH && stack.split(';').count() > MAX_DEPTH;
        let [small, large] = [Comma::Decimal, Comma::Thousands]
            .map(|comma| text::billionths(count, comma).unwrap_or_default());
        comma = comma.or_else(|| Comma::shown_by(count));
        if small != large && ambiguous.is_none() {
            let cause = format!(
                "{count} may have a decimal comma or thousands; write counts as 1234 or 1.234"
            );
            ambiguous = Some(stacks.lines.error(cause));
        }
        is_fractional |= large % ONE != 0;
        total = total.saturating_add(large);
        if is_too_deep {
            return Err(stacks.lines.error(text::too_deep()));
        } else if text::rounded(total).is_none() {
            return Err(stacks.lines.error("the counts add up to over 64 bits; scale them down"));
        }
    }
    is_fractional |= ambiguous.is_some() && comma == Some(Comma::Decimal);
    if let (Some(error), None) = (ambiguous, comma) {
        return Err(error);
    } else if total == 0 {
        return Err(ReadError::Invalid(format!("it has no samples: no line is {EXPECTED}")));
    } else if is_fractional && millionths(total).is_none() {
        let cause = "its counts are too large to have fractions; round them";
        return Err(ReadError::Invalid(cause.to_owned()));
    }
    Ok((comma.unwrap_or(Comma::Decimal), is_fractional))
}

fn millionths(billionths: u128) -> Option<u64> {
    text::rounded(billionths.checked_mul(1_000_000)?)
}

struct FoldedReader {
    header: Header,
    stacks: Stacks,
    comma: Comma,
    synthesizer: Synthesizer,
    thread: Shared<Thread>,
    /// The exact sum of the counts read so far, in billionths.
    total: u128,
    /// The sum of the rounded counts that were given to samples so far.
    counted: u64,
}

impl Reader for FoldedReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while let Some((stack, count)) = self.stacks.next()? {
            let Some(weight @ 1..) = text::billionths(count, self.comma) else { continue };
            self.total = self.total.saturating_add(weight);
            let counted = text::rounded(self.total).unwrap_or(u64::MAX).max(1);
            let count = counted - std::mem::replace(&mut self.counted, counted);
            let exact = millionths(weight).filter(|_| has_fractions(&self.header));
            let names = stack.rsplit(';').filter(|_| !stack.is_empty());
            let frames: Vec<_> =
                names.map(|name| self.synthesizer.frame(Synthesizer::NO_LIBRARY, name)).collect();
            let (thread, stack) = (self.thread.clone(), self.synthesizer.stack(&frames));
            let sample = Sample::new(0, 0, 0, exact.unwrap_or(count), thread, stack);
            return Ok(Some(Event::Sample(Sample { count, ..sample })));
        }
        Ok(None)
    }

    fn is_truncated(&self) -> bool {
        self.stacks.is_truncated
    }
}

#[test]
fn damaged_stacks_are_read_or_refused() {
    let text = "A title\n\n# note\nmain;é (x);work 12\nmain 0,5\n[truncated];a;b 1,234\n 3\n";
    crate::damage::assert_survives_damage(text, recognizes, open);
}
