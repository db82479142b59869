//! How a profile's sample types stand for events, in both directions. Our samples have a count and
//! a period, so an event can have two.

use foldhash::HashMap;

use super::key;
use crate::{EventType, Header};

const OFF_CPU: &str = "off-cpu";
const NANOSECONDS: &str = "nanoseconds";
const COUNT: &str = "count";

/// A sample type.
#[derive(Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub unit: String,
}

impl Column {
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

/// The columns that hold one event.
#[derive(Clone, Copy)]
pub struct Pair {
    pub count: Option<usize>,
    pub period: usize,
}

/// The events of a file, with the one that pprof would show first.
///
/// `samples/count` only counts for the type after it. `alloc_objects/count` does so for
/// `alloc_space/bytes`, and is an event as well.
pub fn events_of(columns: &[Column], default: &str) -> Vec<Pair> {
    let only_counts = |at: usize| {
        let next = columns.get(at + 1);
        columns[at].counts_samples()
            && next.is_some_and(|it| !it.counts_samples() && it.name != OFF_CPU)
    };
    let pair = |period: usize| {
        let Column { name, unit } = &columns[period];
        let counts = |&at: &usize| {
            only_counts(at) || columns[at].unit == COUNT && unit != COUNT && name != OFF_CPU
        };
        Pair { count: period.checked_sub(1).filter(counts), period }
    };
    let mut pairs: Vec<_> = (0..columns.len()).filter(|&at| !only_counts(at)).map(pair).collect();
    let shown = columns.iter().position(|it| it.name == default);
    let shown = shown.and_then(|at| pairs.iter().position(|it| it.period >= at));
    if let Some(shown) = shown.or(pairs.len().checked_sub(1)) {
        pairs[..=shown].rotate_right(1);
    }
    pairs
}

/// The columns for a recording, and those of each of its events. If it came from a pprof file, they
/// are in that file's order, and no counts are added.
pub fn for_events(header: &Header) -> (Vec<Column>, Vec<Pair>) {
    let original: Option<Vec<_>> = header.value(key::SAMPLE_TYPES).map(|it| it.lines().collect());
    let place = |column: &Column| original.as_ref()?.iter().position(|it| *it == column.title());
    let is_cpu = |it: &EventType| {
        it.is_clock() && ["cpu-clock", "task-clock"].iter().any(|name| it.name.starts_with(name))
    };
    let mut units = HashMap::default();
    let cpu = header.events.iter().position(is_cpu);
    let wanted = header.events.iter().enumerate().map(|(index, event)| {
        let mut period = Column::new(&event.name, event.period_unit());
        if event.is_off_cpu() {
            period.name = OFF_CPU.to_owned();
        } else if cpu == Some(index) && place(&period).is_none() {
            period.name = "cpu".to_owned();
        }
        // pprof refuses a file in which two types have one name.
        if *units.entry(period.name.clone()).or_insert(event.period_unit()) != period.unit {
            period.name = format!("{}_{}", period.name, period.unit);
        }
        let count = match &original {
            Some(titles) => place(&period)
                .and_then(|at| titles[at.checked_sub(1)?].rsplit_once('/'))
                .map(|(name, unit)| Column::new(name, unit)),
            None if index == 0 => Some(Column::new("samples", COUNT)),
            None => Some(Column::new(&format!("{}_samples", period.name), COUNT)),
        };
        let has_count = !event.is_off_cpu() && !period.counts_samples();
        (count.filter(|it| has_count && it.counts_samples()), period)
    });
    let wanted: Vec<_> = wanted.collect();
    let mut columns = Vec::new();
    for column in wanted.iter().flat_map(|(count, period)| count.iter().chain([period])) {
        if !columns.contains(column) {
            columns.push(column.clone());
        }
    }
    columns.sort_by_cached_key(|it| place(it).unwrap_or(usize::MAX));
    let index = |column: &Column| columns.iter().position(|it| it == column).unwrap_or_default();
    let pair = |(count, period): &(Option<Column>, Column)| Pair {
        count: count.as_ref().map(index),
        period: index(period),
    };
    let pairs = wanted.iter().map(pair).collect();
    (columns, pairs)
}
