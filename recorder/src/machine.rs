//! Facts about the machine that we run on.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::utsname::uname;
use nix::time::ClockId;
use procfs::process::MountInfo;
use ringtap_proto::{Arch, Clock, Clocks, Header};

use crate::privilege::Privilege;

pub const ARCH: Arch = if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 };

/// The value of the numeric setting `/proc/sys/kernel/NAME`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The names in a directory, sorted. There are none if it cannot be read.
pub fn entries(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The mounts of a process, which is a pid or `self`.
pub fn mounts(process: impl Display) -> Vec<MountInfo> {
    // The procfs crate would reject the whole file for one mount that it cannot read.
    let listing = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    let listing = String::from_utf8_lossy(&listing);
    listing.lines().filter_map(|it| MountInfo::from_line(it).ok()).collect()
}

/// Whether we run on Android. It is found at run time, because phones run the static Linux binary.
pub fn is_android() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let path = std::env::var_os("PATH").unwrap_or("/system/bin".into());
        std::env::split_paths(&path).any(|directory| directory.join("getprop").is_file())
    });
    *ANSWER
}

/// The command to suggest for changing a setting under `/proc/sys/kernel`. On Android, the shell
/// user sets a property, and init applies it.
pub fn sysctl_command(name: &str, value: impl Display) -> String {
    const APPLY: &str = "setprop security.perf_harden 0";
    match name {
        _ if !is_android() => {
            Privilege::own().as_administrator(&format!("sysctl kernel.{name}={value}"))
        }
        "perf_event_paranoid" => format!("`{APPLY}`"),
        _ => format!("`setprop debug.{name} {value}; {APPLY}`"),
    }
}

/// What our time namespace adds to `CLOCK_MONOTONIC` and to `CLOCK_BOOTTIME`, in nanoseconds. Perf
/// records are timed without these offsets, so we take them off.
static NAMESPACE_OFFSETS: LazyLock<[u64; 2]> = LazyLock::new(|| {
    let listing = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let mut offsets = listing.lines().filter_map(|line| {
        let mut numbers = line.split_whitespace().skip(1).map(str::parse::<i64>);
        let (seconds, nanoseconds) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
        Some(seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) as u64)
    });
    std::array::from_fn(|_| offsets.next().unwrap_or(0))
});

fn read_clock(clock: Clock) -> u64 {
    let offset = match clock {
        Clock::Monotonic | Clock::MonotonicRaw => NAMESPACE_OFFSETS[0],
        Clock::Boottime => NAMESPACE_OFFSETS[1],
        Clock::Realtime => 0,
    };
    let time = ClockId::from_raw(clock as i32).now();
    time.map_or(0, |time| (Duration::from(time).as_nanos() as u64).wrapping_sub(offset))
}

/// The time in nanoseconds, on the clock of perf records.
pub fn now() -> u64 {
    read_clock(Clock::Monotonic)
}

/// Reads all clocks, as nearly at the same moment as possible.
pub fn clocks() -> Clocks {
    let read = || {
        let clocks = Clocks::from_fn(read_clock);
        (now() - clocks.monotonic, clocks)
    };
    // Of two readings, the quicker is less likely to have been interrupted.
    std::cmp::min_by_key(read(), read(), |reading| reading.0).1
}

/// A header that describes this machine, with the given present `cpus`. It has no events yet.
pub fn header(cpus: &[u32]) -> Header {
    let text = |it: &std::ffi::OsStr| it.to_string_lossy().into_owned();
    let names = uname().map(|it| (text(it.nodename()), text(it.release())));
    let (hostname, kernel_release) = names.unwrap_or_default();
    Header {
        arch: ARCH,
        hostname,
        kernel_release,
        cpus: cpus.iter().max().map_or(0, |last| last + 1),
        command_line: std::env::args_os().map(|argument| text(&argument)).collect(),
        start: clocks(),
        ..Header::default()
    }
}
