//! Signals, read from a descriptor beside the rings.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::sys;

/// `timeout` and `sudo` deliver one request twice. Signals closer than this are the same request.
const ECHO: Duration = Duration::from_millis(100);

pub struct Signals {
    fd: SignalFd,
    /// The first request to stop, and when it came.
    stop: Option<(StopSignal, Instant)>,
    is_impatient: bool,
    wants_snapshot: bool,
}

#[derive(Clone, Copy)]
pub struct StopSignal {
    pub signal: Signal,
    /// A terminal signals the whole foreground group, so the command has had it too.
    pub from_terminal: bool,
}

impl Signals {
    /// Blocks the signals for this thread and for those that it starts later.
    pub fn block(exit_with_parent: bool) -> nix::Result<Self> {
        // With SIGXFSZ blocked, a write past `ulimit -f` fails like one to a full disk.
        let mut set =
            Signal::SIGINT | Signal::SIGTERM | Signal::SIGCHLD | Signal::SIGUSR1 | Signal::SIGXFSZ;
        if !sys::is_ignored(Signal::SIGHUP) {
            set = set | SigSet::from(Signal::SIGHUP);
        }
        set.thread_block()?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        if exit_with_parent {
            sys::signal_when_parent_ends(Signal::SIGTERM)?;
        }
        Ok(Self { fd, stop: None, is_impatient: false, wants_snapshot: false })
    }

    /// Takes in the signals that have arrived.
    pub fn read(&mut self) {
        while let Ok(Some(info)) = self.fd.read_signal() {
            match (Signal::try_from(info.ssi_signo as i32), self.stop) {
                (Ok(signal @ (Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP)), None) => {
                    let from_terminal =
                        signal == Signal::SIGINT && info.ssi_code == libc::SI_KERNEL;
                    self.stop = Some((StopSignal { signal, from_terminal }, Instant::now()));
                }
                (Ok(Signal::SIGINT | Signal::SIGTERM), Some((_, first))) => {
                    self.is_impatient |= first.elapsed() > ECHO
                }
                (Ok(Signal::SIGUSR1), _) => self.wants_snapshot = true,
                _ => {}
            }
        }
    }

    /// Sleeps until there is a signal to read, but no longer than `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let _ =
            ppoll(&mut [PollFd::new(self.as_fd(), PollFlags::POLLIN)], Some(timeout.into()), None);
    }

    pub fn take_snapshot_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_snapshot)
    }

    pub fn stop(&self) -> Option<StopSignal> {
        Some(self.stop?.0)
    }

    /// Whether the user has asked a second time.
    pub fn is_impatient(&self) -> bool {
        self.is_impatient
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
