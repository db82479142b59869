//! The protobuf messages in simpleperf's FILE2 feature section, which lists each DSO with the
//! symbols that were sampled in it.

use super::lines::FrameLines;

// Values of `FileFeature::kind`: simpleperf's `DsoType`.
pub const KIND_KERNEL: u32 = 0;
pub const KIND_MODULE: u32 = 1;
pub const KIND_ELF: u32 = 2;
pub const KIND_DEX: u32 = 3;

/// simpleperf's `FileFeature` message.
#[derive(Clone, PartialEq, prost::Message)]
pub struct FileFeature {
    #[prost(string, required, tag = 1)]
    pub path: String,
    #[prost(uint32, required, tag = 2)]
    pub kind: u32,
    #[prost(uint64, required, tag = 3)]
    pub min_vaddr: u64,
    #[prost(message, repeated, tag = 4)]
    pub symbols: Vec<Symbol>,
    #[prost(message, optional, tag = 5)]
    pub dex_file: Option<DexFile>,
    #[prost(message, optional, tag = 6)]
    pub elf_file: Option<ElfFile>,
    #[prost(message, optional, tag = 7)]
    pub kernel_module: Option<KernelModule>,
    /// ringtap's own additions to the message.
    #[prost(message, repeated, tag = 1000)]
    pub lines: Vec<FrameLines>,
    #[prost(bytes = "vec", optional, tag = 1001)]
    pub go_build_id: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Symbol {
    #[prost(uint64, required, tag = 1)]
    pub vaddr: u64,
    #[prost(uint32, required, tag = 2)]
    pub len: u32,
    #[prost(string, required, tag = 3)]
    pub name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct DexFile {
    #[prost(uint64, repeated, tag = 1)]
    pub dex_file_offset: Vec<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct ElfFile {
    #[prost(uint64, required, tag = 1)]
    pub file_offset_of_min_vaddr: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct KernelModule {
    #[prost(uint64, required, tag = 1)]
    pub memory_offset_of_min_vaddr: u64,
}
