//! Dropping the smallest parts of a profile that is too large for a page. Totals stay exact.

use std::cmp::Reverse;

use foldhash::HashMap;
use ringtap_proto::summary::grouped;

use super::stack_tree::StackTree;
use super::tables::{Entry, Location, Tables};

/// What stands for the frames that were dropped.
const OMITTED: &str = "[omitted]";
/// Samples are merged only if they are at most this part of the recording apart, at first.
const FIRST_WINDOW: u64 = 4096;

#[derive(Clone, Copy)]
pub struct Limits {
    pub paths: usize,
    pub samples: usize,
    pub markers: usize,
}

impl Limits {
    /// What is few already takes no room to speak of, and stays.
    pub fn scaled(self, factor: f64) -> Self {
        let scaled = |count: usize| ((count as f64 * factor) as usize).max(10_000);
        Self {
            paths: scaled(self.paths),
            samples: scaled(self.samples),
            markers: scaled(self.markers),
        }
    }
}

#[derive(Default)]
pub struct Dropped {
    pub lines: bool,
    paths: bool,
    samples: bool,
    markers: usize,
}

impl Dropped {
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let markers = grouped(self.markers as u64);
        let notes = [
            (self.lines, "only the heaviest functions keep their lines".to_owned()),
            (self.paths, format!("the smallest call paths are dropped, and shown as {OMITTED}")),
            (self.samples, "neighbouring samples are merged, so shares are estimates".to_owned()),
            (self.markers > 0, format!("the {markers} shortest markers are dropped")),
        ];
        notes.into_iter().filter(|it| it.0).map(|it| it.1)
    }
}

impl Tables {
    pub fn counts(&self) -> Limits {
        Limits { paths: self.stacks.len(), samples: self.sample_count, markers: self.marker_count }
    }

    pub fn exceeds(&self, limits: Limits) -> bool {
        let Limits { paths, samples, markers } = self.counts();
        paths > limits.paths || samples > limits.samples || markers > limits.markers
    }

    /// It also leaves each track's samples and markers in order of time.
    pub fn shrink(&mut self, limits: Limits) {
        self.limit_paths(limits.paths);
        self.limit_samples(limits.samples);
        self.limit_markers(limits.markers);
    }

    fn limit_paths(&mut self, limit: usize) {
        if self.stacks.len() <= limit {
            return;
        }
        let (shares, omitted) = (self.shares(), self.label(OMITTED, false));
        let mut own_shares = vec![0.0; self.functions.len()];
        for (node, _, location) in self.stacks.nodes() {
            own_shares[self.location(location).function as usize] += shares[node];
        }
        let totals = self.stacks.totals(shares.clone());
        let mut least = *totals.clone().select_nth_unstable_by(limit / 2, |a, b| b.total_cmp(a)).1;
        loop {
            // A dropped path keeps its leaf, unless that function is small too. So self time is true.
            let (mut stacks, mut kept) = (StackTree::default(), vec![StackTree::ROOT]);
            let mut moved = kept.clone();
            for (node, parent, location) in self.stacks.nodes() {
                let (mut end, is_kept) = (kept[parent], totals[node] > least);
                if is_kept {
                    end = stacks.child(end, location);
                }
                kept.push(end);
                if !is_kept && stacks.location(end) != omitted && shares[node] > 0.0 {
                    end = stacks.child(end, omitted);
                }
                let Location { function, .. } = self.location(location);
                let has_leaf = own_shares[function as usize] > least && location != omitted;
                if !is_kept && has_leaf && shares[node] > 0.0 {
                    end = stacks.child(end, location);
                }
                moved.push(end);
            }
            if stacks.len() <= limit {
                self.dropped.paths = true;
                return self.replace_stacks(stacks, &moved);
            }
            least = (2.0 * least).max(1e-12);
        }
    }

    fn limit_samples(&mut self, limit: usize) {
        for track in self.tracks.values_mut() {
            track.samples.sort_by_key(|it| (it.time, it.kind, it.stack));
            // Without times, nothing tells the samples of one stack apart.
            track.samples.dedup_by(|it, kept| {
                let is_same = (it.time, it.kind, it.stack) == (0, kept.kind, kept.stack);
                is_same.then(|| kept.absorb(it)).is_some()
            });
        }
        self.sample_count = self.samples().count();
        let times = || self.samples().map(|it| it.time).filter(|&it| it > 0);
        let length = times().max().unwrap_or(0) - times().min().unwrap_or(0);
        let mut random = fastrand::Rng::with_seed(0);
        for widening in 0..=FIRST_WINDOW.ilog2() {
            if self.sample_count <= limit {
                return;
            }
            let (stride, window) =
                (self.sample_count.div_ceil(limit), length / (FIRST_WINDOW >> widening));
            for track in self.tracks.values_mut() {
                track.samples = merged(&track.samples, stride as u64, window, &mut random);
            }
            self.sample_count = self.samples().count();
            self.dropped.samples = true;
        }
    }

    fn limit_markers(&mut self, limit: usize) {
        let markers = self.tracks.values().flat_map(|it| &it.markers);
        let mut lengths: Vec<_> = markers.map(|it| Reverse(it.0.end - it.0.start)).collect();
        lengths.sort_unstable();
        // Of those that are as long as the longest that is dropped, the first ones stay.
        let Reverse(least) = lengths.get(limit).copied().unwrap_or(Reverse(0));
        let mut room = limit - lengths.partition_point(|it| it.0 > least);
        for track in self.tracks.values_mut() {
            track.markers.sort_by_key(|it| (it.0.start, Reverse(it.0.end)));
            track.markers.retain(|(span, _)| {
                let takes_room = span.end - span.start == least && room > 0;
                room -= usize::from(takes_room);
                takes_room || span.end - span.start > least
            });
        }
        self.dropped.markers += lengths.len().saturating_sub(limit);
        self.marker_count = lengths.len().min(limit);
    }
}

impl Entry {
    fn absorb(&mut self, other: &Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.count = self.count.saturating_add(other.count);
    }
}

/// Merges light samples of one kind, until they weigh as much as `stride` average ones. The stack
/// is chosen with a chance in proportion to its weight. A heavy sample, such as a long wait, stays.
fn merged(samples: &[Entry], stride: u64, window: u64, random: &mut fastrand::Rng) -> Vec<Entry> {
    let mut totals = HashMap::<u32, (u128, u128)>::default();
    for it in samples {
        let (weight, count) = totals.entry(it.kind).or_default();
        (*weight, *count) = (*weight + u128::from(it.weight), *count + 1);
    }
    let is_light = |it: &Entry| {
        let (weight, count) = totals[&it.kind];
        u128::from(it.weight) < (weight * u128::from(stride) / count).max(1)
    };
    let (mut kept, mut open) = (Vec::<Entry>::new(), HashMap::<u32, usize>::default());
    for sample in samples {
        match open.get(&sample.kind).map(|&at| &mut kept[at]) {
            Some(group)
                if is_light(sample) && is_light(group) && sample.time - group.time <= window =>
            {
                group.absorb(sample);
                if random.u64(..group.weight.max(1)) < sample.weight {
                    group.stack = sample.stack;
                }
            }
            _ => {
                open.insert(sample.kind, kept.len());
                kept.push(*sample);
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use ringtap_proto::{OffCpu, Sample, Synthesizer};

    use super::*;

    const ROOMY: Limits = Limits { paths: 1 << 20, samples: 1 << 20, markers: 1 << 20 };

    /// The stacks of all samples as folded text, with their weights.
    fn folded(tables: &Tables) -> Vec<(String, u64)> {
        let mut paths = vec![String::new()];
        for (_, parent, location) in tables.stacks.nodes() {
            let function = &tables.functions[tables.location(location).function as usize];
            paths.push(format!("{};{}", paths[parent], function.place.name));
        }
        let mut weights = std::collections::BTreeMap::<_, u64>::new();
        for it in tables.samples() {
            *weights.entry(paths[it.stack as usize][1..].to_owned()).or_default() += it.weight;
        }
        weights.into_iter().collect()
    }

    fn sample(synthesizer: &mut Synthesizer, time: u64, weight: u64, stack: &str) -> Sample {
        let frames: Vec<_> = stack.rsplit(';').map(|it| synthesizer.frame("", it)).collect();
        Sample::new(
            time,
            0,
            0,
            weight,
            synthesizer.thread(1, "", 1, ""),
            synthesizer.stack(&frames),
        )
    }

    #[test]
    fn dropped_paths_keep_their_heavy_callers_and_leaves() {
        let (mut tables, mut synthesizer) = (Tables::new(false), Synthesizer::default());
        for index in 0..100 {
            for stack in [format!("main;thin{index};copy"), format!("main;rare{index}")] {
                tables.add_sample(&sample(&mut synthesizer, 1, 1, &stack), false);
            }
        }
        tables.add_sample(&sample(&mut synthesizer, 1, 50, "main;work"), false);
        tables.shrink(Limits { paths: 20, ..ROOMY });
        let expected = [("main;[omitted]", 100), ("main;[omitted];copy", 100), ("main;work", 50)];
        assert_eq!(folded(&tables), expected.map(|it| (it.0.to_owned(), it.1)));
        assert_eq!(tables.dropped.notes().count(), 1);
    }

    #[test]
    fn merged_samples_keep_totals_shares_and_long_waits() {
        let (mut tables, mut synthesizer) = (Tables::new(false), Synthesizer::default());
        let off_cpu = Some(OffCpu { preempted: false, continues: false });
        for time in 1..=30_000 {
            let (weight, stack) = [(1, "light"), (9, "heavy"), (2, "nap")][time % 3];
            let (weight, stack) = if time == 15_002 { (5000, "stall") } else { (weight, stack) };
            let sample = sample(&mut synthesizer, time as u64, weight, stack);
            tables.add_sample(
                &Sample { off_cpu: off_cpu.filter(|_| time % 3 == 2), ..sample },
                false,
            );
        }
        tables.shrink(Limits { samples: 8000, ..ROOMY });
        assert!((3000..=8000).contains(&tables.samples().count()));
        assert_eq!(tables.samples().map(|it| it.count).sum::<u64>(), 30_000);
        let [heavy, light, nap, stall] = &folded(&tables)[..] else { panic!() };
        assert_eq!((heavy.1 + light.1, nap.1, stall.1), (100_000, 19_998, 5000));
        assert!(light.1.abs_diff(10_000) < 1500, "{light:?}");
        assert!(tables.samples().any(|it| (it.time, it.weight) == (15_002, 5000)));
    }

    #[test]
    fn the_shortest_markers_are_dropped() {
        let (mut tables, thread) =
            (Tables::new(false), Synthesizer::default().thread(1, "", 1, ""));
        for (name, span) in [("d", 9..11), ("c", 7..8), ("b", 3..5), ("a", 0..9)] {
            tables.add_marker(&thread, name, &span);
        }
        tables.shrink(Limits { markers: 2, ..ROOMY });
        let names: Vec<_> = tables.tracks[0].markers.iter().map(|it| &it.1).collect();
        assert_eq!(names, ["a", "b"]);
        assert_eq!(Vec::from_iter(tables.dropped.notes()), ["the 2 shortest markers are dropped"]);
    }
}
