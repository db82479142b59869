//! Decides which of the samples that traced_perf skipped count as losses.
//!
//! traced_perf samples whole CPUs, and writes a packet for each sample that it does not unwind.
//! Most belong to processes that nobody asked for, which are out of its scope or which Android does
//! not let it read.

use std::collections::BTreeMap;

use super::schema::{PROFILER_SKIP_NOT_IN_SCOPE, PROFILER_SKIP_UNWIND_ENQUEUE, PerfSample};
use crate::{Process, Shared};

/// The samples of one process that traced_perf took but did not unwind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// The process. It has only its pid if the trace does not describe it.
    pub process: Shared<Process>,
    /// The number of skipped samples.
    pub samples: u64,
}

/// The counts of unwound and skipped samples for each process, by pid.
#[derive(Default)]
pub struct Skips(BTreeMap<u32, Counts>);

#[derive(Default)]
struct Counts {
    unwound: u64,
    out_of_scope: u64,
    /// Samples that were skipped because the unwinder's queue was full.
    dropped: u64,
    /// Samples that were skipped because the process's memory could not be opened.
    unreadable: u64,
    /// Whether the user asked for the process, if that is known.
    is_wanted: Option<bool>,
}

impl Counts {
    /// Whether skipped samples count as losses: first for those out of scope, then for all others.
    fn are_lost(&self) -> (bool, bool) {
        let was_profiled = self.unwound > 0 || self.unreadable == 0;
        (self.is_wanted.unwrap_or(false), self.is_wanted.unwrap_or(was_profiled))
    }
}

impl Skips {
    pub fn add(&mut self, sample: &PerfSample) {
        let counts = self.0.entry(sample.pid).or_default();
        match sample.sample_skipped_reason {
            0 => counts.unwound += u64::from(sample.callstack_iid > 0),
            PROFILER_SKIP_NOT_IN_SCOPE => counts.out_of_scope += 1,
            PROFILER_SKIP_UNWIND_ENQUEUE => counts.dropped += 1,
            _ => counts.unreadable += 1,
        }
    }

    pub fn want(&mut self, is_wanted: impl Fn(u32) -> bool) {
        self.0.iter_mut().for_each(|(&pid, counts)| counts.is_wanted = Some(is_wanted(pid)));
    }

    pub fn is_lost(&self, sample: &PerfSample) -> bool {
        let (out_of_scope, others) =
            self.0.get(&sample.pid).map(Counts::are_lost).unwrap_or_default();
        match sample.sample_skipped_reason {
            0 => false,
            PROFILER_SKIP_NOT_IN_SCOPE => out_of_scope,
            _ => others,
        }
    }

    /// Each pid that has lost samples, and how many.
    pub fn losses(&self) -> impl Iterator<Item = (u32, u64)> {
        let losses = self.0.iter().map(|(&pid, counts)| {
            let (out_of_scope, others) = counts.are_lost();
            let lost = u64::from(out_of_scope) * counts.out_of_scope
                + u64::from(others) * (counts.dropped + counts.unreadable);
            (pid, lost)
        });
        losses.filter(|&(_, lost)| lost > 0)
    }
}

#[test]
fn only_samples_of_processes_that_were_asked_for_are_lost() {
    // By pid, each sample's reason. 0 stands for one with a stack.
    let reasons: [&[u32]; 5] = [&[0, 1, 2, 3], &[1, 2, 3], &[4, 4], &[3], &[0]];
    let samples = (0..).zip(reasons).flat_map(|(pid, reasons)| {
        reasons.iter().map(move |&sample_skipped_reason| PerfSample {
            pid,
            sample_skipped_reason,
            callstack_iid: (sample_skipped_reason == 0).into(),
            ..PerfSample::default()
        })
    });
    let (samples, mut skips) = (samples.collect::<Vec<_>>(), Skips::default());
    samples.iter().for_each(|sample| skips.add(sample));
    let lost = |skips: &Skips| samples.iter().filter(|it| skips.is_lost(it)).count();
    assert_eq!((skips.losses().collect(), lost(&skips)), (vec![(0, 3), (3, 1)], 4));
    skips.want(|pid| pid == 1 || pid == 2);
    assert_eq!((skips.losses().collect(), lost(&skips)), (vec![(1, 3), (2, 2)], 5));
}
