//! A job is one recording's directory on the phone. It survives a lost connection, and holds
//! everything that is needed to pull the recording and to undo its changes to the phone.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::link::quote;
use crate::paths::JOBS;
use crate::settings::{Change, undo_script};
use crate::{App, Error, Link};

/// The names of the files that a job may produce. Those that ringtap's own recorder writes end in
/// `.partial` if it did not finish them.
pub mod files {
    /// The Perfetto trace from ringtap's recorder.
    pub const TRACE: &str = "profile.pftrace";
    /// The perf.data file from ringtap's recorder.
    pub const PERF_DATA: &str = "profile.data";
    /// The statistics from ringtap's recorder.
    pub const STATS: &str = "stats.json";
    /// The Perfetto trace from the traced-perf route.
    pub const TRACED_PERF: &str = "traced-perf.pftrace";
    /// The perf.data file from the simpleperf route.
    pub const SIMPLEPERF: &str = "simpleperf.data";
    /// The system trace of `--with-trace`.
    pub const SYSTEM_TRACE: &str = "system.pftrace";
}

/// One recording's directory on a phone, with its script, its output and its undo steps.
pub struct Job {
    pub(crate) link: Link,
    /// The directory's name. It has only digits and a dash, so it needs no quoting in a shell.
    pub(crate) name: String,
    /// The shell commands that undo the job's changes to the phone, newest change first.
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

    /// Lists the jobs that are still on the phone, oldest first.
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

    /// The path of the job's directory on the phone.
    pub fn directory(&self) -> String {
        format!("{JOBS}/{}", self.name)
    }

    /// Writes a file into the job's directory.
    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        self.link.write(&format!("{}/{name}", self.directory()), content)
    }

    /// Applies `change` to the phone. The undo script is written first, so that a lost connection
    /// cannot leave a change without its undo step.
    pub(crate) fn change(&mut self, action: &str, change: Change) -> Result<(), Error> {
        self.undo.splice(..0, change.undo);
        self.write("undo", undo_script(&self.undo).as_bytes())?;
        self.link.run(action, &change.apply).map(drop)
    }

    /// The app that the job recorded, or `None` if it had another target.
    pub fn app(&self) -> Result<Option<App>, Error> {
        // The file is missing if the connection was lost while the job was being created.
        let script = format!("[ ! -e {0}/app ] || cat {0}/app", self.directory());
        let about = self.link.run("read which app the recording is of", &script)?;
        Ok(about.trim().split_once(' ').and_then(|(uid, package)| {
            Some(App { package: package.to_owned(), uid: uid.parse().ok()? })
        }))
    }

    /// Waits for the job's script to end, and copies its [`files`] into a new directory under
    /// `parent`. Returns that directory.
    pub fn pull(&self, parent: &Path) -> Result<PathBuf, Error> {
        let directory = self.directory();
        let pull = || {
            let is_running = format!("grep -qs {} /proc/$(cat pid 2>/dev/null)/cmdline", self.name);
            let wait = format!("cd {directory} && while {is_running}; do sleep 0.2; done");
            self.link.run("find the recording on the phone", &wait)?;
            self.link.copy("pull", format!("{directory}/out").as_ref(), parent)
        };
        match pull() {
            Ok(()) => Ok(parent.join("out")),
            Err(_) if self.link.try_run("true").is_err() => Err(Error::LeftBehind),
            Err(error) => Err(error),
        }
    }

    /// Runs any undo steps that the job's script has not run, and deletes the job from the phone.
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
