//! The errors that keep a recording from being made.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;

use crate::remedy;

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
        "cannot look up the tracepoint {:?}, because {}", .0, remedy::tracefs()
    )]
    NoTracefs(String),
    #[error("cannot run {program:?}: {}; {}", .errno.desc(), remedy::exec(.program, *.errno))]
    Exec { program: String, errno: Errno },
    #[error(
        "cannot open {}: {}; {}",
        .event.as_ref().map_or("a perf event".to_owned(), |name| format!("the event {name}")),
        .errno.desc(),
        remedy::open(*.errno, .event.as_deref(), *.is_cpu_wide)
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
        "the control group is not under any mount here: {}, or use -p",
        remedy::mount("cgroup2", "/sys/fs/cgroup")
    )]
    NoCgroups,
    #[error("this machine has no CPU {0}: /sys/devices/system/cpu/present lists those that it has")]
    NoSuchCpu(u32),
    #[error("every CPU given to --cpu is offline: /sys/devices/system/cpu/online lists the others")]
    OfflineCpus,
    #[error(
        "/proc shows another pid namespace than ours, so no process can be found: mount a new one, as `unshare --mount-proc` does"
    )]
    ForeignProcfs,
    #[error(
        "--tune changes the kernel's settings, which only root may: run as root, or leave it out"
    )]
    TuneNeedsRoot,
    #[error("--max-memory is too small for this recording: give at least {megabytes}M")]
    TooLittleMemory { megabytes: usize },
    #[error(
        "memory is too short for {megabytes} MB of rings: {}, or ask for fewer with --cpu or smaller ones with -m",
        remedy::memory()
    )]
    MemoryShort { megabytes: usize },
    #[error(
        "cannot lock {kilobytes} KB of memory for each CPU's rings: {cause}; {}", remedy::rings(*.kilobytes, .cause)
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
