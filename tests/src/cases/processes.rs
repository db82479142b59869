//! Threads and processes are followed through all that they can do.

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases, sql};

cases![
    a_child_without_exec_has_its_parents_code_and_its_own_names,
    samples_before_exec_stay_with_the_earlier_program,
    any_thread_can_exec,
    vfork_is_followed,
    mappings_outlive_the_leader,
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

fn runs_chain(it: &Sandbox, mode: &str) {
    it.build("family");
    it.build("chain");
    it.record(&format!("./family {mode} ./chain"));
    for profile in it.all_readers() {
        profile.assert_thread("chain", CHAIN);
    }
}

fn any_thread_can_exec(it: &Sandbox) {
    runs_chain(it, "thread-exec");
}

fn vfork_is_followed(it: &Sandbox) {
    runs_chain(it, "vfork");
}

fn mappings_outlive_the_leader(it: &Sandbox) {
    it.build("family");
    it.record("./family leader-exits");
    for profile in it.all_readers() {
        profile.assert_thread("survivor", &["thread_work", "named"]);
    }
}
