//! The recorder's [`Sink`]: where its events go.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::ControlFlow;

use ringtap_android::{App, AppFilter, messages};
use ringtap_profile::output::{SymbolExport, WrittenFile};
use ringtap_profile::push::{Delivery, Pusher};
use ringtap_proto::{Event, SideRecord, Stats};
use ringtap_recorder::{Mark, Sink};
use ringtap_unwinder::{Failure, FrameRewriter, SymbolOptions};

use super::cut_sites::CutSites;
use super::failed_stacks::FailedStacks;
use crate::record_args::RecordArgs;
use crate::terminal::{self, StatusLine};

/// Gets events into files: as they come, or from memory when asked.
pub trait Store: Send {
    /// `side_records` belong before the event, and in the same file.
    fn write(&mut self, event: &Event, side_records: Vec<SideRecord>) -> io::Result<()>;
    /// See [`Sink::reached`].
    fn reached(&mut self, time: u64) -> io::Result<()>;
    /// Whether it wants no more events.
    fn is_full(&self) -> bool;
    /// Handles SIGUSR1.
    fn snapshot(&mut self, time: u64) -> io::Result<()>;
    /// Completes the outputs. Returns all files that were written and not deleted again.
    fn finish(&mut self, time: u64) -> io::Result<Vec<WrittenFile>>;
}

/// The optional parts of a recording.
#[derive(Default)]
pub struct Extras {
    pub failures: Option<FailedStacks>,
    pub export: Option<SymbolExport>,
    /// The app to keep, out of a recording of the whole machine.
    pub app: Option<App>,
    pub pusher: Option<Pusher>,
}

/// Counts the events of a recording, shows its progress, and passes them to a [`Store`].
pub struct RecordingSink {
    store: Box<dyn Store>,
    gate: Option<AppFilter>,
    /// Those that belong to the next event.
    side_records: Vec<SideRecord>,
    /// The app, for as long as its main process has not been seen.
    missed_app: Option<App>,
    rewriter: FrameRewriter,
    failures: Option<FailedStacks>,
    export: Option<SymbolExport>,
    pusher: Option<Pusher>,
    /// What the pusher has become, once the recording has finished.
    delivery: Option<Delivery>,
    stats: Stats,
    cut_sites: CutSites,
    written: Vec<WrittenFile>,
    status: Option<StatusLine>,
    /// What to say when sampling has begun.
    greeting: Option<String>,
    is_driven: bool,
    started_fd: Option<i32>,
    start: Option<u64>,
}

impl RecordingSink {
    pub fn new(
        store: Box<dyn Store>,
        Extras { failures, export, app, pusher }: Extras,
        symbol_options: &SymbolOptions,
        arguments: &RecordArgs,
    ) -> Self {
        let what =
            arguments.app.as_ref().map_or(String::new(), |it| format!(" {it}, from when it runs"));
        Self {
            store,
            failures,
            stats: Stats::default(),
            cut_sites: CutSites::new(),
            written: Vec::new(),
            status: Some(StatusLine::default()),
            missed_app: app.clone(),
            gate: app.map(AppFilter::new),
            side_records: Vec::new(),
            rewriter: FrameRewriter::live(symbol_options),
            export,
            pusher,
            delivery: None,
            greeting: arguments
                .command
                .is_empty()
                .then(|| format!("recording{what}; Ctrl-C stops it")),
            is_driven: arguments.driven,
            started_fd: arguments.started_fd,
            start: None,
        }
    }

    /// For a store that shows the progress itself.
    pub fn without_progress(self) -> Self {
        Self { status: None, greeting: None, ..self }
    }

    /// The app, if its main process is not in the recording.
    pub fn missed_app(&self) -> Option<App> {
        self.missed_app.clone()
    }

    pub fn take_delivery(&mut self) -> Option<Delivery> {
        self.delivery.take()
    }

    pub fn into_results(self) -> (Stats, CutSites, Vec<WrittenFile>, Option<SymbolExport>) {
        (self.stats, self.cut_sites, self.written, self.export)
    }

    fn keep(&mut self, event: &Event, mut side_records: Vec<SideRecord>) -> io::Result<()> {
        if self.store.is_full() {
            return Ok(());
        }
        let rewritten = self.rewriter.rewrite(event);
        let event = rewritten.as_ref().unwrap_or(event);
        if let Event::Thread { thread, .. } = event {
            self.missed_app.take_if(|app| app.is_main(&thread.process));
        }
        self.stats.add(event);
        if let Event::Sample(sample) = event {
            self.cut_sites.add(sample);
        }
        self.export.iter_mut().for_each(|export| export.add(event));
        self.pusher.iter_mut().try_for_each(|pusher| pusher.write(event))?;
        self.rewriter.rewrite_side_records(&mut side_records);
        self.store.write(event, side_records)
    }

    /// Stores the events that the gate releases at `time`. Returns the time up to which the store has
    /// all events.
    fn open_gate(&mut self, time: u64) -> io::Result<u64> {
        while let Some((event, side_records)) =
            self.gate.as_mut().and_then(|gate| gate.pop_with_side_records(time))
        {
            self.keep(&event, side_records)?;
        }
        Ok(self.gate.as_ref().map_or(time, |gate| gate.reached(time)))
    }

    fn announce_start(&mut self) {
        if self.is_driven {
            let _ = writeln!(io::stdout(), "{}", messages::READY); // the desktop may have gone
        } else {
            self.greeting.iter().for_each(terminal::say);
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

impl Sink for RecordingSink {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let side_records = std::mem::take(&mut self.side_records);
        let Some(gate) = &mut self.gate else { return self.keep(event, side_records) };
        gate.push_with_side_records(event.clone(), side_records);
        self.open_gate(event.time()).map(drop)
    }

    fn side_record(&mut self, record: &SideRecord) {
        if let Some(note) = record.note() {
            terminal::note(note);
        }
        if let SideRecord::Wakeup(_) = record {
            self.side_records.push(record.clone());
        }
        self.stats.add_side_record(record);
    }

    fn failure(&mut self, failure: &Failure) {
        self.failures.iter_mut().for_each(|failures| failures.save(failure));
    }

    fn runtime_loaded(&mut self, name: &str) {
        self.rewriter.runtime_loaded(name);
    }

    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>> {
        if let Some(start) = self.start {
            let seconds = time.saturating_sub(start) / 1_000_000_000;
            let (samples, lost) = (self.stats.samples, self.stats.lost());
            if self.is_driven {
                let _ = writeln!(io::stdout(), "{} {seconds} {samples} {lost}", messages::PROGRESS);
            }
            self.status
                .iter_mut()
                .for_each(|it| it.show_progress(time, seconds, Some((samples, lost))));
        }
        let time = self.open_gate(time)?;
        self.pusher.iter_mut().try_for_each(|pusher| pusher.reached(time))?;
        self.store.reached(time)?;
        Ok(if self.store.is_full() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn mark(&mut self, time: u64, mark: Mark) -> io::Result<()> {
        match mark {
            Mark::Started => {
                self.start = Some(time);
                self.status.iter_mut().for_each(|it| it.pause(time));
                self.announce_start();
            }
            Mark::Snapshot => self.open_gate(u64::MAX).and_then(|_| self.store.snapshot(time))?,
            Mark::Finished => {
                self.open_gate(u64::MAX)?;
                self.status = None;
                self.failures.iter().for_each(FailedStacks::announce);
                self.delivery = self.pusher.take().map(|it| it.finish(time)).transpose()?;
                self.written = self.store.finish(time)?;
            }
        }
        Ok(())
    }
}
