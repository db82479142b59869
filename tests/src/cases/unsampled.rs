//! CPU time and processes that have no samples are counted, and the summary says why.

use super::CHAIN;
use super::permissions::need_paranoid_2;
use crate::harness::{Mode, Reader, Run, Sandbox, cases, need_root, wait_until};

cases![
    brief_threads_and_processes_are_counted,
    a_busy_thread_leaves_nothing_to_explain,
    lost_and_filtered_samples_are_not_unsampled_time,
    time_in_a_forbidden_kernel_is_counted,
    an_unreadable_program_is_named_and_counted,
    a_setuid_child_of_a_running_process_is_named_and_counted,
    running_descendants_are_noted_or_recorded,
    a_descendant_of_another_user_costs_one_warning,
];

fn milliseconds(it: &Sandbox, pointer: &str) -> f64 {
    it.stat(pointer) as f64 / 1e6
}

/// Checks that the samples, of a millisecond each, and the unsampled time add up to `used_ms`.
#[track_caller]
fn assert_all_counted(it: &Sandbox, used_ms: f64, tolerance: f64) {
    let samples = it.stat("/samples") + it.stat("/lost") + it.stat("/missed");
    let counted = samples as f64 + milliseconds(it, "/unsampled_ns");
    it.assert_time(counted, used_ms, tolerance, &it.stats().to_string());
}

/// What `brief` has measured.
fn used_ms(run: &Run) -> f64 {
    run.stdout.trim().parse().unwrap()
}

fn brief_threads_and_processes_are_counted(it: &Sandbox) {
    it.build("brief");
    for kind in ["threads", "processes"] {
        let run = it.record(&format!("./brief {kind} 1500"));
        assert_all_counted(it, used_ms(&run), 0.15);
        assert!(!run.stderr.contains("none lost"), "{}", run.stderr);
        run.says("CPU time not sampled").says("less than a sampling period; raise -f");
    }
    it.record_as(Mode::Attached, "", "./brief threads 1500 >used");
    assert_all_counted(it, it.text("used").trim().parse().unwrap(), 0.3);
}

fn a_busy_thread_leaves_nothing_to_explain(it: &Sandbox) {
    it.build("chain");
    for mode in [Mode::Command, Mode::Attached, Mode::Cgroup] {
        let run = it.record_as(mode, "", "./chain 300");
        assert!(it.stats()["unsampled_ns"].is_u64());
        assert_all_counted(it, 310.0, 0.1);
        let reasons = ["short_threads", "start_and_exit", "privileged_programs"];
        let time = reasons.map(|name| milliseconds(it, &format!("/unsampled_reasons/{name}")));
        assert!(time.iter().sum::<f64>() < 50.0, "{}", it.stats());
        assert!(
            !run.stderr.contains("sampling period") && !run.stderr.contains("setuid"),
            "{run:?}"
        );
    }
}

fn lost_and_filtered_samples_are_not_unsampled_time(it: &Sandbox) {
    it.build("chain");
    it.record("-m 32 sh -c 'kill -STOP $PPID; ./chain 300; kill -CONT $PPID; ./chain 100'");
    assert!(it.stat("/lost") > 200, "{}", it.stats());
    assert_all_counted(it, 405.0, 0.1);
    it.record("--exclude-thread-name chain ./chain 300");
    it.assert_time(300.0 + milliseconds(it, "/unsampled_ns"), 300.0, 0.1, "with a filter");
}

fn time_in_a_forbidden_kernel_is_counted(it: &Sandbox) {
    need_paranoid_2();
    it.build("brief");
    let run = it.ok("$USER_RUN ./ringtap record --stats stats.json ./brief kernel 300");
    let excluded = milliseconds(it, "/unsampled_reasons/excluded_mode");
    it.assert_time(excluded, used_ms(&run), 0.15, "the time in the kernel");
    run.says("was in the kernel");
}

/// The runs of 5 ms are too short to be seen in procfs.
fn an_unreadable_program_is_named_and_counted(it: &Sandbox) {
    need_paranoid_2();
    it.build("chain");
    it.ok("cp chain sealed; chmod 111 sealed");
    for line in ["./sealed 300", "sh -c 'for n in $(seq 60); do ./sealed 5; done'"] {
        let run = it.ok(&format!("$USER_RUN ./ringtap record --stats stats.json {line}"));
        let time = milliseconds(it, "/unsampled_reasons/privileged_programs");
        it.assert_time(time, 350.0, 0.25, line);
        assert!(!run.says("no samples of sealed").says("as root").stderr.contains("slept"));
    }
}

/// The time is used by a child of the setuid program.
fn a_setuid_child_of_a_running_process_is_named_and_counted(it: &Sandbox) {
    need_root();
    it.build("chain");
    it.ok("cp /usr/bin/timeout other; chown 65534 other; chmod u+s other");
    let run = it.record_as(Mode::Attached, "", "./other 100 ./chain 1000; true");
    assert!(!run.says("no samples of other").stderr.contains("as root"));
    let time = milliseconds(it, "/unsampled_reasons/privileged_programs");
    it.assert_time(time, 1000.0, 0.3, "the setuid program's time");
}

fn running_descendants_are_noted_or_recorded(it: &Sandbox) {
    it.build("chain");
    it.ok("cp chain child; cp chain grandchild");
    let server = it.start("./child 60000 & (./grandchild 60000 & wait) & wait");
    let find = |name: &str| {
        let line = format!("until pgrep -g {} -x {name}; do sleep 0.01; done", server.pid());
        it.ok(&line).stdout.trim().parse::<u32>().unwrap()
    };
    let workers = ["child", "grandchild"].map(find);
    it.record(&format!("-p {} --duration 0.1", server.pid()))
        .says("3 descendants")
        .says("--children");
    let alone = it.record(&format!("-p {} --duration 0.1", workers[0]));
    assert!(!alone.stderr.contains("--children"), "{}", alone.stderr);

    // One of them is named as well, and must not be recorded twice.
    let run =
        it.record_running(&format!("-p {},{} --children", server.pid(), workers[0]), &workers);
    assert!(!run.stderr.contains("--children"), "{}", run.stderr);
    assert_eq!(it.stat("/processes"), 4);
    let profile = it.read(Reader::Simpleperf, "p.data");
    profile.assert_chain(CHAIN);
    assert_eq!(profile.threads(), ["child", "grandchild"]);
}

fn a_descendant_of_another_user_costs_one_warning(it: &Sandbox) {
    need_root();
    need_paranoid_2();
    it.build("chain");
    let server =
        it.start("sleep 60 & sleep 60 & exec $USER_RUN sh -c './chain 60000 & touch ready; wait'");
    wait_until("the server", || it.path("ready").exists());
    let record = format!(
        "$USER_RUN ./ringtap record --stats stats.json --duration 0.2 --children -p {}",
        server.pid()
    );
    it.ok(&record).says("2 of the processes cannot be recorded").says("run as root");
    assert_eq!(it.stat("/processes"), 2);
}
