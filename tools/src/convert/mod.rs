//! `ringtap convert`.

mod conversion;
mod pprof_options;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use ringtap_proto::Event;
use ringtap_unwinder::Naming;

pub use self::conversion::Conversion;
use self::pprof_options::PprofOptions;
pub use self::pprof_options::with_two_dashes;
use crate::input::{Input, Inputs};
use crate::output::{Destination, Format, OUTPUT_HELP, Presentation, StagedFile, Written};
use crate::selection::Selection;
use crate::symbols::SymbolOptions;
use crate::terminal;

const DEFAULT_OUTPUT: &str = "profile.pb.gz";

const EXAMPLES: &str = "\
Examples:
  ringtap convert perf.data -o cpu.pb.gz -o cpu.json.gz -o cpu.svg
  ringtap convert system.pftrace cpu.data -o both.pftrace
  ringtap convert simpleperf.data --proguard-mapping mapping.txt -o app.txt
  pbpaste | ringtap convert --pidTag 123:browser";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = Destination::parser(), help = format!("{OUTPUT_HELP}; repeatable [default: {DEFAULT_OUTPUT}]"))]
    outputs: Vec<Destination>,
    #[command(flatten)]
    presentation: Presentation,
    #[command(flatten)]
    pprof: PprofOptions,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    pub symbols: SymbolOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    run_with(arguments, arguments.symbols.naming()?).map(drop)
}

/// Gives back what is needed to read the inputs again.
pub fn run_with(arguments: &Arguments, naming: Naming) -> Result<(Conversion, Vec<Input>)> {
    let conversion = Conversion {
        presentation: arguments.presentation,
        selection: arguments.selection.clone(),
        pprof: arguments.pprof.clone(),
        ..Conversion::new(naming)
    };
    let (mut export, mut outputs) = (arguments.symbols.export()?, arguments.outputs.clone());
    if outputs.is_empty() && export.is_none() {
        outputs.push(Destination { format: Format::Pprof, path: PathBuf::from(DEFAULT_OUTPUT) });
    }
    arguments.pprof.check(&outputs)?;
    let is_split = |output: &Destination| arguments.pprof.splits(output.format);
    let names = &arguments.inputs.names;
    outputs.iter().filter(|it| !is_split(it)).try_for_each(|it| it.spare(names))?;
    let files = outputs.iter().map(|output| StagedFile::create(&output.path));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    let inputs = arguments.inputs.open()?;

    let targets: Vec<_> = outputs.iter().map(|output| output.format).zip(&files).collect();
    let mut visit = export.as_mut().map(|it| |event: &Event| it.symbols.add(event));
    let samples = conversion.write_all(&inputs, &targets, visit.as_mut().map(|it| it as _))?;
    let empty = || outputs.iter().zip(&samples).filter(|it| *it.1 == Some(0)).map(|it| it.0);
    if let Some(Destination { path, .. }) = empty().find(|it| it.path.is_file()) {
        let name = path.display();
        bail!("there are no samples in {names:?}, so {name} is left as it is; choose a new name");
    } else if empty().next().is_some() {
        terminal::warn("the input has no samples");
    }
    for ((destination, mut file), samples) in outputs.into_iter().zip(files).zip(samples) {
        if !is_split(&destination) {
            file.commit(None)?;
            Written { destination, samples: samples.unwrap_or(0) }.announce();
        }
    }
    export.map_or(Ok(()), |export| export.write())?;
    Ok((conversion, inputs))
}
