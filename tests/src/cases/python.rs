//! CPython's functions, from programs that were given no flag.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use ringtap_unwinder::cpython::Layout;
use serde_json::Value;

use crate::harness::{
    Job, Mode, Profile, Reader, Sample, Sandbox, assert_timing, cases, missing, need_root, package,
    skip, sql, tool, wait_for_cpu_time, wait_until,
};

cases![
    the_oldest_and_the_newest_follow_the_call_graph,
    the_versions_between_follow_the_call_graph,
    new_threads_and_forked_workers_have_frames,
    an_ordinary_user_is_offered_stops_and_gets_frames_by_them,
    a_stopped_target_keeps_its_signals_and_outlives_ringtap,
    a_library_that_is_loaded_later_in_a_container_is_read,
    a_short_program_has_names_after_it_has_exited,
    threads_off_the_cpu_have_frames,
    deep_recursion_is_whole_up_to_the_limit,
    a_function_that_names_itself_appears_once,
    what_cannot_be_read_gets_native_frames_and_one_line,
    a_32_bit_python_gets_one_line,
    a_free_threaded_and_an_old_python_get_one_line,
    the_offsets_are_those_of_the_headers,
    the_offsets_of_the_versions_between_are_too,
    py_spy_agrees_on_a_stopped_process,
    py_spy_agrees_on_the_versions_between,
    a_report_gives_functions_their_interpreters_time,
    the_call_graph_is_followed_on_arm64;
    alone:
    a_web_service_has_the_hottest_functions_that_py_spy_finds,
];

const OLDEST_AND_NEWEST: [&str; 2] = ["3.10", "3.14"];
const BETWEEN: [&str; 3] = ["3.11", "3.12", "3.13"];
/// It has the interpreter linked in, and any user may run it.
const DEBIAN: &str = "/usr/bin/python3";
/// What makes root stop threads, as other users must.
const STOPS: &str = "--no-deep-copy --stop-at-sample";

/// Each function of `graph.py`, and those that it calls.
const CALLS: &[&str] = &[
    "<module> main",
    "main work in_worker",
    "run in_thread",
    "in_thread work",
    "in_worker work",
    "work generators coroutines sort_in_python sort_in_c exceptions short_lived methods descend",
    "generators delegate numbers",
    "delegate numbers",
    "numbers spin",
    "coroutines handle",
    "handle fetch",
    "fetch __await__ spin",
    "sort_in_python key",
    "sort_in_c compare",
    "compare spin",
    "exceptions fail recover",
    "fail fail",
    "recover spin",
    "short_lived call_left call_rite",
    "call_left made_left",
    "call_rite made_rite",
    "methods __init__ 面積",
    "__init__ spin",
    "面積 spin",
    "descend descend spin",
];

/// Where `need_cpython` has installed it.
fn home(version: &str) -> PathBuf {
    let cache = std::env::var_os("RINGTAP_CACHE").map(PathBuf::from);
    let home = cache.map(|it| it.join(format!("python{version}"))).filter(|it| it.exists());
    home.unwrap_or_else(|| missing(&format!("Python {version}")))
}

fn python(version: &str) -> String {
    home(version).join("bin/python3").display().to_string()
}

/// 3.10 has no qualified names, and py-spy shows none.
fn unqualified(name: &str) -> &str {
    name.rsplit('.').next().unwrap()
}

/// Leaf first.
fn functions(sample: &Sample) -> Vec<&str> {
    let frames = sample.user.iter().zip(&sample.files).filter(|it| it.1.ends_with("[python]"));
    frames.map(|it| unqualified(it.0)).collect()
}

fn is_possible(sample: &Sample) -> bool {
    let callees = |caller: &str| {
        let mut lists = CALLS.iter().map(|it| it.split(' ').collect::<Vec<_>>());
        lists.find(|it| it[0] == caller).map_or(Vec::new(), |it| it[1..].to_vec())
    };
    let is_ours = |name: &str| CALLS.iter().any(|it| it.split(' ').skip(1).any(|it| it == name));
    let functions = functions(sample);
    // Outside `work`, the library has functions with some of the same names.
    let in_work = functions.iter().position(|&it| it == "work").map_or(0, |it| it + 2);
    let is_library = |it: &[&str]| !it.iter().any(|&name| is_ours(name) && name != "__init__");
    let has_possible_calls = functions.windows(2).enumerate().all(|(depth, pair)| {
        callees(pair[1]).contains(&pair[0]) || depth + 1 >= in_work && is_library(&pair[..1])
    });
    // A callback lies inside the C code that has called it, and that lies inside its own caller.
    let place = |name: &str| sample.user.iter().position(|it| it.contains(name));
    let is_interleaved = match (place("ffi_call"), place("sort_in_c")) {
        (Some(native), Some(caller)) => {
            let callback = sample.user.iter().position(|it| it == "compare");
            native < caller && callback.is_none_or(|it| it < native)
        }
        _ => true,
    };
    has_possible_calls && is_interleaved
}

/// Judges each thread's samples from its first in `work` to its last, and the first of a new thread.
#[track_caller]
fn assert_call_graph(profile: &Profile, threads: usize, what: &str) {
    let mut by_tid = HashMap::<_, Vec<_>>::new();
    profile.samples.iter().for_each(|it| by_tid.entry(it.tid).or_default().push(it));
    by_tid.retain(|_, samples| samples.iter().any(|it| it.has("work")));
    assert_eq!(by_tid.len(), threads, "{what}");
    let mut judged: Vec<&Sample> = Vec::new();
    for samples in by_tid.values() {
        let is_new = samples.iter().any(|it| it.has("in_thread") || it.has("in_worker"));
        let first = samples.iter().position(|it| it.has("work")).unwrap();
        let last = samples.iter().rposition(|it| it.has("work")).unwrap();
        assert_timing!(!is_new || first <= 15, "{what}: {first} samples before Python's frames");
        judged.extend(&samples[first..=last]);
    }
    profile.assert_enough(judged.len(), 300, what);
    let reaches_main = |it: &Sample| it.has("main") && it.has("<module>") || it.has("in_thread");
    let short: Vec<_> = judged.iter().filter(|it| !reaches_main(it)).collect();
    assert!(
        short.len() * 100 <= judged.len(),
        "{what}: {} of {}: {:?}",
        short.len(),
        judged.len(),
        short[0]
    );
    let wrong: Vec<_> = judged.iter().filter(|it| !is_possible(it)).collect();
    assert!(wrong.len() * 1000 <= judged.len(), "{what}: of {}: {wrong:?}", judged.len());
    for function in ["numbers", "fetch", "compare", "fail", "made_left", "made_rite", "descend"] {
        assert!(judged.iter().any(|it| it.has(function)), "{what}: none in {function}");
    }
}

fn follow_call_graph(it: &Sandbox, versions: &[&str]) {
    need_root();
    for version in versions {
        for options in ["", STOPS] {
            it.record(&format!("{options} {} $W/python/graph.py 1.2", python(version)));
            it.assert_whole(0.98);
            let profile = it.read(Reader::Simpleperf, "p.data");
            assert_call_graph(&profile, 1, &format!("{version} {options}"));
            let getter = if *version == "3.10" { "面積" } else { "Größe.面積" };
            assert!(profile.samples.iter().any(|it| it.has(getter)), "{version}");
        }
    }
}

fn the_oldest_and_the_newest_follow_the_call_graph(it: &Sandbox) {
    follow_call_graph(it, &OLDEST_AND_NEWEST);
}

fn the_versions_between_follow_the_call_graph(it: &Sandbox) {
    follow_call_graph(it, &BETWEEN);
}

fn new_threads_and_forked_workers_have_frames(it: &Sandbox) {
    need_root();
    for (mode, threads) in [("threads", 4), ("fork", 3)] {
        it.record_as(Mode::Attached, "", &format!("{DEBIAN} $W/python/graph.py 0.4 {mode}"));
        assert_call_graph(&it.read(Reader::Simpleperf, "p.data"), threads, mode);
    }
}

fn an_ordinary_user_is_offered_stops_and_gets_frames_by_them(it: &Sandbox) {
    it.ok("cp $W/python/graph.py .");
    let run = it.ok(&format!("$USER_RUN ./ringtap record {DEBIAN} graph.py 0.1 fork"));
    assert_eq!(run.stderr.matches("--stop-at-sample").count(), 1, "{}", run.stderr);
    let profile = it.read(Reader::Simpleperf, "perf.data");
    assert!(profile.samples.iter().all(|it| functions(it).is_empty()));
    assert!(profile.weight_of("_PyEval_EvalFrameDefault") > 0.0);

    for (mode, threads) in [("threads", 4), ("fork", 3)] {
        let record = "$USER_RUN ./ringtap record --stop-at-sample";
        let run = it.ok(&format!("{record} {DEBIAN} graph.py 0.4 {mode}"));
        assert!(!run.stderr.contains("CPython"), "{}", run.stderr);
        let profile = it.read(Reader::Simpleperf, "perf.data");
        assert_call_graph(&profile, threads, mode);
        // Each thread has two sets of events, and only one may count.
        assert!(profile.samples.len() < 600 * threads, "{}", profile.samples.len());
    }
}

/// A line of the status of each thread.
fn statuses(job: &Job, key: &str) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap();
    let line = |tid: &str| {
        let status = job.proc(&format!("task/{tid}/status"));
        status.lines().find_map(|it| it.strip_prefix(key)).unwrap().trim().to_owned()
    };
    threads.map(|it| line(it.unwrap().file_name().to_str().unwrap())).collect()
}

fn a_stopped_target_keeps_its_signals_and_outlives_ringtap(it: &Sandbox) {
    need_root();
    let mut target = it.start(&format!("exec {DEBIAN} $W/python/signals.py"));
    it.wait_for("ready");
    let is_traced = |job: &Job| statuses(job, "TracerPid:").iter().all(|it| it != "0");
    let is_free = |job: &Job| statuses(job, "TracerPid:").iter().all(|it| it == "0");
    let endings = [Signal::SIGINT, Signal::SIGKILL, Signal::SIGKILL, Signal::SIGKILL];
    for (round, ending) in endings.into_iter().enumerate() {
        let mut recorder = it.start_recording(&format!("{STOPS} -f 4000 -p {}", target.pid()));
        wait_until("both threads to be traced", || is_traced(&target));
        target.signal(Signal::SIGUSR1);
        wait_until("the handler", || it.text("signals").len() == round + 1);
        recorder.signal(Signal::SIGTSTP);
        wait_for_cpu_time(target.pid(), 30);
        // Job control still works.
        target.signal(Signal::SIGSTOP);
        let is_stopped = || statuses(&target, "State:").iter().all(|it| it.contains("stop"));
        wait_until("the target to stop", is_stopped);
        target.signal(Signal::SIGCONT);
        wait_for_cpu_time(target.pid(), 30);
        // The last time, the threads are certain to be in their stops when ringtap dies.
        if round == 3 {
            recorder.signal(Signal::SIGSTOP);
            let is_held = || statuses(&target, "State:").iter().any(|it| it.starts_with('t'));
            wait_until("a thread to be held", is_held);
        }
        recorder.signal(ending);
        recorder.wait().exits(if ending == Signal::SIGINT { 0 } else { -9 });
        assert!(is_free(&target));
        wait_for_cpu_time(target.pid(), 30);
        assert!(statuses(&target, "State:").iter().all(|it| !it.contains("stop")));
        let is_clear = || statuses(&target, "SigPnd:").iter().all(|it| it == "0000000000000000");
        wait_until("no signal to be pending", is_clear);
    }
    // Its parent still gets its status, and so does ringtap if that is its parent.
    let mut recorder = it.start_recording(&format!("{STOPS} -p {}", target.pid()));
    wait_until("both threads to be traced", || is_traced(&target));
    target.signal(Signal::SIGTERM);
    target.wait().exits(7);
    recorder.wait().exits(0);
    let script = "import os; sum(range(3000000)); os.execlp('sh', 'sh', '-c', 'sleep 0.1; grep TracerPid /proc/$$/status; exit 5')";
    it.write("again.py", script);
    let run = it.run(&format!("./ringtap record {STOPS} {DEBIAN} again.py")).exits(5);
    assert_eq!(run.stdout, "TracerPid:\t0\n");
}

fn a_library_that_is_loaded_later_in_a_container_is_read(it: &Sandbox) {
    need_root();
    it.compile("gcc", "$W/python/embedded.c -o embedded -ldl");
    let home = home("3.14").display().to_string();
    let line = format!(
        "PYTHONHOME={home} LIBPYTHON={home}/lib/libpython3.14.so \
         unshare --mount --pid --fork --mount-proc ./embedded $W/python/graph.py 0.6"
    );
    for (mode, options) in [(Mode::Cgroup, ""), (Mode::Command, STOPS)] {
        it.record_as(mode, options, &line);
        let profile = it.read(Reader::Simpleperf, "p.data");
        assert_call_graph(&profile, 1, options);
        profile.assert_within(&["short_lived", "<module>", "Py_BytesMain", "run_script"]);
    }
}

fn a_short_program_has_names_after_it_has_exited(it: &Sandbox) {
    need_root();
    let script = "import os, time\ndef brief():\n while time.process_time() < end: sum(range(999))\n\
                  end = time.process_time() + 0.06\nbrief()\nos._exit(0)";
    it.write("brief.py", script);
    it.record(&format!("{} brief.py", python("3.10")));
    it.mark_counts_as_timing();
    for profile in it.both_formats() {
        profile.assert_within(&["brief", "<module>", "Py_BytesMain"]);
    }
}

fn threads_off_the_cpu_have_frames(it: &Sandbox) {
    need_root();
    for version in OLDEST_AND_NEWEST {
        it.ok("rm -f ready done");
        let mut target = it.start(&format!("exec {} $W/python/waits.py", python(version)));
        it.wait_for("ready");
        let mut recorder = it.start_recording(&format!("--trace-offcpu -p {}", target.pid()));
        let naps = || statuses(&target, "voluntary_ctxt_switches:")[0].parse::<u64>().unwrap();
        let before = naps();
        wait_until("30 naps", || naps() > before + 30);
        recorder.signal(Signal::SIGINT);
        recorder.wait().exits(0);
        it.write("done", "");
        target.wait().exits(0);
        let profile = it.read(Reader::Simpleperf, "p.data");
        assert!(profile.assert_within(&["nap", "main", "<module>"]).len() >= 25, "{version}");
        let sleeper = profile.samples.iter().find(|it| it.tid != target.pid()).unwrap();
        assert_eq!(functions(sleeper)[..4], ["wait", "wait", "wait_for_ever", "run"], "{version}");
    }
    let run = it.record(&format!("{STOPS} --trace-offcpu {DEBIAN} $W/python/waits.py"));
    assert_eq!(run.stderr.matches("for its waits, record as root").count(), 1, "{}", run.stderr);
}

fn deep_recursion_is_whole_up_to_the_limit(it: &Sandbox) {
    need_root();
    let script = "import sys, time\nsys.setrecursionlimit(9999)\n\
                  def bottom(end):\n while time.process_time() < end: sum(range(999))\n\
                  def down(n): down(n - 1) if n else bottom(time.process_time() + 0.2)\n\
                  down(int(sys.argv[1]))";
    it.write("deep.py", script);
    for (version, depth) in [("3.10", 990), ("3.14", 1300), ("3.14", 3000)] {
        it.record(&format!("-f 200 {} deep.py {depth}", python(version)));
        let profile = it.read(Reader::Simpleperf, "p.data");
        let samples = profile.assert_within(&["bottom", "down"]);
        let is_whole = |it: &&&Sample| functions(it).len() == depth + 3 && it.has("_start");
        let whole = samples.iter().filter(is_whole).count();
        if depth < 3000 {
            assert!(whole * 10 >= samples.len() * 9, "{version}: {whole} of {}", samples.len());
        } else {
            assert!(samples.iter().all(|it| !it.has("_start")));
            assert!(it.stat("/stacks/cut") >= samples.len(), "{}", it.stats());
        }
    }
}

fn a_function_that_names_itself_appears_once(it: &Sandbox) {
    need_root();
    let command = format!("sh -c 'echo $$; exec {} -X perf $W/calls.py 0.3'", python("3.14"));
    it.ok(&format!("rm /tmp/perf-{}.map", it.record(&command).stdout.trim()));
    let profile = it.read(Reader::Simpleperf, "p.data");
    for sample in profile.assert_within(&["py::inner:", "py::middle:", "py::outer:"]) {
        assert!(!["inner", "middle", "outer"].iter().any(|it| sample.has(it)), "{sample:?}");
    }
}

/// Checks that `command` gets one note, which has `words`, and still has its native frames.
#[track_caller]
fn assert_note(it: &Sandbox, command: &str, words: &str) {
    let run = it.ok(&format!("rm -f perf.data; {command}")).says(words);
    assert_eq!(run.stderr.matches("has no CPython frames").count(), 1, "{}", run.stderr);
    let profile = it.read(Reader::Simpleperf, "perf.data");
    assert!(profile.samples.iter().filter(|it| it.has("PyEval_EvalCode")).count() >= 10);
}

fn what_cannot_be_read_gets_native_frames_and_one_line(it: &Sandbox) {
    it.compile("gcc", "-rdynamic $W/python/future.c -o future");
    assert_note(it, "./ringtap record ./future", "it runs Python 3.99");
    it.ok("cp $W/calls.py .");
    for (start, words) in [
        ("import ctypes; ctypes.CDLL(None).prctl(4, 0)", "may not read its memory"), // not dumpable
        ("import signal; signal.signal(signal.SIGURG, print)", "has a handler for SIGURG"),
        (
            "import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])",
            "blocks SIGURG",
        ),
    ] {
        it.write("closed.py", format!("{start}\nimport calls"));
        let record = "$USER_RUN ./ringtap record --stop-at-sample";
        assert_note(it, &format!("{record} {DEBIAN} -B closed.py 1.2"), words);
    }
}

fn a_32_bit_python_gets_one_line(it: &Sandbox) {
    let options = "-m32 -static-pie -nostdlib -fuse-ld=lld -Wl,--export-dynamic";
    it.compile("gcc", &format!("{options} $W/python/narrow.c -o narrow"));
    if it.run("./narrow").status != 0 {
        skip("this kernel runs no 32-bit programs");
    }
    it.record("./narrow").says("has no CPython frames, because its Python is 32-bit");
}

fn a_free_threaded_and_an_old_python_get_one_line(it: &Sandbox) {
    for (version, words) in [("3.14t", "Python 3.14 is free-threaded"), ("3.9", "older than 3.10")]
    {
        assert_note(it, &format!("./ringtap record {} $W/calls.py 0.2", python(version)), words);
    }
}

/// `offsets.c` prints the fields that a version has, by their names in `Layout`.
#[track_caller]
fn assert_offsets(printed: &str, minor: u8) {
    let layout = format!("{:#?}", Layout::of(minor).unwrap());
    let fields: String = layout.split_whitespace().collect();
    let fields = fields.replace("Some(", "").replace(",)", "").replace("Layout{", "");
    let ours: HashSet<_> =
        fields.split(',').filter_map(|it| it.split_once(':')).filter(|it| it.1 != "None").collect();
    assert_eq!(ours, printed.lines().filter_map(|it| it.split_once(' ')).collect(), "3.{minor}");
}

fn compare_offsets(it: &Sandbox, versions: &[&str]) {
    for version in versions {
        let include = home(version).join(format!("include/python{version}"));
        let include = include.display();
        it.compile(
            "gcc",
            &format!("-I{include} -I{include}/internal $W/python/offsets.c -o offsets"),
        );
        assert_offsets(&it.ok("./offsets").stdout, version[2..].parse().unwrap());
    }
}

fn the_offsets_are_those_of_the_headers(it: &Sandbox) {
    compare_offsets(it, &OLDEST_AND_NEWEST);
}

fn the_offsets_of_the_versions_between_are_too(it: &Sandbox) {
    compare_offsets(it, &BETWEEN);
}

/// The function, file and line of each Python frame, for each stack that has been stopped by a signal.
fn stopped_stacks(it: &Sandbox) -> HashSet<Vec<String>> {
    let query = "
        with recursive up(leaf, site) as (
            select distinct callsite_id, callsite_id from perf_sample
            union all select leaf, parent_id from up join stack_profile_callsite on id = site)
        select leaf, frame.name, source_file, line_number, mapping.name
          from up join stack_profile_callsite callsite on callsite.id = site
          join stack_profile_frame frame on frame.id = frame_id
          join stack_profile_mapping mapping on mapping.id = frame.mapping
          left join stack_profile_symbol using (symbol_set_id)
          order by leaf, depth desc";
    let rows = sql(&it.path("p.pftrace"), query);
    let stacks = rows.chunk_by(|a, b| a[0] == b[0]);
    let stopped = stacks.filter(|rows| rows.iter().any(|it| it[1] == "get_signal"));
    let python = |rows: &[Vec<String>]| {
        rows.iter()
            .filter(|it| it[4].ends_with("[python]"))
            .map(|it| format!("{} {} {}", unqualified(&it[1]), it[2], it[3]))
            .collect()
    };
    stopped.map(python).collect()
}

fn compare_with_py_spy(it: &Sandbox, versions: &[&str]) {
    const STOPS: usize = 10;
    need_root();
    for version in versions {
        let target = it.start(&format!("exec {} $W/script.py 60", python(version)));
        wait_for_cpu_time(target.pid(), 200);
        let mut recorder = it.start_recording(&format!("--trace-offcpu -f 20 -p {}", target.pid()));
        let dump = |_| {
            wait_for_cpu_time(target.pid(), 20);
            target.signal(Signal::SIGSTOP);
            wait_until("it to stop", || target.proc("stat").contains(") T "));
            let spy = tool("py-spy");
            let run =
                it.ok(&format!("{} dump --nonblocking --json -p {}", spy.display(), target.pid()));
            target.signal(Signal::SIGCONT);
            let threads: Value = serde_json::from_str(&run.stdout).unwrap();
            let text = |it: &Value, key: &str| it[key].as_str().unwrap().to_owned();
            let frame = |it| {
                format!(
                    "{} {} {}",
                    unqualified(&text(it, "name")),
                    text(it, "filename"),
                    it["line"]
                )
            };
            threads[0]["frames"].as_array().unwrap().iter().map(frame).collect::<Vec<_>>()
        };
        let dumps: Vec<_> = (0..STOPS).map(dump).collect();
        recorder.signal(Signal::SIGINT);
        recorder.wait().exits(0);
        let ours = stopped_stacks(it);
        // py-spy also shows an innermost frame that has yet to run its first instruction. And unlike
        // Python, it counts the first instruction of a line as part of the line before.
        let functions = |stack: &[String]| -> Vec<String> {
            stack.iter().map(|it| it.rsplit_once(' ').unwrap().0.to_owned()).collect()
        };
        let has = |dump: &[String]| ours.iter().any(|it| functions(it) == functions(dump));
        let agrees = |dump: &Vec<String>| has(dump) || has(&dump[1..]);
        let exact = dumps.iter().filter(|it| ours.contains(*it)).count();
        assert!(dumps.iter().all(agrees) && exact > STOPS / 2, "{dumps:#?}\n{ours:#?}");
    }
}

fn py_spy_agrees_on_a_stopped_process(it: &Sandbox) {
    compare_with_py_spy(it, &OLDEST_AND_NEWEST);
}

fn py_spy_agrees_on_the_versions_between(it: &Sandbox) {
    compare_with_py_spy(it, &BETWEEN);
}

fn a_report_gives_functions_their_interpreters_time(it: &Sandbox) {
    need_root();
    let script = "import time\ndef busy():\n while time.process_time() < end:\n  \
                  for n in range(99999): n * n\nend = time.process_time() + 0.3\nbusy()";
    it.write("busy.py", script);
    it.record(&format!("{} -S busy.py", python("3.14")));
    for file in ["p.data", "p.pftrace"] {
        let report = |options| it.ok(&format!("./ringtap report {file} -n 1 {options}")).stdout;
        for (options, row) in [
            ("", "busy.py busy"),
            ("--lines", "busy.py:4 busy"),
            ("--show-runtime-frames --no-inline", "_PyEval_EvalFrameDefault"),
        ] {
            let report = report(options);
            assert!(report.contains(row), "{file} {options}: {report}");
        }
    }
}

fn a_web_service_has_the_hottest_functions_that_py_spy_finds(it: &Sandbox) {
    need_root();
    let service = format!("env OPENBLAS_NUM_THREADS=1 {} $W/python/service.py", python("-numpy"));
    // py-spy samples by the wall clock, and takes a thread that waits for a CPU for one that runs.
    // With real-time priority the server never does, not even when it has woken its client.
    let server = it.start(&format!("exec chrt --fifo 1 {service} serve"));
    it.wait_for("port");
    let _client = it.start(&format!("exec {service} ask"));
    wait_for_cpu_time(server.pid(), 500);
    let mut recorder = it.start_recording(&format!("-f 500 -p {}", server.pid()));
    let spy = "record --nonblocking --nolineno -r 200 -f raw -o spy.txt";
    let mut spy = it.start(&format!("exec {} {spy} -p {}", tool("py-spy").display(), server.pid()));
    wait_for_cpu_time(server.pid(), 5000);
    for job in [&mut spy, &mut recorder] {
        job.signal(Signal::SIGINT);
        job.wait().exits(0);
    }
    it.assert_whole(0.98);
    let profile = it.read(Reader::Simpleperf, "p.data");
    let complete = profile.samples.iter().filter(|it| it.has("serve") && it.has("_start"));
    assert!(complete.count() * 100 >= profile.samples.len() * 98);

    let shares = |leaves: Vec<&str>| {
        let mut shares = HashMap::<String, f64>::new();
        leaves
            .iter()
            .for_each(|&it| *shares.entry(it.to_owned()).or_default() += 1.0 / leaves.len() as f64);
        (shares, leaves.len() as f64)
    };
    let (ours, our_count) =
        shares(profile.samples.iter().filter_map(|it| functions(it).first().copied()).collect());
    let text = it.text("spy.txt");
    let leaves = text.lines().flat_map(|line| {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        let leaf = stack.rsplit(';').next().unwrap().split(" (").next().unwrap();
        std::iter::repeat_n(unqualified(leaf), count.parse().unwrap())
    });
    let (theirs, their_count) = shares(leaves.collect());
    for side in [&ours, &theirs] {
        let mut hottest: Vec<_> = side.iter().collect();
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        for (name, _) in &hottest[..10] {
            let [our, their] = [&ours, &theirs].map(|it| it.get(*name).copied().unwrap_or(0.0));
            let mean = (our + their) / 2.0;
            let error = (mean * (1.0 - mean) * (1.0 / our_count + 1.0 / their_count)).sqrt();
            assert_timing!(
                (our - their).abs() <= 4.0 * error,
                "{name}: {our}, and {their} in py-spy"
            );
        }
    }
}

fn the_call_graph_is_followed_on_arm64(it: &Sandbox) {
    it.install_for_guest("trixie", "python3.13", &["bin/python3.13"]);
    let include = format!("{}/usr/include", package("trixie", "libpython3.13-dev"));
    let headers =
        format!("-I{include}/python3.13 -I{include}/python3.13/internal -idirafter {include}");
    it.ok("mkdir python");
    it.build_for_guest("python/offsets", &headers);
    it.ok("cp $W/python/graph.py $W/python/waits.py .");
    it.in_guest(&format!(
        "export PYTHONHOME=/share/python3.13/usr; python/offsets >offsets.txt
         ./ringtap record -f 100 -o bpf.data -a python3.13 -S graph.py 6
         ./ringtap record -f 100 -o stops.data {STOPS} python3.13 -S graph.py 6
         python3.13 -S waits.py & until [ -e ready ]; do sleep 0.1; done
         ./ringtap record -o waits.data --trace-offcpu -p $! --duration 3; touch done; wait"
    ));
    assert_offsets(&it.text("offsets.txt"), 13);
    for file in ["bpf.data", "stops.data"] {
        assert_call_graph(&it.read(Reader::Simpleperf, file), 1, file);
    }
    let profile = it.read(Reader::Simpleperf, "waits.data");
    profile.assert_within(&["nap", "main", "<module>"]);
    assert!(profile.samples.iter().any(|it| it.has("wait_for_ever")));
}
