//! Decoding records, whose fields depend on the attributes of their event.

use super::cursor::Cursor;
use super::{
    Body, Mmap, RawSample, Record, UserState, Words, context, field, is_guest, kind, misc,
};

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

/// The error for a record that is too short for the fields that its layout has.
#[derive(Debug, thiserror::Error)]
#[error("a record is shorter than its fields")]
pub struct Malformed;

/// Which fields the records of one event have.
///
/// It assumes that the event has `sample_id_all`. The events that ringtap opens also have the
/// [`Layout::REQUIRED`] fields, so a record's id and time can be found without knowing its event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// `perf_event_attr.sample_type`, made of [`field`]s.
    pub fields: u64,
    /// `perf_event_attr.sample_regs_user`: a bit for each sampled register.
    pub register_mask: u64,
    /// `perf_event_attr.read_format`: the layout of the counter values in a sample.
    pub read_format: u64,
}

/// The fields of the `sample_id` trailer that ends every record but a sample. Each takes 8 bytes.
const TRAILER: u64 =
    field::TID | field::TIME | field::ID | field::STREAM_ID | field::CPU | field::IDENTIFIER;

/// Bits of [`Layout::read_format`].
pub(super) const TIMES: u64 = 0b11;
pub(super) const COUNTER_ID: u64 = 1 << 2;
pub(super) const GROUP: u64 = 1 << 3;
pub(super) const COUNTER_LOST: u64 = 1 << 4;

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Layout {
    /// The fields that each of ringtap's events has.
    pub const REQUIRED: u64 = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::CPU;

    /// The id of the event that wrote `record`. The record must have the [`Self::REQUIRED`] layout.
    pub fn id(record: &[u8]) -> Option<u64> {
        let offset = if is_sample(record) { 8 } else { record.len().checked_sub(8)? };
        Cursor(record.get(offset..)?).u64()
    }

    /// The tid of the thread that was running when `record` was written. The record must have the
    /// [`Self::REQUIRED`] layout.
    pub fn running_tid(record: &[u8]) -> Option<u32> {
        let offset = if is_sample(record) { 28 } else { record.len().checked_sub(28)? };
        Cursor(record.get(offset..)?).u32()
    }

    /// The time of `record`, in nanoseconds. The record must have the [`Self::REQUIRED`] layout.
    pub fn time(record: &[u8]) -> Option<u64> {
        let offset = if is_sample(record) { 32 } else { record.len().checked_sub(24)? };
        Cursor(record.get(offset..)?).u64()
    }

    /// Decodes one whole record, header included.
    pub fn decode<'a>(&self, record: &'a [u8]) -> Result<Record<'a>, Malformed> {
        let mut fields = Cursor(record);
        let mut decode = || match (fields.u32()?, fields.u16()?, fields.u16()?) {
            (kind::SAMPLE, flags, _) => self.sample(flags, &mut fields),
            (kind, flags, _) => self.side_band(kind, flags, fields.0),
        };
        decode().ok_or(Malformed)
    }

    fn has(&self, field: u64) -> bool {
        self.fields & field != 0
    }

    /// The next word, or 0 if the event lacks that field.
    fn word(&self, field: u64, fields: &mut Cursor<'_>) -> Option<u64> {
        if self.has(field) { fields.u64() } else { Some(0) }
    }

    fn skip_counters(&self, fields: &mut Cursor<'_>) -> Option<()> {
        let words = |bits: u64| u64::from((self.read_format & bits).count_ones());
        let counters = if self.read_format & GROUP == 0 { 1 } else { fields.u64()? };
        fields.words(words(TIMES))?;
        fields.words(counters.checked_mul(1 + words(COUNTER_ID | COUNTER_LOST))?).map(drop)
    }

    /// Reads the stack copy, which follows the registers, into `user`. The outer `None` means that
    /// the record is too short.
    pub(crate) fn with_stack<'a>(
        &self,
        mut user: Option<UserState<'a>>,
        fields: &mut Cursor<'a>,
    ) -> Option<Option<UserState<'a>>> {
        let room = self.word(field::STACK_USER, fields)?;
        let copy = fields.bytes(room)?;
        let used = if room == 0 { 0 } else { fields.u64()? };
        if let Some(user) = &mut user {
            user.stack = Cursor(copy).bytes(used)?;
            user.stack_is_full = used == room;
        }
        Some(user)
    }

    fn sample<'a>(&self, flags: u16, fields: &mut Cursor<'a>) -> Option<Record<'a>> {
        let mut word = |field: u64| self.word(field, fields);
        let (identifier, ip) = (word(field::IDENTIFIER)?, word(field::IP)?);
        let ((pid, tid), time, _) =
            (halves(word(field::TID)?), word(field::TIME)?, word(field::ADDR)?);
        let (id, _) = (word(field::ID)? | identifier, word(field::STREAM_ID)?);
        let (cpu, reserved) = halves(word(field::CPU)?);
        let (mode, mut raw_data) = (flags & misc::MODE, &[][..]);
        let mut sample = RawSample { ip, in_kernel: mode != misc::USER, ..RawSample::default() };
        if self.has(field::PERIOD) {
            sample.period = Some(fields.u64()?);
        }
        if self.has(field::READ) {
            self.skip_counters(fields)?;
        }
        if self.has(field::CALLCHAIN) {
            let count = fields.u64()?;
            let chain = fields.words(count)?;
            sample.kernel_chain = part_of_chain(chain, context::KERNEL);
            sample.user_chain = part_of_chain(chain, context::USER);
        }
        if self.has(field::RAW) {
            let size = fields.u32()?;
            raw_data = fields.bytes(size.into())?;
        }
        let branches = self.word(field::BRANCH_STACK, fields)?;
        fields.words(branches.checked_mul(3)?)?;
        let user = match self.word(field::REGS_USER, fields)? {
            0 => None,
            abi => Some(UserState {
                is_32_bit: abi == 1,
                register_mask: self.register_mask,
                registers: fields.words(self.register_mask.count_ones().into())?,
                ..UserState::default()
            }),
        };
        sample.user = self.with_stack(user, fields)?;
        sample.cgroup = self.word(field::CGROUP, fields)?;
        if is_guest(mode) {
            sample =
                RawSample { period: sample.period, cgroup: sample.cgroup, ..RawSample::default() };
        }
        let body = Body::Sample(sample);
        Some(Record { pid, tid, time, cpu, id, reserved, mode, raw_data, body })
    }

    fn side_band<'a>(&self, kind: u32, flags: u16, payload: &'a [u8]) -> Option<Record<'a>> {
        let trailer_size = 8 * (self.fields & TRAILER).count_ones() as usize;
        let (fields, trailer) = payload.split_at(payload.len().checked_sub(trailer_size)?);
        let mut trailer = Cursor(trailer);
        let mut word = |field: u64| self.word(field, &mut trailer);
        let (running, time) = (halves(word(field::TID)?), word(field::TIME)?);
        let (id, _) = (word(field::ID)?, word(field::STREAM_ID)?);
        let ((cpu, reserved), id) = (halves(word(field::CPU)?), word(field::IDENTIFIER)? | id);
        let ((pid, tid), body) = subject_and_body(kind, flags, running, Cursor(fields))?;
        // `perf kvm` describes a guest's kernel under the pid of the host's process.
        let mode = flags & misc::MODE;
        let body = if is_guest(mode) && matches!(body, Body::Mmap(_)) { Body::Other } else { body };
        Some(Record { pid, tid, time, cpu, id, reserved, mode, raw_data: &[], body })
    }
}

impl Record<'_> {
    /// Completes a sample of `perf record --off-cpu`. Since perf 6.16, a BPF program writes those
    /// while another thread runs, and puts the thread, the period and the stack into the raw data.
    pub(crate) fn unpack_off_cpu_data(&mut self) -> Option<()> {
        let mut fields = Cursor(self.raw_data);
        ((self.pid, self.tid), self.mode) = (halves(fields.u64()?), misc::USER);
        let (period, length) = (fields.u64()?, fields.u64()?);
        let user_chain = part_of_chain(fields.words(length)?, context::USER);
        self.body = Body::Sample(RawSample {
            ip: user_chain.get(0).unwrap_or(0),
            period: Some(period),
            user_chain,
            cgroup: fields.u64()?,
            ..RawSample::default()
        });
        Some(())
    }
}

/// The part of a call chain between `marker` and the next different marker.
fn part_of_chain(chain: Words<'_>, marker: u64) -> Words<'_> {
    let Some(at) = chain.iter().position(|word| word == marker) else { return Words::default() };
    let rest = Words(&chain.0[at + 1..]);
    Words(
        &rest.0[..rest.iter().take_while(|&word| word < context::LOWEST || word == marker).count()],
    )
}

/// Decodes a side-band record. Also returns the pid and tid that it is about, which can differ from
/// those of the `running` thread.
fn subject_and_body(
    kind: u32,
    flags: u16,
    running: (u32, u32),
    mut fields: Cursor<'_>,
) -> Option<((u32, u32), Body<'_>)> {
    let (mut pid, mut tid) = running;
    let body = match kind {
        kind::MMAP | kind::MMAP2 => {
            (pid, tid) = (fields.u32()?, fields.u32()?);
            Body::Mmap(mmap(kind, flags, fields)?)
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
    Some(((pid, tid), body))
}

fn mmap(kind: u32, flags: u16, mut fields: Cursor<'_>) -> Option<Mmap<'_>> {
    let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut mmap =
        Mmap { start, end: start.saturating_add(length), file_offset, ..Mmap::default() };
    mmap.is_data = flags & misc::MMAP_DATA != 0;
    if kind == kind::MMAP2 {
        let mut file = Cursor(fields.bytes(24)?);
        if flags & misc::MMAP_BUILD_ID == 0 {
            (mmap.device, mmap.inode) = ((file.u32()?, file.u32()?), file.u64()?);
        } else {
            let size = file.u32()? & 0xff;
            mmap.build_id = file.bytes(size.into())?.to_vec();
        }
        const PROT_WRITE: u32 = 2;
        // `PROT_EXEC`, and simpleperf's flag for a JIT-compiled method.
        const PROT_CODE: u32 = 4 | 0x4000;
        let (protection, _flags) = (fields.u32()?, fields.u32()?);
        mmap.is_writable = protection & PROT_WRITE != 0;
        mmap.is_data = protection & PROT_CODE == 0;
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
        read_format: 0,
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
