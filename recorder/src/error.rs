use std::io;

use nix::errno::Errno;

use crate::machine;

/// Why a recording could not be made. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("unknown event {0:?}: choose cpu-clock or task-clock, with :u for user mode only")]
    UnknownEvent(String),
    #[error("cannot run {program:?}: {}; {}", .errno.desc(), exec_remedy(*.errno))]
    Exec { program: String, errno: Errno },
    #[error("cannot open the event {event}: {}; {}", .errno.desc(), open_remedy(*.errno))]
    Open { event: String, errno: Errno },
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
    #[error("interrupted again, so the output was not finished")]
    Interrupted,
}

impl Error {
    /// For `map_err`, on a call that has no remedy of its own.
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action, cause: cause.into() }
    }

    /// The exit status that a shell would give.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::UnknownEvent(_) | Self::RingTooSmall { .. } => 2,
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

fn open_remedy(errno: Errno) -> String {
    match errno {
        Errno::EACCES | Errno::EPERM => match machine::sysctl("perf_event_paranoid") {
            Some(level @ 2..) => format!(
                "kernel.perf_event_paranoid is {level}: run as root, or \
                 `sudo sysctl kernel.perf_event_paranoid=1`"
            ),
            _ => "a security policy forbids perf_event_open: in a container, add CAP_PERFMON"
                .to_owned(),
        },
        Errno::ENOSYS => {
            "this kernel or sandbox has no perf_event_open: record outside it".to_owned()
        }
        Errno::EMFILE => "raise `ulimit -n`".to_owned(),
        _ => "this machine cannot sample it: try -e cpu-clock".to_owned(),
    }
}
