//! The `ringtap` command line: a module for each subcommand.

#![forbid(unsafe_code)]

#[cfg(any(target_os = "linux", target_os = "android"))]
mod output;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod record;
mod terminal;

use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

/// A sampling CPU profiler for Android and Linux.
#[derive(Parser)]
#[command(name = "ringtap", version)]
enum Cli {
    /// Record a profile, with stacks unwound and named on the spot
    #[cfg(any(target_os = "linux", target_os = "android"))]
    Record(record::Arguments),
}

fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let own_matches = matches.subcommand().map_or(&matches, |subcommand| subcommand.1);
    run(cli, own_matches).unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        terminal::error(format_args!("{error:#}"));
        exit_status(&error).into()
    })
}

#[allow(unused_variables)]
fn run(cli: Cli, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    match cli {
        #[cfg(any(target_os = "linux", target_os = "android"))]
        Cli::Record(arguments) => record::run(arguments, matches),
    }
}

#[allow(unused_variables)]
fn exit_status(error: &anyhow::Error) -> u8 {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    if let Some(error) = error.downcast_ref::<ringtap_recorder::Error>() {
        return error.exit_status();
    }
    1
}
