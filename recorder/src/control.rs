//! Requests to a running recording: to stop, or to take a snapshot. They come as signals, or from
//! another thread through a [`StopHandle`].

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::error::Error;
use crate::sys;

/// `timeout` and `sudo` deliver one signal twice. Signals closer than this count as one request.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);
/// The signal that tells of our parent's end. It is none of those that we pass on to the command.
const PARENT_ENDED: Signal = Signal::SIGUSR2;

/// Lets any thread stop a session that was opened by
/// [`Session::open_embedded`](crate::Session::open_embedded).
#[derive(Clone, Debug)]
pub struct StopHandle(Arc<EventFd>);

impl StopHandle {
    /// Makes a handle for one session.
    pub fn new() -> Result<Self, Error> {
        let fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        Ok(Self(Arc::new(fd.map_err(Error::system("create an eventfd"))?)))
    }

    /// Asks the session to stop, and returns at once. It stops with [`Stop::Signal`](crate::Stop).
    pub fn stop(&self) {
        let _ = self.0.write(1); // it fails only if the counter would overflow
    }
}

#[derive(Clone, Copy)]
pub enum StopRequest {
    /// Ctrl-C. A terminal signals its whole foreground group, so the command has had it too.
    Terminal,
    /// A signal that was sent to us alone.
    Signal(Signal),
    /// The process that started us has ended, and we were asked to end with it.
    ParentEnded,
    Handle,
}

enum Source {
    Signals(SignalFd),
    Handle(StopHandle),
}

/// The requests that have arrived. Its descriptor is readable when [`Self::read`] has more.
pub struct Control {
    source: Source,
    /// The first request to stop, and when it came.
    stop: Option<(StopRequest, Instant)>,
    is_stop_repeated: bool,
    wants_snapshot: bool,
}

impl Control {
    /// Blocks the signals, in this thread and in those that it starts later, and reads them from a
    /// signalfd. SIGCHLD is among them, so the command's exit makes the descriptor readable too.
    pub fn by_signals(exit_with_parent: bool) -> nix::Result<Self> {
        // With SIGXFSZ blocked, a write past `ulimit -f` fails like one to a full disk.
        let mut set =
            Signal::SIGINT | Signal::SIGTERM | Signal::SIGCHLD | Signal::SIGUSR1 | Signal::SIGXFSZ;
        if !sys::is_ignored(Signal::SIGHUP) {
            set = set | SigSet::from(Signal::SIGHUP);
        }
        if exit_with_parent {
            set.add(PARENT_ENDED);
        }
        set.thread_block()?;
        let fd = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        if exit_with_parent {
            sys::signal_when_parent_ends(PARENT_ENDED)?;
        }
        Ok(Self::new(Source::Signals(fd)))
    }

    /// Leaves all signals alone.
    pub fn by_handle(handle: StopHandle) -> Self {
        Self::new(Source::Handle(handle))
    }

    fn new(source: Source) -> Self {
        Self { source, stop: None, is_stop_repeated: false, wants_snapshot: false }
    }

    /// Takes in the requests that have arrived. It does not block.
    pub fn read(&mut self) {
        let signals = match &self.source {
            Source::Signals(signals) => signals,
            Source::Handle(handle) => {
                if handle.0.read().is_ok() {
                    self.stop = Some((StopRequest::Handle, Instant::now()));
                }
                return;
            }
        };
        while let Ok(Some(info)) = signals.read_signal() {
            match (Signal::try_from(info.ssi_signo as i32), self.stop) {
                (Ok(Signal::SIGINT), None) if info.ssi_code == libc::SI_KERNEL => {
                    self.stop = Some((StopRequest::Terminal, Instant::now()));
                }
                (Ok(signal @ (Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP)), None) => {
                    self.stop = Some((StopRequest::Signal(signal), Instant::now()));
                }
                (Ok(Signal::SIGINT | Signal::SIGTERM), Some((_, first))) => {
                    self.is_stop_repeated |= first.elapsed() > DUPLICATE_WINDOW;
                }
                (Ok(PARENT_ENDED), None) => {
                    self.stop = Some((StopRequest::ParentEnded, Instant::now()));
                }
                (Ok(Signal::SIGUSR1), _) => self.wants_snapshot = true,
                _ => {}
            }
        }
    }

    /// Sleeps until there is something to read, but no longer than `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let mut fds = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
        let _ = ppoll(&mut fds, Some(timeout.into()), None);
    }

    pub fn take_snapshot_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_snapshot)
    }

    /// The first request to stop.
    pub fn stop_request(&self) -> Option<StopRequest> {
        self.stop.map(|(request, _)| request)
    }

    /// Whether the user has sent a second signal to stop, which means not to wait for anything.
    pub fn is_stop_repeated(&self) -> bool {
        self.is_stop_repeated
    }

    /// Makes a second signal to stop count as the first.
    pub fn forget_repeated_stop(&mut self) {
        if std::mem::take(&mut self.is_stop_repeated) {
            self.stop = self.stop.map(|(request, _)| (request, Instant::now()));
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.source {
            Source::Signals(signals) => signals.as_fd(),
            Source::Handle(handle) => handle.0.as_fd(),
        }
    }
}
