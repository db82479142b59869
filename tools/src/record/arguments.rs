//! The options of `ringtap record`: simpleperf's spellings, and perf's where they do not clash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, ArgMatches, Args};
use regex_lite::Regex;
use ringtap_proto::{Clock, EventType, Rate};
use ringtap_recorder::{CallGraph, Options, Target, find_event, processes_named};

use super::filters::Filters;
use super::simpleperf::SimpleperfOptions;
use super::values::{self, CpuList};
use crate::output::{Destination, Format, Presentation};
use crate::symbols::SymbolOptions;
use crate::{Usage, terminal};

const EXAMPLES: &str = "\
Examples:
  ringtap record -o run.data -o run.pftrace -- python3 script.py
  ringtap record -p 1234 --duration 10 --trace-offcpu
  ringtap record -a --with-trace --duration 10 -o machine.pftrace
  ringtap record --cgroup-of 1234 -f 100 --rotate 60 --keep 30 -o service.pftrace";

const TARGET: &str = "What to record";
const SAMPLING: &str = "Sampling";
const OUTPUT: &str = "Output";
const LIMITS: &str = "Limits";

#[derive(Args)]
#[command(before_help = EXAMPLES, group = ArgGroup::new("wide").args(["all", "cgroup", "cgroup_of"]).conflicts_with_all(["pids", "tids", "no_inherit"]))]
pub struct Arguments {
    /// The program to run and record; with another target, it only sets how long
    #[arg(value_name = "COMMAND", trailing_var_arg = true, help_heading = TARGET)]
    pub command: Vec<OsString>,
    /// Running processes, by id or by a regular expression for their name
    #[arg(short, long = "pid", value_delimiter = ',', help_heading = TARGET)]
    pids: Vec<String>,
    /// Running threads
    #[arg(short, long = "tid", value_delimiter = ',', value_parser = values::id, help_heading = TARGET)]
    tids: Vec<u32>,
    /// The whole machine, but for idle time and ringtap itself
    #[arg(short, long = "all-cpus", help_heading = TARGET)]
    all: bool,
    /// A control group, with those below it
    #[arg(short = 'G', long, value_name = "PATH", help_heading = TARGET)]
    cgroup: Option<PathBuf>,
    /// The control group of a process, such as its container or service
    #[arg(long, value_name = "PID", value_parser = values::id, help_heading = TARGET)]
    cgroup_of: Option<u32>,
    /// Only on these CPUs, as in 0,2-3
    #[arg(short = 'C', long = "cpu", value_parser = values::cpus, conflicts_with = "trace_offcpu", help_heading = TARGET)]
    cpus: Option<CpuList>,
    /// Not the threads and processes that the target starts
    #[arg(long, help_heading = TARGET)]
    no_inherit: bool,
    /// ringtap too, in a recording of the machine or of its own control group
    #[arg(long, help_heading = TARGET)]
    include_self: bool,

    /// What to sample on, from `ringtap list`; :u is user mode only, :k the kernel [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT", help_heading = SAMPLING)]
    events: Vec<String>,
    /// Samples in each second that a thread runs, for the events after it [default: 1000]
    #[arg(short, visible_short_alias = 'F', long = "freq", value_name = "HZ", value_parser = values::positive, help_heading = SAMPLING)]
    frequencies: Vec<u64>,
    /// Or a sample once in so many events (nanoseconds, for a clock)
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = values::positive, help_heading = SAMPLING)]
    periods: Vec<u64>,
    /// The same as --call-graph dwarf
    #[arg(short = 'g', overrides_with_all = ["dwarf"], help_heading = SAMPLING)]
    dwarf: bool,
    /// Unwind by tables, from a copy of so much stack, or by frame pointers alone [default: dwarf]
    #[arg(long, value_name = "dwarf[,BYTES]|fp", value_parser = values::call_graph, overrides_with = "call_graph", help_heading = SAMPLING)]
    pub call_graph: Option<CallGraph>,
    /// Do not let BPF copy the rest of a stack that is deeper than the kernel's copy
    #[arg(long, help_heading = SAMPLING)]
    pub no_deep_copy: bool,
    /// Do not complete such a stack from readings taken just before and after it
    #[arg(long, alias = "no-callchain-joiner", help_heading = SAMPLING)]
    pub no_join: bool,
    /// Also where threads sleep or are preempted, and for how long
    #[arg(long, help_heading = SAMPLING)]
    trace_offcpu: bool,
    /// Stop after this long, and end the command
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = SAMPLING)]
    duration: Option<Duration>,
    /// Wait this long before sampling
    #[arg(short = 'D', long, value_name = "MILLISECONDS", help_heading = SAMPLING)]
    delay: Option<u32>,
    /// Stop when the process that started ringtap ends
    #[arg(long, help_heading = SAMPLING)]
    exit_with_parent: bool,
    /// Write "STARTED" to this descriptor and close it, once sampling has begun
    #[arg(long = "start_profiling_fd", value_name = "FD", value_parser = clap::value_parser!(i32).range(3..), help_heading = SAMPLING)]
    pub started_fd: Option<i32>,

    /// NAME.data (perf.data), NAME.pftrace (Perfetto), NAME.folded or FORMAT:NAME; repeatable [default: perf.data]
    #[arg(short, long = "output", value_name = "FILE", value_parser = Destination::parser(), help_heading = OUTPUT)]
    pub outputs: Vec<Destination>,
    #[command(flatten, next_help_heading = OUTPUT)]
    pub presentation: Presentation,
    /// Save a few cut stacks there, with their stack memory, for a bug report
    #[arg(long, value_name = "DIR", help_heading = OUTPUT)]
    pub keep_failed: Option<PathBuf>,
    /// Also write the closing summary as JSON
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    pub stats: Option<PathBuf>,
    /// Run `perfetto` alongside, and merge its system trace into ours
    #[arg(long, value_name = "CONFIG", require_equals = true, conflicts_with_all = ["rotate", "last"], help_heading = OUTPUT)]
    pub with_trace: Option<Option<PathBuf>>,
    /// The clock of perf.data: monotonic, boottime, monotonic_raw or realtime [default: monotonic]
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = values::clock, help_heading = OUTPUT)]
    clockid: Option<Clock>,
    /// Store this in perf.data
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_and_value, help_heading = OUTPUT)]
    add_meta_info: Vec<(String, String)>,
    /// Start a new, time-stamped file this often
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = OUTPUT)]
    pub rotate: Option<Duration>,
    /// Delete all but the newest N of those files
    #[arg(long, value_name = "N", requires = "rotate", value_parser = values::positive, help_heading = OUTPUT)]
    pub keep: Option<u64>,
    /// Hold only the last so many seconds, in memory; write them on SIGUSR1, and at the end
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, conflicts_with_all = ["rotate", "size_limit"], help_heading = OUTPUT)]
    pub last: Option<Duration>,

    /// Stop once a file holds this much, as in 100M; with --rotate, start the next file
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = LIMITS)]
    pub size_limit: Option<u64>,
    /// A ceiling on all of ringtap's memory, as in 64M
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = LIMITS)]
    max_memory: Option<u64>,
    /// The size of each CPU's ring, a power of two [default: from the rate and the limits]
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = values::pages, help_heading = LIMITS)]
    ring_pages: Option<usize>,
    /// As root, loosen the kernel's perf settings, and restore them afterwards
    #[arg(long, help_heading = LIMITS)]
    tune: bool,

    #[command(flatten)]
    symbols: SymbolOptions,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    simpleperf: SimpleperfOptions,
}

fn usage<T>(message: impl Into<String>) -> Result<T> {
    Err(Usage(message.into()).into())
}

impl Arguments {
    pub fn options(&self, matches: &ArgMatches) -> Result<Options> {
        self.simpleperf.treat()?;
        if let Some(fd) =
            self.started_fd.filter(|fd| std::fs::read_link(format!("/proc/self/fd/{fd}")).is_err())
        {
            return usage(format!(
                "--start_profiling_fd names the descriptor {fd}, which is not open; pass one that is"
            ));
        }
        let filters = self.filters.clone();
        let paths = self.outputs.iter().map(|output| &output.path).chain(&self.stats);
        Ok(Options {
            target: self.target()?,
            command: self.command.clone(),
            divert_stdout: paths.into_iter().any(|path| path.as_os_str() == "-"),
            inherit: !self.no_inherit,
            filter: Box::new(move |thread| filters.pass(thread)),
            include_self: self.include_self,
            cpus: self.cpus.clone().map(|list| list.0),
            events: self.events(matches)?,
            call_graph: self.call_graph.unwrap_or(CallGraph::Dwarf(None)),
            deep_copy: !self.no_deep_copy,
            join: !self.no_join,
            keep_failed: self.keep_failed.is_some(),
            symbol_paths: self.symbols.paths()?,
            ring_pages: self.ring_pages,
            max_memory: self.max_memory,
            delay: Duration::from_millis(self.delay.unwrap_or(0).into()),
            duration: self.duration,
            tune: self.tune,
            exit_with_parent: self.exit_with_parent,
            clock: self.clockid.unwrap_or_default(),
            metadata: self.add_meta_info.clone(),
        })
    }

    pub fn destinations(&self) -> Result<Vec<Destination>> {
        let mut outputs = self.outputs.clone();
        if outputs.is_empty() {
            let (format, name) = if self.with_trace.is_some() {
                (Format::Perfetto, "perf.pftrace")
            } else {
                (Format::PerfData, "perf.data")
            };
            outputs.push(Destination { format, path: name.into() });
        }
        let has = |format: Format| outputs.iter().any(|output| output.format == format);
        let paths: Vec<_> = outputs.iter().map(|output| &output.path).chain(&self.stats).collect();
        if let Some(path) =
            paths.iter().enumerate().find_map(|(at, it)| paths[..at].contains(it).then_some(it))
        {
            return usage(format!("{path:?} is named twice: give each output its own file"));
        } else if self.with_trace.is_some() && !has(Format::Perfetto) {
            return usage("--with-trace needs a trace to merge into: add -o NAME.pftrace");
        } else if self.rotate.or(self.last).is_some() && outputs.iter().any(Destination::is_stream)
        {
            return usage("--rotate and --last write several files, so -o must name a plain file");
        }
        if has(Format::PerfData) && self.clockid.is_some_and(|clock| clock != Clock::Monotonic) {
            terminal::warn(
                "Perfetto opens perf.data only on the monotonic clock; for it, add -o NAME.pftrace",
            );
        }
        Ok(outputs)
    }

    fn target(&self) -> Result<Target> {
        let mut pids = Vec::new();
        for text in &self.pids {
            let found = match (values::id(text), Regex::new(text)) {
                (Ok(pid), _) => vec![pid],
                (_, Ok(pattern)) if text.parse::<i128>().is_err() && !text.is_empty() => {
                    processes_named(|name| pattern.is_match(name))
                }
                _ => {
                    return usage(format!(
                        "-p takes process ids or regular expressions, and {text:?} is neither"
                    ));
                }
            };
            if found.is_empty() {
                bail!("no running process has a name that matches {text:?}; look it up with ps");
            }
            pids.extend(found);
        }
        match (&self.cgroup, self.cgroup_of) {
            (Some(path), _) => Ok(Target::Cgroup(path.clone())),
            (_, Some(pid)) => Ok(Target::CgroupOf(pid)),
            _ if self.all => Ok(Target::Machine),
            _ if !pids.is_empty() || !self.tids.is_empty() => {
                Ok(Target::Tasks { pids, tids: self.tids.clone() })
            }
            _ if !self.command.is_empty() => Ok(Target::Command),
            _ => usage(
                "nothing to record: name a command, as in `ringtap record -- ./program`, or use -p, -t, --cgroup or -a",
            ),
        }
    }

    /// Each rate governs the events after it. A single one at the end governs all, as in perf.
    fn events(&self, matches: &ArgMatches) -> Result<Vec<EventType>> {
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let frequencies =
            places("frequencies").zip(self.frequencies.iter().map(|&it| Rate::Frequency(it)));
        let periods = places("periods").zip(self.periods.iter().map(|&it| Rate::Period(it)));
        let mut rates: Vec<_> = frequencies.chain(periods).collect();
        rates.sort_by_key(|rate| rate.0);
        let lists = places("events").zip(&self.events);
        let mut names: Vec<_> = lists
            .flat_map(|(place, list)| values::events(list).map(move |name| (place, name)))
            .collect();
        if names.is_empty() {
            names.push((usize::MAX, "cpu-clock"));
        }
        if rates.last().map(|it| it.0) > names.last().map(|it| it.0) {
            match &mut rates[..] {
                [only] => only.0 = 0,
                _ => {
                    return usage(
                        "the last rate governs no event: put each -f or -c before its -e",
                    );
                }
            }
        }
        let mut events: Vec<EventType> = Vec::new();
        for (place, name) in names {
            if events.iter().any(|event| event.name == name) {
                return usage(format!("the event {name} is named twice: name it once"));
            }
            events.push(find_event(name, rates.iter().rfind(|it| it.0 < place).map(|it| it.1))?);
        }
        match &events[..] {
            _ if !self.trace_offcpu => {}
            [only] if only.is_clock() => events.push(EventType::off_cpu()),
            _ => {
                return usage(
                    "--trace-offcpu adds up times, so it needs one event: -e cpu-clock or -e task-clock",
                );
            }
        }
        Ok(events)
    }
}
