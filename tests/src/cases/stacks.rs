//! Stacks are the ones that the workloads have by construction.

use std::collections::HashSet;

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases};

cases![
    mixed_has_exactly_its_own_call_chains,
    work_of_three_to_one_measures_so,
    a_fixed_period_gives_its_rate,
    debug_frame_alone_is_enough,
    the_builtin_stepper_finds_the_same_frames,
    a_large_table_loads_without_losing_stacks,
    frame_pointers_stand_in_for_tables,
    the_kernel_can_walk_frame_pointers,
    the_vdso_is_unwound,
    every_linker_gives_the_same_stacks,
];

/// The chain that `mixed.c` takes in its round `round`, from `worker` to `leaf`.
fn chain_of_mixed(round: u64) -> Vec<String> {
    let (mut chain, mut function, mut state) = (vec!["worker".to_owned()], round % 32, round + 1);
    for depth in 0..=26 {
        chain.push(format!("f{function}"));
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        function = state >> 59;
        let detour: &[&str] = match depth {
            26 => &["leaf"],
            8 => &["lib_entry", "lib_inner"],
            16 if state >> 40 & 1 == 1 => &["via_qsort", "compare"],
            _ => &[],
        };
        chain.extend(detour.iter().map(|it| it.to_string()));
    }
    chain
}

fn mixed_has_exactly_its_own_call_chains(it: &Sandbox) {
    it.build("mixed");
    it.compile("gcc", "-shared -fPIC $W/mixed_lib.c -o libmixed.so");
    it.record("-f 4000 ./mixed ./libmixed.so 30000");
    assert!(it.stat("/stacks/whole") * 1000 >= it.stat("/samples") * 995, "{}", it.stats());
    let chains: Vec<_> = (0..512).map(chain_of_mixed).collect();
    let ours: HashSet<_> = chains.iter().flatten().collect();
    let prefixes: HashSet<_> =
        chains.iter().flat_map(|it| (1..=it.len()).map(|end| &it[..end])).collect();
    for profile in it.both_formats() {
        let mut seen = HashSet::new();
        for sample in &profile.samples {
            let chain: Vec<_> =
                sample.user.iter().rev().filter(|it| ours.contains(it)).cloned().collect();
            assert!(
                chain.is_empty() || prefixes.contains(&chain[..]),
                "{}: {sample:?}",
                profile.source
            );
            if chain.last().is_some_and(|it| it == "leaf") {
                seen.insert(chain);
            }
        }
        assert!(seen.len() > 480, "{}: only {} of 512 chains", profile.source, seen.len());
    }
}

fn work_of_three_to_one_measures_so(it: &Sandbox) {
    it.build("ratio");
    it.record("-f 4000 ./ratio");
    for profile in it.both_formats() {
        let [heavy, light] =
            ["heavy", "light"].map(|it| profile.assert_chain(&[it, "main"]).len() as f64);
        let standard_error = (0.75 * 0.25 / (heavy + light)).sqrt();
        assert!(
            (heavy / (heavy + light) - 0.75).abs() < 4.0 * standard_error,
            "{heavy} to {light}"
        );
    }
}

fn a_fixed_period_gives_its_rate(it: &Sandbox) {
    it.build("chain");
    for (options, expected) in [("-e task-clock:u -c 2000000", 250), ("-F 2000 -g -m 512", 1000)] {
        it.record(&format!("{options} ./chain 500"));
        let taken = it.stat("/samples") + it.stat("/lost");
        assert!(taken.abs_diff(expected) < expected / 5, "{options}: {}", it.stats());
    }
}

fn debug_frame_alone_is_enough(it: &Sandbox) {
    it.compile("gcc", "-g -gz -fno-asynchronous-unwind-tables $W/chain.c -o chain");
    it.ok("readelf -S chain | grep -q debug_frame");
    it.record("./chain");
    assert_whole_chain(it);
}

fn the_builtin_stepper_finds_the_same_frames(it: &Sandbox) {
    it.build("chain");
    it.record("--unwinder builtin ./chain");
    assert_whole_chain(it);
}

/// Without `.eh_frame_hdr`, a static program's table must be indexed, off the draining thread.
fn a_large_table_loads_without_losing_stacks(it: &Sandbox) {
    it.ok("for n in {1..20000}; do echo \"f$n: .cfi_startproc; nop; ret; .cfi_endproc\"; done >many.s");
    it.compile("gcc", "-static -Wl,--no-eh-frame-hdr,-z,noexecstack $W/chain.c many.s -o chain");
    it.record("./chain");
    assert_whole_chain(it);
}

fn frame_pointers_stand_in_for_tables(it: &Sandbox) {
    it.compile(
        "gcc",
        "-fno-omit-frame-pointer -fno-asynchronous-unwind-tables $W/chain.c -o chain",
    );
    it.record("./chain");
    assert_whole_chain(it);
}

fn assert_whole_chain(it: &Sandbox) {
    for sample in it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN) {
        assert_eq!(sample.user.last().unwrap(), "_start");
    }
    assert!(it.stat("/stacks/cut") <= 3, "{}", it.stats());
}

fn the_kernel_can_walk_frame_pointers(it: &Sandbox) {
    it.compile("gcc", "-fno-omit-frame-pointer $W/chain.c -o chain");
    it.record("--call-graph fp ./chain");
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}

fn the_vdso_is_unwound(it: &Sandbox) {
    it.build("host");
    it.record("./host clock");
    let profile = it.read(Reader::Perfetto, "p.pftrace");
    let in_vdso: Vec<_> = profile
        .samples
        .iter()
        .filter(|it| it.user.get(1).is_some_and(|it| it == "clock_gettime"))
        .collect();
    assert!(in_vdso.len() > 50);
    for sample in in_vdso {
        assert_eq!(sample.user[2..4], ["read_clock", "main"]);
    }
}

fn every_linker_gives_the_same_stacks(it: &Sandbox) {
    for linker in ["bfd", "lld", "mold"] {
        crate::harness::tool(&format!("ld.{linker}"));
        for kind in ["-pie", "-no-pie"] {
            it.compile("gcc", &format!("-fuse-ld={linker} {kind} $W/chain.c -o chain"));
            it.record("./chain 100");
            it.ok("rm chain");
            assert_whole_chain(it);
            it.read(Reader::Samply, "p.data").assert_chain(CHAIN);
        }
    }
}
