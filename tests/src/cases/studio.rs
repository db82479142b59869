//! Android Studio's format. simpleperf, which writes it for Studio, is the judge in both directions.

use super::CHAIN;
use super::imports::{bare_name, need_corpus};
use crate::harness::{Profile, Reader, Sandbox, cases, number, repository, tool};

cases![
    a_recording_has_its_stacks_threads_and_app,
    time_off_the_cpu_is_between_switches,
    we_read_what_simpleperf_makes_of_our_recording,
    we_read_simpleperfs_files_of_phones_stack_for_stack,
    our_files_of_phones_have_simpleperfs_samples,
    a_thread_that_never_returns_keeps_its_last_stack,
    cuts_losses_and_inlined_functions_survive,
    a_proguard_mapping_restores_its_names,
    other_files_called_trace_are_refused_by_name,
];

fn dump(it: &Sandbox, file: &str) -> String {
    let simpleperf = tool("simpleperf");
    it.ok(&format!("{} report-sample --dump-protobuf-report {file}", simpleperf.display())).stdout
}

/// Has simpleperf write `theirs.trace`.
fn report_sample(it: &Sandbox, recording: &str, options: &str) {
    it.ok(&format!(
        "{} report-sample --protobuf --show-callchain --remove-gaps 0 {options} -i {recording} -o theirs.trace",
        tool("simpleperf").display()
    ));
}

/// Each sample's thread, time, weight and names, in order.
fn contents(profile: &Profile) -> Vec<(u32, u64, u64, Vec<String>)> {
    let samples = profile.samples.iter().map(|it| {
        let names = it.kernel.iter().chain(&it.user).cloned().collect();
        (it.tid, (it.time * 1e9) as u64, it.weight as u64, names)
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples
}

fn a_recording_has_its_stacks_threads_and_app(it: &Sandbox) {
    it.build("chain");
    let keys = "app_package_name=org.example.app app_type=debuggable android_sdk_version=34 android_build_type=user";
    let options: String = keys.split(' ').map(|it| format!("--add-meta-info {it} ")).collect();
    it.record(&format!("-e cpu-clock:u {options} -o p.trace ./chain")).says("Android Studio");
    it.ok("./ringtap convert p.data -o studio:from-data; ./ringtap convert p.pftrace -o studio:- >from-trace");
    for file in ["p.trace", "from-data", "from-trace"] {
        let profile = it.read(Reader::Studio, file);
        profile.assert_thread("chain", CHAIN);
        assert_eq!(profile.samples.len(), it.stat("/samples"), "{file}");
        // Studio has thread time only for an event of exactly this name.
        assert!(profile.samples.iter().all(|it| it.event == "cpu-clock" && it.pid == it.tid));
        let dump = dump(it, file);
        assert!(keys.split(' ').all(|it| dump.contains(&it.replace('=', ": "))), "{file}");
        // Studio takes two ids for two functions.
        assert_eq!(dump.matches(&format!(" symbol: {}\n", CHAIN[0])).count(), 1, "{file}");
    }
}

fn time_off_the_cpu_is_between_switches(it: &Sandbox) {
    it.build("sleepy");
    // The shell waits for over a second, and such an interval comes in pieces.
    it.record("--trace-offcpu -o p.trace sh -c './sleepy; sleep 1.5; true'");
    it.ok("./ringtap convert p.data -o from-data.trace; ./ringtap convert p.trace -o copy.pftrace");
    let expected = (it.stat("/off_cpu_ns/sleeping") + it.stat("/off_cpu_ns/preempted")) as f64;
    assert!(expected > 3e9);
    for file in ["p.trace", "from-data.trace"] {
        let samples = it.read(Reader::Studio, file).samples;
        let off_cpu = samples.iter().filter(|it| it.event == "sched:sched_switch");
        assert_eq!(off_cpu.clone().map(|it| it.weight).sum::<f64>(), expected, "{file}");
        let switches =
            ["false", "true"].map(|on| dump(it, file).matches(&format!("switch_on: {on}")).count());
        assert!(
            switches[0] == switches[1] && (40..off_cpu.count()).contains(&switches[0]),
            "{file}: {switches:?}"
        );
    }
    assert_eq!(number(&it.path("copy.pftrace"), "select sum(dur) from slice"), expected);
}

fn we_read_what_simpleperf_makes_of_our_recording(it: &Sandbox) {
    it.build("chain");
    it.record("./chain");
    report_sample(it, "p.data", "");
    it.ok("gzip <theirs.trace | ./ringtap convert -o copy.data -o copy.pftrace -o copy.trace");
    let expected = contents(&it.read(Reader::Studio, "theirs.trace"));
    assert_eq!(expected.len(), it.stat("/samples"));
    assert_eq!(contents(&it.read(Reader::Studio, "copy.trace")), expected);
    for (reader, file) in [(Reader::Simpleperf, "copy.data"), (Reader::Perfetto, "copy.pftrace")] {
        let copy = it.read(reader, file);
        copy.assert_thread("chain", CHAIN);
        assert_eq!(copy.samples.len(), expected.len());
    }
    assert!(it.ok("./ringtap report theirs.trace").stdout.contains(CHAIN[0]));
}

fn we_read_simpleperfs_files_of_phones_stack_for_stack(it: &Sandbox) {
    need_corpus(it);
    for recording in it.files("corpus/*.data") {
        report_sample(it, &recording, "--show-execution-type");
        it.ok("./ringtap convert theirs.trace -o copy.trace");
        let [theirs, ours] =
            ["theirs.trace", "copy.trace"].map(|file| contents(&it.read(Reader::Studio, file)));
        assert_eq!(ours.len(), theirs.len(), "{recording}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(
                (ours.0, ours.1, ours.2, ours.3.len()),
                (theirs.0, theirs.1, theirs.2, theirs.3.len()),
                "{recording}"
            );
            for (ours, theirs) in ours.3.iter().zip(&theirs.3) {
                // Old versions of ART give a method as `void package.Class.method(int)`.
                let is_same_method = ours.contains('.') && theirs.contains(&format!(" {ours}("));
                assert!(ours == theirs || is_same_method, "{recording}: {ours}, and not {theirs}");
            }
        }
    }
}

fn our_files_of_phones_have_simpleperfs_samples(it: &Sandbox) {
    need_corpus(it);
    for name in ["perf_display_bitmaps", "perf_with_jit_symbol", "perf_with_trace_offcpu_v2"] {
        report_sample(
            it,
            &format!("corpus/{name}.data"),
            "--show-execution-type --show-art-frames",
        );
        it.ok(&format!("./ringtap convert corpus/{name}.data --show-art-frames -o ours.trace"));
        let [theirs, ours] =
            ["theirs.trace", "ours.trace"].map(|file| contents(&it.read(Reader::Studio, file)));
        assert_eq!(ours.len(), theirs.len(), "{name}");
        for (ours, theirs) in ours.iter().zip(&theirs) {
            // simpleperf ends a stack at the thread's start.
            let agree = ours
                .3
                .iter()
                .zip(&theirs.3)
                .all(|it| bare_name(it.0) == bare_name(it.1) || it.1.contains("_Z"));
            let is_same = (ours.0, ours.1, ours.2) == (theirs.0, theirs.1, theirs.2);
            assert!(
                agree && is_same && ours.3.len() >= theirs.3.len(),
                "{name}: {ours:?}, and not {theirs:?}"
            );
        }
        let [theirs, ours] = ["theirs.trace", "ours.trace"].map(|file| dump(it, file));
        for part in ["INTERPRETED_JVM_METHOD", "JIT_JVM_METHOD"] {
            let part = part.to_lowercase();
            assert_eq!(
                ours.matches(&part).count(),
                theirs.matches(&part).count(),
                "{name}: {part}"
            );
        }
        let app =
            |dump: &str| dump.lines().find(|it| it.contains("app_package_name")).map(str::to_owned);
        assert_eq!(app(&ours), app(&theirs));
    }
}

/// Studio draws a stack until its thread's next. Formats that add up have no use for that sample.
fn a_thread_that_never_returns_keeps_its_last_stack(it: &Sandbox) {
    need_corpus(it);
    it.ok("./ringtap convert corpus/perf_with_trace_offcpu_v2.data --weight period -o p.trace -o p.folded -o p.txt");
    let samples = it.read(Reader::Studio, "p.trace").samples;
    let off_cpu: Vec<_> = samples.iter().filter(|it| it.event == "sched:sched_switch").collect();
    assert_eq!((off_cpu.len(), off_cpu.iter().map(|it| it.weight).sum()), (96, 344_124_304.0));
    assert_eq!(it.text("p.txt").matches("sched:sched_switch").count(), 91);
    assert!(!it.text("p.folded").contains(" 0\n"));
}

fn cuts_losses_and_inlined_functions_survive(it: &Sandbox) {
    let folded = "main;... 1\nmain;[truncated];parse 2\n";
    it.write("odd.folded", folded);
    it.ok("./ringtap convert odd.folded -o odd.trace");
    // Studio fails on a name of nothing but dots.
    assert_eq!(
        it.read(Reader::Studio, "odd.trace").samples.iter().filter(|it| it.has("[...]")).count(),
        1
    );

    let trace = repository().join("tests/traces/no-scope.pftrace");
    it.ok(&format!(
        "./ringtap convert {} -o p.trace -o p.folded; ./ringtap convert p.trace -o copy.folded",
        trace.display()
    ));
    assert_eq!(it.read(Reader::Studio, "p.trace").samples.len(), 1636);
    assert_eq!(dump(it, "p.trace").matches("unwinding_result").count(), 4);
    assert_eq!(it.text("copy.folded"), it.text("p.folded"));

    it.write("lossy.pftrace", crate::harness::traced_perf_trace("org.example.app", 10_101));
    it.ok("./ringtap convert lossy.pftrace -o lossy.trace");
    assert!(dump(it, "lossy.trace").contains("lost_count: 6\n"));
    it.ok("./ringtap convert lossy.trace -o p.folded").says("lacks 6 samples");

    it.write(
        "inlined.txt",
        "app 7 1.0: 1000 cpu-clock:\n\t10 inner (inlined)\n\t10 outer (/app)\n\t20 main (/app)\n\n",
    );
    it.ok("./ringtap convert inlined.txt -o p.trace");
    assert_eq!(it.read(Reader::Studio, "p.trace").samples[0].user, ["inner", "outer", "main"]);
    assert_eq!(it.ok("./ringtap convert p.trace -o folded:-").stdout, "app;main;outer;inner 1\n");
}

fn a_proguard_mapping_restores_its_names(it: &Sandbox) {
    need_corpus(it);
    let recording = "corpus/perf_need_proguard_mapping.data";
    report_sample(it, recording, "");
    it.ok("./ringtap convert theirs.trace --proguard-mapping corpus/proguard_mapping.txt -o ours.trace");
    let names = |file: &str| it.read(Reader::Studio, file).samples.remove(0).user;
    let obfuscated = names("theirs.trace");
    report_sample(it, recording, "--proguard-mapping-file corpus/proguard_mapping.txt");
    assert_ne!(names("theirs.trace"), obfuscated);
    assert_eq!(names("ours.trace"), names("theirs.trace"));
}

fn other_files_called_trace_are_refused_by_name(it: &Sandbox) {
    it.write("p.folded", "main 1\n");
    it.write(
        "methods.trace",
        "*version\n3\nclock=dual\n*threads\n1\tmain\n*methods\n*end\nSLOW\x03\0\x20\0",
    );
    it.ok("mkdir bundle.trace; touch bundle.trace/form.template; ./ringtap convert p.folded -o p.trace");
    it.ok("echo 'a;b 99' | ./ringtap convert -o whole.trace; head -c 100 whole.trace >start.trace");
    it.run("./ringtap recover start.trace").exits(1).says("cut short before its names");
    it.run("./ringtap recover whole.trace").exits(1).says("`ringtap convert` reads what it holds");
    it.run("./ringtap report methods.trace").exits(1).says("method trace of Android's runtime");
    it.run("./ringtap report bundle.trace").exits(1).says("document of Instruments");
    let run = it.run("./ringtap convert p.folded -o bundle.trace").says("document of Instruments");
    assert!(run.status != 0 && it.path("bundle.trace/form.template").exists());
    it.run("head -c -40 p.trace | ./ringtap report").exits(1).says("cut short before its names");
    it.ok("head -c -4 p.trace | ./ringtap report").says("cut short");
    it.run("./ringtap report p.folded --input-format studio").exits(1).says("SIMPLEPERF");
}
