//! Samples are added up by id, and names are touched only once for each distinct frame.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use foldhash::HashMap;

use super::has_fractions;
use crate::{Event, Frame, Header, Sample, Shared, Stack, Thread, Writer};

/// What a sample counts for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weight {
    /// The observations that it adds up. Intervals off the CPU are left out.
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
    has_fractions: bool,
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

/// Numbers the distinct names, so that lines are sorted and compared as numbers.
#[derive(Default)]
struct Names {
    numbers: HashMap<String, u32>,
    /// By the id of a frame or a thread: where its names are in `runs`.
    known: HashMap<u64, Range<usize>>,
    runs: Vec<u32>,
}

impl Names {
    fn number(&mut self, name: &str) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(name.chars().map(plain).collect()).or_insert(next)
    }

    /// The numbers that `find` gave when `id` was new.
    fn run(&mut self, id: u64, find: impl FnOnce(&mut Self) -> Vec<u32>) -> &[u32] {
        let range = self.known.get(&id).cloned().unwrap_or_else(|| {
            let (start, numbers) = (self.runs.len(), find(self));
            self.runs.extend(numbers);
            self.known.insert(id, start..self.runs.len());
            start..self.runs.len()
        });
        &self.runs[range]
    }

    fn of_frame(&mut self, frame: &Shared<Frame>) -> &[u32] {
        self.run(frame.id(), |names| frame.names().rev().map(|it| names.number(&it)).collect())
    }

    fn of_thread(&mut self, thread: &Shared<Thread>) -> &[u32] {
        let name = Some(&thread.name).filter(|it| !it.is_empty());
        self.run(thread.id(), |names| name.iter().map(|it| names.number(it)).collect())
    }

    /// The names in alphabetical order. Each of `numbers` becomes its name's place among them.
    fn sort(self, numbers: &mut [u32]) -> Vec<String> {
        let mut names: Vec<_> = self.numbers.into_iter().collect();
        names.sort_unstable();
        let mut places = vec![0; names.len()];
        names.iter().zip(0..).for_each(|(name, place)| places[name.1 as usize] = place);
        numbers.iter_mut().for_each(|number| *number = places[*number as usize]);
        names.into_iter().map(|name| name.0).collect()
    }
}

impl<W: Write> FoldedWriter<W> {
    /// Will use about `memory` bytes at most to add up stacks.
    pub fn new(out: W, header: &Header, weight: Weight, memory: usize) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            weight: if has_fractions(header) { Weight::Period } else { weight },
            has_fractions: has_fractions(header),
            adds_off_cpu: weight.adds_off_cpu(header),
            lines: HashMap::default(),
            memory,
            used: 0,
            size: 0,
        }
    }

    fn weight_of(&self, sample: &Sample) -> Option<u64> {
        match self.weight {
            Weight::Samples => (sample.event == 0).then_some(sample.count),
            Weight::Period => (sample.event == 0 || self.adds_off_cpu && sample.off_cpu.is_some())
                .then_some(sample.period),
        }
    }

    fn spell(&self, weight: u64) -> String {
        if !self.has_fractions {
            return weight.to_string();
        }
        let decimal = format!("{}.{:06}", weight / 1_000_000, weight % 1_000_000);
        decimal.trim_end_matches('0').trim_end_matches('.').to_owned()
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
        let (mut names, mut numbers, mut lines) = (Names::default(), Vec::new(), Vec::new());
        let truncated = names.number(Stack::TRUNCATED);
        for (_, Line { thread, stack, weight }) in self.lines.drain() {
            let start = numbers.len();
            numbers.extend(names.of_thread(&thread));
            numbers.extend(stack.verdict.is_cut().then_some(truncated));
            stack.frames.iter().rev().for_each(|frame| numbers.extend(names.of_frame(frame)));
            lines.push((start..numbers.len(), weight));
        }
        let names = names.sort(&mut numbers);
        let mut lines: Vec<_> = lines.into_iter().map(|it| (&numbers[it.0], it.1)).collect();
        lines.sort_unstable();

        let mut text = String::new();
        for equal in lines.chunk_by(|a, b| a.0 == b.0) {
            let weight = equal.iter().fold(0, |sum: u64, line| sum.saturating_add(line.1));
            text.clear();
            text.extend(equal[0].0.iter().flat_map(|&it| [names[it as usize].as_str(), ";"]));
            text.pop();
            text.extend([" ", &self.spell(weight), "\n"]);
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
