//! Real language runtimes: their own functions and native frames, in one stack.

use crate::harness::{Sandbox, cases, tool};

cases![
    node_names_its_functions_both_ways,
    python_names_its_functions_both_ways,
    java_is_named_from_the_map_that_it_writes_at_exit,
    stripped_go_has_names_and_whole_stacks
];

/// Records a command, and removes what it leaves in `/tmp`.
fn record(it: &Sandbox, program: &str, arguments: &str) {
    let pid =
        it.record(&format!("sh -c 'echo $$; exec {} {arguments}'", tool(program).display())).stdout;
    it.ok(&format!(
        "rm -f /tmp/perf-{0}.map /tmp/jit-{0}.dump jit-{0}.dump",
        pid.lines().next().unwrap()
    ));
}

fn node_names_its_functions_both_ways(it: &Sandbox) {
    for option in ["--perf-basic-prof", "--perf-prof"] {
        record(it, "node", &format!("{option} --no-turbo-inlining $W/jit.js"));
        it.assert_whole(0.99);
        for profile in it.both_formats() {
            assert!(
                profile.assert_within(&["*hotLeaf", "node::Start", "_start"]).len() > 300,
                "{option}"
            );
        }
    }
}

fn python_names_its_functions_both_ways(it: &Sandbox) {
    for option in ["perf", "perf_jit"] {
        record(it, "python3.13", &format!("-X {option} $W/calls.py 0.5"));
        it.assert_whole(0.99);
        for profile in it.both_formats() {
            let frames = [
                "py::inner:",
                "map_next",
                "py::middle:",
                "py::outer:",
                "py::<module>:",
                "Py_BytesMain",
                "_start",
            ];
            assert!(profile.assert_within(&frames).len() > 300, "{option}");
        }
    }
}

fn java_is_named_from_the_map_that_it_writes_at_exit(it: &Sandbox) {
    it.ok(&format!("{} -d . $W/Hot.java", tool("javac").display()));
    record(
        it,
        "java",
        "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline Hot",
    );
    it.assert_whole(0.97);
    for profile in it.both_formats() {
        let samples = profile.assert_within(&["Hot.inner", "JavaMain"]);
        let is_compiled = |frames: &[String]| {
            frames.len() > 3 && frames[1].contains("Hot.middle") && frames[2].contains("Hot.outer")
        };
        assert!(
            samples.iter().filter(|it| is_compiled(&it.user)).count() > 300,
            "{}",
            profile.source
        );
    }
}

fn stripped_go_has_names_and_whole_stacks(it: &Sandbox) {
    it.ok(&format!(
        "{} build -ldflags='-s -w' $W/trees.go; ! nm trees | grep -q inner",
        tool("go").display()
    ));
    it.record("./trees 1000");
    it.assert_whole(if it.stats()["deep_copy"]["allowed"] == true { 0.99 } else { 0.3 });
    for profile in it.both_formats() {
        profile.assert_chain(&["main.inner", "main.middle", "main.outer"]);
    }
}
