//! Sorts the records of a perf file by time, as perf's `ordered_events` does.
//!
//! perf copies each CPU's ring buffer in turn, and writes FINISHED_ROUND after each pass. No record
//! is older than the newest one of two rounds earlier, so only two rounds need to be buffered.

use std::collections::VecDeque;

use super::record_reader::RawRecord;

/// A round is ended early at this many bytes. Its records may then come out of order.
const MAX_ROUND_SIZE: usize = 256 << 20;

#[derive(Default)]
pub struct Rounds {
    waiting: VecDeque<(u64, RawRecord)>,
    /// How many records at the front of `waiting` are in their final order.
    ready: usize,
    /// The latest time in the previous round, and in the current one.
    newest: (u64, u64),
    /// The memory that the current round takes, in bytes.
    size: usize,
}

impl Rounds {
    pub fn push(&mut self, time: u64, record: RawRecord) {
        self.newest.1 = self.newest.1.max(time);
        self.size += record.bytes.len() + size_of::<(u64, RawRecord)>();
        self.waiting.push_back((time, record));
        if self.size > MAX_ROUND_SIZE {
            self.end_round();
        }
    }

    pub fn end_round(&mut self) {
        if self.size == 0 {
            return;
        }
        // The sort is stable, and merges the runs that it finds.
        let waiting = self.waiting.make_contiguous();
        waiting.sort_by_key(|it| it.0);
        self.ready = waiting.partition_point(|it| it.0 <= self.newest.0);
        (self.newest, self.size) = ((self.newest.1, 0), 0);
    }

    /// Releases all remaining records, at the end of the file.
    pub fn end(&mut self) {
        self.end_round();
        self.ready = self.waiting.len();
    }

    pub fn pop(&mut self) -> Option<RawRecord> {
        self.ready = self.ready.checked_sub(1)?;
        Some(self.waiting.pop_front()?.1)
    }
}
