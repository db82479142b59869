//! Parses a sample's frames. Each is `ADDRESS FUNCTION+OFFSET (FILE)`, where only the address is
//! always present. With `-F +srcline`, an indented `SOURCE:LINE` follows each frame.

use std::borrow::Cow;

use super::{INLINED, UNKNOWN};
use crate::{Frame, Image, Line, Shared, Synthesizer};

/// The width that perf pads an address to, including the space or tab before it.
pub const ADDRESS_WIDTH: usize = 17;
const KERNEL_START: u64 = 0xffff_0000_0000_0000;

pub fn is_address(word: &str) -> bool {
    let digits = word.strip_prefix("0x").unwrap_or(word);
    (1..=16).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_hexdigit())
}

/// One line of a call chain.
#[derive(Default)]
struct FrameLine<'a> {
    address: u64,
    function: &'a str,
    /// Whether the function has an offset, and so is a name whatever it looks like.
    has_offset: bool,
    file: &'a str,
    is_inlined: bool,
    source: Option<(&'a str, u32)>,
}

fn without_offset(text: &str) -> &str {
    text.rsplit_once("+0x").filter(|it| is_address(it.1)).map_or(text, |it| it.0)
}

/// Splits `FUNCTION (FILE)`. Both parts may contain parentheses of their own.
fn split_file(text: &str) -> (&str, &str) {
    let opens_path = |at: &usize| {
        let rest = &text[at + 1..];
        (*at == 0 || text[..*at].ends_with(' '))
            && rest.starts_with(['/', '['])
            && !rest.starts_with("[]")
    };
    let follows_offset = |at: &usize| {
        let before = text[..*at].strip_suffix(' ').unwrap_or_default();
        let digits = before.bytes().rev().take(16).take_while(u8::is_ascii_hexdigit).count();
        digits > 0 && before[..before.len() - digits].ends_with("+0x") && text.ends_with(')')
    };
    let mut brackets = text.rmatch_indices('(').map(|it| it.0);
    let start = brackets.clone().find(follows_offset).or_else(|| brackets.find(opens_path));
    let start = start.or_else(|| {
        let last = text.rfind(" (").map(|at| at + 1).or(text.starts_with('(').then_some(0));
        last.filter(|&at| text[at..].find(')') == Some(text.len() - at - 1))
    });
    let parts = start.and_then(|at| Some((&text[..at], text[at + 1..].rsplit_once(')')?.0)));
    parts.map_or((text, ""), |(function, file)| (function.trim_end(), file))
}

impl<'a> FrameLine<'a> {
    fn parse(line: &'a str) -> Self {
        let (address, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        let (function, file) = split_file(rest.trim_start());
        Self {
            address: u64::from_str_radix(address.trim_start_matches("0x"), 16).unwrap_or(0),
            function: without_offset(function),
            has_offset: without_offset(function).len() < function.len(),
            file: if file == INLINED { "" } else { without_offset(file) },
            is_inlined: file == INLINED,
            source: None,
        }
    }

    fn add_source(&mut self, line: &'a str) {
        let place = line.strip_suffix(" (inlined)");
        self.is_inlined |= place.is_some();
        let parts = place.unwrap_or(line).rsplit_once(':');
        let source = parts.and_then(|(file, number)| Some((file, number.parse().ok()?)));
        self.source = source.filter(|it| !matches!(it.0, "" | "??"));
    }

    fn library(&self) -> &str {
        match self.file {
            _ if self.address >= KERNEL_START => Image::KERNEL,
            "" | "unknown" => Synthesizer::NO_LIBRARY,
            file => file,
        }
    }

    /// The function's name. A frame without a symbol is named `FILE+0xADDRESS`, as in other
    /// formats.
    fn name(&self) -> Cow<'a, str> {
        if self.has_offset && !self.function.is_empty() {
            return self.function.into();
        } else if let Some((file, offset)) = self.function.split_once("[+")
            && let Some(offset) = offset.strip_suffix(']').filter(|it| is_address(it))
        {
            return format!("{file}+0x{offset}").into(); // simpleperf's spelling
        }
        match (self.function, self.library()) {
            ("" | UNKNOWN, Synthesizer::NO_LIBRARY) => format!("{:#x}", self.address).into(),
            ("" | UNKNOWN, path) => {
                let file = path.rsplit('/').next().unwrap_or_default();
                format!("{file}+{:#x}", self.address).into()
            }
            (function, _) => function.into(),
        }
    }

    fn line(&self) -> Line {
        let (file, number) = self.source.unwrap_or_default();
        Line { function: self.name().into(), file: file.into(), number }
    }
}

/// Parses the frames in [`Paragraph::chain`](super::paragraphs::Paragraph::chain), leaf first.
pub fn parse(chain: &str, synthesizer: &mut Synthesizer) -> Vec<Shared<Frame>> {
    let mut calls = Vec::<FrameLine<'_>>::new();
    for line in chain.lines() {
        match (line.strip_prefix(' '), calls.last_mut()) {
            (Some(source), Some(call)) => call.add_source(source),
            (Some(_), None) => {}
            (None, _) => calls.push(FrameLine::parse(line)),
        }
    }
    // perf also marks a function as inlined if its DWARF name differs from its symbol. So a line
    // counts as inlined only if the next one has the same address.
    let frames = calls.chunk_by(|inner, outer| inner.is_inlined && inner.address == outer.address);
    let frame = |calls: &[FrameLine<'_>]| {
        let own = &calls[calls.len() - 1];
        let has_lines = calls.len() > 1 || own.source.is_some();
        let lines: Vec<_> = calls.iter().filter(|_| has_lines).map(FrameLine::line).collect();
        synthesizer.frame_with_lines(own.library(), &own.name(), &lines)
    };
    frames.map(frame).collect()
}

#[test]
fn a_function_is_told_from_its_file() {
    for (function, file) in [
        ("f(int)", "/bin/a (deleted)"),
        ("(anonymous namespace)::f(void (*)(int))", "[kernel.kallsyms]"),
        ("std::function<void (int)>::operator()(int)", ""),
        ("run(void (*)(int))", ""),
        ("func ([]int) at (x)", "./a.out"),
        ("", "/bin/a"),
    ] {
        let text = if file.is_empty() { function.into() } else { format!("{function} ({file})") };
        assert_eq!(split_file(text.trim_start()), (function, file));
    }
}
