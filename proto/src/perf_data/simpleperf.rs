//! What simpleperf adds to perf.data: symbols, embedded files, and the results of its unwinding.

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;

use super::features::{Features, counted};
use super::file_feature::{self, ElfFile, FileFeature, KernelModule, Symbol};
use crate::record::{Cursor, Layout, UserState, field, source};
use crate::{EventType, Function, Header, ImageKind};

// Feature numbers: simpleperf's `FEAT_*`.
const FILE: u8 = 128;
const DEBUG_UNWIND: u8 = 130;
const DEBUG_UNWIND_FILE: u8 = 131;

/// What a perf.data file says about one DSO. simpleperf lists its symbols; perf gives only its
/// build id.
#[derive(Default)]
pub struct Listing {
    /// The kind of image, or `None` if the file has no symbol list for it.
    pub kind: Option<ImageKind>,
    /// The build id. Empty if it is not known.
    pub build_id: Vec<u8>,
    /// The sampled functions, sorted by address. Their names are not yet demangled.
    pub functions: Vec<Function>,
    /// The content of the DSO, if simpleperf embedded it for unwinding later.
    pub content: Option<Bytes>,
    /// The lowest executable address in the image: simpleperf's `min_vaddr`.
    first_address: u64,
    /// The file offset of that address. Old versions give none, and assume that each mapping starts
    /// there.
    first_offset: Option<u64>,
}

impl Listing {
    /// The image's virtual address for the start of a mapping at `file_offset`. See
    /// [`Mapping::image_start`](crate::Mapping::image_start).
    pub fn image_start(&self, file_offset: u64) -> u64 {
        match self.kind {
            None | Some(ImageKind::Dex) => file_offset,
            _ => {
                let skipped = file_offset.wrapping_sub(self.first_offset.unwrap_or(file_offset));
                self.first_address.wrapping_add(skipped)
            }
        }
    }

    fn add(&mut self, file: FileFeature) {
        self.kind = Some(match file.kind {
            file_feature::KIND_KERNEL | file_feature::KIND_MODULE => ImageKind::Kernel,
            file_feature::KIND_DEX => ImageKind::Dex,
            file_feature::KIND_ELF => ImageKind::Elf,
            _ => ImageKind::Generated,
        });
        let in_module = file.kernel_module.map(|it| it.memory_offset_of_min_vaddr);
        let offset = file.elf_file.map(|it| it.file_offset_of_min_vaddr).or(in_module);
        (self.first_address, self.first_offset) =
            (file.min_vaddr, offset.filter(|&it| it != u64::MAX));
        let functions = file.symbols.into_iter();
        self.functions.extend(functions.map(|it| Function {
            name: it.name,
            start: it.vaddr,
            size: it.len.into(),
        }));
        self.functions.sort_by_key(|function| function.start);
    }
}

/// Decodes an UNWINDING_RESULT record into whether unwinding failed, and the registers and stack if
/// they were kept.
///
/// The payload is: two times, the error code, three addresses, the registers' ABI and mask, the
/// registers, and the stack.
pub fn unwinding_result(mut payload: Cursor<'_>) -> Option<(bool, Option<UserState<'_>>)> {
    let has_failed = payload.words(6)?.get(2)? != 0;
    let mut state = || {
        let (abi, register_mask) = (payload.u64().filter(|&abi| abi != 0)?, payload.u64()?);
        let registers = payload.words(register_mask.count_ones().into())?;
        let copy = Layout { fields: field::STACK_USER, ..Layout::default() };
        let user =
            UserState { is_32_bit: abi == 1, register_mask, registers, ..UserState::default() };
        copy.with_stack(Some(user), &mut payload)?
    };
    Some((has_failed, state()))
}

/// Sets the header's start time and event names from the META_INFO section.
pub fn describe(features: &Features, header: &mut Header) {
    let meta: HashMap<_, _> = features.meta_info().collect();
    let value = |key: &str| meta.get(key).map_or("", String::as_str);
    header.start.realtime =
        value("timestamp").parse::<u64>().unwrap_or(0).saturating_mul(1_000_000_000);
    for event in &mut header.events {
        let numbers = format!(",{},{}", event.source, event.config);
        let listed = value("event_type_info").lines().find_map(|it| it.strip_suffix(&numbers));
        event.name = listed.unwrap_or(&event.name).to_owned();
        let is_off_cpu = event.source == source::TRACEPOINT && event.name == EventType::OFF_CPU;
        match (event.user, event.kernel) {
            _ if is_off_cpu && value("trace_offcpu") == "true" => *event = EventType::off_cpu(),
            (true, false) => event.name.push_str(":u"),
            (false, true) => event.name.push_str(":k"),
            _ => {}
        }
    }
}

#[derive(Clone, PartialEq, Message)]
struct StoredFiles {
    #[prost(message, repeated, tag = 1)]
    files: Vec<StoredFile>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredFile {
    #[prost(string, tag = 1)]
    path: String,
    #[prost(uint64, tag = 2)]
    size: u64,
}

/// Gathers what the feature sections say about each DSO, by path.
pub fn listings(features: &Features) -> HashMap<String, Listing> {
    let mut listings = HashMap::<String, Listing>::default();
    for (path, build_id) in features.build_ids() {
        listings.entry(path).or_default().build_id = build_id;
    }
    let mut entries = features.cursor(FILE);
    let old_files = std::iter::from_fn(|| old_file(Cursor(counted(&mut entries)?)));
    for file in old_files.chain(features.files()) {
        listings.entry(file.path.clone()).or_default().add(file);
    }
    let mut contents = features.cursor(DEBUG_UNWIND_FILE);
    for file in StoredFiles::decode(features.cursor(DEBUG_UNWIND).0).unwrap_or_default().files {
        listings.entry(file.path).or_default().content =
            contents.bytes(file.size).map(Bytes::copy_from_slice);
    }
    listings
}

/// Decodes an entry of the FILE section, which preceded FILE2. Older versions lack its last field.
fn old_file(mut fields: Cursor<'_>) -> Option<FileFeature> {
    let (path, kind, min_vaddr) = (fields.text()?, fields.u32()?, fields.u64()?);
    let symbols = (0..fields.u32()?)
        .map(|_| Some(Symbol { vaddr: fields.u64()?, len: fields.u32()?, name: fields.text()? }));
    let mut file = FileFeature {
        path,
        kind,
        min_vaddr,
        symbols: symbols.collect::<Option<_>>()?,
        ..FileFeature::default()
    };
    match (kind, fields.u64()) {
        (file_feature::KIND_ELF, Some(offset)) => {
            file.elf_file = Some(ElfFile { file_offset_of_min_vaddr: offset })
        }
        (file_feature::KIND_MODULE, Some(offset)) => {
            file.kernel_module = Some(KernelModule { memory_offset_of_min_vaddr: offset })
        }
        _ => {}
    }
    Some(file)
}
