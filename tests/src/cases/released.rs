//! Programs, files and scripts that worked with the last release keep working.
//! `tests/released/README.md` describes the files that these cases use.

use std::collections::BTreeSet;
use std::process::Command;

use ringtap_proto::{Cut, Verdict};
use serde_json::{Value, json};

use super::CHAIN;
use super::opening::Opened;
use crate::harness::{Reader, Sandbox, cases, repository, skip_outside_ci};

cases![
    its_programs_build_against_todays_libraries_and_record,
    its_files_are_read_whole,
    its_partial_files_are_recovered_whole,
    its_kept_failures_are_replayed,
    its_flags_still_exist,
    its_reports_have_the_same_keys_and_values,
    its_other_json_keys_still_exist,
];

/// The samples in `p.*` and in `killed.*`, as the released binary and Perfetto count them.
const SAMPLES: usize = 45;
const SAMPLES_WHEN_KILLED: usize = 346;

fn read(name: &str) -> String {
    std::fs::read_to_string(repository().join("tests/released").join(name)).unwrap()
}

fn copy_files(it: &Sandbox) {
    it.ok("cp -r $W/../released/files/* .");
}

fn fold(it: &Sandbox, file: &str) -> String {
    let run = it.ok(&format!("./ringtap convert {file} --weight period -o folded:-"));
    assert!(!run.stderr.contains("warning"), "{file}: {}", run.stderr);
    run.stdout
}

/// The released `tools` crate, built against today's libraries. If `tools/test` could build it, it
/// has done so already: under `.ci/run`, cargo might now wait long for its lock.
fn released_binary() -> String {
    if let Ok(path) = std::env::var("RINGTAP_RELEASED") {
        return path;
    }
    let build = Command::new(repository().join("tools/build-released")).output().unwrap();
    if build.status.code() == Some(3) {
        skip_outside_ci("the released commit is missing: use a full git clone");
    }
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    String::from_utf8_lossy(&build.stdout).trim().to_owned()
}

fn its_programs_build_against_todays_libraries_and_record(it: &Sandbox) {
    it.ok(&format!("cp '{}' ringtap", released_binary()));
    it.build("chain");
    // The rate is low, and the recording long, because this build is not optimised.
    it.fold("-f 100 ./chain 1000").assert_thread("chain", CHAIN);
    for profile in it.both_formats() {
        profile.assert_thread("chain", CHAIN);
        assert_eq!(profile.samples.len(), it.stat("/samples"), "{}", profile.source);
    }

    // Its importers, and its use of the symbolizer.
    it.perf("record -N -e cpu-clock:u -F 100 --call-graph dwarf -o raw.data ./chain 400");
    it.ok("./ringtap convert raw.data -o raw.folded");
    it.read(Reader::Folded, "raw.folded").assert_thread("chain", CHAIN);
    super::symbolizing::build(it, "-static");
    it.record("./app");
    super::symbolizing::assert_inlined(it, "./ringtap symbolize p.data --symbol-paths full");
}

fn its_files_are_read_whole(it: &Sandbox) {
    copy_files(it);
    let files = [
        ("p.data", "expected/without-inlining.folded"),
        ("p.pftrace", "expected/with-inlining.folded"),
        ("p.pb.gz", "expected/with-inlining.folded"),
        ("p.txt", "expected/with-inlining.folded"),
        ("p.json", "expected/firefox.folded"),
        ("p.json.gz", "expected/firefox.folded"),
        ("p.folded", "files/p.folded"),
    ];
    for (file, expected) in files {
        assert_eq!(fold(it, file), read(expected), "{file}");
    }
    for file in ["p.data", "p.pftrace", "p.txt"] {
        it.ok(&format!("./ringtap convert {file} -o copy.data"));
        let copy = it.read(Reader::Simpleperf, "copy.data");
        assert_eq!(copy.samples.len(), SAMPLES, "{file}");
        copy.assert_within(&["on_cpu", "main", "_start"]);
    }
    let opened = Opened::new(it, "open p.svg");
    assert_eq!(opened.fetch(&opened.path), read("files/p.svg").as_bytes());
}

fn its_partial_files_are_recovered_whole(it: &Sandbox) {
    copy_files(it);
    // Every format but perf.data was a trace until its recording ended. The second name is that of
    // a partial file that a later recording has moved aside.
    it.ok("cp killed.pb.gz.partial killed.txt.partial; cp killed.pftrace.partial killed.pftrace.1.partial");
    let files = [
        ("killed.data.partial", "killed.data"),
        ("killed.pftrace.partial", "killed.pftrace"),
        ("killed.pb.gz.partial", "killed.pb.gz"),
        ("killed.txt.partial", "killed.txt"),
        ("killed.pftrace.1.partial", "killed.1.pftrace"),
    ];
    for (partial, finished) in files {
        it.ok(&format!("./ringtap recover {partial}"))
            .says(&format!("{SAMPLES_WHEN_KILLED} samples"));
        assert_eq!(fold(it, finished), read("expected/killed.folded"), "{partial}");
    }
    assert_eq!(it.files("*.partial*"), [""; 0]);
    for (reader, file) in
        [(Reader::Simpleperf, "killed.data"), (Reader::Perfetto, "killed.pftrace")]
    {
        let profile = it.read(reader, file);
        assert_eq!(profile.samples.len(), SAMPLES_WHEN_KILLED, "{file}");
        profile.assert_chain(&["on_cpu", "main"]);
    }
}

const KEPT_FAILURE: &str = "files/kept/01-stack_copy_exhausted.json";

fn its_kept_failures_are_replayed(_: &Sandbox) {
    let (description, directory) =
        (read(KEPT_FAILURE), repository().join("tests/released/files/kept"));
    let read_file = |name: &str| std::fs::read(directory.join(name)).ok().map(Into::into);
    let (frames, verdict) = ringtap_unwinder::replay(description.as_bytes(), read_file).unwrap();
    assert_eq!(verdict, Verdict::Cut(Cut::StackCopyExhausted));
    assert_eq!(json!(frames), description.parse::<Value>().unwrap()["frames"]);
}

/// Each command ends in `--help`, so its options are parsed and nothing else happens.
fn its_flags_still_exist(it: &Sandbox) {
    let run = |words: &[&str]| {
        let mut command = Command::new(it.path("ringtap"));
        let output = command.args(words).arg("--help").current_dir(it.path("")).output().unwrap();
        (output.status.success(), String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let accepts = |words: &[&str]| {
        let (succeeded, error) = run(words);
        assert!(succeeded, "{words:?}: {error}");
    };
    accepts(&["--version"]);
    accepts(&["-V"]);

    let (listing, mut subcommand) = (read("flags.txt"), "");
    for line in listing.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(heading) = line.strip_prefix('[') {
            subcommand = heading.trim_end_matches(']');
            accepts(&[subcommand, "-h"]);
            assert!(!run(&[subcommand, "--no-such-flag"]).0, "{subcommand} takes any flag");
            continue;
        }
        let mut flags: Vec<_> = line.split(' ').collect();
        let values = flags.pop_if(|word| word.contains('|') || !word.starts_with('-'));
        if flags.is_empty() {
            values.unwrap().split('|').for_each(|value| accepts(&[subcommand, value]));
        }
        for flag in flags {
            match values {
                None => accepts(&[subcommand, flag]),
                Some("VALUE") => {
                    let (_, error) = run(&[subcommand, flag]);
                    assert!(error.contains("a value is required"), "{subcommand} {flag}: {error}");
                }
                Some("[=VALUE]") => {
                    accepts(&[subcommand, flag]);
                    accepts(&[subcommand, &format!("{flag}=1")]);
                }
                Some(list) => list.split('|').for_each(|value| accepts(&[subcommand, flag, value])),
            }
        }
    }
}

/// Checks that `new` has all that `old` has. Its objects may have further keys.
#[track_caller]
fn assert_extends(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (key, old) in old {
                let new = new.get(key).unwrap_or_else(|| panic!("{path}/{key} is gone"));
                assert_extends(new, old, &format!("{path}/{key}"));
            }
        }
        (Value::Array(new), Value::Array(old)) => {
            assert_eq!(new.len(), old.len(), "the length of {path}");
            for (index, (new, old)) in new.iter().zip(old).enumerate() {
                assert_extends(new, old, &format!("{path}/{index}"));
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

fn its_reports_have_the_same_keys_and_values(it: &Sandbox) {
    copy_files(it);
    let views = [
        ("top", ""),
        ("tree", "--tree"),
        ("callers", "--callers main"),
        ("lines", "--lines"),
        ("threads", "--by thread"),
        ("base", "--base p.pb.gz"),
    ];
    for (view, options) in views {
        let new = it.ok(&format!("./ringtap report --json p.pftrace {options}")).stdout;
        let old = read(&format!("expected/report-{view}.json"));
        assert_extends(&new.parse().unwrap(), &old.parse().unwrap(), view);
    }
}

/// The path and the type of each value, such as `/files/*/path: string`.
fn schema(value: &Value, path: &str) -> BTreeSet<String> {
    let kind = match value {
        Value::Object(object) => {
            return object
                .iter()
                .flat_map(|(key, it)| schema(it, &format!("{path}/{key}")))
                .collect();
        }
        Value::Array(items) => {
            return items.iter().flat_map(|it| schema(it, &format!("{path}/*"))).collect();
        }
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    [format!("{path}: {kind}")].into()
}

/// Those of `--stats` and `--keep-failed`. The cases of Android check the key `route`.
fn its_other_json_keys_still_exist(it: &Sandbox) {
    it.build("deep");
    it.record("-e cpu-clock:u --no-deep-copy --no-join --call-graph dwarf,2048 --keep-failed kept ./deep 3");
    let failure = &it.files("kept/*-stack_copy_exhausted.json")[0];
    for (new, old) in [("stats.json", "files/stats.json"), (failure, KEPT_FAILURE)] {
        let [new_keys, old_keys] =
            [it.text(new), read(old)].map(|it| schema(&it.parse().unwrap(), ""));
        let gone: Vec<_> = old_keys.difference(&new_keys).collect();
        assert!(gone.is_empty(), "{new} lacks {gone:?}");
    }

    // `cut_reasons` has a key only for a reason that occurred.
    assert!(it.stat("/cut_reasons/stack_copy_exhausted") > 0, "{}", it.stats());
    let reasons = [
        (Cut::StackCopyExhausted, "stack_copy_exhausted"),
        (Cut::StackUnreadable, "stack_unreadable"),
        (Cut::UnsupportedRule, "unsupported_rule"),
        (Cut::NoFramePointer, "no_frame_pointer"),
        (Cut::UnmappedAddress, "unmapped_address"),
        (Cut::ImageUnreadable, "image_unreadable"),
        (Cut::TooDeep, "too_deep"),
        (Cut::NoProgress, "no_progress"),
        (Cut::Process32Bit, "process_32_bit"),
        (Cut::NotSampled, "not_sampled"),
        (Cut::Unexplained, "unexplained"),
    ];
    for (reason, key) in reasons {
        assert_eq!(reason.name(), key);
    }
}
