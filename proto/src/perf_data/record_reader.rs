//! Splits the data section of a perf or simpleperf file into records, and unpacks compressed ones.

use std::collections::VecDeque;
use std::io::{self, Read, Seek, SeekFrom, Take};

use bytes::Bytes;

use super::zstd::Decompressor;
use crate::ReadError;
use crate::record::{Cursor, RECORD_HEADER_SIZE};

/// The record types that perf (`PERF_RECORD_*`) and simpleperf add to the kernel's.
pub mod user_kind {
    /// `PERF_RECORD_USER_TYPE_START`: all lower types are the kernel's.
    pub const START: u32 = 64;
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_TRACING_DATA: u32 = 66;
    pub const HEADER_BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE_INFO: u32 = 70;
    pub const AUXTRACE: u32 = 71;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
    /// Types above this are simpleperf's. They keep the upper 16 bits of their size in `misc`.
    pub const SIMPLEPERF_START: u32 = 32768;
    pub const KERNEL_SYMBOLS: u32 = 32769;
    pub const SPLIT: u32 = 32772;
    pub const SPLIT_END: u32 = 32773;
    pub const EVENT_IDS: u32 = 32774;
    pub const UNWINDING_RESULT: u32 = 32776;
}

/// How many bytes are read at once. Records are slices of these chunks, so they need no copying.
const CHUNK_SIZE: usize = 256 << 10;
/// The limit for one record, in bytes. The largest real ones hold the kernel's symbols, or the
/// formats of all tracepoints.
pub const MAX_RECORD_SIZE: usize = 256 << 20;
/// An encoded FINISHED_ROUND record.
const ROUND: [u8; RECORD_HEADER_SIZE] = [user_kind::FINISHED_ROUND as u8, 0, 0, 0, 0, 0, 8, 0];

/// One undecoded record, with its header.
#[derive(Default)]
pub struct RawRecord {
    pub bytes: Bytes,
    /// Its offset in the file. For a record that was compressed, the offset of the latest
    /// compressed record.
    pub offset: u64,
}

impl RawRecord {
    pub fn kind(&self) -> u32 {
        Cursor(&self.bytes).u32().unwrap_or(0)
    }

    pub fn flags(&self) -> u16 {
        Cursor(self.bytes.get(4..).unwrap_or_default()).u16().unwrap_or(0)
    }

    pub fn payload(&self) -> Cursor<'_> {
        Cursor(self.bytes.get(RECORD_HEADER_SIZE..).unwrap_or_default())
    }

    pub fn damaged(&self) -> ReadError {
        ReadError::Damaged { offset: self.offset, cause: "a record cannot be decoded" }
    }
}

/// The position of the data section in the file, in bytes.
#[derive(Clone, Copy)]
pub struct DataSection {
    pub offset: u64,
    /// `None` if the records run to the end of the file.
    pub size: Option<u64>,
}

/// Yields the records of a data section in file order.
pub struct RecordReader<R> {
    input: Take<R>,
    data_section: DataSection,
    unread: Bytes,
    /// The file offset of the start of `unread`.
    offset: u64,
    /// The chunks read so far, oldest first. One is reused when no record points into it any more.
    chunks: VecDeque<Bytes>,
    compressed: Option<Box<Compressed>>,
    /// Whether the file ended too early. It is final only once [`Self::next`] has returned `None`.
    pub is_truncated: bool,
}

/// The records inside the zstd stream of COMPRESSED records.
#[derive(Default)]
struct Compressed {
    decompressor: Decompressor,
    unread: Bytes,
    /// Decompressed bytes that follow `unread`. They are appended to it once they complete a
    /// record.
    arriving: Vec<u8>,
    offset: u64,
    /// The positions in the decompressed stream at which rounds end. The decompressor's output lags
    /// behind the file, so each FINISHED_ROUND is held back until its position is reached.
    rounds: VecDeque<u64>,
    has_ended: bool,
}

/// The size of the record at the start of `bytes`. If there are too few bytes to tell, it is the
/// number of bytes that are needed to tell.
fn needed_size(bytes: &[u8]) -> Result<usize, &'static str> {
    let mut fields = Cursor(bytes);
    let (Some(kind), Some(flags), Some(size)) = (fields.u32(), fields.u16(), fields.u16()) else {
        return Ok(RECORD_HEADER_SIZE);
    };
    let size = match kind {
        // perf's size leaves out the data that follows the record. Old simpleperf's includes it.
        user_kind::HEADER_TRACING_DATA if size <= 16 => {
            fields.u32().map_or(12, |following| u64::from(size) + u64::from(following))
        }
        user_kind::AUXTRACE => {
            fields.u64().map_or(16, |following| following.saturating_add(size.into()))
        }
        _ if kind > user_kind::SIMPLEPERF_START => u64::from(flags) << 16 | u64::from(size),
        _ => size.into(),
    };
    let sound = RECORD_HEADER_SIZE as u64..=MAX_RECORD_SIZE as u64;
    if sound.contains(&size) { Ok(size as usize) } else { Err("a record has an impossible size") }
}

impl Compressed {
    /// The next record, or `None` if more compressed data is needed first.
    fn next(&mut self) -> Result<Option<Bytes>, &'static str> {
        loop {
            let waiting = self.unread.len() + self.arriving.len();
            let position = self.decompressor.decompressed_size - waiting as u64;
            if self.rounds.pop_front_if(|end| *end <= position).is_some() {
                return Ok(Some(Bytes::from_static(&ROUND)));
            }
            let size = needed_size(&self.unread)?;
            if size <= self.unread.len() {
                return Ok(Some(self.unread.split_to(size)));
            } else if size <= waiting {
                self.unread = [&self.unread[..], &self.arriving].concat().into();
                self.arriving.clear();
            } else {
                let Some(bytes) = self.decompressor.decompress()? else { return Ok(None) };
                self.arriving.extend(bytes);
            }
        }
    }
}

impl<R: Read + Seek> RecordReader<R> {
    pub fn new(input: R, data_section: DataSection) -> io::Result<Self> {
        let mut reader = Self {
            input: input.take(0),
            data_section,
            unread: Default::default(),
            offset: Default::default(),
            chunks: Default::default(),
            compressed: Default::default(),
            is_truncated: Default::default(),
        };
        reader.rewind().map(|()| reader)
    }

    /// Goes back to the first record.
    pub fn rewind(&mut self) -> io::Result<()> {
        (self.unread, self.offset, self.compressed) =
            (Bytes::new(), self.data_section.offset, None);
        self.input.set_limit(self.data_section.size.unwrap_or(u64::MAX));
        let end = self.input.get_mut().seek(SeekFrom::End(0))?;
        self.input.get_mut().seek(SeekFrom::Start(self.offset.min(end))).map(drop)
    }

    /// The next record, or `None` at the end.
    pub fn next(&mut self) -> Result<Option<RawRecord>, ReadError> {
        loop {
            if let Some(compressed) = &mut self.compressed {
                let offset = compressed.offset;
                match compressed.next().map_err(|cause| ReadError::Damaged { offset, cause })? {
                    Some(bytes) => return Ok(Some(RawRecord { bytes, offset })),
                    None if compressed.has_ended => {
                        self.is_truncated |=
                            !compressed.unread.is_empty() || !compressed.arriving.is_empty();
                        return Ok(None);
                    }
                    None => {}
                }
            }
            let Some(record) = self.next_in_file()? else {
                let Some(compressed) = &mut self.compressed else { return Ok(None) };
                self.is_truncated |= compressed.decompressor.end();
                compressed.has_ended = true;
                continue;
            };
            let mut payload = record.payload();
            let compressed_bytes = match (record.kind(), &mut self.compressed) {
                (user_kind::COMPRESSED, _) => Some(payload.0),
                (user_kind::COMPRESSED2, _) => payload.u64().and_then(|it| payload.bytes(it)),
                (user_kind::FINISHED_ROUND, Some(compressed)) => {
                    let end = compressed.decompressor.position();
                    let is_new = |end: &u64| compressed.rounds.back() != Some(end);
                    compressed.rounds.extend(end.filter(is_new));
                    continue;
                }
                _ => return Ok(Some(record)),
            };
            let compressed = self.compressed.get_or_insert_default();
            compressed.decompressor.push(compressed_bytes.ok_or_else(|| record.damaged())?);
            compressed.offset = record.offset;
        }
    }

    fn next_in_file(&mut self) -> Result<Option<RawRecord>, ReadError> {
        let offset = self.offset;
        loop {
            let size =
                needed_size(&self.unread).map_err(|cause| ReadError::Damaged { offset, cause })?;
            if size <= self.unread.len() {
                self.offset += size as u64;
                return Ok(Some(RawRecord { bytes: self.unread.split_to(size), offset }));
            }
            // Nothing is allocated on the word of a record's size field. The chunk doubles until
            // the record fits.
            let more = CHUNK_SIZE.max(2 * self.unread.len()) - self.unread.len();
            let spare = self.chunks.pop_front_if(|it| it.is_unique());
            let mut chunk = spare.map(Vec::from).unwrap_or_default();
            chunk.clear();
            chunk.reserve_exact(self.unread.len() + more);
            chunk.extend_from_slice(&self.unread);
            if self.input.by_ref().take(more as u64).read_to_end(&mut chunk)? == 0 {
                let lacks_some = self.data_section.size.is_some() && self.input.limit() > 0;
                self.is_truncated |= lacks_some || !self.unread.is_empty();
                return Ok(None);
            }
            self.unread = chunk.into();
            self.chunks.push_back(self.unread.clone());
        }
    }
}
