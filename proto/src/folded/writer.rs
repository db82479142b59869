//! Folded stacks: a line of `thread;root;...;leaf WEIGHT` for each stack.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use foldhash::HashMap;

use crate::{Event, Header, Sample, Shared, Stack, Thread, Writer};

/// What a sample counts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weight {
    /// One. Intervals off the CPU are left out.
    #[default]
    Samples,
    /// Its period. Intervals off the CPU are added to the time on it.
    Period,
}

/// Writes the samples of a recording's first event.
pub struct FoldedWriter<W: Write> {
    out: BufWriter<W>,
    weight: Weight,
    adds_off_cpu: bool,
    /// By the ids of thread and stack.
    lines: HashMap<(u64, u64), Line>,
    /// When `lines` takes this many bytes, they are written. Readers add up lines that repeat.
    memory: usize,
    used: usize,
    size: u64,
}

struct Line {
    thread: Shared<Thread>,
    stack: Shared<Stack>,
    weight: u64,
}

impl Line {
    fn names(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let mark = self.stack.verdict.is_cut().then_some(Stack::TRUNCATED);
        let start = [Some(self.thread.name.as_str()), mark].into_iter().flatten();
        start.map(Cow::from).chain(self.stack.frames.iter().rev().map(|frame| frame.name()))
    }
}

impl<W: Write> FoldedWriter<W> {
    /// Will use about `memory` bytes at most to add up stacks.
    pub fn new(out: W, header: &Header, weight: Weight, memory: usize) -> Self {
        Self {
            out: BufWriter::new(out),
            weight,
            adds_off_cpu: weight.adds_off_cpu(header),
            lines: HashMap::default(),
            memory,
            used: 0,
            size: 0,
        }
    }

    fn weight_of(&self, sample: &Sample) -> Option<u64> {
        match self.weight {
            Weight::Samples => (sample.event == 0).then_some(1),
            Weight::Period => (sample.event == 0 || self.adds_off_cpu && sample.off_cpu.is_some())
                .then_some(sample.period),
        }
    }
}

impl Weight {
    fn adds_off_cpu(self, header: &Header) -> bool {
        self == Self::Period && header.events.first().is_some_and(|it| it.is_clock())
    }
    /// The names of the events in `header` that folded stacks of this weight leave out.
    pub fn omitted(self, header: &Header) -> impl Iterator<Item = &str> {
        let others = header.events.iter().skip(1);
        others
            .filter(move |it| !(it.is_off_cpu() && self.adds_off_cpu(header)))
            .map(|it| it.name.as_str())
    }
}

/// The format has no way to quote its separators.
fn plain(character: char) -> char {
    match character {
        ';' => ':',
        _ if character.is_control() => ' ',
        _ => character,
    }
}

impl<W: Write> Writer for FoldedWriter<W> {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        let Event::Sample(sample @ Sample { thread, stack, .. }) = event else { return Ok(()) };
        let Some(weight) = self.weight_of(sample) else { return Ok(()) };
        let line = self.lines.entry((thread.id(), stack.id())).or_insert_with(|| {
            self.used += 160 + size_of_val(&stack.frames[..]);
            Line { thread: thread.clone(), stack: stack.clone(), weight: 0 }
        });
        line.weight = line.weight.saturating_add(weight);
        if self.used < self.memory { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut lines: Vec<_> = self.lines.drain().map(|entry| entry.1).collect();
        lines.sort_unstable_by(|a, b| a.names().cmp(b.names()));
        for equal in lines.chunk_by(|a, b| a.names().eq(b.names())) {
            let names: Vec<String> =
                equal[0].names().map(|it| it.chars().map(plain).collect()).collect();
            let weight = equal.iter().fold(0, |sum: u64, line| sum.saturating_add(line.weight));
            let text = format!("{} {weight}\n", names.join(";"));
            self.out.write_all(text.as_bytes())?;
            self.size += text.len() as u64;
        }
        self.used = 0;
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}
