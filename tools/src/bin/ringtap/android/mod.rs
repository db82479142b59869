//! `ringtap android`.

pub mod app_profiler;
mod attempts;
mod check;
mod delivery;
mod flags;
mod pulled;
mod stacks;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args};
use ringtap_android::{App, Error, Flag, Job, Link, Phone, Request, Route, files};

use self::delivery::Delivery;
use self::pulled::Pulled;
use crate::error::usage;
use crate::record_args::RecordArgs;
use crate::terminal::{self, say};
use crate::trace_config;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const CHECK_DURATION: Duration = Duration::from_secs(4);

pub const EXAMPLES: &str = "\
Examples:
  ringtap android --app org.example.app --launch --duration 10 --trace-offcpu -o app.pftrace
  ringtap android --app org.example.app --trace-offcpu -o app.trace
  ringtap android --check --app org.example.app
  ringtap android --root -a --duration 30 -o system.data
  ringtap android -p org.example.app -r \"-f 500 -g\" -lib build/unstripped";

static STOP: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    phone: PhoneOptions,
    #[command(flatten)]
    record: RecordArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "The phone (the duration is 10 s by default)")]
struct PhoneOptions {
    /// The device, if adb sees several
    #[arg(short, long, env = "ANDROID_SERIAL")]
    serial: Option<String>,
    /// Insist on root, and restart adbd for it if need be
    #[arg(long, conflicts_with = "route")]
    root: bool,
    /// How to record [default: the first of these that is open]
    #[arg(long, value_parser = PossibleValuesParser::new(Route::ALL.map(Route::name)).try_map(route))]
    route: Option<Route>,
    /// Restart the app once the recording runs
    #[arg(long, requires = "app")]
    launch: bool,
    /// The same, with this activity
    #[arg(long, requires = "app")]
    activity: Option<String>,
    /// A variable for the restarted app; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = variable)]
    setenv: Vec<(String, String)>,
    /// ringtap for the phone [default: device/ABI/ringtap, beside this program]
    #[arg(long, value_name = "FILE")]
    device_binary: Option<PathBuf>,
    /// Fetch the recording that a lost connection left on the phone
    #[arg(long)]
    resume: bool,
    /// Try each route for a few seconds, restarting the app for each, and print how it went
    #[arg(long, conflicts_with_all = ["resume", "outputs", "stats", "with_trace", "open"])]
    check: bool,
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

pub fn run(Arguments { phone, record }: &Arguments, matches: &ArgMatches) -> Result<()> {
    let has_other_target = record.all
        || !record.pids.is_empty()
        || !record.tids.is_empty()
        || record.cgroup.is_some()
        || record.cgroup_of.is_some();
    let has_target = record.app.is_some() || has_other_target || !record.command.is_empty();
    if !phone.resume && !phone.check && !has_target {
        return usage(
            "nothing to record: name an app with --app, or use -a or -p on a rooted phone",
        );
    } else if record.app.is_none() && phone.route.is_some_and(|route| route != Route::Root) {
        return usage("that route records only an app: name one with --app");
    } else if !phone.setenv.is_empty() && !phone.launches() {
        return usage("--setenv reaches only an app that is restarted: add --launch");
    }
    let connect = || Link::find(phone.serial.as_deref().filter(|it| !it.is_empty()));
    if !phone.check {
        return drive(connect, phone, record, matches, record.duration.unwrap_or(DEFAULT_DURATION));
    }
    let mut flags = flags::forwarded(matches)?;
    flags.extend((!has_target).then(|| Flag { name: "-a".to_owned(), value: None }));
    crate::interrupt::handle(interrupt)?;
    let mut device = Phone::open(connect()?)?;
    let request =
        phone.request(record, flags, record.duration.unwrap_or(CHECK_DURATION), &device)?;
    check::run(&mut device, phone, request, &record.symbols.naming()?)
}

/// `ringtap record --app` as the shell user does all that a desktop would.
pub fn run_on_phone(record: &RecordArgs, matches: &ArgMatches) -> Result<()> {
    const UNTIL_STOPPED: Duration = Duration::from_secs(30 * 86_400);
    let phone =
        PhoneOptions { device_binary: Some(std::env::current_exe()?), ..PhoneOptions::default() };
    drive(|| Ok(Link::Local), &phone, record, matches, record.duration.unwrap_or(UNTIL_STOPPED))
}

fn drive(
    connect: impl FnOnce() -> Result<Link, Error>,
    options: &PhoneOptions,
    record: &RecordArgs,
    matches: &ArgMatches,
    duration: Duration,
) -> Result<()> {
    record.simpleperf.check()?;
    let file_to_open = record.file_to_open()?;
    let flags = flags::forwarded(matches)?;
    let system_trace =
        record.with_trace.as_ref().map(|it| trace_config::read(it.as_deref())).transpose()?;
    let mut delivery = Delivery::open(record)?;
    crate::interrupt::handle(interrupt)?;
    let mut phone = Phone::open(connect()?)?;
    let mut earlier = Job::all(&phone.link)?;
    delivery.read_through(&phone.link);
    if options.resume {
        let job = earlier.pop().ok_or(Error::NothingToResume)?;
        let pulled = Pulled::new(&job, &delivery.naming)?;
        delivery.deliver(job, &pulled, None)?;
        if let Some(app) = pulled.missed_app() {
            bail!("the recording lacks the main process of {}; record it again", app.package);
        }
    } else {
        let request = options.request(record, flags, duration, &phone)?;
        let request = Request { files: delivery.sources(), system_trace, ..request };
        attempts::record(&mut phone, options, request, delivery)?;
    }
    if !earlier.is_empty() {
        say(
            "note: an earlier recording is still on the phone; `ringtap android --resume` fetches it",
        );
    }
    if let Some(file) = file_to_open {
        record.viewer.show_recording(&file, record.weight.weight());
    }
    Ok(())
}

/// `timeout` and `sudo` deliver one request twice, so a second counts only if it comes later.
fn interrupt() {
    static FIRST: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
    if !STOP.swap(true, Ordering::Relaxed) {
        say("stopping; the phone may take a few seconds");
    }
    if FIRST.get_or_init(Instant::now).elapsed() > Duration::from_millis(100) {
        terminal::error(
            "interrupted again; if the recording had begun, `ringtap android --resume` fetches it",
        );
        std::process::exit(130);
    }
}

impl PhoneOptions {
    fn forced_route(&self) -> Option<Route> {
        self.route.or(self.root.then_some(Route::Root))
    }

    fn request(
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

    fn launches(&self) -> bool {
        self.launch || self.activity.is_some() || self.check
    }

    /// ringtap for the phone, if the route runs it.
    fn binary_for(&self, route: Route, phone: &Phone) -> Result<Option<PathBuf>> {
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
