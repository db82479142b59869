//! A recording survives its recorder, and its disk.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::CHAIN;
use crate::harness::{Reader, Sandbox, assert_timing, cases, need_root, wait_until};

cases![
    a_partial_file_can_be_cut_anywhere,
    a_full_disk_stops_the_recording_and_not_the_command,
    converted_outputs_share_one_trace_and_each_is_recovered,
    a_format_that_was_named_is_recovered,
    an_output_on_another_file_system_gets_its_own_trace,
    a_shared_trace_leaves_separate_outputs,
    an_unfinished_recording_is_never_overwritten;
    alone:
    a_killed_recording_lacks_at_most_two_seconds,
];

/// The twenty recordings run side by side, each of a program that mostly sleeps.
fn a_killed_recording_lacks_at_most_two_seconds(it: &Sandbox) {
    it.build("chain");
    let mut random = fastrand::Rng::with_seed(4);
    let workload = "../chain 30; touch ready; until [ -e ../stop ]; do ../chain 6; sleep 0.1; done; touch unharmed";
    let mut runs: Vec<_> = (0..20)
        .map(|run| {
            let line = format!(
                "mkdir {run}; cd {run}; echo earlier | tee p.data >p.pftrace
                exec ../ringtap record -m 256 -o p.data -o p.pftrace sh -c '{workload}'"
            );
            (random.u64(2500..5500), run, it.start(&line), 0.0)
        })
        .collect();
    runs.sort_by_key(|run| run.0);
    (0..20).for_each(|run| it.wait_for(&format!("{run}/ready")));
    let start = std::time::Instant::now();
    for (moment, _, job, killed) in &mut runs {
        std::thread::sleep(Duration::from_millis(*moment).saturating_sub(start.elapsed()));
        job.signal(Signal::SIGKILL);
        *killed = it.text("/proc/uptime").split(' ').next().unwrap().parse().unwrap();
    }
    it.write("stop", "");
    for (_, run, _, killed) in &runs {
        it.wait_for(&format!("{run}/unharmed"));
        let file = format!("{run}/p.{}", ["data", "pftrace"][run % 2]);
        assert_eq!(it.text(&file), "earlier\n");
        it.ok(&format!("./ringtap recover {file}.partial"));
        assert_eq!(it.files(&format!("{file}.*")), [""; 0]);
        let profile = it.read(Reader::Perfetto, &file);
        let last = profile.assert_chain(CHAIN).iter().map(|it| it.time).fold(0.0, f64::max);
        assert_timing!(killed - last < 2.0, "{file} ends at {last}, and was killed at {killed}");
    }
}

/// Kills a recorder once both of its partial files have most of the workload's 90 samples.
fn leave_partial_files(it: &Sandbox) {
    it.build("chain");
    let mut recorder = it.start(
        "exec ./ringtap record -f 100 -o p.data -o p.pftrace sh -c './chain 900; sleep 1000'",
    );
    for file in ["p.data", "p.pftrace"] {
        wait_until("the samples to be written", || {
            let run = it.run(&format!("./ringtap recover {file}.partial -o so-far.folded"));
            run.status == 0 && it.read(Reader::Folded, "so-far.folded").weight_of("inner") >= 75.0
        });
    }
    recorder.signal(Signal::SIGKILL);
    recorder.wait();
}

/// Each file is cut at every length below 300 bytes, and at about 300 random lengths above that.
fn a_partial_file_can_be_cut_anywhere(it: &Sandbox) {
    leave_partial_files(it);
    let mut random = fastrand::Rng::with_seed(5);
    for (file, reader) in [
        ("p.data", Reader::Simpleperf),
        ("p.pftrace", Reader::Perfetto),
        ("p.data.partial.names", Reader::Simpleperf),
    ] {
        let file =
            if file.ends_with("names") { file.to_owned() } else { format!("{file}.partial") };
        let partial = file.trim_end_matches(".names");
        let output = partial.replace("p.", "out.").replace(".partial", "");
        let whole = std::fs::read(it.path(&file)).unwrap();
        let lengths = (0..=whole.len()).filter(|&length| {
            length < 300 || length == whole.len() || random.usize(..whole.len()) < 300
        });
        let mut recovered = Vec::new();
        for length in lengths {
            it.write(&file, &whole[..length]);
            let run = it.run(&format!("./ringtap recover {partial} -o {output}"));
            if run.status == 0 {
                recovered.push(std::fs::read(it.path(&output)).unwrap());
            } else {
                assert!(recovered.is_empty(), "{file} at {length}: {run:?}");
                run.exits(1).says(partial).says("; ");
            }
        }
        for content in recovered.iter().step_by(recovered.len() / 4) {
            it.write(&output, content);
            assert!(!it.read(reader, &output).samples.is_empty());
        }
        it.write(&output, recovered.last().unwrap());
        it.read(reader, &output).assert_chain(CHAIN);
    }
}

fn a_full_disk_stops_the_recording_and_not_the_command(it: &Sandbox) {
    need_root();
    it.build("chain");
    for (file, size) in [("p.data", "200k"), ("p.pftrace", "48k")] {
        let script = format!(
            "mount -t tmpfs -o size={size} none disk
            ./ringtap record -f 8000 -o disk/{file} sh -c './chain 2000; echo unharmed' || echo $?
            ./ringtap recover disk/{file}.partial -o {file}"
        );
        it.write("script", script);
        let run = it.ok("mkdir -p disk; unshare --mount sh -e script");
        assert_eq!(run.says("No space left").says("ringtap recover").stdout, "unharmed\n1\n");
        it.read(Reader::Perfetto, file).assert_chain(CHAIN);
    }
}

fn an_unfinished_recording_is_never_overwritten(it: &Sandbox) {
    leave_partial_files(it);
    it.record("true").says("ringtap recover p.data.1.partial");
    it.ok("echo earlier >p.1.data; ./ringtap recover p.data.1.partial; rm chain");
    assert_eq!(it.text("p.1.data"), "earlier\n");
    it.read(Reader::Simpleperf, "p.2.data").assert_chain(CHAIN);
}

const KILLED: &str = "sh -c './chain 900; sleep 1.5; kill -9 $PPID'";

fn inode(it: &Sandbox, file: &str) -> u64 {
    it.path(file).metadata().unwrap().ino()
}

fn converted_outputs_share_one_trace_and_each_is_recovered(it: &Sandbox) {
    it.build("chain");
    let outputs = ["p.folded", "p.json", "p.pftrace", "p.svg"];
    it.run(&format!("./ringtap record -f 100 -o p.data -o {} {KILLED}", outputs.join(" -o ")));
    let inodes = outputs.map(|file| inode(it, &format!("{file}.partial")));
    assert_eq!(inodes, [inodes[0]; 4]);
    for file in outputs.into_iter().chain(["p.data"]) {
        it.ok(&format!("./ringtap recover {file}.partial"));
    }
    assert_eq!(it.files("*.partial*"), [""; 0]);
    it.read(Reader::Folded, "p.folded").assert_chain(CHAIN);
    it.read(Reader::Firefox, "p.json").assert_chain(CHAIN);
    it.read(Reader::Perfetto, "p.pftrace").assert_chain(CHAIN);
    it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN);
    assert!(it.text("p.svg").contains("middle"));
}

/// The second recording moves the first one's `plain.partial` aside.
fn a_format_that_was_named_is_recovered(it: &Sandbox) {
    it.build("chain");
    let outputs = "-o folded:plain -o firefox:p.svg -o perfetto:p.json";
    it.run(&format!("./ringtap record -f 100 {outputs} {KILLED}"));
    it.ok("./ringtap record -o svg:plain true");
    for partial in ["plain.1", "p.svg", "p.json"] {
        it.ok(&format!("./ringtap recover {partial}.partial"));
    }
    assert_eq!(it.files("*.partial*"), [""; 0]);
    it.read(Reader::Folded, "plain.1").assert_chain(CHAIN);
    it.read(Reader::Firefox, "p.svg").assert_chain(CHAIN);
    it.ok("mv p.json p.pftrace");
    it.read(Reader::Perfetto, "p.pftrace").assert_chain(CHAIN);
}

fn an_output_on_another_file_system_gets_its_own_trace(it: &Sandbox) {
    need_root();
    it.build("chain");
    let script = format!(
        "mount -t tmpfs none disk
        ./ringtap record -f 100 -o a.folded -o disk/b.folded {KILLED} || true
        ./ringtap recover a.folded.partial
        ./ringtap recover disk/b.folded.partial
        mv disk/b.folded .; ls -A disk"
    );
    it.write("script", script);
    assert_eq!(it.ok("mkdir disk; unshare --mount sh -e script").stdout, "");
    for file in ["a.folded", "b.folded"] {
        it.read(Reader::Folded, file).assert_chain(CHAIN);
    }
}

/// No finished output is a link to another, and each keeps the permissions of the file it replaces.
fn a_shared_trace_leaves_separate_outputs(it: &Sandbox) {
    it.build("chain");
    it.ok("touch p.folded a.pftrace; chmod 600 p.folded; chmod 640 a.pftrace");
    let outputs = "-o folded:- -o p.folded -o a.pftrace -o b.pftrace";
    let run = it.ok(&format!("./ringtap record -f 100 {outputs} ./chain 900"));
    assert_eq!(run.stdout, it.text("p.folded"));
    it.read(Reader::Folded, "p.folded").assert_chain(CHAIN);
    it.read(Reader::Perfetto, "a.pftrace").assert_chain(CHAIN);
    assert_eq!(it.ok("stat -c '%h %a' p.folded a.pftrace").stdout, "1 600\n1 640\n");
    assert_eq!([it.files("*.partial*"), it.files("*.tmp")].concat(), [""; 0]);
}
