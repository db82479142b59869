//! What a job has left on the phone, copied to the desktop and looked through.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result};
use ringtap_android::{App, Job, files};
use ringtap_profile::Conversion;
use ringtap_profile::input::Input;
use ringtap_proto::{ArtPart, Event, Frame, Stats};
use ringtap_unwinder::Naming;
use tempfile::TempDir;

use super::stacks::StackRewriter;
use crate::args::input_options;
use crate::terminal;

pub struct Pulled {
    _scratch: TempDir,
    pub directory: PathBuf,
    /// The app that it is of.
    pub app: Option<App>,
    /// `None` if the recorder has left no profile.
    pub survey: Option<Survey>,
    /// `None` once it is known that no stack needs it, so that a trace can be copied unread.
    rewriter: Option<Rc<StackRewriter>>,
}

/// What a profile holds.
#[derive(Default)]
pub struct Survey {
    pub stats: Stats,
    /// The pids of the app's main process: several, if it was restarted.
    pub main_processes: BTreeSet<u32>,
    /// Of the processes that have samples.
    pub sampled: BTreeSet<u32>,
    /// In user mode.
    pub native_frames: Named,
    pub java_frames: Named,
}

/// How many of so many frames have names.
#[derive(Default)]
pub struct Named {
    pub named: u64,
    pub all: u64,
}

impl Pulled {
    pub fn new(job: &Job, naming: &Naming) -> Result<Self> {
        let scratch =
            tempfile::tempdir().context("cannot make a temporary directory; set TMPDIR")?;
        let directory = job.pull(scratch.path())?;
        let rewriter =
            Some(Rc::new(StackRewriter::new(directory.join(files::SIMPLEPERF).exists())));
        let mut pulled =
            Self { _scratch: scratch, directory, app: job.app()?, survey: None, rewriter };
        let Some(profile) = pulled.profile(files::TRACE) else { return Ok(pulled) };
        pulled.survey = pulled.look_through(&profile, naming).with_context(|| {
            let directory = job.directory();
            format!("the recording stays on the phone, and hides older ones from --resume until {directory} is deleted")
        })?;
        pulled.rewriter.take_if(|it| !it.has_rewritten());
        Ok(pulled)
    }

    /// `None` for a trace in which traced_perf could not open its event.
    fn look_through(&self, profile: &Path, naming: &Naming) -> Result<Option<Survey>> {
        let (input, mut survey) = (self.open(profile)?, Survey::default());
        if input.reader(naming, None)?.header().events.is_empty() {
            return Ok(None);
        }
        let conversion = self.conversion(naming.clone());
        conversion.for_each_event(&[input], |event| survey.add(event, self.app.as_ref()))?;
        Ok(Some(survey))
    }

    /// The `preferred` one of the job's files, or else any profile.
    pub fn profile(&self, preferred: &str) -> Option<PathBuf> {
        let names =
            [preferred, files::TRACE, files::PERF_DATA, files::TRACED_PERF, files::SIMPLEPERF];
        let names = names.into_iter().flat_map(|name| [name.to_owned(), format!("{name}.partial")]);
        names.map(|name| self.directory.join(name)).find(|path| has_content(path))
    }

    /// The app to narrow the profile to. Only traced_perf records other processes too.
    fn narrowing(&self) -> Option<App> {
        self.app.clone().filter(|_| has_content(&self.directory.join(files::TRACED_PERF)))
    }

    pub fn open(&self, profile: &Path) -> Result<Input> {
        let mut input = input_options().open_recording(profile)?;
        input.app = self.narrowing();
        Ok(input)
    }

    pub fn conversion(&self, naming: Naming) -> Conversion {
        let rewrite =
            self.rewriter.clone().map(|it| Box::new(move |stack: &_| it.rewrite(stack)) as _);
        let mut conversion = Conversion::new(naming, terminal::diagnostics().clone());
        conversion.app = self.narrowing();
        conversion.rewrite = rewrite;
        conversion
    }

    /// The app, if the profile lacks its main process.
    pub fn missed_app(&self) -> Option<&App> {
        self.app
            .as_ref()
            .filter(|_| self.survey.as_ref().is_some_and(|it| it.main_processes.is_empty()))
    }
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.len() > 0)
}

impl Survey {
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
        let tally = match frame.mapping.as_ref().and_then(|it| it.image.art_part()) {
            Some(ArtPart::Dex | ArtPart::Jit | ArtPart::Oat) => &mut self.java_frames,
            Some(ArtPart::Runtime) | None => &mut self.native_frames,
        };
        tally.all += 1;
        tally.named += u64::from(frame.is_named());
    }
}
