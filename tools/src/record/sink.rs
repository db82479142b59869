use std::io;

use ringtap_proto::{Event, Header, Stats, Writer};
use ringtap_recorder::Sink;

use crate::output::Output;
use crate::terminal::{StatusLine, counted};

const FLUSH_INTERVAL_NS: u64 = 450_000_000;

/// Counts the events of a recording, and passes them to each of its outputs.
pub struct Recording {
    outputs: Vec<Output>,
    stats: Stats,
    status: StatusLine,
    start: u64,
    last_flush: u64,
}

impl Recording {
    pub fn new(outputs: Vec<Output>, header: &Header) -> Self {
        let start = header.start.monotonic;
        Self {
            outputs,
            stats: Stats::default(),
            status: StatusLine::default(),
            start,
            last_flush: start,
        }
    }

    pub fn into_stats(self) -> Stats {
        self.stats
    }
}

impl Sink for Recording {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.stats.add(event);
        self.outputs.iter_mut().try_for_each(|output| output.write(event))
    }

    fn reached(&mut self, time: u64) -> io::Result<()> {
        if time < self.last_flush + FLUSH_INTERVAL_NS {
            return Ok(());
        }
        self.last_flush = time;
        let seconds = (time - self.start) / 1_000_000_000;
        let samples = counted(self.stats.samples, "sample", "samples");
        self.status.show(&format!("[ringtap: {seconds} s, {samples}, {} lost]", self.stats.lost()));
        self.outputs.iter_mut().try_for_each(Writer::flush)
    }

    fn finish(&mut self) -> io::Result<()> {
        self.outputs.iter_mut().try_for_each(Writer::finish)
    }
}
