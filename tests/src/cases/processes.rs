//! Threads and processes are followed through all that they can do.

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{Mode, Profile, Reader, Sandbox, cases, need_root, sql};

cases![
    a_child_without_exec_has_its_parents_code_and_its_own_names,
    samples_before_exec_stay_with_the_earlier_program,
    late_children_of_a_command_are_followed,
    late_children_of_a_running_process_are_followed,
    late_children_in_a_control_group_are_followed,
    a_reused_pid_is_another_process,
    processes_may_be_gone_before_their_records_are_read,
    a_daemon_that_outlives_the_recording_is_mentioned,
];

fn a_child_without_exec_has_its_parents_code_and_its_own_names(it: &Sandbox) {
    it.build("family");
    it.record("./family fork");
    for profile in it.all_readers() {
        profile.assert_thread("family", &["parent_work", "main"]);
        profile.assert_thread("renamed child", &["child_work", "main"]);
        let mut names: Vec<_> =
            profile.assert_chain(&["thread_work", "named"]).iter().map(|it| &it.thread).collect();
        names.dedup();
        names.sort();
        assert_eq!(names, ["first", "second"], "{}", profile.source);
    }
    let query = "select child.name, parent.name from process child
                 join process parent on parent.upid = child.parent_upid where parent.name is not null";
    assert_eq!(sql(&it.path("p.pftrace"), query), [["renamed child", "family"]]);
}

fn samples_before_exec_stay_with_the_earlier_program(it: &Sandbox) {
    it.build("family");
    it.build("chain");
    it.record("./family exec ./chain");
    for reader in [Reader::Perf, Reader::Samply] {
        let profile = it.read(reader, "p.data");
        profile.assert_thread("family", &["parent_work", "main"]);
        profile.assert_thread("chain", CHAIN);
    }
    for file in ["p.data", "p.pftrace"] {
        let profile = it.read(Reader::Perfetto, file);
        profile.assert_chain(&["parent_work", "main"]);
        profile.assert_thread("chain", CHAIN);
    }
}

/// Starts children in every way that there is. Each is seen under a name of its own.
pub const LATE_CHILDREN: &str = "
    cp chain by-thread; cp chain by-vfork
    ./family fork
    ./family thread-exec ./by-thread
    ./family vfork ./by-vfork
    ./family leader-exits
    ./family daemon";

pub fn assert_late_children(profile: &Profile) {
    let expected: [(&str, &[&str]); 6] = [
        ("renamed child", &["child_work", "main"]),
        ("second", &["thread_work", "named"]),
        ("by-thread", CHAIN),
        ("by-vfork", CHAIN),
        ("survivor", &["thread_work", "named"]),
        ("family", &["daemon_work", "main"]),
    ];
    for (thread, chain) in expected {
        let count = profile.assert_chain(chain).iter().filter(|it| it.thread == thread).count();
        profile.assert_enough(count, 10, thread);
    }
}

fn late_children_are_followed(it: &Sandbox, mode: Mode) {
    it.build("family");
    it.build("chain");
    it.record_as(mode, "", LATE_CHILDREN);
    it.all_readers().iter().for_each(assert_late_children);
}

fn late_children_of_a_command_are_followed(it: &Sandbox) {
    late_children_are_followed(it, Mode::Command);
}

fn late_children_of_a_running_process_are_followed(it: &Sandbox) {
    late_children_are_followed(it, Mode::Attached);
}

fn late_children_in_a_control_group_are_followed(it: &Sandbox) {
    late_children_are_followed(it, Mode::Cgroup);
}

fn a_reused_pid_is_another_process(it: &Sandbox) {
    need_root();
    it.build("family");
    it.build("chain");
    for mode in [Mode::Command, Mode::Attached, Mode::Cgroup] {
        it.record_as(mode, "", "./family reuse ./chain");
        for profile in it.both_formats() {
            let [first, second] =
                [&["child_work", "main"], CHAIN].map(|it| profile.assert_chain(it)[0].tid);
            assert_eq!(first, second);
        }
        let profile = it.read(Reader::Perf, "p.data");
        profile.assert_thread("family", &["child_work", "main"]);
        profile.assert_thread("chain", CHAIN);
    }
}

fn processes_may_be_gone_before_their_records_are_read(it: &Sandbox) {
    it.build("chain");
    it.ok("mkfifo gate");
    let mut recorder = it.start_recording("-f 200 sh -c 'read _ <gate; ./chain 150; touch done'");
    recorder.signal(Signal::SIGSTOP);
    it.write("gate", "\n");
    it.wait_for("done");
    recorder.signal(Signal::SIGCONT);
    recorder.wait().exits(0);
    for profile in it.all_readers() {
        profile.assert_thread("chain", CHAIN);
    }
}

fn a_daemon_that_outlives_the_recording_is_mentioned(it: &Sandbox) {
    it.build("family");
    it.record("./family daemon").says("run on").says("--duration");
}
