//! Reads everything in a perf.data file but its records: the header, the attributes and the feature
//! sections. It handles all dialects.

use std::io::{self, Read, Seek, SeekFrom};

use foldhash::HashMap;

use super::features::{self, Features};
use super::file_header::{Attribute, FileHeader, HEADER_SIZE, LAYOUT, MAGIC};
use super::record_reader::{DataSection, RecordReader, user_kind};
use crate::record::{Cursor, Words};
use crate::{Header, ReadError};

const BIG_ENDIAN_MAGIC: &[u8; 8] = b"2ELIFREP";
/// In pipe mode (`perf record -o -`), the header has only the magic and this size.
const PIPE_HEADER_SIZE: u64 = 16;
/// perf can record every tracepoint at once, and there are a few thousand.
const MAX_EVENTS: usize = 10_000;

/// The program that wrote a perf.data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// ringtap, whose stacks are already unwound and symbolized.
    Ringtap,
    /// Linux's `perf record`.
    Perf,
    /// Android's `simpleperf record`.
    Simpleperf,
}

impl Dialect {
    /// Detects the dialect from `start`, the first bytes of a file. `None` if it is not perf.data.
    pub fn of(start: &[u8]) -> Option<Self> {
        let Some(file) = FileHeader::decode(start) else {
            return [MAGIC, BIG_ENDIAN_MAGIC]
                .iter()
                .any(|it| start.starts_with(*it))
                .then_some(Self::Perf);
        };
        let has = |feature: u8| file.features.contains(&feature);
        let first = usize::try_from(file.attrs_offset).ok().and_then(|it| start.get(it..));
        let has_our_layout = first.and_then(Attribute::decode).is_none_or(|it| it.layout == LAYOUT);
        Some(match (has(features::EVENT_DESC), has(features::META_INFO)) {
            _ if file.features.is_empty() && has_our_layout => Self::Ringtap,
            (true, true) if has_our_layout => Self::Ringtap,
            (false, _) if !file.features.is_empty() => Self::Simpleperf,
            _ => Self::Perf,
        })
    }
}

/// The decoded sections of a file, and the position of its data section.
pub struct Sections {
    pub dialect: Dialect,
    pub data_section: DataSection,
    /// The events' attributes. There is at least one.
    pub attributes: Vec<Attribute>,
    /// The index in `attributes` for each event id.
    pub ids: HashMap<u64, usize>,
    pub features: Features,
    /// Whether the file ends before all of its feature sections.
    pub is_truncated: bool,
}

/// Reads `size` bytes at `offset`, or fewer if the file ends first.
fn read_at(input: &mut (impl Read + Seek), offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if offset < input.seek(SeekFrom::End(0))? {
        input.seek(SeekFrom::Start(offset))?;
        input.take(size).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

impl Sections {
    pub fn read(input: &mut (impl Read + Seek)) -> Result<Self, ReadError> {
        /// Enough bytes for the header and, in ringtap's files, the first attribute.
        const START_SIZE: u64 = 128 << 10;
        let start = read_at(input, 0, START_SIZE)?;
        let invalid = |text: &str| Err(ReadError::Invalid(text.to_owned()));
        let Some(dialect) = Dialect::of(&start) else {
            return invalid(
                "it does not start with PERFILE2, as perf.data does; check --input-format",
            );
        };
        if start.starts_with(BIG_ENDIAN_MAGIC) {
            return invalid(
                "a big-endian machine wrote it, and such files cannot be read; convert the output of `perf script`",
            );
        }
        let data_section = DataSection { offset: PIPE_HEADER_SIZE, size: None };
        let mut sections = Self {
            dialect,
            data_section,
            attributes: Default::default(),
            ids: Default::default(),
            features: Default::default(),
            is_truncated: false,
        };
        if Cursor(&start[MAGIC.len()..]).u64() == Some(PIPE_HEADER_SIZE) {
            sections.read_piped(input)?;
        } else if (start.len() as u64) < HEADER_SIZE {
            return Err(ReadError::TooShort);
        } else {
            let damaged =
                ReadError::Damaged { offset: 8, cause: "its header has impossible sizes" };
            sections.read_sections(input, &FileHeader::decode(&start).ok_or(damaged)?)?;
        }
        if sections.attributes.is_empty() { Err(ReadError::TooShort) } else { Ok(sections) }
    }

    pub fn header(&self) -> Header {
        let events = self.attributes.iter().map(|it| it.event.clone()).collect();
        let mut header = Header { events, clock: self.attributes[0].clock, ..Header::default() };
        self.features.describe(&mut header);
        header
    }

    fn add_event(&mut self, attribute: &[u8], ids: &[u8], offset: u64) -> Result<(), ReadError> {
        let index = self.attributes.len();
        if index == MAX_EVENTS {
            return Err(ReadError::Invalid(format!(
                "it has more than {MAX_EVENTS} events; record fewer"
            )));
        }
        let damaged = ReadError::Damaged { offset, cause: "an event's attributes are too short" };
        self.attributes.push(Attribute::decode(attribute).ok_or(damaged)?);
        self.ids.extend(Words(ids.as_chunks().0).iter().map(|id| (id, index)));
        Ok(())
    }

    /// In pipe mode, the attributes and features are records that come before all of the kernel's.
    fn read_piped(&mut self, input: &mut (impl Read + Seek)) -> Result<(), ReadError> {
        let mut records = RecordReader::new(input, self.data_section)?;
        while let Some(record) = records.next()?.filter(|it| it.kind() >= user_kind::START) {
            let mut payload = record.payload();
            match record.kind() {
                user_kind::HEADER_ATTR => {
                    let size = Cursor(payload.0.get(4..).unwrap_or_default()).u32().unwrap_or(0);
                    let attribute = payload.bytes(size.into()).unwrap_or_default();
                    self.add_event(attribute, payload.0, record.offset)?;
                }
                user_kind::HEADER_FEATURE => {
                    let number = payload.u64().and_then(|it| u8::try_from(it).ok());
                    self.features.0.extend(number.map(|it| (it, payload.0.to_vec())));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_sections(
        &mut self,
        input: &mut (impl Read + Seek),
        file: &FileHeader,
    ) -> Result<(), ReadError> {
        let table = read_at(input, file.attrs_offset, file.attrs_size)?;
        if (table.len() as u64) < file.attrs_size {
            return Err(ReadError::TooShort);
        }
        // Sections do not overlap, so the file's size limits how much is read for all of them
        // together.
        let mut room = input.seek(SeekFrom::End(0))?;
        let mut section = |place: &mut Cursor<'_>| -> io::Result<(Vec<u8>, bool)> {
            let (Some(offset), Some(size)) = (place.u64(), place.u64()) else {
                return Ok((Vec::new(), false));
            };
            let content = read_at(input, offset, size.min(room))?;
            room -= content.len() as u64;
            let is_whole = content.len() as u64 == size;
            Ok((content, is_whole))
        };
        for entry in table.chunks_exact(file.attr_entry_size as usize) {
            let (attribute, ids) = entry.split_at(entry.len() - 16);
            self.add_event(attribute, &section(&mut Cursor(ids))?.0, file.attrs_offset)?;
        }

        // A recorder fills in the data size and appends the features only when it finishes.
        let is_unfinished = match self.dialect {
            Dialect::Ringtap => file.features.is_empty(),
            Dialect::Perf => file.data_size == 0,
            Dialect::Simpleperf => false,
        };
        let size = (!is_unfinished).then_some(file.data_size);
        self.data_section = DataSection { offset: file.data_offset, size };
        if is_unfinished {
            self.is_truncated = self.dialect == Dialect::Perf;
            return Ok(());
        }
        let place =
            [file.data_offset.saturating_add(file.data_size), 16 * file.features.len() as u64];
        let table = section(&mut Cursor(place.map(u64::to_le_bytes).as_flattened()))?.0;
        let mut table = Cursor(&table);
        for &number in &file.features {
            let (content, is_whole) = section(&mut table)?;
            self.features.0.insert(number, content);
            if !is_whole {
                self.is_truncated = true;
                break;
            }
        }
        Ok(())
    }
}
