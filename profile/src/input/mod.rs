//! The files that are read. Their format is recognised by their content.

mod file;
mod foreign;
mod format;
mod location;
mod perf;
#[cfg(test)]
mod round_trip_tests;
mod unpack;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use ringtap_android::App;
use ringtap_proto::perf_data::Dialect;
use ringtap_proto::perfetto::{self, PerfettoReader, Skipped};
use ringtap_proto::summary::percent;
use ringtap_proto::{Clocks, Reader, apple, firefox, folded, pprof, script, stack_list, studio};
use ringtap_unwinder::SymbolOptions;

use self::file::FileCursor;
pub use self::format::{InputFormat, is_svg};
use self::format::{PROBE_SIZE, why_unrecognized};
use self::perf::PerfData;
use crate::Diagnostics;
use crate::text::{cannot_read, counted, decoded};

/// Opens inputs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct InputOptions {
    /// The format of all inputs. By default, each is recognised by its content.
    pub format: Option<InputFormat>,
    /// Whether the binaries that perf's or simpleperf's file names are mapped, instead of read into
    /// memory. That is faster, but it needs a SIGBUS handler in this process.
    pub maps_binaries: bool,
    /// Receives the warnings about the inputs, also while they are read later.
    pub diagnostics: Diagnostics,
}

impl InputOptions {
    /// Opens a local file. An archive may hold several inputs.
    pub fn open_path(&self, path: &Path) -> Result<Vec<Input>> {
        let file = location::open_path(path).with_context(|| cannot_read(path))?;
        self.unpack(path, file)
    }

    /// Opens what a command line names: paths, URLs, or `-` for standard input.
    pub fn open_arguments(&self, arguments: &[PathBuf]) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for argument in arguments {
            let name = display_name(argument);
            let file = location::open_argument(argument, &self.diagnostics);
            inputs.extend(self.unpack(name, file.with_context(|| cannot_read(name))?)?);
        }
        Ok(inputs)
    }

    /// Opens one argument that is expected to hold a single recording.
    pub fn open_recording(&self, argument: &Path) -> Result<Input> {
        self.open_arguments(&[argument.to_owned()])?.pop().with_context(|| cannot_read(argument))
    }

    /// Makes an input of a file that is open already, and whose format is known.
    pub fn adopt(&self, name: PathBuf, format: InputFormat, file: File) -> Input {
        Input {
            name,
            format,
            app: None,
            file: Arc::new(file),
            options: self.clone(),
            findings: Arc::default(),
        }
    }

    fn unpack(&self, name: &Path, file: File) -> Result<Vec<Input>> {
        let files =
            unpack::unpack(name, file, &self.diagnostics).with_context(|| cannot_read(name))?;
        let mut inputs = Vec::new();
        for (name, file) in files {
            let format = self.format_of(&file).with_context(|| cannot_read(&name))?;
            inputs.push(self.adopt(name, format, file));
        }
        Ok(inputs)
    }

    fn format_of(&self, file: &File) -> Result<InputFormat> {
        let mut start = Vec::new();
        file.take(PROBE_SIZE).read_to_end(&mut start)?;
        if start.len() < PROBE_SIZE as usize && start.trim_ascii().is_empty() {
            bail!("it is empty; record or copy the profile again");
        }
        let recognized = InputFormat::recognize(&start);
        let Some(format) = self.format.or(recognized) else {
            bail!(why_unrecognized(&start));
        };
        if format != InputFormat::PerfData && recognized == Some(InputFormat::PerfData) {
            bail!(
                "it is perf.data, whatever --input-format or --format says; -o FORMAT:FILE chooses an output's format"
            );
        }
        Ok(format)
    }
}

/// An open profile. It can be read any number of times, and its clones share the file.
#[derive(Clone)]
pub struct Input {
    /// What messages call it.
    pub name: PathBuf,
    /// Its format.
    pub format: InputFormat,
    /// The app that it was recorded for, if traced_perf recorded other processes too. Samples that
    /// traced_perf skipped in those processes do not count as lost.
    pub app: Option<App>,
    file: Arc<File>,
    options: InputOptions,
    findings: Arc<Findings>,
}

/// What reading an input has shown. The first pass sets each field, so no pass counts twice.
#[derive(Default)]
struct Findings {
    counts: OnceLock<SampleCounts>,
    /// The samples that traced_perf skipped, by process.
    skipped: OnceLock<Vec<Skipped>>,
    truncation_warning: OnceLock<()>,
}

/// How many samples an input holds, and how many it says were lost while recording.
#[derive(Clone, Copy, Default)]
pub(crate) struct SampleCounts {
    pub kept: u64,
    pub lost: u64,
}

impl Input {
    /// The content from its start, after any decompression.
    pub fn bytes(&self) -> impl BufRead + Seek + use<> {
        BufReader::with_capacity(1 << 18, FileCursor::new(Arc::clone(&self.file)))
    }

    /// A handle to the same content. Its position is unspecified.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Starts a pass over the events. A file that has only one clock takes the others from `clocks`.
    pub fn reader(
        &self,
        symbol_options: &SymbolOptions,
        clocks: Option<Clocks>,
    ) -> Result<Box<dyn Reader>> {
        let bytes = || Ok(Box::new(self.bytes()) as Box<dyn BufRead>);
        let text = || {
            Ok(Box::new(BufReader::with_capacity(1 << 16, decoded(self.bytes())))
                as Box<dyn BufRead>)
        };
        let open = || -> Result<Box<dyn Reader>> {
            Ok(match self.format {
                InputFormat::PerfData => self.perf_data().open(symbol_options, clocks)?,
                InputFormat::Studio => studio::open(&bytes)?,
                InputFormat::Pprof => pprof::open(&bytes)?,
                InputFormat::Perfetto => self.perfetto_reader()?,
                InputFormat::Firefox => firefox::open(&text)?,
                InputFormat::Xctrace => apple::xctrace::open(&text)?,
                InputFormat::Instruments => apple::deep_copy::open(&text)?,
                InputFormat::Sample => apple::sample::open(&text)?,
                InputFormat::StackList => stack_list::open(&text)?,
                InputFormat::Script => script::open(&text)?,
                InputFormat::Folded => folded::open(&text)?,
            })
        };
        open().with_context(|| cannot_read(&self.name))
    }

    fn perf_data(&self) -> PerfData<'_> {
        let InputOptions { maps_binaries, ref diagnostics, .. } = self.options;
        PerfData { name: &self.name, file: &self.file, maps_binaries, diagnostics }
    }

    fn perfetto_reader(&self) -> Result<Box<dyn Reader>> {
        let mut reader = PerfettoReader::open(self.bytes())?;
        if let Some(app) = &self.app {
            reader.count_losses_of(|process| app.owns(process));
            reader.set_package(&app.package);
        }
        self.findings.skipped.get_or_init(|| reader.skipped());
        Ok(Box::new(reader))
    }

    /// Whether it knows only one clock, and so needs another file's clocks to be merged with it.
    pub(crate) fn lacks_clocks(&self) -> bool {
        self.format == InputFormat::PerfData
            && self.perf_data().dialect().is_some_and(|it| it != Dialect::Ringtap)
    }

    /// Copies every packet of a Perfetto trace. Returns whether the trace was truncated.
    pub fn copy_packets(&self, out: impl Write) -> Result<bool> {
        perfetto::copy_trace(self.bytes(), BufWriter::new(out))
            .with_context(|| format!("cannot copy {}", self.name.display()))
    }

    /// Copies those packets of a Perfetto trace that [`Self::reader`] does not turn into events.
    pub(crate) fn copy_all_but_samples(&self, out: impl Write) -> Result<bool> {
        perfetto::copy_all_but_samples(self.bytes(), out)
            .with_context(|| format!("cannot copy {}", self.name.display()))
    }

    /// Stores the totals of a pass that has reached the end.
    pub(crate) fn set_counts(&self, counts: SampleCounts) {
        self.findings.counts.get_or_init(|| counts);
    }

    /// Sends a note only once, however often the input is read.
    pub(crate) fn note(&self, note: &str) {
        if self.options.diagnostics.is_first(note) {
            self.options.diagnostics.note(note);
        }
    }

    /// Warns only once, however often the input is read.
    pub(crate) fn warn_of_truncation(&self) {
        self.findings.truncation_warning.get_or_init(|| {
            let name = self.name.display();
            self.options
                .diagnostics
                .warn(format_args!("{name} is cut short, and only its whole part is used"));
        });
    }
}

/// One line about the samples that were lost while recording, if there are any. It covers only the
/// `inputs` that have been read to their end.
pub fn loss_warning(inputs: &[Input]) -> Option<String> {
    let (mut lost, mut all) = (0_u64, 0_u64);
    for counts in inputs.iter().filter_map(|it| it.findings.counts.get()) {
        lost = lost.saturating_add(counts.lost);
        all = all.saturating_add(counts.kept).saturating_add(counts.lost);
    }
    if lost == 0 {
        return None;
    }
    let (samples, share) = (counted(lost, "sample", "samples"), percent(lost, all));
    let mut warning =
        format!("{} lacks {samples} ({share}), lost while recording", merged_name(inputs));
    let skipped = inputs.iter().filter_map(|it| it.findings.skipped.get()).flatten();
    if let Some(Skipped { process, samples, .. }) = skipped.max_by_key(|it| it.samples) {
        warning += &format!(
            "; traced_perf skipped {samples} of process {} ({})",
            process.pid, process.name
        );
    }
    Some(warning)
}

/// What messages call all of `inputs` together.
pub fn merged_name(inputs: &[Input]) -> std::path::Display<'_> {
    if let [only] = inputs { &only.name } else { Path::new("the merged profile") }.display()
}

/// What messages call an argument that names an input.
pub fn display_name(argument: &Path) -> &Path {
    if argument == Path::new("-") { Path::new("standard input") } else { argument }
}
