//! A summary of the samples that a filter rejected, for suggesting a better one if it keeps none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use ringtap_proto::summary::Group;
use ringtap_proto::{Sample, Shared, Thread};

/// How many threads, and how many functions, are counted.
const MAX_COUNTED: usize = 10_000;
const MAX_LISTED: usize = 8;

#[derive(Default)]
pub struct RejectedSamples {
    /// Each thread and its number of samples, by its `Shared::id`.
    threads: HashMap<u64, (Shared<Thread>, u64)>,
    /// The number of samples in each leaf function, by name.
    leaves: HashMap<String, u64>,
    /// The end of the last sample.
    pub end: u64,
}

impl RejectedSamples {
    pub fn add(&mut self, sample: &Sample) {
        self.end = self.end.max(sample.end());
        if self.threads.len() < MAX_COUNTED {
            let known = self.threads.entry(sample.thread.id());
            let count = &mut known.or_insert_with(|| (sample.thread.clone(), 0)).1;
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
            self.threads.values().filter_map(|(it, count)| Some((group.name(it, true)?, *count))),
        )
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
    let names = sums.iter().take(MAX_LISTED).map(|it| ringtap_proto::summary::shortened(&it.0, 80));
    let names = names.collect::<Vec<_>>().join(", ");
    match sums.len() {
        0 => "none with a name".to_owned(),
        1..=MAX_LISTED => names,
        all => format!("{names} and {} more", all - MAX_LISTED),
    }
}
