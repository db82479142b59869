//! `ringtap record`.

mod arguments;
mod sink;
mod summary;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgMatches;
use ringtap_recorder::{Command, Session, Stop};

pub use self::arguments::Arguments;
use self::sink::Recording;
use crate::output::{Output, StagedFile};
use crate::terminal;

/// How long a command that has been signalled may take to end, before it is left to itself.
const GRACE: Duration = Duration::from_secs(3);
const KILLED_BY_SIGTERM: u8 = 128 + 15;

pub fn run(arguments: Arguments, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    let options = arguments.options(matches)?;
    let files = arguments.outputs.iter().map(|output| StagedFile::create(&output.path));
    let files = files.collect::<io::Result<Vec<_>>>()?;
    let stats_file = arguments.stats.as_deref().map(StagedFile::create).transpose()?;

    let session = Session::open(options)?;
    session.notices().iter().for_each(terminal::warn);
    let outputs = arguments.outputs.iter().zip(files);
    let outputs =
        outputs.map(|(output, file)| Output::start(output.format, file, session.header()));
    let recording = Recording::new(outputs.collect::<io::Result<_>>()?, session.header());
    let outcome = session.run(recording)?;

    let stats = outcome.sink?.into_stats();
    outcome.notices.iter().for_each(terminal::warn);
    summary::print(&stats, outcome.elapsed, &arguments);
    if let Some(mut file) = stats_file {
        let json = summary::json(&stats, outcome.elapsed, outcome.stragglers);
        writeln!(file.handle()?, "{json:#}").map_err(|error| file.explain(error))?;
        file.commit()?;
    }
    Ok(exit_status(outcome.command, outcome.stop).into())
}

fn exit_status(mut command: Command, stop: Stop) -> u8 {
    match command.wait(GRACE) {
        // Ending the command on time is what was asked for, and no failure of the command's.
        Some(KILLED_BY_SIGTERM) if stop == Stop::Duration => 0,
        Some(status) => status,
        None => {
            terminal::warn(format_args!(
                "the command is still running; `kill -9 {}` ends it",
                command.pid()
            ));
            0
        }
    }
}
