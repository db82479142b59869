//! Copies the packets of a trace without re-encoding them, which keeps the fields that ringtap does
//! not know.

use std::io::{BufRead, Write};

use foldhash::HashSet;
use prost::encoding::{DecodeContext, bytes, decode_key, skip_field};

use super::packets::{PACKET_FIELD, PacketReader, PacketWriter, RawPackets};
use super::schema::STACK_SAMPLE_FIELD;
use super::translate;
use crate::ReadError;

/// Copies every complete packet of a trace. Returns whether the input was cut short.
pub fn copy_trace(input: impl BufRead, mut out: impl Write) -> Result<bool, ReadError> {
    let (mut raw_packets, mut framed) = (RawPackets::new(input), Vec::new());
    while let Some(packet) = raw_packets.next()? {
        framed.clear();
        bytes::encode(PACKET_FIELD, &packet, &mut framed);
        out.write_all(&framed)?;
    }
    out.flush()?;
    Ok(raw_packets.is_truncated)
}

/// Copies a trace without the packets that a [`PerfettoReader`](super::PerfettoReader) turns into
/// events, so that those can be written again. Returns whether the input was cut short.
pub fn copy_all_but_samples(input: impl BufRead, out: impl Write) -> Result<bool, ReadError> {
    let (mut packets, mut out, mut sampling) =
        (PacketReader::new(input), PacketWriter::new(out), HashSet::default());
    // Symbols must be kept if other data, such as a heap profile, has frames that they may belong
    // to.
    let mut has_other_frames = false;
    while let Some((packet, bytes)) = packets.next_with_bytes()? {
        let sequence = packet.trusted_packet_sequence_id;
        if packet.trace_packet_defaults.is_some_and(|it| it.perf_sample_defaults.is_some()) {
            sampling.insert(sequence);
        }
        let is_read = sampling.contains(&sequence)
            || packet.perf_sample.is_some()
            || !packet.wakers.is_empty()
            || packet.module_symbols.is_some() && !has_other_frames
            || packet.track_event.is_some_and(|event| translate::is_ours(&event));
        if !is_read {
            has_other_frames |= packet.interned_data.is_some_and(|it| !it.frames.is_empty());
            // Other packets of a `StackSample`'s sequence may need what is interned beside it.
            let has_sample = packet.stack_sample.is_some();
            out.push_encoded(&if has_sample {
                without_field(&bytes, STACK_SAMPLE_FIELD)
            } else {
                bytes
            })?;
        }
    }
    out.flush()?;
    Ok(packets.is_truncated())
}

fn without_field(mut message: &[u8], unwanted: u32) -> Vec<u8> {
    let mut kept = Vec::new();
    loop {
        let start = message;
        let Ok((number, wire_type)) = decode_key(&mut message) else { return kept };
        if skip_field(wire_type, number, &mut message, DecodeContext::default()).is_err() {
            return kept;
        } else if number != unwanted {
            kept.extend_from_slice(&start[..start.len() - message.len()]);
        }
    }
}
