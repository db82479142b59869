//! Whatever is done to the recorder, its target runs on, and every sample is kept or counted.

use nix::sys::signal::Signal;
use nix::sys::{ptrace, wait};
use nix::unistd::Pid;

use super::CHAIN;
use super::attaching::assert_forky;
use crate::harness::{
    Job, Reader, Run, Sandbox, assert_timing, cases, wait_for_cpu_time, wait_until,
};

cases![
    a_recorder_that_is_stopped_for_seconds_counts_what_it_lost,
    a_stalled_output_sheds_samples_and_no_mapping,
    a_recorder_without_descriptors_keeps_its_samples,
    a_lost_mapping_is_made_up_for_though_no_record_follows,
    workers_give_each_sample_the_mappings_of_its_time,
];

/// Records the command `first`, and then a program called `second`. Between `begin` and `end`, the
/// recorder is hindered: `first` runs to its end meanwhile, and `second` starts. Checks that the
/// samples that were kept or counted as lost add up to the CPU time that the shell measured.
pub fn record_hindered(
    it: &Sandbox,
    options: &str,
    hertz: usize,
    first: &str,
    begin: impl FnOnce(&Job),
    end: impl FnOnce(&Job),
) -> Run {
    it.build("chain");
    it.ok("cp chain second; mkfifo gate; touch pid");
    let line =
        format!("read <gate; {first}; ./second 60000 & echo $! >pid; wait; LC_ALL=C; times >times");
    let mut recorder = it.start_recording(&format!("-f {hertz} {options} bash -c '{line}'"));
    begin(&recorder);
    it.write("gate", "\n");
    wait_until("the second program", || it.text("pid").ends_with('\n'));
    let second = it.text("pid").trim().parse().unwrap();
    wait_for_cpu_time(second, 100);
    end(&recorder);
    wait_for_cpu_time(second, 500);
    it.ok(&format!("kill {second}"));
    let run = recorder.wait().exits(0);

    // The shell's user and system time, and its children's, each in the form `0m1.234s`.
    let seconds = |time: &str| time["0m".len()..].trim_end_matches('s').parse::<f64>().unwrap();
    let cpu_seconds: f64 = it.text("times").split_whitespace().map(seconds).sum();
    let taken = it.stat("/samples") + it.stat("/lost") + it.stat("/missed");
    it.assert_time((taken * 1000 / hertz) as f64, 1000.0 * cpu_seconds, 0.02, "kept and lost");
    run
}

/// The same, with the recorder stopped.
pub fn record_stopped(it: &Sandbox, first: &str) -> Run {
    let signal = |signal| move |recorder: &Job| recorder.signal(signal);
    record_hindered(it, "", 1000, first, signal(Signal::SIGSTOP), signal(Signal::SIGCONT))
}

fn assert_second_is_named(it: &Sandbox) {
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert_eq!(profile.samples.len(), it.stat("/samples"));
    assert!(profile.assert_chain(CHAIN).iter().any(|sample| sample.thread == "second"));
}

fn a_recorder_that_is_stopped_for_seconds_counts_what_it_lost(it: &Sandbox) {
    record_stopped(it, "./chain 3000").says("did not fit into the rings");
    assert!(it.stat("/lost_reasons/ring_full") > 2500);
    assert_second_is_named(it);
}

fn output_thread(recorder: &Job) -> Pid {
    let tids = std::fs::read_dir(format!("/proc/{}/task", recorder.pid())).unwrap();
    let mut tids = tids.map(|it| it.unwrap().file_name().into_string().unwrap());
    let tid = tids.find(|tid| recorder.proc(&format!("task/{tid}/comm")) == "ringtap-output\n");
    Pid::from_raw(tid.unwrap().parse().unwrap())
}

/// ptrace stops the output thread, as a disk that hangs would.
fn a_stalled_output_sheds_samples_and_no_mapping(it: &Sandbox) {
    it.build("maze");
    let stall = |recorder: &Job| {
        let thread = output_thread(recorder);
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        wait::waitpid(thread, Some(wait::WaitPidFlag::__WALL)).unwrap();
    };
    let resume = |recorder: &Job| ptrace::detach(output_thread(recorder), None).unwrap();
    record_hindered(it, "--max-memory 24M", 2000, "./maze 2500", stall, resume);
    assert!(it.stat("/lost_reasons/output_stalled") > 2000, "{}", it.stats());
    assert_second_is_named(it);
}

fn a_recorder_without_descriptors_keeps_its_samples(it: &Sandbox) {
    let starve =
        |recorder: &Job| _ = it.ok(&format!("prlimit --pid {} --nofile=3", recorder.pid()));
    record_hindered(it, "", 1000, "./chain 1000", starve, |_| {}).says("descriptors");
    let lost = it.stat("/lost");
    assert_timing!(lost == 0, "{}", it.stats());
    assert!(it.stat("/cut_reasons/image_unreadable") + lost > 1500, "{}", it.stats());
    assert_eq!(it.read(Reader::Perfetto, "p.pftrace").samples.len(), it.stat("/samples"));
}

fn a_lost_mapping_is_made_up_for_though_no_record_follows(it: &Sandbox) {
    it.build("flood");
    it.build_plugins(&["late"]);
    let profile = it.fold("./flood");
    assert!(
        it.stat("/side_band_lost") > 0 && profile.in_leaf("late_work").len() > 300,
        "{}",
        it.stats()
    );
}

fn workers_give_each_sample_the_mappings_of_its_time(it: &Sandbox) {
    ["forky", "chain"].iter().for_each(|name| it.build(name));
    it.record("-f 4000 --workers 4 sh -c './chain 500; ./forky 100 & ./chain 500; wait'");
    assert_eq!(it.stat("/workers"), 4);
    for profile in it.both_formats() {
        assert_forky(&profile, 100, 0);
        profile.assert_chain(CHAIN);
        assert_eq!(profile.samples.len(), it.stat("/samples"));
    }
    let times = it.perf("script -D -i p.data");
    let times = times.lines().filter(|it| it.contains("PERF_RECORD_SAMPLE"));
    assert!(times.map(|it| it.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).is_sorted());
}
