//! Bounded files, rotation, and the flight recorder.

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{Profile, Reader, Sandbox, assert_near, assert_timing, cases, wait_until};

cases![
    a_size_limit_ends_the_recording,
    rotation_loses_nothing_between_files,
    only_the_newest_files_are_kept,
    the_files_of_all_runs_are_kept_to_a_size,
    the_flight_recorder_writes_its_window_on_demand,
];

fn a_size_limit_ends_the_recording(it: &Sandbox) {
    it.build("chain");
    it.record("-f 4000 --size-limit 100K ./chain 60000").says("stopped at the --size-limit");
    let header = std::fs::read(it.path("p.data")).unwrap();
    let records = u64::from_le_bytes(*header[48..].first_chunk().unwrap());
    assert_near(records as f64, 102_400.0, 0.01, "the size of the records");
    for profile in it.both_formats() {
        assert_eq!(profile.samples.len(), it.stat("/samples"));
        profile.assert_chain(CHAIN);
    }
}

fn rotation_loses_nothing_between_files(it: &Sandbox) {
    it.build("chain");
    it.record("--rotate 0.5 ./chain 1750");
    it.ok("rm chain");
    it.assert_time((it.stat("/samples") + it.stat("/lost")) as f64, 1750.0, 0.03, "kept and lost");
    for (reader, pattern) in [(Reader::Simpleperf, "p.*Z.data"), (Reader::Perfetto, "p.*Z.pftrace")]
    {
        let profiles: Vec<_> = it.files(pattern).iter().map(|file| it.read(reader, file)).collect();
        let has_work = |profile: &&Profile| profile.samples.iter().any(|it| it.has("inner"));
        assert!(profiles.iter().filter(has_work).count() >= 4);
        let all = Profile::concat(profiles);
        all.assert_thread("chain", CHAIN);
        assert_eq!(all.samples.len(), it.stat("/samples"));
        // A file that lacked the mappings or the names would have samples without them.
        all.assert_enough(all.in_leaf("inner").len(), all.samples.len() * 95 / 100, "inner");
    }
    assert_eq!(it.files("p.*partial*"), [""; 0]);
}

fn only_the_newest_files_are_kept(it: &Sandbox) {
    it.build("chain");
    it.ok("cp chain last; echo earlier >p.20200101T000000.000Z.data");
    it.record("--rotate 0.3 --keep 2 sh -c './chain 1000; ./last 700'");
    let files = it.files("p.*Z.data");
    assert_eq!((files.len(), it.text(&files[0])), (3, "earlier\n".to_owned()));
    let kept = files[1..].iter().map(|file| it.read(Reader::Perf, file));
    Profile::concat(kept.collect()).assert_thread("last", CHAIN);
}

fn the_files_of_all_runs_are_kept_to_a_size(it: &Sandbox) {
    it.build("chain");
    let earlier = "p.20200101T000000.000Z.data p.data.7.partial p.data.7.partial.names";
    let foreign = "q.20200101T000000.000Z.data p.20200101T000000.000Z.data.bak p.data.x.partial";
    it.ok(&format!("mkdir out; cd out; truncate -s 1M {earlier} {foreign}"));
    for _ in 0..2 {
        it.ok("./ringtap record --rotate 0.1 --keep-size 100K -o out/p.data --stats stats.json ./chain 1500");
        let sizes = it.ok("stat -c %s out/p.*Z.data").stdout;
        let total: u64 = sizes.lines().map(|it| it.parse::<u64>().unwrap()).sum();
        assert!((70_000..=102_400).contains(&total), "{sizes}");
        // The newest stay, and the summary lists no others.
        let stats = it.stats();
        let listed =
            stats["files"].as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
        assert_eq!(listed.collect::<Vec<_>>(), it.files("out/p.*Z.data"));
    }
    it.ok(&format!("cd out; ls {foreign}; for it in {earlier}; do [ ! -e $it ]; done"));
}

fn the_flight_recorder_writes_its_window_on_demand(it: &Sandbox) {
    it.build("chain");
    it.ok("cp chain early; cp chain late");
    let line =
        "sh -c './early 1200; touch ready; until [ -e go ]; do ./early 20; done; ./late 800'";
    let mut recorder = it.start_recording(&format!("--last 0.5 {line}"));
    it.wait_for("ready");
    for count in [1, 2] {
        recorder.signal(Signal::SIGUSR1);
        wait_until("the snapshot", || it.files("p.*Z.pftrace").len() == count);
    }
    it.write("go", "");
    recorder.wait().exits(0);
    let snapshots = it.files("p.*Z.*").into_iter().map(|file| (file, "early"));
    for (file, program) in
        snapshots.chain([("p.data".to_owned(), "late"), ("p.pftrace".to_owned(), "late")])
    {
        let profile = it.read(Reader::Perfetto, &file);
        profile.assert_thread(program, CHAIN);
        let times = || profile.samples.iter().map(|sample| sample.time);
        let span = times().fold(0.0, f64::max) - times().fold(f64::MAX, f64::min);
        assert!(span <= 0.55, "{file} spans {span} s");
        // The program may have been preempted at either end of the window.
        assert_timing!(span >= 0.45, "{file} spans {span} s");
    }
}
