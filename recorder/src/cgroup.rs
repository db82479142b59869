//! Control groups, both v1 and v2.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use procfs::process::MountInfo;

use crate::error::Error;
use crate::machine::{self, entries};

/// The hierarchies that may hold a service or a container, the most telling first. The unified one
/// has no name. systemd mounts version 1 of `perf_event`, but leaves every service in its root.
const HIERARCHIES: [&str; 6] = ["perf_event", "name=systemd", "", "pids", "cpu", "memory"];

/// Whether a group holds the whole machine. The root of a cgroup namespace does not.
pub fn is_root(directory: &Path) -> bool {
    let has = |name| directory.join(name).exists();
    has("release_agent") || has("cgroup.controllers") && !has("cgroup.events")
}

/// The hierarchies as one process is placed in them.
struct Hierarchies {
    mounts: Vec<MountInfo>,
    /// Its `/proc/PID/cgroup`.
    listing: String,
}

impl Hierarchies {
    fn of(process: impl Display) -> Option<Self> {
        let listing = fs::read_to_string(format!("/proc/{process}/cgroup")).ok()?;
        Some(Self { mounts: machine::mounts("self"), listing })
    }

    /// A controller that no hierarchy of version 1 has belongs to the unified one.
    fn mount(&self, controller: &str) -> Option<&MountInfo> {
        let is_version_1 = !controller.is_empty() && own_path(&self.listing, controller).is_some();
        let is_option = |(key, value): (&String, &Option<String>)| match value {
            Some(value) => controller.split_once('=') == Some((key, value)),
            None => controller == key,
        };
        self.mounts.iter().find(|it| match is_version_1 {
            true => it.fs_type == "cgroup" && it.super_options.iter().any(is_option),
            false => it.fs_type == "cgroup2",
        })
    }

    /// The directory of the process's group.
    fn directory(&self, controller: &str) -> Option<PathBuf> {
        let (mount, path) = (self.mount(controller)?, path_under(&self.listing, controller)?);
        Some(mount.mount_point.join(Path::new(path).strip_prefix(&mount.root).ok()?))
    }
}

/// The controllers and the path in each line of `/proc/PID/cgroup`.
fn memberships(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

fn own_path<'a>(listing: &'a str, controller: &str) -> Option<&'a str> {
    Some(memberships(listing).find(|it| it.0.split(',').any(|name| name == controller))?.1)
}

/// The process's group in the hierarchy with `controller`, or else in the unified one.
fn path_under<'a>(listing: &'a str, controller: &str) -> Option<&'a str> {
    own_path(listing, controller).or_else(|| own_path(listing, ""))
}

/// The group in a `/proc/PID/cgroup` listing that best tells which container or service the process
/// is in. It is empty for the root group.
pub fn name(listing: &str) -> &str {
    let paths =
        ["perf_event", "cpu", "name=systemd"].into_iter().filter_map(|it| path_under(listing, it));
    paths.into_iter().find(|path| *path != "/").unwrap_or_default()
}

/// The directory of a process's service or container: its first group that is not the root, if it has one.
pub fn of_process(pid: u32) -> Result<PathBuf, Error> {
    let Some(hierarchies) = Hierarchies::of(pid) else {
        let exists = Path::new(&format!("/proc/{pid}")).exists();
        return Err(if exists { Error::NoCgroups } else { Error::NoSuchTask(pid) });
    };
    let directories = HIERARCHIES.into_iter().filter_map(|it| hierarchies.directory(it));
    directories.min_by_key(|it| is_root(it)).ok_or(Error::NoCgroups)
}

/// The directory of the group that the user named, in the first hierarchy that has it.
pub fn find(name: &Path) -> Result<PathBuf, Error> {
    let hierarchies = Hierarchies::of("self").ok_or(Error::NoCgroups)?;
    let mounts = HIERARCHIES.into_iter().filter_map(|it| hierarchies.mount(it));
    let roots: Vec<_> = mounts.map(|mount| &mount.mount_point).collect();
    let first_root = roots.first().ok_or(Error::NoCgroups)?.to_path_buf();
    let in_file_system = fs::canonicalize(name).ok();
    let mut directories = roots.into_iter().map(|root| match &in_file_system {
        Some(directory) if directory.starts_with(root) => directory.clone(),
        _ => root.join(name.strip_prefix("/").unwrap_or(name)),
    });
    let directory = directories.find(|it| it.join("cgroup.procs").exists());
    directory.ok_or_else(|| Error::NoSuchCgroup { name: name.to_owned(), root: first_root })
}

/// The processes in a group and in those below it.
pub fn processes(directory: &Path) -> Vec<u32> {
    let Ok(own) = fs::read_to_string(directory.join("cgroup.procs")) else { return Vec::new() };
    let below = entries(directory).into_iter().flat_map(|name| processes(&directory.join(name)));
    own.lines().filter_map(|pid| pid.parse().ok()).chain(below).collect()
}

/// The lowest limit on memory of our own group and those above it.
pub fn memory_limit() -> Option<u64> {
    let directory = Hierarchies::of("self")?.directory("memory")?;
    let files = directory
        .ancestors()
        .flat_map(|it| ["memory.max", "memory.limit_in_bytes"].map(|name| it.join(name)));
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    // Version 1 says "no limit" with a huge number.
    limits.min().filter(|&limit| limit < 1 << 60)
}
