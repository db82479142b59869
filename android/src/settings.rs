//! Changes to a phone that last for one recording.

use crate::link::quote;
use crate::{Error, Link, Phone};

const PERF_HARDEN: &str = "security.perf_harden";
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";

/// Lines for the shell.
pub struct Change {
    pub apply: String,
    /// Each runs, whether or not the one before it has failed.
    pub undo: Vec<String>,
}

/// A script that runs all `steps`. If any fails, it tells the user how to do it by hand, and fails too.
pub fn undo_script(steps: &[String]) -> String {
    let line = |step: &String| {
        let message = format!("a setting was not put back; in adb shell, run: {step}");
        format!("{step} || {{ echo {} >&2; status=1; }}\n", quote(&message))
    };
    format!("status=0\n{}exit $status", steps.iter().map(line).collect::<String>())
}

/// A change to the perf settings, and what the user is told of it.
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

    pub(crate) fn set_property(&self, name: &str, value: &str) -> Result<Change, Error> {
        let set = |value: &str| {
            self.as_root_if_possible(&format!("setprop {} {}", quote(name), quote(value)))
        };
        // It may be undone without having been applied.
        let earlier = self.current_property(name)?;
        let is_back = format!("[ \"$(getprop {})\" = {} ]", quote(name), quote(&earlier));
        Ok(Change { apply: set(value), undo: vec![format!("{} || {is_back}", set(&earlier))] })
    }

    /// What `--tune` loosens, as far as the shell may. init takes the values whenever the last
    /// property is set, even to what it was, and a moment later.
    pub(crate) fn tuning(&self) -> Result<PerfSettingsChange, Error> {
        let properties = [
            ("debug.perf_event_max_sample_rate", "100000"),
            ("debug.perf_cpu_time_max_percent", "75"),
            ("debug.perf_event_mlock_kb", "8704"),
            (PERF_HARDEN, "0"),
        ];
        let changes = properties.iter().map(|(name, value)| self.set_property(name, value));
        let (apply, undo): (Vec<_>, Vec<_>) =
            changes.map(|it| it.map(|it| (it.apply, it.undo))).collect::<Result<_, _>>()?;
        let apply = format!("{} && sleep 0.5 && {}", apply.join(" && "), await_init());
        Ok(PerfSettingsChange {
            change: Change { apply, undo: undo.concat() },
            announcement: "security.perf_harden is 0, and debug.perf_* are raised, until the recording ends",
        })
    }

    /// Lifts `security.perf_harden`, which every boot sets, unless it is lifted already.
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

/// Waits a few seconds at most for init to lower `perf_event_paranoid` from 3.
fn await_init() -> String {
    format!("for try in 1 2 3 4 5 6; do grep -qsx 3 {PARANOID} || break; sleep 0.$try; done")
}

/// Restores the kernel's perf settings when it is dropped.
pub struct Tuned {
    link: Link,
    undo: Option<String>,
    announcement: &'static str,
}

impl Tuned {
    /// What `--tune` does for the shell user.
    pub fn apply(phone: &Phone) -> Result<Self, Error> {
        Self::loosen(phone, phone.tuning()?)
    }

    /// Lets the shell user record at all, if that needs a change on this phone.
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

    /// What has been changed, for the user.
    pub fn announcement(&self) -> &str {
        self.announcement
    }

    /// Restores the settings now, and says if that fails.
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
