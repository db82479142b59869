//! Recordings that perf makes, with what perf itself reads in them.

use std::collections::BTreeMap;

use super::CHAIN;
use crate::harness::{Profile, Reader, Sandbox, cases, tool};

cases![
    every_sample_is_what_perf_script_prints,
    raw_stacks_are_unwound_for_perfetto,
    events_and_groups_have_perf_reports_totals,
    both_kinds_of_compressed_record_are_read,
    a_running_process_keeps_its_mappings,
    only_the_recorded_files_give_names,
    generated_code_has_names,
    a_recording_that_is_cut_short_gives_what_it_holds,
    what_cannot_be_read_is_refused_by_name,
];

/// The start of a `perf record` whose cache, if `options` do not turn it off, is in the sandbox.
fn perf_record(options: &str) -> String {
    let event = if options.contains("-e ") { "" } else { "-e cpu-clock" };
    format!("HOME=$PWD {} record -q --no-bpf-event {event} {options}", tool("perf").display())
}

fn record(it: &Sandbox, options: &str, command: &str) -> String {
    it.ok(&format!("{} {command}", perf_record(&format!("-N -F 1000 -o in.data {options}")))).stdout
}

fn build_with_frame_pointers(it: &Sandbox, name: &str) {
    it.compile("gcc", &format!("-fno-omit-frame-pointer $W/{name}.c -o {name}"));
}

fn fold(it: &Sandbox, arguments: &str) -> Profile {
    it.ok(&format!("HOME=$PWD ./ringtap convert {arguments} -o p.folded"));
    it.read(Reader::Folded, "p.folded")
}

/// Checks each sample's thread, time, event, period and frames. Libraries have aliases and gaps in
/// their symbols, which readers treat differently, so only the names of `known` are compared.
#[track_caller]
fn assert_same_as_perfs(it: &Sandbox, known: &[&str]) {
    it.ok("./ringtap convert in.data -o p.data");
    let [ours, theirs] = ["p.data", "in.data"].map(|file| {
        let lines = it.read(Reader::Perf, file).samples.into_iter().map(|mut sample| {
            let places = sample.user.iter().enumerate().filter(|it| known.contains(&&**it.1));
            sample.user = places.map(|(depth, name)| format!("{depth} {name}")).collect();
            // perf names a caller by its return address, which may lie in the next function.
            sample.kernel.iter_mut().skip(1).for_each(String::clear);
            sample.files.clear();
            format!("{sample:?}")
        });
        lines.collect::<Vec<_>>()
    });
    assert!(ours.len() == theirs.len() && ours.len() > 50, "{} and {}", ours.len(), theirs.len());
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
}

fn every_sample_is_what_perf_script_prints(it: &Sandbox) {
    build_with_frame_pointers(it, "family");
    build_with_frame_pointers(it, "chain");
    let known = [CHAIN, &["parent_work", "child_work", "thread_work", "named"]].concat();
    // Small rings make many rounds.
    record(it, "-g -m 2", "sh -c './family fork & ./chain 50; wait'");
    assert_same_as_perfs(it, &known);
    for options in ["", "-z"] {
        let record = perf_record(&format!("-N -F 1000 -g {options} -o -"));
        it.ok(&format!("{record} ./chain 80 | tee in.data | ./ringtap convert -o piped.folded"));
        it.read(Reader::Folded, "piped.folded").assert_thread("chain", CHAIN);
        assert_same_as_perfs(it, &known);
    }

    // The kernel's names are compared where ringtap itself has put them.
    record(it, "-g", "dd if=/dev/urandom of=/dev/null bs=1M count=30");
    let mut theirs: Vec<_> = it.read(Reader::Perf, "in.data").samples;
    theirs.iter_mut().for_each(|it| it.kernel.retain(|name| name.contains("random")));
    let mut ours = fold(it, "in.data").samples;
    ours.iter_mut().for_each(|it| it.user.retain(|name| name.contains("random")));
    let [mut ours, mut theirs]: [Vec<_>; 2] = [
        ours.into_iter().map(|it| it.user).collect(),
        theirs.into_iter().map(|it| it.kernel).collect(),
    ];
    ours.sort();
    theirs.sort();
    assert_eq!(ours, theirs);
    assert!(!crate::harness::is_root() || ours.iter().any(|it| !it.is_empty()));
}

fn raw_stacks_are_unwound_for_perfetto(it: &Sandbox) {
    it.build("chain");
    record(it, "--call-graph dwarf", "./chain 100");
    it.ok("./ringtap convert in.data -o p.pftrace");
    let (ours, theirs) = (it.read(Reader::Perfetto, "p.pftrace"), it.read(Reader::Perf, "in.data"));
    assert_eq!(ours.samples.len(), theirs.samples.len());
    let depths = |it: &Profile| -> Vec<_> {
        it.assert_chain(CHAIN).iter().map(|it| it.user.len()).collect()
    };
    assert_eq!(depths(&ours), depths(&theirs));
    assert!(ours.in_leaf("inner").iter().all(|it| it.has("_start")));

    record(it, "--call-graph dwarf,128 -z", "./chain 50");
    assert!(fold(it, "in.data").assert_chain(&CHAIN[..2]).iter().all(|it| it.has("[truncated]")));

    // Most of its time is in the vdso.
    it.write("clock.c", "#include <time.h>\nint main() { struct timespec t; for (int n = 2e6; n--;) clock_gettime(CLOCK_MONOTONIC, &t); }");
    it.compile("gcc", "clock.c -o clock");
    for options in ["", "-z"] {
        record(it, &format!("--call-graph dwarf {options}"), "./clock");
        it.ok("./ringtap convert in.data -o p.txt");
        let text = it.text("p.txt");
        let in_vdso: Vec<_> = text.split("\n\n").filter(|it| it.contains("[vdso])")).collect();
        assert!(in_vdso.len() > 5 && in_vdso.iter().all(|it| it.contains(" main+")), "{text}");
    }
}

/// By event and function: the samples and periods that `perf report` gives to its own code.
fn report(it: &Sandbox, file: &str) -> BTreeMap<(String, String), String> {
    let options = "--stdio --no-group --no-children -g none -F sample,period,sym -t ';'";
    let text = it.perf(&format!("report -i {file} {options}"));
    let (mut event, mut totals) = ("", BTreeMap::new());
    for line in text.lines() {
        if line.starts_with("# Samples") {
            event = line.split('\'').nth(1).unwrap();
        } else if let Some((numbers, name @ ("touch" | "work"))) = line.trim().split_once(";[.] ") {
            totals.insert((event.to_owned(), name.to_owned()), numbers.replace(' ', ""));
        }
    }
    totals
}

fn events_and_groups_have_perf_reports_totals(it: &Sandbox) {
    it.build("faults");
    for options in [
        "-F 500 -e cpu-clock,page-faults",
        "-F 500 -e cpu-clock/call-graph=dwarf/ -e page-faults/period=7/ --sample-cpu",
        // The faults lead the group: `touch` is mostly in the kernel, so a clock may never hit it.
        "-c 50 -e '{page-faults,cpu-clock}:S'",
        "-e cpu-clock/period=2000000/,page-faults/period=9/ --per-thread --no-timestamp -d",
    ] {
        it.ok(&format!("{} -N -o in.data ./faults 4000", perf_record(options)));
        it.ok("./ringtap convert in.data -o p.data");
        let theirs = report(it, "in.data");
        assert!(theirs.len() >= 2, "{options}: {theirs:?}");
        assert_eq!(report(it, "p.data"), theirs, "{options}");
    }
}

/// Newer versions of perf pad their compressed records, and give them another number.
fn both_kinds_of_compressed_record_are_read(it: &Sandbox) {
    it.build("chain");
    // Far more than zstd's window, in many rounds.
    it.ok(&format!(
        "{} ./chain 100 >in.data",
        perf_record("-N -F 4000 --call-graph dwarf -z -m 64 -o -")
    ));
    let original = std::fs::read(it.path("in.data")).unwrap();
    let (mut padded, mut rest) = (original[..16].to_vec(), &original[16..]);
    while !rest.is_empty() {
        let record = rest.split_off(..u16::from_le_bytes([rest[6], rest[7]]).into()).unwrap();
        if record[0] != 81 {
            padded.extend(record);
            continue;
        }
        for part in record[8..].chunks(1001) {
            let size = 16 + part.len().next_multiple_of(8);
            padded.extend([83 | size << 48, part.len()].map(usize::to_le_bytes).as_flattened());
            padded.extend(part.iter().chain(&[0; 8]).take(size - 16));
        }
    }
    it.write("padded.data", padded);
    let expected = it.perf("script -i in.data -G -F tid").lines().count();
    for file in ["in.data", "padded.data"] {
        let profile = fold(it, file);
        profile.assert_chain(CHAIN);
        assert_eq!(profile.samples.len(), expected);
    }
}

fn a_running_process_keeps_its_mappings(it: &Sandbox) {
    it.build("family");
    let job = it.start("exec ./family threads");
    crate::harness::wait_until("its threads", || job.proc("status").contains("Threads:\t3"));
    // perf ends by a signal if its target goes first.
    let wait = format!(
        "sh -c 'touch go; while grep -qs Threads:.[23] /proc/{}/status; do sleep 0.02; done' || true",
        job.pid()
    );
    record(it, &format!("--call-graph dwarf -p {}", job.pid()), &wait);
    let profile = fold(it, "in.data");
    profile.assert_chain(&["thread_work", "named"]);
    assert!(profile.threads().ends_with(&["first", "second"]), "{:?}", profile.threads());
}

fn only_the_recorded_files_give_names(it: &Sandbox) {
    it.build("chain");
    for (name, options) in [("cached", ""), ("mapped", "-N --buildid-mmap"), ("bare", "-N -z")] {
        it.ok(&format!("{} -F 1000 -o {name}.data ./chain 50", perf_record(options)));
        fold(it, &format!("{name}.data")).assert_chain(&["inner"]);
    }
    // The cache has a link to the file, so it is replaced rather than overwritten.
    it.ok("mkdir old; mv .debug chain old");
    it.compile("gcc", "-Dinner=impostor $W/chain.c -o chain");
    let assert_unnamed = |name: &str| {
        let run = it.ok(&format!("HOME=$PWD ./ringtap convert {name}.data -o folded:-"));
        let text = run.says("chain has changed since perf recorded it").stdout;
        assert!(
            text.contains(";chain+0x") && !text.contains("impostor") && !text.contains("inner"),
            "{text}"
        );
    };
    for name in ["cached", "mapped", "bare"] {
        assert_unnamed(name);
    }
    fold(it, "mapped.data --symbol-paths old/chain").assert_chain(&["inner"]);
    it.ok("mv old/.debug .");
    fold(it, "cached.data").assert_chain(&["inner"]);

    // The same inode, with other content.
    record(it, "-z", "./chain 50");
    it.ok("touch -d '1 second ago' in.data; cat old/chain >chain");
    assert_unnamed("in");
}

fn generated_code_has_names(it: &Sandbox) {
    it.build("generator");
    let pid = record(it, "--call-graph dwarf", "./generator map");
    let profile = fold(it, "in.data");
    it.ok(&format!("rm /tmp/perf-{}.map", pid.trim()));
    profile.assert_chain(&["first", "with a prefix: and spaces", "run", "main"]);
    profile.assert_chain(&["second", "written late", "run", "main"]);

    record(it, "--call-graph dwarf -k mono", "./generator dump");
    let profile = fold(it, "in.data");
    for (leaf, name) in [("second", "original"), ("third", "successor"), ("fourth", "frameless")] {
        profile.assert_chain(&[leaf, name, "run", "main"]);
    }
}

fn a_recording_that_is_cut_short_gives_what_it_holds(it: &Sandbox) {
    build_with_frame_pointers(it, "chain");
    // perf writes one CPU's records after another's, so the mappings must be on the samples' CPU.
    it.ok(&format!("taskset -c 0 env {} ./chain 100", perf_record("-N -F 1000 -o in.data -g")));
    let (original, all) =
        (std::fs::read(it.path("in.data")).unwrap(), fold(it, "in.data").samples.len());
    let word = |at: usize| usize::from_le_bytes(original[at..at + 8].try_into().unwrap());
    let (start, size) = (word(40), word(48));
    // When perf is killed, the size of the records is still 0.
    let killed = [&original[..48], &[0; 8], &original[56..start + size]].concat();
    for (file, expected) in
        [(&killed[..], all..all + 1), (&original[..start + size * 3 / 4], 20..all)]
    {
        it.write("cut.data", file);
        it.ok("./ringtap convert cut.data -o p.folded").says("cut short");
        let profile = it.read(Reader::Folded, "p.folded");
        profile.assert_chain(CHAIN);
        assert!(expected.contains(&profile.samples.len()), "{profile:?}");
    }

    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..40 {
        let mut file = original.clone();
        for _ in 0..4 {
            let reach = random.usize(9..=original.len());
            *random.choice(&mut file[8..reach]).unwrap() = random.u8(..);
        }
        it.write("damaged", file);
        let run = it.run("./ringtap convert damaged -o folded:-");
        assert!(run.status == 0 || run.status == 1 && run.stderr.contains("damaged"), "{run:?}");
    }
}

fn what_cannot_be_read_is_refused_by_name(it: &Sandbox) {
    it.ok(&format!("{} -N --threads -o threads true", perf_record("")));
    record(it, "", "true");
    let mut file = std::fs::read(it.path("in.data")).unwrap();
    file[72 + 18 / 8] |= 1 << (18 % 8);
    it.write("traced", &file);
    file[..8].reverse();
    it.write("swapped", file);
    for (file, cause) in [
        ("threads/data", "directory format"),
        ("traced", "hardware trace"),
        ("swapped", "big-endian"),
    ] {
        it.run(&format!("./ringtap convert {file} -o p.folded")).exits(1).says(file).says(cause);
    }
}
