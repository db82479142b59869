//! Names, inlined functions and lines from the files on this machine.

use std::fs;

use crate::harness::{
    Reader, Sandbox, cases, field, number, sql, tool, traced_perf_trace, varint_field,
};

cases![
    lines_agree_with_addr2line,
    compressed_and_shared_debug_information_is_read,
    a_build_tree_is_searched_by_build_id,
    what_stays_unnamed_is_listed_with_its_reason,
    samplys_addresses_are_named_wherever_the_program_was_linked,
    offsets_in_the_file_are_named,
    record_adds_lines_when_it_has_finished,
    perfettos_own_lines_are_read_and_other_packets_kept,
    lines_without_a_build_id_stay_with_their_own_profile,
    damaged_debug_files_cost_only_their_lines,
];

const INLINED: [&str; 2] = ["main;caller;outer;left;leaf ", "main;caller;outer;right;leaf "];

/// Leaves a stripped `app`, and `full/app`. With `-static`, no time goes on libc's debug file.
pub fn build(it: &Sandbox, flags: &str) {
    it.compile("gcc", &format!("-g -Wl,--build-id {flags} $W/inlined.c -o app"));
    it.ok("mkdir -p full; cp app full; strip app");
}

/// Runs a command with `-o p.folded`, checks the stacks of `inlined.c`, and returns its standard error.
#[track_caller]
pub fn assert_inlined(it: &Sandbox, command: &str) -> String {
    let said = it.ok(&format!("{command} -o p.folded")).stderr;
    let text = it.text("p.folded");
    assert!(INLINED.iter().all(|stack| text.contains(stack)), "{command}:\n{said}{text}");
    said
}

#[track_caller]
pub fn assert_agrees(it: &Sandbox, trace: &str, program: &str, debug_file: &str) {
    let mut found = it.lines_in_trace(trace, program);
    let expected = it.addr2line(debug_file, found.keys().copied());
    found.retain(|_, lines| lines.iter().any(|it| it.2 > 0));
    assert_eq!(found, expected);
    assert!(found.values().any(|lines| lines.len() >= 3), "{found:?}");
}

/// binutils 2.40 misses some of the inlined functions in DWARF 5.
fn lines_agree_with_addr2line(it: &Sandbox) {
    it.compile("gcc", "-g -gdwarf-4 -no-pie $W/inlined.c -o c");
    it.compile("clang", "-gdwarf-4 -fuse-ld=lld -Wl,--build-id -x c++ $W/inlined.c -o cpp");
    it.ok(&format!("{} -O -g $W/names.rs -o rust", tool("rustc").display()));
    it.record("sh -c './c; ./cpp; ./rust'");
    it.ok("./ringtap symbolize p.data -o lines.pftrace -o lines.data")
        .says("no room for source lines");
    // What is read back must be the same, with no file to take it from.
    it.ok("mkdir away; mv c cpp rust away; ./ringtap symbolize lines.pftrace -o again.pftrace");
    for program in ["c", "cpp", "rust"] {
        assert_agrees(it, "again.pftrace", program, &format!("away/{program}"));
    }
}

fn compressed_and_shared_debug_information_is_read(it: &Sandbox) {
    build(it, "-static");
    it.record("./app");
    for method in ["zlib", "zlib-gnu", "zstd"] {
        it.ok(&format!(
            "objcopy --only-keep-debug --compress-debug-sections={method} full/app app.debug"
        ));
        assert_inlined(it, "./ringtap symbolize p.pftrace --symbol-paths app.debug");
    }
    tool("dwz");
    it.ok("cd full; cp app twin; dwz -m common -M /nowhere/common app twin; rm twin");
    assert_inlined(it, "./ringtap convert p.pftrace --source-lines --symbol-paths full");
    it.ok("rm full/common; ./ringtap symbolize p.pftrace --symbol-paths full -o p.folded");
    assert!(it.text("p.folded").contains("main;caller "));
}

fn a_build_tree_is_searched_by_build_id(it: &Sandbox) {
    build(it, "-static -O1");
    it.ok("mkdir -p out/{obj,system/bin,symbols/system/bin} renamed; mv full/app out/obj");
    build(it, "-static -g1");
    it.record("./app");
    it.ok(
        "mv app out/system/bin; cp full/app out/symbols/system/bin; cp full/app 'renamed/a b.dbg'",
    );
    for place in ["out", "renamed", "'renamed/a b.dbg'"] {
        assert_inlined(it, &format!("./ringtap symbolize p.data --symbol-dir {place}"));
    }
}

fn what_stays_unnamed_is_listed_with_its_reason(it: &Sandbox) {
    let reasons = [
        ("anonymous", "no build id"),
        ("gone", "no file found"),
        ("rebuilt", "a file with another build id at"),
        ("stripped", "no debug information"),
    ];
    for (index, (name, _)) in reasons.iter().enumerate() {
        let id = if index == 0 { "none".to_owned() } else { format!("0x{index:040x}") };
        it.compile("gcc", &format!("-s -Wl,--build-id={id} $W/chain.c -o {name}"));
    }
    it.record("sh -c './stripped 20; ./gone 80; ./anonymous 160; ./rebuilt 40'");
    let said = it.ok("rm gone; cp stripped rebuilt; ./ringtap symbolize p.data -o p.folded").stderr;
    let profile = it.read(Reader::Folded, "p.folded");
    let rows = reasons.map(|(name, reason)| {
        let (row, line) =
            said.lines().enumerate().find(|it| it.1.contains(&format!("/{name}"))).unwrap();
        let place = format!("{name}+0x");
        let samples =
            profile.samples.iter().filter(|it| it.user.iter().any(|it| it.starts_with(&place)));
        assert!(
            line.contains(&format!(" {} samples ", samples.count())) && line.contains(reason),
            "{said}"
        );
        row
    });
    assert!(rows.is_sorted(), "{said}");
}

/// samply itself misplaces a program of lld's that fits in one page.
fn samplys_addresses_are_named_wherever_the_program_was_linked(it: &Sandbox) {
    tool("samply");
    for flags in ["-pie", "-static", "-fuse-ld=lld -static-pie", "-fuse-ld=lld -static"] {
        build(it, flags);
        it.perf("record -N -e cpu-clock:u -F 1000 --call-graph dwarf,4096 -o raw.data ./app");
        it.ok("samply import --save-only -o samply.json.gz raw.data
            objcopy --only-keep-debug full/app app.debug; rm app");
        assert_inlined(it, "./ringtap symbolize samply.json.gz --symbol-paths app.debug");
        // Plain conversions look at the recorded path too.
        it.ok("cp full/app .; ./ringtap convert samply.json.gz -o p.folded");
        assert!(it.text("p.folded").contains("main;caller "), "{flags}");
    }
}

/// pprof has no other kind of address, and lld's differ from them.
fn offsets_in_the_file_are_named(it: &Sandbox) {
    for flags in ["-static", "-fuse-ld=lld -pie", "-fuse-ld=lld -static"] {
        build(it, flags);
        it.ok("./ringtap record -o p.pb.gz ./app; objcopy --only-keep-debug full/app app.debug; rm app");
        for file in ["full/app", "app.debug"] {
            assert_inlined(it, &format!("./ringtap symbolize p.pb.gz --symbol-paths {file}"));
        }
    }
}

fn record_adds_lines_when_it_has_finished(it: &Sandbox) {
    build(it, "-gdwarf-4");
    it.record("--source-lines --symbol-paths full --trace-offcpu ./app")
        .says("no room for source lines");
    assert_agrees(it, "p.pftrace", "app", "full/app");
    it.read(Reader::Simpleperf, "p.data").assert_chain(&["caller", "main"]);
    assert_eq!(it.files("*.partial*"), [""; 0]);
    it.run("./ringtap record --source-lines --rotate 1 ./app").exits(2).says("--source-lines");
}

fn module_symbols(path: &str, build_id: &str, address: u64, lines: &[(&str, u64)]) -> Vec<u8> {
    let lines = lines.iter().flat_map(|&(name, line)| {
        field(2, [field(1, name), field(2, "shop.cc"), varint_field(3, line)].concat())
    });
    let symbols = field(3, [varint_field(1, address), lines.collect()].concat());
    field(1, field(61, [field(1, path), field(2, build_id), symbols].concat()))
}

/// One sample of a frame at 0x10 in `/lib.so`, with these fields too.
fn one_sample(sequence: u64, name: &str, frame: &[u8]) -> Vec<u8> {
    let numbers =
        |all: &[(u64, u64)]| all.iter().flat_map(|it| varint_field(it.0, it.1)).collect::<Vec<_>>();
    let string = |number, text| field(number, [varint_field(1, 1), field(2, text)].concat());
    let interned = [
        string(5, name),
        string(17, "lib.so"),
        string(18, "main.py"),
        field(19, numbers(&[(1, 1), (4, 0x1000), (5, 0x2000), (7, 1)])),
        field(6, [&numbers(&[(1, 1), (2, 1), (3, 1), (4, 0x10)]), frame].concat()),
        field(7, numbers(&[(1, 1), (2, 1)])),
    ];
    let packet = [
        numbers(&[(8, 1000 * sequence), (10, sequence), (13, 1)]),
        field(59, field(12, field(1, numbers(&[(2, 500), (4, 1)])))),
        field(12, interned.concat()),
        field(66, numbers(&[(1, 0), (2, 5), (3, 5), (4, 1)])),
    ];
    field(1, packet.concat())
}

fn perfettos_own_lines_are_read_and_other_packets_kept(it: &Sandbox) {
    let path = "/data/app/~~a==/org.example.app-b==/base.apk!libshop.so";
    let track = field(1, field(60, [varint_field(1, 77), field(2, "another's track")].concat()));
    let event = [varint_field(9, 3), varint_field(11, 77), field(23, "another's event")];
    let event = [varint_field(8, 100_000_000_001), varint_field(10, 9), field(11, event.concat())];
    let trace = [
        traced_perf_trace("org.example.app", 10_100),
        track,
        field(1, event.concat()),
        module_symbols(path, "libshop's build id..", 0x1234, &[("tax", 3), ("total", 9)]),
        module_symbols(path, "another build id....", 0x1234, &[("wrong", 1)]),
    ];
    it.write("system.pftrace", trace.concat());
    it.ok("./ringtap symbolize system.pftrace -o p.pftrace");
    let lines = it.lines_in_trace("p.pftrace", "base.apk!libshop.so");
    let line = |name: &str, number| (name.to_owned(), "shop.cc".to_owned(), number);
    assert_eq!(lines[&0x1234], [line("tax", 3), line("total", 9)]);
    let counts = "select (select count(*) from perf_sample) * 10 + count(*) from slice where name = 'another''s event'";
    assert_eq!(number(&it.path("p.pftrace"), counts), 601.0);
}

/// These lines are in their frames, as Perfetto has them since version 58.
fn lines_without_a_build_id_stay_with_their_own_profile(it: &Sandbox) {
    for (line, name) in [(7, "first"), (8, "second")] {
        it.write(
            name,
            one_sample(line, name, &[varint_field(5, 1), varint_field(6, line)].concat()),
        );
    }
    it.ok("./ringtap convert first second -o p.pftrace --source-lines");
    let query = "select symbol.name, source_file, line_number from perf_sample
        join stack_profile_callsite site on site.id = callsite_id
        join stack_profile_frame frame on frame.id = frame_id
        join stack_profile_symbol symbol using (symbol_set_id) order by ts";
    assert_eq!(
        sql(&it.path("p.pftrace"), query),
        [["first", "main.py", "7"], ["second", "main.py", "8"]]
    );
}

fn damaged_debug_files_cost_only_their_lines(it: &Sandbox) {
    build(it, "-static");
    it.record("./app");
    it.ok("objcopy --only-keep-debug full/app all.debug; objcopy -S --keep-section='.debug*' -K main all.debug app.debug");
    let (clean, mut random) =
        (fs::read(it.path("app.debug")).unwrap(), fastrand::Rng::with_seed(7));
    let samples = it.stat("/samples");
    for _ in 0..40 {
        let mut file = clean.clone();
        for _ in 0..random.usize(1..40) {
            let at = random.usize(..file.len());
            file[at] = random.choice([0, 0x7f, 0xff, random.clone().u8(..)]).unwrap();
        }
        it.write("app.debug", file);
        it.ok("./ringtap symbolize p.data --symbol-paths app.debug -o p.folded");
        assert_eq!(it.read(Reader::Folded, "p.folded").samples.len(), samples);
    }
}
