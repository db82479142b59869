//! Facts about the machine that we run on.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::time::Duration;

use nix::sys::utsname::uname;
use nix::time::ClockId;
use ringtap_proto::{Arch, Clocks, EventType, Header};
use ringtap_unwinder::Kernel;

pub const ARCH: Arch = if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::X86_64 };

/// A number under `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

pub fn online_cpus() -> io::Result<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online")?;
    parse_cpu_list(&list).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The CPUs in a list such as `0,2-3`.
fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
    }
    Some(cpus)
}

fn read_clock(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

/// The clock that records are timed on.
pub fn now() -> u64 {
    read_clock(ClockId::CLOCK_MONOTONIC)
}

pub fn clocks() -> Clocks {
    let read = || {
        let (monotonic, boottime) = (now(), read_clock(ClockId::CLOCK_BOOTTIME));
        let clocks = Clocks { monotonic, boottime, realtime: read_clock(ClockId::CLOCK_REALTIME) };
        (now() - monotonic, clocks)
    };
    // The quicker of two readings was not interrupted.
    std::cmp::min_by_key(read(), read(), |reading| reading.0).1
}

pub fn header(events: Vec<EventType>, cpus: &[u32]) -> Header {
    let text = |it: &std::ffi::OsStr| it.to_string_lossy().into_owned();
    let names = uname().map(|it| (text(it.nodename()), text(it.release())));
    let (hostname, kernel_release) = names.unwrap_or_default();
    Header {
        events,
        arch: ARCH,
        hostname,
        kernel_release,
        cpus: cpus.iter().max().map_or(0, |last| last + 1),
        command_line: std::env::args_os().map(|argument| text(&argument)).collect(),
        start: clocks(),
    }
}

/// `/proc/kallsyms`, unless it is missing or hides its addresses.
pub fn kallsyms() -> Option<Box<dyn BufRead + Send>> {
    let mut symbols = BufReader::new(File::open("/proc/kallsyms").ok()?);
    let first_lines = String::from_utf8_lossy(symbols.fill_buf().ok()?);
    let has_address = |line: &str| !line.trim_start_matches('0').starts_with(' ');
    let shows_addresses = first_lines.lines().take(8).any(has_address);
    shows_addresses.then(|| Box::new(symbols) as _)
}

pub fn kernel(kallsyms: Option<Box<dyn BufRead + Send>>) -> Kernel {
    let notes = fs::read("/sys/kernel/notes").unwrap_or_default();
    // A note's sizes (4 and 20 bytes), type (build id) and owner.
    const BUILD_ID: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let build_id = notes.windows(BUILD_ID.len() + 20).find_map(|it| it.strip_prefix(BUILD_ID));
    Kernel::new(build_id.unwrap_or_default().to_vec(), kallsyms)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_numbers_may_have_gaps() {
        assert_eq!(super::parse_cpu_list("0,2-3\n"), Some(vec![0, 2, 3]));
        assert_eq!(super::parse_cpu_list("0-"), None);
    }
}
