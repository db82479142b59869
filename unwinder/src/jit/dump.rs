//! perf's jitdump format: a header, and timed records of the code that a runtime makes.

use std::ops::Range;

use bytes::{Buf, Bytes};

use super::tail::Tail;

const MAGIC: u32 = 0x4a69_5444;
const HEADER_SIZE: usize = 40;
const RECORD_HEADER_SIZE: usize = 16;
const MAX_RECORD_SIZE: usize = 64 << 20;
/// Times are then on a counter of the CPU, which cannot be compared with ours.
const FLAG_ARCH_TIMESTAMP: u64 = 1;

pub enum Change {
    Load {
        range: Range<u64>,
        name: Vec<u8>,
        eh_frame: Option<Bytes>,
    },
    Move {
        from: Range<u64>,
        to: u64,
    },
    /// Nothing that we use.
    Other,
    Damaged,
}

pub struct Dump {
    pub tail: Tail,
    state: State,
    /// It belongs to the next load.
    eh_frame: Option<Bytes>,
    /// Whether [`Self::next`] has stopped at a record of a later time.
    pub is_ahead: bool,
}

#[derive(Clone, Copy)]
enum State {
    AtHeader,
    AtRecord {
        is_timed: bool,
    },
    /// Where the next record starts cannot be known.
    Lost,
}

impl Dump {
    pub fn new(tail: Tail) -> Self {
        Self { tail, state: State::AtHeader, eh_frame: None, is_ahead: false }
    }

    pub fn is_half_written(&self) -> bool {
        !matches!(self.state, State::Lost) && self.tail.has_remainder()
    }

    /// The next change and its time, if that is not after `now`.
    pub fn next(&mut self, now: u64) -> Option<(u64, Change)> {
        self.is_ahead = false;
        let is_timed = match self.state {
            State::AtHeader => return self.read_header(),
            State::AtRecord { is_timed } => is_timed,
            State::Lost => return None,
        };
        let mut header = self.tail.peek(RECORD_HEADER_SIZE)?;
        let (kind, size, time) =
            (header.get_u32_le(), header.get_u32_le() as usize, header.get_u64_le());
        // A forked child that closes the file writes what its parent has buffered, the header too.
        if kind == MAGIC {
            return self.read_header();
        }
        if !(RECORD_HEADER_SIZE..MAX_RECORD_SIZE).contains(&size) {
            return self.give_up();
        }
        let time = if is_timed { time } else { 0 };
        if time > now {
            self.is_ahead = true;
            return None;
        }
        let change = decode(kind, &self.tail.peek(size)?[RECORD_HEADER_SIZE..], &mut self.eh_frame);
        self.tail.skip(size);
        Some((time, change.unwrap_or(Change::Damaged)))
    }

    fn read_header(&mut self) -> Option<(u64, Change)> {
        let mut header = self.tail.peek(HEADER_SIZE)?;
        let (magic, _version, size) =
            (header.get_u32_le(), header.get_u32_le(), header.get_u32_le() as usize);
        let flags = (&header[20..]).get_u64_le();
        if magic != MAGIC || !(HEADER_SIZE..MAX_RECORD_SIZE).contains(&size) {
            return self.give_up();
        }
        self.tail.peek(size)?;
        self.tail.skip(size);
        self.state = State::AtRecord { is_timed: flags & FLAG_ARCH_TIMESTAMP == 0 };
        Some((0, Change::Other))
    }

    fn give_up(&mut self) -> Option<(u64, Change)> {
        self.state = State::Lost;
        Some((0, Change::Damaged))
    }
}

fn decode(kind: u32, mut body: &[u8], eh_frame: &mut Option<Bytes>) -> Option<Change> {
    const LOAD: u32 = 0;
    const MOVE: u32 = 1;
    const UNWINDING_INFO: u32 = 4;
    let mut word = || body.try_get_u64_le().ok();
    match kind {
        LOAD => {
            let (_ids, _vma, start, size, _index) = (word()?, word()?, word()?, word()?, word()?);
            let name = body.split(|&byte| byte == 0).next()?.to_vec();
            Some(Change::Load {
                range: start..start.checked_add(size)?,
                name,
                eh_frame: eh_frame.take(),
            })
        }
        MOVE => {
            let (_ids, _vma, from, to, size) = (word()?, word()?, word()?, word()?, word()?);
            Some(Change::Move { from: from..from.checked_add(size)?, to })
        }
        UNWINDING_INFO => {
            // The table comes first, and then an index to it.
            let (size, index_size, _mapped_size) = (word()?, word()?, word()?);
            let table = body.get(..usize::try_from(size.checked_sub(index_size)?).ok()?)?;
            *eh_frame = (!table.is_empty()).then(|| Bytes::copy_from_slice(table));
            Some(Change::Other)
        }
        _ => Some(Change::Other),
    }
}
