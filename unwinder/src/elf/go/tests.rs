//! A program with two functions, laid out by hand.

use super::GoTable;
use super::function::GoLine;
use crate::elf::Elf;
use crate::test_bytes::words;

const TEXT: u64 = 0x140;
const MODULE_DATA: usize = 0x600;
const RELOCATIONS: usize = 0x880;

#[derive(Clone, Copy, Debug)]
enum Version {
    Go118,
    Go120,
    Go127,
}

fn numbers(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_le_bytes()).collect()
}

/// `main.f` has 32 bytes of code, of which the second half is the inlined `main.g`. With
/// `is_relocated`, the pointers are 0 in the file, as lld leaves them. There are no sections.
fn program(version: Version, is_relocated: bool) -> Vec<u8> {
    let (magic, start_line, inlined_call, funcdata_field): (_, &[u32], &[u32], _) = match version {
        Version::Go118 => (0xffff_fff0, &[], &[0, 0, 0, 8, 4], 38),
        Version::Go120 => (0xffff_fff1, &[9], &[0, 8, 4, 0], 40),
        Version::Go127 => (0xffff_fff1, &[9], &[0, 8, 4, 0], 43),
    };
    let values = [
        &[0][..],
        &[2, 4, 48, 28, 0],   // frame sizes: 0 and 24
        &[2, 16, 2, 16, 0],   // files: 0 and 1
        &[22, 16, 60, 16, 0], // lines: 10 and 40
        &[0, 16, 2, 16, 0],   // inlined calls: none, and the first
    ];
    let record = [&[0, 1, 0, 0, 1, 6, 11, 3, 0], start_line, &[4 << 24, 0, 0, 16, !0, !0, !0, 0]];
    let slices = [
        (b"\0main.f\0main.g\0".to_vec(), 1),
        (numbers(&[0, 5]), 4),
        (b"f.go\0g.go\0".to_vec(), 1),
        (values.concat(), 1),
        (numbers(&record.concat()), 1),
        (numbers(&[0, 0, 32, 0]), 8),
    ];

    let mut file = vec![0; 0xa00];
    let mut put = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    let mut pointers = vec![(0, 0x200), (19, 0x5c0), (22, TEXT), (funcdata_field, 0x580)];
    put(0x200, &words(&[magic | 1 << 48 | 8 << 56, 1]));
    put(0x580, &numbers(inlined_call));
    for (index, (bytes, item_size)) in slices.iter().enumerate() {
        let (address, field) = (0x280 + 0x80 * index, 1 + 3 * index);
        put(address, bytes);
        put(MODULE_DATA + 8 * field + 8, &words(&[(bytes.len() / item_size) as u64; 2]));
        pointers.push((field, address as u64));
    }
    for (index, &(field, target)) in pointers.iter().enumerate() {
        let place = MODULE_DATA + 8 * field;
        match is_relocated {
            true => put(RELOCATIONS + 24 * index, &words(&[place as u64, 8, target])),
            false => put(place, &words(&[target])),
        }
    }
    put(0x800, &words(&[7, RELOCATIONS as u64, 8, 24 * pointers.len() as u64, 0, 0]));
    let header =
        [0x0001_0102_464c_457f, 0, 3 | 62 << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 3];
    let code = [1 | 5 << 32, 0, 0, 0, 0x600, 0x600, 8];
    let data = [1 | 6 << 32, 0x600, 0x600, 0x600, 0x400, 0x400, 8];
    let dynamic = [2 | 6 << 32, 0x800, 0x800, 0x800, 48, 48, 8];
    put(0, &words(&[&header[..], &code, &data, &dynamic].concat()));
    file
}

fn table(file: Vec<u8>) -> Option<GoTable> {
    GoTable::find(&Elf::parse(file.into())?)
}

#[test]
fn each_version_is_found_without_sections_and_read() {
    for version in [Version::Go118, Version::Go120, Version::Go127] {
        for is_relocated in [false, true] {
            let table = table(program(version, is_relocated)).unwrap();
            assert!(table.function(TEXT - 1).is_none() && table.function(TEXT + 32).is_none());
            let function = table.function(TEXT + 31).unwrap();
            assert_eq!(function.name(), Some(&b"main.f"[..]));
            assert_eq!([3, 4].map(|it| function.frame_size(TEXT + it)), [Some(0), Some(24)]);
            let f = || GoLine { function: b"main.f", file: b"f.go", number: 10 };
            let g = GoLine { function: b"main.g", file: b"g.go", number: 40 };
            assert_eq!(function.lines(TEXT + 15).unwrap(), [f()], "{version:?}");
            assert_eq!(function.lines(TEXT + 16).unwrap(), [g, f()], "{version:?}");
        }
    }
}

#[test]
fn a_call_that_is_inlined_into_itself_has_no_lines() {
    let mut file = program(Version::Go120, false);
    file[0x588] = 16;
    assert_eq!(table(file).unwrap().function(TEXT).unwrap().lines(TEXT + 16), None);
}

#[test]
fn a_damaged_table_gives_no_function_that_lacks_the_address() {
    let mut random = fastrand::Rng::with_seed(3);
    for version in [Version::Go118, Version::Go120, Version::Go127] {
        for is_relocated in [false, true] {
            let sound = program(version, is_relocated);
            // The rest of the file is padding.
            let fields: Vec<_> = (0..sound.len() - 8).filter(|&at| sound[at] != 0).collect();
            for _ in 0..500 {
                let mut file = sound.clone();
                for _ in 0..random.usize(1..4) {
                    let (at, any) = (*random.choice(&fields).unwrap(), random.u8(..));
                    let byte = random.choice([0, 0x7f, 0xff, any]).unwrap();
                    file[at..][..random.usize(1..=8)].fill(byte);
                }
                crate::fuzzing::go(&file);
            }
        }
    }
}
