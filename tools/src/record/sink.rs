use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::ControlFlow;

use ringtap_proto::{Event, Stats};
use ringtap_recorder::{Mark, Sink};

use ringtap_unwinder::Failure;

use super::Arguments;
use super::failures::Failures;
use crate::output::Written;
use crate::terminal::{self, StatusLine, counted};

/// A way to get events into files.
pub trait Store: Send {
    fn write(&mut self, event: &Event) -> io::Result<()>;
    /// See [`Sink::reached`].
    fn reached(&mut self, time: u64) -> io::Result<()>;
    /// Whether it wants no more events.
    fn is_full(&self) -> bool;
    fn snapshot(&mut self, time: u64) -> io::Result<()>;
    /// Returns all the files that it leaves.
    fn finish(&mut self, time: u64) -> io::Result<Vec<Written>>;
}

/// Counts the events of a recording, shows its progress, and passes them to a [`Store`].
pub struct Recording {
    store: Box<dyn Store>,
    failures: Option<Failures>,
    stats: Stats,
    written: Vec<Written>,
    status: StatusLine,
    has_command: bool,
    started_fd: Option<i32>,
    start: Option<u64>,
}

impl Recording {
    pub fn new(store: Box<dyn Store>, failures: Option<Failures>, arguments: &Arguments) -> Self {
        let (stats, written, status, start) = Default::default();
        Self {
            store,
            failures,
            stats,
            written,
            status,
            has_command: !arguments.command.is_empty(),
            started_fd: arguments.started_fd,
            start,
        }
    }

    pub fn into_results(self) -> (Stats, Vec<Written>) {
        (self.stats, self.written)
    }

    fn announce_start(&mut self) {
        if !self.has_command {
            terminal::say("recording; Ctrl-C stops it");
        }
        if let Some(fd) = self.started_fd.take() {
            let reopened = OpenOptions::new().append(true).open(format!("/proc/self/fd/{fd}"));
            if let Err(error) = reopened.and_then(|mut file| file.write_all(b"STARTED")) {
                terminal::warn(format_args!("cannot write to --start_profiling_fd: {error}"));
            }
            let _ = nix::unistd::close(fd);
        }
    }
}

impl Sink for Recording {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        if self.store.is_full() {
            return Ok(());
        }
        self.stats.add(event);
        self.store.write(event)
    }

    fn failure(&mut self, failure: &Failure) {
        self.failures.iter_mut().for_each(|failures| failures.save(failure));
    }

    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>> {
        if let Some(start) = self.start {
            let seconds = time.saturating_sub(start) / 1_000_000_000;
            let samples = counted(self.stats.samples, "sample", "samples");
            self.status.show(
                time,
                &format!("[ringtap: {seconds} s, {samples}, {} lost]", self.stats.lost()),
            );
        }
        self.store.reached(time)?;
        Ok(if self.store.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn mark(&mut self, time: u64, mark: Mark) -> io::Result<()> {
        match mark {
            Mark::Started => {
                self.start = Some(time);
                self.status.pause(time);
                self.announce_start();
            }
            Mark::Snapshot => self.store.snapshot(time)?,
            Mark::Finished => {
                self.status = StatusLine::default();
                self.failures.iter().for_each(Failures::announce);
                self.written = self.store.finish(time)?;
            }
        }
        Ok(())
    }
}
