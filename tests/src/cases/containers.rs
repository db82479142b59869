//! Other namespaces, files that no path leads to, and control groups in the output.

use super::CHAIN;
use crate::harness::{
    Cgroup, Job, Mode, Reader, Sandbox, cases, need_root, sql, wait_for_cpu_time,
};

cases![
    a_containers_file_is_not_the_hosts_at_the_same_path,
    a_running_container_can_be_attached_to,
    ringtap_can_run_in_a_container,
    another_namespaces_procfs_is_not_believed,
    a_program_in_memory_has_names,
    a_replaced_program_keeps_its_own_names,
    both_formats_tell_each_processs_control_group,
];

/// In the container, `box/program` is `chain`. On the host, it is another program.
fn container(it: &Sandbox, milliseconds: u32) -> String {
    need_root();
    it.build("chain");
    it.ok("mkdir box");
    it.compile("gcc", "$W/ratio.c -o box/program");
    let inside = format!(
        "mount -t tmpfs none box; cp chain box/program; touch ready; box/program {milliseconds}"
    );
    format!("unshare --mount --pid --fork --mount-proc --kill-child sh -ec '{inside}'")
}

fn a_containers_file_is_not_the_hosts_at_the_same_path(it: &Sandbox) {
    let line = container(it, 200);
    for mode in [Mode::Command, Mode::Cgroup] {
        it.record_as(mode, "", &line);
        for profile in it.both_formats() {
            profile.assert_thread("program", CHAIN);
        }
    }
}

/// Waits for the process of `job` that has this name, and returns its pid on the host.
fn find_process(it: &Sandbox, job: &Job, name: &str) -> u32 {
    let find = format!("until pgrep -g {} -x {name}; do sleep 0.01; done", job.pid());
    it.ok(&find).stdout.trim().parse().unwrap()
}

fn a_running_container_can_be_attached_to(it: &Sandbox) {
    let job = it.start(&format!("exec {}", container(it, 60000)));
    let pid = find_process(it, &job, "program");
    it.record_running(&format!("-p {pid}"), &[pid]);
    for profile in it.both_formats() {
        profile.assert_thread("program", CHAIN);
    }
}

fn ringtap_can_run_in_a_container(it: &Sandbox) {
    need_root();
    it.build("chain");
    let namespaces = "--mount --pid --cgroup --time --boottime 500 --monotonic 900";
    let container = format!(
        "unshare {namespaces} --fork --mount-proc sh -ec './chain 60000 & \"$@\" -p $!' sh"
    );
    let mut recorder = it.start_sampling(&container, "-o p.data -o p.pftrace");
    let pid = find_process(it, &recorder, "chain");
    wait_for_cpu_time(pid, 200);
    it.ok(&format!("kill {pid}"));
    recorder.wait().exits(0);
    let profile = it.read(Reader::Perfetto, "p.pftrace");
    assert!(profile.assert_chain(CHAIN).iter().all(|sample| sample.pid == 2));
}

fn another_namespaces_procfs_is_not_believed(it: &Sandbox) {
    need_root();
    it.build("chain");
    it.ok("unshare --pid --fork ./ringtap record ./chain").says("another pid namespace");
    it.read(Reader::Simpleperf, "perf.data").assert_thread("chain", CHAIN);
    it.run("unshare --pid --fork ./ringtap record -p 1").exits(1).says("mount a new one");
}

fn a_program_in_memory_has_names(it: &Sandbox) {
    it.build("family");
    it.build("chain");
    it.ok("$USER_RUN ./ringtap record -o p.data -o p.pftrace ./family memfd ./chain");
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}

fn a_replaced_program_keeps_its_own_names(it: &Sandbox) {
    it.build("chain");
    it.build("ratio");
    let job = it.start("exec ./chain 60000");
    crate::harness::wait_until("the program", || job.proc("comm") == "chain\n");
    it.ok("mv ratio chain");
    it.record_running(&format!("-p {}", job.pid()), &[job.pid()]);
    for profile in &it.all_readers()[1..] {
        profile.assert_chain(CHAIN);
    }
}

fn both_formats_tell_each_processs_control_group(it: &Sandbox) {
    it.build("chain");
    let groups = [Cgroup::new(), Cgroup::new()];
    let [first, second] = groups.each_ref().map(Cgroup::enter);
    it.record(&format!("sh -c 'cp chain one; cp chain two; {first}; ./one; {second}; ./two'"));
    let report = it.perf("report -i p.data --stdio --no-children -g none --sort comm,cgroup");
    for (group, program) in groups.iter().zip(["one", "two"]) {
        let path = format!("{}/inner", group.name);
        let row = report.lines().find(|row| row.contains(&format!(" {program} "))).unwrap();
        assert!(row.contains(&path), "{report}");
        let query = format!("select cmdline from process where name = '{program}'");
        assert_eq!(sql(&it.path("p.pftrace"), &query), [[format!("{program} cgroup={path}")]]);
    }
}
