//! A summary of the samples that a filter rejected, for suggesting a better one if it keeps none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use ringtap_proto::Sample;
use ringtap_proto::labels::LabelsId;
use ringtap_proto::summary::{Group, shortened};

/// How many threads, and how many functions, are counted.
const MAX_COUNTED: usize = 10_000;
const MAX_LISTED: usize = 8;

#[derive(Default)]
pub struct RejectedSamples {
    /// For each thread and its labels, a sample and the number of all.
    threads: HashMap<LabelsId, (Sample, u64)>,
    /// The number of samples in each leaf function, by name.
    leaves: HashMap<String, u64>,
    /// The end of the last sample.
    pub end: u64,
}

impl RejectedSamples {
    pub fn add(&mut self, sample: &Sample) {
        self.end = self.end.max(sample.end());
        if self.threads.len() < MAX_COUNTED {
            let known = self.threads.entry(sample.labels_id());
            let count = &mut known.or_insert_with(|| (sample.clone(), 0)).1;
            *count = count.saturating_add(sample.count);
        }
        let Some(leaf) = sample.stack.frames.first().and_then(|it| it.function.as_ref()) else {
            return;
        };
        if let Some(count) = self.leaves.get_mut(&leaf.name) {
            *count = count.saturating_add(sample.count);
        } else if self.leaves.len() < MAX_COUNTED {
            self.leaves.insert(leaf.name.clone(), sample.count);
        }
    }

    pub fn groups(&self, group: Group) -> String {
        busiest(
            self.threads
                .values()
                .filter_map(|(it, count)| Some((group.name(&it.thread, true)?, *count))),
        )
    }

    /// The labels with the keys of `wanted` or, if it lacks one of those, all keys.
    pub fn labels(&self, wanted: &[(String, String)]) -> String {
        let all = self.threads.values().flat_map(|(sample, count)| {
            sample.all_labels().into_iter().map(move |label| (label, *count))
        });
        let all: Vec<_> = all.collect();
        if let Some((key, _)) =
            wanted.iter().find(|(key, _)| all.iter().all(|it| it.0.key() != key))
        {
            let keys: BTreeSet<_> = all.iter().map(|it| it.0.key()).collect();
            return match Vec::from_iter(keys).join(", ") {
                keys if keys.is_empty() => "it has no labels".to_owned(),
                keys => format!("it has no label {key}, only {}", shortened(&keys, 400)),
            };
        }
        let of_keys = all.iter().filter(|it| wanted.iter().any(|(key, _)| it.0.key() == key));
        let pairs = of_keys.map(|(it, count)| (format!("{}={}", it.key(), it.value()), *count));
        format!("it has {}", busiest(pairs))
    }

    pub fn functions(&self) -> String {
        busiest(self.leaves.iter().map(|(name, &count)| (name.clone(), count)))
    }
}

/// Lists the few names with the highest counts, for a message. Counts of the same name are added up.
pub fn busiest(counts: impl Iterator<Item = (String, u64)>) -> String {
    let mut sums = BTreeMap::<String, u128>::new();
    counts.for_each(|(name, count)| *sums.entry(name).or_default() += u128::from(count));
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|it| Reverse(it.1));
    let names = sums.iter().take(MAX_LISTED).map(|it| shortened(&it.0, 80));
    let names = names.collect::<Vec<_>>().join(", ");
    match sums.len() {
        0 => "none with a name".to_owned(),
        1..=MAX_LISTED => names,
        all => format!("{names} and {} more", all - MAX_LISTED),
    }
}
