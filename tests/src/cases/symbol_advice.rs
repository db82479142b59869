//! What is said about missing names is true, and is said only where names are missing.

use crate::harness::{Run, Sandbox, cases, tool};

cases![
    a_file_is_blamed_only_for_frames_that_lack_names,
    the_files_of_perf_inject_are_taken,
    the_remedy_fits_the_unnamed_code,
];

#[track_caller]
fn assert_silent_on(run: &Run, text: &str) {
    assert!(!run.stderr.contains(text), "{text:?} is in:\n{}", run.stderr);
}

fn a_file_is_blamed_only_for_frames_that_lack_names(it: &Sandbox) {
    it.ok("echo 'int unused(void) { return VALUE; }' >idle.c");
    let build_idle =
        |value| it.compile("gcc", &format!("-shared -nostdlib -DVALUE={value} idle.c -o idle.so"));
    build_idle(1);
    it.compile("gcc", "$W/chain.c -Wl,--no-as-needed $PWD/idle.so -o chain");
    it.compile("gcc", "-O1 $W/chain.c -o older");
    for (name, option) in [("ids", "--buildid-mmap"), ("bare", "-z")] {
        it.perf(&format!("record -N {option} -e cpu-clock:u -F 1000 -o {name}.data ./chain 50"));
    }
    let convert = |name: &str| it.ok(&format!("HOME=$PWD ./ringtap convert {name} -o p.folded"));
    build_idle(2);
    for name in ["ids.data", "bare.data"] {
        assert_silent_on(&convert(name), "warning");
    }

    // Neither of these has been written since the recordings.
    it.ok("mkdir kept; mv chain kept/renamed; mv older chain");
    convert("ids.data").says("chain is another build than").says("--symbol-paths");
    assert_silent_on(&convert("ids.data --symbol-paths kept"), "warning");
    assert!(it.text("p.folded").contains(";inner "));
    let bare = convert("bare.data").says("chain is not the inode").says("--buildid-mmap");
    assert_silent_on(&bare, "--symbol-paths");
}

fn the_files_of_perf_inject_are_taken(it: &Sandbox) {
    tool("node");
    it.write("fib.js", "function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2) } fib(35)");
    it.perf("record -N -e cpu-clock:u -F 1000 -k 1 -o raw.data node --perf-prof fib.js");
    it.perf("--buildid-dir $PWD/ids inject --jit -i raw.data -o in.data");
    let run = it.ok("rm jit-*.dump; HOME=$PWD ./ringtap convert in.data -o p.folded");
    assert_silent_on(&run, "warning");
    assert!(it.text("p.folded").contains("*fib"));
}

fn the_remedy_fits_the_unnamed_code(it: &Sandbox) {
    for (program, remedy) in [
        ("java", "-XX:+DumpPerfMapAtExit"),
        ("node", "--perf-prof"),
        ("ruby3.3", "--yjit-perf"),
        ("shop", "write a perf map"),
    ] {
        let frame = "\t1000 [unknown] (/tmp/perf-7.map)";
        it.write("p.txt", format!("{program} 7/7 [000] 1.001000: 1 cpu-clock:\n{frame}\n\n"));
        let said = it.ok("./ringtap report p.txt").says(remedy).stderr;
        assert_eq!(said.contains("-XX"), program == "java", "{said}");
        assert_eq!(said.contains("Node"), program == "node", "{said}");
    }

    it.compile("gcc", "-static -s -Wl,--build-id=none $W/chain.c -o chain");
    it.record("./chain 50");
    for command in ["report p.data", "report p.data --lines", "symbolize p.data -o p.folded"] {
        let run = it.ok(&format!("./ringtap {command}")).says("build id");
        assert_silent_on(&run, "--symbol-paths");
    }
    it.compile("gcc", "-static -s -Wl,--build-id $W/chain.c -o chain");
    it.record("./chain 50");
    for command in ["report p.data", "report p.data --lines", "symbolize p.data -o p.folded"] {
        let run = it.ok(&format!("./ringtap {command}")).says("--symbol-paths");
        assert_silent_on(&run, "build id");
    }
    it.ok("chmod 0 chain; chmod a+r p.data; $USER_RUN ./ringtap symbolize p.data -o user.folded")
        .says("the file cannot be read: Permission denied");
}
