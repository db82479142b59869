//! Reading a file that is still being written.

use bytes::{Buf, BytesMut};

use crate::system::GrowingFile;

/// Also the length at which a line is cut in two.
const CHUNK_SIZE: usize = 64 << 10;
/// Most processes never write the file, and each is asked often. So at its end, only this much room
/// is cleared for a read.
const FIRST_READ_SIZE: usize = 512;

pub struct Tail {
    file: GrowingFile,
    unread: BytesMut,
    read_size: usize,
    /// How many more bytes may be read. It becomes 0 at the file's present end.
    pub allowance: usize,
}

impl Tail {
    pub fn new(file: GrowingFile) -> Self {
        Self { file, unread: BytesMut::new(), read_size: FIRST_READ_SIZE, allowance: 0 }
    }

    fn read_more(&mut self) -> Option<()> {
        if self.allowance == 0 {
            return None;
        }
        let length = self.unread.len();
        self.unread.resize(length + self.read_size, 0);
        let size = self.file.read(&mut self.unread[length..]).unwrap_or(0);
        self.unread.truncate(length + size);
        self.read_size = if size == 0 { FIRST_READ_SIZE } else { CHUNK_SIZE };
        self.allowance = if size == 0 { 0 } else { self.allowance.saturating_sub(size) };
        Some(())
    }

    /// The next `size` bytes, if they have been written.
    pub fn peek(&mut self, size: usize) -> Option<&[u8]> {
        while self.unread.len() < size {
            self.read_more()?;
        }
        self.unread.get(..size)
    }

    /// Passes over bytes that [`Self::peek`] has shown.
    pub fn skip(&mut self, size: usize) {
        self.unread.advance(size);
    }

    /// The next line that is complete and not blank, without the space around it.
    pub fn line(&mut self) -> Option<String> {
        loop {
            let end = self
                .unread
                .iter()
                .take(CHUNK_SIZE)
                .position(|&byte| byte == b'\n')
                .map(|at| at + 1);
            let Some(end) = end.or((self.unread.len() >= CHUNK_SIZE).then_some(CHUNK_SIZE)) else {
                self.read_more()?;
                continue;
            };
            let line = self.unread.split_to(end);
            let line = String::from_utf8_lossy(&line);
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                return Some(line.to_owned());
            }
        }
    }

    /// Whether part of an entry is left over.
    pub fn has_remainder(&self) -> bool {
        !self.unread.trim_ascii().is_empty()
    }
}
