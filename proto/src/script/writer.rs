//! The text that `perf script` prints, in the form that Perfetto and the Firefox Profiler read.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};

use crate::{Event, Header, Sample, Writer};

/// Writes a paragraph for each sample.
pub struct ScriptWriter<W: Write> {
    out: BufWriter<W>,
    header: Header,
    size: u64,
}

fn plain(name: &str) -> String {
    name.replace(char::is_control, " ")
}

impl<W: Write> ScriptWriter<W> {
    /// Writes nothing yet.
    pub fn new(out: W, header: &Header) -> Self {
        Self { out: BufWriter::new(out), header: header.clone(), size: 0 }
    }

    fn paragraph(&self, Sample { time, cpu, event, period, thread, stack, .. }: &Sample) -> String {
        let (seconds, micros) = (time / 1_000_000_000, time / 1000 % 1_000_000);
        let mut text = format!(
            "{} {}/{} [{cpu:03}] {seconds}.{micros:06}: {period} {}:\n",
            plain(Some(thread.name.trim()).filter(|it| !it.is_empty()).unwrap_or("[unknown]")),
            thread.process.pid,
            thread.tid,
            plain(self.header.events.get(*event).map_or("", |it| &it.name)),
        );
        for frame in &stack.frames {
            // Perfetto cuts a name at its last plus sign, so each has an offset.
            let known = frame.mapping.as_ref().zip(frame.function.as_ref());
            let offset = known.map_or(0, |(mapping, function)| {
                mapping.image_address(frame.address).saturating_sub(function.start)
            });
            let file = frame.mapping.as_ref().map_or("[unknown]", |it| &it.image.path);
            let _ = writeln!(
                text,
                "\t{:16x} {}+{offset:#x} ({})",
                frame.address,
                plain(&frame.name()),
                plain(file)
            );
        }
        if stack.verdict.is_cut() {
            let _ = writeln!(text, "\t{:16x} {}+0x0 ([unknown])", 0, crate::Stack::TRUNCATED);
        }
        text + "\n"
    }
}

impl<W: Write> Writer for ScriptWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let Event::Sample(sample) = event else { return Ok(()) };
        let text = self.paragraph(sample);
        self.size += text.len() as u64;
        self.out.write_all(text.as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}
