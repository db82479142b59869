//! `ringtap report`.

mod json;
mod profile;
mod rows;
mod text;

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use regex_lite::Regex;
use ringtap_proto::summary::{self, Grain, Group, Shape};

use self::profile::Profile;
use self::rows::{Limits, Order, Rows};
use crate::Usage;
use crate::input::Inputs;
use crate::output::{Destination, Format, StagedFile, Written};
use crate::selection::{self, Selection};
use crate::symbols::SymbolOptions;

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
    inputs: Inputs,
    /// Show the call tree, from the roots down
    #[arg(long, conflicts_with = "callers")]
    tree: bool,
    /// Show the callers and callees of the functions that match
    #[arg(long, aliases = ["callees", "peek"], value_name = "REGEX", value_parser = selection::pattern)]
    callers: Option<Regex>,
    /// What to add up by
    #[arg(long, alias = "split", value_enum, default_value_t, value_name = "WHAT")]
    by: By,
    /// The same as --by line
    #[arg(long, conflicts_with = "by")]
    lines: bool,
    /// Look up inlined functions in the debug information
    #[arg(long)]
    inline: bool,
    /// What to rank by: the time in a function itself, or with all that it calls
    #[arg(long, value_enum, default_value_t, value_name = "BY")]
    sort: Order,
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
    #[arg(short = 'o', long, value_name = "FILE", value_parser = Destination::parser(), conflicts_with_all = ["tree", "callers", "json", "sort", "limit", "min_percent"])]
    output: Option<Destination>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    symbols: SymbolOptions,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum By {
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

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok().filter(|it| (0.0..=100.0).contains(it));
    number.ok_or("give a percentage from 0 to 100, such as 0.5")
}

impl Arguments {
    fn by(&self) -> By {
        if self.lines { By::Line } else { self.by }
    }

    fn shape(&self) -> Shape {
        let is_flame_graph = self.output.as_ref().is_some_and(|it| it.format == Format::Svg);
        let grain = match self.by() {
            By::Line => Grain::Line,
            By::Library => Grain::Library,
            _ => Grain::Function,
        };
        let group = match self.by() {
            By::Thread => Some(Group::Thread),
            By::Process => Some(Group::Process),
            By::Container => Some(Group::Container),
            _ => is_flame_graph.then_some(Group::ThreadName),
        };
        Shape { grain, group, compares: !self.base.is_empty() }
    }

    fn limits(&self) -> Limits {
        let rows = self.limit.unwrap_or(if self.json || self.tree { 0 } else { 25 });
        Limits {
            rows: if rows == 0 { usize::MAX } else { rows },
            percent: self.min_percent.unwrap_or(if self.tree && !self.json { 0.5 } else { 0.0 }),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(destination) = &arguments.output {
        return draw(arguments, destination);
    }
    let profile = Profile::read(arguments)?;
    let (tree, limits) = (&profile.tree, arguments.limits());
    let rows = match &arguments.callers {
        Some(pattern) => Rows::callers(tree, pattern, limits)?,
        None if arguments.tree => Rows::tree(tree, limits, !arguments.json),
        None if arguments.shape().group.is_some() => Rows::groups(tree, limits),
        None => Rows::top(tree, arguments.sort, limits),
    };
    let mut out = BufWriter::new(io::stdout().lock());
    let print = if arguments.json { json::print } else { text::print };
    match print(&mut out, &profile, &rows, arguments.by()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            bail!("cannot print the report: {error}")
        }
        _ => profile.advise_on_names(),
    }
    Ok(())
}

fn draw(arguments: &Arguments, destination: &Destination) -> Result<()> {
    let Destination { format, path } = destination;
    let write = match format {
        Format::Svg => summary::write_flame_graph,
        Format::Dot if arguments.base.is_empty() => summary::write_call_graph,
        Format::Dot => bail!(Usage("a call graph cannot show a change; write NAME.svg".into())),
        _ => bail!(Usage(
            "report draws NAME.svg or NAME.dot; redirect its text with >, or use convert for other formats".into()
        )),
    };
    destination.spare(&arguments.inputs.or_recording().names)?;
    destination.spare(&arguments.base)?;
    destination.probe()?;
    let Profile { tree, measure, main, .. } = Profile::read(arguments)?;
    if tree.total().weight == 0 {
        bail!("{} has no samples of {}, so there is nothing to draw", main.name, measure.event);
    }
    let mut file = StagedFile::create(path)?;
    let mut out = BufWriter::new(file.handle()?);
    write(&mut out, &tree, &measure)
        .and_then(|()| out.flush())
        .map_err(|error| file.explain(error))?;
    drop(out);
    file.commit_unless_unwanted()?;
    Written { destination: destination.clone(), samples: tree.total().samples }.announce();
    Ok(())
}
