//! The options that name the profiles to read.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use ringtap_profile::input::{Input, InputFormat, InputOptions};

use crate::terminal;

/// The inputs of a command.
#[derive(Args)]
pub struct InputArgs {
    /// Profiles and system traces: files, URLs or - for standard input, plain, gzipped or zipped; several are merged
    #[arg(value_name = "IN", default_value = "-")]
    pub names: Vec<PathBuf>,
    /// Their format [default: recognised by content]
    #[arg(long, alias = "format", value_name = "FORMAT", value_parser = format_parser())]
    pub input_format: Option<InputFormat>,
}

impl InputArgs {
    /// Reads `perf.data` instead of standard input, if that is a terminal and the file exists.
    /// `convert` does not do this, because users paste Instruments' text into it.
    pub fn or_perf_data(&self) -> Self {
        let perf_data = Path::new("perf.data");
        let reads_terminal = self.names == [Path::new("-")] && io::stdin().is_terminal();
        let names = if reads_terminal && perf_data.is_file() {
            vec![perf_data.into()]
        } else {
            self.names.clone()
        };
        Self { names, ..*self }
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
