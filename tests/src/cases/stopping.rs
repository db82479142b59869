//! However a recording ends, its files are complete and the status is the command's.

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{Reader, Sandbox, assert_timing, cases, wait_until};

cases![
    the_status_is_the_commands,
    standard_streams_are_the_commands,
    duration_ends_the_command,
    signals_finish_the_files,
    nohup_is_respected,
    a_second_interrupt_leaves_nothing_that_looks_finished,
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

/// Finishing cannot end, because nobody reads the pipe that the first output goes to.
fn a_second_interrupt_leaves_nothing_that_looks_finished(it: &Sandbox) {
    it.build("chain");
    it.ok("mkfifo pipe; echo earlier >p.data");
    let mut job = it.start(&format!(
        "exec 3<>pipe; exec ./ringtap record -f 8000 -o perf:pipe -o p.data {LONG}"
    ));
    it.wait_for("ready");
    job.signal(Signal::SIGINT);
    wait_until("the command to end", || {
        it.run(&format!("pgrep -P {} -r R,S", job.pid())).status == 1
    });
    std::thread::sleep(std::time::Duration::from_millis(300));
    job.signal(Signal::SIGINT);
    job.wait().exits(130).says("not finished");
    assert_eq!(it.text("p.data"), "earlier\n");
}
