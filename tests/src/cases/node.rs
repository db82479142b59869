//! JavaScript's functions under Node, with no flags.

use std::collections::HashMap;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::permissions::need_paranoid_2;
use crate::harness::{
    Job, Mode, Profile, Reader, Sample, Sandbox, assert_timing, cases, missing, need_root, tool,
    wait_for_cpu_time, wait_until,
};

cases![
    the_oldest_and_the_newest_follow_the_call_graph,
    the_releases_between_follow_the_call_graph,
    the_call_graph_is_followed_on_arm64,
    its_own_perf_map_agrees,
    its_own_perf_map_agrees_in_the_releases_between,
    typescript_is_whole_and_agrees_with_its_own_profiler,
    an_ordinary_user_gets_the_names,
    a_later_program_in_a_container_may_embed_it,
    a_blocked_thread_has_its_functions_and_their_files,
    a_function_that_it_names_itself_appears_once,
    a_process_that_may_not_be_read_keeps_its_native_frames,
    an_unknown_release_keeps_its_native_frames,
];

/// Each function of `graph.js`, and those that it calls.
const CALLS: [(&str, &[&str]); 16] = [
    (
        "main",
        &["steady", "changing", "closures", "builtins", "runEven", "runOdd", "resumed", "isDone"],
    ),
    ("steady", &["small"]),
    ("small", &["tiny"]),
    ("changing", &["reads"]),
    ("closures", &["left", "right"]),
    ("left", &["callLeft"]),
    ("right", &["callRight"]),
    ("callLeft", &["leftClosure"]),
    ("callRight", &["rightClosure"]),
    ("leftClosure", &["leftLeaf"]),
    ("rightClosure", &["rightLeaf"]),
    ("builtins", &["sorted", "größe"]),
    ("sorted", &["(anonymous graph.js:35:22)"]),
    ("runEven", &["make", "evenMade"]),
    ("runOdd", &["make", "oddMade"]),
    ("resumed", &["afterAwait"]),
];
const JAVASCRIPT: &str = "[javascript]";
const UNRESOLVED: &str = "(unresolved function)";

fn cached(path: &str) -> PathBuf {
    let path = std::env::var_os("RINGTAP_CACHE").map(|it| PathBuf::from(it).join(path));
    path.filter(|it| it.exists()).unwrap_or_else(|| missing("a release of Node, or TypeScript"))
}

/// The command for one release, which inlines nothing.
pub fn node(release: u32) -> String {
    let maglev = if release >= 22 { "--no-maglev-inlining" } else { "" };
    format!("{} --no-turbo-inlining {maglev}", cached(&format!("node{release}/bin/node")).display())
}

fn callees(function: &str) -> &'static [&'static str] {
    CALLS.iter().find(|it| it.0 == function).map_or(&[], |it| it.1)
}

fn is_in_graph(function: &str) -> bool {
    function == "main" || CALLS.iter().any(|it| it.1.contains(&function))
}

fn leads_to(caller: &str, callee: &str) -> bool {
    callees(caller).iter().any(|&it| it == callee || leads_to(it, callee))
}

/// The frames of `graph.js`, and those that may be, outermost first. C's `main` is not among them.
fn program_frames(sample: &Sample) -> Vec<&str> {
    let frames = sample.user.iter().zip(&sample.files).rev();
    let frames = frames.filter_map(|(name, file)| match &file[..] {
        JAVASCRIPT if is_in_graph(name) => Some(&name[..]),
        _ => (name == UNRESOLVED || file.ends_with(".map")).then_some(UNRESOLVED),
    });
    frames.collect()
}

/// Checks the last recording of `graph.js`. Unless it `inlines`, no function may be left out.
#[track_caller]
fn assert_call_graph(it: &Sandbox, inlines: bool) -> Profile {
    let profile = it.read(Reader::Simpleperf, "p.data");
    let stacks = profile.samples.iter().map(program_frames);
    let stacks: Vec<_> = stacks.filter(|stack| stack.iter().any(|&it| it != UNRESOLVED)).collect();
    profile.assert_enough(stacks.len(), 50, "graph.js");
    let is_impossible = |stack: &&Vec<&str>| {
        let named: Vec<_> = stack.iter().filter(|&&it| it != UNRESOLVED).collect();
        let is_call = |it: &[&str]| it.contains(&UNRESOLVED) || callees(it[0]).contains(&it[1]);
        !named.windows(2).all(|it| leads_to(it[0], it[1]))
            || !inlines && !stack.windows(2).all(is_call)
    };
    let impossible: Vec<_> = stacks.iter().filter(is_impossible).collect();
    assert!(impossible.len() <= stacks.len().div_ceil(1000), "of {}: {impossible:?}", stacks.len());

    // After its `await`, a function has no callers.
    let has_root = |stack: &&Vec<&str>| stack.contains(&"main") || stack[0] == "resumed";
    let rooted = stacks.iter().filter(has_root).count();
    assert_timing!(rooted * 100 >= stacks.len() * 95, "{rooted} of {} reach main", stacks.len());
    it.assert_whole(0.97);
    profile
}

/// Starts `graph.js` with `command`, and waits until it runs.
fn start_graph(it: &Sandbox, command: &str, arguments: &str) -> Job {
    it.ok("rm -f ready");
    let job = it.start(&format!("exec {command} $W/graph.js 600000 {arguments}"));
    it.wait_for("ready");
    job
}

fn record_for(it: &Sandbox, job: &Job, ms: u64) {
    let mut recorder = it.start_recording(&format!("-f 499 -p {}", job.pid()));
    wait_for_cpu_time(job.pid(), ms);
    recorder.signal(Signal::SIGINT);
    assert!(!recorder.wait().exits(0).stderr.contains("V8"));
}

fn follows_the_call_graph(it: &Sandbox, release: u32) {
    it.record(&format!("-f 499 {} $W/graph.js 2500", node(release)));
    assert_call_graph(it, false);

    record_for(it, &start_graph(it, &node(release), "worker"), 3000);
    let profile = assert_call_graph(it, false);
    let mut threads: Vec<_> =
        profile.samples.iter().filter(|it| it.has("steady")).map(|it| it.tid).collect();
    threads.sort_unstable();
    threads.dedup();
    assert_eq!(threads.len(), 2);
    for function in
        ["tiny", "leftClosure", "rightLeaf", CALLS[12].1[0], "größe", "(regular expression)"]
    {
        assert!(profile.weight_of(function) > 0.0, "{function} in Node {release}");
    }
    for function in ["reads", "evenMade", "oddMade", "afterAwait"] {
        assert_timing!(profile.weight_of(function) > 0.0, "{function} in Node {release}");
    }
}

fn the_oldest_and_the_newest_follow_the_call_graph(it: &Sandbox) {
    [18, 24].into_iter().for_each(|release| follows_the_call_graph(it, release));
}

fn the_releases_between_follow_the_call_graph(it: &Sandbox) {
    [20, 22].into_iter().for_each(|release| follows_the_call_graph(it, release));
}

fn the_call_graph_is_followed_on_arm64(it: &Sandbox) {
    it.install_for_guest("trixie", "nodejs", &["bin/node"]);
    it.ok("cp $W/graph.js .");
    // Debian's Node opens these modules when it starts, and the guest has no /usr/share.
    it.in_guest(
        "for module in cjs-module-lexer/lexer cjs-module-lexer/dist/lexer undici/undici-fetch \
             acorn/dist/acorn acorn-walk/dist/walk minimatch/dist/cjs/index.bundle; do
           mkdir -p /usr/share/nodejs/${module%/*}; echo >/usr/share/nodejs/$module.js
         done
         node --no-turbo-inlining graph.js 600000 &
         until [ -e ready ]; do sleep 1; kill -0 $!; done
         ./ringtap record -f 100 -p $! --duration 15 -o p.data --stats stats.json; kill $!",
    );
    assert!(assert_call_graph(it, false).weight_of("tiny") > 0.0);
}

/// The process is stopped again and again. perf and ringtap both sample it at each of those moments.
fn perf_map_agrees(it: &Sandbox, release: u32) {
    need_root();
    let job = start_graph(it, &format!("{} --perf-basic-prof", node(release)), "");
    let pid = job.pid();
    it.ok(&format!("mv /tmp/perf-{pid}.map hidden.map"));
    wait_for_cpu_time(pid, 300);
    let events = format!("-e context-switches -c 1 -t {pid}");
    let mut recorder = it.start_recording(&events);
    let stops = format!(
        "for _ in $(seq 100); do kill -STOP {pid}; sleep 0.01; kill -CONT {pid}; sleep 0.01; done"
    );
    it.perf(&format!("record -q -N -k 1 -g {events} -o oracle.data -- sh -c '{stops}'"));
    recorder.signal(Signal::SIGINT);
    recorder.wait().exits(0);
    drop(job);

    // A line is like `7fd66b009340 e0 JS:^small /graph.js:10:15`. An address may be used again.
    let map = it.text("hidden.map");
    let entries = map.lines().filter_map(|line| {
        let mut fields = line.splitn(3, ' ');
        let [start, size] =
            [(); 2].map(|()| u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok());
        let name = fields.next()?.split_once(':')?.1.trim_start_matches(['^', '+', '*', '\'']);
        Some((start?..start? + size?, name.split(' ').next()?))
    });
    let entries: Vec<_> = entries.filter(|it| !it.1.starts_with('~')).collect();
    let profile = it.read(Reader::Simpleperf, "p.data");
    let mut compared = 0;
    for block in it.perf("script -F time,ip -i oracle.data").split_terminator("\n\n") {
        let mut words = block.split_whitespace();
        let time: f64 = words.next().unwrap().trim_end_matches(':').parse().unwrap();
        let distance = |it: &&Sample| ((it.time - time).abs() * 1e6) as u64;
        let Some(sample) =
            profile.samples.iter().min_by_key(distance).filter(|it| distance(it) < 50)
        else {
            continue;
        };
        // The map lacks interpreted functions, and frame pointers skip the caller of a prologue.
        let mut ours = program_frames(sample).into_iter().rev();
        for address in words.map(|it| u64::from_str_radix(it, 16).unwrap()) {
            let names: Vec<_> =
                entries.iter().filter(|it| it.0.contains(&address)).map(|it| it.1).collect();
            if !names.is_empty() && names.iter().all(|it| is_in_graph(it)) && sample.has("_start") {
                let found = ours.find(|it| names.contains(it) || *it == UNRESOLVED);
                assert!(found.is_some(), "{names:?} is not in {:?}", sample.user);
                compared += usize::from(found != Some(UNRESOLVED));
            }
        }
    }
    profile.assert_enough(compared, 50, "frames that the map names");
}

fn its_own_perf_map_agrees(it: &Sandbox) {
    [18, 24].into_iter().for_each(|release| perf_map_agrees(it, release));
}

fn its_own_perf_map_agrees_in_the_releases_between(it: &Sandbox) {
    [20, 22].into_iter().for_each(|release| perf_map_agrees(it, release));
}

/// Each function's share of the samples in the compiler's own functions, by V8's profiler.
fn shares_in_cpuprofile(profile: &Value) -> (HashMap<String, f64>, f64) {
    let mut counts = HashMap::new();
    let nodes = profile["nodes"].as_array().unwrap();
    let by_id: HashMap<_, _> =
        nodes.iter().map(|it| (it["id"].as_u64(), &it["callFrame"])).collect();
    for id in profile["samples"].as_array().unwrap() {
        let frame = by_id[&id.as_u64()];
        let name = match frame["functionName"].as_str().unwrap() {
            _ if !frame["url"].as_str().unwrap().ends_with("/tsc.js") => continue,
            "" => {
                let [line, column] =
                    ["lineNumber", "columnNumber"].map(|it| frame[it].as_i64().unwrap() + 1);
                format!("(anonymous tsc.js:{line}:{column})")
            }
            name => name.to_owned(),
        };
        *counts.entry(name).or_default() += 1.0;
    }
    shares(counts)
}

/// With the total.
fn shares(mut counts: HashMap<String, f64>) -> (HashMap<String, f64>, f64) {
    let total: f64 = counts.values().sum();
    counts.values_mut().for_each(|it| *it /= total);
    (counts, total)
}

fn typescript_is_whole_and_agrees_with_its_own_profiler(it: &Sandbox) {
    let library = cached("typescript/node_modules/typescript/lib");
    let compile =
        format!("{0}/tsc.js --noEmit --lib esnext,dom {0}/typescript.d.ts", library.display());
    for release in [18, 24] {
        it.record(&format!("-f 499 {} --cpu-prof --cpu-prof-name=p.json {compile}", node(release)));
        it.assert_whole(0.98);
        let (theirs, their_total) =
            shares_in_cpuprofile(&serde_json::from_str(&it.text("p.json")).unwrap());
        let mut counts = HashMap::new();
        for sample in it.read(Reader::Simpleperf, "p.data").samples {
            // V8 gives the collector's time to no function.
            let is_collecting = sample.user.iter().any(|it| it.contains("Heap::CollectGarbage"));
            let leaf = sample.user.iter().zip(&sample.files).find(|it| it.1 == JAVASCRIPT);
            if let Some((leaf, _)) =
                leaf.filter(|_| sample.has("executeCommandLine") && !is_collecting)
            {
                *counts.entry(leaf.clone()).or_default() += 1.0;
            }
        }
        counts.remove("(regular expression)");
        let (ours, our_total) = shares(counts);
        let mut hottest: Vec<_> = theirs.iter().collect();
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        for (name, &expected) in hottest.into_iter().take(10) {
            let found = ours.get(name).copied().unwrap_or(0.0);
            let error = (expected * (1.0 / their_total + 1.0 / our_total)).sqrt();
            // V8 samples by the wall clock.
            assert_timing!(
                (found - expected).abs() <= 4.0 * error,
                "{name} in Node {release}: {found}, and not {expected}"
            );
        }
    }
}

fn an_ordinary_user_gets_the_names(it: &Sandbox) {
    need_paranoid_2();
    let node = tool("node");
    it.ok(&format!(
        "cp $W/graph.js .
         $USER_RUN ./ringtap record -f 499 -o p.data --stats stats.json {} graph.js 2000",
        node.display()
    ));
    assert_call_graph(it, true);
}

fn a_later_program_in_a_container_may_embed_it(it: &Sandbox) {
    need_root();
    it.build("embeds_node");
    let library = cached("node24/lib").join("libnode.so.*");
    let container = "unshare --mount --pid --fork --mount-proc --kill-child";
    let line = format!("{container} ./embeds_node {} $W/graph.js 2000", library.display());
    it.record_as(Mode::Attached, "-f 499", &line);
    assert_call_graph(it, true);
}

fn a_blocked_thread_has_its_functions_and_their_files(it: &Sandbox) {
    need_root();
    for release in [18, 24] {
        it.ok("rm -f ready");
        let job = it.start(&format!("exec {} $W/waits.mjs", node(release)));
        it.wait_for("ready");
        wait_until("Node to block", || job.proc("wchan").contains("futex"));
        it.record(&format!("--trace-offcpu --duration 0.3 -p {}", job.pid()));
        let profile = it.read(Reader::Simpleperf, "p.data");
        let frames =
            ["waits", "(anonymous waits.mjs:4:40)", "run", "(anonymous waits.mjs:1:1)", "_start"];
        let has_frames = |sample: &Sample| {
            let mut names = sample.user.iter();
            frames.iter().all(|frame| names.any(|it| it == frame))
        };
        assert!(profile.samples.iter().any(has_frames), "{profile:?}");
        let files = it.ok("./ringtap convert p.data -o p.pb.gz; gunzip <p.pb.gz").stdout;
        assert!(files.contains("/workloads/waits.mjs") && !files.contains("file://"));
    }
}

fn a_function_that_it_names_itself_appears_once(it: &Sandbox) {
    for options in ["", "--interpreted-frames-native-stack"] {
        let job = start_graph(it, &format!("{} --perf-basic-prof {options}", node(24)), "");
        record_for(it, &job, 500);
        it.ok(&format!("rm /tmp/perf-{}.map", job.pid()));
        let profile = it.read(Reader::Simpleperf, "p.data");
        for sample in profile.assert_within(&["builtins"]) {
            let frames =
                sample.user.iter().filter(|it| *it == "builtins" || it.contains("builtins /"));
            assert!(frames.count() <= 1, "{sample:?}");
        }
        assert!(profile.samples.iter().flat_map(|it| &it.user).any(|it| it.starts_with("JS:")));
    }
}

/// Returns what ringtap has said.
fn assert_only_native_frames(it: &Sandbox, prefix: &str, node: &str) -> String {
    let line = format!(
        "{prefix} ./ringtap record -f 499 -o p.data --stats stats.json {node} $W/jit.js 1500"
    );
    let said = it.ok(&line).stderr;
    assert_eq!(said.matches("has no V8 frames, because").count(), 1, "{said}");
    it.assert_whole(0.95);
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert!(profile.weight_of("Builtins_JSEntry") > 0.0 && profile.weight_of("hotOuter") == 0.0);
    said
}

fn a_process_that_may_not_be_read_keeps_its_native_frames(it: &Sandbox) {
    it.compile("gcc", "-DCALL=SYS_process_vm_readv $W/forbid.c -o forbid");
    assert!(
        assert_only_native_frames(it, "./forbid", &node(24)).contains("may not read its memory")
    );
}

fn an_unknown_release_keeps_its_native_frames(it: &Sandbox) {
    let said = assert_only_native_frames(it, "", &node(16));
    assert!(said.contains("version 9.4") && said.contains("--perf-prof"), "{said}");
    let run = it.record(&format!("-f 499 {} --perf-prof $W/jit.js 1500", node(16)));
    assert!(!run.stderr.contains("V8"), "{run:?}");
    it.read(Reader::Simpleperf, "p.data").assert_within(&["*hotLeaf"]);
}
