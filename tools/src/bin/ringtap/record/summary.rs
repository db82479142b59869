//! The summary that is printed when a recording has ended.

use std::time::Duration;

use ringtap_profile::output::WrittenFile;
use ringtap_profile::push::PushStats;
use ringtap_profile::text::counted;
use ringtap_proto::{Cut, Stats};
use ringtap_recorder::{Budget, DeepCopyStats, Stop};
use serde_json::{Value, json};

use super::advice::RecordingSetup;
use super::cut_sites::CutSites;
use super::{push, unsampled};
use crate::record_args::RecordArgs;
use crate::statistics::{self, samples, share};
use crate::terminal::{self, say, warn};

/// If the share of cut stacks by weight is this much above their share by count, both are given.
const MISLEADING_GAP: f64 = 0.1;
/// Even one cut stack is worth a warning if it has this much time off the CPU, and a tenth of all.
const NOTABLE_WAIT_NS: u64 = 50_000_000;

pub struct Summary {
    pub stats: Stats,
    pub cut_sites: CutSites,
    pub setup: RecordingSetup,
    pub written: Vec<WrittenFile>,
    pub pushed: Option<PushStats>,
    pub stop: Stop,
    pub elapsed: Duration,
    pub stragglers: u64,
    /// See [`ringtap_recorder::Recorded::deep_copy`].
    pub copied_deep: Option<DeepCopyStats>,
    pub skipped_copies: u64,
    pub workers: usize,
    pub budget: Budget,
}

impl Summary {
    pub fn json(&self) -> Value {
        let mut json = statistics::json(&self.stats);
        json["seconds"] = self.elapsed.as_secs_f64().into();
        let DeepCopyStats { stacks, bytes } = self.copied_deep.unwrap_or_default();
        json["deep_copy"] =
            json!({"allowed": self.copied_deep.is_some(), "stacks": stacks, "bytes": bytes});
        json["deep_copy"]["skipped"] = self.skipped_copies.into();
        json["workers"] = self.workers.into();
        json["stragglers"] = self.stragglers.into();
        if let Some(pushed) = &self.pushed {
            json["push"] = push::json(pushed);
        }
        json
    }

    pub fn print(&self, arguments: &RecordArgs) {
        let (stats, seconds) = (&self.stats, self.elapsed.as_secs_f64());
        match self.stop {
            Stop::Sink => say("stopped at the --size-limit"),
            Stop::Memory => warn(format_args!(
                "stopped early, at the ceiling on memory; {}",
                self.budget.remedy()
            )),
            Stop::Ended | Stop::Duration | Stop::Signal => {}
        }
        let setup = &self.setup;
        if let Some(package) = arguments.app.as_ref().filter(|_| stats.processes == 0) {
            warn(format_args!("no samples, because {package} never ran"));
        } else if stats.samples == 0 && !unsampled::explains_absence(stats) {
            let why = setup.explain_absence(arguments, stats, self.elapsed);
            warn(format_args!("no samples in {seconds:.2} s: {why}"));
        } else {
            say(statistics::headline(stats, Some(self.elapsed)));
        }
        let stacks = |count: u64| counted(count, "deep stack", "deep stacks");
        if let Some(DeepCopyStats { stacks: count @ 1.., .. }) = self.copied_deep {
            say(format_args!("{} copied exactly, by BPF", stacks(count)));
        }
        if stats.joined > 0 {
            let why = setup.why_not_exact(stats.joined);
            let better = why.map_or(String::new(), |it| format!("; {it}"));
            say(format_args!(
                "{} joined to stack snapshots from just before and after{better}",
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
        unsampled::explain(stats, arguments, setup);
        warn_of_missing_data(stats, &self.cut_sites, setup);
        self.pushed.iter().for_each(push::print);
        // A desktop that drives the recording reports the files that it makes from ours.
        if !arguments.driven {
            self.print_files(arguments);
        }
    }

    fn print_files(&self, arguments: &RecordArgs) {
        let files_in_set = arguments.outputs.len().max(1);
        let (earlier, latest) =
            self.written.split_at(self.written.len().saturating_sub(files_in_set));
        if let Some(first) = earlier.first() {
            say(format_args!(
                "wrote {}, starting with {}",
                counted(earlier.len() as u64, "earlier file", "earlier files"),
                first.destination.path.display()
            ));
        }
        if let (Some(window), Some(file)) = (arguments.last, latest.first()) {
            say(format_args!("the last {} s hold {}", window.as_secs_f64(), samples(file.samples)));
        }
        latest.iter().for_each(|it| it.announce(terminal::diagnostics()));
    }
}

/// How much is cut for `reason`, if that is worth a warning. A few stacks can have much of the weight.
fn extent_of_cuts(stats: &Stats, reason: Cut, count: u64) -> Option<String> {
    let fraction = |part: u64, all: u64| part as f64 / all.max(1) as f64;
    let by_count = format!("{} of stacks are cut", share(count, stats.samples));
    for (off_cpu, what) in [(true, "the time off the CPU"), (false, "the weight")] {
        let (cut, all) = stats.cut_weight(reason, off_cpu);
        if fraction(cut, all) >= fraction(count, stats.samples) + MISLEADING_GAP {
            return Some(format!("{by_count}, with {} of {what}", share(cut, all)));
        }
    }
    let (cut_wait, all_waits) = stats.cut_weight(reason, true);
    let is_long_wait = cut_wait >= NOTABLE_WAIT_NS.max(all_waits / 10);
    (is_long_wait || count > 2.max(stats.samples / 100)).then_some(by_count)
}

fn warn_of_missing_data(stats: &Stats, cut_sites: &CutSites, setup: &RecordingSetup) {
    let slower = setup.slower();
    for (&reason, &count) in &stats.cut {
        if let Some(extent) = extent_of_cuts(stats, reason, count) {
            let why = setup.explain(reason, count, &cut_sites.commonest(reason));
            warn(format_args!("{extent}: {why}"));
        }
    }
    if stats.unparsed > 0 {
        let entries = counted(stats.unparsed, "entry", "entries");
        warn(format_args!(
            "skipped {entries} of perf maps, jitdumps or marker files: damaged, or half written by a program that has not flushed them"
        ));
    }
    let try_rings = |pages: Option<usize>, before: &str| {
        pages.map_or(String::new(), |pages| format!("{before} try -m {pages}"))
    };
    if stats.ring_full > 0 {
        let or = try_rings(setup.larger_rings.for_samples, ", or");
        warn(format_args!("{} did not fit into the rings; {slower}{or}", samples(stats.ring_full)));
    }
    if statistics::stalled_samples(stats) > 0 {
        warn(format_args!(
            "{} came faster than they could be written; {slower}, or use a faster disk",
            samples(statistics::stalled_samples(stats))
        ));
    }
    let larger_rings = try_rings(setup.larger_rings.for_side_band, ";");
    let side_band_losses = [
        (statistics::side_band_ring_full(stats), "did not fit into the rings", &*larger_rings),
        (stats.side_band_shed, "came faster than they could be written", "; use a faster disk"),
    ];
    for (count, cause, remedy) in side_band_losses.into_iter().filter(|it| it.0 > 0) {
        let records = counted(count, "record", "records");
        warn(format_args!(
            "{records} of mappings and threads {cause}, so some names may be missing{remedy}"
        ));
    }
    if let count @ 1.. = stats.undecodable + stats.side_band_undecodable {
        warn(format_args!(
            "{} from the kernel could not be decoded; please report that, with `uname -a`",
            counted(count, "record", "records")
        ));
    }
    if stats.missed > stats.samples / 100 {
        warn(format_args!(
            "the kernel could not keep up, and did not take {}; {slower}",
            samples(stats.missed)
        ));
    }
    if stats.throttled > 0 {
        warn(format_args!(
            "the kernel throttled sampling {}; {slower}",
            counted(stats.throttled, "time", "times")
        ));
    }
}

#[test]
fn a_few_cut_stacks_get_a_warning_only_if_they_are_heavy() {
    use ringtap_proto::{Event, OffCpu, Sample, Stack, Synthesizer};

    let extent = |cut_period, off_cpu| {
        let (mut synthesizer, mut stats) = (Synthesizer::default(), Stats::default());
        let frames = ["f", Stack::TRUNCATED].map(|name| synthesizer.frame("", name));
        for (length, count, period) in [(1, 999, 3000), (2, 1, cut_period)] {
            let (thread, stack) =
                (synthesizer.thread(1, "", 1, ""), synthesizer.stack(&frames[..length]));
            stats.add(&Event::Sample(Sample {
                count,
                off_cpu,
                ..Sample::new(0, 0, 0, period, thread, stack)
            }));
        }
        extent_of_cuts(&stats, Cut::Unexplained, 1)
    };
    assert_eq!(extent(3, None), None);
    assert_eq!(extent(1000, None).unwrap(), "0.1% of stacks are cut, with 25.0% of the weight");
    let asleep = Some(OffCpu { preempted: false, continues: false });
    assert!(extent(1000, asleep).unwrap().ends_with("25.0% of the time off the CPU"));
}
