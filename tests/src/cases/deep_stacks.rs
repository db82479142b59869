//! Stacks that are deeper than the kernel's copy.

use crate::harness::{Profile, Reader, Sandbox, assert_timing, cases, need_root, skip, sql};

cases![
    the_exact_copy_reaches_thousands_of_frames,
    the_exact_copy_passes_pages_that_were_never_touched,
    the_exact_copy_skips_the_inside_of_a_huge_frame,
    threads_with_aligned_stacks_each_have_their_huge_frames_skipped,
    shallow_stacks_do_not_count_as_copied_after_an_exec,
    the_exact_copy_never_takes_the_wrong_caller,
    copies_that_find_no_room_are_skipped_and_counted,
    recording_goes_on_where_bpf_is_refused,
    no_program_reads_user_memory_on_a_kernel_that_it_could_freeze,
    without_copy_or_join_a_deep_stack_is_marked_cut,
    past_the_limit_a_stack_is_marked_cut;
    alone:
    copies_that_take_longer_than_the_period_do_not_stall_the_program,
    joining_hardly_ever_takes_the_wrong_caller,
    an_ordinary_user_gets_joined_stacks,
    joining_passes_untouched_pages_and_leaves_a_signal_stack,
];

const NO_COPY_OR_JOIN: &str = "--no-deep-copy --no-join";

fn need_exact_copy(it: &Sandbox) {
    need_root();
    if !std::path::Path::new("/sys/kernel/btf/vmlinux").exists() {
        skip("this kernel has no BTF");
    }
    it.record("true");
    assert_eq!(it.stats()["deep_copy"]["allowed"], true);
}

/// The time for exact copies is bounded. So when the host stalls a virtual CPU during one, the next
/// stacks are cut.
pub fn assert_nested(profile: &Profile, depth: usize, outer: &str) {
    let chain: Vec<_> = ["inner"].into_iter().chain(vec!["nested"; depth]).chain([outer]).collect();
    let samples = profile.in_leaf("inner");
    let mut cut = 0;
    for sample in &samples {
        let is_cut = sample.user.last().unwrap() == "[truncated]";
        let length = if is_cut { chain.len().min(sample.user.len() - 1) } else { chain.len() };
        let is_right = sample.user.iter().take(length).eq(&chain[..length]);
        assert!(is_right, "{}: not {depth} nested frames: {sample:?}", profile.source);
        cut += usize::from(length < chain.len());
    }
    assert!(cut * 2 < samples.len(), "{}: {cut} of {} are cut", profile.source, samples.len());
    assert_timing!(cut == 0, "{}: {cut} of {} are cut", profile.source, samples.len());
}

/// On two CPUs, the ring holds under ten of these copies. The low rate gives the recorder time to read them.
fn the_exact_copy_reaches_thousands_of_frames(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    it.record("-f 200 --no-join ./frames nested 6000").says("copied exactly");
    let readers =
        [(Reader::Perf, "p.data"), (Reader::Simpleperf, "p.data"), (Reader::Perfetto, "p.pftrace")];
    for (reader, file) in readers {
        assert_nested(&it.read(reader, file), 6000, "main");
    }
    assert_nested(&it.fold("-f 200 --no-join ./frames thread 4000"), 4000, "in_thread");
}

fn the_exact_copy_passes_pages_that_were_never_touched(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    it.fold("--no-join ./frames untouched").assert_chain(&["inner", "plain", "untouched", "main"]);
}

fn the_exact_copy_skips_the_inside_of_a_huge_frame(it: &Sandbox) {
    need_exact_copy(it);
    it.build("roomy");
    let profile = it.fold("-f 500 --no-join ./roomy 3");
    for caller in ["left", "right"] {
        let samples = profile.samples.iter().filter(|it| it.has(caller));
        assert!(
            samples.clone().count() > 100
                && samples.into_iter().all(|it| it.has("roomy") && it.has("main"))
        );
    }
    let chain: Vec<_> = ["other"].into_iter().chain(["nested"; 800]).chain(["main"]).collect();
    profile.assert_chain(&chain);
    assert!(it.stat("/deep_copy/bytes") < it.stat("/samples") * (100 << 10), "{}", it.stats());
}

fn threads_with_aligned_stacks_each_have_their_huge_frames_skipped(it: &Sandbox) {
    need_exact_copy(it);
    it.build("roomy");
    it.record("-f 500 --no-join ./roomy 3 threads");
    let (stacks, bytes) = (it.stat("/deep_copy/stacks"), it.stat("/deep_copy/bytes"));
    assert!(stacks > 500 && bytes < stacks * (100 << 10), "{}", it.stats());
}

fn shallow_stacks_do_not_count_as_copied_after_an_exec(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    it.record(
        r#"sh -c 'i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; exec ./frames nested 3'"#,
    );
    assert!(it.stat("/samples") > 100 && it.stat("/deep_copy/stacks") < 20, "{}", it.stats());
}

/// Counts the samples in either leaf: those with the right caller, those with the wrong one, and all.
fn count_callers(profile: &Profile) -> [usize; 3] {
    let count = |leaf: &str, caller: &str| {
        profile.samples.iter().filter(|it| it.has(leaf) && it.has(caller)).count()
    };
    let sum = |a: &str, b: &str| count("leaf_a", a) + count("leaf_b", b);
    [sum("caller_a", "caller_b"), sum("caller_b", "caller_a"), sum("leaf_a", "leaf_b")]
}

fn the_exact_copy_never_takes_the_wrong_caller(it: &Sandbox) {
    need_exact_copy(it);
    it.build("callers");
    let [right, wrong, all] = count_callers(&it.fold("-f 2000 --no-join ./callers 0.4 1500"));
    assert!(
        all > 2000 && wrong == 0 && right * 1000 >= all * 999,
        "{right} right and {wrong} wrong of {all}"
    );
}

/// While the recorder is stopped, its ring takes only a few copies of these 750 KB.
fn copies_that_find_no_room_are_skipped_and_counted(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    let script = "kill -STOP $PPID; MS=1000 ./frames nested 6000; kill -CONT $PPID";
    it.record(&format!("-f 50 -m 1024 --no-join sh -c '{script}'"))
        .says("copies were skipped")
        .says("lower -f");
    let skipped = it.stat("/deep_copy/skipped");
    assert!(it.stat("/deep_copy/stacks") > 0 && skipped > 0, "{}", it.stats());
    assert_eq!(it.stat("/cut_reasons/stack_copy_exhausted"), skipped);

    let run = it.record("-f 20 --no-join ./frames nested 1000");
    assert!(it.stat("/deep_copy/skipped") == 0 && !run.stderr.contains("skipped"), "{run:?}");
}

/// Whether these copies reach half of a CPU's time depends on what an interrupt costs, and on who
/// shares the CPU. So the copy program's own tests check that limit.
fn copies_that_take_longer_than_the_period_do_not_stall_the_program(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    it.ok("./ringtap record -f 40000 --no-join --stats stats.json ./frames nested 6000");
    assert!(it.stat("/deep_copy/stacks") > 0, "{}", it.stats());
    let cut = it.stat("/cut_reasons/stack_copy_exhausted");
    assert!(it.stat("/deep_copy/skipped") * 10 >= cut * 9, "{}", it.stats());
}

fn joining_hardly_ever_takes_the_wrong_caller(it: &Sandbox) {
    it.build("callers");
    for call in ["0.4", "4", "40", "400"] {
        let [right, wrong, all] =
            count_callers(&it.fold(&format!("--no-deep-copy ./callers {call} 2400")));
        assert!(all > 1500 && wrong * 1000 <= all, "{call} ms: {wrong} wrong of {all}");
        // A stack is joined only if the recorder gets to read it often enough.
        assert_timing!(call != "400" || right * 10 > all * 9, "{right} right of {all}");
    }
}

fn an_ordinary_user_gets_joined_stacks(it: &Sandbox) {
    it.build("deep");
    it.ok("$USER_RUN ./ringtap record -o p.data -o p.pftrace --stats stats.json ./deep 30")
        .says("joined to stack snapshots");
    let joined = it.stat("/stacks/joined");
    assert_timing!(joined * 100 > it.stat("/samples") * 95, "{}", it.stats());
    assert_eq!(it.stat("/stacks/whole") + joined + it.stat("/stacks/cut"), it.stat("/samples"));
    for profile in it.both_formats() {
        let is_complete =
            |frames: &[String]| frames.iter().position(|it| it == "main") == Some(300);
        assert!(
            profile.samples.iter().filter(|it| is_complete(&it.user)).count() * 100 >= joined * 99,
            "{}",
            profile.source
        );
    }
    let query = "select count(*) from perf_sample where unwind_error = 'none'";
    assert_eq!(sql(&it.path("p.pftrace"), query), [[joined.to_string()]]);
}

fn joining_passes_untouched_pages_and_leaves_a_signal_stack(it: &Sandbox) {
    it.build("frames");
    let kinds = [
        ("untouched", &["inner", "plain", "untouched", "main"][..]),
        ("untouched-leaf", &["untouched_leaf", "main"]),
        ("altstack", &["inner", "handler", "interrupted", "main"]),
        ("altstack-plt", &["inner", "handler", "kill", "interrupted_in_libc", "main"]),
    ];
    for (kind, chain) in kinds {
        let profile = it.fold(&format!("--no-deep-copy env MS=600 ./frames {kind}"));
        let samples = profile.in_leaf(chain[0]);
        let joined: Vec<_> = samples.iter().filter(|it| !it.has("[truncated]")).collect();
        for sample in &joined {
            let own = sample.user.iter().filter(|name| chain.contains(&name.as_str()));
            assert!(own.eq(chain), "{sample:?}");
        }
        assert!(!joined.is_empty(), "{kind}: {}", it.stats());
        assert_timing!(joined.len() * 10 > samples.len() * 9, "{kind}: {}", it.stats());
    }
}

fn recording_goes_on_where_bpf_is_refused(it: &Sandbox) {
    need_root();
    it.build("deep");
    it.ok("setpriv --bounding-set=-bpf,-sys_admin ./ringtap record --stats stats.json ./deep 10")
        .says("joined to stack snapshots");
    assert_eq!(it.stats()["deep_copy"]["allowed"], false);
}

fn no_program_reads_user_memory_on_a_kernel_that_it_could_freeze(it: &Sandbox) {
    need_exact_copy(it);
    it.compile("gcc", "-shared -fPIC $W/uname.c -o uname.so");
    it.build("chain");
    let kernels = [
        ("6.1.25-android14-11", "#1 SMP PREEMPT", Some("Linux 6.1.25 can freeze")),
        ("6.1.0-9-amd64", "#1 SMP Debian 6.1.27-1 (2023-05-08)", Some("Linux 6.1.27 can freeze")),
        ("6.1.0-1036-oem", "#36-Ubuntu SMP", Some("does not tell its patch level")),
        ("6.1.0-18-amd64", "#1 SMP Debian 6.1.76-1 (2024-02-01)", None),
    ];
    for (release, build, cause) in kernels {
        let ringtap =
            format!("RELEASE={release} BUILD='{build}' LD_PRELOAD=$PWD/uname.so ./ringtap");
        // The command lists the kinds of its parent's programs, of which 7 is a perf event's.
        let command = "sh -c './chain; grep -hs prog_type /proc/$PPID/fdinfo/*; true'";
        let run = it.ok(&format!("{ringtap} record --stats stats.json {command}"));
        assert_eq!(run.stdout.contains("prog_type:\t7\n"), cause.is_none(), "{release}");
        assert_eq!(it.stats()["deep_copy"]["allowed"], cause.is_none());
        it.read(Reader::Simpleperf, "perf.data").assert_chain(super::CHAIN);
        for said in [run.stderr, it.ok(&format!("{ringtap} doctor")).stdout] {
            let lines: Vec<_> = said.lines().filter(|line| line.contains("freeze")).collect();
            assert_eq!(lines.len(), usize::from(cause.is_some()), "{said}");
            assert!(cause.is_none_or(|cause| lines[0].contains(cause)), "{said}");
        }
    }
}

fn without_copy_or_join_a_deep_stack_is_marked_cut(it: &Sandbox) {
    for flags in ["", "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables"] {
        it.compile("gcc", &format!("{flags} $W/deep.c -o deep"));
        it.record(&format!("{NO_COPY_OR_JOIN} -o p.folded ./deep 5"))
            .says("deeper than the kernel's copy");
        let cut = it.stat("/cut_reasons/stack_copy_exhausted");
        assert!(cut * 10 > it.stat("/samples") * 9, "{}", it.stats());
        let query = "select count(*) from perf_sample where unwind_error = 'memory_invalid'";
        assert_eq!(sql(&it.path("p.pftrace"), query), [[cut.to_string()]]);
        let folded = it.read(Reader::Folded, "p.folded");
        assert_eq!(
            folded.samples.iter().filter(|it| it.user.last().unwrap() == "[truncated]").count(),
            it.stat("/stacks/cut")
        );
    }
}

fn past_the_limit_a_stack_is_marked_cut(it: &Sandbox) {
    need_exact_copy(it);
    it.build("frames");
    it.record("-f 200 ./frames nested 7500").says("more than 7,000 frames");
    assert!(
        it.read(Reader::Simpleperf, "p.data")
            .in_leaf("inner")
            .iter()
            .all(|it| it.user.len() == 7000)
    );
}
