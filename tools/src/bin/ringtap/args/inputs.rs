//! The options that name the profiles to read.

use std::io::{self, BufRead, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ringtap_profile::input::{Input, InputFormat, InputOptions};

use crate::terminal;

const PERF_DATA: &str = "perf.data";

/// The inputs of a command.
#[derive(Args)]
pub struct InputArgs {
    /// Profiles and system traces: files, URLs or - for standard input, plain, gzipped or zipped; several are merged
    #[arg(value_name = "IN")]
    pub names: Vec<PathBuf>,
    /// The same, as perf spells it [default: standard input; for report and open, perf.data if that has nothing]
    #[arg(short = 'i', long = "input", value_name = "IN")]
    more_names: Vec<PathBuf>,
    /// Their format [default: recognised by content]
    #[arg(long, alias = "format", value_name = "FORMAT", value_parser = format_parser())]
    pub input_format: Option<InputFormat>,
}

impl InputArgs {
    pub fn of_file(path: &Path) -> Self {
        Self { names: vec![path.to_owned()], more_names: Vec::new(), input_format: None }
    }

    /// With all inputs in [`Self::names`]. If none is named, that is standard input.
    pub fn or_standard_input(&self) -> Self {
        self.or(|| "-")
    }

    /// The same, but it is `perf.data` if that exists and nothing comes from standard input.
    /// `convert` does not do this, because users paste Instruments' text into it.
    pub fn or_perf_data(&self) -> Self {
        self.or(|| if Path::new(PERF_DATA).is_file() && !has_input() { PERF_DATA } else { "-" })
    }

    fn or(&self, default: impl FnOnce() -> &'static str) -> Self {
        let mut names = [&self.more_names[..], &self.names].concat();
        if names.is_empty() {
            names.push(default().into());
        }
        Self { names, more_names: Vec::new(), ..*self }
    }

    pub fn options(&self) -> InputOptions {
        let mut options = input_options();
        options.format = self.input_format;
        options
    }

    pub fn open(&self) -> Result<Vec<Input>> {
        self.options().open_arguments(&self.names)
    }
}

/// Whether a pipe or a file has any bytes for standard input. A slow writer cannot be told from a
/// pipe that stays open and unused, so this waits for it, and says so.
fn has_input() -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(io::stdin().lock().fill_buf().is_ok_and(|it| !it.is_empty()))
    });
    receiver.recv_timeout(Duration::from_secs(2)).unwrap_or_else(|_| {
        terminal::say(format_args!("waiting for standard input; to read {PERF_DATA}, name it"));
        receiver.recv().unwrap_or(false)
    })
}

/// How every subcommand opens a profile.
pub fn input_options() -> InputOptions {
    let mut options = InputOptions::default();
    options.maps_binaries = true;
    options.diagnostics = terminal::diagnostics().clone();
    options
}

fn format_parser() -> impl TypedValueParser<Value = InputFormat> {
    let values = InputFormat::ALL.iter().map(|format| {
        let names = format.names();
        PossibleValue::new(names[0]).aliases(&names[1..])
    });
    PossibleValuesParser::new(values).try_map(|name| {
        let format = InputFormat::ALL.iter().find(|it| it.names().contains(&name.as_str()));
        format.copied().ok_or("no such format")
    })
}
