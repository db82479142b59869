//! Finding the blob at an address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::blob::{Blob, Kind, MAX_BLOB_SIZE};
use super::cache::Cached;
use super::methods::Methods;
use super::nmethod::Scope;
use super::target::Target;
use crate::unwind::Code;

/// Once the blobs and the call sites take about this many bytes, all are forgotten.
const MAX_SIZE: usize = 32 << 20;
const CALL_SITE_SIZE: usize = 128;
/// A JVM has one or three.
const MAX_HEAPS: u64 = 8;
/// In a segment map, this marks a segment that no block has.
const FREE_SEGMENT: u8 = 0xff;
/// How many bytes of a segment map are read at once.
const MAP_CHUNK: u64 = 1024;
/// How far before an address the header of a freed blob is sought, and how many are tried.
const LARGEST_FREED_BLOB: u64 = 64 << 10;
const MAX_FREED_CANDIDATES: usize = 16;

/// An address that a call returns to.
pub struct CallSite {
    pub blob: Arc<Cached<Blob>>,
    /// The compiler leaves none at calls of routines that cannot reach Java code or stop the thread.
    pub scopes: Option<Vec<Scope>>,
    /// Whether it is in a compiled method, at a call that can do those, as far as is known.
    pub is_safepoint: bool,
}

struct Heap {
    range: Range<u64>,
    /// The address of a byte for each segment. It says how far to go back towards the block's start.
    segmap: u64,
    log2_segment_size: u64,
}

#[derive(Default)]
pub struct CodeCache {
    heaps: Vec<Heap>,
    /// By their starts. They do not overlap.
    blobs: BTreeMap<u64, Arc<Cached<Blob>>>,
    call_sites: HashMap<u64, Arc<CallSite>>,
    size: usize,
}

impl CodeCache {
    /// Whether `address` is in the memory that the JVM has reserved for its code.
    pub fn contains(&mut self, target: &Target, address: u64) -> bool {
        if self.heaps.is_empty() {
            self.heaps = read_heaps(target).unwrap_or_default();
        }
        self.heaps.iter().any(|heap| heap.range.contains(&address))
    }

    pub fn blob(
        &mut self,
        target: &Target,
        methods: &mut Methods,
        address: u64,
    ) -> Option<Arc<Cached<Blob>>> {
        if self.size >= MAX_SIZE {
            (self.blobs, self.call_sites, self.size) = Default::default();
        }
        let known = self.blobs.range(..=address).next_back().map(|it| it.1);
        let known = known.filter(|it| it.range.contains(&address));
        let heap = self.heaps.iter().find(|heap| heap.range.contains(&address))?;
        let is_unchanged = |blob: &Blob| blob.is_unchanged(target);
        let blob =
            Cached::refresh(known, target, is_unchanged, || heap.blob(target, methods, address))
                .or_else(|| {
                    Cached::refresh(None, target, is_unchanged, || {
                        heap.freed_blob(target, methods, address)
                    })
                })?;
        if !known.is_some_and(|known| Arc::ptr_eq(known, &blob)) {
            self.insert(&blob);
        }
        Some(blob)
    }

    fn insert(&mut self, blob: &Arc<Cached<Blob>>) {
        while let Some((&start, last)) = self.blobs.range(..blob.range.end).next_back()
            && last.range.end > blob.range.start
        {
            self.blobs.remove(&start);
        }
        self.size += blob.size();
        self.blobs.insert(blob.range.start, Arc::clone(blob));
    }

    /// `None` unless a call can return to `pc`.
    pub fn call_site(
        &mut self,
        target: &Target,
        methods: &mut Methods,
        pc: u64,
    ) -> Option<Arc<CallSite>> {
        let known = self.call_sites.get(&pc).cloned();
        if known.as_ref().is_some_and(|it| it.blob.is_fresh(target)) {
            return known;
        }
        let blob = self.blob(target, methods, pc).filter(|it| it.code.contains(&pc))?;
        if known.as_ref().is_some_and(|it| Arc::ptr_eq(&it.blob, &blob)) {
            return known;
        }
        let (mut scopes, mut is_safepoint) = (None, false);
        if let Kind::Compiled(nmethod) = &blob.kind {
            scopes = nmethod.scopes(target, methods, pc);
            is_safepoint =
                scopes.is_some() || nmethod.is_native() || nmethod.orig_pc_slot(pc, 0).is_some();
            let follows_call =
                |module| Code { isa: target.arch.into(), module: &module }.may_follow_call(pc);
            if !is_safepoint && !blob.instructions(target).is_some_and(follows_call) {
                return None;
            }
            is_safepoint |= nmethod.debug_info.is_none();
        }
        self.size += CALL_SITE_SIZE + scopes.as_deref().map_or(0, size_of_val);
        let site = Arc::new(CallSite { blob, scopes, is_safepoint });
        self.call_sites.insert(pc, Arc::clone(&site));
        Some(site)
    }
}

/// The JVM makes them all before it generates any code.
fn read_heaps(target: &Target) -> Option<Vec<Heap>> {
    let layout = &target.layout.heap;
    let array = target.memory.u64(layout.heaps)?;
    let length = target.read(layout.array_length, array)?.min(MAX_HEAPS);
    let pointers = target.bytes_at(target.read(layout.array_data, array)?, 8 * length)?;
    let heaps = pointers.as_chunks().0.iter().map(|pointer| {
        let heap = u64::from_le_bytes(*pointer);
        let (memory, segmap) = (heap.checked_add(layout.memory)?, heap.checked_add(layout.segmap)?);
        let [low, high] =
            [layout.low_boundary, layout.high_boundary].map(|it| target.read(it, memory));
        let log2_segment_size = target.read(layout.log2_segment_size, heap)?;
        let segmap = target.read(layout.low_boundary, segmap)?;
        (4..16).contains(&log2_segment_size).then_some(Heap {
            range: low?..high?,
            segmap,
            log2_segment_size,
        })
    });
    heaps.collect()
}

impl Heap {
    fn blob(&self, target: &Target, methods: &mut Methods, address: u64) -> Option<(Blob, u64)> {
        let start = self.block(target, address)?.checked_add(target.layout.heap.block_size)?;
        Blob::read(target, methods, start)
            .filter(|it| it.0.is_in_use() && it.0.range.contains(&address))
    }

    /// A compiled method that has been freed since the sample stays in memory until that is used
    /// again, and so still shows the way to its caller. But the segment map no longer leads to it.
    fn freed_blob(
        &self,
        target: &Target,
        methods: &mut Methods,
        address: u64,
    ) -> Option<(Blob, u64)> {
        let segment_size = 1 << self.log2_segment_size;
        let lowest = (address - self.range.start).saturating_sub(LARGEST_FREED_BLOB);
        let lowest = self.range.start + lowest - lowest % segment_size;
        let bytes = target.bytes(lowest..address)?;
        let headers =
            (target.layout.heap.block_size as usize..bytes.len()).step_by(segment_size as usize);
        let reaches_address = |&offset: &usize| {
            let size = target.layout.blob.size.of(&bytes[offset..]);
            size.is_some_and(|it| ((bytes.len() - offset) as u64..=MAX_BLOB_SIZE).contains(&it))
        };
        let mut starts = headers.rev().filter(reaches_address).take(MAX_FREED_CANDIDATES);
        let blob = starts.find_map(|offset| Blob::read(target, methods, lowest + offset as u64));
        blob.filter(|it| matches!(it.0.kind, Kind::Compiled(_)) && it.0.code.contains(&address))
    }

    /// The start of the block around `address`.
    fn block(&self, target: &Target, address: u64) -> Option<u64> {
        let mut segment = (address - self.range.start) >> self.log2_segment_size;
        let lowest = segment.saturating_sub(MAX_BLOB_SIZE >> self.log2_segment_size);
        while segment >= lowest {
            let first = segment.saturating_sub(MAP_CHUNK);
            let map = target.bytes_at(self.segmap.checked_add(first)?, segment - first + 1)?;
            while let Some(index) = segment.checked_sub(first) {
                match *map.get(index as usize)? {
                    0 => return Some(self.range.start + (segment << self.log2_segment_size)),
                    FREE_SEGMENT => return None,
                    distance => segment = segment.checked_sub(distance.into())?,
                }
            }
        }
        None
    }
}
