//! What an ordinary user gets.

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases, need_root, skip};

cases![
    an_ordinary_user_gets_user_frames_and_one_line_why,
    perfmon_is_enough_for_the_kernel,
    hidden_kallsyms_costs_one_warning,
    bpf_names_the_kernel_where_kallsyms_hides_it;
    alone:
    no_locked_memory_means_smaller_rings, // all cases share one user's locked memory
];

pub fn need_paranoid_2() {
    if std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim() != "2" {
        skip("kernel.perf_event_paranoid is not 2");
    }
}

fn an_ordinary_user_gets_user_frames_and_one_line_why(it: &Sandbox) {
    need_paranoid_2();
    it.build("chain");
    let run = it.ok("$USER_RUN ./ringtap record ./chain").says("perf_event_paranoid is 2");
    assert_eq!(run.stderr.matches("warning").count(), 1, "{}", run.stderr);
    let profile = it.read(Reader::Perf, "perf.data");
    profile.assert_chain(CHAIN);
    assert!(profile.samples.iter().all(|it| it.kernel.is_empty()));
}

fn perfmon_is_enough_for_the_kernel(it: &Sandbox) {
    need_root();
    let record = "./ringtap record dd if=/dev/urandom of=/dev/null bs=4096 count=20000";
    let run = it.ok(&format!("$USER_RUN --inh-caps=+perfmon --ambient-caps=+perfmon {record}"));
    assert!(!run.stderr.contains("only user mode"), "{}", run.stderr);
    let query = "select count(*) > 10 from perf_sample where cpu_mode = 'kernel'";
    assert_eq!(crate::harness::sql(&it.path("perf.data"), query), [["1"]]);
}

fn no_locked_memory_means_smaller_rings(it: &Sandbox) {
    need_paranoid_2();
    it.build("chain");
    it.ok("prlimit --memlock=0 $USER_RUN ./ringtap record ./chain").says("locked memory is short");
    it.read(Reader::Simpleperf, "perf.data").assert_chain(CHAIN);
    it.run("prlimit --memlock=0 $USER_RUN ./ringtap record -m 1024 touch started")
        .exits(1)
        .says("ulimit -l");
    assert!(!it.path("started").exists());
}

fn hidden_kallsyms_costs_one_warning(it: &Sandbox) {
    need_root();
    it.build("chain");
    it.ok("echo '0000000000000000 T _stext' >zeros; touch empty");
    for stand_in in ["zeros", "empty"] {
        let record = "setpriv --bounding-set=-bpf,-sys_admin \
                      ./ringtap record sh -c \"./chain; head -c 50M /dev/urandom >/dev/null\"";
        let run =
            it.ok(&format!("unshare -m sh -ec 'mount --bind {stand_in} /proc/kallsyms; {record}'"));
        assert_eq!(run.says("kallsyms").stderr.matches("warning").count(), 1);
        for reader in [Reader::Perf, Reader::Simpleperf, Reader::Samply, Reader::Perfetto] {
            it.read(reader, "perf.data").assert_chain(CHAIN);
        }
    }
}

/// perf finds the names by itself, from where our file says that the kernel starts.
fn bpf_names_the_kernel_where_kallsyms_hides_it(it: &Sandbox) {
    need_root();
    it.ok("echo '0000000000000000 T _stext' >zeros");
    let record = "./ringtap record head -c 100M /dev/urandom >/dev/null";
    let run = it.ok(&format!("unshare -m sh -ec 'mount --bind zeros /proc/kallsyms; {record}'"));
    assert!(!run.stderr.contains("kallsyms"), "{}", run.stderr);
    let start = it.ok("awk '$3 == \"_stext\" { print $1 }' /proc/kallsyms").stdout;
    let mappings = it.perf("script -i perf.data --show-mmap-events -F pid");
    assert!(mappings.contains(&format!("[0x{}(", start.trim())), "{start}: {mappings}");
    for reader in [Reader::Perf, Reader::Simpleperf] {
        let samples = it.read(reader, "perf.data").samples;
        let reading = samples.iter().filter(|it| it.kernel.iter().any(|name| name == "vfs_read"));
        assert!(reading.count() > samples.len() / 2);
    }
}
