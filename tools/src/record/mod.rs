//! `ringtap record`.

mod arguments;
mod failures;
mod files;
mod filters;
mod rotation;
mod simpleperf;
mod sink;
mod summary;
mod system_trace;
mod values;
mod window;

use std::io::Write;
use std::process::ExitCode;

use clap::ArgMatches;
use ringtap_recorder::Session;

pub use self::arguments::Arguments;
use self::failures::Failures;
use self::files::Plan;
use self::rotation::Rotation;
use self::sink::{Recording, Store};
use self::system_trace::SystemTrace;
use self::window::Window;
use crate::output::StagedFile;
use crate::terminal;

pub fn run(arguments: &Arguments, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let options = arguments.options(matches)?;
    let destinations = arguments.destinations()?;
    let staged = files::stage(&destinations)?;
    let stats_file = arguments.stats.as_deref().map(StagedFile::create).transpose()?;
    let failures = arguments.keep_failed.as_deref().map(Failures::create).transpose()?;
    let system_trace = arguments
        .with_trace
        .as_ref()
        .map(|config| SystemTrace::start(config.as_deref()))
        .transpose()?;

    let session = Session::open(options)?;
    session.notices().iter().for_each(terminal::warn);
    let (header, budget) = (session.header().clone(), session.budget());
    let plan =
        Plan { destinations, presentation: arguments.presentation, header, memory: budget.writers };
    let store: Box<dyn Store> = match arguments.last {
        Some(length) => Box::new(Window::new(plan, staged, length, budget.window)),
        None => Box::new(Rotation::new(plan, staged, arguments, system_trace)?),
    };
    let outcome = session.run(Recording::new(store, failures, arguments))?;

    outcome.notices.iter().for_each(terminal::warn);
    let finished = outcome.sink.map_err(anyhow::Error::from).and_then(|recording| {
        let (stats, written) = recording.into_results();
        let summary = summary::Summary {
            stats,
            written,
            stop: outcome.stop,
            elapsed: outcome.elapsed,
            stragglers: outcome.stragglers,
            copied_deep: outcome.copied_deep,
        };
        summary.print(arguments);
        let Some(mut file) = stats_file else { return Ok(()) };
        writeln!(file.handle()?, "{:#}", summary.json()).map_err(|error| file.explain(error))?;
        Ok(file.commit(None)?)
    });
    // The error is told now, since the command may run on for long.
    let failure = finished.err().inspect(|error| terminal::error(format_args!("{error:#}")));
    let status = outcome.aftermath.exit_status().unwrap_or_else(|pid| {
        terminal::warn(format_args!("the command is still running; `kill -9 {pid}` ends it"));
        0
    });
    Ok(failure.as_ref().map_or(status, crate::exit_status).into())
}
