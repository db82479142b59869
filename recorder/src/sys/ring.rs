//! The reader of a perf event's ring buffer.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;
use ringtap_proto::record::{RECORD_HEADER_SIZE, record_size};

use super::perf_event::PerfEvent;
use super::prefetch::prefetch;

/// How many bytes of a sample are prefetched. That covers its fields and its registers.
const PREFETCH_SIZE: usize = 320;
/// How many samples ahead that is done.
const LOOKAHEAD: usize = 3;

/// A ring of records that the kernel writes and we read in place.
///
/// Because the mapping is writable, the kernel never overwrites the bytes from `data_tail`, which we
/// publish, to `data_head`, which it publishes. Both count bytes since the ring was created.
pub struct Ring {
    /// One page with a `perf_event_mmap_page`, and then the data.
    map: MmapRaw,
    owner: PerfEvent,
    page_size: usize,
    /// The size of the data, which is a power of two.
    size: usize,
    /// `data_head`, as [`Self::load_head`] last read it.
    head: u64,
    /// Where the oldest unread record starts. Only [`Self::release`] publishes it as `data_tail`.
    tail: Cell<u64>,
    /// `data_tail` and `data_head` at the last release.
    released_tail: u64,
    head_at_release: u64,
    least_free: usize,
    /// A copy of the record that wraps around the end. Between tail and head, there is at most one.
    wrapped_record: OnceCell<Vec<u8>>,
}

impl Ring {
    /// Maps a ring with `size` bytes of data, which must be a power of two, and at least a page.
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
            released_tail: 0,
            head_at_release: 0,
            least_free: size,
            wrapped_record: OnceCell::new(),
        })
    }

    /// The event that the ring belongs to.
    pub fn owner(&self) -> &PerfEvent {
        &self.owner
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The least free space that the ring had while the latest records were written.
    pub fn least_free(&self) -> usize {
        self.least_free
    }

    fn data_head(&self) -> &AtomicU64 {
        let page = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the first page holds this structure, is aligned, and lives as long as `self`. The
        // kernel accesses the field atomically too.
        unsafe { AtomicU64::from_ptr(&raw mut (*page).data_head) }
    }

    fn data_tail(&self) -> &AtomicU64 {
        let page = self.map.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: as in `data_head`.
        unsafe { AtomicU64::from_ptr(&raw mut (*page).data_tail) }
    }

    /// Reads how far the kernel has written. Later records are not seen until the next call.
    pub fn load_head(&mut self) {
        self.wrapped_record.take();
        self.head = self.data_head().load(Ordering::Acquire);
    }

    fn unread_size(&self) -> usize {
        self.head.wrapping_sub(self.tail.get()).min(self.size as u64) as usize
    }

    /// The unread bytes: those up to the end of the ring, and those that go on from its start.
    fn unread(&self) -> (&[u8], &[u8]) {
        let start = self.tail.get() as usize & (self.size - 1);
        let first_size = self.unread_size().min(self.size - start);
        // SAFETY: both parts lie within the data, and between the tail and the head. Only `release`,
        // which needs `&mut self`, gives them back to the kernel.
        unsafe {
            let data = self.map.as_ptr().add(self.page_size);
            let first = std::slice::from_raw_parts(data.add(start), first_size);
            (first, std::slice::from_raw_parts(data, self.unread_size() - first_size))
        }
    }

    /// The oldest unread record.
    pub fn peek(&self) -> Option<&[u8]> {
        let (first, second) = self.unread();
        // Records are aligned to 8 bytes, so a header never wraps. The clamp keeps the tail from
        // passing the head.
        let size = record_size(first.first_chunk()?).clamp(RECORD_HEADER_SIZE, self.unread_size());
        let copy = || [first, &second[..size - first.len()]].concat();
        Some(first.get(..size).unwrap_or_else(|| self.wrapped_record.get_or_init(copy)))
    }

    /// Returns the oldest unread record, and moves past it. It stays in place until [`Self::release`].
    pub fn next(&self) -> Option<&[u8]> {
        let record = self.peek()?;
        // Another CPU wrote the records, and most are as large as this one. The prefetch starts one
        // word early, to include the previous sample's `dyn_size`.
        let ahead = self.unread().0.get(LOOKAHEAD * record.len() - 8..).unwrap_or_default();
        prefetch(&ahead[..ahead.len().min(PREFETCH_SIZE)]);
        self.tail.set(self.tail.get().wrapping_add(record.len() as u64));
        Some(record)
    }

    /// Gives the space of the records that have been read back to the kernel. If it has written any
    /// since the last call, returns the new [`Self::least_free`].
    pub fn release(&mut self) -> Option<usize> {
        let head = self.data_head().load(Ordering::Acquire);
        let has_new_records = head != self.head_at_release;
        if has_new_records {
            let used = head.wrapping_sub(self.released_tail) as usize;
            self.least_free = self.size.saturating_sub(used);
        }
        self.head_at_release = head;
        self.released_tail = self.tail.get();
        self.data_tail().store(self.released_tail, Ordering::Release);
        has_new_records.then_some(self.least_free)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::mem::offset_of;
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
        let ring = Ring::map(PerfEvent::fake(file.try_clone().unwrap()), size).unwrap();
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
    fn the_least_free_space_is_kept_until_more_is_written() {
        let (mut kernel, mut ring) = ring();
        kernel.write(ring.size - 96);
        ring.load_head();
        ring.next();
        kernel.write(64); // the record that was read still takes up its space
        assert_eq!(ring.release(), Some(32));

        ring.load_head();
        ring.next();
        assert_eq!((ring.release(), ring.least_free), (None, 32));

        kernel.write(16);
        assert_eq!((ring.release(), ring.least_free), (Some(ring.size - 16), ring.size - 16));
    }
}
