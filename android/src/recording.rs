//! Drives one recording from the desktop: prepares the job, runs its script, and watches the app.

use std::io::{BufRead, BufReader, Read};
use std::process::{ChildStdin, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::environment::EnvironmentCheck;
use crate::script::{self, SYSTEM_CONFIG};
use crate::settings::PerfSettingsChange;
use crate::{App, Error, Job, Phone, Request, Route, messages, simpleperf, traced_perf};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a launched app may take to appear. Android itself gives up on a slower start.
const START_TIMEOUT: Duration = Duration::from_secs(20);

/// A status update from [`Phone::record`], to show to the user.
pub enum Progress {
    /// ringtap's binary was pushed to the phone.
    Pushed,
    /// The app is not running yet.
    Waiting,
    /// Sampling has begun.
    Recording,
    /// The time recorded so far, and the numbers of kept and lost samples. Only ringtap's own
    /// recorder reports those numbers.
    Reached(Duration, Option<(u64, u64)>),
    /// A line for the user, mostly from the phone's stderr. ringtap's own start with `ringtap: `.
    Said(String),
}

/// A line from the job's script: one of the [`messages`] from its stdout, or text from its stderr.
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

/// Starts a thread that parses each line of `stream` with `kind`, and sends it to `lines`.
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
    /// Records until the duration has passed or `stop` is set, and calls `report` with status
    /// updates. Returns the job, whose files can then be pulled, and the recorder's exit status.
    pub fn record(
        &self,
        route: Route,
        request: &Request,
        stop: &AtomicBool,
        mut report: impl FnMut(Progress),
    ) -> Result<(Job, i32), Error> {
        let component = match (&request.app, &request.launch) {
            (Some(app), Some(activity)) => Some(app.component(&self.link, activity.as_deref())?),
            _ => None,
        };
        self.check_free_space()?;
        if let Some(binary) = &request.binary
            && self.install(binary)?
        {
            report(Progress::Pushed);
        }
        let mut job = Job::create(&self.link, request.app.as_ref())?;
        let mut recording = Recording {
            phone: self,
            route,
            request,
            stop,
            report: &mut report,
            component,
            environment_check: None,
            ready: None,
            app_seen: None,
        };
        match recording.prepare(&mut job).and_then(|()| recording.run(&job)) {
            Ok(status) => Ok((job, status)),
            Err(Error::LeftBehind | Error::Disconnected(_)) => Err(Error::LeftBehind),
            Err(error) => {
                job.remove().unwrap_or_else(|it| recording.say(&format!("warning: {it}")));
                Err(error)
            }
        }
    }
}

/// The state of one call of [`Phone::record`].
struct Recording<'a> {
    phone: &'a Phone,
    route: Route,
    request: &'a Request,
    stop: &'a AtomicBool,
    report: &'a mut dyn FnMut(Progress),
    /// The activity to launch.
    component: Option<String>,
    environment_check: Option<EnvironmentCheck<'a>>,
    /// When sampling began.
    ready: Option<Instant>,
    /// When a process of the app was first seen after sampling began.
    app_seen: Option<Instant>,
}

impl<'a> Recording<'a> {
    fn say(&mut self, message: &str) {
        (self.report)(Progress::Said(format!("ringtap: {message}")));
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn prepare(&mut self, job: &mut Job) -> Result<(), Error> {
        let Self { phone, route, request, .. } = *self;
        job.write("script", script::script(phone, job, route, request).as_bytes())?;
        if let Some(trace) = &request.system_trace {
            job.write(SYSTEM_CONFIG, &trace.config)?;
        }
        if let Some(app) = &request.app {
            self.prepare_app(job, app)?;
        }
        if self.is_stopped() {
            return Err(Error::Interrupted);
        }
        if let Some(PerfSettingsChange { change, announcement }) = self.perf_settings_change()? {
            job.change("loosen the phone's perf settings", change)?;
            self.say(announcement);
        }
        Ok(())
    }

    /// The change to the phone's perf settings that the route needs, or that `--tune` asks for.
    fn perf_settings_change(&self) -> Result<Option<PerfSettingsChange>, Error> {
        let tunes = self.request.flags.iter().any(|flag| flag.name == "--tune");
        match self.route {
            Route::Root => Ok(None),
            _ if tunes => self.phone.tuning().map(Some),
            // With `--in-app`, simpleperf checks `security.perf_harden`, whatever the kernel
            // allows.
            Route::Simpleperf => self.phone.unhardening(),
            Route::RunAs if !self.phone.has_perf_hooks() => self.phone.unhardening(),
            Route::RunAs | Route::TracedPerf => Ok(None),
        }
    }

    fn prepare_app(&mut self, job: &mut Job, app: &'a App) -> Result<(), Error> {
        let Self { phone, route, request, .. } = *self;
        let link = &phone.link;
        // simpleperf cannot be stopped while it waits for an app, so it is started only if the app
        // is running or can be launched.
        let must_appear = route == Route::Simpleperf;
        if let Some(component) = self.component.as_ref().filter(|_| must_appear) {
            app.check_component(link, component)?;
        }
        if !request.environment.is_empty() {
            self.environment_check = phone.set_environment(job, app, &request.environment)?;
        }
        if self.component.is_some() {
            app.stop(link)?;
        } else if app.processes(link)?.is_empty() {
            (self.report)(Progress::Waiting);
            while must_appear && !self.is_stopped() && app.processes(link)?.is_empty() {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        if route == Route::TracedPerf {
            traced_perf::configure(job, app, request)?;
        }
        Ok(())
    }

    fn run(&mut self, job: &Job) -> Result<i32, Error> {
        let mut shell = self.phone.link.shell(&format!("exec sh {}/script", job.directory()));
        let mut shell = shell
            .stdin(Stdio::piped())
            .spawn()
            .map_err(|cause| self.phone.link.spawn_error("sh", cause))?;
        let (sender, lines) = mpsc::channel();
        forward(shell.stdout.take(), Line::of_message, sender.clone());
        forward(shell.stderr.take(), Line::Said, sender);
        let status = self.follow(&lines, &mut shell.stdin);
        let _ = shell.wait(); // which first closes its input
        let status = status?;
        if self.ready.is_some()
            && let Some(check) = self.environment_check.take()
            && let Some(warning) = check.finish()?
        {
            self.say(&format!("warning: {warning}"));
        }
        Ok(status)
    }

    /// Handles the script's output until it ends, and returns the recorder's exit status. Closing
    /// `input` asks the script to stop.
    fn follow(
        &mut self,
        lines: &Receiver<Line>,
        input: &mut Option<ChildStdin>,
    ) -> Result<i32, Error> {
        let mut status = Err(Error::LeftBehind);
        loop {
            match lines.recv_timeout(POLL_INTERVAL) {
                Ok(Line::Said(line)) => self.pass_on(line)?,
                Ok(Line::Ready) => self.begin()?,
                Ok(Line::Progress { seconds, samples, lost }) => (self.report)(Progress::Reached(
                    Duration::from_secs(seconds),
                    Some((samples, lost)),
                )),
                Ok(Line::Ended(code)) => status = Ok(code),
                Ok(Line::Unknown) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return status,
            }
            if input.is_some() && (status.is_ok() || self.is_over()?) {
                *input = None;
            }
        }
    }

    /// Shows a line of stderr to the user, and fails if it is simpleperf's refusal of the app.
    fn pass_on(&mut self, line: String) -> Result<(), Error> {
        let is_refusal = line.contains(simpleperf::NOT_PROFILEABLE);
        (self.report)(Progress::Said(line));
        match &self.request.app {
            Some(app) if is_refusal => Err(Error::NotProfileable(app.package.clone())),
            _ => Ok(()),
        }
    }

    fn begin(&mut self) -> Result<(), Error> {
        self.ready = Some(Instant::now());
        (self.report)(Progress::Recording);
        if let (Some(app), Some(component)) = (&self.request.app, &self.component) {
            app.start(&self.phone.link, component)?;
        }
        Ok(())
    }

    /// Polls the app, and returns whether the desktop must now stop the recording.
    fn is_over(&mut self) -> Result<bool, Error> {
        let Self { phone, route, request, .. } = *self;
        let Some((app, ready)) = request.app.as_ref().zip(self.ready) else {
            return Ok(self.is_stopped());
        };
        // ringtap's own recorder notices the app's start by itself, and times the recording from
        // then.
        let is_watched = !route.is_ours() || self.component.is_some();
        if is_watched && self.app_seen.is_none() && !app.processes(&phone.link)?.is_empty() {
            self.app_seen = Some(Instant::now());
        }
        if let Some(check) = &mut self.environment_check {
            check.poll()?;
        }
        let has_failed_to_start =
            self.component.is_some() && ready.elapsed() > request.duration + START_TIMEOUT;
        match self.app_seen {
            Some(start) if !route.is_ours() => {
                (self.report)(Progress::Reached(start.elapsed(), None));
                let is_due = route == Route::TracedPerf && start.elapsed() >= request.duration;
                Ok(is_due || self.is_stopped())
            }
            Some(_) => Ok(self.is_stopped()),
            None => Ok(has_failed_to_start || self.is_stopped()),
        }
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
