//! What a sample weighs, and which event is shown.

use serde_json::Value;

use super::text_formats::{fold, weights};
use crate::harness::{Reader, Sandbox, cases, field, varint_field};

cases![
    firefox_json_weighs_samples_by_their_periods,
    folded_stacks_say_when_counting_misleads,
    cut_stacks_are_given_by_weight_too,
    the_cores_of_a_hybrid_cpu_are_one_measure,
    the_first_event_with_samples_is_shown,
    a_dummy_time_in_perfs_text_is_no_time,
    perfettos_stack_samples_have_their_weights,
];

/// `perf script` text with `count` samples in `function`.
fn samples(count: usize, period: u64, event: &str, function: &str) -> String {
    format!("app 7 1.000001: {period} {event}:\n\t10 {function} (/app)\n\n").repeat(count)
}

fn report(it: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&it.ok(&format!("./ringtap report --json {arguments}")).stdout).unwrap()
}

fn firefox_json_weighs_samples_by_their_periods(it: &Sandbox) {
    it.build("bursty");
    it.record("-f 1000 -e page-faults -o p.json ./bursty");
    let (json, perf) = (it.read(Reader::Firefox, "p.json"), it.read(Reader::Perf, "p.data"));
    for function in ["burst", "trickle"] {
        assert_eq!(json.weight_of(function), perf.weight_of(function), "{function}");
    }
    assert!(json.weight_of("burst") > 0.0);

    let text = samples(9, 1, "cycles", "start") + &samples(3, 5_000_000, "cycles", "work");
    it.write("p.txt", text);
    it.ok("./ringtap convert p.txt -o p.json");
    assert_eq!(fold(it, "p.json --weight period"), "app;start 9\napp;work 15000000\n");
    assert_eq!(fold(it, "p.json"), "app;start 9\napp;work 3\n");
    assert_eq!(report(it, "p.json")["unit"], "cycles");

    it.write("sums", "main;f 5000000000\nmain;g 3\n");
    it.ok("./ringtap convert sums -o p.json");
    assert_eq!(fold(it, "p.json"), "[unknown];main;f 5000000000\n[unknown];main;g 3\n");
}

fn folded_stacks_say_when_counting_misleads(it: &Sandbox) {
    let notes = |text: String, options: &str| {
        it.write("p.txt", text);
        it.ok(&format!("./ringtap convert p.txt {options}")).stderr
    };
    let uneven = || samples(3, 1, "cycles", "start") + &samples(1, 1_000_000, "cycles", "work");
    assert!(
        notes(uneven(), "-o p.folded").contains("off by 75 percentage points; --weight period")
    );
    assert_eq!(it.text("p.folded"), "app;start 3\napp;work 1\n");
    for (text, options) in [
        (uneven(), "-o p.folded --weight period"),
        (uneven(), "-o p.svg -o p.json"),
        (uneven().replace("start", "work"), "-o p.folded"),
        (samples(3, 990, "cycles", "f") + &samples(2, 1010, "cycles", "g"), "-o p.folded"),
    ] {
        assert!(!notes(text, options).contains("unequal"), "{options}");
    }
}

fn cut_stacks_are_given_by_weight_too(it: &Sandbox) {
    let cut = samples(1, 333_000, "cpu-clock", "f (/app)\n\t0 [truncated]");
    it.write("p.txt", cut + &samples(999, 1000, "cpu-clock", "g"));
    let heading = it.ok("./ringtap report p.txt").stdout;
    assert!(heading.contains("cut stacks: 1 (0.1% of samples, 25.0% by weight)"), "{heading}");
    assert_eq!(report(it, "p.txt")["cut_weight"], 333_000);
}

fn the_cores_of_a_hybrid_cpu_are_one_measure(it: &Sandbox) {
    let small = samples(1, 10, "cpu_atom/cycles/P", "f");
    it.write("p.txt", small + &samples(3, 30, "cpu_core/cycles/P", "g"));
    let all = report(it, "p.txt");
    assert_eq!((&all["event"], &all["total"]), (&"cycles:P".into(), &100.into()));
    assert_eq!(fold(it, "p.txt --event cycles"), "app;f 1\napp;g 3\n");
    assert_eq!(fold(it, "p.txt --event cpu_core/cycles/P"), "app;g 3\n");
}

fn the_first_event_with_samples_is_shown(it: &Sandbox) {
    it.build("bursty");
    // The second recording has more samples than are kept while the first event is looked for.
    for period in [1000, 8] {
        it.record(&format!("-m 4096 -c {period} -e alignment-faults -e page-faults ./bursty"));
        let expected = it.read(Reader::Perf, "p.data").samples.len() as u64;
        assert!(expected > 0);
        for file in ["p.data", "p.pftrace"] {
            let shown = report(it, file);
            assert!(shown["event"].as_str().unwrap().starts_with("page-faults"), "{shown}");
            assert_eq!(shown["samples"], expected);
        }
        it.ok("./ringtap convert p.data -o p.folded").says("has no samples of alignment-faults");
        assert_eq!(weights(&it.text("p.folded")).values().sum::<u64>(), expected);
    }
    it.run("./ringtap report p.data --event alignment-faults").exits(1).says("other events");
}

fn a_dummy_time_in_perfs_text_is_no_time(it: &Sandbox) {
    let total = samples(1, 7000, "offcpu-time", "wait").replace("1.000001", "18446744069.414584");
    it.write("p.txt", samples(1, 10, "cycles", "f") + &total);
    it.ok("./ringtap convert p.txt -o copy.txt");
    assert_eq!(it.text("copy.txt").matches(" 1.000001: ").count(), 2);
    assert_eq!(report(it, "p.txt --event offcpu-time")["unit"], "nanoseconds");
    it.write("only.txt", total);
    it.run("./ringtap report only.txt --time 0..1").exits(1).says("without times");
}

/// The field numbers are those of Perfetto's `stack_sample.proto`.
fn perfettos_stack_samples_have_their_weights(it: &Sandbox) {
    let number = varint_field;
    let message = |tag, parts: &[Vec<u8>]| field(tag, parts.concat());
    let packet =
        |time, parts: &[Vec<u8>]| message(1, &[number(8, time), number(10, 1), parts.concat()]);
    let wall = message(2, &[field(2, "wall"), number(3, 1)]);
    let defaults = field(59, message(100, &[wall, field(3, field(2, "instructions"))]));
    // Both frames have a library, and neither has an address.
    let frame = |iid, name: &str| {
        let frame = message(6, &[number(1, iid), number(2, iid), number(3, 1)]);
        [message(5, &[number(1, iid), field(2, name)]), frame].concat()
    };
    let interned = [
        message(17, &[number(1, 1), field(2, "app")]),
        message(19, &[number(1, 1), number(7, 1)]),
        frame(1, "main"),
        frame(2, "work"),
        message(7, &[number(1, 1), number(2, 1), number(2, 2)]),
        message(48, &[number(1, 1), number(2, 7), number(3, 8)]),
        message(50, &[number(1, 1), field(2, "heap"), number(3, 4), number(5, 1024)]),
    ];
    let inline = message(5, &["outer", "inner"].map(|name| field(1, field(1, name))));
    let trace = [
        packet(0, &[field(2, message(1, &[number(1, 7), field(3, "app")]))]),
        packet(0, &[number(13, 1), defaults]),
        packet(
            10,
            &[
                message(12, &interned),
                message(135, &[number(2, 1), number(6, 1), number(11, 300), number(14, 5)]),
            ],
        ),
        packet(
            20,
            &[message(
                135,
                &[field(1, number(2, 7)), inline, field(7, "too deep"), number(11, 100)],
            )],
        ),
        packet(30, &[message(135, &[number(2, 1), number(6, 1), number(10, 1), number(11, 2)])]),
    ];
    it.write("p.pftrace", trace.concat());
    it.ok("./ringtap convert p.pftrace -o p.data; ./ringtap convert p.pftrace --process app -o copy.pftrace");
    for file in ["p.pftrace", "p.data", "copy.pftrace"] {
        let folded = |options: &str| fold(it, &format!("{file} --weight period {options}"));
        assert_eq!(folded(""), "app;[truncated];outer;inner 100\napp;main;work 300\n", "{file}");
        assert_eq!(folded("--event instructions"), "app;main;work 5\n", "{file}");
        assert_eq!(folded("--event heap"), "app;main;work 2048\n", "{file}");
    }
}
