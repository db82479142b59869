//! Every reader opens our files, and finds in them what the summary says.

use std::collections::HashSet;

use super::CHAIN;
use crate::harness::{Reader, Sandbox, assert_timing, cases, sql, tool};

cases![
    every_reader_counts_the_same_samples_of_python,
    names_outlive_the_binaries,
    traceconv_accepts_the_trace,
    build_ids_are_the_files_own,
    records_are_in_time_order,
    a_recording_without_samples_is_valid,
    output_can_be_a_pipe,
];

fn every_reader_counts_the_same_samples_of_python(it: &Sandbox) {
    it.record("-- python3 $W/script.py 1");
    let samples = it.stat("/samples");
    assert!(samples > 500);
    assert_eq!(
        it.stat("/stacks/whole") + it.stat("/stacks/joined") + it.stat("/stacks/cut"),
        samples
    );
    for profile in it.all_readers() {
        assert_eq!(profile.samples.len(), samples, "{}", profile.source);
        let in_python =
            profile.samples.iter().filter(|it| it.has("PyEval_EvalCode") && it.has("Py_RunMain"));
        assert!(in_python.count() > samples / 2, "{}", profile.source);
    }
}

fn names_outlive_the_binaries(it: &Sandbox) {
    it.build("chain");
    it.record("./chain");
    it.read(Reader::Perf, "p.data").assert_thread("chain", CHAIN);
    it.ok("rm chain");
    for profile in &it.all_readers()[1..] {
        profile.assert_thread("chain", CHAIN);
    }
}

fn traceconv_accepts_the_trace(it: &Sandbox) {
    it.build("chain");
    it.record("./chain");
    let convert = format!("{} --convert", tool("perfetto-sql").display());
    for mode in ["text", "json", "systrace"] {
        it.ok(&format!("{convert} {mode} p.pftrace out.{mode}"));
    }
    assert_eq!(it.text("out.text").matches("callstack_iid:").count(), it.stat("/samples"));
    assert!(it.text("out.json").contains("\"chain\""));
    assert!(it.text("out.systrace").contains("TASK-PID"));
    it.ok(&format!("{convert} profile p.pftrace profiles --perf && grep -q middle profiles/*.pb"));
}

fn build_ids_are_the_files_own(it: &Sandbox) {
    let id = "0123456789abcdef0123456789abcdef01234567";
    it.compile("gcc", &format!("$W/chain.c -o chain -Wl,--build-id=0x{id}"));
    it.record("./chain");
    let listed = it.ok(&format!("{} buildid-list -i p.data", tool("perf").display())).stdout;
    assert!(listed.contains(&format!("{id} {}", it.path("chain").display())), "{listed}");
    for file in ["p.data", "p.pftrace"] {
        let query = "select distinct build_id from stack_profile_mapping where name like '%/chain'";
        assert_eq!(sql(&it.path(file), query), [[id]]);
    }
}

fn records_are_in_time_order(it: &Sandbox) {
    it.build("forky");
    it.record("-f 4000 ./forky 40");
    let text = it.ok(&format!("{} dump p.data", tool("simpleperf").display())).stdout;
    let time = |record: &str| record.split_once("\n  time ")?.1.lines().next()?.parse().ok();
    let times: Vec<u64> = text.split("record sample:").skip(1).filter_map(time).collect();
    assert_eq!(times.len(), it.stat("/samples"));
    assert!(times.is_sorted());
    assert_timing!(it.stat("/stragglers") <= times.len() / 50, "{}", it.stats());
    let profile = it.read(Reader::Perfetto, "p.pftrace");
    let children = profile.assert_chain(&["child_leaf", "child_work", "main"]);
    assert_eq!(children.iter().map(|it| it.pid).collect::<HashSet<_>>().len(), 40);
    assert_eq!(it.stat("/processes"), 41);
}

fn a_recording_without_samples_is_valid(it: &Sandbox) {
    it.record("-f 1 true").says("no samples").says("raise -f");
    for profile in it.all_readers() {
        assert_eq!(profile.samples.len(), 0, "{}", profile.source);
    }
}

fn output_can_be_a_pipe(it: &Sandbox) {
    it.build("chain");
    for (format, file) in [("perf", "p.data"), ("perfetto", "p.pftrace")] {
        it.ok(&format!("./ringtap record -o {format}:- sh -c 'echo aside; ./chain' | cat >{file}"))
            .says("aside");
    }
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}
