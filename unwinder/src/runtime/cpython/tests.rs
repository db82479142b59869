use super::library::layout_of_version;
use super::lines::LineTable;

fn lines(table: &LineTable, instructions: u32) -> Vec<u32> {
    let mut lines: Vec<_> = (0..instructions).map(|index| table.line(2 * index)).collect();
    lines.dedup();
    lines
}

#[test]
fn both_formats_of_line_tables_give_what_co_lines_does() {
    // What 3.10 and 3.14 make of "def f(a):\n try:\n  g(a,\n" + "\n" * 200 + "b)\n finally:\n  a = 1"
    let table = b"\x02\x01\x04\x01\x00\x7f\x02\x4a\x00\x81\x06\xb6\x00\x7f\x0e\x4c";
    assert_eq!(lines(&LineTable::of_pairs(table, 1), 14), [2, 3, 204, 3, 206]);
    let table =
        b"\x80\x00\xf0\x02\x4c\x03\x02\x08\xdc\x02\x03\x80\x41\xf4\x52\x06\x00\x01\x02\xf4\x53\
        \x06\x49\x03\x03\x03\xf0\x56\x06\x00\x07\x08\x82\x21\xf8\x80\x61\x81\x21\xfa";
    assert_eq!(lines(&LineTable::of_locations(table, 1), 29), [1, 2, 3, 204, 3, 206, 0, 206, 0]);
}

#[test]
fn only_releases_of_known_versions_with_the_gil_are_read() {
    let cause = |version, is_free_threaded| layout_of_version(version, is_free_threaded).err();
    for version in [0x030a_00f0, 0x030c_0ff0, 0x030e_00c1] {
        assert_eq!(cause(Some(version), false), None);
    }
    for (version, is_free_threaded, words) in [
        (None, false, "older than 3.10"),
        (Some(0x030f_00f0), false, "runs Python 3.15"),
        (Some(0x040c_00f0), false, "runs Python 4.12"),
        (Some(0x030e_00a3), false, "alpha or beta"),
        (Some(0x030d_01f0), true, "3.13 is free-threaded"),
    ] {
        assert!(cause(version, is_free_threaded).unwrap().contains(words), "{words}");
    }
}

/// Most words point into the memory, so that lists are long and go in circles.
#[test]
fn any_memory_is_read_within_bounds() {
    const SIZE: u64 = 8192;
    let mut random = fastrand::Rng::with_seed(15);
    let mut frames = 0;
    for _ in 0..20 {
        let word = |_| match random.u8(..10) {
            0 => random.u64(..),
            1 => 0,
            2 | 3 => 0x64, // the state of a string
            _ => random.u64(..SIZE) & !7,
        };
        let bytes: Vec<_> = (0..SIZE / 8).map(word).flat_map(u64::to_le_bytes).collect();
        frames += super::fuzzing::read_frames(&bytes);
    }
    assert!(frames > 0);
}
