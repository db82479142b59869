//! Opening, walking and saving profiles through the library.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringtap::{Error, Profile, Sample};
use tempfile::TempDir;

/// Two samples as `perf script` prints them.
const SCRIPT: &str = "\
worker 40/41 [001] 12.500000: 2000000 cpu-clock:
\tffffffff81000010 vfs_read+0x10 ([kernel.kallsyms])
\t7f0000001020 read+0x20 (/lib/libc.so.6)
\t401030 main+0x30 (/opt/shop)

shop 40/40 [000] 12.750000: 1000000 cpu-clock:
\t402000 [unknown] (/opt/shop)
\t401030 main+0x30 (/opt/shop)

";

fn file_with(content: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("input.txt");
    fs::write(&path, content).unwrap();
    (directory, path)
}

/// A recording of `tests/workloads/sleepy.c`, with off-CPU time and source lines.
fn recording(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/files").join(name)
}

fn samples(profile: &Profile) -> Vec<Sample> {
    profile.samples().collect::<Result<_, _>>().unwrap()
}

#[test]
fn a_sample_has_its_thread_time_weight_and_frames() {
    let (_directory, path) = file_with(SCRIPT);
    let [first, second] = samples(&Profile::open(path).unwrap()).try_into().unwrap();
    assert_eq!((first.pid(), first.tid(), first.thread_name()), (40, 41, "worker"));
    assert_eq!(first.time(), Some(Duration::from_millis(12_500)));
    assert_eq!(
        (first.event(), first.weight(), first.unit()),
        ("cpu-clock", 2_000_000, "nanoseconds")
    );
    let frames: Vec<_> =
        first.frames().map(|it| (it.function(), it.library(), it.is_kernel())).collect();
    let expected = [
        (Some("vfs_read"), Some("[kernel.kallsyms]"), true),
        (Some("read"), Some("/lib/libc.so.6"), false),
        (Some("main"), Some("/opt/shop"), false),
    ];
    assert_eq!(frames, expected);
    assert_eq!(second.frames().map(|it| it.function()).collect::<Vec<_>>(), [None, Some("main")]);
}

#[test]
fn folded_stacks_have_counts_and_no_times() {
    let (_directory, path) = file_with("main;draw 7\n[truncated];parse 2\n");
    let [complete, truncated] = samples(&Profile::open(path).unwrap()).try_into().unwrap();
    assert_eq!((complete.count(), complete.time(), complete.is_complete()), (7, None, true));
    assert_eq!((truncated.count(), truncated.is_complete()), (2, false));
    assert!(complete.frames().all(|it| it.library().is_none() && it.line().is_none()));
}

#[test]
fn an_inlined_function_is_a_frame_with_a_line() {
    let samples = samples(&Profile::open(recording("p.pftrace")).unwrap());
    let is_in = |sample: &&Sample, name| sample.frames().any(|it| it.function() == Some(name));
    let busy: Vec<_> = samples.iter().find(|it| is_in(it, "spin")).unwrap().frames().collect();
    assert_eq!((busy[0].function(), busy[0].is_inlined()), (Some("spin"), true));
    assert_eq!((busy[1].function(), busy[1].is_inlined()), (Some("on_cpu"), false));
    assert!(busy[1].file().unwrap().ends_with("sleepy.c"));
    assert_eq!(busy[1].line(), Some(5));
    assert!(samples.iter().any(|it| is_in(&it, "off_long") && it.is_off_cpu()));
}

#[test]
fn two_passes_do_not_disturb_each_other() {
    // It must be larger than a reader's buffer.
    let (_directory, path) = file_with(SCRIPT.repeat(2000));
    let profile = Profile::open(path).unwrap();
    let pairs = profile.samples().zip(profile.samples());
    let same = pairs.filter(|(a, b)| a.as_ref().unwrap().tid() == b.as_ref().unwrap().tid());
    assert_eq!(same.count(), 4000);
}

#[test]
fn saving_follows_the_extension_and_warns_of_what_may_mislead() {
    let (directory, path) = file_with(SCRIPT);
    let profile = Profile::open(path).unwrap();
    let output = directory.path().join("out.folded");
    profile.save(&output).unwrap();
    assert!(fs::read_to_string(output).unwrap().contains("main;read;vfs_read"));
    assert!(
        profile.warnings().iter().any(|it| it.contains("unequal periods")),
        "{:?}",
        profile.warnings()
    );
}

#[test]
fn saving_refuses_an_unknown_extension_and_the_input() {
    let (directory, path) = file_with(SCRIPT);
    let profile = Profile::open(&path).unwrap();
    let error = |path: &Path| profile.save(path).unwrap_err().to_string();
    assert!(error(&directory.path().join("out.png")).contains("names no format"));
    assert!(error(&path).contains("is an input too"));
    assert_eq!(fs::read_to_string(path).unwrap(), SCRIPT);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_truncated_file_gives_a_warning() {
    let whole = fs::read(recording("p.pftrace")).unwrap();
    let (_directory, path) = file_with(&whole[..whole.len() - 1]);
    let profile = Profile::open(path).unwrap();
    profile.samples().for_each(drop);
    assert!(profile.warnings()[0].contains("is cut short"));
}

#[test]
fn damage_is_an_error_that_ends_the_samples() {
    let (_directory, path) = file_with(b"PERFILE2\x68\0\0\0\0\0\0\0");
    let results: Vec<_> = Profile::open(path).unwrap().samples().collect();
    assert!(matches!(&results[..], [Err(error)] if error.to_string().contains("input.txt")));
}

#[test]
fn a_name_is_always_a_path() {
    for name in ["-", "http://127.0.0.1:0/profile"] {
        let error = Profile::open(name).unwrap_err();
        assert_eq!(error.io_kind(), Some(std::io::ErrorKind::NotFound), "{error}");
    }
}

const _: () = {
    const fn can_cross_threads<T: Send + Sync>() {}
    can_cross_threads::<(Profile, Sample, Error)>();
};
