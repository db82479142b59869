//! Records as the kernel writes them. Those other than samples end with a pid, a tid and a time.

use super::words;

pub const IN_KERNEL: u64 = -128i64 as u64;
pub const IN_USER: u64 = -512i64 as u64;
const SAMPLE_ID_ALL: u64 = 1 << 18;

/// A pid and a tid, as one word.
pub const fn ids(pid: u64, tid: u64) -> u64 {
    pid | tid << 32
}

/// With the zeros that end it and pad it.
pub fn text(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0; 8][text.len() % 8..]].concat()
}

pub fn record(kind: u64, flags: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    let body = parts.concat();
    [words(&[kind | flags << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

pub fn mmap(ids: u64, [start, size, offset]: [u64; 3], path: &str, time: u64) -> Vec<u8> {
    record(1, 2, &[words(&[ids, start, size, offset]), text(path), words(&[ids, time])])
}

/// A readable and executable mapping of 4 KB, from the start of the file with this inode.
pub fn mmap2(ids: u64, start: u64, inode: u64, path: &str, time: u64) -> Vec<u8> {
    let fields = words(&[ids, start, 0x1000, 0, 1, inode, 0, 5 | 2 << 32]);
    record(10, 2, &[fields, text(path), words(&[ids, time])])
}

pub fn comm(ids: u64, name: &str, time: u64) -> Vec<u8> {
    record(3, 0, &[words(&[ids]), text(name), words(&[ids, time])])
}

pub fn exec(ids: u64, name: &str, time: u64) -> Vec<u8> {
    record(3, 1 << 13, &[words(&[ids]), text(name), words(&[ids, time])])
}

pub fn fork(child: u64, parent: u64, time: u64) -> Vec<u8> {
    task(7, child, parent, time)
}

pub fn exit(ids: u64, time: u64) -> Vec<u8> {
    task(4, ids, 0, time)
}

fn task(kind: u64, own: u64, parent: u64, time: u64) -> Vec<u8> {
    let (pids, tids) = (ids(own & 0xffff_ffff, parent & 0xffff_ffff), ids(own >> 32, parent >> 32));
    record(kind, 0, &[words(&[pids, tids, time, own, time])])
}

/// A sample with the fields `IP`, `TID`, `TIME` and `CALLCHAIN`, and then `more`.
pub fn sample(ids: u64, time: u64, chain: &[u64], more: &[u64]) -> Vec<u8> {
    let mode = if chain[0] == IN_KERNEL { 1 } else { 2 };
    record(9, mode, &[words(&[chain[1], ids, time, chain.len() as u64]), words(chain), words(more)])
}

/// What perf writes to a pipe, for a `cpu-clock` event with these `fields`, and a period of 1000.
pub fn piped_file(fields: u64, register_mask: u64, records: &[Vec<u8>]) -> Vec<u8> {
    let attributes =
        [1 | 96 << 32, 0, 1000, fields, 0, SAMPLE_ID_ALL, 0, 0, 0, 0, register_mask, 0];
    let event = record(64, 0, &[words(&attributes), words(&[1])]);
    [b"PERFILE2".to_vec(), words(&[16]), event, records.concat()].concat()
}
