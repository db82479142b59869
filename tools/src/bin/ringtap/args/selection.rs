//! The options that filter a profile's samples.

use clap::Args;
use regex_lite::Regex;
use ringtap_profile::selection::{Selection, TaskPattern, TimeRange};

use crate::record_args::values::key_and_value;

const SHAPING: &str = "Shaping the stacks that pass the filters";

#[derive(Args)]
#[command(next_help_heading = "Filters (a sample must pass each kind, by any one of its values)")]
pub struct SelectionArgs {
    /// Only this process: its id, its name, or a pattern for its whole name
    #[arg(short = 'p', long = "process", aliases = ["pid", "pids"], value_name = "ID|NAME", value_parser = TaskPattern::parse)]
    processes: Vec<TaskPattern>,
    /// Only this thread, given in the same way
    #[arg(short = 't', long = "thread", aliases = ["tid", "tids"], value_name = "ID|NAME", value_parser = TaskPattern::parse)]
    threads: Vec<TaskPattern>,
    /// Only control groups with this in their path, such as a container's id
    #[arg(long = "container", value_name = "TEXT")]
    containers: Vec<String>,
    /// Only samples with this label, such as service_name=nginx; each key is a kind of its own
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = key_and_value)]
    labels: Vec<(String, String)>,
    /// Only this event. What shows one event shows the first
    #[arg(short = 'e', long = "event", value_name = "NAME")]
    events: Vec<String>,
    /// Only this part, in seconds from the start: 1.5..3, 10.. or ..500ms; or in a log's monotonic or wall-clock times: 5021.7..+200ms, 14:03:27..14:03:29
    #[arg(long, value_name = "FROM..TO", value_parser = TimeRange::parse)]
    time: Option<TimeRange>,
    /// Only the time on the CPU
    #[arg(long, conflicts_with = "off_cpu")]
    on_cpu: bool,
    /// Only the time off the CPU
    #[arg(long)]
    off_cpu: bool,
    /// Only the time off the CPU in which a thread was blocked
    #[arg(long, alias = "blocked", conflicts_with_all = ["on_cpu", "preempted"])]
    sleeping: bool,
    /// Only the time in which a thread was ready to run, and waited for a CPU
    #[arg(long, alias = "runnable", conflicts_with = "on_cpu")]
    preempted: bool,
    /// Only stacks with a function that matches
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    focus: Vec<Regex>,
    /// No stacks with a function that matches
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    ignore: Vec<Regex>,
    /// Give the time of the functions that match, by name, source path or library's path, to their callers
    #[arg(long, value_name = "REGEX", value_parser = pattern, help_heading = SHAPING)]
    hide: Vec<Regex>,
    /// Do that for all functions but those that match
    #[arg(long, value_name = "REGEX", value_parser = pattern, help_heading = SHAPING)]
    show: Vec<Regex>,
}

impl SelectionArgs {
    pub fn selection(&self) -> Selection {
        let mut selection = Selection::default();
        selection.processes = self.processes.clone();
        selection.threads = self.threads.clone();
        selection.containers = self.containers.clone();
        selection.labels = self.labels.clone();
        selection.events = self.events.clone();
        selection.time = self.time.clone();
        selection.on_cpu = self.on_cpu;
        selection.preempted = (self.sleeping || self.preempted).then_some(self.preempted);
        selection.off_cpu = self.off_cpu || selection.preempted.is_some();
        selection.focus = self.focus.clone();
        selection.ignore = self.ignore.clone();
        selection.hide = self.hide.clone();
        selection.show = self.show.clone();
        selection
    }
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("{error}; put \\ before a character to mean itself"))
}
