//! Outputs that can be written only from start to end: standard output, pipes and devices.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

pub enum Stream {
    Stdout,
    Open(File),
    /// A FIFO that had no reader yet. Opening it waits for one.
    #[cfg_attr(not(unix), allow(dead_code))]
    Unopened(PathBuf),
}

impl Stream {
    /// Fails if `path` may not be written, but does not wait for a reader.
    pub fn open(path: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        let _probe = {
            use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
            // It stays open until the other is, or the reader would see the end.
            match OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path) {
                Err(error)
                    if error.raw_os_error() == Some(libc::ENXIO)
                        && path.metadata()?.file_type().is_fifo() =>
                {
                    return Ok(Self::Unopened(path.to_owned()));
                }
                probe => probe?,
            }
        };
        OpenOptions::new().write(true).open(path).map(Self::Open)
    }

    /// Returns once the reader has taken all of `content`, or all but what a pipe holds.
    pub fn copy_from(&mut self, content: &mut impl Read) -> io::Result<()> {
        let mut copy = |out: &mut dyn Write| io::copy(content, out).and_then(|_| out.flush());
        match self {
            Self::Stdout => copy(&mut io::stdout()),
            Self::Open(file) => copy(file),
            Self::Unopened(path) => copy(&mut OpenOptions::new().write(true).open(path)?),
        }
    }
}
