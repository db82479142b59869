//! An installed app: looking up its uid, and recognizing its processes.

use std::ops::RangeInclusive;

use ringtap_proto::Process;

use crate::link::{ShellOutput, quote};
use crate::{Error, Link};

/// Each Android user owns a range of uids of this size (`AID_USER_OFFSET`).
const UIDS_PER_USER: u32 = 100_000;
/// Uids below this (`AID_APP_START`) belong to the system, and many packages share them.
const FIRST_APP_ID: u32 = 10_000;
/// The uids of isolated processes, such as a browser's renderers, within one user's range.
const ISOLATED_IDS: RangeInclusive<u32> = 90_000..=99_999;
/// The kernel's limit for a thread name. Android keeps the end of a longer name.
const MAX_COMM_LENGTH: usize = 15;

/// A package, as it is installed for the phone's current user.
#[derive(Clone, Debug)]
pub struct App {
    /// The package name, such as `com.example.app`.
    pub package: String,
    /// The Linux uid that its processes run as, including the offset of the Android user.
    pub uid: u32,
}

impl App {
    /// Whether `text` has the syntax of a package name: two or more identifiers joined by dots.
    pub fn is_package_name(text: &str) -> bool {
        let is_part = |part: &str| {
            part.starts_with(|it: char| it.is_ascii_alphabetic())
                && part.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        text.contains('.') && text.split('.').all(is_part)
    }

    /// Looks up an installed package with `pm`, for the phone's current user.
    pub fn find(link: &Link, package: &str) -> Result<Self, Error> {
        if !link.has_command("pm")? {
            return Err(Error::NoPackageManager);
        }
        let user = current_user(link)?;
        // Without `--user`, `pm` goes through all users, and the shell may not list some of them.
        let output = link.try_run(&format!("pm list packages -U --user {user}"))?;
        let packages: Vec<_> = output.stdout.lines().filter_map(package_and_uid).collect();
        // Every phone has packages, so an empty list means that `pm` failed.
        if !output.is_ok() || packages.is_empty() {
            return Err(framework_error("list the phone's packages", &output));
        }
        let found = packages.into_iter().find(|it| it.0 == package);
        let (_, uid) = found.ok_or_else(|| Error::UnknownPackage(package.to_owned()))?;
        Ok(Self { package: package.to_owned(), uid: user * UIDS_PER_USER + uid % UIDS_PER_USER })
    }

    /// Whether `process`, which must be one of the app's, is its main process.
    ///
    /// The manifest can rename the main process to any name with the syntax of a package name. The
    /// names of the app's other processes contain a colon.
    pub fn is_main(&self, process: &Process) -> bool {
        let name = &process.name;
        Self::is_package_name(name)
            || *name == self.package
            || name.len() == MAX_COMM_LENGTH && self.package.ends_with(name)
    }

    /// Whether the process is named `PACKAGE`, `PACKAGE:SUFFIX` or `PACKAGE_zygote`.
    pub(crate) fn matches_name(&self, process: &Process) -> bool {
        process
            .name
            .strip_prefix(&self.package)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(':') || rest == "_zygote")
    }

    /// Whether the process is one of the app's.
    ///
    /// The uid decides if the app has one to itself. The name must match as well for a shared
    /// system uid, for an isolated process, and when the uid is unknown.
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

    /// Whether a new process may still become one of the app's. Zygote's children start as root,
    /// and only then switch to the app's uid.
    pub fn may_come_to_own(&self, process: &Process) -> bool {
        process.uid.is_none_or(|uid| uid == 0 || uid == self.uid || is_isolated(uid))
    }

    /// The id of the Android user that the app is installed for. The first user is 0.
    pub(crate) fn user(&self) -> u32 {
        self.uid / UIDS_PER_USER
    }

    /// The start of a command line that runs a command as the app. `runner` is `run-as` or
    /// `simpleperf_app_runner`.
    ///
    /// `--user` is left out for the first user, because the runner does not know it before Android
    /// 12.
    pub(crate) fn command_prefix(&self, runner: &str) -> String {
        match self.user() {
            0 => format!("{runner} {}", quote(&self.package)),
            user => format!("{runner} {} --user {user}", quote(&self.package)),
        }
    }

    /// The pids of the app's running processes, except for isolated ones.
    pub fn processes(&self, link: &Link) -> Result<Vec<u32>, Error> {
        pgrep(link, &self.pgrep_arguments("[: ]"))
    }

    /// The pid of the app's main process, if it is running.
    pub fn main_process(&self, link: &Link) -> Result<Option<u32>, Error> {
        Ok(pgrep(link, &self.pgrep_arguments(" "))?.pop())
    }

    /// A shell command that succeeds if any of the app's processes is running.
    pub(crate) fn process_search(&self) -> String {
        format!("pgrep {}", self.pgrep_arguments("[: ]"))
    }

    /// The arguments with which `pgrep` finds the app's processes. `follower` is a pattern for the
    /// character after the package name, in a command line that is longer than that name.
    fn pgrep_arguments(&self, follower: &str) -> String {
        let pattern = format!("^{}({follower}|$)", self.package.replace('.', "[.]"));
        format!("-u {} -f {}", self.uid, quote(&pattern))
    }
}

/// Runs `pgrep` on the phone, and returns the pids that it prints.
pub fn pgrep(link: &Link, arguments: &str) -> Result<Vec<u32>, Error> {
    let listing = link.search("list the phone's processes", &format!("pgrep {arguments}"))?;
    Ok(listing.iter().flat_map(|it| it.lines()).filter_map(|it| it.trim().parse().ok()).collect())
}

/// The error for a failed framework command, such as `pm` or `am`.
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

/// Parses a line of `pm list packages -U`.
fn package_and_uid(line: &str) -> Option<(&str, u32)> {
    let (package, uids) = line.strip_prefix("package:")?.split_once(" uid:")?;
    Some((package, uids.split(',').next()?.trim().parse().ok()?))
}

fn is_isolated(uid: u32) -> bool {
    ISOLATED_IDS.contains(&(uid % UIDS_PER_USER))
}
