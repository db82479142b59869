//! Turning what a job has left on the phone into the user's files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use ringtap_android::{Error, Job, Link, Route, files};
use ringtap_unwinder::Naming;
use serde_json::Value;

use crate::convert::Conversion;
use crate::input::Input;
use crate::options::Arguments;
use crate::output::{
    Destination, Format, Presentation, StagedFile, SymbolExport, Written, statistics,
};
use crate::terminal::{self, counted};

/// The outputs. They are opened before the recording, so that none is refused after it.
pub struct Delivery {
    outputs: Vec<(Destination, StagedFile)>,
    stats: Option<StagedFile>,
    export: Option<SymbolExport>,
    presentation: Presentation,
    naming: Naming,
}

/// The file of our own recorder's that a format is best made from.
fn source_of(format: Format) -> &'static str {
    if format == Format::PerfData { files::PERF_DATA } else { files::TRACE }
}

fn profile(directory: &Path, format: Format) -> Option<PathBuf> {
    let names =
        [source_of(format), files::TRACE, files::PERF_DATA, files::TRACED_PERF, files::SIMPLEPERF];
    let paths = names
        .into_iter()
        .flat_map(|name| [directory.join(name), directory.join(format!("{name}.partial"))]);
    paths.into_iter().find(|path| path.metadata().is_ok_and(|it| it.len() > 0))
}

impl Delivery {
    pub fn open(arguments: &Arguments) -> Result<Self> {
        let outputs = arguments
            .destinations()?
            .into_iter()
            .map(|it| StagedFile::create(&it.path).map(|file| (it, file)));
        Ok(Self {
            outputs: outputs.collect::<Result<_, _>>()?,
            stats: arguments.stats.as_deref().map(StagedFile::create).transpose()?,
            export: arguments.symbols.export()?,
            presentation: arguments.presentation,
            naming: arguments.symbols.naming()?,
        })
    }

    /// What our own recorder must write.
    pub fn sources(&self) -> Vec<&'static str> {
        let is_needed = |name: &&str| self.outputs.iter().any(|it| source_of(it.0.format) == *name);
        [files::TRACE, files::PERF_DATA].into_iter().filter(is_needed).collect()
    }

    /// The job is removed only once every file is complete. `ending` is its route and its recorder's
    /// exit status, unless it is being resumed.
    pub fn deliver(self, link: &Link, job: Job, ending: Option<(Route, i32)>) -> Result<()> {
        let scratch =
            tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        let directory = job.pull(scratch.path())?;
        let Some(any) = profile(&directory, Format::Perfetto) else {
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
        let has_trace = self.outputs.iter().any(|it| it.0.format == Format::Perfetto);
        if directory.join(files::SYSTEM_TRACE).exists() && !has_trace {
            bail!(
                "the recording on the phone has a system trace, which only a trace can hold; add -o NAME.pftrace"
            );
        }
        let only = if any.ends_with(files::TRACED_PERF) { job.app()? } else { None };
        let written = self.write(link, &directory, only, ending.map(|it| it.0));
        written.context("the recording stays on the phone for `ringtap android --resume`")?;
        job.remove()?;
        match ending {
            Some((_, status @ 1..)) => bail!(
                "the phone's recorder ended with status {status}, so the profile may be short; see its messages above"
            ),
            _ => Ok(()),
        }
    }

    fn write(
        mut self,
        link: &Link,
        directory: &Path,
        only: Option<ringtap_android::App>,
        route: Option<Route>,
    ) -> Result<()> {
        let (link, read_here) = (link.clone(), Arc::clone(&self.naming.read));
        self.naming.read = Arc::new(move |path: &Path| match path.extension() {
            // The jitdumps and marker files that simpleperf's recording names are still on the phone.
            Some(it) if it == "dump" || it == "txt" => {
                link.read(&path.to_string_lossy()).map(Into::into).into_iter().collect()
            }
            _ => read_here(path),
        });
        let conversion =
            Conversion { presentation: self.presentation, only, ..Conversion::new(self.naming) };
        let own_summary = std::fs::read(directory.join(files::STATS)).ok();
        let summary = own_summary
            .and_then(|it| serde_json::from_slice::<Value>(&it).ok())
            .filter(Value::is_object);
        // The outputs that are made of the same files share a pass over them.
        let sources = |format: Format| {
            let system = Some(directory.join(files::SYSTEM_TRACE));
            (
                profile(directory, format),
                system.filter(|it| format == Format::Perfetto && it.exists()),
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
            let system = system.and_then(|it| Input::open(&it).inspect_err(lacks).ok());
            inputs = recording
                .iter()
                .map(|it| Input::open(it))
                .chain(system.map(Ok))
                .collect::<Result<_>>()?;
            conversion.write_all(&inputs, &targets, None)?;
        }
        let mut summary = summary.map_or_else(|| summarize(&conversion, &inputs[..1]), Ok)?;
        let (mut written, samples) = (Vec::new(), summary["samples"].as_u64().unwrap_or(0));
        for (destination, mut file) in self.outputs {
            file.commit(None)?;
            written.push(Written { destination, samples });
        }
        written.iter().for_each(Written::announce);
        self.export.map_or(Ok(()), |export| conversion.export(&inputs, export))?;
        if let Some(file) = self.stats {
            summary["route"] = route.map(Route::name).into();
            statistics::write(file, summary, &written)?;
        }
        Ok(())
    }
}

/// For a recorder that has left no summary of its own.
fn summarize(conversion: &Conversion, inputs: &[Input]) -> Result<Value> {
    let mut stats = ringtap_proto::Stats::default();
    conversion.each_event(inputs, |event| stats.add(event))?;
    terminal::say(format_args!(
        "{} from {}; {} lost",
        counted(stats.samples, "sample", "samples"),
        counted(stats.processes, "process", "processes"),
        stats.lost()
    ));
    Ok(statistics::json(&stats))
}
