//! Each route, through real adb to a real adbd.

use nix::sys::signal::Signal;

use crate::harness::{
    Phone, Profile, Reader, Sandbox, assert_timing, cases, need_root, number, sql, wait_until,
};

cases![
    run_as_finds_the_apps_processes,
    profileable_apps_get_the_systems_recorders,
    ctrl_c_delivers_and_a_lost_connection_resumes,
    larger_pages_and_a_bare_root_adbd_need_nothing_else;
    alone:
    root_records_every_child_from_its_first_sample,
    an_app_picks_up_each_of_its_processes_within_20_ms,
];

pub const APP: &str = "org.example.debuggable";
const RECORD: &str = "./ringtap android -o p.data -o p.pftrace --stats stats.json";

/// The pid of the latest child with this name, and when it was forked and got its user.
fn child(log: &str, name: &str) -> (u32, f64, f64) {
    let line =
        log.lines().map(|it| it.split(' ').collect::<Vec<_>>()).rfind(|it| it[0] == name).unwrap();
    (line[1].parse().unwrap(), line[2].parse().unwrap(), line[3].parse().unwrap())
}

fn first_sample(profile: &Profile, pid: u32) -> f64 {
    profile
        .samples
        .iter()
        .filter(|it| it.pid == pid && it.event.starts_with("cpu-clock"))
        .map(|it| it.time)
        .fold(f64::MAX, f64::min)
}

pub fn processes(it: &Sandbox) -> Vec<String> {
    let query = "select distinct process.name from perf_sample join thread using (utid) join process using (upid) order by 1";
    sql(&it.path("p.pftrace"), query).concat()
}

fn assert_marker(it: &Sandbox) {
    assert!(
        number(
            &it.path("p.pftrace"),
            "select count(*) from slice where name like 'org.example.% drew a frame'"
        ) >= 1.0
    );
}

/// Waits until zygote has started all processes, and the main one has worked for some rounds.
fn wait_for_the_apps_work(phone: &Phone) {
    wait_until("the app", || phone.shell("cat /tmp/zygote.log").stdout.contains("stranger"));
    // Its start takes well under a second of CPU time, which procfs gives in hundredths.
    let times = format!("cut -d' ' -f14,15 /proc/$(pgrep -f '^{APP} *$')/stat || true");
    wait_until("the app's work", || {
        let times = phone.shell(&times).stdout;
        times.split_whitespace().map(|it| it.parse::<u32>().unwrap()).sum::<u32>() >= 120
    });
}

/// Beside other guests, the recorder falls behind and loses samples, which may be just the first ones.
fn root_records_every_child_from_its_first_sample(it: &Sandbox) {
    let phone = it.phone("", "release 13 magisk-su");
    let mut recording = phone.start(&format!(
        "exec {RECORD} -o p.folded --app {APP} --launch --duration 100 --trace-offcpu -f 250"
    ));
    recording.wait_for_stderr("Ctrl-C stops it");
    wait_for_the_apps_work(&phone);
    recording.signal_group(Signal::SIGINT);
    recording.wait().exits(0).says("taking the root route").says("pushed");
    let names = ["", ":child", ":isolated"].map(|suffix| format!("{APP}{suffix}"));
    assert_eq!(processes(it), names);
    assert_eq!(it.read(Reader::Folded, "p.folded").threads(), names);
    let (profile, timed) = (it.read(Reader::Simpleperf, "p.data"), it.read(Reader::Perf, "p.data"));
    profile.assert_chain(&["app_work", "start", "main"]);
    let log = phone.shell("cat /tmp/zygote.log").stdout;
    for name in &names {
        let (pid, _, specialized) = child(&log, name);
        let as_root = profile.samples.iter().filter(|it| it.tid == pid && it.has("specialize"));
        profile.assert_enough(as_root.count(), 3, &format!("{name} before it got its user"));
        let lead = specialized - first_sample(&timed, pid);
        assert!(lead > 0.0, "{name}: {lead}");
        assert_timing!(lead > 0.012, "{name} was first sampled {lead} s before it got its user");
    }
    assert_marker(it);
    assert!(
        number(&it.path("p.pftrace"), "select sum(dur) from slice where name = 'Sleeping'") > 5e8
    );
    let details = sql(
        &it.path("p.pftrace"),
        "select coalesce(str_value, int_value) from metadata where name like 'android%' order by name",
    );
    assert_eq!(details.concat(), ["qemu/guest/virt:13/TEST/1:user/test-keys", "33"]);
    assert!(it.ok("simpleperf dump p.data").stdout.contains("product_props = QEMU:virt:guest"));
    phone.assert_clean();

    // On the phone, with AOSP's su, simpleperf's lines work as they are.
    phone.shell(&format!(
        "mv /conditions/magisk-su /conditions/aosp-su; cd /data/local/tmp; PATH=$PWD:$PATH
         sleep 2 # the later processes end
         su 0 ringtap record -g --duration 1 -f 1000 --trace-offcpu -e cpu-clock -a -o /data/local/tmp/su-perf.data
         su 0 ringtap record --call-graph fp --duration 1 -f 1000 --trace-offcpu -e cpu-clock:u --app {APP}"
    ));
    phone.ok("adb pull /data/local/tmp/su-perf.data /data/local/tmp/perf.data .");
    it.read(Reader::Simpleperf, "su-perf.data").assert_chain(&["app_work", "start", "main"]);
    let narrowed = it.read(Reader::Simpleperf, "perf.data");
    assert_eq!(
        (narrowed.in_leaf("app_work")[0].thread.as_str(), narrowed.threads().len()),
        (APP, 1)
    );
    assert!(
        !phone
            .ok(&format!("{RECORD} -p {APP} -r '-f 200 -g --duration 0.5'"))
            .says("root route")
            .stderr
            .contains("pushed")
    );
}

/// `--in-app` is what runs under `run-as`. It runs on the host here, as the guest is too slow to time it.
fn an_app_picks_up_each_of_its_processes_within_20_ms(it: &Sandbox) {
    need_root();
    it.compile("gcc", "$W/../android/zygote.c -o zygote64");
    let mut recording = it.start_sampling(
        "setpriv --reuid=10101 --regid=10101 --clear-groups",
        &format!("-o p.data -o p.pftrace --app {APP} --in-app --duration 2"),
    );
    let log = it
        .ok(&format!("(echo start {APP} 10101; sleep 2.5; echo stop) | ./zygote64 '{:40}'", ""))
        .stdout;
    recording.wait().exits(0);
    let (names, timed) = ([APP, &format!("{APP}:child")], it.read(Reader::Perf, "p.data"));
    assert_eq!(processes(it), names);
    for name in names {
        let (pid, _, specialized) = child(&log, name);
        let delay = first_sample(&timed, pid) - specialized;
        assert!(delay >= -0.005, "{name}: {delay}");
        assert_timing!(delay < 0.02, "{name} was picked up after {delay:.4} s");
    }
}

fn run_as_finds_the_apps_processes(it: &Sandbox) {
    let phone = it.phone("", &format!("echo libxul.so >/data/app/{APP}/base.apk"));
    let mut recording = phone.start(&format!("exec {RECORD} --app {APP} --duration 3 -f 200"));
    recording.wait_for_stderr("Ctrl-C stops it");
    // The duration has not begun.
    std::thread::sleep(std::time::Duration::from_secs(3));
    phone.shell(&format!("am start -n {APP}/.MainActivity"));
    recording.wait().exits(0).says("taking the run-as route").says("waiting for");
    assert_eq!(processes(it), [APP, &format!("{APP}:child")]);
    it.read(Reader::Perfetto, "p.pftrace").assert_chain(&["app_work", "start", "main"]);
    assert_marker(it);

    let settings = "cat /tmp/geckoview-config; getprop security.perf_harden";
    phone.ok(&format!("{RECORD} --app {APP} --activity MainActivity --setenv \"MOZ=it's\" --tune --trace-offcpu --duration 2 -f 200"));
    assert_eq!(phone.shell(settings).stdout, "env:\n  MOZ: 'it''s'\n1\n");
    assert!(it.stat("/off_cpu_ns/sleeping") > 100_000_000);
    phone.assert_clean();

    // The shell user on the phone has the same routes.
    phone.shell(&format!("cd /data/local/tmp; ./ringtap record --app {APP} --duration 1 -f 200 -o p.folded; grep -q 'main;start;app_work' p.folded")).says("run-as route");
}

fn profileable_apps_get_the_systems_recorders(it: &Sandbox) {
    let app = "org.example.profileable";
    let phone = it.phone_with_traced();
    it.ok("rm -r device");
    phone
        .ok(&format!("{RECORD} --app {app} --launch --duration 2 -f 500"))
        .says("taking the traced-perf route");
    assert_eq!(processes(it), [app, &format!("{app}:child")]);
    it.read(Reader::Simpleperf, "p.data").assert_chain(&["app_work", "start", "main"]);
    // A real perfetto accepts each configuration that the stand-in got.
    phone.shell(
        "grep -q 'frequency: 500' /tmp/perfetto-*.config
         for config in /tmp/perfetto-*.config; do
           kill $(/share/bin/perfetto --txt -c $config -o $config.out --background)
         done",
    );

    phone
        .ok(&format!(
            "{RECORD} --app {app} --launch --duration 3 --trace-offcpu -f 200 --with-trace"
        ))
        .says("the traced-perf route does not support --trace-offcpu")
        .says("taking the simpleperf route: processes that start later are not recorded");
    for profile in it.both_formats() {
        profile.assert_chain(&["app_work", "start", "main"]);
    }
    let trace = it.path("p.pftrace");
    assert!(number(&trace, "select sum(dur) from slice where name = 'Sleeping'") > 5e8);
    let inside = "select count(*) from perf_sample sample join sched using (utid, cpu) where sample.ts between sched.ts and sched.ts + dur";
    assert!(number(&trace, inside) > 0.7 * it.stat("/samples") as f64);
    assert_marker(it);
    phone.assert_clean();
}

fn ctrl_c_delivers_and_a_lost_connection_resumes(it: &Sandbox) {
    let phone = it.phone("", "launcher=");
    let start = || {
        let recording = phone.start(&format!(
            "exec {RECORD} --app {APP} --launch --setenv A=b --duration 100 -f 300"
        ));
        recording.wait_for_stderr("Ctrl-C stops it");
        wait_for_the_apps_work(&phone);
        phone.shell(": >/tmp/zygote.log");
        recording
    };
    let assert_delivered = || {
        it.both_formats()
            .iter()
            .for_each(|profile| _ = profile.assert_chain(&["app_work", "start", "main"]));
        assert_eq!(phone.shell(&format!("getprop wrap.{APP}")).stdout, "\n");
        phone.assert_clean();
        it.ok("rm p.data p.pftrace");
    };
    let mut recording = start();
    recording.signal_group(Signal::SIGINT);
    recording.wait().exits(0);
    assert_delivered();

    let mut recording = start();
    phone.ok("adb disconnect $ANDROID_SERIAL");
    recording.wait().exits(1).says("--resume");
    assert!(!it.path("p.data").exists());
    wait_until("the phone", || {
        phone.run("adb connect $ANDROID_SERIAL; adb shell true").status == 0
    });
    phone.ok(&format!("{RECORD} --resume"));
    assert_delivered();
    phone.run(&format!("{RECORD} --resume")).exits(1).says("no recording to resume");

    let mut recording = start();
    phone.shell("sleep 3; kill -9 $(pidof ringtap)"); // its last seconds may be lost
    recording.wait().exits(1).says("cut off");
    assert_delivered();
}

fn larger_pages_and_a_bare_root_adbd_need_nothing_else(it: &Sandbox) {
    it.build_for_guest("chain", "");
    let phone = it.phone("GUEST_KERNEL=arm64-16k", "launcher=; cp chain /tmp; rm -r /system/bin; ln -sf busybox /bin/sh; hash -r; (while :; do /tmp/chain 1000; done) &");
    assert!(phone.shell("grep KernelPageSize /proc/self/smaps").stdout.contains(" 16 kB"));
    phone.ok(&format!("{RECORD} --root -a --duration 1.5 -f 300"));
    for profile in it.both_formats() {
        profile.assert_chain(super::CHAIN);
    }
    assert_eq!(it.stats()["route"], "root");
    assert!(it.path("device/arm64/ringtap").metadata().unwrap().len() < 8_000_000);
}
