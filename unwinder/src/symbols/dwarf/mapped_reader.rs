//! gimli's `EndianSlice` for bytes of a mapped file. It differs only in that it copies each string:
//! see [`copy_text`].

use std::borrow::Cow;

use gimli::{EndianSlice, LittleEndian, Reader, ReaderOffsetId, Result};

use crate::text::copy_text;

#[derive(Clone, Copy, Debug)]
pub struct MappedReader<'a>(EndianSlice<'a, LittleEndian>);

impl<'a> MappedReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(EndianSlice::new(bytes, LittleEndian))
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0.slice()
    }
}

impl Reader for MappedReader<'_> {
    type Endian = LittleEndian;
    type Offset = usize;

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.bytes().to_vec()).map(Cow::Owned).map_err(|_| gimli::Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(copy_text(self.bytes()).into())
    }

    #[inline]
    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        Reader::len(&self.0)
    }

    #[inline]
    fn empty(&mut self) {
        self.0.empty();
    }

    #[inline]
    fn truncate(&mut self, length: usize) -> Result<()> {
        self.0.truncate(length)
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        Reader::offset_from(&self.0, &base.0)
    }

    #[inline]
    fn offset_id(&self) -> ReaderOffsetId {
        self.0.offset_id()
    }

    #[inline]
    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        self.0.lookup_offset_id(id)
    }

    #[inline]
    fn find(&self, byte: u8) -> Result<usize> {
        Reader::find(&self.0, byte)
    }

    #[inline]
    fn skip(&mut self, length: usize) -> Result<()> {
        self.0.skip(length)
    }

    #[inline]
    fn split(&mut self, length: usize) -> Result<Self> {
        Reader::split(&mut self.0, length).map(Self)
    }

    #[inline]
    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.0.to_slice()
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> Result<()> {
        Reader::read_slice(&mut self.0, buffer)
    }
}
