//! `ringtap record`.

mod advice;
mod command_lines;
mod cut_sites;
mod failed_stacks;
mod files;
mod flight_recorder;
mod keep_size;
mod push;
mod request;
mod rotation;
mod sink;
mod streams;
mod summary;
mod system_trace;
mod unsampled;

use std::process::ExitCode;

use anyhow::bail;
use clap::ArgMatches;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{Pid, geteuid};
use ringtap_android::{App, Link, Phone, Tuned};
use ringtap_profile::output::AtomicFile;
use ringtap_profile::text::counted;
use ringtap_proto::Header;
use ringtap_recorder::{ChildHandle, Options, Session, Stop, Warning, is_android};
use ringtap_unwinder::SymbolOptions;

use self::advice::RecordingSetup;
pub use self::command_lines::CommandLines;
use self::failed_stacks::FailedStacks;
use self::files::OutputPlan;
use self::flight_recorder::FlightRecorder;
use self::rotation::Rotation;
pub use self::sink::{Extras, RecordingSink, Store};
use self::streams::Streams;
use self::system_trace::SystemTrace;
use crate::error::{exit_status, usage};
use crate::record_args::RecordArgs;
use crate::{statistics, terminal};

pub const EXAMPLES: &str = "\
Examples:
  ringtap record -o run.data -o run.pftrace -- python3 script.py
  ringtap record -p 1234 --duration 10 --trace-offcpu
  ringtap record -a --with-trace --duration 10 -o machine.pftrace
  ringtap record --cgroup-of 1234 -f 100 --rotate 60 --keep 30 -o service.pftrace
  ringtap record -a -f 19 --push http://localhost:4040 --label env=prod";

pub fn run(arguments: &RecordArgs, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    if arguments.app_to_find().is_some() && !geteuid().is_root() {
        return crate::android::run_on_phone(arguments, matches).map(|()| ExitCode::SUCCESS);
    }
    let file_to_open = arguments.file_to_open()?;
    if let Some(option) = arguments.symbols.slow_option()
        && (arguments.rotate.or(arguments.last).is_some() || arguments.fleet.push.is_some())
    {
        return usage(format!(
            "{option} would hold up a recording with --rotate, --last or --push; give it to `ringtap symbolize` afterwards"
        ));
    }
    let (symbol_options, finishing) = arguments.symbols.recording_symbol_options()?;
    let (options, app, mut tuned) = prepare(arguments, matches, &symbol_options)?;
    let export = arguments.symbols.export()?;
    let page = arguments.symbols.page_options()?;
    let destinations = arguments.destinations()?;
    let push_options = arguments.fleet.push_options(arguments.rotate);
    let push_target = push_options.map(|it| it.open(terminal::diagnostics())).transpose()?;
    let empty_files = files::create_files(&destinations)?;
    let stats_file = arguments.stats.as_deref().map(AtomicFile::create).transpose()?;
    let failures = arguments.keep_failed.as_deref().map(FailedStacks::create).transpose()?;
    let system_trace = arguments
        .with_trace
        .as_ref()
        .map(|config| SystemTrace::start(config.as_deref()))
        .transpose()?;

    let session = open_session(options, arguments)?;
    let (header, budget) = (arguments.fleet.labelled(session.header()), session.budget());
    // Its thread starts only now, so that it has the signals blocked that the session reads.
    let pusher = push_target.map(|it| it.start(&header, budget.writers)).transpose()?;
    let events = header.events.clone();
    let streams = Streams::default();
    let plan = OutputPlan {
        destinations,
        formats: arguments.formats,
        page: page.clone(),
        finishing,
        symbol_paths: symbol_options.paths.clone(),
        header,
        budget,
        streams: streams.clone(),
    };
    let store: Box<dyn Store> = match arguments.last {
        Some(length) => Box::new(FlightRecorder::new(plan, empty_files, length, budget.window)),
        None => Box::new(Rotation::new(plan, empty_files, arguments, system_trace)?),
    };
    if arguments.driven {
        // The session has blocked the signal for this thread too, and reads it.
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            kill(Pid::this(), Signal::SIGTERM)
        });
    }
    let outcome = session.record(RecordingSink::new(
        store,
        Extras { failures, export, app, pusher },
        &symbol_options,
        arguments,
    ))?;
    restore_settings(&mut tuned);

    outcome.warnings.iter().for_each(terminal::warn);
    let setup = RecordingSetup::new(arguments, &events, &outcome);
    let mut child = outcome.child;
    let finished = outcome.sink.map_err(anyhow::Error::from).and_then(|mut recording| {
        let missed_app = recording.missed_app().filter(|_| !arguments.driven);
        let pushed = recording.take_delivery().map(|it| push::deliver(it, &mut child));
        let (stats, cut_sites, written, export) = recording.into_results();
        let summary = summary::Summary {
            stats,
            cut_sites,
            setup,
            written,
            pushed,
            stop: outcome.stop,
            elapsed: outcome.elapsed,
            stragglers: outcome.out_of_order,
            copied_deep: outcome.deep_copy,
            skipped_copies: outcome.skipped_copies,
            workers: outcome.workers,
            budget,
        };
        summary.print(arguments);
        export.map_or(Ok(()), |export| export.write(terminal::diagnostics()))?;
        if let Some(file) = stats_file {
            statistics::write(&file, summary.json(), &summary.written)?;
            streams.commit(file, None)?;
        }
        missed_app.map_or(Ok(()), |app| {
            bail!(
                "the recording lacks the main process of {}; start it while recording",
                app.package
            )
        })
    });
    // The error is told now, since the command may run on for long.
    let failure = finished.err().inspect(|error| terminal::error(format_args!("{error:#}")));
    let failure = failure.as_ref().map(exit_status).or(streams.wait(&mut child));
    let status = wait_for_command(child);
    if let Some(file) = file_to_open.filter(|_| failure.is_none()) {
        // The session has left the signals blocked, and the browser would inherit that.
        SigSet::all().thread_unblock()?;
        arguments.viewer.show_recording(&file, arguments.formats, page);
    }
    let is_cut_short = outcome.stop == Stop::Memory;
    Ok(failure.unwrap_or(if status == 0 && is_cut_short { 1 } else { status }).into())
}

/// The recorder's options, the app to keep, and the settings of a phone that were changed for them.
pub fn prepare(
    arguments: &RecordArgs,
    matches: &ArgMatches,
    symbol_options: &SymbolOptions,
) -> anyhow::Result<(Options, Option<App>, Option<Tuned>)> {
    let (package, is_root) = (arguments.app_to_find(), geteuid().is_root());
    let mut options = arguments.options(matches, symbol_options)?;
    let app = package.map(|package| App::find(&Link::Local, package)).transpose()?;
    app.iter().for_each(|app| request::narrow(&mut options, app));
    let phone = is_android().then(|| Phone::open(Link::Local).ok()).flatten();
    let package = arguments.app.iter().map(|it| (Header::PACKAGE_KEY.to_owned(), it.clone()));
    let app_type = arguments.in_app.then(|| ("app_type".to_owned(), "debuggable".to_owned()));
    options
        .metadata
        .splice(..0, phone.iter().flat_map(Phone::metadata).chain(package).chain(app_type));
    // In an app, whoever started us has changed the settings.
    let tuned = match &phone {
        Some(phone) if !is_root && !arguments.in_app && options.tune => Some(Tuned::apply(phone)?),
        Some(phone) if !is_root && !arguments.in_app => Tuned::unharden(phone)?,
        _ => None,
    };
    tuned.iter().for_each(|tuned| terminal::say(tuned.announcement()));
    options.tune &= is_root || phone.is_none();
    Ok((options, app, tuned))
}

pub fn restore_settings(tuned: &mut Option<Tuned>) {
    tuned.as_mut().map_or(Ok(()), Tuned::restore).unwrap_or_else(terminal::warn);
}

/// Opens the session, and tells of its warnings.
pub fn open_session(options: Options, arguments: &RecordArgs) -> anyhow::Result<Session> {
    let mut session = Session::open(options)?;
    session.set_stepper(arguments.unwinder.unwrap_or_default());
    if arguments.stop_at_sample {
        session.allow_stop_at_sample()?;
    }
    if arguments.children {
        session.attach_descendants();
    } else if !arguments.pids.is_empty() && !arguments.no_inherit {
        note_descendants(session.unrecorded_descendants().len());
    }
    session.warnings().iter().for_each(|warning| warn(warning, arguments));
    Ok(session)
}

/// Returns the command's exit status, or 0 if there is no command or it is left running.
pub fn wait_for_command(mut child: ChildHandle) -> u8 {
    if child.runs_on() {
        terminal::say("waiting for the command, which runs on without being recorded");
    }
    child.exit_status().unwrap_or_else(|pid| {
        terminal::warn(format_args!("the command is still running; `kill -9 {pid}` ends it"));
        0
    })
}

fn warn(warning: &Warning, arguments: &RecordArgs) {
    match warning {
        Warning::RingsShrunk { .. } if is_android() && !arguments.tune => {
            terminal::warn(format_args!("{warning}; --tune allows more"))
        }
        _ => terminal::warn(warning),
    }
}

fn note_descendants(count: usize) {
    if count > 0 {
        let descendants = counted(count as u64, "descendant that is", "descendants that are");
        terminal::note(format_args!(
            "-p leaves out {descendants} running already; --children records descendants too"
        ));
    }
}
