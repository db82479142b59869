//! A language's frames in every output, from a real program under Node.

use serde_json::Value;

use super::annotating::{list, pprof};
use super::reports::report;
use crate::harness::{Reader, Sandbox, cases, sql};

cases![other_readers_see_them_in_every_file, reports_and_pictures_fold_the_runtimes_frames];

const LIBRARY: &str = "[javascript]";
const SCRIPT: &str = "/workloads/sorts.js";
/// It stands between the two functions of the script.
const BUILTIN: &str = "Builtins_ArrayPrototypeSort";

fn record(it: &Sandbox, outputs: &str) -> String {
    let node = super::node::node(24);
    it.record(&format!("-e cpu-clock:u -f 200 {outputs} {node} $W/sorts.js")).stderr
}

fn other_readers_see_them_in_every_file(it: &Sandbox) {
    let others = "-o p.json -o p.pb.gz -o p.trace -o p.txt -o p.folded --export-symbols symbols";
    let said = record(it, others);
    assert!(!said.contains("perf.data has no room"), "{said}");
    let readers = [
        (Reader::Simpleperf, "p.data"),
        (Reader::Samply, "p.data"),
        (Reader::Perfetto, "p.data"),
        (Reader::Perfetto, "p.pftrace"),
        (Reader::Studio, "p.trace"),
        (Reader::Firefox, "p.json"),
        (Reader::Folded, "p.folded"),
    ];
    let counts = readers.map(|(reader, file)| {
        let profile = it.read(reader, file);
        let is_whole = |names: &[String]| {
            let mut names = names.iter();
            ["inner", BUILTIN, "outer"].iter().all(|name| names.any(|it| it == name))
        };
        let samples: Vec<_> = profile.samples.iter().filter(|it| is_whole(&it.user)).collect();
        profile.assert_enough(samples.len(), 20, "inner");
        for (name, file) in samples.iter().flat_map(|it| it.user.iter().zip(&it.files)) {
            let is_known = file.is_empty() || file.ends_with(LIBRARY);
            assert!(name != "inner" || is_known, "{}: {file}", profile.source);
        }
        samples.len()
    });
    assert_eq!(counts, [counts[0]; 7]);

    let text = it.perf("script --symfs symbols -i p.data -F ip,sym,dso");
    assert!(text.matches(&format!(" inner ({LIBRARY})")).count() >= counts[0], "{text}");
    let text = pprof(it, "-top -lines p.pb.gz");
    assert!(text.lines().any(|it| it.contains(" inner ") && it.contains(SCRIPT)), "{text}");
    assert!(text.contains(BUILTIN) && pprof(it, "-raw p.pb.gz").contains(LIBRARY), "{text}");
    let query = "select distinct source_file from stack_profile_symbol where name = 'inner'";
    let files = sql(&it.path("p.pftrace"), query);
    assert!(matches!(&files[..], [row] if row[0].ends_with(SCRIPT)), "{files:?}");
    assert_in_firefox(&serde_json::from_str(&it.text("p.json")).unwrap());

    // Each file is read back, and so is a copy of it in another format.
    let formats = [
        ("p.data", true),
        ("p.pftrace", true),
        ("p.json", true),
        ("p.pb.gz", true),
        ("p.trace", false),
        ("p.txt", false),
    ];
    let total = function(it, "p.data", "inner")["total"].take();
    for (file, has_source) in formats {
        let said = it.ok(&format!("./ringtap convert {file} -o copy.data")).stderr;
        assert!(!said.contains("source lines"), "{file}: {said}");
        for row in [file, "copy.data"].map(|file| function(it, file, "inner")) {
            assert_eq!((&row["library"], &row["total"]), (&LIBRARY.into(), &total), "{file}");
            let source = row["file"].as_str().unwrap_or_default();
            assert_eq!(source.ends_with(SCRIPT), has_source, "{file}: {row}");
        }
    }
}

fn assert_in_firefox(profile: &Value) {
    let at = |column: &Value, row: &Value| column[row.as_u64().unwrap() as usize].clone();
    let mut found = 0;
    for thread in list(&profile["threads"]) {
        let (frames, functions) = (&thread["frameTable"], &thread["funcTable"]);
        for (function, category) in list(&frames["func"]).iter().zip(list(&frames["category"])) {
            let string = |key: &str| at(&thread["stringArray"], &at(&functions[key], function));
            let category = &at(&profile["meta"]["categories"], category)["name"];
            assert_eq!(at(&functions["isJS"], function), category == "JavaScript");
            if string("name") == "inner" {
                let library =
                    at(&thread["resourceTable"]["lib"], &at(&functions["resource"], function));
                assert_eq!(at(&profile["libs"], &library)["name"], LIBRARY);
                assert!(category == "JavaScript");
                assert!(string("fileName").as_str().unwrap().ends_with(SCRIPT));
                found += 1;
            } else if string("name") == BUILTIN {
                assert_eq!(category, "User");
            }
        }
    }
    assert_eq!(found, 1);
}

/// The row of a function in a report, or null.
fn function(it: &Sandbox, arguments: &str, name: &str) -> Value {
    let report = report(it, arguments);
    list(&report["rows"]).iter().find(|it| it["name"] == name).cloned().unwrap_or_default()
}

fn reports_and_pictures_fold_the_runtimes_frames(it: &Sandbox) {
    record(it, "-o p.svg");
    assert!(function(it, "p.data", BUILTIN).is_null());
    assert!(function(it, "p.data --show-runtime-frames", BUILTIN).is_object());

    // The built-in functions' own time goes to the function that they serve.
    let profile = it.read(Reader::Simpleperf, "p.data");
    let serving_outer = profile.samples.iter().filter(|sample| {
        sample.user.iter().find(|it| !it.starts_with("Builtins_")).is_some_and(|it| it == "outer")
    });
    assert_eq!(function(it, "p.data", "outer")["self_samples"], serving_outer.count());

    it.ok("./ringtap convert p.data -o c.svg -o c.dot
           ./ringtap convert p.data --show-runtime-frames -o all.svg");
    for (file, has_builtin) in
        [("p.svg", false), ("c.svg", false), ("c.dot", false), ("all.svg", true)]
    {
        let picture = it.text(file);
        assert!(picture.contains("sorts.js inner"), "{file}");
        assert_eq!(picture.contains(BUILTIN), has_builtin, "{file}");
    }
}
