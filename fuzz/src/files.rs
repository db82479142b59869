//! The readers of files. What they accept goes on into the writers.

use std::io::{Cursor, sink};
use std::sync::Arc;

use ringtap_proto::firefox::FirefoxWriter;
use ringtap_proto::folded::{FoldedWriter, Weight};
use ringtap_proto::perf_data::{Dialect, PerfDataReader, PerfDataWriter};
use ringtap_proto::perfetto::{self, PerfettoReader, PerfettoWriter};
use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::script::ScriptWriter;
use ringtap_proto::studio::StudioWriter;
use ringtap_proto::{Header, ReadError, Reader, Source, Stats, Writer};
use ringtap_unwinder::{Importer, SymbolOptions};

use crate::machine::Machine;

const MEMORY: usize = 1 << 20;

/// One of the writers, so that an input stays quick.
pub fn writer(header: &Header, choice: usize) -> Option<Box<dyn Writer>> {
    Some(match choice % 7 {
        0 => Box::new(PerfDataWriter::new(Cursor::new(Vec::new()), None, header).ok()?),
        1 => Box::new(PerfettoWriter::new(sink(), header, MEMORY).ok()?),
        2 => Box::new(PprofWriter::new(sink(), header, Roots::default())),
        3 => Box::new(FirefoxWriter::new(sink(), header, false)),
        4 => Box::new(ScriptWriter::new(sink(), header)),
        5 => Box::new(StudioWriter::new(sink(), header)),
        _ => Box::new(FoldedWriter::new(sink(), header, Weight::Period, MEMORY)),
    })
}

fn exhaust(reader: &mut dyn Reader, choice: usize) {
    let Some(mut writer) = writer(reader.header(), choice) else { return };
    let mut stats = Stats::default();
    while let Ok(Some(event)) = reader.read() {
        if let ringtap_proto::Event::Sample(sample) = &event {
            assert!(sample.event < reader.header().events.len() && !sample.stack.frames.is_empty());
        }
        stats.add(&event);
        let _ = writer.write(&event);
    }
    let _ = writer.finish();
}

type Open = fn(Source<'_>) -> Result<Box<dyn Reader>, ReadError>;

pub fn binary(bytes: &[u8], recognizes: fn(&[u8]) -> bool, open: Open) {
    recognizes(bytes);
    if let Ok(mut reader) = open(&|| Ok(Box::new(Cursor::new(bytes.to_vec())))) {
        exhaust(&mut *reader, bytes.len());
    }
}

pub fn text(bytes: &[u8], recognizes: fn(&[u8]) -> bool, open: Open) {
    binary(String::from_utf8_lossy(bytes).as_bytes(), recognizes, open);
}

pub fn perfetto(bytes: &[u8]) {
    perfetto::is_trace(bytes);
    if let Ok(mut reader) = PerfettoReader::open(Cursor::new(bytes)) {
        exhaust(&mut reader, bytes.len());
    }
}

/// ringtap's, perf's or simpleperf's.
pub fn perf_data(bytes: &[u8]) {
    let symbol_options = SymbolOptions {
        paths: Arc::default(),
        read: Arc::new(|_| Vec::new()),
        symbolizer: None,
        proguard: Arc::default(),
        show_art_frames: false,
    };
    if Dialect::of(bytes) == Some(Dialect::Ringtap) {
        if let Ok(mut reader) = PerfDataReader::open(Cursor::new(bytes), &[]) {
            exhaust(&mut reader, bytes.len());
        }
    } else if let Ok(mut reader) =
        Importer::open(Cursor::new(bytes.to_vec()), &symbol_options, Arc::new(Machine), None)
    {
        exhaust(&mut reader, bytes.len());
    }
}
