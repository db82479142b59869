//! `ringtap recover`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use ringtap_profile::Conversion;
use ringtap_profile::input::{Input, InputFormat};
use ringtap_profile::output::{
    AtomicFile, Destination, OutputFormat, WrittenFile, is_being_written, journal_path,
    noted_format, remove_partial,
};
use ringtap_profile::symbols::keep_names;
use ringtap_profile::text::cannot_read;
use ringtap_proto::Event;

use crate::args::{FormatArgs, SymbolArgs, destination_parser, input_options};
use crate::error::usage;
use crate::{statistics, terminal};

const EXAMPLES: &str = "\
Examples:
  ringtap recover perf.data.partial
  ringtap recover service.pftrace.partial -o so-far.pb.gz";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    /// What a recording left when it was killed, or when its disk filled up
    #[arg(value_name = "OUT.partial")]
    partial: PathBuf,

    /// Write here, and keep the partial file [default: OUT, and remove the partial file]
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = destination_parser())]
    output: Option<Destination>,
    #[command(flatten)]
    formats: FormatArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { partial, output, formats, symbols } = arguments;
    let diagnostics = terminal::diagnostics();
    let mut conversion = Conversion::new(symbols.symbol_options()?, diagnostics.clone());
    formats.apply(&mut conversion);
    conversion.page = symbols.page_options()?;
    let export = symbols.export()?;
    let (name, journal) = (partial.display(), journal_path(partial));
    let input = input_options().open_recording(partial)?;
    let format = match input.format {
        InputFormat::PerfData => OutputFormat::PerfData,
        InputFormat::Perfetto => OutputFormat::Perfetto,
        _ => {
            // If nothing can read it, that is the error to give.
            count_samples(&input)?;
            bail!("{name} is not a recording's partial file; `ringtap convert` reads what it holds")
        }
    };
    let destination = match output {
        Some(destination) => destination.clone(),
        None if is_being_written(partial) => {
            bail!("{name} is still being written; stop its recording, or copy it with -o")
        }
        None if partial.extension().is_some_and(|it| it == "partial") => {
            original_destination(partial, format)
        }
        None => {
            return usage(format!("{name} does not end in .partial, so name the output with -o"));
        }
    };
    let mut file = AtomicFile::create(&destination.path)?;
    let samples = match conversion.write(std::slice::from_ref(&input), destination.format, &file)? {
        Some(samples) => samples,
        None => count_samples(&input)?,
    };
    if samples == 0 {
        bail!(
            "{name} was cut off before its first sample, so there is nothing to recover; delete it"
        );
    }
    if format == OutputFormat::PerfData && !journal.exists() {
        terminal::warn(format_args!(
            "{} is missing, and the functions' names were in it",
            journal.display()
        ));
    }
    file.commit(None)?;
    if let Some(mut export) = export {
        conversion.for_each_event(&[input], |event| export.add(event))?;
        export.write(diagnostics)?;
    }
    if output.is_none() {
        remove_partial(partial).with_context(|| format!("cannot remove {name}"))?;
    }
    terminal::say(format_args!("recovered {}", statistics::samples(samples)));
    WrittenFile::new(destination, samples).announce(diagnostics);
    Ok(())
}

/// The output that `partial` was going to become. `format` is that of its content.
///
/// A file that was moved aside, as `NAME.EXT.N.partial`, gets the first free `NAME.N.EXT`.
fn original_destination(partial: &Path, format: OutputFormat) -> Destination {
    let stem = partial.with_extension("");
    let was_moved = stem.extension().and_then(|it| it.to_str()?.parse::<u64>().ok()).is_some();
    let path = if was_moved { stem.with_extension("") } else { stem };
    let named = noted_format(partial).or(OutputFormat::from_file_name(&path));
    let named = named.filter(|it| it.recording_format() == format);
    let original = Destination::new(named.unwrap_or(format), path);
    if !was_moved {
        return original;
    }
    let mut numbered = (1u64..).map(|number| original.with_suffix(&number.to_string()));
    numbered.find(|it| it.path.symlink_metadata().is_err()).unwrap_or(original)
}

fn count_samples(input: &Input) -> Result<u64> {
    let (mut reader, mut samples) = (input.reader(&keep_names(), None)?, 0);
    while let Some(event) = reader.read().with_context(|| cannot_read(&input.name))? {
        samples += u64::from(matches!(event, Event::Sample(_)));
    }
    Ok(samples)
}
