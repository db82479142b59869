//! `ringtap report`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use console::Term;
use regex_lite::Regex;
use ringtap_profile::output::{AtomicFile, Destination, OutputFormat, WrittenFile};
use ringtap_proto::summary;
use ringtap_report::{By, Order, Report, ReportOptions, ReportReader, Table, View};

use crate::args::{InputArgs, SelectionArgs, SymbolArgs, destination_parser, pattern};
use crate::error::usage;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  ringtap report perf.data
  ringtap report perf.data --tree --thread RenderThread
  ringtap report perf.data --callers 'malloc|free'
  ringtap report new.data --base old.data -o change.svg";

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    inputs: InputArgs,
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long, aliases = ["callees", "peek"], value_name = "REGEX", value_parser = pattern)]
    callers: Option<Regex>,
    /// What to add up by
    #[arg(long, alias = "split", value_enum, default_value_t, value_name = "WHAT")]
    by: ByArg,
    /// The same as --by line
    #[arg(long, conflicts_with = "by")]
    lines: bool,
    /// Look up inlined functions in the debug information
    #[arg(long)]
    inline: bool,
    /// Keep an interpreter's own frames, and do not fold them into the function that they serve
    #[arg(long)]
    show_runtime_frames: bool,
    /// What to rank by: the time in a function itself, or with all that it calls
    #[arg(long, value_enum, default_value_t, value_name = "BY")]
    sort: SortArg,
    /// How many rows to show, or 0 for all [default: 25; all of a tree, or of JSON]
    #[arg(short = 'n', long, alias = "top", value_name = "ROWS")]
    limit: Option<usize>,
    /// Hide rows with a smaller total [default: 0.5 in a tree as text, else 0]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// Show the change from this profile; repeatable
    #[arg(long, alias = "diff-base", value_name = "IN")]
    base: Vec<PathBuf>,
    /// Scale the base to the same total, and so compare shares
    #[arg(long, requires = "base")]
    normalize: bool,
    /// Print JSON, with exact numbers and whole names
    #[arg(long)]
    json: bool,
    /// Draw instead: NAME.svg (flame graph, of the change with --base) or NAME.dot (call graph)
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

impl Arguments {
    fn options(&self) -> ReportOptions {
        let mut options = ReportOptions::default();
        options.view = match (&self.callers, &self.output) {
            (Some(pattern), _) => View::Callers(pattern.clone()),
            (_, Some(output)) if output.format == OutputFormat::Svg => View::FlameGraph,
            _ if self.tree => View::Tree,
            _ => View::Top,
        };
        options.by = match self.by {
            _ if self.lines => By::Line,
            ByArg::Function => By::Function,
            ByArg::Line => By::Line,
            ByArg::Library => By::Library,
            ByArg::Thread => By::Thread,
            ByArg::Process => By::Process,
            ByArg::Container => By::Container,
        };
        options.order = match self.sort {
            SortArg::Own => Order::Own,
            SortArg::Total => Order::Total,
        };
        let rows = self.limit.unwrap_or(if self.json || self.tree { 0 } else { 25 });
        options.max_rows = (rows > 0).then_some(rows);
        options.min_percent =
            self.min_percent.unwrap_or(if self.tree && !self.json { 0.5 } else { 0.0 });
        options.normalize = self.normalize;
        options.show_runtime_frames = self.show_runtime_frames;
        options
    }

    fn read(&self) -> Result<Report> {
        let options = self.options();
        let symbol_options = if options.by == By::Line || self.inline {
            self.symbols.symbol_options_with_lines()?
        } else {
            self.symbols.symbol_options()?
        };
        let mut export = self.symbols.export()?;
        let mut reader = ReportReader::new(options, self.inputs.options(), symbol_options);
        reader.selection = self.selection.selection();
        reader.warns_of_losses = self.output.is_some();
        let report = reader.read(&self.inputs.or_perf_data().names, &self.base, &mut |event| {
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

pub fn run(arguments: &Arguments) -> Result<()> {
    match &arguments.output {
        Some(destination) => draw(arguments, destination),
        None => print(arguments),
    }
}

fn print(arguments: &Arguments) -> Result<()> {
    let report = arguments.read()?;
    let table = if arguments.json {
        Table::json(&report)?
    } else {
        Table::text(&report, terminal_width())?
    };
    let mut out = BufWriter::new(io::stdout().lock());
    if let Err(error) = table.write(&mut out).and_then(|()| out.flush())
        && error.kind() != ErrorKind::BrokenPipe
    {
        bail!("cannot print the report: {error}");
    }
    report.advise_on_symbols(terminal::diagnostics());
    Ok(())
}

/// A pipe or a file has no width, and so gets whole names, unless `COLUMNS` is set.
fn terminal_width() -> Option<usize> {
    let asked = std::env::var("COLUMNS").ok().and_then(|it| it.parse().ok()).filter(|&it| it > 0);
    asked.or_else(|| Some(Term::stdout().size_checked()?.1.into()))
}

fn draw(arguments: &Arguments, destination: &Destination) -> Result<()> {
    let write = match destination.format {
        OutputFormat::Svg => summary::write_flame_graph,
        OutputFormat::Dot if arguments.base.is_empty() => summary::write_call_graph,
        OutputFormat::Dot => return usage("a call graph cannot show a change; write NAME.svg"),
        _ => {
            return usage(
                "report draws NAME.svg or NAME.dot; redirect its text with >, or use convert for other formats",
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
    Ok(())
}
