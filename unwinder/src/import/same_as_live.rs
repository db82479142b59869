//! The same records give the same events, whether they come from a ring or from a file.

use std::convert::Infallible;
use std::io::{BufRead, Cursor};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::field::{CALLCHAIN, IP, REGS_USER, STACK_USER, TID, TIME};
use ringtap_proto::record::{Body, Layout, Mmap};
use ringtap_proto::{Arch, Event, Frame, Header, Reader};

use super::tests::open_on;
use crate::test_bytes::elf::{self, function};
use crate::test_bytes::records::{
    IN_KERNEL, IN_USER, comm, exec, exit, fork, ids, mmap2, piped_file, sample,
};
use crate::{
    Batch, FoundFile, GrowingFile, Host, Identity, Kernel, PostProcessor, System, Tracker,
    UnwindOptions, Unwinder,
};

const FIELDS: u64 = IP | TID | TIME | CALLCHAIN | REGS_USER | STACK_USER;
/// rbp, rsp and rip.
const REGISTERS: u64 = 0b111 << 6;
const PARENT: u64 = ids(10, 10);
const CHILD: u64 = ids(20, 20);
const PROGRAM: u64 = 0x40_0000;
const GENERATED: u64 = 0x50_0000;
const STACK: u64 = 0x7000_0000;
const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// Both the live system and the machine on which the file is read.
struct Machine;

impl Host for Machine {
    fn identity(&self) -> Identity {
        Identity::default()
    }
    fn read(&self, path: &Path) -> Option<Bytes> {
        match path.to_str()? {
            // A root, and a function with 16 bytes of locals.
            "/sh" | "/ls" => {
                Some(elf::with_functions(Arch::X86_64, &[&[0x07, 16], &[0x0e, 24]]).into())
            }
            "/tmp/perf-20.map" => Some(format!("{GENERATED:x} 100 hot\n").into()),
            _ => None,
        }
    }
    fn is_unchanged(&self, _: &Path, _: u64) -> bool {
        true
    }
    fn note_change(&self, _: &Path) {}
    fn cached(&self, _: &[u8], _: &str) -> Option<Bytes> {
        None
    }
    fn vdso(&self) -> Option<Bytes> {
        None
    }
    fn kallsyms(&self) -> Option<Box<dyn BufRead + Send>> {
        None
    }
}

impl System for Machine {
    fn find_file(&mut self, mmap: &Mmap<'_>, _: u64, _: &[u32]) -> Option<FoundFile> {
        let data = self.read(Path::new(str::from_utf8(&mmap.path).ok()?))?;
        Some(FoundFile {
            version: 0,
            read: Box::new(|| Some(data)),
            read_others: Arc::new(|_| Vec::new()),
        })
    }
    fn perf_map(&mut self, pid: u32) -> Option<GrowingFile> {
        Some(Box::new(Cursor::new(self.read(Path::new(&format!("/tmp/perf-{pid}.map")))?)))
    }
}

fn live(records: &[Vec<u8>]) -> Vec<Event> {
    let layout = Layout { fields: FIELDS, register_mask: REGISTERS, ..Layout::default() };
    let (options, mut batch) = (UnwindOptions::default(), Batch::default());
    let mut tracker = Tracker::with_options(Arch::X86_64, Machine, Box::new(|_| true), &options);
    let mut unwinder = Unwinder::with_options(Arch::X86_64, &options);
    for record in records.iter().map(|bytes| layout.decode(bytes).unwrap()) {
        if let Body::Sample(_) = record.body {
            let mut job = tracker.sample(&record, 0, 1000, &mut batch).unwrap();
            unwinder.unwind(&mut job);
            unwinder.deliver([job].into_iter(), &mut batch);
        } else {
            tracker.side_band(&record, &mut batch);
        }
    }
    let kernel = Kernel::with_lookup(0xffff << 48, Vec::new(), |_| None);
    let mut post_processor = PostProcessor::new(&Header::default(), kernel, &options, 1 << 20);
    post_processor.take(&mut batch, 99, true);
    let mut events = Vec::new();
    let Ok(_) = post_processor.emit::<Infallible>(99, true, |event| {
        events.push(event);
        Ok(())
    });
    events
}

fn imported(records: &[Vec<u8>]) -> Vec<Event> {
    let file = piped_file(FIELDS, REGISTERS, records);
    let mut importer = open_on(Arc::new(Machine), file.into()).unwrap();
    std::iter::from_fn(|| importer.read().unwrap()).collect()
}

fn describe(event: &Event) -> String {
    let name = |frame: &Frame| {
        if frame.address >= KERNEL { "kernel".into() } else { frame.name().into_owned() }
    };
    match event {
        Event::Thread { time, thread, change } => {
            format!("{time}: {} {} {change:?}", thread.tid, thread.name)
        }
        Event::Sample(sample) => {
            let names: Vec<_> = sample.stack.frames.iter().map(|it| name(it)).collect();
            let (time, tid, verdict) = (sample.time, sample.thread.tid, sample.stack.verdict);
            format!("{time}: {tid} {} {verdict:?}", names.join(" "))
        }
        other => format!("{other:?}"),
    }
}

/// All but the ids of shared values, which are never the same twice.
fn every_field(event: &Event) -> String {
    format!("{event:?}")
        .split("Shared((")
        .map(|part| part.trim_start_matches(char::is_numeric))
        .collect()
}

/// A sample whose user code is at `pc`, with the frame pointer at the top of its `stack`.
fn sampled(ids: u64, time: u64, in_kernel: bool, pc: u64, stack: &[u64]) -> Vec<u8> {
    let chain = if in_kernel { [IN_KERNEL, KERNEL] } else { [IN_USER, pc] };
    let size = 8 * stack.len() as u64;
    sample(ids, time, &chain, &[&[2, STACK, STACK, pc, size], stack, &[size]].concat())
}

#[test]
fn a_ring_and_a_file_give_the_same_events() {
    let [root, work] = [0, 1].map(|index| PROGRAM + function(index) + 0x10);
    let records = [
        // A file starts at its first sample, and earlier records get that time.
        exec(PARENT, "sh", 3),
        mmap2(PARENT, PROGRAM, 1, "/sh", 3),
        sampled(PARENT, 3, false, work, &[0, 0, root]),
        sampled(PARENT, 4, true, work, &[0, 0]),
        fork(CHILD, PARENT, 5),
        exec(CHILD, "ls", 6),
        // Inside `execve`, the registers are still those of the shell.
        sampled(CHILD, 7, true, work, &[0, 0, root]),
        mmap2(CHILD, PROGRAM, 2, "/ls", 8),
        mmap2(CHILD, GENERATED, 3, "/dev/shm/code", 9),
        sampled(CHILD, 10, false, GENERATED + 8, &[0, work, 0, 0, root]),
        comm(CHILD, "renamed", 11),
        exit(CHILD, 12),
        sampled(CHILD, 13, true, work, &[0, 0, root]),
    ];
    let (live, imported) = (live(&records), imported(&records));
    let expected = [
        "3: 10 sh Executed",
        "3: 10 sh+0x900 sh+0x800 Whole",
        "4: 10 kernel sh+0x900 Cut(StackCopyExhausted)",
        "5: 20 sh Started",
        "6: 20 ls Executed",
        "7: 20 kernel Whole",
        "10: 20 hot ls+0x900 ls+0x800 Whole",
        "11: 20 renamed Described",
        "12: 20 renamed Exited",
        "13: 20 kernel ls+0x900 ls+0x800 Whole",
    ];
    assert_eq!(live.iter().map(describe).collect::<Vec<_>>(), expected);
    assert_eq!(imported.len(), live.len());
    for (imported, live) in imported.iter().zip(&live) {
        assert_eq!(every_field(imported), every_field(live));
    }
}

#[test]
fn a_sample_without_user_registers_is_whole_only_deep_in_the_kernel() {
    let without_registers = |time, depth| {
        sample(PARENT, time, &[vec![IN_KERNEL], vec![KERNEL + 1; depth]].concat(), &[0, 0])
    };
    let records =
        [mmap2(PARENT, PROGRAM, 1, "/sh", 1), without_registers(2, 1), without_registers(3, 4)];
    let events: Vec<_> = live(&records).iter().map(describe).collect();
    assert_eq!(
        events[1..],
        ["2: 10 kernel Cut(StackUnreadable)", "3: 10 kernel kernel kernel kernel Whole"]
    );
}
