//! Changes to a phone that last for one recording.

use crate::app::Access;
use crate::link::quote;
use crate::{App, Error, Link, Phone};

/// The most bytes that a property holds.
const LONGEST_PROPERTY: usize = 91;

/// Two lines for the shell.
pub struct Change {
    pub apply: String,
    pub undo: String,
}

impl Phone {
    fn as_root_if_possible(&self, script: &str) -> String {
        self.root.map_or_else(|| script.to_owned(), |root| root.wrap(script))
    }

    fn set_property(&self, name: &str, value: &str) -> Result<Change, Error> {
        let earlier = self.link.ask(&format!("getprop {}", quote(name)))?.stdout;
        let set = |value: &str| {
            self.as_root_if_possible(&format!("setprop {} {}", quote(name), quote(value)))
        };
        Ok(Change { apply: set(value), undo: set(earlier.trim_end_matches('\n')) })
    }

    /// Loosens the kernel's perf settings, as the shell may. init takes the values when the last
    /// property changes, a moment later.
    pub(crate) fn tuning(&self) -> Result<Change, Error> {
        let wishes = [
            ("debug.perf_event_max_sample_rate", "100000"),
            ("debug.perf_cpu_time_max_percent", "75"),
            ("debug.perf_event_mlock_kb", "8704"),
            ("security.perf_harden", "0"),
        ];
        let changes = wishes.iter().map(|(name, value)| self.set_property(name, value));
        let (apply, undo): (Vec<_>, Vec<_>) =
            changes.map(|it| it.map(|it| (it.apply, it.undo))).collect::<Result<_, _>>()?;
        Ok(Change { apply: apply.join(" && ") + " && sleep 0.5", undo: undo.join("; ") })
    }

    /// GeckoView reads a file. For any other app, zygote starts its main process through the
    /// command in a property.
    pub(crate) fn environment(
        &self,
        app: &App,
        variables: &[(String, String)],
    ) -> Result<Vec<Change>, Error> {
        let (link, package) = (&self.link, quote(&app.package));
        if !link.ask(&format!("pm path {package} | cut -d: -f2- | xargs grep -qs libxul.so"))?.is_ok
        {
            let words: Vec<_> =
                variables.iter().map(|(key, value)| format!("{key}={}", quote(value))).collect();
            let value = words.join(" ");
            if value.len() > LONGEST_PROPERTY {
                return Err(Error::Environment {
                    package: app.package.clone(),
                    cause: "Android allows 91 bytes in all; give fewer variables",
                });
            }
            return Ok(vec![self.set_property(&format!("wrap.{}", app.package), &value)?]);
        }
        let file = quote(&format!("/data/local/tmp/{}-geckoview-config.yaml", app.package));
        let lines = variables
            .iter()
            .map(|(key, value)| format!("  {key}: '{}'\n", value.replace('\'', "''")));
        let config = quote(&format!("env:\n{}", lines.collect::<String>()));
        let write = format!("printf %s {config} >{file} && chmod 644 {file}");
        // It may be undone without having been applied.
        let mut changes = vec![if link.ask(&format!("[ -e {file} ]"))?.is_ok {
            Change {
                apply: format!("mv {file} {file}.earlier && {write}"),
                undo: format!("[ ! -e {file}.earlier ] || mv {file}.earlier {file}"),
            }
        } else {
            Change { apply: write, undo: format!("rm -f {file}") }
        }];
        // A release build reads the file only while it is the phone's debug app.
        if app.access(link, self.sdk())? != Access::Debuggable {
            let set = |package: &str| format!("am set-debug-app --persistent {}", quote(package));
            let undo = match link.ask("settings get global debug_app")?.stdout.trim() {
                "" | "null" => "am clear-debug-app".to_owned(),
                earlier => set(earlier),
            };
            changes.push(Change { apply: set(&app.package), undo });
        }
        Ok(changes)
    }
}

/// Restores the kernel's perf settings when it is dropped.
pub struct Tuned(Link, String);

impl Tuned {
    /// What `--tune` does for the shell user.
    pub fn apply(phone: &Phone) -> Result<Self, Error> {
        let Change { apply, undo } = phone.tuning()?;
        let tuned = Self(phone.link.clone(), undo);
        phone.link.run("set the properties for --tune", &apply).map(|_| tuned)
    }
}

impl Drop for Tuned {
    fn drop(&mut self) {
        let _ = self.0.ask(&self.1);
    }
}
