//! The options of `ringtap record`: simpleperf's spellings, and perf's where they do not clash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{ArgMatches, Args};
use ringtap_proto::{EventType, Rate};
use ringtap_recorder::{CallGraph, MAX_STACK_COPY, Options, find_event};

use crate::output::Destination;

const EXAMPLES: &str = "\
Examples:
  ringtap record -- ./program --its-option
  ringtap record -f 4000 -o run.data -o run.pftrace -- python3 script.py";

#[derive(Args)]
#[command(before_help = EXAMPLES, args_override_self = true)]
pub struct Arguments {
    /// The program to run and record, with all its threads and children
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,

    /// What to sample on: cpu-clock or task-clock; add :u for user mode only [default: cpu-clock]
    #[arg(short = 'e', long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<String>,

    /// Samples in each second that a thread runs [default: 1000]
    #[arg(short = 'f', visible_short_alias = 'F', long = "freq", value_name = "HZ", value_parser = positive)]
    frequencies: Vec<u64>,

    /// Sample once in this many events (nanoseconds, for a clock)
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = positive)]
    periods: Vec<u64>,

    /// The same as --call-graph dwarf
    #[arg(short = 'g')]
    dwarf: bool,

    /// Unwind by tables, from a copy of so much stack, or by frame pointers alone [default: dwarf]
    #[arg(long, value_name = "dwarf[,BYTES]|fp", value_parser = call_graph)]
    pub call_graph: Option<CallGraph>,

    /// Stop after this long, and end the command
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    duration: Option<Duration>,

    /// The size of each CPU's ring, a power of two [default: from the rate and the limits]
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = pages)]
    ring_pages: Option<usize>,

    /// A file to write: NAME.data (perf.data), NAME.pftrace (Perfetto) or FORMAT:NAME; repeatable
    #[arg(short = 'o', long = "output", value_name = "FILE", default_value = "perf.data")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Destination::parse))]
    pub outputs: Vec<Destination>,

    /// Also write the closing summary as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
}

fn usage_error(message: &str) -> anyhow::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{message}\n")).into()
}

impl Arguments {
    pub fn options(&self, matches: &ArgMatches) -> anyhow::Result<Options> {
        if self.command.is_empty() {
            return Err(usage_error(
                "nothing to record: name a command, as in `ringtap record -- ./program`",
            ));
        }
        let paths = self.outputs.iter().map(|output| &output.path).chain(&self.stats);
        let paths: Vec<_> = paths.collect();
        if let Some(path) =
            paths.iter().enumerate().find_map(|(at, it)| paths[..at].contains(it).then_some(it))
        {
            return Err(usage_error(&format!(
                "{path:?} is named twice: give each output its own file"
            )));
        }
        Ok(Options {
            command: self.command.clone(),
            divert_stdout: paths.iter().any(|path| path.as_os_str() == "-"),
            events: self.events(matches)?,
            call_graph: self.call_graph.unwrap_or(CallGraph::Dwarf(None)),
            ring_pages: self.ring_pages,
            duration: self.duration,
        })
    }

    /// Each rate governs the events after it. The first also governs those before it.
    fn events(&self, matches: &ArgMatches) -> anyhow::Result<Vec<EventType>> {
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let frequencies =
            places("frequencies").zip(self.frequencies.iter().map(|&it| Rate::Frequency(it)));
        let periods = places("periods").zip(self.periods.iter().map(|&it| Rate::Period(it)));
        let mut rates: Vec<_> = frequencies.chain(periods).collect();
        rates.sort_by_key(|rate| rate.0);
        let rate_at =
            |place: usize| rates.iter().rfind(|it| it.0 < place).or(rates.first()).map(|it| it.1);

        let mut events: Vec<_> =
            places("events").zip(self.events.iter().map(String::as_str)).collect();
        if events.is_empty() {
            events.push((usize::MAX, "cpu-clock"));
        }
        if rates.len() > 1 && rates.last().map(|it| it.0) > events.last().map(|it| it.0) {
            return Err(usage_error(
                "the last rate governs no event: put each -f or -c before its -e",
            ));
        }
        Ok(events
            .iter()
            .map(|&(place, name)| find_event(name, rate_at(place)))
            .collect::<Result<_, _>>()?)
    }
}

fn positive(text: &str) -> Result<u64, &'static str> {
    let number = text.parse().ok().filter(|number| (1..=i64::MAX as u64).contains(number));
    number.ok_or("give a whole number of at least 1, such as 1000")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|it| !it.is_zero()).ok_or("give a number of seconds above 0, such as 10 or 0.5")
}

fn pages(text: &str) -> Result<usize, &'static str> {
    let pages =
        text.parse().ok().filter(|pages: &usize| pages.is_power_of_two() && *pages <= 1 << 18);
    pages.ok_or("give a power of two up to 262144, such as 1024")
}

fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',') {
        None if text == "fp" => Ok(CallGraph::FramePointers),
        None if text == "dwarf" => Ok(CallGraph::Dwarf(None)),
        Some(("dwarf", bytes)) => match bytes.parse::<u32>() {
            Ok(bytes @ 8..=65536) => {
                Ok(CallGraph::Dwarf(Some(bytes.next_multiple_of(8).min(MAX_STACK_COPY))))
            }
            _ => Err(format!("the kernel copies between 8 and {MAX_STACK_COPY} bytes of stack")),
        },
        _ => Err("choose dwarf, dwarf,BYTES or fp".to_owned()),
    }
}
