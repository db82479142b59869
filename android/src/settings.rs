//! Temporary changes to a phone's settings, and undoing them after the recording.

use crate::link::quote;
use crate::{Error, Link, Phone};

const PERF_HARDEN: &str = "security.perf_harden";
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// A change to the phone, as shell commands.
pub struct Change {
    /// The command that makes the change.
    pub apply: String,
    /// The commands that undo it. Each one runs even if an earlier one failed.
    pub undo: Vec<String>,
}

/// A script that runs all the undo `steps`. For each one that fails, it prints the command for the
/// user to run by hand, and it then exits with status 1.
pub fn undo_script(steps: &[String]) -> String {
    let line = |step: &String| {
        let message = format!("a setting was not put back; in adb shell, run: {step}");
        format!("{step} || {{ echo {} >&2; status=1; }}\n", quote(&message))
    };
    format!("status=0\n{}exit $status", steps.iter().map(line).collect::<String>())
}

/// A change that relaxes the phone's perf settings, with the message that tells the user about it.
pub struct PerfSettingsChange {
    pub change: Change,
    pub announcement: &'static str,
}

impl Phone {
    pub(crate) fn as_root_if_possible(&self, script: &str) -> String {
        self.root.map_or_else(|| script.to_owned(), |root| root.wrap(script))
    }

    fn current_property(&self, name: &str) -> Result<String, Error> {
        let script = format!("getprop {}", quote(name));
        let value = self.link.run(&format!("read the property {name}"), &script)?;
        Ok(value.trim_end_matches('\n').to_owned())
    }

    /// The change that sets a system property, and later restores its present value.
    pub(crate) fn set_property(&self, name: &str, value: &str) -> Result<Change, Error> {
        let set = |value: &str| {
            self.as_root_if_possible(&format!("setprop {} {}", quote(name), quote(value)))
        };
        // The undo step must succeed even if `setprop` is refused and the change was never applied.
        let earlier = self.current_property(name)?;
        let is_back = format!("[ \"$(getprop {})\" = {} ]", quote(name), quote(&earlier));
        Ok(Change { apply: set(value), undo: vec![format!("{} || {is_back}", set(&earlier))] })
    }

    /// The change for `--tune`: it raises the perf limits that the shell user may set.
    ///
    /// init copies the values to the kernel shortly after `security.perf_harden` is set, even if
    /// that is set to the value that it had. So that property comes last.
    pub(crate) fn tuning(&self) -> Result<PerfSettingsChange, Error> {
        let properties = [
            ("debug.perf_event_max_sample_rate", "100000"),
            ("debug.perf_cpu_time_max_percent", "75"),
            ("debug.perf_event_mlock_kb", "8704"),
            (PERF_HARDEN, "0"),
        ];
        let (mut apply, mut undo) = (Vec::new(), Vec::new());
        for (name, value) in properties {
            let change = self.set_property(name, value)?;
            apply.push(change.apply);
            undo.extend(change.undo);
        }
        let apply = format!("{} && sleep 0.5 && {}", apply.join(" && "), await_init());
        Ok(PerfSettingsChange {
            change: Change { apply, undo },
            announcement: "security.perf_harden is 0, and debug.perf_* are raised, until the recording ends",
        })
    }

    /// The change that clears `security.perf_harden`, which is set at every boot. `None` if it is
    /// already clear.
    pub(crate) fn unhardening(&self) -> Result<Option<PerfSettingsChange>, Error> {
        if self.current_property(PERF_HARDEN)? != "1" {
            return Ok(None);
        }
        let Change { apply, undo } = self.set_property(PERF_HARDEN, "0")?;
        Ok(Some(PerfSettingsChange {
            change: Change { apply: format!("{apply} && {}", await_init()), undo },
            announcement: "security.perf_harden is 0 until the recording ends, and was 1",
        }))
    }
}

/// A command that waits up to about two seconds for init to lower `perf_event_paranoid` from 3.
fn await_init() -> String {
    format!("for try in 1 2 3 4 5 6; do grep -qsx 3 {PARANOID} || break; sleep 0.$try; done")
}

/// A guard for changed perf settings on a phone. Dropping it restores them.
pub struct Tuned {
    link: Link,
    undo: Option<String>,
    announcement: &'static str,
}

impl Tuned {
    /// Raises the perf limits through system properties, as `--tune` does for the shell user.
    pub fn apply(phone: &Phone) -> Result<Self, Error> {
        Self::loosen(phone, phone.tuning()?)
    }

    /// Clears `security.perf_harden`, if the shell user cannot record on this phone otherwise.
    pub fn unharden(phone: &Phone) -> Result<Option<Self>, Error> {
        if phone.has_perf_hooks() {
            return Ok(None);
        }
        phone.unhardening()?.map(|it| Self::loosen(phone, it)).transpose()
    }

    fn loosen(
        phone: &Phone,
        PerfSettingsChange { change, announcement }: PerfSettingsChange,
    ) -> Result<Self, Error> {
        let undo = Some(undo_script(&change.undo));
        let tuned = Self { link: phone.link.clone(), undo, announcement };
        phone.link.run("loosen the phone's perf settings", &change.apply).map(|_| tuned)
    }

    /// A message for the user that says what was changed.
    pub fn announcement(&self) -> &str {
        self.announcement
    }

    /// Restores the settings now. Unlike dropping the guard, it reports a failure.
    pub fn restore(&mut self) -> Result<(), Error> {
        let Some(undo) = self.undo.take() else { return Ok(()) };
        self.link.run("restore the phone's perf settings", &undo).map(drop)
    }
}

impl Drop for Tuned {
    fn drop(&mut self) {
        let _ = self.restore();
    }
}
