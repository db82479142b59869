//! `ringtap android`.

mod delivery;
mod flags;
pub mod habits;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args};
use ringtap_android::{App, Error, Job, Link, Phone, Progress, Request, Route};

use self::delivery::Delivery;
use crate::options::{self, usage};
use crate::terminal::{self, StatusLine, say};
use crate::trace_config;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);

pub const EXAMPLES: &str = "\
Examples:
  ringtap android --app org.example.app --launch --duration 10 --trace-offcpu -o app.pftrace
  ringtap android --root -a --duration 30 -o system.data
  ringtap android -p org.example.app -r \"-f 500 -g\" -lib build/unstripped";

static STOP: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    phone: PhoneOptions,
    #[command(flatten)]
    record: options::Arguments,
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
    if !phone.resume && record.app.is_none() && !has_other_target && record.command.is_empty() {
        return usage(
            "nothing to record: name an app with --app, or use -a or -p on a rooted phone",
        );
    } else if record.app.is_none() && phone.route.is_some_and(|route| route != Route::Root) {
        return usage("that route records only an app: name one with --app");
    } else if !phone.setenv.is_empty() && !phone.launch && phone.activity.is_none() {
        return usage("--setenv reaches only an app that is restarted: add --launch");
    }
    let duration = record.duration.unwrap_or(DEFAULT_DURATION);
    drive(
        || Link::find(phone.serial.as_deref().filter(|it| !it.is_empty())),
        phone,
        record,
        matches,
        duration,
    )
}

/// `ringtap record --app` as the shell user does all that a desktop would.
pub fn run_on_phone(record: &options::Arguments, matches: &ArgMatches) -> Result<()> {
    const UNTIL_STOPPED: Duration = Duration::from_secs(30 * 86_400);
    let phone =
        PhoneOptions { device_binary: Some(std::env::current_exe()?), ..PhoneOptions::default() };
    drive(|| Ok(Link::Local), &phone, record, matches, record.duration.unwrap_or(UNTIL_STOPPED))
}

fn drive(
    connect: impl FnOnce() -> Result<Link, Error>,
    options: &PhoneOptions,
    record: &options::Arguments,
    matches: &ArgMatches,
    duration: Duration,
) -> Result<()> {
    record.simpleperf.treat()?;
    let file_to_open = record.file_to_open()?;
    let flags = flags::forwarded(matches)?;
    let system_trace =
        record.with_trace.as_ref().map(|it| trace_config::read(it.as_deref())).transpose()?;
    let delivery = Delivery::open(record)?;
    crate::interrupt::handle(interrupt)?;
    let mut phone = Phone::open(connect()?)?;
    let mut earlier = Job::all(&phone.link)?;
    if options.resume {
        delivery.deliver(&phone.link, earlier.pop().ok_or(Error::NothingToResume)?, None)?;
    } else {
        let app =
            record.app.as_deref().map(|package| App::find(&phone.link, package)).transpose()?;
        let choice = phone.choose_route(
            app.as_ref(),
            options.route.or(options.root.then_some(Route::Root)),
            &flags,
        )?;
        let route = choice.route;
        let binary = route
            .is_ours()
            .then(|| device_binary(options.device_binary.as_deref(), phone.abi()?))
            .transpose()?;
        choice.notes.iter().for_each(|note| say(format_args!("note: {note}")));
        say(format_args!("taking the {route} route: {}", route.reach()));
        let launch =
            (options.launch || options.activity.is_some()).then(|| options.activity.clone());
        let (environment, files) = (options.setenv.clone(), delivery.sources());
        let request =
            Request { app, launch, environment, duration, flags, files, system_trace, binary };
        let (job, status) = phone.record(route, &request, &STOP, reporter(record))?;
        delivery.deliver(&phone.link, job, Some((route, status)))?;
    }
    if !earlier.is_empty() {
        say(
            "note: an earlier recording is still on the phone; `ringtap android --resume` fetches it",
        );
    }
    if let Some(file) = file_to_open {
        record.viewing.show_recording(&file, record.presentation);
    }
    Ok(())
}

/// `timeout` and `sudo` deliver one request twice, so a second counts only if it comes later.
fn interrupt() {
    static FIRST: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
    STOP.store(true, Ordering::Relaxed);
    if FIRST.get_or_init(Instant::now).elapsed() > Duration::from_millis(100) {
        terminal::error("interrupted again; `ringtap android --resume` fetches what was recorded");
        std::process::exit(130);
    }
}

fn reporter(record: &options::Arguments) -> impl FnMut(Progress) {
    let (mut status, start) = (StatusLine::default(), Instant::now());
    move |progress: Progress| match progress {
        Progress::Pushed => say("pushed ringtap to /data/local/tmp/ringtap"),
        Progress::Waiting => say(format_args!(
            "waiting for {} to start; --launch would start it",
            record.app.as_deref().unwrap_or_default()
        )),
        Progress::Recording => say("recording; Ctrl-C stops it"),
        Progress::Reached(time, counts) => {
            status.show_progress(start.elapsed().as_nanos() as u64, time.as_secs(), counts)
        }
        Progress::Said(line) => {
            status = StatusLine::default();
            line.strip_prefix("ringtap: ").map_or_else(|| say(format_args!("phone: {line}")), say);
        }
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
