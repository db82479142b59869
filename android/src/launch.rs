//! Stopping an app, and starting one of its activities.

use crate::app::framework_error;
use crate::link::quote;
use crate::{App, Error, Link};

const LAUNCHER: &str = "-a android.intent.action.MAIN -c android.intent.category.LAUNCHER";

impl App {
    /// The component name to pass to `am start -n`, for `activity` or else for the launcher
    /// activity.
    pub(crate) fn component(&self, link: &Link, activity: Option<&str>) -> Result<String, Error> {
        let package = &self.package;
        match activity {
            Some(whole) if whole.contains('/') => Ok(whole.to_owned()),
            Some(class) if class.contains('.') => Ok(format!("{package}/{class}")),
            Some(class) => Ok(format!("{package}/.{class}")),
            None => self.launcher_activity(link),
        }
    }

    /// Finds the app's launcher activity. `pm resolve-activity` is no use here: if there are
    /// several, it returns the system's chooser.
    fn launcher_activity(&self, link: &Link) -> Result<String, Error> {
        let (package, user) = (&self.package, self.user());
        let query =
            format!("pm query-activities --brief --user {user} {LAUNCHER} {}", quote(package));
        let (output, prefix) = (link.try_run(&query)?, format!("{package}/"));
        let classes = output.stdout.lines().filter_map(|line| line.trim().strip_prefix(&prefix));
        match own_activity(package, classes) {
            Some(class) => Ok(format!("{prefix}{class}")),
            None if output.stdout.contains("No activities found") => {
                Err(Error::NoLauncher(package.clone()))
            }
            None => Err(framework_error("list the app's activities", &output)),
        }
    }

    /// Fails if the phone says that there is no such activity.
    pub(crate) fn check_component(&self, link: &Link, component: &str) -> Result<(), Error> {
        let (user, name) = (self.user(), quote(component));
        let output =
            link.try_run(&format!("pm resolve-activity --brief --user {user} -n {name}"))?;
        if output.stdout.contains("No activity found") {
            return Err(self.launch_error(component, &output.message()));
        }
        Ok(())
    }

    pub(crate) fn stop(&self, link: &Link) -> Result<(), Error> {
        let script = format!("am force-stop --user {} {}", self.user(), quote(&self.package));
        link.run("stop the app", &script).map(drop)
    }

    /// Starts an activity. Older versions of `am` exit with 0 even when they print an error.
    pub(crate) fn start(&self, link: &Link, component: &str) -> Result<(), Error> {
        let output =
            link.try_run(&format!("am start --user {} -n {}", self.user(), quote(component)))?;
        let mut lines = output.stdout.lines().chain(output.stderr.lines());
        if !output.is_ok() || lines.any(|it| it.starts_with("Error")) {
            return Err(self.launch_error(component, &output.message()));
        }
        Ok(())
    }

    fn launch_error(&self, component: &str, message: &str) -> Error {
        let listing = format!("adb shell dumpsys package {}", quote(&self.package));
        let cause =
            format!("{}; `{listing}` lists the app's activities", message.trim_end_matches('.'));
        Error::Launch { component: component.to_owned(), cause }
    }
}

/// Picks the app's own launcher activity, since libraries such as LeakCanary add theirs too.
///
/// It is the class whose name shares the longest prefix with the package name. An exact match
/// cannot be required, because the package name may have a suffix such as `.debug`.
fn own_activity<'a>(package: &str, classes: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    classes.min_by_key(|class| {
        let shared = class.split('.').zip(package.split('.')).take_while(|it| it.0 == it.1).count();
        (!class.starts_with('.'), class.contains("leakcanary"), std::cmp::Reverse(shared))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_apps_own_activity_is_launched() {
        let canary = "leakcanary.internal.activity.LeakLauncherActivity";
        let cases = [
            ("org.example.app", [canary, ".Main"]),
            ("org.example.app.debug", ["org.library.Inspector", "org.example.app.Main"]),
            ("com.example.app", ["com.squareup.leakcanary.DisplayLeakActivity", "io.other.Main"]),
        ];
        for (package, [other, own]) in cases {
            assert_eq!(own_activity(package, [other, own].into_iter()), Some(own));
            assert_eq!(own_activity(package, [own, other].into_iter()), Some(own));
        }
    }
}
