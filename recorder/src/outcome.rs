//! How a recording went, and seeing its command out.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::command::Command;
use crate::signals::{Signals, StopSignal};
use crate::{Error, Warning};

/// How long a command that has been signalled may take to end, before it is left to itself.
const GRACE: Duration = Duration::from_secs(3);

/// Why a recording stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// There was nothing left to record, or the command ended.
    Ended,
    /// Its time was up.
    Duration,
    /// A signal asked it to.
    Signal,
    /// The sink had enough, or failed.
    Sink,
    /// It reached its ceiling on memory.
    Memory,
}

/// How a recording went.
#[non_exhaustive]
pub struct Recorded<S> {
    /// The sink, if it finished.
    pub sink: Result<S, Error>,
    /// Why it stopped.
    pub stop: Stop,
    /// How long it sampled.
    pub elapsed: Duration,
    /// Records that arrived out of order, and were given a slightly later time.
    pub stragglers: u64,
    /// What came of [`Options::deep_copy`](crate::Options), if the kernel allowed it.
    pub copied_deep: Option<CopiedDeep>,
    /// How many threads unwound.
    pub workers: usize,
    /// What came up after [`Session::warnings`](crate::Session::warnings).
    pub warnings: Vec<Warning>,
    /// The command, which may still be running.
    pub aftermath: Aftermath,
}

/// See [`Recorded::copied_deep`].
#[derive(Clone, Copy, Debug, Default)]
pub struct CopiedDeep {
    /// How many stacks are whole thanks to it.
    pub stacks: u64,
    /// How much the sampled threads had to copy for that.
    pub bytes: u64,
}

/// What is left to do about the command.
pub struct Aftermath {
    command: Option<Command>,
    signals: Signals,
    /// `None` if it has not been asked to end.
    patience: Option<Duration>,
    is_ended_by_us: bool,
}

impl Aftermath {
    pub(crate) fn new(command: Option<Command>, signals: Signals) -> Self {
        Self { command, signals, patience: None, is_ended_by_us: false }
    }

    /// Whether the user has by now asked a second time to stop.
    pub(crate) fn is_impatient(&mut self) -> bool {
        self.signals.read();
        self.signals.is_impatient()
    }

    /// Passes on the signal that stopped the recording, or else sends SIGTERM.
    pub(crate) fn end_command(&mut self) {
        self.patience = Some(GRACE);
        match (&mut self.command, self.signals.stop()) {
            (Some(command), Some(StopSignal { signal, from_terminal: false })) => {
                _ = command.signal(signal)
            }
            (Some(command), None) => self.is_ended_by_us = command.signal(Signal::SIGTERM),
            _ => {}
        }
    }

    /// Waits for the command, and gives the status that ringtap should exit with. `Err` is the pid
    /// of a command that is left running.
    pub fn exit_status(mut self) -> Result<u8, u32> {
        let Some(mut command) = self.command.take() else { return Ok(0) };
        let start = Instant::now();
        loop {
            let gives_up = self.is_impatient()
                || self.patience.map_or(self.signals.stop().is_some(), |it| start.elapsed() > it);
            match command.status() {
                // Ending the command is what was asked for, and no failure of the command's.
                Some(status) if self.is_ended_by_us && status == 128 + Signal::SIGTERM as u8 => {
                    return Ok(0);
                }
                Some(status) => return Ok(status),
                None if gives_up => return Err(command.pid()),
                None => self.signals.wait(Duration::from_millis(100)),
            }
        }
    }
}
