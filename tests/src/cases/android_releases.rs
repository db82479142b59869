//! One set of checks, against what each release of Android does. `tests/android/release` lists the
//! conditions that a check may add.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::android::{APP, processes};
use crate::harness::{
    Phone, Profile, Reader, Run, Sandbox, cases, field, number, sql, varint_field,
};

cases![
    each_difference_is_met_on_one_release,
    every_release_has_a_route_for_each_app,
    every_release_gives_way_to_a_route_that_can_deliver,
    every_release_finds_and_starts_the_app,
    every_release_has_its_failures_told,
    every_release_can_be_checked,
    root_names_kernel_frames_without_bpf,
    a_windows_desktop_moves_bytes_unchanged,
];

const RELEASES: &[u32] = &[10, 11, 13, 15, 16];
const PROFILEABLE: &str = "org.example.profileable";
const STACK: &[&str] = &["app_work", "start", "main"];

/// A check, with its name and the releases that it runs on.
type Check = (&'static str, fn(&Android), &'static [u32]);

macro_rules! checks {
    ($($name:ident: $releases:expr),* $(,)?) => { &[$((stringify!($name), $name, $releases)),*] };
}

/// CI has no time for every check on every release, so it meets each difference once. The cases in
/// `android.rs` take each route on Android 13.
fn each_difference_is_met_on_one_release(it: &Sandbox) {
    run(
        it,
        &it.phone("", ""),
        checks![
            a_profileable_app_is_recorded_from_its_start: &[10],
            blocking_stacks_are_recorded: &[16],
            a_32_bit_app_is_unwound: &[11, 15],
            a_user_who_may_not_be_listed_is_no_obstacle: &[13],
            the_apps_own_launcher_is_started: &[15],
            root_names_kernel_frames: &[13],
            simpleperfs_error_is_shown: &[11],
            a_package_manager_that_fails_is_not_believed: &[13],
        ],
    );
}

fn every_release_has_a_route_for_each_app(it: &Sandbox) {
    run(
        it,
        &it.phone("", ""),
        checks![
            a_profileable_app_is_recorded_from_its_start: RELEASES,
            a_running_app_is_recorded_by_the_systems_recorders: RELEASES,
            a_debuggable_app_is_recorded: RELEASES,
            root_names_kernel_frames: RELEASES,
        ],
    );
}

fn every_release_gives_way_to_a_route_that_can_deliver(it: &Sandbox) {
    run(
        it,
        &it.phone("", ""),
        checks![
            a_32_bit_app_is_unwound: RELEASES,
            blocking_stacks_are_recorded: RELEASES,
            a_kernel_without_the_hooks_has_routes_too: &[11, 13],
            a_recording_without_the_main_process_is_no_success: &[13, 15, 16],
        ],
    );
}

fn every_release_finds_and_starts_the_app(it: &Sandbox) {
    run(
        it,
        &it.phone("", ""),
        checks![
            a_user_who_may_not_be_listed_is_no_obstacle: RELEASES,
            the_current_users_app_is_recorded: RELEASES,
            the_apps_own_launcher_is_started: RELEASES,
            a_variable_arrives_or_it_is_an_error: &[10, 13, 16],
        ],
    );
}

fn every_release_has_its_failures_told(it: &Sandbox) {
    run(
        it,
        &it.phone("", ""),
        checks![
            a_closed_app_is_refused: RELEASES,
            a_refusal_keeps_what_su_said: &[13],
            tuning_is_undone_where_perf_harden_was_0: &[13],
            simpleperfs_error_is_shown: RELEASES,
            the_runners_options_are_those_of_its_release: RELEASES,
            a_package_manager_that_fails_is_not_believed: RELEASES,
        ],
    );
}

fn every_release_can_be_checked(it: &Sandbox) {
    run(it, &it.phone("", ""), checks![each_route_gets_a_row: RELEASES]);
}

fn root_names_kernel_frames_without_bpf(it: &Sandbox) {
    let phone = it.phone("GUEST_SUITE=bullseye", "");
    assert!(phone.shell("uname -r").stdout.starts_with("5.10."));
    let android = Android { it, phone: &phone, release: 13 };
    root_names_kernel_frames(&android);
    android.launch(APP, "--root").exits(0).says("kptr_restrict");
}

/// The configuration goes to the phone, and the app's jitdump comes from it.
fn a_windows_desktop_moves_bytes_unchanged(it: &Sandbox) {
    let phone = it.phone_with_traced();
    let ftrace = [field(1, "linux.ftrace"), field(100, field(1, "sched/sched_switch"))].concat();
    let name = field(22, "Ctrl-Z: \x1a, CRLF: \r\n");
    it.write(
        "config",
        [field(1, varint_field(1, 8192)), name, field(2, field(1, ftrace))].concat(),
    );
    it.ok("mkdir windows; cp $W/../android/windows-adb windows/adb");
    let record = |options: &str| {
        phone.ok(&format!(
            "REAL_ADB=$(command -v adb) PATH=$PWD/windows:$PATH ./ringtap android --app {APP} \
             --launch --duration 2 -f 200 -o p.pftrace {options}"
        ))
    };
    phone.as_root("release 16 jit; setprop security.perf_harden 0");
    record("--with-trace=config").says("taking the run-as route");
    it.read(Reader::Perfetto, "p.pftrace").assert_chain(STACK);
    assert!(number(&it.path("p.pftrace"), "select count(*) from sched") > 10.0);
    record("--route simpleperf");
    it.read(Reader::Perfetto, "p.pftrace").in_leaf("generated");
}

/// Runs all the checks in one guest. A failure does not hide those after it.
fn run(it: &Sandbox, phone: &Phone, checks: &[Check]) {
    let mut failures = Vec::new();
    for &(name, check, releases) in checks {
        for &release in releases {
            let android = Android { it, phone, release };
            if catch_unwind(AssertUnwindSafe(|| check(&android))).is_err() {
                failures.push(format!("{name}, on Android {release}"));
                eprintln!("that was {name}, on Android {release}");
            }
        }
    }
    assert!(failures.is_empty(), "these failed, as shown above: {failures:#?}");
}

struct Android<'a> {
    it: &'a Sandbox,
    phone: &'a Phone<'a>,
    release: u32,
}

impl Android<'_> {
    fn boot(&self, conditions: &str) {
        self.phone.as_root(&format!("release {} {conditions}", self.release));
    }

    /// The better of the system's two recorders.
    fn systems_route(&self) -> &'static str {
        if self.release >= 13 { "traced-perf" } else { "simpleperf" }
    }

    /// Runs `ringtap android`, and checks what must hold however that ends.
    #[track_caller]
    fn ringtap(&self, options: &str) -> Run {
        let run = self.phone.run(&format!(
            "adb shell ': >/tmp/properties.log'; rm -f p.* stats.json; ./ringtap android {options}"
        ));
        let state =
            "getprop security.perf_harden; cat /proc/sys/kernel/kptr_restrict /tmp/properties.log";
        let state = self.phone.shell(state).stdout;
        assert!(state.starts_with("1\n2\n"), "a setting was not put back: {state}{run:#?}");
        let is_told = run.stderr.contains("perf_harden") || options.contains("--tune");
        assert!(is_told || !state.contains("perf_harden=0"), "perf_harden was changed: {run:#?}");
        let given = options.split(' ').filter(|word| word.starts_with("--") && *word != "--route");
        let useless = given.flat_map(|flag| ["add", "use", "try"].map(|it| format!("{it} {flag}")));
        for advice in useless.chain(["sudo".to_owned()]) {
            assert!(!run.stderr.contains(&advice), "{advice:?} cannot help: {run:#?}");
        }
        self.phone.assert_clean();
        run
    }

    #[track_caller]
    fn record(&self, app: &str, options: &str) -> Run {
        let outputs = "-o p.pftrace --stats stats.json";
        let duration = if options.contains("--duration") { "" } else { "--duration 2" };
        self.ringtap(&format!("--app {app} {duration} -f 200 {outputs} {options}"))
    }

    #[track_caller]
    fn launch(&self, app: &str, options: &str) -> Run {
        self.record(app, &format!("--launch {options}"))
    }

    /// Checks that `route` has delivered the stacks of the app's main process.
    #[track_caller]
    fn assert_recorded(&self, run: Run, app: &str, route: &str) -> (Run, Profile) {
        let run = run.exits(0).says(&format!("taking the {route} route"));
        assert_eq!(self.it.stats()["route"], route, "{run:#?}");
        let profile = self.it.read(Reader::Perfetto, "p.pftrace");
        let main: u32 =
            self.phone.shell(&format!("pgrep -f '^{app} *$'")).stdout.trim().parse().unwrap();
        let samples = profile.assert_chain(STACK);
        let in_main = samples.iter().filter(|it| it.pid == main).count();
        profile.assert_enough(in_main, 10, &format!("the main process, after {run:#?}"));
        (run, profile)
    }

    #[track_caller]
    fn assert_launches(&self, app: &str, options: &str, route: &str) -> (Run, Profile) {
        self.assert_recorded(self.launch(app, options), app, route)
    }
}

#[track_caller]
fn assert_silent_on(run: &Run, texts: &[&str]) {
    assert!(!texts.iter().any(|text| run.stderr.contains(text)), "one of {texts:?}: {run:#?}");
}

fn a_profileable_app_is_recorded_from_its_start(android: &Android) {
    android.boot("");
    let (_, profile) = android.assert_launches(PROFILEABLE, "", android.systems_route());
    if android.release >= 13 {
        assert_eq!(processes(android.it), [PROFILEABLE, &format!("{PROFILEABLE}:child")]);
        // Each of the two processes spends 250 ms there. Those samples are lost if the app starts before traced_perf does.
        assert!(profile.in_leaf("on_create").len() >= 95);
    }
}

fn a_running_app_is_recorded_by_the_systems_recorders(android: &Android) {
    android.boot("");
    android.phone.shell(&format!("am start -n {PROFILEABLE}/.MainActivity"));
    let run = android.record(PROFILEABLE, "--route simpleperf").says("perf_harden");
    android.assert_recorded(run, PROFILEABLE, "simpleperf");
    if android.release >= 13 {
        android.assert_recorded(android.record(PROFILEABLE, ""), PROFILEABLE, "traced-perf");
    }
    assert_eq!(android.phone.shell("cat /tmp/activity").stdout.lines().count(), 1);
}

/// No flag would bring back the kernel's frames on 16, or their names elsewhere.
fn a_debuggable_app_is_recorded(android: &Android) {
    android.boot("");
    let (run, _) = android.assert_launches(APP, "", "run-as");
    assert_eq!(processes(android.it), [APP, &format!("{APP}:child")]);
    assert_silent_on(&run, &["sysctl"]);
}

fn root_names_kernel_frames(android: &Android) {
    android.boot("magisk-su");
    let (_, profile) = android.assert_launches(APP, "--trace-offcpu --duration 4", "root");
    let asleep = profile.samples.iter().filter(|it| it.kernel.contains(&"do_nanosleep".to_owned()));
    assert!(asleep.count() >= 3, "{:?}", profile.samples.iter().find(|it| it.has("usleep")));
}

fn a_32_bit_app_is_unwound(android: &Android) {
    let (condition, route) =
        if android.release >= 15 { ("aosp-su", "root") } else { ("", "run-as") };
    android.boot(condition);
    let (run, _) = android.assert_launches("org.example.armv7", "", route);
    assert_silent_on(&run, &["--call-graph", "32-bit"]);
}

fn blocking_stacks_are_recorded(android: &Android) {
    android.boot("");
    let route = if android.release >= 16 { "simpleperf" } else { "run-as" };
    let (run, profile) = android.assert_launches(APP, "--trace-offcpu", route);
    let asleep = profile.samples.iter().filter(|it| it.has("usleep") && it.has("main"));
    assert!(asleep.count() >= 5, "{run:#?}");
}

fn a_kernel_without_the_hooks_has_routes_too(android: &Android) {
    android.boot("no-hooks");
    android.assert_launches(APP, "", "run-as").0.says("perf_harden");
    android.assert_launches(PROFILEABLE, "", "simpleperf");
    android.launch(PROFILEABLE, "--route traced-perf").exits(1);
    assert_eq!(android.phone.shell("cat /proc/sys/kernel/perf_event_paranoid").stdout, "3\n");
}

fn a_recording_without_the_main_process_is_no_success(android: &Android) {
    android.boot("deaf-app");
    android
        .launch(PROFILEABLE, "--route traced-perf")
        .exits(1)
        .says("taking the traced-perf route");
    android.record(PROFILEABLE, "").exits(1).says("taking the traced-perf route");
    android.assert_launches(PROFILEABLE, "", "simpleperf").0.says("taking the traced-perf route");
}

fn a_user_who_may_not_be_listed_is_no_obstacle(android: &Android) {
    android.boot("secure-folder");
    android.assert_launches(APP, "", "run-as");
}

fn the_current_users_app_is_recorded(android: &Android) {
    android.boot("second-user");
    android.assert_launches(APP, "", "run-as");
    let uids =
        "select distinct uid from perf_sample join thread using (utid) join process using (upid)";
    assert_eq!(sql(&android.it.path("p.pftrace"), uids).concat(), ["1010101"]);
    if android.release >= 13 {
        android.assert_launches(PROFILEABLE, "", "traced-perf");
        android.assert_launches(PROFILEABLE, "--route simpleperf", "simpleperf");
    } else {
        // The runner has no --user yet.
        android.launch(PROFILEABLE, "").exits(1).says("user");
    }
}

fn the_apps_own_launcher_is_started(android: &Android) {
    android.boot("two-launchers");
    android.assert_launches(APP, "", "run-as");
    assert_eq!(android.phone.shell("cat /tmp/activity").stdout, format!("{APP}/.MainActivity\n"));
}

fn a_variable_arrives_or_it_is_an_error(android: &Android) {
    // A wrapped app starts through a shell, which takes longer.
    let option = "--setenv 'NOTE=a $b' --duration 5";
    android.boot("aosp-su");
    android.assert_launches(APP, option, "root");
    let environment = android.phone.as_root(&format!("cat /proc/$(pgrep -f '^{APP} *$')/environ"));
    assert!(environment.stdout.split('\0').any(|it| it == "NOTE=a $b"), "{environment:?}");
    let assert_unset =
        || assert_eq!(android.phone.shell(&format!("getprop wrap.{APP}")).stdout, "\n");
    assert_unset();
    android.boot("aosp-su ignores-wrap");
    android.launch(APP, option).exits(1).says("--setenv");
    assert_unset();
    android.boot("");
    android.launch(APP, option).exits(1).says("Failed to set property");
}

fn a_closed_app_is_refused(android: &Android) {
    android.boot("");
    let run = android.launch("org.example.closed", "").exits(1).says("<profileable");
    if android.release < 12 {
        run.says("package isn't profileable from shell");
    }
}

fn a_refusal_keeps_what_su_said(android: &Android) {
    android.boot("denying-su");
    android.launch("org.example.closed", "").exits(1).says("su denied").says("<profileable");
}

/// init rereads `debug.perf_*` only when `security.perf_harden` is set.
fn tuning_is_undone_where_perf_harden_was_0(android: &Android) {
    android.boot("");
    android.phone.shell("setprop security.perf_harden 0");
    android.phone.ok(&format!("./ringtap android --app {APP} --launch --tune --duration 1 -f 200"));
    let locked = android.phone.shell("sleep 2; cat /proc/sys/kernel/perf_event_mlock_kb");
    assert_eq!(locked.stdout, "516\n");
}

fn simpleperfs_error_is_shown(android: &Android) {
    android.boot("");
    android
        .launch(PROFILEABLE, "-e sched:absent")
        .exits(1)
        .says("Unknown event_type 'sched:absent'");
}

fn the_runners_options_are_those_of_its_release(android: &Android) {
    android.boot("");
    let option = "--exclude-thread-name RenderThread";
    if android.release >= 12 {
        android.assert_launches(PROFILEABLE, option, "simpleperf");
    } else {
        android.launch(PROFILEABLE, option).exits(1).says("--exclude-thread-name");
    }
}

fn a_package_manager_that_fails_is_not_believed(android: &Android) {
    android.boot("booting");
    let run = android.launch(APP, "").exits(1).says("Can't find service");
    assert_silent_on(&run, &["not installed"]);
    android.boot("silent-pm");
    assert_silent_on(&android.launch(APP, "").exits(1), &["not installed"]);
}

fn each_route_gets_a_row(android: &Android) {
    let has_su = android.release == 13;
    let app = if android.release == 15 { PROFILEABLE } else { APP };
    android.boot(if has_su { "magisk-su" } else { "" });
    let report = android.ringtap(&format!("--check --app {app}")).exits(0).stdout;
    assert!(report.contains(&format!("qemu/guest/virt:{}/", android.release)), "{report}");
    let rows = report.lines().filter_map(|line| line.strip_prefix('|'));
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('|').map(str::trim).collect()).collect();
    assert!(rows.len() == 6 && rows.iter().all(|row| row.len() == rows[0].len()), "{report}");
    let column = rows[0].iter().position(|it| it.eq_ignore_ascii_case("samples")).unwrap();
    let routes = [
        ("root", has_su),
        ("run-as", app == APP),
        ("traced-perf", android.release >= 13),
        ("simpleperf", true),
    ];
    for (row, (route, is_open)) in rows[2..].iter().zip(routes) {
        let samples = row[column].split(' ').next().unwrap().replace(',', "").parse().unwrap_or(0);
        assert!(row[0].contains(route) && (samples >= 10) == is_open, "{route}: {report}");
        assert!(is_open || row[1..].concat().contains(' '), "{route} has no cause: {report}");
    }
    let starts = android.phone.shell("cat /tmp/activity").stdout.lines().count();
    assert_eq!(starts, routes.iter().filter(|it| it.1).count(), "{report}");
}
