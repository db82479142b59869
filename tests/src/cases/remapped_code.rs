//! Code that a program has moved from its file into anonymous memory at the same address.

use crate::harness::{Profile, Reader, Sandbox, cases};

cases![
    a_copy_keeps_its_names_and_tables,
    a_copy_from_before_the_attach_keeps_them,
    a_copy_of_a_whole_program_keeps_them_in_perfs_recording,
    other_code_in_its_place_gets_neither,
];

const CHAIN: [&str; 4] = ["leaf", "middle", "outer", "main"];

fn assert_no_victim(profile: &Profile) {
    assert!(profile.samples.iter().all(|it| !it.has("victim")), "{}", profile.source);
    let is_generated = |name: &String| name.starts_with("perf-") && name.contains(".map+");
    let generated = profile.samples.iter().filter(|it| it.user.first().is_some_and(is_generated));
    profile.assert_enough(generated.count(), 50, "generated code");
}

fn a_copy_keeps_its_names_and_tables(it: &Sandbox) {
    it.build("remap");
    for how in ["protect", "move", "fill"] {
        assert!(it.fold(&format!("./remap {how} 600")).assert_chain(&CHAIN).len() > 200, "{how}");
    }
}

fn a_copy_from_before_the_attach_keeps_them(it: &Sandbox) {
    for options in ["", "-no-pie", "-fuse-ld=lld", "-Wl,-z,noseparate-code"] {
        it.compile("gcc", &format!("{options} $W/remap.c -o remap"));
        it.ok("rm -f ready");
        let job = it.start("exec ./remap move 60000");
        it.wait_for("ready");
        it.mark_counts_as_timing();
        it.fold(&format!("-p {} --duration 0.5", job.pid())).assert_chain(&CHAIN);
        it.assert_whole(0.95);
    }
}

fn a_copy_of_a_whole_program_keeps_them_in_perfs_recording(it: &Sandbox) {
    it.build("remap");
    let imported = |how| {
        let options = "--no-buildid-cache -e cpu-clock:u -F 1000 --call-graph dwarf";
        it.perf(&format!("record {options} -o theirs.data ./remap {how}"));
        it.ok("./ringtap convert theirs.data -o p.folded");
        it.read(Reader::Folded, "p.folded")
    };
    imported("protect").assert_chain(&CHAIN);
    assert_no_victim(&imported("other"));
}

fn other_code_in_its_place_gets_neither(it: &Sandbox) {
    it.build("remap");
    assert_no_victim(&it.fold("./remap other"));
}
