//! Finding where the source lines of a base profile have moved to, so that they can be compared.
//!
//! The old source is rarely at hand, so the samples must tell. Inserting or deleting text shifts all
//! lines below it alike. So each file gets the shifts that fit best, and changing the shift has a cost.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringtap_proto::summary::comparable_name;
use ringtap_proto::{Frame, Line, Sample, Shared, Stack};

/// The score of a shift that puts a line on a sampled line of the same function.
const SAMPLED: i64 = 2;
/// What it gains if both lines have the same [`Feature`].
const SAME_FEATURE: i64 = 4;
/// The cost of changing the shift.
const CHANGE: i64 = 5;
/// How many shifts are tried in one file.
const MAX_SHIFTS: usize = 64;
/// The caches of stacks are emptied at this size.
const MAX_STACKS: usize = 100_000;

/// A function's name and size. A Perfetto trace gives every function the size 1.
type Symbol = (Arc<str>, u64);

/// What a line can be recognised by.
#[derive(PartialEq, Eq, Hash)]
enum Feature {
    /// An instruction by its offset, and the depth of inlining.
    Instruction(Symbol, u64, usize),
    /// The names of a caller and its callee.
    Call(Arc<str>, Arc<str>),
}

/// What the samples of one profile show of its lines.
#[derive(Default)]
pub struct SampledLines {
    /// By id: the stacks that are not counted yet, with their numbers of samples.
    stacks: HashMap<u64, (Shared<Stack>, f64)>,
    lines: HashMap<Line, f64>,
    /// `None` for a feature that several lines have.
    features: HashMap<Feature, Option<Line>>,
    /// The samples at each offset.
    code: HashMap<Symbol, HashMap<u64, f64>>,
}

impl SampledLines {
    pub fn add(&mut self, sample: &Sample) {
        let known = self.stacks.entry(sample.stack.id());
        known.or_insert_with(|| (sample.stack.clone(), 0.0)).1 += sample.count as f64;
        if self.stacks.len() >= MAX_STACKS {
            self.count_stacks();
        }
    }

    fn count_stacks(&mut self) {
        for (stack, samples) in std::mem::take(&mut self.stacks).into_values() {
            // The kernel can interrupt any line, so it is no line's callee.
            let mut callee: Option<Arc<str>> = None;
            for frame in stack.frames.iter().skip(stack.kernel_frames) {
                let place = place_of(frame);
                if let Some((symbol, offset)) = place.clone() {
                    *self.code.entry(symbol).or_default().entry(offset).or_default() += samples;
                }
                for (depth, line) in frame.lines.iter().rev().enumerate().rev() {
                    let line = &comparable(line);
                    let call = callee
                        .replace(line.function.clone())
                        .map(|it| Feature::Call(line.function.clone(), it));
                    let instruction = place
                        .clone()
                        .map(|(symbol, offset)| Feature::Instruction(symbol, offset, depth));
                    if line.number > 0 {
                        *self.lines.entry(line.clone()).or_default() += samples;
                        for feature in call.into_iter().chain(instruction) {
                            self.features
                                .entry(feature)
                                .or_insert_with(|| Some(line.clone()))
                                .take_if(|it| it != line);
                        }
                    }
                }
                if frame.lines.is_empty() {
                    callee = frame.is_named().then(|| frame.name().into());
                }
            }
        }
    }

    /// The symbols whose code seems the same in `other`: most samples are at the same offsets.
    fn same_code<'a>(&'a self, other: &Self) -> HashSet<&'a Symbol> {
        let is_same = |own: &HashMap<u64, f64>, others: &HashMap<u64, f64>| {
            let [own_total, other_total] = [own, others].map(|it| it.values().sum::<f64>());
            let shared = own.iter().filter_map(|(offset, it)| {
                Some((it / own_total).min(others.get(offset)? / other_total))
            });
            shared.sum::<f64>() >= 0.5
        };
        let same = self
            .code
            .iter()
            .filter(|(symbol, own)| other.code.get(*symbol).is_some_and(|it| is_same(own, it)));
        same.map(|it| it.0).collect()
    }

    /// The line with the most samples in each function, by its name.
    fn hottest(&self) -> HashMap<&str, &Line> {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by(|a, b| a.1.total_cmp(b.1).then(a.0.number.cmp(&b.0.number)));
        lines.into_iter().map(|(line, _)| (&*line.function, line)).collect()
    }
}

fn comparable(line: &Line) -> Line {
    Line { function: comparable_name(&line.function), ..line.clone() }
}

/// The symbol of a frame that has lines, and the offset in it, or in its image if that is not known.
fn place_of(frame: &Frame) -> Option<(Symbol, u64)> {
    let (function, mapping) = frame.function.as_ref().zip(frame.mapping.as_ref())?;
    let start = if function.size > 1 { function.start } else { 0 };
    let symbol = (comparable_name(&frame.lines.last()?.function), function.size);
    Some((symbol, mapping.image_address(frame.address).wrapping_sub(start)))
}

/// From a file of the base: to a file of the new profile, and by how many lines.
type Shift = (Arc<str>, i64);

fn shift_between(old: &Line, new: &Line) -> Shift {
    (new.file.clone(), i64::from(new.number) - i64::from(old.number))
}

fn shifted(line: &Line, (file, distance): &Shift) -> Option<Line> {
    let number = u32::try_from(i64::from(line.number) + distance).ok().filter(|&it| it > 0)?;
    Some(Line { function: line.function.clone(), file: file.clone(), number })
}

/// Gives the stacks of a base profile the line numbers of the new one.
pub struct MovedLines {
    moves: HashMap<Line, Line>,
    /// By the id of the original.
    stacks: HashMap<u64, Shared<Stack>>,
    frames: HashMap<u64, Shared<Frame>>,
}

impl MovedLines {
    pub fn new(mut old: SampledLines, mut new: SampledLines) -> Self {
        old.count_stacks();
        new.count_stacks();
        let same_code = old.same_code(&new);
        let mut alike = HashSet::<(&Line, Shift)>::default();
        for (feature, line) in &old.features {
            if let (Some(line), Some(Some(other))) = (line, new.features.get(feature))
                && line.function == other.function
                && !matches!(feature, Feature::Instruction(symbol, ..) if !same_code.contains(symbol))
            {
                alike.insert((line, shift_between(line, other)));
            }
        }
        // By file: its lines, and how often each shift is suggested.
        let mut files = HashMap::<&str, (Vec<&Line>, BTreeMap<Shift, usize>)>::default();
        old.lines.keys().for_each(|line| files.entry(&line.file).or_default().0.push(line));
        let new_hottest = new.hottest();
        let hottest = old
            .hottest()
            .into_iter()
            .filter_map(|(name, line)| Some((line, shift_between(line, new_hottest.get(name)?))));
        for (line, shift) in alike.iter().cloned().chain(hottest) {
            *files.entry(&line.file).or_default().1.entry(shift).or_default() += 1;
        }

        let mut moves = HashMap::default();
        for (mut lines, suggested) in files.into_values() {
            let mut suggested: Vec<_> = suggested.into_iter().collect();
            suggested.sort_by_key(|it| std::cmp::Reverse(it.1));
            let Some(((file, _), _)) = suggested.first().cloned() else { continue };
            let suggested = suggested.into_iter().take(MAX_SHIFTS).map(|it| it.0);
            let shifts: Vec<_> = [(file, 0)].into_iter().chain(suggested).collect();
            lines.sort_by_key(|it| (it.number, &it.function));
            let chosen = best_path(lines.len(), shifts.len(), |line, shift| {
                let (line, shift) = (lines[line], &shifts[shift]);
                let is_sampled = shifted(line, shift).is_some_and(|it| new.lines.contains_key(&it));
                SAMPLED * i64::from(is_sampled)
                    + SAME_FEATURE * i64::from(alike.contains(&(line, shift.clone())))
            });
            for (line, shift) in lines.into_iter().zip(chosen) {
                // A file is not renamed on the word of a function's name alone.
                let shift = &shifts[shift];
                let moved = shifted(line, shift)
                    .filter(|it| it != line && (shift.1 != 0 || new.lines.contains_key(it)));
                moves.extend(moved.map(|it| (line.clone(), it)));
            }
        }
        Self { moves, stacks: HashMap::default(), frames: HashMap::default() }
    }

    pub fn renumber(&mut self, sample: &mut Sample) {
        if self.moves.is_empty() {
            return;
        } else if self.stacks.len() >= MAX_STACKS {
            (self.stacks, self.frames) = Default::default();
        }
        let stack = self.stacks.entry(sample.stack.id()).or_insert_with(|| {
            let frames = sample.stack.frames.iter().map(|frame| {
                let renumbered = self.frames.entry(frame.id()).or_insert_with(|| {
                    let lines = frame
                        .lines
                        .iter()
                        .map(|it| self.moves.get(&comparable(it)).unwrap_or(it).clone());
                    Shared::new(Frame { lines: lines.collect(), ..Frame::clone(frame) })
                });
                renumbered.clone()
            });
            Shared::new(Stack { frames: frames.collect(), ..*sample.stack })
        });
        sample.stack = stack.clone();
    }
}

/// Viterbi's algorithm: a state for each step, so that their scores, less [`CHANGE`] for each change
/// of state, are highest. The state before the first step is 0, which also wins a tie.
fn best_path(steps: usize, states: usize, score: impl Fn(usize, usize) -> i64) -> Vec<usize> {
    let best_of = |totals: &[i64]| (0..states).rev().max_by_key(|&it| totals[it]).unwrap_or(0);
    let mut totals: Vec<_> = (0..states).map(|it| if it == 0 { 0 } else { -CHANGE }).collect();
    let mut origins = Vec::new();
    for step in 0..steps {
        let best = best_of(&totals);
        let by_change = totals[best] - CHANGE;
        origins.push(
            (0..states)
                .map(|it| if totals[it] >= by_change { it } else { best })
                .collect::<Vec<_>>(),
        );
        for (state, total) in totals.iter_mut().enumerate() {
            *total = by_change.max(*total) + score(step, state);
        }
    }
    let mut state = best_of(&totals);
    let mut path: Vec<_> = origins
        .iter()
        .rev()
        .map(|origin| {
            let previous = origin[state];
            std::mem::replace(&mut state, previous)
        })
        .collect();
    path.reverse();
    path
}

#[cfg(test)]
mod tests {
    use ringtap_proto::Synthesizer;

    use super::*;

    /// Samples of one function, from each one's offset, line and count.
    fn samples(code: &[(u64, u32, u64)]) -> Vec<Sample> {
        let mut synthesizer = Synthesizer::default();
        let (frame, thread) = (synthesizer.frame("/a", "f"), synthesizer.thread(1, "", 1, ""));
        let sample = |&(offset, number, count): &(u64, u32, u64)| {
            let lines = [Line { function: "f".into(), file: "a.c".into(), number }].into();
            let frame = Frame { address: frame.address + offset, lines, ..Frame::clone(&frame) };
            let stack = synthesizer.stack(&[Shared::new(frame)]);
            Sample { count, ..Sample::new(0, 0, 0, 1, thread.clone(), stack) }
        };
        code.iter().map(sample).collect()
    }

    fn renumbered(old: &[(u64, u32, u64)], new: &[(u64, u32, u64)]) -> Vec<u32> {
        let [old_lines, new_lines] = [old, new].map(|code| {
            let mut lines = SampledLines::default();
            samples(code).iter().for_each(|it| lines.add(it));
            lines
        });
        let (mut moved, mut old) = (MovedLines::new(old_lines, new_lines), samples(old));
        old.iter_mut().for_each(|it| moved.renumber(it));
        old.iter().map(|it| it.stack.frames[0].lines[0].number).collect()
    }

    const OLD: [(u64, u32, u64); 4] = [(0, 10, 50), (1, 11, 20), (2, 12, 20), (3, 15, 10)];

    #[test]
    fn lines_below_an_inserted_one_move() {
        assert_eq!(renumbered(&OLD, &[(0, 11, 50), (1, 12, 20), (2, 13, 20)]), [11, 12, 13, 16]);
        assert_eq!(
            renumbered(&OLD, &[(0, 10, 50), (1, 11, 20), (2, 13, 20), (3, 16, 9)]),
            [10, 11, 13, 16]
        );
        // The code has changed too.
        assert_eq!(
            renumbered(&OLD, &[(4, 17, 90), (5, 18, 20), (6, 19, 20), (7, 22, 9)]),
            [17, 18, 19, 22]
        );
    }

    #[test]
    fn cost_that_moves_to_another_line_is_no_moved_line() {
        assert_eq!(
            renumbered(&OLD, &[(0, 10, 5), (1, 11, 90), (2, 12, 20), (3, 15, 9)]),
            [10, 11, 12, 15]
        );
        assert_eq!(renumbered(&OLD[..1], &[(1, 11, 50)]), [10]);
    }
}
