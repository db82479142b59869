//! Framing packets, and compressing them in chunks.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use prost::encoding::message;

use super::schema::TracePacket;

/// The number of `Trace.packet`.
const PACKET_FIELD: u32 = 1;
/// Perfetto's tools want compressed packets under 512 KB.
const CHUNK_SIZE: usize = 256 << 10;

/// Packets on their way to `out`. What has reached it is always a valid trace.
pub struct Packets<W> {
    out: W,
    chunk: Vec<u8>,
    compressor: ZlibEncoder<Vec<u8>>,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> Self {
        let compressor = ZlibEncoder::new(Vec::new(), Compression::new(2));
        Self { out, chunk: Vec::new(), compressor }
    }

    pub fn push(&mut self, packet: &TracePacket) -> io::Result<()> {
        message::encode(PACKET_FIELD, packet, &mut self.chunk);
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
        let written = self.out.write_all(&self.chunk);
        self.chunk.clear();
        written.and_then(|()| self.out.flush())
    }
}
