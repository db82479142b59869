//! The groups of options that several subcommands share.

mod base;
mod inputs;
mod output;
mod pprof;
mod selection;
mod symbols;

pub use self::base::BaseArgs;
pub use self::inputs::{InputArgs, input_options};
pub use self::output::{FormatArgs, OUTPUT_HELP, destination_parser};
pub use self::pprof::{PprofArgs, with_two_dashes};
pub use self::selection::{SelectionArgs, pattern};
pub use self::symbols::SymbolArgs;
