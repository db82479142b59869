//! `--hide` and `--show`: taking frames out of stacks, so that their time goes to their callers.

use foldhash::HashMap;
use regex_lite::Regex;
use ringtap_proto::summary::percent;
use ringtap_proto::{Frame, Function, Line, Sample, Shared, Stack};
use ringtap_unwinder::SymbolOptions;

use super::Selection;

/// The caches are cleared when one of them has this many entries.
const MAX_CACHED: usize = 100_000;

/// As in pprof, a pattern matches a function by its name, its source file or its library's path.
pub struct FrameHider {
    hide: Patterns,
    show: Patterns,
    /// For the source files of frames, if those get no lines of their own.
    with_lines: Option<SymbolOptions>,
    /// What is left of each frame and each stack, by `Shared::id`.
    frames: HashMap<u64, Option<Shared<Frame>>>,
    stacks: HashMap<u64, Shared<Stack>>,
    /// What stands in a stack that has no frame left.
    placeholder: Shared<Frame>,
    samples: u64,
    emptied_samples: u64,
}

/// Each with whether it has matched anything.
struct Patterns(Vec<(Regex, bool)>);

impl Patterns {
    fn new(patterns: &[Regex]) -> Self {
        Self(patterns.iter().map(|it| (it.clone(), false)).collect())
    }

    fn match_any(&mut self, texts: [&str; 3]) -> bool {
        self.0.iter_mut().fold(false, |any, (pattern, has_matched)| {
            let matches = texts.iter().any(|it| !it.is_empty() && pattern.is_match(it));
            *has_matched |= matches;
            any || matches
        })
    }
}

impl FrameHider {
    /// `None` if `selection` hides nothing.
    pub fn new(selection: &Selection, symbols: &SymbolOptions) -> Option<Self> {
        (!selection.hide.is_empty() || !selection.show.is_empty()).then(|| Self {
            hide: Patterns::new(&selection.hide),
            show: Patterns::new(&selection.show),
            with_lines: (!symbols.wants_lines()).then(|| symbols.with_local_lines()),
            frames: HashMap::default(),
            stacks: HashMap::default(),
            placeholder: Shared::new(Frame::hidden()),
            samples: 0,
            emptied_samples: 0,
        })
    }

    pub fn apply(&mut self, sample: &mut Sample) {
        self.apply_to_stack(&mut sample.stack);
        self.samples = self.samples.saturating_add(sample.count);
        if sample.stack.frames[0].id() == self.placeholder.id() {
            self.emptied_samples = self.emptied_samples.saturating_add(sample.count);
        }
    }

    pub fn apply_to_stack(&mut self, whole: &mut Shared<Stack>) {
        if self.frames.len().max(self.stacks.len()) >= MAX_CACHED {
            (self.frames, self.stacks) = Default::default();
        }
        *whole = self.stacks.get(&whole.id()).cloned().unwrap_or_else(|| {
            let stack = Shared::new(self.stack(whole));
            self.stacks.entry(whole.id()).or_insert(stack).clone()
        });
    }

    /// What the user may not expect of the result. Call it at the end.
    pub fn notes(&self, profile: &str) -> Vec<String> {
        let remedy = self.with_lines.as_ref().map_or("", |_| "; --inline adds inlined functions");
        let options = [("--hide", &self.hide), ("--show", &self.show)];
        let unused = options.into_iter().flat_map(|(option, patterns)| {
            patterns.0.iter().filter(|it| !it.1 && self.samples > 0).map(move |(pattern, _)| {
                format!("{option} {pattern} matches no function, source path or library's path in {profile}{remedy}")
            })
        });
        let emptied = (self.emptied_samples > 0).then(|| {
            let (share, name) = (percent(self.emptied_samples, self.samples), Frame::HIDDEN);
            format!("{share} of the samples of {profile} have no frame left; they count as {name}")
        });
        unused.chain(emptied).collect()
    }

    fn stack(&mut self, stack: &Stack) -> Stack {
        let (mut frames, mut kernel_frames) = (Vec::new(), 0);
        for (depth, frame) in stack.frames.iter().enumerate() {
            let left = self.frames.get(&frame.id()).cloned().unwrap_or_else(|| {
                let left = self.frame(frame);
                self.frames.entry(frame.id()).or_insert(left).clone()
            });
            kernel_frames += usize::from(left.is_some() && depth < stack.kernel_frames);
            frames.extend(left);
        }
        if frames.is_empty() {
            frames.push(self.placeholder.clone());
        }
        Stack { frames: frames.into(), kernel_frames, verdict: stack.verdict }
    }

    /// Each function that was inlined in it is hidden or shown by itself.
    fn frame(&mut self, frame: &Shared<Frame>) -> Option<Shared<Frame>> {
        let library = frame.mapping.as_ref().map_or("", |it| &it.image.path);
        if frame.lines.is_empty() {
            let looked_up = self.with_lines.as_ref().zip(frame.mapping.as_ref());
            let looked_up = looked_up.map(|(it, mapping)| it.frame_at(mapping, frame.address));
            let file = looked_up.as_ref().and_then(|it| it.lines.last()).map_or("", |it| &it.file);
            return self.keeps([&frame.name(), file, library]).then(|| frame.clone());
        }
        let mut lines = Vec::new();
        for (line, name) in frame.lines.iter().zip(frame.names()) {
            if self.keeps([&name, &line.file, library]) {
                lines.push(Line { function: name.into(), ..line.clone() });
            }
        }
        let outermost = &lines.last()?.function;
        if lines.len() == frame.lines.len() {
            return Some(frame.clone());
        }
        let function = if **outermost == *frame.name() {
            frame.function.clone()
        } else {
            let mapping = frame.mapping.as_ref();
            let start = mapping.map_or(frame.address, |it| it.image_address(frame.address));
            Some(Shared::new(Function { name: outermost.to_string(), start, size: 1 }))
        };
        Some(Shared::new(Frame { function, lines: lines.into(), ..Frame::clone(frame) }))
    }

    fn keeps(&mut self, texts: [&str; 3]) -> bool {
        let (is_hidden, is_shown) = (self.hide.match_any(texts), self.show.match_any(texts));
        !is_hidden && (is_shown || self.show.0.is_empty())
    }
}
