//! Flame graphs and call graphs as outputs.
//!
//! They weigh a sample by its period, as reports do: many profiles have no meaningful count.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use ringtap_proto::summary::{self, CallTree, Group, Measure, Shape, Summarizer};
use ringtap_proto::{Event, Header, Writer};

type Draw = fn(&mut dyn Write, &CallTree, &Measure) -> io::Result<()>;

pub fn flame_graph(file: File, header: &Header) -> io::Result<Box<dyn Writer + Send>> {
    let shape = Shape { group: Some(Group::ThreadName), ..Shape::default() };
    Ok(Box::new(Picture::new(file, header, shape, summary::write_flame_graph)))
}

pub fn call_graph(file: File, header: &Header) -> io::Result<Box<dyn Writer + Send>> {
    Ok(Box::new(Picture::new(file, header, Shape::default(), summary::write_call_graph)))
}

/// Adds samples up, and draws them at the end.
struct Picture {
    file: File,
    measure: Measure,
    summarizer: Summarizer,
    draw: Draw,
}

impl Picture {
    fn new(file: File, header: &Header, shape: Shape, draw: Draw) -> Self {
        let measure = Measure::new(header, 0);
        Self { file, measure, summarizer: Summarizer::new(shape), draw }
    }
}

impl Writer for Picture {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let Event::Sample(sample) = event else { return Ok(()) };
        self.measure.of(sample).map_or(Ok(()), |sum| self.summarizer.add(sample, sum))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> u64 {
        self.file.metadata().map_or(0, |it| it.len())
    }

    fn memory(&self) -> usize {
        self.summarizer.memory()
    }

    fn finish(&mut self) -> io::Result<()> {
        let summarizer = std::mem::replace(&mut self.summarizer, Summarizer::new(Shape::default()));
        let mut out = BufWriter::new(&self.file);
        (self.draw)(&mut out, &summarizer.finish(), &self.measure)?;
        out.flush()
    }
}
