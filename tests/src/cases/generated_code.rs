//! Perf maps, jitdumps and marker files, from a program whose every line is known.

use crate::harness::{Profile, Reader, Sandbox, cases, need_root, number, sql, tool};

cases![
    a_perf_map_names_earlier_samples_and_bad_lines_are_counted,
    a_map_is_found_inside_a_container,
    a_map_that_is_stale_foreign_or_no_file_is_not_read,
    a_jitdump_follows_moves_reuse_and_unwind_records,
    a_jitdump_names_the_code_whose_mapping_simpleperf_leaves_out,
    markers_become_slices_on_their_thread,
];

fn assert_map(profile: &Profile) {
    profile.assert_chain(&["first", "with a prefix; and spaces", "run", "main"]);
    profile.assert_chain(&["second", "written late", "run", "main"]);
    assert!(
        profile
            .in_leaf("third")
            .iter()
            .all(|it| !it.user[1].contains("half") && it.user[2] == "run")
    );
}

fn a_perf_map_names_earlier_samples_and_bad_lines_are_counted(it: &Sandbox) {
    it.build("generator");
    let pid = it.record("-o p.folded ./generator map").says("skipped 2 entries").stdout;
    it.read(Reader::Perf, "p.data").assert_chain(&["second", "written late", "run"]);
    it.ok(&format!("rm /tmp/perf-{}.map; ./ringtap convert p.pftrace -o copy.data", pid.trim()));
    it.all_readers()[1..].iter().for_each(assert_map);
    assert_map(&it.read(Reader::Simpleperf, "copy.data"));
    let folded = it.read(Reader::Folded, "p.folded");
    folded.assert_chain(&["first", "with a prefix: and spaces", "run"]);
    folded.assert_chain(&["second", "written late", "run"]);
}

fn a_map_is_found_inside_a_container(it: &Sandbox) {
    need_root();
    it.build("generator");
    let run = it.record(
        "unshare -mpf sh -c 'exec 3<generator; mount -t tmpfs none /tmp; exec /proc/self/fd/3 map'",
    );
    assert_eq!(run.stdout, "1\n");
    it.both_formats().iter().for_each(assert_map);
}

fn a_map_that_is_stale_foreign_or_no_file_is_not_read(it: &Sandbox) {
    need_root();
    it.ok("sed 's,/tmp/perf-%d.map,unused-%d,' $W/generator.c >generator.c");
    it.compile("gcc", "-I$W generator.c -o generator");
    it.write("names", "0 7fffffffffff planted\n");
    let plantings = [
        ("cp names $map", true),
        ("cp names $map; touch -d yesterday $map", false),
        ("cp names $map; chown 12345 $map", false),
        ("touch names; ln -s $PWD/names $map", false),
        ("mkfifo $map", false),
    ];
    for (planting, is_read) in plantings {
        let profile = it.fold(&format!(
            "sh -c 'map=/tmp/perf-$$.map; echo $map >planted; {planting}; exec ./generator map'"
        ));
        it.ok("rm $(cat planted)");
        assert_eq!(profile.in_leaf("first")[0].has("planted"), is_read, "{planting}");
    }
}

fn a_jitdump_follows_moves_reuse_and_unwind_records(it: &Sandbox) {
    it.build("generator");
    it.record("./generator dump");
    it.ok("rm jit-*.dump");
    for profile in &it.all_readers()[1..] {
        for (leaf, name) in [
            ("first", "original"),
            ("second", "original"),
            ("third", "successor"),
            ("fourth", "frameless"),
        ] {
            profile.assert_chain(&[leaf, name, "run", "main"]);
        }
    }
}

fn a_jitdump_names_the_code_whose_mapping_simpleperf_leaves_out(it: &Sandbox) {
    need_root();
    it.compile(
        "gcc",
        "-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer $W/generator.c -o generator",
    );
    it.ok(&format!(
        "{} {} record -e cpu-clock:u -f 500 --call-graph fp -o theirs.data ./generator dump
         ./ringtap convert theirs.data -o p.folded",
        tool("with-open-sysctls").display(),
        tool("simpleperf-device").display()
    ));
    let profile = it.read(Reader::Folded, "p.folded");
    for (function, name) in [("first", "original"), ("second", "original"), ("third", "successor")]
    {
        let samples: Vec<_> = profile.samples.iter().filter(|it| it.has(function)).collect();
        assert!(samples.len() > 10 && samples.iter().all(|it| it.has(name)), "{function}");
    }
}

fn markers_become_slices_on_their_thread(it: &Sandbox) {
    it.build("generator");
    let pid = it.record("./generator markers").says("skipped 1 entry").stdout;
    let (trace, slices) = (
        it.path("p.pftrace"),
        "slice join thread_track track on track.id = track_id join thread using (utid)",
    );
    let rows = sql(&trace, &format!("select slice.name, tid, depth from {slices} order by depth"));
    assert_eq!(rows, [["<b>both</b>", pid.trim(), "0"], ["first part", pid.trim(), "1"]]);
    let inside = |name: &str| {
        number(
            &trace,
            &format!(
                "select count(*) from perf_sample sample, slice where name = '{name}' and sample.ts between slice.ts and slice.ts + dur"
            ),
        )
    };
    let in_first =
        it.read(Reader::Perfetto, "p.pftrace").samples.iter().filter(|it| it.has("first")).count()
            as f64;
    assert!(
        (inside("first part") - in_first).abs() <= 2.0 && inside("<b>both</b>") > 1.8 * in_first
    );
}
