//! Our own files, read again. Other readers must find the same in the copy as in the original.

use super::CHAIN;
use crate::harness::{Profile, Reader, Sandbox, cases, number};

cases![
    each_format_converts_to_the_other,
    time_off_the_cpu_survives_conversion,
    folded_stacks_count_samples_or_time,
    recordings_merge_by_cat_and_by_convert,
    perf_data_can_be_on_another_clock,
    what_is_no_profile_is_refused,
    an_empty_recording_converts_to_valid_files,
    sums_become_single_samples_with_times,
    all_outputs_come_from_one_command,
    an_unread_pipe_holds_up_no_other_output,
    rotated_files_keep_both_extensions,
];

fn contents(profile: &Profile) -> Vec<impl Ord + std::fmt::Debug> {
    let samples = profile.samples.iter().map(|it| (it.tid, it.user.clone(), it.kernel.clone()));
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples
}

fn convert_both(it: &Sandbox) {
    it.ok("./ringtap convert p.data -o copy.pftrace; gzip <p.pftrace | ./ringtap convert -o copy.data");
}

fn each_format_converts_to_the_other(it: &Sandbox) {
    it.build("family");
    it.record("sh -c './family fork; python3 $W/script.py 0.3'");
    it.ok("rm family");
    convert_both(it);
    it.read(Reader::Simpleperf, "copy.data")
        .assert_thread("renamed child", &["child_work", "main"]);
    let pairs =
        [(Reader::Perfetto, "pftrace"), (Reader::Perfetto, "data"), (Reader::Samply, "data")];
    for (reader, extension) in pairs {
        let [original, copy] =
            ["p", "copy"].map(|name| it.read(reader, &format!("{name}.{extension}")));
        copy.assert_thread("renamed child", &["child_work", "main"]);
        assert_eq!(original.samples.len(), copy.samples.len(), "{}", copy.source);
        for (original, copied) in contents(&original).into_iter().zip(contents(&copy)) {
            assert_eq!(original, copied, "{}", copy.source);
        }
    }
}

fn time_off_the_cpu_survives_conversion(it: &Sandbox) {
    it.build("sleepy");
    it.record("--trace-offcpu ./sleepy");
    convert_both(it);
    let script = |file: &str| it.perf(&format!("script -i {file} -F tid,time,period,event --ns"));
    assert!(script("p.data").matches("sched_switch").count() >= 40);
    assert_eq!(script("copy.data"), script("p.data"));
    let slept =
        |file: &str| number(&it.path(file), "select sum(dur) from slice where name = 'Sleeping'");
    assert_eq!(slept("copy.pftrace"), slept("p.pftrace"));
}

fn folded_stacks_count_samples_or_time(it: &Sandbox) {
    it.build("sleepy");
    it.record("--trace-offcpu -o p.folded ./sleepy").says("--weight period adds");
    let mut perf = it.read(Reader::Perf, "p.data");
    let weight = |text: &str, function: &str| {
        let lines =
            text.lines().filter(|line| line.starts_with("sleepy;") && line.contains(function));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>()
    };
    let by_time = it.ok("./ringtap convert p.data --weight period -o folded:-").stdout;
    for function in ["on_cpu", "off_long"] {
        assert_eq!(weight(&by_time, function), perf.weight_of(function));
    }
    perf.samples.retain(|it| it.event.starts_with("cpu-clock") && it.has("on_cpu"));
    assert_eq!(weight(&it.text("p.folded"), "main;on_cpu"), perf.samples.len() as f64);
    assert!(it.ok("./ringtap record -o folded:- ./sleepy 2").stdout.contains(";main;on_cpu "));
    assert_eq!(it.files("*.partial"), [""; 0]);
}

fn recordings_merge_by_cat_and_by_convert(it: &Sandbox) {
    it.build("chain");
    it.build("family");
    it.record("./chain");
    let first = it.stat("/samples");
    it.ok("mv p.data first.data; mv p.pftrace first.pftrace");
    it.record("./family fork");
    it.ok("cat first.pftrace p.pftrace >cat.pftrace");
    it.ok("./ringtap convert p.pftrace first.data -o both.pftrace -o both.data");
    for file in ["cat.pftrace", "both.pftrace", "both.data"] {
        let profile = it.read(Reader::Perfetto, file);
        assert_eq!(profile.samples.len(), first + it.stat("/samples"), "{file}");
        profile.assert_thread("chain", CHAIN);
        profile.assert_chain(&["child_work", "main"]);
    }
}

fn perf_data_can_be_on_another_clock(it: &Sandbox) {
    it.build("chain");
    for option in ["--clockid realtime", "-k CLOCK_REALTIME"] {
        let run = it.record(&format!("{option} sh -c 'date +%s.%N; ./chain; date +%s.%N'"));
        let times: Vec<f64> =
            run.says("Perfetto opens").stdout.lines().map(|it| it.parse().unwrap()).collect();
        for sample in it.read(Reader::Perf, "p.data").assert_chain(CHAIN) {
            assert!((times[0]..times[1]).contains(&sample.time), "{times:?} {sample:?}");
        }
        it.read(Reader::Perfetto, "p.pftrace").assert_chain(CHAIN);
    }
}

fn what_is_no_profile_is_refused(it: &Sandbox) {
    it.ok("touch empty; printf '\\nhello\\n' >text; printf PERFILE2 >short; echo x | gzip | head -c 15 >cut.gz");
    let inputs = [
        ("absent", "No such file"),
        ("empty", "it is empty"),
        ("text", "does not start as"),
        ("short", "ends within its header"),
        ("cut.gz", "the end of cut.gz is missing"),
    ];
    for (file, cause) in inputs {
        super::bad_input::refused(it, &format!("./ringtap convert {file} -o perf.data"))
            .exits(1)
            .says(file)
            .says(cause);
    }
}

fn an_empty_recording_converts_to_valid_files(it: &Sandbox) {
    it.record("-f 1 true");
    it.ok("./ringtap convert p.data -o copy.pftrace").says("no samples");
    it.ok("./ringtap convert p.pftrace -o copy.data").says("no samples");
    assert!(it.read(Reader::Perfetto, "copy.pftrace").samples.is_empty());
    assert!(it.read(Reader::Perf, "copy.data").samples.is_empty());
    it.ok("./ringtap convert p.data -o p.pb.gz -o p.json").says("no samples");
    it.ok("./ringtap convert p.pb.gz p.json -o p.folded").says("no samples");
    super::bad_input::refused(it, "./ringtap convert p.data -o perf.data")
        .exits(1)
        .says("left as it is");
    it.run("./ringtap convert p.data -o ./p.data").exits(2).says("is an input too");
}

fn sums_become_single_samples_with_times(it: &Sandbox) {
    it.write("sums", "main;parse 30\nmain;draw;fill 12\n");
    it.ok("./ringtap convert sums -o p.data -o p.pftrace -o p.txt -o p.json").says("evenly spaced");
    for profile in it.both_formats().into_iter().chain([it.read(Reader::Samply, "p.data")]) {
        assert_eq!(profile.assert_chain(&["parse", "main"]).len(), 30, "{}", profile.source);
        assert_eq!(profile.assert_chain(&["fill", "draw", "main"]).len(), 12, "{}", profile.source);
    }
    let times: Vec<_> = it.read(Reader::Perf, "p.data").samples.iter().map(|it| it.time).collect();
    assert!(times.len() == 42 && times.windows(2).all(|it| (it[1] - it[0] - 0.001).abs() < 1e-7));
    assert_eq!(number(&it.path("p.txt"), "select count(*) from cpu_profile_stack_sample"), 42.0);
    assert_eq!(it.read(Reader::Firefox, "p.json").weight_of("parse"), 30.0);

    it.write("huge", "main 4999999999\nmain;rare 1\n");
    it.ok("./ringtap convert huge -o huge.data").says("each stands for about 5,000 of the input's");
    assert!(it.path("huge.data").metadata().unwrap().len() < 100 << 20);
    let periods = it.ok("./ringtap convert huge.data --weight period -o folded:-").stdout;
    assert_eq!(periods, "[unknown];main 4999999999\n[unknown];main;rare 1\n");
    it.ok("./ringtap convert huge -o p.json");
    assert_eq!(it.read(Reader::Firefox, "p.json").weight_of("main"), 5e9);
}

fn an_unread_pipe_holds_up_no_other_output(it: &Sandbox) {
    it.ok("echo 'main;work 3' >in.folded; mkfifo first second");
    let mut job =
        it.start("exec ./ringtap convert in.folded -o folded:first -o folded:second -o out.folded");
    it.wait_for("out.folded");
    assert_eq!(it.ok("cat second first").stdout, it.text("in.folded").repeat(2));
    job.wait().exits(0);
}

fn all_outputs_come_from_one_command(it: &Sandbox) {
    it.build("chain");
    it.record("-e cpu-clock -c 1 -e page-faults ./chain 50");
    it.ok("head -c -20 p.pftrace | cat p.pftrace - >cut.pftrace");
    let extensions = ["data", "pb.gz", "json", "json.gz", "folded", "txt", "svg", "dot"];
    let outputs = extensions.map(|it| format!("-o out.{it}")).join(" ");
    let run = it.ok(&format!("./ringtap convert cut.pftrace {outputs}; zcmp out.json.gz out.json"));
    assert_eq!(it.files("out.*").len(), extensions.len());
    // Each pass would warn.
    assert_eq!(run.stderr.matches("cut short").count(), 1, "{}", run.stderr);
    assert_eq!(run.stderr.matches("note: ").count(), 4, "{}", run.stderr);
    run.says("folded text has no room for the event page-faults; convert --event")
        .says("Firefox JSON has no room for the event page-faults")
        .says("next: ringtap report out.json, or ringtap open out.json");
}

fn rotated_files_keep_both_extensions(it: &Sandbox) {
    it.build("chain");
    let run = it.ok("./ringtap record --rotate 0.1 -o r.pb.gz -o r.json.gz ./chain 250");
    assert!(!run.stderr.contains("note: "), "{}", run.stderr);
    let [pprof, json] = ["r.*Z.pb.gz", "r.*Z.json.gz"].map(|pattern| it.files(pattern));
    assert!(pprof.len() >= 2 && json.len() == pprof.len(), "{pprof:?} {json:?}");
    assert_eq!(it.files("r.*").len(), 2 * pprof.len());
    it.ok("gzip -t r.*; gunzip r.*.json.gz");
    let parts = it.files("r.*Z.json").into_iter().map(|file| it.read(Reader::Firefox, &file));
    Profile::concat(parts.collect()).assert_chain(CHAIN);
}
