//! A small ELF file with one segment and an `.eh_frame`.

use ringtap_proto::Arch;

use super::words;

pub const FILE_SIZE: u64 = 0x1000;
/// Where `.eh_frame_hdr` starts. `.eh_frame` follows it.
pub const TABLES: usize = 0x200;

/// What a frame description entry says: the function's first address, its size, and its call frame
/// instructions. Their code alignment factor is 1, and their data alignment factor -8.
pub type Entry = (u32, u32, Vec<u8>);

/// Writes the headers and the tables over the `code`, and gives the file and where its tables end.
/// Each entry starts with the rules that hold at a function's first instruction.
pub fn with_entries(arch: Arch, mut code: Vec<u8>, entries: &[Entry]) -> (Vec<u8>, usize) {
    code.resize(FILE_SIZE as usize, 0);
    // The return address's column, one byte to say that addresses have 32 bits, and the rules.
    let (machine, cie_end) = match arch {
        Arch::X86_64 => (62, [16, 1, 0x03, 0x0c, 7, 8, 0x90, 1]),
        Arch::Arm64 => (183, [30, 1, 0x03, 0x0c, 31, 0, 0, 0]),
    };
    let header =
        [0x0001_0102_464c_457f, 0, 3 | machine << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 2];
    let (tables, index_size) = (TABLES as u64, 12 + 8 * entries.len() as u64);
    let load = [1 | 5 << 32, 0, 0, 0, FILE_SIZE, FILE_SIZE, 0x1000];
    let index = [0x6474_e550, tables, tables, tables, index_size, index_size, 4];
    code[..176].copy_from_slice(&words(&[&header[..], &load, &index].concat()));

    let eh_frame_start = (tables + index_size) as u32;
    let mut eh_frame =
        [&[18, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78][..], &cie_end].concat();
    let mut index = vec![0x0303_0301, eh_frame_start, entries.len() as u32];
    for (start, size, instructions) in entries {
        let offset = eh_frame.len() as u32;
        index.extend([*start, eh_frame_start + offset]);
        let fields = [13 + instructions.len() as u32, offset + 4, *start, *size];
        eh_frame.extend(fields.into_iter().flat_map(u32::to_le_bytes).chain([0]));
        eh_frame.extend(instructions);
    }
    let tables: Vec<_> = index.into_iter().flat_map(u32::to_le_bytes).chain(eh_frame).collect();
    code[TABLES..][..tables.len()].copy_from_slice(&tables);
    (code, TABLES + tables.len())
}

/// Where the function with this index starts in a file of [`with_functions`].
pub const fn function(index: u64) -> u64 {
    0x800 + 0x100 * index
}

/// A file with a function of 256 bytes for each list of call frame instructions. All of its code is
/// indirect calls, so that any aligned address can be a return address.
pub fn with_functions(arch: Arch, functions: &[&[u8]]) -> Vec<u8> {
    let entries =
        (0..).zip(functions).map(|(index, it)| (function(index) as u32, 0x100, it.to_vec()));
    let calls = match arch {
        Arch::X86_64 => [0xff, 0xd0, 0xff, 0xd0],
        Arch::Arm64 => 0xd63f_0000u32.to_le_bytes(),
    };
    with_entries(arch, calls.repeat(FILE_SIZE as usize / 4), &entries.collect::<Vec<_>>()).0
}
