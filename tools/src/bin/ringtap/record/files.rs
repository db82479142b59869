//! One set of a recording's files: the same events, in each format that was asked for.
//!
//! Only perf.data and Perfetto traces are written while recording. Outputs of other formats are
//! converted from a trace at the end. They all share one trace, which has a hard link named
//! `OUT.partial` for each of them, so that `ringtap recover` can make each one after a crash.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use ringtap_profile::Conversion;
use ringtap_profile::input::{Input, InputFormat};
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, WrittenFile};
use ringtap_profile::page::PageOptions;
use ringtap_profile::symbols::keep_names;
use ringtap_proto::{Event, Header, SideRecord, Writer};
use ringtap_recorder::Budget;
use ringtap_unwinder::{SymbolOptions, SymbolPaths};

use super::command_lines::CommandLines;
use super::streams::Streams;
use crate::args::{FormatArgs, input_options};
use crate::terminal;

/// What every set of files of one recording is made from.
pub struct OutputPlan {
    pub destinations: Vec<Destination>,
    pub formats: FormatArgs,
    pub page: PageOptions,
    /// The symbol options that are too slow while recording, and are applied to each finished file.
    pub finishing: Option<SymbolOptions>,
    /// Where pictures get their inlined functions from, without those.
    pub symbol_paths: Arc<SymbolPaths>,
    /// Its clocks are kept up to date, for files that start later.
    pub header: Header,
    pub budget: Budget,
    pub streams: Streams,
}

/// Creates `OUT.partial` for each destination.
pub fn create_files(destinations: &[Destination]) -> io::Result<Vec<AtomicFile>> {
    destinations
        .iter()
        .map(|destination| AtomicFile::create_recoverable(destination, terminal::diagnostics()))
        .collect()
}

impl OutputPlan {
    /// Updates the header if `event` says that the clocks have moved apart.
    pub fn follow_clocks(&mut self, event: &Event) {
        if let Event::Clocks(clocks) = event {
            self.header.start = *clocks;
        }
    }

    /// The destinations with the time of day at `time` in their names.
    pub fn stamped(&self, time: u64) -> Vec<Destination> {
        let moment = UNIX_EPOCH + Duration::from_nanos(self.header.start.at(time).realtime);
        let stamp = humantime::format_rfc3339_millis(moment).to_string().replace(['-', ':'], "");
        self.destinations.iter().map(|destination| destination.with_suffix(&stamp)).collect()
    }

    /// Starts a set whose events begin at `time`. `empty_files` has a file for each destination.
    pub fn start(&self, empty_files: Vec<AtomicFile>, time: u64) -> io::Result<FileSet> {
        let header = Header { start: self.header.start.at(time), ..self.header.clone() };
        let outputs = self.destinations.iter().cloned().zip(empty_files).enumerate();
        let outputs =
            outputs.map(|(index, (destination, file))| Output { index, destination, file });
        let groups = group_by_content(outputs.collect());
        let memory = self.budget.writers / groups.len().max(1);
        let mut encoders = Vec::new();
        for outputs in groups {
            let format = outputs.owner.destination.format.recording_format();
            let writer =
                format.writer(&outputs.owner.file, &header, self.formats.weight(), memory)?;
            encoders.push(Encoder { writer, outputs, failure: None });
        }
        Ok(FileSet {
            encoders,
            formats: self.formats,
            page: self.page.clone(),
            finishing: self.finishing.clone(),
            symbol_paths: Arc::clone(&self.symbol_paths),
            budget: self.budget,
            streams: self.streams.clone(),
            start: time,
            samples: 0,
            command_lines: CommandLines::default(),
        })
    }
}

/// One `-o` of a recording.
struct Output {
    /// Its position on the command line.
    index: usize,
    destination: Destination,
    file: AtomicFile,
}

/// The outputs whose partial files are one file on disk.
struct OutputGroup {
    /// The output whose file the others link to.
    owner: Output,
    linked: Vec<Output>,
}

/// Links each converted output to an existing trace. Where no link can be made, as on another file
/// system, the output gets a trace of its own.
fn group_by_content(mut outputs: Vec<Output>) -> Vec<OutputGroup> {
    // Owners come first. A trace that is itself an output must own its file, which is renamed at the
    // end. A stream has no name to link to.
    outputs.sort_by_key(|it| (it.is_converted(), it.destination.is_stream()));
    let mut groups: Vec<OutputGroup> = Vec::new();
    'outputs: for mut output in outputs {
        for group in &mut groups {
            let is_trace =
                group.owner.destination.format.recording_format() == OutputFormat::Perfetto;
            if is_trace
                && output.is_converted()
                && output.file.share_content_of(&group.owner.file).is_ok()
            {
                group.linked.push(output);
                continue 'outputs;
            }
        }
        groups.push(OutputGroup { owner: output, linked: Vec::new() });
    }
    groups
}

impl Output {
    /// Whether its format is made from a trace at the end.
    fn is_converted(&self) -> bool {
        self.destination.format != self.destination.format.recording_format()
    }
}

/// Writes the file of one group.
struct Encoder {
    writer: Box<dyn Writer + Send>,
    outputs: OutputGroup,
    failure: Option<io::Error>,
}

/// The files that are being written.
pub struct FileSet {
    encoders: Vec<Encoder>,
    formats: FormatArgs,
    page: PageOptions,
    finishing: Option<SymbolOptions>,
    symbol_paths: Arc<SymbolPaths>,
    budget: Budget,
    streams: Streams,
    /// The time at which its events begin.
    pub start: u64,
    samples: u64,
    command_lines: CommandLines,
}

impl FileSet {
    /// A file that fails is left as it is, so that it can be recovered, and the others go on.
    fn for_each_writer(&mut self, mut action: impl FnMut(&mut dyn Writer) -> io::Result<()>) {
        for encoder in self.encoders.iter_mut().filter(|it| it.failure.is_none()) {
            if let Err(error) = action(encoder.writer.as_mut()) {
                encoder.failure = Some(encoder.outputs.owner.file.add_context(error));
            }
        }
    }

    pub fn write(&mut self, event: &Event, side_records: &[SideRecord]) {
        if let Event::Sample(sample) = event
            && !self.encoders.is_empty()
        {
            for record in self.command_lines.add(&sample.thread.process) {
                self.for_each_writer(|writer| writer.write_side_record(&record));
            }
            if self.samples == 0 {
                self.keep_if_unfinished();
            }
            self.samples += 1;
        }
        self.for_each_writer(|writer| {
            side_records.iter().try_for_each(|record| writer.write_side_record(record))?;
            writer.write(event)
        });
    }

    fn keep_if_unfinished(&mut self) {
        for Encoder { outputs, .. } in &mut self.encoders {
            outputs.owner.file.keep_if_unfinished();
            outputs.linked.iter_mut().for_each(|it| it.file.keep_if_unfinished());
        }
    }

    pub fn flush(&mut self) {
        self.for_each_writer(|writer| writer.flush());
    }

    pub fn has_failed(&self) -> bool {
        self.encoders.iter().any(|it| it.failure.is_some())
    }

    /// The size of the largest file, in bytes.
    pub fn size(&self) -> u64 {
        self.encoders.iter().map(|it| it.writer.size()).max().unwrap_or(0)
    }

    /// Completes the files, and appends `system_trace` to each output that is a Perfetto trace. They
    /// get their own names, or those of `renamed`. If one fails, the others are still completed.
    pub fn finish(
        mut self,
        renamed: Option<Vec<Destination>>,
        system_trace: Option<&Input>,
    ) -> io::Result<Vec<WrittenFile>> {
        self.for_each_writer(|writer| writer.finish());
        let renamed = renamed.unwrap_or_default();
        let mut results = Vec::new();
        for Encoder { outputs, failure, .. } in std::mem::take(&mut self.encoders) {
            if let Some(failure) = failure {
                results.push((outputs.owner.index, Err(failure)));
                continue;
            }
            // The owner goes last, since the others must not read the system trace that it appends.
            for output in outputs.linked.into_iter().chain([outputs.owner]) {
                let index = output.index;
                results.push((index, self.commit(output, renamed.get(index), system_trace)));
            }
        }
        results.sort_by_key(|it| it.0);
        if results.iter().any(|it| it.1.is_err()) {
            for written in results.iter().filter_map(|it| it.1.as_ref().ok()) {
                written.announce(terminal::diagnostics());
            }
        }
        results.into_iter().map(|it| it.1).collect()
    }

    fn commit(
        &self,
        output: Output,
        renamed: Option<&Destination>,
        system_trace: Option<&Input>,
    ) -> io::Result<WrittenFile> {
        if output.destination.format == OutputFormat::Perfetto
            && let Some(trace) = system_trace
        {
            let append = || trace.copy_packets(output.file.handle()?).map_err(to_io_error);
            append().map_err(|error| output.file.add_context(error))?;
        }
        let other_name = renamed.map(|it| it.path.as_path());
        let destination = renamed.unwrap_or(&output.destination).clone();
        if output.is_converted() || self.finishing.is_some() {
            self.commit_converted(output, other_name)?;
        } else {
            self.streams.commit(output.file, other_name)?;
        }
        Ok(WrittenFile::new(destination, self.samples))
    }

    /// Converts the output's partial file, which stays if the result lacks some of its samples. With
    /// `other_name`, it cannot: the next set of files needs its name.
    fn commit_converted(&self, mut output: Output, other_name: Option<&Path>) -> io::Result<()> {
        let converted = output.file.replacement(other_name)?;
        let (name, remedy) = (converted.name().display().to_string(), self.budget.remedy());
        let recovery = output.file.recovery_command();
        let or_recover = |command: Option<String>| {
            command.map_or(String::new(), |it| format!(", or make it from all samples with {it}"))
        };
        let stride = self.convert(&output, &converted, other_name.is_some());
        let Some(stride) = stride.map_err(to_io_error)? else {
            return Err(io::Error::other(format!(
                "cannot make {name} under the ceiling on memory; {remedy}{}",
                or_recover(recovery)
            )));
        };
        self.streams.commit(converted, None)?;
        let recovery = recovery.filter(|_| stride > 1 && other_name.is_none());
        if recovery.is_none() {
            output.file.discard();
        }
        if stride > 1 {
            terminal::warn(format_args!(
                "{name} has one sample in {stride}, each with the weight of {stride}, because all \
                 would exceed the ceiling on memory; {remedy}{}",
                or_recover(recovery)
            ));
        }
        Ok(())
    }

    /// Writes the output's partial file into `file`. See [`Conversion::write_within`] for the result.
    /// If `is_one_of_many`, the recording may still be running, so nothing slow is done.
    fn convert(
        &self,
        output: &Output,
        file: &AtomicFile,
        is_one_of_many: bool,
    ) -> anyhow::Result<Option<u64>> {
        let Destination { format, path, .. } = &output.destination;
        let recorded_as = match format {
            OutputFormat::PerfData => InputFormat::PerfData,
            _ => InputFormat::Perfetto,
        };
        let inputs = [input_options().adopt(path.clone(), recorded_as, output.file.handle()?)];
        let plain = || SymbolOptions { paths: Arc::clone(&self.symbol_paths), ..keep_names() };
        let symbol_options = self.finishing.clone().unwrap_or_else(plain);
        let mut conversion = Conversion::new(symbol_options, terminal::diagnostics().clone());
        self.formats.apply(&mut conversion);
        conversion.inlines_in_pictures &= !is_one_of_many;
        conversion.page = self.page.clone();
        conversion.page.omits_assembly = is_one_of_many;
        match self.budget.for_conversion() {
            Some(bytes) => conversion.write_within(bytes, &inputs, *format, file),
            None => conversion.write(&inputs, *format, file).map(|_| Some(1)),
        }
    }
}

/// The recorder's `Sink` can return only I/O errors.
fn to_io_error(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}
