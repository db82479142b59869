//! `ringtap symbolize`: a conversion that also adds source lines, and lists what is still missing.

use anyhow::Result;
use ringtap_profile::symbols::MissingSymbols;

use crate::convert::{self, Arguments};
use crate::terminal;

pub const EXAMPLES: &str = "\
Examples:
  ringtap symbolize perf.data -o lines.pb.gz
  ringtap symbolize phone.pftrace --symbol-paths out/target/product/generic/symbols -o named.pftrace
  ringtap symbolize profile.json.gz --debuginfod https://debuginfod.debian.net -o named.json.gz";

pub fn run(arguments: &Arguments) -> Result<()> {
    let symbol_options = arguments.symbols.symbol_options_with_lines()?;
    let mut missing = MissingSymbols::default();
    convert::run_with(arguments, symbol_options.clone(), Some(&mut |event| missing.add(event)))?;
    if let Some(symbolizer) = &symbol_options.symbolizer {
        missing.report(symbolizer, terminal::diagnostics());
    }
    Ok(())
}
