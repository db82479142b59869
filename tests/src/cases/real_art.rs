//! Java on a real ART, whose calls are known from the source; and other real code of Android's.

use std::collections::BTreeSet;

use crate::harness::{ArtMode, Profile, Reader, Sample, Sandbox, assert_timing, cases, tool};

cases![
    the_interpreter_follows_the_call_graph,
    nterp_follows_the_call_graph,
    the_jit_follows_the_call_graph,
    ahead_of_time_code_follows_the_call_graph,
    the_jit_follows_the_call_graph_on_arm64,
    the_interpreters_follow_the_call_graph_on_32_bit_arm,
    the_compilers_follow_the_call_graph_on_32_bit_arm,
    thunks_lead_to_their_callers,
    no_sample_has_the_name_of_a_freed_method,
    bionics_memmove_leads_to_its_caller,
    any_stored_member_of_a_zip_file_can_be_code;
    alone:
    deep_interpreted_stacks_are_joined,
    deep_compiled_stacks_are_joined,
    the_handler_of_sigsegv_is_joined_to_the_method_that_faulted,
];

const APP: &str = "$W/../art/App.java";
/// The kernel cannot copy a stack during every page fault.
const EVENT: &str = "-e cpu-clock:u";

/// Each caller in `App.java` and `launch.c`, and all that it calls. A thread's root is `start`.
const CALLS: &str = "
    start: App.mixed App.casts App.nulls App.deep App.loop App$Worker.run
    App.mixed: App$Worker.<init> Thread.start native_more App.viaJni App.cross App.fib App.allocate
    App.mixed: App.traverse App.dispatch App.catcher
    App.casts: App$Square.<init> ?.<init> native_more App.cast
    App.nulls: native_more App.survive
    App.deep: native_more App.descend
    App.loop: native_more
    App$Worker.<init>: Thread.<init>
    App$Worker.run: native_more App.outer native_sleep
    App.outer: App.middle
    App.middle: App.leaf
    App.viaJni: App$Callback.<init> ?.<init> native_call
    native_call: App$Callback.run
    App$Callback.run: App.leaf native_work
    App.cross: native_work
    App.fib: App.fib
    App.allocate: App$Node.<init>
    App.dispatch: App$Square.<init> App$Locked.<init> ?.<init> App$Square.area App$Locked.area
    App.catcher: App.thrower
    App.thrower: App.thrower RuntimeException.<init>
    App.survive: App.dereference
    App.dereference: NullPointerException.<init>
    App.descend: App.descend App.leaf
    NullPointerException.<init>: RuntimeException.<init>
    RuntimeException.<init>: Exception.<init>
    Exception.<init>: Throwable.<init>
    Throwable.<init>: Object.<init>
    Thread.<init>: Object.<init>
    App$Callback.<init>: Object.<init>
    App$Node.<init>: Object.<init>
    ?.<init>: Object.<init>
    App$Square.<init>: Object.<init>
    App$Locked.<init>: Object.<init>";

fn is_cut(sample: &Sample) -> bool {
    sample.has("[truncated]")
}

/// Its Java methods and their native halves, from the root. Java code without a name is there too.
fn methods(sample: &Sample) -> Vec<&str> {
    let frames = sample.user.iter().rev().filter_map(|it| {
        // dex2oat gives methods with equal code one copy of it, and a name with `?` where they differ.
        let prefixes = ["org.example.", "java.lang.", "[DEDUPED] "];
        let java = prefixes.iter().find_map(|prefix| it.strip_prefix(prefix));
        let others = ["native_", "[", "0x", "base.", "boot.", "classes."];
        java.or(others.iter().any(|start| it.starts_with(start)).then_some(it))
    });
    frames.filter(|it| !it.starts_with("[vdso]")).collect()
}

/// The samples in the app's methods, and those of its threads that may have been.
fn java_stacks(profile: &Profile) -> Vec<&Sample> {
    let samples = profile.samples.iter().filter(|it| {
        let is_apps = it.user.iter().any(|it| it.starts_with("org.example."));
        is_apps || is_cut(it) && ["main", "worker"].contains(&&*it.thread)
    });
    samples.collect()
}

fn follows_call_graph(sample: &Sample) -> bool {
    let is_call = |caller: &str, callee: &str| {
        let mut lines = CALLS.lines().filter_map(|line| line.trim().split_once(": "));
        lines.any(|(name, callees)| name == caller && callees.split(' ').any(|it| it == callee))
    };
    let chain = [vec!["start"], methods(sample)].concat();
    let calls: BTreeSet<_> = chain.windows(2).collect();
    calls.iter().all(|call| is_call(call[0], call[1]))
}

/// Checks that at least this share of `samples`, of which there are at least `fewest`, passes `test`.
#[track_caller]
fn assert_share(samples: &[&Sample], fewest: usize, share: f64, test: impl Fn(&Sample) -> bool) {
    let failed: Vec<_> = samples.iter().filter(|it| !test(it)).collect();
    let (count, passed) = (samples.len(), samples.len() - failed.len());
    let examples: Vec<_> = failed
        .iter()
        .step_by(failed.len() / 5 + 1)
        .map(|it| it.user[..it.user.len().min(40)].join(" < "))
        .collect();
    assert!(
        count >= fewest && passed as f64 >= share * count as f64,
        "{passed} of {count} passed, but not {examples:#?}"
    );
}

#[track_caller]
fn assert_java_follows_call_graph(profile: &Profile) {
    let stacks = java_stacks(profile);
    profile.assert_enough(stacks.len(), 1000, "Java");
    assert_share(&stacks, 1, 0.999, follows_call_graph);
}

/// Checks the share of `samples` that was joined. It depends on how often the recorder gets to
/// read the stack.
#[track_caller]
fn assert_joined(samples: &[&Sample], share: f64) {
    let (joined, all) = (samples.iter().filter(|it| !is_cut(it)).count(), samples.len());
    assert_timing!(joined as f64 >= share * all as f64, "{joined} of {all} were joined");
}

#[track_caller]
fn assert_call_graph(profile: &Profile) {
    assert_java_follows_call_graph(profile);
    profile.assert_within(&["Callback.run", "native_call", "App.viaJni", "_start"]);
    for method in ["native_work", "App.fib", "App.allocate", "App.thrower", "Worker.run"] {
        profile.assert_within(&[method]);
    }
}

fn check_mixed(it: &Sandbox, options: &str, run: &str) {
    assert_call_graph(
        &it.fold(&format!("{EVENT} -f 4000 {options} {run} org.example.App.mixed 2")),
    );
}

/// The share of the last recording's samples that have `sign` in a frame. It shows how Java ran.
fn share_with(it: &Sandbox, sign: &str) -> f64 {
    let script = it.perf("script -i p.data -F ip,dso");
    script.split("\n\n").filter(|it| it.contains(sign)).count() as f64 / it.stat("/samples") as f64
}

fn the_interpreter_follows_the_call_graph(it: &Sandbox) {
    check_mixed(it, "--show-art-frames", &it.art_app(ArtMode::Interpreter, APP));
    let samples = it.read(Reader::Folded, "p.folded");
    assert!(samples.assert_within(&["ExecuteSwitchImpl"]).len() > 1000);
}

fn nterp_follows_the_call_graph(it: &Sandbox) {
    check_mixed(it, "--show-art-frames", &it.art_app(ArtMode::Nterp, APP));
    for sample in it.read(Reader::Folded, "p.folded").assert_within(&["App.fib"]) {
        assert!(!sample.user.iter().any(|it| it.contains("ExecuteSwitchImpl")), "{sample:?}");
    }
}

fn the_jit_follows_the_call_graph(it: &Sandbox) {
    let run = it.art_app(ArtMode::Jit, APP);
    check_mixed(it, "", &run);
    assert!(share_with(it, "jit-cache") > 0.1);
    let replaced = it.fold(&format!("{EVENT} -f 4000 {run} org.example.App.loop 1"));
    assert_share(&java_stacks(&replaced), 500, 0.999, follows_call_graph);
}

fn ahead_of_time_code_follows_the_call_graph(it: &Sandbox) {
    check_mixed(it, "", &it.art_app(ArtMode::Aot, APP));
    assert!(share_with(it, "base.odex") > 0.5);
}

fn record_in_guest(
    it: &Sandbox,
    arch: &str,
    mode: ArtMode,
    options: &str,
    scenario: &str,
) -> Profile {
    it.in_guest(&format!(
        "{}; /share/ringtap record {EVENT} -f 300 {options} -o /share/p.data -o /share/p.folded --stats /share/stats.json $run org.example.App.{scenario}",
        it.art_app_for_guest(arch, mode, APP)
    ));
    it.read(Reader::Folded, "p.folded")
}

fn the_jit_follows_the_call_graph_on_arm64(it: &Sandbox) {
    assert_call_graph(&record_in_guest(it, "arm64", ArtMode::Jit, "", "mixed 15"));
    assert!(share_with(it, "jit-cache") > 0.1);
}

/// Debian's libart has no unwind tables there, but for its assembly code.
fn the_interpreters_follow_the_call_graph_on_32_bit_arm(it: &Sandbox) {
    for mode in [ArtMode::Nterp, ArtMode::Interpreter] {
        assert_call_graph(&record_in_guest(it, "armhf", mode, "", "mixed 10"));
    }
}

fn the_compilers_follow_the_call_graph_on_32_bit_arm(it: &Sandbox) {
    for (mode, image) in [(ArtMode::Jit, "jit-cache"), (ArtMode::Aot, "base.odex")] {
        assert_call_graph(&record_in_guest(it, "armhf", mode, "", "mixed 15"));
        assert!(share_with(it, image) > 0.1);
    }
}

/// Only ARM has thunks.
fn thunks_lead_to_their_callers(it: &Sandbox) {
    let profile = record_in_guest(it, "arm64", ArtMode::Aot, "--show-art-frames", "casts 8");
    let in_thunks: Vec<_> =
        profile.samples.iter().filter(|it| it.user[0].contains("Thunk")).collect();
    profile.assert_enough(in_thunks.len(), 10, "thunks");
    assert_share(&in_thunks, 1, 1.0, |it| follows_call_graph(it) && !methods(it).is_empty());
    assert_java_follows_call_graph(&profile);
}

/// `hotN` is called by `stepN` alone, which stays in the interpreter. The methods differ in size.
fn churn_source() -> String {
    let mut source = "package org.example; public class Churn { static int sink;\n".to_owned();
    for n in 0..1500 {
        let body = format!("x = x * 31 + (x >>> 7) + {n}; ").repeat(8 + n % 7);
        source += &format!(
            "static int hot{n}(int x, int rounds) {{ while (rounds-- > 0) {{ {body} }} return x; }}
             static void step{n}() {{ sink = hot{n}(sink, 2000); Native.sleep(4000); sink = hot{n}(sink, 40000); }}\n"
        );
    }
    let steps: String = (0..1500).map(|n| format!("step{n}(); ")).collect();
    source + &format!("public static void all() {{ {steps} }} }}")
}

fn no_sample_has_the_name_of_a_freed_method(it: &Sandbox) {
    it.write("Churn.java", churn_source());
    let run = it.art_app(ArtMode::Jit, "Churn.java");
    let options = "-Xjitwarmupthreshold:1000 -verbose:jit";
    let log = it
        .record(&format!("{EVENT} -f 2000 -o p.folded {run} org.example.Churn.all 0 {options}"))
        .stderr;
    let collections = log.matches("After code cache collection").count();
    // The JIT's own thread must keep up with the app.
    assert_timing!(collections >= 3, "{collections} collections");
    let profile = it.read(Reader::Folded, "p.folded");
    let stacks = java_stacks(&profile);
    assert_share(&stacks, 1000, 1.0, |sample| {
        let methods = methods(sample);
        let hot = methods.iter().find_map(|it| it.strip_prefix("Churn.hot"));
        hot.is_none_or(|n| {
            methods == ["Churn.all", &format!("Churn.step{n}"), &format!("Churn.hot{n}")]
        })
    });
    assert_share(&stacks, 1000, 0.995, |it| !is_cut(it));
    assert!(share_with(it, "jit-cache") > 0.1);
}

fn assert_deep_stacks_are_joined(it: &Sandbox, mode: ArtMode) {
    let run = it.art_app(mode, APP);
    let profile = it.fold(&format!("{EVENT} --no-deep-copy {run} org.example.App.deep 3"));
    let samples = profile.in_leaf("org.example.App.leaf");
    // The snapshots begin only once a stack has been cut.
    assert_joined(&samples, 0.7);
    // `deep`, 1,501 calls of `descend`, and `leaf`.
    assert_share(&samples, 300, 1.0, |it| {
        is_cut(it) || follows_call_graph(it) && methods(it).len() == 1503
    });
}

fn deep_interpreted_stacks_are_joined(it: &Sandbox) {
    assert_deep_stacks_are_joined(it, ArtMode::Nterp);
}

fn deep_compiled_stacks_are_joined(it: &Sandbox) {
    assert_deep_stacks_are_joined(it, ArtMode::Jit);
    assert_deep_stacks_are_joined(it, ArtMode::Aot);
}

/// The handler has a stack of its own, and the kernel copies only that one.
fn the_handler_of_sigsegv_is_joined_to_the_method_that_faulted(it: &Sandbox) {
    let run = it.art_app(ArtMode::Aot, APP);
    let record = |scenario| {
        it.fold(&format!("{EVENT} -f 4000 --show-art-frames {run} org.example.App.{scenario} 2"))
    };
    let profile = record("nulls");
    let handled = profile.assert_within(&["FaultManager"]);
    assert_joined(&handled, 0.5);
    assert_share(&handled, 50, 1.0, |it| {
        is_cut(it) || methods(it).ends_with(&["App.nulls", "App.survive", "App.dereference"])
    });
    // Two callers take turns much faster than the stack is read, so neither can be told.
    assert_share(&record("nullsByTurns").assert_within(&["FaultManager"]), 50, 1.0, is_cut);
}

/// Android's simpleperf for x86-64 is a static program, with bionic in it.
fn bionics_memmove_leads_to_its_caller(it: &Sandbox) {
    it.build("chain");
    it.record("./chain");
    let report = format!("{} report -g -i p.data >/dev/null", tool("simpleperf-device").display());
    let reports = format!("for _ in $(seq 36); do {report}; done");
    it.ok(&format!("./ringtap record {EVENT} -f 10000 -o reports.folded sh -c '{reports}'"));
    let profile = it.read(Reader::Folded, "reports.folded");
    let is_copy = |it: &&Sample| {
        it.thread.starts_with("simpleperf") && ["memcpy", "memmove"].contains(&&*it.user[0])
    };
    let copies: Vec<_> = profile.samples.iter().filter(is_copy).collect();
    // The allocator copies memory as libc starts, before `main`.
    let in_libc_init = |it: &Sample| it.user.iter().any(|name| name.contains("libc_init"));
    assert_share(&copies, 20, 1.0, |it| !is_cut(it) && (it.has("main") || in_libc_init(it)));
    profile.assert_enough(copies.iter().filter(|it| it.has("main")).count(), 20, "main's copies");
}

/// Android 16 maps an app's compiled code from such a file.
fn any_stored_member_of_a_zip_file_can_be_code(it: &Sandbox) {
    it.compile("gcc", "-shared -fPIC -nostdlib $W/../android/native.c -o primary.odex");
    it.compile("gcc", "$W/../art/from_zip.c -o from_zip");
    it.ok(&format!(
        "echo other >primary.art; {} -0 plain.zip primary.art primary.odex; {} 4096 plain.zip base.arm64.sdm",
        tool("zip").display(),
        tool("zipalign").display()
    ));
    let offset = it.ok("nm primary.odex | awk '/Java_/ { printf $1 }'; rm primary.odex").stdout;
    let profile = it.fold(&format!("./from_zip base.arm64.sdm {offset}"));
    profile.assert_chain(&["inner", "Java_org_example_Cart_run", "main"]);
    assert!(it.perf("script -i p.data -F ip,dso").contains("base.arm64.sdm!/primary.odex"));
}
