//! Groups the lines of the text into paragraphs, one for each sample.

use super::frames::{ADDRESS_WIDTH, is_address};
use super::heading::Heading;
use crate::text::{self, Lines, MAX_DEPTH, MAX_LINE, MAX_TITLE_LINES};
use crate::{Arch, Header, ReadError};

const EXPECTED: &str = "a sample's first line or a frame, as perf script prints them";

/// The text of one sample.
#[derive(Default)]
pub struct Paragraph {
    /// The number of its first line.
    pub line: u64,
    /// The sample's first line. Empty if only call chains were printed.
    pub heading: String,
    /// A line for each frame, without indentation. A frame's source follows it, indented by a space.
    pub chain: String,
    /// Whether the sample has a call chain that no blank line has ended yet.
    pub is_open: bool,
    has_time: bool,
    is_side_band: bool,
    /// Whether `chain` holds only the frame from the heading. A call chain replaces that frame.
    is_flat: bool,
    depth: usize,
}

impl Paragraph {
    fn new(line: u64, text: &str, heading: &Heading<'_>) -> Self {
        // Without a time, be strict: a folded stack's count or a title's last word can look like an
        // address.
        let is_frame = |it: &&str| {
            let function = it.split_once(' ').filter(|it| !text::is_digits(it.1));
            heading.time.is_some() || function.is_some() && !heading.name.contains(';')
        };
        let frame = heading.frame.filter(is_frame);
        Self {
            line,
            heading: text.to_owned(),
            chain: frame.map(|it| format!("{it}\n")).unwrap_or_default(),
            has_time: heading.time.is_some(),
            is_side_band: heading.is_side_band,
            is_flat: frame.is_some(),
            ..Self::default()
        }
    }

    fn add_frame(&mut self, text: &str) {
        if std::mem::take(&mut self.is_flat) {
            self.chain.clear();
        }
        self.chain.extend([text, "\n"]);
        (self.depth, self.is_open) = (self.depth + 1, true);
    }
}

pub struct Paragraphs<'a> {
    lines: Lines<'a>,
    /// The facts from the comment lines of `perf script --header`.
    pub header: Header,
    pub is_truncated: bool,
    current: Option<Paragraph>,
    /// Whether the first sample had a time. `None` until there has been a sample.
    has_times: Option<bool>,
    /// Whether the last frame ended with `(FILE)`. If so, a final line without that is cut short.
    has_files: bool,
    title_lines: usize,
}

impl<'a> Paragraphs<'a> {
    pub fn new(lines: Lines<'a>) -> Self {
        Self {
            lines,
            header: Default::default(),
            is_truncated: Default::default(),
            current: Default::default(),
            has_times: Default::default(),
            has_files: Default::default(),
            title_lines: Default::default(),
        }
    }

    pub fn next(&mut self) -> Result<Option<Paragraph>, ReadError> {
        while self.lines.advance()? {
            let ended = self.read_line()?;
            if let Some(sample) = self.accept(ended)? {
                return Ok(Some(sample));
            }
        }
        let last = self.current.take();
        self.accept(last)
    }

    /// Whether reading stopped inside the call chain of a sample that has a time.
    pub fn is_within_sample(&self) -> bool {
        self.current.as_ref().is_some_and(|it| it.has_time && it.depth > 0)
    }

    /// Returns `paragraph` if it is a sample. Side-band records and title lines are skipped, and
    /// anything else is an error.
    fn accept(&mut self, paragraph: Option<Paragraph>) -> Result<Option<Paragraph>, ReadError> {
        let Some(paragraph) = paragraph.filter(|it| !it.is_side_band) else { return Ok(None) };
        if paragraph.has_time || !paragraph.chain.is_empty() || self.has_times == Some(false) {
            self.has_times.get_or_insert(paragraph.has_time);
            return Ok(Some(paragraph));
        }
        self.title_lines += 1;
        if self.has_times.is_none() && self.title_lines <= MAX_TITLE_LINES {
            return Ok(None);
        }
        let cause = text::unexpected(&paragraph.heading, EXPECTED);
        Err(ReadError::Line { line: paragraph.line, cause })
    }

    /// Processes the current line. Returns the previous paragraph if this line ends it.
    fn read_line(&mut self) -> Result<Option<Paragraph>, ReadError> {
        let (line, number) = (self.lines.text(), self.lines.number());
        let text = line.trim_start();
        if text.is_empty() {
            let is_finished = !self.lines.is_unfinished();
            self.current.iter_mut().for_each(|it| it.is_open &= !is_finished);
            return Ok(self.current.take_if(|it| it.heading.is_empty()));
        }
        let indent = line.len() - text.len();
        let first = text.split([' ', '\t']).next().unwrap_or_default();
        let heading = (!line.starts_with('\t')).then(|| Heading::parse(line));
        let has_time = heading.as_ref().is_some_and(|it| it.time.is_some());
        let is_in_timed = self.current.as_ref().is_some_and(|it| it.has_time);
        let is_frame = is_address(first)
            && (is_in_timed && indent > 0 || indent + first.len() >= ADDRESS_WIDTH)
            && (heading.is_none() || self.current.as_ref().is_some_and(|it| !it.is_flat))
            && !has_time;

        if self.lines.is_unfinished() && self.has_times.is_some() | is_in_timed {
            let has_frame = is_frame || heading.as_ref().is_some_and(|it| it.frame.is_some());
            let is_whole = match has_frame {
                true => text.ends_with(')') || !self.has_files,
                false => is_annotation(line) || text.starts_with('#'),
            };
            if !is_whole && (self.has_files || !has_time) {
                self.is_truncated = true;
                self.current.take_if(|it| indent > 0 && it.is_open | it.chain.is_empty());
                return Ok(None);
            }
        }
        if is_frame {
            let paragraph = self.current.get_or_insert_default();
            paragraph.add_frame(text);
            self.has_files = text.ends_with(')');
        } else if line.starts_with("# ") || line.starts_with('#') && !has_time {
            describe(&mut self.header, line);
        } else if !has_time && is_annotation(line) {
            if let Some(paragraph) = self.current.as_mut().filter(|it| !it.chain.is_empty())
                && is_source(line)
            {
                paragraph.chain.extend([" ", text, "\n"]);
            }
        } else if heading.is_some() || self.has_times.is_none() && !is_in_timed {
            let heading = heading.unwrap_or_default();
            self.has_files = heading.frame.map_or(self.has_files, |it| it.ends_with(')'));
            return Ok(self.current.replace(Paragraph::new(number, line, &heading)));
        } else {
            return Err(self.lines.unexpected(EXPECTED));
        }
        match &self.current {
            Some(it) if it.depth > MAX_DEPTH => Err(self.lines.error(text::too_deep())),
            Some(it) if it.chain.len() > MAX_LINE => {
                let limit = MAX_LINE >> 20;
                Err(self.lines.error(format!("a sample takes over {limit} MB; shorten it")))
            }
            _ => Ok(None),
        }
    }
}

/// Whether the line is `SOURCE:LINE`, or the `FILE[ADDRESS]` that perf prints if it found no
/// source.
fn is_source(line: &str) -> bool {
    let Some(text) = line.strip_prefix("  ").filter(|it| !it.starts_with(' ')) else {
        return false;
    };
    let text = text.trim_end_matches(" (inlined)");
    let address = text.strip_suffix(']').and_then(|it| it.rsplit_once('['));
    text.rsplit_once(':').is_some_and(|it| text::is_digits(it.1) || it.1 == "?")
        || address.is_some_and(|it| is_address(it.1))
}

/// Whether the line is extra detail of a sample: source, registers, an instruction or a
/// tracepoint's fields.
fn is_annotation(line: &str) -> bool {
    let starts = ["\t\t", "\ttracing data:", " ABI:", " insn:", " ilen:", "|"];
    is_source(line) || starts.iter().any(|it| line.starts_with(it))
}

fn describe(header: &mut Header, comment: &str) {
    let Some((key, value)) = comment[1..].split_once(':') else { return };
    let value = value.trim();
    match key.trim() {
        "hostname" => header.hostname = value.to_owned(),
        "os release" => header.kernel_release = value.to_owned(),
        "arch" => header.arch = Arch::from_name(value).unwrap_or_default(),
        "cmdline" => header.command_line = value.split(' ').map(str::to_owned).collect(),
        _ => {}
    }
}
