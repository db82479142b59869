//! The way of a ring's records through a recording.

use ringtap_proto::record::{Body, Layout, RECORD_HEADER_SIZE, record_size};
use ringtap_proto::{Arch, EventType, Header};
use ringtap_unwinder::{Batch, Kernel, PostProcessor, Tracker, UnwindOptions, Unwinder};

use crate::files::writer;
use crate::machine::Machine;

/// The record with an event's attributes, as perf writes it to a pipe.
const ATTRIBUTES: [u8; 4] = 64u32.to_le_bytes();

pub fn follow(mut bytes: &[u8]) {
    let events = vec![EventType::imported("cpu-clock", "nanoseconds"), EventType::off_cpu()];
    let (header, options) = (Header { events, ..Header::default() }, UnwindOptions::default());
    let Some(mut writer) = writer(&header, bytes.len() % 2) else { return };
    let mut tracker = Tracker::with_options(Arch::X86_64, Machine, Box::new(|_| true), &options);
    let mut unwinder = Unwinder::with_options(Arch::X86_64, &options);
    let (mut layout, mut batch, mut time) = (Layout::default(), Batch::default(), 0);
    while let Some(size) = bytes.first_chunk().map(record_size) {
        let record;
        (record, bytes) = bytes.split_at(size.clamp(RECORD_HEADER_SIZE, bytes.len()));
        if record.starts_with(&ATTRIBUTES) {
            let word = |index: usize| {
                record.as_chunks().0.get(index).map_or(0, |it| u64::from_le_bytes(*it))
            };
            layout = Layout { fields: word(4), read_format: word(5), register_mask: word(11) };
        }
        let _ = (Layout::id(record), Layout::time(record), Layout::running_tid(record));
        let Ok(mut record) = layout.decode(record) else { continue };
        time = record.time.max(time);
        record.time = time;
        match record.body {
            Body::Sample(sample) => {
                let mut job = tracker.sample(
                    &record,
                    record.cpu as usize % 2,
                    sample.period.unwrap_or(1),
                    &mut batch,
                );
                job.iter_mut().for_each(|job| unwinder.unwind(job));
                unwinder.deliver(job.into_iter(), &mut batch);
            }
            Body::SwitchIn | Body::SwitchOut { .. } => tracker.switch(&record, &mut batch),
            _ => tracker.side_band(&record, &mut batch),
        }
    }
    tracker.settle(time, &mut batch);
    tracker.sweep(time, &mut batch);
    let mut post_processor = PostProcessor::new(&header, Kernel::default(), &options, 1 << 20);
    post_processor.take(&mut batch, time, true);
    let _ = post_processor.emit(time, true, |event| writer.write(&event));
    let _ = post_processor.overdue(time, true).iter().try_for_each(|event| writer.write(event));
    let _ = writer.finish();
}
