//! The quantity that a report adds up, and how to print amounts of it.

use std::ops::AddAssign;

use super::grouped;
use crate::folded::MILLIONTHS;
use crate::{EventType, Header, Sample};

/// The totals of a set of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    /// The sum of their periods, in the unit of the [`Measure`].
    pub weight: u64,
    /// The part of `weight` that was spent off the CPU.
    pub off_cpu: u64,
    /// The number of samples.
    pub samples: u64,
    /// The weight in the base profile, when two profiles are compared. Otherwise 0.
    pub base: u64,
}

impl Sum {
    /// The absolute difference between `weight` and `base`. Without a base profile, it is the
    /// weight.
    pub fn distance(&self) -> u64 {
        self.weight.abs_diff(self.base)
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.weight = self.weight.saturating_add(other.weight);
        self.off_cpu = self.off_cpu.saturating_add(other.off_cpu);
        self.samples = self.samples.saturating_add(other.samples);
        self.base = self.base.saturating_add(other.base);
    }
}

/// What a report adds up: the periods of one event. If the event is a clock, off-CPU time is
/// included.
#[derive(Clone, Debug)]
pub struct Measure {
    /// The event's name.
    pub event: String,
    /// The unit of the periods: `nanoseconds`, `cycles`, `bytes`, `count`, or another from a file.
    pub unit: String,
    /// The names of the profile's other events, which are not counted.
    pub omitted: Vec<String>,
    /// Whether the number of samples is worth showing beside their weight.
    pub shows_samples: bool,
    /// Whether each event of the header is counted, by index.
    counted: Vec<bool>,
}

impl Measure {
    /// The measure for the event at `index` in `header`.
    pub fn new(header: &Header, index: usize) -> Self {
        let nothing = EventType::imported("samples", "count");
        let event = header.events.get(index).unwrap_or(&nothing);
        let counts =
            |(at, it): (usize, &EventType)| at == index || event.is_clock() && it.is_off_cpu();
        let counted: Vec<_> = header.events.iter().enumerate().map(counts).collect();
        let omitted = header.events.iter().zip(&counted).filter(|it| !it.1);
        Self {
            event: event.name.clone(),
            unit: event.period_unit().to_owned(),
            omitted: omitted.map(|it| it.0.name.clone()).collect(),
            shows_samples: !header.is_untimed && event.name != nothing.name,
            counted,
        }
    }

    /// The totals of one sample, or `None` if this measure does not count it.
    pub fn of(&self, sample: &Sample) -> Option<Sum> {
        (*self.counted.get(sample.event)? && sample.count > 0).then(|| Sum {
            weight: sample.period,
            off_cpu: sample.off_cpu.map_or(0, |_| sample.period),
            samples: sample.count,
            base: 0,
        })
    }

    /// The indexes of the events that it counts.
    pub fn counted_events(&self) -> impl Iterator<Item = usize> {
        (0..self.counted.len()).filter(|&it| self.counted[it])
    }

    /// Whether its amounts can be subtracted from those of `other`.
    pub fn is_comparable(&self, other: &Self) -> bool {
        let same_event = self.event.split(':').next() == other.event.split(':').next();
        self.unit == other.unit && (self.unit != "count" || same_event)
    }

    /// The multiples of the unit with their suffixes, smallest first.
    pub fn steps(&self) -> &'static [(u64, &'static str)] {
        match self.unit.as_str() {
            "nanoseconds" => {
                &[(1, " ns"), (1000, " µs"), (1_000_000, " ms"), (1_000_000_000, " s")]
            }
            "bytes" => &[(1, " B"), (1 << 10, " KiB"), (1 << 20, " MiB"), (1 << 30, " GiB")],
            "cycles" => &[(1, ""), (1000, " K"), (1_000_000, " M"), (1_000_000_000, " G")],
            MILLIONTHS => &[(1_000_000, "")],
            _ => &[(1, "")],
        }
    }

    /// The word that follows an amount in a sentence, with a leading space. Empty if the amount
    /// already has a unit.
    pub fn noun(&self) -> String {
        match self.unit.as_str() {
            "nanoseconds" | "bytes" | MILLIONTHS => String::new(),
            "count" => format!(" {}", self.event),
            unit => format!(" {unit}"),
        }
    }

    /// Formats `weight` with at least three significant digits, such as `12.5 ms`.
    pub fn amount(&self, weight: u64) -> String {
        let (size, name) =
            *self.steps().iter().rfind(|it| it.0 <= weight).unwrap_or(&self.steps()[0]);
        match weight as f64 / size as f64 {
            _ if weight == 0 => "0".to_owned(),
            _ if size == 1 => format!("{}{name}", grouped(weight)),
            value @ ..9.995 => format!("{value:.2}{name}"),
            value @ ..99.95 => format!("{value:.1}{name}"),
            value => format!("{}{name}", grouped(value.round() as u64)),
        }
    }

    /// Describes the total of a whole profile, such as `2.00 s of cpu-clock in 2,000 samples`.
    pub fn describe(&self, sum: Sum) -> String {
        let amount = self.amount(sum.weight) + &self.noun();
        let mut text = match (sum.weight.saturating_sub(sum.off_cpu), sum.off_cpu) {
            (_, 0) if self.unit == "count" || self.event.contains(&self.unit) => amount,
            (_, 0) => format!("{amount} of {}", self.event),
            (0, _) => format!("{amount} off the CPU"),
            (on, off) => {
                format!("{amount} ({} on the CPU, {} off)", self.amount(on), self.amount(off))
            }
        };
        if self.shows_samples {
            let plural = if sum.samples == 1 { "" } else { "s" };
            text += &format!(" in {} sample{plural}", grouped(sum.samples));
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_unit_has_its_multiples() {
        let described = |name, unit, weight| {
            let events = vec![EventType::imported(name, unit)];
            let header = Header { events, is_untimed: true, ..Header::default() };
            Measure::new(&header, 0).describe(Sum { weight, ..Sum::default() })
        };
        assert_eq!(described("cpu", "nanoseconds", 12_540_000), "12.5 ms of cpu");
        assert_eq!(described("cpu", "nanoseconds", 3_600_000_000_000), "3,600 s of cpu");
        assert_eq!(described("cpu-cycles", "cycles", 2_500_000_000), "2.50 G cycles");
        assert_eq!(described("alloc_space", "bytes", 3 << 19), "1.50 MiB of alloc_space");
        assert_eq!(described("page-faults", "count", 1_234_567), "1,234,567 page-faults");
    }
}
