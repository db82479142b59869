//! Starting and reaping the command, and the signal settings that nix does not offer.

use std::ffi::CString;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::{ForkResult, Pid, fork};

/// Whether this process was started with SIGPIPE ignored, as systemd starts a service. A command
/// that counts on that would be killed by its first write to a closed socket.
static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor sees what was inherited.
// SAFETY: the section holds pointers to C functions, and this one needs nothing to be initialised.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(Signal::SIGPIPE), Ordering::Relaxed);
    }
    note
};

/// A child that waits before it runs its program.
pub struct Forked {
    pub pid: Pid,
    /// Writing a byte lets the child call `exec`. Closing it without one makes the child exit.
    pub release: PipeWriter,
    /// It reaches its end when `exec` succeeds, and yields the errno if that fails.
    pub exec_error: PipeReader,
}

/// Forks a child that will run `arguments` once it is released. The standard library cannot hold a
/// child back: its `spawn` returns only after `exec`.
pub fn fork_held(arguments: &[CString], stdout_to_stderr: bool) -> io::Result<Forked> {
    let program = arguments.first().ok_or(io::ErrorKind::InvalidInput)?;
    let argv: Vec<_> = arguments.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
    let (wait_for_release, release) = io::pipe()?;
    let (exec_error, report_error) = io::pipe()?;
    // If we had inherited SIG_IGN, the kernel would discard the child's status.
    // SAFETY: the default action runs no code in this process.
    let inherited = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: the child never returns, and its calls take no lock and allocate nothing. POSIX does not
    // promise that of `execvp`, but it holds in glibc, musl and bionic.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Forked { pid: child, release, exec_error });
    }
    // SAFETY: each pointer is to a live value of the given size, and `argv` ends with a null. The
    // closed descriptor is not used again, and `inherited` is the process's own earlier handler.
    unsafe {
        libc::close(release.as_raw_fd());
        let mut byte = 0u8;
        if libc::read(wait_for_release.as_raw_fd(), (&raw mut byte).cast(), 1) == 1 {
            if !WAS_SIGPIPE_IGNORED.load(Ordering::Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            }
            libc::signal(libc::SIGCHLD, inherited);
            if stdout_to_stderr {
                libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
            }
            libc::execvp(program.as_ptr(), argv.as_ptr());
            let errno = Errno::last_raw();
            libc::write(report_error.as_raw_fd(), (&raw const errno).cast(), size_of_val(&errno));
        }
        libc::_exit(127)
    }
}

/// The status of a child, as a shell gives it, once it has ended. nix cannot report a child that
/// a real-time signal killed.
pub fn reap(child: Pid, wait: bool) -> Option<u8> {
    if !wait && !has_ended(child) {
        return None;
    }
    let mut status = 0;
    // SAFETY: the call writes one int.
    let ended = unsafe {
        libc::waitpid(child.as_raw(), &raw mut status, if wait { 0 } else { libc::WNOHANG })
    };
    let status = (ended > 0).then(|| ExitStatus::from_raw(status))?;
    Some(status.code().or(status.signal().map(|signal| 128 + signal))? as u8)
}

/// `waitpid` would also take the stops of a child that another of our threads traces.
fn has_ended(child: Pid) -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros are a valid `siginfo_t`, and the call writes one.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, child.as_raw() as libc::id_t, &raw mut info, flags);
        matches!(info.si_code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
    }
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

/// `PR_SET_PDEATHSIG`, which nix offers for Linux but not for Android.
pub fn signal_when_parent_ends(signal: Signal) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, signal as libc::c_ulong) }).map(drop)
}
