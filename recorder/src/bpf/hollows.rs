//! Telling the copying program which pages it may leave out.
//!
//! One frame can hold hundreds of kilobytes, as one of rustc's does, and the sampled thread would
//! pay for copying them every time. A hint that is out of date can cut a stack, but never falsify it.

use ringtap_unwinder::{Hollow, Job};

use super::copy_program::PAGE;
use crate::sys::bpf::Cell;

/// Each stack has the slot that the low bits of its last page's number give.
pub const SLOTS: i32 = 128;
/// A slot has the first page to skip and the first after, and then the two words of a [`Hollow`].
pub const SLOT_SIZE: i32 = size_of::<Slot>() as i32;
type Slot = [u64; 8];
/// Saved registers lie within this many bytes of a frame's ends.
const MARGIN: u64 = 512;
const SMALLEST: u64 = 4 * PAGE as u64;

pub struct Hollows {
    pub cell: Cell,
    slots: [Slot; SLOTS as usize],
}

impl Hollows {
    pub fn new() -> nix::Result<Self> {
        Ok(Self { cell: Cell::zeroed((SLOTS * SLOT_SIZE) as usize)?, slots: [[0; 8]; _] })
    }

    /// `job` has been unwound.
    pub fn update(&mut self, job: &Job<'_>) {
        let Some(&(last_page, _)) = job.pages.last() else { return };
        let slot = &mut self.slots[(last_page / PAGE as u64 % SLOTS as u64) as usize];
        let Some(hint) = revision(job.hollow, job.is_whole()) else { return };
        if std::mem::replace(slot, hint) != hint {
            let bytes: Vec<_> =
                self.slots.as_flattened().iter().map(|it| it.to_ne_bytes()).collect();
            let _ = self.cell.set(bytes.as_flattened()); // all is then copied, as before
        }
    }
}

/// What a walk changes its stack's slot to. A cut stack withdraws the hint, which may be to blame.
fn revision(hollow: Option<Hollow>, is_whole: bool) -> Option<Slot> {
    hollow.and_then(hint).or((!is_whole).then_some([0; 8]))
}

fn hint(Hollow { inner, outer }: Hollow) -> Option<Slot> {
    let first = inner.0.checked_add(MARGIN)?.checked_next_multiple_of(PAGE as u64)?;
    let after = outer.0.checked_sub(MARGIN)? & -PAGE as u64;
    (after.checked_sub(first)? >= SMALLEST)
        .then_some([first, after, inner.0, inner.1, outer.0, outer.1, 0, 0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hollow(inner: u64, outer: u64) -> Hollow {
        Hollow { inner: (inner, 1), outer: (outer, 2) }
    }

    #[test]
    fn a_hint_skips_only_whole_pages_well_inside_the_frame() {
        let skipped = |inner, outer| hint(hollow(inner, outer)).map(|slot| (slot[0], slot[1]));
        assert_eq!(skipped(0x1e00, 0x9200), Some((0x2000, 0x9000)));
        assert_eq!(skipped(0x1e08, 0x91f8), Some((0x3000, 0x8000)));
        assert_eq!(skipped(0x1e00, 0x6200), Some((0x2000, 0x6000)));
        for (inner, outer) in
            [(0x1e00, 0x61f8), (0x9000, 0x1000), (u64::MAX - 600, u64::MAX), (0, 8)]
        {
            assert_eq!(skipped(inner, outer), None, "{inner:x} to {outer:x}");
        }
    }

    #[test]
    fn a_hint_stays_until_a_stack_is_cut() {
        let slot = [0x2000, 0x9000, 0x1e00, 1, 0x9200, 2, 0, 0];
        assert_eq!(revision(Some(hollow(0x1e00, 0x9200)), true), Some(slot));
        for small in [None, Some(hollow(0x1000, 0x2000))] {
            assert_eq!(revision(small, true), None);
            assert_eq!(revision(small, false), Some([0; 8]));
        }
    }
}
