//! The test harness: sandboxes, workloads, the emulated guest, and other people's readers.

mod art;
mod cgroup;
mod guest;
mod lines;
mod phone;
mod profile;
mod readers;
mod receiver;
pub mod runner;
mod sandbox;
mod symbol_server;
mod targets;
mod tiers;
mod traced_perf;
mod trials;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

pub use art::ArtMode;
pub use cgroup::Cgroup;
pub use guest::{device_binary, package};
pub use phone::Phone;
pub use profile::{Profile, Sample, without_art_beside_oat};
pub use readers::{Reader, count_in_perfetto, number, sql};
pub use receiver::Receiver;
pub(crate) use runner::assert_timing;
pub use runner::skip;
pub use sandbox::{Job, OUTPUTS, Run, Sandbox};
pub use symbol_server::SymbolServer;
pub use targets::Mode;
pub use traced_perf::{bytes as field, number as varint_field, traced_perf_trace};
pub(crate) use trials::cases;
pub use trials::{Case, run_all};

/// Skips a case for a reason that must never apply in CI. There, the case fails.
pub fn skip_outside_ci(reason: &str) -> ! {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    skip(reason)
}

/// Ends a case for lack of something that `tools/test` installs.
pub fn missing(what: &str) -> ! {
    skip_outside_ci(&format!("{what} is missing: run tools/test"))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn need_root() {
    if !is_root() {
        skip("it needs root");
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program on the PATH, or one of the repository's scripts.
pub fn tool(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let directories = std::env::split_paths(&path).chain([repository().join("tools")]);
    directories.map(|it| it.join(name)).find(|it| it.is_file()).unwrap_or_else(|| missing(name))
}

/// The standard output of a command that must succeed.
pub fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Waits until a process has used `ms` more milliseconds of CPU time. Unlike a sleep, this gives
/// the same number of samples however busy the machine is.
#[track_caller]
pub fn wait_for_cpu_time(pid: u32, ms: u64) {
    let clock = clock_getcpuclockid(Pid::from_raw(pid as i32)).unwrap();
    let used = || Duration::from(clock.now().unwrap());
    let goal = used() + Duration::from_millis(ms);
    wait_until("the workload to use CPU time", || used() >= goal);
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64, what: &str) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{what}: {found}, and not {expected}");
}
