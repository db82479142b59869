//! Each warning appears where its cause is, and not elsewhere, and its remedy can work there.

use super::permissions::need_paranoid_2;
use crate::harness::{Run, Sandbox, cases, need_root, wait_until};

cases![
    root_is_told_what_it_lacks_and_never_to_be_root,
    settings_that_a_container_cannot_change_are_the_hosts,
    a_forbidden_system_call_is_not_blamed_on_the_hardware,
    tracefs_is_mounted_only_where_it_is_missing,
    locked_memory_is_raised_where_it_can_be,
    larger_rings_are_advised_only_if_they_can_be_locked,
    a_hidden_symbol_list_is_not_blamed_on_the_settings,
    a_command_that_cannot_run_gets_its_own_cause,
    a_limit_that_no_setting_raises_gets_no_setting,
    a_file_size_limit_is_not_a_full_disk,
    an_empty_recording_says_which_cause_it_was,
    cut_stacks_name_the_code_at_fault,
    deep_stacks_say_what_exact_copies_need,
    a_thread_that_was_blocked_already_is_not_blamed_on_its_stack,
];

/// Root as a container has it.
const WITHOUT_CAPABILITIES: &str =
    "setpriv --bounding-set=-perfmon,-bpf,-sys_admin,-syslog,-ipc_lock";

/// Checks both of the streams, since `doctor` writes to standard output.
#[track_caller]
fn assert_advice(run: Run, wanted: &[&str], unwanted: &[&str]) {
    let said = run.stdout + &run.stderr;
    wanted.iter().for_each(|text| assert!(said.contains(text), "{text:?} is not in:\n{said}"));
    unwanted.iter().for_each(|text| assert!(!said.contains(text), "{text:?} is in:\n{said}"));
}

fn root_is_told_what_it_lacks_and_never_to_be_root(it: &Sandbox) {
    need_root();
    need_paranoid_2();
    for command in ["record true", "record --trace-offcpu true", "doctor"] {
        let run = |prefix: &str| it.ok(&format!("rm -f perf.data; {prefix} ./ringtap {command}"));
        assert_advice(run(""), &[], &["paranoid", "as root", "sudo", "CAP_"]);
        assert_advice(run(WITHOUT_CAPABILITIES), &["is 2: add CAP_PERFMON"], &["as root"]);
        assert_advice(run("$USER_RUN"), &["is 2: run as root, or `sudo sysctl"], &["CAP_"]);
    }
    // The advice works.
    let with_perfmon = WITHOUT_CAPABILITIES.replace("-perfmon,", "");
    assert_advice(
        it.ok(&format!("{with_perfmon} ./ringtap record true")),
        &["add CAP_SYSLOG"],
        &["paranoid is"],
    );
    let with_both = with_perfmon.replace("-syslog,", "");
    assert_advice(it.ok(&format!("{with_both} ./ringtap record true")), &[], &["CAP_"]);
}

fn settings_that_a_container_cannot_change_are_the_hosts(it: &Sandbox) {
    need_root();
    need_paranoid_2();
    let on_host = "paranoid=1` on the host";
    let run = it.ok("unshare --user --map-root-user ./ringtap record true");
    assert_advice(run, &["root outside this user namespace", on_host], &["CAP_"]);
    let record = format!("{WITHOUT_CAPABILITIES} ./ringtap record true");
    let run =
        it.ok(&format!("unshare -m sh -ec 'mount --bind -o ro /proc/sys /proc/sys; {record}'"));
    assert_advice(run, &[on_host], &["user namespace"]);
    assert_advice(
        it.ok("$USER_RUN ./ringtap record -o own.data true"),
        &["paranoid=1`"],
        &["host"],
    );
}

fn a_forbidden_system_call_is_not_blamed_on_the_hardware(it: &Sandbox) {
    it.build("forbid");
    let run = it.run("./forbid ./ringtap doctor").exits(1);
    assert_advice(run, &["a seccomp filter"], &["hypervisor", "no counter", "paranoid is"]);
    assert_advice(it.ok("./ringtap doctor"), &[], &["seccomp"]);
}

fn tracefs_is_mounted_only_where_it_is_missing(it: &Sandbox) {
    need_root();
    let run = |mode: &str, prefix: &str| {
        let hide = format!(
            "mount -t tmpfs -o mode={mode} none /sys/kernel/tracing; mount -t tmpfs none /sys/kernel/debug || true"
        );
        let record = format!("{prefix} ./ringtap record -e sched:sched_wakeup true");
        it.run(&format!("unshare -m sh -ec \"{hide}; {record}\"")).exits(1)
    };
    assert_advice(run("755", ""), &["not mounted: `mount -t tracefs"], &["root", "sudo"]);
    assert_advice(run("755", "$USER_RUN"), &["`sudo mount -t tracefs", "run as root"], &[]);
    assert_advice(run("755", WITHOUT_CAPABILITIES), &["have the host mount"], &["root"]);
    assert_advice(run("700", "$USER_RUN"), &["not yours to read: run as root"], &["mount -t"]);
}

fn locked_memory_is_raised_where_it_can_be(it: &Sandbox) {
    need_root();
    // All processes of a user share one allowance, so this user must be the case's own.
    let user = format!("setpriv --reuid={}", fastrand::u32(1 << 20..1 << 30));
    let line = |limits: &str, prefix: &str, command: &str| {
        format!("prlimit --memlock={limits} {prefix} ./ringtap {command}")
    };
    for command in ["record true", "doctor"] {
        let run =
            |limits, prefix| it.ok(&format!("rm -f perf.data; {}", line(limits, prefix, command)));
        assert_advice(run("0:0", &user), &["at its hard limit", "mlock_kb=4480"], &["other rec"]);
        assert_advice(run("0:", &user), &["raise `ulimit -l`"], &["hard limit"]);
        assert_advice(run("0:0", ""), &[], &["ulimit", "mlock_kb"]);
    }
    let _other = it.start_sampling(&user, "-o other.data sleep 1000");
    let run = it.run(&line("0:0", &user, "record -o second.data true")).exits(1);
    assert_advice(run, &["other recordings of this user"], &["ulimit"]);
}

fn larger_rings_are_advised_only_if_they_can_be_locked(it: &Sandbox) {
    need_root();
    need_paranoid_2();
    it.build("chain");
    let user = format!("setpriv --reuid={}", fastrand::u32(1 << 20..1 << 30));
    // The recorder is stopped while the command runs.
    let overflow = |options: &str| {
        let command = "kill -STOP $PPID; ./chain; kill -CONT $PPID";
        it.ok(&format!(
            "rm -f perf.data; prlimit --memlock=0 {user} ./ringtap record -f 4000 {options} sh -c '{command}'"
        ))
    };
    let lost = "did not fit into the rings; lower -f";
    assert_advice(overflow(""), &[lost], &[" -m"]);
    assert_advice(overflow("-m 64"), &[lost], &[" -m"]);
    assert_advice(overflow("-m 32 --call-graph dwarf,8192"), &[lost, "try -m 64"], &[]);
    // The advice works.
    overflow("-m 64 --call-graph dwarf,8192");
}

fn a_hidden_symbol_list_is_not_blamed_on_the_settings(it: &Sandbox) {
    need_root();
    let record = "setpriv --bounding-set=-bpf,-sys_admin ./ringtap record true";
    let run =
        it.ok(&format!("unshare -m sh -ec 'mount --bind /dev/null /proc/kallsyms; {record}'"));
    assert_advice(run, &["hides that file", "add CAP_BPF"], &["kptr_restrict", "as root"]);
}

fn a_command_that_cannot_run_gets_its_own_cause(it: &Sandbox) {
    it.ok("echo '#!/no/such/shell' | tee script >plain; chmod +x script; mkdir folder");
    let causes = [
        ("no-such-program", "PATH"),
        ("./no-such-program", "check its path"),
        ("./script", "interpreter"),
        ("./plain", "chmod +x"),
        ("./folder", "is a directory"),
    ];
    for (program, cause) in causes {
        let others: Vec<_> = causes.iter().map(|it| it.1).filter(|it| *it != cause).collect();
        assert_advice(it.run(&format!("./ringtap record {program}")), &[cause], &others);
    }
}

fn a_limit_that_no_setting_raises_gets_no_setting(it: &Sandbox) {
    let run = it.record("-f 200000 true");
    if it.text("/proc/sys/kernel/perf_event_max_sample_rate").trim() == "100000" {
        assert_advice(run, &["the kernel's timer"], &["sysctl"]);
    }
    let run = it.record("-f 200000000 -e page-faults true");
    assert_advice(run, &["perf_event_max_sample_rate=200000000"], &["the kernel's timer can"]);
    assert_advice(it.run("./ringtap record --max-memory 1M true"), &["12M"], &[" -m"]);
}

fn a_file_size_limit_is_not_a_full_disk(it: &Sandbox) {
    it.build("chain");
    let run = it.run("ulimit -f 8; ./ringtap record -f 4000 ./chain").exits(1);
    assert_advice(run, &["ulimit -f"], &["make room"]);
    let run = it.run("TMPDIR=/no/such/place ./ringtap record -o folded:- true").exits(1);
    assert_advice(run, &["/no/such/place", "set TMPDIR"], &["its directory"]);
}

fn an_empty_recording_says_which_cause_it_was(it: &Sandbox) {
    let causes = [
        ("-f 1", "less than a sampling period; raise -f"),
        ("-c 5000000000", "lower -c"),
        ("--delay 100000", "--delay"),
        ("--include-thread-name nobody", "--include-"),
        ("-c 1 -e alignment-faults", "did not happen"),
    ];
    for (options, cause) in causes {
        let others: Vec<_> = causes.iter().map(|it| it.1).filter(|it| *it != cause).collect();
        assert_advice(it.record(&format!("{options} true")), &["no samples in", cause], &others);
    }
}

fn cut_stacks_name_the_code_at_fault(it: &Sandbox) {
    it.build("chain");
    let run = it.record("--call-graph fp ./chain");
    assert_advice(run, &["without frame pointers", "--call-graph dwarf"], &["-XX", "max_stack"]);
    it.compile("gcc", "-fno-omit-frame-pointer $W/deep.c -o deep");
    let run = it.record("--call-graph fp ./deep 3");
    assert_advice(run, &["deeper than kernel.perf_event_max_stack"], &["without frame pointers"]);

    // Its generated code has a frame that nothing describes. Only the name tells a JVM here.
    it.build("opaque_jit");
    let flag = "-XX:+PreserveFramePointer";
    assert_advice(it.record("./opaque_jit"), &["in generated code"], &[flag, "-fasynchronous"]);
    it.ok("cp opaque_jit java");
    assert_advice(it.record("./java"), &[flag], &["-fasynchronous"]);
}

fn deep_stacks_say_what_exact_copies_need(it: &Sandbox) {
    need_root();
    it.build("deep");
    let run = |prefix: &str, options: &str| {
        it.ok(&format!("rm -f perf.data; {prefix} ./ringtap record --no-join {options} ./deep 3"))
    };
    let (cut, larger) = ("deeper than the kernel's copy", "dwarf,65528");
    assert_advice(run("", "--no-deep-copy"), &[cut, "turned off", larger], &["root"]);
    assert_advice(run("", "--no-deep-copy --call-graph dwarf,65528"), &[cut], &[larger]);
    if it.ok("./ringtap doctor").stdout.contains("they need") {
        return; // this kernel could make no exact copies for anyone
    }
    assert_advice(run("$USER_RUN", ""), &[cut, "exact copies need root"], &[]);
    assert_advice(run(WITHOUT_CAPABILITIES, ""), &["need CAP_BPF and CAP_PERFMON"], &["root"]);
    it.compile("gcc", "-shared -fPIC $W/uname.c -o uname.so");
    let old_kernel = "$USER_RUN env RELEASE=5.10.0 BUILD=1 LD_PRELOAD=$PWD/uname.so";
    assert_advice(run(old_kernel, ""), &["need Linux 5.15"], &["need root"]);
}

fn a_thread_that_was_blocked_already_is_not_blamed_on_its_stack(it: &Sandbox) {
    need_root();
    it.build("blocked");
    let blocked = it.start("exec ./blocked 100");
    wait_until("it to sleep", || {
        it.path("ready").exists() && blocked.proc("stat").contains(") S ")
    });
    let record = |target: &str| it.record(&format!("--trace-offcpu --duration 0.5 {target}"));
    let attached = record(&format!("-p {}", blocked.pid()));
    assert_advice(attached, &["blocked already", "before they block"], &["another stack"]);
    assert_advice(record("./blocked 100"), &[], &["blocked already"]);
}
