//! Inlined functions, from each form that DWARF takes.

use std::collections::BTreeSet;

use super::symbolizing::assert_inlined;
use crate::harness::{Sandbox, cases, tool};

cases![
    inlined_namesakes_keep_their_scopes,
    split_dwarf_is_read_from_files_and_packages,
    split_dwarf_of_another_build_is_named_and_not_used,
];

fn inlined_namesakes_keep_their_scopes(it: &Sandbox) {
    let dwz = format!("cp app twin; {} -m common app twin", tool("dwz").display());
    for (flags, afterwards) in [("", ""), ("-flto", ""), ("-gdwarf-4", &dwz), ("-gsplit-dwarf", "")]
    {
        it.compile("g++", &format!("-g -static -Wl,--build-id {flags} $W/namesakes.cpp -o app"));
        it.ok(afterwards);
        let profile = it.fold("-f 4000 --source-lines ./app");
        let callees = profile.samples.iter().filter_map(|sample| {
            let caller = sample.user.iter().position(|it| it == "caller(shop::Item)")?;
            Some(sample.user[caller.checked_sub(1)?].as_str())
        });
        let expected = [
            "shop::(anonymous namespace)::Reader::step(long, shop::Item const&) const",
            "shop::(anonymous namespace)::Writer::step(unsigned long)",
            "shop::(anonymous namespace)::Writer::step(char const*, void (*)(int))",
            "shop::step()",
            "caller(shop::Item)::{lambda at 23:4}::operator()(int) const",
            "caller(shop::Item)::{lambda at 24:4}::operator()(int) const",
        ];
        assert_eq!(callees.collect::<BTreeSet<_>>(), expected.into(), "{flags}");
    }
}

/// Leaves `build/app` and `build/app.dwo`.
fn build_split(it: &Sandbox, compiler: &str, flags: &str) {
    it.ok("rm -rf build; mkdir build");
    it.compile(compiler, &format!("-g -gsplit-dwarf {flags} -c $W/inlined.c -o build/app.o"));
    it.compile("gcc", "-static -Wl,--build-id build/app.o -o build/app");
}

/// binutils' packager knows only DWARF 4.
fn split_dwarf_is_read_from_files_and_packages(it: &Sandbox) {
    for (compiler, flags, packager) in
        [("gcc", "-gdwarf-4", "dwp"), ("clang", "-gdwarf-5", "llvm-dwp")]
    {
        build_split(it, compiler, flags);
        it.record("build/app");
        let said = assert_inlined(it, "./ringtap symbolize p.data");
        assert!(!said.contains("lacks inlined"), "{said}");
        it.ok(&format!(
            "{} build/app.dwo -o package; rm -rf moved; mv build moved",
            tool(packager).display()
        ));
        assert_inlined(it, "./ringtap symbolize p.data --symbol-paths moved/app");
        it.ok("rm moved/app.dwo; mv package app.dwp");
        assert_inlined(it, "./ringtap symbolize p.data --symbol-paths moved/app:app.dwp");
        it.ok("mv moved build; mv app.dwp build");
        assert_inlined(it, "./ringtap symbolize p.data");
    }
}

fn split_dwarf_of_another_build_is_named_and_not_used(it: &Sandbox) {
    // The unit with the functions then comes after those with types.
    build_split(it, "gcc", "-fdebug-types-section");
    it.record("build/app");
    assert_inlined(it, "./ringtap symbolize p.data");
    it.compile("gcc", "-g -gsplit-dwarf -Dleaf=impostor -c $W/inlined.c -o build/app.o");
    for (change, cause) in [
        ("", "a file with another build id"),
        ("truncate -s 500 build/app.dwo", "a damaged file"),
        ("rm build/app.dwo", "no file found"),
    ] {
        it.ok(change);
        it.ok("./ringtap symbolize p.data -o p.folded").says(&format!("build/app.dwo: {cause}"));
        let stacks = it.text("p.folded");
        assert!(stacks.contains("main;caller ") && !stacks.contains("impostor"), "{stacks}");
    }
}
