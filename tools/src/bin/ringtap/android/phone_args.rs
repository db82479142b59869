//! The options that `ringtap android` has beyond those of `record`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use ringtap_android::{App, Flag, Phone, Request, Route, files};

use crate::record_args::RecordArgs;

#[derive(Args, Default)]
#[command(next_help_heading = "The phone (the duration is 10 s by default)")]
pub struct PhoneArgs {
    /// The device, if adb sees several
    #[arg(short, long, env = "ANDROID_SERIAL")]
    pub serial: Option<String>,
    /// Insist on root, and restart adbd for it if need be
    #[arg(long, conflicts_with = "route")]
    pub root: bool,
    /// How to record [default: the first of these that the phone allows]
    #[arg(long, value_parser = PossibleValuesParser::new(Route::ALL.map(Route::name)).try_map(route))]
    pub route: Option<Route>,
    /// Restart the app once the recording runs
    #[arg(long, requires = "app")]
    pub launch: bool,
    /// Restart the app with this activity
    #[arg(long, requires = "app")]
    pub activity: Option<String>,
    /// An environment variable for the restarted app; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = variable)]
    pub setenv: Vec<(String, String)>,
    /// ringtap for the phone [default: device/ABI/ringtap, beside this program]
    #[arg(long, value_name = "FILE")]
    pub device_binary: Option<PathBuf>,
    /// Fetch the recording that a lost connection left on the phone
    #[arg(long)]
    pub resume: bool,
    /// Try each route for a few seconds, restarting the app for each, and print how it went
    #[arg(long, conflicts_with_all = ["resume", "outputs", "stats", "with_trace", "open"])]
    pub check: bool,
}

fn route(name: String) -> Result<Route, &'static str> {
    Route::ALL.into_iter().find(|route| route.name() == name).ok_or("no such route")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let is_name = |key: &str| {
        key.starts_with(|it: char| !it.is_ascii_digit())
            && key.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
    };
    let pair = text
        .split_once('=')
        .filter(|(key, value)| is_name(key) && !value.contains(char::is_control));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or("give KEY=VALUE on one line, with only letters, digits and _ in the key")
}

impl PhoneArgs {
    /// The route that the user insists on, if any.
    pub fn forced_route(&self) -> Option<Route> {
        self.route.or(self.root.then_some(Route::Root))
    }

    pub fn request(
        &self,
        record: &RecordArgs,
        flags: Vec<Flag>,
        duration: Duration,
        phone: &Phone,
    ) -> Result<Request> {
        let app =
            record.app.as_deref().map(|package| App::find(&phone.link, package)).transpose()?;
        Ok(Request {
            app,
            launch: self.launches().then(|| self.activity.clone()),
            environment: self.setenv.clone(),
            duration,
            flags,
            files: vec![files::TRACE],
            system_trace: None,
            binary: None,
        })
    }

    /// Whether the app is restarted.
    pub fn launches(&self) -> bool {
        self.launch || self.activity.is_some() || self.check
    }

    /// The ringtap binary to push to the phone, if `route` runs ours and not one of Android's recorders.
    pub fn binary_for(&self, route: Route, phone: &Phone) -> Result<Option<PathBuf>> {
        let binary = || device_binary(self.device_binary.as_deref(), phone.abi()?);
        route.is_ours().then(binary).transpose()
    }
}

fn device_binary(given: Option<&Path>, abi: &str) -> Result<PathBuf> {
    let here = std::env::current_exe().and_then(std::fs::canonicalize).unwrap_or_default();
    // The second place is that of `tools/build-device`, seen from `target/release`.
    let mut places =
        here.ancestors().skip(1).take(2).map(|it| it.join("device").join(abi).join("ringtap"));
    match given {
        Some(path) if path.is_file() => Ok(path.to_owned()),
        Some(path) => bail!("--device-binary names {path:?}, which is no file; `tools/build-device {abi}` makes one"),
        None => places.find(|path| path.is_file()).with_context(|| {
            format!(
                "there is no ringtap for the phone: unpack ringtap-{}-device.tar.gz, from the release, in {}; or run `tools/build-device {abi}` in the source, and name the result with --device-binary",
                env!("CARGO_PKG_VERSION"),
                here.parent().unwrap_or(&here).display()
            )
        }),
    }
}
