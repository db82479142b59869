//! Time off the CPU, against the times that `sleepy` measures of itself.

use super::permissions::need_paranoid_2;
use crate::harness::{
    Reader, Run, Sandbox, assert_near, assert_timing, cases, need_root, number, tool, wait_until,
};

cases![
    a_thread_that_never_wakes_has_its_stack,
    a_blocked_thread_is_unwound_without_its_frame_pointer,
    without_the_kernel_no_stack_is_borrowed;
    alone:
    every_reader_finds_the_true_times,
    preemption_is_not_sleep,
];

/// What `sleepy` printed: each of its three functions with its milliseconds, and then its CPU time.
fn measured_times(run: &Run) -> Vec<(&str, f64)> {
    let rows = run.stdout.lines().map(|line| line.split_once(' ').unwrap());
    rows.map(|(function, time)| (function, time.parse().unwrap())).collect()
}

/// The milliseconds of the slices called `state` that end in a sample through `function`.
fn perfetto_time(it: &Sandbox, state: &str, function: &str) -> f64 {
    let query = format!(
        "with recursive below(id) as (
            select site.id from stack_profile_callsite site
            join stack_profile_frame frame on frame.id = frame_id where name = '{function}'
            union select site.id from stack_profile_callsite site join below on parent_id = below.id)
        select sum(dur) / 1e6 from slice join thread_track track on track.id = track_id
        join perf_sample sample on sample.ts = slice.ts + dur and sample.utid = track.utid
        where slice.name = '{state}' and callsite_id in below"
    );
    number(&it.path("p.pftrace"), &query)
}

fn every_reader_finds_the_true_times(it: &Sandbox) {
    need_root();
    it.build("sleepy");
    let run = it.record("--trace-offcpu ./sleepy 100");
    let [perf, simpleperf, samply] =
        [Reader::Perf, Reader::Simpleperf, Reader::Samply].map(|reader| it.read(reader, "p.data"));
    let options = "report -i p.data --children --sort symbol --print-event-count --csv";
    let report = it.ok(&format!("{} {options}", tool("simpleperf").display())).stdout;
    for (function, time) in measured_times(&run).into_iter().take(3) {
        let tolerance = if function == "on_cpu" { 0.05 } else { 0.02 };
        it.assert_time(
            perf.weight_of(function) / 1e6,
            time,
            tolerance,
            &format!("perf, {function}"),
        );
        it.assert_time(samply.weight_of(function), time, tolerance, &format!("samply, {function}"));
        it.assert_time(simpleperf.weight_of(function) / 1e6, time, tolerance, &simpleperf.source);
        // `report` ignores our weights, and lets each sample last until the thread's next.
        let row = report.lines().find(|row| row.ends_with(&format!(",{function}"))).unwrap();
        let total: f64 = row.split(',').nth(2).unwrap().parse().unwrap();
        it.assert_time(total / 1e6, time, 0.1, &format!("simpleperf report, {row}"));
        if function != "on_cpu" {
            it.assert_time(perfetto_time(it, "Sleeping", function), time, tolerance, "Perfetto");
        }
    }
    for file in ["p.data", "p.pftrace"] {
        assert_eq!(it.read(Reader::Perfetto, file).samples.len(), it.stat("/samples"));
    }
}

fn a_thread_that_never_wakes_has_its_stack(it: &Sandbox) {
    need_root();
    it.build("threads");
    let attached = it.start("exec ./threads 1");
    wait_until("it to sleep", || {
        it.path("ready").exists() && attached.proc("stat").contains(") S ")
    });
    for target in [format!("-p {}", attached.pid()), "./threads 1".to_owned()] {
        it.record(&format!("--trace-offcpu --duration 1.5 {target}"));
        let recorded = 1000.0 * it.stats()["seconds"].as_f64().unwrap();
        let slept = it.read(Reader::Perf, "p.data").weight_of("idle") / 1e6;
        assert_near(perfetto_time(it, "Sleeping", "idle"), slept, 0.001, &target);
        if target.starts_with("-p") {
            it.assert_time(slept, recorded, 0.03, &target);
        } else {
            // The command's thread sleeps only once it has started.
            assert!(slept <= 1.03 * recorded, "it slept for {slept} of {recorded} ms");
            assert_timing!(slept >= 0.97 * recorded, "it slept for {slept} of {recorded} ms");
        }
    }
}

/// procfs gives only the stack pointer and the pc, and these functions' tables need rbp.
fn a_blocked_thread_is_unwound_without_its_frame_pointer(it: &Sandbox) {
    need_root();
    it.compile("gcc", "-fno-omit-frame-pointer $W/blocked.c -o blocked");
    let attached = it.start("exec ./blocked");
    wait_until("it to sleep", || {
        it.path("ready").exists() && attached.proc("stat").contains(") S ")
    });
    it.record(&format!("--trace-offcpu --duration 0.2 -p {}", attached.pid()));
    let samples = it.read(Reader::Perf, "p.data").samples;
    assert!(!samples.is_empty());
    for sample in samples {
        assert_eq!(sample.user[..5], ["epoll_wait", "waits", "chooses", "outer", "main"]);
    }
    it.assert_whole(1.0);
}

/// Two busy programs share one CPU. Each is preempted for its wall-clock time less its CPU time.
fn preemption_is_not_sleep(it: &Sandbox) {
    need_root();
    it.build("chain");
    // `time` counts every child that its shell reaps meanwhile, so each gets a shell of its own.
    it.write(
        "workload",
        "LC_ALL=C TIMEFORMAT='%R %U %S'; { (time ./chain 500) & (time ./chain 500); wait; } 2>>times",
    );
    it.record("--trace-offcpu taskset -c 0 bash workload");
    let mut expected = 0.0;
    for line in it.text("times").lines() {
        let seconds: Vec<f64> = line.split(' ').map(|it| it.parse().unwrap()).collect();
        expected += 1000.0 * (seconds[0] - seconds[1] - seconds[2]);
    }
    assert!(expected > 500.0, "{}", it.text("times"));
    it.assert_time(perfetto_time(it, "Preempted", "inner"), expected, 0.15, "Perfetto");
    it.assert_time(it.stat("/off_cpu_ns/preempted") as f64 / 1e6, expected, 0.15, "the summary");
    let switches = it.perf("script -i p.data -F comm --show-switch-events");
    let departures = switches.lines().filter(|it| it.contains("chain") && it.contains("OUT"));
    let (preempted, slept): (Vec<_>, Vec<_>) = departures.partition(|it| it.contains("preempt"));
    assert!(preempted.len() > 20 && slept.len() < 5, "{switches}");
}

fn without_the_kernel_no_stack_is_borrowed(it: &Sandbox) {
    need_paranoid_2();
    it.build("sleepy");
    let run = it.ok("$USER_RUN ./ringtap record --trace-offcpu -o p.data -o p.pftrace ./sleepy 50");
    let run = run.says("without stacks");
    let [(_, busy), (_, short), (_, long), (_, cpu)] = measured_times(&run)[..] else {
        panic!("{run:?}")
    };
    // While `on_cpu` is preempted, it has no stack either.
    let off_cpu = busy + short + long - cpu;
    for (reader, unit) in [(Reader::Simpleperf, 1e6), (Reader::Samply, 1.0)] {
        let profile = it.read(reader, "p.data");
        it.assert_time(profile.weight_of("on_cpu") / unit, cpu, 0.1, &profile.source);
        it.assert_time(profile.weight_of("[no stack]") / unit, off_cpu, 0.05, &profile.source);
    }
    it.assert_time(perfetto_time(it, "Sleeping", "[no stack]"), short + long, 0.02, "Perfetto");
}
