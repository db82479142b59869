//! Turning what a job has left on the phone into the user's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use ringtap_android::{Error, Job, Link, Route, files};
use ringtap_profile::Conversion;
use ringtap_profile::input::Input;
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, SymbolExport, WrittenFile};
use ringtap_profile::page::PageOptions;
use ringtap_proto::Stats;
use ringtap_unwinder::SymbolOptions;
use serde_json::Value;

use super::pulled::PulledJob;
use crate::args::{FormatArgs, input_options};
use crate::record_args::RecordArgs;
use crate::{statistics, terminal};

/// The user's outputs. They are created before the recording, so that a bad name fails early.
pub struct Delivery {
    outputs: Vec<(Destination, AtomicFile)>,
    stats: Option<AtomicFile>,
    export: Option<SymbolExport>,
    formats: FormatArgs,
    page: PageOptions,
    pub symbol_options: SymbolOptions,
}

/// Which of our own recorder's files an output of `format` is best made from.
fn source_of(format: OutputFormat) -> &'static str {
    if format == OutputFormat::PerfData { files::PERF_DATA } else { files::TRACE }
}

impl Delivery {
    pub fn open(arguments: &RecordArgs) -> Result<Self> {
        let outputs = arguments
            .destinations()?
            .into_iter()
            .map(|it| AtomicFile::create(&it.path).map(|file| (it, file)));
        Ok(Self {
            outputs: outputs.collect::<Result<_, _>>()?,
            stats: arguments.stats.as_deref().map(AtomicFile::create).transpose()?,
            export: arguments.symbols.export()?,
            formats: arguments.formats,
            page: arguments.symbols.page_options()?,
            symbol_options: arguments.symbols.symbol_options()?,
        })
    }

    /// Fetches jitdumps and marker files on demand. simpleperf's recording only names them, and
    /// they are still on the phone.
    pub fn read_jit_files_from(&mut self, link: &Link) {
        let (link, read_here) = (link.clone(), Arc::clone(&self.symbol_options.read));
        let fetched = Mutex::new(BTreeMap::<PathBuf, _>::new());
        self.symbol_options.read =
            Arc::new(move |path: &Path| match (path.extension(), fetched.lock()) {
                (Some(it), Ok(mut fetched)) if it == "dump" || it == "txt" => {
                    let fetch =
                        || link.fetch(&path.to_string_lossy()).inspect_err(|it| terminal::warn(it));
                    let content = fetched
                        .entry(path.to_owned())
                        .or_insert_with(|| fetch().map(Into::into).ok());
                    content.iter().cloned().collect()
                }
                _ => read_here(path),
            });
    }

    /// The files that our own recorder must write for these outputs.
    pub fn sources(&self) -> Vec<&'static str> {
        let is_needed = |name: &&str| self.outputs.iter().any(|it| source_of(it.0.format) == *name);
        [files::TRACE, files::PERF_DATA].into_iter().filter(is_needed).collect()
    }

    /// Writes the outputs, and removes the job only once all are complete. `ending` is the route and
    /// the recorder's exit status, or `None` for a job that is being resumed.
    pub fn deliver(self, job: Job, pulled: &PulledJob, ending: Option<(Route, i32)>) -> Result<()> {
        let Some((summary, profile)) = pulled.summary.as_ref().zip(pulled.profile(files::TRACE))
        else {
            job.remove()?;
            return Err(ending
                .map_or(Error::NothingToResume, |it| Error::RecorderFailed(it.1))
                .into());
        };
        if profile.extension().is_some_and(|it| it == "partial") {
            terminal::warn(
                "the recording was cut off on the phone, so its last moments are missing",
            );
        }
        let has_trace = self.outputs.iter().any(|it| it.0.format == OutputFormat::Perfetto);
        if pulled.directory.join(files::SYSTEM_TRACE).exists() && !has_trace {
            bail!(
                "the recording on the phone has a system trace, which only a trace can hold; add -o NAME.pftrace"
            );
        }
        // A recording that missed the app and has no samples must not replace an earlier output.
        if pulled.missed_app().is_none() || summary.stats.samples > 0 {
            self.write(pulled, &summary.stats, ending.map(|it| it.0))
                .context("the recording stays on the phone for `ringtap android --resume`")?;
        }
        job.remove()?;
        match ending {
            Some((_, status @ 1..)) => bail!(
                "the phone's recorder ended with status {status}, so the profile may be short; see its messages above"
            ),
            _ => Ok(()),
        }
    }

    fn write(self, pulled: &PulledJob, stats: &Stats, route: Option<Route>) -> Result<()> {
        let mut conversion = pulled.conversion(self.symbol_options);
        self.formats.apply(&mut conversion);
        conversion.page = self.page;
        let inputs = convert(pulled, &conversion, &self.outputs)?;
        let summary = recorder_statistics(pulled);
        // Our own recorder has printed its summary already, unless the connection was lost.
        if summary.is_none() || route.is_none() {
            print_summary(stats);
        }
        let mut summary = summary.unwrap_or_else(|| statistics::json(stats));
        let samples = summary["samples"].as_u64().unwrap_or(0);
        let outputs = self.outputs.into_iter().map(|it| (WrittenFile::new(it.0, samples), it.1));
        let (written, mut files): (Vec<_>, Vec<_>) = outputs.unzip();
        if let Some(file) = self.stats {
            summary["route"] = route.map(Route::name).into();
            statistics::write(&file, summary, &written)?;
            files.push(file);
        }
        AtomicFile::commit_all(files, |file| file.commit(None))?;
        written.iter().for_each(|it| it.announce(terminal::diagnostics()));
        if let Some(mut export) = self.export {
            conversion.for_each_event(&inputs, |event| export.add(event))?;
            export.write(terminal::diagnostics())?;
        }
        Ok(())
    }
}

/// Writes `outputs` without committing them. Returns the inputs of the last one.
fn convert(
    pulled: &PulledJob,
    conversion: &Conversion,
    outputs: &[(Destination, AtomicFile)],
) -> Result<Vec<Input>> {
    let system_trace = Some(pulled.directory.join(files::SYSTEM_TRACE)).filter(|it| it.exists());
    // The outputs that are made from the same files share a pass over them.
    let mut passes = BTreeMap::<_, Vec<_>>::new();
    for (Destination { format, .. }, file) in outputs {
        let profile = pulled.profile(source_of(*format));
        let system_trace = system_trace.as_ref().filter(|_| *format == OutputFormat::Perfetto);
        passes.entry((profile, system_trace)).or_default().push((*format, file));
    }
    let mut inputs = Vec::new();
    for ((profile, system_trace), outputs) in passes {
        inputs.clear();
        if let Some(profile) = profile {
            inputs.push(pulled.open(&profile)?);
        }
        match system_trace.map(|it| input_options().open_recording(it)) {
            Some(Ok(trace)) => inputs.push(trace),
            Some(Err(error)) => {
                terminal::warn(format_args!("the system trace is missing: {error:#}"))
            }
            None => {}
        }
        conversion.write_all(&inputs, &outputs, None)?;
    }
    Ok(inputs)
}

/// The `--stats` that our own recorder wrote on the phone. Android's recorders write none.
fn recorder_statistics(pulled: &PulledJob) -> Option<Value> {
    let json = std::fs::read(pulled.directory.join(files::STATS)).ok()?;
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}

fn print_summary(stats: &Stats) {
    terminal::say(statistics::headline(stats, None));
    let losses = [
        (stats.ring_full, "did not fit into the recorder's rings"),
        (
            stats.shed,
            "came faster than the recorder could unwind them, or before it could read their process",
        ),
    ];
    for (count, cause) in losses.into_iter().filter(|it| it.0 > 0) {
        terminal::warn(format_args!("{} {cause}; lower -f", statistics::samples(count)));
    }
}
