//! Finds single fields in a record of any layout, without decoding the rest.

use super::layout::{COUNTER_ID, COUNTER_LOST, GROUP, TIMES};
use super::{Cursor, Layout, RECORD_HEADER_SIZE, Words, field, is_sample};

/// The fields that come before the time, the id and the counter values in a sample.
const BEFORE_TIME: u64 = field::IDENTIFIER | field::IP | field::TID;
const BEFORE_ID: u64 = BEFORE_TIME | field::TIME | field::ADDR;
const BEFORE_COUNTERS: u64 = BEFORE_ID | field::ID | field::STREAM_ID | field::CPU | field::PERIOD;
/// The fields that come after the id and the time in the trailer of any other record.
const AFTER_ID: u64 = field::STREAM_ID | field::CPU | field::IDENTIFIER;
const AFTER_TIME: u64 = AFTER_ID | field::ID;

impl Layout {
    fn size_of(&self, fields: u64) -> usize {
        8 * (self.fields & fields).count_ones() as usize
    }

    /// Reads `field`, which follows the fields `before` in a sample, and precedes the fields
    /// `after` in the trailer of any other record.
    fn find(&self, record: &[u8], field: u64, before: u64, after: u64) -> Option<u64> {
        let offset = match is_sample(record) {
            _ if self.fields & field == 0 => return None,
            true => RECORD_HEADER_SIZE + self.size_of(before),
            false => record.len().checked_sub(8 + self.size_of(after))?,
        };
        Cursor(record.get(offset..)?).u64()
    }

    pub(crate) fn find_id(&self, record: &[u8]) -> Option<u64> {
        self.find(record, field::IDENTIFIER, 0, 0)
            .or_else(|| self.find(record, field::ID, BEFORE_ID, AFTER_ID))
    }

    pub(crate) fn find_time(&self, record: &[u8]) -> Option<u64> {
        self.find(record, field::TIME, BEFORE_TIME, AFTER_TIME)
    }

    pub(crate) fn counters_have_ids(&self) -> bool {
        self.read_format & COUNTER_ID != 0
    }

    /// The id and value of each counter in a sample, if [`Self::counters_have_ids`].
    pub(crate) fn counters(self, sample: &[u8]) -> Option<impl Iterator<Item = (u64, u64)>> {
        let mut fields = Cursor(sample.get(RECORD_HEADER_SIZE + self.size_of(BEFORE_COUNTERS)..)?);
        let words = |bits: u64| (self.read_format & bits).count_ones() as usize;
        // In a group, the times come before the counters. For a single counter, they come between
        // its value and its id.
        let (count, id_at) = if self.read_format & GROUP == 0 {
            (1, 1 + words(TIMES))
        } else {
            (fields.words(1 + words(TIMES) as u64)?.get(0)?, 1)
        };
        let size = id_at + words(COUNTER_ID | COUNTER_LOST);
        let counters = fields.words(count.checked_mul(size as u64)?)?.0.chunks(size).map(Words);
        Some(counters.filter_map(move |it| Some((it.get(id_at)?, it.get(0)?))))
    }
}
