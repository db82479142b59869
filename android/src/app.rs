//! An installed app.

use std::ops::RangeInclusive;

use ringtap_proto::Process;

use crate::link::{ShellOutput, quote};
use crate::{Error, Link};

/// Each of the phone's users has a range of uids of this size.
const UIDS_PER_USER: u32 = 100_000;
/// Below this, a uid belongs to the system, and many packages share it.
const FIRST_APP_ID: u32 = 10_000;
const ISOLATED_IDS: RangeInclusive<u32> = 90_000..=99_999;
/// Of a longer name, Android tells the kernel only the end.
const MAX_COMM_LENGTH: usize = 15;

/// A package, as it is installed for the phone's current user.
#[derive(Clone, Debug)]
pub struct App {
    /// Its name.
    pub package: String,
    /// The user that its processes run as.
    pub uid: u32,
}

impl App {
    /// Whether `text` has the form of a package's name.
    pub fn is_package_name(text: &str) -> bool {
        let is_part = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphabetic())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        text.contains('.') && text.split('.').all(is_part)
    }

    /// Looks a package up.
    pub fn find(link: &Link, package: &str) -> Result<Self, Error> {
        if !link.has_command("pm")? {
            return Err(Error::NoPackageManager);
        }
        let user = current_user(link)?;
        // Without a user, it walks them all, and some are not the shell's to list.
        let output = link.try_run(&format!("pm list packages -U --user {user}"))?;
        let packages: Vec<_> = output.stdout.lines().filter_map(package_and_uid).collect();
        // Every phone has some, so an empty list is a failure.
        if !output.is_ok() || packages.is_empty() {
            return Err(framework_error("list the phone's packages", &output));
        }
        let found = packages.into_iter().find(|it| it.0 == package);
        let (_, uid) = found.ok_or_else(|| Error::UnknownPackage(package.to_owned()))?;
        Ok(Self { package: package.to_owned(), uid: user * UIDS_PER_USER + uid % UIDS_PER_USER })
    }

    /// Whether one of the app's processes is its main one. The manifest may give that another name of a
    /// package's form, while those of the others have a colon.
    pub fn is_main(&self, process: &Process) -> bool {
        let name = &process.name;
        Self::is_package_name(name)
            || *name == self.package
            || name.len() == MAX_COMM_LENGTH && self.package.ends_with(name)
    }

    /// Whether a process has the package's name, or that of one of its further processes.
    pub(crate) fn matches_name(&self, process: &Process) -> bool {
        process
            .name
            .strip_prefix(&self.package)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(':') || rest == "_zygote")
    }

    /// Whether the process is one of the app's.
    pub fn owns(&self, process: &Process) -> bool {
        match process.uid {
            Some(uid) if uid == self.uid => {
                uid % UIDS_PER_USER >= FIRST_APP_ID || self.matches_name(process)
            }
            Some(uid) if uid / UIDS_PER_USER != self.uid / UIDS_PER_USER || !is_isolated(uid) => {
                false
            }
            _ => self.matches_name(process),
        }
    }

    /// Whether a new process can still turn out to be: zygote's children begin as root.
    pub fn may_come_to_own(&self, process: &Process) -> bool {
        process.uid.is_none_or(|uid| uid == 0 || uid == self.uid || is_isolated(uid))
    }

    pub(crate) fn user(&self) -> u32 {
        self.uid / UIDS_PER_USER
    }

    /// The start of a line for `run-as` or `simpleperf_app_runner`. Before Android 12, the runner
    /// does not know `--user`.
    pub(crate) fn command_prefix(&self, runner: &str) -> String {
        match self.user() {
            0 => format!("{runner} {}", quote(&self.package)),
            user => format!("{runner} {} --user {user}", quote(&self.package)),
        }
    }

    /// The ids of its running processes, but for isolated ones.
    pub fn processes(&self, link: &Link) -> Result<Vec<u32>, Error> {
        pgrep(link, &self.pgrep_arguments("[: ]"))
    }

    /// The id of its main process, if that runs.
    pub fn main_process(&self, link: &Link) -> Result<Option<u32>, Error> {
        Ok(pgrep(link, &self.pgrep_arguments(" "))?.pop())
    }

    /// A command that succeeds if any of its processes runs.
    pub(crate) fn process_search(&self) -> String {
        format!("pgrep {}", self.pgrep_arguments("[: ]"))
    }

    /// `follower` matches what comes after the package's name in a command line that goes on.
    fn pgrep_arguments(&self, follower: &str) -> String {
        let pattern = format!("^{}({follower}|$)", self.package.replace('.', "[.]"));
        format!("-u {} -f {}", self.uid, quote(&pattern))
    }
}

pub fn pgrep(link: &Link, arguments: &str) -> Result<Vec<u32>, Error> {
    let listing = link.search("list the phone's processes", &format!("pgrep {arguments}"))?;
    Ok(listing.iter().flat_map(|it| it.lines()).filter_map(|it| it.trim().parse().ok()).collect())
}

/// The error of a command of Android's framework.
pub fn framework_error(action: &str, output: &ShellOutput) -> Error {
    let remedy = "check that Android has finished starting, and that the phone is unlocked";
    Error::failed(action, format!("{}; {remedy}", output.message()))
}

fn current_user(link: &Link) -> Result<u32, Error> {
    let output = link.try_run("am get-current-user")?;
    let user = output.stdout.trim().parse().ok();
    user.filter(|&user| output.is_ok() && user < u32::MAX / UIDS_PER_USER)
        .ok_or_else(|| framework_error("ask the phone for its current user", &output))
}

fn package_and_uid(line: &str) -> Option<(&str, u32)> {
    let (package, uids) = line.strip_prefix("package:")?.split_once(" uid:")?;
    Some((package, uids.split(',').next()?.trim().parse().ok()?))
}

fn is_isolated(uid: u32) -> bool {
    ISOLATED_IDS.contains(&(uid % UIDS_PER_USER))
}
