//! However a recording ends, its files are complete and the status is the command's.

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{Reader, Sandbox, assert_timing, cases, wait_until};

cases![
    the_status_is_the_commands,
    standard_streams_are_the_commands,
    the_command_inherits_ignored_signals,
    duration_ends_the_command,
    signals_finish_the_files,
    nohup_is_respected,
    the_ceiling_on_memory_stops_the_recording_and_not_the_command,
    duration_and_signals_end_a_command_that_has_outlived_its_recording,
    a_command_outlives_its_target_and_ringtaps_parent,
    an_unread_pipe_holds_up_nothing_else,
    a_second_interrupt_gives_up_an_unread_pipe,
];

/// A command that works for 200 ms, creates the file `ready`, and works on for a minute.
const LONG: &str = "sh -c './chain; touch ready; exec ./chain 60000'";

fn the_status_is_the_commands(it: &Sandbox) {
    it.build("chain");
    for (ending, status) in
        [("exit 3", 3), ("kill -ABRT $$", 134), ("kill -KILL $$", 137), ("kill -40 $$", 168)]
    {
        it.run(&format!("./ringtap record sh -c './chain 100; {ending}'")).exits(status);
        it.read(Reader::Simpleperf, "perf.data").assert_chain(CHAIN);
        it.ok("rm perf.data");
    }
}

fn standard_streams_are_the_commands(it: &Sandbox) {
    let inherited =
        "ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; ulimit -n; nice; cat";
    let alone = it.ok(&format!("echo in | sh -c \"{inherited}\" | cat")).stdout;
    assert_eq!(
        it.ok(&format!("echo in | ./ringtap record sh -c \"{inherited}\" | cat")).stdout,
        alone
    );
}

/// systemd starts a service with SIGPIPE ignored.
fn the_command_inherits_ignored_signals(it: &Sandbox) {
    let command = "sh -c 'kill -PIPE $$; kill -TERM $$; echo alive'";
    assert_eq!(it.ok(&format!("trap '' PIPE TERM; ./ringtap record {command}")).stdout, "alive\n");
    it.run(&format!("rm perf.data; ./ringtap record {command}"))
        .exits(128 + Signal::SIGPIPE as i32);
}

fn duration_ends_the_command(it: &Sandbox) {
    it.build("chain");
    it.record("--duration 0.5 sh -c 'echo $$ >pid; exec ./chain 60000'");
    let seconds = it.stats()["seconds"].as_f64().unwrap();
    assert!(seconds >= 0.5, "{seconds}");
    assert_timing!(seconds < 2.0, "it recorded for {seconds} s");
    it.mark_counts_as_timing();
    it.run("kill -0 $(cat pid)").exits(1);
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}

fn signals_finish_the_files(it: &Sandbox) {
    it.build("chain");
    for (signal, whole_group) in [
        (Signal::SIGINT, true),
        (Signal::SIGINT, false),
        (Signal::SIGTERM, false),
        (Signal::SIGHUP, false),
    ] {
        let mut job = it.start(&format!("exec ./ringtap record -o p.data -o p.pftrace {LONG}"));
        it.wait_for("ready");
        if whole_group {
            job.signal_group(signal)
        } else {
            job.signal(signal)
        }
        job.wait().exits(128 + signal as i32).says("wrote p.pftrace");
        for profile in it.both_formats() {
            profile.assert_chain(CHAIN);
        }
        it.ok("rm ready p.data p.pftrace");
    }
}

fn nohup_is_respected(it: &Sandbox) {
    it.build("chain");
    let mut job = it.start("exec nohup ./ringtap record sh -c 'touch ready; sleep 0.3; ./chain'");
    it.wait_for("ready");
    job.signal_group(Signal::SIGHUP);
    job.wait().exits(0);
    it.read(Reader::Simpleperf, "perf.data").assert_chain(CHAIN);
}

/// The start of a command line whose recording stops at once: the preloaded library takes all of its memory.
fn with_ballast(it: &Sandbox) -> &'static str {
    it.compile("gcc", "-shared -fPIC $W/ballast.c -o ballast.so");
    "env LD_PRELOAD=$PWD/ballast.so ./ringtap record --max-memory 16M"
}

/// A command that runs until the file `go` appears.
const GATE: &str = "until [ -e go ]; do sleep 0.02; done";

fn the_ceiling_on_memory_stops_the_recording_and_not_the_command(it: &Sandbox) {
    let record = with_ballast(it);
    for (own, expected) in [(0, 1), (3, 3)] {
        let mut job = it.start(&format!("exec {record} sh -c '{GATE}; touch done; exit {own}'"));
        job.wait_for_stderr("waiting for the command");
        it.ok("test -s perf.data; touch go");
        let run = job.wait().exits(expected).says("ceiling on memory; raise --max-memory");
        assert!(!run.stderr.contains("control group"), "{}", run.stderr);
        it.ok("rm done go perf.data");
    }
}

fn duration_and_signals_end_a_command_that_has_outlived_its_recording(it: &Sandbox) {
    let record = with_ballast(it);
    let command = format!("sh -c 'echo $$ >pid; {GATE}'");
    it.run(&format!("{record} --duration 2 {command}")).exits(1).says("ceiling on memory");
    it.run("kill -0 $(cat pid)").exits(1);

    let mut job = it.start(&format!("exec {record} {command}"));
    job.wait_for_stderr("waiting for the command");
    job.signal(Signal::SIGTERM);
    job.wait().exits(143);
}

fn a_command_outlives_its_target_and_ringtaps_parent(it: &Sandbox) {
    let mut target = it.start("exec sleep 1000");
    let mut job = it.start_recording(&format!("-p {} sh -c '{GATE}; exit 3'", target.pid()));
    target.signal(Signal::SIGKILL);
    target.wait();
    job.wait_for_stderr("waiting for the command");
    it.ok("touch go");
    job.wait().exits(3);

    let mut parent = it.start(&format!(
        "rm go; ./ringtap record --exit-with-parent sh -c 'touch ready; {GATE}; touch done' 2>log &
        until [ -e ready ]; do sleep 0.02; done"
    ));
    parent.wait();
    wait_until("ringtap to end", || it.text("log").contains("still running"));
    it.ok("test -s perf.data; touch go");
    it.wait_for("done");
}

/// Nobody has opened the first pipe, and the second is too small for its output. The last pipe is
/// read first.
fn an_unread_pipe_holds_up_nothing_else(it: &Sandbox) {
    it.build("chain");
    it.ok("mkfifo unopened full last");
    let mut job = it.start(
        "exec 3<>full; exec ./ringtap record -f 8000 -o perfetto:unopened -o script:full \
        -o folded:last -o p.folded -o p.data --stats stats.json ./chain",
    );
    job.wait_for_stderr("to be read");
    it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN);
    assert!(it.stat("/samples") > 0);
    assert_eq!(it.ok("cat last").stdout, it.text("p.folded"));
    it.ok("cat unopened >p.pftrace");
    let _reader = it.start("exec cat full >p.txt");
    job.wait().exits(0);
    it.read(Reader::Perfetto, "p.pftrace").assert_chain(CHAIN);
}

fn a_second_interrupt_gives_up_an_unread_pipe(it: &Sandbox) {
    it.build("chain");
    it.ok("mkfifo pipe");
    let mut job = it.start(&format!("exec ./ringtap record -o perf:pipe -o p.data {LONG}"));
    it.wait_for("ready");
    job.signal(Signal::SIGINT);
    job.wait_for_stderr("waiting for pipe to be read");
    job.signal(Signal::SIGINT);
    job.wait().exits(130).says("pipe was not finished");
    it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN);
}
