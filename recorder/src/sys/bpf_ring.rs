//! The reader of a `BPF_MAP_TYPE_RINGBUF`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

use memmap2::{MmapOptions, MmapRaw};

use super::bpf::create_map;
use super::prefetch::prefetch_line;

const BPF_MAP_TYPE_RINGBUF: u32 = 27;
/// The size of a record's header, and also the alignment of records.
const BPF_RINGBUF_HDR_SZ: usize = 8;
const BPF_RINGBUF_BUSY_BIT: u32 = 1 << 31;
const BPF_RINGBUF_DISCARD_BIT: u32 = 1 << 30;
/// How many records ahead a header is prefetched.
const LOOKAHEAD: usize = 6;

/// A ring that BPF programs on all CPUs write to, and that we read in place.
///
/// A position counts the bytes written since the ring was created. The bytes from `consumer_pos` to
/// `read_pos` belong to committed records, so the kernel leaves them alone. No others are lent out.
pub struct BpfRing {
    fd: OwnedFd,
    /// A page that starts with `consumer_pos`.
    consumer: MmapRaw,
    /// A page that starts with `producer_pos`, then the data, then the start of the data once more,
    /// so that a record that wraps around is contiguous.
    producer: MmapRaw,
    page_size: usize,
    /// The size of the data, which is a power of two.
    size: usize,
    consumer_pos: u64,
    /// The position of the first record that [`Self::next`] has not yet returned.
    read_pos: u64,
}

impl BpfRing {
    /// The kernel refuses a `size` that is not a power of two and a whole number of pages.
    pub fn create(size: usize, largest_record: usize) -> io::Result<Self> {
        let max_entries = u32::try_from(size).map_err(|_| io::ErrorKind::InvalidInput)?;
        let fd = create_map(BPF_MAP_TYPE_RINGBUF, 0, 0, max_entries, 0)?;
        let page_size = procfs::page_size() as usize;
        let consumer = MmapOptions::new().len(page_size).map_raw(&fd)?;
        let length = page_size + size + BPF_RINGBUF_HDR_SZ + largest_record.min(size);
        let producer =
            MmapOptions::new().offset(page_size as u64).len(length).map_raw_read_only(&fd)?;
        Ok(Self { fd, consumer, producer, page_size, size, consumer_pos: 0, read_pos: 0 })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The position of the first unread record, which is also how many bytes have been read.
    pub fn read_position(&self) -> u64 {
        self.read_pos
    }

    /// Reads the next committed record, and returns its position and its contents. A discarded
    /// record is empty. The record stays in the ring until it is released.
    pub fn next(&mut self) -> Option<(u64, &[u8])> {
        let position = self.read_pos;
        if position >= self.producer_pos() {
            return None;
        }
        let header = self.header(position);
        if header & BPF_RINGBUF_BUSY_BIT != 0 {
            return None;
        }
        let length = (header & !BPF_RINGBUF_DISCARD_BIT) as usize;
        let stride = (BPF_RINGBUF_HDR_SZ + length).next_multiple_of(BPF_RINGBUF_HDR_SZ);
        self.read_pos += stride as u64;
        // Records are a page apart, so the CPU would otherwise miss its cache at each header.
        let ahead = self.offset_of(position) + LOOKAHEAD * stride;
        prefetch_line(self.producer.as_ptr().wrapping_add(ahead));
        Some((position, self.get(position).unwrap_or_default()))
    }

    /// The contents of a record that [`Self::next`] has returned, unless it was discarded or has been
    /// released. A made-up `position` gives `None` or meaningless bytes, but never ones that may change.
    pub fn get(&self, position: u64) -> Option<&[u8]> {
        let is_aligned = position.is_multiple_of(BPF_RINGBUF_HDR_SZ as u64);
        if !is_aligned || !(self.consumer_pos..self.read_pos).contains(&position) {
            return None;
        }
        let header = self.header(position);
        if header & (BPF_RINGBUF_BUSY_BIT | BPF_RINGBUF_DISCARD_BIT) != 0 {
            return None;
        }
        let (start, length) = (self.offset_of(position) + BPF_RINGBUF_HDR_SZ, header as usize);
        let end_position = position + (BPF_RINGBUF_HDR_SZ + length) as u64;
        if end_position > self.read_pos || start + length > self.producer.len() {
            return None;
        }
        // SAFETY: the bytes are mapped, and lie between `consumer_pos` and `read_pos`. The kernel
        // leaves them alone until `release`, which needs `&mut self`.
        Some(unsafe { std::slice::from_raw_parts(self.producer.as_ptr().add(start), length) })
    }

    /// Gives the space of the records before `position` back to the kernel, if they have been read.
    pub fn release(&mut self, position: u64) {
        self.consumer_pos = position.clamp(self.consumer_pos, self.read_pos);
        // SAFETY: the page is aligned and writable, and lives as long as `self`.
        let published = unsafe { AtomicU64::from_ptr(self.consumer.as_mut_ptr().cast()) };
        published.store(self.consumer_pos, Ordering::Release);
    }

    /// The offset in `producer` of the record at `position`. It is aligned, and within the data.
    fn offset_of(&self, position: u64) -> usize {
        self.page_size + (position as usize & (self.size - BPF_RINGBUF_HDR_SZ))
    }

    fn producer_pos(&self) -> u64 {
        // SAFETY: the page is aligned and lives as long as `self`, and the kernel stores atomically.
        let word = unsafe { AtomicU64::from_ptr(self.producer.as_mut_ptr().cast()) };
        let position = word.load(Ordering::Relaxed);
        fence(Ordering::Acquire); // Rust allows only relaxed loads from read-only pages
        position
    }

    /// The length and the flags of the record at `position`.
    fn header(&self, position: u64) -> u32 {
        let offset = self.offset_of(position);
        // SAFETY: `offset` is aligned and mapped, and the kernel commits a header atomically.
        let word = unsafe { AtomicU32::from_ptr(self.producer.as_mut_ptr().add(offset).cast()) };
        let header = word.load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        header
    }
}

impl AsFd for BpfRing {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
