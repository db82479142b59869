//! Sets environment variables for an app that is being restarted (`--setenv`).
//!
//! GeckoView apps read them from a configuration file. For any other app, they go into the property
//! `wrap.PKG`, which holds a command through which zygote starts the main process.

use std::time::{Duration, Instant};

use crate::access::Access;
use crate::app::framework_error;
use crate::link::quote;
use crate::settings::Change;
use crate::{App, Error, Job, Phone};

/// The most bytes that a system property can hold (`PROP_VALUE_MAX` without the NUL).
const MAX_PROPERTY_LENGTH: usize = 91;
/// How long the variables may take to appear. Zygote's child has the app's name for a moment before
/// it runs the `wrap.PKG` command.
const WRAP_DELAY: Duration = Duration::from_secs(3);

type Variables = [(String, String)];

impl Phone {
    /// Arranges for `variables` to be set at the app's next start, and adds the undo steps to
    /// `job`.
    ///
    /// Returns the check to run once the app has started. A GeckoView app needs none, because its
    /// own code reads the variables.
    pub(crate) fn set_environment<'a>(
        &'a self,
        job: &mut Job,
        app: &'a App,
        variables: &'a Variables,
    ) -> Result<Option<EnvironmentCheck<'a>>, Error> {
        let action = format!("give {} its variables", app.package);
        if self.has_geckoview(app)? {
            for change in self.geckoview_changes(app, variables)? {
                job.change(&action, change)?;
            }
            return Ok(None);
        }
        let words: Vec<_> =
            variables.iter().map(|(key, value)| format!("{key}={}", quote(value))).collect();
        let command = words.join(" ");
        if command.len() > MAX_PROPERTY_LENGTH {
            let cause = "Android allows 91 bytes in all; give fewer variables";
            return Err(Error::Environment { package: app.package.clone(), cause });
        }
        let change = self.set_property(&format!("wrap.{}", app.package), &command)?;
        job.change(&action, change).map_err(|error| match error {
            Error::Failed { action, cause } if self.root.is_none() => Error::Failed {
                action,
                cause: format!("{cause} (--setenv cannot reach an app without root)"),
            },
            other => other,
        })?;
        let reader = match self.root {
            None if self.debuggable(app)? == Access::Allowed => app.command_prefix("run-as"),
            _ => String::new(),
        };
        Ok(Some(EnvironmentCheck { phone: self, app, variables, reader, state: State::Unseen }))
    }

    /// Whether one of the app's APKs contains GeckoView's library.
    fn has_geckoview(&self, app: &App) -> Result<bool, Error> {
        let script = format!("pm path --user {} {}", app.user(), quote(&app.package));
        let output = self.link.try_run(&script)?;
        let paths = output.stdout.lines().filter_map(|line| line.strip_prefix("package:"));
        let apks: Vec<_> = paths.map(quote).collect();
        if apks.is_empty() {
            return Err(framework_error("find the app's APK", &output));
        }
        let script = format!("grep -qF libxul.so {}", apks.join(" "));
        Ok(self.link.search("look into the app's APK", &script)?.is_some())
    }

    fn geckoview_changes(&self, app: &App, variables: &Variables) -> Result<Vec<Change>, Error> {
        let file = quote(&format!("/data/local/tmp/{}-geckoview-config.yaml", app.package));
        let lines = variables
            .iter()
            .map(|(key, value)| format!("  {key}: '{}'\n", value.replace('\'', "''")));
        let config = quote(&format!("env:\n{}", lines.collect::<String>()));
        let write = format!("printf %s {config} >{file} && chmod 644 {file}");
        let earlier = self.link.search("look for GeckoView's file", &format!("[ -e {file} ]"))?;
        // The undo step must be harmless if the change was never applied.
        let mut changes = vec![match earlier {
            Some(_) => Change {
                apply: format!("mv {file} {file}.earlier && {write}"),
                undo: vec![format!("[ ! -e {file}.earlier ] || mv {file}.earlier {file}")],
            },
            None => Change { apply: write, undo: vec![format!("rm -f {file}")] },
        }];
        // A release build of GeckoView reads the file only while it is the phone's debug app.
        if self.debuggable(app)? != Access::Allowed {
            let set = |package: &str| format!("am set-debug-app --persistent {}", quote(package));
            let output = self.link.try_run("settings get global debug_app")?;
            let undo = match output.stdout.trim() {
                "null" => "am clear-debug-app".to_owned(),
                earlier if App::is_package_name(earlier) => set(earlier),
                _ => return Err(framework_error("ask the phone for its debug app", &output)),
            };
            changes.push(Change { apply: set(&app.package), undo: vec![undo] });
        }
        Ok(changes)
    }
}

/// Checks that the variables have reached the app, since Android may ignore `wrap.PKG`.
pub struct EnvironmentCheck<'a> {
    phone: &'a Phone,
    app: &'a App,
    variables: &'a Variables,
    /// The `run-as` prefix that lets the shell read the app's `/proc/PID/environ`. It is empty with
    /// root, and for an app that is not debuggable.
    reader: String,
    state: State,
}

enum State {
    /// The main process is not running.
    Unseen,
    /// Its environment cannot be read, with this message.
    Unreadable(String),
    /// It has been running without the variables since this time.
    MissingSince(Instant),
    /// It has all of the variables.
    Arrived,
}

impl EnvironmentCheck<'_> {
    /// Reads the main process's environment again. Fails once the variables have been missing for
    /// longer than [`WRAP_DELAY`].
    pub fn poll(&mut self) -> Result<(), Error> {
        match self.state {
            State::Arrived => return Ok(()),
            State::Unreadable(_) if self.phone.root.is_none() && self.reader.is_empty() => {
                return Ok(());
            }
            _ => {}
        }
        let Some(pid) = self.app.main_process(&self.phone.link)? else {
            self.state = State::Unseen;
            return Ok(());
        };
        let script = format!("{} cat /proc/{pid}/environ", self.reader);
        let output = self.phone.link.try_run(&self.phone.as_root_if_possible(&script))?;
        let has = |(key, value): &(String, String)| {
            output.stdout.split('\0').any(|entry| entry.split_once('=') == Some((key, value)))
        };
        self.state = match self.state {
            _ if !output.is_ok() => State::Unreadable(output.message()),
            _ if self.variables.iter().all(has) => State::Arrived,
            State::MissingSince(time) if time.elapsed() > WRAP_DELAY => return Err(self.ignored()),
            State::MissingSince(time) => State::MissingSince(time),
            _ => State::MissingSince(Instant::now()),
        };
        Ok(())
    }

    /// Makes the last check, at the end of the recording. Returns a warning if the environment
    /// could not be read.
    pub fn finish(mut self) -> Result<Option<String>, Error> {
        self.poll()?;
        let cause = match &self.state {
            State::Arrived => return Ok(None),
            State::MissingSince(_) => return Err(self.ignored()),
            State::Unreadable(words) => words,
            State::Unseen => "its main process does not run",
        };
        Ok(Some(format!("cannot check that the variables reached the app: {cause}")))
    }

    fn ignored(&self) -> Error {
        Error::Environment {
            package: self.app.package.clone(),
            cause: "Android started it without the variables, as some releases ignore the property wrap.PKG; set them in a wrap.sh inside a debuggable APK",
        }
    }
}
