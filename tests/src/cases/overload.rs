//! When ringtap cannot keep up, it sheds samples and says how many.

use nix::sys::signal::Signal;

use super::CHAIN;
use super::stress::record_stopped;
use crate::harness::{
    Cgroup, Reader, Sandbox, assert_timing, cases, count_in_perfetto, number, wait_until,
};

cases![
    loss_is_counted_once_and_stored_in_both_formats,
    a_small_ring_costs_samples_and_no_thread,
    the_ceiling_covers_the_making_of_every_output,
    outputs_that_fit_under_the_ceiling_are_whole,
    a_control_groups_limit_on_memory_is_respected;
    alone:
    memory_stays_under_its_ceiling,
];

fn assert_loss_is_stored(it: &Sandbox) {
    let lost = it.stat("/lost");
    let records = it.perf("script -i p.data -F tid --show-lost-events");
    let counts = records.lines().filter_map(|line| line.split_once("PERF_RECORD_LOST lost "));
    assert_eq!(
        counts.map(|it| it.1.parse::<usize>().unwrap()).sum::<usize>(),
        lost + it.stat("/side_band_lost")
    );
    let query = "select sum(value) from stats where name = 'perf_cpu_lost_records'";
    assert_eq!(number(&it.path("p.pftrace"), query), lost as f64);
}

/// The recorder is stopped while the first program runs, and while the second starts.
fn loss_is_counted_once_and_stored_in_both_formats(it: &Sandbox) {
    record_stopped(it, "./chain 600").says("did not fit into the rings");
    assert!(it.stat("/lost") > 300);
    assert_loss_is_stored(it);
    for profile in it.both_formats() {
        assert!(profile.assert_chain(CHAIN).iter().any(|sample| sample.thread == "second"));
    }
}

fn a_small_ring_costs_samples_and_no_thread(it: &Sandbox) {
    it.build("threads");
    let workload = it.start("exec ./threads 0 200");
    it.wait_for("ready");
    let mut recorder = it
        .start_recording(&format!("-f 20000 -m 8 --call-graph dwarf,12000 -p {}", workload.pid()));
    workload.signal(Signal::SIGUSR1);
    workload.signal(Signal::SIGUSR2);
    recorder.wait().exits(0);
    assert!(it.stat("/lost") > 0);
    assert_loss_is_stored(it);
    for file in ["p.data", "p.pftrace"] {
        let query = "select count(distinct name) from thread where name like 'late-%'";
        assert_eq!(number(&it.path(file), query), 200.0);
    }
}

/// Nearly every stack of `maze` is new, so a window that holds them all takes over 30 MB.
const MAZE: &str =
    "-f 20000 -o p.pftrace --stats stats.json sh -c './maze 3000; touch done; sleep 0.3'";

fn memory_stays_under_its_ceiling(it: &Sandbox) {
    it.build("maze");
    let peak_kb = |options: &str| {
        let (mut recorder, mut peak) = (it.start_sampling("", &format!("{options} {MAZE}")), 0);
        wait_until("the workload", || {
            let status = recorder.proc("status");
            let line = status.lines().find(|line| line.starts_with("RssAnon")).unwrap();
            peak = peak.max(line.split_whitespace().nth(1).unwrap().parse().unwrap());
            std::fs::remove_file(it.path("done")).is_ok()
        });
        recorder.wait().exits(0);
        peak
    };
    // A recorder that falls behind at 20 kHz loses samples, and has fewer to hold.
    let unlimited = peak_kb("--last 60");
    assert_timing!(unlimited > 20 << 10, "without a ceiling, it took only {unlimited} KB");
    assert!(peak_kb("--last 60 --max-memory 20M") < 14 << 10, "the rings take the rest");
    assert_timing!(it.stat("/samples") > 30_000, "{}", it.stats());
    it.run("./ringtap record --max-memory 1M true").exits(2).says("at least 12M");
}

const CONVERTED: [&str; 7] = ["svg", "dot", "json", "pb.gz", "trace", "folded", "txt"];

fn converted_outputs() -> String {
    CONVERTED.map(|extension| format!("-o p.{extension}")).join(" ")
}

/// A call tree of these stacks has half a million nodes, and takes 60 MB. The peak includes the pages
/// of the program itself, which the ceiling does not.
fn the_ceiling_covers_the_making_of_every_output(it: &Sandbox) {
    it.build("maze");
    it.build("peak");
    let record = |options: &str| {
        let options = format!("-f 500 --max-memory 32M --stats stats.json {options}");
        it.ok(&format!("./peak ./ringtap record {options}"))
    };
    let idle_kb: u64 = record("-m 32 true").stdout.trim().parse().unwrap();
    let run = record(&format!("{} ./maze 1000 1000", converted_outputs()));
    let peak_kb: u64 = run.stdout.trim().parse().unwrap();
    assert!(peak_kb < idle_kb + (30 << 10), "{peak_kb} KB, and {idle_kb} KB when idle");

    let run = run.says("p.json has one sample in").says("`ringtap recover p.json.partial`");
    assert!(!run.stderr.contains("p.folded has"), "{}", run.stderr);
    let samples = it.stat("/samples");
    assert_eq!(it.read(Reader::Folded, "p.folded").samples.len(), samples);
    let fewer = it.read(Reader::Firefox, "p.json");
    assert_eq!(fewer.samples.iter().map(|it| it.weight).sum::<f64>(), samples as f64);
    it.ok(
        "./ringtap recover p.json.partial -o all.folded; cmp <(sort all.folded) <(sort p.folded)",
    );
}

fn outputs_that_fit_under_the_ceiling_are_whole(it: &Sandbox) {
    it.build("chain");
    let run = it.record(&format!("--max-memory 24M {} ./chain", converted_outputs()));
    assert!(!run.stderr.contains("ceiling"), "{}", run.stderr);
    assert_eq!(it.files("*.partial*"), [""; 0]);
    for file in CONVERTED.map(|extension| format!("p.{extension}")) {
        it.ok(&format!(
            "./ringtap convert p.pftrace --no-inline -o again.{file}; cmp {file} again.{file}"
        ));
    }
}

fn a_control_groups_limit_on_memory_is_respected(it: &Sandbox) {
    it.build("maze");
    let group = Cgroup::with_memory_limit(28 << 20);
    it.ok(&format!("{}; exec ./ringtap record {MAZE}", group.enter()));
    assert_eq!(count_in_perfetto(&it.path("p.pftrace")), it.stat("/samples"));
    assert!(it.stats()["seconds"].as_f64().unwrap() > 3.0);
}
