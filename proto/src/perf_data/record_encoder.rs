//! Encodes the records of the data section.

use bytes::BufMut;

use super::file_header::event_id;
use super::reserved;
use crate::record::{context, kind, misc, record_size};
use crate::{Cut, Image, ImageKind, Loss, Mapping, Sample, Thread, Verdict};

/// The most frames in a sample, since a record's size must fit in 16 bits.
const MAX_FRAMES: usize = 8000;
/// The most bytes in a string, for the same reason.
const MAX_STRING: usize = 8192;
/// The pid of records that belong to no process.
pub const NO_PID: u32 = u32::MAX;

/// The suffix of the name of the kernel's mapping. perf takes that mapping's `pgoff` as the address
/// of this symbol.
pub const KERNEL_SYMBOL: &str = "_stext";

/// Encodes records into a buffer.
#[derive(Default)]
pub struct RecordEncoder {
    pub bytes: Vec<u8>,
    /// The nanoseconds to add, with wrapping, to a monotonic time to get the time on the file's
    /// clock.
    pub clock_offset: u64,
}

/// The fields that every record has, as in the kernel's `sample_id`.
#[derive(Clone, Copy)]
struct SampleId {
    pid: u32,
    tid: u32,
    time: u64,
    cpu: u32,
}

impl SampleId {
    fn put_ids(self, out: &mut Vec<u8>) {
        out.put_u32_le(self.pid);
        out.put_u32_le(self.tid);
    }

    fn put(self, reserved: u32, out: &mut Vec<u8>) {
        self.put_ids(out);
        out.put_u64_le(self.time);
        out.put_u32_le(self.cpu);
        out.put_u32_le(reserved);
    }
}

impl RecordEncoder {
    fn sample_id(&self, (pid, tid): (u32, u32), time: u64, cpu: u32) -> SampleId {
        SampleId { pid, tid, time: time.wrapping_add(self.clock_offset), cpu }
    }

    /// Encodes a sample. An off-CPU interval is followed by a switch-out and a switch-in record, as
    /// in simpleperf's files.
    pub fn sample(&mut self, sample: &Sample, cgroup: u64) {
        let sample_id = self.sample_id(ids(&sample.thread), sample.time, sample.cpu);
        let stack = &sample.stack;
        let (frames, verdict) = match stack.frames.len() {
            ..=MAX_FRAMES => (&stack.frames[..], stack.verdict),
            _ => (&stack.frames[..MAX_FRAMES], Verdict::Cut(Cut::TooDeep)),
        };
        let (kernel, user) = frames.split_at(stack.kernel_frames.min(frames.len()));
        let parts = [(context::KERNEL, kernel), (context::USER, user)];
        let parts = parts.iter().filter(|(_, frames)| !frames.is_empty());
        let mode = if kernel.is_empty() { misc::USER } else { misc::KERNEL };

        self.record(kind::SAMPLE, mode, |out| {
            out.put_u64_le(event_id(sample.event));
            out.put_u64_le(frames.first().map_or(0, |frame| frame.address));
            sample_id.put(reserved::of_sample(verdict, sample.off_cpu), out);
            out.put_u64_le(sample.period);
            out.put_u64_le((parts.clone().count() + frames.len()) as u64);
            for (marker, frames) in parts {
                out.put_u64_le(*marker);
                frames.iter().for_each(|frame| out.put_u64_le(frame.address));
            }
            out.put_u64_le(cgroup);
        });
        if let Some(off_cpu) = sample.off_cpu {
            let preempted = if off_cpu.preempted { misc::SWITCH_PREEMPTED } else { 0 };
            self.side_band(kind::SWITCH, misc::SWITCH_OUT | preempted, sample_id, 0, |_| {});
            let end = self.sample_id(ids(&sample.thread), sample.end(), sample.cpu);
            self.side_band(kind::SWITCH, 0, end, 0, |_| {});
        }
    }

    pub fn cgroup(&mut self, id: u64, path: &str) {
        // Time 0 sorts it before every sample, even one that is written later with an earlier time.
        self.side_band(kind::CGROUP, 0, SampleId { pid: 0, tid: 0, time: 0, cpu: 0 }, 0, |out| {
            out.put_u64_le(id);
            put_string(out, path);
        });
    }

    pub fn comm(&mut self, thread: &Thread, time: u64, exec: bool) {
        let sample_id = self.sample_id(ids(thread), time, 0);
        self.side_band(kind::COMM, if exec { misc::COMM_EXEC } else { 0 }, sample_id, 0, |out| {
            sample_id.put_ids(out);
            put_string(out, &thread.name);
        });
    }

    /// Encodes a FORK or an EXIT record, according to `kind`.
    pub fn task(&mut self, kind: u32, thread: &Thread, time: u64) {
        let process = &thread.process;
        let parent = if thread.is_leader() { process.parent } else { process.pid };
        let sample_id = self.sample_id(ids(thread), time, 0);
        self.side_band(kind, 0, sample_id, 0, |out| {
            for id in [process.pid, parent, thread.tid, parent] {
                out.put_u32_le(id);
            }
            out.put_u64_le(sample_id.time);
        });
    }

    pub fn mmap(&mut self, thread: &Thread, time: u64, mapping: &Mapping, name: &str) {
        const READ_AND_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;
        let in_kernel = mapping.image.kind == ImageKind::Kernel;
        let (kind, mode, sample_id) = if in_kernel {
            (kind::MMAP, misc::KERNEL, self.sample_id((NO_PID, 0), time, 0))
        } else {
            (kind::MMAP2, misc::USER, self.sample_id(ids(thread), time, 0))
        };
        self.side_band(kind, mode, sample_id, 0, |out| {
            sample_id.put_ids(out);
            out.put_u64_le(mapping.start);
            out.put_u64_le(mapping.end.saturating_sub(mapping.start));
            out.put_u64_le(mapping.file_offset);
            if in_kernel {
                put_string(
                    out,
                    &format!("{name}{}", if name == Image::KERNEL { KERNEL_SYMBOL } else { "" }),
                );
            } else {
                out.put_bytes(0, 24); // device and inode: the build id identifies the file
                out.put_u32_le(READ_AND_EXECUTE);
                out.put_u32_le(PRIVATE);
                put_string(out, name);
            }
        });
    }

    pub fn loss(&mut self, time: u64, cpu: u32, loss: Loss) {
        let sample_id = self.sample_id((NO_PID, NO_PID), time, cpu);
        let id = event_id(0);
        let (kind, reserved, words) = match loss {
            Loss::RingFull(count) => (kind::LOST, 0, &[id, count][..]),
            Loss::Shed(count) => (kind::LOST, reserved::SHED, &[id, count][..]),
            Loss::SideBand(count) => (kind::LOST, reserved::SIDE_BAND, &[id, count][..]),
            Loss::Missed(_) | Loss::Unparsed(_) => return, // perf would take them for overload
            Loss::Throttled => (kind::THROTTLE, 0, &[sample_id.time, id, id][..]),
        };
        self.side_band(kind, 0, sample_id, reserved, |out| {
            words.iter().for_each(|&word| out.put_u64_le(word));
        });
    }

    /// Takes the records out of `inner`, and encodes each inside a READ record, after its counter's
    /// value. Every reader passes over that type, whereas perf stops at one that it does not know.
    pub fn wrap(&mut self, inner: &mut Self, time: u64) {
        let sample_id = self.sample_id((NO_PID, NO_PID), time, 0);
        let mut rest = &inner.bytes[..];
        while let Some(header) = rest.first_chunk() {
            let record;
            (record, rest) = rest.split_at(record_size(header));
            self.side_band(kind::READ, 0, sample_id, 0, |out| {
                sample_id.put_ids(out);
                out.put_u64_le(0);
                out.put_slice(record);
            });
        }
        inner.bytes.clear();
    }

    fn side_band(
        &mut self,
        kind: u32,
        flags: u16,
        sample_id: SampleId,
        reserved: u32,
        body: impl FnOnce(&mut Vec<u8>),
    ) {
        self.record(kind, flags, |out| {
            body(out);
            sample_id.put(reserved, out);
            out.put_u64_le(event_id(0));
        });
    }

    fn record(&mut self, kind: u32, flags: u16, body: impl FnOnce(&mut Vec<u8>)) {
        let out = &mut self.bytes;
        let start = out.len();
        out.put_u32_le(kind);
        out.put_u16_le(flags);
        out.put_u16_le(0);
        body(out);
        let size = (out.len() - start) as u16;
        out[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
    }
}

/// The record inside `record`, if that comes from [`RecordEncoder::wrap`].
pub fn unwrapped(record: &[u8]) -> Option<&[u8]> {
    const BEFORE: usize = 24;
    const AFTER: usize = 32;
    let inner = record.get(BEFORE..record.len().checked_sub(AFTER)?);
    inner.filter(|_| record.starts_with(&kind::READ.to_le_bytes()))
}

fn ids(thread: &Thread) -> (u32, u32) {
    (thread.process.pid, thread.tid)
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    put_padded(out, text, 8);
}

/// Appends `text`, and at least one NUL to fill a multiple of `alignment`.
pub fn put_padded(out: &mut Vec<u8>, text: &str, alignment: usize) {
    let text = &text[..text.floor_char_boundary(MAX_STRING)];
    out.put_slice(text.as_bytes());
    out.put_bytes(0, alignment - text.len() % alignment);
}
