//! One recording's directory on the phone. It outlives a lost connection, and holds all that is needed
//! to deliver the recording and to undo its changes.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::link::quote;
use crate::paths::JOBS;
use crate::settings::{Change, undo_script};
use crate::{App, Error, Link};

/// The names of what a job may leave. Our own recorder's may also end in `.partial`.
#[allow(missing_docs)]
pub mod files {
    pub const TRACE: &str = "profile.pftrace";
    pub const PERF_DATA: &str = "profile.data";
    pub const STATS: &str = "stats.json";
    pub const TRACED_PERF: &str = "traced-perf.pftrace";
    pub const SIMPLEPERF: &str = "simpleperf.data";
    pub const SYSTEM_TRACE: &str = "system.pftrace";
}

/// A recording on a phone.
pub struct Job {
    pub(crate) link: Link,
    /// Made of digits and a dash, so it needs no quoting.
    pub(crate) name: String,
    undo: Vec<String>,
}

impl Job {
    pub(crate) fn create(link: &Link, app: Option<&App>) -> Result<Self, Error> {
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let job = Self {
            link: link.clone(),
            name: format!("{seconds}-{}", std::process::id()),
            undo: Vec::new(),
        };
        let about = app.map_or(String::new(), |app| format!("{} {}", app.uid, app.package));
        let script =
            format!("mkdir -p {0}/out && echo {1} >{0}/app", job.directory(), quote(&about));
        link.run("make a directory in /data/local/tmp", &script).map(|_| job)
    }

    /// Those that have not been delivered, oldest first.
    pub fn all(link: &Link) -> Result<Vec<Self>, Error> {
        let listing = link
            .run("list the phone's earlier recordings", &format!("[ ! -d {JOBS} ] || ls {JOBS}"))?;
        let names = listing
            .split_whitespace()
            .filter(|name| name.chars().all(|it| it.is_ascii_digit() || it == '-'));
        Ok(names
            .map(|name| Self { link: link.clone(), name: name.to_owned(), undo: Vec::new() })
            .collect())
    }

    /// Where it is on the phone.
    pub fn directory(&self) -> String {
        format!("{JOBS}/{}", self.name)
    }

    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        self.link.write(&format!("{}/{name}", self.directory()), content)
    }

    /// The way back is noted before the change is made.
    pub(crate) fn change(&mut self, action: &str, change: Change) -> Result<(), Error> {
        self.undo.splice(..0, change.undo);
        self.write("undo", undo_script(&self.undo).as_bytes())?;
        self.link.run(action, &change.apply).map(drop)
    }

    /// The app that it is of.
    pub fn app(&self) -> Result<Option<App>, Error> {
        // A lost connection may have left the directory bare.
        let script = format!("[ ! -e {0}/app ] || cat {0}/app", self.directory());
        let about = self.link.run("read which app the recording is of", &script)?;
        Ok(about.trim().split_once(' ').and_then(|(uid, package)| {
            Some(App { package: package.to_owned(), uid: uid.parse().ok()? })
        }))
    }

    /// Waits until it has ended, and copies its [`files`] into a directory under `parent`.
    pub fn pull(&self, parent: &Path) -> Result<PathBuf, Error> {
        let directory = self.directory();
        let pull = || {
            let is_running = format!("grep -qs {} /proc/$(cat pid 2>/dev/null)/cmdline", self.name);
            let wait = format!("cd {directory} && while {is_running}; do sleep 0.2; done");
            self.link.run("find the recording on the phone", &wait)?;
            self.link.copy("pull", format!("{directory}/out").as_ref(), parent)
        };
        pull().map(|()| parent.join("out")).map_err(|error| {
            if self.link.try_run("true").is_ok() { error } else { Error::LeftBehind }
        })
    }

    /// Undoes what is still changed, and deletes it.
    pub fn remove(self) -> Result<(), Error> {
        let directory = self.directory();
        let script = format!(
            "cd {directory} || exit
             [ ! -e undo ] || sh undo >/dev/null; status=$?
             cd / && rm -rf {directory} || exit
             rmdir {JOBS} 2>/dev/null; exit $status"
        );
        self.link.run("clean up on the phone", &script).map(drop)
    }
}
