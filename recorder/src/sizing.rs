//! Choosing the rate, the size of the rings and the depth of the stack copy.
//!
//! Whether samples are lost depends on how many of them a ring holds, which is called its slots here.
//! A sample's size is mostly that of its stack copy.

use ringtap_proto::record::CallGraph;
use ringtap_proto::{EventType, Rate};

use crate::budget::Budget;
use crate::error::Error;
use crate::machine;
use crate::options::Options;
use crate::outcome::LargerRings;
use crate::warning::Warning;

const NS_PER_SECOND: u64 = 1_000_000_000;
/// The clock events' timer never fires more often.
pub const MAX_TIMER_RATE: u64 = 100_000;
pub const DEFAULT_STACK_COPY: u32 = 32 << 10;
/// About what a sample takes without its stack copy.
const SAMPLE_OVERHEAD: usize = 512;
const SMALLEST_RING: usize = 64 << 10;
const LARGEST_RING: usize = 8 << 20;
/// The size of one CPU's rings at the default rate.
pub const DEFAULT_RINGS_KB: usize = 4096 + 256;

/// How long the draining thread may have to wait for a CPU.
const LATENCY_MS: usize = 12;
/// A ring is sized to hold the samples of this many milliseconds, within the bounds below.
const BUFFERED_MS: usize = 128;
const MIN_SLOTS: usize = 64;
const MAX_SLOTS: usize = 128;
/// Above this many samples a second, a ring gets more slots than that.
const HIGH_RATE: usize = 8000;
const SLOTS_AT_HIGH_RATE: usize = 256;

/// How many samples a second one worker gets. That leaves it mostly idle, so that it can catch up.
const RATE_PER_WORKER: usize = 64_000;
const MAX_WORKERS: usize = 16;

/// The sizes for one CPU, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub sample_ring: usize,
    pub side_band_ring: usize,
    /// How many bytes of samples wake the reader.
    pub watermark: usize,
    /// How much of the user stack each sample holds. It is 0 with frame pointers.
    pub stack_copy: u32,
}

impl Sizes {
    /// The sizes that go with a sample ring of `sample_ring` bytes, at `rate` samples a second.
    fn new(sample_ring: usize, rate: usize, call_graph: CallGraph, best_copy: u32) -> Self {
        // In a small ring, the copies are made shorter so that it keeps this many slots.
        let fewest_slots = if rate <= 2000 { 16 } else { 32 };
        let stack_copy = match call_graph {
            CallGraph::Dwarf(Some(bytes)) => bytes as usize,
            CallGraph::Dwarf(None) => (sample_ring / fewest_slots).clamp(1024, best_copy as usize),
            CallGraph::FramePointers => 0,
        };
        // The watermark leaves space for the samples that come while we wait for a CPU.
        let headroom = (stack_copy + SAMPLE_OVERHEAD) * rate / 1000 * LATENCY_MS;
        Self {
            sample_ring,
            side_band_ring: (sample_ring / 2).clamp(SMALLEST_RING, 256 << 10),
            watermark: sample_ring - headroom.clamp(sample_ring / 4, sample_ring / 4 * 3),
            stack_copy: stack_copy as u32,
        }
    }

    /// The sizes for a sample ring that the user has chosen. The side-band ring grows with it.
    fn chosen(sample_ring: usize, options: &Options, best_copy: u32) -> Self {
        let sizes = Self::new(sample_ring, total_rate(options), options.call_graph, best_copy);
        Self { side_band_ring: sizes.side_band_ring.max(sample_ring / 16), ..sizes }
    }

    /// What the rings of all `cpus` take.
    fn total(&self, options: &Options, cpus: usize) -> usize {
        let sampled_cpus = options.cpus.as_ref().map_or(cpus, |chosen| chosen.len().min(cpus));
        let side_band = self.side_band_ring.saturating_mul(cpus);
        self.sample_ring.saturating_mul(sampled_cpus).saturating_add(side_band)
    }

    fn slots(&self) -> usize {
        self.sample_ring / (self.stack_copy as usize + SAMPLE_OVERHEAD)
    }

    fn holds_two_samples(&self) -> bool {
        self.slots() >= 2
    }
}

/// Lowers the event's rate to the kernel's limit.
pub fn limit_rate(event: &mut EventType) -> Option<Warning> {
    let limit = u64::try_from(machine::sysctl("perf_event_max_sample_rate")?).ok()?.max(1);
    let limit = if event.is_clock() { limit.min(MAX_TIMER_RATE) } else { limit };
    let asked = samples_per_second(event).filter(|&asked| asked > limit)?;
    event.rate = match event.rate {
        Rate::Frequency(_) => Rate::Frequency(limit),
        Rate::Period(_) => Rate::Period(NS_PER_SECOND.div_ceil(limit)),
    };
    Some(match limit {
        MAX_TIMER_RATE if event.is_clock() => Warning::ClockRateLowered { asked },
        _ => Warning::RateLowered { asked, limit },
    })
}

/// How many samples a second the event gives on one busy CPU, if that can be known.
pub fn samples_per_second(event: &EventType) -> Option<u64> {
    match event.rate {
        Rate::Frequency(frequency) => Some(frequency),
        Rate::Period(period) => NS_PER_SECOND.checked_div(period).filter(|_| event.is_clock()),
    }
}

/// How many samples a second all events together give on one busy CPU.
fn total_rate(options: &Options) -> usize {
    let rates = options.events.iter().map(|event| samples_per_second(event).unwrap_or(10_000));
    rates.map(|rate| rate.min(MAX_TIMER_RATE) as usize).sum()
}

/// How many threads unwind: as many as the options say, or else enough for all `cpus` to be busy.
pub fn workers(options: &Options, cpus: usize) -> usize {
    if let Some(count) = options.workers {
        return count;
    }
    let cpus = options.cpus.as_ref().map_or(cpus, Vec::len);
    (cpus * total_rate(options)).div_ceil(RATE_PER_WORKER).min(cpus / 4).clamp(1, MAX_WORKERS)
}

/// The sizes to try, best first. Stacks are copied up to `best_copy` bytes deep, unless the user has
/// chosen a depth.
pub fn candidates(
    options: &Options,
    cpus: usize,
    budget: &Budget,
    best_copy: u32,
) -> Result<Vec<Sizes>, Error> {
    let rate = total_rate(options);
    let sizes_for = |ring: usize| Sizes::new(ring, rate, options.call_graph, best_copy);
    let total = |sizes: &Sizes| sizes.total(options, cpus);

    if let Some(pages) = options.ring_pages {
        let ring = pages.saturating_mul(procfs::page_size() as usize);
        let sizes = Sizes::chosen(ring, options, best_copy);
        if budget.ceiling.is_some_and(|ceiling| total(&sizes) > ceiling / 2) {
            return Err(out_of_memory(total(&sizes), options, budget));
        }
        if !sizes.holds_two_samples() {
            return Err(Error::RingTooSmall { pages, bytes: sizes.stack_copy });
        }
        return Ok(vec![sizes]);
    }

    let slot_size = (sizes_for(LARGEST_RING).stack_copy as usize).max(4096);
    let slots = if rate > HIGH_RATE {
        SLOTS_AT_HIGH_RATE
    } else {
        (rate * BUFFERED_MS / 1000).clamp(MIN_SLOTS, MAX_SLOTS)
    };
    let best_ring = (slot_size * slots).next_power_of_two().min(LARGEST_RING);
    let mut candidates: Vec<_> = std::iter::successors(Some(best_ring), |ring| Some(ring / 2))
        .take_while(|&ring| ring >= SMALLEST_RING)
        .map(sizes_for)
        .filter(Sizes::holds_two_samples)
        .collect();
    let least_needed = candidates.last().map_or(0, total);
    candidates.retain(|sizes| total(sizes) <= budget.rings);
    if candidates.is_empty() {
        return Err(out_of_memory(least_needed, options, budget));
    }
    Ok(candidates)
}

/// The numbers of pages that would make roomier rings than those `in_use`, within the `budget` and
/// within `lockable` bytes.
pub fn larger_rings(
    in_use: Sizes,
    options: &Options,
    cpus: usize,
    budget: &Budget,
    best_copy: u32,
    lockable: usize,
) -> LargerRings {
    let page = procfs::page_size() as usize;
    // Each ring also locks a control page.
    let limit = lockable.saturating_sub(2 * cpus * page);
    let limit = limit.min(budget.ceiling.map_or(budget.rings, |it| it / 2));
    let first_with_more = |room: fn(&Sizes) -> usize| {
        std::iter::successors(Some(in_use.sample_ring), |ring| ring.checked_mul(2))
            .map(|ring| Sizes::chosen(ring, options, best_copy))
            .take_while(|sizes| sizes.total(options, cpus) <= limit)
            .find(|sizes| room(sizes) >= room(&in_use) * 3 / 2)
            .map(|sizes| sizes.sample_ring / page)
    };
    LargerRings {
        for_samples: first_with_more(Sizes::slots),
        for_side_band: first_with_more(|sizes| sizes.side_band_ring),
    }
}

/// The error for rings of `needed` bytes. It blames `--max-memory` only if that sets the ceiling.
fn out_of_memory(needed: usize, options: &Options, budget: &Budget) -> Error {
    match options.max_memory {
        Some(asked) if budget.ceiling == Some(asked as usize) => {
            Error::TooLittleMemory { megabytes: needed.saturating_mul(4).div_ceil(1 << 20) + 4 }
        }
        _ => Error::MemoryShort { megabytes: needed.div_ceil(1 << 20) },
    }
}

/// The size of the deep copy's ring, which all CPUs share. `None` if the budget is too small for one.
pub fn deep_copy_ring(cpus: usize, budget: &Budget) -> Option<usize> {
    let size = (cpus * (2 << 20)).clamp(4 << 20, 64 << 20).min(budget.rings / 3);
    (size >= 4 * SMALLEST_RING).then(|| 1 << size.ilog2())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Target;

    /// The size of the sample rings on 256 CPUs, under a ceiling of `megabytes`.
    fn best(options: &Options, megabytes: usize) -> Result<usize, Error> {
        let ceiling = megabytes << 20;
        let budget = Budget { rings: ceiling / 4, ceiling: Some(ceiling), ..Budget::new(None)? };
        Ok(candidates(options, 256, &budget, DEFAULT_STACK_COPY)?[0].sample_ring)
    }

    #[test]
    fn only_sampled_cpus_need_room_for_samples() {
        assert_eq!(best(&Options::new(Target::User), 512).unwrap(), 256 << 10);
        let on_two = Options { cpus: Some(vec![0, 1]), ..Options::new(Target::User) };
        assert_eq!(best(&on_two, 512).unwrap(), 4 << 20);
    }

    #[test]
    fn larger_rings_have_more_room_and_stay_within_the_limits() {
        let options = Options::new(Target::User);
        let larger = |ring_kb: usize, ceiling, lockable| {
            let budget = Budget { rings: 1 << 30, ceiling, ..Budget::new(None).unwrap() };
            let in_use = Sizes::chosen(ring_kb << 10, &options, DEFAULT_STACK_COPY);
            let found = larger_rings(in_use, &options, 2, &budget, DEFAULT_STACK_COPY, lockable);
            let kilobytes = |pages: usize| (pages * procfs::page_size() as usize) >> 10;
            [found.for_samples, found.for_side_band].map(|it| it.map(kilobytes))
        };
        assert_eq!(larger(4096, None, usize::MAX), [Some(8192); 2]);
        assert_eq!(larger(1024, None, usize::MAX), [Some(2048), Some(8192)]);
        // Up to 512 KB, the stack copies grow with the ring.
        assert_eq!(larger(128, None, usize::MAX), [Some(1024), Some(256)]);
        assert_eq!(larger(1024, None, 9 << 20), [Some(2048), None]);
        assert_eq!(larger(4096, Some(32 << 20), usize::MAX), [None; 2]);
    }

    #[test]
    fn the_limit_that_is_too_low_gets_the_blame() {
        let error = |max_memory| {
            best(&Options { max_memory, ..Options::new(Target::User) }, 64).unwrap_err()
        };
        assert!(matches!(error(Some(64 << 20)), Error::TooLittleMemory { megabytes: 132 }));
        for asked in [None, Some(1 << 30)] {
            assert!(matches!(error(asked), Error::MemoryShort { megabytes: 32 }));
        }
    }
}
