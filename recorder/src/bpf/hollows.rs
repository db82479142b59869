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
    pub fn learn(&mut self, job: &Job<'_>) {
        let Some(&(last_page, _)) = job.pages.last() else { return };
        let slot = &mut self.slots[(last_page / PAGE as u64 % SLOTS as u64) as usize];
        let Some(hint) = job.hollow.and_then(hint).or((!job.is_whole()).then_some([0; 8])) else {
            return;
        };
        if std::mem::replace(slot, hint) != hint {
            let bytes: Vec<_> =
                self.slots.as_flattened().iter().map(|it| it.to_ne_bytes()).collect();
            let _ = self.cell.set(bytes.as_flattened()); // all is then copied, as before
        }
    }
}

fn hint(Hollow { inner, outer }: Hollow) -> Option<Slot> {
    let first = inner.0.checked_add(MARGIN)?.checked_next_multiple_of(PAGE as u64)?;
    let after = outer.0.checked_sub(MARGIN)? & -PAGE as u64;
    (after.checked_sub(first)? >= SMALLEST)
        .then_some([first, after, inner.0, inner.1, outer.0, outer.1, 0, 0])
}
