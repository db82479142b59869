//! Whatever is done to the recorder, its target runs on, and every sample is kept or counted.

use nix::sys::signal::Signal;
use nix::sys::{ptrace, wait};
use nix::unistd::Pid;

use super::CHAIN;
use super::attaching::assert_forky;
use crate::harness::{Job, Reader, Sandbox, cases};

cases![
    a_recorder_that_is_stopped_for_seconds_counts_what_it_lost,
    a_stalled_output_sheds_samples_and_no_mapping,
    a_recorder_without_descriptors_keeps_its_samples,
    a_lost_mapping_is_made_up_for_though_no_record_follows,
    workers_give_each_sample_the_mappings_of_its_time,
];

/// Records `first` while the recorder is hindered, and then 600 ms of a program that began meanwhile.
/// `first` must end without the recorder's help. It takes `ms` of CPU time.
fn hinder(
    it: &Sandbox,
    (options, hertz): (&str, usize),
    (first, ms): (&str, usize),
    begin: impl FnOnce(&Job),
    end: impl FnOnce(&Job),
) -> crate::harness::Run {
    it.build("chain");
    it.ok("cp chain second; mkfifo gate");
    let line = format!("read _ <gate; {first}; ./second 600 & : >done; wait");
    let mut recorder = it.start_recording(&format!("-f {hertz} {options} sh -c '{line}'"));
    begin(&recorder);
    it.write("gate", "\n");
    it.wait_for("done");
    std::thread::sleep(std::time::Duration::from_millis(100));
    end(&recorder);
    let run = recorder.wait().exits(0);
    let found = (it.stat("/samples") + it.stat("/lost") + it.stat("/missed")) * 1000 / hertz;
    it.assert_time(found as f64, (ms + 600) as f64, 0.02, "kept and lost");
    run
}

fn assert_second_is_named(it: &Sandbox) {
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert_eq!(profile.samples.len(), it.stat("/samples"));
    assert!(profile.assert_chain(CHAIN).iter().any(|sample| sample.thread == "second"));
}

fn a_recorder_that_is_stopped_for_seconds_counts_what_it_lost(it: &Sandbox) {
    let signal = |signal| move |recorder: &Job| recorder.signal(signal);
    hinder(
        it,
        ("", 1000),
        ("./chain 3000", 3000),
        signal(Signal::SIGSTOP),
        signal(Signal::SIGCONT),
    )
    .says("did not fit into the rings");
    assert!(it.stat("/lost_reasons/ring_full") > 2500);
    assert_second_is_named(it);
}

fn output_thread(recorder: &Job) -> Pid {
    let tids = std::fs::read_dir(format!("/proc/{}/task", recorder.pid())).unwrap();
    let mut tids = tids.map(|it| it.unwrap().file_name().into_string().unwrap());
    let tid = tids.find(|tid| recorder.proc(&format!("task/{tid}/comm")) == "ringtap-output\n");
    Pid::from_raw(tid.unwrap().parse().unwrap())
}

/// A disk that hangs stops the thread that writes, and so does a tracer.
fn a_stalled_output_sheds_samples_and_no_mapping(it: &Sandbox) {
    it.build("maze");
    let stall = |recorder: &Job| {
        let thread = output_thread(recorder);
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        wait::waitpid(thread, Some(wait::WaitPidFlag::__WALL)).unwrap();
    };
    let resume = |recorder: &Job| ptrace::detach(output_thread(recorder), None).unwrap();
    hinder(it, ("--max-memory 24M", 2000), ("./maze 2500", 2500), stall, resume);
    assert!(it.stat("/lost_reasons/output_stalled") > 2000, "{}", it.stats());
    assert_second_is_named(it);
}

fn a_recorder_without_descriptors_keeps_its_samples(it: &Sandbox) {
    let starve =
        |recorder: &Job| _ = it.ok(&format!("prlimit --pid {} --nofile=3", recorder.pid()));
    hinder(it, ("", 1000), ("./chain 1000", 1000), starve, |_| {}).says("descriptors");
    assert_eq!(it.stat("/lost"), 0);
    assert!(it.stat("/cut_reasons/image_unreadable") > 1500, "{}", it.stats());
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
        assert_forky(&profile, 100);
        profile.assert_chain(CHAIN);
        assert_eq!(profile.samples.len(), it.stat("/samples"));
    }
    let times = it.perf("script -D -i p.data");
    let times = times.lines().filter(|it| it.contains("PERF_RECORD_SAMPLE"));
    assert!(times.map(|it| it.split(' ').nth(1).unwrap().parse::<u64>().unwrap()).is_sorted());
}
