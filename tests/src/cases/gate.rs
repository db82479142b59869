//! `--fail-above`, `--average`, and comparing by line.

use serde_json::{Value, json};

use crate::harness::{Sandbox, cases};

cases![
    growth_fails_only_beyond_the_limit_and_the_noise,
    runs_are_averaged_or_their_numbers_are_noted,
    a_gate_that_cannot_judge_does_not_pass,
    lines_are_compared_across_inserted_ones,
];

/// Writes `NAME.folded`, with these numbers of samples.
fn write(it: &Sandbox, name: &str, [parse, draw, log]: [u64; 3]) {
    it.write(
        &format!("{name}.folded"),
        format!("main;parse {parse}\nmain;frame;draw {draw}\nmain;log {log}\n"),
    );
}

fn report(it: &Sandbox, arguments: &str, status: i32) -> Value {
    serde_json::from_str(
        &it.run(&format!("./ringtap report --json {arguments}")).exits(status).stdout,
    )
    .unwrap()
}

fn growth_fails_only_beyond_the_limit_and_the_noise(it: &Sandbox) {
    let gate = |old: [u64; 3], new: [u64; 3], options: &str| {
        write(it, "old", old);
        write(it, "new", new);
        it.run(&format!("./ringtap report new.folded --base old.folded --fail-above 10% {options}"))
    };
    let old = [60_000, 39_500, 500];
    let run = gate(old, [78_000, 39_500, 500], "")
        .exits(3)
        .says("the total went from 100,000 to 118,000 (+18.0%)");
    assert!(run.says("parse went from 60,000 to 78,000").stdout.contains("Before"));
    gate(old, [65_000, 42_000, 500], "").exits(0).says("passed");
    gate(old, [30_000, 20_000, 500], "").exits(0);
    // One function grows at the cost of another.
    gate(old, [50_000, 49_500, 500], "-o change.svg").exits(3).says("draw went from");
    assert!(it.path("change.svg").exists());
    let regressions =
        report(it, "new.folded --base old.folded --fail-above 10", 3)["gate"]["regressions"].take();
    let named: Value =
        regressions.as_array().unwrap().iter().map(|it| json!([it["name"], it["of"]])).collect();
    assert_eq!(named, json!([["draw", "self"], ["frame", "total"]]));
    // One that does not matter triples.
    gate(old, [60_000, 39_500, 1500], "").exits(0);
    gate(old, [60_000, 39_500, 1500], "--min-percent 1").exits(3).says("log went from");
    gate([30, 20, 1], [39, 26, 1], "").exits(0).says("may be noise");
    gate(old, old.map(|it| 2 * it), "--normalize").exits(0);
}

fn runs_are_averaged_or_their_numbers_are_noted(it: &Sandbox) {
    for (name, parse) in [
        ("old1", 9900),
        ("old2", 10_100),
        ("old3", 10_000),
        ("new1", 11_900),
        ("new2", 12_100),
        ("wild", 30_000),
    ] {
        write(it, name, [parse, 0, 0]);
    }
    let sides = "new?.folded --base=old{1..3}.folded";
    let summed = it.ok(&format!("./ringtap report {sides}")).says("--average");
    assert!(summed.stdout.contains("(-20.0%)"), "{}", summed.stdout);
    let averaged = it.ok(&format!("./ringtap report {sides} --average"));
    assert!(
        averaged.stdout.contains("(+20.0%)") && averaged.stdout.contains("mean of 3 runs"),
        "{}",
        averaged.stdout
    );
    assert_eq!(averaged.stderr, "");
    assert_eq!(it.ok("./ringtap report new?.folded --base=old{1,2}.folded").stderr, "");
    let json = report(it, &format!("{sides} --average --fail-above 10%"), 3);
    let found = [
        &json["total"],
        &json["runs"],
        &json["base"]["total"],
        &json["rows"][0]["self"],
        &json["rows"][0]["base_self"],
    ];
    assert_eq!(found, [12_000, 2, 10_000, 12_000, 10_000]);
    // One slow run doubles the mean, but proves nothing.
    report(it, "old1.folded wild.folded --base=old{1..3}.folded --average --fail-above 10%", 0);
    it.ok("./ringtap report new?.folded --base old?.folded --average")
        .says("each needs its own --base");
}

fn a_gate_that_cannot_judge_does_not_pass(it: &Sandbox) {
    write(it, "old", [100, 100, 100]);
    it.record("-c 1000000000 true");
    it.run("./ringtap report p.data --base p.data --fail-above 10%").exits(1).says("no samples");
    it.run("./ringtap report old.folded --base old.folded --focus nothing --fail-above 10%")
        .exits(1);
    it.build("chain");
    it.record("./chain 30");
    it.run("./ringtap report p.data --base old.folded --fail-above 10%")
        .exits(1)
        .says("--normalize");
    it.run("./ringtap report p.data old.folded --average").exits(1).says("cannot be averaged");
    for options in
        ["--fail-above 10%", "--base p.data --fail-above -1", "--base p.data --fail-above nan"]
    {
        it.run(&format!("./ringtap report p.data {options}")).exits(2);
    }
}

/// One blank line goes above everything, and another inside the hot function.
fn lines_are_compared_across_inserted_ones(it: &Sandbox) {
    it.ok("mkdir old new; cp $W/inlined.cc old; sed -e '1s/^/\\n/' -e '/int v = g.at/s/^/\\n/' $W/inlined.cc >new/inlined.cc");
    for side in ["old", "new"] {
        it.compile("g++", &format!("-g {side}/inlined.cc -o {side}/inlined"));
        it.ok(&format!(
            "./ringtap record -e cpu-clock:u -o {side}.data -o {side}.pftrace {side}/inlined 3"
        ));
    }
    let source = it.text("new/inlined.cc");
    for extension in ["data", "pftrace"] {
        let json = report(it, &format!("new.{extension} --base old.{extension} --lines"), 0);
        let is_own =
            |row: &&Value| row["file"].as_str().is_some_and(|it| it.ends_with("inlined.cc"));
        let rows: Vec<_> = json["rows"].as_array().unwrap().iter().filter(is_own).collect();
        let share =
            |row: &Value, key: &str| row[key].as_f64().unwrap() / json["total"].as_f64().unwrap();
        let heavy: Vec<_> = rows
            .iter()
            .filter(|it| share(it, "total").max(share(it, "base_total")) > 0.05)
            .collect();
        assert!(heavy.len() >= 5, "{rows:#?}");
        for row in heavy {
            let line = source.lines().nth(row["line"].as_u64().unwrap() as usize - 1).unwrap();
            assert!(!line.is_empty() && row["total"] != 0 && row["base_total"] != 0, "{row}");
        }
        let json = report(
            it,
            &format!("new.{extension} --base old.{extension} --inline --focus ^walk"),
            0,
        );
        let is_lambda =
            |row: &&Value| row["name"].as_str().unwrap().ends_with("}::operator()(int) const");
        let lambdas: Vec<_> = json["rows"].as_array().unwrap().iter().filter(is_lambda).collect();
        assert!(
            matches!(lambdas[..], [row] if row["total"] != 0 && row["base_total"] != 0),
            "{lambdas:?}"
        );
    }
}
