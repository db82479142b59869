//! One set of a recording's files: the same events, in each format that was asked for.

use std::io;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use ringtap_proto::{Event, Header, Writer};
use ringtap_unwinder::Naming;

use crate::convert::Conversion;
use crate::input::{Input, InputFormat};
use crate::output::{Destination, Format, Presentation, StagedFile, Written};
use crate::symbols::no_naming;

/// What every set of files of one recording is made from.
pub struct Plan {
    pub destinations: Vec<Destination>,
    pub presentation: Presentation,
    /// What is applied to each file once it is complete.
    pub finishing: Option<Naming>,
    /// Its clocks are kept up to date, for files that start later.
    pub header: Header,
    /// For all writers together.
    pub memory: usize,
}

pub fn stage(destinations: &[Destination]) -> io::Result<Vec<StagedFile>> {
    destinations
        .iter()
        .map(|destination| StagedFile::create_recoverable(&destination.path))
        .collect()
}

impl Plan {
    pub fn follow_clocks(&mut self, event: &Event) {
        if let Event::Clocks(clocks) = event {
            self.header.start = *clocks;
        }
    }

    /// The destinations with the time of day at `time` in their names.
    pub fn stamped(&self, time: u64) -> Vec<Destination> {
        let moment = UNIX_EPOCH + Duration::from_nanos(self.header.start.at(time).realtime);
        let stamp = humantime::format_rfc3339_millis(moment).to_string().replace(['-', ':'], "");
        self.destinations.iter().map(|destination| destination.with_stamp(&stamp)).collect()
    }

    /// Starts writing to `staged`, which has a file for each destination, from `time` on.
    pub fn start(&self, staged: Vec<StagedFile>, time: u64) -> io::Result<Files> {
        let header = Header { start: self.header.start.at(time), ..self.header.clone() };
        let outputs = self.destinations.iter().zip(staged).map(|(destination, file)| {
            let writer = destination.format.while_recording().writer(
                &file,
                &header,
                self.presentation,
                self.memory / self.destinations.len(),
            )?;
            Ok(Output { destination: destination.clone(), writer, file, failure: None })
        });
        Ok(Files {
            outputs: outputs.collect::<io::Result<_>>()?,
            presentation: self.presentation,
            finishing: self.finishing.clone(),
            start: time,
            samples: 0,
        })
    }
}

pub struct Files {
    outputs: Vec<Output>,
    presentation: Presentation,
    finishing: Option<Naming>,
    pub start: u64,
    pub samples: u64,
}

struct Output {
    destination: Destination,
    writer: Box<dyn Writer + Send>,
    file: StagedFile,
    failure: Option<io::Error>,
}

impl Output {
    fn commit(
        &mut self,
        other_name: Option<&Path>,
        presentation: Presentation,
        finishing: Option<Naming>,
    ) -> io::Result<()> {
        let Destination { format, path } = &self.destination;
        match self.failure.take() {
            Some(failure) => Err(failure),
            None if *format == format.while_recording() && finishing.is_none() => {
                self.file.commit(other_name)
            }
            None => self.file.commit_converted(other_name, |recording, file| {
                let is_perf = *format == Format::PerfData;
                let recorded = if is_perf { InputFormat::PerfData } else { InputFormat::Perfetto };
                let input = Input::new(path.clone(), recorded, recording);
                Conversion { presentation, ..Conversion::new(finishing.unwrap_or_else(no_naming)) }
                    .write(&[input], *format, file)
                    .map(drop)
                    .map_err(flatten)
            }),
        }
    }
}

fn flatten(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

impl Files {
    /// A file that fails is left as it is, so that it can be recovered, and the others go on.
    fn each(&mut self, mut action: impl FnMut(&mut Output) -> io::Result<()>) {
        for output in self.outputs.iter_mut().filter(|output| output.failure.is_none()) {
            output.failure = action(output).err().map(|error| output.file.explain(error));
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
    ) -> io::Result<Vec<Written>> {
        self.each(|output| {
            output.writer.finish()?;
            match system_trace.filter(|_| output.destination.format == Format::Perfetto) {
                Some(trace) => trace.copy_packets(output.file.handle()?).map(drop).map_err(flatten),
                None => Ok(()),
            }
        });
        let mut names = renamed.into_iter().flatten();
        let results = self.outputs.into_iter().map(|mut output| {
            let renamed = names.next();
            output.commit(
                renamed.as_ref().map(|it| it.path.as_path()),
                self.presentation,
                self.finishing.clone(),
            )?;
            Ok(Written {
                destination: renamed.unwrap_or(output.destination),
                samples: self.samples,
            })
        });
        let (written, failures): (Vec<_>, Vec<_>) = results.partition(Result::is_ok);
        if !failures.is_empty() {
            written.iter().flatten().for_each(Written::announce);
        }
        failures.into_iter().chain(written).collect()
    }
}
