//! Go programs, from each release and each linker.

use crate::harness::{Reader, Sandbox, cases, tool};

cases![
    the_newest_release_has_names_and_lines,
    the_oldest_release_has_names_and_lines,
    the_releases_between_have_names_and_lines,
    a_rebuilt_program_gives_no_lines,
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
