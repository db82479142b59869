//! The bytes of one function, for a disassembler.

use std::ops::Range;

use ringtap_proto::{Arch, Mapping};

use super::symbol_file::SymbolFile;

/// Of a longer function, only this many bytes are read.
const MAX_SIZE: u64 = 1 << 20;

/// The machine code of one function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MachineCode {
    /// `None` for 32-bit code, and for other machines.
    pub arch: Option<Arch>,
    /// The address of the first byte in its ELF file, as objdump gives it.
    pub start: u64,
    /// What to add to a [`Mapping::image_address`] to get such an address.
    pub bias: u64,
    /// Up to 1 MiB of it.
    pub bytes: Vec<u8>,
}

impl MachineCode {
    /// `address` is the process's. `symbol` has the function's image addresses, if it has a symbol.
    pub(super) fn read(
        file: &SymbolFile,
        mapping: &Mapping,
        address: u64,
        symbol: Option<Range<u64>>,
    ) -> Option<Self> {
        let (elf, layout) = file.elf()?;
        let bias = layout.bias(elf, mapping);
        let Range { start, end } = match symbol {
            Some(range) => range.start.wrapping_add(bias)..range.end.wrapping_add(bias),
            None => file.fde_range(mapping.image_address(address).wrapping_add(bias))?,
        };
        let size = end.saturating_sub(start).min(MAX_SIZE) as usize;
        let bytes = elf.bytes_at(start)?.iter().take(size).copied().collect();
        Some(Self { arch: elf.arch, start, bias, bytes })
    }
}
