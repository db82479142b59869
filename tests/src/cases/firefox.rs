//! The Firefox Profiler's JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::CHAIN;
use crate::harness::{Profile, Reader, Sandbox, assert_near, cases, repository, skip, sql, tool};

cases![
    our_json_has_what_samply_finds_in_perf_data,
    frames_have_categories_and_cut_stacks_a_root,
    frames_have_the_lines_of_addr2line,
    a_recordings_markers_are_kept,
    merged_rates_keep_their_shares_of_time,
    samplys_json_is_named_afterwards,
    each_layout_of_the_processed_format_is_read,
    the_gecko_format_is_read_with_its_child_processes,
    simpleperfs_json_has_the_samples_of_its_recording,
    a_damaged_file_is_read_in_part_or_refused,
];

fn load(it: &Sandbox, file: &str) -> Value {
    serde_json::from_str(&it.text(file)).unwrap()
}

fn rows(column: &Value) -> impl Iterator<Item = usize> {
    column.as_array().unwrap().iter().map(|it| it.as_u64().unwrap() as usize)
}

/// The weight of the samples in each category, which is that of their innermost frame.
fn categories(profile: &Value) -> BTreeMap<&str, usize> {
    let mut weights = BTreeMap::new();
    for thread in profile["threads"].as_array().unwrap() {
        let samples = &thread["samples"];
        for (stack, weight) in rows(&samples["stack"]).zip(rows(&samples["weight"])) {
            let frame = thread["stackTable"]["frame"][stack].as_u64().unwrap() as usize;
            let category = thread["frameTable"]["category"][frame].as_u64().unwrap() as usize;
            let name = profile["meta"]["categories"][category]["name"].as_str().unwrap();
            *weights.entry(name).or_default() += weight;
        }
    }
    weights
}

fn folded(it: &Sandbox, arguments: &str) -> String {
    it.ok(&format!("./ringtap convert {arguments} -o folded:-")).stdout
}

fn our_json_has_what_samply_finds_in_perf_data(it: &Sandbox) {
    it.build("chain");
    it.record("-o p.json ./chain 80");
    let stacks = |profile: Profile| -> Vec<_> {
        let samples = profile.samples.into_iter().filter(|it| it.has("inner"));
        // samply drops a name's first underscore, and spells a place without a name in its own way.
        let named = |names: Vec<String>| {
            let names = names.into_iter().filter(|it| !it.contains("0x"));
            names.map(|it| it.trim_start_matches('_').to_owned())
        };
        samples
            .map(|it| (it.pid, it.tid, it.thread, Vec::from_iter(named(it.user)), it.kernel.len()))
            .collect()
    };
    it.read(Reader::Firefox, "p.json").assert_thread("chain", CHAIN);
    assert_eq!(
        stacks(it.read(Reader::Firefox, "p.json")),
        stacks(it.read(Reader::Samply, "p.data"))
    );
    let library = |file: &str| {
        let libraries = load(it, file)["libs"].as_array().unwrap().clone();
        let found = libraries.into_iter().find(|it| it["name"] == "chain").unwrap();
        ["path", "breakpadId", "codeId"].map(|key| found[key].clone())
    };
    assert_eq!(library("p.json"), library("p.samply.json"));

    it.build("sleepy");
    it.record("--trace-offcpu -f 500 -o p.json ./sleepy 8");
    let (ours, perf) = (it.read(Reader::Firefox, "p.json"), it.read(Reader::Perf, "p.data"));
    assert_near(ours.weight_of("off_long") * 2e6, perf.weight_of("off_long"), 0.15, "sleeping");
    let off_cpu = perf.samples.iter().filter(|it| it.event == "sched:sched_switch");
    let intervals = (off_cpu.map(|it| it.weight).sum::<f64>() / 2e6) as usize;
    assert_eq!(categories(&load(it, "p.json"))["Off-CPU"], intervals);
    let on_cpu = perf.samples.iter().filter(|it| it.event.starts_with("cpu-clock")).count();
    it.ok("./ringtap convert p.json -o p.folded");
    assert_eq!(it.read(Reader::Folded, "p.folded").samples.len(), on_cpu);
}

fn frames_have_categories_and_cut_stacks_a_root(it: &Sandbox) {
    let frames =
        ["f (/bin/app)", "g ([kernel.kallsyms])", "h (/tmp/perf-1.map)", "a.B.c (/app/base.odex)"];
    let paragraph = |frame| {
        format!(
            "app 1/1 [000] 1.000000: 1 cpu-clock:\n\t10 {frame}\n\t0 [truncated] ([unknown])\n\n"
        )
    };
    it.write("script", frames.map(paragraph).concat());
    it.ok("./ringtap convert script -o p.json");
    assert_eq!(
        categories(&load(it, "p.json")),
        [("JIT", 1), ("Java", 1), ("Kernel", 1), ("User", 1)].into()
    );
    assert_eq!(it.read(Reader::Firefox, "p.json").weight_of("[truncated]"), 4.0);
}

fn frames_have_the_lines_of_addr2line(it: &Sandbox) {
    it.compile("gcc", "-g -gdwarf-4 $W/inlined.c -o app");
    it.record("-e cpu-clock:u ./app");
    let run = it.ok("./ringtap convert p.data --source-lines -o p.json");
    assert!(!run.stderr.contains("no room"), "{run:?}");
    let profile = load(it, "p.json");
    let thread = &profile["threads"][0];
    let (frames, functions) = (&thread["frameTable"], &thread["funcTable"]);
    let at = |column: &Value, row: &Value| column[row.as_u64().unwrap() as usize].clone();
    let string = |index: Value| at(&thread["stringArray"], &index).as_str().unwrap().to_owned();
    let mut found = BTreeMap::<u64, Vec<_>>::new();
    for (row, function) in frames["func"].as_array().unwrap().iter().enumerate() {
        let library = at(&thread["resourceTable"]["name"], &at(&functions["resource"], function));
        if let Some(line) = frames["line"][row].as_u64().filter(|_| string(library) == "app") {
            let [name, file] =
                ["name", "fileName"].map(|key| string(at(&functions[key], function)));
            let lines = found.entry(frames["address"][row].as_u64().unwrap()).or_default();
            assert_eq!(frames["inlineDepth"][row], lines.len());
            lines.insert(0, (name, file, line as u32));
        }
    }
    assert!(found.values().any(|lines| lines.len() == 4), "{found:?}");
    assert_eq!(found, it.addr2line("app", found.keys().copied()));

    it.ok("./ringtap convert p.json -o again.pftrace; mv app away");
    super::symbolizing::assert_agrees(it, "again.pftrace", "app", "away");
}

fn merged_rates_keep_their_shares_of_time(it: &Sandbox) {
    let samples = |name: &str, count: u64, period: u64| -> String {
        let sample = |n| {
            format!(
                "{name} 7 [000] 1.{n:06}: {period} cpu-clock:\n\t10 {name}_work+0x0 (/{name})\n\n"
            )
        };
        (0..count).map(sample).collect()
    };
    it.write("fast.txt", samples("fast", 100, 1_000_000));
    it.write("slow.txt", samples("slow", 20, 10_000_000));
    for inputs in ["fast.txt slow.txt", "slow.txt fast.txt"] {
        it.ok(&format!("./ringtap convert {inputs} -o p.json"));
        let profile = load(it, "p.json");
        let milliseconds = |name: &str| {
            let thread = profile["threads"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == name)
                .unwrap();
            rows(&thread["samples"]["weight"]).sum::<usize>() as f64
                * profile["meta"]["interval"].as_f64().unwrap()
        };
        assert_eq!(["fast", "slow"].map(milliseconds), [100.0, 200.0]);
    }
}

fn a_recordings_markers_are_kept(it: &Sandbox) {
    it.build("generator");
    it.record("-o p.json ./generator markers");
    it.ok("./ringtap convert p.json -o copy.pftrace; ./ringtap convert p.pftrace --symbol-paths . -o again.pftrace");
    let slices = |file: &str| {
        sql(&it.path(file), "select name, dur from slice where category = 'marker' order by ts")
    };
    assert_eq!(slices("p.pftrace").len(), 2);
    assert_eq!(
        [slices("copy.pftrace"), slices("again.pftrace")],
        [slices("p.pftrace"), slices("p.pftrace")]
    );
}

fn samplys_json_is_named_afterwards(it: &Sandbox) {
    for (name, options) in [("moved", "-pie"), ("fixed", "-no-pie")] {
        it.compile("gcc", &format!("{options} $W/chain.c -o {name}.debug"));
        it.ok(&format!("strip {name}.debug -o {name}"));
        it.ok(&format!("./ringtap record -o ours.json ./{name} 60"));
        it.perf(&format!(
            "record -N -e cpu-clock -F 1000 --call-graph dwarf -o p.data ./{name} 60"
        ));
        it.ok(&format!("{} import --save-only -o samply.json.gz p.data", tool("samply").display()));
        for file in ["samply.json.gz", "ours.json"] {
            assert!(!folded(it, file).contains(";inner"));
            it.write("p.folded", folded(it, &format!("{file} --symbol-paths {name}.debug")));
            it.read(Reader::Folded, "p.folded").assert_chain(CHAIN);
        }
    }
}

/// Version 49, as samply 0.13 writes it. `fast` is inlined in `main`, and calls code without a name.
fn processed() -> Value {
    json!({
        "meta": {"interval": 2, "preprocessedProfileVersion": 49},
        "libs": [{"name": "app", "path": "/bin/app", "codeId": null}],
        "threads": [{
            "name": "wörker 1", "processName": "app", "pid": "7.1", "tid": 8,
            "stringArray": ["main", "fast", "0x20"],
            "resourceTable": {"lib": [0]},
            "funcTable": {"name": [0, 1, 2], "resource": [0, 0, 0]},
            "frameTable": {"func": [0, 1, 2], "address": [16, 16, 32], "inlineDepth": [0, 1, 0]},
            "stackTable": {"prefix": [null, 0, 1], "frame": [0, 1, 2]},
            "samples": {"stack": [1, null, 2], "time": [1.5, 2.0, 4.0], "weight": [3, 1, 1]},
        }],
    })
}

fn each_layout_of_the_processed_format_is_read(it: &Sandbox) {
    fn take(owner: &mut Value, key: &str) -> Value {
        owner.as_object_mut().unwrap().remove(key).unwrap()
    }
    let changes: [fn(&mut Value); 6] = [
        |_| {},
        // Version 50.
        |it| {
            take(&mut it["threads"][0]["samples"], "time");
            it["threads"][0]["samples"]["timeDeltas"] = json!([1.5, 0.5, 2.0]);
        },
        // 56.
        |it| it["shared"]["stringArray"] = take(&mut it["threads"][0], "stringArray"),
        // 60.
        |it| {
            for table in ["resourceTable", "funcTable", "frameTable", "stackTable"] {
                it["shared"][table] = take(&mut it["threads"][0], table);
            }
        },
        // 66.
        |it| it["shared"]["stackTable"] = json!({"prefixOffset": [0, 1, 1], "frame": [0, 1, 2]}),
        // 70.
        |it| {
            take(&mut it["shared"]["resourceTable"], "lib");
            it["shared"]["frameTable"]["lib"] = json!([0, 0, 0]);
        },
    ];
    let mut profile = processed();
    for change in changes {
        change(&mut profile);
        it.write("p.json", profile.to_string());
        assert_eq!(
            folded(it, "p.json --weight period"),
            "wörker 1;main;fast 6000000\nwörker 1;main;fast;app+0x20 2000000\n"
        );
        let script = it.ok("./ringtap convert p.json -o script:-").stdout;
        let counts =
            ["7/8 [000] 0.001500:", "7/8 [000] 0.004000:"].map(|it| script.matches(it).count());
        assert_eq!(counts, [3, 1], "{script}");
    }
}

fn the_gecko_format_is_read_with_its_child_processes(it: &Sandbox) {
    let process = |pid: u32, start: f64| {
        let strings = [
            "(root)",
            "0x7124",
            "paint(int) (in libxul.so) + 4",
            "run (https://a.test/b.js:3:9)[1]",
            "load",
        ];
        json!({
            "meta": {"version": 32, "interval": 1, "startTime": start},
            "libs": [{"name": "libxul.so", "start": 0x7000, "end": 0x8000, "offset": 0x1000}],
            "threads": [{
                "name": "GeckoMain", "pid": pid, "tid": pid, "stringTable": strings,
                "frameTable": {"schema": {"location": 0, "line": 1}, "data": [[0], [1], [2], [3, 5]]},
                "stackTable": {"schema": {"prefix": 0, "frame": 1}, "data": [[null, 0], [0, 1], [1, 2], [2, 3]]},
                "samples": {"schema": {"stack": 0, "time": 1}, "data": [[3, 10], [1, 11]]},
                "markers": {
                    "schema": {"name": 0, "startTime": 1, "endTime": 2, "phase": 3},
                    "data": [[4, 10, null, 2], [4, null, 14, 3]],
                },
            }],
        })
    };
    let mut profile = process(1, 5000.0);
    profile["processes"] = json!([process(2, 5100.0)]);
    it.write("gecko.json", format!("\u{feff}\r\n{profile:#}"));
    // A caller's address moves back into its call.
    assert_eq!(
        folded(it, "gecko.json"),
        "GeckoMain;(root);libxul.so+0x1123;paint(int);run 2\nGeckoMain;(root);libxul.so+0x1124 2\n"
    );
    it.ok("./ringtap convert gecko.json -o p.pftrace -o p.json");
    let markers = &load(it, "p.json")["threads"][1]["markers"];
    assert_eq!([&markers["startTime"], &markers["endTime"]], [&json!([110.0]), &json!([114.0])]);
    assert_eq!(
        sql(
            &it.path("p.pftrace"),
            "select name, ts / 1000000, dur / 1000000 from slice order by ts"
        ),
        [["load", "10", "4"], ["load", "110", "4"]]
    );
}

fn simpleperfs_json_has_the_samples_of_its_recording(it: &Sandbox) {
    let corpus = std::env::var_os("RINGTAP_CORPUS")
        .map_or(repository().join("../shared/corpus"), Into::into);
    for name in ["perf_with_jit_symbol", "perf_with_interpreter_frames"] {
        let file = corpus.join("simpleperf").join(name);
        if !file.with_extension("gecko.json").exists() {
            skip("RINGTAP_CORPUS names no directory with simpleperf's test data in simpleperf/");
        }
        it.ok(&format!("./ringtap convert {}.gecko.json -o p.data", file.display()));
        let leaves = |profile: Profile| {
            let samples = profile
                .samples
                .into_iter()
                .map(|it| (it.tid, it.kernel.len(), it.has("java.lang.Thread.run")));
            let mut samples: Vec<_> = samples.collect();
            samples.sort();
            samples
        };
        let original = Reader::Simpleperf.read(&file.with_extension("data"));
        assert_eq!(leaves(it.read(Reader::Simpleperf, "p.data")), leaves(original), "{name}");
    }
}

fn a_damaged_file_is_read_in_part_or_refused(it: &Sandbox) {
    let mut profile = processed();
    let thread = profile["threads"][0].clone();
    profile["threads"] = json!([thread, thread]);
    let text = profile.to_string();
    it.write("cut", &text[..text.len() - 20]);
    let run = it.ok("./ringtap convert cut -o folded:-").says("cut short");
    assert!(run.stdout.starts_with("wörker 1;main;fast 3\n"), "{run:?}");
    let flaws = [
        (text[..text.find("wörker").unwrap()].to_owned(), "cut short before"),
        (text.replace("[3,1,1]", "[3,,1]"), "line 1 column"),
        (text.replace("[3,1,1]", "[-3,1,1]"), "report --base"),
        (text.replace("[1,null,2]", r#"["1",null,2]"#), "in place of a number"),
        (text.replace("[null,0,1]", "[2,0,1]"), "stack 0 comes before its prefix"),
        (text.replace("[1,null,2]", "[1,null,9]"), "lacks stack 9"),
        (text.replace("[3,1,1]", &"[".repeat(100_000)), "recursion limit"),
    ];
    for (content, cause) in flaws {
        it.write("bad", content);
        super::bad_input::refused(it, "./ringtap convert bad").exits(1).says("bad").says(cause);
    }
}
