//! `ringtap report`, and the filters that `convert` shares: on profiles whose answers are known by
//! construction, and against perf and pprof.

use std::collections::BTreeMap;
use std::fs::File;

use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{
    Clocks, Event, EventType, Header, Loss, OffCpu, Process, Sample, Shared, Synthesizer, Thread,
    Writer,
};
use serde_json::{Value, json};

use crate::harness::{Reader, Sandbox, cases, tool};

cases![
    self_and_total_agree_with_perf_and_pprof,
    recursion_counts_once_in_every_view,
    the_heading_has_units_cuts_and_losses,
    time_is_split_by_process_thread_container_and_library,
    each_filter_keeps_its_part,
    a_filter_that_matches_nothing_says_what_there_is,
    convert_shares_the_filters,
    a_base_shows_what_has_changed,
    lines_and_inlined_functions_are_those_of_the_source,
    text_fits_the_terminal_and_cannot_act_on_it,
    very_deep_stacks_fit_every_view,
    stripped_code_comes_with_advice_that_works,
    generated_code_comes_with_advice_that_works,
];

pub fn report(it: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&it.ok(&format!("./ringtap report --json {arguments}")).stdout).unwrap()
}

/// `NAME=VALUE` for each row whose `key` is not 0, with `scale` taken out.
pub fn column(rows: &Value, key: &str, scale: u64) -> String {
    let rows = rows.as_array().unwrap().iter().filter(|it| it[key] != 0);
    let rows = rows.map(|it| {
        format!("{}={}", it["name"].as_str().unwrap(), it[key].as_u64().unwrap() / scale)
    });
    rows.collect::<Vec<_>>().join(" ")
}

/// The text of a report, with single spaces.
pub fn text(it: &Sandbox, arguments: &str) -> Vec<String> {
    let text = it.ok(&format!("./ringtap report {arguments}")).stdout;
    text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

const MS: u64 = 1_000_000;

/// Writes `shop.pftrace`: 100 ms on the CPU from its start, then 40 ms off it, and page faults.
fn shop(it: &Sandbox) {
    let start = 5000 * MS;
    let faults =
        EventType { source: 1, config: 2, ..EventType::imported("page-faults:u", "count") };
    let events =
        vec![EventType::imported("cpu-clock", "nanoseconds"), faults, EventType::off_cpu()];
    let header = Header { events, cpus: 1, start: Clocks::from_fn(|_| start), ..Header::default() };
    let process = |pid, name: &str, cgroup: &str| {
        Shared::new(Process { pid, name: name.into(), cgroup: cgroup.into(), ..Process::default() })
    };
    let (web, db) = (process(10, "web", "/docker/aa11"), process(20, "db", "/docker/bb22"));
    let threads = [(10, "web", &web), (11, "pool (1)", &web), (20, "db", &db)];
    let [web, pool, db] = threads.map(|(tid, name, process)| {
        Shared::new(Thread { tid, name: name.into(), process: process.clone() })
    });
    let runs = [
        (&web, "main serve parse", 0, 50, MS),
        (&pool, "main zip deflate", 0, 30, MS),
        (&db, "main query", 0, 15, MS),
        (&db, "[truncated] sort", 0, 5, MS),
        (&db, "main query wait", 2, 1, 40 * MS),
        (&web, "main grow", 1, 4, 300),
    ];
    let mut writer =
        PerfettoWriter::new(File::create(it.path("shop.pftrace")).unwrap(), &header, 1 << 20)
            .unwrap();
    let (mut synthesizer, mut time) = (Synthesizer::default(), start);
    for (thread, names, event, count, period) in runs {
        let library = |name| if name == "deflate" { "/lib/libz.so" } else { "/bin/shop" };
        let frames: Vec<_> =
            names.rsplit(' ').map(|it| synthesizer.frame(library(it), it)).collect();
        for _ in 0..count {
            let off_cpu = (event == 2).then_some(OffCpu { preempted: false, continues: false });
            let sample =
                Sample::new(time, 0, event, period, thread.clone(), synthesizer.stack(&frames));
            writer.write(&Event::Sample(Sample { off_cpu, ..sample })).unwrap();
            time += period;
        }
    }
    writer.write(&Event::Loss { time, cpu: 0, loss: Loss::RingFull(35) }).unwrap();
    writer.finish().unwrap();
}

fn self_and_total_agree_with_perf_and_pprof(it: &Sandbox) {
    it.build("chain");
    it.build("deep");
    it.record("-e cpu-clock:u -o p.pb.gz sh -c './chain 100 & ./deep 1 ramp; wait'");
    let ours = report(it, "p.data");
    let mut sums = BTreeMap::<&str, [u64; 2]>::new();
    for row in ours["rows"].as_array().unwrap() {
        let sum = sums.entry(row["name"].as_str().unwrap()).or_default();
        *sum = [sum[0] + row["self"].as_u64().unwrap(), sum[1] + row["total"].as_u64().unwrap()];
    }
    assert_eq!(report(it, "p.pftrace")["rows"], ours["rows"]);
    assert_eq!(ours["samples"], it.stat("/samples"));

    let pprof =
        format!("{} tool pprof -top -unit ns -nodefraction 0 p.pb.gz", tool("go").display());
    let pprof = it.ok(&pprof).stdout;
    let perf = it.perf("report -i p.data --stdio --children --max-stack 999 -g none --sort sym --show-total-period");
    for name in ["inner", "middle", "outer", "recurse", "main"] {
        let words = |text: &str| -> Vec<f64> {
            let line = text.lines().find(|it| it.split_whitespace().any(|it| it == name)).unwrap();
            line.split_whitespace()
                .filter_map(|it| it.trim_end_matches(['%', 'n', 's']).parse().ok())
                .collect()
        };
        let ([own, total], pprof) = (sums[name].map(|it| it as f64), words(&pprof));
        assert!(total > 0.0);
        assert_eq!([own, total], [pprof[0], pprof[3]], "{name}");
        if name != "main" {
            // perf has a row for each program's.
            let (perf, share) = (words(&perf), 100.0 * total / ours["total"].as_f64().unwrap());
            assert!(
                own == perf[2] && (share - perf[0]).abs() < 0.006,
                "{name}: {own} {share} {perf:?}"
            );
        }
    }
}

fn recursion_counts_once_in_every_view(it: &Sandbox) {
    it.write("p.folded", "main;eval;call;eval;call;eval 6\nmain;eval;add 3\nmain;fib;fib;fib 1\n");
    let top = report(it, "p.folded");
    assert_eq!(column(&top["rows"], "self", 1), "eval=6 add=3 fib=1");
    let by_total = report(it, "p.folded --sort total");
    assert_eq!(column(&by_total["rows"], "total", 1), "main=10 eval=9 call=6 add=3 fib=1");
    let eval = &report(it, "p.folded --callers ^ev")["rows"][0];
    assert_eq!(column(&eval["callers"], "total", 1), "main=9 call=6");
    assert_eq!(column(&eval["callees"], "total", 1), "call=6 add=3");
    let tree = [
        "10 100.0% main",
        "9 90.0% ├ eval",
        "6 60.0% │ ├ call",
        "6 60.0% │ │ eval",
        "6 60.0% │ │ call",
        "6 60.0% 6 60.0% │ │ eval",
        "3 30.0% 3 30.0% │ └ add",
        "1 10.0% 1 10.0% └ fib ×3",
    ];
    assert_eq!(text(it, "p.folded --tree")[3..], tree);
    let pruned = report(it, "p.folded --tree --min-percent 90");
    assert_eq!(
        (column(&pruned["rows"], "depth", 1), &pruned["hidden_rows"]),
        ("eval=1".into(), &json!(8))
    );
    it.run("./ringtap report p.folded --callers nothing")
        .exits(1)
        .says("the busiest are eval, add");
}

fn the_heading_has_units_cuts_and_losses(it: &Sandbox) {
    shop(it);
    let expected = [
        "shop.pftrace: 140 ms (100 ms on the CPU, 40.0 ms off) in 101 samples",
        "cut stacks: 5 (5.0% of samples, 3.6% by weight); lost samples: 35 (25.0%)",
        "",
        "Self % Total % Library Function",
        "50.0 ms 35.7% 50.0 ms 35.7% shop parse",
    ];
    assert_eq!(text(it, "shop.pftrace")[..5], expected);
    it.ok("./ringtap report <shop.pftrace").says("--event chooses among the others: page-faults:u");
    assert_eq!(
        text(it, "shop.pftrace -e page-faults")[0],
        "shop.pftrace: 1,200 page-faults:u in 4 samples"
    );
    it.write("p.folded", "a;b 1.25\na 0.5\n");
    assert_eq!(text(it, "p.folded")[3], "1.25 71.4% 1.25 71.4% b");
    it.record("-f 1 true");
    assert!(text(it, "p.data --tree")[0].starts_with("p.data: no samples of cpu-clock"));
}

fn time_is_split_by_process_thread_container_and_library(it: &Sandbox) {
    shop(it);
    let split = |by| report(it, &format!("shop.pftrace --on-cpu --by {by}"))["rows"].take();
    assert_eq!(column(&split("process"), "total", MS), "web (10)=80 db (20)=20");
    assert_eq!(column(&split("process")[0]["functions"], "self", MS), "parse=50 deflate=30");
    assert_eq!(column(&split("thread"), "total", MS), "web (10)=50 pool (1) (11)=30 db (20)=20");
    assert_eq!(column(&split("container"), "total", MS), "/docker/aa11=80 /docker/bb22=20");
    assert_eq!(column(&split("library"), "self", MS), "shop=70 libz.so=30");
    assert_eq!(column(&split("library"), "total", MS), "shop=100 libz.so=30");
}

fn each_filter_keeps_its_part(it: &Sandbox) {
    shop(it);
    let cases = [
        ("--process web", "parse=50 deflate=30"),
        ("--process 20 --on-cpu", "query=15 sort=5"),
        ("--thread 'pool (1)'", "deflate=30"),
        ("--thread 'po.*' --thread web", "parse=50 deflate=30"),
        ("--thread 10,11", "parse=50 deflate=30"),
        ("--container aa1", "parse=50 deflate=30"),
        ("--off-cpu", "wait=40"),
        ("--time 40ms..0.06", "deflate=10 parse=10"),
        ("--time 0.11..0.125", "wait=15"),
        ("--focus '^(zip|query)$'", "wait=40 deflate=30 query=15"),
        ("--focus query --ignore wait", "query=15"),
        ("--ignore main", "sort=5"),
        ("--focus truncated", "sort=5"),
    ];
    for (filter, expected) in cases {
        let rows = &report(it, &format!("shop.pftrace {filter}"))["rows"];
        assert_eq!(column(rows, "self", MS), expected, "{filter}");
    }
}

fn a_filter_that_matches_nothing_says_what_there_is(it: &Sandbox) {
    shop(it);
    it.write("p.folded", "a;b 1\n");
    let cases = [
        ("shop.pftrace --process we", "its processes are web (10), db (20)"),
        ("shop.pftrace --thread 99", "its threads are web (10), pool (1) (11), db (20)"),
        ("shop.pftrace --container cc", "/docker/aa11, /docker/bb22"),
        ("shop.pftrace --event cycles", "one of cpu-clock, page-faults:u"),
        ("shop.pftrace --time 1..", "its last sample is 0.140 s from its start"),
        ("shop.pftrace --focus absent", "its busiest functions are parse, deflate"),
        ("shop.pftrace --ignore .", "narrow the pattern"),
        ("shop.pftrace --process db --focus zip", "each matches some"),
        ("p.folded --time 0..1", "sums without times"),
        ("p.folded --off-cpu", "--trace-offcpu"),
    ];
    for (arguments, advice) in cases {
        let run = it.run(&format!("./ringtap report {arguments}")).exits(1).says(advice);
        assert_eq!(run.stdout, "");
    }
    it.run("./ringtap report p.folded --focus 'a('").exits(2).says("put \\ before");
    it.run("./ringtap convert shop.pftrace --process we -o none.folded").says("its processes are");
}

fn convert_shares_the_filters(it: &Sandbox) {
    shop(it);
    let faults =
        it.ok("./ringtap convert shop.pftrace --event page-faults --weight period -o folded:-");
    assert_eq!(faults.stdout, "web;main;grow 1200\n");
    assert!(!faults.stderr.contains("cpu-clock"), "{faults:?}");
    it.ok("./ringtap convert shop.pftrace -e cpu-clock --process web --time 45ms.. -o part.data");
    let part = it.read(Reader::Simpleperf, "part.data");
    assert_eq!((part.samples.len(), part.threads()), (35, vec!["pool (1)", "web"]));
    assert_eq!(part.weight_of("parse"), 5e6);
}

fn a_base_shows_what_has_changed(it: &Sandbox) {
    it.write("old.folded", "main;slow 60\nmain;gone 30\nmain;same 10\n");
    it.write("new.folded", "main;slow 20\nmain;added 20\nmain;same 10\n");
    let lines = text(it, "new.folded --base old.folded");
    assert!(lines[2].starts_with("Change: -50 (-50.0%)"), "{lines:#?}");
    let rows =
        ["-40 -40.0% 60 20 -40 slow", "-30 -30.0% 30 0 -30 gone", "+20 +20.0% 0 20 +20 added"];
    assert_eq!(lines[5..8], rows);
    let shares = report(it, "new.folded --base old.folded --normalize");
    assert_eq!(column(&shares["rows"], "base_self", 1), "gone=15 slow=30 same=5");

    // Samples cannot be taken from nanoseconds, and a function is the same without its library.
    shop(it);
    it.write("shop.folded", "main;serve;parse 1\nmain;zip;deflate 1\n");
    let mixed = report(it, "shop.pftrace --focus 'parse|zip' --base shop.folded");
    assert_eq!(mixed["normalized"], true);
    assert_eq!(column(&mixed["rows"], "base_self", MS), "parse=40 deflate=40");
    assert_eq!(column(&mixed["rows"], "self", MS), "parse=50 deflate=30");
}

fn lines_and_inlined_functions_are_those_of_the_source(it: &Sandbox) {
    let source = "static inline __attribute__((always_inline)) void tight(void) {
        for (volatile long n = 0; n < 60000000; n++);
      }
      int main(void) {
        tight();
      }";
    it.write("hot.c", source);
    it.compile("gcc", "-g hot.c -o hot");
    it.record("-e cpu-clock:u -f 4000 ./hot");
    let (rows, whole) =
        (report(it, "p.data --lines")["rows"].take(), report(it, "p.data --focus ^main$"));
    let line = |name: &str| rows.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!((&line("tight")["line"], &line("tight")["self"]), (&json!(2), &whole["total"]));
    assert_eq!((&line("main")["line"], &line("main")["total"]), (&json!(5), &whole["total"]));
    assert!(text(it, "p.data --lines")[4].ends_with("hot hot.c:2 tight"));
    assert_eq!(whole["rows"][0]["name"], "main");
    assert_eq!(report(it, "p.data --inline --focus tight")["rows"][0]["name"], "tight");
    it.write("p.folded", "a;b 1\n");
    it.ok("./ringtap report p.folded --lines").says("no source lines were found");
}

fn text_fits_the_terminal_and_cannot_act_on_it(it: &Sandbox) {
    let long = format!("space::{}::end", "wide".repeat(60));
    let many: String = (0..5000).map(|it| format!("main;function_{it} 1\n")).collect();
    it.write("p.folded", format!("main;{long} 900\nmain;\x1b[2J\x07bell 800\n{many}"));
    for view in ["", "--tree", "--callers main", "--base p.folded"] {
        let text = it.ok(&format!("COLUMNS=60 ./ringtap report p.folded {view}")).stdout;
        assert!(text.lines().all(|it| it.chars().count() <= 60), "{text}");
        assert!(
            text.contains("…end") && text.contains("[2J") && !text.contains(['\x1b', '\x07']),
            "{text}"
        );
    }
    assert_eq!(report(it, "p.folded")["rows"][1]["name"], "\x1b[2J\x07bell");
    let head = it.ok("set -o pipefail; ./ringtap report p.folded -n 0 | head -4");
    assert!(head.stdout.contains(&long) && head.stderr.is_empty(), "{head:?}");
    it.run("./ringtap report p.folded >/dev/full").exits(1).says("cannot print");
}

fn very_deep_stacks_fit_every_view(it: &Sandbox) {
    it.write("p.folded", format!("main;{}leaf 7\n", "ping;pong;".repeat(10_000)));
    let tree = it.ok("./ringtap report p.folded --tree").stdout;
    assert!(tree.lines().count() == 3 + 20_002 && tree.lines().all(|it| it.len() < 60));
    assert_eq!(report(it, "p.folded --tree")["rows"][20_001]["depth"], 20_001);
    let ping = &report(it, "p.folded --callers ping")["rows"][0];
    assert_eq!(column(&ping["callers"], "total", 1), "main=7 pong=7");
    it.ok("./ringtap convert p.folded -o p.svg -o p.dot");
}

fn stripped_code_comes_with_advice_that_works(it: &Sandbox) {
    it.build("chain");
    it.ok("mkdir full; cp chain full; strip chain");
    it.record("./chain 100");
    it.ok("./ringtap report p.data").says("in code of chain that has no names");
    let named = it.ok("./ringtap report p.data --symbol-paths full");
    assert!(!named.stdout.contains("chain+0x") && named.stderr.is_empty(), "{named:?}");
}

fn generated_code_comes_with_advice_that_works(it: &Sandbox) {
    tool("node");
    let script = "-e 'function f(n) { return n < 2 ? n : f(n - 1) + f(n - 2) } f(37)'";
    it.compile("gcc", "-DCALL=SYS_process_vm_readv $W/forbid.c -o forbid");
    it.ok(&format!("./forbid ./ringtap record -o p.data node {script}"));
    it.ok("./ringtap report p.data").says("record Node with --perf-prof");
    it.record(&format!("node --perf-prof {script}"));
    assert!(!it.ok("./ringtap report p.data").stderr.contains("generated code"));
}
