//! Writes folded stacks. Samples are first summed by the ids of their thread and stack, so that the
//! names of each distinct frame are processed only once.

use std::io::{self, BufWriter, Write};
use std::ops::Range;

use foldhash::HashMap;

use super::has_fractions;
use super::reader::is_blank_or_comment;
use crate::text::protect_start;
use crate::{Event, Frame, Header, Sample, Shared, Stack, Thread, Writer};

/// What the number at the end of a line adds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weight {
    /// The number of samples. Off-CPU intervals are left out.
    #[default]
    Samples,
    /// The samples' periods. If the event is a clock, off-CPU intervals are added too.
    Period,
}

/// Stacks that differ only in their addresses fold into one line. Once the stacks that are kept by
/// id take this many bytes, they are summed by name and released.
const MAX_UNSUMMED: usize = 4 << 20;

/// Writes the samples of a recording's first event as folded stacks.
pub struct FoldedWriter<W: Write> {
    out: BufWriter<W>,
    weight: Weight,
    adds_off_cpu: bool,
    has_fractions: bool,
    /// The sums that are not yet folded by name, by the ids of their thread and stack.
    lines: HashMap<(u64, u64), Line>,
    unsummed_size: usize,
    /// The sums that are folded by name. A key lists indexes into `names`, outermost first.
    sums: HashMap<Box<[u32]>, u64>,
    sums_size: usize,
    names: Names,
    /// The memory limit in bytes. When it is reached, the sums so far are written out, and a stack
    /// may then appear on several lines. Readers of the format add such lines up.
    memory: usize,
    size: u64,
}

struct Line {
    thread: Shared<Thread>,
    stack: Shared<Stack>,
    weight: u64,
}

/// Interns names, so that lines can be sorted and compared as lists of numbers.
#[derive(Default)]
struct Names {
    numbers: HashMap<String, u32>,
    /// For the id of each frame or thread, the range of `runs` that holds the numbers of its names.
    known: HashMap<u64, Range<usize>>,
    runs: Vec<u32>,
    size: usize,
}

impl Names {
    fn number(&mut self, name: &str) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(name.chars().map(without_separators).collect()).or_insert_with(|| {
            self.size += 64 + name.len();
            next
        })
    }

    /// The name numbers of the frame or thread `id`. `find` computes them on first use.
    fn run(&mut self, id: u64, find: impl FnOnce(&mut Self) -> Vec<u32>) -> &[u32] {
        let range = self.known.get(&id).cloned().unwrap_or_else(|| {
            let (start, numbers) = (self.runs.len(), find(self));
            self.size += 48 + size_of_val(&numbers[..]);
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

    /// Returns the names in sorted order, and renumbers `numbers` to index that order.
    fn sort<'a>(self, numbers: impl Iterator<Item = &'a mut u32>) -> Vec<String> {
        let mut names: Vec<_> = self.numbers.into_iter().collect();
        names.sort_unstable();
        let mut places = vec![0; names.len()];
        names.iter().zip(0..).for_each(|(name, place)| places[name.1 as usize] = place);
        numbers.for_each(|number| *number = places[*number as usize]);
        names.into_iter().map(|name| name.0).collect()
    }
}

impl<W: Write> FoldedWriter<W> {
    /// Creates a writer that uses at most about `memory` bytes for summing stacks.
    pub fn new(out: W, header: &Header, weight: Weight, memory: usize) -> Self {
        Self {
            out: BufWriter::with_capacity(1 << 16, out),
            weight: if has_fractions(header) { Weight::Period } else { weight },
            has_fractions: has_fractions(header),
            adds_off_cpu: weight.adds_off_cpu(header),
            lines: HashMap::default(),
            unsummed_size: 0,
            sums: HashMap::default(),
            sums_size: 0,
            names: Names::default(),
            memory,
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

    fn sum_by_name(&mut self) {
        let (names, mut numbers) = (&mut self.names, Vec::new());
        let truncated = names.number(Stack::TRUNCATED);
        for (_, Line { thread, stack, weight }) in self.lines.drain() {
            numbers.clear();
            numbers.extend(names.of_thread(&thread));
            numbers.extend(stack.verdict.is_cut().then_some(truncated));
            stack.frames.iter().rev().for_each(|frame| numbers.extend(names.of_frame(frame)));
            let sum = self.sums.entry(numbers[..].into()).or_insert_with(|| {
                self.sums_size += 80 + size_of_val(&numbers[..]);
                0
            });
            *sum = sum.saturating_add(weight);
        }
        self.unsummed_size = 0;
    }

    fn format_weight(&self, weight: u64) -> String {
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

/// Replaces the characters that would end a frame or a line, since the format has no escapes.
fn without_separators(character: char) -> char {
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
            self.unsummed_size += 160 + size_of_val(&stack.frames[..]);
            Line { thread: thread.clone(), stack: stack.clone(), weight: 0 }
        });
        line.weight = line.weight.saturating_add(weight);
        if self.unsummed_size >= MAX_UNSUMMED.min(self.memory / 2) {
            self.sum_by_name();
        }
        let used = self.unsummed_size + self.sums_size + self.names.size;
        if used < self.memory { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.sum_by_name();
        let mut lines: Vec<_> = self.sums.drain().collect();
        let numbers = lines.iter_mut().flat_map(|line| &mut line.0);
        let names = std::mem::take(&mut self.names).sort(numbers);
        lines.sort_unstable();

        let mut text = String::new();
        for (numbers, weight) in lines {
            text.clear();
            text.extend(numbers.iter().flat_map(|&it| [names[it as usize].as_str(), ";"]));
            text.pop();
            text.extend([" ", &self.format_weight(weight), "\n"]);
            let is_comment = is_blank_or_comment(&text);
            protect_start(&mut text, is_comment);
            self.out.write_all(text.as_bytes())?;
            self.size += text.len() as u64;
        }
        self.sums_size = 0;
        self.out.flush()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &'static str, memory: usize) -> String {
        let mut reader = crate::folded::open(&|| Ok(Box::new(text.as_bytes()))).unwrap();
        let mut out = Vec::new();
        let mut writer = FoldedWriter::new(&mut out, reader.header(), Weight::Samples, memory);
        while let Some(event) = reader.read().unwrap() {
            let Event::Sample(sample) = event else { continue };
            for _ in 0..1000 {
                let stack = Stack { frames: sample.stack.frames.clone(), ..*sample.stack };
                let stack = Shared::new(stack);
                writer.write(&Event::Sample(Sample { stack, ..sample.clone() })).unwrap();
            }
        }
        writer.finish().unwrap();
        drop(writer);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn many_stacks_with_few_names_make_few_lines_in_little_memory() {
        let text = "main;z 2\nmain;a 1\nmain;z 3\n";
        assert_eq!(rewritten(text, 10_000), "main;a 1000\nmain;z 5000\n");
        let pieces = rewritten(text, 0);
        assert_eq!(pieces.lines().filter(|it| *it == "main;z 3").count(), 1000);
        assert_eq!(pieces.lines().count(), 3000);
    }
}
