//! Call trees that are written as indented rows.

use crate::text::{self, Lines, MAX_DEPTH};
use crate::{
    Event, EventType, Frame, Header, ReadError, Reader, Sample, Shared, Synthesizer, Thread,
};

/// Finds each row's parent from its indentation.
pub struct Indentation {
    /// How many more characters a child is indented than its parent.
    step: usize,
    /// The indentation and the index of the last row and its ancestors, root first.
    path: Vec<(usize, usize)>,
    rows: usize,
}

impl Indentation {
    pub fn new(step: usize) -> Self {
        Self { step, path: Vec::new(), rows: 0 }
    }

    /// Makes the next row a root, whatever its indentation.
    pub fn restart(&mut self) {
        self.path.clear();
    }

    /// Adds the current row of `lines`, and returns its parent's index.
    pub fn add(&mut self, indent: usize, lines: &Lines<'_>) -> Result<Option<usize>, ReadError> {
        self.path.truncate(self.path.partition_point(|it| it.0 < indent));
        let parent = self.path.last().copied();
        if parent.is_some_and(|it| it.0 + self.step != indent) {
            return Err(lines.error(
                "its indentation fits no row above it; copy the tree again, with its tabs and spaces",
            ));
        } else if self.path.len() >= MAX_DEPTH {
            return Err(lines.error(text::too_deep()));
        }
        self.path.push((indent, self.rows));
        self.rows += 1;
        Ok(parent.map(|it| it.1))
    }
}

/// A row of a tree.
pub struct Node {
    /// The index of the parent, which comes earlier.
    pub parent: Option<usize>,
    pub thread: Shared<Thread>,
    /// `None` for the row of a process or a thread.
    pub frame: Option<Shared<Frame>>,
    /// The number of samples in this node, without its descendants.
    pub count: u64,
    /// The sum of those samples' periods.
    pub weight: u64,
}

/// Yields one sample for each node that has a weight of its own.
pub struct TreeReader {
    header: Header,
    nodes: Vec<Node>,
    next: usize,
    synthesizer: Synthesizer,
    is_truncated: bool,
}

impl TreeReader {
    pub fn open(
        event: EventType,
        nodes: Vec<Node>,
        is_truncated: bool,
    ) -> Result<Box<dyn Reader>, ReadError> {
        if nodes.iter().all(|it| it.weight == 0) {
            let cause =
                "it has no samples: no row has a weight of its own; copy the whole call tree";
            return Err(ReadError::Invalid(cause.to_owned()));
        }
        let header = Header {
            events: vec![event],
            cpus: 1,
            is_imported: true,
            is_untimed: true,
            ..Header::default()
        };
        Ok(Box::new(Self {
            header,
            nodes,
            next: 0,
            synthesizer: Synthesizer::default(),
            is_truncated,
        }))
    }
}

impl Reader for TreeReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        while let Some(node) = self.nodes.get(self.next) {
            self.next += 1;
            if node.weight > 0 {
                let path = std::iter::successors(Some(node), |it| self.nodes.get(it.parent?));
                let frames: Vec<_> = path.filter_map(|it| it.frame.clone()).collect();
                let (thread, stack) = (node.thread.clone(), self.synthesizer.stack(&frames));
                let sample = Sample::new(0, 0, 0, node.weight, thread, stack);
                return Ok(Some(Event::Sample(Sample { count: node.count, ..sample })));
            }
        }
        Ok(None)
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}
