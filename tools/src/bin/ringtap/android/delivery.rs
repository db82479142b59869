//! Turning what a job has left on the phone into the user's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use ringtap_android::{Error, Job, Link, Route, files};
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, SymbolExport, WrittenFile};
use ringtap_proto::Stats;
use ringtap_proto::folded::Weight;
use ringtap_unwinder::Naming;
use serde_json::Value;

use super::pulled::Pulled;
use crate::args::input_options;
use crate::record_args::RecordArgs;
use crate::{statistics, terminal};

/// The outputs. They are opened before the recording, so that none is refused after it.
pub struct Delivery {
    outputs: Vec<(Destination, AtomicFile)>,
    stats: Option<AtomicFile>,
    export: Option<SymbolExport>,
    weight: Weight,
    pub naming: Naming,
}

/// The file of our own recorder's that a format is best made from.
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
            weight: arguments.weight.weight(),
            naming: arguments.symbols.naming()?,
        })
    }

    /// The jitdumps and marker files that simpleperf's recording names are still on the phone.
    pub fn read_through(&mut self, link: &Link) {
        let (link, read_here) = (link.clone(), Arc::clone(&self.naming.read));
        let fetched = Mutex::new(BTreeMap::<PathBuf, _>::new());
        self.naming.read = Arc::new(move |path: &Path| match (path.extension(), fetched.lock()) {
            (Some(it), Ok(mut fetched)) if it == "dump" || it == "txt" => {
                let fetch =
                    || link.fetch(&path.to_string_lossy()).inspect_err(|it| terminal::warn(it));
                let content =
                    fetched.entry(path.to_owned()).or_insert_with(|| fetch().map(Into::into).ok());
                content.iter().cloned().collect()
            }
            _ => read_here(path),
        });
    }

    /// What our own recorder must write.
    pub fn sources(&self) -> Vec<&'static str> {
        let is_needed = |name: &&str| self.outputs.iter().any(|it| source_of(it.0.format) == *name);
        [files::TRACE, files::PERF_DATA].into_iter().filter(is_needed).collect()
    }

    /// The job is removed only once every file is complete. `ending` is its route and its recorder's
    /// exit status, unless it is being resumed.
    pub fn deliver(self, job: Job, pulled: &Pulled, ending: Option<(Route, i32)>) -> Result<()> {
        let Some((survey, any)) = pulled.survey.as_ref().zip(pulled.profile(files::TRACE)) else {
            job.remove()?;
            return Err(ending
                .map_or(Error::NothingToResume, |it| Error::RecorderFailed(it.1))
                .into());
        };
        if any.extension().is_some_and(|it| it == "partial") {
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
        // With nothing of the app in it, it is not worth the user's earlier file.
        if pulled.missed_app().is_none() || survey.stats.samples > 0 {
            self.write(pulled, &survey.stats, ending.map(|it| it.0))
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

    fn write(self, pulled: &Pulled, stats: &Stats, route: Option<Route>) -> Result<()> {
        let directory = &pulled.directory;
        let mut conversion = pulled.conversion(self.naming);
        conversion.weight = self.weight;
        let own_summary = std::fs::read(directory.join(files::STATS)).ok();
        let summary = own_summary
            .and_then(|it| serde_json::from_slice::<Value>(&it).ok())
            .filter(Value::is_object);
        // The outputs that are made of the same files share a pass over them.
        let sources = |format: OutputFormat| {
            let system = Some(directory.join(files::SYSTEM_TRACE));
            (
                pulled.profile(source_of(format)),
                system.filter(|it| format == OutputFormat::Perfetto && it.exists()),
            )
        };
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (destination, file) in &self.outputs {
            groups.entry(sources(destination.format)).or_default().push((destination.format, file));
        }
        let mut inputs = Vec::new();
        for ((recording, system), targets) in groups {
            let lacks = |error: &anyhow::Error| {
                terminal::warn(format_args!("the system trace is missing: {error:#}"))
            };
            let system =
                system.and_then(|it| input_options().open_recording(&it).inspect_err(lacks).ok());
            inputs = recording
                .iter()
                .map(|it| pulled.open(it))
                .chain(system.map(Ok))
                .collect::<Result<_>>()?;
            conversion.write_all(&inputs, &targets, None)?;
        }
        // Our own recorder has given its summary, unless the connection was lost.
        if summary.is_none() || route.is_none() {
            summarize(stats);
        }
        let mut summary = summary.unwrap_or_else(|| statistics::json(stats));
        let (mut written, samples) = (Vec::new(), summary["samples"].as_u64().unwrap_or(0));
        for (destination, mut file) in self.outputs {
            file.commit(None)?;
            written.push(WrittenFile::new(destination, samples));
        }
        written.iter().for_each(|it| it.announce(terminal::diagnostics()));
        if let Some(mut export) = self.export {
            conversion.for_each_event(&inputs, |event| export.add(event))?;
            export.write(terminal::diagnostics())?;
        }
        if let Some(file) = self.stats {
            summary["route"] = route.map(Route::name).into();
            statistics::write(file, summary, &written)?;
        }
        Ok(())
    }
}

fn summarize(stats: &Stats) {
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
