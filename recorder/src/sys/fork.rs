use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, fork};

/// A child that waits before it runs its program.
pub struct Forked {
    pub pid: Pid,
    /// A byte lets the child go on. Closing it without one makes the child exit.
    pub release: PipeWriter,
    /// Ends when `exec` succeeds, and gives an errno if it fails.
    pub report: PipeReader,
}

/// Forks a child that will run `arguments`, which must not be empty. The standard library cannot
/// hold a child: `spawn` returns only after `exec`.
pub fn fork_held(arguments: &[CString], stdout_to_stderr: bool) -> io::Result<Forked> {
    let argv: Vec<_> = arguments.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
    let (released, release) = io::pipe()?;
    let (report, reporter) = io::pipe()?;
    // SAFETY: restoring a default disposition runs no code of ours. An inherited SIG_IGN would
    // make the kernel discard the child's status.
    let inherited = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: the child makes only async-signal-safe calls, and never returns.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Forked { pid: child, release, report });
    }
    // SAFETY: each pointer is to a live local of the given size, and `argv` ends with a null.
    unsafe {
        libc::close(release.as_raw_fd());
        let mut byte = 0u8;
        if libc::read(released.as_raw_fd(), (&raw mut byte).cast(), 1) == 1 {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL); // Rust's runtime ignores it
            libc::signal(libc::SIGCHLD, inherited);
            if stdout_to_stderr {
                libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
            }
            libc::execvp(argv[0], argv.as_ptr());
            let errno = Errno::last_raw();
            libc::write(reporter.as_raw_fd(), (&raw const errno).cast(), size_of_val(&errno));
        }
        libc::_exit(127)
    }
}

/// The status of a child, as a shell gives it, once it has ended. nix cannot report a child that
/// a real-time signal killed.
pub fn reap(child: Pid, wait: bool) -> Option<u8> {
    let mut status = 0;
    // SAFETY: the call writes one int.
    let ended = unsafe {
        libc::waitpid(child.as_raw(), &raw mut status, if wait { 0 } else { libc::WNOHANG })
    };
    let status = (ended > 0).then(|| ExitStatus::from_raw(status))?;
    Some(status.code().or(status.signal().map(|signal| 128 + signal))? as u8)
}

/// Whether `signal` is ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// nix offers this for Linux, but not for Android.
pub fn signal_when_parent_ends(signal: Signal) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) }).map(drop)
}
