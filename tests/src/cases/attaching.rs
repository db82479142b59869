//! Processes, threads and control groups that run already, and choosing among their threads.

use std::collections::{HashMap, HashSet};

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{
    Cgroup, Job, Mode, Profile, Reader, Sandbox, assert_timing, cases, number, wait_until,
};

cases![
    forky_is_whole_when_attached_to,
    forky_is_whole_in_its_control_group,
    no_thread_is_missed_or_counted_twice,
    a_process_that_only_sleeps_is_left_running,
    the_leader_may_have_gone_already,
    single_threads_can_be_chosen,
    processes_can_be_found_by_name,
    a_control_group_can_be_found_by_a_process,
    filters_choose_threads,
    children_can_be_left_out,
    cpus_can_be_chosen,
];

/// Checks a recording of `forky CHILDREN`. All but `lost` children have samples; returns how many do.
pub fn assert_forky(profile: &Profile, children: usize, lost: usize) -> usize {
    let leaves = profile.in_leaf("child_leaf");
    let whole =
        leaves.iter().filter(|it| it.user.iter().skip(1).take(2).eq(["child_work", "main"]));
    assert!(whole.count() * 1000 >= leaves.len() * 995, "{}", profile.source);
    let seen: HashSet<_> = leaves.iter().map(|it| it.tid).collect();
    let expected = children.saturating_sub(lost)..=children;
    assert!(expected.contains(&seen.len()), "{}: {} children", profile.source, seen.len());
    seen.len()
}

fn forky_is_whole(it: &Sandbox, mode: Mode) {
    it.build("forky");
    it.record_as(mode, "", "./forky 500");
    let lost = it.stat("/lost");
    it.both_formats().iter().for_each(|profile| _ = assert_forky(profile, 500, lost));
    assert_timing!(lost == 0, "{lost} samples were lost");
}

fn forky_is_whole_when_attached_to(it: &Sandbox) {
    forky_is_whole(it, Mode::Attached);
}

fn forky_is_whole_in_its_control_group(it: &Sandbox) {
    forky_is_whole(it, Mode::Cgroup);
}

/// Threads start throughout the attaching, from a thread that has its events early and from one
/// that has them late. Each then works for 10 ms.
fn no_thread_is_missed_or_counted_twice(it: &Sandbox) {
    it.build("threads");
    let workload = it.start("exec ./threads 2000 200");
    it.wait_for("ready");
    workload.signal(Signal::SIGUSR1);
    let arguments = format!("-f 2000 -o p.data -p {}", workload.pid());
    let mut recorder = it.start_sampling("prlimit --nofile=1024:", &arguments);
    workload.signal(Signal::SIGUSR2);
    recorder.wait().exits(0);
    let (profile, mut counts) = (it.read(Reader::Perf, "p.data"), HashMap::new());
    for sample in profile.assert_chain(&["late_work", "worker"]) {
        *counts.entry(&sample.thread).or_insert(0) += 1;
    }
    assert_eq!(counts.len(), 200);
    assert!(counts.values().all(|&count| count < 30), "{counts:?}");
    // Time for which the host stalls a virtual CPU may count as the thread's, and has no samples.
    assert_timing!(counts.values().all(|&count| count >= 10), "{counts:?}");
}

fn a_process_that_only_sleeps_is_left_running(it: &Sandbox) {
    let sleeper = it.start("exec sleep 100");
    wait_until("sleep", || sleeper.proc("stat").contains("(sleep) S"));
    it.record(&format!("--duration 2 -p {}", sleeper.pid()))
        .says("no samples")
        .says("--trace-offcpu");
    let seconds = it.stats()["seconds"].as_f64().unwrap();
    assert!(seconds >= 2.0, "{seconds}");
    assert_timing!(seconds < 2.5, "it recorded for {seconds} s");
    assert!(!sleeper.has_ended());
    assert!(it.both_formats().iter().all(|profile| profile.samples.is_empty()));
}

fn the_leader_may_have_gone_already(it: &Sandbox) {
    it.build("family");
    let workload = it.start("exec ./family leader-gone");
    wait_until("the leader to exit", || workload.has_ended());
    let mut recorder = it.start_recording(&format!("-p {}", workload.pid()));
    it.write("go", "");
    recorder.wait().exits(0);
    for profile in it.all_readers() {
        profile.assert_thread("survivor", &["thread_work", "named"]);
    }
}

fn single_threads_can_be_chosen(it: &Sandbox) {
    it.build("family");
    let workload = it.start("exec ./family threads");
    let threads = || it.files(&format!("/proc/{}/task/*", workload.pid()));
    wait_until("its threads", || threads().len() == 3);
    let mut tids =
        threads().into_iter().map(|path| path.rsplit('/').next().unwrap().parse().unwrap());
    let tid: u32 = tids.find(|&tid| tid != workload.pid()).unwrap();
    let mut recorder = it.start_recording(&format!("-t {tid}"));
    it.write("go", "");
    recorder.wait().exits(0);
    for profile in it.both_formats() {
        profile.assert_chain(&["thread_work", "named"]);
        assert!(profile.samples.iter().all(|sample| sample.tid == tid));
    }
}

/// Runs the shell command `before`, and then `chain` for a minute, under another name.
fn start_chain(it: &Sandbox, before: &str, name: &str) -> Job {
    let job = it.start(&format!("{before}; cp chain {name}; exec ./{name} 60000"));
    wait_until("the program", || job.proc("cmdline").starts_with("./"));
    job
}

fn processes_can_be_found_by_name(it: &Sandbox) {
    it.build("chain");
    let name = format!("a-name-longer-than-the-kernel-keeps-{}", fastrand::u32(..));
    let workload = start_chain(it, "true", &name);
    it.record_running(&format!("-p '^{name}$'"), &[workload.pid()]);
    for profile in it.both_formats() {
        profile.assert_thread(&name, CHAIN);
    }
}

fn a_control_group_can_be_found_by_a_process(it: &Sandbox) {
    it.build("chain");
    let group = Cgroup::new();
    let inside = ["one", "other"].map(|name| start_chain(it, &group.enter(), name));
    let _outside = start_chain(it, "true", "outside");
    let pids = inside.each_ref().map(Job::pid);
    it.record_running(&format!("--cgroup-of {}", pids[0]), &pids);
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
        assert_eq!(profile.threads(), ["one", "other"]);
    }
}

fn filters_choose_threads(it: &Sandbox) {
    it.build("family");
    let uid = nix::unistd::geteuid();
    let choices: [(&str, &[&str]); 4] = [
        ("--include-process-name child$", &["first", "renamed child", "second"]),
        ("--include-thread-name ^f --exclude-thread-name ly", &["first"]),
        (&format!("--include-uid {uid} --exclude-process-name renamed"), &["family"]),
        (&format!("--exclude-uid {uid}"), &[]),
    ];
    for (options, threads) in choices {
        it.record(&format!("{options} ./family fork"));
        let mut profile = it.read(Reader::Perf, "p.data");
        profile.samples.retain(|it| it.user.first().is_some_and(|it| it.ends_with("_work")));
        assert_eq!(profile.threads(), threads, "{options}");
    }
}

fn children_can_be_left_out(it: &Sandbox) {
    it.build("family");
    it.record("--no-inherit ./family fork");
    for profile in it.both_formats() {
        profile.assert_chain(&["parent_work", "main"]);
        assert_eq!(profile.threads(), ["family"]);
    }
    assert_eq!(it.stat("/processes"), 1);
}

fn cpus_can_be_chosen(it: &Sandbox) {
    it.build("chain");
    it.record("--cpu 1 sh -c 'cp chain other; taskset -c 0 ./other; taskset -c 1 ./chain'");
    let profile = it.read(Reader::Perfetto, "p.pftrace");
    profile.assert_thread("chain", CHAIN);
    assert_eq!(
        number(&it.path("p.pftrace"), "select count(*) from perf_sample where cpu != 1"),
        0.0
    );
}
