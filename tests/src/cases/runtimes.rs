//! Real language runtimes: their own functions and native frames, in one stack.

use serde_json::json;

use crate::harness::{Sandbox, cases, tool};

cases![
    node_names_its_functions_both_ways,
    stacks_through_v8s_builtins_are_whole,
    python_names_its_functions_both_ways,
    java_is_named_from_the_map_that_it_writes_at_exit,
    ruby_names_what_yjit_compiles_in_a_forked_child_too,
    dotnet_names_compiled_and_precompiled_methods,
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

fn stacks_through_v8s_builtins_are_whole(it: &Sandbox) {
    record(it, "node", "--perf-basic-prof $W/builtins.js");
    it.assert_whole(0.98);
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

fn ruby_names_what_yjit_compiles_in_a_forked_child_too(it: &Sandbox) {
    record(it, "ruby", "--yjit-perf $W/busy.rb");
    it.assert_whole(0.97);
    for profile in it.both_formats() {
        let samples = profile.assert_within(&["[JIT] leaf@", "ruby_run_node", "_start"]);
        let in_child = samples.iter().filter(|it| it.has("rb_f_fork")).count();
        assert!(in_child > 250 && samples.len() - in_child > 250, "{}", profile.source);
    }
}

fn dotnet_names_compiled_and_precompiled_methods(it: &Sandbox) {
    // The compiler is run directly, because `dotnet build` would ask a package server.
    it.ok(&format!(
        r#"home=$(dirname "$(readlink -f {})")
           libraries=("$home"/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.Runtime.dll)
           DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$home"/dotnet "$home"/sdk/*/Roslyn/bincore/csc.dll \
             -nologo -optimize -r:"$libraries" -out:Busy.dll $W/Busy.cs"#,
        tool("dotnet").display()
    ));
    let framework = json!({"name": "Microsoft.NETCore.App", "version": "10.0.0"});
    // Without tiers, the class library's precompiled code stays in use.
    let properties =
        json!({"System.Globalization.Invariant": true, "System.Runtime.TieredCompilation": false});
    let options = json!({"framework": framework, "configProperties": properties});
    it.write("Busy.runtimeconfig.json", json!({"runtimeOptions": options}).to_string());

    // By default, .NET 10 abandons its jitdump at the first block of stubs. Only that file names
    // precompiled methods.
    for stubs in [0, 2] {
        let variables =
            format!("DOTNET_PerfMapEnabled=1 DOTNET_PerfMapStubGranularity={stubs} DOTNET_LTTNG=0");
        record(it, "env", &format!("{variables} dotnet Busy.dll"));
        it.assert_whole(0.97);
        for profile in it.both_formats() {
            let leaf = ["Busy::Leaf", "Busy::Middle", "Busy::Main", "coreclr_execute_assembly"];
            assert!(profile.assert_within(&leaf).len() > 100);
            if stubs != 0 {
                let formatting = ["System.Number::FormatFloat", "Busy::Main"];
                assert!(profile.assert_within(&formatting).len() > 50);
            }
        }
    }
}

fn stripped_go_has_names_and_whole_stacks(it: &Sandbox) {
    it.ok(&format!(
        "{} build -ldflags='-s -w' $W/trees.go; ! nm trees | grep -q inner",
        tool("go").display()
    ));
    it.record("./trees 1000");
    it.assert_whole(if it.stats()["deep_copy"]["allowed"] == true { 0.99 } else { 0.97 });
    for profile in it.both_formats() {
        profile.assert_chain(&["main.inner", "main.middle", "main.outer"]);
    }
}
