//! Seeing one recording through, from the desktop's side.

use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::script::{self, SYSTEM_CONFIG, TRACED_PERF_CONFIG};
use crate::{App, Error, Flag, Job, Phone, Route};

const TICK: Duration = Duration::from_millis(200);

/// The first words of the lines that a recorder sends to the desktop.
pub mod messages {
    /// Sampling has begun.
    pub const READY: &str = "ready";
    /// With the seconds, the samples and the lost samples so far.
    pub const PROGRESS: &str = "progress";
    /// With the recorder's exit status. The files are complete.
    pub(crate) const ENDED: &str = "ended";
}

/// A configuration for `perfetto`.
pub struct SystemTrace {
    /// Its bytes.
    pub config: Vec<u8>,
    /// Whether they are text.
    pub is_text: bool,
}

/// What to record on a phone.
pub struct Request {
    /// Without one, [`Self::flags`] say what.
    pub app: Option<App>,
    /// Whether to restart the app, and with which activity if not the launcher's.
    pub launch: Option<Option<String>>,
    /// For the restarted app.
    pub environment: Vec<(String, String)>,
    /// It counts from when the app runs.
    pub duration: Duration,
    /// In the user's order.
    pub flags: Vec<Flag>,
    /// Which of the [`files`](crate::files) our own recorder is to write.
    pub files: Vec<&'static str>,
    /// To run alongside.
    pub system_trace: Option<SystemTrace>,
    /// ringtap for the phone, if the route needs it.
    pub binary: Option<PathBuf>,
}

/// What the user may want to know meanwhile.
pub enum Progress {
    /// The binary had to be pushed.
    Pushed,
    /// The app is not running yet.
    Waiting,
    /// Sampling has begun.
    Recording,
    /// How far it has come. Only our own recorder counts samples, and lost ones.
    Reached(Duration, Option<(u64, u64)>),
    /// A line from the phone.
    Said(String),
}

/// What comes from the job's script.
#[derive(Debug, PartialEq, Eq)]
enum Line {
    Ready,
    Progress { seconds: u64, samples: u64, lost: u64 },
    Ended(i32),
    Unknown,
    Said(String),
}

impl Line {
    fn of_message(line: String) -> Self {
        let mut words = line.split(' ');
        let first = words.next().unwrap_or_default();
        let numbers: Vec<u64> = words.map_while(|it| it.parse().ok()).collect();
        match (first, &numbers[..]) {
            (messages::READY, _) => Self::Ready,
            (messages::PROGRESS, &[seconds, samples, lost]) => {
                Self::Progress { seconds, samples, lost }
            }
            (messages::ENDED, &[status]) => Self::Ended(status as i32),
            _ => Self::Unknown,
        }
    }
}

fn forward(
    stream: Option<impl Read + Send + 'static>,
    kind: fn(String) -> Line,
    lines: Sender<Line>,
) {
    std::thread::spawn(move || {
        for line in
            stream.into_iter().flat_map(|it| BufReader::new(it).split(b'\n')).map_while(Result::ok)
        {
            let _ = lines.send(kind(String::from_utf8_lossy(&line).trim_end().to_owned()));
        }
    });
}

impl Phone {
    /// Records until the time is up or `stop` is set. Gives the job, and the recorder's exit status.
    pub fn record(
        &self,
        route: Route,
        request: &Request,
        stop: &AtomicBool,
        mut tell: impl FnMut(Progress),
    ) -> Result<(Job, i32), Error> {
        let component = request.app.as_ref().zip(request.launch.as_ref());
        let component = component
            .map(|(app, activity)| app.component(&self.link, activity.as_deref()))
            .transpose()?;
        self.check_room()?;
        if request.binary.as_ref().map_or(Ok(false), |binary| self.install(binary))? {
            tell(Progress::Pushed);
        }
        let mut job = Job::create(&self.link, request.app.as_ref())?;
        let ran = self.prepare(&mut job, route, request, stop, &mut tell);
        match ran
            .and_then(|()| self.run(&job, route, request, component.as_deref(), stop, &mut tell))
        {
            Ok(status) => Ok((job, status)),
            Err(Error::LeftBehind | Error::Disconnected(_)) => Err(Error::LeftBehind),
            Err(error) => job.remove().and(Err(error)),
        }
    }

    fn prepare(
        &self,
        job: &mut Job,
        route: Route,
        request: &Request,
        stop: &AtomicBool,
        tell: &mut impl FnMut(Progress),
    ) -> Result<(), Error> {
        job.write("script", script::script(self, job, route, request).as_bytes())?;
        request
            .system_trace
            .iter()
            .try_for_each(|trace| job.write(SYSTEM_CONFIG, &trace.config))?;
        if route != Route::Root && request.flags.iter().any(|flag| flag.name == "--tune") {
            job.change("set the properties for --tune", self.tuning()?)?;
        }
        if let Some(app) = &request.app {
            if route == Route::TracedPerf {
                job.write(TRACED_PERF_CONFIG, script::traced_perf_config(app, request).as_bytes())?;
            }
            if !request.environment.is_empty() {
                let cause = "Android refused the setting; use root or a userdebug phone";
                for change in self.environment(app, &request.environment)? {
                    job.change("", change).map_err(|error| match error {
                        Error::Failed { .. } => {
                            Error::Environment { package: app.package.clone(), cause }
                        }
                        other => other,
                    })?;
                }
            }
            if request.launch.is_some() {
                app.stop(&self.link)?;
            } else if !app.is_running(&self.link)? {
                tell(Progress::Waiting);
                // While simpleperf waits for an app, nothing can stop it.
                while route == Route::Simpleperf
                    && !stop.load(Ordering::Relaxed)
                    && !app.is_running(&self.link)?
                {
                    std::thread::sleep(TICK);
                }
            }
        }
        if stop.load(Ordering::Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    fn run(
        &self,
        job: &Job,
        route: Route,
        request: &Request,
        component: Option<&str>,
        stop: &AtomicBool,
        tell: &mut impl FnMut(Progress),
    ) -> Result<i32, Error> {
        let mut shell = self.link.shell(&format!("exec sh {}/script", job.directory()));
        let mut shell = shell.stdin(Stdio::piped()).spawn().map_err(Error::NoAdb)?;
        let (sender, lines) = mpsc::channel();
        forward(shell.stdout.take(), Line::of_message, sender.clone());
        forward(shell.stderr.take(), Line::Said, sender);
        let (mut is_ready, mut start, mut status) = (false, None, Err(Error::LeftBehind));
        loop {
            match lines.recv_timeout(TICK) {
                Ok(Line::Said(line)) => tell(Progress::Said(line)),
                Ok(Line::Ready) => {
                    is_ready = true;
                    tell(Progress::Recording);
                    if let Some((app, component)) = request.app.as_ref().zip(component)
                        && let Err(error) = app.start(&self.link, component)
                    {
                        status = Err(error);
                        break;
                    }
                }
                Ok(Line::Progress { seconds, samples, lost }) => {
                    tell(Progress::Reached(Duration::from_secs(seconds), Some((samples, lost))))
                }
                Ok(Line::Ended(code)) => status = Ok(code),
                Ok(Line::Unknown) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            // The system's recorders say nothing, and traced_perf cannot count from the app's start.
            let needs_timing = is_ready && !route.is_ours() && shell.stdin.is_some();
            if let Some(app) = request.app.as_ref().filter(|_| needs_timing) {
                start = start
                    .or_else(|| app.is_running(&self.link).is_ok_and(|it| it).then(Instant::now));
                start.iter().for_each(|start| tell(Progress::Reached(start.elapsed(), None)));
            }
            let is_over = route == Route::TracedPerf
                && start.is_some_and(|it| it.elapsed() >= request.duration);
            if is_over || status.is_ok() || stop.load(Ordering::Relaxed) {
                shell.stdin = None;
            }
        }
        if route == Route::Simpleperf && status.is_err() {
            let _ = shell.kill(); // it may wait for the app for ever
        }
        let _ = shell.wait(); // which first closes its input
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_counts_only_with_all_its_numbers() {
        let cases = [
            ("ready", Line::Ready),
            ("progress 3 900 1", Line::Progress { seconds: 3, samples: 900, lost: 1 }),
            ("ended 130", Line::Ended(130)),
            ("progress 3 9", Line::Unknown),
            ("ended", Line::Unknown),
            ("", Line::Unknown),
        ];
        for (text, expected) in cases {
            assert_eq!(Line::of_message(text.to_owned()), expected, "{text}");
        }
    }
}
