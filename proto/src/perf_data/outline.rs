//! Reading all of a file but its records, whoever wrote it.

use std::io::{self, Read, Seek, SeekFrom};

use super::features::{self, Features};
use super::preamble::{Attribute, FileHeader, HEADER_SIZE};
use crate::record::Cursor;
use crate::{Header, ReadError};

pub struct Outline {
    pub file: FileHeader,
    /// There is at least one, and all have the same fields.
    pub attributes: Vec<Attribute>,
    pub features: Features,
    /// Whether a feature is missing.
    pub is_truncated: bool,
}

/// Whether the file that starts with these bytes is simpleperf's, which alone describes no events.
pub fn is_simpleperfs(start: &[u8]) -> bool {
    FileHeader::decode(start).is_some_and(|it| {
        !it.features.is_empty() && !it.features.contains(&features::EVENT_DESCRIPTIONS)
    })
}

/// Up to `size` bytes from `offset`: fewer if the file ends first.
pub fn read_at(input: &mut (impl Read + Seek), offset: u64, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if offset < input.seek(SeekFrom::End(0))? {
        input.seek(SeekFrom::Start(offset))?;
        input.take(size).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

impl Outline {
    pub fn read(input: &mut (impl Read + Seek)) -> Result<Self, ReadError> {
        let start = read_at(input, 0, HEADER_SIZE)?;
        if (start.len() as u64) < HEADER_SIZE {
            return Err(ReadError::TooShort);
        }
        let file = FileHeader::decode(&start).ok_or(ReadError::Foreign)?;
        let table = read_at(input, file.attrs_offset, file.attrs_size)?;
        if (table.len() as u64) < file.attrs_size {
            return Err(ReadError::TooShort);
        }
        let attributes: Option<Vec<_>> =
            table.chunks(file.attr_entry_size as usize).map(Attribute::decode).collect();
        let are_alike = |all: &Vec<Attribute>| {
            !all.is_empty() && all.iter().all(|it| it.layout.fields == all[0].layout.fields)
        };
        let attributes = attributes.filter(are_alike).ok_or(ReadError::Foreign)?;
        let (features, is_truncated) = read_features(input, &file)?;
        Ok(Self { file, attributes, features, is_truncated })
    }

    pub fn header(&self) -> Header {
        let events = self.attributes.iter().map(|it| it.event.clone()).collect();
        let mut header = Header { events, clock: self.attributes[0].clock, ..Header::default() };
        self.features.describe(&mut header);
        header
    }
}

/// Also tells whether any is missing.
fn read_features(
    input: &mut (impl Read + Seek),
    file: &FileHeader,
) -> io::Result<(Features, bool)> {
    let table = read_at(
        input,
        file.data_offset.saturating_add(file.data_size),
        16 * file.features.len() as u64,
    )?;
    let (mut table, mut features, mut room) =
        (Cursor(&table), Features::default(), input.seek(SeekFrom::End(0))?);
    for &number in &file.features {
        let (Some(offset), Some(size)) = (table.u64(), table.u64()) else {
            return Ok((features, true));
        };
        // Sections do not overlap, so together they are no larger than the file.
        let content = read_at(input, offset, size.min(room))?;
        let length = content.len() as u64;
        room -= length;
        features.0.insert(number, content);
        if length < size {
            return Ok((features, true));
        }
    }
    Ok((features, false))
}
