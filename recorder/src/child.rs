//! Looking after the command once its recording has stopped.
//!
//! Only the recording's duration, a sink that has had enough, and the user's signal end the command.
//! The first and the last still do so if the recording has stopped earlier for another reason.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::command::Command;
use crate::control::{Control, StopRequest};
use crate::machine;

/// How long we wait for a command that has been signalled, before we leave it running.
const GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How often the signals and the deadline are checked while we wait.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The command of a recording that has stopped, if it had one. The command may still be running.
pub struct ChildHandle {
    command: Option<Command>,
    control: Control,
    /// When the recording's duration is over, on the clock of [`machine::now`].
    deadline: u64,
    /// When the command was asked to end, by us or by the terminal.
    terminated_at: Option<Instant>,
    /// Whether we sent it SIGTERM of our own accord, rather than passing on the user's signal.
    is_terminated_by_us: bool,
    /// Whether [`Self::wait_if_ending`] has waited for it already.
    was_awaited: bool,
}

impl ChildHandle {
    pub(crate) fn new(command: Option<Command>, control: Control, deadline: u64) -> Self {
        Self {
            command,
            control,
            deadline,
            terminated_at: None,
            is_terminated_by_us: false,
            was_awaited: false,
        }
    }

    /// Ends the command if the user has sent a signal or the duration is over. Returns whether the
    /// user has by now sent a second signal.
    pub(crate) fn poll(&mut self) -> bool {
        self.control.read();
        match self.control.stop_request() {
            _ if self.terminated_at.is_some() => {}
            Some(StopRequest::Terminal) => self.terminated_at = Some(Instant::now()),
            Some(StopRequest::Signal(signal)) => _ = self.signal(signal),
            _ if machine::now() >= self.deadline => self.terminate(),
            _ => {}
        }
        self.control.is_stop_repeated()
    }

    /// Sends SIGTERM, unless the command has been asked to end already.
    pub(crate) fn terminate(&mut self) {
        if self.terminated_at.is_none() {
            self.is_terminated_by_us = self.signal(Signal::SIGTERM);
        }
    }

    fn signal(&mut self, signal: Signal) -> bool {
        self.terminated_at = Some(Instant::now());
        self.command.as_mut().is_some_and(|command| command.signal(signal))
    }

    /// Gives a command that has been asked to end its grace period now. A second signal ends only
    /// this wait, and not the writing of the files that follows.
    pub(crate) fn wait_if_ending(&mut self) {
        let Some(since) = self.terminated_at else { return };
        while self.command.as_mut().is_some_and(|command| command.status().is_none())
            && since.elapsed() < GRACE_PERIOD
            && !self.poll()
        {
            self.control.wait(CHECK_INTERVAL);
        }
        self.control.forget_repeated_stop();
        self.was_awaited = true;
    }

    /// Whether there is a command that still runs, and that nothing has asked to end.
    pub fn runs_on(&mut self) -> bool {
        self.poll();
        self.terminated_at.is_none()
            && self.control.stop_request().is_none()
            && self.command.as_mut().is_some_and(|command| command.status().is_none())
    }

    /// Calls `attempt`, which may block for the time that it is given, until it has a result.
    /// Returns `None` if the user sends a signal to stop meanwhile. The session has blocked those
    /// signals, so nothing else could interrupt such a wait.
    pub fn wait_for<T>(&mut self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        let was_stopped = self.control.stop_request().is_some();
        loop {
            let result = attempt(CHECK_INTERVAL);
            let gives_up = self.poll() || !was_stopped && self.control.stop_request().is_some();
            if result.is_some() || gives_up {
                return result;
            }
        }
    }

    /// Waits for the command, and returns the status that ringtap should exit with. `Err` holds the
    /// pid of a command that is left running.
    pub fn exit_status(mut self) -> Result<u8, u32> {
        const KILLED_BY_SIGTERM: u8 = 128 + Signal::SIGTERM as u8;
        let start = Instant::now();
        loop {
            let gives_up = self.poll()
                || self.was_awaited
                || matches!(self.control.stop_request(), Some(StopRequest::ParentEnded))
                || self.terminated_at.is_some_and(|it| it.max(start).elapsed() > GRACE_PERIOD);
            let Some(command) = &mut self.command else { return Ok(0) };
            match command.status() {
                // The command did not fail: we ended it, because the recording was over.
                Some(KILLED_BY_SIGTERM) if self.is_terminated_by_us => return Ok(0),
                Some(status) => return Ok(status),
                None if gives_up => return Err(command.pid()),
                None => self.control.wait(5 * CHECK_INTERVAL),
            }
        }
    }
}
