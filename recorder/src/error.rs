//! The errors that keep a recording from being made.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::machine;

/// Why a recording could not be made. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(
        "unknown event {0:?}: `ringtap list` shows this machine's, such as cpu-clock; \
         :u or :k may follow a name"
    )]
    UnknownEvent(String),
    #[error(
        "cannot look up the tracepoint {0:?}, because tracefs is not readable: run as root, \
         after `sudo mount -t tracefs none /sys/kernel/tracing`"
    )]
    NoTracefs(String),
    #[error("cannot run {program:?}: {}; {}", .errno.desc(), exec_remedy(*.errno))]
    Exec { program: String, errno: Errno },
    #[error(
        "cannot open {}: {}; {}",
        .event.as_ref().map_or("a perf event".to_owned(), |name| format!("the event {name}")),
        .errno.desc(),
        open_remedy(*.errno, *.is_cpu_wide)
    )]
    Open { event: Option<String>, errno: Errno, is_cpu_wide: bool },
    #[error("no process or thread has the id {0}: it may have ended; look it up again with ps")]
    NoSuchTask(u32),
    #[error("process {pid} belongs to user {uid}, or has changed its user: run as root")]
    NotYours { pid: u32, uid: u32 },
    #[error(
        "there is no control group {name:?} under {root:?}: name one there, or use --cgroup-of PID"
    )]
    NoSuchCgroup { name: PathBuf, root: PathBuf },
    #[error(
        "the control group is not under any mount here: `sudo mount -t cgroup2 none /sys/fs/cgroup`, or use -p"
    )]
    NoCgroups,
    #[error("this machine has no CPU {0}: /sys/devices/system/cpu/present lists those that it has")]
    NoSuchCpu(u32),
    #[error("every CPU given to --cpu is offline: /sys/devices/system/cpu/online lists the others")]
    OfflineCpus,
    #[error(
        "/proc shows another pid namespace than ours, so no process can be found: mount a new one"
    )]
    ForeignProcfs,
    #[error(
        "--tune changes the kernel's settings, which only root may: run as root, or leave it out"
    )]
    TuneNeedsRoot,
    #[error(
        "--max-memory is too small for this recording: give at least {megabytes}M, or ask for smaller rings with -m"
    )]
    TooLittleMemory { megabytes: usize },
    #[error(
        "memory is too short for {megabytes} MB of rings: free some, or raise the control group's \
         limit; or ask for smaller rings with -m, or for fewer with --cpu"
    )]
    MemoryShort { megabytes: usize },
    #[error(
        "cannot lock {kilobytes} KB of memory for each CPU's rings: {cause}; ask for less with -m, \
         or raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb"
    )]
    Rings { kilobytes: usize, cause: io::Error },
    #[error(
        "a ring of {pages} pages cannot hold two stack copies of {bytes} bytes; raise -m, or ask \
         for less with --call-graph dwarf,BYTES"
    )]
    RingTooSmall { pages: usize, bytes: u32 },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error(transparent)]
    Output(io::Error),
    #[error(
        "interrupted again, so the output was not finished; `ringtap recover` saves what its .partial file holds"
    )]
    Interrupted,
}

impl Error {
    /// Makes a closure for `map_err`, for a failure that has no particular remedy.
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    /// The status to exit with. It follows the shell: 2 for wrong usage, 126 and 127 for a command that
    /// cannot be run, and 130 for an interrupt.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::UnknownEvent(_)
            | Self::RingTooSmall { .. }
            | Self::NoSuchCpu(_)
            | Self::TooLittleMemory { .. } => 2,
            Self::Exec { errno: Errno::ENOENT, .. } => 127,
            Self::Exec { .. } => 126,
            Self::Interrupted => 130,
            _ => 1,
        }
    }
}

fn exec_remedy(errno: Errno) -> &'static str {
    match errno {
        Errno::ENOENT => "check its spelling and PATH, or give its path, as in ./program",
        _ => "check that it is a program for this machine, and that you may execute it",
    }
}

/// What the user can do about `perf_event_open` failing with `errno`.
pub(crate) fn open_remedy(errno: Errno, is_cpu_wide: bool) -> String {
    let needed = if is_cpu_wide { 0 } else { 1 };
    let remedy = match (errno, machine::sysctl("perf_event_paranoid")) {
        (Errno::EACCES, Some(level @ 2..)) if machine::is_android() && !is_cpu_wide => {
            return format!(
                "kernel.perf_event_paranoid is {level}: try {} in adb shell",
                machine::sysctl_command("perf_event_paranoid", 1)
            );
        }
        (Errno::EACCES | Errno::EPERM, _) if machine::is_android() => {
            "SELinux does not allow that here: it needs su, or an app that is debuggable or profileable"
        }
        (Errno::EACCES, Some(level)) if level > needed => {
            return format!(
                "kernel.perf_event_paranoid is {level}: run as root, or `sudo sysctl kernel.perf_event_paranoid={needed}`"
            );
        }
        (Errno::EACCES | Errno::EPERM, _) => {
            "a security policy forbids perf_event_open: in a container, allow that system call and add CAP_PERFMON"
        }
        (Errno::ENOSYS, _) => {
            "this kernel or sandbox has no perf_event_open: record from outside it"
        }
        (Errno::EMFILE, _) => {
            "each thread needs two descriptors for each CPU: raise `ulimit -Hn`, or use --cgroup-of or -a, which need none"
        }
        (Errno::EBADF, _) => "this kernel cannot sample by control group: use -a or -p",
        _ => "this machine cannot sample it: use -e cpu-clock, or another from `ringtap list`",
    };
    remedy.to_owned()
}
