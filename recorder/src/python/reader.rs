//! Reading the memory of a thread that does not run, with few system calls.

use foldhash::HashMap;

use crate::processes;

const PAGE: u64 = 4096;

/// Reads whole pages, and keeps them. Frames and code objects lie close together.
pub fn memory_of(tid: u32) -> impl FnMut(u64, usize) -> Option<Vec<u8>> {
    let mut pages = HashMap::default();
    move |address, size| {
        let (page, offset) = (address & !(PAGE - 1), (address % PAGE) as usize);
        if offset + size > PAGE as usize {
            return processes::read_all(tid, address, size);
        }
        let bytes =
            pages.entry(page).or_insert_with(|| processes::read_all(tid, page, PAGE as usize));
        Some(bytes.as_ref()?[offset..offset + size].to_vec())
    }
}
