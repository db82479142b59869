//! Folded stacks and `perf script` text, as inputs.

use std::collections::BTreeMap;

use super::CHAIN;
use super::bad_input::refused;
use crate::harness::{Reader, Sandbox, cases, repository, skip, sql, tool};

cases![
    folded_stacks_come_out_as_they_went_in,
    fractional_counts_keep_their_total,
    perfs_text_is_read_whichever_fields_it_has,
    perfs_text_without_call_chains_has_two_events,
    inlined_frames_and_lines_are_kept,
    each_tid_is_one_thread_with_its_name,
    our_own_text_keeps_time_off_the_cpu,
    cut_text_gives_what_it_holds,
    bad_text_is_refused_with_its_line,
    a_terminal_is_told_that_input_is_awaited,
    the_corpus_has_its_own_totals,
];

/// Makes `corpus` lead to the public test data, which must have `directory`.
pub fn need_corpus(it: &Sandbox, directory: &str) {
    let corpus = std::env::var_os("RINGTAP_CORPUS")
        .map_or(repository().join("../shared/corpus"), Into::into);
    if !corpus.join(directory).is_dir() {
        skip(format!("RINGTAP_CORPUS names no directory with test data in {directory}/"));
    }
    std::os::unix::fs::symlink(corpus, it.path("corpus")).unwrap();
}

/// The folded stacks of an input, which must be read without a warning.
#[track_caller]
pub fn fold(it: &Sandbox, arguments: &str) -> String {
    let run = it.ok(&format!("./ringtap convert {arguments} -o folded:-"));
    assert!(!run.stderr.contains("warning"), "{arguments}: {}", run.stderr);
    run.stdout
}

pub fn weights(folded: &str) -> BTreeMap<&str, u64> {
    let mut weights = BTreeMap::new();
    for (stack, weight) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        *weights.entry(stack).or_default() += weight.parse::<u64>().unwrap();
    }
    weights
}

pub fn total(folded: &str) -> u64 {
    weights(folded).values().sum()
}

/// Checks that `text` gives `expected`, in each of the ways that people save it.
#[track_caller]
pub fn assert_folds(it: &Sandbox, text: &str, options: &str, expected: &str) {
    let utf16 = |order: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
    };
    let forms = [
        ("plain", text.into()),
        ("crlf", text.replace('\n', "\r\n").into()),
        ("cr", text.replace('\n', "\r").into()),
        ("marked", format!("\u{feff}{text}").into()),
        ("little", utf16(u16::to_le_bytes)),
        ("big", utf16(u16::to_be_bytes)),
        ("spaced", format!("\n{}", text.replace('\n', "\n\n")).into()),
        ("titled", format!("Slow start; take 2\n\n# run 3\n{text}").into()),
    ];
    for (name, bytes) in forms {
        it.write(name, bytes);
        assert_eq!(fold(it, &format!("{name} {options}")), expected, "{name}");
    }
}

fn folded_stacks_come_out_as_they_went_in(it: &Sandbox) {
    let text = "#1;run 4\n[truncated] 1\n[truncated];_Z1fv 2\nmain 5000000000\n\
                main;<b> & c(int, char) 12 7\nmain;работа;仕事_[k] 3\nworker 12;[truncated];f 1\n";
    assert_folds(it, text, "", text);
    it.write("twice", "a;b 1\na;c 0\na;b\t2\na;\u{1b}[1m 1e+03");
    assert_eq!(fold(it, "twice"), "a; [1m 1000\na;b 3\n");
    it.write("invalid", b"a;b\xff 2\na;c 3\n");
    assert_eq!(fold(it, "invalid"), "a;b\u{fffd} 2\na;c 3\n");

    // After a line feed, these letters are the length and the fields of a protobuf message.
    let text = format!("\nr{0};{0} 1\n", "x".repeat(56));
    it.write("protobuf", &text);
    assert_eq!(fold(it, "protobuf"), text.trim_start());

    for text in ["{closure};f 1\n", "{\"meta\": 1};f 1\n", "<main>;f 1\n", "PK;f 1\n"] {
        it.write("other", text);
        assert_eq!(fold(it, "other"), text);
    }

    it.write("counted", "main;f 3\nmain;g 2\n");
    it.ok("./ringtap convert counted -o p.txt");
    assert_eq!(it.text("p.txt").matches(" f+0x").count(), 3);
    assert_eq!(fold(it, "p.txt"), it.text("counted"));
}

fn fractional_counts_keep_their_total(it: &Sandbox) {
    let text = "a;b 0.4\na;c 1.375\na;d 2.225\na;e 3\n";
    assert_folds(it, text, "", text);
    it.write("commas", text.replace('.', ","));
    assert_eq!(fold(it, "commas"), text);
    it.ok("./ringtap convert commas -o p.txt");
    assert_eq!(it.text("p.txt").matches(" a+0x").count(), 7);
    it.write("thousands", "a;b 1,234\na;c 1,000,000\n");
    assert_eq!(fold(it, "thousands"), "a;b 1234\na;c 1000000\n");
}

fn perf_record(it: &Sandbox, arguments: &str) {
    it.perf(&format!("record -q --no-buildid --no-bpf-event -o p.data {arguments}"));
}

fn perfs_text_is_read_whichever_fields_it_has(it: &Sandbox) {
    it.compile("gcc", "-fno-omit-frame-pointer -O0 $W/chain.c -o 'worker 12'");
    perf_record(it, "-e cpu-clock:u -c 2000000 -g --sample-cpu './worker 12'");
    let samples = it.read(Reader::Perf, "p.data").samples;
    let in_chain = samples.iter().filter(|it| it.has(CHAIN[0])).count() as u64;
    assert!(in_chain > 0);
    let mut first = None;
    for options in [
        "",
        "--header --ns -F +pid,+misc --show-task-events --show-mmap-events",
        "-F comm,tid,ip,sym",
        "-F comm,ip,sym,dso",
        "-F comm,period,event,ip,sym,symoff",
        "-F comm,pid,tid,cpu,time,ip,sym,dso",
        "-F ip,sym",
    ] {
        it.write("p.txt", it.perf(&format!("script -i p.data {options}")));
        let folded = fold(it, "p.txt");
        assert_eq!(total(&folded), samples.len() as u64, "{options}");
        let start = if options == "-F ip,sym" { "" } else { "worker 12;" };
        let stacks =
            weights(&folded).into_iter().filter(|it| it.0.split(';').any(|it| it == CHAIN[0]));
        let stacks = stacks.map(|(stack, weight)| {
            (stack.strip_prefix(start).unwrap().split_once("main;").unwrap().1.to_owned(), weight)
        });
        let stacks: Vec<_> = stacks.collect();
        assert_eq!(stacks.iter().map(|it| it.1).sum::<u64>(), in_chain, "{options}");
        assert_eq!(first.get_or_insert(stacks.clone()), &stacks, "{options}");
    }

    it.write("p.txt", it.perf("script -i p.data -F +pid"));
    it.ok("./ringtap convert p.txt -o copy.data");
    let facts = |file: &str| it.perf(&format!("script -i {file} -F comm,pid,tid,cpu,time,period"));
    assert_eq!(facts("copy.data"), facts("p.data"));
}

fn perfs_text_without_call_chains_has_two_events(it: &Sandbox) {
    it.build("chain");
    perf_record(it, "-e cpu-clock:u -e page-faults:u -d -F 500 ./chain");
    let facts = |file: &str| it.perf(&format!("script -i {file} -F tid,time,period,event"));
    let leaves = |text: &str| text.matches(&format!(" {}+0x", CHAIN[0])).count();
    let expected = leaves(&it.perf("script -i p.data"));
    assert!(expected > 0 && facts("p.data").contains("page-faults"));
    for options in ["", "-F +addr", "-F +srcline"] {
        it.write("p.txt", it.perf(&format!("script -i p.data {options}")));
        it.ok("./ringtap convert p.txt -o copy.data -o copy.txt");
        assert_eq!(facts("copy.data"), facts("p.data"), "{options}");
        assert_eq!(leaves(&it.text("copy.txt")), expected, "{options}");
    }
}

fn inlined_frames_and_lines_are_kept(it: &Sandbox) {
    let plain = "\
app 7 1.000001: 10 cycles:
\tffffffff81000010 [unknown] ([kernel.kallsyms])
\t            115e inner+0xe (inlined)
\t            115e middle+0xe (inlined)
\t            115e _Z5outeri+0xe (/bin/my app (deleted))
\t            2040 [unknown] (/lib/libc.so.6)
\t           27304 start_impl+0x84 (inlined)
\t            1080 a;b+0x20 (/bin/app)

";
    let expected = "app;a:b;start_impl;libc.so.6+0x2040;outer(int);middle;inner;[kernel.kallsyms]+0xffffffff81000010 1\n";
    assert_folds(it, plain, "", expected);
    it.write("lines", plain.replace(" (inlined)", "\n  app.c:12 (inlined)"));
    assert_eq!(fold(it, "lines"), expected);
    it.write("pasted", plain.replace('\t', "    ").replace("1.000001", "1,000001"));
    assert_eq!(fold(it, "pasted"), expected);
    it.ok("./ringtap convert lines -o p.txt");
    assert_eq!(it.text("p.txt").matches(" (inlined)\n").count(), 2);
}

fn each_tid_is_one_thread_with_its_name(it: &Sandbox) {
    let sample = |heading: &str| format!("{heading}: 1000 cpu-clock:\n\t1 f (/bin/app)\n\n");
    let headings = ["perf 70/70 5.000001", "worker 12 70/71 5.000002", "app 70/70 5.000003"];
    it.write("p.txt", headings.map(sample).concat());
    assert_eq!(fold(it, "p.txt"), "app;f 2\nworker 12;f 1\n");
    it.ok("./ringtap convert p.txt -o p.pftrace");
    let query = "select ts, pid, process.name, tid, thread.name
        from perf_sample join thread using (utid) join process using (upid) order by ts";
    let rows: Vec<_> = sql(&it.path("p.pftrace"), query).iter().map(|it| it.join(",")).collect();
    assert_eq!(
        rows,
        ["5000001000,70,app,70,app", "5000002000,70,app,71,worker 12", "5000003000,70,app,70,app"]
    );
    it.write("no-ids", ["worker 12 5.000002", "app 5.000003"].map(sample).concat());
    assert_eq!(fold(it, "no-ids"), "app;f 1\nworker 12;f 1\n");
}

fn our_own_text_keeps_time_off_the_cpu(it: &Sandbox) {
    it.build("sleepy");
    it.record("--trace-offcpu -o p.txt ./sleepy 3");
    let perf = it.read(Reader::Perf, "p.data");
    let folded = fold(it, "p.txt --weight period");
    for function in ["on_cpu", "off_long"] {
        let stacks = weights(&folded).into_iter().filter(|it| it.0.contains(function));
        assert_eq!(stacks.map(|it| it.1).sum::<u64>() as f64, perf.weight_of(function));
        assert!(perf.weight_of(function) > 0.0);
    }
}

fn cut_text_gives_what_it_holds(it: &Sandbox) {
    let sample = "app 7 1.000001: 10 cycles:\n\t10 f (/bin/app)\n\t20 main (/bin/app)\n\n";
    let cut = |length: usize| format!("{sample}{}", &sample[..length]);
    for (text, expected) in [
        ("a;b 2\na;".to_owned(), "a;b 2\n"),
        (cut(10), "app;main;f 1\n"),
        (cut(22), "app;main;f 1\n"),
        (cut(44), "app;f 1\napp;main;f 1\n"),
        (cut(52), "app;main;f 1\n"),
    ] {
        it.write("cut", &text);
        let run = it.ok("./ringtap convert cut -o folded:-").says("cut is cut short");
        assert_eq!(run.stdout, expected, "{text}");
    }
    it.write("trimmed", sample.repeat(2).trim_end());
    assert_eq!(fold(it, "trimmed"), "app;main;f 2\n");
}

fn bad_text_is_refused_with_its_line(it: &Sandbox) {
    let sample = "app 7 1.000001: 10 cycles:\n\t10 f (/bin/app)\n";
    for (text, options, cause) in [
        ("a;b 1\na;c\na;d 1\n", "", "line 2: \"a;c\" is not a stack"),
        ("a;b\na;c 1\na;d 1\n", "", "line 1: \"a;b\" is not a stack"),
        ("a;b 1\na;c -1\n", "", "line 2:"),
        ("a;b 1\na;c 1,234\n", "", "line 2: 1,234 may have a decimal comma"),
        ("a;b 1\na;c 18446744073709551615\n", "", "line 2: the counts add up"),
        ("a;b 0\n", "", "no samples"),
        (&format!("{}b 1\n", "a;".repeat(100_000)), "", "line 1: a stack has more than"),
        (&format!("{sample}\twhat\n\n"), "", "line 3: \"what\" is not"),
        (&format!("{sample}\nwhat\n{sample}"), "", "line 4: \"what\" is not"),
        ("# ========\n# hostname : a\n", "", "no samples"),
        ("a;b 1\n", "--input-format script", "no samples"),
        ("\nIt was built in 1999\nand rebuilt; twice.\nSee page 12\n", "", "does not start as"),
        ("name,count\nmain,12\n", "", "does not start as"),
        ("a\0;\0b\0 \x001\0\n\0", "", "UTF-16"),
        (" \r\n", "", "it is empty"),
    ] {
        it.write("bad", text);
        let line = format!("./ringtap convert bad {options} -o perf.data");
        refused(it, &line).exits(1).says("cannot read bad").says(cause);
    }
    refused(it, "./ringtap convert /bin/sh -o perf.data").exits(1).says("it is a program");
}

fn a_terminal_is_told_that_input_is_awaited(it: &Sandbox) {
    let line = "'./ringtap convert -o p.folded' /dev/null";
    let run = it.ok(&format!("printf 'a;b 1\\n\\4' | {} -qec {line}", tool("script").display()));
    assert!(run.stdout.contains("Ctrl-D"), "{run:?}");
    assert_eq!(it.text("p.folded"), "a;b 1\n");
}

fn the_corpus_has_its_own_totals(it: &Sandbox) {
    need_corpus(it, "other");
    for file in it.files("corpus/*/*.folded*") {
        assert_eq!(weights(&fold(it, &file)), weights(&it.text(&file)), "{file}");
    }
    for file in it.files("corpus/*/*.perf-script") {
        let text = it.text(&file);
        let lines = text.lines().filter(|it| it.trim_end().ends_with("cpu-clock:"));
        let periods: Vec<u64> =
            lines.map(|it| it.split_whitespace().nth_back(1).unwrap().parse().unwrap()).collect();
        assert_eq!(
            total(&fold(it, &format!("{file} --weight period"))),
            periods.iter().sum::<u64>()
        );
        let folded = fold(it, &format!("{file} --show-art-frames"));
        let frames = weights(&folded).into_iter().map(|it| it.0.matches(';').count() as u64 * it.1);
        assert_eq!(
            (total(&folded), frames.sum()),
            (periods.len() as u64, text.matches("\n\t").count() as u64),
            "{file}"
        );
    }
    let bitmaps = "corpus/simpleperf/perf_display_bitmaps";
    let by_thread = |extension: &str| {
        let (folded, mut threads) = (fold(it, &format!("{bitmaps}.{extension}")), BTreeMap::new());
        for (stack, weight) in weights(&folded) {
            *threads.entry(stack.split(';').next().unwrap().to_owned()).or_insert(0) += weight;
        }
        threads
    };
    assert_eq!(by_thread("perf-script"), by_thread("data"));
}
