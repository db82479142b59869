//! Mistakes are refused before the command starts, and cost no earlier file.

use super::CHAIN;
use crate::harness::{Reader, Run, Sandbox, cases, need_root};

cases![
    bad_options_are_refused_with_a_remedy,
    a_command_that_cannot_run_is_named,
    a_target_that_cannot_be_recorded_is_named,
    a_forbidden_system_call_is_one_message,
    a_read_only_output_is_refused,
    a_rate_above_the_limit_is_lowered,
    one_file_has_one_writer,
];

/// Checks that nothing ran, and that the directory is as it was.
pub fn refused(it: &Sandbox, line: &str) -> Run {
    let listing = || it.ok("ls -A | grep -v '^job'; cat perf.data").stdout;
    it.ok("echo earlier >perf.data");
    let before = listing();
    let run = it.run(line);
    assert_eq!(listing(), before, "{line}");
    run
}

fn bad_options_are_refused_with_a_remedy(it: &Sandbox) {
    let mistakes = [
        ("-e no-such-event", 2, "no-such-event", "cpu-clock"),
        ("-e cpu-clock:x", 2, "cpu-clock:x", ":u"),
        ("-f 0", 2, "'0'", "at least 1"),
        ("-c 0", 2, "'0'", "at least 1"),
        ("-f fast", 2, "'fast'", "whole number"),
        ("-o out.xyz", 2, "out.xyz", ".pftrace"),
        ("-o perf.data -o ./perf.data", 1, "perf.data", "another path"),
        ("-m 3", 2, "'3'", "power of two"),
        ("-m 4 --call-graph dwarf,65528", 2, "4 pages", "raise -m"),
        ("--call-graph lbr", 2, "'lbr'", "fp"),
        ("--duration 0", 2, "'0'", "above 0"),
        ("--cpu 9999", 2, "no CPU 9999", "lists those"),
        ("--size-limit 1,5M", 2, "'1,5M'", "such as"),
        ("--trace-offcpu -e page-faults", 2, "--trace-offcpu", "-e cpu-clock"),
        ("--rotate 1 -o perf:-", 2, "--rotate", "plain file"),
        ("--with-trace -o perf.data", 2, "--with-trace", "NAME.pftrace"),
        ("--with-trace=absent.cfg", 1, "absent.cfg", "No such file"),
        ("-o perf.data -o nowhere/p.data", 1, "nowhere/p.data", "create its directory"),
        ("-o perf:.", 1, "Is a directory", "another path"),
        ("--stats nowhere/s.json", 1, "nowhere/s.json", "create its directory"),
    ];
    for (options, status, cause, remedy) in mistakes {
        refused(it, &format!("./ringtap record {options} touch started"))
            .exits(status)
            .says(cause)
            .says(remedy);
    }
    refused(it, "./ringtap record").exits(2).says("name a command");
}

fn a_command_that_cannot_run_is_named(it: &Sandbox) {
    refused(it, "./ringtap record no-such-program").exits(127).says("no-such-program").says("PATH");
    refused(it, "./ringtap record ./perf.data").exits(126).says("Permission denied");
    refused(it, "./ringtap record $'\\e[2Jclear'").exits(127).says("\\u{1b}[2Jclear");
}

fn a_target_that_cannot_be_recorded_is_named(it: &Sandbox) {
    let gone = it.ok("echo -n $$").stdout;
    for option in ["-p", "-t", "--cgroup-of"] {
        refused(it, &format!("./ringtap record {option} {gone}"))
            .exits(1)
            .says(&gone)
            .says("with ps");
    }
    refused(it, "./ringtap record --cgroup no/such/group")
        .exits(1)
        .says("no/such/group")
        .says("--cgroup-of");
    need_root();
    let roots = it.start("exec sleep 100");
    refused(it, &format!("$USER_RUN ./ringtap record -o mine.data -p {}", roots.pid()))
        .exits(1)
        .says("belongs to user 0")
        .says("run as root");
}

fn a_forbidden_system_call_is_one_message(it: &Sandbox) {
    it.build("forbid");
    // The pipe ends only when no child is left to hold it.
    let run = refused(it, "set -o pipefail; ./forbid ./ringtap record touch started | cat");
    assert_eq!(run.exits(1).says("allow that system call").stderr.lines().count(), 1);
}

fn a_read_only_output_is_refused(it: &Sandbox) {
    it.ok("echo earlier >kept.data; chmod 444 kept.data");
    refused(it, "$USER_RUN ./ringtap record -o kept.data touch started")
        .exits(1)
        .says("Permission denied");
    assert_eq!(it.text("kept.data"), "earlier\n");
}

fn a_rate_above_the_limit_is_lowered(it: &Sandbox) {
    let limit = std::fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").unwrap();
    for options in ["-f 99999999", "-c 1"] {
        it.record(&format!("{options} true")).says(&format!("the rate is {} Hz", limit.trim()));
    }
}

fn one_file_has_one_writer(it: &Sandbox) {
    it.build("chain");
    let mut first = it.start(
        "./ringtap record sh -c './chain; touch ready; until [ -e done ]; do sleep 0.05; done'",
    );
    it.wait_for("ready");
    it.run("./ringtap record true").exits(1).says("being written already");
    it.ok("touch done");
    first.wait().exits(0);
    it.read(Reader::Simpleperf, "perf.data").assert_chain(CHAIN);
}
