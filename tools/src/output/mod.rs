//! The files that a command writes.

mod destination;
mod staged;

use std::io;

use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{Event, Header, Writer};

pub use self::destination::{Destination, Format};
pub use self::staged::StagedFile;

/// A profile that is being written.
pub struct Output {
    writer: Box<dyn Writer + Send>,
    file: StagedFile,
}

impl Output {
    pub fn start(format: Format, file: StagedFile, header: &Header) -> io::Result<Self> {
        let start = || -> io::Result<Box<dyn Writer + Send>> {
            Ok(match format {
                Format::PerfData => Box::new(PerfDataWriter::new(file.handle()?, header)?),
                Format::Perfetto => Box::new(PerfettoWriter::new(file.handle()?, header)?),
            })
        };
        Ok(Self { writer: start().map_err(|error| file.explain(error))?, file })
    }
}

impl Writer for Output {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.file.keep_if_unfinished();
        self.writer.write(event).map_err(|error| self.file.explain(error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.file.explain(error))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.writer.finish().map_err(|error| self.file.explain(error))?;
        self.file.commit()
    }
}
