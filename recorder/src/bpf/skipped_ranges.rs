//! Telling the copying program which pages of a stack it may skip.
//!
//! One frame can hold hundreds of kilobytes, as one of rustc's does, and the sampled thread would pay
//! for copying them at every sample, although the unwinder never reads them. A range that is out of
//! date can cut a stack, but can never cause a wrong frame.

use ringtap_unwinder::{Job, SkippedRange};

use super::copy_program::{PAGE, SLOTS, Slot, slot_index};
use crate::sys::bpf::Global;

/// Saved registers lie within this many bytes of a frame's ends, so those are still copied.
const MARGIN: u64 = 512;
/// A shorter range is not worth skipping.
const MIN_SKIPPED: u64 = 4 * PAGE as u64;
const EMPTY: Slot = [0; 8];

/// The program's table of ranges to skip, with one slot for each stack.
pub struct SkippedRanges {
    table: Global,
    /// Our copy of the table.
    slots: [Slot; SLOTS as usize],
}

impl SkippedRanges {
    pub fn new() -> nix::Result<Self> {
        let slots = [EMPTY; SLOTS as usize];
        Ok(Self { table: Global::zeroed(size_of_val(&slots))?, slots })
    }

    pub fn table(&self) -> &Global {
        &self.table
    }

    /// Updates the slot of a stack that has just been unwound.
    pub fn update(&mut self, job: &Job<'_>) {
        let Some(&(last_page, _)) = job.pages.last() else { return };
        let Some(new) = new_slot(job.skipped_range, job.is_whole()) else { return };
        let slot = &mut self.slots[slot_index(last_page)];
        if *slot != new {
            *slot = new;
            let words = self.slots.as_flattened().iter();
            let bytes: Vec<_> = words.map(|word| word.to_ne_bytes()).collect();
            let _ = self.table.set(bytes.as_flattened()); // the program then keeps its old table
        }
    }
}

/// What a stack's slot should be after an unwind, or `None` to leave it as it is. If the stack was
/// cut, the slot is emptied, because its range may be the cause.
fn new_slot(unread: Option<SkippedRange>, is_complete: bool) -> Option<Slot> {
    match unread.and_then(slot_for) {
        Some(slot) => Some(slot),
        None if is_complete => None,
        None => Some(EMPTY),
    }
}

/// The slot that skips the whole pages inside `unread`, and has the words at its ends as guards.
fn slot_for(unread: SkippedRange) -> Option<Slot> {
    let ((inner_address, inner_value), (outer_address, outer_value)) = (unread.inner, unread.outer);
    let start = inner_address.checked_add(MARGIN)?.checked_next_multiple_of(PAGE as u64)?;
    let end = outer_address.checked_sub(MARGIN)? & -PAGE as u64;
    let slot = [start, end, inner_address, inner_value, outer_address, outer_value, 0, 0];
    (end.checked_sub(start)? >= MIN_SKIPPED).then_some(slot)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unread(inner: u64, outer: u64) -> SkippedRange {
        SkippedRange { inner: (inner, 1), outer: (outer, 2) }
    }

    #[test]
    fn only_whole_pages_well_inside_the_frame_are_skipped() {
        let skipped = |inner, outer| slot_for(unread(inner, outer)).map(|slot| (slot[0], slot[1]));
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
    fn a_range_stays_until_a_stack_is_cut() {
        let slot = [0x2000, 0x9000, 0x1e00, 1, 0x9200, 2, 0, 0];
        assert_eq!(new_slot(Some(unread(0x1e00, 0x9200)), true), Some(slot));
        for small in [None, Some(unread(0x1000, 0x2000))] {
            assert_eq!(new_slot(small, true), None);
            assert_eq!(new_slot(small, false), Some(EMPTY));
        }
    }
}
