//! `report --annotate`, `--asm` and `--by address`, against pprof, perf and objdump.

use std::collections::BTreeMap;
use std::fs::File;

use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{
    Event, EventType, Frame, Header, Image, ImageKind, Mapping, Sample, Shared, Synthesizer, Writer,
};
use serde_json::Value;

use super::reports::report;
use crate::harness::{Sandbox, SymbolServer, cases, tool};

cases![
    lines_cost_what_pprof_says,
    instructions_cost_what_perf_says,
    instructions_are_those_of_objdump,
    source_is_found_or_costs_only_its_text,
    source_and_code_come_from_debuginfod,
    source_cannot_act_on_the_terminal,
];

pub fn record_inlined(it: &Sandbox) {
    it.compile("g++", "-g $W/inlined.cc -o inlined");
    it.record("-e cpu-clock:u -f 500 ./inlined 3");
}

pub fn pprof(it: &Sandbox, arguments: &str) -> String {
    let go = tool("go");
    it.ok(&format!("{go:?} tool pprof -symbolize none -unit ns -nodefraction 0 {arguments}")).stdout
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(row: &Value, key: &str) -> u64 {
    row[key].as_u64().unwrap()
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
}

fn address(row: &Value) -> u64 {
    hex(row["address"].as_str().unwrap()).unwrap()
}

fn lines_cost_what_pprof_says(it: &Sandbox) {
    record_inlined(it);
    it.ok("./ringtap convert p.data --inline -o p.pb.gz");
    let pattern = "'^(main|walk|tally|Grid::at|scramble)'";
    let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
    for function in list(&report(it, &format!("p.data --annotate {pattern}"))["rows"]) {
        for line in list(&function["lines"]).iter().filter(|it| it["total"] != 0) {
            let [name, text] = ["name", "text"].map(|key| line[key].as_str().unwrap().to_owned());
            let costs = ["self", "total"].map(|key| number(line, key));
            ours.insert((name, number(line, "line"), text), costs);
        }
    }
    for routine in pprof(it, &format!("-list {pattern} p.pb.gz")).split("ROUTINE ").skip(1) {
        let name = routine.split_once("= ").unwrap().1.split_once(" in /").unwrap().0;
        for (figures, text) in routine.lines().skip(2).filter_map(|it| it.split_once(':')) {
            let figures = figures.split_whitespace().map(|it| it.trim_end_matches("ns").parse());
            if let [own, total @ (1..), line] =
                figures.map(|it| it.unwrap_or(0)).collect::<Vec<_>>()[..]
            {
                theirs.insert((name.to_owned(), line, text.to_owned()), [own, total]);
            }
        }
    }
    assert!(ours.len() >= 5, "{ours:?}");
    assert_eq!(ours, theirs);
}

fn instructions_cost_what_perf_says(it: &Sandbox) {
    record_inlined(it);
    let walk = report(it, "p.data --annotate 'Grid::at|^walk' --asm");
    let [walk] = list(&walk["rows"]) else { panic!("{walk}") };
    let instructions = list(&walk["instructions"]);
    let ours: BTreeMap<_, _> =
        instructions.iter().map(|it| (address(it), number(it, "self_samples"))).collect();
    let text = it.perf("annotate -i p.data --stdio --show-nr-samples --no-source --dsos inlined");
    let theirs = text.split("Disassembly of section").find(|it| it.contains(" <walk(")).unwrap();
    let theirs = theirs.lines().filter_map(|line| {
        let mut fields = line.split(':');
        let samples = fields.next()?.trim().parse().ok()?;
        Some((hex(fields.next()?)?, samples))
    });
    assert_eq!(ours, theirs.collect(), "{text}");

    let hottest =
        instructions.iter().position(|it| it["self_samples"] == *ours.values().max().unwrap());
    let (load, hottest) = (&instructions[hottest.unwrap() - 1], &instructions[hottest.unwrap()]);
    assert!(load["name"].as_str().unwrap().starts_with("Grid::at"), "{walk}");
    assert!(load["text"].as_str().unwrap().contains(",4)"), "{load}");
    let rows = report(it, "p.data --by address --focus ^walk")["rows"].take();
    for key in ["address", "name", "line", "self", "total"] {
        assert_eq!(rows[0][key], hottest[key], "{key}");
    }
    let text = it.ok("./ringtap report p.data --annotate ^walk --asm").stdout;
    let marked = format!("{}  ", hottest["address"].as_str().unwrap());
    assert!(text.lines().any(|it| it.contains('▶') && it.contains(&marked)), "{text}");
    assert!(text.contains("return cells[i % cells.size()];"), "{text}");
}

/// Writes `p.pftrace`, with one sample at the start of each of these functions of a static program.
fn sample_functions(it: &Sandbox, program: &str, starts: &[u64]) {
    let events = vec![EventType::imported("cpu-clock", "nanoseconds")];
    let header = Header { events, cpus: 1, ..Header::default() };
    let path = it.path(program).display().to_string();
    let image = Shared::new(Image { path, build_id: vec![0x11; 20], kind: ImageKind::Elf });
    let (start, end) = (0x40_0000, 0x80_0000);
    let mapping = Shared::new(Mapping { start, end, file_offset: 0, image_start: start, image });
    let file = File::create(it.path("p.pftrace")).unwrap();
    let mut writer = PerfettoWriter::new(file, &header, 1 << 20).unwrap();
    let mut synthesizer = Synthesizer::default();
    for &address in starts {
        let frame = Shared::new(Frame::new(address, Some(mapping.clone()), None));
        let (thread, stack) = (synthesizer.thread(1, "app", 1, "app"), synthesizer.stack(&[frame]));
        writer.write(&Event::Sample(Sample::new(1, 0, 0, 1, thread, stack))).unwrap();
    }
    writer.finish().unwrap();
}

/// The words of an instruction, without comments and the prefixes that pad a `nop`. objdump writes
/// the target of a branch without `0x`.
fn words(text: &str) -> Vec<&str> {
    let text = [" <", "//", " # "].iter().fold(text, |text, it| text.split(it).next().unwrap());
    let words = text.split([' ', '\t', ',']).skip_while(|it| ["cs", "data16"].contains(it));
    words.filter(|it| !it.is_empty()).map(|it| it.trim_start_matches("0x")).collect()
}

/// The program's own functions, and a tenth of the C library's.
fn instructions_are_those_of_objdump(it: &Sandbox) {
    for prefix in ["", "aarch64-linux-gnu-"] {
        let [compiler, objdump] = ["gcc", "objdump"].map(|it| format!("{prefix}{it}"));
        let build_id = format!("-Wl,--build-id=0x{}", "11".repeat(20));
        it.compile(&compiler, &format!("-g -static {build_id} $W/inlined.c -o app"));
        let text = it.ok(&format!("{:?} -dzj .text --no-show-raw-insn app", tool(&objdump))).stdout;
        let functions = text.split("\n\n").filter_map(|it| it.split_once(">:\n")).enumerate();
        let is_own = |title: &str| title.ends_with("<main") || title.ends_with("<caller");
        let (mut starts, mut theirs) = (Vec::new(), BTreeMap::new());
        for (index, (title, body)) in functions {
            let instructions = body.lines().filter_map(|it| it.split_once(":\t"));
            theirs.extend(instructions.map(|it| (hex(it.0).unwrap(), it.1)));
            if index % 10 == 0 || is_own(title) {
                starts.push(hex(title.split(' ').next().unwrap()).unwrap());
            }
        }
        sample_functions(it, "app", &starts);
        let listed = report(it, "p.pftrace --annotate . --asm");
        let (mut all, mut differences) = (0, Vec::new());
        for function in list(&listed["rows"]) {
            for row in list(&function["instructions"]).iter().filter(|it| it["text"].is_string()) {
                let (ours, theirs) = (row["text"].as_str().unwrap(), theirs[&address(row)]);
                all += 1;
                if words(ours) != words(theirs) {
                    assert!(function["name"] != "main" && function["name"] != "caller", "{row}");
                    differences.push(format!("{ours} | {theirs}"));
                }
            }
        }
        // Some instructions have two spellings, and the decoder does not know SVE.
        assert!(all > 2000 && differences.len() < all / 50, "of {all}: {differences:#?}");

        let caller = list(&listed["rows"]).iter().find(|it| it["name"] == "caller").unwrap();
        let lines = list(&caller["instructions"]).iter().map(|it| &it["name"]);
        assert!(lines.filter(|it| *it == "leaf").count() >= 4, "{caller}");
    }
}

/// Builds `src/hot.c` as `app`, whose build id is all ones, and records it. Line 2 is hot.
fn record_hot(it: &Sandbox, comment: &str) {
    it.ok("mkdir src");
    let hot = "for (volatile long n = 0; n < 50000000; n++);";
    it.write("src/hot.c", format!("int main(void) {{\n\t{hot} // {comment}\n}}\n"));
    it.compile("gcc", &format!("-g -Wl,--build-id=0x{} src/hot.c -o app", "11".repeat(20)));
    it.record("-e cpu-clock:u ./app");
}

const ANNOTATE: &str = "./ringtap report p.data --annotate ^main$";

fn source_is_found_or_costs_only_its_text(it: &Sandbox) {
    record_hot(it, "original");
    let run = it.ok(ANNOTATE);
    assert!(run.stdout.contains("▶     2      for (") && run.stderr.is_empty(), "{run:?}");

    it.ok("mkdir -p kept/{src,other}; cp -p src/hot.c kept/src; echo wrong >kept/other/hot.c");
    it.ok("sed -i s/original/edited/ src/hot.c");
    assert!(it.ok(ANNOTATE).says("src/hot.c is newer than the program").stdout.contains("edited"));
    let run = it.ok(&format!("{ANNOTATE} --source-paths kept"));
    assert!(run.stdout.contains("original") && run.stderr.is_empty(), "{run:?}");
    it.ok(&format!("rm -r src; {ANNOTATE} --source-paths kept/other")).says("is too short");

    let run = it.ok(ANNOTATE).says("hot.c was not found").says("--source-paths");
    assert!(run.stdout.contains("▶     2\n"), "{run:?}");
    assert!(it.ok(&format!("{ANNOTATE} --asm")).says("not found").stdout.contains("cmp "));
    it.ok("./ringtap convert p.data --inline -o p.pb.gz; mv app renamed");
    let with_lines = "./ringtap report p.pb.gz --annotate ^main$ --asm --source-paths kept";
    let run = it.ok(with_lines).says("no assembly is shown").says("--symbol-paths");
    assert!(run.stdout.contains("original") && !run.stdout.contains("cmp "), "{run:?}");
    assert!(it.ok(&format!("{with_lines} --symbol-paths renamed")).stdout.contains("cmp "));

    it.run("./ringtap report p.data --annotate absent").exits(1).says("the busiest are main");
    it.run(&format!("{ANNOTATE} --source-paths absent")).exits(2).says("--source-paths");
    it.run("./ringtap report p.data --asm").exits(2).says("--annotate");
    it.write("p.folded", "main;work 3\n");
    for options in ["--annotate work", "--annotate work --asm", "--by address"] {
        let run = it.ok(&format!("./ringtap report p.folded {options}")).says("no source lines");
        assert!(run.stdout.contains("work") && !run.stdout.contains("0x"), "{run:?}");
    }
}

fn source_and_code_come_from_debuginfod(it: &Sandbox) {
    record_hot(it, "served");
    it.ok("objcopy --only-keep-debug app debuginfo; strip app -o executable");
    let source = format!("source{}", it.path("src/hot.c").display());
    let files = [("debuginfo", "debuginfo"), ("executable", "executable"), (&source, "src/hot.c")];
    let files = BTreeMap::from(files.map(|(request, name)| {
        (format!("/buildid/{}/{request}", "11".repeat(20)), std::fs::read(it.path(name)).unwrap())
    }));
    let server =
        SymbolServer::start(move |it| SymbolServer::response(files.get(it).map(|it| &it[..])));
    let options = format!("--debuginfod {} --symbol-cache cache", server.url);
    it.ok(&format!(
        "rm -r app src; ./ringtap report p.data --focus ^main$ --show ^main$ {options}"
    ));
    assert!(server.requests().iter().all(|it| !it.contains("1111")), "only names are fetched");
    let run = it.ok(&format!("{ANNOTATE} --asm {options}"));
    assert!(run.stdout.contains("// served") && run.stdout.contains("cmp "), "{run:?}");
}

fn source_cannot_act_on_the_terminal(it: &Sandbox) {
    record_hot(it, &format!("\x1b[2J\x07{}", "計".repeat(100)));
    for options in ["", "--asm"] {
        let text = it.ok(&format!("{ANNOTATE} {options}")).stdout;
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\x07', '\t']), "{text}");
        let narrow = it.ok(&format!("COLUMNS=70 {ANNOTATE} {options}")).stdout;
        assert!(narrow.lines().all(|it| it.chars().count() <= 70), "{narrow}");
    }
}
