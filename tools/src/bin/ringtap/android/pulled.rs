//! What a job has left on the phone, copied to the desktop and summarized.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use ringtap_android::{App, Job, files};
use ringtap_profile::Conversion;
use ringtap_profile::input::Input;
use ringtap_proto::{ArtPart, Event, Frame, Stats};
use ringtap_unwinder::SymbolOptions;
use tempfile::TempDir;

use super::stacks::StackRewriter;
use crate::args::input_options;
use crate::terminal;

/// A copy of a job's directory.
pub struct PulledJob {
    pub directory: PathBuf,
    /// The app that was recorded.
    pub app: Option<App>,
    /// `None` if the recorder has left no profile.
    pub summary: Option<ProfileSummary>,
    /// The profile that was summarized, which stays open for the outputs.
    input: Option<Input>,
    /// `None` once it is known that no stack needs it, so that a trace can be copied undecoded.
    rewriter: Option<Rc<StackRewriter>>,
    /// It is dropped last, because Windows cannot delete a file that is open.
    _temporary_directory: TempDir,
}

/// What a profile holds.
#[derive(Default)]
pub struct ProfileSummary {
    pub stats: Stats,
    /// The pids of the app's main process: several, if it was restarted.
    pub main_processes: BTreeSet<u32>,
    /// The pids of the processes that have samples.
    pub sampled: BTreeSet<u32>,
    /// Native frames in user mode.
    pub native_frames: FrameCounts,
    pub java_frames: FrameCounts,
}

/// How many frames there are, and how many of them have names.
#[derive(Default)]
pub struct FrameCounts {
    pub named: u64,
    pub all: u64,
}

impl PulledJob {
    pub fn new(job: &Job, symbol_options: &SymbolOptions) -> Result<Self> {
        let scratch =
            tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        let directory = job.pull(scratch.path())?;
        let rewriter = StackRewriter::new(directory.join(files::SIMPLEPERF).exists());
        let mut pulled = Self {
            directory,
            app: job.app()?,
            summary: None,
            input: None,
            rewriter: Some(Rc::new(rewriter)),
            _temporary_directory: scratch,
        };
        let Some(profile) = pulled.profile(files::TRACE) else { return Ok(pulled) };
        pulled.summarize(&profile, symbol_options).with_context(|| {
            let directory = job.directory();
            format!("the recording stays on the phone, and hides older ones from --resume until {directory} is deleted")
        })?;
        Ok(pulled)
    }

    fn summarize(&mut self, profile: &Path, symbol_options: &SymbolOptions) -> Result<()> {
        let input = self.open(profile)?;
        let mut summary = ProfileSummary::default();
        let header = self
            .conversion(symbol_options.clone())
            .for_each_event(std::slice::from_ref(&input), |event| {
                summary.add(event, self.app.as_ref())
            })?;
        // A trace has no event type if traced_perf could not open its event.
        self.summary = (!header.events.is_empty()).then_some(summary);
        self.input = Some(input);
        self.rewriter.take_if(|it| !it.has_rewritten());
        Ok(())
    }

    /// The `preferred` one of the job's files, or else any profile.
    pub fn profile(&self, preferred: &str) -> Option<PathBuf> {
        let names =
            [preferred, files::TRACE, files::PERF_DATA, files::TRACED_PERF, files::SIMPLEPERF];
        let names = names.into_iter().flat_map(|name| [name.to_owned(), format!("{name}.partial")]);
        names.map(|name| self.directory.join(name)).find(|path| has_content(path))
    }

    /// The app, if other processes must be filtered out. Only traced_perf records those too.
    fn app_to_keep(&self) -> Option<App> {
        self.app.clone().filter(|_| has_content(&self.directory.join(files::TRACED_PERF)))
    }

    /// Opens one of the job's profiles, unless it is open already.
    pub fn open(&self, profile: &Path) -> Result<Input> {
        if let Some(input) = &self.input
            && input.name == profile
        {
            return Ok(input.clone());
        }
        let mut input = input_options().open_recording(profile)?;
        input.app = self.app_to_keep();
        Ok(input)
    }

    /// A conversion that keeps only the app, and rewrites the stacks that need it.
    pub fn conversion(&self, symbol_options: SymbolOptions) -> Conversion {
        let rewrite =
            self.rewriter.clone().map(|it| Box::new(move |stack: &_| it.rewrite(stack)) as _);
        let mut conversion = Conversion::new(symbol_options, terminal::diagnostics().clone());
        conversion.app = self.app_to_keep();
        conversion.rewrite = rewrite;
        conversion
    }

    /// The app, if the profile lacks its main process.
    pub fn missed_app(&self) -> Option<&App> {
        let summary = self.summary.as_ref()?;
        self.app.as_ref().filter(|_| summary.main_processes.is_empty())
    }
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.len() > 0)
}

impl ProfileSummary {
    fn add(&mut self, event: &Event, app: Option<&App>) {
        self.stats.add(event);
        let process = match event {
            Event::Sample(sample) => {
                let stack = &sample.stack;
                stack.frames.iter().skip(stack.kernel_frames).for_each(|it| self.add_frame(it));
                self.sampled.insert(sample.thread.process.pid);
                &sample.thread.process
            }
            Event::Thread { thread, .. } => &thread.process,
            _ => return,
        };
        if app.is_some_and(|app| app.is_main(process)) {
            self.main_processes.insert(process.pid);
        }
    }

    fn add_frame(&mut self, frame: &Frame) {
        let counts = match frame.mapping.as_ref().and_then(|it| it.image.art_part()) {
            Some(ArtPart::Dex | ArtPart::Jit | ArtPart::Oat) => &mut self.java_frames,
            Some(ArtPart::Runtime) | None => &mut self.native_frames,
        };
        counts.all += 1;
        counts.named += u64::from(frame.is_named());
    }
}
