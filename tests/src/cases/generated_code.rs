//! Perf maps, jitdumps and marker files, from a program whose every line is known.

use crate::harness::{Profile, Reader, Sandbox, cases, need_root, number, sql, tool};

cases![
    a_perf_map_names_earlier_samples_and_bad_lines_are_counted,
    a_map_is_found_inside_a_container,
    a_map_that_is_stale_foreign_or_no_file_is_not_read,
    a_jitdump_follows_moves_reuse_and_unwind_records,
    a_jitdump_names_the_code_whose_mapping_simpleperf_leaves_out,
    a_later_line_replaces_only_the_bytes_that_it_covers,
    a_map_names_what_a_dead_jitdump_does_not,
    a_forked_child_has_its_parents_entries_as_they_were,
    a_child_that_was_forked_before_the_attach_has_them_too,
    both_files_name_code_in_a_mapped_file,
    a_map_is_awaited_from_a_command_that_the_duration_ends,
    symbolize_takes_a_map_that_was_written_afterwards,
    every_one_of_many_mappings_is_unwound_through,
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

/// Records `generator`, and checks that each of its working functions has that generated caller.
fn assert_callers(it: &Sandbox, arguments: &str, callers: &[(&str, &str)]) {
    it.build("generator");
    for pid in it.record(arguments).stdout.lines() {
        it.ok(&format!("rm -f /tmp/perf-{pid}.map"));
    }
    for profile in it.both_formats() {
        for (leaf, caller) in callers {
            profile.assert_chain(&[leaf, caller, "run", "main"]);
        }
    }
}

fn a_later_line_replaces_only_the_bytes_that_it_covers(it: &Sandbox) {
    let callers = [("first", "outer"), ("second", "inner"), ("third", "outer")];
    assert_callers(it, "./generator overlap", &callers);
}

fn a_map_names_what_a_dead_jitdump_does_not(it: &Sandbox) {
    let callers = [("first", "dumped"), ("second", "mapped"), ("third", "successor")];
    assert_callers(it, "./generator dead-dump", &callers);
}

fn a_forked_child_has_its_parents_entries_as_they_were(it: &Sandbox) {
    let callers = [
        ("first", "inherited"),
        ("second", "the child's"),
        ("third", "the parent's"),
        ("fourth", "replaced in the child"),
    ];
    assert_callers(it, "./generator fork dump", &callers);
    assert_callers(it, "./generator fork map", &callers);
}

fn a_child_that_was_forked_before_the_attach_has_them_too(it: &Sandbox) {
    it.build("generator");
    let parent = it.start("exec ./generator worker");
    it.wait_for("worker");
    it.mark_counts_as_timing();
    let profile = it.fold(&format!("-p {} --duration 0.3", it.text("worker")));
    it.ok(&format!("rm /tmp/perf-{}.map", parent.pid()));
    profile.assert_chain(&["first", "inherited", "run", "main"]);
}

fn both_files_name_code_in_a_mapped_file(it: &Sandbox) {
    it.write("code.bin", [0; 4096]);
    for kind in ["map", "dump"] {
        assert_callers(it, &format!("./generator file {kind}"), &[("first", "precompiled")]);
        it.ok("./ringtap convert p.data -o p.folded");
        it.read(Reader::Folded, "p.folded").assert_chain(&["second", "code.bin+0x15", "run"]);
    }
}

fn a_map_is_awaited_from_a_command_that_the_duration_ends(it: &Sandbox) {
    it.mark_counts_as_timing();
    assert_callers(it, "--duration 0.4 ./generator at-exit", &[("first", "written at exit")]);
}

fn symbolize_takes_a_map_that_was_written_afterwards(it: &Sandbox) {
    it.build("generator");
    let map = format!("perf-{}.map", it.record("./generator silent").stdout.trim());
    let placings = [
        (format!("cp names /tmp/{map}"), "", true),
        (format!("cp names /tmp/{map}; touch -d yesterday /tmp/{map}"), "", false),
        (format!("ln -s $PWD/names /tmp/{map}"), "", false),
        (format!("mkdir -p maps; cp names maps/{map}"), "--symbol-paths maps", true),
        (format!("mkdir -p root/tmp; cp names root/tmp/{map}"), "--symfs root", true),
    ];
    for (placing, options, is_read) in placings {
        for input in ["p.data", "p.pftrace"] {
            let run = it.ok(&format!(
                "{placing}; ./ringtap symbolize {input} {options} -o p.folded; rm -f /tmp/{map}"
            ));
            let profile = it.read(Reader::Folded, "p.folded");
            let is_named = profile.in_leaf("first").iter().all(|it| it.has("written afterwards"));
            assert_eq!(is_named, is_read, "{placing}, {input}");
            assert_eq!(run.stderr.contains("no perf map names this code"), !is_read, "{run:?}");
        }
    }
}

fn every_one_of_many_mappings_is_unwound_through(it: &Sandbox) {
    it.build("mappings");
    for sample in it.fold("./mappings 6000").in_leaf("work") {
        assert!(sample.user[1].starts_with("perf-") && sample.user[2] == "main", "{sample:?}");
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
