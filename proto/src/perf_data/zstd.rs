//! The zstd stream that compressed records hold. Its frames and blocks end anywhere in them.

use bytes::{Buf, BytesMut};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const MAX_FRAME_HEADER_SIZE: usize = 18;
const BLOCK_HEADER_SIZE: usize = 3;
const CHECKSUM_SIZE: usize = 4;
/// Mostly empty copies of 64 KB of stack shrink about 2,000 times.
const MAX_RATIO: u64 = 20_000;
/// The ratio is not judged on fewer compressed bytes than this.
const LEAST_JUDGED: u64 = 4096;

const DAMAGED: &str = "its zstd stream cannot be decompressed";

#[derive(Default)]
pub struct Unpacker {
    decoder: FrameDecoder,
    packed: BytesMut,
    /// The one that is being decoded.
    frame: Option<Frame>,
    packed_size: u64,
    /// How many bytes have been given out, in all.
    pub unpacked_size: u64,
}

struct Frame {
    /// The decoder holds back this much until the frame ends.
    window: u64,
    has_checksum: bool,
    has_filled_window: bool,
}

impl Unpacker {
    pub fn push(&mut self, packed: &[u8]) {
        self.packed.extend_from_slice(packed);
        self.packed_size += packed.len() as u64;
    }

    /// Where the blocks that have been decoded end in the unpacked stream, if that is known.
    pub fn position(&self) -> Option<u64> {
        match &self.frame {
            None => Some(self.unpacked_size),
            Some(frame) => frame.has_filled_window.then_some(self.unpacked_size + frame.window),
        }
    }

    /// Decodes the next header or block, if all of it has been pushed. It may give no bytes.
    pub fn unpack(&mut self) -> Result<Option<Vec<u8>>, &'static str> {
        let Some(frame) = &mut self.frame else { return self.start_frame() };
        let Some(&[low, middle, high]) = self.packed.first_chunk() else { return Ok(None) };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, is_run) = (header & 1 == 1, header >> 1 & 3 == 1);
        let checksum = if is_last && frame.has_checksum { CHECKSUM_SIZE } else { 0 };
        let size = BLOCK_HEADER_SIZE + if is_run { 1 } else { header >> 3 } + checksum;
        let Some(block) = self.packed.get(..size) else { return Ok(None) };
        self.decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| DAMAGED)?;
        self.packed.advance(size);
        let bytes = self.decoder.collect().unwrap_or_default();
        frame.has_filled_window |= !bytes.is_empty();
        self.frame.take_if(|_| is_last);
        self.unpacked_size += bytes.len() as u64;
        if self.unpacked_size / MAX_RATIO > self.packed_size.max(LEAST_JUDGED) {
            return Err("its zstd stream grows more than 20,000 times");
        }
        Ok(Some(bytes))
    }

    fn start_frame(&mut self) -> Result<Option<Vec<u8>>, &'static str> {
        let mut rest = &self.packed[..];
        let &[_, _, _, _, flags, window, ..] = rest else { return Ok(None) };
        if self.decoder.reset(&mut rest).is_err() {
            return if self.packed.len() < MAX_FRAME_HEADER_SIZE { Ok(None) } else { Err(DAMAGED) };
        }
        self.packed.advance(self.packed.len() - rest.len());
        let is_one_segment = flags & 0x20 != 0;
        let window = (8 + u64::from(window & 7)) << (7 + (window >> 3));
        self.frame = Some(Frame {
            window: if is_one_segment { self.decoder.content_size() } else { window },
            has_checksum: flags & 4 != 0,
            has_filled_window: false,
        });
        Ok(Some(Vec::new()))
    }

    /// perf never ends its frame, so this adds an empty last block. Returns whether part of a
    /// block was left over.
    pub fn end(&mut self) -> bool {
        let is_cut = !std::mem::take(&mut self.packed).is_empty();
        if let Some(frame) = &self.frame {
            self.packed.extend_from_slice(&[1, 0, 0]);
            self.packed
                .resize(BLOCK_HEADER_SIZE + usize::from(frame.has_checksum) * CHECKSUM_SIZE, 0);
        }
        is_cut
    }
}
