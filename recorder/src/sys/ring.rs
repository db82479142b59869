use std::cell::{Cell, OnceCell};
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use ringtap_proto::record::{RECORD_HEADER_SIZE, record_size};

use super::{PerfEvent, prefetch};

/// How much of a sample is prefetched: its fields and its registers.
const PREFETCHED: usize = 320;
/// And how many samples ahead.
const LOOKAHEAD: usize = 3;

/// A ring of records that the kernel writes and we read in place.
///
/// The kernel leaves alone the bytes from the tail that we publish to the head that it publishes.
pub struct Ring {
    map: MmapRaw,
    /// The event that the ring belongs to.
    owner: PerfEvent,
    page_size: usize,
    /// Of the data, which follows one page of control fields. A power of two.
    size: usize,
    head: u64,
    /// Where the oldest unread record is. It is published only by `release`.
    tail: Cell<u64>,
    /// The tail that the kernel knows, and its head when it was told.
    released: (u64, u64),
    /// The least room that there was while the latest records were written.
    least_free: usize,
    /// A copy of the record that wraps around the end. Between tail and head, there is at most one.
    unwrapped: OnceCell<Vec<u8>>,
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
            tail: Cell::new(0),
            released: (0, 0),
            least_free: size,
            unwrapped: OnceCell::new(),
        })
    }

    /// The event that the ring belongs to.
    pub fn owner(&self) -> &PerfEvent {
        &self.owner
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn least_free(&self) -> usize {
        self.least_free
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers give the offset of a u64 in the control page, which is aligned, lives
        // as long as `self`, and is accessed atomically by the kernel too.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    fn present_head(&self) -> u64 {
        self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    /// Notes how far the kernel has written. Later records are not seen until the next call.
    pub fn load_head(&mut self) {
        self.unwrapped.take();
        self.head = self.present_head();
    }

    fn unread(&self) -> usize {
        self.head.wrapping_sub(self.tail.get()).min(self.size as u64) as usize
    }

    /// The unread bytes: those up to the end of the ring, and those from its start.
    fn contents(&self) -> (&[u8], &[u8]) {
        let start = self.tail.get() as usize & (self.size - 1);
        let first = self.unread().min(self.size - start);
        // SAFETY: both parts lie within the data pages, and between the tail and the head. Only
        // `release`, which needs `&mut self`, gives them back to the kernel.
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
    pub fn peek(&self) -> Option<&[u8]> {
        let (size, (first, second)) = (self.next_size()?, self.contents());
        let copy = || [first, &second[..size - first.len()]].concat();
        Some(first.get(..size).unwrap_or_else(|| self.unwrapped.get_or_init(copy)))
    }

    /// The same, and it counts as read. It stays in place until [`Self::release`].
    pub fn next(&self) -> Option<&[u8]> {
        let record = self.peek()?;
        // Another CPU wrote the records, and most are as large as this one. A sample's last word,
        // which tells how much of its stack copy is used, lies right before the next.
        let ahead = self.contents().0.get(LOOKAHEAD * record.len() - 8..).unwrap_or_default();
        prefetch(&ahead[..ahead.len().min(PREFETCHED)]);
        self.tail.set(self.tail.get().wrapping_add(record.len() as u64));
        Some(record)
    }

    /// Gives the room of the records that have been read back to the kernel. Returns
    /// [`Self::least_free`] if that is new.
    pub fn release(&mut self) -> Option<usize> {
        let head = self.present_head();
        let (tail, earlier_head) = std::mem::replace(&mut self.released, (self.tail.get(), head));
        let room = (head != earlier_head)
            .then(|| self.size.saturating_sub(head.wrapping_sub(tail) as usize));
        self.least_free = room.unwrap_or(self.least_free);
        self.control(offset_of!(perf_event_mmap_page, data_tail))
            .store(self.tail.get(), Ordering::Release);
        room
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// Writes to a file that is mapped as a ring.
    struct Kernel {
        file: File,
        size: usize,
        head: usize,
    }

    fn ring() -> (Kernel, Ring) {
        let (file, size) = (tempfile::tempfile().unwrap(), procfs::page_size() as usize);
        file.set_len(2 * size as u64).unwrap();
        let ring = Ring::map(PerfEvent(file.try_clone().unwrap()), size).unwrap();
        (Kernel { file, size, head: 0 }, ring)
    }

    impl Kernel {
        fn write(&mut self, length: usize) -> Vec<u8> {
            let mut record: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            record[6..8].copy_from_slice(&(length as u16).to_le_bytes());
            for word in record.chunks(8) {
                self.file.write_all_at(word, (self.size + self.head % self.size) as u64).unwrap();
                self.head += 8;
            }
            let place = offset_of!(perf_event_mmap_page, data_head) as u64;
            self.file.write_all_at(&self.head.to_ne_bytes(), place).unwrap();
            record
        }
    }

    #[test]
    fn records_that_wrap_come_whole() {
        let (mut kernel, mut ring) = ring();
        for _ in 0..8 {
            let written = [kernel.write(ring.size / 2 + 8), kernel.write(24)];
            assert_eq!(ring.next(), None);
            ring.load_head();
            assert_eq!(std::iter::from_fn(|| ring.next()).collect::<Vec<_>>(), written);
            ring.release();
        }
    }

    #[test]
    fn the_least_free_stands_until_more_is_written() {
        let (mut kernel, mut ring) = ring();
        kernel.write(ring.size - 96);
        ring.load_head();
        ring.next();
        kernel.write(64); // the record that was read still has its room
        assert_eq!(ring.release(), Some(32));

        ring.load_head();
        ring.next();
        assert_eq!((ring.release(), ring.least_free), (None, 32));

        kernel.write(16);
        assert_eq!((ring.release(), ring.least_free), (Some(ring.size - 16), ring.size - 16));
    }
}
