//! Recognising the format of a profile by its content.

use std::cell::LazyCell;
use std::io::Read;

use ringtap_proto::perf_data::Dialect;
use ringtap_proto::{apple, firefox, folded, perfetto, pprof, script, studio};

use crate::text::decoded;

/// How many bytes from the start of a file are looked at to recognise its format.
pub(super) const PROBE_SIZE: u64 = 2 << 20;

/// A format that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputFormat {
    /// perf.data, from ringtap, perf or simpleperf.
    PerfData,
    /// simpleperf's samples as Android Studio saves them.
    Studio,
    /// pprof's protobuf.
    Pprof,
    /// A Perfetto trace.
    Perfetto,
    /// The JSON of the Firefox Profiler.
    Firefox,
    /// The XML of Apple's `xctrace export`.
    Xctrace,
    /// The text of Deep Copy, in Apple's Instruments.
    Instruments,
    /// The text of Apple's `sample`.
    Sample,
    /// The text of `perf script`.
    Script,
    /// Folded stacks, as flamegraph.pl takes them.
    Folded,
}

impl InputFormat {
    /// Every format, in the order in which they are tried.
    pub const ALL: &[Self] = &[
        Self::PerfData,
        Self::Studio,
        Self::Pprof,
        Self::Perfetto,
        Self::Firefox,
        Self::Xctrace,
        Self::Instruments,
        Self::Sample,
        Self::Script,
        Self::Folded,
    ];

    /// What a user may call it: its usual name, and then any aliases.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::PerfData => &["perf", "data", "perf.data", "perf-data"],
            Self::Studio => &["studio"],
            Self::Pprof => &["pprof"],
            Self::Perfetto => &["perfetto", "pftrace"],
            Self::Firefox => &["firefox", "json", "gecko"],
            Self::Xctrace => &["xctrace"],
            Self::Instruments => &["instruments"],
            Self::Sample => &["sample"],
            Self::Script => &["script", "txt"],
            Self::Folded => &["folded"],
        }
    }

    /// The format of a file that begins with `start`.
    pub(super) fn recognize(start: &[u8]) -> Option<Self> {
        let text = LazyCell::new(|| {
            let mut text = Vec::new();
            let _ = decoded(start).read_to_end(&mut text); // a slice cannot fail
            text
        });
        // Text can parse as protobuf, whose first byte is often a line feed. But every real message
        // has other control characters, and no text has a NUL.
        let may_be_protobuf = || text.iter().any(|&it| it < 0x1b && !it.is_ascii_whitespace());
        let may_be_text = || !text.iter().take(4096).any(|&it| it == 0);
        Self::ALL.iter().copied().find(|format| match format {
            Self::PerfData => Dialect::of(start).is_some(),
            Self::Studio => studio::recognizes(start),
            Self::Pprof => may_be_protobuf() && pprof::recognizes(start),
            Self::Perfetto => may_be_protobuf() && perfetto::is_trace(start),
            _ if !may_be_text() || is_method_trace(start) => false,
            Self::Firefox => firefox::recognizes(&text),
            Self::Xctrace => apple::xctrace::recognizes(&text),
            Self::Instruments => apple::deep_copy::recognizes(&text),
            Self::Sample => apple::sample::recognizes(&text),
            Self::Script => script::recognizes(&text),
            Self::Folded => folded::recognizes(&text),
        })
    }
}

/// Whether a file that begins with `start` is an SVG picture.
pub fn is_svg(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    ["<?xml", "<!DOCTYPE svg", "<svg"].iter().any(|it| start.starts_with(it))
        && start.contains("<svg")
}

/// Whether it is a method trace from ART's own profiler. Those end in `.trace`, as Studio's samples
/// do. One starts with a text header or, if it was streamed, with a magic number and a version.
fn is_method_trace(start: &[u8]) -> bool {
    start.starts_with(b"*version\n") || matches!(start, [b'S', b'L', b'O', b'W', _, 0, ..])
}

/// Why a file that begins with `start` cannot be read as a profile, and what to do.
pub(super) fn why_unrecognized(start: &[u8]) -> &'static str {
    match start {
        [0x7f, b'E', b'L', b'F', ..] => {
            "it is a program or a library, not a profile; profile a program with ringtap record"
        }
        [9..127, 0, 9..127, 0, 9..127, 0, ..] | [0, 9..127, 0, 9..127, 0, 9..127, ..] => {
            "it looks like UTF-16 without a byte-order mark; save it as UTF-8"
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            "it is compressed, but not with gzip or zip; decompress it into a pipe"
        }
        _ if is_method_trace(start) => {
            "it is a method trace of Android's runtime, not simpleperf's samples; open it in Android Studio, or record with ringtap android"
        }
        _ if start.get(257..262) == Some(b"ustar") => {
            "it is a tar archive; unpack it, and name the profiles"
        }
        _ if is_svg(start) || start.starts_with(b"digraph") => {
            "it is a picture; name the profile that it was drawn from"
        }
        _ => {
            "it does not start as any known kind of profile does; name its kind with --input-format"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_says_what_the_file_is() {
        let tar = [&[0; 257][..], b"ustar"].concat();
        let cases: [(&[u8], _); 6] = [
            (b"\xfd7zXZ\0", "compressed"),
            (&tar, "tar archive"),
            (b"*version\n3\nclock=dual\n*threads\n1\tmain 2\n", "method trace"),
            (b"SLOW\xf3\0\x20\0", "method trace"),
            (b"<?xml version=\"1.0\"?>\n<svg>", "picture"),
            (b"<?xml version=\"1.0\"?>\n<html>", "does not start as"),
        ];
        for (start, cause) in cases {
            assert_eq!(InputFormat::recognize(start), None);
            assert!(why_unrecognized(start).contains(cause), "{cause}");
        }
    }
}
