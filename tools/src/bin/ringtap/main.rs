//! The `ringtap` command line: a module for each subcommand.

#![forbid(unsafe_code)]
// Where `record` cannot be built, some of the code that it shares with `android` is unused.
#![cfg_attr(not(any(target_os = "linux", target_os = "android")), allow(dead_code, unused))]

mod android;
mod args;
mod convert;
mod error;
mod interrupt;
mod manual;
mod open;
mod record_args;
mod recover;
mod report;
mod statistics;
mod symbolize;
mod terminal;
mod trace_config;
mod viewer;

#[cfg(any(target_os = "linux", target_os = "android"))]
mod machine;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod record;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod top;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};

const EXAMPLES: &str = "\
Examples:
  ringtap record -o cpu.svg -- ./program           a flame graph
  ringtap record -p 1234 --duration 10             a running process, into perf.data
  ringtap android --app org.example.app --launch   an app's start
  ringtap report perf.data                         where the time went
  ringtap open perf.data                           the same, in a browser";

/// A sampling CPU profiler for Android and Linux.
#[derive(Parser)]
#[command(name = "ringtap", version, before_help = EXAMPLES)]
enum Cli {
    /// Record a profile, unwinding and symbolizing its stacks as it runs
    #[cfg(any(target_os = "linux", target_os = "android"))]
    #[command(before_help = record::EXAMPLES)]
    Record(Box<record_args::RecordArgs>),
    /// Show the hottest functions live, of any target of `record`, or else of the whole machine
    #[cfg(any(target_os = "linux", target_os = "android"))]
    #[command(before_help = top::EXAMPLES, mut_args = top::hide_if_refused)]
    Top(Box<top::Arguments>),
    /// Record an app or a whole phone through adb
    #[command(before_help = android::EXAMPLES)]
    Android(Box<android::Arguments>),
    /// Convert and merge profiles and system traces
    Convert(Box<convert::Arguments>),
    /// Show where the time went: top functions, a call tree, callers, lines, or a comparison
    Report(Box<report::Arguments>),
    /// Add names, inlined frames and source lines to a profile
    #[command(before_help = symbolize::EXAMPLES)]
    Symbolize(Box<convert::Arguments>),
    /// Show a profile in Perfetto, in the Firefox Profiler or as a flame graph
    Open(Box<open::Arguments>),
    /// Finish a recording that was cut off
    Recover(Box<recover::Arguments>),
    /// Say what this machine allows, and how to allow more
    #[cfg(any(target_os = "linux", target_os = "android"))]
    #[command(before_help = "Example:\n  ringtap doctor")]
    Doctor,
    /// List the events that this machine can sample
    #[cfg(any(target_os = "linux", target_os = "android"))]
    #[command(before_help = "Example:\n  ringtap list hardware sched")]
    List {
        /// Only events of these kinds, or with one of these in their names
        #[arg(value_name = "WORD")]
        words: Vec<String>,
    },
    /// Print a shell's completions for ringtap
    #[command(
        before_help = "Example:\n  ringtap completions bash >~/.local/share/bash-completion/completions/ringtap"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write ringtap's man pages into a directory
    #[command(before_help = "Example:\n  ringtap man ~/.local/share/man/man1")]
    Man { directory: std::path::PathBuf },
}

fn main() -> ExitCode {
    let ran = command_line().and_then(|words| {
        let matches = Cli::command().get_matches_from(words);
        let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        run(cli, matches.subcommand().map_or(&matches, |subcommand| subcommand.1))
    });
    ran.unwrap_or_else(|error| {
        terminal::error(format_args!("{error:#}"));
        error::exit_status(&error).into()
    })
}

/// The command line, with the spellings of other tools translated into those that clap knows.
fn command_line() -> anyhow::Result<Vec<OsString>> {
    let mut rest = std::env::args_os();
    let mut words: Vec<_> = rest.by_ref().take(2).collect();
    words.extend(match words.get(1).and_then(|it| it.to_str()) {
        Some("android") => android::app_profiler::translate(rest)?,
        Some("convert") => rest.map(args::with_two_dashes).collect(),
        _ => rest.collect(),
    });
    Ok(words)
}

fn run(cli: Cli, matches: &ArgMatches) -> anyhow::Result<ExitCode> {
    match cli {
        Cli::Android(arguments) => android::run(&arguments, matches).map(|()| ExitCode::SUCCESS),
        Cli::Convert(arguments) => convert::run(&arguments).map(|()| ExitCode::SUCCESS),
        Cli::Report(arguments) => report::run(&arguments),
        Cli::Symbolize(arguments) => symbolize::run(&arguments).map(|()| ExitCode::SUCCESS),
        Cli::Open(arguments) => open::run(&arguments).map(|()| ExitCode::SUCCESS),
        Cli::Recover(arguments) => recover::run(&arguments).map(|()| ExitCode::SUCCESS),
        Cli::Completions { shell } => {
            manual::completions(Cli::command(), shell).map(|()| ExitCode::SUCCESS)
        }
        Cli::Man { directory } => {
            manual::pages(Cli::command(), &directory).map(|()| ExitCode::SUCCESS)
        }
        #[cfg(any(target_os = "linux", target_os = "android"))]
        Cli::Record(arguments) => record::run(&arguments, matches),
        #[cfg(any(target_os = "linux", target_os = "android"))]
        Cli::Top(arguments) => top::run(*arguments, matches),
        #[cfg(any(target_os = "linux", target_os = "android"))]
        Cli::Doctor => Ok(machine::doctor()),
        #[cfg(any(target_os = "linux", target_os = "android"))]
        Cli::List { words } => Ok(machine::list(&words)),
    }
}
