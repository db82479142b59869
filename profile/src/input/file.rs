//! The bytes of an input, in a file that any number of readers can share.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::Diagnostics;

/// The limit on an input that is decompressed, downloaded or read from a pipe.
pub(super) const MAX_SPOOLED: u64 = 32 << 30;

/// Reads a shared file from a position of its own, so that readers do not disturb each other.
pub(super) struct FileCursor {
    file: Arc<File>,
    position: u64,
}

impl FileCursor {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, position: 0 }
    }
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(unix)]
        let count = std::os::unix::fs::FileExt::read_at(&*self.file, buffer, self.position)?;
        #[cfg(windows)]
        let count = std::os::windows::fs::FileExt::seek_read(&*self.file, buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileCursor {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.metadata()?.len().checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Copies `source` into an anonymous temporary file.
pub(super) fn spool(source: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()
        .context("cannot make a temporary file; check TMPDIR, and `ulimit -n` for many profiles")?;
    match io::copy(&mut BufReader::with_capacity(1 << 18, source.take(MAX_SPOOLED)), &mut file) {
        Ok(MAX_SPOOLED) => {
            bail!("it is larger than {} GB; write it to a plain file first", MAX_SPOOLED >> 30)
        }
        Err(error) if error.kind() == ErrorKind::StorageFull => {
            bail!("the temporary directory is full; set TMPDIR to one with more room")
        }
        copied => copied?,
    };
    file.rewind()?;
    Ok(file)
}

/// Turns the unexpected end of a download or a compressed stream into a warning and a plain end.
pub(super) struct TolerateTruncation<'a, R> {
    name: &'a Path,
    /// `None` once the source has ended early.
    source: Option<R>,
    diagnostics: &'a Diagnostics,
}

impl<'a, R> TolerateTruncation<'a, R> {
    pub fn new(name: &'a Path, source: R, diagnostics: &'a Diagnostics) -> Self {
        Self { name, source: Some(source), diagnostics }
    }
}

impl<R: Read> Read for TolerateTruncation<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(source) = &mut self.source else { return Ok(0) };
        match source.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                self.diagnostics.warn(format_args!(
                    "the end of {} is missing, and only what comes before is used",
                    self.name.display()
                ));
                self.source = None;
                Ok(0)
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Err(io::Error::other(format!("it is damaged ({error}); copy or pack it again")))
            }
            read => read,
        }
    }
}
