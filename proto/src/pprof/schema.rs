//! The messages of pprof's `profile.proto`. Strings are stored as indexes into the string table.

use std::ops::Range;

use prost::Message;

/// The `Profile` message without its samples and strings, which are numerous and are encoded and
/// decoded one at a time.
#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    #[prost(message, repeated, tag = 1)]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 3)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    pub functions: Vec<Function>,
    #[prost(uint64, tag = 7)]
    pub drop_frames: u64,
    #[prost(uint64, tag = 8)]
    pub keep_frames: u64,
    #[prost(uint64, tag = 9)]
    pub time_nanos: u64,
    #[prost(uint64, tag = 10)]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = 12)]
    pub period: u64,
    #[prost(uint64, repeated, tag = 13)]
    pub comments: Vec<u64>,
    #[prost(uint64, tag = 14)]
    pub default_sample_type: u64,
    #[prost(uint64, tag = 15)]
    pub doc_url: u64,
}

/// The rest of the `Profile` message, for one that is small enough to decode at once.
#[derive(Clone, PartialEq, Message)]
pub struct Content {
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(string, repeated, tag = 6)]
    pub strings: Vec<String>,
}

/// The protobuf keys of `Profile.sample_type`, `Profile.sample` and `Profile.string_table`.
pub const SAMPLE_TYPE: u8 = 1 << 3 | DELIMITED;
pub const SAMPLE: u8 = 2 << 3 | DELIMITED;
pub const STRING: u8 = 6 << 3 | DELIMITED;
const DELIMITED: u8 = 2;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ValueType {
    #[prost(uint64, tag = 1)]
    pub name: u64,
    #[prost(uint64, tag = 2)]
    pub unit: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = 1)]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    pub labels: Vec<Label>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Label {
    #[prost(uint64, tag = 1)]
    pub key: u64,
    #[prost(uint64, tag = 2)]
    pub text: u64,
    #[prost(int64, tag = 3)]
    pub number: i64,
    #[prost(uint64, tag = 4)]
    pub unit: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub start: u64,
    #[prost(uint64, tag = 3)]
    pub end: u64,
    #[prost(uint64, tag = 4)]
    pub file_offset: u64,
    #[prost(uint64, tag = 5)]
    pub path: u64,
    #[prost(uint64, tag = 6)]
    pub build_id: u64,
    #[prost(bool, tag = 7)]
    pub has_functions: bool,
    #[prost(bool, tag = 8)]
    pub has_filenames: bool,
    #[prost(bool, tag = 9)]
    pub has_line_numbers: bool,
    #[prost(bool, tag = 10)]
    pub has_inline_frames: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub mapping: u64,
    #[prost(uint64, tag = 3)]
    pub address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = 4)]
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function: u64,
    #[prost(int64, tag = 2)]
    pub number: i64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub name: u64,
    #[prost(uint64, tag = 3)]
    pub system_name: u64,
    #[prost(uint64, tag = 4)]
    pub file: u64,
}

/// Why [`field`] found no field.
#[derive(PartialEq, Eq)]
pub enum FieldError {
    /// The file ends inside the field.
    Truncated,
    /// The bytes are not a field of pprof's `Profile`.
    Invalid,
}

/// Finds the field of `Profile` at `offset`. Returns its protobuf key, and the byte range of its
/// content.
pub fn field(file: &[u8], offset: usize) -> Result<(u8, Range<usize>), FieldError> {
    let (&key, rest) =
        file.get(offset..).and_then(<[u8]>::split_first).ok_or(FieldError::Truncated)?;
    let is_delimited = match (key >> 3, key & 7) {
        (1..=6 | 11 | 13, DELIMITED) => true,
        (7..=10 | 12..=15, 0) => false,
        _ => return Err(FieldError::Invalid),
    };
    let Some(last) = rest.iter().take(10).position(|byte| byte & 0x80 == 0) else {
        return Err(if rest.len() < 10 { FieldError::Truncated } else { FieldError::Invalid });
    };
    let start = offset + last + 2;
    if !is_delimited {
        return Ok((key, offset + 1..start));
    }
    let length = prost::decode_length_delimiter(rest).map_err(|_| FieldError::Invalid)?;
    let end = start.checked_add(length).filter(|&end| end <= file.len());
    Ok((key, start..end.ok_or(FieldError::Truncated)?))
}
