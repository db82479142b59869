//! Other profilers' recordings. simpleperf's come from real phones: they are the test data of the
//! Android Open Source Project, with simpleperf's own expected results.

mod layouts;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

use self::layouts::*;
use crate::harness::{
    Reader, Sandbox, cases, field, number, repository, skip, sql, stdout, tool, traced_perf_trace,
    varint_field, without_art_beside_oat,
};

cases![
    simpleperfs_stacks_match_its_own_results,
    simpleperf_reads_the_same_in_a_copy,
    every_recording_has_the_samples_that_simpleperf_reports,
    stacks_match_simpleperfs_gecko_profiles,
    raw_stacks_unwind_through_arts_compiled_code,
    time_off_the_cpu_has_simpleperfs_totals,
    a_proguard_mapping_restores_names,
    a_damaged_recording_is_read_in_part_or_refused,
    simpleperfs_raw_recording_of_this_machine_is_unwound,
    each_of_simpleperfs_architectures_is_read,
    simpleperfs_old_tracing_data_is_passed_over,
    a_compressed_recording_has_the_same_samples,
    samples_beside_a_hardware_trace_are_read,
    a_symbol_map_names_generated_code,
    a_sample_within_exec_has_only_its_kernel_frames,
    a_recording_may_lack_every_feature,
    traced_perfs_trace_is_what_perfetto_makes_of_it,
    traced_perfs_samples_are_found_inside_a_system_trace,
    real_traces_have_perfettos_counts_and_no_loss,
    samples_out_of_scope_are_no_loss,
    a_trace_may_be_compressed_with_zstd,
    stripped_code_gets_names_afterwards,
    exported_symbols_give_perf_names,
];

/// The directory with the test data of another `project`.
pub fn corpus(project: &str) -> std::path::PathBuf {
    let corpus = std::env::var_os("RINGTAP_CORPUS")
        .map_or(repository().join("../shared/corpus"), Into::into);
    if !corpus.join(project).is_dir() {
        skip(format!("RINGTAP_CORPUS names no directory with {project}'s test data in {project}/"));
    }
    corpus.join(project)
}

/// Makes `corpus` lead to simpleperf's test data.
pub fn need_corpus(it: &Sandbox) {
    std::os::unix::fs::symlink(corpus("simpleperf"), it.path("corpus")).unwrap();
}

/// A name without its templates, parameters and return type, which demanglers spell differently.
/// We also spell an unnamed place in our own way.
pub fn bare_name(name: &str) -> String {
    // Other tools leave a symbol mangled if control flow integrity has added a hash to it.
    if let Some((symbol, hash)) = name.rsplit_once('$')
        && symbol.starts_with("_Z")
        && hash.len() == 32
    {
        static KNOWN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
        let demangle = || stdout(Command::new(tool("c++filt")).arg(symbol));
        let name = KNOWN.lock().unwrap().entry(symbol.to_owned()).or_insert_with(demangle).clone();
        return bare_name(name.trim_end());
    }
    let name = name.replace("(anonymous namespace)", "").replace("[+", "+0x");
    let mut depth = 0;
    let outside_templates = name.chars().filter(|&it| {
        depth += i32::from(it == '<') - i32::from(it == '>');
        depth == 0 && it != '>'
    });
    let name: String = outside_templates.collect();
    let name = name.split_once('(').map_or(&*name, |it| it.0.trim().rsplit(' ').next().unwrap());
    name.trim_end_matches(']').to_owned()
}

/// Each sample's first line, and each frame's address and name.
fn paragraphs(text: &str, has_offsets: bool) -> Vec<Vec<String>> {
    let frame = |(line, _): (&str, &str)| {
        let (address, name) = line.split_once(' ').unwrap();
        format!(
            "{address} {}",
            bare_name(if has_offsets { name.rsplit_once('+').unwrap().0 } else { name })
        )
    };
    let lines = |block: &str| {
        let frames = block.lines().skip(1).map(|it| it.trim().trim_end_matches(')'));
        let frames: Vec<_> = frames.map(|it| it.rsplit_once(" (").unwrap()).collect();
        // Only simpleperf's text lacks offsets.
        let frames = if has_offsets { frames } else { without_art_beside_oat(&frames) };
        let heading = block.lines().take(1).map(|it| it.replace('\t', " "));
        heading.chain(frames.into_iter().map(frame)).collect()
    };
    text.trim().split("\n\n").map(lines).collect()
}

fn simpleperfs_stacks_match_its_own_results(it: &Sandbox) {
    need_corpus(it);
    it.ok("./ringtap convert corpus/perf_display_bitmaps.data -o p.txt");
    let (ours, theirs) = (
        paragraphs(&it.text("p.txt"), true),
        paragraphs(&it.text("corpus/perf_display_bitmaps.perf-script"), false),
    );
    assert_eq!((ours.len(), theirs.len()), (525, 525));
    ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_eq!(*ours, theirs));
    assert_eq!(number(&it.path("p.txt"), "select count(*) from cpu_profile_stack_sample"), 525.0);

    // simpleperf's folded stacks lack the leaf.
    let fold = |text: &str, dropped: usize| {
        let mut weights = BTreeMap::<Vec<String>, u64>::new();
        for (stack, weight) in text.lines().map(|line| line.rsplit_once(' ').unwrap()) {
            let frames: Vec<_> = stack.split(';').map(bare_name).collect();
            *weights.entry(frames[..frames.len() - dropped].to_vec()).or_default() +=
                weight.parse::<u64>().unwrap();
        }
        weights
    };
    for (name, expected) in [
        ("perf_with_jit_symbol", "foldedstack_addrs"),
        ("perf_with_two_event_types", "foldedstack"),
    ] {
        let ours = it
            .ok(&format!("./ringtap convert corpus/{name}.data --weight period -o folded:-"))
            .stdout;
        assert_eq!(
            fold(&ours, 1),
            fold(&it.text(&format!("corpus/{name}.{expected}")), 0),
            "{name}"
        );
    }
}

fn simpleperf_reads_the_same_in_a_copy(it: &Sandbox) {
    need_corpus(it);
    for name in
        ["perf_with_interpreter_frames", "perf_with_jit_symbol", "runtest_two_functions_arm64_perf"]
    {
        it.ok(&format!("./ringtap convert corpus/{name}.data -o p.data -o p.pftrace"));
        let mut original = it.read(Reader::Simpleperf, &format!("corpus/{name}.data"));
        original.samples.iter_mut().for_each(|it| it.hide_art_beside_oat());
        // Without a name, each reader writes something else.
        let names = |frames: &[String]| -> Vec<_> {
            frames
                .iter()
                .map(|it| bare_name(it))
                .filter(|it| !it.contains("+0x") && !["", "unknown", "[NULL"].contains(&&**it))
                .collect()
        };
        let stacks = |profile: &crate::harness::Profile| {
            let mut stacks: Vec<_> =
                profile.samples.iter().map(|it| (it.tid, names(&it.user))).collect();
            stacks.sort_by_key(|it| it.0);
            stacks
        };
        for copy in [it.read(Reader::Perfetto, "p.pftrace"), it.read(Reader::Perfetto, "p.data")] {
            assert_eq!(copy.samples.len(), original.samples.len(), "{name}");
            for (ours, theirs) in stacks(&copy).iter().zip(stacks(&original)) {
                // There are names that simpleperf cannot demangle.
                let agree =
                    ours.1.iter().zip(&theirs.1).all(|it| it.0 == it.1 || it.1.starts_with("_Z"));
                assert!(
                    agree && (ours.0, ours.1.len()) == (theirs.0, theirs.1.len()),
                    "{name}: {ours:?}, and not {theirs:?}"
                );
            }
        }
    }
}

fn every_recording_has_the_samples_that_simpleperf_reports(it: &Sandbox) {
    need_corpus(it);
    for file in it.files("corpus/*.data") {
        let ours =
            paragraphs(&it.ok(&format!("./ringtap convert {file} -o script:-")).stdout, true);
        // With time off the CPU, simpleperf reports other samples than it has. See the cases below.
        if file.contains("offcpu") || file.contains("small_map_range") {
            continue;
        }
        let mut theirs = it.read(Reader::Simpleperf, &file).samples;
        theirs.iter_mut().for_each(|it| it.hide_art_beside_oat());
        assert_eq!(ours.len(), theirs.len(), "{file}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let parts =
                [format!("/{} [", theirs.tid), format!(": {} {}:", theirs.weight, theirs.event)];
            assert!(parts.iter().all(|it| ours[0].contains(it)), "{ours:?}, and not {theirs:?}");
            // Raw stacks go further here than in simpleperf's report.
            let mut names = ours[1..].iter().map(|it| it.split_once(' ').unwrap().1);
            let mut expected = theirs.kernel.iter().chain(&theirs.user);
            let agree =
                expected.all(|theirs| names.next().is_some_and(|it| is_same_function(it, theirs)));
            assert!(agree, "{file}: {ours:?}, and not {theirs:?}");
        }
    }
}

/// There are names that simpleperf cannot demangle, and places that have none.
fn is_same_function(ours: &str, theirs: &str) -> bool {
    let is_unnamed = |name: &str| bare_name(name).contains("+0x") || name.starts_with("0x");
    bare_name(ours) == bare_name(theirs)
        || theirs.starts_with("_Z")
        || is_unnamed(ours) && is_unnamed(theirs)
}

fn stacks_match_simpleperfs_gecko_profiles(it: &Sandbox) {
    need_corpus(it);
    for name in ["perf_with_interpreter_frames", "perf_with_jit_symbol"] {
        let text = it.ok(&format!("./ringtap convert corpus/{name}.data -o script:-")).stdout;
        let ours = paragraphs(&text, true);
        let gecko: serde_json::Value =
            serde_json::from_str(&it.text(&format!("corpus/{name}.gecko.json"))).unwrap();
        for thread in gecko["threads"].as_array().unwrap() {
            let index = |value: &serde_json::Value| value.as_u64().map(|it| it as usize);
            let row = |table: &str, row: usize| &thread[table]["data"][row];
            let tid = format!("/{} [", thread["tid"]);
            let ours: Vec<_> = ours.iter().filter(|it| it[0].contains(&tid)).collect();
            assert_eq!(ours.len(), thread["samples"]["data"].as_array().unwrap().len());
            for (sample, ours) in ours.into_iter().enumerate() {
                let stacks = std::iter::successors(index(&row("samples", sample)[0]), |&it| {
                    index(&row("stackTable", it)[0])
                });
                let theirs = stacks.map(|stack| {
                    let frame = row("frameTable", index(&row("stackTable", stack)[1]).unwrap());
                    let text = thread["stringTable"][index(&frame[0]).unwrap()].as_str().unwrap();
                    text.trim_end_matches(')').rsplit_once(" (in ").unwrap()
                });
                let theirs = without_art_beside_oat(&theirs.collect::<Vec<_>>());
                let names = ours[1..].iter().map(|it| it.split_once(' ').unwrap().1);
                let agree = names.zip(&theirs).all(|it| is_same_function(it.0, it.1.0));
                assert!(agree && ours.len() == theirs.len() + 1, "{ours:?}, and not {theirs:?}");
            }
        }
    }
}

/// The names and files of a recording's only sample, with the chain that simpleperf found wiped out.
fn unwound(it: &Sandbox, name: &str) -> Vec<String> {
    let mut file = std::fs::read(it.path(&format!("corpus/{name}.data"))).unwrap();
    let user_marker = (-512i64).to_le_bytes();
    let start = file.windows(8).rposition(|it| it == user_marker).unwrap();
    for frame in 1..file[start - 8] as usize {
        file[start + 8 * frame..][..8].copy_from_slice(&user_marker);
    }
    it.write("raw.data", file);
    let text = it.ok("./ringtap convert raw.data --show-art-frames -o script:-").stdout;
    text.lines().skip(1).map(str::to_owned).collect()
}

fn raw_stacks_unwind_through_arts_compiled_code(it: &Sandbox) {
    need_corpus(it);
    let arm64 = unwound(it, "perf_with_failed_unwinding_debug_info");
    assert!(
        arm64[1].contains("android.os.Handler.enqueueMessage+")
            && arm64[4].contains("android.os.Handler.post+"),
        "{arm64:#?}"
    );
    let x86_64 = unwound(it, "debug_unwind_small_map_range");
    assert!(
        x86_64[1].contains("RunFunction+") && x86_64[2].ends_with("/libart.so)"),
        "{x86_64:#?}"
    );
    // Without the phone's files, these end at once, and say so.
    let folded = it.ok("./ringtap convert corpus/perf_no_unwind.data -o folded:-").stdout;
    assert!(folded.lines().all(|line| line.contains(";[truncated];")));
    assert_eq!(
        folded
            .lines()
            .map(|it| it.rsplit(' ').next().unwrap().parse::<u32>().unwrap())
            .sum::<u32>(),
        8
    );
}

fn time_off_the_cpu_has_simpleperfs_totals(it: &Sandbox) {
    need_corpus(it);
    it.ok("./ringtap convert corpus/perf_with_trace_offcpu_v2.data -o p.data -o p.pftrace");
    let samples = it.read(Reader::Perf, "p.data").samples;
    for (event, expected) in
        [("cpu-clock", (208, 52_000_000.0)), ("sched:sched_switch", (91, 344_124_304.0))]
    {
        let weights: Vec<_> =
            samples.iter().filter(|it| it.event.starts_with(event)).map(|it| it.weight).collect();
        assert_eq!((weights.len(), weights.iter().sum()), expected);
    }
    assert_eq!(number(&it.path("p.pftrace"), "select sum(dur) from slice"), 344_124_304.0);
}

fn a_proguard_mapping_restores_names(it: &Sandbox) {
    need_corpus(it);
    let name = "com.example.android.displayingbitmaps.ui.ImageGridFragment.onItemClick";
    it.ok("./ringtap convert corpus/perf_need_proguard_mapping.data -o plain.pftrace
           ./ringtap convert corpus/perf_need_proguard_mapping.data --proguard-mapping corpus/proguard_mapping.txt -o p.data
           ./ringtap convert plain.pftrace --proguard-mapping corpus/proguard_mapping.txt -o p.pftrace");
    assert!(!it.read(Reader::Perfetto, "plain.pftrace").samples[0].has(name));
    for profile in it.both_formats() {
        assert!(profile.samples.len() == 1 && profile.samples[0].has(name), "{profile:?}");
    }
    it.run("./ringtap convert plain.pftrace --proguard-mapping plain.pftrace -o x.txt")
        .exits(2)
        .says("mapping.txt");
}

fn a_damaged_recording_is_read_in_part_or_refused(it: &Sandbox) {
    need_corpus(it);
    let (mut random, mut read) = (fastrand::Rng::with_seed(6), 0);
    for name in [
        "perf_with_failed_unwinding_debug_info",
        "perf_need_proguard_mapping",
        "runtest_two_functions_arm64_perf",
    ] {
        let original = std::fs::read(it.path(&format!("corpus/{name}.data"))).unwrap();
        for _ in 0..60 {
            let mut file =
                original[..random.usize(..4 * original.len()).min(original.len())].to_vec();
            (0..original.len() / 1000)
                .for_each(|_| *random.choice(&mut file).unwrap() = random.u8(..));
            it.write("damaged", file);
            let run = it.run("rm -rf s; ./ringtap convert damaged -o p.data -o p.pftrace -o p.txt --export-symbols s");
            assert!(
                run.status == 0 || run.status == 1 && run.stderr.contains("damaged"),
                "{run:?}"
            );
            read += usize::from(run.status == 0);
        }
    }
    assert!((20..170).contains(&read), "{read}");
}

fn simpleperfs_raw_recording_of_this_machine_is_unwound(it: &Sandbox) {
    crate::harness::need_root();
    // simpleperf keeps the build ids only of files that have a leaf, and others cannot be trusted.
    it.compile("gcc", "-static $W/chain.c -o chain");
    let simpleperf =
        format!("{} {}", tool("with-open-sysctls").display(), tool("simpleperf-device").display());
    it.ok(&format!("{simpleperf} record -e cpu-clock -f 300 -g --no-unwind -o raw.data ./chain"));
    it.ok("mkdir -p phone$PWD; mv chain phone$PWD; ./ringtap convert raw.data --symfs phone -o p.data -o p.pftrace");
    for profile in it.both_formats() {
        assert!(profile.assert_chain(super::CHAIN).iter().all(|it| it.has("_start")));
    }
}

fn traced_perfs_trace_is_what_perfetto_makes_of_it(it: &Sandbox) {
    it.write("traced.pftrace", traced_perf_trace("org.example.app", 10_101));
    it.write("mapping.txt", "org.example.Other -> z:\n");
    it.ok("./ringtap convert traced.pftrace --show-art-frames --proguard-mapping mapping.txt -o p.pftrace -o p.data
           ./ringtap convert traced.pftrace --weight period -o p.folded");
    let query = "select ts, cpu, tid, process.name, unwind_error from perf_sample join thread using (utid) join process using (upid) order by ts";
    let expected = sql(&it.path("traced.pftrace"), query);
    assert_eq!(
        sql(&it.path("p.pftrace"), query),
        expected.into_iter().take(60).collect::<Vec<_>>()
    );
    let frames = |file: &str| {
        let query = "select distinct coalesce(demangle(frame.name), frame.name, '') as function, mapping.name, build_id, rel_pc * (mapping.name != '/kernel')
            from stack_profile_frame frame join stack_profile_mapping mapping on mapping.id = frame.mapping
            where function not like 'ERROR%' order by 1";
        sql(&it.path(file), query)
    };
    assert_eq!(frames("p.pftrace"), frames("traced.pftrace"));
    for profile in it.both_formats() {
        assert_eq!(
            profile.assert_chain(&["shop::price(int)"])[0].kernel,
            ["do_sys_openat2", "el0t_64_sync"]
        );
    }
    assert_eq!(
        it.text("p.folded"),
        "RenderThread;__libc_init;org.example.Cart.add;org.example.Cart.total;shop::price(int);el0t_64_sync;do_sys_openat2 40000000
org.example.app:child;[truncated];qsort;base.apk!libshop.so+0x1234 40000000
org.example.stranger;__libc_init;stranger 40000000
"
    );
    assert_eq!(
        number(
            &it.path("p.pftrace"),
            "select sum(value) from stats where name = 'perf_cpu_lost_records'"
        ),
        6.0
    );
}

fn traced_perfs_samples_are_found_inside_a_system_trace(it: &Sandbox) {
    let field =
        |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
    // On CPU 0, at time 100, a `sched_switch` to thread 5. The packet is of sequence 9.
    let switch = field(4, &[field(5, b"other"), vec![6 << 3, 5]].concat());
    let bundle =
        [vec![1 << 3, 0], field(2, &[vec![1 << 3, 100, 2 << 3, 0], switch].concat())].concat();
    let ftrace = field(1, &[field(1, &bundle), vec![10 << 3, 9]].concat());
    let alone = traced_perf_trace("org.example.app", 10_101);
    it.write("system.pftrace", [&ftrace[..], &alone, &ftrace].concat());
    it.write("alone.pftrace", alone);
    let fold = |file: &str| it.ok(&format!("./ringtap convert {file} -o folded:-")).stdout;
    it.write("p.folded", fold("system.pftrace"));
    assert_eq!(it.text("p.folded"), fold("alone.pftrace"));
    let query = "select count(callsite_id), (select count(*) from sched) from perf_sample";
    let expected = [it.read(Reader::Folded, "p.folded").samples.len().to_string(), "2".to_owned()];
    assert_eq!(sql(&it.path("system.pftrace"), query), [expected]);
}

/// The numbers of samples that `file` has and lacks, by `ringtap report`.
fn kept_and_lost(it: &Sandbox, file: &str) -> (u64, u64) {
    let report = it.ok(&format!("./ringtap report {file} --json")).stdout;
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    (report["samples"].as_u64().unwrap(), report["lost_samples"].as_u64().unwrap())
}

/// Android 13's own traced_perf recorded these. In `no-scope`, it skipped 899 samples of processes
/// that it may not read.
fn real_traces_have_perfettos_counts_and_no_loss(it: &Sandbox) {
    let query = "
        with recursive depths(id, depth) as (
          select site.id, coalesce(frame.name, '') not like 'ERROR %' from stack_profile_callsite site
            join stack_profile_frame frame on frame.id = frame_id where parent_id is null
          union all
          select site.id, depths.depth + 1 from stack_profile_callsite site join depths on parent_id = depths.id)
        select ts, cpu, tid, pid, unwind_error, depths.depth, coalesce(demangle(frame.name), frame.name, '')
          from perf_sample join thread using (utid) join process using (upid) join depths on depths.id = callsite_id
          join stack_profile_callsite site on site.id = callsite_id join stack_profile_frame frame on frame.id = frame_id
          order by ts, cpu";
    for (name, samples) in [("running-app", 533), ("no-scope", 1636), ("launched-app-lost", 747)] {
        let trace = repository().join(format!("tests/traces/{name}.pftrace"));
        std::fs::copy(&trace, it.path("real.pftrace")).unwrap();
        assert_eq!(kept_and_lost(it, "real.pftrace"), (samples, 0), "{name}");
        // A filter keeps the packets from being copied unread.
        let run = it.ok("./ringtap convert real.pftrace --on-cpu -o p.pftrace");
        assert!(!run.stderr.contains("lost"), "{name}: {}", run.stderr);
        let expected = sql(&trace, query);
        assert_eq!(expected.len() as u64, samples, "{name}");
        assert_eq!(sql(&it.path("p.pftrace"), query), expected, "{name}");
    }
}

/// Since Perfetto 50, a sample of a process outside the scope is noted too, with reason 4.
fn samples_out_of_scope_are_no_loss(it: &Sandbox) {
    let skipped = |pid: u64, reason: u64| {
        let sample = [(1, 0), (2, pid), (3, pid), (18, reason)].map(|it| varint_field(it.0, it.1));
        field(1, [varint_field(10, 3), field(66, sample.concat())].concat())
    };
    let trace = traced_perf_trace("org.example.app", 10_101);
    let others = [skipped(9, 4), skipped(10, 1), skipped(10, 2), skipped(10, 3)].concat();
    it.write("others.pftrace", [&trace[..], &others].concat());
    it.write("own.pftrace", [trace, others, skipped(700, 1), skipped(700, 2)].concat());
    assert_eq!(kept_and_lost(it, "others.pftrace"), (60, 6));
    assert_eq!(kept_and_lost(it, "own.pftrace"), (60, 8));
    it.ok("./ringtap convert own.pftrace -o p.folded")
        .says("traced_perf skipped 3 of process 700 (org.example.app)");
}

fn a_trace_may_be_compressed_with_zstd(it: &Sandbox) {
    let traces = repository().join("tests/traces");
    std::fs::copy(traces.join("running-app.pftrace"), it.path("plain.pftrace")).unwrap();
    // `zstd` made it of a pipe. So, as in Perfetto, the frame does not tell its size.
    let packets = std::fs::read(traces.join("running-app.zst")).unwrap();
    it.write("zstd.pftrace", field(1, field(133, &packets)));
    let text = |file: &str| it.ok(&format!("./ringtap convert {file} -o script:-")).stdout;
    assert_eq!(text("zstd.pftrace"), text("plain.pftrace"));
    assert_eq!(kept_and_lost(it, "zstd.pftrace"), (533, 0));
    it.write("cut.pftrace", field(1, field(133, &packets[..packets.len() / 2])));
    it.run("./ringtap report cut.pftrace").exits(1).says("cannot be decompressed");
}

fn stripped_code_gets_names_afterwards(it: &Sandbox) {
    it.build("chain");
    it.ok("mkdir build; cp chain build; strip chain");
    it.record("--trace-offcpu sh -c './chain; sleep 0.1'");
    it.ok("mv p.data bare.data; mv p.pftrace bare.pftrace
           ./ringtap convert bare.data --symbol-paths build -o p.data; ./ringtap convert bare.pftrace --symbol-paths build -o p.pftrace");
    for profile in it.both_formats() {
        profile.assert_chain(super::CHAIN);
        assert_eq!(profile.samples.len(), it.stat("/samples"));
    }
    let slices = |file: &str| sql(&it.path(file), "select ts, dur, name from slice order by 1, 2");
    assert_eq!(slices("p.pftrace"), slices("bare.pftrace"));
}

fn exported_symbols_give_perf_names(it: &Sandbox) {
    it.build("chain");
    it.record("--export-symbols symbols ./chain").says("--symfs symbols");
    it.run("./ringtap record --export-symbols /proc/absent touch ran")
        .exits(2)
        .says("another path");
    it.ok("rm chain; [ ! -e ran ]");
    for options in ["script --symfs symbols", "--buildid-dir symbols script"] {
        let text = it.perf(&format!("{options} -i p.data -F ip,sym"));
        assert!(
            super::CHAIN.iter().all(|name| text.matches(&format!(" {name}\n")).count() > 10),
            "{text}"
        );
    }
    it.run("./ringtap convert p.data --export-symbols symbols").exits(2).says("not empty");

    need_corpus(it);
    it.ok(
        "./ringtap convert corpus/perf_display_bitmaps.data -o phone.data --export-symbols phone",
    );
    // Without them, perf must not take the names of the kernel that it runs on.
    let bare = it.perf("script -i phone.data -F ip,sym,dso");
    let in_kernel: Vec<_> = bare.lines().filter(|it| it.contains("kernel.kallsyms")).collect();
    assert!(in_kernel.len() > 100 && in_kernel.iter().all(|it| it.contains("[unknown]")), "{bare}");
    let text = it.perf("script -i phone.data --symfs phone --kallsyms phone/kallsyms -F ip,sym");
    for name in [
        "glTexSubImage2D",
        "android.os.Looper.loop",
        "ImageWorker$BitmapWorkerTask.doInBackground",
        "do_mem_abort.cfi",
    ] {
        assert!(text.contains(name), "{name}");
    }
}
