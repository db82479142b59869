//! HotSpot's integers of one to five bytes, in which it stores scopes and lines.

/// A byte below this is the last of its integer.
const FIRST_HIGH_BYTE: u8 = 192;

pub struct Stream<'a> {
    bytes: &'a [u8],
    /// From JDK 20, no byte of an integer is 0.
    lowest_byte: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], release: u32) -> Self {
        Self { bytes, lowest_byte: (release >= 20).into() }
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = self.byte()?;
            sum =
                sum.wrapping_add(u32::from(byte.checked_sub(self.lowest_byte)?) << (6 * position));
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub fn signed(&mut self) -> Option<i32> {
        self.unsigned().map(|it| (it >> 1) as i32 ^ -((it & 1) as i32))
    }
}
