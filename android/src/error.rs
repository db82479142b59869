//! The errors of recording on a phone.

use std::io;

use crate::Route;

pub const PROFILEABLE_REMEDY: &str =
    "add <profileable android:shell=\"true\"/> inside <application> in the app's manifest";

/// Why a phone could not be recorded. Each message names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The `adb` program could not be started.
    #[error("cannot run adb: {0}; install Android's platform tools, and put them on the PATH")]
    NoAdb(io::Error),
    /// No device is connected.
    #[error("adb sees no device: connect one, and turn on USB debugging in its developer options")]
    NoDevice,
    /// No connected device has this serial number.
    #[error("adb sees no device called {0:?}: `adb devices` lists those that it does see")]
    NoSuchDevice(String),
    /// The devices with these serial numbers are connected, and none was chosen.
    #[error("adb sees several devices ({}): choose one with --serial", .0.join(", "))]
    SeveralDevices(Vec<String>),
    /// The device with this serial number has not allowed USB debugging.
    #[error("the device {0} is unauthorized: unlock it, and allow USB debugging when it asks")]
    Unauthorized(String),
    /// adb lists the device with this serial number as offline.
    #[error("the device {0} is offline: plug it in again, or run `adb reconnect offline`")]
    Offline(String),
    /// adb lists the device in another unusable `state`, such as `recovery`.
    #[error(
        "the device {serial} is not ready, since adb says {state:?}: start Android on it, and check that you may use its USB port"
    )]
    NotReady {
        /// The device's serial number.
        serial: String,
        /// Its state, as `adb devices` prints it.
        state: String,
    },
    /// The connection ended during a command, with this message from adb.
    #[error("the connection to the phone was lost ({0}): connect it again")]
    Disconnected(String),
    /// The connection ended during a recording, whose [`Job`](crate::Job) is still on the phone.
    #[error(
        "the connection to the phone was lost, and the recording stays there: connect it again, and run `ringtap android --resume`"
    )]
    LeftBehind,
    /// `--resume` found no job on the phone.
    #[error("the phone has no recording to resume: make a new one")]
    NothingToResume,
    /// The phone's primary ABI, given here, is a 32-bit one.
    #[error(
        "the phone runs only 32-bit code ({0}), and ringtap's recorder is 64-bit: only a debuggable or profileable app can be recorded there"
    )]
    Only32Bit(String),
    /// The machine has no `pm` command.
    #[error(
        "there is no `pm` here to look up an app with, so this is not Android: from a desktop, use `ringtap android --app`"
    )]
    NoPackageManager,
    /// This package is not installed for the current user.
    #[error(
        "the package {0:?} is not installed: `adb shell pm list packages --user current` lists those that are"
    )]
    UnknownPackage(String),
    /// Root is needed, and the phone offers no way to get it.
    #[error(
        "the phone has no su, and its adbd cannot run as root: only a debuggable or profileable app can be recorded there"
    )]
    NotRooted,
    /// `su` refused, with this message.
    #[error("su denied root to the shell ({0}): grant it in the phone's root manager")]
    SuDenied(String),
    /// This package is neither debuggable nor profileable, and there is no root.
    #[error(
        "{0} is neither debuggable nor profileable, so only the root route can record it: {PROFILEABLE_REMEDY}"
    )]
    NotProfileable(String),
    /// The `route` that was forced cannot record, for the reason in `cause`.
    #[error("the {route} route is closed, because {cause}")]
    RouteClosed {
        /// The route that was considered.
        route: Route,
        /// Why it failed, with the remedy if one is known.
        cause: String,
    },
    /// The only usable `route` does not support `option`.
    #[error(
        "the {route} route does not support {option}, and no other route is open: leave the option out"
    )]
    BeyondRoute {
        /// The route that was considered.
        route: Route,
        /// The option, with its value.
        option: String,
    },
    /// The phone's `/data` partition has no free space.
    #[error(
        "/data on the phone is full: delete something there, such as old files in /data/local/tmp"
    )]
    DataFull,
    /// This package has no launcher activity.
    #[error("{0} has no activity to launch: name one with --activity")]
    NoLauncher(String),
    /// The activity `component` could not be started.
    #[error("cannot start {component}: {cause}")]
    Launch {
        /// The activity, as `PACKAGE/CLASS`.
        component: String,
        /// Why it failed, with the remedy if one is known.
        cause: String,
    },
    /// The variables of `--setenv` could not be set for `package`.
    #[error("--setenv cannot reach {package}: {cause}")]
    Environment {
        /// The app's package name.
        package: String,
        /// Why it failed, with the remedy if one is known.
        cause: &'static str,
    },
    /// The recorder on the phone exited with this status, and wrote no profile.
    #[error("the phone's recorder ended with status {0} and no profile, for the reason above")]
    RecorderFailed(i32),
    /// The user stopped ringtap before sampling began.
    #[error("interrupted before the recording began")]
    Interrupted,
    /// Any other failure.
    #[error("cannot {action}: {cause}")]
    Failed {
        /// What was being done, worded to follow "cannot".
        action: String,
        /// Why it failed, with the remedy if one is known.
        cause: String,
    },
}

impl Error {
    /// Makes a [`Self::Failed`] with `cause` on one line, or [`Self::DataFull`] if that is the
    /// cause.
    pub(crate) fn failed(action: impl Into<String>, cause: impl ToString) -> Self {
        let cause = cause.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        if cause.contains("No space left") {
            Self::DataFull
        } else {
            Self::Failed { action: action.into(), cause }
        }
    }
}
