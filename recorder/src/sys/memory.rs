//! Code that is read through our own address space.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions, UncheckedAdvice};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static PAGE_SIZE: OnceLock<usize> = OnceLock::new();

static MAPPED: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Owner(Arc<Mmap>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Maps a file that others may change. If it shrinks, the lost part reads as zeros.
pub fn map_file(file: &File) -> Option<Bytes> {
    PAGE_SIZE.get_or_init(|| {
        let handler = SigHandler::SigAction(replace_lost_page);
        // SAFETY: the handler makes only system calls.
        let _ = unsafe {
            sigaction(Signal::SIGBUS, &SigAction::new(handler, SaFlags::empty(), SigSet::empty()))
        };
        procfs::page_size() as usize
    });
    // SAFETY: another process can change these bytes. They are only ever parsed by safe code,
    // as integers with bounds checks, and never borrowed as text.
    let map = Arc::new(unsafe { MmapOptions::new().map_copy_read_only(file) }.ok()?);
    let mut mapped = MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
    if mapped.len() == mapped.capacity() {
        mapped.retain(|it| it.strong_count() > 0);
    }
    mapped.push(Arc::downgrade(&map));
    Some(Bytes::from_owner(Owner(map)))
}

/// Unmaps the pages of large files. They stay in the page cache, and come back when they are read.
pub fn release_mapped_pages() {
    const LARGE: usize = 1 << 20;
    let mapped = MAPPED.lock().unwrap_or_else(PoisonError::into_inner).clone();
    for map in mapped.iter().filter_map(Weak::upgrade).filter(|it| it.len() >= LARGE) {
        // SAFETY: the mapping cannot be written to, so its pages come back as they were.
        let _ = unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

extern "C" fn replace_lost_page(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`. With BUS_ADRERR, the address is in a page of
    // a mapped file that can no longer be read, so replacing that page destroys nothing.
    unsafe {
        if let (libc::BUS_ADRERR, Some(&size)) = ((*info).si_code, PAGE_SIZE.get()) {
            let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            if libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == page {
                return;
            }
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Starts to load `bytes` into the second cache, which can wait for more lines at once than the first.
pub fn prefetch(bytes: &[u8]) {
    bytes.iter().step_by(64).for_each(|byte| prefetch_line(byte));
}

pub(super) fn prefetch_line(address: *const u8) {
    // SAFETY: a prefetch is a hint, which changes no register and no memory, and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht1 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}
