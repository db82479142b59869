//! The formats of other profilers that cannot be read. They are recognised so that none is taken for
//! a format that can, and so that the refusal can say how to get one.

use ringtap_proto::stack_list;

/// How many lines at the top of a text are searched.
const EARLY_LINES: usize = 200;

const METHOD_TRACE: &str = "it is a method trace of Android's runtime, not simpleperf's samples; open it in Android Studio, or record with ringtap android";
const LEGACY_PPROF: &str =
    "it is in one of pprof's legacy formats; convert it with `pprof -proto PROGRAM FILE`";
const JFR: &str = "it is a Java Flight Recorder (JFR) recording; make folded stacks of the .jfr file with async-profiler's `jfrconv -o collapsed`";

const CALLGRIND: &str =
    "it is in Callgrind's format, which holds no stacks; open it in KCachegrind";
const GO_TEXT: &str = "it is the text of a Go profile; fetch it again without debug=1";
const WEB_PAGE: &str = "it is a web page; name the profile that it shows, or links to";

/// By their first bytes.
const MAGIC: &[(&[u8], &str)] = &[
    (b"*version\n", METHOD_TRACE),
    (b"FLR\0", JFR),
    (
        b"JAVA PROFILE 1.0",
        "it is a Java heap dump (HPROF); open it in Eclipse MAT or Android Studio",
    ),
    (
        b"Nettrace",
        "it is a .NET .nettrace file; open it in PerfView, or record with DOTNET_PerfMapEnabled=1 ringtap record",
    ),
    (b"gmon\x01\0\0\0", "it is gprof's gmon.out, which holds no stacks; read it with gprof"),
    (
        b"\xfb\xa9\x03",
        "it is from Python's cProfile, and holds no stacks; read it with `python -m pstats`",
    ),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0", LEGACY_PPROF),
    (b"heap profile: ", LEGACY_PPROF),
    (b"goroutine profile: total ", GO_TEXT),
    (b"--- contention:\n", GO_TEXT),
    (b"--- mutex:\n", GO_TEXT),
    (b"v8-version,", "it is V8's log, from --prof; read it with `node --prof-process`"),
    (b"sample.interval=", "it is from R's Rprof; read it with summaryRprof()"),
    (b"Flat profile:\n", "it is gprof's report, which holds no stacks; run ringtap record instead"),
];

/// JSON, by what it contains.
const JSON: &[(&str, &str)] = &[
    ("\"attached_probes\"", "it is bpftrace's JSON; run bpftrace without -f json"),
    (
        "speedscope.app/file-format-schema",
        "it is speedscope's JSON; open it at speedscope.app, or have its profiler write folded stacks or pprof",
    ),
    ("\"traceEvents\"", "it is a trace in Chrome's JSON format; open it at ui.perfetto.dev"),
    ("\"selfSize\"", "it is a V8 .heapprofile; open it in Chrome's DevTools"),
    (
        "\"callFrame\"",
        "it is a V8 .cpuprofile; load it at profiler.firefox.com, and convert the file that you download from there",
    ),
    (
        "",
        "it is JSON, but not the Firefox Profiler's; have its profiler write folded stacks or pprof",
    ),
];

/// Text, by how one of its first lines starts, without indentation.
const LINES: &[(&str, &str)] = &[
    ("<!DOCTYPE html", WEB_PAGE),
    ("<!doctype html", WEB_PAGE),
    ("jdk.ExecutionSample {", JFR),
    ("# callgrind format", CALLGRIND),
    ("events: Ir", CALLGRIND),
    ("creator: xdebug", CALLGRIND),
    ("time_unit: ", "it is from Valgrind's Massif; read it with ms_print"),
    ("# tracer: ", "it is ftrace's text; open it at ui.perfetto.dev"),
    ("# Total Lost Samples: ", "it is the output of `perf report`; name the perf.data instead"),
    ("--- Execution profile ---", "it is async-profiler's summary; run that with -o collapsed"),
    ("Full thread dump ", "it is a JVM's thread dump; fold it with stackcollapse-jstack.pl"),
    (
        "waker:  ",
        "it is from bcc's offwaketime or wakeuptime, with two threads to a stack; run that with -f",
    ),
    (
        "Attaching to pid ",
        "it is from bcc's memleak; fold it with a script, or count allocations with bcc's stackcount",
    ),
];

/// If a file that begins with `start`, or with `text` once decoded, is in such a format: what it is,
/// and what to do.
pub fn describe(start: &[u8], text: &[u8]) -> Option<&'static str> {
    // A method trace that was streamed has a magic number and a version.
    if matches!(start, [b'S', b'L', b'O', b'W', _, 0, ..]) {
        return Some(METHOD_TRACE);
    } else if let Some(found) = MAGIC.iter().find(|it| start.starts_with(it.0)) {
        return Some(found.1);
    }
    let text = String::from_utf8_lossy(text);
    let mut marks = text.chars().filter(|it| !it.is_whitespace());
    if matches!([marks.next(), marks.next()], [Some('{' | '['), Some('"')] | [Some('['), Some('{')])
    {
        return JSON.iter().find(|it| text.contains(it.0)).map(|it| it.1);
    }
    let mut lines = text.split(['\n', '\r']).take(EARLY_LINES).map(str::trim_start);
    // An entry of a map ends in a count, as a folded stack does.
    if lines.clone().any(|it| it.starts_with('@') && it.contains("]: "))
        && !stack_list::recognizes(text.as_bytes())
    {
        return Some(
            "it has bpftrace's maps, but no stacks; put kstack or ustack among their keys",
        );
    }
    lines.find_map(|line| LINES.iter().find(|it| line.starts_with(it.0))).map(|it| it.1)
}
