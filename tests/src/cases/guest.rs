//! The static binaries, and all that must not be tried on the host, on an emulated arm64 machine.

use std::collections::HashSet;

use super::CHAIN;
use super::attaching::assert_forky;
use super::deep_stacks::assert_nested;
use super::processes::{LATE_CHILDREN, assert_late_children};
use crate::harness::{Profile, Reader, Sandbox, assert_timing, cases, number};

cases![
    arm64_records_whole_stacks,
    arm64_unwinds_deep_signed_and_interrupted_stacks,
    kernel_modules_have_names,
    the_static_x86_64_binary_records,
    the_whole_machine_is_recorded_but_for_idle_and_ringtap,
    hardware_raw_and_tracepoint_events_are_sampled,
    a_cpu_that_returns_is_recorded_again,
    tuning_is_undone_and_throttling_is_told,
    samples_fall_inside_the_slices_of_a_real_system_trace,
    the_oldest_debian_kernel_records;
    alone:
    eight_cpus_are_shared_among_workers,
];

fn arm64_records_whole_stacks(it: &Sandbox) {
    it.build_for_guest("chain", "");
    it.in_guest("./ringtap record -f 500 -o p.data -o p.pftrace --stats stats.json sh -c './chain 1000; true'");
    it.ok("rm chain");
    for profile in &it.all_readers()[1..] {
        assert_eq!(profile.samples.len(), it.stat("/samples"), "{}", profile.source);
        for sample in profile.assert_chain(CHAIN) {
            assert!(sample.user.last().unwrap().ends_with("start"), "{sample:?}"); // samply drops the _
        }
        let enters_kernel =
            profile.samples.iter().any(|it| it.kernel.iter().any(|it| it == "el0t_64_sync"));
        assert!(enters_kernel, "{}", profile.source);
    }
}

fn arm64_unwinds_deep_signed_and_interrupted_stacks(it: &Sandbox) {
    it.build_for_guest("frames", "-mbranch-protection=pac-ret");
    // Emulated copies are slow. At 100 Hz, they fit into the time that they are allowed.
    it.in_guest(
        "record='./ringtap record -e cpu-clock:u --no-join'
        for kind in realigned signal nested thread; do MS=600 $record -f 100 -o $kind.folded ./frames $kind 1000; done",
    )
    .says("copied exactly");
    let read = |kind: &str| it.read(Reader::Folded, &format!("{kind}.folded"));
    read("realigned").assert_chain(&["inner", "plain", "realigned", "main"]);
    read("signal").assert_within(&["inner", "handler", "kill", "interrupted", "main", "_start"]);
    assert_nested(&read("nested"), 1000, "main");
    assert_nested(&read("thread"), 1000, "in_thread");
}

/// Writing to the shared folder runs through the 9p modules.
fn kernel_modules_have_names(it: &Sandbox) {
    it.in_guest(
        "./ringtap record -o p.data -o p.pftrace sh -c 'for n in $(seq 300); do echo >file; done'",
    );
    it.ok("./ringtap convert p.data -o copy.pftrace; ./ringtap convert p.pftrace -o copy.data");
    let copies =
        [it.read(Reader::Perfetto, "copy.pftrace"), it.read(Reader::Simpleperf, "copy.data")];
    // samply takes names from the file for the kernel itself, but not for modules.
    for profile in it.all_readers()[2..].iter().chain(&copies) {
        let in_module =
            profile.samples.iter().filter(|it| it.kernel.iter().any(|it| it == "p9_client_rpc"));
        profile.assert_enough(in_module.count(), 11, "p9_client_rpc");
    }
}

fn the_static_x86_64_binary_records(it: &Sandbox) {
    it.install_device_binary("x86_64");
    assert!(!it.ok("readelf -dl ringtap").stdout.contains("NEEDED"));
    it.build("chain");
    it.record("./chain");
    it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN);
}

/// QEMU's timers run in a thread of its own. While that waits for one of the host's CPUs, a child can
/// do all of its work without an interrupt. So children should work for several of the host's time slices.
fn assert_forky_in_guest(profile: &Profile, children: usize) {
    let sampled = assert_forky(profile, children, children / 10);
    assert_timing!(sampled == children, "only {sampled} children have samples");
}

fn the_whole_machine_is_recorded_but_for_idle_and_ringtap(it: &Sandbox) {
    ["forky", "family", "chain"].iter().for_each(|name| it.build_for_guest(name, ""));
    it.write("workload", format!("./forky 100 0 5\n{LATE_CHILDREN}\nsleep 1"));
    it.in_guest(
        "cp forky family chain workload /tmp; cd /tmp
        /share/ringtap record -a -f 500 -o /share/p.data -o /share/p.pftrace sh -e workload
        /share/ringtap record -a --include-self -o /share/self.data ./forky 20",
    );
    for profile in it.both_formats() {
        assert_forky_in_guest(&profile, 100);
        assert_late_children(&profile);
        assert!(profile.samples.iter().all(|it| it.tid != 0 && !it.has("do_idle")));
        assert!(!profile.threads().contains(&"ringtap-output"));
    }
    assert!(it.read(Reader::Simpleperf, "self.data").threads().contains(&"ringtap"));
}

fn hardware_raw_and_tracepoint_events_are_sampled(it: &Sandbox) {
    it.build_for_guest("chain", "");
    it.build_for_guest("sleepy", "");
    let run = it.in_guest(
        "./ringtap list
        for event in cpu-cycles r11 raw-cpu-cycles; do
            ./ringtap record -c 2000000 -e $event -o $event.data ./chain 300
        done
        ./ringtap record -e syscalls:sys_enter_clock_nanosleep -f 200 -e cpu-clock -o p.data -o p.pftrace ./sleepy 15
        ! ./ringtap record -e instructions true",
    );
    assert!(run.stdout.contains("cpu-cycles") && run.stdout.contains("sched:sched_switch"));
    run.says("cannot open the event instructions");
    for event in ["cpu-cycles", "r11", "raw-cpu-cycles"] {
        assert_eq!(
            it.read(Reader::Simpleperf, &format!("{event}.data")).assert_chain(CHAIN)[0].event,
            event
        );
    }
    let [mut perf, mut simpleperf] =
        [Reader::Perf, Reader::Simpleperf].map(|reader| it.read(reader, "p.data"));
    simpleperf.assert_chain(&["on_cpu", "main"]);
    for profile in [&mut perf, &mut simpleperf] {
        profile.samples.retain(|it| it.event == "syscalls:sys_enter_clock_nanosleep");
        assert_eq!(profile.samples.len(), 30);
    }
    assert_eq!(["off_short", "off_long"].map(|it| simpleperf.weight_of(it)), [15.0; 2]);
    assert!(it.read(Reader::Perfetto, "p.pftrace").samples.len() > 30);
}

/// The CPU is offline when each recording starts, comes, goes, and comes again.
fn a_cpu_that_returns_is_recorded_again(it: &Sandbox) {
    it.build_for_guest("chain", "");
    it.write(
        "workload",
        "for name in first second; do
            cp chain /tmp/$name
            echo 1 >/sys/devices/system/cpu/cpu1/online; sleep 0.3
            taskset -c 1 /tmp/$name 300
            echo 0 >/sys/devices/system/cpu/cpu1/online
        done",
    );
    it.in_guest(
        "echo 0 >/sys/devices/system/cpu/cpu1/online
        ./ringtap record --cpu 1 -p $$ -o none.data && exit 1
        ./ringtap record -f 500 -o command.data sh -e workload
        ./ringtap record -f 500 -a -o machine.data sh -e workload",
    )
    .says("every CPU given to --cpu is offline");
    for file in ["command.data", "machine.data"] {
        let profile = it.read(Reader::Simpleperf, file);
        for name in ["first", "second"] {
            let count = profile.assert_chain(CHAIN).iter().filter(|it| it.thread == name).count();
            assert!(count < 200, "{file}: {count} samples of {name}");
            profile.assert_enough(count, 60, name);
        }
    }
}

fn tuning_is_undone_and_throttling_is_told(it: &Sandbox) {
    it.build_for_guest("chain", "");
    let run = it.in_guest(
        "cd /proc/sys/kernel
        echo 500 >perf_event_max_sample_rate
        show='cat perf_event_max_sample_rate perf_cpu_time_max_percent'
        /share/ringtap record --tune -f 1500 -o /tmp/p.data $show
        $show
        cd /share
        ./ringtap record -c 500000 -e cpu-cycles -o p.data -o p.pftrace --stats stats.json ./chain 500",
    );
    assert_eq!(run.says("the kernel throttled").stdout, "1500\n0\n500\n25\n");
    assert_eq!(it.stats()["deep_copy"]["allowed"], false, "the kernel times these interrupts");
    let throttled = it.stat("/throttled");
    assert_eq!(it.perf("script -i p.data -D").matches(": PERF_RECORD_THROTTLE").count(), throttled);
    let marks =
        number(&it.path("p.pftrace"), "select count(*) from slice where name = 'throttled'");
    assert_eq!(marks, throttled as f64);
}

fn samples_fall_inside_the_slices_of_a_real_system_trace(it: &Sandbox) {
    it.build_for_guest("sleepy", "");
    it.install_for_guest("sid", "perfetto", &["bin/perfetto", "sbin/traced", "sbin/traced_probes"]);
    let config = r#"buffers { size_kb: 8192 } data_sources { config { name: "linux.ftrace"
        ftrace_config { ftrace_events: "sched/sched_switch" } } }"#;
    it.write("config", format!("\u{feff}# Scheduling\r\n\r\n{}\r\n", config.replace('\n', "\r\n")));
    it.write("plain", config);
    it.in_guest(
        "! ./ringtap record --with-trace touch started
        traced --background; traced_probes --background; sleep 2
        ./ringtap record -f 500 --with-trace -o default.pftrace ./sleepy
        ./ringtap record -f 500 --with-trace=config -o own.pftrace ./sleepy
        pid=$(perfetto --background-wait --txt -c plain -o /tmp/system)
        ./ringtap record -f 500 -o p.data -o p.pftrace ./sleepy
        kill $pid; while [ -e /proc/$pid/exe ]; do sleep 0.1; done
        cp /tmp/system system.pftrace",
    )
    .says("cannot start perfetto");
    assert!(!it.path("started").exists());
    it.ok(
        "cat p.pftrace system.pftrace >before.pftrace; cat system.pftrace p.pftrace >after.pftrace
        gzip <system.pftrace >system.gz
        ./ringtap convert system.pftrace p.data -o plain.pftrace
        ./ringtap convert p.data system.gz -o gzipped.pftrace",
    );
    let slices =
        |file: &str| number(&it.path(&format!("{file}.pftrace")), "select count(*) from sched");
    let expected = slices("system");
    assert!(expected > 100.0);
    for file in ["before", "after", "plain", "gzipped", "default", "own"] {
        assert!(matches!(file, "default" | "own") || slices(file) == expected, "{file}");
        let file = format!("{file}.pftrace");
        let profile = it.read(Reader::Perfetto, &file);
        profile.assert_thread("sleepy", &["on_cpu", "main"]);
        let inside = "select count(*) from perf_sample sample join sched using (utid, cpu)
            where sample.ts between sched.ts and sched.ts + dur";
        // A thread's last sample can come from within the switch itself.
        assert!(number(&it.path(&file), inside) >= profile.samples.len() as f64 * 0.98, "{file}");
    }
}

/// Linux 5.10 cannot total its losses, and has neither of the BPF programs' helpers.
fn the_oldest_debian_kernel_records(it: &Sandbox) {
    ["forky", "deep", "chain"].iter().for_each(|name| it.build_for_guest(name, ""));
    it.in_guest_with(
        "GUEST_SUITE=bullseye",
        "uname -r >release; cp forky /tmp
        ./ringtap record -a -f 500 -o p.data -o p.pftrace /tmp/forky 30 0 5
        ./ringtap record -f 200 --stats stats.json -o deep.folded ./deep 30
        ./ringtap record --trace-offcpu --weight period -o off.folded sleep 1
        ./ringtap record -f 1000 -m 32 --call-graph dwarf,16000 --stats lost.json -o lost.data \
          sh -c 'kill -STOP $PPID; ./chain 500; kill -CONT $PPID; ./chain 200'",
    );
    assert!(it.text("release").starts_with("5.10."));
    for profile in it.both_formats() {
        assert_forky_in_guest(&profile, 30);
        assert!(profile.samples.iter().any(|it| it.kernel.iter().any(|it| it == "el0_sync")));
    }
    assert!(it.stats()["deep_copy"]["allowed"] == false && it.stat("/stacks/joined") > 0);
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    assert!(it.text("off.folded").lines().map(weight).max() > Some(950_000_000));
    it.ok("mv lost.json stats.json");
    assert!(it.stat("/lost") > 100, "{}", it.stats());
}

/// Each CPU runs short programs of its own, whose mappings come through its own ring. The
/// rings are large, because the host may have fewer CPUs, and then stops each for long.
fn eight_cpus_are_shared_among_workers(it: &Sandbox) {
    it.build_for_guest("forky", "");
    it.write("workload", "for cpu in 0 1 2 3 4 5 6 7; do taskset -c $cpu ./forky 20 & done; wait");
    it.in_guest_with(
        "GUEST_CPUS=8",
        "cp forky workload ringtap /tmp; cd /tmp
        ./ringtap record -a -f 100 -m 4096 --workers 4 -o /share/p.data --stats /share/stats.json sh workload
        ./ringtap record -a -c 100000 -e page-faults --duration 0.1 --stats /share/chosen.json",
    );
    let profile = it.read(Reader::Simpleperf, "p.data");
    let children: HashSet<_> = profile
        .assert_chain(&["child_leaf", "child_work", "main"])
        .iter()
        .map(|it| it.tid)
        .collect();
    assert_timing!(
        children.len() > 140,
        "only {} of 160 children lived long enough",
        children.len()
    );
    assert_eq!(it.stat("/workers"), 4);
    assert_timing!(it.stat("/lost") == 0, "{}", it.stats());
    let cpus = it.perf("script -i p.data -F cpu -G");
    assert_eq!(cpus.lines().collect::<HashSet<_>>().len(), 8);
    it.ok("mv chosen.json stats.json");
    assert_eq!(it.stat("/workers"), 2);
}
