//! Asking the phone what an app's manifest allows, and what code it runs.

use crate::link::quote;
use crate::{App, Error, Phone};

/// What `run-as` or `simpleperf_app_runner` says of an app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Allowed,
    /// The manifest lacks the flag.
    Forbidden,
    /// The tool failed for another reason, in these words.
    Failed(String),
}

impl Phone {
    pub(crate) fn debuggable(&self, app: &App) -> Result<Access, Error> {
        let output = self.link.try_run(&format!("{} true", app.command_prefix("run-as")))?;
        Ok(match output.message() {
            _ if output.is_ok() => Access::Allowed,
            words if words.contains("not debuggable") => Access::Forbidden,
            words => Access::Failed(words),
        })
    }

    /// Before Android 12, the runner tells only when it is asked to record.
    pub(crate) fn profileable(&self, app: &App) -> Result<Access, Error> {
        if self.sdk() < 31 {
            return Ok(Access::Allowed);
        }
        // SELinux takes adbd's socket away from the runner, and leaves it a pipe.
        let runner = app.command_prefix("simpleperf_app_runner");
        let script = format!("set -o pipefail; {runner} --show-app-type </dev/null 2>&1 | cat");
        let output = self.link.try_run(&script)?;
        Ok(match output.stdout.lines().last() {
            Some("debuggable" | "profileable") => Access::Allowed,
            Some("non_profileable") => Access::Forbidden,
            _ => Access::Failed(format!("simpleperf_app_runner failed: {}", output.message())),
        })
    }

    /// An app without native code has no ABI of its own, and runs with the phone's.
    pub(crate) fn is_32_bit(&self, app: &App) -> Result<bool, Error> {
        let output = self.link.try_run(&format!("dumpsys package {}", quote(&app.package)))?;
        match output.stdout.lines().find_map(|it| it.trim().strip_prefix("primaryCpuAbi=")) {
            Some("null") => Ok(self.abi().is_err()),
            Some(abi) => Ok(!abi.contains("64")),
            None => Err(Error::failed("tell whether the app is 32-bit", output.message())),
        }
    }
}
