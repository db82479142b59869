//! Decoding records, whose fields depend on the attributes of their event.

use super::cursor::Cursor;
use super::{Body, Mmap, RawSample, Record, UserState, Words, context, field, kind, misc};

/// The size of `perf_event_header`.
pub const RECORD_HEADER_SIZE: usize = 8;

/// The size of the record that starts with `header`.
pub fn record_size(header: &[u8; RECORD_HEADER_SIZE]) -> usize {
    u16::from_le_bytes([header[6], header[7]]).into()
}

/// Whether `record` is a sample.
pub fn is_sample(record: &[u8]) -> bool {
    record.starts_with(&kind::SAMPLE.to_le_bytes())
}

/// A record is shorter than its fields.
#[derive(Debug, thiserror::Error)]
#[error("a record is shorter than its fields")]
pub struct Malformed;

/// The shape of one event's records.
///
/// Every event has `sample_id_all` and [`Layout::REQUIRED`], so a record's id and time can be
/// found without knowing which event wrote it.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// `perf_event_attr.sample_type`, made of [`field`]s.
    pub fields: u64,
    /// `perf_event_attr.sample_regs_user`.
    pub register_mask: u64,
}

/// The size of the pid and tid, time, CPU and id that end all records but samples.
const TRAILER_SIZE: usize = 32;

impl Layout {
    /// The fields that every event has.
    pub const REQUIRED: u64 = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;

    /// The id of the event that wrote `record`.
    pub fn id(record: &[u8]) -> Option<u64> {
        let offset = if is_sample(record) { 8 } else { record.len().checked_sub(8)? };
        Cursor(record.get(offset..)?).u64()
    }

    /// The thread that was running when `record` was written.
    pub fn running_tid(record: &[u8]) -> Option<u32> {
        let offset = if is_sample(record) { 28 } else { record.len().checked_sub(28)? };
        Cursor(record.get(offset..)?).u32()
    }

    /// When `record` was written.
    pub fn time(record: &[u8]) -> Option<u64> {
        let offset = if is_sample(record) { 32 } else { record.len().checked_sub(24)? };
        Cursor(record.get(offset..)?).u64()
    }

    /// Decodes one whole record, header included.
    pub fn decode<'a>(&self, record: &'a [u8]) -> Result<Record<'a>, Malformed> {
        let mut fields = Cursor(record);
        let mut decode = || match (fields.u32()?, fields.u16()?, fields.u16()?) {
            (kind::SAMPLE, flags, _) => self.sample(flags, &mut fields),
            (kind, flags, _) => side_band(kind, flags, fields.0),
        };
        decode().ok_or(Malformed)
    }

    fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    fn sample<'a>(&self, flags: u16, fields: &mut Cursor<'a>) -> Option<Record<'a>> {
        let (id, ip) = (fields.u64()?, fields.u64()?);
        let (pid, tid, time) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let (cpu, note) = (fields.u32()?, fields.u32()?);
        let in_kernel = flags & misc::MODE != misc::USER;
        let mut sample = RawSample { ip, in_kernel, ..RawSample::default() };
        if self.has(field::PERIOD) {
            sample.period = Some(fields.u64()?);
        }
        if self.has(field::CALLCHAIN) {
            let count = fields.u64()?;
            let chain = fields.words(count)?;
            sample.kernel_chain = part_of_chain(chain, context::KERNEL);
            sample.user_chain = part_of_chain(chain, context::USER);
        }
        if self.has(field::REGS_USER) {
            let abi = fields.u64()?;
            if abi != 0 {
                sample.user = Some(UserState {
                    is_32_bit: abi == 1,
                    register_mask: self.register_mask,
                    registers: fields.words(self.register_mask.count_ones().into())?,
                    ..UserState::default()
                });
            }
        }
        if self.has(field::STACK_USER) {
            let room = fields.u64()?;
            let copy = fields.bytes(room)?;
            let used = if room == 0 { 0 } else { fields.u64()? };
            if let Some(user) = &mut sample.user {
                user.stack = Cursor(copy).bytes(used)?;
                user.stack_is_full = used == room;
            }
        }
        if self.has(field::CGROUP) {
            sample.cgroup = fields.u64()?;
        }
        Some(Record { pid, tid, time, cpu, id, note, body: Body::Sample(sample) })
    }
}

/// The addresses between `marker` and the next marker.
fn part_of_chain(chain: Words<'_>, marker: u64) -> Words<'_> {
    let Some(at) = chain.iter().position(|word| word == marker) else { return Words::default() };
    let rest = Words(&chain.0[at + 1..]);
    Words(&rest.0[..rest.iter().take_while(|&word| word < context::LOWEST).count()])
}

fn side_band(kind: u32, flags: u16, payload: &[u8]) -> Option<Record<'_>> {
    let (fields, trailer) = payload.split_at(payload.len().checked_sub(TRAILER_SIZE)?);
    let (mut fields, mut trailer) = (Cursor(fields), Cursor(trailer));
    // The trailer names the thread that was running, which need not be the record's subject.
    let (mut pid, mut tid, time) = (trailer.u32()?, trailer.u32()?, trailer.u64()?);
    let (cpu, note, id) = (trailer.u32()?, trailer.u32()?, trailer.u64()?);
    let body = match kind {
        kind::MMAP | kind::MMAP2 => {
            (pid, tid) = (fields.u32()?, fields.u32()?);
            Body::Mmap(mmap(kind, fields)?)
        }
        kind::COMM => {
            (pid, tid) = (fields.u32()?, fields.u32()?);
            Body::Comm { name: fields.string(), exec: flags & misc::COMM_EXEC != 0 }
        }
        kind::FORK | kind::EXIT => {
            let (parent_pid, parent_tid);
            (pid, parent_pid) = (fields.u32()?, fields.u32()?);
            (tid, parent_tid) = (fields.u32()?, fields.u32()?);
            if kind == kind::FORK { Body::Fork { parent_pid, parent_tid } } else { Body::Exit }
        }
        kind::LOST => Body::Lost(fields.words(2)?.get(1)?),
        kind::SWITCH | kind::SWITCH_CPU_WIDE if flags & misc::SWITCH_OUT == 0 => Body::SwitchIn,
        kind::SWITCH | kind::SWITCH_CPU_WIDE => {
            Body::SwitchOut { preempted: flags & misc::SWITCH_PREEMPTED != 0 }
        }
        kind::CGROUP => Body::Cgroup { id: fields.u64()?, path: fields.string() },
        kind::THROTTLE => Body::Throttle,
        _ => Body::Other,
    };
    Some(Record { pid, tid, time, cpu, id, note, body })
}

fn mmap(kind: u32, mut fields: Cursor<'_>) -> Option<Mmap<'_>> {
    let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut mmap =
        Mmap { start, end: start.saturating_add(length), file_offset, ..Mmap::default() };
    if kind == kind::MMAP2 {
        mmap.device = (fields.u32()?, fields.u32()?);
        mmap.inode = fields.u64()?;
        const PROT_WRITE: u32 = 2;
        let (_generation, protection, _flags) = (fields.u64()?, fields.u32()?, fields.u32()?);
        mmap.is_writable = protection & PROT_WRITE != 0;
    }
    mmap.path = fields.string().into();
    Some(mmap)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DWARF: Layout = Layout {
        fields: Layout::REQUIRED | field::CALLCHAIN | field::REGS_USER | field::STACK_USER,
        register_mask: 0b1_1100_0000,
    };

    /// A sample laid out as `perf_event_open(2)` describes, with half of its stack copy used.
    fn sample() -> Vec<u8> {
        let header = 9 | 1 << 32;
        let ids = [77, 0xffff_0010, 5 | 6 << 32, 1000, 3];
        let chain = [3, context::KERNEL, 0xffff_0010, 0xffff_0020];
        let user = [2, 0x60, 0x70, 0x80, 16, 0xaa, 0xbb, 8];
        [&[header][..], &ids, &chain, &user].concat().iter().flat_map(|w| w.to_le_bytes()).collect()
    }

    #[test]
    fn decodes_a_sample() {
        let bytes = sample();
        let record = DWARF.decode(&bytes).unwrap();
        assert_eq!(
            (record.pid, record.tid, record.time, record.cpu, record.id),
            (5, 6, 1000, 3, 77)
        );
        assert_eq!((Layout::id(&bytes), Layout::time(&bytes)), (Some(77), Some(1000)));
        let Body::Sample(sample) = record.body else { panic!("not a sample") };
        assert!(sample.in_kernel);
        assert_eq!(sample.kernel_chain.iter().collect::<Vec<_>>(), [0xffff_0010, 0xffff_0020]);
        let user = sample.user.unwrap();
        assert_eq!((user.register(7), user.register(5)), (Some(0x70), None));
        assert_eq!((user.stack, user.stack_is_full), (&0xaa_u64.to_le_bytes()[..], false));
    }

    #[test]
    fn refuses_every_shortened_sample() {
        let bytes = sample();
        for length in 0..bytes.len() {
            assert!(DWARF.decode(&bytes[..length]).is_err(), "accepted {length} bytes");
        }
    }

    #[test]
    fn damaged_records_are_decoded_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut refused = 0;
        for _ in 0..50_000 {
            let mut bytes = sample();
            bytes[0] = random.u8(0..16);
            for _ in 0..3 {
                *random.choice(&mut bytes[4..]).unwrap() = random.u8(..);
            }
            bytes.truncate(random.usize(..bytes.len() * 3));
            refused += usize::from(DWARF.decode(&bytes).is_err());
        }
        assert!((1..50_000).contains(&refused));
    }
}
