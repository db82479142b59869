//! The functions that a process's perf map and jitdump have named.

use std::ops::Range;

use bytes::Bytes;
use ringtap_proto::{Function, Shared};

use crate::cfi::{UnwindRow, row_of_sole_function};
use crate::range_map::{RangeMap, Ranged};

/// About how many bytes the functions from one kind of file may take.
const MAX_SIZE: usize = 256 << 20;

/// An entry of either file, or a part of one that later entries have left.
#[derive(Clone)]
pub struct JitFunction {
    pub function: Shared<Function>,
    /// Where the whole entry starts. Its unwind table counts from there.
    pub entry_start: u64,
    pub eh_frame: Option<Bytes>,
    /// How many entries of the same kind of file have been there before it.
    predecessors: u32,
}

impl JitFunction {
    /// The row of its unwind table, if it has one.
    pub fn row(&self, address: u64) -> Option<UnwindRow> {
        row_of_sole_function(self.eh_frame.as_ref()?, address - self.entry_start)
    }
}

impl Ranged for JitFunction {
    fn range(&self) -> Range<u64> {
        self.function.start..self.function.start + self.function.size
    }

    fn part(&self, range: Range<u64>) -> Self {
        Self { function: function(range, self.function.name.clone()), ..self.clone() }
    }

    fn size(&self) -> usize {
        160 + self.function.name.len() + self.eh_frame.as_ref().map_or(0, Bytes::len)
    }
}

fn function(range: Range<u64>, name: String) -> Shared<Function> {
    Shared::new(Function { name, start: range.start, size: range.end - range.start })
}

#[derive(Clone, Copy)]
pub enum Source {
    PerfMap,
    Jitdump,
}

/// A clone costs nothing.
#[derive(Clone, Default)]
pub struct Functions {
    from_map: RangeMap<JitFunction>,
    pub from_dump: RangeMap<JitFunction>,
    /// Whether the jitdump has a record of a later time, and so has left nothing out until now.
    pub is_dump_ahead: bool,
}

impl Functions {
    pub fn is_empty(&self) -> bool {
        self.from_map.is_empty() && self.from_dump.is_empty()
    }

    /// A jitdump has times and tables, so it comes first. But it may have stopped while the map goes
    /// on, which shows where the map has seen an address used more often.
    pub fn find(&self, address: u64) -> Option<&JitFunction> {
        match (self.from_dump.find(address), self.from_map.find(address)) {
            (Some(dumped), Some(mapped))
                if !self.is_dump_ahead
                    && mapped.predecessors > dumped.predecessors
                    && mapped.function.name != dumped.function.name =>
            {
                Some(mapped)
            }
            (dumped, mapped) => dumped.or(mapped),
        }
    }

    /// Adds an entry in place of the bytes that it covers. If there is no room for it, those bytes
    /// have no name, and it returns `None`.
    pub fn load(
        &mut self,
        source: Source,
        range: Range<u64>,
        name: String,
        eh_frame: Option<Bytes>,
    ) -> Option<Shared<Function>> {
        let table = match source {
            Source::PerfMap => &mut self.from_map,
            Source::Jitdump => &mut self.from_dump,
        };
        let replaced = table.overlapping(range.clone()).map(|it| it.predecessors).max();
        let predecessors = replaced.map_or(0, |count| count.saturating_add(1));
        table.remove(range.clone());
        if table.size() > MAX_SIZE {
            return None;
        }
        let (entry_start, function) = (range.start, function(range, name));
        table.insert(JitFunction {
            function: function.clone(),
            entry_start,
            eh_frame,
            predecessors,
        });
        Some(function)
    }
}
