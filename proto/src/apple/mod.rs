//! Readers for the profiles of Apple's tools: Instruments, `xctrace` and `sample`.

pub mod deep_copy;
pub mod sample;
mod tree;
pub mod xctrace;

use std::borrow::Cow;

use crate::{Frame, Line, Shared, Synthesizer};

/// Finishes demangling a legacy Rust symbol. Apple's tools demangle it as C++, which leaves its
/// `$LT$` escapes and its hash.
pub(crate) fn demangled(name: &str) -> Cow<'_, str> {
    let path = name.split_once(" (.llvm.").map_or(name, |it| it.0);
    let is_hash = |it: &str| it.len() == 16 && it.bytes().all(|it| it.is_ascii_hexdigit());
    if !path.rsplit_once("::h").is_some_and(|it| is_hash(it.1)) {
        return name.into();
    }
    let parts: String = path.split("::").map(|part| format!("{}{part}", part.len())).collect();
    let symbol = format!("_ZN{parts}E");
    rustc_demangle::try_demangle(&symbol).map_or(name.into(), |it| format!("{it:#}").into())
}

/// Makes the frame of the function `name`. `source` is a source file and a line number.
fn frame(
    synthesizer: &mut Synthesizer,
    library: &str,
    name: &str,
    source: Option<(&str, u32)>,
) -> Shared<Frame> {
    let name = demangled(name);
    let line =
        source.map(|(file, number)| Line { function: (*name).into(), file: file.into(), number });
    synthesizer.frame_with_lines(library, &name, line.as_slice())
}

/// Parses the name and the id from `Main Thread  0x1ee7` or `Main Thread (0x1ee7)`, which may be
/// followed by `(Process, pid: 12)`. Only the low 32 bits of the id are kept.
fn split_thread(label: &str) -> Option<(&str, u32)> {
    let start = label.rfind("0x")?;
    let (name, rest) = (&label[..start], &label[start + 2..]);
    let (digits, rest) = rest.split_at(rest.find([' ', ')']).unwrap_or(rest.len()));
    let name = name.strip_suffix('(').unwrap_or(name).strip_suffix(' ')?.trim_end();
    let is_last = matches!(rest, "" | ")") || rest.contains("pid: ");
    Some((name, u64::from_str_radix(digits, 16).ok().filter(|_| is_last)? as u32))
}

/// Parses the name and the pid from `Process (12)`.
fn split_process(label: &str) -> Option<(&str, u32)> {
    let (name, pid) = label.strip_suffix(')')?.rsplit_once(" (")?;
    Some((name.trim_end(), pid.parse().ok()?))
}
