//! Decompresses the zstd stream in perf's COMPRESSED records. A zstd frame or block can be split
//! across records at any byte.

use bytes::{Buf, BytesMut};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const MAX_FRAME_HEADER_SIZE: usize = 18;
const BLOCK_HEADER_SIZE: usize = 3;
const CHECKSUM_SIZE: usize = 4;
/// The limit for the compression ratio. Mostly empty 64 KB stack copies reach about 2,000.
const MAX_RATIO: u64 = 20_000;
/// The ratio is computed as if there were at least this many compressed bytes.
const MIN_SIZE_FOR_RATIO: u64 = 4096;

const DAMAGED: &str = "its zstd stream cannot be decompressed";

#[derive(Default)]
pub struct Decompressor {
    decoder: FrameDecoder,
    input: BytesMut,
    /// The zstd frame that is being decoded.
    frame: Option<Frame>,
    compressed_size: u64,
    /// The total number of bytes that have been returned.
    pub decompressed_size: u64,
}

struct Frame {
    /// The window size in bytes. The decoder holds back this much output until the frame ends.
    window: u64,
    has_checksum: bool,
    has_filled_window: bool,
}

impl Decompressor {
    pub fn push(&mut self, input: &[u8]) {
        self.input.extend_from_slice(input);
        self.compressed_size += input.len() as u64;
    }

    /// The position in the decompressed stream at which the blocks decoded so far end, if it is
    /// known.
    pub fn position(&self) -> Option<u64> {
        match &self.frame {
            None => Some(self.decompressed_size),
            Some(frame) => frame.has_filled_window.then_some(self.decompressed_size + frame.window),
        }
    }

    /// Decodes the next frame header or block. Returns `None` if that has not been pushed
    /// completely. The returned bytes may be empty.
    pub fn decompress(&mut self) -> Result<Option<Vec<u8>>, &'static str> {
        let Some(frame) = &mut self.frame else { return self.start_frame() };
        let Some(&[low, middle, high]) = self.input.first_chunk() else {
            return Ok(None);
        };
        let header = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (is_last, is_run) = (header & 1 == 1, header >> 1 & 3 == 1);
        let checksum = if is_last && frame.has_checksum { CHECKSUM_SIZE } else { 0 };
        let size = BLOCK_HEADER_SIZE + if is_run { 1 } else { header >> 3 } + checksum;
        let Some(block) = self.input.get(..size) else { return Ok(None) };
        self.decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(|_| DAMAGED)?;
        self.input.advance(size);
        let bytes = self.decoder.collect().unwrap_or_default();
        frame.has_filled_window |= !bytes.is_empty();
        self.frame.take_if(|_| is_last);
        self.decompressed_size += bytes.len() as u64;
        if self.decompressed_size / MAX_RATIO > self.compressed_size.max(MIN_SIZE_FOR_RATIO) {
            return Err("its zstd stream grows more than 20,000 times");
        }
        Ok(Some(bytes))
    }

    fn start_frame(&mut self) -> Result<Option<Vec<u8>>, &'static str> {
        let mut rest = &self.input[..];
        let &[_, _, _, _, flags, window, ..] = rest else { return Ok(None) };
        if self.decoder.reset(&mut rest).is_err() {
            return if self.input.len() < MAX_FRAME_HEADER_SIZE { Ok(None) } else { Err(DAMAGED) };
        }
        self.input.advance(self.input.len() - rest.len());
        let is_one_segment = flags & 0x20 != 0;
        let window = (8 + u64::from(window & 7)) << (7 + (window >> 3));
        self.frame = Some(Frame {
            window: if is_one_segment { self.decoder.content_size() } else { window },
            has_checksum: flags & 4 != 0,
            has_filled_window: false,
        });
        Ok(Some(Vec::new()))
    }

    /// Ends the input. perf never ends its frame, so this appends an empty last block, which makes
    /// the decoder release its window. Returns whether an incomplete block was left over.
    pub fn end(&mut self) -> bool {
        let is_cut = !std::mem::take(&mut self.input).is_empty();
        if let Some(frame) = &self.frame {
            self.input.extend_from_slice(&[1, 0, 0]);
            self.input
                .resize(BLOCK_HEADER_SIZE + usize::from(frame.has_checksum) * CHECKSUM_SIZE, 0);
        }
        is_cut
    }
}
