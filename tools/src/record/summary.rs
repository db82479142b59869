//! What is said when a recording has ended.

use std::time::Duration;

use ringtap_proto::record::{CallGraph, MAX_STACK_COPY};
use ringtap_proto::{Cut, Stats};
use ringtap_recorder::{CopiedDeep, Stop};
use serde_json::{Value, json};

use crate::options::Arguments;
use crate::output::{Written, statistics};
use crate::terminal::{counted, say, warn};

pub struct Summary {
    pub stats: Stats,
    pub written: Vec<Written>,
    pub stop: Stop,
    pub elapsed: Duration,
    pub stragglers: u64,
    /// See [`ringtap_recorder::Recorded::copied_deep`].
    pub copied_deep: Option<CopiedDeep>,
    pub workers: usize,
}

impl Summary {
    pub fn json(&self) -> Value {
        let mut json = statistics::json(&self.stats);
        json["seconds"] = self.elapsed.as_secs_f64().into();
        let CopiedDeep { stacks, bytes } = self.copied_deep.unwrap_or_default();
        json["deep_copy"] =
            json!({"allowed": self.copied_deep.is_some(), "stacks": stacks, "bytes": bytes});
        json["workers"] = self.workers.into();
        json["stragglers"] = self.stragglers.into();
        json
    }

    pub fn print(&self, arguments: &Arguments) {
        let (stats, seconds) = (&self.stats, self.elapsed.as_secs_f64());
        match self.stop {
            Stop::Sink => say("stopped at the --size-limit"),
            Stop::Memory => warn(
                "stopped early, at the ceiling on memory; raise --max-memory, or the control group's limit",
            ),
            Stop::Ended | Stop::Duration | Stop::Signal => {}
        }
        if let Some(package) = arguments.app.as_ref().filter(|_| stats.processes == 0) {
            warn(format_args!(
                "no samples, because {package} never ran; start it while recording, or use `ringtap android --launch`"
            ));
        } else if stats.samples == 0 {
            warn(format_args!(
                "no samples in {seconds:.2} s: the target slept, ended too soon or passed no filter, or \
             the event never happened; raise -f, or add --trace-offcpu to see where it waits"
            ));
        } else {
            say(format_args!(
                "{} from {} in {seconds:.2} s; {} of stacks whole{}, {} lost",
                samples(stats.samples),
                counted(stats.processes, "process", "processes"),
                share(stats.whole, stats.samples),
                if stats.joined == 0 {
                    String::new()
                } else {
                    format!(" and {} joined", share(stats.joined, stats.samples))
                },
                if stats.lost() == 0 { "none".to_owned() } else { samples(stats.lost()) },
            ));
        }
        let stacks = |count: u64| counted(count, "deep stack", "deep stacks");
        if let Some(CopiedDeep { stacks: count @ 1.., .. }) = self.copied_deep {
            say(format_args!("{} copied exactly, by BPF", stacks(count)));
        }
        if stats.joined > 0 {
            let better = if self.copied_deep.is_some() || !would_root_help(arguments) {
                ""
            } else {
                "; root gets exact copies"
            };
            say(format_args!(
                "{} joined to readings taken just before and after{better}",
                stacks(stats.joined)
            ));
        }
        if stats.sleeping_ns > 0 || stats.preempted_ns > 0 {
            let [sleeping, preempted] =
                [stats.sleeping_ns, stats.preempted_ns].map(|it| it as f64 / 1e9);
            say(format_args!(
                "threads slept for {sleeping:.2} s in all, and were preempted for {preempted:.2} s"
            ));
        }
        warn_of_gaps(stats, arguments, self.copied_deep.is_some());
        if arguments.driven {
            return; // the desktop tells of its own files
        }
        let files_in_set = arguments.outputs.len().max(1);
        let (earlier, latest) =
            self.written.split_at(self.written.len().saturating_sub(files_in_set));
        if let Some(first) = earlier.first() {
            say(format_args!(
                "{} from {} on, and:",
                counted(earlier.len() as u64, "earlier file", "earlier files"),
                first.destination.path.display()
            ));
        }
        if let (Some(window), Some(file)) = (arguments.last, latest.first()) {
            say(format_args!("the last {} s hold {}", window.as_secs_f64(), samples(file.samples)));
        }
        latest.iter().for_each(Written::announce);
    }
}

/// Whether privilege is what the exact copy lacks.
fn would_root_help(arguments: &Arguments) -> bool {
    !arguments.no_deep_copy && !nix::unistd::geteuid().is_root()
}

fn samples(count: u64) -> String {
    counted(count, "sample", "samples")
}

fn warn_of_gaps(stats: &Stats, arguments: &Arguments, has_deep_copy: bool) {
    for (&reason, &count) in
        stats.cut.iter().filter(|(_, count)| **count > 2.max(stats.samples / 100))
    {
        warn(format_args!(
            "{} of stacks are cut: {}",
            share(count, stats.samples),
            advice(reason, arguments, has_deep_copy)
        ));
    }
    if stats.unparsed > 0 {
        let entries = counted(stats.unparsed, "entry", "entries");
        warn(format_args!(
            "skipped {entries} of perf maps, jitdumps or marker files: damaged, or half written by a program that has not flushed them"
        ));
    }
    if stats.ring_full > 0 {
        warn(format_args!(
            "{} did not fit into the rings; raise -m or lower -f",
            samples(stats.ring_full)
        ));
    }
    if stats.shed > 0 {
        warn(format_args!(
            "{} came faster than they could be written; lower -f, or use a faster disk",
            samples(stats.shed)
        ));
    }
    if stats.side_band_lost > 0 {
        let records = counted(stats.side_band_lost, "record", "records");
        warn(format_args!(
            "{records} of mappings and threads did not fit into the rings, so some names may be missing; raise -m"
        ));
    }
    if stats.missed > stats.samples / 100 {
        warn(format_args!(
            "the kernel could not keep up, and did not take {}; lower -f",
            samples(stats.missed)
        ));
    }
    if stats.throttled > 0 {
        warn(format_args!(
            "the kernel throttled sampling {}; lower -f",
            counted(stats.throttled, "time", "times")
        ));
    }
}

/// Rounded down, so that only all of them make 100%.
fn share(part: u64, all: u64) -> String {
    let permille = part * 1000 / all;
    format!("{}.{}%", permille / 10, permille % 10)
}

fn advice(reason: Cut, arguments: &Arguments, has_deep_copy: bool) -> &'static str {
    match (reason, arguments.call_graph) {
        (Cut::StackCopyExhausted, _) if has_deep_copy => {
            "they are deeper than 1 MB, on a stack of the program's own making, or came too fast; lower -f, or try --call-graph dwarf,65528"
        }
        (Cut::StackCopyExhausted, _) if arguments.no_deep_copy => {
            "they are deeper than the kernel's copy; leave out --no-deep-copy, as root"
        }
        (Cut::StackCopyExhausted, Some(CallGraph::Dwarf(Some(MAX_STACK_COPY)))) => {
            "they are deeper than the kernel can copy; `ringtap doctor` says what exact copies need"
        }
        (Cut::StackCopyExhausted, _) => {
            "they are deeper than the kernel's copy; try --call-graph dwarf,65528, and see `ringtap doctor` for exact copies"
        }
        (Cut::NoFramePointer, Some(CallGraph::FramePointers)) => {
            "they end in code without frame pointers, which is often the C library; --call-graph dwarf needs none"
        }
        (Cut::NoFramePointer, _) => {
            "they run through code with neither unwind tables nor frame pointers; build it with -fasynchronous-unwind-tables, or give Java -XX:+PreserveFramePointer"
        }
        (Cut::StackUnreadable, _) => {
            "the kernel could not copy them, as during page faults and exec; -e cpu-clock:u leaves those out"
        }
        (Cut::UnsupportedRule | Cut::NoProgress, _) => {
            "their unwind rules cannot be followed; try --call-graph fp"
        }
        (Cut::UnmappedAddress, _) => "they lead outside all known code; try --call-graph fp",
        (Cut::ImageUnreadable, _) => {
            "their files are gone, damaged or not yours to read; root can read deleted files"
        }
        (Cut::TooDeep, _) => {
            "they have more than 7,000 frames, which is all that a profile can hold"
        }
        (Cut::NotSampled, _) => {
            "they are of time off the CPU, which began where no stack could be taken; run as root"
        }
        (Cut::Unexplained, _) => "the file that they came from does not say why",
        (Cut::Process32Bit, _) => "32-bit programs are unwound only with --call-graph fp",
    }
}
