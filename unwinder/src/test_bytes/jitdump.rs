//! perf's jitdump format.

use super::records::text;
use super::words;

/// The header, and then the `records`.
pub fn file(records: &[Vec<u8>]) -> Vec<u8> {
    [words(&[0x4a69_5444, 40, 0, 0, 0]), records.concat()].concat()
}

fn record(kind: u64, time: u64, body: Vec<u8>) -> Vec<u8> {
    [words(&[kind | (16 + body.len() as u64) << 32, time]), body].concat()
}

pub fn code_load(time: u64, start: u64, size: u64, name: &str) -> Vec<u8> {
    record(0, time, [words(&[1, start, start, size, 0]), text(name)].concat())
}

pub fn code_move(time: u64, from: u64, to: u64, size: u64) -> Vec<u8> {
    record(1, time, words(&[1, to, from, to, size, 0]))
}

/// It has `size` bytes, and no lines.
pub fn debug_info(time: u64, size: usize) -> Vec<u8> {
    record(2, time, vec![0; size])
}
