//! An installed app.

use std::ops::RangeInclusive;

use ringtap_proto::Process;

use crate::link::quote;
use crate::{Error, Link};

/// Each of the phone's users has a range of uids of this size.
const UIDS_PER_USER: u32 = 100_000;
/// Below this, a uid belongs to the system, and many packages share it.
const FIRST_APP_ID: u32 = 10_000;
const ISOLATED_IDS: RangeInclusive<u32> = 90_000..=99_999;

/// A package, as it is installed for the phone's current user.
#[derive(Clone, Debug)]
pub struct App {
    /// Its name.
    pub package: String,
    /// The user that its processes run as.
    pub uid: u32,
}

/// What its manifest allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Debuggable,
    Profileable,
    Closed,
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
        let reply = link.ask("command -v pm >/dev/null || exit; am get-current-user; echo; pm list packages -U; true")?;
        if !reply.is_ok {
            return Err(Error::NoPackageManager);
        }
        let user: u32 = reply
            .stdout
            .lines()
            .next()
            .and_then(|it| it.trim().parse().ok())
            .filter(|&it| it < 20_000)
            .unwrap_or(0);
        let prefix = format!("package:{package} uid:");
        let uids = reply.stdout.lines().find_map(|line| line.strip_prefix(&prefix));
        let uid = uids.and_then(|it| it.split(',').next()?.trim().parse::<u32>().ok());
        let uid = uid.ok_or_else(|| Error::UnknownPackage(package.to_owned()))?;
        Ok(Self { package: package.to_owned(), uid: user * UIDS_PER_USER + uid % UIDS_PER_USER })
    }

    /// Whether a process has the package's name, or that of one of its further processes.
    pub(crate) fn names(&self, process: &Process) -> bool {
        process
            .name
            .strip_prefix(&self.package)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(':') || rest == "_zygote")
    }

    /// Whether the process is one of the app's.
    pub fn owns(&self, process: &Process) -> bool {
        match process.uid {
            Some(uid) if uid == self.uid => {
                uid % UIDS_PER_USER >= FIRST_APP_ID || self.names(process)
            }
            Some(uid) if uid / UIDS_PER_USER != self.uid / UIDS_PER_USER || !is_isolated(uid) => {
                false
            }
            _ => self.names(process),
        }
    }

    /// Whether a new process can still turn out to be: zygote's children begin as root.
    pub fn may_come_to_own(&self, process: &Process) -> bool {
        process.uid.is_none_or(|uid| uid == 0 || uid == self.uid || is_isolated(uid))
    }

    /// The option that chooses the user, for any but the first.
    pub(crate) fn user_option(&self) -> String {
        match self.uid / UIDS_PER_USER {
            0 => String::new(),
            user => format!(" --user {user}"),
        }
    }

    /// The start of a line for `run-as` or `simpleperf_app_runner`.
    pub(crate) fn through(&self, runner: &str) -> String {
        format!("{runner} {}{}", quote(&self.package), self.user_option())
    }

    pub(crate) fn access(&self, link: &Link, sdk: u32) -> Result<Access, Error> {
        if link.ask(&format!("{} true", self.through("run-as")))?.is_ok {
            return Ok(Access::Debuggable);
        }
        let runner = self.through("simpleperf_app_runner");
        let is_profileable = if sdk >= 31 {
            matches!(
                link.ask(&format!("{runner} --show-app-type"))?.stdout.trim(),
                "profileable" | "debuggable"
            )
        } else {
            link.ask(&format!("{runner} record -h"))?.is_ok
        };
        Ok(if is_profileable { Access::Profileable } else { Access::Closed })
    }

    pub(crate) fn is_running(&self, link: &Link) -> Result<bool, Error> {
        Ok(link.ask(&format!("pidof {0} || pgrep -f ^{0}:", quote(&self.package)))?.is_ok)
    }

    /// The name that `am start` takes for an activity, or else for the one that the launcher starts.
    pub(crate) fn component(&self, link: &Link, activity: Option<&str>) -> Result<String, Error> {
        let package = &self.package;
        match activity {
            Some(whole) if whole.contains('/') => Ok(whole.to_owned()),
            Some(class) if class.contains('.') => Ok(format!("{package}/{class}")),
            Some(class) => Ok(format!("{package}/.{class}")),
            None => {
                let intent = "-a android.intent.action.MAIN -c android.intent.category.LAUNCHER";
                let reply = link.ask(&format!(
                    "pm resolve-activity --brief{} {intent} {}",
                    self.user_option(),
                    quote(package)
                ))?;
                let component = reply
                    .stdout
                    .lines()
                    .map(str::trim)
                    .rfind(|it| it.starts_with(&format!("{package}/")));
                component.map(str::to_owned).ok_or_else(|| Error::NoLauncher(package.clone()))
            }
        }
    }

    pub(crate) fn stop(&self, link: &Link) -> Result<(), Error> {
        link.run(
            "stop the app",
            &format!("am force-stop{} {}", self.user_option(), quote(&self.package)),
        )
        .map(drop)
    }

    /// Older versions of `am` succeed whatever they print.
    pub(crate) fn start(&self, link: &Link, component: &str) -> Result<(), Error> {
        let reply = link.ask(&format!("am start{} -n {}", self.user_option(), quote(component)))?;
        let has_failed = !reply.is_ok
            || reply.stdout.lines().chain(reply.stderr.lines()).any(|it| it.starts_with("Error"));
        if has_failed {
            Err(Error::Launch { component: component.to_owned(), cause: reply.words() })
        } else {
            Ok(())
        }
    }
}

fn is_isolated(uid: u32) -> bool {
    ISOLATED_IDS.contains(&(uid % UIDS_PER_USER))
}
