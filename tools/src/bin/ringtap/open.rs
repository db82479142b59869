//! `ringtap open`.

use anyhow::Result;
use clap::Args;
use ringtap_profile::Conversion;
use ringtap_unwinder::SymbolOptions;

use crate::args::{BaseArgs, FormatArgs, InputArgs, SelectionArgs, SymbolArgs};
use crate::error::usage;
use crate::terminal;
use crate::viewer::ViewerArgs;

const EXAMPLES: &str = "\
Examples:
  ringtap open perf.data
  ringtap open perf.data --viewer html --embed-source
  ringtap open cpu.pb.gz --viewer firefox
  ringtap open 'localhost:6060/debug/pprof/profile?seconds=10' --viewer flamegraph";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    viewer: ViewerArgs,
    #[command(flatten)]
    formats: FormatArgs,
    #[command(flatten)]
    base: BaseArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.viewer.check()?;
    let mut conversion =
        Conversion::new(arguments.symbols.symbol_options()?, terminal::diagnostics().clone());
    arguments.formats.apply(&mut conversion);
    conversion.selection = arguments.selection.selection();
    if arguments.symbols.export()?.is_some() {
        return usage("open writes no files: give --export-symbols to `ringtap convert`");
    }
    conversion.page = arguments.symbols.page_options()?;
    arguments.base.apply(&mut conversion, &arguments.inputs)?;
    // Some systems set DEBUGINFOD_URLS for everyone, so only options count as asking for symbols.
    let SymbolOptions { paths, proguard, .. } = &conversion.symbol_options;
    let asks_for_names =
        arguments.symbols.slow_option().is_some() || !paths.is_empty() || !proguard.is_empty();
    arguments.viewer.show(&arguments.inputs.or_perf_data(), &conversion, asks_for_names)
}
