//! Two rings for each CPU, read together in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use ringtap_proto::record::Layout;

use crate::sizing::Sizes;
use crate::sys::{PerfEvent, Ring, Subject};
use crate::{Error, Warning, attributes};

/// The largest side-band record: a mapping with the longest path.
const LARGEST_MMAP: usize = 4096 + 256;

/// Mappings, names and forks have a ring of their own, so that samples cannot crowd them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    SideBand,
    Samples,
}

pub struct CpuRing {
    pub cpu: u32,
    pub lane: Lane,
    pub ring: Ring,
}

pub struct Rings {
    pub sizes: Sizes,
    pub all: Vec<CpuRing>,
    /// The CPUs that need a ring for samples, if not all do.
    sampled_cpus: Option<Vec<u32>>,
    /// The time of the oldest record of each ring that has one.
    oldest: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Rings {
    /// Maps the first of `candidates` that the limits on locked memory allow.
    pub fn map(
        cpus: &[u32],
        sampled_cpus: Option<&[u32]>,
        candidates: &[Sizes],
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        let mut attempts = candidates.iter().map(|&sizes| {
            let mut rings = Self {
                sizes,
                all: Vec::new(),
                sampled_cpus: sampled_cpus.map(Vec::from),
                oldest: BinaryHeap::new(),
            };
            cpus.iter().try_for_each(|&cpu| rings.add_cpu(cpu)).map(|()| rings)
        });
        let mut result = attempts.next().unwrap_or(Err(Error::RingTooSmall { pages: 0, bytes: 0 }));
        while let Err(Error::Rings { .. }) = result
            && let Some(smaller) = attempts.next()
        {
            result = smaller;
        }
        let rings = result?;
        let Sizes { sample_ring: ring_size, stack_copy, .. } = rings.sizes;
        if ring_size < candidates[0].sample_ring / 4 || stack_copy < candidates[0].stack_copy {
            warnings.push(Warning::RingsShrunk { ring_size, stack_copy });
        }
        Ok(rings)
    }

    /// Each ring belongs to an idle event on ourselves, into which the real events are redirected.
    /// So no ring hangs up, whichever of the recorded threads exit.
    pub fn add_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        let Sizes { sample_ring, side_band_ring, watermark, .. } = self.sizes;
        // Every side-band record wakes us, while the file that it names can still be opened.
        for (lane, size, watermark) in
            [(Lane::SideBand, side_band_ring, 1), (Lane::Samples, sample_ring, watermark)]
        {
            if lane == Lane::Samples
                && self.sampled_cpus.as_ref().is_some_and(|it| !it.contains(&cpu))
            {
                continue;
            }
            let owner = PerfEvent::open(&attributes::ring_owner(watermark), Subject::Task(0), cpu)
                .map_err(|errno| Error::Open { event: None, errno, is_cpu_wide: false })?;
            let kilobytes = (sample_ring + side_band_ring) >> 10;
            let ring = Ring::map(owner, size).map_err(|cause| Error::Rings { kilobytes, cause })?;
            self.all.push(CpuRing { cpu, lane, ring });
        }
        Ok(())
    }

    /// The CPUs that have rings.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.all.iter().filter(|it| it.lane == Lane::SideBand).map(|it| it.cpu)
    }

    pub fn owner(&self, cpu: u32, lane: Lane) -> Option<&PerfEvent> {
        self.all.iter().find(|it| it.cpu == cpu && it.lane == lane).map(|it| &it.ring.owner)
    }

    pub fn bytes(&self) -> usize {
        self.all.iter().map(|it| it.ring.size).sum()
    }

    /// Notes how far each ring is filled. Later records are not seen until the next call.
    pub fn note_heads(&mut self) {
        self.oldest.clear();
        for (index, CpuRing { ring, .. }) in self.all.iter_mut().enumerate() {
            ring.note_head();
            self.oldest.extend(next_time(ring).map(|time| Reverse((time, index))));
        }
    }

    /// Reads, oldest first, the records up to `horizon`, which must have been read from the clock
    /// before the heads were noted. They keep their room until [`Self::release`].
    pub fn records(&mut self, horizon: u64) -> impl Iterator<Item = (u32, Lane, &[u8])> {
        let (all, oldest) = (&self.all, &mut self.oldest);
        std::iter::from_fn(move || {
            let mut top = oldest.peek_mut().filter(|top| top.0.0 <= horizon)?;
            let CpuRing { cpu, lane, ring } = &all[top.0.1];
            let record = ring.next()?;
            match next_time(ring) {
                Some(time) => top.0.0 = time,
                None => drop(PeekMut::pop(top)),
            }
            Some((*cpu, *lane, record))
        })
    }

    /// Returns whether side-band records may have found no room. The kernel itself tells that only
    /// before the ring's next record, and there may never be one.
    pub fn release(&mut self) -> bool {
        let is_tight = |it: &mut CpuRing| {
            it.ring.release().is_some_and(|room| room < LARGEST_MMAP) && it.lane == Lane::SideBand
        };
        self.all.iter_mut().map(is_tight).filter(|&it| it).count() > 0
    }

    /// Whether a record may have found no room in `ring` after the latest that did.
    pub fn was_full(&self, CpuRing { lane, ring, .. }: &CpuRing) -> bool {
        ring.least_room
            < match lane {
                Lane::SideBand => LARGEST_MMAP,
                Lane::Samples => self.sizes.stack_copy as usize + 2048,
            }
    }

    /// Whether side-band records that were noted are still unread.
    pub fn has_side_band(&self) -> bool {
        self.oldest.iter().any(|waiting| self.all[waiting.0.1].lane == Lane::SideBand)
    }
}

fn next_time(ring: &Ring) -> Option<u64> {
    Some(Layout::time(ring.peek()?).unwrap_or(0))
}
