//! The kinds of frame that simple unwinders get wrong.

use crate::harness::{Mode, Reader, Sandbox, cases, need_root};

cases![
    a_realigned_stack_is_unwound,
    a_register_is_restored_for_a_frame_far_above,
    a_signal_handler_leads_to_what_it_interrupted,
    a_handler_on_another_stack_is_whole_or_marked,
    vfork_is_unwound_on_both_sides,
    plt_stubs_have_names_and_callers,
    failures_are_kept_and_can_be_replayed,
];

fn a_realigned_stack_is_unwound(it: &Sandbox) {
    it.build("frames");
    it.ok("readelf --debug-dump=frames frames | grep -q 'def_cfa_expression.*deref'");
    it.fold("./frames realigned").assert_chain(&["inner", "plain", "realigned", "main"]);
    it.assert_whole(0.98);
}

fn a_register_is_restored_for_a_frame_far_above(it: &Sandbox) {
    it.build("frames");
    it.fold("./frames register").assert_chain(&[
        "inner",
        "plain",
        "overwrites",
        "by_register",
        "main",
    ]);
    it.assert_whole(0.98);
}

fn a_signal_handler_leads_to_what_it_interrupted(it: &Sandbox) {
    it.compile("gcc", "-static $W/frames.c -o frames");
    it.record("./frames signal");
    for profile in it.both_formats() {
        profile.assert_chain(&["inner", "handler", "__restore_rt"]);
        profile.assert_within(&["inner", "handler", "kill", "interrupted", "main", "_start"]);
    }
}

fn a_handler_on_another_stack_is_whole_or_marked(it: &Sandbox) {
    it.build("frames");
    for sample in it.fold("./frames altstack").assert_chain(&["inner", "handler"]) {
        assert!(
            sample.has("interrupted") || sample.user.last().unwrap() == "[truncated]",
            "{sample:?}"
        );
    }
}

/// While it is in the kernel, `vfork` keeps its return address in a register.
fn vfork_is_unwound_on_both_sides(it: &Sandbox) {
    need_root();
    it.build("frames");
    // A thread's own events hardly ever fire if it shares its CPU with such brief children.
    it.record_as(Mode::Cgroup, "-f 4000", "./frames vfork");
    let profile = it.read(Reader::Perfetto, "p.pftrace");
    // Until the kernel has set up a child's memory, its stack may be out of reach.
    let samples = profile.in_leaf("vfork");
    let whole =
        samples.iter().filter(|it| it.user.iter().take(3).eq(["vfork", "spawns", "main"])).count();
    assert!(
        samples.iter().all(|it| it.user.len() == 1 || it.user[1] == "spawns")
            && whole * 10 > samples.len() * 9,
        "{whole} of {}",
        samples.len()
    );
}

fn plt_stubs_have_names_and_callers(it: &Sandbox) {
    for flags in
        ["-fuse-ld=bfd", "-fuse-ld=bfd -fcf-protection -z ibtplt", "-fuse-ld=lld", "-fuse-ld=mold"]
    {
        it.compile("gcc", &format!("{flags} $W/frames.c -o frames"));
        let stub = if flags.contains("mold") { "sched_getcpu$plt" } else { "sched_getcpu@plt" }; // mold's own symbol
        let profile = it.fold("-e page-faults -c 1 ./frames plt");
        let samples = profile.assert_chain(&[stub, "calls_out", "main"]);
        assert!(samples.iter().map(|it| it.weight).sum::<f64>() >= 100.0, "{flags}");
    }
}

fn failures_are_kept_and_can_be_replayed(it: &Sandbox) {
    super::no_tables::build(it, "gcc", "-s");
    it.record("--keep-failed kept -e cpu-clock:u ./no_tables").says("they hold stack memory");
    assert_eq!(it.ok("rm no_tables bare.so; stat -c %a kept kept/* | uniq").stdout, "700\n600\n");
    let failures = it.files("kept/*no_frame_pointer.json");
    assert_eq!(failures.len(), 3);
    for name in failures {
        let description = it.text(&name);
        let read = |name: &str| std::fs::read(it.path("kept").join(name)).ok().map(Into::into);
        let (frames, verdict) = ringtap_unwinder::replay(description.as_bytes(), read).unwrap();
        assert_eq!(verdict, ringtap_proto::Verdict::Cut(ringtap_proto::Cut::NoFramePointer));
        assert_eq!(
            description.parse::<serde_json::Value>().unwrap()["frames"],
            serde_json::json!(frames)
        );
    }
    it.run("./ringtap record --keep-failed kept true").exits(2).says("is not empty");
}
