//! What is said when a recording has ended.

use std::time::Duration;

use ringtap_proto::{Cut, Stats};
use ringtap_recorder::{CallGraph, MAX_STACK_COPY};
use serde_json::{Map, Value, json};

use super::Arguments;
use crate::output::{Destination, Format};
use crate::terminal::{counted, say, warn};

pub fn json(stats: &Stats, elapsed: Duration, stragglers: u64) -> Value {
    let reasons: Map<_, _> =
        stats.cut.iter().map(|(it, &count)| (it.name().to_owned(), count.into())).collect();
    json!({
        "samples": stats.samples,
        "lost": stats.lost(),
        "throttled": stats.throttled,
        "missed": stats.missed,
        "processes": stats.processes,
        "seconds": elapsed.as_secs_f64(),
        "stacks": {"whole": stats.whole, "joined": 0, "cut": stats.cut.values().sum::<u64>()},
        "cut_reasons": reasons,
        "lost_reasons": {"ring_full": stats.ring_full, "output_stalled": stats.shed},
        "side_band_lost": stats.side_band_lost,
        "stragglers": stragglers,
    })
}

pub fn print(stats: &Stats, elapsed: Duration, arguments: &Arguments) {
    let seconds = elapsed.as_secs_f64();
    let samples = |count: u64| counted(count, "sample", "samples");
    if stats.samples == 0 {
        warn(format_args!(
            "no samples in {seconds:.2} s: a thread is sampled only while it runs, and this one \
             may have slept or ended too soon; give it more work, or raise -f"
        ));
    } else {
        say(format_args!(
            "{} from {} in {seconds:.2} s; {} of stacks whole, {} lost",
            samples(stats.samples),
            counted(stats.processes, "process", "processes"),
            share(stats.whole, stats.samples),
            if stats.lost() == 0 { "none".to_owned() } else { samples(stats.lost()) },
        ));
    }
    for (&reason, &count) in
        stats.cut.iter().filter(|(_, count)| **count > 2.max(stats.samples / 100))
    {
        warn(format_args!(
            "{} of stacks are cut: {}",
            share(count, stats.samples),
            advice(reason, arguments)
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
    arguments.outputs.iter().filter(|output| !output.is_stdout()).for_each(say_what_next);
}

/// Rounded down, so that only all of them make 100%.
fn share(part: u64, all: u64) -> String {
    let permille = part * 1000 / all;
    format!("{}.{}%", permille / 10, permille % 10)
}

fn advice(reason: Cut, arguments: &Arguments) -> &'static str {
    match (reason, arguments.call_graph) {
        (Cut::StackCopyExhausted, Some(CallGraph::Dwarf(Some(MAX_STACK_COPY)))) => {
            "they are deeper than the kernel can copy; --call-graph fp goes further in code with frame pointers"
        }
        (Cut::StackCopyExhausted, _) => {
            "they are deeper than the copy; try --call-graph dwarf,65528"
        }
        (Cut::NoFramePointer, Some(CallGraph::FramePointers)) => {
            "they end in code without frame pointers, which is often the C library; --call-graph dwarf needs none"
        }
        (Cut::NoFramePointer, _) => {
            "they run through code with neither unwind tables nor frame pointers; build it with -fasynchronous-unwind-tables"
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
        (Cut::TooDeep, _) => "they have more frames than a profile can hold",
        (Cut::Process32Bit, _) => "32-bit programs are unwound only with --call-graph fp",
    }
}

fn say_what_next(output: &Destination) {
    let name = output.path.to_string_lossy();
    let megabytes = output.path.metadata().map_or(0, |metadata| metadata.len()) as f64 / 1e6;
    let next = match output.format {
        Format::PerfData => {
            format!("perf report -i {}", shlex::try_quote(&name).unwrap_or_default())
        }
        Format::Perfetto => "open it at https://ui.perfetto.dev".to_owned(),
    };
    say(format_args!("wrote {name} ({megabytes:.2} MB); next: {next}"));
}
