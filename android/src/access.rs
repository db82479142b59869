//! Asks the phone whether an app is debuggable, profileable or 32-bit.

use crate::link::quote;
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

    /// Checks whether the app runs as a 32-bit process. An app without native code has no ABI of
    /// its own, and runs with the phone's primary ABI.
    pub(crate) fn is_32_bit(&self, app: &App) -> Result<bool, Error> {
        let output = self.link.try_run(&format!("dumpsys package {}", quote(&app.package)))?;
        match output.stdout.lines().find_map(|it| it.trim().strip_prefix("primaryCpuAbi=")) {
            Some("null") => Ok(matches!(self.abi(), Err(Error::Only32Bit(_)))),
            Some(abi) => Ok(!abi.contains("64")),
            None => Err(Error::failed("tell whether the app is 32-bit", output.message())),
        }
    }
}
