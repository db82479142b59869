//! Code without unwind tables, and stacks whose start no table marks.

use crate::harness::{Profile, Sandbox, cases};

cases![
    code_without_tables_or_frame_pointers_keeps_every_caller,
    a_frame_that_nothing_describes_cuts_the_stack,
    loops_and_calls_that_never_return_give_no_wrong_frame,
    a_fiber_is_whole_and_has_no_callers,
    the_stacks_of_a_libc_without_tables_are_whole,
];

/// Builds `no_tables`, and its library with these further `flags`.
pub fn build(it: &Sandbox, compiler: &str, flags: &str) {
    let library = "-fno-asynchronous-unwind-tables -fno-unwind-tables -shared -fPIC";
    it.compile(compiler, &format!("{library} {flags} $W/no_tables.c -o bare.so"));
    it.compile(compiler, "-fno-omit-frame-pointer -DMAIN $W/no_tables.c ./bare.so -o no_tables");
}

fn code_without_tables_or_frame_pointers_keeps_every_caller(it: &Sandbox) {
    for compiler in ["gcc", "clang"] {
        build(it, compiler, "");
        let profile = it.fold("./no_tables");
        profile.assert_chain(&["inner", "sized_at_run_time", "entry", "via_entry", "main"]);
        profile.assert_chain(&["last", "never_returns", "via_never_returns", "main"]);
        it.assert_whole(0.98);
    }
}

/// The frame pointer is `via_never_returns`'s there, and would lead straight to `main`.
fn a_frame_that_nothing_describes_cuts_the_stack(it: &Sandbox) {
    build(it, "gcc", "-s");
    let profile = it.fold("./no_tables");
    let is_in_last = |frames: &[String]| frames[0].starts_with("bare.so+");
    let samples: Vec<_> =
        profile.samples.iter().filter(|it| !it.user.is_empty() && is_in_last(&it.user)).collect();
    profile.assert_enough(samples.len(), 10, "last");
    assert!(
        samples
            .iter()
            .all(|it| !it.has("main") || it.has("via_never_returns") || it.has("via_entry"))
    );
    assert!(it.stat("/cut_reasons/no_frame_pointer") >= 10, "{}", it.stats());
}

fn loops_and_calls_that_never_return_give_no_wrong_frame(it: &Sandbox) {
    it.compile("gcc", "-Os -fno-asynchronous-unwind-tables -fstack-clash-protection $W/misleading.c -o misleading");
    it.fold("./misleading pushes").assert_chain(&["inner", "dies", "pushes", "main"]);
    for sample in it.fold("./misleading probes").assert_chain(&["inner", "probes"]) {
        assert!(["main", "[truncated]"].contains(&sample.user[2].as_str()), "{sample:?}");
    }
}

/// Checks that each stack in `inner` is `chain`, and then at most `start_up` frames of the C library.
fn assert_root(profile: &Profile, chain: &[&str], start_up: usize) {
    for sample in profile.assert_chain(chain) {
        assert!(
            sample.user.len() <= chain.len() + start_up && !sample.has("[truncated]"),
            "{sample:?}"
        );
    }
}

fn a_fiber_is_whole_and_has_no_callers(it: &Sandbox) {
    for flags in ["", "-fno-omit-frame-pointer", "-static"] {
        it.compile("gcc", &format!("{flags} $W/roots.c -o roots"));
        for kind in ["fiber", "fiber-in-main"] {
            assert_root(&it.fold(&format!("./roots {kind}")), &["inner", "outer", "in_fiber"], 1);
        }
    }
    assert_root(&it.fold("./roots bare-fiber"), &["inner", "outer", "in_bare_fiber"], 0);
}

fn the_stacks_of_a_libc_without_tables_are_whole(it: &Sandbox) {
    for flags in ["", "-static"] {
        it.compile("musl-gcc", &format!("{flags} $W/roots.c -o roots"));
        assert_root(&it.fold("./roots main"), &["inner", "outer", "main"], 2);
        it.assert_whole(0.97);
        assert_root(&it.fold("./roots thread"), &["inner", "outer", "in_thread"], 2);
    }
}
