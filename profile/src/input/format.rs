//! Recognising the format of a profile by its content.

use std::cell::LazyCell;
use std::io::Read;

use ringtap_proto::perf_data::Dialect;
use ringtap_proto::{apple, firefox, folded, perfetto, pprof, script, stack_list, studio};

use super::foreign;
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
    /// The lists of stacks that bpftrace, bcc and DTrace print.
    StackList,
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
        Self::StackList,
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
            Self::StackList => &["stacks", "bpftrace", "bcc", "dtrace"],
            Self::Script => &["script", "txt"],
            Self::Folded => &["folded"],
        }
    }

    /// Whether one of its samples may stand for several.
    pub(crate) fn has_sums(self) -> bool {
        !matches!(
            self,
            Self::PerfData | Self::Studio | Self::Perfetto | Self::Xctrace | Self::Script
        )
    }

    /// The format of a file that begins with `start`.
    pub(super) fn recognize(start: &[u8]) -> Option<Self> {
        let text = LazyCell::new(|| as_text(start));
        // Text can parse as protobuf, whose first byte is often a line feed. But every real message
        // has other control characters, and no text has a NUL.
        let may_be_protobuf = || text.iter().any(|&it| it < 0x1b && !it.is_ascii_whitespace());
        let may_be_text = !as_text(&start[..start.len().min(4096)]).contains(&0);
        // Names can be anything, another format's magic number included. So the two forms in which
        // we write text are looked for first.
        if may_be_text && script::starts_with_sample(&text) {
            return Some(Self::Script);
        } else if may_be_text && folded::has_only_stacks(&text) {
            return Some(Self::Folded);
        }
        let is_foreign = LazyCell::new(|| foreign::describe(start, &text).is_some());
        Self::ALL.iter().copied().find(|format| match format {
            Self::PerfData => Dialect::of(start).is_some(),
            Self::Studio => studio::recognizes(start),
            Self::Pprof => may_be_protobuf() && pprof::recognizes(start),
            Self::Perfetto => may_be_protobuf() && perfetto::is_trace(start),
            _ if !may_be_text => false,
            Self::Firefox => firefox::recognizes(&text),
            Self::Xctrace => apple::xctrace::recognizes(&text),
            _ if *is_foreign => false,
            Self::Instruments => apple::deep_copy::recognizes(&text),
            Self::Sample => apple::sample::recognizes(&text),
            Self::StackList => stack_list::recognizes(&text),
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

fn as_text(start: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    let _ = decoded(start).read_to_end(&mut text); // a slice cannot fail
    text
}

/// Why a file that begins with `start` cannot be read as a profile, and what to do.
pub(super) fn why_unrecognized(start: &[u8]) -> &'static str {
    if let Some(cause) = foreign::describe(start, &as_text(start)) {
        return cause;
    }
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
        _ if start.get(257..262) == Some(b"ustar") => {
            "it is a tar archive; unpack it, and name the profiles"
        }
        _ if matches!(start.iter().filter(|&&it| it == 0).count(), 1..4)
            && str::from_utf8(start).is_ok() =>
        {
            "it is text with a NUL byte in it; remove that, or name its kind with --input-format"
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
        let cases: [(&[u8], _); _] = [
            (b"FLR\0\0\x02\0\x01", "JFR"),
            (br#"{"nodes":[{"id":1,"callFrame":{"functionName":"stackTable"}}]}"#, ".cpuprofile"),
            (b"{\n \"nodes\": [{\n \"callFrame\": {},\n \"children\": [\n  2\n", ".cpuprofile"),
            (br#"{"$schema":"https://www.speedscope.app/file-format-schema.json","name":"meta","x":["threads"]}"#, "speedscope"),
            (br#"{"traceEvents":[{"args":{"callFrame":1}}]}"#, "Chrome's JSON"),
            (br#"[{"ph":"X"}]"#, "it is JSON"),
            (b"# callgrind format\nfn=a;b 1\n16 20\n", "Callgrind"),
            (b"# tracer: nop\n  sh-1  [000] 1.5: sched_switch: prev_pid=1\n", "ftrace"),
            (b"# ========\n#\n# Total Lost Samples: 0\n", "perf report"),
            (b"    target:          a\n    ffffffff810df082 f\n    waker:           b\n        4\n", "wakeuptime"),
            (b"Notes\n  see page\n                 12\n", "does not start as"),
            (b"\n\n@[bash]: 3\n@[sh]: 4\n", "bpftrace's maps"),
            (br#"{"type": "attached_probes", "data": {"probes": 1}}"#, "-f json"),
            (b"version: 1\ncreator: xdebug 3.1\nfn=(1) a;b\n3 100 0\n", "Callgrind"),
            (b"--- mutex:\ncycles/second=1000\n100 2 @ 0x1 0x2\n", "Go profile"),
            (b"v8-version,12,4,254,21\ntick,0x7f,1200,0\n", "--prof-process"),
            (b"sample.interval=20000\n\"g\" \"f\" \n", "Rprof"),
            (b"Flat profile:\n\nEach sample counts as 0.01 seconds.\n", "gprof"),
            (b"<!DOCTYPE html>\n<html>", "web page"),
            (b"\xfd7zXZ\0", "compressed"),
            (&tar, "tar archive"),
            (b"    a`f\0\n      2\n", "NUL byte"),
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
