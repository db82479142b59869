//! Hiding frames, inverting trees, off-CPU reports, and what reports and pictures show by default.

use std::collections::BTreeMap;
use std::fs::File;

use nix::sys::signal::Signal;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{Event, EventType, Header, OffCpu, Sample, Synthesizer, Writer};

use super::annotating::{list, pprof, record_inlined};
use super::reports::{column, report, text};
use crate::harness::{Reader, Sandbox, cases, tool, wait_until};

cases![
    hiding_agrees_with_pprof,
    hidden_frames_leave_every_output,
    an_inverted_tree_leads_to_the_callers,
    a_wait_counts_for_the_function_that_waited,
    sleeping_is_told_from_preempted,
    people_see_inlined_functions_and_programs_must_ask,
    the_users_program_gets_a_hint,
    perf_data_is_the_default_input_in_a_script,
    rows_tell_files_of_one_name_apart,
    rows_tell_processes_of_one_name_apart,
];

fn hiding_agrees_with_pprof(it: &Sandbox) {
    record_inlined(it);
    it.ok("./ringtap convert p.data --inline -o p.pb.gz");
    let shapes = [
        ("hide", "^std::"),
        ("hide", "/usr/include|libc"),
        ("hide", "^walk.Grid const&, int.$"),
        ("show", "inlined.cc"),
        ("show", "^(tally|scramble|malloc)"),
    ];
    for (option, pattern) in shapes {
        let (mut ours, mut theirs) = (BTreeMap::new(), BTreeMap::new());
        for row in list(&report(it, &format!("p.data --inline --{option} '{pattern}'"))["rows"]) {
            let costs = ["self", "total"].map(|key| row[key].as_u64().unwrap());
            ours.insert(row["name"].as_str().unwrap().to_owned(), costs);
        }
        let top = pprof(it, &format!("-top -{option} '{pattern}' p.pb.gz"));
        for line in top.lines().skip_while(|it| !it.contains("flat%")).skip(1) {
            let fields: Vec<_> = line.split_whitespace().collect();
            let name = fields[5..].join(" ");
            let name = name.trim_end_matches(" (inline)").trim_end_matches(" (partial-inline)");
            let costs = [0, 3].map(|at| fields[at].trim_end_matches("ns").parse().unwrap());
            theirs.insert(name.to_owned(), costs);
        }
        assert!(!ours.is_empty());
        assert_eq!(ours, theirs, "--{option} {pattern}");
    }
}

fn hidden_frames_leave_every_output(it: &Sandbox) {
    it.compile("gcc", "-g $W/chain.c -o app");
    it.record("-e cpu-clock:u ./app 60");
    it.ok("./ringtap convert p.pftrace --hide ^middle$ --hide libc -o h.data -o h.pftrace -o h.folded");
    let outputs =
        [(Reader::Perf, "h.data"), (Reader::Perfetto, "h.pftrace"), (Reader::Folded, "h.folded")];
    for (reader, file) in outputs {
        let profile = it.read(reader, file);
        profile.assert_chain(&["inner", "outer", "main", "_start"]);
        assert_eq!(profile.samples.len(), it.stat("/samples"), "{file}");
    }
    // A source path matches even where the output gets no lines.
    let folded =
        it.ok("./ringtap convert p.data --focus inner --show 'chain[.]c' -o folded:-").stdout;
    assert!(
        folded.starts_with("app;main;outer;middle;inner ") && folded.lines().count() == 1,
        "{folded}"
    );

    it.write("p.folded", "main;a;b 3\nidle 1\n");
    let run =
        it.ok("./ringtap convert p.folded --show '^[ab]$' --hide ^b$ --hide absent -o folded:-");
    assert_eq!(run.stdout, "[hidden] 1\na 3\n");
    run.says("--hide absent matches no function").says("25.0% of the samples");
    let rows = report(it, "p.folded --focus ^b$ --hide ^b$")["rows"].take();
    assert_eq!(column(&rows, "self", 1), "a=3");
}

fn an_inverted_tree_leads_to_the_callers(it: &Sandbox) {
    it.write("p.folded", "main;parse;read 6\nmain;draw;read 3\nmain;draw 1\n");
    let tree = [
        "9 90.0% 9 90.0% ├ read",
        "6 60.0% │ ├ parse",
        "6 60.0% │ │ main",
        "3 30.0% │ └ draw",
        "3 30.0% │ main",
        "1 10.0% 1 10.0% └ draw",
        "1 10.0% main",
    ];
    assert_eq!(text(it, "p.folded --tree --inverted")[3..], tree);
    it.ok("./ringtap report p.folded --inverted -o p.svg");
    assert!(it.text("p.svg").contains("<title>read (9 samples, 90.0%)"));
}

fn a_wait_counts_for_the_function_that_waited(it: &Sandbox) {
    let source = "#include <mutex>\n#include <thread>
        std::mutex table;
        __attribute__((noinline)) void lookup() { std::lock_guard<std::mutex> guard(table); }
        static inline void rest() { std::this_thread::sleep_for(std::chrono::milliseconds(300)); }
        int main() { table.lock(); std::thread t(lookup); rest(); table.unlock(); t.join(); }";
    it.write("lock.cc", source);
    for options in ["", "-static"] {
        it.compile("g++", &format!("-g {options} lock.cc -o lock"));
        it.record("--trace-offcpu ./lock");
        for (arguments, function) in
            [("--focus lookup", "lookup()"), ("--off-cpu --focus sleep", "rest()")]
        {
            let lines = text(it, &format!("p.data {arguments}"));
            assert!(lines[4].ends_with(&format!(" {function}")), "{lines:#?}");
        }
    }
    let first = |arguments| report(it, arguments)["rows"][0]["name"].take();
    assert_eq!(first("p.data --focus lookup --off-cpu"), "lookup()");
    assert_ne!(first("p.data --focus lookup"), "lookup()");
}

fn sleeping_is_told_from_preempted(it: &Sandbox) {
    let events = vec![EventType::imported("cpu-clock", "nanoseconds"), EventType::off_cpu()];
    let header = Header { events, cpus: 1, ..Header::default() };
    let file = File::create(it.path("p.pftrace")).unwrap();
    let mut writer = PerfettoWriter::new(file, &header, 1 << 20).unwrap();
    let (mut synthesizer, mut time) = (Synthesizer::default(), 1000);
    let runs = [
        ("run", None, 40),
        ("run", Some(true), 10),
        ("nap", Some(false), 45),
        ("nap", Some(true), 5),
    ];
    for (name, preempted, milliseconds) in runs {
        let frames = [name, "main"].map(|it| synthesizer.frame("/app", it));
        let (thread, stack) = (synthesizer.thread(1, "app", 1, "app"), synthesizer.stack(&frames));
        let off_cpu = preempted.map(|preempted| OffCpu { preempted, continues: false });
        let period = milliseconds * 1_000_000;
        let sample = Sample::new(time, 0, off_cpu.is_some().into(), period, thread, stack);
        writer.write(&Event::Sample(Sample { off_cpu, ..sample })).unwrap();
        time += period;
    }
    writer.finish().unwrap();
    let table = [
        "Self % Total % Sleeping Preempted Library Function",
        "50.0 ms 83.3% 50.0 ms 83.3% 45.0 ms 5.00 ms app nap",
        "10.0 ms 16.7% 10.0 ms 16.7% 0 10.0 ms app run",
    ];
    assert_eq!(text(it, "p.pftrace --off-cpu")[3..6], table);
    let rows = |options: &str, key| {
        column(&report(it, &format!("p.pftrace {options}"))["rows"], key, 1_000_000)
    };
    assert_eq!(rows("", "self_preempted"), "nap=5 run=10");
    assert_eq!(rows("--preempted", "self"), "run=10 nap=5");
    assert_eq!(rows("--sleeping", "self"), "nap=45");

    it.ok("./ringtap convert p.pftrace -o p.svg");
    let picture = it.text("p.svg");
    let blueness = |name: &str| {
        let frame = picture.split_once(&format!("<title>{name} (")).unwrap().1;
        let fill = frame.split_once("fill=\"#").unwrap().1;
        let [red, blue] = [0, 4].map(|at| i32::from_str_radix(&fill[at..at + 2], 16).unwrap());
        blue - red
    };
    let [run, main, nap] = ["run", "main", "nap"].map(blueness);
    assert!(run < 0 && run + 30 < main && main + 30 < nap && nap > 0, "{run} {main} {nap}");
    assert!(picture.contains("main (100 ms, 100.0%, 60.0% of it off the CPU)"));
}

fn people_see_inlined_functions_and_programs_must_ask(it: &Sandbox) {
    it.compile("gcc", "-g $W/inlined.c -o app");
    let run = it.record("-o r.svg -o r.folded ./app");
    assert!(!run.stderr.contains("note: "), "{}", run.stderr);
    let shows = |command: &str| it.ok(&format!("./ringtap {command}")).stdout.contains("left");
    assert!(it.text("r.svg").contains(">left (") && !it.text("r.folded").contains("left"));
    it.ok("./ringtap convert p.data -o c.svg -o c.folded -o c.dot; ./ringtap convert p.data --no-inline -o n.svg");
    assert!(it.text("c.svg").contains(">left (") && it.text("c.dot").contains("\"left"));
    assert!(!it.text("n.svg").contains(">left (") && !it.text("c.folded").contains("left"));
    assert!(shows("report p.data") && shows("report p.data --tree"));
    assert!(!shows("report p.data --json") && !shows("report p.data --no-inline"));
    for option in ["--inline", "--inlines", "--source-lines"] {
        assert!(shows(&format!("report p.data --json {option}")));
        assert!(shows(&format!("convert p.data -o folded:- {option}")));
        for command in ["record", "android", "open", "recover", "symbolize"] {
            it.ok(&format!("./ringtap {command} {option} --help"));
        }
    }
}

fn the_users_program_gets_a_hint(it: &Sandbox) {
    // Nearly all of the time is in a library, which has names and lines.
    it.write("main.c", "void lib_work(void);\nint main(void) { lib_work(); return 0; }");
    it.write("lib.c", "void lib_work(void) { for (volatile long n = 0; n < 50000000; n++); }");
    it.compile("gcc", "-g -shared lib.c -o lib.so");
    it.compile("gcc", "-s main.c $PWD/lib.so -o app");
    it.record("-e cpu-clock:u ./app");
    it.ok("./ringtap report p.data").says("runs through code of app that has no names");
    it.compile("gcc", "main.c $PWD/lib.so -o app");
    it.record("-e cpu-clock:u ./app");
    assert_eq!(it.ok("./ringtap report p.data").stderr, "");
    for command in ["report p.data --lines", "convert p.data --inline -o p.folded"] {
        let run = it.ok(&format!("./ringtap {command}")).says("found for app; build it with -g");
        assert!(!run.stderr.contains("lib.so"), "{}", run.stderr);
    }
    // This one has the lines of its standard library.
    it.write("r.rs", "fn main() { for n in 0..50_000_000 { std::hint::black_box(n); } }");
    it.ok(&format!("{:?} -O r.rs", tool("rustc")));
    it.record("-e cpu-clock:u ./r");
    it.ok("./ringtap report p.data --lines").says("found for r; build it with -g");
}

fn perf_data_is_the_default_input_in_a_script(it: &Sandbox) {
    it.write("perf.data", "recorded 1\n");
    it.write("other", "other 1\n");
    let commands = [
        ("./ringtap report", "recorded"),
        ("true | ./ringtap report", "recorded"),
        ("./ringtap report <&-", "recorded"),
        ("./ringtap report -i other", "other"),
        ("./ringtap report <other", "other"),
        ("cat other | ./ringtap report", "other"),
        ("./ringtap convert -i other -o folded:- | ./ringtap report -i -", "other"),
    ];
    for (command, function) in commands {
        let text = it.ok(command).stdout;
        assert!(text.ends_with(&format!(" {function}\n")), "{command}: {text}");
    }
    it.run("./ringtap report -").exits(1);
}

fn rows_tell_files_of_one_name_apart(it: &Sandbox) {
    it.ok("mkdir net disk");
    for name in ["net", "disk"] {
        let source =
            format!("void {name}(void) {{ for (volatile long n = 0; n < 30000000; n++); }}");
        it.write(&format!("{name}/mod.c"), source);
    }
    it.write("main.c", "void net(void), disk(void); int main(void) { net(); disk(); return 0; }");
    it.compile("gcc", "-g main.c net/mod.c disk/mod.c -o app");
    it.record("-e cpu-clock:u ./app");
    let text = it.ok("./ringtap report p.data --lines -n 0").stdout;
    for row in [" net/mod.c:1 net\n", " disk/mod.c:1 disk\n", " main.c:1 main\n"] {
        assert!(text.contains(row), "{text}");
    }
}

fn rows_tell_processes_of_one_name_apart(it: &Sandbox) {
    let source = "#include <unistd.h>
        int main(int count, char **words) {
            for (volatile long n = 0; n < 30000000; n++);
            close(creat(words[1], 0600));
            pause();
        }";
    it.write("main.c", format!("#include <fcntl.h>\n{source}"));
    it.compile("gcc", "main.c -o server");
    it.write("start", "./server first --port 1 & ./server second $'\\e[2J' & ./alone third & wait");
    it.ok("cp server alone");
    let mut recorder = it.start_recording("-e cpu-clock:u bash start");
    ["first", "second", "third"].into_iter().for_each(|file| it.wait_for(file));
    // The programs must still be there when their samples are written.
    wait_until("the samples", || {
        let rows = it.run("./ringtap report p.pftrace.partial --by process").stdout;
        rows.matches("server (").count() == 2 && rows.contains("alone (")
    });
    recorder.signal_group(Signal::SIGTERM);
    recorder.wait();

    it.ok("./ringtap convert p.data -o copy.pftrace; ./ringtap convert p.pftrace -o copy.data");
    for file in ["p.data", "p.pftrace", "copy.data", "copy.pftrace"] {
        let rows =
            report(it, &format!("{file} --by process --process 'server|alone'"))["rows"].take();
        let mut found: Vec<_> = list(&rows).iter().map(|it| it["command_line"].as_str()).collect();
        found.sort_unstable();
        let expected = [None, Some("./server first --port 1"), Some("./server second \x1b[2J")];
        assert_eq!(found, expected, "{file}");
    }
    let text = it.ok("./ringtap report p.data --by process").stdout;
    assert!(text.contains(") ./server first --port 1\n") && !text.contains('\x1b'), "{text}");
    assert!(it.all_readers().iter().all(|it| !it.samples.is_empty()));
}
