//! Perf maps and jitdumps, written byte by byte.

use std::io::Read;
use std::sync::{Arc, Mutex};

use ringtap_proto::{Event, Loss};

use super::{JitCode, JitFileKind};
use crate::test_bytes::jitdump::{self, code_load, code_move};
use crate::test_bytes::words;

/// A file that the test appends to while it is being read.
#[derive(Clone, Default)]
struct Growing(Arc<Mutex<std::collections::VecDeque<u8>>>);

impl Growing {
    fn append(&self, bytes: &[u8]) {
        self.0.lock().unwrap().extend(bytes);
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().read(buffer)
    }
}

fn following(kind: JitFileKind, start: &[u8]) -> (JitCode, Growing) {
    let (mut jit, file) = (JitCode::new(1), Growing::default());
    file.append(start);
    jit.follow(kind, Box::new(file.clone()), false);
    (jit, file)
}

fn names<const N: usize>(jit: &mut JitCode, time: u64, addresses: [u64; N]) -> String {
    jit.advance(time);
    addresses.map(|it| jit.function(it).map_or("-".to_owned(), |it| it.name.clone())).join(",")
}

fn unparsed(events: &[Event]) -> u64 {
    let count = |event: &Event| match event {
        Event::Loss { loss: Loss::Unparsed(count), .. } => *count,
        _ => 0,
    };
    events.iter().map(count).sum()
}

#[test]
fn a_later_line_of_a_map_replaces_only_the_bytes_that_it_covers() {
    let map = "\u{feff}100 10 first\r\n\r\n0x110 0x10 two words\r\n130 10 third\r\nnonsense\r\n108 10 new\r\n";
    let (mut jit, _) = following(JitFileKind::PerfMap, map.as_bytes());
    assert_eq!(
        names(&mut jit, 0, [0x100, 0x108, 0x117, 0x118, 0x13f, 0x140]),
        "first,new,new,two words,third,-"
    );
    assert_eq!(unparsed(&jit.poll(0, true)), 1);
}

#[test]
fn a_name_that_is_written_after_its_sample_comes_as_an_event() {
    let (mut jit, file) = following(JitFileKind::PerfMap, b"100 10 la");
    assert_eq!(names(&mut jit, 5, [0x104]), "-");
    let version = jit.version();
    file.append(b"te\n");
    let [Event::Names { frames, .. }] = &jit.poll(6, false)[..] else { panic!() };
    assert!(frames.iter().map(|it| (it.address, it.name())).eq([(0x104, "late".into())]));
    assert_ne!(jit.version(), version);
}

#[test]
fn a_jitdump_names_an_address_as_of_the_time_of_the_sample() {
    let moved = code_move(30, 0x100, 0x200, 0x10);
    let records = [code_load(10, 0x100, 0x10, "old"), code_load(20, 0x100, 0x10, "new"), moved];
    let (mut jit, _) = following(JitFileKind::Jitdump, &jitdump::file(&records));
    let seen = [9, 10, 19, 20, 30].map(|time| names(&mut jit, time, [0x108, 0x208]));
    assert_eq!(seen, ["-,-", "old,-", "old,-", "new,-", "-,new"]);
    assert!(jit.poll(40, true).is_empty(), "code that came later names no earlier sample");
}

#[test]
fn the_rest_of_a_function_keeps_its_name_on_both_sides_of_a_later_one() {
    let records = [code_load(1, 0x100, 0x30, "outer"), code_load(2, 0x110, 0x10, "inner")];
    let (mut jit, _) = following(JitFileKind::Jitdump, &jitdump::file(&records));
    assert_eq!(names(&mut jit, 2, [0x10f, 0x110, 0x11f, 0x120]), "outer,inner,inner,outer");
    assert_eq!(jit.find(0x120).unwrap().entry_start, 0x100);
}

#[test]
fn a_map_overrules_a_jitdump_only_once_that_has_fallen_behind() {
    let records = [code_load(10, 0x100, 0x10, "1st"), code_load(20, 0x100, 0x10, "2nd")];
    for (map, last) in [("first second", "2nd"), ("first second third", "third")] {
        let (mut jit, _) = following(JitFileKind::Jitdump, &jitdump::file(&records));
        let lines: String = map.split(' ').map(|name| format!("100 10 {name}\n")).collect();
        jit.follow(JitFileKind::PerfMap, Box::new(std::io::Cursor::new(lines)), false);
        assert_eq!([15, 25].map(|time| names(&mut jit, time, [0x100])), ["1st", last]);
    }
}

#[test]
fn a_child_keeps_the_functions_of_the_time_of_its_fork() {
    let records = [code_load(10, 0x100, 0x20, "before"), code_load(30, 0x100, 0x30, "after")];
    let (mut parent, _) = following(JitFileKind::Jitdump, &jitdump::file(&records));
    let (mut child, _) = following(JitFileKind::PerfMap, b"110 8 own\n");
    child.inherit(parent.functions_at(20));
    let mut grandchild = JitCode::new(3);
    grandchild.inherit(child.functions_at(25));
    let seen = [parent, child, grandchild].map(|mut it| names(&mut it, 40, [0x100, 0x110, 0x120]));
    assert_eq!(seen, ["after,after,after", "before,own,-", "before,own,-"]);
}

#[test]
fn a_jitdump_goes_on_after_a_child_has_written_its_start_again() {
    let buffered = jitdump::file(&[code_load(1, 0x100, 0x10, "first")]);
    let bytes = [&buffered[..], &buffered, &code_load(2, 0x200, 0x10, "second")].concat();
    let (mut jit, _) = following(JitFileKind::Jitdump, &bytes);
    assert_eq!(names(&mut jit, 9, [0x100, 0x200]), "first,second");
}

#[test]
fn a_half_written_record_waits_and_a_damaged_one_is_counted() {
    let bytes =
        jitdump::file(&[code_load(1, 0x100, 0x10, "first"), code_load(2, 0x200, 0x10, "second")]);
    let (start, end) = bytes.split_at(bytes.len() - 5);
    let (mut jit, file) = following(JitFileKind::Jitdump, start);
    assert_eq!(names(&mut jit, 9, [0x100, 0x200]), "first,-");
    file.append(&[end, &words(&[3 << 32, 3])].concat());
    assert_eq!(unparsed(&jit.poll(9, false)), 1);
    assert_eq!(names(&mut jit, 9, [0x100, 0x200]), "first,second");
}
