//! Control groups, both v1 and v2.

use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use crate::error::Error;
use crate::machine::entries;

/// Where the hierarchy with `controller` is mounted: its own in version 1, or else the unified one.
fn hierarchy(controller: &str) -> Option<MountInfo> {
    // The procfs crate would reject the whole file for one mount that it cannot read.
    let listing = fs::read("/proc/self/mountinfo").ok()?;
    let listing = String::from_utf8_lossy(&listing);
    let mounts: Vec<_> = listing.lines().filter_map(|it| MountInfo::from_line(it).ok()).collect();
    let own = mounts
        .iter()
        .find(|it| it.fs_type == "cgroup" && it.super_options.contains_key(controller));
    own.or_else(|| mounts.iter().find(|it| it.fs_type == "cgroup2")).cloned()
}

/// The controllers and the path in each line of `/proc/PID/cgroup`.
fn memberships(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// The process's group in the hierarchy with `controller`, or else in the unified one.
fn path_under<'a>(listing: &'a str, controller: &str) -> Option<&'a str> {
    let own = memberships(listing).find(|it| it.0.split(',').any(|name| name == controller));
    Some(own.or_else(|| memberships(listing).find(|it| it.0.is_empty()))?.1)
}

/// The group in a `/proc/PID/cgroup` listing that best tells which container or service the process
/// is in. It is empty for the root group.
pub fn name(listing: &str) -> &str {
    let paths =
        ["perf_event", "cpu", "name=systemd"].into_iter().filter_map(|it| path_under(listing, it));
    paths.into_iter().find(|path| *path != "/").unwrap_or_default()
}

fn directory_of(pid: u32, controller: &str) -> Option<PathBuf> {
    let mount = hierarchy(controller)?;
    let listing = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let path = Path::new(path_under(&listing, controller)?);
    Some(mount.mount_point.join(path.strip_prefix(&mount.root).ok()?))
}

/// The directory of the group that a process is sampled in.
pub fn of_process(pid: u32) -> Result<PathBuf, Error> {
    match directory_of(pid, "perf_event") {
        Some(directory) => Ok(directory),
        None if Path::new(&format!("/proc/{pid}")).exists() => Err(Error::NoCgroups),
        None => Err(Error::NoSuchTask(pid)),
    }
}

/// The directory of the group that the user named.
pub fn find(name: &Path) -> Result<PathBuf, Error> {
    let root = hierarchy("perf_event").ok_or(Error::NoCgroups)?.mount_point;
    let directory = match fs::canonicalize(name) {
        Ok(directory) if directory.starts_with(&root) => directory,
        _ => root.join(name.strip_prefix("/").unwrap_or(name)),
    };
    let exists = directory.join("cgroup.procs").exists();
    exists.then_some(directory).ok_or_else(|| Error::NoSuchCgroup { name: name.to_owned(), root })
}

/// The processes in a group and in those below it.
pub fn processes(directory: &Path) -> Vec<u32> {
    let Ok(own) = fs::read_to_string(directory.join("cgroup.procs")) else { return Vec::new() };
    let below = entries(directory).into_iter().flat_map(|name| processes(&directory.join(name)));
    own.lines().filter_map(|pid| pid.parse().ok()).chain(below).collect()
}

/// The lowest limit on memory of our own group and those above it.
pub fn memory_limit() -> Option<u64> {
    let directory = directory_of(std::process::id(), "memory")?;
    let files = directory
        .ancestors()
        .flat_map(|it| ["memory.max", "memory.limit_in_bytes"].map(|name| it.join(name)));
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    // Version 1 says "no limit" with a huge number.
    limits.min().filter(|&limit| limit < 1 << 60)
}
