//! `ringtap convert`.

use std::collections::HashSet;
use std::path;

use anyhow::{Result, bail};
use clap::Args;
use ringtap_profile::input::{Input, loss_warning, merged_name};
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, SymbolExport, WrittenFile};
use ringtap_profile::{Conversion, EventVisitor};
use ringtap_proto::Event;
use ringtap_unwinder::SymbolOptions;

use crate::args::{
    BaseArgs, FormatArgs, InputArgs, OUTPUT_HELP, PprofArgs, SelectionArgs, SymbolArgs,
    destination_parser,
};
use crate::error::usage;
use crate::terminal;

const DEFAULT_OUTPUT: &str = "profile.pb.gz";

const EXAMPLES: &str = "\
Examples:
  ringtap convert perf.data -o cpu.pb.gz -o cpu.json.gz -o cpu.svg
  ringtap convert new.data --base old.data -o change.html
  ringtap convert system.pftrace cpu.data -o both.pftrace
  ringtap convert simpleperf.data --proguard-mapping mapping.txt -o app.txt
  pbpaste | ringtap convert --pidTag 123:browser";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArgs,
    #[arg(short = 'o', long = "output", value_name = "FILE", value_parser = destination_parser(), help = format!("{OUTPUT_HELP}; repeatable [default: {DEFAULT_OUTPUT}]"))]
    outputs: Vec<Destination>,
    #[command(flatten)]
    formats: FormatArgs,
    #[command(flatten)]
    base: BaseArgs,
    #[command(flatten)]
    pprof: PprofArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    run_with(arguments, arguments.symbols.symbol_options()?, None)
}

/// Converts with the given symbol options. `observe` sees each event that is kept.
pub fn run_with(
    arguments: &Arguments,
    symbol_options: SymbolOptions,
    observe: EventVisitor<'_>,
) -> Result<()> {
    let diagnostics = terminal::diagnostics();
    let export = arguments.symbols.export()?;
    let mut outputs = arguments.outputs.clone();
    if outputs.is_empty() && export.is_none() {
        outputs.push(Destination::new(OutputFormat::Pprof, DEFAULT_OUTPUT));
    }
    let mut conversion = Conversion::new(symbol_options, diagnostics.clone());
    arguments.formats.apply(&mut conversion);
    conversion.advises_on_lines = observe.is_none(); // `symbolize` has a list of its own
    let given = arguments.inputs.or_standard_input();
    conversion.selection = arguments.selection.selection();
    conversion.pprof = arguments.pprof.options(&outputs)?;
    conversion.page = arguments.symbols.page_options()?;
    if !arguments.base.base.is_empty() && outputs.iter().any(|it| it.format != OutputFormat::Html) {
        return usage("only a page can show --base; write NAME.html, or use `ringtap report`");
    }
    outputs.iter().try_for_each(|it| it.refuse_if_input(&arguments.base.base))?;
    arguments.base.apply(&mut conversion, &arguments.inputs)?;
    write(&conversion, &given, outputs, export, observe)
}

/// Opens the inputs that are `given`, and writes, commits and announces the outputs.
pub fn write(
    conversion: &Conversion,
    given: &InputArgs,
    outputs: Vec<Destination>,
    mut export: Option<SymbolExport>,
    mut observe: EventVisitor<'_>,
) -> Result<()> {
    let diagnostics = terminal::diagnostics();
    // An output that is split by process is written under other names, and commits those itself.
    let is_split = |output: &Destination| conversion.pprof.splits(output.format);
    for output in outputs.iter().filter(|it| !is_split(it)) {
        output.refuse_if_input(&given.names)?;
    }
    refuse_repeats(&outputs)?;
    outputs.iter().try_for_each(Destination::check_writable)?;
    let inputs = given.open()?;
    let files = outputs.iter().map(|output| AtomicFile::create(&output.path));
    let files = files.collect::<Result<Vec<_>, _>>()?;

    let targets: Vec<_> = outputs.iter().map(|output| output.format).zip(&files).collect();
    let needs_events = export.is_some() || observe.is_some();
    let mut visit = |event: &Event| {
        if let Some(export) = &mut export {
            export.add(event);
        }
        if let Some(observe) = &mut observe {
            observe(event);
        }
    };
    let samples =
        conversion.write_all(&inputs, &targets, needs_events.then_some(&mut visit as _))?;
    if let Some(warning) = loss_warning(&inputs) {
        terminal::warn(warning);
    }
    check_empty_outputs(&inputs, &outputs, &samples)?;

    let whole = outputs.into_iter().zip(samples).zip(files).filter(|it| !is_split(&it.0.0));
    let (written, files): (Vec<_>, Vec<_>) = whole.unzip();
    AtomicFile::commit_all(files, AtomicFile::commit_ignoring_broken_pipe)?;
    for (destination, samples) in written {
        WrittenFile::new(destination, samples.unwrap_or(0)).announce(diagnostics);
    }
    if let Some(export) = export {
        export.write(diagnostics)?;
    }
    Ok(())
}

/// An output without samples gets a warning, and must not replace an existing file.
fn check_empty_outputs(
    inputs: &[Input],
    outputs: &[Destination],
    samples: &[Option<u64>],
) -> Result<()> {
    let empty: Vec<_> =
        outputs.iter().zip(samples).filter(|it| *it.1 == Some(0)).map(|it| it.0).collect();
    let input = merged_name(inputs);
    if let Some(existing) = empty.iter().find(|it| it.path.is_file()) {
        let name = existing.path.display();
        bail!("{input} has no samples, so {name} is left as it is; choose a new name");
    }
    if !empty.is_empty() {
        terminal::warn(format_args!("{input} has no samples"));
    }
    Ok(())
}

/// Refuses two outputs with one path, since the later would replace the earlier.
fn refuse_repeats(outputs: &[Destination]) -> Result<()> {
    let mut seen = HashSet::new();
    for Destination { path, .. } in outputs.iter().filter(|it| !it.is_stream()) {
        if path::absolute(path).is_ok_and(|it| !seen.insert(it)) {
            return usage(format!("{path:?} is named twice: give each output its own file"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stream_takes_several_outputs() {
        let outputs = |paths: [&str; 2]| paths.map(|it| Destination::new(OutputFormat::Folded, it));
        assert!(refuse_repeats(&outputs(["a.folded", "./a.folded"])).is_err());
        assert!(refuse_repeats(&outputs(["a.folded", "b.folded"])).is_ok());
        assert!(refuse_repeats(&outputs(["-", "-"])).is_ok());
    }
}
