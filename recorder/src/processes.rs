//! The running processes, as procfs shows them.

use std::fs::{self, File};
use std::io::{IoSliceMut, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::time::ClockId;
use nix::unistd::{Pid, geteuid};
use ringtap_proto::record::{MAX_STACK_COPY, Mmap};
use ringtap_unwinder::{BlockedThread, Details, ProcessSnapshot};

use crate::{cgroup, machine};

/// The kernel keeps this many bytes of a thread's name (`TASK_COMM_LEN`, less the NUL).
const LONGEST_NAME: usize = 15;

/// The name, threads and mappings of a process. `None` if it has exited.
pub fn snapshot(pid: u32) -> Option<ProcessSnapshot> {
    let leader = stat(pid, pid)?;
    let living = threads(pid).filter_map(|tid| Some((tid, stat(pid, tid).filter(is_alive)?.comm)));
    let threads: Vec<_> = living.collect();
    // A leader that has exited shows no mappings, so they are read through a living thread.
    let mappings = mappings(threads.first()?.0);
    Some(ProcessSnapshot { parent: leader.ppid as u32, name: leader.comm, threads, mappings })
}

pub fn thread_name(pid: u32, tid: u32) -> Option<String> {
    Some(stat(pid, tid)?.comm)
}

/// The user, the control group and the full name of the process that the kernel calls `name`.
pub fn details(pid: u32, name: &str) -> Option<Details> {
    let uid = owner(pid)?;
    // Into an empty string, the file would be read with five system calls.
    let mut cgroups = String::with_capacity(4096);
    if let Ok(file) = File::open(format!("/proc/{pid}/cgroup")) {
        let _ = file.take(1 << 16).read_to_string(&mut cgroups);
    }
    let has_exited = cgroups.is_empty() && owner(pid).is_none();
    if has_exited {
        return None;
    }
    Some(Details {
        full_name: full_name(pid, name),
        uid,
        cgroup: cgroup::name(&cgroups).to_owned(),
    })
}

/// Whether `/proc` shows our own pid namespace, which is the one that perf records use.
pub fn procfs_is_ours() -> bool {
    fs::read_link("/proc/self")
        .is_ok_and(|it| it.as_os_str() == std::process::id().to_string().as_str())
}

/// The ids of all processes that we may see.
pub fn all() -> Vec<u32> {
    machine::entries("/proc").iter().filter_map(|name| name.parse().ok()).collect()
}

/// The ids of the running processes whose names pass `test`. Our own is left out.
pub fn processes_named(test: impl Fn(&str) -> bool) -> Vec<u32> {
    let name = |pid: u32| stat(pid, pid).map(|it| full_name(pid, &it.comm).unwrap_or(it.comm));
    all()
        .into_iter()
        .filter(|&pid| pid != std::process::id() && name(pid).is_some_and(|it| test(&it)))
        .collect()
}

/// The first `size` bytes of a process's arguments, with spaces between them. `None` if it has
/// exited, or is no longer called `name`.
pub fn command_line(pid: u32, name: &str, size: u64) -> Option<String> {
    let mut start = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).ok()?.take(size).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(&start).replace('\0', " ").trim_end().to_owned();
    let comm = stat(pid, pid)?.comm;
    let has_name = name == comm || comm.len() == LONGEST_NAME && name.contains(&comm);
    (has_name && !text.is_empty()).then_some(text)
}

/// The whole name of a process whose `name` may have been shortened, from its command line. The
/// kernel keeps the start of a long name, and Android keeps the end of an app's.
fn full_name(pid: u32, name: &str) -> Option<String> {
    if name.len() != LONGEST_NAME {
        return None;
    }
    let arguments = File::open(format!("/proc/{pid}/cmdline")).ok()?;
    let mut start = Vec::new();
    arguments.take(4096).read_to_end(&mut start).ok()?;
    let program = String::from_utf8_lossy(start.split(|&byte| byte == 0).next()?);
    let program = program.rsplit('/').next()?;
    (program.starts_with(name) || program.ends_with(name)).then(|| program.to_owned())
}

/// The numbers in the line of `/proc/TID/status` that starts with `key`.
pub fn status(tid: u32, key: &str) -> Option<Vec<u32>> {
    status_line(tid, key)?.split_whitespace().map(|number| number.parse().ok()).collect()
}

/// The set of signals in such a line. The lowest bit is that of signal 1.
pub fn signal_mask(tid: u32, key: &str) -> Option<u64> {
    u64::from_str_radix(status_line(tid, key)?.trim(), 16).ok()
}

fn status_line(tid: u32, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.to_owned()))
}

/// How far a process has come with its latest `exec`.
pub enum Startup {
    /// The new program is mapped, and its stack is not yet filled in.
    UnderWay,
    Done {
        start_stack: u64,
        end_code: u64,
    },
    /// Only who may read its memory is told.
    Hidden,
}

/// `None` if the process has exited.
pub fn startup(pid: u32) -> Option<Startup> {
    let living = |tid| stat(pid, tid).filter(|it| is_alive(it) && it.vsize > 0);
    let stat = living(pid).or_else(|| threads(pid).find_map(living))?;
    Some(match (stat.startstack, stat.endcode) {
        (_, 0) => Startup::UnderWay,
        (0, _) => Startup::Hidden,
        (start_stack, end_code) => Startup::Done { start_stack, end_code },
    })
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status(tid, "Tgid")?.pop()
}

/// The parent of a process, if neither has called `exec` since the fork. An orphan has none.
pub fn forked_from(pid: u32) -> Option<u32> {
    const PF_FORKNOEXEC: u32 = 0x40;
    let child = stat(pid, pid).filter(|it| it.flags & PF_FORKNOEXEC != 0 && it.startstack != 0)?;
    let ppid = child.ppid as u32;
    let parent = stat(ppid, ppid)?;
    ((parent.startcode, parent.startstack) == (child.startcode, child.startstack)).then_some(ppid)
}

pub fn parent(pid: u32) -> Option<u32> {
    Some(stat(pid, pid)?.ppid as u32)
}

/// What any user can learn about the time of a process.
pub struct Usage {
    /// In clock ticks since the boot.
    pub start_time: u64,
    /// The CPU time of all its threads, and of the children that it has waited for.
    pub cpu_ns: u64,
}

pub fn usage(pid: u32) -> Option<Usage> {
    let stat: procfs::process::Stat =
        procfs::FromRead::from_file(format!("/proc/{pid}/stat")).ok()?;
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
    let cpu_ns = ticks.saturating_mul(1_000_000_000 / procfs::ticks_per_second());
    Some(Usage { start_time: stat.starttime, cpu_ns })
}

/// Whether any thread of a process has not exited.
pub fn is_running(pid: u32) -> bool {
    threads(pid).any(|tid| stat(pid, tid).is_some_and(|it| is_alive(&it)))
}

pub fn is_thread_alive(tid: u32) -> bool {
    stat(tid, tid).is_some_and(|it| is_alive(&it))
}

/// How long ago a process began.
pub fn age(pid: u32) -> Option<Duration> {
    let start = Duration::from_millis(
        stat(pid, pid)?.starttime.checked_mul(1000)? / procfs::ticks_per_second(),
    );
    Some(Duration::from(ClockId::CLOCK_BOOTTIME.now().ok()?).saturating_sub(start))
}

/// Fills `buffer` from a thread's memory, up to the first page that is not mapped. Returns how
/// many bytes were read. It needs the right to trace the thread.
pub fn read_memory(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let source = RemoteIoVec { base: address as usize, len: buffer.len() };
    process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(buffer)], &[source])
        .unwrap_or(0)
}

/// Whether a process runs, and its memory may not be read. The kernel checks that before the address.
pub fn is_read_refused(pid: u32) -> bool {
    let source = RemoteIoVec { base: 0, len: 1 };
    let result =
        process_vm_readv(Pid::from_raw(pid as i32), &mut [IoSliceMut::new(&mut [0])], &[source]);
    !matches!(result, Ok(_) | Err(Errno::EFAULT | Errno::ESRCH))
}

/// All `size` bytes at `address` of a thread's memory, or nothing.
pub fn read_all(tid: u32, address: u64, size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    (read_memory(tid, address, &mut bytes) == size).then_some(bytes)
}

/// The user of a process.
///
/// The path ends with a dot for Android's sake. SELinux then denies `search` on another app's
/// directory, which is not audited. Without the dot it would deny `getattr`, and log each denial.
pub fn owner(pid: u32) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{pid}/.")).ok()?.uid())
}

/// The other user who owns a process's files in procfs, if that keeps us from attaching to it. For
/// a process that has changed its user, that is root.
pub fn foreign_owner(pid: u32) -> Option<u32> {
    if geteuid().is_root() {
        return None;
    }
    let owners = [owner(pid)?, fs::metadata(format!("/proc/{pid}/stat")).ok()?.uid()];
    owners.into_iter().find(|&uid| uid != geteuid().as_raw())
}

/// Whether a thread is sleeping. Kernel threads, which have no address space, do not count.
pub fn is_asleep(pid: u32, tid: u32) -> bool {
    stat(pid, tid).is_some_and(|it| it.vsize > 0 && is_alive(&it) && it.state != 'R')
}

/// The program counter, stack pointer and stack of a sleeping thread. It needs the right to trace
/// the thread. `None` if the thread has moved on while its stack was read.
pub fn blocked_thread(pid: u32, tid: u32) -> Option<BlockedThread> {
    let system_call = || fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).ok();
    let call = system_call()?;
    // The line ends with the stack pointer and the program counter.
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

/// The mappings of the process that a thread belongs to.
pub fn mappings(tid: u32) -> Vec<Mmap<'static>> {
    let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

/// Parses a line of `maps` into what a `PERF_RECORD_MMAP2` would hold. The procfs crate would reject
/// the whole file for one path that is not UTF-8.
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
