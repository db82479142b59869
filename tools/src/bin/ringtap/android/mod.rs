//! `ringtap android`.

pub mod app_profiler;
mod attempt;
mod check;
mod delivery;
mod flags;
mod phone_args;
mod pulled;
mod routes;
mod stacks;
mod stop;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgMatches, Args};
use ringtap_android::{Error, Flag, Job, Link, Phone, Request, Route};

use self::delivery::Delivery;
use self::phone_args::PhoneArgs;
use self::pulled::PulledJob;
use crate::error::usage;
use crate::record_args::RecordArgs;
use crate::{terminal, trace_config};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const CHECK_DURATION: Duration = Duration::from_secs(4);

pub const EXAMPLES: &str = "\
Examples:
  ringtap android --app org.example.app --launch --duration 10 --trace-offcpu -o app.pftrace
  ringtap android --app org.example.app --trace-offcpu -o app.trace
  ringtap android --check --app org.example.app
  ringtap android --root -a --duration 30 -o system.data
  ringtap android -p org.example.app -r \"-f 500 -g\" -lib build/unstripped";

#[derive(Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    phone: PhoneArgs,
    #[command(flatten)]
    record: RecordArgs,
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
    }
    if record.app.is_none() && phone.route.is_some_and(|route| route != Route::Root) {
        return usage("that route records only an app: name one with --app");
    }
    if !phone.setenv.is_empty() && !phone.launches() {
        return usage("--setenv reaches only an app that is restarted: add --launch");
    }
    let connect = || Link::find(phone.serial.as_deref().filter(|it| !it.is_empty()));
    if !phone.check {
        return record_and_deliver(
            connect,
            phone,
            record,
            matches,
            record.duration.unwrap_or(DEFAULT_DURATION),
        );
    }
    let mut flags = flags::forwarded(matches)?;
    flags.extend((!has_target).then(|| Flag { name: "-a".to_owned(), value: None }));
    stop::handle_interrupts()?;
    let mut device = Phone::open(connect()?)?;
    let request =
        phone.request(record, flags, record.duration.unwrap_or(CHECK_DURATION), &device)?;
    check::run(&mut device, phone, request, &record.symbols.symbol_options()?)
}

/// Handles `ringtap record --app` without root. It takes the same routes as from a desktop, but
/// runs their commands locally instead of through adb.
pub fn run_on_phone(record: &RecordArgs, matches: &ArgMatches) -> Result<()> {
    const UNTIL_STOPPED: Duration = Duration::from_secs(30 * 86_400);
    let phone = PhoneArgs { device_binary: Some(std::env::current_exe()?), ..PhoneArgs::default() };
    record_and_deliver(
        || Ok(Link::Local),
        &phone,
        record,
        matches,
        record.duration.unwrap_or(UNTIL_STOPPED),
    )
}

/// Records, or resumes an earlier job, and writes the outputs.
fn record_and_deliver(
    connect: impl FnOnce() -> Result<Link, Error>,
    options: &PhoneArgs,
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
    stop::handle_interrupts()?;
    let mut phone = Phone::open(connect()?)?;
    let mut earlier_jobs = Job::all(&phone.link)?;
    delivery.read_jit_files_from(&phone.link);
    if options.resume {
        let job = earlier_jobs.pop().ok_or(Error::NothingToResume)?;
        let pulled = PulledJob::new(&job, &delivery.symbol_options)?;
        delivery.deliver(job, &pulled, None)?;
        if let Some(app) = pulled.missed_app() {
            bail!("the recording lacks the main process of {}; record it again", app.package);
        }
    } else {
        let request = options.request(record, flags, duration, &phone)?;
        let request = Request { files: delivery.sources(), system_trace, ..request };
        routes::record(&mut phone, options, request, delivery)?;
    }
    if !earlier_jobs.is_empty() {
        terminal::note(
            "an earlier recording is still on the phone; `ringtap android --resume` fetches it",
        );
    }
    if let Some(file) = file_to_open {
        record.viewer.show_recording(&file, record.formats, record.symbols.page_options()?);
    }
    Ok(())
}
