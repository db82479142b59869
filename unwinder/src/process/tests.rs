//! The process table, fed with records that are written byte by byte.

use std::cell::RefCell;

use ringtap_proto::record::field::{CALLCHAIN, IP, TID, TIME};
use ringtap_proto::record::{Body, Layout};
use ringtap_proto::{Arch, Event};

use super::Tracker;
use crate::batch::{Batch, Item};
use crate::options::UnwindOptions;
use crate::system::{Details, System};
use crate::test_bytes::records::{IN_KERNEL, IN_USER, comm, exec, exit, fork, ids, mmap2, sample};

const PARENT: u64 = ids(10, 10);
const CHILD: u64 = ids(20, 20);
const CODE: u64 = 0x40_0000;

struct NoSystem;

impl System for NoSystem {}

/// A line for each change to a thread, and one for each sample with the path of its user leaf.
fn story(records: &[Vec<u8>]) -> Vec<String> {
    let layout = Layout { fields: IP | TID | TIME | CALLCHAIN, ..Layout::default() };
    let options = UnwindOptions::default();
    let mut tracker = Tracker::with_options(Arch::X86_64, NoSystem, Box::new(|_| true), &options);
    let mut lines = Vec::new();
    for bytes in records {
        let (record, mut batch) = (layout.decode(bytes).unwrap(), Batch::default());
        tracker.sweep(record.time, &mut batch);
        let mut job = None;
        match record.body {
            Body::Sample(_) => job = tracker.sample(&record, 0, 1, &mut batch),
            _ => tracker.side_band(&record, &mut batch),
        }
        lines.extend(batch.items.iter().filter_map(|item| match item {
            Item::Event(Event::Thread { thread, change, .. }) => {
                Some(format!("{} {} {change:?}", thread.tid, thread.name))
            }
            _ => None,
        }));
        lines.extend(job.map(|job| {
            let region = job.raw.user_chain.get(0).map(|pc| job.sample.space.find(pc));
            let path =
                region.map_or("no user frames", |it| it.map_or("?", |it| &it.module.image.path));
            format!("{} {} in {path}", job.sample.thread.tid, job.sample.thread.name)
        }));
    }
    lines
}

fn in_user(ids: u64, time: u64) -> Vec<u8> {
    sample(ids, time, &[IN_USER, CODE], &[])
}

#[test]
fn a_child_has_its_parents_mappings_as_they_were_at_the_fork() {
    let records = [
        exec(PARENT, "sh", 1),
        mmap2(PARENT, CODE, 1, "/sh", 2),
        fork(CHILD, PARENT, 3),
        mmap2(PARENT, CODE, 2, "/other", 4),
        in_user(CHILD, 5),
        in_user(PARENT, 6),
    ];
    assert_eq!(
        story(&records),
        ["10 sh Executed", "20 sh Started", "20 sh in /sh", "10 sh in /other"]
    );
}

#[test]
fn exec_ends_the_other_threads_and_hides_the_old_programs_registers() {
    let in_kernel = |time, pc| sample(PARENT, time, &[IN_KERNEL, 1 << 63, IN_USER, pc], &[]);
    let records = [
        exec(PARENT, "sh", 1),
        mmap2(PARENT, CODE, 1, "/sh", 2),
        fork(ids(10, 11), PARENT, 3),
        exec(PARENT, "ls", 4),
        in_kernel(5, CODE),
        mmap2(PARENT, 2 * CODE, 2, "/ls", 6),
        in_kernel(7, 2 * CODE),
        in_kernel(8, CODE),
    ];
    let expected =
        ["11 sh Exited", "10 ls Executed", "10 ls in no user frames", "10 ls in /ls", "10 ls in ?"];
    assert_eq!(story(&records)[2..], expected);
}

#[test]
fn a_process_ends_with_its_last_thread_and_can_be_sampled_for_a_while() {
    let worker = ids(10, 11);
    let records = [
        exec(PARENT, "app", 1),
        mmap2(PARENT, CODE, 1, "/app", 2),
        fork(worker, PARENT, 3),
        comm(worker, "worker", 4),
        exit(PARENT, 5),
        in_user(worker, 6),
        exit(worker, 7),
        in_user(worker, 8),
        in_user(worker, 3_000_000_000),
    ];
    let expected = [
        "11 worker in /app",
        "11 worker Exited",
        "10 app Exited",
        "11 worker in /app",
        "11 worker Exited",
        "11 [unknown] Described",
        "11 [unknown] in ?",
    ];
    assert_eq!(story(&records)[3..], expected);
}

#[test]
fn a_reused_pid_ends_the_process_whose_exit_was_lost() {
    let records = [
        exec(PARENT, "sh", 1),
        exec(CHILD, "old", 2),
        mmap2(CHILD, CODE, 1, "/old", 3),
        fork(CHILD, PARENT, 4),
        in_user(CHILD, 5),
    ];
    assert_eq!(story(&records)[2..], ["20 old Exited", "20 sh Started", "20 sh in ?"]);
}

/// It notes each pid that it is asked about.
struct AskedSystem<'a>(&'a RefCell<Vec<u32>>);

impl System for AskedSystem<'_> {
    fn details(&mut self, pid: u32, _: &str) -> Option<Details> {
        self.0.borrow_mut().push(pid);
        None
    }
}

/// How often each of so many busy processes is asked for its details, in its second minute.
fn questions_in_a_minute(processes: u32) -> Vec<usize> {
    const TENTH: u64 = 100_000_000;
    let layout = Layout { fields: IP | TID | TIME | CALLCHAIN, ..Layout::default() };
    let (asked, options) = (RefCell::default(), UnwindOptions::default());
    let mut tracker =
        Tracker::with_options(Arch::X86_64, AskedSystem(&asked), Box::new(|_| true), &options);
    for tenths in 0..1200 {
        if tenths == 600 {
            asked.take();
        }
        for pid in 1..=processes {
            let bytes = in_user(ids(pid.into(), pid.into()), tenths * TENTH);
            tracker.sample(&layout.decode(&bytes).unwrap(), 0, 1, &mut Batch::default());
        }
    }
    (1..=processes).map(|pid| asked.borrow().iter().filter(|&&it| it == pid).count()).collect()
}

#[test]
fn many_busy_processes_take_turns_to_be_asked_for_their_details() {
    for (processes, questions) in [(1, 60), (10, 60), (200, 3), (400, 2)] {
        assert_eq!(questions_in_a_minute(processes), vec![questions; processes as usize]);
    }
}
