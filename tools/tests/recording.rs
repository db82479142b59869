//! Recording through the library: what the profile holds, and what is left of it in the host process.

#![cfg(target_os = "linux")]

use std::collections::{BTreeMap, BTreeSet};
use std::hint::black_box;
use std::ops::ControlFlow;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::gettid;
use ringtap::{Profile, Recorder, Sample};
use ringtap_recorder::{Mark, Options, Session, Sink, Stop, StopHandle, Target};

/// Runs the calling test again in a process of its own, which it can record and inspect undisturbed.
///
/// That process starts with SIGBUS ignored, so Rust installs no handler for it. procfs then shows
/// whether ringtap has one, and whether the earlier action is back.
fn alone(body: fn()) {
    const IS_ALONE: &str = "RINGTAP_TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return body();
    }
    let output = Command::new("sh")
        .args(["-c", r#"trap '' BUS; exec "$0" --exact "$1""#])
        .arg(std::env::current_exe().unwrap())
        .arg(thread::current().name().unwrap())
        .env(IS_ALONE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    let has_passed = output.status.success() && text.contains("ok. 1 passed");
    assert!(has_passed, "{}\n{text}\n{errors}", output.status);
}

/// Waits until `has_happened` returns true. The deadline only turns a hang into a failure.
fn wait_until(what: &str, has_happened: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_happened() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Uses 50 ms of this thread's CPU time, however busy the machine is.
#[inline(always)]
fn spin() {
    let used = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let end = used() + Duration::from_millis(50);
    while used() < end {
        (0..10_000).for_each(|step| _ = black_box(step));
    }
}

/// Defines functions that spin. Each uses its own name, so that the compiler cannot merge them.
macro_rules! spinners {
    ($($name:ident),*) => {$(
        #[inline(never)]
        fn $name() {
            spin();
            black_box(stringify!($name));
        }
    )*};
}
spinners!(before, first, second, third, after);

/// Spins below more stack than the kernel copies, so that BPF or the stack watcher is needed.
#[inline(never)]
fn deep(levels: u32) {
    let frame = black_box([0u8; 1024]);
    if levels == 0 {
        first()
    } else {
        deep(levels - 1)
    }
    black_box(&frame);
}

fn samples(profile: &Profile) -> Vec<Sample> {
    profile.samples().map(Result::unwrap).collect()
}

fn is_in(sample: &Sample, function: &str) -> bool {
    let name = format!("recording::{function}");
    sample.frames().any(|frame| frame.function() == Some(&name))
}

/// Those of the spinning functions that have samples.
fn spinners_in(profile: &Profile) -> Vec<&'static str> {
    let samples = samples(profile);
    let names = ["before", "first", "second", "third", "after"].into_iter();
    names.filter(|name| samples.iter().any(|sample| is_in(sample, name))).collect()
}

fn own_tid() -> u32 {
    gettid().as_raw() as u32
}

fn numbers_in(directory: &str) -> BTreeSet<u32> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|it| it.unwrap().file_name().to_str().unwrap().parse().unwrap()).collect()
}

/// The lines of a file in procfs that start with one of `keys`.
fn lines(path: &str, keys: &[&str]) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().filter(|it| keys.iter().any(|key| it.starts_with(key))).map(Into::into).collect()
}

/// Whether `signal` is in the set that a thread's `status` gives after `key`.
fn has_signal(tid: u32, key: &str, signal: Signal) -> bool {
    let line = &lines(&format!("/proc/self/task/{tid}/status"), &[key])[0];
    let set = u64::from_str_radix(line.split_whitespace().nth(1).unwrap(), 16).unwrap();
    set >> (signal as u32 - 1) & 1 == 1
}

/// What a recording must leave as it found it.
#[derive(Debug, PartialEq)]
struct Host {
    /// By tid: the signal mask, the nice value, the policy and the time slice.
    threads: BTreeMap<u32, Vec<String>>,
    signal_actions: Vec<String>,
    limits: String,
    descriptors: BTreeSet<u32>,
    /// The mappings of perf's and BPF's rings.
    rings: Vec<String>,
}

impl Host {
    fn now() -> Self {
        let describe = |tid: u32| {
            let directory = format!("/proc/self/task/{tid}");
            let mut facts = lines(&format!("{directory}/status"), &["SigBlk"]);
            facts.extend(lines(&format!("{directory}/sched"), &["se.slice"]));
            let stat = fs::read_to_string(format!("{directory}/stat")).unwrap_or_default();
            // Fields 19 and 41, counting from field 3, which follows the name.
            let fields: Vec<_> = stat.rsplit(") ").next().unwrap().split(' ').collect();
            facts.push(format!("nice {:?}, policy {:?}", fields.get(16), fields.get(38)));
            (tid, facts)
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        Self {
            threads: numbers_in("/proc/self/task").into_iter().map(describe).collect(),
            signal_actions: lines("/proc/self/status", &["SigIgn", "SigCgt"]),
            limits: fs::read_to_string("/proc/self/limits").unwrap(),
            descriptors: numbers_in("/proc/self/fd"),
            rings: maps.lines().filter(|it| it.contains("anon_inode:")).map(Into::into).collect(),
        }
    }

    /// Describes the host once the harness's main thread sleeps. Until then, that thread may still
    /// have the signal mask with which it started this one.
    fn at_rest() -> Self {
        let main_thread = format!("/proc/self/task/{}/status", std::process::id());
        wait_until("the main thread sleeps", || {
            !has_signal(std::process::id(), "SigBlk", Signal::SIGUSR2)
                && lines(&main_thread, &["State"])[0].contains("sleeping")
        });
        Self::now()
    }

    /// A thread stays in procfs for a moment after it has been joined. Nothing else may lag.
    fn assert_unchanged(&self) {
        let now = Self::now();
        assert_eq!(now.signal_actions, self.signal_actions);
        assert_eq!(now.descriptors, self.descriptors);
        wait_until("ringtap's threads are gone", || {
            numbers_in("/proc/self/task").len() <= self.threads.len()
        });
        assert_eq!(&Self::now(), self);
    }
}

#[test]
fn the_host_is_left_as_it_was() {
    alone(|| {
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit - 1, hard_limit).unwrap();
        let host = Host::at_rest();
        assert!(has_signal(own_tid(), "SigIgn", Signal::SIGBUS));

        let recording = Recorder::new().start().unwrap();
        deep(100);
        // ringtap maps this program, and installs its handler, by the time it has read those samples.
        wait_until("SIGBUS has a handler", || has_signal(own_tid(), "SigCgt", Signal::SIGBUS));
        let during = Host::now();
        assert_eq!(during.limits, host.limits);
        assert!(!during.rings.is_empty());
        for (tid, facts) in &host.threads {
            assert_eq!(&during.threads[tid], facts);
        }
        // Any other thread of ringtap's inherits its mask from one of these two.
        for name in ["ringtap-record", "ringtap-output"] {
            let has_name =
                |tid: &&u32| lines(&format!("/proc/self/task/{tid}/comm"), &[name]) == [name];
            let tid = *during.threads.keys().find(has_name).unwrap();
            for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGCHLD, Signal::SIGUSR1] {
                assert!(has_signal(tid, "SigBlk", signal), "{name} could take {signal}");
            }
        }
        let files =
            during.descriptors.iter().flat_map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")));
        assert!(!files.into_iter().any(|file| file.to_string_lossy().contains("signalfd")));

        let profile = recording.stop().unwrap();
        assert!(has_signal(own_tid(), "SigIgn", Signal::SIGBUS));
        assert_eq!(spinners_in(&profile), ["first"]);
        drop(profile);
        host.assert_unchanged();
    });
}

#[test]
fn dropping_a_recording_ends_it() {
    alone(|| {
        let host = Host::at_rest();
        let recording = Recorder::new().start().unwrap();
        deep(100);
        drop(recording);
        host.assert_unchanged();
    });
}

#[test]
fn a_recording_that_cannot_start_says_why_and_leaves_nothing() {
    alone(|| {
        let host = Host::at_rest();
        let error = |recorder: Recorder| recorder.start().unwrap_err().to_string();
        assert!(error(Recorder::new().pid(1 << 30)).contains("no process or thread has the id"));
        assert!(error(Recorder::new().frequency(0)).contains("a frequency of 0"));

        let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, host.descriptors.len() as u64 + 1, hard_limit).unwrap();
        let starved = error(Recorder::new());
        setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit).unwrap();
        assert!(starved.contains("raise `ulimit -n`"), "{starved}");
        host.assert_unchanged();
    });
}

#[test]
fn earlier_and_later_threads_are_sampled() {
    alone(|| {
        let (go, wait) = mpsc::channel();
        let earlier = thread::spawn(move || {
            wait.recv().unwrap();
            first();
            own_tid()
        });
        let recording = Recorder::new().start().unwrap();
        go.send(()).unwrap();
        let later = thread::spawn(|| {
            second();
            own_tid()
        });
        third();
        let expected = [
            ("first", earlier.join().unwrap()),
            ("second", later.join().unwrap()),
            ("third", own_tid()),
        ];

        let samples = samples(&recording.stop().unwrap());
        for (function, tid) in expected {
            let inside: Vec<_> = samples.iter().filter(|it| is_in(it, function)).collect();
            assert!(!inside.is_empty(), "{function} has no samples");
            assert!(inside.iter().all(|it| it.tid() == tid && it.is_complete()), "{inside:?}");
        }
    });
}

#[test]
fn each_of_several_recordings_holds_its_own_time_and_none_of_ringtaps_threads() {
    alone(|| {
        let host_threads = numbers_in("/proc/self/task");
        // At this rate, a new thread is sometimes sampled before it has its name.
        let recorder = Recorder::new().frequency(10_000);
        before();
        let outer = recorder.start().unwrap();
        first();
        let ((), inner) = recorder.record(second).unwrap();
        let ((), next) = recorder.record(third).unwrap();
        let outer = outer.stop().unwrap();
        after();

        assert_eq!(spinners_in(&outer), ["first", "second", "third"]);
        assert_eq!(spinners_in(&inner), ["second"]);
        assert_eq!(spinners_in(&next), ["third"]);
        for sample in [outer, inner, next].iter().flat_map(samples) {
            assert!(host_threads.contains(&sample.tid()), "{sample:?}");
        }
    });
}

/// A thread has its creator's name for its first microseconds, so it takes many to sample one then.
#[test]
fn ringtaps_threads_are_left_out_from_their_start_to_their_exit() {
    alone(|| {
        let host_threads = numbers_in("/proc/self/task");
        let recording = Recorder::new().frequency(10_000).start().unwrap();
        first();
        for _ in 0..500 {
            // This is refused on the recording's own thread, which then exits.
            Recorder::new().frequency(0).start().unwrap_err();
        }
        let samples = samples(&recording.stop().unwrap());
        assert!(!samples.is_empty());
        let strays: Vec<_> =
            samples.iter().filter(|it| !host_threads.contains(&it.tid())).collect();
        assert!(strays.is_empty(), "{strays:?}");
    });
}

#[test]
fn another_process_is_recorded_and_its_status_is_left_to_its_parent() {
    alone(|| {
        let script = "read line; i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done; exit 7";
        let mut child =
            Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).spawn().unwrap();
        let recording = Recorder::new().pid(child.id()).start().unwrap();
        first();
        assert_eq!(child.wait().unwrap().code(), Some(7));

        let samples = samples(&recording.stop().unwrap());
        assert!(!samples.is_empty() && samples.iter().all(|sample| sample.pid() == child.id()));
    });
}

/// The program has V8's symbol and what looks like a function's frame, but is no release of Node.
#[test]
fn a_runtime_that_cannot_be_read_gets_a_warning() {
    const SOURCE: &str = "#include <stdio.h>
        int v8dbg_off_fp_function = 1;
        volatile long n;
        void work(void) { volatile long slots[16] = {[0 ... 15] = 0x10001}; while (n++ < 50000000); }
        int main(void) { getchar(); work(); }";
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("app.c"), SOURCE).unwrap();
        let options = ["-rdynamic", "-fno-stack-protector", "app.c", "-o", "app"];
        let compiled = Command::new("cc").args(options).current_dir(&directory).status();
        assert!(compiled.unwrap().success());
        let mut child =
            Command::new(directory.path().join("app")).stdin(Stdio::piped()).spawn().unwrap();
        let recording = Recorder::new().pid(child.id()).start().unwrap();
        child.wait().unwrap();

        let warnings = recording.stop().unwrap().warnings();
        let expected = format!("process {} has no V8 frames, because", child.id());
        assert!(warnings.iter().any(|it| it.starts_with(&expected)), "{warnings:?}");
    });
}

/// `Recorder` has no limit to set, but a control group's limit works in the same way.
#[test]
fn the_hosts_memory_does_not_count_against_a_limit() {
    struct Discard;
    impl Sink for Discard {
        fn event(&mut self, _: &ringtap_proto::Event) -> io::Result<()> {
            Ok(())
        }
        fn failure(&mut self, _: &ringtap_unwinder::Failure) {}
        fn reached(&mut self, _: u64) -> io::Result<ControlFlow<()>> {
            Ok(ControlFlow::Continue(()))
        }
        fn mark(&mut self, _: u64, _: Mark) -> io::Result<()> {
            Ok(())
        }
    }
    alone(|| {
        const LIMIT: usize = 32 << 20;
        let _resident = black_box(vec![1u8; 2 * LIMIT]);
        let options = || Options {
            max_memory: Some(LIMIT as u64),
            duration: Some(Duration::from_millis(10)),
            ..Options::new(Target::Tasks { pids: vec![std::process::id()], tids: Vec::new() })
        };
        let stop = |session: Result<Session, _>| session.unwrap().record(Discard).unwrap().stop;
        assert_eq!(
            stop(Session::open_embedded(options(), StopHandle::new().unwrap())),
            Stop::Duration
        );
        assert_eq!(stop(Session::open(options())), Stop::Memory);
    });
}
