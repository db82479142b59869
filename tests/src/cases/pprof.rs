//! pprof's profiles, as `go tool pprof` sees them.

use std::collections::{BTreeMap, HashMap};

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases, tool};

cases![
    pprof_finds_in_a_recording_what_perf_does,
    gos_profiles_keep_every_value_and_label,
    stripped_code_can_be_named_from_its_pprof_file,
    a_plt_stubs_name_does_not_keep_pprof_from_naming_the_rest,
    each_process_gets_its_own_file,
    apples_stacks_are_those_of_instruments_to_pprof,
    one_name_in_two_units_stays_two_events,
    a_cut_or_negative_profile_is_not_passed_off_as_whole,
];

fn pprof(it: &Sandbox, arguments: &str) -> String {
    it.ok(&format!("{} tool pprof -symbolize=none {arguments}", tool("go").display())).stdout
}

/// What `pprof -raw` prints.
#[derive(Debug, PartialEq)]
struct Raw {
    /// Down to the line of sample types.
    preface: Vec<String>,
    /// Without their ids and flags.
    mappings: Vec<String>,
    /// By stack, leaf first, and labels. Rows of zeros are left out.
    values: BTreeMap<(Vec<Line>, Vec<String>), Vec<u64>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    function: String,
    /// Its file and line, and then the address and the mapping of its location.
    place: String,
}

impl Raw {
    fn of(it: &Sandbox, file: &str) -> Self {
        let text = pprof(it, &format!("-raw {file}"));
        let (text, mappings) = text.split_once("\nMappings\n").unwrap();
        let (text, locations) = text.split_once("\nLocations").unwrap();
        let mappings = mappings.lines().map(|line| line.split_once(": ").unwrap());
        let mappings: Vec<_> =
            mappings.map(|(id, rest)| (id, rest.split(" [F").next().unwrap())).collect();
        let (mut lines, mut id, mut place) = (HashMap::<_, Vec<_>>::new(), "", String::new());
        for mut line in locations.lines().skip(1).map(str::trim_start) {
            if let Some((number, rest)) = line.split_once(": 0x") {
                let address;
                (id, (address, line)) = (number, rest.split_once(' ').unwrap());
                place = address.to_owned();
                if let Some((mapping, rest)) =
                    line.strip_prefix("M=").and_then(|it| it.split_once(' '))
                {
                    place += mappings.iter().find(|it| it.0 == mapping).unwrap().1;
                    line = rest;
                }
            }
            let (function, source) =
                line.split(" s=").next().unwrap().rsplit_once(' ').unwrap_or_default();
            let line = Line { function: function.to_owned(), place: format!("{source} {place}") };
            lines.entry(id).or_default().push(line);
        }
        let (preface, samples) = text.split_once("Samples:\n").unwrap();
        let mut rows: Vec<(Vec<u64>, Vec<Line>, Vec<String>)> = Vec::new();
        for line in samples.lines().skip(1) {
            let (numbers, ids) = line.split_once(':').unwrap();
            match numbers.split_whitespace().map(str::parse).collect() {
                Ok(numbers) => {
                    let stack = ids.split_whitespace().flat_map(|id| lines[id].clone());
                    rows.push((numbers, stack.collect(), Vec::new()));
                }
                Err(_) => rows.last_mut().unwrap().2.push(line.trim().to_owned()),
            }
        }
        let mut values = BTreeMap::new();
        for (numbers, stack, labels) in rows.into_iter().filter(|it| it.0.iter().any(|&it| it > 0))
        {
            let totals = values.entry((stack, labels)).or_insert(vec![0; numbers.len()]);
            totals.iter_mut().zip(numbers).for_each(|(total, number)| *total += number);
        }
        Self {
            preface: preface.lines().chain(samples.lines().take(1)).map(str::to_owned).collect(),
            mappings: mappings.into_iter().map(|it| it.1.to_owned()).collect(),
            values,
        }
    }

    fn types(&self) -> &str {
        self.preface.last().unwrap().trim()
    }

    /// The sum of a column over the samples that run through `function`.
    fn total(&self, column: usize, function: &str) -> u64 {
        let rows = self.values.iter().filter(|it| it.0.0.iter().any(|it| it.function == function));
        rows.map(|it| it.1[column]).sum()
    }

    /// The last column, by folded stack.
    fn folded(&self) -> BTreeMap<String, u64> {
        let mut folded = BTreeMap::new();
        for ((stack, _), values) in &self.values {
            let names: Vec<_> = stack.iter().rev().map(|it| &it.function[..]).collect();
            *folded.entry(names.join(";")).or_default() += values.last().unwrap();
        }
        folded
    }

    fn all_have_label(&self, label: &str) -> bool {
        self.values.keys().all(|it| it.1.join(" ").contains(label))
    }
}

fn pprof_finds_in_a_recording_what_perf_does(it: &Sandbox) {
    it.build("sleepy");
    it.record("--trace-offcpu -o p.pb.gz ./sleepy 8");
    let (raw, perf) = (Raw::of(it, "p.pb.gz"), it.read(Reader::Perf, "p.data"));
    assert_eq!(raw.types(), "samples/count cpu/nanoseconds[dflt] off-cpu/nanoseconds");
    for function in ["main", "on_cpu", "off_short", "off_long"] {
        let samples = perf.samples.iter().filter(|it| it.has(function));
        let (on, off): (Vec<_>, Vec<_>) = samples.partition(|it| it.event.starts_with("cpu-clock"));
        let sums = [&on, &off].map(|samples| samples.iter().map(|it| it.weight as u64).sum());
        assert_eq!(
            [0, 1, 2].map(|it| raw.total(it, function)),
            [on.len() as u64, sums[0], sums[1]]
        );
    }
    assert!(raw.total(2, "off_long") >= 8 * 14_000_000 && raw.total(0, "on_cpu") > 10);
    assert!(raw.all_have_label(&format!("pid:[{}]", perf.samples[0].pid)), "{raw:?}");
    assert!(raw.all_have_label("thread_name:[sleepy]"), "{raw:?}");
    let notes = it.ok("readelf -n sleepy").stdout;
    let build_id = notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap();
    assert!(raw.mappings[0].ends_with(&format!("/sleepy {build_id}")), "{:?}", raw.mappings);

    // The labels give the threads back, and the time off the CPU is still that.
    it.ok("./ringtap convert p.pb.gz -o copy.data").says("made up");
    let copy = it.read(Reader::Perf, "copy.data");
    assert_eq!(copy.threads(), ["sleepy"]);
    assert_eq!(copy.weight_of("main"), perf.weight_of("main"));
    assert!(copy.samples.iter().any(|it| it.has("off_long") && it.event == "sched:sched_switch"));
}

fn gos_profiles_keep_every_value_and_label(it: &Sandbox) {
    it.ok(&format!("{} build $W/profiled.go; ./profiled", tool("go").display()));
    let [cpu, heap] = ["cpu", "heap"].map(|name| {
        let run = it.ok(&format!("./ringtap convert <{name}.pprof"));
        assert!(!run.stderr.contains("note"), "{run:?}");
        let (original, copy) =
            (Raw::of(it, &format!("{name}.pprof")), Raw::of(it, "profile.pb.gz"));
        assert_eq!((&copy.preface, &copy.values), (&original.preface, &original.values));
        assert_eq!(copy.mappings[0], original.mappings[0]);
        original
    });
    assert!(cpu.values.keys().any(|it| it.1 == ["route:[/cart; añadir]"]), "{cpu:?}");
    assert!(cpu.total(0, "main.step") >= 10 && heap.total(3, "main.keep") >= 5 << 20);

    // Other formats show what pprof would: the last sample type.
    for (name, raw) in [("cpu", &cpu), ("heap", &heap)] {
        let run = it.ok(&format!("./ringtap convert {name}.pprof --weight period -o folded:-"));
        let lines = run.stdout.lines().map(|line| line.rsplit_once(' ').unwrap());
        let folded: BTreeMap<_, u64> =
            lines.map(|it| (it.0.to_owned(), it.1.parse().unwrap())).collect();
        assert_eq!(folded, raw.folded().into_iter().filter(|it| it.1 > 0).collect());
        run.says("folded text has no room for labels");
    }
}

fn stripped_code_can_be_named_from_its_pprof_file(it: &Sandbox) {
    for (name, options) in [("moved", "-pie"), ("fixed", "-no-pie")] {
        it.compile("gcc", &format!("-g {options} $W/chain.c -o {name}.debug"));
        it.ok(&format!("strip {name}.debug -o {name}; ./ringtap record -o bare.pb.gz ./{name} 60"));
        assert_eq!(Raw::of(it, "bare.pb.gz").total(0, "inner"), 0);
        it.ok(&format!("mkdir -p symbols; cp {name}.debug symbols/{name}"));
        let go = tool("go");
        let top = it.ok(&format!("{} tool pprof -top symbols/{name} bare.pb.gz", go.display()));
        assert!(top.stdout.contains(" middle\n"), "{top:?}");
        it.ok(&format!("./ringtap convert bare.pb.gz --symbol-paths {name}.debug -o p.folded"));
        it.read(Reader::Folded, "p.folded").assert_within(CHAIN);
    }
}

fn a_plt_stubs_name_does_not_keep_pprof_from_naming_the_rest(it: &Sandbox) {
    it.compile("gcc", "-g $W/frames.c -o frames.debug");
    it.ok("strip frames.debug -o frames; mkdir symbols; cp frames.debug symbols/frames");
    it.ok("./ringtap record -e page-faults -c 1 -o bare.pb.gz ./frames plt");
    let go = tool("go");
    let top = format!("{} tool pprof -top -nodefraction=0 symbols/frames bare.pb.gz", go.display());
    let top = it.ok(&top).stdout;
    assert!(top.contains(" sched_getcpu@plt\n") && top.contains(" calls_out\n"), "{top}");
}

fn each_process_gets_its_own_file(it: &Sandbox) {
    it.build("chain");
    it.record("sh -c './chain 40; ./chain 80; true'");
    it.ok("./ringtap convert p.data --per-process -o cpu.pb.gz");
    let mut counts = BTreeMap::<_, u64>::new();
    for sample in it.read(Reader::Perf, "p.data").samples {
        *counts.entry(sample.pid).or_default() += 1;
    }
    assert!(counts.len() >= 2 && it.files("cpu*").len() == counts.len());
    for (pid, count) in &counts {
        let raw = Raw::of(it, &format!("cpu.{pid}.pb.gz"));
        assert_eq!(raw.values.values().map(|it| it[0]).sum::<u64>(), *count);
        assert!(raw.all_have_label(&format!("pid:[{pid}]")));
    }
    it.run("./ringtap convert cpu.*.pb.gz --per-process -o cpu.pb.gz")
        .exits(1)
        .says("an input too");
    it.run("./ringtap convert p.data --per-process -o pprof:-").exits(2).says("plain file");
    it.run("./ringtap convert p.data --per-process -o p.svg").exits(2).says("NAME.pb.gz");
}

fn deep_copy() -> String {
    let total = "5.00 s";
    let rows = ["Shop (123)", " Main Thread  0x1ee7", "  main"]
        .map(|name| format!("{total}  100.0%\t0 s\t \t{name}\n"));
    format!(
        "Weight\tSelf Weight\t\tSymbol Name\n{}{total}  100.0%\t{total}\t \t   pay\n",
        rows.concat()
    )
}

fn apples_stacks_are_those_of_instruments_to_pprof(it: &Sandbox) {
    it.write("clipboard", deep_copy());
    let roots = [
        ("", "Shop [pid: 123];Main Thread [tid: 0x1ee7];"),
        ("--exclude-process-from-stack", "Main Thread [tid: 0x1ee7];"),
        ("--exclude-threads-from-stack --pidTag 123:a:b", "Shop [pid: 123] [a:b];"),
        (
            "-format=instruments -exclude-ids -pidTag=123:GPU -output=profile.pb.gz",
            "Shop [GPU];Main Thread;",
        ),
    ];
    for (options, root) in roots {
        it.ok(&format!("cat clipboard | ./ringtap convert {options}"));
        let raw = Raw::of(it, "profile.pb.gz");
        assert_eq!(raw.folded(), [(format!("{root}main;pay"), 5_000_000_000)].into());
        assert!(
            raw.all_have_label(
                "pid:[123] process_name:[Shop] thread_name:[Main Thread] tid:[7911]"
            )
        );
    }
    it.ok("./ringtap convert clipboard --pidTag 9:x").says("process 9, which has no samples");
    it.run("./ringtap convert clipboard --pidTag 9:x --pidTag 9:y").exits(2).says("twice");
    it.run("./ringtap convert clipboard --pidTag GPU").exits(2).says("123:browser");
}

fn one_name_in_two_units_stays_two_events(it: &Sandbox) {
    for unit in ["ms", "kB"] {
        it.write(unit, tiny_profile(unit, &[7]));
    }
    it.ok("./ringtap convert ms kB ms");
    let raw = Raw::of(it, "profile.pb.gz");
    assert_eq!((raw.types(), raw.total(0, "f"), raw.total(1, "f")), ("a/ms a_kB/kB", 14, 7));
}

/// A profile of the type `a`, whose last field is a sample in the function `f`. `value` is a varint.
fn tiny_profile(unit: &str, value: &[u8]) -> Vec<u8> {
    let field =
        |number: u8, content: &[u8]| [&[number << 3 | 2, content.len() as u8], content].concat();
    let strings = ["", "a", unit, "f"].map(|it| field(6, it.as_bytes())).concat();
    let location = field(4, &[&[8, 1][..], &field(4, &[8, 1])].concat());
    let sample = field(2, &[&[8, 1, 16], value].concat());
    [field(1, &[8, 1, 16, 2]), strings, field(5, &[8, 1, 16, 3]), location, sample].concat()
}

fn a_cut_or_negative_profile_is_not_passed_off_as_whole(it: &Sandbox) {
    let whole = tiny_profile("count", &[7]);
    it.write("cut", [&whole[..], &[18, 4, 8]].concat());
    assert_eq!(it.ok("./ringtap convert cut -o folded:-").says("cut short").stdout, "f 7\n");
    it.write("stump", &whole[..whole.len() - 1]);
    it.write("negative", tiny_profile("count", &[255, 255, 255, 255, 255, 255, 255, 255, 255, 1]));
    for (file, cause) in [("stump", "before its samples"), ("negative", "report --base")] {
        let line = format!("./ringtap convert {file}");
        super::bad_input::refused(it, &line).exits(1).says(file).says(cause);
    }
}
