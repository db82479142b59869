//! Recordings of versions and machines that simpleperf's test data lacks, laid out as its
//! `record_file_writer.cpp` and `record.cpp` do. Its own reader must agree on each that it can open.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use crate::harness::{Reader, Sandbox};

const PID: u64 = 7 | 7 << 32;
const NO_PID: u64 = u32::MAX as u64;
const CODE: u64 = 0x40_0000;
const KERNEL_32: u64 = 0xc000_8000;
const KERNEL_64: u64 = 0xffff_ffff_8100_0000;
const IN_KERNEL: u64 = -128_i64 as u64;
const IN_USER: u64 = -512_i64 as u64;
/// IP, TID, TIME, CALLCHAIN, ID, CPU and PERIOD.
const FIELDS: u64 = 0x1e7;
/// REGS_USER and STACK_USER.
const RAW_STACK: u64 = 3 << 12;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn padded(text: &str, alignment: usize) -> Vec<u8> {
    [text.as_bytes(), &vec![0; alignment - text.len() % alignment]].concat()
}

fn counted(content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_le_bytes(), content].concat()
}

/// simpleperf's own kinds keep the upper half of their size where the flags would be.
fn record(kind: u64, flags: u64, parts: &[&[u8]]) -> Vec<u8> {
    let size = 8 + parts.concat().len() as u64;
    [words(&[kind | (flags | size >> 16) << 32 | size << 48]), parts.concat()].concat()
}

fn side_band(kind: u64, flags: u64, fields: &[u64], text: &str) -> Vec<u8> {
    record(kind, flags, &[&words(fields), &padded(text, 8), &words(&[PID, 0, 1, 0])])
}

fn sample(time: u64, chain: &[u64], more: &[u64]) -> Vec<u8> {
    let fields = [chain[1], PID, time * 1_000_000, 1, 0, 1000, chain.len() as u64];
    record(
        9,
        if chain[0] == IN_KERNEL { 1 } else { 2 },
        &[&words(&[&fields, chain, more].concat())],
    )
}

fn in_work(time: u64) -> Vec<u8> {
    sample(time, &[IN_USER, CODE + 0x110, CODE + 0x10], &[])
}

/// An entry of the first file feature, as it was before it had an offset. Each function has 256 bytes.
fn file(path: &str, kind: u32, start: u64, names: &[&str]) -> Vec<u8> {
    let symbols = names.iter().zip(0..).flat_map(|(name, index)| {
        [words(&[start + 256 * index]), 256_u32.to_le_bytes().into(), padded(name, 1)].concat()
    });
    let head = [padded(path, 1), kind.to_le_bytes().into(), words(&[0])].concat();
    counted(&[head, (names.len() as u32).to_le_bytes().into(), symbols.collect()].concat())
}

/// `/app` runs as process 7, and has the functions `main` and `work`.
struct Recording {
    arch: &'static str,
    /// If it is not 0, the samples have raw stacks.
    register_mask: u64,
    records: Vec<u8>,
    files: Vec<u8>,
    has_features: bool,
}

impl Recording {
    fn new(records: &[Vec<u8>]) -> Self {
        let start =
            [side_band(3, 0, &[PID], "app"), side_band(1, 2, &[PID, CODE, 0x1000, 0], "/app")];
        Self {
            arch: "aarch64",
            register_mask: 0,
            records: [start.concat(), records.concat()].concat(),
            files: file("/app", 2, 0, &["main", "work"]),
            has_features: true,
        }
    }

    fn bytes(&self) -> Vec<u8> {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        let fields = FIELDS | if self.register_mask == 0 { 0 } else { RAW_STACK };
        let attribute =
            [1 | 96 << 32, 0, 1000, fields, 0, SAMPLE_ID_ALL, 0, 0, 0, 0, self.register_mask, 0];
        // ARCH is feature 6, and FILE is 128.
        let (bits, features) = match self.has_features {
            true => ([1 << 6, 0, 1, 0], vec![counted(&padded(self.arch, 64)), self.files.clone()]),
            false => ([0; 4], Vec::new()),
        };
        let size = self.records.len() as u64;
        let header = [104, 112, 112, 112, 224, size, 0, 0];
        let mut offset = 224 + size + 16 * features.len() as u64;
        let table = features.iter().flat_map(|content| {
            offset += content.len() as u64;
            [offset - content.len() as u64, content.len() as u64]
        });
        let start = words(&[&header[..], &bits, &[1], &attribute, &[104, 8]].concat());
        let table = words(&table.collect::<Vec<_>>());
        [&b"PERFILE2"[..], &start, &self.records, &table, &features.concat()].concat()
    }

    /// What ringtap makes of it, as `p.data`.
    fn folded(&self, it: &Sandbox) -> String {
        it.write("p.data", self.bytes());
        it.ok("./ringtap convert p.data -o folded:-").stdout
    }

    /// Checks that simpleperf and ringtap find these stacks, and that they survive conversion.
    #[track_caller]
    fn assert_stacks(&self, it: &Sandbox, expected: &[&str]) {
        it.write("p.data", self.bytes());
        it.ok("./ringtap convert p.data -o copy.pftrace; ./ringtap convert copy.pftrace -o copy.data -o copy.trace");
        let readers = [
            (Reader::Simpleperf, "p.data"),
            (Reader::Simpleperf, "copy.data"),
            (Reader::Studio, "copy.trace"),
        ];
        for (reader, file) in readers {
            let samples = it.read(reader, file).samples;
            let stacks =
                samples.iter().map(|it| format!("{}|{}", it.kernel.join(" "), it.user.join(" ")));
            assert_eq!(stacks.collect::<Vec<_>>(), expected, "{file} of {}", self.arch);
        }
    }
}

/// A kernel at `start` whose names are in a listing, which is too long for one record.
fn kernel(start: u64) -> Vec<u8> {
    let names = ["_stext", "sys_read", "vfs_read"].into_iter().chain(["filler"; 5000]);
    let listing: String = names
        .zip(0..)
        .map(|(name, index)| format!("{:x} T {name}\n", start + 256 * index))
        .collect();
    let size = (listing.len() as u32).to_le_bytes();
    let padding = vec![0; listing.len().next_multiple_of(8) - listing.len()];
    let whole = record(32769, 0, &[&size, listing.as_bytes(), &padding]);
    let pieces = whole.chunks(65_527).flat_map(|piece| record(32772, 0, &[piece]));
    let mapping = side_band(1, 1, &[NO_PID, start, 0x100_0000, 0], "[kernel.kallsyms]");
    [pieces.collect(), record(32773, 0, &[]), mapping].concat()
}

fn in_read(time: u64, kernel: u64) -> Vec<u8> {
    sample(time, &[IN_KERNEL, kernel + 0x210, kernel + 0x110, IN_USER, CODE + 0x10], &[])
}

pub fn each_of_simpleperfs_architectures_is_read(it: &Sandbox) {
    // `armv8l` is a 32-bit simpleperf on a 64-bit kernel.
    let machines = [
        ("armv7l", KERNEL_32, 16, 1),
        ("armv8l", KERNEL_64, 16, 1),
        ("i686", KERNEL_32, 9, 1),
        ("riscv64", KERNEL_64, 32, 2),
    ];
    for (arch, start, registers, abi) in machines {
        let recording = Recording::new(&[kernel(start), in_work(1), in_read(2, start)]);
        Recording { arch, ..recording }
            .assert_stacks(it, &["|work main", "vfs_read sys_read|main"]);

        // A raw stack of these cannot be unwound, and must say so.
        let state = [vec![abi], vec![CODE + 0x110; registers], vec![8, 0, 8]].concat();
        let recording = Recording::new(&[sample(1, &[IN_USER, CODE + 0x110], &state)]);
        let recording = Recording { arch, register_mask: (1 << registers) - 1, ..recording };
        assert_eq!(recording.folded(it), "app;[truncated];work 1\n", "{arch}");
    }
}

/// Old versions of simpleperf gave this record perf's type number, but a layout of their own.
pub fn simpleperfs_old_tracing_data_is_passed_over(it: &Sandbox) {
    let tracing_data = record(66, 0, &[&counted(&[0; 128])]);
    Recording::new(&[tracing_data, in_work(1)]).assert_stacks(it, &["|work main"]);
}

/// The NDK's simpleperf is older than `-z`, so it judges only the plain recording.
pub fn a_compressed_recording_has_the_same_samples(it: &Sandbox) {
    let samples =
        (1..=2000).flat_map(|time| [in_work(2 * time), in_read(2 * time + 1, KERNEL_64)].concat());
    let plain = Recording::new(&[kernel(KERNEL_64), samples.collect()]);
    // Each flush ends a frame, and neither frames nor records end where the others do.
    let frames =
        plain.records.chunks(100_001).flat_map(|it| compress_to_vec(it, CompressionLevel::Fastest));
    let records =
        frames.collect::<Vec<_>>().chunks(999).flat_map(|it| record(81, 0, &[it])).collect();
    let expected = "app;main;sys_read;vfs_read 2000\napp;main;work 2000\n";
    assert_eq!(plain.folded(it), expected);
    assert_eq!(it.read(Reader::Simpleperf, "p.data").samples.len(), 4000);
    assert_eq!(Recording { records, ..plain }.folded(it), expected);
}

pub fn samples_beside_a_hardware_trace_are_read(it: &Sandbox) {
    let trace = [record(71, 0, &[&words(&[64, 0, 0, 0, 0])]), vec![0xff; 64]].concat();
    let recording = Recording::new(&[in_work(1), trace.clone(), in_work(2)]);
    recording.assert_stacks(it, &["|work main"; 2]);
    it.write("alone.data", Recording::new(&[trace]).bytes());
    it.run("./ringtap report alone.data").exits(1).says("hardware trace").says("simpleperf inject");
}

pub fn a_symbol_map_names_generated_code(it: &Sandbox) {
    const JIT: u64 = 0x7000_0000;
    let mut recording =
        Recording::new(&[sample(1, &[IN_USER, JIT + 0x110, JIT + 0x10, CODE + 0x10], &[])]);
    recording.files.extend(file("perf-7.map", 4, JIT, &["outer", "inner"]));
    recording.assert_stacks(it, &["|inner outer main"]);
}

/// As in a live recording: its user registers are the old program's, and its memory is the new one's.
pub fn a_sample_within_exec_has_only_its_kernel_frames(it: &Sandbox) {
    const EXEC: u64 = 1 << 13;
    let mut recording = Recording::new(&[
        kernel(KERNEL_64),
        side_band(3, EXEC, &[PID], "next"),
        in_read(1, KERNEL_64),
        side_band(1, 2, &[PID, CODE, 0x1000, 0], "/next"),
        in_read(2, KERNEL_64),
    ]);
    recording.files.extend(file("/next", 2, 0, &["start"]));
    // simpleperf itself names the first sample's user frame by the old program's mappings.
    assert_eq!(recording.folded(it), "next;start;sys_read;vfs_read 1\nnext;sys_read;vfs_read 1\n");
}

pub fn a_recording_may_lack_every_feature(it: &Sandbox) {
    let records = [kernel(KERNEL_64), sample(1, &[IN_USER, CODE + 0x110], &[])];
    let recording = Recording { has_features: false, ..Recording::new(&records) };
    assert_eq!(recording.folded(it), "app;app+0x110 1\n");
    assert_eq!(it.read(Reader::Simpleperf, "p.data").samples[0].user, ["*app[+110]"]);
}
