//! The options about output files.

use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ringtap_profile::Conversion;
use ringtap_profile::output::{Destination, OutputFormat};
use ringtap_proto::folded;

/// What `-o` takes.
pub const OUTPUT_HELP: &str = "NAME.data (perf.data), NAME.pftrace (Perfetto), NAME.pb.gz (pprof), \
    NAME.trace (Android Studio), NAME.json[.gz] (Firefox Profiler), NAME.folded, NAME.txt (perf script), \
    NAME.html (interactive page), NAME.svg (flame graph), NAME.dot (call graph), or any name after perf:, \
    perfetto:, pprof:, studio:, firefox:, folded:, script:, html:, svg: or dot:";

/// Parses the value of `-o`.
pub fn destination_parser() -> impl TypedValueParser<Value = Destination> {
    OsStringValueParser::new().try_map(parse_destination)
}

/// Takes `FORMAT:FILE`, or a file whose extension gives the format.
fn parse_destination(argument: OsString) -> Result<Destination, String> {
    if let Some((prefix, path)) = argument.to_str().and_then(|text| text.split_once(':'))
        && let Some(format) = OutputFormat::from_name(prefix)
    {
        if path.is_empty() {
            return Err(format!("name a file after \"{prefix}:\", or - for standard output"));
        }
        return Ok(Destination::new(format, path));
    }
    match OutputFormat::from_file_name(argument.as_ref()) {
        Some(format) => Ok(Destination::new(format, argument)),
        None => Err(format!("the extension names no format: write {OUTPUT_HELP}")),
    }
}

/// What some formats make of the stacks.
#[derive(Args, Clone, Copy)]
pub struct FormatArgs {
    /// What folded stacks count
    #[arg(long, value_enum, default_value_t)]
    weight: Weight,
    /// In pictures, keep an interpreter's own frames, and do not fold them into the function that they serve
    #[arg(long)]
    show_runtime_frames: bool,
    /// In pictures, do not look up inlined functions
    #[arg(long, alias = "no-inlines", conflicts_with = "source_lines")]
    no_inline: bool,
}

impl FormatArgs {
    pub fn apply(&self, conversion: &mut Conversion) {
        conversion.weight = self.weight();
        conversion.show_runtime_frames = self.show_runtime_frames;
        conversion.inlines_in_pictures = !self.no_inline;
        conversion.advises_on_lines = true;
    }

    pub fn weight(&self) -> folded::Weight {
        match self.weight {
            Weight::Samples => folded::Weight::Samples,
            Weight::Period => folded::Weight::Period,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Weight {
    #[default]
    Samples,
    /// Nanoseconds for a clock, with those off the CPU
    Period,
}
