//! Little-endian fields, read with bounds checks.

/// A borrowed slice of little-endian 64-bit values, which need not be aligned.
#[derive(Clone, Copy, Debug, Default)]
pub struct Words<'a>(pub &'a [[u8; 8]]);

impl<'a> Words<'a> {
    /// The value at `index`.
    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).copied().map(u64::from_le_bytes)
    }

    /// The addresses of a call chain, without the context markers that simpleperf writes over bad
    /// addresses.
    pub fn addresses(self) -> impl Iterator<Item = u64> + 'a {
        self.iter().filter(|&word| word < super::context::LOWEST)
    }

    /// All values, in order.
    pub fn iter(self) -> impl Iterator<Item = u64> + 'a {
        self.0.iter().copied().map(u64::from_le_bytes)
    }
}

/// The bytes that are still to be read. Each method gives `None` if there are too few.
pub(crate) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, count: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(count).ok()?)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn words(&mut self, count: u64) -> Option<Words<'a>> {
        Some(Words(self.bytes(count.checked_mul(8)?)?.as_chunks().0))
    }

    /// Reads a NUL-terminated string, and moves past the NUL.
    pub fn text(&mut self) -> Option<String> {
        let text = self.string();
        self.bytes(text.len() as u64 + 1).map(|_| String::from_utf8_lossy(text).into_owned())
    }

    /// The remaining bytes up to the first NUL, without consuming them.
    pub fn string(&self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}
