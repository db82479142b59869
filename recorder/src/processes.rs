//! The running processes, as procfs shows them.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{IoSliceMut, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bytes::Bytes;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;
use nix::unistd::Pid;
use ringtap_proto::record::{MAX_STACK_COPY, Mmap};
use ringtap_unwinder::{BlockedThread, Details, FoundFile, GrowingFile, ProcessSnapshot, System};

use crate::perf_map::PerfMap;
use crate::{cgroup, files, machine};

/// The kernel keeps this many bytes of a thread's name.
const LONGEST_NAME: usize = 15;

pub struct LiveSystem {
    has_procfs: bool,
    finder: files::Finder,
}

impl LiveSystem {
    pub fn new() -> Self {
        Self { has_procfs: procfs_is_ours(), finder: files::Finder::default() }
    }
}

impl System for LiveSystem {
    fn find_file(&mut self, mmap: &Mmap<'_>, time: u64, lineage: &[u32]) -> Option<FoundFile> {
        self.finder.find(mmap, time, if self.has_procfs { lineage } else { &[] })
    }

    fn follow_file(&mut self, mmap: &Mmap<'_>, lineage: &[u32]) -> Option<GrowingFile> {
        Some(Box::new(files::locate(mmap, if self.has_procfs { lineage } else { &[] })?.open()?))
    }

    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile> {
        Some(Box::new(PerfMap::of(pid).filter(|_| self.has_procfs)?))
    }

    fn read_memory(&mut self, tid: u32, mmap: &Mmap<'_>) -> Option<Bytes> {
        let mut code = vec![0; usize::try_from(mmap.end.checked_sub(mmap.start)?).ok()?];
        (read_memory(tid, mmap.start, &mut code) == code.len()).then(|| code.into())
    }

    fn process(&mut self, pid: u32) -> Option<ProcessSnapshot> {
        let leader = stat(pid, pid).filter(|_| self.has_procfs)?;
        let living =
            threads(pid).filter_map(|tid| Some((tid, stat(pid, tid).filter(is_alive)?.comm)));
        let threads: Vec<_> = living.collect();
        // A leader that has exited shows no mappings, so they are read through a living thread.
        let mappings = mappings(threads.first()?.0);
        Some(ProcessSnapshot { parent: leader.ppid as u32, name: leader.comm, threads, mappings })
    }

    fn thread_name(&mut self, pid: u32, tid: u32) -> Option<String> {
        Some(stat(pid, tid).filter(|_| self.has_procfs)?.comm)
    }

    fn details(&mut self, pid: u32, name: &str) -> Option<Details> {
        let uid = owner(pid).filter(|_| self.has_procfs)?;
        // Without room to begin with, it would be read in five steps.
        let mut listing = String::with_capacity(4096);
        let _ = File::open(format!("/proc/{pid}/cgroup"))
            .map(|it| it.take(1 << 16).read_to_string(&mut listing));
        let is_gone = listing.is_empty() && owner(pid).is_none();
        (!is_gone).then(|| Details {
            full_name: full_name(pid, name),
            uid,
            cgroup: cgroup::name(&listing).to_owned(),
        })
    }
}

/// Whether the pids in `/proc` are those of our own namespace, which records use.
pub fn procfs_is_ours() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|it| it.as_os_str() == std::process::id().to_string().as_str())
}

/// The ids of all processes that we may see.
pub fn all() -> Vec<u32> {
    machine::entries("/proc").iter().filter_map(|name| name.parse().ok()).collect()
}

/// The running processes, but for our own, whose names pass `test`.
pub fn processes_named(test: impl Fn(&str) -> bool) -> Vec<u32> {
    let name = |pid: u32| stat(pid, pid).map(|it| full_name(pid, &it.comm).unwrap_or(it.comm));
    all()
        .into_iter()
        .filter(|&pid| pid != std::process::id() && name(pid).is_some_and(|it| test(&it)))
        .collect()
}

/// The kernel shortens a program's name to its start, and Android an app's to its end.
fn full_name(pid: u32, name: &str) -> Option<String> {
    let arguments =
        File::open(format!("/proc/{}/cmdline", Some(pid).filter(|_| name.len() == LONGEST_NAME)?))
            .ok()?;
    let mut start = Vec::new();
    arguments.take(4096).read_to_end(&mut start).ok()?;
    let program = String::from_utf8_lossy(start.split(|&byte| byte == 0).next()?);
    let program = program.rsplit('/').next()?;
    (program.starts_with(name) || program.ends_with(name)).then(|| program.to_owned())
}

/// The numbers in one line of a thread's `status`.
pub fn status(tid: u32, key: &str) -> Option<Vec<u32>> {
    let status =
        String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/status")).ok()?).into_owned();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().map(|number| number.parse().ok()).collect()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status(tid, "Tgid")?.pop()
}

/// How long ago a process began.
pub fn age(pid: u32) -> Option<Duration> {
    let start = Duration::from_millis(
        stat(pid, pid)?.starttime.checked_mul(1000)? / procfs::ticks_per_second(),
    );
    Some(Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(start))
}

/// Fills `buffer` from a thread's memory, up to the first page that is not mapped. Returns how
/// much that was. It needs the right to trace the thread.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let source = RemoteIoVec { base: address as usize, len: buffer.len() };
    process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(buffer)], &[source])
        .unwrap_or(0)
}

/// With the dot, SELinux refuses the search of another app's directory, which Android does not
/// audit. Without it, it would refuse `getattr`, and each refusal would be logged.
pub fn owner(pid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}/.")).ok()?.uid())
}

/// The user that procfs gives a process's files to, if that is another than ours. It is root for
/// a process that has changed its user.
pub fn foreign_owner(pid: u32) -> Option<u32> {
    let owners = [owner(pid)?, fs::metadata(format!("/proc/{pid}/stat")).ok()?.uid()];
    owners
        .into_iter()
        .find(|&uid| uid != nix::unistd::geteuid().as_raw() && !nix::unistd::geteuid().is_root())
}

/// Whether a thread of a program, rather than of the kernel, is waiting for something.
pub fn is_asleep(pid: u32, tid: u32) -> bool {
    stat(pid, tid).is_some_and(|it| it.vsize > 0 && is_alive(&it) && it.state != 'R')
}

/// Needs the right to trace the thread.
pub fn blocked_thread(pid: u32, tid: u32) -> Option<BlockedThread> {
    let system_call = || fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok();
    let call = system_call()?;
    let mut last_fields = call
        .split_whitespace()
        .rev()
        .map(|it| u64::from_str_radix(it.strip_prefix("0x")?, 16).ok());
    let (pc, sp) = (last_fields.next()??, last_fields.next()??);
    let mut stack = vec![0; MAX_STACK_COPY as usize];
    let size = Some(read_memory(tid, sp, &mut stack)).filter(|&size| size > 0)?;
    let stack_is_full = size == stack.len();
    stack.truncate(size);
    (system_call()? == call).then_some(BlockedThread { pc, sp, stack, stack_is_full })
}

/// The ids of the threads of a process.
pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

fn stat(pid: u32, tid: u32) -> Option<procfs::process::Stat> {
    procfs::FromRead::from_file(format!("/proc/{pid}/task/{tid}/stat")).ok()
}

fn is_alive(stat: &procfs::process::Stat) -> bool {
    !matches!(stat.state, 'Z' | 'X')
}

/// `tid` may also be `self`.
pub fn mappings(tid: impl Display) -> Vec<Mmap<'static>> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

/// A line of `maps`, as the kernel would have reported it. The procfs crate would reject the
/// whole file for one path that is not UTF-8.
fn mapping(line: &[u8]) -> Option<Mmap<'static>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, rights, offset) = (text()?.split_once('-')?, text()?, text()?);
    let (device, inode) = (text()?.split_once(':')?, text()?.parse().ok()?);
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let path = fields.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty());
    Some(Mmap {
        start: hex(range.0)?,
        end: hex(range.1)?,
        file_offset: hex(offset)?,
        device: (hex(device.0)? as u32, hex(device.1)? as u32),
        inode,
        build_id: Vec::new(),
        is_writable: rights.contains('w'),
        is_data: !rights.contains('x'),
        path: path.unwrap_or(b"//anon").to_vec().into(),
    })
}
