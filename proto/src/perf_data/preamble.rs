//! All that comes before the records: the file header, and each event's id and attributes.

use bytes::BufMut;

use crate::record::{Layout, field};
use crate::{EventType, Header, Rate};

const MAGIC: &[u8; 8] = b"PERFILE2";
const HEADER_SIZE: u64 = 104;
/// perf 6.1 refuses anything larger.
pub const ATTR_SIZE: u32 = 128;
/// An attribute, followed by the offset and size of its ids.
const ATTR_ENTRY_SIZE: u64 = ATTR_SIZE as u64 + 16;
const CLOCK_MONOTONIC: i32 = 1;

/// The shape of every record in the file.
pub const LAYOUT: Layout =
    Layout { fields: Layout::REQUIRED | field::PERIOD | field::CALLCHAIN, register_mask: 0 };

/// Bits of the word of flags in `perf_event_attr`.
mod flag {
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQUENCY: u64 = 1 << 10;
    pub const TASK: u64 = 1 << 13;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
}

/// The id that the records of the header's event number `index` carry.
pub fn event_id(index: usize) -> u64 {
    index as u64 + 1
}

/// The preamble of a file with `data_size` bytes of records, and these features.
/// Its length depends on `header` alone.
pub fn encode(header: &Header, data_size: u64, features: &[u8]) -> Vec<u8> {
    let count = header.events.len() as u64;
    let attrs_offset = HEADER_SIZE + 8 * count;
    let attrs_size = ATTR_ENTRY_SIZE * count;
    let mut out = MAGIC.to_vec();
    let data_offset = attrs_offset + attrs_size;
    for word in [HEADER_SIZE, ATTR_ENTRY_SIZE, attrs_offset, attrs_size, data_offset, data_size] {
        out.put_u64_le(word);
    }
    out.put_bytes(0, 16); // the obsolete table of event types
    let mut bitmap = [0; 32];
    for &feature in features {
        bitmap[usize::from(feature / 8)] |= 1 << (feature % 8);
    }
    out.put_slice(&bitmap);
    for index in 0..header.events.len() {
        out.put_u64_le(event_id(index));
    }
    for (index, event) in header.events.iter().enumerate() {
        out.put_slice(&attributes(event, index));
        out.put_u64_le(HEADER_SIZE + 8 * index as u64);
        out.put_u64_le(8);
    }
    out
}

/// The `perf_event_attr` of the header's event number `index`.
pub fn attributes(event: &EventType, index: usize) -> Vec<u8> {
    let when = |condition: bool, flags: u64| if condition { flags } else { 0 };
    let (Rate::Frequency(rate) | Rate::Period(rate)) = event.rate;
    let side_band = flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
    let flags = flag::SAMPLE_ID_ALL
        | flag::USE_CLOCKID
        | when(index == 0, side_band)
        | when(!event.user, flag::EXCLUDE_USER)
        | when(!event.kernel, flag::EXCLUDE_KERNEL)
        | when(matches!(event.rate, Rate::Frequency(_)), flag::FREQUENCY);
    let mut out = Vec::new();
    out.put_u32_le(event.source);
    out.put_u32_le(ATTR_SIZE);
    for word in [event.config, rate, LAYOUT.fields, 0, flags] {
        out.put_u64_le(word);
    }
    out.resize(92, 0);
    out.put_i32_le(CLOCK_MONOTONIC);
    out.resize(ATTR_SIZE as usize, 0);
    out
}
