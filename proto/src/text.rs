//! What the text formats share: reading lines, parsing numbers, and size limits.

use std::io::BufRead;

use crate::ReadError;

/// The limit for one line, in bytes. A folded stack of the greatest depth fits, even with long
/// names.
pub const MAX_LINE: usize = 64 << 20;
/// The most frames in a stack.
pub const MAX_DEPTH: usize = 100_000;
/// The most lines of other text that may precede a profile, not counting blank lines and comments.
pub const MAX_TITLE_LINES: usize = 50;
/// The number 1, in the billionths that [`billionths`] returns.
pub const ONE: u128 = 1_000_000_000;

const FENCE: &str = "```";

/// Reads a text line by line. A line may end in LF, CRLF or CR.
pub struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    line: String,
    number: u64,
    /// The byte that ended the line.
    end: Option<u8>,
}

impl<'a> Lines<'a> {
    pub fn new(input: impl BufRead + 'a) -> Self {
        Self { input: Box::new(input), line: String::new(), number: 0, end: None }
    }

    /// Moves to the next line, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool, ReadError> {
        if self.end == Some(b'\r') && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        (self.number, self.end) = (self.number + 1, None);
        while let (None, buffer @ [_, ..]) = (self.end, self.input.fill_buf()?) {
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            bytes.extend_from_slice(&buffer[..length]);
            self.end = buffer.get(length).copied();
            self.input.consume(length + usize::from(self.end.is_some()));
            if bytes.len() > MAX_LINE {
                let limit = MAX_LINE >> 20;
                return Err(self.error(format!("it is longer than {limit} MB; shorten it")));
            }
        }
        self.line = String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Ok(true)
    }

    /// The current line, without trailing white space. A leading byte-order mark, which
    /// concatenating files leaves, is removed. A Markdown code fence, as in a bug report, reads as
    /// a blank line.
    pub fn text(&self) -> &str {
        let text = self.line.trim_start_matches('\u{feff}').trim_end();
        if text.starts_with(FENCE) { "" } else { text }
    }

    /// The number of the current line, counted from 1.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether the text ends in the middle of the current line, without a line ending.
    pub fn is_unfinished(&self) -> bool {
        self.end.is_none()
    }

    /// Whether the text ends in the current line's indentation.
    pub fn stops_in_indentation(&self) -> bool {
        self.is_unfinished() && self.line.trim().is_empty()
    }

    pub fn error(&self, cause: impl Into<String>) -> ReadError {
        ReadError::Line { line: self.number, cause: cause.into() }
    }

    /// An error that quotes the current line, and says that it is not the `expected` thing.
    pub fn unexpected(&self, expected: &str) -> ReadError {
        self.error(unexpected(self.text(), expected))
    }
}

/// Whether `test` accepts one of the first lines of `start`. Enough are tried to get past a title.
pub fn any_early_line(start: &[u8], test: impl Fn(&str) -> bool) -> bool {
    let mut lines = Lines::new(start);
    while lines.number() < 4 * MAX_TITLE_LINES as u64 && lines.advance().unwrap_or(false) {
        if test(lines.text()) {
            return true;
        }
    }
    false
}

/// Replaces the control characters in `name` with spaces, for formats that have no escapes.
pub fn one_line(name: &str) -> String {
    name.replace(char::is_control, " ")
}

/// Puts a backslash before a line that is to be written, if readers would skip it or its start: if
/// it `is_comment`, is indented, or starts as [`Lines::text`] does not allow.
pub fn protect_start(line: &mut String, is_comment: bool) {
    let is_dropped = |it: char| it.is_whitespace() || it == '\u{feff}';
    if is_comment || line.starts_with(is_dropped) || line.starts_with(FENCE) {
        line.insert(0, '\\');
    }
}

/// The message for a `line` that is not the `expected` thing.
pub fn unexpected(line: &str, expected: &str) -> String {
    let line = line.trim();
    let start = &line[..line.floor_char_boundary(60)];
    let more = if start.len() < line.len() { "..." } else { "" };
    format!("\"{start}{more}\" is not {expected}; correct or remove the line")
}

/// The message for a stack that is deeper than [`MAX_DEPTH`].
pub fn too_deep() -> String {
    format!("a stack has more than {MAX_DEPTH} frames; shorten or remove it")
}

/// Whether `text` is one or more decimal digits.
pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit())
}

/// What the comma means in an ambiguous number such as `1,234`. In other numbers, such as `1,5` or
/// `1,234.5`, the meaning is clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comma {
    Decimal,
    Thousands,
}

impl Comma {
    /// The meaning of commas that `number` proves for its file, if it is not ambiguous itself.
    pub fn shown_by(number: &str) -> Option<Self> {
        let mark = decimal_mark(number, Self::Thousands);
        if mark != decimal_mark(number, Self::Decimal) {
            return None;
        }
        match mark {
            Some(',') => Some(Self::Decimal),
            _ => number.contains([',', '.']).then_some(Self::Thousands),
        }
    }
}

fn is_grouped(whole: &str) -> bool {
    let mut groups = whole.split([',', '.', '\'', '\u{2019}', '\u{a0}', '\u{202f}']);
    groups.next().is_some_and(|it| is_digits(it) && it.len() <= 3 && !it.starts_with('0'))
        && groups.all(|it| is_digits(it) && it.len() == 3)
}

fn decimal_mark(number: &str, comma: Comma) -> Option<char> {
    let mark = number.chars().rfind(|it| matches!(it, ',' | '.'))?;
    let may_group = mark == ',' && !number.contains('.') && is_grouped(number);
    let groups = number.matches(mark).count() > 1 || may_group && comma == Comma::Thousands;
    (!groups).then_some(mark)
}

/// Parses a non-negative number in any locale's notation, and returns it in billionths. Whole
/// numbers stay exact.
pub fn billionths(number: &str, comma: Comma) -> Option<u128> {
    if let Ok(whole) = number.parse::<u64>() {
        return Some(u128::from(whole) * ONE);
    }
    let (number, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let parts = decimal_mark(number, comma).and_then(|mark| number.split_once(mark));
    let (whole, fraction) = parts.unwrap_or((number, ""));
    if !(whole.is_empty() || is_digits(whole) || is_grouped(whole)) {
        return None;
    }
    let whole: String = whole.chars().filter(char::is_ascii_digit).collect();
    let digits = Some(whole + fraction).filter(|it| is_digits(it))?.parse::<u128>().ok()?;
    let shift = 9 + i64::from(exponent.parse::<i16>().ok()?) - fraction.len() as i64;
    let scale = 10u128.checked_pow(u32::try_from(shift.unsigned_abs()).ok()?);
    if shift < 0 { Some(scale.map_or(0, |it| digits / it)) } else { digits.checked_mul(scale?) }
}

/// Rounds a number of billionths to the nearest whole number. `None` if that does not fit.
pub fn rounded(billionths: u128) -> Option<u64> {
    (billionths.checked_add(ONE / 2)? / ONE).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_every_spelling() {
        for number in ["1234.5", "1234,50", "1,234.5", "1.234,5", "1\u{202f}234,5", "1.2345e+03"] {
            assert_eq!(billionths(number, Comma::Thousands), Some(12345 * ONE / 10), "{number}");
        }
        assert_eq!(billionths("1,234", Comma::Thousands), Some(1234 * ONE));
        assert_eq!(billionths("1,234", Comma::Decimal), Some(1234 * ONE / 1000));
        assert_eq!(billionths("1,234,567", Comma::Decimal), Some(1_234_567 * ONE));
        for other in ["", ".", "-1", "1.2.3", "01.02.2024", "e5", "1e", "1e99", "nan", "0x10"] {
            assert_eq!(billionths(other, Comma::Decimal), None, "{other}");
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let mut lines = Lines::new(std::io::BufReader::new(std::io::repeat(b'a')));
        assert!(lines.advance().unwrap_err().to_string().starts_with("line 1: it is longer"));
    }
}
