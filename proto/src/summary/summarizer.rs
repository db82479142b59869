//! Builds a call tree from samples.

use std::io;

use foldhash::HashMap;

use super::{CallTree, Kind, Node, Place, Sum, comparable_name};
use crate::labels::LabelsId;
use crate::memory::{NAMED_ENTRY, hashed};
use crate::{Frame, Sample, Shared, Stack, Thread};

/// The limit for the nodes of a tree, which is the number of distinct call paths.
const MAX_NODES: usize = 30_000_000;
/// The caches of stacks, frames and threads are cleared when one of them reaches this size.
const MAX_KNOWN: usize = 500_000;

/// The granularity of a call tree: what one node stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grain {
    /// A function. Inlined functions get nodes of their own.
    #[default]
    Function,
    /// A source line in a function.
    Line,
    /// A library. Consecutive frames in the same library make one node.
    Library,
}

/// What to group stacks by. Each group gets a node of its own below the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The thread's name, so that threads with the same name are merged. Unnamed threads are in no
    /// group.
    ThreadName,
    /// The thread, by name and tid.
    Thread,
    /// The process, by name and pid.
    Process,
    /// The process's cgroup.
    Container,
}

/// The options for building a call tree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// What one node stands for.
    pub grain: Grain,
    /// What to group stacks by, if anything.
    pub group: Option<Group>,
    /// Whether two profiles are compared. Ids and libraries differ from run to run, so nodes are
    /// then matched by name alone.
    pub compares: bool,
}

/// What a [`Summarizer`] knows about places, besides their [`CallTree`]. The keys are indexes in
/// [`CallTree::places`].
#[derive(Default)]
#[non_exhaustive]
pub struct Details {
    /// With [`Summarizer::by_address`]: a frame at each address.
    pub frames: HashMap<usize, Shared<Frame>>,
    /// The part of each place's own time off the CPU in which its thread was ready to run.
    pub preempted: HashMap<usize, u64>,
}

/// Builds a [`CallTree`] from samples. Its memory grows with the number of distinct stacks, not
/// with the number of samples.
pub struct Summarizer {
    shape: Shape,
    is_by_address: bool,
    is_inverted: bool,
    /// The key of the label that stacks are grouped by, in place of the shape's group.
    label: Option<String>,
    details: Details,
    places: Vec<Place>,
    place_indexes: HashMap<Place, usize>,
    nodes: Vec<Node>,
    /// The index of each node, by its parent and its place. There are too few of either to need
    /// more bits.
    children: HashMap<(u32, u32), u32>,
    /// For each thread and its labels, the node that its stacks start from.
    threads: HashMap<LabelsId, usize>,
    /// For each such node and stack id, the leaf node.
    stacks: HashMap<(usize, u64), usize>,
    /// For each frame id, its places, outermost first. There are several if functions were inlined.
    frames: HashMap<u64, Vec<usize>>,
}

impl Summarizer {
    /// Creates a summarizer with no samples.
    pub fn new(shape: Shape) -> Self {
        Self {
            shape,
            is_by_address: false,
            is_inverted: false,
            label: None,
            details: Details::default(),
            places: vec![Place::label("all")],
            place_indexes: HashMap::default(),
            nodes: vec![Node::default()],
            children: HashMap::default(),
            threads: HashMap::default(),
            stacks: HashMap::default(),
            frames: HashMap::default(),
        }
    }

    /// Makes a node stand for one address, under the name and the line of its innermost function.
    pub fn by_address(self) -> Self {
        Self { is_by_address: true, ..self }
    }

    /// Groups stacks by the value of one of [`Sample::all_labels`], in place of [`Shape::group`].
    pub fn by_label(self, key: &str) -> Self {
        Self { label: Some(key.to_owned()), ..self }
    }

    /// Makes the tree start with the innermost functions, and lead to their callers.
    pub fn inverted(self) -> Self {
        Self { is_inverted: true, ..self }
    }

    /// Adds `sum` to the node for the stack of `sample`. Fails if the tree has grown too large.
    pub fn add(&mut self, sample: &Sample, sum: Sum) -> io::Result<()> {
        let top = self.top(sample);
        let key = (top, sample.stack.id());
        let leaf = self.stacks.get(&key).copied().unwrap_or_else(|| {
            if self.stacks.len().max(self.frames.len()).max(self.threads.len()) >= MAX_KNOWN {
                (self.stacks, self.frames, self.threads) = Default::default();
            }
            let leaf = self.descend(top, &sample.stack);
            self.stacks.insert(key, leaf);
            leaf
        });
        self.nodes[leaf].own += sum;
        if sample.off_cpu.is_some_and(|it| it.preempted) && !self.is_inverted {
            let preempted = self.details.preempted.entry(self.nodes[leaf].place).or_default();
            *preempted = preempted.saturating_add(sum.off_cpu);
        }
        if self.nodes.len() > MAX_NODES {
            return Err(io::Error::other(format!(
                "the profile has more than {MAX_NODES} different call paths; take a part of it with --process, --time or --focus"
            )));
        }
        Ok(())
    }

    /// An upper estimate of the bytes that it takes. Drawing the tree takes no more than that.
    pub fn memory(&self) -> usize {
        self.nodes.len() * (size_of::<Node>() + hashed::<[u32; 3]>())
            + self.places.len() * NAMED_ENTRY
            + (self.stacks.len() + self.threads.len()) * hashed::<[u64; 3]>()
            + self.frames.len() * hashed::<[u64; 5]>()
    }

    /// Computes the inclusive totals, and returns the tree.
    pub fn finish(self) -> CallTree {
        self.finish_with_details().0
    }

    /// Like [`Self::finish`].
    pub fn finish_with_details(self) -> (CallTree, Details) {
        let mut tree = CallTree::new(self.places, self.nodes, self.shape.compares);
        if self.is_inverted {
            // Self time stays with the innermost function, where its paths now start.
            for index in 1..tree.nodes.len() {
                let is_group =
                    |it: usize| tree.nodes[it].depth <= 1 && tree.place(it).kind == Kind::Label;
                let is_innermost = is_group(tree.nodes[index].parent) && !is_group(index);
                let node = &mut tree.nodes[index];
                node.own = if is_innermost { node.total } else { Sum::default() };
            }
        }
        (tree, self.details)
    }

    fn top(&mut self, sample: &Sample) -> usize {
        if self.shape.group.is_none() && self.label.is_none() {
            return CallTree::ROOT;
        }
        self.threads.get(&sample.labels_id()).copied().unwrap_or_else(|| {
            let name = match &self.label {
                Some(key) => sample.label(key).or_else(|| Some(format!("[no {key}]"))),
                None => {
                    self.shape.group.and_then(|it| it.name(&sample.thread, !self.shape.compares))
                }
            };
            let node = name.map_or(CallTree::ROOT, |name| self.labelled(CallTree::ROOT, &name));
            self.threads.insert(sample.labels_id(), node);
            node
        })
    }

    fn descend(&mut self, top: usize, stack: &Stack) -> usize {
        let mut path = Vec::with_capacity(stack.frames.len() + 1);
        path.extend(stack.verdict.is_cut().then(|| self.index(Place::label(Stack::TRUNCATED))));
        let mut known = std::mem::take(&mut self.frames);
        for frame in stack.frames.iter().rev() {
            path.extend_from_slice(
                known.entry(frame.id()).or_insert_with(|| self.places_of(frame)),
            );
        }
        self.frames = known;
        if self.shape.grain == Grain::Library {
            path.dedup();
        }
        if self.is_inverted {
            path.reverse();
        }
        path.into_iter().fold(top, |node, place| self.child(node, place))
    }

    fn place_of_address(&mut self, frame: &Shared<Frame>) -> usize {
        let mut place = Place::function(frame);
        if place.kind == Kind::Label {
            return self.index(place);
        }
        let name = frame.names().next().unwrap_or_default();
        place.name = match frame.code_address() {
            Some(address) => format!("{name} at {address:#x}").into(),
            None => name.into(),
        };
        let line = frame.lines.first().filter(|it| !it.file.is_empty());
        place.line = line.map(|it| (it.file.clone(), it.number));
        let index = self.index(place);
        self.details.frames.entry(index).or_insert_with(|| frame.clone());
        index
    }

    fn places_of(&mut self, frame: &Shared<Frame>) -> Vec<usize> {
        if self.is_by_address {
            return vec![self.place_of_address(frame)];
        } else if self.shape.grain == Grain::Library {
            return vec![self.index(Place::library(frame))];
        }
        let function = Place::function(frame);
        let inlined = frame.inlined().iter().map(|it| it.function.clone());
        let names = inlined.chain([function.name.clone()]).enumerate();
        let places = names.map(|(at, name)| {
            let line = frame.lines.get(at).filter(|_| self.shape.grain == Grain::Line);
            let line = line.filter(|it| !it.file.is_empty()).map(|it| (it.file.clone(), it.number));
            self.index(Place { name, line: line.or(function.line.clone()), ..function.clone() })
        });
        let mut places: Vec<_> = places.collect();
        places.reverse();
        places
    }

    fn index(&mut self, mut place: Place) -> usize {
        if self.shape.compares {
            place.name = comparable_name(&place.name);
        }
        let key = match place.kind {
            Kind::Label => place.clone(),
            _ if !self.shape.compares => place.clone(),
            _ => Place { kind: Kind::Program, ..Place::label(&place.title()) },
        };
        *self.place_indexes.entry(key).or_insert_with(|| {
            self.places.push(place);
            self.places.len() - 1
        })
    }

    fn labelled(&mut self, parent: usize, name: &str) -> usize {
        let place = self.index(Place::label(name));
        self.child(parent, place)
    }

    fn child(&mut self, parent: usize, place: usize) -> usize {
        let child = self.children.entry((parent as u32, place as u32)).or_insert_with(|| {
            let depth = self.nodes[parent].depth + 1;
            self.nodes.push(Node { place, parent, depth, ..Node::default() });
            self.nodes.len() as u32 - 1
        });
        *child as usize
    }
}

impl Group {
    /// The name of the group that `thread` is in, if any. With `with_id`, it includes the tid or
    /// pid.
    pub fn name(self, thread: &Thread, with_id: bool) -> Option<String> {
        let process = &thread.process;
        let name = if thread.name.is_empty() { &process.name } else { &thread.name };
        let (name, id, nameless) = match self {
            Self::ThreadName => return (!name.is_empty()).then(|| name.clone()),
            Self::Thread => (name, thread.tid, "[unnamed]"),
            Self::Process => (&process.name, process.pid, "[unnamed]"),
            Self::Container => (&process.cgroup, 0, "[no container]"),
        };
        let name = if name.is_empty() { nameless } else { name };
        Some(if with_id && id != 0 { format!("{name} ({id})") } else { name.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Synthesizer;
    use crate::summary::Tally;

    #[test]
    fn tallies_match_a_count_of_each_random_stack() {
        let (mut random, mut synthesizer) = (fastrand::Rng::with_seed(7), Synthesizer::default());
        let mut summarizer = Summarizer::new(Shape::default());
        let mut expected = [(0, 0); 8];
        for _ in 0..500 {
            let stack: Vec<_> = (0..random.usize(1..12)).map(|_| random.usize(..8)).collect();
            let weight = random.u64(1..100);
            expected[stack[0]].0 += weight;
            (0..8).filter(|it| stack.contains(it)).for_each(|it| expected[it].1 += weight);
            let frames: Vec<_> =
                stack.iter().map(|it| synthesizer.frame("", &it.to_string())).collect();
            let sample = Sample::new(
                0,
                0,
                0,
                1,
                synthesizer.thread(0, "", 0, ""),
                synthesizer.stack(&frames),
            );
            summarizer.add(&sample, Sum { weight, ..Sum::default() }).unwrap();
        }
        let (tree, mut found) = (summarizer.finish(), [(0, 0); 8]);
        for (place, Tally { own, total }) in tree.by_place() {
            found[tree.places[place].name.parse::<usize>().unwrap()] = (own.weight, total.weight);
        }
        assert_eq!(found, expected);
    }
}
