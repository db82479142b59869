//! What only a real kernel shows, and must not be tried on the host: overlayfs, version 1 of
//! control groups, and a suspend.

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases};

cases![
    files_on_overlayfs_have_their_own_names,
    a_service_is_recorded_alone_under_cgroup_v1,
    a_suspend_loses_no_cpu,
    a_tracepoint_that_counts_nanoseconds_gives_one_sample_for_each_hit,
];

/// An ordinary user records, because root could take the files from `/proc/PID/map_files`.
fn files_on_overlayfs_have_their_own_names(it: &Sandbox) {
    it.compile("aarch64-linux-gnu-gcc", "$W/host.c -o host");
    for name in ["lower", "upper", "later"] {
        let arguments = format!("-shared -fPIC -DWORK={name}_work $W/plugin.c -o {name}.so");
        it.compile("aarch64-linux-gnu-gcc", &arguments);
    }
    it.compile(
        "aarch64-linux-gnu-gcc",
        "-O0 -shared -fPIC -DWORK=other_work $W/plugin.c -o other.so",
    );
    it.in_guest(
        "echo 2 >/proc/sys/kernel/perf_event_paranoid; cp ringtap /tmp
        for xino in off on; do
            mkdir /tmp/$xino; cd /tmp/$xino; chmod 777 .; mkdir lower top merged
            mount -t tmpfs none lower; mount -t tmpfs none top; mkdir top/upper top/work
            cp /share/host /share/*.so lower
            mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=$xino none merged
            chmod 555 merged/host merged/upper.so
            steps='work merged/lower.so merged/upper.so'
            su shell -c \"/tmp/ringtap record -o p.folded merged/host $steps $steps $steps\"
            cp p.folded /share/$xino.folded
        done
        merged/host +merged/later.so '!cp merged/other.so merged/later.so; touch ready' $(yes run | head -999) &
        until [ -e ready ]; do sleep 0.1; done
        /tmp/ringtap record -f 200 -p $! --duration 1 -o /share/replaced.folded; kill $!",
    );
    for file in ["off.folded", "on.folded"] {
        let profile = it.read(Reader::Folded, file);
        profile.assert_chain(&["host_work", "main"]);
        profile.assert_chain(&["lower_work", "run", "main"]);
        profile.assert_chain(&["upper_work", "run", "main"]);
    }
    let replaced = it.text("replaced.folded");
    assert!(replaced.contains("later.so") && !replaced.contains("other_work"), "{replaced}");
}

/// As under systemd, `perf_event` is mounted, but services have groups only in another hierarchy.
fn a_service_is_recorded_alone_under_cgroup_v1(it: &Sandbox) {
    it.build_for_guest("chain", "");
    let run = it.in_guest(
        "cd /tmp; cp /share/ringtap .; mkdir perf systemd
        mount -t cgroup -o perf_event none perf; mount -t cgroup -o none,name=systemd none systemd
        for name in one two bystander; do cp /share/chain $name; done
        ./one 600000 & one=$!; ./two 600000 & two=$!; ./bystander 600000 & bystander=$!
        record() { name=$1; shift; ./ringtap record -f 100 --duration 1 -o /share/$name.folded \"$@\" 2>/share/$name.log; }
        enter() { mkdir -p $1; for pid in $2; do echo $pid >$1/cgroup.procs; done; }
        record root --cgroup-of $one
        enter /sys/fs/cgroup/service \"$one $two\"; record hybrid --cgroup-of $one
        enter systemd/service/inner $two; enter systemd/service $one; enter /sys/fs/cgroup \"$one $two\"
        record legacy --cgroup-of $one; record named --cgroup service
        enter perf/container \"$one $two\"; record container --cgroup-of $one
        kill $one $two $bystander",
    );
    assert!(it.text("root.log").contains("the whole machine is recorded"), "{run:?}");
    for name in ["hybrid", "legacy", "named", "container"] {
        let profile = it.read(Reader::Folded, &format!("{name}.folded"));
        profile.assert_chain(CHAIN);
        assert_eq!(profile.threads(), ["one", "two"], "{name}");
        let log = it.text(&format!("{name}.log"));
        assert_eq!(log.contains("lacks the perf_event controller"), name != "container", "{log}");
    }
}

/// The kernel's own test of hibernation takes the CPUs down and up as a suspend does. At the level
/// `core` the clock jumps too, and at `processors` it does not, as in a suspend that is given up.
fn a_suspend_loses_no_cpu(it: &Sandbox) {
    it.build_for_guest("chain", "");
    it.write(
        "workload",
        "echo $$ >/sys/fs/cgroup/service/cgroup.procs
        for level in processors core; do
            echo $level >/sys/power/pm_test; echo disk >/sys/power/state
            cp chain $level; taskset -c 1 ./$level 1500
        done",
    );
    let console = it.in_guest_on_console(
        "GUEST_APPEND='init_on_alloc=0'", // hibernation would clear half of the memory
        "chain workload",
        "echo +pids >/sys/fs/cgroup/cgroup.subtree_control; mkdir /sys/fs/cgroup/service
        record='./ringtap record -f 100 -e cpu-clock:u --no-deep-copy'
        $record -a -o machine.folded $record --cgroup service -o service.folded sh -e workload 2>log || cat log
        for file in machine service; do for level in processors core; do
            echo $file $level $(grep \"^$level;.*;outer;middle;inner\" $file.folded | awk '{ n += $NF } END { print n + 0 }')
        done; done",
    );
    for start in ["machine processors ", "machine core ", "service processors ", "service core "] {
        let count = console.lines().find_map(|line| line.strip_prefix(start)?.parse::<u32>().ok());
        assert!(count.is_some_and(|count| (1..=170).contains(&count)), "{start}in:\n{console}");
    }
}

fn a_tracepoint_that_counts_nanoseconds_gives_one_sample_for_each_hit(it: &Sandbox) {
    it.build_for_guest("chain", "");
    it.in_guest(
        "./ringtap record --call-graph fp -e sched:sched_stat_runtime --weight period \
            -o p.folded --stats stats.json ./chain 300",
    );
    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    let nanoseconds: f64 = it.text("p.folded").lines().map(weight).sum();
    let elapsed = it.stats()["seconds"].as_f64().unwrap() * 1e9;
    assert!((290e6..elapsed).contains(&nanoseconds), "{nanoseconds}: {}", it.stats());
    assert_eq!(it.stat("/throttled"), 0);
}
