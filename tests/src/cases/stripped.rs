//! Names for code that has lost its symbols.

use super::CHAIN;
use crate::harness::{Profile, Reader, Sandbox, cases, tool};

cases![
    a_debug_link_is_followed_past_a_stripped_copy,
    a_debug_file_can_hold_the_unwind_table,
    symbol_paths_and_symfs_are_searched,
    a_debug_file_of_another_build_is_not_used,
    mini_debug_info_gives_names,
    nameless_code_is_grouped_by_function,
    what_is_no_regular_file_is_never_opened,
];

/// Leaves a stripped `chain`, and `chain.debug`.
fn split(it: &Sandbox, flags: &str) {
    it.compile("gcc", &format!("-g {flags} $W/chain.c -o chain"));
    it.ok("objcopy --only-keep-debug --compress-debug-sections=zstd chain chain.debug; cp chain unstripped
        objcopy --strip-all --add-gnu-debuglink=chain.debug chain");
}

fn assert_nameless(profile: &Profile) {
    assert!(profile.samples.iter().all(|it| !it.has("main") && !it.has("inner")));
    profile.assert_within(&["chain+0x"]);
}

fn a_debug_link_is_followed_past_a_stripped_copy(it: &Sandbox) {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        split(it, flags);
        it.ok("mkdir -p .debug; mv chain.debug .debug; cp chain chain.debug");
        it.record("./chain");
        for profile in it.both_formats() {
            profile.assert_chain(CHAIN);
        }
    }
}

fn a_debug_file_can_hold_the_unwind_table(it: &Sandbox) {
    split(it, "-fno-asynchronous-unwind-tables");
    it.fold("./chain").assert_chain(CHAIN);
}

fn symbol_paths_and_symfs_are_searched(it: &Sandbox) {
    split(it, "-Wl,--build-id");
    it.ok("id=$(readelf -n chain | awk '/Build ID/ { print $3 }')
        mkdir -p ids/.build-id/${id:0:2} tree/out/lib root/$PWD empty
        mv chain.debug ids/.build-id/${id:0:2}/${id:2}.debug
        cp chain tree/chain; cp unstripped tree/out/lib/chain; cp unstripped root/$PWD/chain");
    assert_nameless(&it.fold("./chain 100"));
    for options in ["--symbol-paths empty:ids", "--symbol-dir tree", "--symfs root"] {
        it.fold(&format!("{options} ./chain 100")).assert_chain(CHAIN);
    }
    it.ok("mkdir renamed; cp ids/.build-id/*/* renamed/shop.dbg");
    for place in ["renamed", "renamed/shop.dbg"] {
        it.fold(&format!("--symbol-paths {place} ./chain 100")).assert_chain(CHAIN);
    }
    it.run("./ringtap record --symbol-paths absent true").exits(2).says("absent");
}

fn a_debug_file_of_another_build_is_not_used(it: &Sandbox) {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        split(it, flags);
        it.compile("gcc", &format!("-O1 {flags} $W/chain.c -o chain.debug"));
        assert_nameless(&it.fold("./chain 100"));
    }
}

fn mini_debug_info_gives_names(it: &Sandbox) {
    tool("xz");
    split(it, "");
    it.ok("objcopy --strip-debug chain.debug mini; rm chain.debug; xz mini; objcopy --add-section .gnu_debugdata=mini.xz chain");
    it.fold("./chain").assert_chain(CHAIN);
}

/// Only `outer` keeps its symbol. The others must not borrow it.
fn nameless_code_is_grouped_by_function(it: &Sandbox) {
    it.build("chain");
    let symbols = it.ok("nm chain; strip -K outer chain").stdout;
    let place = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
        format!("chain+{:#x}", u64::from_str_radix(&line[..16], 16).unwrap())
    };
    it.record("./chain");
    for profile in [it.read(Reader::Samply, "p.data")].into_iter().chain(it.both_formats()) {
        assert!(
            profile
                .assert_chain(&[&place("inner"), &place("middle"), "outer", &place("main")])
                .len()
                > 150
        );
    }
}

fn what_is_no_regular_file_is_never_opened(it: &Sandbox) {
    split(it, "");
    it.ok("mkdir .debug; rm chain.debug; mkfifo chain.debug; ln -s /dev/zero .debug/chain.debug");
    assert_nameless(&it.fold("./chain 100"));
}
