use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use ringtap_proto::record::{RECORD_HEADER_SIZE, record_size};

use super::PerfEvent;

/// How much of a sample is prefetched: its fields, and an ordinary stack.
const PREFETCHED: usize = 2816;

/// A ring of records that the kernel writes and we read in place.
///
/// The kernel leaves alone the bytes from the tail that we publish to the head that it publishes.
pub struct Ring {
    map: MmapRaw,
    /// The event that the ring belongs to.
    pub owner: PerfEvent,
    page_size: usize,
    /// Of the data, which follows one page of control fields. A power of two.
    pub size: usize,
    head: u64,
    tail: u64,
    /// The tail when the head was last noted.
    earlier_tail: u64,
    /// The least room that there can have been while the latest records were written.
    pub least_room: usize,
    /// The record at the tail, if it wraps around the end and has been copied.
    unwrapped: Vec<u8>,
}

impl Ring {
    pub fn map(owner: PerfEvent, size: usize) -> io::Result<Self> {
        let page_size = procfs::page_size() as usize;
        if !size.is_power_of_two() || size < page_size {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let map = MmapOptions::new().len(page_size + size).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self {
            map,
            owner,
            page_size,
            size,
            head: 0,
            tail: 0,
            earlier_tail: 0,
            least_room: size,
            unwrapped: Vec::new(),
        })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers give the offset of a u64 in the control page, which is aligned, lives
        // as long as `self`, and is accessed atomically by the kernel too.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// Notes how far the kernel has written. Later records are not seen until the next call.
    pub fn note_head(&mut self) {
        let head =
            self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire);
        if head != self.head {
            self.least_room =
                self.size.saturating_sub(head.wrapping_sub(self.earlier_tail) as usize);
        }
        (self.head, self.earlier_tail) = (head, self.tail);
    }

    fn unread(&self) -> usize {
        self.head.wrapping_sub(self.tail).min(self.size as u64) as usize
    }

    /// The unread bytes: those up to the end of the ring, and those from its start.
    fn contents(&self) -> (&[u8], &[u8]) {
        let start = self.tail as usize & (self.size - 1);
        let first = self.unread().min(self.size - start);
        // SAFETY: both parts lie within the data pages, and between the tail and the head. Only
        // `pop`, which needs `&mut self`, gives them back to the kernel.
        unsafe {
            let data = self.map.as_ptr().add(self.page_size);
            let second = std::slice::from_raw_parts(data, self.unread() - first);
            (std::slice::from_raw_parts(data.add(start), first), second)
        }
    }

    /// The size of the oldest unread record. Records are 8-aligned, so a header never wraps.
    fn next_size(&self) -> Option<usize> {
        Some(record_size(self.contents().0.first_chunk()?).clamp(RECORD_HEADER_SIZE, self.unread()))
    }

    /// The oldest unread record.
    pub fn peek(&mut self) -> Option<&[u8]> {
        let size = self.next_size()?;
        let (first, second) = self.contents();
        if first.len() < size && self.unwrapped.is_empty() {
            self.unwrapped = [first, &second[..size - first.len()]].concat();
        }
        self.contents().0.get(..size).or(Some(&self.unwrapped))
    }

    /// Starts to load the record after the oldest, which another CPU wrote and no cache holds.
    /// Unwinding would otherwise wait for memory at every frame.
    pub fn prefetch(&self) {
        let Some(size) = self.next_size() else { return };
        let ahead = self.contents().0.get(size..).unwrap_or_default();
        ahead.iter().take(PREFETCHED).step_by(64).for_each(prefetch);
        // The last word of a sample tells how much of its stack copy is used.
        ahead.get(size.saturating_sub(8)).into_iter().for_each(prefetch);
    }

    /// Gives the oldest record's room back to the kernel.
    pub fn pop(&mut self) {
        self.tail = self.tail.wrapping_add(self.next_size().unwrap_or(0) as u64);
        self.unwrapped.clear();
        self.control(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.tail, Ordering::Release);
    }
}

/// Into the second cache, which can wait for more lines at once than the first.
fn prefetch(byte: &u8) {
    // SAFETY: a prefetch is a hint, which changes no register and no memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) byte, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) byte, options(nostack, preserves_flags, readonly));
    }
}
