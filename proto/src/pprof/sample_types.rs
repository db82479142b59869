//! Translates between pprof's sample types and ringtap's events, in both directions. A ringtap
//! sample has both a count and a period, so one event can take two sample types.

use foldhash::HashMap;

use super::key;
use crate::{EventType, Header};

const OFF_CPU: &str = "off-cpu";
const NANOSECONDS: &str = "nanoseconds";
const COUNT: &str = "count";

/// A pprof sample type, such as `cpu/nanoseconds`. Each sample has one value of each type.
#[derive(Clone, PartialEq, Eq)]
pub struct SampleType {
    pub name: String,
    pub unit: String,
}

impl SampleType {
    pub fn new(name: &str, unit: &str) -> Self {
        Self { name: name.to_owned(), unit: unit.to_owned() }
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.name, self.unit)
    }

    fn counts_samples(&self) -> bool {
        self.unit == COUNT && (self.name.ends_with("samples") || self.name.ends_with("_sample"))
    }

    pub fn event(&self) -> EventType {
        match (&*self.name, &*self.unit) {
            (OFF_CPU, NANOSECONDS) => EventType::off_cpu(),
            (name, unit) => EventType::imported(name, unit),
        }
    }
}

/// The indexes of the sample types that hold one event's counts and periods.
#[derive(Clone, Copy)]
pub struct ValueIndexes {
    pub count: Option<usize>,
    pub period: usize,
}

/// Groups a file's sample types into events. The event that pprof would show by default comes
/// first.
///
/// `samples/count` is only the count of the type after it. `alloc_objects/count` is the count of
/// `alloc_space/bytes`, and also an event of its own.
pub fn events_of(sample_types: &[SampleType], default: &str) -> Vec<ValueIndexes> {
    let only_counts = |at: usize| {
        let next = sample_types.get(at + 1);
        sample_types[at].counts_samples()
            && next.is_some_and(|it| !it.counts_samples() && it.name != OFF_CPU)
    };
    let indexes = |period: usize| {
        let SampleType { name, unit } = &sample_types[period];
        let counts = |&at: &usize| {
            only_counts(at) || sample_types[at].unit == COUNT && unit != COUNT && name != OFF_CPU
        };
        ValueIndexes { count: period.checked_sub(1).filter(counts), period }
    };
    let mut value_indexes: Vec<_> =
        (0..sample_types.len()).filter(|&at| !only_counts(at)).map(indexes).collect();
    let shown = sample_types.iter().position(|it| it.name == default);
    let shown = shown.and_then(|at| value_indexes.iter().position(|it| it.period >= at));
    if let Some(shown) = shown.or(value_indexes.len().checked_sub(1)) {
        value_indexes[..=shown].rotate_right(1);
    }
    value_indexes
}

/// Chooses the sample types for a recording, and returns them with the indexes for each event. If
/// the recording came from a pprof file, that file's order is kept, and no count types are added.
pub fn for_events(header: &Header) -> (Vec<SampleType>, Vec<ValueIndexes>) {
    let original: Option<Vec<_>> = header.value(key::SAMPLE_TYPES).map(|it| it.lines().collect());
    let original_index = |sample_type: &SampleType| {
        original.as_ref()?.iter().position(|it| *it == sample_type.title())
    };
    let is_cpu = |it: &EventType| {
        it.is_clock() && ["cpu-clock", "task-clock"].iter().any(|name| it.name.starts_with(name))
    };
    let mut units = HashMap::default();
    let cpu = header.events.iter().position(is_cpu);
    let wanted = header.events.iter().enumerate().map(|(index, event)| {
        let mut period = SampleType::new(&event.name, event.period_unit());
        if event.is_off_cpu() {
            period.name = OFF_CPU.to_owned();
        } else if cpu == Some(index) && original_index(&period).is_none() {
            period.name = "cpu".to_owned();
        }
        // pprof refuses a file in which two types have one name.
        if *units.entry(period.name.clone()).or_insert(event.period_unit()) != period.unit {
            period.name = format!("{}_{}", period.name, period.unit);
        }
        let count = match &original {
            Some(titles) => original_index(&period)
                .and_then(|at| titles[at.checked_sub(1)?].rsplit_once('/'))
                .map(|(name, unit)| SampleType::new(name, unit)),
            None if index == 0 => Some(SampleType::new("samples", COUNT)),
            None => Some(SampleType::new(&format!("{}_samples", period.name), COUNT)),
        };
        let has_count = !event.is_off_cpu() && !period.counts_samples();
        (count.filter(|it| has_count && it.counts_samples()), period)
    });
    let wanted: Vec<_> = wanted.collect();
    let mut sample_types = Vec::new();
    for sample_type in wanted.iter().flat_map(|(count, period)| count.iter().chain([period])) {
        if !sample_types.contains(sample_type) {
            sample_types.push(sample_type.clone());
        }
    }
    sample_types.sort_by_cached_key(|it| original_index(it).unwrap_or(usize::MAX));
    let index = |sample_type: &SampleType| {
        sample_types.iter().position(|it| it == sample_type).unwrap_or_default()
    };
    let indexes = |(count, period): &(Option<SampleType>, SampleType)| ValueIndexes {
        count: count.as_ref().map(index),
        period: index(period),
    };
    let value_indexes = wanted.iter().map(indexes).collect();
    (sample_types, value_indexes)
}
