//! simpleperf's perf.data: the kernel's records as they came, with records and features of its own.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Take};

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;

use super::features::{Features, counted};
use super::names::{self, ElfFile, FileFeature, KernelModule, Symbol};
use super::outline::{Outline, read_at};
use crate::record::{Cursor, Layout, RECORD_HEADER_SIZE, Record, UserState, Words, field, source};
use crate::{EventType, Function, Header, ImageKind, ReadError};

const FILE: u8 = 128;
const DEBUG_UNWIND: u8 = 130;
const DEBUG_UNWIND_FILE: u8 = 131;

const COMPRESSED: u32 = 81;
/// Records above this are simpleperf's own, and keep the upper half of their size in the flags.
const OWN_RECORDS: u32 = 32768;
const KERNEL_SYMBOLS: u32 = 32769;
const SPLIT: u32 = 32772;
const SPLIT_END: u32 = 32773;
const EVENT_IDS: u32 = 32774;
const UNWINDING_RESULT: u32 = 32776;

/// What the file says about one image.
#[derive(Default)]
pub struct Listing {
    /// `None` if no function was looked up in it.
    pub kind: Option<ImageKind>,
    /// Empty if it is not known.
    pub build_id: Vec<u8>,
    /// The functions that were sampled, in order, and not yet demangled.
    pub functions: Vec<Function>,
    /// The image itself, if it was stored for unwinding.
    pub content: Option<Bytes>,
    first_address: u64,
    /// Where that is in the file. Old versions take it to be where each mapping starts.
    first_offset: Option<u64>,
}

impl Listing {
    /// What the image calls the start of a mapping from `file_offset`.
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
            names::KIND_KERNEL | names::KIND_MODULE => ImageKind::Kernel,
            names::KIND_DEX => ImageKind::Dex,
            names::KIND_ELF => ImageKind::Elf,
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

/// What a file holds at one place.
pub enum Entry<'a> {
    /// One of the kernel's records, and its event's index in the header.
    Record(Record<'a>, usize),
    /// The text of `/proc/kallsyms`.
    KernelSymbols(&'a [u8]),
    /// Whether simpleperf failed to unwind the next sample, and that one's state if it was kept.
    Unwinding(bool, Option<UserState<'a>>),
    /// Nothing of use to a profile.
    Other,
}

/// Reads a file that simpleperf wrote. Making stacks of it is the unwinder's job.
pub struct SimpleperfFile<R> {
    /// Its clocks are not set, except for the time of day.
    pub header: Header,
    /// By the name in MMAP records.
    pub listings: HashMap<String, Listing>,
    /// Whether the file is known to stop in the middle of something.
    pub is_truncated: bool,
    records: Take<R>,
    /// Where the records start, and their size.
    extent: (u64, u64),
    layout: Layout,
    events_by_id: HashMap<u64, usize>,
    record: Vec<u8>,
}

impl<R: BufRead + Seek> SimpleperfFile<R> {
    /// Reads all but the records.
    pub fn open(mut input: R) -> Result<Self, ReadError> {
        let outline = Outline::read(&mut input)?;
        let mut events_by_id = HashMap::default();
        let mut room = outline.file.data_offset;
        for (index, attribute) in outline.attributes.iter().enumerate() {
            let ids = read_at(&mut input, attribute.ids.0, attribute.ids.1.min(room))?;
            room -= ids.len() as u64;
            events_by_id.extend(Words(ids.as_chunks().0).iter().map(|id| (id, index)));
        }
        let mut file = Self {
            header: header(&outline),
            listings: listings(&outline.features),
            is_truncated: outline.is_truncated,
            records: input.take(0),
            extent: (outline.file.data_offset, outline.file.data_size),
            layout: outline.attributes[0].layout,
            events_by_id,
            record: Vec::new(),
        };
        file.rewind()?;
        Ok(file)
    }

    /// Goes back to the first record.
    pub fn rewind(&mut self) -> io::Result<()> {
        self.records.set_limit(self.extent.1);
        self.records.get_mut().seek(SeekFrom::Start(self.extent.0)).map(drop)
    }

    /// Appends the next record's payload to `self.record`, and gives its header.
    fn read_piece(&mut self) -> io::Result<[u8; RECORD_HEADER_SIZE]> {
        let mut header = [0; RECORD_HEADER_SIZE];
        self.records.read_exact(&mut header)?;
        let upper = if kind(&header) > OWN_RECORDS { [header[4], header[5]] } else { [0; 2] };
        let size = u32::from_le_bytes([header[6], header[7], upper[0], upper[1]]);
        let size = u64::from(size).saturating_sub(RECORD_HEADER_SIZE as u64);
        if (self.records.by_ref().take(size).read_to_end(&mut self.record)? as u64) < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(header)
    }

    /// A record that is too large for perf's tools comes in pieces, header and all.
    fn read_record(&mut self) -> io::Result<()> {
        self.record.clear();
        self.record.resize(RECORD_HEADER_SIZE, 0);
        let header = self.read_piece()?;
        if kind(&header) == SPLIT {
            while kind(&self.read_piece()?) != SPLIT_END {}
            self.record.drain(..RECORD_HEADER_SIZE);
        } else {
            self.record[..RECORD_HEADER_SIZE].copy_from_slice(&header);
        }
        Ok(())
    }

    /// The next entry, or `None` at the end.
    pub fn read(&mut self) -> Result<Option<Entry<'_>>, ReadError> {
        let offset = self.extent.0.saturating_add(self.extent.1 - self.records.limit());
        if self.records.limit() == 0 {
            return Ok(None);
        }
        match self.read_record() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.is_truncated = true;
                return Ok(None);
            }
            other => other?,
        }
        let mut payload = Cursor(self.record.get(RECORD_HEADER_SIZE..).unwrap_or_default());
        let entry = match kind(&self.record) {
            COMPRESSED => return Err(ReadError::Compressed),
            KERNEL_SYMBOLS => counted(&mut payload).map(Entry::KernelSymbols),
            UNWINDING_RESULT => unwinding(payload),
            EVENT_IDS => {
                let _count = payload.u64();
                let pairs = std::iter::from_fn(|| Some((payload.u64()? as usize, payload.u64()?)));
                let known = pairs.filter(|pair| pair.0 < self.header.events.len());
                self.events_by_id.extend(known.map(|(index, id)| (id, index)));
                Some(Entry::Other)
            }
            64.. => Some(Entry::Other), // these do not come from the kernel
            _ => self.layout.decode(&self.record).ok().map(|record| {
                let event = self.events_by_id.get(&record.id).copied().unwrap_or(0);
                Entry::Record(record, event)
            }),
        };
        entry.map(Some).ok_or(ReadError::Damaged { offset, cause: "a record cannot be decoded" })
    }
}

fn kind(record: &[u8]) -> u32 {
    Cursor(record).u32().unwrap_or(0)
}

/// After two times come the error, three addresses, the registers' ABI and mask, and the state.
fn unwinding(mut payload: Cursor<'_>) -> Option<Entry<'_>> {
    let has_failed = payload.words(6)?.get(2)? != 0;
    let mut state = || {
        let (abi, register_mask) = (payload.u64().filter(|&abi| abi != 0)?, payload.u64()?);
        let registers = payload.words(register_mask.count_ones().into())?;
        let copy = Layout { fields: field::STACK_USER, ..Layout::default() };
        let user =
            UserState { is_32_bit: abi == 1, register_mask, registers, ..UserState::default() };
        copy.with_stack(Some(user), &mut payload)?
    };
    Some(Entry::Unwinding(has_failed, state()))
}

fn header(outline: &Outline) -> Header {
    let mut header = Header { is_imported: true, ..outline.header() };
    let meta: HashMap<_, _> = outline.features.meta_info().collect();
    let value = |key: &str| meta.get(key).map_or("", String::as_str);
    header.start.realtime =
        value("timestamp").parse::<u64>().unwrap_or(0).saturating_mul(1_000_000_000);
    for event in &mut header.events {
        let numbers = format!(",{},{}", event.source, event.config);
        let listed = value("event_type_info").lines().find_map(|it| it.strip_suffix(&numbers));
        event.name = listed.unwrap_or(&event.name).to_owned();
        let is_off_cpu =
            event.source == source::TRACEPOINT && event.name == EventType::off_cpu().name;
        match (event.user, event.kernel) {
            _ if is_off_cpu && value("trace_offcpu") == "true" => *event = EventType::off_cpu(),
            (true, false) => event.name.push_str(":u"),
            (false, true) => event.name.push_str(":k"),
            _ => {}
        }
    }
    header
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

fn listings(features: &Features) -> HashMap<String, Listing> {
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

/// An entry of the feature that came before FILE2. Its last field was added over time.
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
        (names::KIND_ELF, Some(offset)) => {
            file.elf_file = Some(ElfFile { file_offset_of_min_vaddr: offset })
        }
        (names::KIND_MODULE, Some(offset)) => {
            file.kernel_module = Some(KernelModule { memory_offset_of_min_vaddr: offset })
        }
        _ => {}
    }
    Some(file)
}
