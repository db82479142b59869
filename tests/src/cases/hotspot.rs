//! Java on HotSpot, with no flags: against a known call graph, `jhsdb`, `jstack` and JFR.

use std::collections::HashMap;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{
    Job, Profile, Reader, Sample, Sandbox, assert_timing, cases, missing, need_root, package,
    repository, tool, wait_for_cpu_time,
};

cases![
    the_oldest_and_the_newest_release_follow_the_call_graph,
    the_releases_between_follow_the_call_graph,
    each_compiler_and_collector_follows_the_call_graph,
    arm64_follows_the_call_graph,
    jhsdb_agrees_on_methods_and_lines,
    jstack_agrees_in_each_release,
    an_ordinary_user_attaches_to_an_embedded_jvm,
    a_container_has_its_time_off_the_cpu,
    deep_stacks_are_copied_or_joined,
    a_perf_map_changes_no_name,
    a_jvm_that_may_not_be_read_has_native_frames_and_a_note,
    an_unknown_release_has_native_frames_and_a_note;
    alone:
    unloaded_classes_do_not_lend_their_names,
    javac_is_complete_and_agrees_with_jfr,
];

/// The home of a release that `need_jdk` has installed.
fn jdk(release: u32) -> String {
    let cache = PathBuf::from(std::env::var_os("RINGTAP_CACHE").unwrap_or_default());
    let home = cache.join(format!("jdk{release}"));
    let home = [home.join("lib/jvm"), home].into_iter().find(|it| it.join("bin/java").exists());
    home.unwrap_or_else(|| missing(&format!("OpenJDK {release}"))).display().to_string()
}

fn build(it: &Sandbox, compiler: &str) {
    let home = jdk(11);
    it.ok(&format!("{home}/bin/javac -J-XX:TieredStopAtLevel=1 -d . $W/java/Calls.java"));
    it.compile(
        compiler,
        &format!("{} -shared -fPIC $W/java/calls.c -o libcalls.so", includes(&home)),
    );
}

fn includes(home: &str) -> String {
    format!("-I{home}/include -I{home}/include/linux")
}

fn source() -> String {
    std::fs::read_to_string(repository().join("tests/workloads/java/Calls.java")).unwrap()
}

/// The method that a line of the workload declares, and what it says of its callers.
fn declared(line: &str) -> Option<(&str, &str)> {
    let main = line.contains("void main(").then_some((line, ""));
    let (code, callers) = line.split_once("// called by ").or(main)?;
    Some((code.split_once('(')?.0.rsplit(' ').next()?, callers))
}

/// Whether the workload's own frames in a stack are in an order that its source allows. A method
/// that has no name may stand for any.
fn is_possible(source: &str, sample: &Sample) -> bool {
    let is_unnamed = |it: &str| it == "Interpreter" || it.starts_with("perf-") || it == "[unknown]";
    let is_own = |it: &str| it.starts_with("Calls") && !it.ends_with("init>");
    let frames: Vec<_> = sample.user.iter().filter(|it| is_own(it) || is_unnamed(it)).collect();
    let has = |parts: [&str; 2]| frames.iter().any(|it| parts.iter().any(|part| it.contains(part)));
    let is_call = |callee: &str, caller: &str| {
        let declarations = source.lines().filter_map(declared);
        let mut callers = declarations
            .filter(|it| callee.rsplit('.').next() == Some(it.0))
            .flat_map(|it| it.1.split_whitespace());
        callers.any(|it| caller.strip_suffix(it).is_some_and(|rest| rest.ends_with(['.', '$'])))
    };
    let has_no_caller =
        sample.user.len() == 1 && sample.files.last().is_some_and(|it| it == "[java]");
    !(has_no_caller && sample.user[0].contains('.')
        || has(["Even", ".even"]) && has(["Odds", ".odd"]))
        && frames
            .windows(2)
            .all(|it| is_unnamed(it[0]) || is_unnamed(it[1]) || is_call(it[0], it[1]))
}

/// The samples of the main thread, from the first that is in `main` to the last.
fn while_in_main(profile: &Profile) -> Vec<&Sample> {
    let is_in_main = |it: &&Sample| it.has("Calls.main");
    let tid = profile.assert_within(&["Calls.main"])[0].tid;
    let samples: Vec<_> = profile.samples.iter().filter(|it| it.tid == tid).collect();
    let (first, last) = (samples.iter().position(is_in_main), samples.iter().rposition(is_in_main));
    samples[first.unwrap()..=last.unwrap()].to_vec()
}

#[track_caller]
fn assert_possible(samples: &[&Sample], what: &str) {
    let source = source();
    let impossible: Vec<_> = samples.iter().filter(|it| !is_possible(&source, it)).collect();
    assert!(
        impossible.len() <= samples.len() / 1000,
        "{what}: of {}, {impossible:?}",
        samples.len()
    );
}

#[track_caller]
fn assert_call_graph(profile: &Profile, what: &str) {
    let samples = while_in_main(profile);
    assert_possible(&samples, what);
    let cut: Vec<_> = samples.iter().filter(|it| !it.has("Calls.main")).collect();
    assert!(cut.len() <= samples.len() / 100, "{what}: of {}, {cut:?}", samples.len());
}

/// The name, file and line of each Java frame in `p.data`.
fn lines(it: &Sandbox) -> Vec<(String, String, usize)> {
    let report = it.ok("./ringtap report p.data --lines --json").stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let rows = report["rows"].as_array().unwrap().iter().filter(|it| it["library"] == "[java]");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    rows.map(|it| (text(&it["name"]), text(&it["file"]), it["line"].as_u64().unwrap_or(0) as usize))
        .collect()
}

/// The JVM is a later child of the command.
fn follows_the_call_graph(it: &Sandbox, release: u32, flags: &str) {
    let what = format!("{release} {flags}");
    // A method that is inlined into the innermost frame is not shown.
    let apart = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,java.util.HashMap::putVal";
    let java = format!("{}/bin/java -Xmn8m {apart} {flags}", jdk(release));
    it.record(&format!("sh -c '{java} Calls mixed 2000; true'"));
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert_call_graph(&profile, &what);
    profile.assert_within(&["Calls.inward", "Java_Calls_outward", "Calls.outward"]);
    profile.assert_within(&["native_leaf", "Java_Calls_outward"]);
    assert_timing!(profile.samples.iter().any(|it| it.has("java.util.HashMap.put")), "{what}");

    for (option, caller) in [("", "jni_CallStatic"), ("--show-runtime-frames", "call_stub")] {
        let report = it.ok(&format!("./ringtap report p.data --callers Calls.inward {option}"));
        assert!(report.stdout.contains(&format!("called by {caller}")), "{}", report.stdout);
    }

    let (source, lines) = (source(), lines(it));
    let own: Vec<_> = lines.iter().filter(|it| it.0.starts_with("Calls.") && it.2 > 0).collect();
    assert!(own.len() >= 8, "{what}: {lines:?}");
    for (name, file, line) in own.into_iter().filter(|it| !it.0.ends_with("init>")) {
        let method = source.lines().take(*line).filter_map(declared).last().unwrap().0;
        assert_eq!((name, &**file), (&format!("Calls.{method}"), "Calls.java"), "{what}: {line}");
    }
}

fn the_oldest_and_the_newest_release_follow_the_call_graph(it: &Sandbox) {
    build(it, "gcc");
    [11, 25].into_iter().for_each(|release| follows_the_call_graph(it, release, ""));
}

fn the_releases_between_follow_the_call_graph(it: &Sandbox) {
    build(it, "gcc");
    [17, 21, 23].into_iter().for_each(|release| follows_the_call_graph(it, release, ""));
}

fn each_compiler_and_collector_follows_the_call_graph(it: &Sandbox) {
    build(it, "gcc");
    for flags in [
        "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "-XX:-TieredCompilation -XX:-Inline -XX:+UseParallelGC",
        "-XX:+UseZGC -XX:+PreserveFramePointer",
        // Interpreted and compiled methods call each other all the time.
        "-XX:CompileCommand=quiet -XX:CompileCommand=exclude,Calls::middle -XX:CompileCommand=exclude,*::area",
    ] {
        follows_the_call_graph(it, 25, flags);
    }
}

fn unloaded_classes_do_not_lend_their_names(it: &Sandbox) {
    build(it, "gcc");
    it.record(&format!("{}/bin/java -Xlog:class+unload:unloaded Calls unload 3000", jdk(25)));
    assert!(it.text("unloaded").contains("Calls$Even"));
    let profile = it.read(Reader::Simpleperf, "p.data");
    let samples = while_in_main(&profile);
    assert_possible(&samples, "unloading");
    // Code that is freed before it has been read leads to no caller.
    let cut = samples.iter().filter(|it| !it.has("Calls.main")).count();
    assert_timing!(cut <= samples.len() / 100, "{cut} of {}", samples.len());
    profile.assert_within(&["Even.spinEven"]);
    profile.assert_within(&["Odds.spinOdds"]);
}

fn arm64_follows_the_call_graph(it: &Sandbox) {
    build(it, "aarch64-linux-gnu-gcc");
    it.ok(&format!("cp -a {} jre", package("trixie", "openjdk-21-jre-headless")));
    it.in_guest(
        "ln -s /share/jre/usr/lib/jvm /usr/lib; ln -s /share/jre/etc/java-21-openjdk /etc
         export LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu:/share/jre/usr/lib/aarch64-linux-gnu
         ./ringtap record -a -f 200 -o p.data --stats stats.json \
           /usr/lib/jvm/java-21-openjdk-arm64/bin/java -Xmn8m Calls mixed 15000",
    );
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert_call_graph(&profile, "arm64");
    profile.assert_within(&["Calls.inward", "Java_Calls_outward", "Calls.outward"]);
}

/// Records a JVM that has come to stay in one native method. By then, some of its frames are
/// compiled and inlined, and `main` may still be interpreted.
fn record_held(it: &Sandbox, home: &str) -> Job {
    it.ok("rm -f holding");
    let java = it.start(&format!("exec {home}/bin/java Calls hold 100000"));
    it.wait_for("holding");
    it.record_running(&format!("-p {}", java.pid()), &[java.pid()]);
    java
}

/// In the `dump`, each frame's method comes after `prefix`, and its line after `line_prefix`.
fn assert_same_frames(it: &Sandbox, dump: &str, prefix: &str, line_prefix: &str) {
    let expected = dump.lines().filter_map(|line| {
        let (name, rest) = line.strip_prefix(prefix)?.strip_prefix("Calls.")?.split_once('(')?;
        let number = rest.split_once(line_prefix).map_or("0", |it| it.1);
        let number = number.split([' ', ',', ')']).next()?.parse().unwrap();
        Some((format!("Calls.{name}"), "Calls.java".to_owned(), number))
    });
    let mut expected: Vec<_> = expected.collect();
    assert_eq!(expected.len(), 6, "{dump}");
    for profile in it.both_formats() {
        for sample in profile.in_leaf("native_leaf") {
            let found = sample.user.iter().filter(|it| it.starts_with("Calls."));
            assert!(found.eq(expected.iter().map(|it| &it.0)), "{sample:?}\n{dump}");
        }
    }
    let mut found: Vec<_> = lines(it).into_iter().filter(|it| it.0.starts_with("Calls.")).collect();
    [&mut found, &mut expected].into_iter().for_each(|it| it.sort());
    assert_eq!(found, expected, "{dump}");
}

/// conda-forge's builds lack a symbol that `jhsdb` needs.
fn jhsdb_agrees_on_methods_and_lines(it: &Sandbox) {
    need_root();
    build(it, "gcc");
    let home = system_jdk();
    let java = record_held(it, &home);
    java.signal(Signal::SIGSTOP);
    let dump = it.ok(&format!("{home}/bin/jhsdb jstack --pid {}", java.pid())).stdout;
    assert_same_frames(it, &dump, " - ", "line=");
}

fn jstack_agrees_in_each_release(it: &Sandbox) {
    need_root();
    build(it, "gcc");
    for home in [11, 17, 21, 23, 25].map(jdk) {
        let java = record_held(it, &home);
        let dump = it.ok(&format!("{home}/bin/jstack {0} && rm /tmp/.java_pid{0}", java.pid()));
        assert_same_frames(it, &dump.stdout, "\tat ", ".java:");
    }
}

/// Any user may read the system's JDK.
fn system_jdk() -> String {
    let javac = tool("javac").canonicalize().unwrap();
    javac.ancestors().nth(2).unwrap().display().to_string()
}

fn an_ordinary_user_attaches_to_an_embedded_jvm(it: &Sandbox) {
    super::permissions::need_paranoid_2();
    build(it, "gcc");
    let (home, server) = (system_jdk(), "lib/server");
    let library = format!("-L{home}/{server} -Wl,-rpath,{home}/{server} -ljvm");
    it.compile("gcc", &format!("{} $W/java/embedder.c -o embedder {library}", includes(&home)));
    // Under Yama, only an ancestor may read a process.
    let mut job = it.start(
        "exec $USER_RUN sh -c './embedder mixed 100000 & until [ -e ready ]; do sleep 0.05; done
           echo $! >pid; mv pid started; exec ./ringtap record -o p.data -p $!'",
    );
    it.wait_for("started");
    it.wait_for("p.data.partial");
    wait_for_cpu_time(it.text("started").trim().parse().unwrap(), 800);
    job.signal(Signal::SIGINT);
    job.wait().exits(0);
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert_call_graph(&profile, "embedded");
    profile.assert_within(&["Calls.main", "run_java", "main", "_start"]);
}

fn a_container_has_its_time_off_the_cpu(it: &Sandbox) {
    need_root();
    build(it, "gcc");
    // The JDK is at a path that only the container has.
    let inside = format!("mount --rbind {}/../.. box; box/bin/java Calls rest 100000", jdk(25));
    let job = it.start(&format!(
        "mkdir box; exec unshare --mount --pid --fork --mount-proc --kill-child sh -ec '{inside}'"
    ));
    it.wait_for("ready");
    let pid = it.ok(&format!("pgrep -g {} -x java", job.pid())).stdout;
    it.mark_counts_as_timing();
    it.record(&format!("--trace-offcpu --duration 1 -p {}", pid.trim()));
    let profile = it.read(Reader::Simpleperf, "p.data");
    profile.assert_within(&["java.lang.Thread.sleep", "Calls.rest", "Calls.main", "JavaMain"]);
    // This one was asleep before the recording began.
    let waiting = "java.lang.ref.Reference$ReferenceHandler.run";
    assert!(profile.samples.iter().any(|it| it.has(waiting)), "{:?}", profile.threads());
}

fn deep_stacks_are_copied_or_joined(it: &Sandbox) {
    build(it, "gcc");
    // The callers differ only in the methods of their interpreted frames.
    let flags = "-XX:CompileCommand=quiet -XX:CompileCommand=exclude,Calls::{first,second}";
    for options in ["", "--no-deep-copy"] {
        it.record(&format!("-f 100 {options} {}/bin/java {flags} Calls deep 2000", jdk(25)));
        let profile = it.read(Reader::Simpleperf, "p.data");
        let samples = while_in_main(&profile);
        assert_possible(&samples, options);
        let depth = |it: &Sample| it.user.iter().filter(|it| *it == "Calls.recurse").count();
        let deepest = samples.iter().filter(|it| it.has("Calls.main")).map(|it| depth(it)).max();
        assert_eq!(deepest, Some(3001), "{options}: {}", it.stats());
        assert!(options.is_empty() || it.stat("/stacks/joined") > 0, "{}", it.stats());
        let complete = samples.iter().filter(|it| it.has("Calls.main")).count();
        assert_timing!(complete * 10 >= samples.len() * 7, "{options}: {}", it.stats());
        profile.assert_within(&["Calls.first", "Calls.main"]);
        profile.assert_within(&["Calls.second", "Calls.main"]);
    }
}

fn a_perf_map_changes_no_name(it: &Sandbox) {
    build(it, "gcc");
    let home = jdk(25);
    let java = it.start(&format!("exec {home}/bin/java Calls hold 100000"));
    let pid = java.pid();
    it.wait_for("holding");
    it.ok(&format!("{home}/bin/jcmd {pid} Compiler.perfmap"));
    it.record_running(&format!("-p {pid}"), &[pid]);
    it.ok(&format!("rm /tmp/perf-{pid}.map /tmp/.java_pid{pid}"));
    let profile = it.read(Reader::Simpleperf, "p.data");
    for sample in profile.in_leaf("native_leaf") {
        let found = sample.user.iter().filter(|it| it.contains("Calls."));
        let expected = ["hold", "inner", "middle", "outer", "round", "main"];
        assert!(found.cloned().eq(expected.map(|it| format!("Calls.{it}"))), "{sample:?}");
    }
}

#[track_caller]
fn assert_only_native(it: &Sandbox, stderr: &str, cause: &str) {
    let notes: Vec<_> = stderr.lines().filter(|it| it.contains("no HotSpot frames")).collect();
    assert!(matches!(notes[..], [note] if note.contains(cause)), "{stderr}");
    let profile = it.read(Reader::Simpleperf, "p.data");
    assert!(profile.samples.iter().any(|it| it.has("JavaMain")));
    assert!(profile.samples.iter().flat_map(|it| &it.files).all(|it| !it.contains("[java]")));
    assert!(stderr.contains("-XX:+PreserveFramePointer"), "{stderr}");
}

fn a_jvm_that_may_not_be_read_has_native_frames_and_a_note(it: &Sandbox) {
    build(it, "gcc");
    it.compile("gcc", "-DCALL=SYS_process_vm_readv $W/forbid.c -o forbid");
    let run =
        it.ok(&format!("./forbid ./ringtap record -o p.data {}/bin/java Calls mixed 500", jdk(25)));
    assert_only_native(it, &run.stderr, "may not read its memory");
}

fn an_unknown_release_has_native_frames_and_a_note(it: &Sandbox) {
    it.ok(&format!("{}/bin/javac -d . $W/Hot.java", jdk(8)));
    let run = it.record(&format!("{}/bin/java Hot", jdk(8)));
    assert_only_native(it, &run.stderr, "OpenJDK 11 to 25");
}

/// The share of each of the `leaves`, and how many they are.
fn shares(leaves: impl Iterator<Item = String>) -> (HashMap<String, f64>, f64) {
    let mut counts = HashMap::<_, f64>::new();
    leaves.for_each(|leaf| *counts.entry(leaf).or_default() += 1.0);
    let total: f64 = counts.values().sum();
    counts.values_mut().for_each(|count| *count /= total);
    (counts, total)
}

fn javac_is_complete_and_agrees_with_jfr(it: &Sandbox) {
    let home = jdk(21);
    it.ok(&format!("{home}/bin/jar xf {home}/lib/src.zip java.base/java/util"));
    let recording = "-XX:StartFlightRecording=filename=run.jfr,settings=none,+jdk.ExecutionSample#enabled=true,+jdk.ExecutionSample#period=2ms";
    // Without this, JFR never sees a method that has no safepoint.
    let exact = "-J-XX:+UnlockDiagnosticVMOptions -J-XX:+DebugNonSafepoints";
    it.record(&format!(
        "-f 500 {home}/bin/javac -J-XX:-Inline {exact} '-J{recording}' -nowarn -proc:none -implicit:none \
           --patch-module java.base=java.base -d classes java.base/java/util/*.java"
    ));
    assert!(it.stat("/stacks/cut") * 50 <= it.stat("/samples"), "{}", it.stats());

    // JFR samples only threads that run Java code, and skips those in stubs.
    let profile = it.read(Reader::Simpleperf, "p.data");
    let in_java = profile.samples.iter().filter(|it| {
        it.kernel.is_empty()
            && it.files.first().is_some_and(|it| it == "[java]")
            && it.user[0].contains('.')
    });
    let (ours, our_total) = shares(in_java.map(|it| it.user[0].clone()));
    let print = "print --events jdk.ExecutionSample --stack-depth 1 --json run.jfr";
    let events: Value =
        serde_json::from_str(&it.ok(&format!("{home}/bin/jfr {print}")).stdout).unwrap();
    let leaves = events["recording"]["events"].as_array().unwrap().iter().filter_map(|event| {
        let method = &event["values"]["stackTrace"]["frames"][0]["method"];
        Some(format!(
            "{}.{}",
            method["type"]["name"].as_str()?.replace('/', "."),
            method["name"].as_str()?
        ))
    });
    let (theirs, their_total) = shares(leaves);
    assert!(our_total > 500.0 && their_total > 500.0, "{our_total} and {their_total}");
    for ranking in [&ours, &theirs] {
        let mut hottest: Vec<_> = ranking.iter().collect();
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        for (name, _) in &hottest[..10] {
            let [our, their] = [&ours, &theirs].map(|it| it.get(*name).copied().unwrap_or(0.0));
            let error = (our.max(their) * (1.0 / our_total + 1.0 / their_total)).sqrt();
            assert!((our - their).abs() <= 4.0 * error, "{name}: {our}, and in JFR {their}");
        }
    }
}
