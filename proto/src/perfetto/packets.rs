//! Splits a trace into packets and joins packets into a trace, with compression in chunks.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use prost::Message;
use prost::encoding::{bytes, decode_varint, message};
use ruzstd::decoding::StreamingDecoder;

use super::schema::TracePacket;
use crate::ReadError;

/// The field number of `Trace.packet`.
pub const PACKET_FIELD: u32 = 1;
/// How many bytes of packets are compressed together. Perfetto's tools need compressed packets to
/// be under 512 KB.
const CHUNK_SIZE: usize = 256 << 10;

/// The protobuf key of `Trace.packet`, which is the first byte of every packet.
const PACKET_KEY: u8 = 0x0a;
/// No packet that is read may be larger, before or after decompression.
const MAX_PACKET_SIZE: u64 = 256 << 20;

/// Buffers packets, and writes them in compressed chunks. The output is a valid trace after each
/// chunk.
pub struct PacketWriter<W> {
    out: W,
    chunk: Vec<u8>,
    compressor: ZlibEncoder<Vec<u8>>,
    /// The number of bytes written to `out`.
    pub size: u64,
}

impl<W: Write> PacketWriter<W> {
    pub fn new(out: W) -> Self {
        let compressor = ZlibEncoder::new(Vec::new(), Compression::new(2));
        Self { out, chunk: Vec::new(), compressor, size: 0 }
    }

    pub fn push(&mut self, packet: &TracePacket) -> io::Result<()> {
        message::encode(PACKET_FIELD, packet, &mut self.chunk);
        self.flush_if_full()
    }

    pub fn push_encoded(&mut self, packet: &Vec<u8>) -> io::Result<()> {
        bytes::encode(PACKET_FIELD, packet, &mut self.chunk);
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        if self.chunk.len() < CHUNK_SIZE { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.chunk.is_empty() {
            return Ok(());
        }
        self.compressor.write_all(&self.chunk)?;
        let compressed_packets = self.compressor.reset(Vec::new())?;
        let packet = TracePacket { compressed_packets, ..TracePacket::default() };
        self.chunk.clear();
        message::encode(PACKET_FIELD, &packet, &mut self.chunk);
        self.size += self.chunk.len() as u64;
        let written = self.out.write_all(&self.chunk);
        self.chunk.clear();
        written.and_then(|()| self.out.flush())
    }
}

impl PacketWriter<Vec<u8>> {
    /// Removes the packets so far, and returns them as a trace.
    pub fn take(&mut self) -> Vec<u8> {
        self.out.append(&mut self.chunk);
        std::mem::take(&mut self.out)
    }
}

/// Yields the top-level packets of a trace as bytes, without decompressing them.
pub struct RawPackets<R> {
    input: R,
    offset: u64,
    pub is_truncated: bool,
}

impl<R: BufRead> RawPackets<R> {
    pub fn new(input: R) -> Self {
        Self { input, offset: 0, is_truncated: false }
    }

    pub fn next(&mut self) -> Result<Option<Vec<u8>>, ReadError> {
        let damaged = |cause: &'static str| ReadError::Damaged { offset: self.offset, cause };
        let mut bytes = self.input.by_ref().bytes();
        match bytes.next().transpose()? {
            None => return Ok(None),
            Some(PACKET_KEY) => {}
            Some(_) => return Err(damaged("no packet starts there")),
        }
        let mut length = Vec::new();
        while length.len() < 10 && length.last().is_none_or(|byte| byte & 0x80 != 0) {
            let Some(byte) = bytes.next().transpose()? else {
                self.is_truncated = true;
                return Ok(None);
            };
            length.push(byte);
        }
        let size = decode_varint(&mut &length[..]).ok().filter(|&size| size <= MAX_PACKET_SIZE);
        let size = size.ok_or(damaged("a packet claims to be larger than 256 MB"))?;
        let mut packet = Vec::new();
        self.is_truncated =
            (self.input.by_ref().take(size).read_to_end(&mut packet)? as u64) < size;
        self.offset += 1 + length.len() as u64 + size;
        Ok((!self.is_truncated).then_some(packet))
    }
}

/// Whether `start`, the first bytes of a file, looks like a Perfetto trace. A trace starts with the
/// byte of a line feed, as text may, so the first packets are decoded to make sure.
pub fn is_trace(start: &[u8]) -> bool {
    let mut raw_packets = RawPackets::new(start);
    let mut packets = std::iter::from_fn(|| raw_packets.next().transpose()).take(2).peekable();
    packets.peek().is_some()
        && packets.all(|packet| packet.is_ok_and(|it| TracePacket::decode(&it[..]).is_ok()))
}

/// Yields the packets of a trace, decompressed and decoded.
pub struct PacketReader<R> {
    raw_packets: RawPackets<R>,
    decompressed: RawPackets<VecDeque<u8>>,
}

impl<R: BufRead> PacketReader<R> {
    pub fn new(input: R) -> Self {
        Self { raw_packets: RawPackets::new(input), decompressed: RawPackets::new(VecDeque::new()) }
    }

    pub fn is_truncated(&self) -> bool {
        self.raw_packets.is_truncated
    }

    pub fn next(&mut self) -> Result<Option<TracePacket>, ReadError> {
        Ok(self.next_with_bytes()?.map(|it| it.0))
    }

    /// The next packet with its encoded bytes, which include the fields that ringtap's schema
    /// lacks.
    pub fn next_with_bytes(&mut self) -> Result<Option<(TracePacket, Vec<u8>)>, ReadError> {
        loop {
            let offset = self.raw_packets.offset;
            let damaged = |cause: &'static str| ReadError::Damaged { offset, cause };
            let decode = |bytes: Vec<u8>| {
                let packet = TracePacket::decode(&bytes[..])
                    .map_err(|_| damaged("a packet cannot be decoded"));
                packet.map(|packet| (packet, bytes))
            };
            if let Some(bytes) = self
                .decompressed
                .next()
                .map_err(|_| damaged("a compressed packet holds no packets"))?
            {
                return decode(bytes).map(Some);
            } else if self.decompressed.is_truncated {
                return Err(damaged("a compressed packet ends within a packet"));
            }
            let Some((packet, bytes)) = self.raw_packets.next()?.map(decode).transpose()? else {
                return Ok(None);
            };
            let content = if !packet.compressed_packets.is_empty() {
                decompress(ZlibDecoder::new(&packet.compressed_packets[..]))
            } else if !packet.zstd_compressed_packets.is_empty() {
                StreamingDecoder::new(&packet.zstd_compressed_packets[..]).ok().and_then(decompress)
            } else {
                return Ok(Some((packet, bytes)));
            };
            let content =
                content.ok_or(damaged("a packet cannot be decompressed to under 256 MB"))?;
            self.decompressed = RawPackets::new(content.into());
        }
    }
}

fn decompress(decoder: impl Read) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    let size = decoder.take(MAX_PACKET_SIZE).read_to_end(&mut content).ok()?;
    ((size as u64) < MAX_PACKET_SIZE).then_some(content)
}

#[test]
fn half_a_packet_inside_a_whole_one_is_refused() {
    let mut packets = PacketWriter::new(Vec::new());
    packets.chunk.extend([PACKET_KEY, 0, PACKET_KEY, 5, 0]);
    packets.flush().unwrap();
    let mut reader = PacketReader::new(&packets.out[..]);
    assert!(reader.next().unwrap().is_some());
    assert!(matches!(reader.next(), Err(ReadError::Damaged { .. })));
}
