//! Files that get new content under the same inode. The builds here differ only in the name of one
//! function, so GNU ld gives them the same build id.

use crate::harness::{Profile, Reader, Sandbox, cases};

cases![
    each_version_of_a_program_has_its_own_names,
    each_version_of_a_library_has_its_own_names,
    a_version_that_was_never_seen_gets_no_names,
];

/// Builds `one` and `two`, which work in `in_one` and `in_two`, and have the same old mtime.
fn build_versions(it: &Sandbox, flags: &str) {
    for name in ["one", "two"] {
        it.compile("gcc", &format!("{flags} -Dinner=in_{name} $W/chain.c -o {name}"));
    }
    it.ok(
        "touch -d 2020-01-01 one two; cp one program; ln -s program as_one; ln -s program as_two",
    );
}

#[track_caller]
fn assert_own_names(profile: &Profile) {
    profile.assert_thread("as_one", &["in_one", "middle", "outer", "main"]);
    profile.assert_thread("as_two", &["in_two", "middle", "outer", "main"]);
}

fn each_version_of_a_program_has_its_own_names(it: &Sandbox) {
    for (flags, copy) in [("", "cp"), ("-no-pie -Wl,--build-id=none", "cp -p")] {
        it.ok("rm -f as_one as_two");
        build_versions(it, flags);
        let rounds =
            format!("for name in one two one two; do {copy} $name program; ./as_$name 100; done");
        assert_own_names(&it.fold(&format!("sh -c '{rounds}'")));
        it.ok(
            "./ringtap convert p.data -o data.folded; ./ringtap convert p.pftrace -o trace.folded",
        );
        it.both_formats().iter().for_each(assert_own_names);
        for file in ["data.folded", "trace.folded"] {
            assert_own_names(&it.read(Reader::Folded, file));
        }
    }
}

/// Each is loaded at the same address, and works for 150 ms.
fn each_version_of_a_library_has_its_own_names(it: &Sandbox) {
    it.build("host");
    it.build_plugins(&["one", "two"]);
    let steps = ["one", "two", "one"].map(|it| format!("'!cp {it}.so plugin.so' ./plugin.so"));
    it.record(&format!("./host {}", steps.join(" ")));
    for profile in it.both_formats() {
        for (function, expected) in [("one_work", 300.0), ("two_work", 150.0)] {
            it.assert_time(profile.in_leaf(function).len() as f64, expected, 0.2, &profile.source);
        }
    }
}

/// ringtap is stopped while `two` runs, and until `one` is back.
fn a_version_that_was_never_seen_gets_no_names(it: &Sandbox) {
    build_versions(it, "");
    let profile = it.fold(
        "sh -c './as_one 100; kill -STOP $PPID
        cp two program; ./as_two 50; cp -p one program; kill -CONT $PPID'",
    );
    profile.assert_thread("as_one", &["in_one", "middle", "outer", "main"]);
    assert!(profile.threads().contains(&"as_two"));
}
