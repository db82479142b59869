//! pprof's profiles.

use crate::{ReadError, Reader, Source};

/// Whether a file that begins with `start` is of this format.
pub fn recognizes(_start: &[u8]) -> bool {
    false
}

/// Starts reading.
pub fn open(_source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    Err(ReadError::Invalid("this format cannot be read yet".to_owned()))
}
