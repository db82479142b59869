//! Ending the command, and waiting for it, after its recording has stopped.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::command::Command;
use crate::control::{Control, StopRequest};

/// How long we wait for a command that has been signalled, before we leave it running.
const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// The command of a recording that has stopped, if it had one. The command may still be running.
pub struct ChildHandle {
    command: Option<Command>,
    control: Control,
    /// Whether the command has been asked to end, by us or by the terminal.
    is_terminating: bool,
    /// Whether we sent it SIGTERM of our own accord, rather than passing on the user's signal.
    is_terminated_by_us: bool,
}

impl ChildHandle {
    pub(crate) fn new(command: Option<Command>, control: Control) -> Self {
        Self { command, control, is_terminating: false, is_terminated_by_us: false }
    }

    /// Whether the user has by now sent a second signal to stop.
    pub(crate) fn is_stop_repeated(&mut self) -> bool {
        self.control.read();
        self.control.is_stop_repeated()
    }

    /// Passes on the signal that stopped the recording, or else sends SIGTERM.
    pub(crate) fn terminate(&mut self) {
        self.is_terminating = true;
        let Some(command) = &mut self.command else { return };
        match self.control.stop_request() {
            Some(StopRequest::Terminal) => {}
            Some(StopRequest::Signal(signal)) => _ = command.signal(signal),
            Some(StopRequest::Handle) | None => {
                self.is_terminated_by_us = command.signal(Signal::SIGTERM);
            }
        }
    }

    /// Waits for the command, and returns the status that ringtap should exit with. `Err` holds the
    /// pid of a command that is left running.
    pub fn exit_status(mut self) -> Result<u8, u32> {
        const KILLED_BY_SIGTERM: u8 = 128 + Signal::SIGTERM as u8;
        let Some(mut command) = self.command.take() else { return Ok(0) };
        let start = Instant::now();
        loop {
            let gives_up = self.is_stop_repeated()
                || if self.is_terminating {
                    start.elapsed() > GRACE_PERIOD
                } else {
                    self.control.stop_request().is_some()
                };
            match command.status() {
                // The command did not fail: we ended it, because the recording was over.
                Some(KILLED_BY_SIGTERM) if self.is_terminated_by_us => return Ok(0),
                Some(status) => return Ok(status),
                None if gives_up => return Err(command.pid()),
                None => self.control.wait(Duration::from_millis(100)),
            }
        }
    }
}
