//! The parts of a file before its data section: `perf_file_header`, the event ids, and a
//! `perf_event_attr` for each event.

use bytes::BufMut;

use crate::record::{Cursor, Layout, field, source};
use crate::{Clock, EventType, Header, Rate};

/// The first bytes of every perf.data file.
pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const HEADER_SIZE: u64 = 104;
/// The size of the `perf_event_attr` that ringtap writes. perf 6.1 refuses a larger one.
pub const ATTR_SIZE: u32 = 128;
/// The size of a `perf_file_attr`: an attribute, followed by the offset and the size of its ids.
const ATTR_ENTRY_SIZE: u64 = ATTR_SIZE as u64 + 16;
// The offsets of `branch_sample_type`, `sample_regs_user`, `clockid` and `sample_max_stack` in
// `perf_event_attr`.
const BRANCHES_OFFSET: usize = 72;
const REGISTERS_OFFSET: usize = 80;
const CLOCK_OFFSET: usize = 92;
const MAX_CHAIN_OFFSET: usize = 108;
/// The default of `kernel.perf_event_max_stack`.
const USUAL_MAX_CHAIN: u16 = 127;

/// The layout of every record in a file that ringtap writes.
pub const LAYOUT: Layout = Layout {
    fields: Layout::REQUIRED | field::PERIOD | field::CALLCHAIN | field::CGROUP,
    register_mask: 0,
    read_format: 0,
};

/// The bit fields of `perf_event_attr`.
mod flag {
    pub const INHERIT: u64 = 1 << 1;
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
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
}

/// The id in the records of the event at `index` in the header.
pub fn event_id(index: usize) -> u64 {
    index as u64 + 1
}

/// Encodes everything before the data section, for a file with `data_size` bytes of records and
/// these feature numbers. The length depends only on `header`, so it can be rewritten in place.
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
    for index in 0..header.events.len() {
        out.put_slice(&attributes(header, index));
        out.put_u64_le(HEADER_SIZE + 8 * index as u64);
        out.put_u64_le(8);
    }
    out
}

/// Encodes the `perf_event_attr` of the event at `index` in the header.
pub fn attributes(header: &Header, index: usize) -> Vec<u8> {
    let event = &header.events[index];
    let when = |condition: bool, flags: u64| if condition { flags } else { 0 };
    let (Rate::Frequency(rate) | Rate::Period(rate)) = event.rate;
    let side_band = flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK;
    let flags = flag::SAMPLE_ID_ALL
        | flag::USE_CLOCKID
        | when(index == 0, side_band)
        | when(index == 0 && header.traces_off_cpu(), flag::CONTEXT_SWITCH)
        | when(!event.user, flag::EXCLUDE_USER)
        | when(!event.kernel, flag::EXCLUDE_KERNEL)
        | when(matches!(event.rate, Rate::Frequency(_)), flag::FREQUENCY);
    let mut out = Vec::new();
    out.put_u32_le(declared_source(event));
    out.put_u32_le(ATTR_SIZE);
    for word in [event.config, rate, LAYOUT.fields, 0, flags] {
        out.put_u64_le(word);
    }
    out.resize(CLOCK_OFFSET, 0);
    out.put_u32_le(header.clock as u32);
    out.resize(ATTR_SIZE as usize, 0);
    out
}

/// The `perf_event_attr.type` to write for `event`. A tracepoint is declared as a raw event,
/// because perf rejects a file that has a tracepoint without the format of its fields, and
/// ringtap's samples have no such fields.
pub fn declared_source(event: &EventType) -> u32 {
    if event.source == source::TRACEPOINT { source::RAW } else { event.source }
}

/// A decoded `perf_file_header`. Offsets and sizes are in bytes.
pub struct FileHeader {
    pub attr_entry_size: u64,
    pub attrs_offset: u64,
    pub attrs_size: u64,
    pub data_offset: u64,
    /// 0 until the file is finished.
    pub data_size: u64,
    /// The numbers of the feature sections that the file has, in ascending order.
    pub features: Vec<u8>,
}

impl FileHeader {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut fields = Cursor(bytes.strip_prefix(MAGIC)?);
        let [size, attr_entry_size, attrs_offset, attrs_size, data_offset, data_size, _, _] =
            std::array::from_fn(|_| fields.u64().unwrap_or(0));
        let bitmap = fields.bytes(32)?;
        let features =
            (0..=u8::MAX).filter(|bit| bitmap[usize::from(bit / 8)] >> (bit % 8) & 1 == 1);
        let header = Self {
            attr_entry_size,
            attrs_offset,
            attrs_size,
            data_offset,
            data_size,
            features: features.collect(),
        };
        (size == HEADER_SIZE && (80..4096).contains(&attr_entry_size)).then_some(header)
    }
}

/// The parts of a `perf_event_attr` that reading needs.
pub struct Attribute {
    /// The event, with the name that perf would give to it.
    pub event: EventType,
    pub layout: Layout,
    pub clock: Clock,
    /// Whether records other than samples end with the `sample_id` fields.
    pub sample_id_all: bool,
    pub is_inherited: bool,
    /// The most frames in a call chain (`sample_max_stack`).
    pub max_chain: usize,
}

/// Removes from the `sample_type` in `fields` the trailing fields that cannot be used: registers
/// without a stack or the reverse, and fields that follow one that [`Layout`] cannot skip. No
/// recorder asks for such fields together with a stack copy.
fn decodable_fields(mut fields: u64, branch_format: u64) -> u64 {
    const BRANCH_EXTRAS: u64 = 1 << 17 | 1 << 19;
    const STATE: u64 = field::REGS_USER | field::STACK_USER;
    let has_extras = fields & field::BRANCH_STACK != 0 && branch_format & BRANCH_EXTRAS != 0;
    if has_extras || (fields & STATE).count_ones() == 1 {
        fields &= !(STATE | field::CGROUP);
    }
    if fields & field::BEFORE_CGROUP == 0 { fields } else { fields & !field::CGROUP }
}

impl Attribute {
    pub fn decode(attribute: &[u8]) -> Option<Self> {
        let mut fields = Cursor(attribute);
        let (source, _size, config, rate) =
            (fields.u32()?, fields.u32()?, fields.u64()?, fields.u64()?);
        // On a hybrid CPU, the upper half of a generic event's number names the kind of core.
        let is_generic = matches!(source, source::HARDWARE | source::CACHE);
        let config = if is_generic { config & u64::from(u32::MAX) } else { config };
        let (sample_type, read_format, flags) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let at = |offset: usize| Cursor(attribute.get(offset..).unwrap_or_default());
        let clock = at(CLOCK_OFFSET).u32().filter(|_| flags & flag::USE_CLOCKID != 0);
        let event = EventType {
            unit: None,
            name: EventType::usual_name(source, config),
            source,
            config,
            rate: if flags & flag::FREQUENCY == 0 {
                Rate::Period(rate)
            } else {
                Rate::Frequency(rate)
            },
            user: flags & flag::EXCLUDE_USER == 0,
            kernel: flags & flag::EXCLUDE_KERNEL == 0,
        };
        let register_mask = at(REGISTERS_OFFSET).u64().unwrap_or(0);
        let fields = decodable_fields(sample_type, at(BRANCHES_OFFSET).u64().unwrap_or(0));
        let max_chain = at(MAX_CHAIN_OFFSET).u16().filter(|&it| it != 0);
        Some(Self {
            event,
            layout: Layout { fields, register_mask, read_format },
            clock: Clock::ALL.into_iter().find(|&it| Some(it as u32) == clock).unwrap_or_default(),
            sample_id_all: flags & flag::SAMPLE_ID_ALL != 0,
            is_inherited: flags & flag::INHERIT != 0,
            max_chain: max_chain.unwrap_or(USUAL_MAX_CHAIN).into(),
        })
    }
}
