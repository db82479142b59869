//! 32-bit programs under a 64-bit kernel: x86 on this machine, and ARM in the guest.

use super::deep_stacks::assert_nested;
use crate::harness::{Profile, Reader, Sandbox, cases, need_root, skip, tool, wait_until};

cases![
    x86_follows_the_call_graph,
    arm_and_thumb_follow_the_call_graph,
    x86_plt_stubs_have_names_and_callers,
    x86_is_unwound_through_signals_threads_and_the_vdso,
    x86_and_x86_64_are_recorded_together,
    x86_that_was_blocked_already_has_its_callers,
    arm_and_thumb_are_unwound_with_and_without_tables,
    simpleperfs_raw_stacks_of_arm_are_unwound,
];

const ARM_GCC: &str = "arm-linux-gnueabihf-gcc";
const ARM_LIBRARIES: &str =
    "/usr/arm-linux-gnueabihf/lib/{libc.so.6,libm.so.6,ld-linux-armhf.so.3}";
const WITH_ARM_LIBRARIES: &str = "-Wl,--dynamic-linker=/share/ld-linux-armhf.so.3,-rpath=/share";

/// Each function of `varied.c`, and those of them that it calls. `jumps` leaves no frame when it
/// calls, and `handler` runs where a signal is raised.
const CALLS: &[(&str, &[&str])] = &[
    ("main", &["handler", "round_trip"]),
    ("round_trip", &["jumps", "realigned", "crowded", "handler", "sorts", "library"]),
    ("jumps", &["realigned"]),
    ("handler", &["realigned"]),
    ("realigned", &["touch", "dynamic"]),
    ("dynamic", &["touch", "large"]),
    ("large", &["touch"]),
    ("crowded", &["crowded"]),
    ("sorts", &["compare"]),
    ("compare", &["large"]),
    ("library", &[]),
    ("touch", &[]),
];

pub fn need_x86(it: &Sandbox) {
    it.compile("gcc", "-m32 -x c - -o nothing <<<'int main() {}'");
    if it.run("./nothing").status != 0 {
        skip("this kernel runs no 32-bit programs");
    }
}

fn build_for_x86(it: &Sandbox, name: &str) {
    need_x86(it);
    it.compile("gcc", &format!("-m32 $W/{name}.c -o {name}32"));
}

/// So many `percent` of the samples reach `main`, and none has a call that `varied.c` does not make.
/// The loader's stacks do not count: how many it gets does not depend on the length of the run.
fn assert_call_graph(profile: &Profile, percent: usize) {
    let (mut reach_main, mut cut) = (0, Vec::new());
    for sample in &profile.samples {
        let own = sample.user.iter().rev().filter_map(|name| CALLS.iter().find(|it| it.0 == name));
        let own: Vec<_> = own.collect();
        assert!(own.windows(2).all(|it| it[0].1.contains(&it[1].0)), "{:?}", sample.user);
        let is_loading = sample.user.iter().rev().skip(1).all(|it| it.starts_with("ld-linux"));
        if sample.has("main") {
            reach_main += 1;
        } else if sample.has("[truncated]") && !is_loading {
            cut.push(&sample.user);
        } else {
            assert!(own.is_empty(), "{:?}", sample.user);
        }
    }
    profile.assert_enough(reach_main, 400, "main");
    assert!(
        reach_main * 100 >= (reach_main + cut.len()) * percent,
        "{}: {reach_main}, and {cut:?}",
        profile.source
    );
}

/// Some samples are in a `memcpy` of glibc's whose table is wrong, ahead of a jump through a table.
fn x86_follows_the_call_graph(it: &Sandbox) {
    need_x86(it);
    for compiler in ["gcc", "clang"] {
        it.compile(compiler, "-m32 -DLIBRARY $W/varied.c -o varied -lm");
        assert_call_graph(&it.fold("-e cpu-clock:u -f 2000 ./varied 400"), 97);
    }
}

fn arm_and_thumb_follow_the_call_graph(it: &Sandbox) {
    it.ok(&format!("cp {ARM_LIBRARIES} ."));
    let source = "-DLIBRARY $W/varied.c -lm";
    it.compile(ARM_GCC, &format!("-mthumb {WITH_ARM_LIBRARIES} {source} -o thumb"));
    it.compile(ARM_GCC, &format!("-marm -funwind-tables -static {source} -o arm"));
    it.in_guest(
        "for code in arm thumb; do
          ./ringtap record -e cpu-clock:u -f 400 -o $code.folded ./$code 1800
        done",
    );
    for code in ["arm", "thumb"] {
        assert_call_graph(&it.read(Reader::Folded, &format!("{code}.folded")), 99);
    }
}

fn x86_plt_stubs_have_names_and_callers(it: &Sandbox) {
    need_x86(it);
    for flags in ["-pie", "-fno-pie -no-pie", "-fcf-protection -z ibtplt", "-fuse-ld=lld"] {
        it.compile("gcc", &format!("-m32 {flags} $W/frames.c -o frames"));
        let profile = it.fold("-e page-faults -c 1 ./frames plt");
        profile.assert_chain(&["sched_getcpu@plt", "calls_out", "main"]);
    }
}

fn assert_all_whole(profile: &Profile) {
    let cut = profile.samples.iter().filter(|it| it.has("[truncated]") && it.has("inner"));
    assert_eq!(cut.collect::<Vec<_>>().first().map(|it| &it.user), None, "{}", profile.source);
}

fn x86_is_unwound_through_signals_threads_and_the_vdso(it: &Sandbox) {
    build_for_x86(it, "frames");
    let fold = |kind: &str| it.fold(&format!("-e cpu-clock:u ./frames32 {kind}"));
    fold("realigned").assert_chain(&["inner", "plain", "realigned", "main"]);
    assert_nested(&fold("thread 20"), 20, "in_thread");
    it.assert_whole(0.95);
    assert_all_whole(&fold("signal"));
    for profile in &it.all_readers()[1..] {
        profile.assert_within(&["inner", "handler", "interrupted", "main", "_start"]);
    }
    let by_perf = it.perf("script -i p.data -F ip,sym");
    assert!(by_perf.contains(" interrupted\n"), "{by_perf}");
}

/// Each has its own vdso, under the same name.
fn x86_and_x86_64_are_recorded_together(it: &Sandbox) {
    build_for_x86(it, "frames");
    it.build("frames");
    let profile = it
        .fold("-e cpu-clock:u sh -c './frames signal; ./frames32 signal & ./frames signal; wait'");
    let samples = profile.assert_within(&["inner", "handler", "interrupted", "main"]);
    let in_32_bit = samples.iter().filter(|it| it.has("__kernel_vsyscall")).count();
    assert!((10..samples.len() - 10).contains(&in_32_bit), "{in_32_bit} of {}", samples.len());
    assert_all_whole(&profile);
}

fn x86_that_was_blocked_already_has_its_callers(it: &Sandbox) {
    need_root();
    build_for_x86(it, "paused");
    let paused = it.start("exec ./paused32");
    paused.wait_for_stderr("ready");
    wait_until("the program to pause", || paused.proc("stat").contains(") S "));
    it.record(&format!("--trace-offcpu --duration 0.3 -p {}", paused.pid()));
    let profile = it.read(Reader::Perf, "p.data");
    let stack = &profile.samples[0].user;
    assert_eq!(stack[1..4], ["pause", "waits", "main"], "{stack:?}");
}

/// Debian's compiler makes no unwind tables for C unless it is asked, and its C library has few.
fn arm_and_thumb_are_unwound_with_and_without_tables(it: &Sandbox) {
    it.ok(&format!("cp {ARM_LIBRARIES} ."));
    it.compile(ARM_GCC, &format!("-mthumb {WITH_ARM_LIBRARIES} $W/frames.c -o thumb"));
    it.compile(ARM_GCC, "-marm -funwind-tables -static $W/frames.c -o arm");
    // Emulated copies are slow. At 100 Hz, they fit into the time that they are allowed.
    it.in_guest(
        "export MS=400; record='./ringtap record -e cpu-clock:u --no-join -f 100'
        for code in arm thumb; do
          $record -o $code.folded -o $code.data -o $code.pftrace sh -c \"./$code realigned; ./$code signal\"
          $record -o $code-deep.folded ./$code thread 1000
        done",
    )
    .says("copied exactly");
    for code in ["arm", "thumb"] {
        let read = |reader, suffix: &str| it.read(reader, &format!("{code}{suffix}"));
        assert_all_whole(&read(Reader::Folded, ".folded"));
        assert_nested(&read(Reader::Folded, "-deep.folded"), 1000, "in_thread");
        for profile in [read(Reader::Simpleperf, ".data"), read(Reader::Perfetto, ".pftrace")] {
            profile.assert_within(&["plain", "realigned", "main", "_start"]);
            profile.assert_within(&["handler", "interrupted", "main", "_start"]);
            profile.in_leaf("inner");
        }
        it.ok(&format!("mkdir -p root/share; cp {code} root/share"));
        let by_perf = it.perf(&format!("script --symfs root -i {code}.data -F ip,sym"));
        assert!(by_perf.contains(" realigned\n"), "{by_perf}");
    }
}

fn simpleperfs_raw_stacks_of_arm_are_unwound(it: &Sandbox) {
    it.compile(ARM_GCC, "-mthumb -funwind-tables -static -Wl,--build-id $W/frames.c -o thumb");
    let simpleperf = tool("simpleperf").canonicalize().unwrap();
    let android = simpleperf.ancestors().nth(3).unwrap().join("android");
    it.ok(&format!(
        "mkdir -p root/share; cp thumb root/share; cp {}/arm64/simpleperf .",
        android.display()
    ));
    it.in_guest(
        "MS=600 ./simpleperf record -e cpu-clock:u -f 100 --call-graph dwarf,8192 --no-unwind \
         --no-dump-kernel-symbols -o /tmp/raw.data ./thumb signal; cp /tmp/raw.data .",
    );
    it.ok("./ringtap convert --symfs root raw.data -o raw.folded");
    let profile = it.read(Reader::Folded, "raw.folded");
    profile.assert_within(&["inner", "handler", "interrupted", "main", "_start"]);
    assert_all_whole(&profile);
}
