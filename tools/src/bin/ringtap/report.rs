//! `ringtap report`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use regex_lite::Regex;
use ringtap_profile::Conversion;
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, WrittenFile};
use ringtap_proto::{Event, summary};
use ringtap_report::{Annotation, By, Order, Report, ReportOptions, ReportReader, Table, View};

use crate::args::{BaseArgs, InputArgs, SelectionArgs, SymbolArgs, destination_parser, pattern};
use crate::error::usage;
use crate::{convert, terminal};

const EXAMPLES: &str = "\
Examples:
  ringtap report perf.data
  ringtap report perf.data --tree --thread RenderThread
  ringtap report perf.data --callers 'malloc|free'
  ringtap report perf.data --annotate '^parse' --asm
  ringtap report perf.data --waits --thread main
  ringtap report new.data --base old.data -o change.svg
  ringtap report new{1..5}.data --base=old{1..5}.data --average --fail-above 10%";

/// The exit status if `--fail-above` finds too much growth.
const HAS_REGRESSED: u8 = 3;

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArgs,
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,
    /// Start the tree, or the flame graph, with the busiest functions, and show their callers
    #[arg(long, aliases = ["invert", "reverse"], conflicts_with = "callers")]
    inverted: bool,
    /// Show the source of the functions that match, with the cost of each line
    #[arg(long, alias = "list", value_name = "REGEX", value_parser = pattern, conflicts_with_all = ["tree", "inverted", "callers", "by", "lines", "sort", "base", "output", "no_inline"])]
    annotate: Option<Regex>,
    /// With --annotate: show their instructions, beside their lines
    #[arg(long, alias = "disasm", requires = "annotate")]
    asm: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long, aliases = ["callees", "peek"], value_name = "REGEX", value_parser = pattern)]
    callers: Option<Regex>,
    /// List the longest waits of a recording with --trace-offcpu, and what ended each
    #[arg(long, conflicts_with_all = ["tree", "inverted", "annotate", "callers", "by", "lines", "sort", "min_percent", "base", "average", "output", "on_cpu"])]
    waits: bool,
    /// What to add up by
    #[arg(long, alias = "split", value_enum, default_value_t, value_name = "WHAT")]
    by: ByArg,
    /// Add up by the values of a label, such as host, service_name or pod
    #[arg(long, value_name = "KEY", conflicts_with_all = ["by", "lines", "annotate", "waits"])]
    by_label: Option<String>,
    /// The same as --by line
    #[arg(long, conflicts_with = "by")]
    lines: bool,
    /// Do not look up inlined functions. With --json or --base, that takes --inline anyway
    #[arg(long, alias = "no-inlines", conflicts_with_all = ["source_lines", "lines"])]
    no_inline: bool,
    /// Keep an interpreter's own frames, and do not fold them into the function that they serve
    #[arg(long)]
    show_runtime_frames: bool,
    /// What to rank by: the time in a function itself, or with all that it calls
    #[arg(long, value_enum, default_value_t, value_name = "BY")]
    sort: SortArg,
    /// How many rows to show, or 0 for all [default: 25; 10 waits; all of a tree, or of JSON]
    #[arg(short = 'n', long, alias = "top", value_name = "ROWS")]
    limit: Option<usize>,
    /// Hide rows with a smaller total [default: 0.5 in a tree as text, else 0]; with --fail-above, do not judge them either [default: 2]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// Show the change from this profile; repeatable
    #[arg(long, alias = "diff-base", value_name = "IN")]
    base: Vec<PathBuf>,
    /// Scale the base to the same total, and so compare shares
    #[arg(long, requires = "base")]
    normalize: bool,
    /// Take each input for one run, and show the mean of the runs instead of their sum
    #[arg(long)]
    average: bool,
    /// Exit with 3 if the total, or a function that matters, grew by more than this and than noise
    #[arg(long, value_name = "PERCENT", value_parser = growth, requires = "base")]
    fail_above: Option<f64>,
    /// Print JSON, with exact numbers and whole names
    #[arg(long)]
    json: bool,
    /// Draw instead: NAME.html (interactive page) or NAME.svg (flame graph), of the change with --base, or NAME.dot (call graph)
    #[arg(short = 'o', long, value_name = "FILE", value_parser = destination_parser(), conflicts_with_all = ["tree", "callers", "json", "sort", "limit", "min_percent"])]
    output: Option<Destination>,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum ByArg {
    #[default]
    Function,
    Line,
    Address,
    #[value(alias = "dso")]
    Library,
    Thread,
    Process,
    #[value(alias = "cgroup")]
    Container,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum SortArg {
    #[default]
    #[value(name = "self", alias = "flat")]
    Own,
    #[value(aliases = ["cum", "children"])]
    Total,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok().filter(|it| (0.0..=100.0).contains(it));
    number.ok_or("give a percentage from 0 to 100, such as 0.5")
}

fn growth(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|it| (0.0..f64::INFINITY).contains(it));
    number.ok_or("give a percentage, such as 10%")
}

impl Arguments {
    fn options(&self) -> ReportOptions {
        let mut options = ReportOptions::default();
        let is_tree = self.tree || self.inverted;
        options.view = match (&self.callers, &self.output) {
            (Some(pattern), _) => View::Callers(pattern.clone()),
            (_, Some(output)) if output.format == OutputFormat::Svg => View::FlameGraph,
            _ if is_tree => View::Tree,
            _ => View::Top,
        };
        options.by = match self.by {
            _ if self.lines => By::Line,
            _ if self.by_label.is_some() => By::Label,
            _ if self.annotate.is_some() => By::Address,
            ByArg::Address => By::Address,
            ByArg::Function => By::Function,
            ByArg::Line => By::Line,
            ByArg::Library => By::Library,
            ByArg::Thread => By::Thread,
            ByArg::Process => By::Process,
            ByArg::Container => By::Container,
        };
        options.label = self.by_label.clone().unwrap_or_default();
        options.order = match self.sort {
            SortArg::Own => Order::Own,
            SortArg::Total => Order::Total,
        };
        let rows = self.limit.unwrap_or(if self.json || is_tree {
            0
        } else if self.waits {
            10
        } else {
            25
        });
        options.max_rows = (rows > 0).then_some(rows);
        options.min_percent =
            self.min_percent.unwrap_or(if is_tree && !self.json { 0.5 } else { 0.0 });
        options.gate_min_percent = self.min_percent;
        (options.average, options.fail_above) = (self.average, self.fail_above);
        options.normalize = self.normalize;
        options.is_inverted = self.inverted;
        // Scripts have always had the scheduler's frames in the whole profile's JSON.
        options.trims_waits = matches!((&options.view, options.order), (View::Top, Order::Own))
            && (self.annotate.is_none() && self.output.is_none())
            && (!self.json || self.selection.selection().off_cpu);
        options.show_runtime_frames = self.show_runtime_frames;
        options
    }

    fn read(&self) -> Result<Report> {
        self.read_with(|reader, inputs, visit| reader.read(inputs, &self.base, visit))
    }

    fn read_with<T>(
        &self,
        read: impl FnOnce(ReportReader, &[PathBuf], &mut dyn FnMut(&Event)) -> Result<T>,
    ) -> Result<T> {
        let options = self.options();
        // A base is often of a build that is gone, and its time must not seem to have moved.
        let shows_inlined = !self.no_inline && !self.json && self.base.is_empty();
        let symbol_options = match options.by {
            By::Line | By::Address if !self.no_inline => {
                self.symbols.symbol_options_with_lines()?
            }
            By::Library => self.symbols.symbol_options()?,
            _ if shows_inlined => self.symbols.symbol_options()?.with_local_lines(),
            _ => self.symbols.symbol_options()?,
        };
        let mut export = self.symbols.export()?;
        let mut reader = ReportReader::new(options, self.inputs.options(), symbol_options);
        reader.selection = self.selection.selection();
        reader.warns_of_losses = self.output.is_some();
        let report = read(reader, &self.inputs.or_perf_data().names, &mut |event| {
            if let Some(export) = &mut export {
                export.add(event);
            }
        })?;
        if let Some(export) = export {
            export.write(terminal::diagnostics())?;
        }
        Ok(report)
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    match (&arguments.output, &arguments.annotate) {
        (Some(destination), _) if destination.format == OutputFormat::Html => {
            write_page(arguments, destination).map(|()| ExitCode::SUCCESS)
        }
        (Some(destination), _) => draw(arguments, destination).map(|it| verdict(&it)),
        (_, Some(pattern)) => annotate(arguments, pattern).map(|()| ExitCode::SUCCESS),
        _ if arguments.waits => list_waits(arguments).map(|()| ExitCode::SUCCESS),
        _ => print(arguments).map(|it| verdict(&it)),
    }
}

/// Tells the verdict of `--fail-above`, if that was given.
fn verdict(report: &Report) -> ExitCode {
    let Some(gate) = report.gate() else { return ExitCode::SUCCESS };
    gate.describe(report.measure()).iter().for_each(terminal::say);
    if gate.has_failed() { HAS_REGRESSED.into() } else { ExitCode::SUCCESS }
}

fn list_waits(arguments: &Arguments) -> Result<()> {
    let waits = arguments.read_with(ReportReader::read_waits)?;
    print_with(|out| match arguments.json {
        true => waits.write_json(out),
        false => waits.write_text(out, terminal::width()),
    })
}

fn print(arguments: &Arguments) -> Result<Report> {
    let report = arguments.read()?;
    let table = if arguments.json {
        Table::json(&report)?
    } else {
        Table::text(&report, terminal::width())?
    };
    print_with(|out| table.write(out))?;
    report.advise_on_symbols(terminal::diagnostics());
    Ok(report)
}

fn annotate(arguments: &Arguments, pattern: &Regex) -> Result<()> {
    let files = arguments.symbols.source_files()?;
    let report = arguments.read()?;
    report.advise_on_symbols(terminal::diagnostics());
    let list = if arguments.asm { Annotation::assembly } else { Annotation::source };
    let annotation = list(&report, pattern, &files)?;
    print_with(|out| match arguments.json {
        true => annotation.write_json(out),
        false => annotation.write_text(out, terminal::width()),
    })?;
    annotation.warn(terminal::diagnostics());
    Ok(())
}

fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if let Err(error) = write(&mut out).and_then(|()| out.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        bail!("cannot print the report: {error}");
    }
    Ok(())
}

fn draw(arguments: &Arguments, destination: &Destination) -> Result<Report> {
    let write = match destination.format {
        OutputFormat::Svg => summary::write_flame_graph,
        OutputFormat::Dot if arguments.inverted => {
            return usage("a call graph cannot be inverted; write NAME.svg");
        }
        OutputFormat::Dot if arguments.base.is_empty() => summary::write_call_graph,
        OutputFormat::Dot => return usage("a call graph cannot show a change; write NAME.svg"),
        _ => {
            return usage(
                "report draws NAME.html, NAME.svg or NAME.dot; redirect its text with >, or use convert for other formats",
            );
        }
    };
    destination.refuse_if_input(&arguments.inputs.or_perf_data().names)?;
    destination.refuse_if_input(&arguments.base)?;
    destination.check_writable()?;
    let report = arguments.read()?;
    let (tree, measure) = (report.tree(), report.measure());
    if tree.total().weight == 0 {
        bail!("{} has no samples of {}, so there is nothing to draw", report.name(), measure.event);
    }
    let mut file = AtomicFile::create(&destination.path)?;
    let mut out = BufWriter::new(file.handle()?);
    write(&mut out, tree, measure)
        .and_then(|()| out.flush())
        .map_err(|error| file.add_context(error))?;
    drop(out);
    file.commit_ignoring_broken_pipe()?;
    WrittenFile::new(destination.clone(), tree.total().samples).announce(terminal::diagnostics());
    report.advise_on_symbols(terminal::diagnostics());
    Ok(report)
}

/// A page has every view, so it is made from the samples and not from a report.
fn write_page(arguments: &Arguments, destination: &Destination) -> Result<()> {
    let Arguments { symbols, base, normalize, .. } = arguments;
    if arguments.average || arguments.fail_above.is_some() {
        return usage(
            "a page takes neither --average nor --fail-above; write NAME.svg, or write the page with a second command",
        );
    }
    let inputs = arguments.inputs.or_perf_data();
    let mut conversion =
        Conversion::new(symbols.symbol_options()?, terminal::diagnostics().clone());
    conversion.selection = arguments.selection.selection();
    conversion.show_runtime_frames = arguments.show_runtime_frames;
    conversion.inlines_in_pictures = !arguments.no_inline;
    conversion.page = symbols.page_options()?;
    destination.refuse_if_input(base)?;
    BaseArgs { base: base.clone(), normalize: *normalize }.apply(&mut conversion, &inputs)?;
    convert::write(&conversion, &inputs, vec![destination.clone()], symbols.export()?, None)
}
