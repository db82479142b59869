//! One set of a recording's files: the same events, in each format that was asked for.

use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use ringtap_profile::Conversion;
use ringtap_profile::input::{Input, InputFormat};
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, WrittenFile};
use ringtap_profile::symbols::keep_names;
use ringtap_proto::folded::Weight;
use ringtap_proto::{Event, Header, Writer};
use ringtap_unwinder::Naming;

use crate::args::input_options;
use crate::terminal;

/// What every set of files of one recording is made from.
pub struct OutputPlan {
    pub destinations: Vec<Destination>,
    pub weight: Weight,
    /// What is applied to each file once it is complete.
    pub finishing: Option<Naming>,
    /// Its clocks are kept up to date, for files that start later.
    pub header: Header,
    /// For all writers together.
    pub memory: usize,
}

pub fn create_files(destinations: &[Destination]) -> io::Result<Vec<AtomicFile>> {
    destinations
        .iter()
        .map(|destination| {
            AtomicFile::create_recoverable(&destination.path, terminal::diagnostics())
        })
        .collect()
}

impl OutputPlan {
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

    /// Starts writing to `empty_files`, which has a file for each destination, from `time` on.
    pub fn start(&self, empty_files: Vec<AtomicFile>, time: u64) -> io::Result<FileSet> {
        let header = Header { start: self.header.start.at(time), ..self.header.clone() };
        let outputs = self.destinations.iter().zip(empty_files).map(|(destination, file)| {
            let writer = destination.format.recording_format().writer(
                &file,
                &header,
                self.weight,
                self.memory / self.destinations.len(),
            )?;
            Ok(Output { destination: destination.clone(), writer, file, failure: None })
        });
        Ok(FileSet {
            outputs: outputs.collect::<io::Result<_>>()?,
            weight: self.weight,
            finishing: self.finishing.clone(),
            start: time,
            samples: 0,
        })
    }
}

pub struct FileSet {
    outputs: Vec<Output>,
    weight: Weight,
    finishing: Option<Naming>,
    pub start: u64,
    pub samples: u64,
}

struct Output {
    destination: Destination,
    writer: Box<dyn Writer + Send>,
    file: AtomicFile,
    failure: Option<io::Error>,
}

impl Output {
    fn commit(
        &mut self,
        other_name: Option<&Path>,
        weight: Weight,
        finishing: Option<Naming>,
    ) -> io::Result<()> {
        let Destination { format, path, .. } = &self.destination;
        match self.failure.take() {
            Some(failure) => Err(failure),
            None if *format == format.recording_format() && finishing.is_none() => {
                self.file.commit(other_name)
            }
            None => self.file.commit_converted(other_name, |recording, file| {
                let is_perf = *format == OutputFormat::PerfData;
                let recorded = if is_perf { InputFormat::PerfData } else { InputFormat::Perfetto };
                let input = input_options().adopt(path.clone(), recorded, recording);
                let mut conversion = Conversion::new(
                    finishing.unwrap_or_else(keep_names),
                    terminal::diagnostics().clone(),
                );
                conversion.weight = weight;
                conversion.write(&[input], *format, file).map(drop).map_err(flatten)
            }),
        }
    }
}

fn flatten(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

impl FileSet {
    /// A file that fails is left as it is, so that it can be recovered, and the others go on.
    fn each(&mut self, mut action: impl FnMut(&mut Output) -> io::Result<()>) {
        for output in self.outputs.iter_mut().filter(|output| output.failure.is_none()) {
            output.failure = action(output).err().map(|error| output.file.add_context(error));
        }
    }

    pub fn write(&mut self, event: &Event) {
        if let Event::Sample(_) = event {
            self.samples += 1;
            self.outputs.iter_mut().for_each(|output| output.file.keep_if_unfinished());
        }
        self.each(|output| output.writer.write(event));
    }

    pub fn flush(&mut self) {
        self.each(|output| output.writer.flush());
    }

    pub fn has_failed(&self) -> bool {
        self.outputs.iter().any(|output| output.failure.is_some())
    }

    /// Of the largest file.
    pub fn size(&self) -> u64 {
        self.outputs.iter().map(|output| output.writer.size()).max().unwrap_or(0)
    }

    /// Completes the files, with `system_trace` at the end of each trace. They get their own
    /// names, or else those of `renamed`.
    pub fn finish(
        mut self,
        renamed: Option<Vec<Destination>>,
        system_trace: Option<&Input>,
    ) -> io::Result<Vec<WrittenFile>> {
        self.each(|output| {
            output.writer.finish()?;
            match system_trace.filter(|_| output.destination.format == OutputFormat::Perfetto) {
                Some(trace) => trace.copy_packets(output.file.handle()?).map(drop).map_err(flatten),
                None => Ok(()),
            }
        });
        let mut names = renamed.into_iter().flatten();
        let results = self.outputs.into_iter().map(|mut output| {
            let renamed = names.next();
            output.commit(
                renamed.as_ref().map(|it| it.path.as_path()),
                self.weight,
                self.finishing.clone(),
            )?;
            Ok(WrittenFile::new(renamed.unwrap_or(output.destination), self.samples))
        });
        let (written, failures): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
        if !failures.is_empty() {
            written.iter().flatten().for_each(|it| it.announce(terminal::diagnostics()));
        }
        failures.into_iter().chain(written).collect()
    }
}
