//! What a page is made from: each thread's samples, and the stacks and functions that they refer to.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use ringtap_proto::summary::{Group, Kind, Place};
use ringtap_proto::{Frame, Sample, Shared, Stack, Thread};

use super::shrink::Dropped;
use super::stack_tree::StackTree;
use crate::own_code::own_level;

pub type Set<T> = indexmap::IndexSet<T, RandomState>;
pub type Map<K, V> = indexmap::IndexMap<K, V, RandomState>;

/// How many states a thread can be in: running, preempted and sleeping, in that order.
pub const STATES: u32 = 3;
/// The caches of stacks and frames are cleared when one of them reaches this size.
const MAX_KNOWN: usize = 500_000;

pub struct Function {
    pub place: Place,
    /// Whether it is the program's own, and not the system's.
    pub is_own: bool,
    /// Whether it is no function, but the name of a thread at the root of its stacks.
    pub is_thread: bool,
}

/// A place in a function. A frame has one for each function that was inlined there, and one more.
/// Each field is 0 if it is not known.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: u32,
    pub file: u32,
    pub line: u32,
    /// The machine code that it is in, and its address in that code's image. Once there are
    /// listings, they are the indexes of a listing and of an instruction in it.
    pub code: u32,
    pub address: u64,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// It is 0 in a base, and in a profile without times.
    pub time: u64,
    pub weight: u64,
    pub count: u64,
    pub stack: u32,
    /// The index of its event times [`STATES`], plus that of its state.
    pub kind: u32,
}

pub struct Track {
    /// As it was last seen.
    pub thread: Shared<Thread>,
    pub is_base: bool,
    pub samples: Vec<Entry>,
    pub markers: Vec<(Range<u64>, String)>,
}

/// The first entry of each table stands for the root, or for nothing.
#[derive(Default)]
pub struct Tables {
    /// Whether there is a base. Functions are then matched by name alone, as in reports.
    compares: bool,
    pub functions: Map<(Place, bool), Function>,
    pub files: Set<Arc<str>>,
    /// A symbol's function and build id. Most formats do not say where a symbol starts.
    pub code: Set<(u32, Vec<u8>)>,
    /// With a frame that is there.
    pub locations: Map<Location, Option<Shared<Frame>>>,
    pub stacks: StackTree,
    /// By side, pid and tid, and by name if there is no tid.
    pub tracks: Map<(bool, u32, u32, String), Track>,
    pub sample_count: usize,
    pub marker_count: usize,
    pub dropped: Dropped,
    /// By the ids of a thread and a stack: the indexes of their track and their node.
    known_stacks: HashMap<(u64, u64), (usize, u32)>,
    /// By a frame's id: its locations, outermost first.
    known_frames: HashMap<u64, Vec<u32>>,
}

impl Tables {
    pub fn new(compares: bool) -> Self {
        let mut tables = Self { compares, ..Self::default() };
        tables.files.insert("".into());
        tables.code.insert(Default::default());
        tables.label("all", false);
        tables
    }

    pub fn add_sample(&mut self, sample: &Sample, is_base: bool) {
        let Sample { time, period: weight, count, thread, stack, .. } = sample;
        if *count == 0 {
            return;
        }
        let key = (thread.id(), stack.id());
        let (track, stack) = self.known_stacks.get(&key).copied().unwrap_or_else(|| {
            if self.known_stacks.len().max(self.known_frames.len()) >= MAX_KNOWN {
                (self.known_stacks, self.known_frames) = Default::default();
            }
            let found = (self.track(thread, is_base), self.node(thread, stack, is_base));
            self.known_stacks.insert(key, found);
            found
        });
        let state = sample.off_cpu.map_or(0, |it| if it.preempted { 1 } else { 2 });
        let kind = sample.event as u32 * STATES + state;
        let entry = Entry { time: *time, weight: *weight, count: *count, stack, kind };
        self.tracks[track].samples.push(entry);
        self.sample_count += 1;
    }

    pub fn add_marker(&mut self, thread: &Shared<Thread>, name: &str, span: &Range<u64>) {
        let track = self.track(thread, false);
        self.tracks[track].markers.push((span.start..span.end.max(span.start), name.to_owned()));
        self.marker_count += 1;
    }

    pub fn samples(&self) -> impl Iterator<Item = &Entry> {
        self.tracks.values().flat_map(|it| &it.samples)
    }

    pub fn location(&self, index: u32) -> Location {
        self.locations.get_index(index as usize).map(|it| *it.0).unwrap_or_default()
    }

    /// The location of something that is no code.
    pub fn label(&mut self, name: &str, is_thread: bool) -> u32 {
        let function = self.function(Place::label(name), is_thread);
        self.locations.insert_full(Location { function, ..Location::default() }, None).0 as u32
    }

    /// `moved` has the new node for each of the old ones.
    pub fn replace_stacks(&mut self, stacks: StackTree, moved: &[u32]) {
        let samples = self.tracks.values_mut().flat_map(|it| &mut it.samples);
        samples.for_each(|it| it.stack = moved[it.stack as usize]);
        self.stacks = stacks;
        self.known_stacks.clear();
    }

    /// For each node, the share of its event's total that the samples there have.
    pub fn shares(&self) -> Vec<f64> {
        let (mut totals, mut shares) =
            (HashMap::<u32, f64>::default(), vec![0.0; self.stacks.len()]);
        for it in self.samples() {
            *totals.entry(it.kind / STATES).or_default() += it.weight as f64;
        }
        for it in self.samples() {
            shares[it.stack as usize] += it.weight as f64 / totals[&(it.kind / STATES)].max(1.0);
        }
        shares
    }

    /// An upper estimate in bytes, with what is needed to finish the page.
    pub fn memory(&self) -> usize {
        self.sample_count * 2 * size_of::<Entry>()
            + self.stacks.len() * 96
            + self.known_stacks.len() * 112
            + (self.locations.len() + self.known_frames.len() + self.marker_count) * 256
            + (self.functions.len() + self.tracks.len()) * 1024
    }

    fn track(&mut self, thread: &Shared<Thread>, is_base: bool) -> usize {
        let name = if thread.tid == 0 { thread.name.clone() } else { String::new() };
        let entry = self.tracks.entry((is_base, thread.process.pid, thread.tid, name));
        let (index, samples, markers) = (entry.index(), Vec::new(), Vec::new());
        entry.or_insert(Track { thread: thread.clone(), is_base, samples, markers }).thread =
            thread.clone();
        index
    }

    fn node(&mut self, thread: &Thread, stack: &Stack, is_base: bool) -> u32 {
        let name = Group::ThreadName.name(thread, false).map(|it| self.label(&it, true));
        let cut = stack.verdict.is_cut().then(|| self.label(Stack::TRUNCATED, false));
        let labels = name.into_iter().chain(cut);
        let mut node = labels.fold(StackTree::ROOT, |node, it| self.stacks.child(node, it));
        let mut known = std::mem::take(&mut self.known_frames);
        for frame in stack.frames.iter().rev() {
            let locations = known.entry(frame.id()).or_insert_with(|| self.locate(frame, is_base));
            node = locations.iter().fold(node, |node, &it| self.stacks.child(node, it));
        }
        self.known_frames = known;
        node
    }

    /// The base's code is not listed, so it keeps only its files, by which frames can be hidden.
    fn locate(&mut self, frame: &Shared<Frame>, is_base: bool) -> Vec<u32> {
        let (outermost, own) = (Place::function(frame), own_level(frame));
        let is_code = outermost.kind != Kind::Kernel && outermost.kind != Kind::Unnamed;
        let symbol = self.function(outermost.clone(), false);
        let (code, address) = frame.mapping.as_ref().filter(|_| !is_base).map_or((0, 0), |it| {
            let code = self.code.insert_full((symbol, it.image.build_id.clone())).0;
            (code as u32, it.image_address(frame.address))
        });
        let levels = (0..=frame.inlined().len()).rev().map(|level| {
            let function = frame.inlined().get(level).map_or(symbol, |it| {
                self.function(Place { name: it.function.clone(), ..outermost.clone() }, false)
            });
            self.functions[function as usize].is_own |= is_code && own == Some(level);
            let source = frame.lines.get(level).filter(|it| !it.file.is_empty());
            let file = source.map_or(0, |it| self.files.insert_full(it.file.clone()).0 as u32);
            let line = source.filter(|_| !is_base).map_or(0, |it| it.number);
            let entry = self.locations.entry(Location { function, file, line, code, address });
            let index = entry.index();
            entry.or_insert_with(|| (!is_base).then(|| frame.clone()));
            index as u32
        });
        levels.collect()
    }

    fn function(&mut self, place: Place, is_thread: bool) -> u32 {
        let key = match place.kind {
            Kind::Label => place.clone(),
            _ if !self.compares => place.clone(),
            _ => Place { kind: Kind::Program, ..Place::label(&place.title()) },
        };
        let entry = self.functions.entry((key, is_thread));
        let index = entry.index();
        entry.or_insert(Function { place, is_own: false, is_thread });
        index as u32
    }
}
