//! Asks the phone whether an app is debuggable or profileable.

use crate::{App, Error, Phone};

/// Whether `run-as` or `simpleperf_app_runner` will run a command as the app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Allowed,
    /// The app's manifest does not make it debuggable or profileable.
    Forbidden,
    /// The tool failed for another reason, with this message.
    Failed(String),
}

impl Phone {
    /// Checks whether `run-as` accepts the app.
    pub(crate) fn debuggable(&self, app: &App) -> Result<Access, Error> {
        let output = self.link.try_run(&format!("{} true", app.command_prefix("run-as")))?;
        Ok(match output.message() {
            _ if output.is_ok() => Access::Allowed,
            message if message.contains("not debuggable") => Access::Forbidden,
            message => Access::Failed(message),
        })
    }

    /// Checks whether `simpleperf_app_runner` accepts the app. Before Android 12 the runner cannot
    /// be asked without recording, so the app is assumed to be profileable.
    pub(crate) fn profileable(&self, app: &App) -> Result<Access, Error> {
        if self.sdk() < 31 {
            return Ok(Access::Allowed);
        }
        // SELinux does not let the runner write to adbd's socket, but does let it write to a pipe.
        let runner = app.command_prefix("simpleperf_app_runner");
        let script = format!("set -o pipefail; {runner} --show-app-type </dev/null 2>&1 | cat");
        let output = self.link.try_run(&script)?;
        Ok(match output.stdout.lines().last() {
            Some("debuggable" | "profileable") => Access::Allowed,
            Some("non_profileable") => Access::Forbidden,
            _ => Access::Failed(format!("simpleperf_app_runner failed: {}", output.message())),
        })
    }
}
