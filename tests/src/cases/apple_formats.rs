//! The profiles of Apple's tools, as inputs.

use std::collections::BTreeMap;

use super::bad_input::refused;
use super::text_formats::{assert_folds, fold, need_corpus, total, weights};
use crate::harness::{Sandbox, cases};

cases![
    deep_copies_of_every_version_agree,
    every_unit_is_scaled,
    a_deep_copy_need_not_have_threads,
    samples_call_graph_has_self_counts,
    xctraces_references_are_followed,
    cut_profiles_give_what_they_hold,
    bad_profiles_are_refused_with_their_place,
    the_corpus_matches_its_results,
];

/// Weight, self weight, and the name with its indentation.
const ROWS: [(&str, &str, &str); 9] = [
    ("10.00 s", "0 s", "My App (123)"),
    ("6.00 s", "0 s", " Main Thread  0x1ee7"),
    ("6.00 s", "1.50 s", "  main"),
    ("4.50 s", "4.50 s", "   -[Vue рисовать:] (a; b)"),
    ("4.00 s", "0 s", " worker 12 0x7ee1"),
    ("4.00 s", "4.00 s", "  _$LT$T$GT$::run::h0123456789abcdef"),
    ("2.00 ms", "0 s", "helper (124)"),
    ("2.00 ms", "0 s", " Main Thread (0x2a) (helper, pid: 124)"),
    ("2.00 ms", "2.00 ms", "  0x1234"),
];

const SAMPLE: &str = "\
Analysis of sampling My App (pid 77) every 10 milliseconds
Process:         My App [77]

Call graph:
    9 Thread_501: worker 12
    + 9 main  (in My App) + 41  [0x10384b549]  main.c:12
    +   5 f(int)  (in libf.dylib) + 10,20  [0x7fff1d6,0x7fff1e0]
    +   ! 2 ???  (in libg.dylib)  load address 0x1000 + 0x2f  [0x102f]
    +   ! 1 ???  (in <unknown binary>)  [0x344e]
    +   3 f(int)  (in libf.dylib) + 30  [0x7fff1ea]
    1 Thread_502
      1 start

Total number in stack (recursive counted multiple, when >=5):
        8       f(int)  (in libf.dylib) + 10  [0x7fff1d6]
";

const XCTRACE: &str = r#"<?xml version="1.0"?>
<trace-query-result><node><schema name="time-profile"><col><name>Weight</name></col></schema>
<row><sample-time id="1">1000000</sample-time><thread id="2" fmt="Main Thread 0x2a (App, pid: 7)"><tid id="3">42</tid><process id="4" fmt="App (7)"><pid id="5">7</pid></process></thread><core id="6">3</core><weight id="7">1000000</weight><backtrace id="8"><frame id="9" name="f&lt;é&gt;"><binary id="10" name="App" path="/App"/></frame><frame id="11" name="main"><binary ref="10"/></frame></backtrace></row>
<row><sample-time id="12">2000000</sample-time><thread ref="2"/><core ref="6"/><weight ref="7"/><backtrace ref="8"/></row>
<row><sample-time id="13">3000000</sample-time><thread ref="2"/><weight id="14">500</weight><tagged-backtrace id="15"><backtrace id="16"><frame ref="11"/></backtrace></tagged-backtrace></row>
<row><sample-time id="17">4000000</sample-time><thread ref="2"/><weight ref="7"/><backtrace id="18"><text-addresses id="19">16 32</text-addresses></backtrace></row>
<row><sample-time id="20">5000000</sample-time><thread ref="2"/><weight ref="7"/><sentinel/></row>
<row><sample-time id="21">6000000</sample-time><thread ref="2"/><thread-state id="22">Blocked</thread-state><weight ref="7"/><backtrace ref="16"/></row>
</node></trace-query-result>
"#;

fn deep_copy(rows: &[(&str, &str, &str)]) -> String {
    let rows = rows.iter().map(|(total, own, name)| format!("{total}  50.0%\t{own}\t \t{name}\n"));
    format!("Weight\tSelf Weight\t\tSymbol Name\n{}", rows.collect::<String>())
}

/// The distinct `NAME PID/TID` of an input's threads, in the order of their samples.
fn threads(it: &Sandbox, file: &str) -> Vec<String> {
    let text = it.ok(&format!("./ringtap convert {file} -o script:-")).stdout;
    let headings = text.lines().filter(|line| !line.starts_with('\t'));
    let mut threads: Vec<_> =
        headings.filter_map(|line| Some(line.split_once(" [0")?.0.to_owned())).collect();
    threads.dedup();
    threads
}

fn deep_copies_of_every_version_agree(it: &Sandbox) {
    let text = deep_copy(&ROWS);
    let expected = "Main Thread;0x1234 2\nMain Thread;main 1500\n\
                    Main Thread;main;-[Vue рисовать:] (a: b) 4500\nworker 12;<T>::run 4000\n";
    assert_folds(it, &text, "", expected);
    assert_eq!(
        threads(it, "plain"),
        ["Main Thread 123/7911", "worker 12 123/32481", "Main Thread 124/42"]
    );
    for version in [
        text.replace("\t \t", "\t ").replace("\t\tSymbol Name", "\tSymbol Names"),
        text.replace("\t0 s\t", "\t-\t"),
        text.replace('\t', "    "),
        format!("```\n{}```\n", text.replace(" (", "\u{a0}(")),
        text.replace('.', ",").replace('%', "\u{a0}%").replace(" s\t", "\u{a0}s\t"),
        text.split_once('\n').unwrap().1.trim_end().to_owned(),
    ] {
        it.write("copy", &version);
        assert_eq!(fold(it, "<copy"), expected, "{version}");
        assert_eq!(fold(it, "copy --format instruments"), expected, "{version}");
    }
}

fn every_unit_is_scaled(it: &Sandbox) {
    let times: &[(&str, u64)] = &[
        ("1.50 min", 90_000_000_000),
        ("2.25 s", 2_250_000_000),
        ("1,234.00 ms", 1_234_000_000),
        ("0.29 ms", 290_000),
        ("100.00 µs", 100_000),
        ("7 ns", 7),
    ];
    let cycles: &[(&str, u64)] =
        &[("1.01 Gc", 1_010_000_000), ("4.35 Mc", 4_350_000), ("1.34 Kc", 1340), ("5 cycles", 5)];
    for weights in [times, cycles] {
        let names = ["a", "b", "c", "d", "e", "f"];
        let rows: Vec<_> = weights.iter().zip(names).map(|(it, name)| (it.0, it.0, name)).collect();
        it.write("copy", deep_copy(&rows));
        let lines = weights.iter().zip(names).map(|(it, name)| format!("{name} {}\n", it.1));
        assert_eq!(fold(it, "copy --weight period"), lines.collect::<String>());
    }
    assert!(it.ok("./ringtap convert copy -o script:-").stdout.contains(" 1340 cycles:\n"));
}

fn a_deep_copy_need_not_have_threads(it: &Sandbox) {
    for (text, expected) in [
        (
            "Running Time\tSelf (ms)\t\tSymbol Name\n9.0ms  90.0%\t2\t \t  f\n7.0ms  70.0%\t7\t \t   g\n",
            "f 2000000\nf;g 7000000\n",
        ),
        (&deep_copy(&[("1 ms", "0 s", "app (1)"), ("1 ms", "1 ms", " start")]), "start 1000000\n"),
        (
            "Bytes Used\tCount\t\tSymbol Name\n 2.00 KB 100.0%\t3\t \tf\n 512 Bytes 25.0%\t1\t \t g\n",
            "f 1536\nf;g 512\n",
        ),
    ] {
        it.write("copy", text);
        assert_eq!(fold(it, "copy --weight period"), expected);
    }
}

fn samples_call_graph_has_self_counts(it: &Sandbox) {
    let expected = "\
Thread_501: worker 12;main 1
Thread_501: worker 12;main;f(int) 5
Thread_501: worker 12;main;f(int);0x344e 1
Thread_501: worker 12;main;f(int);libg.dylib+0x2f 2
Thread_502;start 1
";
    assert_folds(it, SAMPLE, "", expected);
    assert_eq!(total(&fold(it, "plain --format sample --weight period")), 100_000_000);
    assert_eq!(threads(it, "plain"), ["Thread_501: worker 12 77/501", "Thread_502 77/502"]);
}

fn xctraces_references_are_followed(it: &Sandbox) {
    let expected = "Main Thread;0x20;0x10 1\nMain Thread;[truncated];[no stack] 1\n\
                    Main Thread;main 1\nMain Thread;main;f<é> 2\n";
    assert_folds(it, XCTRACE, "", expected);
    assert_eq!(weights(&fold(it, "plain --weight period"))["Main Thread;main"], 1_000_500);
    let text = it.ok("./ringtap convert plain -o script:-").stdout;
    assert!(text.starts_with("Main Thread 7/42 [003] 0.001000: 1000000 cpu:\n"), "{text}");
}

fn cut_profiles_give_what_they_hold(it: &Sandbox) {
    let copy = deep_copy(&ROWS);
    for (text, end, samples) in [
        (&*copy, "\t4.00 s", 6000),
        (&copy, "4.00 s  50.0%\t0 s", 6000),
        (SAMPLE, "Thread_502", 9),
        (XCTRACE, "ace ref=\"8\"", 1),
        (XCTRACE, "</node>", 5),
    ] {
        it.write("cut", &text[..text.find(end).unwrap()]);
        let run = it.ok("./ringtap convert cut -o folded:-").says("cut is cut short");
        assert_eq!(total(&run.stdout), samples, "{end}");
    }
}

fn bad_profiles_are_refused_with_their_place(it: &Sandbox) {
    let copy = deep_copy(&ROWS);
    for (text, cause) in [
        (copy.replace("1.50 s", "1.50 years"), "line 4:"),
        (copy.replace("2.00 ms", "2.00 Mc"), "line 8: its unit"),
        (copy.replace("\t  main", "\t    main"), "line 4: its indentation"),
        (copy.replace("Self Weight", "# Samples"), "line 1: the self weight"),
        (copy.replace("Symbol Name", "Symbol Name\tLibrary"), "line 1: the self weight"),
        (deep_copy(&[]), "no samples"),
        (SAMPLE.replace("3 f(int)", "5 f(int)"), "line 10: it has more samples"),
        (SAMPLE.replace("3 f(int)", "f(int)"), "line 10:"),
        (SAMPLE.replace("Call graph:", ""), "no rows"),
        (XCTRACE.replace("ref=\"8\"", "ref=\"80\""), "nothing has the id 80"),
        (XCTRACE.replace("</core>", "</cor>"), "near byte"),
        (XCTRACE.replace("<sentinel/>", &"<a>".repeat(10_000)), "deep"),
        ("<?xml version=\"1.0\"?>\n<trace-toc/>\n".to_owned(), "xctrace export"),
    ] {
        it.write("bad", text);
        refused(it, "./ringtap convert bad -o perf.data").exits(1).says("read bad").says(cause);
    }
}

/// inferno's results have a library before each name, and an underscore before some.
fn as_inferno_spells(folded: &str, skipped: usize) -> BTreeMap<Vec<String>, u64> {
    let name =
        |it: &str| it.rsplit('`').next().unwrap().replace("::_{", "::{").replace("::_<", "::<");
    let mut stacks = BTreeMap::new();
    for (stack, weight) in weights(folded) {
        *stacks.entry(stack.split(';').skip(skipped).map(name).collect()).or_default() += weight;
    }
    stacks
}

fn the_corpus_matches_its_results(it: &Sandbox) {
    need_corpus(it, "apple");
    let expected =
        |name: &str| as_inferno_spells(&it.text(&format!("corpus/apple/{name}.folded")), 0);
    let ours = fold(it, "corpus/apple/xctrace-basic.xml");
    assert_eq!(as_inferno_spells(&ours, 1), expected("xctrace-basic"));

    // inferno leaves out threads that wait and the samples of a function that also has callees.
    // Where a stack has several rows, it keeps only the last one's count.
    let ours = as_inferno_spells(&fold(it, "corpus/apple/sample-ripgrep.txt"), 0);
    assert_eq!(ours.values().sum::<u64>(), 3 * 825);
    for (stack, weight) in expected("sample-ripgrep") {
        assert!(ours.get(&stack) >= Some(&weight), "{stack:?}");
    }
    let report = it.text("corpus/apple/sample-ripgrep.txt");
    for leaf in ["__open", "read", "__close_nocancel", "__ulock_wait"] {
        let rows = report.lines().filter_map(|it| it.split_once(&format!(" {leaf}  (in ")));
        let counts = rows.map(|it| it.0.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        let stacks = ours.iter().filter(|it| it.0.last().unwrap() == leaf);
        assert_eq!(stacks.map(|it| it.1).sum::<u64>(), counts.sum::<u64>(), "{leaf}");
    }

    let weight = |name: &str| total(&fold(it, &format!("corpus/apple/{name}.txt --weight period")));
    assert_eq!(weight("deep-copy-7.3.1"), 4_273_000_000);
    assert!(weight("deep-copy-13.4-cycles").abs_diff(96_080_000_000) < 20_000_000);
}
