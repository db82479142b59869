//! Putting perf's records in the order of their times.
//!
//! perf copies one CPU's ring after another, and marks the end of each such round. No record is
//! older than the newest of the round before the last, so only two rounds have to wait.

use std::collections::VecDeque;

use super::record_reader::RawRecord;

/// A round that is longer than this is ended, and its records may then come out of order.
const MAX_ROUND_SIZE: usize = 256 << 20;

#[derive(Default)]
pub struct Rounds {
    waiting: VecDeque<(u64, RawRecord)>,
    /// How many of those, from the front, are in their final order.
    ready: usize,
    /// The latest time in the round before this one, and in this one.
    newest: (u64, u64),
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

    /// No more will come.
    pub fn end(&mut self) {
        self.end_round();
        self.ready = self.waiting.len();
    }

    pub fn pop(&mut self) -> Option<RawRecord> {
        self.ready = self.ready.checked_sub(1)?;
        Some(self.waiting.pop_front()?.1)
    }
}
