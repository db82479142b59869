//! Writes `perf script` text, in the form that Perfetto and the Firefox Profiler can import.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};

use foldhash::HashMap;

use super::{INLINED, UNKNOWN};
use crate::memory::hashed;
use crate::text::{one_line, protect_start};
use crate::{Event, Header, Sample, Stack, Thread, Writer};

/// The text cache is cleared when it takes this many bytes.
const MAX_REMEMBERED: usize = 32 << 20;
/// The most bytes of a thread's name that are written. Only so many words of a heading are read.
const MAX_THREAD_NAME: usize = 256;

/// Writes samples as `perf script` prints them. A sample that stands for several is written once,
/// with their total period.
pub struct ScriptWriter<W: Write> {
    out: BufWriter<W>,
    events: Vec<String>,
    texts: Texts,
    size: u64,
}

/// A cache of the formatted text of each thread and stack, by [`Shared::id`](crate::Shared::id).
#[derive(Default)]
struct Texts {
    by_id: HashMap<u64, Box<str>>,
    size: usize,
}

impl Texts {
    fn get(&mut self, id: u64, format: impl FnOnce() -> String) -> &str {
        if self.size > MAX_REMEMBERED {
            *self = Self::default();
        }
        self.by_id.entry(id).or_insert_with(|| {
            let text = format();
            self.size += hashed::<(u64, Box<str>)>() + text.len();
            text.into()
        })
    }
}

fn thread_text(thread: &Thread) -> String {
    let name = one_line(&thread.name[..thread.name.floor_char_boundary(MAX_THREAD_NAME)]);
    let name = Some(name.trim()).filter(|it| !it.is_empty()).unwrap_or(UNKNOWN);
    let mut text = format!("{name} {}/{}", thread.process.pid, thread.tid);
    let is_comment = text.starts_with("# ");
    protect_start(&mut text, is_comment);
    text
}

fn stack_text(stack: &Stack) -> String {
    let mut text = String::new();
    // Perfetto cuts a name at its last plus sign, so every name gets an offset.
    let mut add = |address: u64, name: &str, offset: u64, file: &str| {
        let _ =
            writeln!(text, "\t{address:16x} {}+{offset:#x} ({})", one_line(name), one_line(file));
    };
    for frame in &stack.frames {
        let known = frame.mapping.as_ref().zip(frame.function.as_ref());
        let offset = known.map_or(0, |(mapping, function)| {
            mapping.image_address(frame.address).saturating_sub(function.start)
        });
        frame.inlined().iter().for_each(|it| add(frame.address, &it.function, offset, INLINED));
        let file = frame.mapping.as_ref().map_or(UNKNOWN, |it| &it.image.path);
        add(frame.address, &frame.name(), offset, file);
    }
    if stack.verdict.is_cut() {
        add(0, Stack::TRUNCATED, 0, UNKNOWN);
    }
    text + "\n"
}

impl<W: Write> ScriptWriter<W> {
    /// Creates a writer for the events in `header`.
    pub fn new(out: W, header: &Header) -> Self {
        let events = header.events.iter().map(|it| one_line(&it.name).replace(' ', "_")).collect();
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            events,
            texts: Texts::default(),
            size: 0,
        }
    }

    fn paragraph(&mut self, sample: &Sample) -> io::Result<()> {
        let Sample { time, cpu, period, thread, stack, .. } = sample;
        let (seconds, micros) = (time / 1_000_000_000, time / 1000 % 1_000_000);
        let event = self.events.get(sample.event).map_or("", String::as_str);
        let thread = self.texts.get(thread.id(), || thread_text(thread));
        let heading = format!("{thread} [{cpu:03}] {seconds}.{micros:06}: {period} {event}:\n");
        for text in [heading.as_str(), self.texts.get(stack.id(), || stack_text(stack))] {
            self.size += text.len() as u64;
            self.out.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

impl<W: Write> Writer for ScriptWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let Event::Sample(sample) = event else { return Ok(()) };
        self.paragraph(sample)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.texts = Texts::default();
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn memory(&self) -> usize {
        self.texts.size
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_sum_is_one_paragraph() {
        let mut reader = crate::folded::open(&|| Ok(Box::new(&b"main 99999999994\n"[..]))).unwrap();
        let mut text = [0; 200];
        let mut writer = ScriptWriter::new(&mut text[..], reader.header());
        while let Some(event) = reader.read().unwrap() {
            writer.write(&event).unwrap();
        }
        writer.finish().unwrap();
        drop(writer);
        assert_eq!(String::from_utf8_lossy(&text).matches(" main+").count(), 1);
    }
}
