//! A trace as Perfetto's traced_perf and traced_probes write it, built from their schema and source.

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

pub fn number(field: u64, value: u64) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

pub fn bytes(field: u64, content: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), varint(content.as_ref().len() as u64), content.as_ref().to_vec()]
        .concat()
}

/// Encodes a message from its varint fields and its other fields, which are encoded already.
fn message(field: u64, numbers: &[(u64, u64)], others: &[Vec<u8>]) -> Vec<u8> {
    bytes(
        field,
        [numbers.iter().flat_map(|it| number(it.0, it.1)).collect(), others.concat()].concat(),
    )
}

const SECOND: u64 = 1_000_000_000;

/// The frames of each stack, root first, by their mapping, `rel_pc` and name.
const STACKS: [&[(u64, u64, &str)]; 3] = [
    &[
        (1, 0x4010, "__libc_init"),
        (3, 0x1f00, "org.example.Cart.add"),
        (2, 0x20_0010, "nterp_helper"),
        (4, 0x200_0040, "org.example.Cart.total"),
        (2, 0x21_0000, "art_quick_generic_jni_trampoline"),
        (5, 0x1100, "_ZN4shop5priceEi"),
        (6, 0, "el0t_64_sync"),
        (6, 0, "do_sys_openat2"),
    ],
    &[(7, 0, "ERROR MEMORY_INVALID"), (1, 0x4200, "qsort"), (5, 0x1234, "")],
    &[(1, 0x4010, "__libc_init"), (1, 0x4300, "stranger")],
];

/// Path, start, the offsets of the ELF file and of the mapping in the file, and build id.
const MAPPINGS: [(&str, u64, u64, u64, &str); 7] = [
    (
        "apex/com.android.runtime/lib64/bionic/libc.so",
        0x70_0000_0000,
        0,
        0x4000,
        "libc's build id!",
    ),
    ("apex/com.android.art/lib64/libart.so", 0x71_0000_0000, 0, 0x20_0000, "libart's build id...."),
    ("data/app/~~a==/org.example.app-b==/base.apk", 0x72_0000_0000, 0x8000, 0x8000, ""),
    ("memfd:jit-cache (deleted)", 0x5000_0000, 0, 0x200_0000, ""),
    (
        "data/app/~~a==/org.example.app-b==/base.apk!libshop.so",
        0x73_0000_0000,
        0x10_0000,
        0x10_1000,
        "libshop's build id..",
    ),
    ("kernel", 0, 0, 0, ""),
    ("", 0, 0, 0, ""),
];

fn interned() -> Vec<u8> {
    let string = |field: u64, iid: u64, text: &str| message(field, &[(1, iid)], &[bytes(2, text)]);
    let mut entries: Vec<_> = [5, 16, 17].map(|field| string(field, 0, "")).into();
    for (iid, (path, start, start_offset, exact_offset, build_id)) in (1..).zip(MAPPINGS) {
        let parts: Vec<_> = (10 * iid..).zip(path.split('/').filter(|it| !it.is_empty())).collect();
        entries.extend(
            parts.iter().map(|it| string(17, it.0, it.1)).chain([string(16, iid, build_id)]),
        );
        let end = if start == 0 { 0 } else { start + 0x10_0000 };
        let numbers = [
            (1, iid),
            (2, iid),
            (3, start_offset),
            (4, start),
            (5, end),
            (6, 0),
            (8, exact_offset),
        ];
        entries.push(message(
            19,
            &numbers,
            &parts.iter().map(|it| number(7, it.0)).collect::<Vec<_>>(),
        ));
    }
    for (stack, frames) in (1..).zip(STACKS) {
        for (iid, &(mapping, rel_pc, name)) in (100 * stack..).zip(frames) {
            entries.extend([
                string(5, iid, name),
                message(6, &[(1, iid), (2, iid), (3, mapping), (4, rel_pc)], &[]),
            ]);
        }
        entries.push(message(
            7,
            &[(1, stack)],
            &(100 * stack..).take(frames.len()).map(|it| number(2, it)).collect::<Vec<_>>(),
        ));
    }
    message(12, &[], &entries)
}

/// 20 samples of each stack at 500 Hz: the first two in `package` and its child, which is renamed only
/// afterwards, and the third in another app. The raw clock drifts between the two snapshots.
pub fn traced_perf_trace(package: &str, uid: u64) -> Vec<u8> {
    let snapshot = |boottime: u64, raw: u64| {
        let clocks = [
            (6, boottime),
            (3, boottime - 40 * SECOND),
            (5, raw),
            (1, boottime + 1_700_000_000 * SECOND),
        ];
        message(
            1,
            &[(10, 1)],
            &[message(6, &[], &clocks.map(|(id, time)| message(1, &[(1, id), (2, time)], &[])))],
        )
    };
    let process = |pid: u64, uid: u64, name: &str| {
        message(1, &[(1, pid), (2, 1), (5, uid)], &[bytes(3, name)])
    };
    let tree = |entries: &[Vec<u8>]| {
        message(1, &[(8, 100 * SECOND), (10, 2)], &[message(2, &[], entries)])
    };
    let defaults =
        message(59, &[(58, 5)], &[message(12, &[], &[message(1, &[(2, 500), (4, 1)], &[])])]);
    let sample = |index: u64, numbers: &[(u64, u64)], others: Vec<u8>| {
        message(
            1,
            &[(8, 59 * SECOND + index * 20_000_000), (10, 3), (13, 2)],
            &[others, message(66, numbers, &[])],
        )
    };
    let mut packets = vec![
        snapshot(100 * SECOND, 59 * SECOND),
        snapshot(100 * SECOND + 500_300_000, 59 * SECOND + 500_000_000),
        tree(&[
            process(700, uid, package),
            process(800, uid, "zygote64"),
            process(900, 10_999, "org.example.stranger"),
        ]),
        tree(&[message(2, &[(1, 701), (3, 700)], &[bytes(2, "RenderThread")])]),
        message(1, &[(8, 100 * SECOND), (58, 6), (10, 3), (13, 1)], &[defaults]),
    ];
    for index in 0..60 {
        let (pid, tid, error) = [(700, 701, 0), (800, 800, 2), (900, 900, 0)][index as usize % 3];
        let numbers = [
            (1, index % 2),
            (2, pid),
            (3, tid),
            (4, index % 3 + 1),
            (5, 2),
            (6, index * 77_000_000),
            (16, error),
        ];
        packets.push(sample(
            index,
            &numbers[..6 + usize::from(error > 0)],
            if index == 0 { interned() } else { Vec::new() },
        ));
    }
    packets.extend([
        sample(60, &[(1, 0), (17, 5)], Vec::new()),
        sample(61, &[(1, 0), (2, 700), (3, 700), (18, 3)], Vec::new()),
    ]);
    packets.push(tree(&[process(800, uid, &format!("{package}:child"))]));
    packets.concat()
}
