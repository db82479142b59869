use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

const MAP_TYPE_RING: u32 = 27;
const HEADER_SIZE: usize = 8;
const LOOKAHEAD: usize = 6;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

/// A ring that BPF programs on all CPUs write to, and that we read in place.
///
/// Positions count bytes from its creation. A record stays as it is until it is released.
pub struct BpfRing {
    fd: OwnedFd,
    /// A page that starts with our position.
    consumer: MmapRaw,
    /// A page that starts with the kernel's, the data, and the start of the data once more.
    producer: MmapRaw,
    page_size: usize,
    /// Of the data. A power of two.
    pub size: usize,
    released: u64,
}

impl BpfRing {
    pub fn create(size: usize, largest_record: usize) -> io::Result<Self> {
        let (fd, page_size) =
            (super::bpf::create_map(MAP_TYPE_RING, [0, 0], size, 0)?, procfs::page_size() as usize);
        let consumer = MmapOptions::new().len(page_size).map_raw(&fd)?;
        let length = page_size + size + HEADER_SIZE + largest_record;
        let producer =
            MmapOptions::new().offset(page_size as u64).len(length).map_raw_read_only(&fd)?;
        Ok(Self { fd, consumer, producer, page_size, size, released: 0 })
    }

    /// The complete record at `position`, empty if it was discarded, and the position of the next.
    /// `position` must be 0 or one that this gave.
    pub fn record(&self, position: u64) -> Option<(&[u8], u64)> {
        // SAFETY: the page is aligned, lives as long as `self`, and the kernel stores atomically.
        let head = unsafe { AtomicU64::from_ptr(self.producer.as_mut_ptr().cast()) }
            .load(Ordering::Relaxed);
        fence(Ordering::Acquire); // Rust allows only relaxed loads from read-only pages
        if !(self.released..head).contains(&position) {
            return None;
        }
        let start = self.page_size + (position as usize & (self.size - HEADER_SIZE));
        // SAFETY: likewise: `start` is aligned, and within the data.
        let header = unsafe { AtomicU32::from_ptr(self.producer.as_mut_ptr().add(start).cast()) }
            .load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        let length = (header & !(BUSY | DISCARDED)) as usize;
        if header & BUSY != 0 || start + HEADER_SIZE + length > self.producer.len() {
            return None;
        }
        // SAFETY: the bytes are mapped, and the kernel leaves them alone until `release`, which
        // needs `&mut self`.
        let bytes = unsafe {
            std::slice::from_raw_parts(self.producer.as_ptr().add(start + HEADER_SIZE), length)
        };
        let stride = (HEADER_SIZE + length).next_multiple_of(HEADER_SIZE);
        // Records are a page apart, so the processor would wait for each header in turn.
        super::memory::prefetch_line(bytes.as_ptr().wrapping_add(LOOKAHEAD * stride - HEADER_SIZE));
        let next = position + stride as u64;
        Some((if header & DISCARDED == 0 { bytes } else { &[] }, next))
    }

    /// Gives the room of all records before `position` back to the kernel.
    pub fn release(&mut self, position: u64) {
        self.released = self.released.max(position);
        // SAFETY: the page is aligned, writable, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.consumer.as_mut_ptr().cast()) }
            .store(self.released, Ordering::Release);
    }
}

impl AsFd for BpfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
