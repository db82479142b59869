//! The options of `record`, which `android` has too: simpleperf's spellings, and perf's where they do
//! not clash.

mod filters;
mod fleet;
mod simpleperf;
pub mod values;

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args};
use ringtap_profile::output::{Destination, OutputFormat};
use ringtap_proto::Clock;
use ringtap_proto::record::CallGraph;
use ringtap_unwinder::Stepper;

use self::filters::Filters;
pub use self::fleet::FLEET;
use self::fleet::FleetArgs;
use self::simpleperf::SimpleperfOptions;
use self::values::CpuList;
use crate::args::{FormatArgs, OUTPUT_HELP, SymbolArgs, destination_parser};
use crate::error::usage;
use crate::terminal;
use crate::viewer::ViewerArgs;

pub const TARGET: &str = "What to record";
const SAMPLING: &str = "Sampling";
pub const OUTPUT: &str = "Output";
const LIMITS: &str = "Limits";

#[derive(Args)]
#[command(group = ArgGroup::new("wide").args(["all", "cgroup", "cgroup_of", "app"]).conflicts_with_all(["pids", "tids", "no_inherit"]))]
pub struct RecordArgs {
    /// The program to run and record; with another target, it only sets how long to record
    #[arg(value_name = "COMMAND", trailing_var_arg = true, help_heading = TARGET)]
    pub command: Vec<OsString>,
    /// Running processes, by id or by a regular expression for their name
    #[arg(short, long = "pid", value_delimiter = ',', help_heading = TARGET)]
    pub pids: Vec<String>,
    /// With -p, also their descendants that are running already, such as a server's workers
    #[arg(long, requires = "pids", help_heading = TARGET)]
    pub children: bool,
    /// Running threads
    #[arg(short, long = "tid", value_delimiter = ',', value_parser = values::id, help_heading = TARGET)]
    pub tids: Vec<u32>,
    /// The whole machine, but for idle time and ringtap itself
    #[arg(short, long = "all-cpus", help_heading = TARGET)]
    pub all: bool,
    /// An Android app, with all of its processes; waits for it to start
    #[arg(long, value_name = "PACKAGE", help_heading = TARGET)]
    pub app: Option<String>,
    /// ringtap was started as the app's own user
    #[arg(long, hide = true, requires = "app")]
    pub in_app: bool,
    /// A desktop reads the progress from standard output, and stops the recording by closing standard input
    #[arg(long, hide = true)]
    pub driven: bool,
    /// A control group, with those below it
    #[arg(short = 'G', long, value_name = "PATH", help_heading = TARGET)]
    pub cgroup: Option<PathBuf>,
    /// The control group of a process, such as its container or service
    #[arg(long, value_name = "PID", value_parser = values::id, help_heading = TARGET)]
    pub cgroup_of: Option<u32>,
    /// Only on these CPUs, as in 0,2-3
    #[arg(short = 'C', long = "cpu", value_parser = values::cpus, conflicts_with = "trace_offcpu", help_heading = TARGET)]
    pub cpus: Option<CpuList>,
    /// Leave out the threads and processes that the target starts
    #[arg(long, help_heading = TARGET)]
    pub no_inherit: bool,
    /// Sample ringtap too, in a recording of the machine or of its own control group
    #[arg(long, help_heading = TARGET)]
    pub include_self: bool,

    /// What to sample on, from `ringtap list`; :u is user mode only, :k the kernel [default: cpu-clock]
    #[arg(short, long = "event", value_name = "EVENT", help_heading = SAMPLING)]
    pub events: Vec<String>,
    /// Samples per second of running time, for the events after it [default: 1000]
    #[arg(short, visible_short_alias = 'F', long = "freq", value_name = "HZ", value_parser = values::positive, help_heading = SAMPLING)]
    pub frequencies: Vec<u64>,
    /// Instead of a frequency, take one sample every PERIOD events (nanoseconds, for a clock)
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = values::positive, help_heading = SAMPLING)]
    pub periods: Vec<u64>,
    /// The same as --call-graph dwarf
    #[arg(short = 'g', overrides_with_all = ["dwarf"], help_heading = SAMPLING)]
    pub dwarf: bool,
    /// Unwind with DWARF tables, from a copy of BYTES of stack, or by frame pointers alone [default: dwarf]
    #[arg(long, value_name = "dwarf[,BYTES]|fp", value_parser = values::call_graph, overrides_with = "call_graph", help_heading = SAMPLING)]
    pub call_graph: Option<CallGraph>,
    /// Do not let BPF copy the rest of a stack that is deeper than the kernel's copy
    #[arg(long, help_heading = SAMPLING)]
    pub no_deep_copy: bool,
    /// Do not complete such a stack from snapshots taken just before and after it
    #[arg(long, alias = "no-callchain-joiner", help_heading = SAMPLING)]
    pub no_join: bool,
    /// Where BPF cannot read Python's frames, pause the thread at each sample to read them
    #[arg(long, help_heading = SAMPLING)]
    pub stop_at_sample: bool,
    /// What takes the ordinary steps of DWARF unwinding; both find the same frames [default: framehop]
    #[arg(long, value_name = "framehop|builtin", value_parser = values::stepper, help_heading = SAMPLING)]
    pub unwinder: Option<Stepper>,
    /// Also record where threads sleep or are preempted, and for how long
    #[arg(long, help_heading = SAMPLING)]
    pub trace_offcpu: bool,
    /// Stop after this long, and end the command
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = SAMPLING)]
    pub duration: Option<Duration>,
    /// Wait this long before sampling
    #[arg(short = 'D', long, value_name = "MILLISECONDS", help_heading = SAMPLING)]
    pub delay: Option<u32>,
    /// Stop when the process that started ringtap ends
    #[arg(long, help_heading = SAMPLING)]
    pub exit_with_parent: bool,
    /// Write "STARTED" to this descriptor and close it, once sampling has begun
    #[arg(long = "start_profiling_fd", value_name = "FD", value_parser = clap::value_parser!(i32).range(3..), help_heading = SAMPLING)]
    pub started_fd: Option<i32>,

    #[arg(short, long = "output", value_name = "FILE", value_parser = destination_parser(), help = format!("{OUTPUT_HELP}; repeatable [default: perf.data, or none with --push]"), help_heading = OUTPUT)]
    pub outputs: Vec<Destination>,
    #[command(flatten, next_help_heading = OUTPUT)]
    pub formats: FormatArgs,
    /// Show the profile afterwards, as `ringtap open` does
    #[arg(long, conflicts_with_all = ["rotate", "last"], help_heading = OUTPUT)]
    pub open: bool,
    #[command(flatten, next_help_heading = OUTPUT)]
    pub viewer: ViewerArgs,
    /// Save a few cut stacks in DIR, with their stack memory, for a bug report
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
    pub clockid: Option<Clock>,
    /// Store a key and a value in perf.data
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::key_and_value, help_heading = OUTPUT)]
    pub add_meta_info: Vec<(String, String)>,
    /// Start a new, time-stamped file this often
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, help_heading = OUTPUT)]
    pub rotate: Option<Duration>,
    /// Delete all but the newest N of those files
    #[arg(long, value_name = "N", requires = "rotate", value_parser = values::positive, help_heading = OUTPUT)]
    pub keep: Option<u64>,
    /// Delete the oldest of those files, earlier runs' too, when they take more than this together
    #[arg(long, value_name = "SIZE", requires = "rotate", value_parser = values::size, help_heading = OUTPUT)]
    pub keep_size: Option<u64>,
    /// Hold only the last SECONDS, in memory; write them on SIGUSR1, and at the end
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds, conflicts_with_all = ["rotate", "size_limit"], help_heading = OUTPUT)]
    pub last: Option<Duration>,

    /// Stop once a file holds this much, as in 100M; with --rotate, start the next file
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = LIMITS)]
    pub size_limit: Option<u64>,
    /// A ceiling on all of ringtap's memory, as in 64M
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = LIMITS)]
    pub max_memory: Option<u64>,
    /// The size of each CPU's ring buffer, a power of two [default: from the rate and the limits]
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = values::pages, help_heading = LIMITS)]
    pub ring_pages: Option<usize>,
    /// How many threads unwind [default: from the number of CPUs and the rate]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=64), help_heading = LIMITS)]
    pub workers: Option<u8>,
    /// As root or on Android, loosen the kernel's perf settings, and restore them afterwards
    #[arg(long, help_heading = LIMITS)]
    pub tune: bool,

    #[command(flatten)]
    pub fleet: FleetArgs,
    #[command(flatten)]
    pub symbols: SymbolArgs,
    #[command(flatten)]
    pub filters: Filters,
    #[command(flatten)]
    pub simpleperf: SimpleperfOptions,
}

impl RecordArgs {
    /// Whether the options name something to record.
    pub fn has_target(&self) -> bool {
        let is_wide =
            self.all || self.app.is_some() || self.cgroup.is_some() || self.cgroup_of.is_some();
        is_wide || !self.pids.is_empty() || !self.tids.is_empty() || !self.command.is_empty()
    }

    /// The package of `--app`, unless we run as that app already.
    pub fn app_to_find(&self) -> Option<&str> {
        self.app.as_deref().filter(|_| !self.in_app)
    }

    /// Whether an option was given that would do nothing without a file.
    fn is_about_files(&self) -> bool {
        self.open
            || self.with_trace.is_some()
            || self.last.is_some()
            || self.keep.or(self.keep_size).or(self.size_limit).is_some()
    }

    fn outputs_or_default(&self) -> Vec<Destination> {
        let mut outputs = self.outputs.clone();
        if outputs.is_empty() && (self.fleet.push.is_none() || self.is_about_files()) {
            let (format, name) = if self.with_trace.is_some() {
                (OutputFormat::Perfetto, "perf.pftrace")
            } else {
                (OutputFormat::PerfData, "perf.data")
            };
            outputs.push(Destination::new(format, name));
        }
        outputs
    }

    /// The file that `--open` is to show. It is chosen before the recording, so that a mistake costs none.
    pub fn file_to_open(&self) -> Result<Option<PathBuf>> {
        if self.open {
            self.viewer.choose(&self.outputs_or_default()).map(Some)
        } else if self.viewer.is_given() {
            usage("--viewer, --ui and --port say how the profile is shown: add --open")
        } else {
            Ok(None)
        }
    }

    /// The outputs, after checking that they fit the other options.
    pub fn destinations(&self) -> Result<Vec<Destination>> {
        self.fleet.check_labels()?;
        let outputs = self.outputs_or_default();
        let has = |format: OutputFormat| outputs.iter().any(|output| output.format == format);
        let paths: Vec<_> = outputs.iter().map(|output| &output.path).chain(&self.stats).collect();
        let mut seen = HashSet::new();
        if let Some(path) = paths.iter().find(|it| !seen.insert(**it)) {
            return usage(format!("{path:?} is named twice: give each output its own file"));
        }
        if self.with_trace.is_some() && !has(OutputFormat::Perfetto) {
            return usage("--with-trace needs a trace to merge into: add -o NAME.pftrace");
        }
        if self.rotate.or(self.last).is_some() && outputs.iter().any(Destination::is_stream) {
            return usage("--rotate and --last write several files, so -o must name a plain file");
        }
        if has(OutputFormat::PerfData)
            && self.clockid.is_some_and(|clock| clock != Clock::Monotonic)
        {
            terminal::warn(
                "Perfetto opens perf.data only on the monotonic clock; for it, add -o NAME.pftrace",
            );
        }
        Ok(outputs)
    }
}
