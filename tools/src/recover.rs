//! `ringtap recover`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use ringtap_proto::Event;

use crate::convert::Conversion;
use crate::input::{Input, InputFormat, cannot_read};
use crate::output::{
    Destination, Format, Presentation, StagedFile, Written, is_being_written, journal_of,
};
use crate::symbols::{SymbolOptions, no_naming};
use crate::{Usage, terminal};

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
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = Destination::parser())]
    output: Option<Destination>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    symbols: SymbolOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { partial, output, presentation, symbols } = arguments;
    let (conversion, export) = (
        Conversion { presentation: *presentation, ..Conversion::new(symbols.naming()?) },
        symbols.export()?,
    );
    let (name, journal) = (partial.display(), journal_of(partial));
    let input = Input::open(partial)?;
    let format = match input.format {
        InputFormat::PerfData => Format::PerfData,
        InputFormat::Perfetto => Format::Perfetto,
        _ => bail!("{name} is not an unfinished recording; `ringtap convert` reads it"),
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
            bail!(Usage(format!("{name} does not end in .partial, so name the output with -o")))
        }
    };
    let mut file = StagedFile::create(&destination.path)?;
    let samples = match conversion.write(std::slice::from_ref(&input), destination.format, &file)? {
        Some(samples) => samples,
        None => count_samples(&input)?,
    };
    if samples == 0 {
        bail!(
            "{name} was cut off before its first sample, so there is nothing to recover; delete it"
        );
    }
    if format == Format::PerfData && !journal.exists() {
        terminal::warn(format_args!(
            "{} is missing, and the functions' names were in it",
            journal.display()
        ));
    }
    file.commit(None)?;
    export.map_or(Ok(()), |export| conversion.export(std::slice::from_ref(&input), export))?;
    if output.is_none() {
        fs::remove_file(partial).with_context(|| format!("cannot remove {name}"))?;
        let _ = fs::remove_file(journal); // a trace has none
    }
    terminal::say(format_args!("recovered {}", terminal::counted(samples, "sample", "samples")));
    Written { destination, samples }.announce();
    Ok(())
}

/// A file that was moved aside, as `NAME.EXT.N.partial`, gets the first free `NAME.N.EXT`.
fn original_destination(partial: &Path, format: Format) -> Destination {
    let stem = partial.with_extension("");
    let was_moved = stem.extension().and_then(|it| it.to_str()?.parse::<u64>().ok()).is_some();
    let path = if was_moved { stem.with_extension("") } else { stem };
    let named = Format::of_name(&path).filter(|it| it.while_recording() == format);
    let original = Destination { format: named.unwrap_or(format), path };
    let mut numbered = (1u64..).map(|number| original.with_stamp(&number.to_string()));
    let free = was_moved.then(|| numbered.find(|it| it.path.symlink_metadata().is_err()));
    free.flatten().unwrap_or(original)
}

fn count_samples(input: &Input) -> Result<u64> {
    let (mut reader, mut samples) = (input.reader(&no_naming(), None)?, 0);
    while let Some(event) = reader.read().with_context(|| cannot_read(&input.name))? {
        samples += u64::from(matches!(event, Event::Sample(_)));
    }
    Ok(samples)
}
