//! `record --push`, against a server that enforces the backends' rules.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Receiver, Run, Sandbox, cases, tool, wait_until};

cases![
    pyroscope_gets_time_on_and_off_the_cpu,
    otlp_gets_time_on_and_off_the_cpu,
    a_large_profile_is_split,
    through_faults_every_sample_arrives_in_order,
    profiles_outlive_an_absent_server_and_a_kill,
    a_full_spool_and_a_refusal_are_counted,
    credentials_reach_only_the_server,
    what_cannot_work_is_refused_before_recording,
];

const RECORD: &str = "XDG_STATE_HOME=$PWD/state exec ./ringtap record --stats stats.json";

fn push(it: &Sandbox, url: &str, arguments: &str) -> Run {
    it.ok(&format!("{RECORD} --push {url} {arguments}"))
}

/// The sum of each profile's value of that index.
fn total<'a>(profiles: impl IntoIterator<Item = &'a Value>, index: usize) -> usize {
    profiles.into_iter().map(|it| it["values"][index].as_u64().unwrap() as usize).sum()
}

/// The milliseconds that `sleepy` has printed for a function.
fn printed(run: &Run, name: &str) -> f64 {
    run.stdout.lines().find_map(|it| it.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

/// The milliseconds that pprof finds in `function` and all that it calls.
fn pprof_total(it: &Sandbox, files: &str, function: &str) -> f64 {
    let pprof = format!("{} tool pprof -symbolize=none -top -unit=ms", tool("go").display());
    let table = it.ok(&format!("{pprof} -nodefraction=0 {files}")).stdout;
    let row = table.lines().find(|it| it.ends_with(&format!(" {function}"))).expect(&table);
    row.split_whitespace().nth(3).unwrap().trim_end_matches("ms").parse().unwrap()
}

fn pyroscope_gets_time_on_and_off_the_cpu(it: &Sandbox) {
    it.build("sleepy");
    let server = Receiver::start(it, "");
    let run = push(it, &server.url, "--rotate 0.4 --trace-offcpu --label env=prod ./sleepy 50");
    assert_eq!(it.files("perf.*"), [""; 0]);
    assert_eq!(it.files("state/ringtap/spool/*/*.push"), [""; 0]);
    let profiles = server.profiles();
    assert_eq!([total(&profiles, 0), it.stat("/push/sent")], [it.stat("/samples"); 2]);

    let host = it.ok("uname -n").stdout;
    for (name, kind) in [("process_cpu", "cpu/nanoseconds"), ("off_cpu", "off_cpu/nanoseconds")] {
        let is_in_series = |it: &&Value| {
            let labels = &it["labels"];
            labels["__name__"] == name && labels["env"] == "prod" && labels["host"] == host.trim()
        };
        let series: Vec<_> = profiles.iter().filter(is_in_series).collect();
        assert!(series.len() >= 3, "{profiles:#?}");
        assert!(
            series.iter().all(|it| it["types"] == json!(["samples/count", kind])),
            "{series:?}"
        );
        let durations = series.iter().map(|it| it["duration"].as_u64().unwrap());
        assert_eq!(durations.max(), Some(400_000_000));
    }
    let running = pprof_total(it, "received/process_cpu.*", "main");
    it.assert_time(running, printed(&run, "cpu"), 0.1, "on the CPU");
    let asleep = pprof_total(it, "received/off_cpu.*", "off_long");
    it.assert_time(asleep, printed(&run, "off_long"), 0.05, "off the CPU");
}

fn otlp_gets_time_on_and_off_the_cpu(it: &Sandbox) {
    it.build("sleepy");
    let server = Receiver::start(it, "");
    let options = "--push-format otlp --rotate 0.4 --trace-offcpu --label service_name=shop";
    let run = push(it, &server.url, &format!("{options} ./sleepy 50"));
    let profiles = server.profiles();
    assert!(profiles.iter().all(|it| it["labels"]["service.name"] == "shop"));
    assert_eq!(it.stat("/push/sent"), it.stat("/samples"));

    // Stacks start at the leaf.
    let weight = |types: Value, calls: &str| -> f64 {
        let of_type = profiles.iter().filter(|it| it["types"] == types);
        let stacks = of_type.flat_map(|it| it["stacks"].as_array().unwrap());
        let matching = stacks.filter(|it| it[0].as_str().unwrap().contains(calls));
        matching.map(|it| it[1].as_f64().unwrap()).sum()
    };
    let running = weight(json!(["samples/count", "cpu/nanoseconds"]), "on_cpu;main;");
    it.assert_time(running, printed(&run, "cpu"), 0.1, "on the CPU");
    assert!(profiles.iter().any(|it| it["period"] == 1_000_000));
    let asleep = weight(json!(["off_cpu/nanoseconds", "/"]), "off_long;main;");
    it.assert_time(asleep / 1e6, printed(&run, "off_long"), 0.05, "off the CPU");
}

fn a_large_profile_is_split(it: &Sandbox) {
    it.build("maze");
    let server = Receiver::start(it, "");
    push(it, &server.url, "--rotate 1000 -f 10000 ./maze 2500 40");
    let profiles = server.profiles();
    assert!(profiles.len() >= 2, "{}", it.stats());
    assert_eq!(total(&profiles, 0), it.stat("/samples"));
}

fn through_faults_every_sample_arrives_in_order(it: &Sandbox) {
    it.build("chain");
    let server = Receiver::start(it, "'' 429 '' 503 '' hang '' cut '' lost '' 401");
    let command = "sh -c './chain 1500; until [ -e go ]; do sleep 0.1; done'";
    let mut recorder = it.start(&format!(
        "RINGTAP_HTTP_TIMEOUT=3 {RECORD} --push {} --label service_name=a --rotate 0.1 {command}",
        server.url
    ));
    wait_until("the faults to pass", || server.requests().len() > 12);
    it.write("go", "");
    recorder.wait().exits(0).says("profiles wait in the spool").says("takes profiles again");

    let requests = server.requests();
    let time = |at: usize| requests[at]["time"].as_f64().unwrap();
    assert!(time(2) - time(1) >= 1.0, "Retry-After was not kept to");
    let mut profiles = server.profiles();
    let received = profiles.len();
    profiles.dedup();
    assert_eq!(requests[9]["profiles"], requests[10]["profiles"], "the lost answer");
    assert_eq!(profiles.len(), received - 1);
    assert!(profiles.is_sorted_by_key(|it| it["start"].as_u64()));
    assert_eq!([total(&profiles, 0), it.stat("/push/sent")], [it.stat("/samples"); 2]);
    assert_eq!(it.stat("/lost"), 0);
}

fn profiles_outlive_an_absent_server_and_a_kill(it: &Sandbox) {
    it.build("chain");
    // It refuses everything, and keeps its port from being taken.
    let server = Receiver::start(it, &"503 ".repeat(1000));
    let url = server.url.clone();
    push(it, &url, "--rotate 0.2 ./chain 500").says("could not be pushed yet");
    let left = it.stat("/samples");
    assert_eq!([it.stat("/push/spooled"), it.stat("/push/sent")], [left, 0]);

    // The kill comes before this run's first period has ended.
    let mut recorder = it.start(&format!(
        "{RECORD} --push {url} --rotate 1000 -o killed.pftrace sh -c './chain 700; touch done; exec sleep 1000'"
    ));
    it.wait_for("done");
    let in_memory = || it.ok("head -1 state/ringtap/spool/*/ringtap.counts").stdout;
    let on_disk = || {
        let recover = "cp killed.pftrace.partial copy; ./ringtap report --json copy";
        serde_json::from_str::<Value>(&it.ok(recover).stdout).unwrap()["samples"].to_string()
    };
    wait_until("the samples to be counted", || in_memory().trim().parse().unwrap_or(0) > 650);
    wait_until("the file to have them", || in_memory().trim() == on_disk());
    recorder.signal(Signal::SIGKILL);
    recorder.wait();
    let killed: usize = on_disk().parse().unwrap();

    drop(server);
    let mut last =
        it.start(&format!("{RECORD} --push {url} sh -c 'until [ -e go ]; do sleep 0.1; done'"));
    last.wait_for_stderr("profiles wait in the spool");
    let server = Receiver::start(it, &format!("--port {}", url.rsplit(':').next().unwrap()));
    wait_until("the spool to empty", || total(&server.profiles(), 0) >= left);
    it.write("go", "");
    last.wait().exits(0).says("an earlier run was killed");
    assert_eq!(it.stat("/push/dropped_reasons/killed"), killed);
    assert_eq!(total(&server.profiles(), 0), left + it.stat("/samples"));
}

fn a_full_spool_and_a_refusal_are_counted(it: &Sandbox) {
    it.build("chain");
    let server = Receiver::start(it, &format!("400 {}", "503 ".repeat(1000)));
    push(it, &server.url, "--spool waiting --spool-size 12K --rotate 0.1 ./chain 1000")
        .says("the spool was full")
        .says("the server refused them");
    assert_eq!(it.files("waiting/*.push").len(), 3);
    assert_eq!(it.stat("/push/dropped") + it.stat("/push/spooled"), it.stat("/samples"));
}

fn credentials_reach_only_the_server(it: &Sandbox) {
    it.build("chain");
    let server = Receiver::start(it, "--header 'Authorization: Bearer s3cret'");
    let outputs = "-o p.data -o p.pftrace -o p.pb.gz ./chain";
    let record = format!("{RECORD} --push {}", server.url);
    // The server quotes a wrong token in its answer.
    let wrong = it
        .ok(&format!("RINGTAP_PUSH_HEADERS='Authorization: Bearer s3cretive' {record} {outputs}"))
        .says("401")
        .says("--push-headers");
    assert!(!wrong.stderr.contains("s3cret"), "{}", wrong.stderr);
    it.run("gunzip p.pb.gz; grep -r s3cret p.* state stats.json").exits(1);
    let left = it.stat("/push/spooled");

    it.write("headers", "\u{feff}Authorization: Bearer s3cret\r\n\r\n");
    it.ok(&format!("{record} --push-headers headers {outputs}"));
    assert_eq!(total(&server.profiles(), 0), left + it.stat("/samples"));
}

fn what_cannot_work_is_refused_before_recording(it: &Sandbox) {
    let server = Receiver::start(it, "");
    let url = &server.url;
    it.write("file", "no header");
    let many: String = (0..17).map(|it| format!(" --label k{it}=v")).collect();
    for (options, status, message) in [
        (format!("--push {}", url.replace("http://", "")), 2, "give the server's base"),
        (format!("--push {}", url.replace("//", "//me:s3cret@")), 2, "Authorization header"),
        (format!("--push {url} --label a-b=c"), 2, "starts with a letter"),
        (format!("--push {url} --label a="), 2, "KEY=VALUE"),
        (format!("--push {url} --label pid=1"), 2, "choose another key"),
        (format!("--push {url} --label a.b=1 --label a_b=2"), 2, "given twice"),
        (format!("--push {url} {many}"), 2, "at most 16"),
        (format!("--push {url} --push-headers file"), 2, "line 1 of file"),
        (format!("--push {url} --push-headers absent"), 1, "absent"),
        (format!("--push {url} --spool file/below"), 1, "--spool names another"),
        ("--spool waiting".to_owned(), 2, "--push"),
    ] {
        let run = it.run(&format!("{RECORD} {options} touch ran")).exits(status).says(message);
        assert!(!run.stderr.contains("s3cret") && !it.path("ran").exists(), "{options}");
    }
    assert_eq!(server.requests(), [Value::Null; 0]);
}
