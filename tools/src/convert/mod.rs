//! `ringtap convert`.

mod conversion;
mod pprof_options;

use std::collections::HashSet;
use std::path::{self, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use ringtap_proto::Event;
use ringtap_unwinder::Naming;

pub use self::conversion::Conversion;
use self::conversion::Visitor;
use self::pprof_options::PprofOptions;
pub use self::pprof_options::with_two_dashes;
use crate::input::{Inputs, joint_title, warn_of_losses};
use crate::output::{Destination, Format, OUTPUT_HELP, Presentation, StagedFile, Written};
use crate::selection::Selection;
use crate::symbols::SymbolOptions;
use crate::{Usage, terminal};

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
    run_with(arguments, arguments.symbols.naming()?, None)
}

/// `observe` sees each event that is kept.
pub fn run_with(arguments: &Arguments, naming: Naming, mut observe: Visitor<'_>) -> Result<()> {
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
    refuse_repeats(&outputs)?;
    outputs.iter().try_for_each(Destination::probe)?;
    let inputs = arguments.inputs.open()?;
    let files = outputs.iter().map(|output| StagedFile::create(&output.path));
    let files = files.collect::<Result<Vec<_>, _>>()?;

    let targets: Vec<_> = outputs.iter().map(|output| output.format).zip(&files).collect();
    let mut visit = (export.is_some() || observe.is_some()).then_some(|event: &Event| {
        export.iter_mut().for_each(|it| it.symbols.add(event));
        observe.iter_mut().for_each(|observe| observe(event));
    });
    let samples = conversion.write_all(&inputs, &targets, visit.as_mut().map(|it| it as _))?;
    warn_of_losses(&inputs);
    let empty = || outputs.iter().zip(&samples).filter(|it| *it.1 == Some(0)).map(|it| it.0);
    let input = joint_title(&inputs);
    if let Some(Destination { path, .. }) = empty().find(|it| it.path.is_file()) {
        let name = path.display();
        bail!("{input} has no samples, so {name} is left as it is; choose a new name");
    } else if empty().next().is_some() {
        terminal::warn(format_args!("{input} has no samples"));
    }
    for ((destination, mut file), samples) in outputs.into_iter().zip(files).zip(samples) {
        if !is_split(&destination) {
            file.commit_unless_unwanted()?;
            Written { destination, samples: samples.unwrap_or(0) }.announce();
        }
    }
    Ok(export.map_or(Ok(()), |export| export.write())?)
}

/// The later file would replace the earlier one.
fn refuse_repeats(outputs: &[Destination]) -> Result<(), Usage> {
    let mut seen = HashSet::new();
    for Destination { path, .. } in outputs.iter().filter(|it| !it.is_stream()) {
        if path::absolute(path).is_ok_and(|it| !seen.insert(it)) {
            return Err(Usage(format!("{path:?} is named twice: give each output its own file")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_takes_several_outputs() {
        let outputs = |paths: [&str; 2]| {
            paths.map(|it| Destination { format: Format::Folded, path: it.into() })
        };
        assert!(refuse_repeats(&outputs(["a.folded", "./a.folded"])).is_err());
        assert!(refuse_repeats(&outputs(["a.folded", "b.folded"])).is_ok());
        assert!(refuse_repeats(&outputs(["-", "-"])).is_ok());
    }
}
