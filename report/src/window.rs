//! A report on the latest samples of a running recording.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use ringtap_profile::RuntimeFolder;
use ringtap_proto::{Event, Header, SideRecord, Stats};
use ringtap_unwinder::{FrameRewriter, SymbolOptions};

use crate::options::ReportOptions;
use crate::report::{Report, Totals};
use crate::table::Table;
use crate::waiting::WaitTrimmer;

/// With more events than this, the window gets shorter.
const MAX_EVENTS: usize = 250_000;

/// The samples of the last few seconds.
pub struct Window {
    header: Header,
    symbol_options: SymbolOptions,
    /// Samples and losses, in the order of their times.
    events: VecDeque<Event>,
    /// It adds inlined functions, if the options ask for them.
    rewriter: FrameRewriter,
    folder: RuntimeFolder,
    trimmer: WaitTrimmer,
    /// Its full length, and the monotonic times at which it starts and ends, in nanoseconds.
    length: u64,
    start: u64,
    end: u64,
}

impl Window {
    /// A window on the first event of a recording.
    pub fn new(header: &Header, symbol_options: SymbolOptions, length: Duration) -> Self {
        Self {
            header: header.clone(),
            rewriter: FrameRewriter::of_file(&symbol_options, header),
            symbol_options,
            trimmer: WaitTrimmer::default(),
            events: VecDeque::new(),
            folder: RuntimeFolder::default(),
            length: length.as_nanos().try_into().unwrap_or(u64::MAX),
            start: header.start.monotonic,
            end: header.start.monotonic,
        }
    }

    /// Adds the recording's next event.
    pub fn add(&mut self, event: &Event) {
        let mut event = self.rewriter.rewrite(event).unwrap_or_else(|| event.clone());
        match &mut event {
            Event::Sample(sample) => {
                self.folder.fold(sample);
                self.trimmer.trim(sample);
            }
            Event::Loss { .. } => {}
            _ => return,
        }
        self.events.push_back(event);
        if self.events.len() > MAX_EVENTS {
            self.start = self.events.pop_front().map_or(self.start, |it| it.time());
        }
    }

    /// Takes note of a command line.
    pub fn add_side_record(&mut self, record: SideRecord) {
        if let SideRecord::CommandLine { pid, name, text } = record {
            self.header.set_command_line(pid, &name, text);
        }
    }

    /// Moves its end to the monotonic `time`, and drops what is then too old.
    pub fn advance(&mut self, time: u64) {
        (self.start, self.end) = (self.start.max(time.saturating_sub(self.length)), time);
        while self.events.pop_front_if(|it| it.time() < self.start).is_some() {}
    }

    /// Drops all before the monotonic `time`, as after a time in which nothing was added.
    pub fn restart(&mut self, time: u64) {
        self.start = time;
        self.advance(time);
    }

    /// Writes a heading, a blank line and a table, as [`Table::text`] does.
    pub fn write(
        &self,
        out: &mut dyn Write,
        options: &ReportOptions,
        columns: Option<usize>,
    ) -> io::Result<()> {
        let name = format!("The last {:.1} s", self.end.saturating_sub(self.start) as f64 / 1e9);
        let mut main = Totals::new(name, self.header.clone(), 0);
        let (mut summarizer, mut stats) = (options.summarizer(false), Stats::default());
        for event in &self.events {
            stats.add(event);
            if let Event::Sample(sample) = event
                && let Some(sum) = main.add(sample)
            {
                summarizer.add(sample, sum)?;
            }
        }
        (main.selected, main.lost) = (stats.samples, stats.lost());
        let ((tree, details), (base, gate, advice)) =
            (summarizer.finish_with_details(), Default::default());
        let (options, symbol_options) = (options.clone(), self.symbol_options.clone());
        let report = Report { options, tree, details, main, base, gate, symbol_options, advice };
        Table::text(&report, columns).map_err(io::Error::other)?.without_advice().write(out)
    }
}
