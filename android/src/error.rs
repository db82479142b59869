use std::io;

use crate::Route;

pub const PROFILEABLE_REMEDY: &str =
    "add <profileable android:shell=\"true\"/> inside <application> in the app's manifest";

/// Why a phone could not be recorded. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot run adb: {0}; install Android's platform tools, and put them on the PATH")]
    NoAdb(io::Error),
    #[error("adb sees no device: connect one, and turn on USB debugging in its developer options")]
    NoDevice,
    #[error("adb sees no device called {0:?}: `adb devices` lists those that it does see")]
    NoSuchDevice(String),
    #[error("adb sees several devices ({}): choose one with --serial", .0.join(", "))]
    SeveralDevices(Vec<String>),
    #[error("the device {0} is unauthorized: unlock it, and allow USB debugging when it asks")]
    Unauthorized(String),
    #[error("the device {0} is offline: plug it in again, or run `adb reconnect offline`")]
    Offline(String),
    #[error(
        "the device {serial} is not ready, since adb says {state:?}: start Android on it, and check that you may use its USB port"
    )]
    NotReady { serial: String, state: String },
    #[error("the connection to the phone was lost ({0}): connect it again")]
    Disconnected(String),
    #[error(
        "the connection to the phone was lost, and the recording stays there: connect it again, and run `ringtap android --resume`"
    )]
    LeftBehind,
    #[error("the phone has no recording to resume: make a new one")]
    NothingToResume,
    #[error(
        "the phone runs only 32-bit code ({0}), and ringtap's recorder is 64-bit: only a debuggable or profileable app can be recorded there"
    )]
    Only32Bit(String),
    #[error(
        "there is no `pm` here to look up an app with, so this is not Android: from a desktop, use `ringtap android --app`"
    )]
    NoPackageManager,
    #[error(
        "the package {0:?} is not installed: `adb shell pm list packages --user current` lists those that are"
    )]
    UnknownPackage(String),
    #[error(
        "the phone has no su, and its adbd cannot run as root: only a debuggable or profileable app can be recorded there"
    )]
    NotRooted,
    #[error("su denied root to the shell ({0}): grant it in the phone's root manager")]
    SuDenied(String),
    #[error(
        "{0} is neither debuggable nor profileable, so only the root route can record it: {PROFILEABLE_REMEDY}"
    )]
    NotProfileable(String),
    #[error("the {route} route is closed, because {cause}")]
    RouteClosed { route: Route, cause: String },
    #[error(
        "the {route} route does not support {option}, and no other route is open: leave the option out"
    )]
    BeyondRoute { route: Route, option: String },
    #[error(
        "/data on the phone is full: delete something there, such as old files in /data/local/tmp"
    )]
    DataFull,
    #[error("{0} has no activity to launch: name one with --activity")]
    NoLauncher(String),
    #[error("cannot start {component}: {cause}")]
    Launch { component: String, cause: String },
    #[error("--setenv cannot reach {package}: {cause}")]
    Environment { package: String, cause: &'static str },
    #[error("the phone's recorder ended with status {0} and no profile, for the reason above")]
    RecorderFailed(i32),
    #[error("interrupted before the recording began")]
    Interrupted,
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
}

impl Error {
    pub(crate) fn failed(action: impl Into<String>, cause: impl ToString) -> Self {
        let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        if cause.contains("No space left") {
            Self::DataFull
        } else {
            Self::Failed { action: action.into(), cause }
        }
    }
}
