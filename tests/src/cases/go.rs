//! Go programs, from each release and each linker.

use super::permissions::need_paranoid_2;
use crate::harness::{OUTPUTS, Profile, Reader, Sandbox, cases, skip, tool};

cases![
    the_newest_release_has_names_and_lines,
    the_oldest_release_has_names_and_lines,
    the_releases_between_have_names_and_lines,
    a_rebuilt_program_gives_no_lines,
    go_and_c_call_each_other,
    go_and_c_call_each_other_in_the_releases_between,
    go_and_c_call_each_other_on_arm64,
    c_calls_a_go_library,
    the_system_stack_leads_to_the_function_that_switched,
    without_root_frame_pointers_lead_to_the_goroutine,
];

/// The programs that `tools/setup.sh` installs.
const NEWEST: &str = "go";
const OLDEST: &str = "go1.20";
const BETWEEN: [&str; 5] = ["go1.21", "go1.22", "go1.23", "go1.24", "go1.25"];

/// Each program's name, and how it is linked.
const LINKERS: [(&str, &str); 5] = [
    ("own", "-ldflags=-linkmode=internal"),
    ("own-pie", "-buildmode=pie -ldflags=-linkmode=internal"),
    ("gnu", "-ldflags=-linkmode=external"),
    ("gnu-pie", "-buildmode=pie -ldflags=-linkmode=external"),
    ("lld-pie", "-buildmode=pie -ldflags='-linkmode=external -extldflags=-fuse-ld=lld'"),
];

fn build(it: &Sandbox, go: &str, arguments: &str) {
    let (go, gcc) = (tool(go), tool("gcc"));
    it.ok(&format!("CGO_ENABLED=1 CC={} {} build {arguments}", gcc.display(), go.display()));
}

/// Go's addr2line gives the function that holds an address, and the innermost line.
fn assert_agrees_with_addr2line(it: &Sandbox, trace: &str, program: &str) {
    let found = it.lines_in_trace(trace, program);
    it.write("addresses", found.keys().map(|it| format!("{it:x}\n")).collect::<String>());
    let addr2line = format!("{} tool addr2line full/{program} <addresses", tool(NEWEST).display());
    let text = it.ok(&addr2line).stdout;
    let expected: Vec<_> = text.lines().collect();
    let mut compared = 0;
    for ((address, lines), expected) in found.iter().zip(expected.chunks(2)) {
        if expected[1].contains(".go:") || expected[1].contains(".s:") {
            let ends = lines.last().zip(lines.first());
            let found = ends.map(|(outer, inner)| format!("{} {}:{}", outer.0, inner.1, inner.2));
            assert_eq!(found, Some(expected.join(" ")), "{program} at {address:x}");
            compared += 1;
        }
    }
    assert!(compared >= 20, "{program}: {found:?}");
}

fn assert_names_and_lines(it: &Sandbox, go: &str) {
    it.ok("mkdir -p full");
    for (program, flags) in LINKERS {
        build(it, go, &format!("{flags} -o full/{program} $W/inlined.go"));
        it.ok(&format!("{} full/{program} -o {program}", tool("strip").display()));
        let profile = it.fold(&format!("-F 4000 ./{program}"));
        profile.assert_chain(&["main.caller", "main.main", "runtime.main", "runtime.goexit"]);

        it.ok("./ringtap symbolize p.data -o lines.pftrace -o lines.folded");
        let folded = it.text("lines.folded");
        for side in ["left", "right"] {
            let stack = format!(";main.main;main.caller;main.{side};main.leaf ");
            assert!(folded.contains(&stack), "{go}, {program}:\n{folded}");
        }
        assert_agrees_with_addr2line(it, "lines.pftrace", program);
    }
    // perf refuses a file that lacks the build id that the recording gives it.
    it.record("full/own");
    it.read(Reader::Perf, "p.data").assert_chain(&["main.caller", "main.main"]);
}

fn the_newest_release_has_names_and_lines(it: &Sandbox) {
    assert_names_and_lines(it, NEWEST);
}

fn the_oldest_release_has_names_and_lines(it: &Sandbox) {
    assert_names_and_lines(it, OLDEST);
}

fn the_releases_between_have_names_and_lines(it: &Sandbox) {
    BETWEEN.into_iter().for_each(|go| assert_names_and_lines(it, go));
}

/// The oldest release writes no GNU build id. A line that moves leaves the code as it was.
fn a_rebuilt_program_gives_no_lines(it: &Sandbox) {
    build(it, OLDEST, "-o app $W/inlined.go");
    it.record("./app");
    let report = |file| it.ok(&format!("./ringtap report {file} --lines")).stdout;
    assert!(["p.data", "p.pftrace"].map(report).iter().all(|it| it.contains("inlined.go:")));
    it.ok("(echo; cat $W/inlined.go) >inlined.go");
    build(it, OLDEST, "-o app inlined.go");
    assert!(!report("p.data").contains("inlined.go:"));
    it.ok("./ringtap symbolize p.data -o lines.pftrace").says("another build id");
}

/// The stacks of the `cgo` workload, root first, without the frames that [`own_frames`] leaves out.
const CGO_STACKS: [&str; 8] = [
    "main.work main.callsC c_outer in_c",
    "main.work main.callsC c_deep in_deep_c",
    "main.work main.callsBack c_calls_back goCallback main.goCallback main.inCallback",
    "main.work main.callsBack c_calls_back goCallback main.goCallback in_nested_c",
    "main.work main.callsBack c_calls_back goCallback main.goCallback main.deep main.inDeepGo",
    "main.work main.callsBack c_calls_back after_callback",
    "main.work main.inClock",
    "c_thread goFromThread main.goFromThread main.inThread",
];

/// Leaf first, without the frames of Go's runtime, of cgo's glue, and of the vDSO below them.
fn own_frames(frames: &[String]) -> Vec<&str> {
    let is_glue = |name: &&str| {
        ["runtime.", "main._Cfunc_", "_cgo", "crosscall2"].iter().any(|it| name.starts_with(it))
    };
    let vdso = frames.iter().position(|it| it.starts_with("runtime.nanotime1")).unwrap_or(0);
    frames[vdso..].iter().map(String::as_str).filter(|it| !is_glue(it)).collect()
}

/// Checks each sample in the leaf of one of the `stacks`. Unless it `must_be_whole`, it may be cut.
fn assert_stacks(profile: &Profile, stacks: &[&str], must_be_whole: bool) {
    for stack in stacks {
        let expected: Vec<_> = stack.split(' ').rev().collect();
        let (mut count, mut whole) = (0, 0);
        for sample in &profile.samples {
            let found = own_frames(&sample.user);
            if found.first() == Some(&expected[0]) {
                let is_cut = found.last() == Some(&"[truncated]");
                let found = &found[..found.len() - usize::from(is_cut)];
                let is_right =
                    found.starts_with(&expected) || is_cut && expected.starts_with(found);
                assert!(is_right, "not {stack}: {sample:?}");
                (count, whole) = (count + 1, whole + usize::from(!is_cut));
            }
        }
        profile.assert_enough(count, 10, expected[0]);
        // A few are in Go's signal handler or its scheduler, or are taken during a switch of stacks.
        assert!(!must_be_whole || whole * 10 >= count * 9, "{stack}: {whole} of {count} are whole");
    }
}

fn need_exact_copy(it: &Sandbox) {
    if it.stats()["deep_copy"]["allowed"] != true {
        skip("it needs the exact copy");
    }
}

fn assert_calls_through_c(it: &Sandbox, go: &str) {
    it.ok("cp $W/cgo/* .");
    for mode in ["exe", "pie"] {
        build(it, go, &format!("-buildmode={mode} -o app ."));
        assert_stacks(&it.fold("--no-deep-copy --no-join ./app"), &CGO_STACKS, false);
        let profile = it.fold("--no-join ./app");
        need_exact_copy(it);
        assert_stacks(&profile, &CGO_STACKS, true);
        it.assert_whole(0.98);
        // Go 1.20 has no frame record in between, so a frame pointer would skip `cgocall`.
        profile.assert_within(&[
            "in_nested_c",
            "asmcgocall",
            "runtime.cgocall",
            "_Cfunc_in_nested_c",
        ]);
    }
}

fn go_and_c_call_each_other(it: &Sandbox) {
    [NEWEST, OLDEST].into_iter().for_each(|go| assert_calls_through_c(it, go));
}

fn go_and_c_call_each_other_in_the_releases_between(it: &Sandbox) {
    BETWEEN.into_iter().for_each(|go| assert_calls_through_c(it, go));
}

fn go_and_c_call_each_other_on_arm64(it: &Sandbox) {
    it.ok("cp $W/cgo/* .");
    let target =
        format!("GOARCH=arm64 CGO_ENABLED=1 CC={}", tool("aarch64-linux-gnu-gcc").display());
    for go in [NEWEST, OLDEST] {
        let build = format!("{} build -ldflags=-extldflags=-static", tool(go).display());
        it.ok(&format!("{target} {build} -o {go}-app ."));
    }
    it.in_guest(&format!(
        "for go in {NEWEST} {OLDEST}; do ./ringtap record -F 200 --no-join -o $go.folded ./$go-app; done"
    ));
    for go in [NEWEST, OLDEST] {
        assert_stacks(&it.read(Reader::Folded, &format!("{go}.folded")), &CGO_STACKS, true);
    }
}

fn c_calls_a_go_library(it: &Sandbox) {
    it.ok("cp $W/cgo/* .");
    build(it, NEWEST, "-buildmode=c-shared -ldflags=-s -o libapp.so .");
    it.ok("echo 'void goFromThread(void); int main(void) { goFromThread(); return 0; }' >host.c");
    it.compile("gcc", "host.c ./libapp.so -o host");
    let profile = it.fold("./host");
    need_exact_copy(it);
    assert_stacks(&profile, &["main goFromThread main.goFromThread main.inThread"], true);
}

/// In Go 1.20, `systemstack` has no frame record either.
fn the_system_stack_leads_to_the_function_that_switched(it: &Sandbox) {
    for go in [NEWEST, OLDEST] {
        build(it, go, "-ldflags=-s $W/trees.go");
        let profile = it.fold("./trees 500");
        need_exact_copy(it);
        it.assert_whole(0.99);
        assert_marks_below_worker(&profile);
    }
}

fn assert_marks_below_worker(profile: &Profile) {
    let marking = profile.samples.iter().filter(|it| it.has("runtime.gcBgMarkWorker.func2"));
    let whole: Vec<_> = marking.filter(|it| !it.has("[truncated]")).collect();
    profile.assert_enough(whole.len(), 10, "the garbage collector");
    for sample in whole {
        let callers = ["runtime.systemstack", "runtime.gcBgMarkWorker"];
        assert!(sample.user.windows(2).any(|it| it == callers), "{sample:?}");
    }
}

fn without_root_frame_pointers_lead_to_the_goroutine(it: &Sandbox) {
    need_paranoid_2();
    let record = |command: &str| {
        it.ok(&format!("$USER_RUN ./ringtap record {OUTPUTS} -o p.folded --no-join {command}"));
        it.assert_whole(0.97);
        it.read(Reader::Folded, "p.folded")
    };
    build(it, NEWEST, "-ldflags=-s $W/trees.go");
    assert_marks_below_worker(&record("./trees 500"));
    build(it, NEWEST, "$W/calls_c.go");
    assert_stacks(&record("./calls_c"), &["main.main main.callsC c_outer in_c"], true);
}
