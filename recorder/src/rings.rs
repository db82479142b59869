//! Two perf rings for each CPU, which are read together in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::os::fd::{AsFd, BorrowedFd};

use ringtap_proto::record::Layout;

use crate::attributes;
use crate::error::Error;
use crate::sizing::Sizes;
use crate::sys::{PerfEvent, Ring, Subject};
use crate::warning::Warning;

/// The largest side-band record, which is a `PERF_RECORD_MMAP2` with the longest path.
const LARGEST_SIDE_BAND_RECORD: usize = 4096 + 256;
/// An upper estimate of a sample's size without its stack copy.
const LARGEST_SAMPLE_FIELDS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RingKind {
    /// Mappings, thread names, forks and exits. They have a ring of their own, so that a flood of
    /// samples cannot crowd them out.
    SideBand,
    Samples,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RingId {
    pub cpu: u32,
    pub kind: RingKind,
}

pub struct Rings {
    sizes: Sizes,
    all: Vec<(RingId, Ring)>,
    /// The CPUs that are sampled, if not all are. The others get only a side-band ring.
    sampled_cpus: Option<Vec<u32>>,
    /// For each ring with unread records: the time of the oldest, and the ring's index in `all`.
    oldest: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Rings {
    /// Maps rings on `cpus`, with the first of `candidates` that the limits on locked memory allow.
    /// Those that total more than `preferred_limit` bytes are passed over, but for the last.
    pub fn map(
        cpus: &[u32],
        sampled_cpus: Option<&[u32]>,
        candidates: &[Sizes],
        preferred_limit: Option<usize>,
        warnings: &mut Vec<Warning>,
    ) -> Result<Self, Error> {
        let mut last_error = Error::RingTooSmall { pages: 0, bytes: 0 };
        let sampled =
            cpus.iter().filter(|cpu| sampled_cpus.is_none_or(|it| it.contains(cpu))).count();
        for (index, &sizes) in candidates.iter().enumerate() {
            let total = sizes
                .sample_ring
                .saturating_mul(sampled)
                .saturating_add(sizes.side_band_ring.saturating_mul(cpus.len()));
            if preferred_limit.is_some_and(|it| total > it) && index + 1 < candidates.len() {
                continue;
            }
            let sampled_cpus = sampled_cpus.map(Vec::from);
            let mut rings =
                Self { sizes, all: Vec::new(), sampled_cpus, oldest: BinaryHeap::new() };
            match cpus.iter().try_for_each(|&cpu| rings.add_cpu(cpu)) {
                Ok(()) => {
                    let Sizes { sample_ring: ring_size, stack_copy, .. } = sizes;
                    let best = &candidates[0];
                    if ring_size < best.sample_ring / 4 || stack_copy < best.stack_copy {
                        warnings.push(Warning::RingsShrunk { ring_size, stack_copy });
                    }
                    return Ok(rings);
                }
                Err(error @ Error::Rings { .. }) => last_error = error,
                Err(error) => return Err(error),
            }
        }
        Err(last_error)
    }

    pub fn add_cpu(&mut self, cpu: u32) -> Result<(), Error> {
        let Sizes { sample_ring, side_band_ring, watermark, .. } = self.sizes;
        // Each side-band record wakes us, so that the file that it names can still be opened.
        self.add_ring(RingId { cpu, kind: RingKind::SideBand }, side_band_ring, 1)?;
        if self.is_sampled(cpu) {
            self.add_ring(RingId { cpu, kind: RingKind::Samples }, sample_ring, watermark)?;
        }
        Ok(())
    }

    /// A ring is owned by a dummy event on our own thread, and the real events are redirected into
    /// it. So it never hangs up, whichever of the recorded threads exit.
    fn add_ring(&mut self, id: RingId, size: usize, watermark: usize) -> Result<(), Error> {
        let owner = PerfEvent::open(&attributes::ring_owner(watermark), Subject::Task(0), id.cpu)
            .map_err(|errno| Error::Open { event: None, errno, is_cpu_wide: false })?;
        let kilobytes = (self.sizes.sample_ring + self.sizes.side_band_ring) >> 10;
        let ring = Ring::map(owner, size).map_err(|cause| Error::Rings { kilobytes, cause })?;
        self.all.push((id, ring));
        Ok(())
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    /// How many bytes of the user stack each sample holds. It is 0 with frame pointers.
    pub fn stack_copy(&self) -> u32 {
        self.sizes.stack_copy
    }

    pub fn is_sampled(&self, cpu: u32) -> bool {
        self.sampled_cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn ids(&self) -> impl Iterator<Item = RingId> {
        self.all.iter().map(|(id, _)| *id)
    }

    /// The CPUs that have rings.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.ids().filter(|id| id.kind == RingKind::SideBand).map(|id| id.cpu)
    }

    fn get(&self, wanted: RingId) -> Option<&Ring> {
        self.all.iter().find(|(id, _)| *id == wanted).map(|(_, ring)| ring)
    }

    /// The event to redirect others to, so that they write to this ring.
    pub fn owner(&self, id: RingId) -> Option<&PerfEvent> {
        self.get(id).map(Ring::owner)
    }

    /// The descriptors to poll for wake-ups.
    pub fn fds(&self, samples_only: bool) -> impl Iterator<Item = BorrowedFd<'_>> {
        let rings =
            self.all.iter().filter(move |it| !samples_only || it.0.kind == RingKind::Samples);
        rings.map(|(_, ring)| ring.owner().as_fd())
    }

    /// The size of all rings together.
    pub fn bytes(&self) -> usize {
        self.all.iter().map(|(_, ring)| ring.size()).sum()
    }

    /// Reads each ring's `data_head`. Records that are written later are not seen until the next call.
    pub fn load_heads(&mut self) {
        self.oldest.clear();
        for (index, (_, ring)) in self.all.iter_mut().enumerate() {
            ring.load_head();
            if let Some(time) = next_time(ring) {
                self.oldest.push(Reverse((time, index)));
            }
        }
    }

    /// Reads the records up to the time `horizon`, oldest first. They stay in place until
    /// [`Self::release`]. `horizon` must have been read from the clock before [`Self::load_heads`].
    pub fn records(&mut self, horizon: u64) -> impl Iterator<Item = (RingId, &[u8])> {
        let (all, oldest) = (&self.all, &mut self.oldest);
        std::iter::from_fn(move || {
            let mut top = oldest.peek_mut()?;
            let Reverse((time, index)) = *top;
            if time > horizon {
                return None;
            }
            let (id, ring) = &all[index];
            let record = ring.next()?;
            match next_time(ring) {
                Some(time) => *top = Reverse((time, index)),
                None => drop(PeekMut::pop(top)),
            }
            Some((*id, record))
        })
    }

    /// Gives the space of the records that have been read back to the kernel.
    ///
    /// Returns whether a side-band ring was so full that a record may have been lost. The kernel
    /// reports a loss only before the ring's next record, and there may never be one.
    pub fn release(&mut self) -> bool {
        let mut may_have_lost = false;
        for (id, ring) in &mut self.all {
            let was_full = ring.release().is_some_and(|free| free < LARGEST_SIDE_BAND_RECORD);
            may_have_lost |= was_full && id.kind == RingKind::SideBand;
        }
        may_have_lost
    }

    /// Whether the ring had no space for another record after the last one that it got.
    pub fn was_full(&self, id: RingId) -> bool {
        let largest_record = match id.kind {
            RingKind::SideBand => LARGEST_SIDE_BAND_RECORD,
            RingKind::Samples => self.sizes.stack_copy as usize + LARGEST_SAMPLE_FIELDS,
        };
        self.get(id).is_some_and(|ring| ring.least_free() < largest_record)
    }

    /// Whether [`Self::load_heads`] saw side-band records that have not been read yet.
    pub fn has_unread_side_band(&self) -> bool {
        self.oldest.iter().any(|&Reverse((_, index))| self.all[index].0.kind == RingKind::SideBand)
    }
}

/// The time of the ring's oldest unread record.
fn next_time(ring: &Ring) -> Option<u64> {
    Some(Layout::time(ring.peek()?).unwrap_or(0))
}
