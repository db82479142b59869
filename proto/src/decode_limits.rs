//! Memory limits for the formats that must be decoded whole: pprof's, the Firefox Profiler's and
//! Android Studio's. They consist of tables that refer to each other, so a small file can expand to
//! a huge profile.

use std::io::Read;

use crate::{ReadError, Source};

/// The limit for a file's size after decompression, in bytes.
const MAX_FILE_SIZE: u64 = 1 << 30;
/// The limit for the memory that is built from a file's tables, in bytes.
const MAX_EXPANSION: usize = 2 << 30;

/// Reads a file into memory, up to [`MAX_FILE_SIZE`].
pub fn read_whole(source: Source<'_>) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    if source()?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_SIZE {
        return Err(ReadError::Invalid(format!(
            "it holds more than {} GiB, the limit for its format; use a shorter recording",
            MAX_FILE_SIZE >> 30
        )));
    }
    Ok(bytes)
}

/// Counts the bytes that are built from a file's tables, up to [`MAX_EXPANSION`].
#[derive(Default)]
pub struct DecodeBudget(usize);

impl DecodeBudget {
    /// Counts `bytes` more, and fails if that exceeds the limit.
    pub fn spend(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MAX_EXPANSION {
            return Err(ReadError::Invalid(format!(
                "its stacks and names come to more than the limit of {} GiB; use a shorter recording",
                MAX_EXPANSION >> 30
            )));
        }
        Ok(())
    }

    /// Copies `text`, and counts its bytes.
    pub fn copy(&mut self, text: &str) -> Result<String, ReadError> {
        self.spend(text.len()).map(|()| text.to_owned())
    }
}
